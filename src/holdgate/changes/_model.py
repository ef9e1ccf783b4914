"""The model of what a call did to files: each path, with its state before and after."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from holdgate.core._errors import ToolError
from holdgate.core._paths import within
from holdgate.core._text import plural, visible

FILE, LINK, FOLDER, SPECIAL, REF = "file", "link", "folder", "special", "ref"
ADDED, CHANGED, REMOVED = "added", "changed", "removed"
GITS = "git"
"""Counts git's own files in a summary, if there are any. One commit makes a dozen, and none is anyone's work."""

BY_PRODUCTS = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"})
"""What tools leave in any folder that they visit, and make again when it is missing."""
SIDE_FILES = ("", "-wal", "-shm", "-journal")
"""The endings of the files that make up one SQLite database."""
OPEN_FOR_WRITING = "a running program has it open for writing"
EARLIER, LATER = "it changed before the command started", "it changed after the command ended"
_LISTED_APART = 3
"""An added or removed folder with more files than this takes one line."""


class ChangesError(ToolError):
    """Changes cannot be read, kept or undone. The files are as they were."""


class Moved(ChangesError):
    """A file is no longer what, or where, it was."""


class State(NamedTuple):
    """What is at a path. None stands for nothing."""

    kind: str
    mode: int | None = None
    """None for an edit, which changes only content: its file keeps whatever mode and owner it has."""
    size: int = 0
    mtime: int = 0
    digest: str = ""
    """Of a file's content. A file without one is known by its size and time."""
    target: str = ""
    """Of a link, or the value of one of git's refs."""
    attributes: str = ""
    """A digest of a file's owner and extended attributes, if nothing else has changed. For others, a changed owner."""
    holes: int = 0

    @property
    def room(self) -> int:
        """How many bytes it takes on a disk."""
        return self.size - self.holes


class PathChange(NamedTuple):
    path: str
    before: State | None
    after: State | None
    incidental: bool = False
    """It lies in a cache or a temporary folder. If it has changed since, it is passed over, and stops nothing."""

    @property
    def word(self) -> str:
        return ADDED if self.before is None else REMOVED if self.after is None else CHANGED

    @property
    def has_folder(self) -> bool:
        return is_folder(self.before) or is_folder(self.after)

    @property
    def stays_folder(self) -> bool:
        """Only a folder's mode or owner changes."""
        return is_folder(self.before) and is_folder(self.after)


class Changes:
    """Every file, link and folder that a call changed. Each folder comes just before what it holds."""

    def __init__(self, entries: Sequence[PathChange]) -> None:
        self.entries = entries

    @property
    def paths(self) -> list[str]:
        return [entry.path for entry in self.entries]

    @property
    def summary(self) -> dict[str, int]:
        # To lose a whole repository is no detail.
        gone = tuple(f"{e.path}/" for e in self.entries if e.after is None and e.path.endswith("/.git"))
        counted = _counted(self.entries)
        return summary_of(Counter(GITS if _is_gits(e) and not e.path.startswith(gone) else e.word for e in counted))

    def listing(self, cwd: str, most: int | None = 20, first: Collection[str] = ()) -> list[tuple[str, str]]:
        """A word and a name for each change. A crowded folder takes one line, and `first` leads."""
        leading = set(first)
        rest = [entry for entry in self.entries if entry.path not in leading]
        lines = [(entry.word, _named(entry, cwd)) for entry in self.entries if entry.path in leading]
        lines += _collapsed([entry for entry in rest if not entry.incidental], cwd)
        incidental = [entry for entry in rest if entry.incidental]
        if len(apart := _collapsed(incidental, cwd)) > _LISTED_APART and most is not None:
            top, files = os.path.commonpath([e.path for e in incidental]), plural(len(_counted(incidental)), "file")
            if top != cwd and within(top, cwd):
                apart = [(CHANGED, f"{shown_path(top, cwd)}/ ({files})")]
            else:
                apart = [("", f"and {files} in caches and temporary folders")]
        lines += apart
        if most is not None and len(lines) > most:
            lines[most - 1 :] = [("", f"and {len(lines) - most + 1:,} more")]
        return lines


def is_folder(state: State | None) -> bool:
    return state is not None and state.kind == FOLDER


def is_by_product(path: str) -> bool:
    return not BY_PRODUCTS.isdisjoint(path.split("/"))


