"""Finds the changes of a call that is not rehearsed, by looking at the files before and after it."""

import os
import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from holdgate.changes._compare_snapshots import compare
from holdgate.changes._eviction import make_room
from holdgate.changes._journal import recover
from holdgate.changes._model import within
from holdgate.changes._snapshot import Snapshot, look, read_marshalled, store_contents, write_marshalled
from holdgate.changes._store import StoredChanges
from holdgate.changes._store_folder import checkpoint_file, make_folder, plain_errors
from holdgate.core._ids import new_id

_SIDE_FILES = ("", "-wal", "-shm", "-journal")


class Checkpoint(NamedTuple):
    """The files before a call. Its changes will have the same id."""

    before: Snapshot
    id: str
    folders: Sequence[str]
    files: Sequence[str]
    skip: Sequence[str]

    def finish(self) -> StoredChanges:
        """Store what has changed since. This uses the checkpoint up."""
        try:
            with plain_errors("find what the call changed"):
                after = look(self.folders, self.files, self.skip, self.before)
                return compare(self.id, self.before, after, whole_folders=bool(self.folders))
        finally:
            self.discard()

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(checkpoint_file(self.id))


def begin_checkpoint(
    folders: Iterable[str] = (), *, files: Iterable[str] = (), skip: Collection[str] = (), id: str | None = None
) -> Checkpoint:
    """Note the files in `folders` that git does not ignore, and `files` in any case.

    `skip` names files of holdgate's own, such as a ledger.
    """
    recover()
    real = sorted({os.path.realpath(folder) for folder in folders})
    tops = [folder for folder in real if not any(within(folder, other) for other in real if other != folder)]
    named = sorted({each for path in files for each in _with_missing_folders(path)})
    skipped = [os.path.realpath(path) + ending for path in skip if path for ending in _SIDE_FILES]
    with plain_errors("take a checkpoint"):
        make_folder("points")
        point = Checkpoint(look(tops, named, skipped), id or new_id(), tops, named, skipped)
        store_contents(point.before, tops, make_room)
        write_marshalled(checkpoint_file(point.id), *point)
    return point


def find_checkpoint(id: str) -> Checkpoint | None:
    """A checkpoint that any process has begun, unless it has been finished or discarded."""
    with plain_errors("read a checkpoint"):
        found = read_marshalled(checkpoint_file(id))
    return Checkpoint(Snapshot(*found[0]), *found[1:]) if found else None


def _with_missing_folders(path: str) -> list[str]:
    """A file, what it leads to if it is a link, and the folders that writing it would make."""
    folder, name = os.path.split(os.path.abspath(path))
    paths = [os.path.join(os.path.realpath(folder), name), path := os.path.realpath(path)]
    while not os.path.lexists(path := os.path.dirname(path)):
        paths.append(path)
    return [path for path in paths if not os.path.isdir(path) or stat.S_ISLNK(os.lstat(path).st_mode)]
