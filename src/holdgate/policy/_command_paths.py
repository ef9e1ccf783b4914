"""Finding the paths that a command's words name, as the file system stands now."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from holdgate.policy._files._git import repository_root
from holdgate.policy._rules._paths import escape, has_magic
from holdgate.policy._shell._model import TOP, UNKNOWN, FileAccess, FolderMove, Word

_MOST_FOLDERS = 16
_MOST_NAMES = 100_000
_LONGEST_PATH = 4096
_ESCAPED = r"\[([*?\[~])\]"


class PathFinder:
    """Turns the words of one command, which starts in `cwd`, into paths.

    It expands globs as a shell does by default, and reads only so much of the file system for all of them. If they are
    `recursive`, as in zsh, `**/` stands for any number of folders. With `hidden`, `*` also matches a leading dot.
    Unless it `trusts_moves`, any `cd` may have failed.
    """

    def __init__(self, cwd: str, *, recursive: bool = False, hidden: bool = False, trusts_moves: bool = True) -> None:
        self._recursive, self._hidden, self._trusts_moves = recursive, hidden, trusts_moves
        self._budget = _MOST_NAMES
        self._folders_after: dict[tuple[FolderMove, ...], list[str | None]] = {(): [cwd]}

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
        found = self._expand(pattern, folder) if len(pattern) <= _LONGEST_PATH else None
        return None if found is None else [*found, plain]

    def folders(self, moves: tuple[FolderMove, ...]) -> list[str | None]:
        """Where the shell may be after these moves. None is a folder that cannot be known."""
        if moves not in self._folders_after:
            to, certain, made = moves[-1].to, moves[-1].certain and self._trusts_moves, moves[-1].made
            after: list[str | None] = []
            for folder in self.folders(moves[:-1]):
                if to == TOP and folder and (top := repository_root(os.path.realpath(folder))):
                    after += [top] if certain and not re.search(r"[\s*?\[]", top) else [top, folder]
                    continue
                known = UNKNOWN not in to.shape and (folder is not None or to.shape.startswith(("/", "~")))
                if not known or (names := self.paths(to, folder or "/")) is None or len(names) > _MOST_FOLDERS:
                    after += [None] if certain else [None, folder]
                    continue
                paths = [os.path.join(folder or "/", path) for path in names]
                # cd follows `..` by name, and git -C by the file system.
                after += [spelling for path in paths for spelling in (os.path.normpath(path), os.path.realpath(path))]
                if not certain or not (made or all(map(os.path.isdir, paths))):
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

    def _expand(self, pattern: str, folder: str) -> list[str] | None:
        """The paths that a glob matches, or None if finding them would take too long."""
        found = [""]
        for at, segment in enumerate(segments := pattern.split("/")):
            if self._recursive and segment in ("**", "***") and at + 1 < len(segments):
                found = self._below(folder, found, follows=segment == "***")
            elif has_magic(segment):
                found = [f"{head}{name}/" for head in found for name in self._names(folder, head, segment)]
            else:
                found = [f"{head}{segment}/" for head in found]
            self._budget -= len(found)
            if self._budget < 0:
                return None
        return [path[:-1] for path in found if os.path.lexists(os.path.join(folder, path[:-1]))]

    def _below(self, folder: str, heads: list[str], follows: bool) -> list[str]:
        """Some folders and all below them. A link to a folder is taken too, as bash takes it, and `follows` on."""
        found, waiting = list(heads), list(heads)
        for head in waiting:
            for inner in (f"{head}{name}" for name in self._names(folder, head, "*")):
                if os.path.isdir(path := os.path.join(folder, inner)):
                    found.append(f"{inner}/")
                    waiting += [f"{inner}/"] if follows or not os.path.islink(path) else []
        return found

    def _names(self, folder: str, head: str, segment: str) -> list[str]:
        if self._budget < 0:
            return []
        try:
            with os.scandir(os.path.join(folder, head)) as entries:
                names = [entry.name for entry in islice(entries, self._budget + 1)]
        except OSError:
            names = []
        self._budget -= 1 + len(names)
        hidden = self._hidden or segment[0] == "."
        return [name for name in names if (hidden or name[0] != ".") and fnmatchcase(name, segment)]


def entry_of(path: str) -> str:
    """The entry of a folder that a path names. A link at its end is not followed, unless a slash comes after it."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)
