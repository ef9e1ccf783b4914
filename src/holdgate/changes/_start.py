"""Finds out when a command started after its dialog, and what the renewal of its checkpoint had seen by then.

A start that is too late hides the command's own work, and one that is too early takes the user's for it.
"""

import marshal
import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from holdgate.changes._git import ignored, is_index
from holdgate.changes._snapshot import REBUILDABLE, Facts, Snapshot, differences, only_relinked
from holdgate.changes._store_folder import checkpoint_file

_LONGEST_DELAY = 2.0
"""How long after a call's end its event may reach us on a busy machine."""
_SLACK = 0.2
"""How long after a call's end a file may change, as by a watcher, and be taken for a sign that it still ran."""
LATELY, OFTEN = 4.0, 4
"""A file with that many versions in that many seconds is written by a program that may well go on."""


class Look(NamedTuple):
    held: dict[str, Facts | None]
    unheld: dict[str, Facts]
    at: int
    whole_at: int
    ended: float
    slept: float
    was_idle: bool = False
    """The agent was running no command just after it."""


class Renewal(NamedTuple):
    at: int
    """When the files were last looked at."""
    whole_at: int
    """Whatever changed before this time has surely been seen."""
    facts: dict[str, Facts | None]
    """The paths that had changed."""
    unheld: dict[str, Facts]
    """Those that had changed too, and could not be copied."""


def slept() -> float:
    """A number that grows by each second for which the machine sleeps."""
    return time.time() - time.monotonic()


def add_looks(id: str, unwritten: list[Look]) -> None:
    """Move these looks to the checkpoint's list. Those for which the disk has no room stay behind."""
    with suppress(OSError):
        os.makedirs(os.path.dirname(_looks_file(id)), 0o700, exist_ok=True)
        with open(_looks_file(id), "ab", buffering=0) as file:
            while unwritten:
                end, data = file.tell(), marshal.dumps(tuple(unwritten[0]))
                if file.write(data) < len(data):
                    file.truncate(end)
                    return
                del unwritten[0]


def looks_of(id: str) -> list[Look]:
    looks = []
    with suppress(FileNotFoundError, EOFError, ValueError), open(_looks_file(id), "rb") as file:
        while True:
            looks.append(Look(*marshal.load(file)))
    return looks


def renewal_of(looks: Sequence[Look], taken_at: int, started: float) -> Renewal:
    """What is known to have changed between a checkpoint and the start of its command."""
    renewal = Renewal(taken_at, taken_at, {}, {})
    for look in takewhile(lambda look: look.ended <= started, looks):
        renewal.facts.update(look.held)
        renewal.unheld.update(look.unheld)
        for path in look.held:
            renewal.unheld.pop(path, None)
        renewal = renewal._replace(at=look.at, whole_at=look.whole_at)
    return renewal


def reckoned_start(looks: Sequence[Look], reported: float, lasted: float | None, last_change: float = 0) -> float:
    """The latest time at which a command had surely not started, if its host tells only its end, or its length too.

    The agent is also idle between the command's end and its report, so that counts only where the end was yet to come.
    """
    not_over = max(reported - _LONGEST_DELAY, last_change - _SLACK)
    idle = max((look.ended for look in looks if look.was_idle and look.ended < not_over), default=0)
    return idle if lasted is None else max(idle, allow_for_sleep(looks, not_over - lasted))


def allow_for_sleep(looks: Sequence[Look], started: float) -> float:
    """Move back a start that is reckoned from a length, since a host's clock may stand while the machine sleeps."""
    awake = started - slept()
    then = next((look for look in reversed(looks) if look.ended - look.slept <= awake), looks[0] if looks else None)
    return min(started, awake + then.slept) if then else started


def last_change(
    before: Snapshot, after: Snapshot, looks: Sequence[Look], until: float, may_be_own: Callable[[str], bool]
) -> float:
    """The time of the last change that is probably a command's own, if that was shortly before its report.

    A server or a watcher may write after the command's end, so files that may be theirs prove nothing.
    """
    lately = Counter(path for look in looks if look.ended > until - LATELY for path in look.held)
    earlier, latest = (renewal_of(looks, before.at, at).unheld.keys() for at in (until - _SLACK, until))
    busy = (earlier & latest) | {path for path in lately if lately[path] >= OFTEN}
    times = {path: at / 1e9 for path, at in _times(before, after) if until - _LONGEST_DELAY < at / 1e9 <= until}
    paths = set(filter(may_be_own, times.keys() - busy))
    return max((times[path] for path in paths - ignored(paths)), default=0)


def _times(before: Snapshot, after: Snapshot) -> Iterator[tuple[str, int]]:
    """When each path changed. A removal leaves its time only on the folder, and `git status` rewrites the index."""
    facts_of = cache(after.facts)
    for path, old, new in differences(before, after):
        folder = os.path.dirname(path)
        if is_index(path) or only_relinked(old, new) or after.kinds.get(folder) == REBUILDABLE:
            continue
        if (facts := new or facts_of(folder)) and not (old and new and stat.S_ISDIR(new[0])):
            yield path, facts[4]


def _looks_file(id: str) -> str:
    return f"{checkpoint_file(id)}.copies/looks"
