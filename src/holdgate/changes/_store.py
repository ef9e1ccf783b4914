"""Saves a call's changes under an id, and loads, keeps, undoes and releases them.

    found ──save──► saved ──keep──► kept ──undo──► undone
                      ├──adopt────────┘        an edit's or a checkpoint's, which are in effect already
                      ├──set_aside             a rehearsal's, while they wait for a person
                      └──discard, release

One side of each entry is in its place, and the other in the store. See `_store_folder.py`.
"""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from holdgate.changes._diff import hunks_of, patch_of, worth_showing
from holdgate.changes._eviction import evict_now_and_then, let_go, make_room
from holdgate.changes._file_state import present
from holdgate.changes._journal import store_locked
from holdgate.changes._model import (
    FILE,
    FOLDER,
    Assumed,
    Changes,
    ChangesError,
    Moved,
    PathChange,
    State,
    end_of,
    same,
    shown_path,
    tally,
    within,
)
from holdgate.changes._pruned_objects import check_objects
from holdgate.changes._store_folder import (
    AGE_VARIABLE,
    EMPTY,
    KEPT,
    SIZE_VARIABLE,
    UNDONE,
    bound,
    call_folder,
    checkpoint_file,
    make_folder,
    plain_errors,
    read_json,
    room,
    set_used,
    stage_of,
    store_folder,
    used,
    write_json,
)
from holdgate.changes._swap import is_far, slot, swap
from holdgate.changes._swap_plan import SwapPlan
from holdgate.changes._trees import remove_tree
from holdgate.core._prepared import Reading
from holdgate.core._text import listing, plural

_FORMAT = 1
_BLOCK = 4096
_SHOWN_LINES, _SHOWN_CHARACTERS, _SHOWN_FILES = 400, 40_000, 100
_SOMETHING_ELSE = State("changed meanwhile")


