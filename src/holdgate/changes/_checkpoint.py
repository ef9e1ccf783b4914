"""Finds the changes of a call that is not rehearsed, by looking at the files before and after it."""

import fcntl
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Unpack

from holdgate.changes._copies import LARGE, PATIENCE, Copies, is_spare
from holdgate.changes._eviction import make_room
from holdgate.changes._file_state import being_written, missing_folders
from holdgate.changes._git import git_folders_of, work_tree_of
from holdgate.changes._journal import recover
from holdgate.changes._model import OPEN_FOR_WRITING, SIDE_FILES, ChangesError, is_by_product
from holdgate.changes._snapshot import OBJECTS, Coverage, Snapshot, look, read_marshalled, write_marshalled
from holdgate.changes._store_folder import (
    SIZE_VARIABLE,
    checkpoint_file,
    discard_checkpoint,
    make_folder,
    plain_errors,
    room,
    store_folder,
)
from holdgate.config._locations import mark_folder, state_folder
from holdgate.core._ids import new_id
from holdgate.core._paths import outermost, within

if TYPE_CHECKING:
    from holdgate.changes._own_changes import Circumstances
    from holdgate.changes._store import StoredChanges


class Checkpoint(NamedTuple):
    """The files before a call. Its changes will have the same id."""

    id: str
    before: Snapshot
    coverage: Coverage

    def missing(self, paths: Iterable[str]) -> dict[str, str]:
        """What an undo could not bring back at and below these paths, and why."""
        coverage, before, copies = self.coverage, self.before, Copies(self.id)
        missing: dict[str, str] = {}
        sizes: dict[str, int] = {}
        for top in outermost(map(_real_parent, paths)):
            if not (top in coverage.files or any(within(top, root) for root in coverage.trees)):
                missing[top] = "it lies outside the project"
            missing |= {p: why for p, why in before.skipped.items() if within(p, top) or within(top, p)}
            own = (path for path in coverage.skip if within(path, top) or within(top, path))
            missing |= dict.fromkeys(filter(os.path.lexists, own), "it is holdgate's own")
            for path, facts in before.files(top):
                if not stat.S_ISREG(facts[0]):
                    continue
                place, is_copy = copies.find(path, facts)
                is_whole = is_copy and (coverage.names(path) or not is_spare(place))
                cause = f"it is larger than {LARGE >> 20} MiB" if facts[1] > LARGE else "it could not be copied"
                if not place:
                    missing[path] = cause
                elif is_whole or _only_removed(path, coverage) or before.kinds.get(os.path.dirname(path)) == OBJECTS:
                    sizes[path] = facts[1]
                else:
                    missing[path] = f"{cause}, so it comes back if it is removed, but not if it is overwritten"
        if sum((large := {path: size for path, size in sizes.items() if size > LARGE}).values()) > max(room(), 0):
            missing |= dict.fromkeys(large, f"it is too large for what {SIZE_VARIABLE} allows")
        return missing | dict.fromkeys(being_written(sizes), OPEN_FOR_WRITING)

    def peek(self, **known: "Unpack[Circumstances]") -> "StoredChanges":
        """Store what has changed so far under a new id, which the caller is to `forget`. The checkpoint stays."""
        with plain_errors("find what the call changed"):
            return self._compare(new_id(), known)

    def finish(self, **known: "Unpack[Circumstances]") -> "StoredChanges":
        """Store what has changed since. This uses the checkpoint up, and whoever comes second gets the same."""
        from holdgate.changes._store import load

        with plain_errors("find what the call changed"):
            try:
                file = open(path := checkpoint_file(self.id), "rb")  # noqa: SIM115
            except FileNotFoundError:
                return load(self.id)
            with file:
                with suppress(OSError):  # Some file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not os.path.exists(path):
                    return load(self.id)
                changes = self._compare(self.id, known)
                self.discard()
                return changes

    def discard(self) -> None:
        discard_checkpoint(self.id)

    def _compare(self, id: str, known: "Circumstances") -> "StoredChanges":
        from holdgate.changes._own_changes import store_changes

        recover()
        return store_changes(
            id, self.id, self.coverage, self.before, look(self.coverage, self.before, alike=True), known
        )


