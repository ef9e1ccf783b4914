"""A call that a gate runs itself: making its record, beginning it safely, and running it to its recorded end."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Subject
from holdgate.core._errors import LedgerError
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core._result import Result, Status, add_facts, add_note
from holdgate.core._sync_async import Pace
from holdgate.core.contracts._secrets import find_secrets, masked
from holdgate.core.tools._dispatch import dispatch
from holdgate.core.tools._premises import Preparer
from holdgate.core.tools._tool import Tool, approved_schema, can_undo, effect_of
from holdgate.guards._objections import Objection
from holdgate.ledger._records import Ending, Record, Request
from holdgate.policy._files._secret_values import SecretMask, mask_for
from holdgate.policy._policy import rulebook_of
from holdgate.runtime import _life as life
from holdgate.runtime._recorded_calls import traits_for
from holdgate.runtime._session import GateContext, Session
from holdgate.runtime._setup import Setup

_CANCELLED = life.Refusal(Status.FAILED, "not run: its caller was cancelled just before it could start")
_MASK_SECONDS = 60


def new_record(
    session: Session,
    id: str,
    run_id: str,
    position: int,
    tool: Tool,
    call: ToolCall,
    decision: Decision,
    by: str,
    objections: Sequence[Objection] = (),
    subject: Subject | None = None,
) -> Record:
    setup = session.setup
    where = setup.door, setup.name, setup.project, session.given_thread, session.principal
    caller = life.Caller(*where, by, session.scope, rulebook_of(setup.policy))
    facts: Request = {
        "secrets": find_secrets(approved_schema(tool), call.args),
        "contract": tool.capability.fingerprint,
        "own_state": session.own_state,
        "undoable": can_undo(tool, decision.tier),
    }
    if subject is not None:
        facts["judged_by"] = {"tool": traits_for(subject, masked(call.args, facts["secrets"]))}
    return life.new_record(caller, id, run_id, position, tool.name, call, decision, objections, facts)


async def claim(setup: Setup, pace: Pace, id: str, begin: Callable[[], Record | None]) -> Record | None:
    """Call `begin` for the call with this id. If the caller is cancelled meanwhile, the call ends unrun."""

    def abandon(begun: Record | None) -> None:
        if begun is not None and begun.id == id:
            life.refuse(setup.ledger, begun, _CANCELLED)

    return await pace.claim(begin, abandon)


async def run_handler(tool: Tool, ctx: GateContext) -> Result:
    """Dispatch a call, file what it emitted, and mask the secrets that its error repeats."""
    result = await dispatch(tool, ctx)
    if ctx.emitted:
        ctx.session.setup.side_effects.put(ctx.call.id, ctx.emitted)
    if result.error:
        period = int(time.monotonic() // _MASK_SECONDS)
        mask = await ctx.pace.settle(_mask, ctx.session.scope.folders, tuple(os.environ.items()), period)
        result.error, result.reason = mask.within(result.error), mask.text(result.reason)
    return result


@lru_cache(maxsize=16)
def _mask(folders: tuple[str, ...], environment: tuple[tuple[str, str], ...], period: int) -> SecretMask:
    """The mask of these folders' secrets. Finding those takes milliseconds, so one serves for a `period`."""
    return mask_for(folders, dict(environment))


def _is_undoable(tool: Tool, ctx: GateContext, record: Record) -> bool:
    """A call that works on files can be undone if its changes were kept, even where it then failed."""
    if tool.undo is not Preparer.undo:
        return record.request["undoable"]
    from holdgate.changes._store import stands

    id = _reading(ctx).changes_id
    return id is not None and stands(id)


def _reading(ctx: GateContext) -> Reading:
    return ctx.prepared.reading if ctx.prepared else UNREAD


async def attempt(
    tool: Tool, ctx: GateContext, record: Record, note: str = "", confirm: Callable[[], Awaitable[str]] | None = None
) -> Result:
    """Run a started call, and record its end. `confirm` may say why a call that seemed to succeed has failed."""
    setup, pace = ctx.session.setup, ctx.pace
    try:
        result = await run_handler(tool, ctx)
        if not life.can_end_as(result.status):
            result.error, result.status = f"the handler reported {result.status}, which ends no call", Status.FAILED
        if confirm is not None and result.status is Status.APPLIED:
            with suppress(Exception):  # With no reading, the handler's word stands.
                if fault := await confirm():
                    result.error, result.status = fault, Status.FAILED
        add_facts(result, {"undoable": _is_undoable(tool, ctx, record)})
        add_note(result, note)
        more: Ending = {}
        watched = "before" in record.ending and (record.proposal or record.request["undoable"])
        if result.status is Status.APPLIED and watched and (effect := effect_of(tool)):
            with suppress(Exception):  # Without this reading, an undo refuses.
                more["observed"] = await effect.observe(ctx)
    except GeneratorExit:
        setup.ledger.leases.release(record.id)
        raise
    except BaseException as error:
        why = f"it started, and was interrupted ({type(error).__name__}); nobody knows whether it finished"
        with suppress(LedgerError):
            await pace.settle(life.refuse, setup.ledger, record, life.Refusal(Status.IN_DOUBT, why))
        raise
    try:
        await pace.settle(life.end, setup.ledger, record, result, _reading(ctx), more)
    except LedgerError as error:
        add_note(result, f"its end could not be recorded, so the ledger will show it in doubt ({error})")
    if "rehearsed" in result.audit:
        from holdgate.runtime._changes import release_set_aside

        await pace.settle(release_set_aside, setup.storage)  # Nothing else notices that a proposal has expired.
    if record.proposal or result.status is Status.IN_DOUBT:
        result.proposal_id = record.id
    return result
