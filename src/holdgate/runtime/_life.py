"""The life of a call after its judgement. Every door takes these steps, and none writes a record in another way.

    judge ─► hold ─► people ─► recheck ─┐
       └────────────────────────────────┴─► begin ─► (the effect) ─► end ─► undo ─► redo

`begin` and `end` may happen in different processes, as they do when a coding agent runs the call itself.

What must stay true:

- A change is recorded, and counted by the guards, before its effect starts.
- Of all who begin one approved call, exactly one gets its record.
- No change is held or begun once a pause of it has been set. Both steps then raise `Paused`.
- An approval covers only what its approver was shown.

The steps block on the ledger. The hook loads this module in a cold process, so it imports nothing heavy.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Scope
from holdgate.core._ids import new_id
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core._result import Result, Status
from holdgate.core._sync_async import Pace
from holdgate.guards._objections import Objection, merged_needs
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._lifecycle import NEXT, Step
from holdgate.ledger._pauses import Paused
from holdgate.ledger._records import Charge, Door, Ending, JudgedBy, Record, Request, Transition
from holdgate.policy._rulebook import Rulebook
from holdgate.runtime._inputs import label
from holdgate.runtime._quorum import still_needed
from holdgate.runtime._recorded_calls import stops

T = TypeVar("T")

SUPERSEDED = "superseded"
"""The audit fact of a call that was withdrawn because its user wrote again."""
UNSTARTED = (Status.HELD, Status.APPROVED)
_STEP_BETWEEN = {(before, after): step for (before, step), after in NEXT.items()}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


class Caller(NamedTuple):
    """Through which door, where, for whom and under which rules a call is made."""

    door: Door
    gate: str
    project: str
    thread: str | None
    principal: str | None
    by: str
    scope: Scope
    rulebook: Rulebook


class Refusal(NamedTuple):
    """Why a recorded call does not run, and the status with which it ends."""

    status: Status
    reason: str


def new_record(
    caller: Caller,
    id: str,
    run_id: str,
    position: int,
    tool: str,
    call: ToolCall,
    decision: Decision,
    objections: Sequence[Objection] = (),
    facts: Request | None = None,
) -> Record:
    """Describe a judged call, for one of the steps to store. `facts` are those that only its door knows."""
    facts, scope = facts or {}, caller.scope
    judged_by: JudgedBy = {
        "mode": caller.rulebook.mode,
        "guard": [objection.guard for objection in objections],
        "policy": caller.rulebook.fingerprint,
        **facts.get("judged_by", {}),
    }
    if scope.grants:
        judged_by["grants"] = list(scope.grants)
    if decision.volatile:
        judged_by["volatile"] = True
    if in_code := [objection.guard for objection in objections if objection.in_code]:
        judged_by["guard_in_code"] = in_code
    request: Request = {"call_id": call.id, "args": dict(call.args), "by": caller.by, "decision": decision.to_dict()}
    request |= {"cwd": scope.cwd, "folders": list(scope.folders), **facts, "judged_by": judged_by}
    if objections:
        request["objections"], request["needs"] = [each.key for each in objections], merged_needs(objections)
    if (thread := label(caller.thread)) != caller.thread:
        request["thread"] = caller.thread
    if (principal := label(caller.principal)) != caller.principal:
        request["principal"] = caller.principal
    now = time.time()
    return Record(
        id=id,
        run_id=run_id,
        position=position,
        gate=caller.gate,
        thread=thread,
        tool=tool,
        status=Status.RUNNING,
        proposal=False,
        request=request,
        ending={"reason": decision.reason},
        created_at=now,
        updated_at=now,
        principal=principal,
        door=caller.door,
        project=caller.project,
    )


def note(ledger: Ledger, record: Record, result: Result) -> None:
    """Store a call that has its result without having begun, such as a denied one."""
    record = record._replace(status=result.status, ending=_ending_of(result))
    if result.proposal_id:  # The proposal has the life; this record only points to it.
        request: Request = {**record.request, "same_as": result.proposal_id}
        record = record._replace(status=Status.SKIPPED, follows=result.proposal_id, request=request)
    ledger.add(record)


def hold(
    ledger: Ledger,
    record: Record,
    reading: Reading,
    *,
    fingerprint: str | None,
    expires_after: float | None,
    taken: Collection[str] = (),
) -> Record:
    """Store a new record as a proposal. An unfinished one with its fingerprint, unless `taken`, is returned instead."""
    request: Request = {**record.request, "reading": as_shown(reading)} if reading.known else record.request
    ending: Ending = {"reason": "; ".join(filter(None, [record.ending["reason"], reading.note]))}
    if reading.audit:
        ending["audit"] = dict(reading.audit)
    proposal = record._replace(
        status=Status.HELD,
        proposal=True,
        request=request,
        ending=ending,
        fingerprint=fingerprint,
        needs=request.get("needs") or None,
        changes_id=reading.changes_id if reading.known else None,  # A checkpoint is taken only when its call runs.
    )
    return ledger.add(proposal, ttl=expires_after, twin=fingerprint, taken=taken, stops=stops)


async def wait(pace: Pace, look: Callable[[], Awaitable[T]], is_over: Callable[[T], bool], timeout: float | None) -> T:
    """Look at the ledger again and again, until the wait is over or the time is up."""
    give_up, pause = None if timeout is None else time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        found = await look()
        left = pause if give_up is None else give_up - time.monotonic()
        if is_over(found) or left <= 0:
            return found
        await pace.sleep(min(pause, left))
        pause = min(pause * 2, _LONGEST_PAUSE)


def recheck(shown: Record, now: Decision, objections: Sequence[Objection], *, state_changed: bool) -> Refusal | None:
    """Compare an approved proposal with what its call is judged to be now. None means that it may begin."""
    if now.forbidden:
        return Refusal(Status.DENIED, now.reason)
    if not shown.is_edited and now.tier > shown.tier:
        return Refusal(Status.STALE, f"it was shown as {shown.tier}, and is now {now.tier}; ask again")
    if state_changed:
        return Refusal(Status.STALE, "the state that the approver saw has changed since; ask again")
    if unseen := "; ".join(objection.text for objection in unanswered(shown, objections)):
        return Refusal(Status.STALE, f"the approver did not see this objection: {unseen}; ask again")
    return None


def unanswered(proposal: Record, objections: Sequence[Objection]) -> list[Objection]:
    """The objections that a proposal's approvers did not see, or whose needs they do not meet."""
    if still_needed(merged_needs(objections), proposal.ending.get("votes", {})):
        return list(objections)
    seen = seen_objections(proposal)
    return [each for each in objections if each.key not in seen and not (proposal.is_edited and each.asks_for_votes)]


