"""Waiting for a proposal in a gate, which runs it once it is approved."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import Pace
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import UNSET
from holdgate.runtime._life import wait
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import ProposalRef
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._carry_out import CarriedOut, carry_out

Advance = Callable[[Record], Awaitable[CarriedOut]]
"""Moves a proposal on as far as this process can: usually `carry_out`."""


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

    async def look() -> Result:
        record = await pace.block(find_record, setup.storage, id)
        return (await (advance(record) if advance else carry_out(setup, pace, record, state))).result

    return await wait(pace, look, lambda result: result.status not in through, timeout)
