"""Approving through a gate, which can try an edit before it is recorded."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from holdgate.core._context import CallContext
from holdgate.core._errors import StateMissing
from holdgate.core._prepared import Reading
from holdgate.core._result import Result, Status
from holdgate.core._steps import JudgedCall
from holdgate.core._sync_async import Pace
from holdgate.core.tools._catalog import Entry
from holdgate.guards._objections import Objection
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import UNSET, Args
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import ProposalRef
from holdgate.runtime._quorum import check_eligible
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._carry_out import FAULTS_OF_AN_EDIT, ApprovedRun, entry_for
from holdgate.runtime.review._decisions import Edit, Roles, approval, decide_one, edit_of, refused_edit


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
        edit = await _try_edit(setup, pace, record._replace(request=edit.request), state)
    change = partial(approval, by=by, roles=roles, edit=edit)
    return await pace.block(decide_one, setup.storage, record, Step.APPROVE, version, change)


async def _try_edit(setup: Setup, pace: Pace, edited: Record, state: Any) -> Edit:
    """An edit with its description and the guards' say, if this gate can work those out. Raises `ProposalError`."""
    if (entry := entry_for(setup, edited)) is None:
        return Edit(edited.request)
    trial = _EditTrial(setup, pace, entry, edited, state)
    with suppress(StateMissing):  # The edit has been judged. Its premise is read once the state is at hand.
        result = await trial.both_steps()
        if result.status in FAULTS_OF_AN_EDIT or trial.contract_change():
            raise refused_edit(edited, [edited.scrub(result.reason)])
    return Edit(trial.record.request, trial.objections)


class _EditTrial(ApprovedRun):
    """Takes an edited call as far as its start, and no further."""

    def standing_objections(self) -> Sequence[Objection]:
        return ()  # The edit takes them with it.

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        self.record = self.record._replace(request=await self.described(ctx, reading))
        return Result(judged.call, Status.APPROVED)