def seen_objections(proposal: Record) -> list[str]:
    """The keys of the guards' objections that a proposal's approvers were shown."""
    return proposal.ending.get("objections", proposal.request.get("objections", []))


def check_pauses(ledger: Ledger, proposal: Record) -> None:
    """Raise `Paused` if an approved call is to wait. Judging it now could end it, and a pause must lose nothing."""
    for pause in ledger.pauses.present():
        if stops(proposal, pause):
            raise Paused(pause)


def begin(
    ledger: Ledger,
    record: Record,
    reading: Reading = UNREAD,
    charges: Collection[Charge] = (),
    *,
    lease: float | None = None,
    twin: str | None = None,
    taken: Collection[str] = (),
    waits: bool = True,
) -> Record | None:
    """Record that a new or an approved call starts. Its effect may follow only if its own record comes back.

    Raises `OverLimit`, and stores nothing, if one of the guards' `charges` would pass its limit. Raises
    `Paused` likewise.

    Args:
        lease: How long it may run, if another process is to end it. By default this process keeps it alive.
        twin: For a new call, its fingerprint. A proposal that has it, unless `taken`, is returned instead.
        waits: For an approved call, whether to wait for someone who has its row locked.
    """
    ending = as_read(reading)
    if reading.audit:
        ending["audit"] = dict(reading.audit)
    if record.status is not Status.APPROVED:
        record = record._replace(ending=record.ending | ending, changes_id=reading.changes_id)
        return ledger.add(record, twin=twin, taken=taken, charges=charges, ttl=lease, stops=stops)
    start = Transition(record, Step.START, ending=ending, request=record.request, charges=charges, ttl=lease)
    start = start._replace(changes_id=reading.changes_id or "", only_if_unlocked=not waits)
    started = ledger.advance(start, stops=stops)
    return started[0] if started else None


def begin_again(ledger: Ledger, settled: Record, lease: float) -> Record:
    """Record a call that was taken for lost, and has run after all. It is too late for a pause or a limit."""
    request: Request = {**settled.request, "began_as": settled.id}
    ending: Ending = {"reason": request["decision"]["reason"]}
    record = settled._replace(id=new_id(), status=Status.RUNNING, request=request, ending=ending, version=1)
    record = record._replace(proposal=False, fingerprint=None, changes_id=settled.ending["checkpoint"])
    record = ledger.add(record, ttl=lease)
    if (refunded := settled.ending.get("refunded")) and not ledger.counters.refundable(settled.id):
        ledger.counters.charge_again(record.id, refunded)
    return record


