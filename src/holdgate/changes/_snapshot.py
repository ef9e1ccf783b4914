"""Notes the state of a project's files at one moment, without their content.

Each folder's listing is kept as bytes, so that two snapshots are compared folder by folder, and only the folders that
differ are ever unpacked.
"""

import marshal
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from holdgate.changes._model import BY_PRODUCTS, ChangesError, shown_path
from holdgate.config._files import write_whole
from holdgate.core._paths import within

MOST_FILES, MOST_OUTSIDE = 1_000_000, 50_000
"""In the project, and in each folder outside it that a command names."""
OBJECTS, REBUILDABLE = "objects", "rebuildable"
NOT_LOOKED_AT = "a tool can rebuild it, so it is covered only around a command that installs or names it"
UNREADABLE = "it may not be read"

_SECOND = 1_000_000_000
_CLOCK_REALTIME_COARSE = 5
_OF_A_VENV = frozenset("pyvenv.cfg bin include lib lib64 share etc man .gitignore .DS_Store".split())
_ROOTS = ""
"""The listing that has the paths at which a snapshot starts."""
_WITHOUT_REFERENCES = 2
"""The version of `marshal` in which equal values give equal bytes."""

Facts = tuple[int, int, int, int, int, int, int]
"""Mode, size, inode, the times of the last change to the content and to the inode, owner and group."""
Difference = tuple[str, Facts | None, Facts | None]
"""A path, with its old and its new facts."""
_facts: Callable[[os.stat_result], Facts] = attrgetter(
    "st_mode", "st_size", "st_ino", "st_mtime_ns", "st_ctime_ns", "st_uid", "st_gid"
)


class TooMuch(ChangesError):
    def __init__(self, folder: str, what: str) -> None:
        super().__init__(
            f"{shown_path(folder)} has more than {what}, which is too much for a checkpoint; work in a smaller folder, "
            "or put a CACHEDIR.TAG file into the folders that need no undo"
        )


class Coverage(NamedTuple):
    """What a checkpoint looks at. All paths are real."""

    folders: Sequence[str]
    outside: Sequence[str]
    """Files and folders that the command names, and that lie in none of `folders`."""
    files: Sequence[str]
    """Paths that are looked at, but never into."""
    named: Sequence[str]
    removed: Sequence[str]
    installs: bool
    skip: Sequence[str]

    @property
    def trees(self) -> list[str]:
        """All that is looked into."""
        return [*self.folders, *self.outside]

    def names(self, path: str) -> bool:
        """Whether the command says that it may write a file in place."""
        return any(within(path, each) for each in self.named)

    def removes(self, path: str) -> bool:
        """Whether the command says that it may remove, move or replace a path."""
        return any(within(path, each) for each in self.removed)

    def wants(self, folder: str) -> bool:
        """Whether a folder that a tool can rebuild is covered."""
        return self.installs or any(within(folder, p) or within(p, folder) for p in (*self.named, *self.removed))


class Snapshot(NamedTuple):
    at: int
    listings: dict[str, bytes]
    kinds: dict[str, str]
    """The folders that hold git's `OBJECTS`, or are `REBUILDABLE`."""
    skipped: dict[str, str]
    """The folders that were not looked into, and why."""

    @property
    def folders(self) -> list[str]:
        """Those that were looked into."""
        return [folder for folder in self.listings if folder != _ROOTS]

    def listing(self, folder: str) -> dict[str, Facts]:
        return marshal.loads(self.listings[folder]) if folder in self.listings else {}

    def facts(self, path: str) -> Facts | None:
        folder, name = os.path.split(path)
        return self.listing(folder).get(name) or self.listing(_ROOTS).get(path)

    def files(self, top: str = "/") -> Iterator[tuple[str, Facts]]:
        """Everything at and below a path."""
        for folder in self.listings:
            if folder == _ROOTS:
                yield from ((path, facts) for path, facts in self.listing(folder).items() if within(path, top))
            elif within(folder, top):
                yield from ((f"{folder}/{name}", facts) for name, facts in self.listing(folder).items())
        if facts := self.listing(os.path.dirname(top)).get(os.path.basename(top)):
            yield top, facts


def no_snapshot() -> Snapshot:
    return Snapshot(0, {}, {}, {})


