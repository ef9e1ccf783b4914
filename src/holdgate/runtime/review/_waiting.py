"""The one way to wait for a proposal."""

import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import Pace
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import UNSET
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import ProposalRef
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._carry_out import CarriedOut, carry_out

Advance = Callable[[Record], Awaitable[CarriedOut]]
"""Moves a proposal on as far as this process can: usually `carry_out`."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


async def wait_for(
    setup: Setup,
    pace: Pace,
    id: ProposalRef,
    timeout: float | None,
    state: Any = UNSET,
    *,
    through: Collection[Status] = ON_ITS_WAY,
    advance: Advance | None = None,
) -> Result:
    """Wait until a proposal's status is none of `through`, running it here if it is approved."""
    give_up, pause = None if timeout is None else time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        record = await pace.block(find_record, setup.storage, id)
        result, _ = await (advance(record) if advance else carry_out(setup, pace, record, state))
        left = pause if give_up is None else give_up - time.monotonic()
        if result.status not in through or left <= 0:
            return result
        await pace.sleep(min(pause, left))
        id, pause = record.id, min(pause * 2, _LONGEST_PAUSE)
