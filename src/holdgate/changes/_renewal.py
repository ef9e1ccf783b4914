"""Keeps a checkpoint up to date while its call waits in a dialog, where the user may go on working for an hour.

Whoever renews it cannot know the moment at which the command starts. So each look is only added to a list, with copies
of what is new in it, and the looks that were over before the start are picked once the host has told that time.
"""

import marshal
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from holdgate.changes._copies import LARGE, Copies
from holdgate.changes._snapshot import (
    Coverage,
    Facts,
    Snapshot,
    differences,
    is_same_folder,
    look,
    only_relinked,
    settles_at,
)
from holdgate.changes._store_folder import BLOCK, checkpoint_file, discard_checkpoint

_PAUSE, _PAUSE_A_SECOND = 0.5, 20
"""The seconds between two looks: at least, and for each second that a look takes."""
_LONGEST_IDLE, _MOST_BYTES = 3600, 256 << 20
"""These also end the renewal of a call whose agent was killed."""


class Renewal(NamedTuple):
    at: int
    """When the files were last looked at."""
    facts: dict[str, Facts | None]
    """The paths that had changed by then."""
    unheld: dict[str, Facts | None]
    """Those that had changed too, and could not be copied."""


class _Look(NamedTuple):
    ended: float
    at: int
    seen: dict[str, Facts | None]
    unheld: dict[str, Facts | None]


def renew(id: str, coverage: Coverage, first: Snapshot, may_wait: Callable[[], bool]) -> None:
    """Go on until the checkpoint is used up, or its call is known to wait no longer."""
    copies, last, unheld = Copies(id), first, dict[str, Facts | None]()
    until, room, worked = time.monotonic() + _LONGEST_IDLE, _MOST_BYTES, _time_worked()
    try:
        while os.path.exists(checkpoint_file(id)) and may_wait() and time.monotonic() < until:
            now = look(coverage, last, alike=True)
            unheld |= {p: new for p, old, new in differences(last, now) if p in unheld or _matters(old, new)}
            unheld = {path: facts for path, facts in unheld.items() if path not in now.skipped}
            if _room_for(unheld) > room:
                return
            seen = {
                path: facts
                for path, facts in unheld.items()
                if facts is None
                or (facts[1] > LARGE and not first.facts(path))  # It gets no copy, but is known to be the user's.
                or (settles_at(facts) < now.at and copies.hold_one(path, facts))
            }
            last, unheld = now, {path: facts for path, facts in unheld.items() if path not in seen}
            os.makedirs(os.path.dirname(_looks_file(id)), 0o700, exist_ok=True)
            with open(_looks_file(id), "ab") as file:
                marshal.dump((time.time(), now.at, seen, unheld), file)
            until, room = time.monotonic() + _LONGEST_IDLE if seen else until, room - _room_for(seen)
            time.sleep(max(_PAUSE, _PAUSE_A_SECOND * (_time_worked() - worked)))
            worked = _time_worked()
    finally:
        if not os.path.exists(checkpoint_file(id)):  # It may have been used up in the middle of a look.
            discard_checkpoint(id)


def renewal_of(id: str, taken_at: int, started: float) -> Renewal:
    """What is known to have changed between a checkpoint and the start of its command."""
    renewal = Renewal(taken_at, {}, {})
    for each in takewhile(lambda each: each.ended < started, _looks(id)):
        renewal.facts.update(each.seen)
        renewal = renewal._replace(at=each.at, unheld=each.unheld)
    return renewal


def waited_until(id: str) -> float | None:
    """The end of the last look after which a checkpoint's call was found to be waiting still."""
    return looks[-2].ended if len(looks := list(_looks(id))) > 1 else None


def _looks(id: str) -> Iterator[_Look]:
    with suppress(FileNotFoundError, EOFError, ValueError), open(_looks_file(id), "rb") as file:
        while True:
            yield _Look(*marshal.load(file))


def _matters(old: Facts | None, new: Facts | None) -> bool:
    """A folder that has taken another's place does, since the command may swap them again."""
    return not (old and new and old[2] == new[2] and (is_same_folder(old, new) or only_relinked(old, new)))


def _room_for(changed: dict[str, Facts | None]) -> int:
    """Each path counts as a block at least, or a small file that is rewritten all the time would never use it up."""
    return sum(BLOCK + (facts[1] if facts and facts[1] <= LARGE else 0) for facts in changed.values())


def _time_worked() -> float:
    """Seconds of CPU, with those of the programs that were asked whether the call waits."""
    return sum(os.times()[:4])


def _looks_file(id: str) -> str:
    return f"{checkpoint_file(id)}.copies/looks"
