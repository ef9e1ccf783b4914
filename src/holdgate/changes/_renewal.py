"""Keeps a checkpoint up to date while its call waits in a dialog, where the user may go on working for an hour.

Whoever renews it cannot know the moment at which the command starts. So each look is only added to a list, with copies
of what is new in it, and the looks that were over before the start are picked once the host has told that time.
"""

import marshal
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from holdgate.changes._copies import Copies
from holdgate.changes._snapshot import Facts, Scope, Snapshot, differences, is_unchanged, look, settles_at
from holdgate.changes._store_folder import checkpoint_file, discard_checkpoint

_PAUSE, _PAUSE_A_SECOND = 0.5, 20
"""The seconds between two looks: at least, and for each second that a look takes."""
_LONGEST_IDLE, _MOST_BYTES = 3600, 256 << 20
"""The first also ends the renewal of a call whose agent was killed."""


class Renewal(NamedTuple):
    at: int
    """When the files were last looked at."""
    facts: dict[str, Facts | None]
    """The paths that had changed by then."""


def renew(id: str, scope: Scope, last: Snapshot, may_wait: Callable[[], bool]) -> None:
    """Go on until the checkpoint is used up, or its call is known to wait no longer."""
    copies, until, size, unheld = Copies(id), time.monotonic() + _LONGEST_IDLE, 0, dict[str, Facts | None]()
    try:
        while os.path.exists(checkpoint_file(id)) and may_wait() and time.monotonic() < until and size < _MOST_BYTES:
            began, now = time.process_time(), look(scope, last, alike=True)
            unheld |= {p: new for p, old, new in differences(last, now) if p in unheld or not is_unchanged(old, new)}
            held = {
                path: facts
                for path, facts in unheld.items()
                if facts is None or (settles_at(facts) < now.at and copies.hold_one(path, facts))
            }
            os.makedirs(os.path.dirname(_looks_file(id)), 0o700, exist_ok=True)
            with open(_looks_file(id), "ab") as file:
                marshal.dump((time.time(), now.at, held), file)
            last, unheld = now, {path: facts for path, facts in unheld.items() if path not in held}
            until = time.monotonic() + _LONGEST_IDLE if held else until
            size += sum(facts[1] for facts in held.values() if facts)
            time.sleep(max(_PAUSE, _PAUSE_A_SECOND * (time.process_time() - began)))
    finally:
        if not os.path.exists(checkpoint_file(id)):  # It may have been used up in the middle of a look.
            discard_checkpoint(id)


def renewal_of(id: str, taken_at: int, started: float) -> Renewal:
    """What is known to have changed between a checkpoint and the start of its command."""
    last_at, facts = taken_at, {}
    with suppress(FileNotFoundError, EOFError, ValueError), open(_looks_file(id), "rb") as file:
        while (noted := marshal.load(file))[0] < started:
            last_at = noted[1]
            facts.update(noted[2])
    return Renewal(last_at, facts)


def _looks_file(id: str) -> str:
    return f"{checkpoint_file(id)}.copies/looks"