def same(one: State | None, other: State | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind != other.kind or (one.mode != other.mode and None not in (one.mode, other.mode)):
        return False
    if one.attributes != other.attributes and one.attributes and other.attributes:
        return False
    if one.kind != FILE:
        return one.target == other.target
    if one.digest and other.digest:
        return one.digest == other.digest
    return (one.size, one.mtime) == (other.size, other.mtime)


def in_order(entries: Collection[PathChange]) -> list[PathChange]:
    return sorted(entries, key=lambda entry: entry.path.replace("/", "\0"))


def end_of(entries: Sequence[PathChange], index: int) -> int:
    """Where the entries end that come and go with this one: all that an added or removed folder holds."""
    end = index + 1
    if entries[index].has_folder and not entries[index].stays_folder:
        while end < len(entries) and within(entries[end].path, entries[index].path):
            end += 1
    return end


def shown_path(path: str, cwd: str | None = None) -> str:
    """A path as a person would type it in `cwd`."""
    home = os.path.realpath(os.path.expanduser("~"))
    if cwd and cwd != "/" and within(path, cwd):
        path = path[len(cwd) + 1 :] or "."
    elif cwd != "/" and home != "/" and within(path, home):
        path = "~" + path[len(home) :]
    return visible(path)


def working_folder() -> str:
    with suppress(OSError):
        return os.getcwd()
    return ""


def summary_of(counts: Counter[str]) -> dict[str, int]:
    return {word: counts[word] for word in (ADDED, CHANGED, REMOVED, GITS) if word != GITS or counts[word]}


def tally(summary: Mapping[str, int], *, undoing: bool = False) -> str:
    """A summary in words, or what its undo does."""
    counts = {word: count for word, count in summary.items() if word != GITS}
    if undoing:
        counts = {"restored": counts[CHANGED] + counts[REMOVED], REMOVED: counts[ADDED]}
    own = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    if summary.get(GITS):
        verb = "restored" if undoing else CHANGED
        return f"{own}, besides git's own files" if own else f"only git's own files {verb}"
    return own or "no file changed"


def _counted(entries: Sequence[PathChange]) -> list[PathChange]:
    """The entries that a summary counts. A folder that comes or goes counts only if it is empty."""
    parents = {os.path.dirname(entry.path) for entry in entries}
    return [entry for entry in entries if entry.word == CHANGED or entry.path not in parents]


def _collapsed(entries: Sequence[PathChange], cwd: str) -> list[tuple[str, str]]:
    groups: dict[str, list[PathChange]] = {}
    index = 0
    while index < len(entries):
        entry, end = entries[index], end_of(entries, index)
        groups.setdefault(_heading(entry), []).extend(entries[index:end])
        index = end
    lines = []
    for heading, members in groups.items():
        counted = _counted(members)
        if len(counted) == 1 or (len(counted) <= _LISTED_APART and not heading.endswith("/.git")):
            lines += [(entry.word, _named(entry, cwd)) for entry in counted]
        else:
            word = members[0].word if members[0].path == heading else CHANGED
            holds = plural(len(counted), "file")
            if heading.endswith("/.git"):
                holds = "the whole repository" if word == REMOVED else "git's own files"
            lines.append((word, f"{shown_path(heading, cwd)}/ ({holds})"))
    return lines


def _is_gits(entry: PathChange) -> bool:
    """Whether it is git's bookkeeping. Its hooks and settings run programs, so they count like any other file."""
    name = entry.path.partition("/.git/")[2]
    return bool(name) and name != "config" and (not name.startswith("hooks/") or name.endswith(".sample"))


def _heading(entry: PathChange) -> str:
    """The folder under which a change may be listed with others."""
    if _is_gits(entry):
        return entry.path.partition("/.git/")[0] + "/.git"
    return os.path.dirname(entry.path) if entry.incidental and not entry.has_folder else entry.path


def _named(entry: PathChange, cwd: str) -> str:
    name, before, after = shown_path(entry.path, cwd), entry.before, entry.after
    if after is not None and after.kind == LINK:
        return f"{name} -> {visible(after.target)}"
    name += "/" if is_folder(after or before) else ""
    if before is None or after is None:
        return name
    if before.kind != after.kind:
        return f"{name} (was a {before.kind})"
    return name if before.mode == after.mode else f"{name} (mode {before.mode:o} -> {after.mode:o})"
