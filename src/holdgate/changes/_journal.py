"""Makes many renames as one, through kills and full disks.

    1. Under the store's lock, write the journal: every step, with the identity of what it moves.
    2. Take the steps. Each looks once more at what it is about to replace.
    3. Write the call's new stage. This one rename is the commit.
    4. Remove the litter, and then the journal.

Whoever next takes the lock and finds a journal settles it. If the stage was written, that is step 4. Otherwise every
step is first taken backwards. Going backwards tells from the files how far a step got, so it can itself be killed and
repeated, and it needs no free space.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from holdgate.changes._exact_path import folder_of, locked
from holdgate.changes._model import ChangesError, Moved, shown_path
from holdgate.changes._store_folder import make_folder, plain_errors, read_json, stage_of, store_folder, write_json
from holdgate.changes._trees import remove_tree, sync
from holdgate.core._ids import new_id

_PATIENCE = 120.0

Identity = list[int] | None
"""An inode and, unless it is a folder's, its time of modification. None is nothing."""


class Swap(NamedTuple):
    """Move what is at `path` to `aside`, and `source` to `path`. Either may be `""`."""

    path: str
    aside: str
    source: str
    old: Identity
    new: Identity

    def forwards(self) -> None:
        if identity(self.path) != self.old:
            raise Moved(f"{shown_path(self.path)} has changed just now")
        if self.aside:
            self._clear(self.aside)
        if self.source:
            _rename(self.source, self.path)

    def backwards(self) -> None:
        if self.source and identity(self.path) == self.new and identity(self.source) is None:
            self._clear(self.source)
        if not self.aside or (aside := identity(self.aside)) is None:
            return
        if (here := identity(self.path)) == aside:
            os.unlink(self.aside)
        elif here is None or here == self.new:
            _rename(self.aside, self.path)
        else:  # Someone has written there since the kill. Neither their work nor the old may be lost.
            _rename(self.aside, f"{self.path}.holdgate-{new_id()[:6]}")

    def _clear(self, target: str) -> None:
        """Move the old side to `target`. A file that is replaced keeps its name meanwhile, so none finds it missing."""
        if self.old and self.new and len(self.old) == len(self.new) == 2:
            with suppress(OSError, NotImplementedError), folder_of(self.path) as here, folder_of(target) as there:
                names = os.path.basename(self.path), os.path.basename(target)
                os.link(*names, src_dir_fd=here, dst_dir_fd=there, follow_symlinks=False)
                return
        _rename(self.path, target)


class Set(NamedTuple):
    """Set the `"mode"` or the `"time"` of what is at `path`, if that still has this inode."""

    path: str
    inode: int
    what: str
    old: int
    new: int

    def forwards(self) -> None:
        self._set(self.new)

    def backwards(self) -> None:
        with suppress(PermissionError):  # Then it was never set, or a later step back opens the way.
            self._set(self.old)

    def _set(self, value: int) -> None:
        if (found := identity(self.path)) is None or found[0] != self.inode:
            return
        with folder_of(self.path) as folder:
            name = os.path.basename(self.path)
            if self.what == "mode":
                os.chmod(name, value, dir_fd=folder)
            else:
                with suppress(PermissionError):  # Only a file's owner may choose its time.
                    os.utime(name, ns=(value, value), dir_fd=folder, follow_symlinks=False)


_STEPS: dict[str, Any] = {"Swap": Swap, "Set": Set}


class Journal:
    """One keep or undo, which brings the call in `folder` to `stage`. Use it under `store_locked`."""

    def __init__(self, folder: str, stage: dict[str, Any]) -> None:
        self._written: dict[str, Any] = {"folder": folder, "stage": stage, "steps": [], "done": [], "failed": []}

    def expect_litter(self, *, if_done: Sequence[str], if_failed: Sequence[str]) -> None:
        """Name what is to be removed at the end, before making any of it."""
        self._write(done=if_done, failed=if_failed)

    def run(self, steps: Sequence[Swap | Set]) -> None:
        self._write(steps=[[type(step).__name__, *step] for step in steps])
        for step in steps:
            step.forwards()
        for folder in {os.path.dirname(step.path) for step in steps}:
            sync(folder)
        write_json(os.path.join(self._written["folder"], "stage"), self._written["stage"], durable=True)

    def _write(self, **more: Any) -> None:
        self._written |= more
        write_json(_journal(), self._written, durable=True)


@contextmanager
def store_locked(patience: float = _PATIENCE) -> Iterator[None]:
    """Be the only one to change the store. A journal that is open at the start or at the end is settled."""
    with plain_errors("use the store of undo data"):
        folder = os.open(make_folder(""), os.O_RDONLY)
    try:
        with locked(folder, patience) as alone:
            if not alone:
                raise ChangesError("another holdgate is keeping or undoing changes, and has not finished; try again")
            _settle(at_start=True)
            try:
                yield
            finally:
                _settle(at_start=False)
    finally:
        os.close(folder)


def recover() -> None:
    """Settle what a killed process left half done. Every start calls this, and it is quick if there is nothing."""
    if os.path.exists(_journal()):
        # Whoever holds the lock is alive. Any other fault is reported by the next keep or undo.
        with suppress(ChangesError), store_locked(patience=0):
            pass


def identity(path: str) -> Identity:
    try:
        with folder_of(path) as folder:
            status = os.stat(os.path.basename(path), dir_fd=folder, follow_symlinks=False)
    except (FileNotFoundError, NotADirectoryError, Moved):
        return None
    return [status.st_ino] if stat.S_ISDIR(status.st_mode) else [status.st_ino, status.st_mtime_ns]


def _settle(*, at_start: bool) -> None:
    with plain_errors(f"settle the interrupted changes that {_journal()} lists"):
        if (journal := read_json(_journal())) is None:
            return
        done = stage_of(journal["folder"]) == journal["stage"]
        if not done:
            for kind, *fields in reversed(journal["steps"]):
                with suppress(FileNotFoundError):  # Its folder has been removed since.
                    _STEPS[kind](*fields).backwards()
            for folder in {os.path.dirname(step[1]) for step in journal["steps"]}:
                sync(folder)
        # Litter fails no call. If it will not go now, the next start tries once more.
        with suppress(OSError):
            for path in journal["done" if done else "failed"]:
                with suppress(OSError) if at_start else nullcontext():
                    remove_tree(path)
            os.unlink(_journal())


def _journal() -> str:
    return os.path.join(store_folder(), "journal")


def _rename(source: str, target: str) -> None:
    with folder_of(source) as here, folder_of(target) as there:
        os.rename(os.path.basename(source), os.path.basename(target), src_dir_fd=here, dst_dir_fd=there)
