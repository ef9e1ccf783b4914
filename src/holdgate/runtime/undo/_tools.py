"""Takes one call back by its tool: at most once, and only where nothing has changed since."""

from typing import Any

from holdgate.core._errors import describe
from holdgate.core._ids import new_id
from holdgate.core._result import Result, Status
from holdgate.core._sync_async import Pace
from holdgate.core._tiers import Tier
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._premises import Effect
from holdgate.core.tools._tool import effect_of, may_be_one_object
from holdgate.ledger._records import Record
from holdgate.runtime._attempt import attempt, claim, new_record
from holdgate.runtime._life import begin
from holdgate.runtime._session import GateContext, Session
from holdgate.runtime._setup import Setup
from holdgate.runtime.undo._inverse import NotUndone, inverse

MAY_STAND = (Status.APPLIED, Status.RUNNING, Status.IN_DOUBT)


async def undo_by_tool(
    session: Session, pace: Pace, record: Record, tried: list[Record], by: str, retry: bool
) -> Result:
    setup = session.setup
    if tried and not (retry and tried[-1].status not in MAY_STAND):
        return tried_before(record, tried[-1])
    if record.status is not Status.APPLIED:
        raise NotUndone(Status.SKIPPED, f"it is {record.status}, so its effect is unknown")
    if record.request.get("forgotten"):
        raise NotUndone(Status.SKIPPED, "its principal was forgotten, and its arguments with them")
    if (entry := catalog_of(setup.tools).exact.get(record.tool)) is None:
        raise NotUndone(Status.SKIPPED, f"this gate has no tool {record.tool}")
    if entry.tool.undo is not None and record.ending.get("output_cut"):
        raise NotUndone(Status.SKIPPED, "its output was too large to store whole, and its undo may need that")
    tier = Tier(record.request["decision"]["tier"])
    tool, call, converted = inverse(setup, entry.tool, record.call, tier, record.ending)
    decision = session.decide(entry.subject, call.args)
    if decision.forbidden:
        raise NotUndone(Status.DENIED, decision.reason)
    decision = decision._replace(reason=f"undone by {by}")
    effect, look = effect_of(tool), await session.context(pace, record.call, "", decision)
    if effect is not None and effect.reads:
        await _check_as_left(effect, look, record)
    ctx = await session.context(pace, call, new_id(), decision)
    ctx.converted, ctx.approved = converted, record.proposal
    ctx.before, ctx.output = record.ending.get("before"), record.ending.get("output")
    back = new_record(session, ctx.idempotency_key, record.run_id, record.position, tool, call, decision, by)
    back.request["undoable"] = False
    back, earlier = back._replace(undoes=record.id), [other.id for other in tried]
    stored = await claim(setup, pace, back.id, lambda: begin(setup.ledger, back, taken=earlier))
    assert stored
    if stored.id != back.id:
        return tried_before(record, stored)

    async def left_over() -> str:
        """Many a handler takes None to mean "leave it", so a derived undo is believed only once it is seen."""
        if entry.tool.undo is not None or effect is None:
            return ""
        restored = _moved(record.ending["before"], record.ending["observed"], await effect.observe(look))
        return "" if restored else f"not undone: {tool.name} ran with the value from before, and did not restore it"

    return await attempt(tool, ctx, stored, confirm=left_over)


async def _check_as_left(effect: Effect, ctx: GateContext, record: Record) -> None:
    """Raise `NotUndone` unless what a call changed is as it left it, and by no later call's doing."""
    try:
        present = await effect.observe(ctx)
    except Exception as error:
        raise NotUndone(Status.SKIPPED, f"the present state could not be read ({describe(error)})") from None
    if "observed" not in record.ending or present != record.ending["observed"]:
        raise NotUndone(Status.STALE, "the value has changed since the call ran")
    if later := await ctx.pace.block(_later_change, ctx.session.setup, effect, record):
        raise NotUndone(Status.STALE, f"a later {later.tool} has changed it since; first undo run {later.run_id}")


def _later_change(setup: Setup, effect: Effect, record: Record) -> Record | None:
    """The latest call that still stands, and set the same value after `record` did."""
    effects = {tool.name: other for tool in setup.tools if (other := effect_of(tool)) and other.reads}
    # Where each thread has a state of its own, one thread's ticket 1 is not another's.
    by_thread = setup.options.load_state is not None
    ours, found = record.ending["observed"], None
    for later in setup.ledger.standing_since(record, list(effects)):
        theirs = later.ending.get("observed")
        one_object = may_be_one_object(effect.target(record.call), effects[later.tool].target(later.call))
        same = one_object and _one_value(ours, theirs, one_tool=later.tool == record.tool)
        if same and (later.thread == record.thread or not by_thread):
            found = later
    return found


def _one_value(ours: Any, theirs: Any, *, one_tool: bool) -> bool:
    """Whether two calls on one object set the same value of it, given what each left.

    Premises do not name what they read. So another tool is taken to have set ours if it left just what ours did.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return bool(ours.keys() & theirs.keys())
    if isinstance(ours, dict) or isinstance(theirs, dict):
        fields, value = (ours, theirs) if isinstance(ours, dict) else (theirs, ours)
        return value in fields.values()
    return bool(ours == theirs) or (one_tool and not isinstance(ours, list))


def _moved(before: Any, after: Any, present: Any) -> bool:
    """Whether each value that a call changed is no longer as the call left it."""
    if all(isinstance(value, dict) for value in (before, after, present)):
        return all(_moved(before.get(key), after.get(key), present.get(key)) for key in {*before, *after})
    return bool(before == after or present != after)


def tried_before(record: Record, undo: Record) -> Result:
    if undo.status is Status.APPLIED:
        return Result(record.call, Status.DROPPED, "it was undone before")
    cures = {Status.RUNNING: "wait for it", Status.IN_DOUBT: "find out what happened, and resolve it"}
    cure = cures.get(undo.status, "to try again, use --retry or retry=True")
    raise NotUndone(Status.SKIPPED, f"an undo is tried only once, and {undo.id} is {undo.status}; {cure}")
