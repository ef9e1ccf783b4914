"""Joins several calls' changes into one: each path as the first call found it, and as the last one left it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from holdgate.changes._diff import content_at, file_hunks, patch_of
from holdgate.changes._hidden import NOTHING_HIDDEN, Hidden
from holdgate.changes._model import Changes, PathChange, in_order, is_by_product, same
from holdgate.changes._store import StoredChanges


class Step(NamedTuple):
    """What one call did to one path, or several that ran at once."""

    changes: StoredChanges
    """Those that have its old side, at `position`."""
    position: int
    entry: PathChange
    last: StoredChanges
    """Those that saw its new side."""

    def overlaps(self, later: "Step") -> bool:
        if not (self.changes.window and later.changes.window) or later.entry.path in later.changes.following:
            return False
        return later.changes.window[0] < self.last.window[1] and not same(self.entry.after, later.entry.before)

    def joined(self, other: "Step") -> "Step":
        first = min(self, other, key=lambda step: step.changes.window[0])
        last = max(other, self, key=lambda step: step.last.window[1])
        return first._replace(entry=first.entry._replace(after=last.entry.after), last=last.last)

    @property
    def old_side(self) -> str:
        return self.changes.place(self.position, "before")


def steps_by_path(
    several: Sequence[StoredChanges], entries: Callable[[StoredChanges], Iterable[tuple[int, PathChange]]]
) -> dict[str, list[Step]]:
    """For each path, what the calls did to it, in the order of their ends."""
    steps: dict[str, list[Step]] = {}
    for changes in several:
        for position, entry in entries(changes):
            step, earlier = Step(changes, position, entry, changes), steps.setdefault(entry.path, [])
            while earlier and earlier[-1].overlaps(step):
                step = earlier.pop().joined(step)
            earlier.append(step)
    return steps


class NetChanges(Changes):
    """Leaves out by-products, and what was made and removed again."""

    def __init__(self, several: Sequence[StoredChanges]) -> None:
        """The earliest comes first."""
        self._steps = steps_by_path(several, lambda changes: enumerate(changes.entries))
        joined = (steps[-1].entry._replace(before=steps[0].entry.before) for steps in self._steps.values())
        super().__init__(in_order([e for e in joined if not same(e.before, e.after) and not is_by_product(e.path)]))

    def patch(self, cwd: str, hidden: Hidden = NOTHING_HIDDEN) -> str:
        """One unified diff, with the files named as they are from `cwd`."""
        hunks = {entry.path: found for entry in self.entries if (found := self._hunks(entry)) is not None}
        return patch_of(self.entries, hunks, cwd, hidden=hidden)

    def _hunks(self, entry: PathChange) -> str | None:
        steps = self._steps[entry.path]
        texts = steps[-1].last.texts
        if (len(steps) > 1 or steps[0].last is not steps[0].changes) and (not entry.after or entry.path in texts):
            with suppress(OSError):
                old = content_at(steps[0].old_side, entry.before)
                return file_hunks(old, texts[entry.path] if entry.after else None)
        each = [step.last.hunks[entry.path] for step in steps if entry.path in step.last.hunks]
        return "".join(each) if len(each) == len(steps) else None
