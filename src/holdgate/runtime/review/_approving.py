"""Approving through a gate, which can try an edit before it is recorded."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from holdgate.core._result import Result, Status
from holdgate.core._sync_async import Pace
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import UNSET, Args
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import ProposalRef, RunRef
from holdgate.runtime._quorum import check_eligible
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._carry_out import carry_out, try_edit
from holdgate.runtime.review._decisions import Roles, approval, approve_run, decide_one, edit_of


async def record_approval(
    setup: Setup,
    pace: Pace,
    id: ProposalRef,
    by: str | None,
    args: Args,
    state: Any,
    version: int | None,
    roles: Roles = (),
) -> Record:
    record = await pace.block(find_record, setup.storage, id)
    # Bringing the state that an approved call waits for is no second decision.
    if record.status is Status.APPROVED and record.request.get("own_state") and state is not UNSET and not args:
        return record
    if (edit := await pace.block(edit_of, record, args, version)) is not None:
        check_eligible(record, by, roles)
        edit = await try_edit(setup, pace, record, edit.request, state)
    change = partial(approval, by=by, roles=roles, edit=edit)
    return await pace.block(decide_one, setup.storage, record, Step.APPROVE, version, change)


async def approve_and_run(
    setup: Setup,
    pace: Pace,
    id: ProposalRef,
    by: str | None,
    args: Args,
    state: Any,
    version: int | None,
    roles: Roles = (),
) -> Result:
    record = await record_approval(setup, pace, id, by, args, state, version, roles)
    return (await carry_out(setup, pace, record, state)).result


async def approve_and_run_all(
    setup: Setup, pace: Pace, run: RunRef, by: str | None, state: Any, versions: Mapping[str, int] | None, roles: Roles
) -> list[Result]:
    records = await pace.block(approve_run, setup.storage, run, by, versions, roles)
    return [(await carry_out(setup, pace, record, state)).result for record in records]