def carry_over(ledger: Ledger, proposal: Record, run_id: str, position: int) -> Record | None:
    """Use an approval up for a new record in a later run, which is then to begin. None if it is used up already."""
    id, now, reason = new_id(), time.time(), proposal.ending["reason"]
    went_on: Ending = {"reason": f"{reason}, and ran in a later turn, as {id}"}
    used_up = Transition(proposal, Step.SKIP, ending=went_on, changes_id="")
    if ledger.advance(used_up, stops=stops) is None:
        return None
    record = proposal._replace(id=id, run_id=run_id, position=position, created_at=now, updated_at=now, version=1)
    return record._replace(
        status=Status.RUNNING, proposal=False, ending={"reason": reason}, fingerprint=None, deadline=None, follows=None
    )


def end(ledger: Ledger, record: Record, result: Result, reading: Reading = UNREAD, more: Ending | None = None) -> None:
    """Record how a call that has begun ended. `reading` is what it really did."""
    ending = _ending_of(result) | (more or {})
    if reading.known:
        ending["reading"] = as_shown(reading)
    step = _STEP_BETWEEN[Status.RUNNING, result.status]
    ledger.finish(Transition(record, step, ending=ending, changes_id=reading.changes_id or ""))


def undo_record(call: Record, by: str) -> Record:
    """Describe the undo of a call's changes to files, for `begin` to store. Nothing judges it, so it has the call's."""
    reason, now = f"undone by {by}", time.time()
    request: Request = {**call.request, "by": by, "undoable": False}
    request["decision"] = {**request["decision"], "reason": reason}
    request.pop("reading", None)
    place = call.run_id, call.position, call.gate, call.thread, call.tool
    back = Record(new_id(), *place, Status.RUNNING, False, request, {"reason": reason}, now, now)
    return back._replace(undoes=call.id, principal=call.principal, door=call.door, project=call.project)


def redo(ledger: Ledger, undo: Record, by: str) -> None:
    """Record that an undo of files was taken back. What it gave back to the guards' counters is charged again."""
    ledger.advance(Transition(undo, Step.REDO, by, {"reason": f"redone by {by}"}))


def refuse(ledger: Ledger, record: Record, refusal: Refusal, *, waits: bool = True) -> Record | None:
    """End an approved or begun call that has no result of its own. None means that someone else got to it first."""
    status, reason = refusal
    ending: Ending = {"reason": reason, "error": None if status in (Status.DROPPED, Status.IN_DOUBT) else reason}
    transition = Transition(record, _STEP_BETWEEN[record.status, status], ending=ending, only_if_unlocked=not waits)
    if record.status is Status.RUNNING:
        return ledger.finish(transition)
    ended = ledger.advance(transition)
    return ended[0] if ended else None


def withdraw(
    ledger: Ledger, find: Callable[[], Iterable[Record]], by: str, reason: str, more: Ending | None = None
) -> list[Record]:
    """End the unstarted proposals among those that `find` gives, and return them. It is no vote, and needs no role."""
    ending = Ending(reason=reason) | (more or {})
    while steps := [Transition(record, Step.WITHDRAW, by, ending) for record in find() if record.status in UNSTARTED]:
        if (withdrawn := ledger.advance(*steps)) is not None:
            return withdrawn
    return []


def supersede(ledger: Ledger, find: Callable[[], Iterable[Record]]) -> None:
    """Withdraw the proposals that a conversation has moved on from."""
    withdraw(ledger, find, "agent", "the user sent a new message before it could run", {"audit": {SUPERSEDED: True}})


def shown_reading(proposal: Record) -> Reading | None:
    """The reading with which a proposal was held, if it has one."""
    shown = proposal.request.get("reading")
    if shown is None:
        return None
    return Reading(True, shown["before"], shown["after"], diff=shown["diff"], changes_id=proposal.changes_id)


def can_end_as(status: Status) -> bool:
    return (Status.RUNNING, status) in _STEP_BETWEEN


def _ending_of(result: Result) -> Ending:
    return {"reason": result.reason, "output": result.output, "error": result.error, "audit": result.audit}


def as_read(reading: Reading) -> Ending:
    return {"before": reading.before} if reading.known else {}


def as_shown(reading: Reading) -> dict[str, Any]:
    return {"before": reading.before, "after": reading.after, "diff": reading.diff}
