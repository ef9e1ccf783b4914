"""Running a call that the ledger already shows as started, and recording how it ended."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from holdgate.core._errors import LedgerError
from holdgate.core._result import Result, Status, add_facts, add_note
from holdgate.core.tools._dispatch import dispatch
from holdgate.core.tools._premises import Preparer
from holdgate.core.tools._tool import Tool, effect_of
from holdgate.ledger._lifecycle import NEXT, Step
from holdgate.ledger._records import Record, Transition
from holdgate.runtime._session import GateContext
from holdgate.runtime.run._recording import as_shown, ending_of

_ENDING_STEPS = {after: step for (before, step), after in NEXT.items() if before is Status.RUNNING}


def file_side_effects(ctx: GateContext) -> None:
    if ctx.emitted:
        ctx.session.setup.side_effects.put(ctx.call.id, ctx.emitted)


def _is_undoable(tool: Tool, ctx: GateContext, record: Record) -> bool:
    """A call that works on files can be undone if its changes were kept, even where it then failed."""
    if tool.undo is not Preparer.undo:
        return record.request["undoable"]
    from holdgate.changes._store import stands

    return bool(id := _changes_id(ctx)) and stands(id)


def _changes_id(ctx: GateContext) -> str:
    return (ctx.prepared and ctx.prepared.reading.changes_id) or ""


async def attempt(
    tool: Tool, ctx: GateContext, record: Record, note: str = "", confirm: Callable[[], Awaitable[str]] | None = None
) -> Result:
    """Run a started call, and record its end. `confirm` may say why a call that seemed to succeed has failed."""
    setup, pace = ctx.session.setup, ctx.pace
    try:
        result = await dispatch(tool, ctx)
        file_side_effects(ctx)
        if result.status not in _ENDING_STEPS:
            result.error, result.status = f"the handler reported {result.status}, which ends no call", Status.FAILED
        if confirm is not None and result.status is Status.APPLIED:
            with suppress(Exception):  # With no reading, the handler's word stands.
                if fault := await confirm():
                    result.error, result.status = fault, Status.FAILED
        add_facts(result, {"undoable": _is_undoable(tool, ctx, record)})
        ending = ending_of(add_note(result, note))
        if ctx.prepared is not None and ctx.prepared.reading.known:
            ending["reading"] = as_shown(ctx.prepared.reading)
        watched = "before" in record.ending and (record.proposal or record.request["undoable"])
        if result.status is Status.APPLIED and watched and (effect := effect_of(tool)):
            with suppress(Exception):  # Without this reading, an undo refuses.
                ending["observed"] = await effect.observe(ctx)
    except GeneratorExit:
        setup.ledger.leases.release(record.id)
        raise
    except BaseException as error:
        why = f"it started, and was interrupted ({type(error).__name__}); nobody knows whether it finished"
        with suppress(LedgerError):
            await pace.settle(setup.ledger.finish, Transition(record, Step.LOSE_TRACK, ending={"reason": why}))
        raise
    try:
        end = Transition(record, _ENDING_STEPS[result.status], ending=ending, changes_id=_changes_id(ctx))
        await pace.settle(setup.ledger.finish, end)
    except LedgerError as error:
        add_note(result, f"its end could not be recorded, so the ledger will show it in doubt ({error})")
    if "rehearsed" in ending["audit"]:
        from holdgate.runtime.run._changes import release_set_aside

        await pace.settle(release_set_aside, setup.storage)  # Nothing else notices that a proposal has expired.
    if record.proposal or result.status is Status.IN_DOUBT:
        result.proposal_id = record.id
    return result
