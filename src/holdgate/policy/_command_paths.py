"""Finding the paths that a command's words name, as the file system stands now."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from holdgate.core._tiers import Tier
from holdgate.policy._files._judge import WRITES
from holdgate.policy._rules._paths import Globs, escape, has_magic, inside
from holdgate.policy._shell._classify import analyse
from holdgate.policy._shell._model import UNKNOWN, FileAccess, FolderMove, Invocation, Word
from holdgate.policy._shell._programs._spec import ProgramSpec

MOST_FILES = 2000
"""How many paths one call may have judged. Past that, it asks."""
_MOST_FOLDERS = 16
_LONGEST_PATH = 4096
_ESCAPED = r"\[([*?\[~])\]"


class PathFinder:
    """Turns the words of one command, which starts in `cwd`, into paths. With `zsh`, `**` spans folders."""

    def __init__(self, cwd: str, *, zsh: bool = False, trusts_moves: bool = True) -> None:
        self._cwd, self._zsh, self._trusts_moves = cwd, zsh, trusts_moves
        self._globs = Globs(recursive=zsh)
        self._folders_after: dict[tuple[FolderMove, ...], list[str | None]] = {(): [cwd]}

    def doubting_moves(self) -> "PathFinder":
        """A finder to which any `cd` may have failed."""
        return PathFinder(self._cwd, zsh=self._zsh, trusts_moves=False)

    def entered(self, moves: tuple[FolderMove, ...]) -> list[str]:
        """The existing folders that these moves lead through."""
        steps = (folder for count in range(len(moves)) for folder in self.folders(moves[: count + 1]))
        return [folder for folder in steps if folder and os.path.isdir(folder)]

    def paths(self, word: Word, folder: str) -> list[str] | None:
        """The files that a word names now, or None if that cannot be found out quickly."""
        pattern = word.shape
        if pattern.startswith("~"):
            home, slash, rest = pattern.partition("/")
            pattern = escape(os.path.expanduser(home)) + slash + rest
        plain = re.sub(_ESCAPED, r"\1", pattern) if "[" in pattern else pattern
        if word.value is not None or not has_magic(re.sub(_ESCAPED, "", pattern)):
            return [plain] if len(plain) <= _LONGEST_PATH else []
        found = self._globs.expand(pattern, folder) if len(pattern) <= _LONGEST_PATH else None
        return None if found is None else [*found, plain]

    def folders(self, moves: tuple[FolderMove, ...]) -> list[str | None]:
        """Where the shell may be after these moves. None is a folder that cannot be known."""
        if moves not in self._folders_after:
            to, certain = moves[-1].to, moves[-1].certain and self._trusts_moves
            after: list[str | None] = []
            for folder in self.folders(moves[:-1]):
                known = UNKNOWN not in to.shape and (folder is not None or to.shape.startswith(("/", "~")))
                if not known or (names := self.paths(to, folder or "/")) is None or len(names) > _MOST_FOLDERS:
                    after += [None] if certain else [None, folder]
                    continue
                paths = [os.path.join(folder or "/", path) for path in names]
                # cd follows `..` by name, and git -C by the file system.
                after += [spelling for path in paths for spelling in (os.path.normpath(path), os.path.realpath(path))]
                if not certain or not all(map(os.path.isdir, paths)):
                    after.append(folder)
            after = list(dict.fromkeys(after))
            self._folders_after[moves] = after if len(after) <= _MOST_FOLDERS else [None]
        return self._folders_after[moves]

    def named(self, access: FileAccess) -> Iterator[str]:
        """The absolute paths that an access is seen to name, with their links as they were written."""
        word = access.word
        for folder in self.folders(access.moves) if UNKNOWN not in word.shape else ():
            if folder or word.shape.startswith(("/", "~")):
                for path in self.paths(word, folder or "/") or ():
                    yield os.path.join(folder or "/", path)


class NamedChanges(NamedTuple):
    """What a command's text says that it changes. It may change more. No path has a link above its last name."""

    written: Sequence[str] = ()
    """The files, links and whole folders that it makes, or may write in place. They need not exist."""
    removed: Sequence[str] = ()
    """Those that it only removes or moves away."""
    handed: Sequence[str] = ()
    """The existing paths that it hands to programs of which nothing is known."""
    installs: bool = False
    """Whether it is known to install or remove packages."""
    folders: Sequence[str] = ()
    """The folders in which its changing parts run, after `cd` or `git -C`."""


def named_changes(
    text: str, cwd: str, programs: Mapping[str, ProgramSpec] | None = None, *, zsh: bool = False
) -> NamedChanges:
    """Read from a shell command what its checkpoint must look at. Nothing is run."""
    commands, finder = analyse(text, programs or {}), PathFinder(cwd, zsh=zsh)
    written: list[str] = []
    removed: list[str] = []
    handed, folders = [], []
    for command in commands:
        if command.tier is not Tier.READ_ONLY:
            folders += [os.path.realpath(folder) for folder in finder.folders(command.moves) if folder]
        for access in command.accesses:
            if access.use in WRITES and not access.linked:
                changed = removed if removes(command, access) else written
                changed += [found for path in finder.named(access) for found in _changed(command, access, path)]
            elif access.use == "other":
                handed += [os.path.realpath(path) for path in finder.named(access) if os.path.lexists(path)]
    return NamedChanges(
        [path for path in dict.fromkeys(written) if not inside(path, "/dev") or inside(path, "/dev/shm")],
        list(dict.fromkeys(removed)),
        list(dict.fromkeys(handed)),
        any(command.installs for command in commands),
        [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)],
    )


def removes(command: Invocation, access: FileAccess) -> bool:
    """Whether an access takes a file out of its folder, and writes nothing into it."""
    return access.use == "tree" and access.within is None and command.program in ("rm", "mv", "git", "rimraf")


def entry_of(path: str) -> str:
    """The entry of a folder that a path names. A link at its end is not followed, unless a slash comes after it."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)


def _changed(command: Invocation, access: FileAccess, path: str) -> Iterator[str]:
    """What one write changes. A folder that is only written into is left out, since its new entry is named too."""
    written_through = not removes(command, access)
    for entry in dict.fromkeys([entry_of(path), *([os.path.realpath(path)] if written_through else [])]):
        whole = access.use == "tree" or command.tier is Tier.IRREVERSIBLE or command.program == "rmdir"
        if os.path.islink(entry) or whole or not os.path.isdir(entry):
            while not os.path.lexists(above := os.path.dirname(entry)):
                entry = above
            if os.path.isdir(above):
                yield entry