def look(coverage: Coverage, earlier: Snapshot, *, alike: bool = False) -> Snapshot:
    """The files as they are. With `alike`, a folder is looked into or not as it was in `earlier`."""
    walk, roots = Walk(coverage, earlier, alike), _roots(coverage)
    for path in coverage.trees:
        if path not in roots or not stat.S_ISDIR(roots[path][0]):
            continue
        if alike and path in earlier.skipped:
            walk.found.skipped[path] = earlier.skipped[path]
        elif not walk.enter(path, MOST_FILES if alike or path in coverage.folders else MOST_OUTSIDE):
            if alike or path in coverage.folders:
                raise TooMuch(path, f"{MOST_FILES:,} files")
            walk.found.skipped[path] = f"it lies outside the project, and has more than {MOST_OUTSIDE:,} files"
    walk.found.listings[_ROOTS] = marshal.dumps(roots, _WITHOUT_REFERENCES)
    return walk.found


def differences(old: Snapshot, new: Snapshot) -> Iterator[Difference]:
    """Each path whose facts differ."""
    for folder in {**old.listings, **new.listings}:
        if old.listings.get(folder) != new.listings.get(folder):
            yield from _differences_in(folder, old.listing(folder), new.listing(folder))


def _differences_in(folder: str, before: dict[str, Facts], after: dict[str, Facts]) -> Iterator[Difference]:
    start = folder and f"{folder}/"
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            yield start + name, before.get(name), after.get(name)


def _roots(coverage: Coverage) -> dict[str, Facts]:
    roots = {}
    for path in (*coverage.files, *coverage.trees):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            roots[path] = _facts(os.lstat(path))
    return roots


def is_same_folder(old: Facts | None, new: Facts | None) -> bool:
    """Whether both are a folder with one mode and owner, whatever it holds."""
    return old is not None and new is not None and stat.S_ISDIR(old[0]) and (old[0], old[5:]) == (new[0], new[5:])


def only_relinked(old: Facts | None, new: Facts | None) -> bool:
    """Whether only the inode's time differs, which a new hard link renews."""
    return old is not None and new is not None and (old[:4], old[5:]) == (new[:4], new[5:])


def file_clock() -> int:
    """The time that a file would get now. On Linux that lags by a tick, and on a busy machine by more."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) if sys.platform == "linux" else time.time_ns() - _SECOND // 100


def settles_at(facts: Facts) -> int:
    """From when on a write is sure to change these facts."""
    return latest(facts[4])


def latest(file_time: int) -> int:
    """The end of the moment that a file's time stands for. Some file systems count time in steps of two seconds."""
    return file_time + (1 if file_time % _SECOND else 2 * _SECOND)


def write_marshalled(path: str, snapshot: Snapshot, more: Any) -> None:
    """Write a snapshot to a file. Its listings go one by one, so that they are never in memory twice."""
    rest: Any = tuple(snapshot._replace(listings={})), more, len(snapshot.listings)
    write_whole(path, chain([marshal.dumps(rest)], map(marshal.dumps, snapshot.listings.items())))


def read_marshalled(path: str) -> tuple[Snapshot, Any] | None:
    with suppress(FileNotFoundError, EOFError, ValueError, TypeError), open(path, "rb") as file:
        snapshot, more, count = marshal.load(file)
        return Snapshot(*snapshot)._replace(listings=dict(marshal.load(file) for _ in range(count))), more
    return None