class StoredChanges(Changes):
    """One call's changes, with the data that it takes to keep or undo them."""

    def __init__(
        self,
        id: str,
        entries: Sequence[PathChange] = (),
        *,
        note: str = "",
        left: Sequence[str] = (),
        missed: bool = False,
        partial: bool = False,
        times: Mapping[str, Sequence[int]] | None = None,
        overtaken: Sequence[str] = (),
    ) -> None:
        """
        Args:
            note: What kinds of thing were left out, or are not covered.
            left: The names of the files that the call is seen to have changed, and that are not covered.
            missed: It has removed or overwritten one of those.
            partial: The entries were found on the real files, and do not cover every one.
            times: The old and new time of files that were only touched.
            overtaken: The paths that someone else changed while the call ran.
        """
        super().__init__(entries)
        self.id, self.note, self.left, self.missed, self.partial = id, note, left, missed, partial
        self._folder = call_folder(id)
        self._times, self._overtaken = times or {}, overtaken
        self._hunks: dict[str, str] | None = None

    @property
    def caveat(self) -> str:
        """Says what an undo does not take back."""
        return f"what it did to {listing(self.left, 5)} cannot be undone: {self.note}" if self.left else self.note

    def reading(self, cwd: str, first: Collection[str] = ()) -> Reading:
        """What a record holds of the changes, and an approver is shown. The paths in `first` lead."""
        cwd = os.path.realpath(cwd)
        files = [f"{word:8} {name}" for word, name in self.listing(cwd, _SHOWN_FILES, first)]
        text = "\n".join([tally(self.summary), *files, "", self.short_patch(cwd, first)]) if self.entries else ""
        return Reading(True, diff=text, audit={"changes": self.summary}, changes_id=self.id)

    def short_patch(self, cwd: str, first: Collection[str] = ()) -> str:
        """The start of `patch`, led by the paths in `first`."""
        hunks, leading = self._stored_hunks(), set(first)
        if leading and not stage_of(self._folder):
            unread = (at for at, entry in enumerate(self.entries) if entry.path in leading and entry.path not in hunks)
            hunks = {**hunks, **hunks_of(self.entries, unread, self._sides)}
        lines = patch_of(self.entries, hunks, cwd, first).split("\n")
        patch = "\n".join(lines[:_SHOWN_LINES])[:_SHOWN_CHARACTERS]
        if left_out := len(lines) - patch.count("\n") - 1:
            patch += f"\n… {plural(left_out, 'more line')} of this diff not shown; `holdgate diff` has them\n"
        return patch

    def patch(self, cwd: str) -> str:
        """A unified diff, with the files named as they are from `cwd`."""
        return patch_of(self.entries, self._stored_hunks(), cwd)

    def save(self, hunks: dict[str, str] | None = None) -> None:
        """Write down changes that have just been found. Their diffs are worked out, unless `hunks` has them."""
        self._hunks = hunks_of(self.entries, worth_showing(self.entries), self._sides) if hunks is None else hunks
        write_json(os.path.join(self._folder, "hunks"), self._hunks)
        manifest: dict[str, Any] = {
            "note": self.note,
            "left": self.left,
            "missed": self.missed,
            "partial": self.partial,
        }
        manifest |= {"times": self._times, "overtaken": self._overtaken}
        write_json(
            os.path.join(self._folder, "manifest"), [_FORMAT, self.entries, manifest], durable=not self._is_empty
        )

    def conflict(self) -> str:
        """Why the changes can no longer be kept, if they cannot."""
        try:
            with plain_errors("look at the files"), store_locked():
                self._keeping()
        except ChangesError as error:
            return str(error)
        return ""

    def no_room(self) -> str:
        """Why these changes could not be undone once they were kept, if they could not."""
        if self._is_empty:
            return ""
        size = self._size(KEPT)
        needs = f"its undo needs {_megabytes(size)}"
        with plain_errors("make room for undo data"):
            if not make_room(size):
                left = f"{_megabytes(max(room(), 0))} of the {bound(SIZE_VARIABLE):,} MB that {SIZE_VARIABLE} allows"
                return f"{needs}, and only {left} are free, so it could not be undone"
            disk = os.statvfs(self._folder)
            parents = {os.path.dirname(entry.path) for entry in self.entries if entry.before}
            if size > disk.f_bavail * disk.f_frsize and any(is_far(self._folder, parent) for parent in parents):
                return f"{needs}, and the disk of {store_folder()} has no room for that"
        return ""

    def shuts_out(self) -> str:
        """Why an undo could not look at these changes once they were kept, if it could not. Root always can."""
        for at, entry in enumerate(self.entries if os.geteuid() else ()):
            after = entry.after
            if entry.incidental or not after or after.kind != FOLDER or (after.mode or 0) & 0o500 == 0o500:
                continue
            if not entry.stays_folder or any(within(each.path, entry.path) for each in self.entries[at + 1 : at + 2]):
                return f"it leaves {shown_path(entry.path, _here())} shut to its owner, so it could not be undone"
        return ""

    def set_aside(self, record_id: str) -> None:
        """Keep the changes for as long as the proposal with this id waits."""
        with plain_errors("set the changes aside"):
            make_folder("aside")
            size = self._size(UNDONE)
            write_json(self._proposal_file, {"proposal": record_id, "size": size}, durable=True)
            set_used(used() + size)

    def discard(self) -> None:
        """Let go of changes that were neither kept nor set aside."""
        with suppress(OSError):
            if stage_of(self._folder) or os.path.exists(self._proposal_file):
                return
            # A keep that could not be rolled back yet still has the user's files in here.
            if (read_json(os.path.join(store_folder(), "journal")) or {}).get("folder") != self._folder:
                remove_tree(self._folder)

    def keep(self) -> None:
        """Put all of the changes into effect, or none."""
        # Its approver was told that there would be no undo.
        forget = os.path.exists(self._proposal_file) and bool(self.no_room())
        with plain_errors("keep the changes"), store_locked():
            if stage_of(self._folder) or not os.path.isdir(self._folder):
                raise Moved("these changes were kept or discarded before")
            if self._is_empty:
                self._enter(EMPTY)
            else:
                self._swap(self._keeping(), KEPT)
        with suppress(OSError):
            os.unlink(self._proposal_file)
            set_used(max(used() - self._size(UNDONE), 0))
            if forget:
                self.forget()
        evict_now_and_then()

    def adopt(self) -> None:
        """Note that the changes are in effect already, as a checkpoint's and an edit's are."""
        with store_locked():
            self._enter(EMPTY if self._is_empty else KEPT)
        evict_now_and_then()

    def forget(self) -> None:
        """Give up the undo data of changes that were kept or adopted."""
        remove_tree(self._folder)
        set_used(max(used() - self._size(KEPT), 0))

    def check_undo(self, assumed: Assumed) -> None:
        """Raise what `undo` would, were the files as `assumed`."""
        with plain_errors("look at the files"), store_locked():
            self._undoing(assumed)

    def undo(self) -> None:
        """Take all of the changes back, or none."""
        with plain_errors("undo the changes"), store_locked():
            if stage_of(self._folder).get("stage") != KEPT:
                raise ChangesError("its changes are not in effect")
            self._swap(self._undoing({}), UNDONE)

    @property
    def _is_empty(self) -> bool:
        return not (self.entries or self._times)

    def _enter(self, name: str) -> None:
        """Reach a stage for which no file has to move."""
        write_json(os.path.join(self._folder, "stage"), stage := self._stage(name), durable=name == KEPT)
        set_used(used() + stage["size"])

    def _keeping(self) -> SwapPlan:
        if os.path.exists(self._proposal_file):
            self._check_intact()
        assumed = dict.fromkeys(self._overtaken, _SOMETHING_ELSE)
        return SwapPlan(self.entries, assumed, undoing=False, partial=False, cwd=_here())

    def _check_intact(self) -> None:
        """Raise unless the copies are as their approver was shown them, since a power cut may have come meanwhile."""
        for position, entry in enumerate(self.entries):
            if entry.after and entry.after.kind == FILE:
                with suppress(PermissionError):
                    if not same(present(self._sides(position)[1], entry.after, entry.path), entry.after):
                        raise Moved(f"the copy of {shown_path(entry.path, _here())} that was set aside is damaged")

    def _undoing(self, assumed: Assumed) -> SwapPlan:
        plan = SwapPlan(self.entries, assumed, undoing=True, partial=self.partial, cwd=_here())
        if not assumed:
            check_objects(self.entries, {at: slot(self._folder, at, "before") for at in plan.swaps})
        return plan

    def _swap(self, plan: SwapPlan, name: str) -> None:
        stage, counted = self._stage(name), stage_of(self._folder).get("size", 0)
        swap(self._folder, self.entries, plan, self._times, stage)
        set_used(used() + stage["size"] - counted)

    def _stage(self, name: str) -> dict[str, Any]:
        return {"stage": name, "size": self._size(name), "at": time.time()}

    def _size(self, stage: str) -> int:
        """What the store holds of the changes at a stage, in whole blocks. Before they are kept, it is as if undone."""
        states = (entry.before if stage == KEPT else entry.after for entry in self.entries)
        notes = sum(map(len, self._stored_hunks().values())) + 200 * len(self.entries) + 4 * _BLOCK
        return notes + sum((state.size // _BLOCK + 1) * _BLOCK for state in states if state)

    def _stored_hunks(self) -> dict[str, str]:
        if self._hunks is None:
            self._hunks = read_json(os.path.join(self._folder, "hunks")) or {}
        return self._hunks

    def _sides(self, position: int) -> tuple[str, str]:
        """Where an entry's two sides are before a keep or undo has moved either."""
        path, root = self.entries[position].path, self._roots[position]
        stored = slot(self._folder, root, "before" if self.partial else "after") + path[len(self.entries[root].path) :]
        return (stored, path) if self.partial else (path, stored)

    @cached_property
    def _roots(self) -> list[int]:
        """For each entry, the position of the one whose slot holds it."""
        roots: list[int] = []
        while (root := len(roots)) < len(self.entries):
            roots += [root] * (end_of(self.entries, root) - root)
        return roots

    @property
    def _proposal_file(self) -> str:
        return os.path.join(store_folder(), "aside", self.id)


def stands(id: str) -> bool:
    """Whether changes are in effect, and can be undone."""
    return stage_of(call_folder(id)).get("stage") == KEPT


def is_stored(id: str) -> bool:
    return os.path.exists(os.path.join(call_folder(id), "manifest"))


def release(id: str) -> bool:
    """Let go of an unfinished checkpoint, or of changes that never will be kept. False if they were kept already."""
    with plain_errors("let go of the changes"):
        with suppress(FileNotFoundError):
            os.unlink(checkpoint_file(id))
        let_go(id)
    return not stands(id)


def load(id: str) -> StoredChanges:
    """The changes with this id. Raises `ChangesError` if this machine's store does not have them."""
    with plain_errors("read the undo data"):
        found = read_json(os.path.join(call_folder(id), "manifest"))
    if found is None:
        raise ChangesError(
            f"its changes are no longer in {store_folder()}, which keeps {plural(bound(AGE_VARIABLE), 'day')} and "
            f"{bound(SIZE_VARIABLE):,} MB of this user's on this machine"
        )
    if found[0] != _FORMAT:
        raise ChangesError("a later holdgate recorded its changes; upgrade this one")
    entries = [PathChange(path, old and State(*old), new and State(*new), lax) for path, old, new, lax in found[1]]
    return StoredChanges(id, entries, **found[2])


def _here() -> str:
    with suppress(OSError):
        return os.getcwd()
    return ""


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB"
