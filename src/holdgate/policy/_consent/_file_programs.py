"""Proving what `rm`, `mv`, `cp` and their kin change, and what a redirect or `sed -i` writes."""

import os
import stat
from collections.abc import Callable, Sequence

from holdgate.core._text import quote
from holdgate.policy._command_paths import PathFinder, entry_of
from holdgate.policy._consent._effects import Effects, Unproven, paths_of, sort_arguments, tree_of, values
from holdgate.policy._shell._model import Word


class FileProof:
    """Adds to `effects` what a part does if it runs in `folder`."""

    def __init__(self, effects: Effects, finder: PathFinder, folder: str) -> None:
        self.effects, self._finder, self._folder = effects, finder, folder

    def write(self, word: Word) -> None:
        for path in self._paths([word]):
            self._write(path)

    def rm(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-rRfvd --recursive --force --verbose --dir", words)
        self.effects.removed += map(entry_of, self._paths(found.operands))

    def mkdir(self, words: Sequence[Word]) -> None:
        self.effects.plain_files = False
        for path in self._paths(sort_arguments("-pv --parents --verbose", words).operands):
            if "/../" in f"{path}/":  # It would make each folder on the way.
                raise Unproven
            if not os.path.isdir(path):
                self._write(path)

    def touch(self, words: Sequence[Word]) -> None:
        for path in self._paths(sort_arguments("-acm", words).operands):
            self._write(path)

    def truncate(self, words: Sequence[Word]) -> None:
        for path in self._paths(sort_arguments("-c -s= --size=", words).operands):
            self._write(path)

    def chmod(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-vxR", words)
        start = 0 if found.has("-x") else 1  # `-x` is a mode, although it looks like a flag.
        values(found.operands[:start])
        for top in self._paths(found.operands[start:]):
            if os.path.isdir(top):
                self.effects.runs = "a change of a folder's rights, which decide what later parts can reach"
            below = tree_of(os.path.realpath(top)) if found.has("-R") else ()
            for path in (top, *(path for path, is_link in below if not is_link)):
                self._write(path)

    def mv(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-fnv --force --no-clobber --verbose", words)
        for source, target in self._pairs(found.operands):
            self.effects.removed += [source, *filter(os.path.lexists, [target])]
            self._copy_tree(source, target)

    def cp(self, words: Sequence[Word]) -> None:
        found = sort_arguments("-rRapfnv --recursive --archive --force --no-clobber --verbose", words)
        deep = found.has("-r -R -a --recursive --archive")
        for source, target in self._pairs(found.operands, merges=deep):
            if os.path.islink(source) and deep:  # Whether cp follows it differs from system to system.
                raise Unproven
            for path in self._copy_tree(os.path.realpath(source), target):
                if os.path.islink(path):
                    raise Unproven(f"it would write through the link {quote(path)}")
                if os.path.isdir(path) and found.has("-a -p --archive"):  # It would get the rights of its source.
                    raise Unproven
                _check_writable(path)

    def _pairs(self, operands: Sequence[Word], merges: bool = False) -> list[tuple[str, str]]:
        """Each source of a copy or a move, with each path at which it may end up."""
        sources, destinations = self._paths(operands[:-1]), self._paths(operands[-1:])
        if not sources or operands[-1].many:
            raise Unproven
        pairs, destination = [], destinations[0]
        for source in sources:
            name = os.path.basename(source.rstrip("/"))
            if name == ".." or (source.endswith("/") and os.path.islink(source.rstrip("/"))):
                raise Unproven
            # An earlier part may make the destination a folder, or remove it.
            targets = [entry_of(destination)] if not os.path.isdir(destination) else []
            targets += [os.path.normpath(f"{os.path.realpath(destination)}/{name}")]
            if merges and source.endswith("/"):  # BSD's cp copies the folder's contents then.
                targets.append(os.path.realpath(destination))
            if os.path.isfile(destination):
                del targets[1:]
            pairs += [(entry_of(source), target) for target in dict.fromkeys(targets)]
        self.effects.destinations += filter(os.path.lexists, [entry_of(destination)])
        return pairs

    def _copy_tree(self, source: str, target: str) -> list[str]:
        """Note all that a copy of `source` at `target` consists of."""
        made = {target + path[len(source) :]: is_link for path, is_link in tree_of(source)}
        self.effects.sources.append(source)
        # A folder that is there already only gets new entries.
        self.effects.written += [path for path in made if os.path.islink(path) or not os.path.isdir(path)]
        self.effects.links += [path for path, is_link in made.items() if is_link]
        self.effects.plain_files = self.effects.plain_files and not os.path.isdir(source)
        return list(made)

    def _write(self, path: str) -> None:
        """Note a write to a path and to its target. Some programs write through a link, and others replace it."""
        _check_writable(path)
        self.effects.written += dict.fromkeys([entry_of(path), os.path.realpath(path)])

    def _paths(self, words: Sequence[Word]) -> list[str]:
        return [path for word in words for path in paths_of(self._finder, word, self._folder)]


def _check_writable(path: str) -> None:
    """Insist that a write into a file changes that file alone."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        raise Unproven from None
    if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
        raise Unproven(f"{quote(path)} is no plain file")
    if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
        raise Unproven(f"{quote(path)} has another name, which would change too")


PROGRAMS: dict[str, Callable[[FileProof, Sequence[Word]], None]] = {
    **dict.fromkeys(("rm", "rmdir", "unlink"), FileProof.rm),
    "mkdir": FileProof.mkdir,
    "touch": FileProof.touch,
    "truncate": FileProof.truncate,
    "chmod": FileProof.chmod,
    "mv": FileProof.mv,
    "cp": FileProof.cp,
}