class Walk:
    """Goes through folders, and notes in `found` what they hold."""

    def __init__(self, coverage: Coverage, earlier: Snapshot, alike: bool) -> None:
        self.found = Snapshot(file_clock(), {}, {}, {})
        self._coverage, self._earlier, self._alike = coverage, earlier, alike
        self._skip: dict[str, list[str]] = {}
        for folder, name in map(os.path.split, coverage.skip):
            self._skip.setdefault(folder, []).append(name)

    @classmethod
    def going_on_from(cls, coverage: Coverage, first: Snapshot) -> "Walk":
        """A walk that has found what `first` has, and can bring that up to date bit by bit."""
        walk = cls(coverage, first, alike=True)
        walk.found = Snapshot(first.at, dict(first.listings), dict(first.kinds), dict(first.skipped))
        return walk

    def enter(self, top: str, most: int) -> bool:
        """Note all that is in a folder. Returns False, and notes nothing, if that is more than `most` files."""
        listings, folders = {}, [(top, "")]
        for folder, kind in folders:
            try:
                found = self._listed(folder, kind, is_top=folder == top)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                self.found.skipped[folder] = UNREADABLE
                continue
            if found is None:
                self.found.skipped[folder] = NOT_LOOKED_AT
                continue
            listing, inner, kind = found
            if (most := most - len(listing)) < 0:
                return False
            packed, known = marshal.dumps(listing, _WITHOUT_REFERENCES), self._earlier.listings.get(folder)
            listings[folder] = known if known == packed else packed  # Two snapshots take the memory of one.
            if kind:
                self.found.kinds[folder] = kind
            if kind == OBJECTS:
                inner = self._changed_folders(folder, listing, inner)
            folders += [(f"{folder}/{name}", _kind_of(name, listing, kind)) for name in inner]
        self.found.listings.update(listings)
        return True

    def roots_again(self) -> list[Difference]:
        """Bring the paths up to date at which the walk starts, and return what has changed at and below them."""
        changes = self._replace(_ROOTS, _roots(self._coverage))
        for path, _, new in list(changes):
            if path in self._coverage.trees and path not in self._earlier.skipped:
                changes += self._renew(path, "" if new and stat.S_ISDIR(new[0]) else None)
        return changes

    def enter_again(self, folder: str) -> list[Difference]:
        """The same for a folder that has been found, and for those in it whose facts have changed."""
        return self._renew(folder, self.found.kinds.get(folder, "")) if folder in self.found.listings else []

    def _renew(self, top: str, top_kind: str | None) -> list[Difference]:
        """A kind of None is that of a folder that is gone. One that may not be read stays as it was."""
        changes, folders = list[Difference](), [(top, top_kind)]
        for folder, given in folders:
            try:
                found = None if given is None else self._listed(folder, given, is_top=folder in self._coverage.trees)
                if given is not None and not found and folder not in self._earlier.skipped:
                    changes.append((folder, self.found.facts(folder), None))  # It is new, and will not be covered.
            except (FileNotFoundError, NotADirectoryError):
                found = None
            except OSError:
                continue
            listing, inner, kind = found or ({}, [], "")
            changed, is_inner = self._replace(folder, listing), set(inner).__contains__
            for path, _, _ in changed:
                if is_inner(name := os.path.basename(path)) or path in self.found.listings:
                    folders.append((path, _kind_of(name, listing, kind) if is_inner(name) else None))
            changes += changed
            if kind:
                self.found.kinds[folder] = kind
            if not found:
                del self.found.listings[folder]
                self.found.kinds.pop(folder, None)
        return changes

    def _replace(self, folder: str, listing: dict[str, Facts]) -> list[Difference]:
        if (packed := marshal.dumps(listing, _WITHOUT_REFERENCES)) == self.found.listings.get(folder):
            return []
        old, self.found.listings[folder] = self.found.listing(folder), packed
        return list(_differences_in(folder, old, listing))

    def _listed(self, folder: str, kind: str, *, is_top: bool) -> tuple[dict[str, Facts], list[str], str] | None:
        """A folder's listing, the folders in it, and its kind. None if it is not to be looked into."""
        if self._alike and self._earlier.skipped.get(folder) == NOT_LOOKED_AT:
            return None
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            names = os.listdir(descriptor)
            if not (kind or is_top) and is_rebuildable(folder, names):
                kind = REBUILDABLE
                if not (self._coverage.wants(folder) or (self._alike and folder in self._earlier.listings)):
                    return None
            listing, inner, skipped = {}, [], BY_PRODUCTS.union(own := self._skip.get(folder, ()))
            for name in names:
                if name in skipped and (name in own or not self._coverage.removes(f"{folder}/{name}")):
                    continue
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                listing[name] = _facts(status)
                if stat.S_ISDIR(status.st_mode):
                    inner.append(name)
            return listing, inner, kind
        finally:
            os.close(descriptor)

    def _changed_folders(self, folder: str, listing: dict[str, Facts], inner: list[str]) -> list[str]:
        """Takes over the listings of loose objects to which none was added, since git never changes an object."""
        earlier, changed = self._earlier, []
        known = earlier.listing(folder)
        for name in inner:
            path, facts = f"{folder}/{name}", listing[name]
            if len(name) == 2 and known.get(name) == facts and settles_at(facts) < earlier.at and path in earlier.kinds:
                self.found.listings[path], self.found.kinds[path] = earlier.listings[path], OBJECTS
            else:
                changed.append(name)
        return changed


def _kind_of(name: str, listing: dict[str, Facts], kind: str) -> str:
    """The kind that a folder has from the one that holds it."""
    return OBJECTS if name == "objects" and not kind and "HEAD" in listing and "refs" in listing else kind


def is_rebuildable(folder: str, names: list[str]) -> bool:
    """`python -m venv .` makes a virtual environment among sources, and then only its packages can be rebuilt."""
    if folder.endswith("/site-packages"):
        return os.path.exists(f"{folder}/../../../pyvenv.cfg")
    is_venv = "pyvenv.cfg" in names and _OF_A_VENV.issuperset(names)
    return is_venv or folder.endswith(("/node_modules", "/__pycache__")) or "CACHEDIR.TAG" in names
