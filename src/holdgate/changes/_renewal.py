"""Keeps a checkpoint up to date while its call waits in a dialog, where the user may go on working for hours.

Whoever renews it cannot know the moment at which the command starts. So each look is only added to a list, with copies
of what is new in it. `_start.py` later picks the looks that count.
"""

import os
import stat
import time
from collections import Counter
from contextlib import suppress
from typing import Protocol

from holdgate.changes._copies import LARGE, Copies, disk_has
from holdgate.changes._file_state import being_written
from holdgate.changes._git import ignored
from holdgate.changes._snapshot import Coverage, Facts, Snapshot, is_same_folder, only_relinked, settles_at
from holdgate.changes._start import LATELY, OFTEN, Look, add_looks, slept
from holdgate.changes._store_folder import BLOCK, checkpoint_file, discard_checkpoint, room
from holdgate.changes._watch import Share, Sight, follow

_MOST_BYTES = 256 << 20
_BETWEEN_CHECKS = 0.5


class Dialog(Protocol):
    def may_be_open(self) -> bool: ...

    def is_idle(self) -> bool:
        """Whether the agent is known to be running no command right now."""


def renew(id: str, coverage: Coverage, first: Snapshot, dialog: Dialog) -> None:
    """Go on until the checkpoint is used up, or its call is known to wait no longer."""
    versions, unwritten, noted = _Versions(Copies(id), first), list[Look](), 0.0
    checks, asking_anyway, asking_on_save = Share(), Share(), Share(head_start=0.5)
    changed_at: dict[str, list[float]] = {}
    try:
        for sight in follow(coverage, first):
            if not os.path.exists(checkpoint_file(id)):
                return
            look = Look(*versions.hold(sight), sight.at, sight.whole_at, time.time(), slept())
            if look.held or look.unheld or abs(look.ended - noted) > _BETWEEN_CHECKS:
                if not (asking := asking_on_save if _has_save(look, changed_at) else asking_anyway).wait:
                    with asking.spending():
                        look = look._replace(was_idle=dialog.is_idle())
                unwritten.append(look)
                add_looks(id, unwritten)
                noted = look.ended
            if not checks.wait:
                with checks.spending(_BETWEEN_CHECKS):
                    if not dialog.may_be_open():
                        return
                    versions.find_busy()
                    versions.take_up_postponed()
    finally:
        if not os.path.exists(checkpoint_file(id)):  # It may have been used up in the middle of a look.
            discard_checkpoint(id)


def _has_save(look: Look, changed_at: dict[str, list[float]]) -> bool:
    """Whether a path has changed that does not do so all the time. `changed_at` gathers when each did lately."""
    for path in look.held:
        changed_at[path] = [*(at for at in changed_at.get(path, ()) if at > look.ended - LATELY), look.ended]
    return any(len(changed_at[path]) < OFTEN for path in look.held)


class _Versions:
    """Copies each new version of a path, as far as there is room."""

    def __init__(self, copies: Copies, first: Snapshot) -> None:
        self._copies, self._first = copies, first
        self._room = self._most = min(_MOST_BYTES, room())
        self._spent = Counter[str]()
        self._waiting: dict[str, Facts | None] = {}
        self._unheld: dict[str, int] = {}
        """The inodes of the paths whose latest version is known to have no copy."""
        self._postponed: dict[str, Facts] = {}
        """The versions for which the disk had no room."""
        self._recent: set[str] = set()
        self._busy: set[str] = set()

    def hold(self, sight: Sight) -> tuple[dict[str, Facts | None], dict[str, Facts]]:
        """The paths that have been copied or are gone, and those that now lack a copy."""
        for path, old, new in sight.changes:
            if path in self._waiting or path in self._unheld or _matters(old, new):
                self._postponed.pop(path, None)
                self._waiting[path] = new
                self._recent.add(path)
        held, unheld = dict[str, Facts | None](), dict[str, Facts]()
        due = {path: facts for path, facts in self._waiting.items() if self._is_due(path, facts, sight.at)}
        passed_over = self._without_room(due)
        for path, facts in list(self._waiting.items()):
            if path in due:
                del self._waiting[path]
            if not facts or (path in due and self._hold(path, facts, copy=path not in passed_over)):
                held[path] = facts
                self._unheld.pop(path, None)
            elif self._unheld.get(path) != facts[2]:
                unheld[path], self._unheld[path] = facts, facts[2]
        return held, unheld

    def find_busy(self) -> None:
        """Note the files that a server is writing, which are copied only once it has closed them. This can be slow."""
        self._busy = being_written(self._busy | self._recent)
        self._recent.clear()

    def take_up_postponed(self) -> None:
        for path in [path for path, facts in self._postponed.items() if disk_has(facts[1])]:
            self._waiting[path] = self._postponed.pop(path)

    def _is_due(self, path: str, facts: Facts | None, now: int) -> bool:
        return not facts or stat.S_ISDIR(facts[0]) or (settles_at(facts) < now and path not in self._busy)

    def _without_room(self, due: dict[str, Facts | None]) -> set[str]:
        """Files that git ignores get only half of the room, so that a build leaves some for the user's own."""
        is_short = self._room - sum(map(_room_for, due.values())) < self._most // 2
        return ignored([path for path, facts in due.items() if facts]) if is_short else set()

    def _hold(self, path: str, facts: Facts, *, copy: bool) -> bool:
        if stat.S_ISDIR(facts[0]):  # Its copy is empty, and so is good whatever has come and gone in it since.
            return self._copy(path, facts) or bool(self._copies.find(path, facts)[0])
        size = _room_for(facts)
        # No path takes more than it leaves, however often it is rewritten.
        fits = self._spent[path] + 2 * size <= self._room and not (facts[1] > LARGE and being_written([path]))
        if copy and fits and self._copy(path, facts):
            self._room -= size
            self._spent[path] += size
            return True
        # A hard link follows each write, and a file that is new is at least known to be the user's.
        return facts[1] > LARGE and bool(self._copies.find(path, facts)[0] or not self._first.facts(path))

    def _copy(self, path: str, facts: Facts) -> bool:
        with suppress(OSError):
            if disk_has(facts[1]):
                return self._copies.hold_one(path, facts)
        self._postponed[path] = facts
        return False


def _matters(old: Facts | None, new: Facts | None) -> bool:
    """A folder that has taken another's place does, since the command may swap them again."""
    return not (old and new and old[2] == new[2] and (is_same_folder(old, new) or only_relinked(old, new)))


def _room_for(facts: Facts | None) -> int:
    return BLOCK + facts[1] if facts else 0
