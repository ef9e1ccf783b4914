"""What one part of a command is proven to do at most, and what the proofs of all programs share."""

import os
from collections.abc import Iterator, Sequence

from holdgate.core._text import quote
from holdgate.policy._command_paths import PathFinder, entry_of
from holdgate.policy._shell._model import UNKNOWN, FolderMove, Word
from holdgate.policy._shell._programs._spec import ProgramSpec, SortedArguments

_MOST_ENTRIES = 500_000
_SPECIAL = "is a socket, a pipe or a device, which no undo can bring back"


class Unproven(Exception):
    """The text does not show all that a part does. The message says why, if that is worth a person's time."""


class Effects:
    """What one part of a command does at most. Every path here is real, but for a link at its end."""

    def __init__(self) -> None:
        self.written: list[str] = []
        """What it makes or writes into. A folder's contents are listed too, where they change."""
        self.removed: list[str] = []
        """What it removes, moves away or replaces, with all that lies under it."""
        self.links: list[str] = []
        """Those of `written` that are links afterwards."""
        self.sources: list[str] = []
        """What it copies or moves."""
        self.destinations: list[str] = []
        """Where it copies or moves that, if something is there now. What it does depends on that staying so."""
        self.plain_files = True
        """Whether all that it writes are files, and no folders."""
        self.repositories: list[str] = []
        """The git folders whose refs, index or objects it changes."""
        self.asks_git = False
        """Whether its paths are those that git lists now."""
        self.runs = ""
        """Another program that it starts, such as a hook. Its own changes are known all the same."""


def sort_arguments(flags: str, words: Sequence[Word]) -> SortedArguments:
    """Sort a program's arguments, which may hold no flag but these."""
    found = SortedArguments(ProgramSpec(flags), words)
    if found.strays or not all(word.is_glob for word in found.computed):
        raise Unproven
    return found


def values(words: Sequence[Word]) -> list[str]:
    """The words' values, which must all be spelled out."""
    if any(word.value != word.text for word in words):
        raise Unproven
    return [word.text for word in words]


def folders_of(finder: PathFinder, moves: tuple[FolderMove, ...]) -> list[str]:
    """Each folder in which a part may run."""
    for move in moves:
        _check_exact(move.to)
        if move.to.is_glob or (os.environ.get("CDPATH") and not move.to.shape.startswith(("/", "~", "./", "../"))):
            raise Unproven
    folders = finder.folders(moves)
    if None in folders:
        raise Unproven("it cannot be told in which folder it runs")
    return [folder for folder in folders if folder]


def expand(finder: PathFinder, word: Word, folder: str) -> list[str]:
    """The words that one becomes in a folder."""
    _check_exact(word)
    if not (found := finder.paths(word, folder)) or word.value == "":
        raise Unproven
    if word.many and any(path.startswith("-") for path in found):
        raise Unproven
    return found[:-1] if len(found) > 1 else found


def paths_of(finder: PathFinder, word: Word, folder: str) -> list[str]:
    """The absolute paths that a word names in a folder, as they are spelled."""
    paths = [os.path.join(folder, path) for path in expand(finder, word, folder)]
    # Where a link leads, `..` would mean another folder once an earlier part has removed that link.
    if any("/../" in f"{path}/" and entry_of(path) != os.path.normpath(path) for path in paths):
        raise Unproven
    return paths


def tree_of(top: str) -> Iterator[tuple[str, bool]]:
    """A path and all that lies under it, each with whether it is a link. No link is followed."""
    if os.path.exists(top) and not (os.path.islink(top) or os.path.isfile(top) or os.path.isdir(top)):
        raise Unproven(f"{quote(top)} {_SPECIAL}")
    yield top, os.path.islink(top)
    folders, count = [top] if os.path.isdir(top) and not os.path.islink(top) else [], 0
    for folder in folders:
        try:
            if os.path.ismount(folder):
                raise Unproven(f"another file system is mounted at {quote(folder)}")
            with os.scandir(folder) as found:
                entries = list(found)
        except OSError:
            raise Unproven(f"{quote(folder)} cannot be looked into") from None
        if (count := count + len(entries)) > _MOST_ENTRIES:
            raise Unproven(f"{quote(top)} holds too many files to check")
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif not (entry.is_symlink() or entry.is_file()):
                raise Unproven(f"{quote(entry.path)} {_SPECIAL}")
            yield entry.path, entry.is_symlink()


def _check_exact(word: Word) -> None:
    """Insist that nothing decides a word's value but its text, the home folder and the names that a glob matches."""
    if word.value == word.text:
        return
    rest = word.text.removeprefix("$HOME").removeprefix("${HOME}").removeprefix("$PWD")
    computed = word.value is not None or word.splits or word.expanded or UNKNOWN in word.shape
    # Which letters a range holds depends on the locale.
    if computed or any(sign in rest for sign in "$`{[") or (word.shape[0] == "~" and word.shape[1:2] not in ("", "/")):
        raise Unproven(f"{quote(word.text) if word.text else 'what it is given'} is only known when it runs")