def begin_checkpoint(
    folders: Iterable[str] = (),
    *,
    files: Iterable[str] = (),
    cwd: str | None = None,
    named: Iterable[str] = (),
    removed: Iterable[str] = (),
    installs: bool = False,
    skip: Collection[str] = (),
    id: str | None = None,
) -> Checkpoint:
    """Note and hold the files that a call may change. Raises `ChangesError` past a limit, or without room.

    Args:
        folders: The working folders. The git work trees that they and `cwd` lie in are covered whole.
        files: The files of an edit.
        named: The files and folders, anywhere, that a command may write in place.
        removed: Those that it only removes, moves or replaces.
        installs: The folders that a tool can rebuild are covered too.
        skip: Files of holdgate's own, such as a ledger.
    """
    recover()
    with plain_errors("take a checkpoint"):
        coverage = _coverage(folders, files, cwd, named, removed, installs, skip)
        make_folder("points")
        copies = Copies(id := id or new_id())
        try:
            point = Checkpoint(id, copies.take(coverage, make_room, PATIENCE), coverage)
            write_marshalled(checkpoint_file(id), point.before, tuple(coverage))
        except BaseException:
            discard_checkpoint(id)
            raise
    return point


def warm(folders: Iterable[str]) -> None:
    """Copy a project's files now, however long that takes, so that its first checkpoint is quick."""
    with plain_errors("take a checkpoint"):
        make_folder("points")
        copies = Copies(id := new_id())
        try:
            copies.take(_coverage(folders, (), None, (), (), False, ()), make_room, float("inf"))
        finally:
            discard_checkpoint(id)


def find_checkpoint(id: str) -> Checkpoint | None:
    """A checkpoint that any process has begun, unless it has been finished or discarded."""
    with plain_errors("read a checkpoint"):
        found = read_marshalled(checkpoint_file(id))
    return Checkpoint(id, found[0], Coverage(*found[1])) if found else None


def _coverage(
    folders: Iterable[str],
    files: Iterable[str],
    cwd: str | None,
    named: Iterable[str],
    removed: Iterable[str],
    installs: bool,
    skip: Collection[str],
) -> Coverage:
    real = [os.path.realpath(folder) for folder in folders]
    trees = list(filter(None, map(work_tree_of, [*real, os.path.realpath(cwd)] if cwd else real)))
    tops = outermost([*real, *trees, *(folder for tree in trees for folder in git_folders_of(tree))])
    if "/" in tops:
        raise ChangesError("the working folder is /, which is too much for a checkpoint; work in a folder below it")
    skipped = [os.path.realpath(path) + ending for path in skip if path for ending in SIDE_FILES]
    skipped += [mark_folder(os.path.realpath(path)) for path in skip if path]
    skipped += [os.path.realpath(state_folder()), store_folder()]
    edited = [
        each for path in files for each in link_and_target(path) if os.path.islink(each) or not os.path.isdir(each)
    ]
    written, gone = [each for path in named for each in link_and_target(path)], list(map(_real_parent, removed))

    def is_uncovered(path: str) -> bool:
        return not any(within(path, folder) for folder in (*tops, *skipped))

    outside = [path for path in outermost([*written, *gone]) if is_uncovered(path) and not is_by_product(path)]
    outside = [path for path in outside if not any(within(top, path) for top in tops)]
    single = {*edited, *(folder for path in (*edited, *outside) for folder in missing_folders(path))}
    return Coverage(tops, outside, sorted(filter(is_uncovered, single)), [*written, *edited], gone, installs, skipped)


def _only_removed(path: str, coverage: Coverage) -> bool:
    return coverage.removes(path) and not coverage.names(path)


def _real_parent(path: str) -> str:
    """A path with every link resolved but its last name."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def link_and_target(path: str) -> list[str]:
    return list(dict.fromkeys([_real_parent(path), os.path.realpath(path)]))
