"""Running an approved call: at most once, and only if it still is what the approver saw.

It takes the two steps of `core/_steps.py` again, as a program of one call. The approval lifts every verdict except
that of a deny rule. An approver's edit is tried in the same way, as far as its start, before it is recorded.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Subject, Verdict
from holdgate.core._errors import InvalidProgram, StateMissing
from holdgate.core._limits import Scan
from holdgate.core._prepared import Reading
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, SUCCESSES, Result, Status, dropped, unrun
from holdgate.core._steps import JudgedCall, Run, judge, take
from holdgate.core._sync_async import Pace
from holdgate.core.tools._catalog import Entry, catalog_of
from holdgate.core.tools._question import word_question
from holdgate.core.tools._tool import Tool, approved_schema, can_undo, could_undo, effect_of
from holdgate.core.verification._verify import Verified, verify
from holdgate.guards._objections import Objection, merged_needs
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._pauses import Paused
from holdgate.ledger._records import Door, Ending, OverLimit, Record, Request, Transition
from holdgate.runtime import _life as life
from holdgate.runtime._attempt import attempt, claim
from holdgate.runtime._contracts import announce_contracts, has_contract_of
from holdgate.runtime._inputs import UNSET, Args
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import ProposalRef, result_of, with_review
from holdgate.runtime._quorum import check_eligible, still_needed
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._session import GateContext, Session, behind_gate
from holdgate.runtime._setup import Setup
from holdgate.runtime.events._notify import notify
from holdgate.runtime.events._telemetry import telemetry
from holdgate.runtime.review._decisions import Edit, Roles, approval, decide_one, edit_of, refused_edit, without_edit
from holdgate.runtime.run._run import ask_verifiers

_FAULTS_OF_AN_EDIT = (Status.INVALID, Status.DENIED, Status.FAILED)


class CarriedOut(NamedTuple):
    result: Result
    settled: bool = False
    """Whether this attempt ended the proposal's wait, by running it or refusing it."""


Advance = Callable[[Record], Awaitable[CarriedOut]]
"""Moves a proposal on as far as this process can: usually `carry_out`."""


def entry_for(setup: Setup, record: Record) -> Entry | None:
    """The tool with which this gate may run a record, if it may."""
    entry = catalog_of(setup.tools).exact.get(record.tool) if record.gate == setup.name else None
    return entry if entry and entry.tool.handler else None


def is_for_another_version(entry: Entry, record: Record) -> bool:
    """Whether a call has a contract that only another version of the gate can have.

    A back end has one contract for all versions, and a framework's call can run only in the run that resumes it.
    """
    is_ours_alone = record.door is Door.AGENT or approved_schema(entry.tool).from_backend
    return not (is_ours_alone or has_contract_of(entry.tool, record))


async def carry_out(setup: Setup, pace: Pace, record: Record, state: Any = UNSET, *, waits: bool = True) -> CarriedOut:
    """Run a proposal if it is approved and this gate can. The result is its present one.

    Unless it `waits`, it leaves a call whose row someone has locked for later, as a worker can afford to.
    """
    if record.status is not Status.APPROVED:
        return CarriedOut(result_of(record))
    if (entry := entry_for(setup, record)) is None:
        remark = f"it runs when a gate named {record.gate!r} that has {record.tool} takes it up"
        return CarriedOut(result_of(record, remark))
    if is_for_another_version(entry, record):
        await pace.block(announce_contracts, setup)
        remark = f"the contract of {record.tool} has changed, so it runs only in a version of the gate that has its own"
        return CarriedOut(result_of(record, f"{remark}; if none is left, reject it"))
    run = ApprovedRun(setup, pace, entry, record, state, waits)
    first = await pace.block(setup.ledger.get, record.follows) if record.follows else None
    if first is not None and first.status not in SUCCESSES:
        result = await run.wait_behind(first)
    elif instruments := telemetry():
        result = await instruments.traced(run.session, record.call, run.to_its_end(), record.request.get("trace"))
    else:
        result = await run.to_its_end()
    return CarriedOut(result, run.settled)


class ApprovedRun(Run):
    """One attempt at an approved call. `settled` is as in `CarriedOut`."""

    looks_for_obstacles = True
    objections: Sequence[Objection] | None = None
    """Those that the guards have now, once they have been asked."""
    settled = False
    _has_tried_to_begin = False

    def __init__(self, setup: Setup, pace: Pace, entry: Entry, record: Record, state: Any, waits: bool = True) -> None:
        self.session, self.setup, self.pace = Session.of_record(setup, record, state), setup, pace
        self.entry, self.record, self._waits = entry, record, waits
        if setup.options.guards:
            self.has_guards, self.guarding = True, self.session.guarding(pace)

    async def to_its_end(self) -> Result:
        record = self.record
        try:
            await self.pace.block(life.check_pauses, self.setup.ledger, record)
            result = await self.both_steps()
            if not self._has_tried_to_begin:
                result = await self.end(result)
        except Paused as paused:
            return self._waiting_for(paused)
        except StateMissing as error:
            return result_of(record, f"not started: {error}")
        if self.has_guards and self.settled:
            await self.guarding.record(result, 0, record.run_id, record.request.get("objections", ()))
        return result

    async def both_steps(self) -> Result:
        try:
            judgement = await judge(self, Program([self.record.call]))
        except InvalidProgram as error:
            return unrun(self.record.call, *(self.contract_change() or (Status.INVALID, "; ".join(error.problems))))
        return judgement.refusal()[0] if judgement.denied else await take(self, judgement.calls[0])

    def contract_change(self) -> life.Refusal | None:
        if has_contract_of(self.entry.tool, self.record):
            return None
        why = f"the contract of {self.entry.tool.name} has changed since it was proposed; ask again"
        return life.Refusal(Status.STALE, why)

    async def wait_behind(self, first: Record) -> Result:
        """What becomes of a call while the one that it follows has not succeeded."""
        record, cause = self.record, f"because {first.id}, approved with it, is {first.status}"
        if not record.ending.get("hold_rest"):
            if first.status not in ON_ITS_WAY:
                return await self.end(unrun(record.call, Status.SKIPPED, f"not run, {cause}"))
        elif first.status not in (*ON_ITS_WAY, Status.IN_DOUBT) or (
            first.status is Status.HELD and not first.ending.get("votes")
        ):
            return await self._hold_again({"reason": f"held again, {cause}", "votes": {}})
        return result_of(record, f"it runs after {first.id}")

    async def end(self, result: Result) -> Result:
        """Record why the call did not start. If the approver's edit is the cause, they must decide again."""
        record, request = self.record, self.record.request
        if record.is_edited and result.status in _FAULTS_OF_AN_EDIT:
            why = f"the edit by {record.decided_by} is refused, so it is held again: {record.scrub(result.reason)}"
            ending: Ending = {"reason": why, "votes": {}, "objections": request.get("objections", [])}
            return await self._hold_again(ending, without_edit(request), request.get("needs", {}))
        objections = self.standing_objections()
        needs, keys = merged_needs(objections), [each.key for each in objections]
        said = "; ".join(each.text for each in objections)
        if record.is_edited and "edited" not in request and life.unanswered(record, objections):
            ending = {"reason": f"held again after the edit by {record.decided_by}: {said}", "objections": keys}
            return await self._hold_again(ending, None, needs)
        were_seen = set(keys) <= set(life.seen_objections(record))
        if result.status is Status.STALE and were_seen and still_needed(needs, record.ending.get("votes", {})):
            ending = {"reason": f"held again, since it now needs other approvers: {said}"}
            return await self._hold_again(ending, None, needs)
        refusal = life.Refusal(result.status, result.reason)
        ended = await self.pace.settle(life.refuse, self.setup.ledger, record, refusal, waits=self._waits)
        self.settled = ended is not None
        return result_of(ended) if ended else await self._overtaken()

    async def _hold_again(
        self, ending: Ending, request: Request | None = None, needs: dict[str, int] | None = None
    ) -> Result:
        ending = {**ending, "why_held": ending["reason"], "hold_rest": False}
        step = Transition(self.record, Step.RETURN, ending=ending, request=request, needs=needs)
        step = step._replace(ttl=self.setup.expires_after, only_if_unlocked=not self._waits)
        try:  # In a pause it stays approved, since its time must not start to run.
            held = await self.pace.settle(self.setup.ledger.advance, step, stops=stops)
        except Paused as paused:
            return self._waiting_for(paused)
        if held is None:
            return await self._overtaken()
        await notify(self.setup, self.pace, held[0])
        self.settled = True
        return result_of(held[0])

    async def verify(self, program: Program) -> Sequence[Verified]:
        setup, tool, record = self.setup, self.entry.tool, self.record
        call, converted = verify(tool, program[0], Scan(setup.limits), approved_schema(tool))
        if record.is_edited and setup.verifier is not None:
            whole = await self.pace.block(setup.ledger.program, record.run_id)
            await ask_verifiers(self.pace, setup.verifier, (call if r.id == record.id else r.call for r in whole))
        return [(self.entry, call, converted)]

    def decide(self, subject: Subject, args: Mapping[str, Any]) -> Decision:
        decision = self.session.decide(subject, args)
        if decision.forbidden:
            return decision
        return decision._replace(verdict=Verdict.APPLY, reason=self.record.ending["reason"])

    async def guard(self, calls: list[JudgedCall[Entry]]) -> list[JudgedCall[Entry]]:
        """An objection that holds is answered by the approval, if the approver saw it. `obstacle` looks at that."""
        [guarded] = await self.guarding.judge(calls)
        self.objections = self.guarding.objections(guarded)
        return [self.tighten(calls[0], guarded.decision)]

    def standing_objections(self) -> Sequence[Objection]:
        """Those that the approval must answer."""
        return self.objections or ()

    def may_have_changed(self, judged: JudgedCall[Entry]) -> bool:
        return False  # It has only just been judged.

    def tighten(self, judged: JudgedCall[Entry], decision: Decision) -> JudgedCall[Entry]:
        return super().tighten(judged, decision) if decision.forbidden else judged

    async def context(self, judged: JudgedCall[Entry]) -> GateContext:
        ctx = await self.session.context(self.pace, judged.call, self.record.id, judged.decision)
        ctx.converted, ctx.approved = judged.converted, True
        ctx.reviewed = _is_about_what_was_shown(self.entry.tool, self.record)
        if not self.record.is_edited:
            ctx.shown = life.shown_reading(self.record)
        return ctx

    async def is_needed_anyway(self, judged: JudgedCall[Entry]) -> bool:
        waiting = await self.pace.block(self._waiting_before) if self.record.position else []
        return could_undo([(self.setup.tools.get(r.tool), r.call) for r in waiting], self.entry.tool, judged.call)

    async def obstacle(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result | None:
        """Recheck the approval. A no-op is dropped rather than stale, and a stale call is stale rather than failed."""
        result = await super().obstacle(judged, ctx, reading)
        if result is not None and result.status in (Status.DROPPED, Status.DENIED):
            return result
        if not (refusal := self.contract_change()):
            changed = await _has_state_changed(self.entry.tool, gate_ctx := behind_gate(ctx), self.record, reading)
            refusal = life.recheck(self.record, gate_ctx.decision, self.standing_objections(), state_changed=changed)
        if refusal:
            needless = not reading.changes and not reading.refusal
            return dropped(judged.call) if needless else unrun(judged.call, *refusal)
        return result

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        setup, record = self.setup, self.record
        if record.is_edited:
            request = await self._described(ctx, reading)
            request["decision"] = {**request["decision"], "tier": judged.decision.tier.value}
            request["undoable"] = can_undo(self.entry.tool, judged.decision.tier)
            record = record._replace(request=request)
        charges = self.guarding.charges(judged, life.seen_objections(record)) if self.has_guards else ()
        try:
            begin = partial(life.begin, setup.ledger, record, reading, charges, waits=self._waits)
            ours = await claim(setup, self.pace, record.id, begin)
        except OverLimit as over:
            decision = (await self.guarding.over_limit(judged, over)).decision
            self.objections = self.guarding.objections(judged)
            refusal = life.recheck(record, decision, self.objections, state_changed=False)
            return unrun(judged.call, *(refusal or (Status.STALE, decision.reason)))
        self._has_tried_to_begin, self.settled = True, ours is not None
        if ours is None:
            return await self._overtaken()
        result = await attempt(self.entry.tool, behind_gate(ctx), ours, reading.note)
        if self.has_guards and result.status is Status.APPLIED:
            await self.guarding.applied(judged, record.id, result.output)
        return with_review(result, ours)

    async def _described(self, ctx: CallContext, reading: Reading) -> Request:
        """The request, with the question and the reading for the approver's arguments."""
        edited: dict[str, Any] = {"ask": await word_question(self.entry.tool, ctx)}
        if reading.known:
            edited["reading"] = life.as_shown(reading)
        return {**self.record.request, "edited": edited}

    def _waiting_for(self, paused: Paused) -> Result:
        return result_of(self.record, f"it waits until `holdgate resume`. {paused.pause.text}")

    async def _overtaken(self) -> Result:
        present = await self.pace.block(self.setup.ledger.get, self.record.id)
        return result_of(present or self.record)

    def _waiting_before(self) -> list[Record]:
        """The unfinished proposals before this one in its program, those that it reused from other runs included."""
        ledger, record = self.setup.ledger, self.record
        own = ledger.find(run_id=record.run_id, statuses=ON_ITS_WAY, after=record.seq, newest_first=True)
        pointers = ledger.find(run_id=record.run_id, statuses=[Status.SKIPPED])
        reused = (
            ledger.get(r.follows)
            for r in pointers
            if "same_as" in r.request and r.follows and r.position < record.position
        )
        return [other for other in (*own, *reused) if other and other.proposal and other.status in ON_ITS_WAY]


async def wait_for(
    setup: Setup,
    pace: Pace,
    id: ProposalRef,
    timeout: float | None,
    state: Any = UNSET,
    *,
    through: Collection[Status] = ON_ITS_WAY,
) -> Result:
    """Wait until a proposal's status is none of `through`, running it here if it is approved."""

    async def look() -> Result:
        record = await pace.block(find_record, setup.storage, id)
        return (await carry_out(setup, pace, record, state)).result

    return await life.wait(pace, look, lambda result: result.status not in through, timeout)


async def _has_state_changed(tool: Tool, ctx: GateContext, record: Record, reading: Reading) -> bool:
    request = record.request
    # An edit may have waited for further approvers, who were shown its own reading.
    if reading.known and reading.before != request.get("edited", {}).get("reading", {}).get("before", reading.before):
        return True
    if not (ctx.reviewed and reading.known and "reading" in request and (effect := effect_of(tool))):
        return False
    seen, present = request["reading"]["before"], reading.before
    if record.is_edited:
        # The approver saw the state as the model's call reads it.
        asked = await ctx.session.context(ctx.pace, ToolCall(tool.name, request["asked"]), record.id, ctx.decision)
        try:
            present = await effect.observe(asked)
        except Exception:
            present = seen
    if present == seen:
        return False
    program = await ctx.pace.block(ctx.session.setup.ledger.program, record.run_id) if record.position else []
    earlier = [other for other in program if other.proposal and other.position < record.position]
    return not _explained(seen, present, effect.target(ctx.call), earlier)


def _is_about_what_was_shown(tool: Tool, record: Record) -> bool:
    """False where an edit has turned the call to another object, whose state the approver was not shown."""
    if not record.is_edited or (effect := effect_of(tool)) is None:
        return True
    return effect.target(record.call) == effect.target(ToolCall(tool.name, record.request["asked"]))


def _explained(seen: Any, present: Any, target: dict[str, Any], earlier: list[Record]) -> bool:
    """Whether earlier proposals for the same object left the state as it is now. The approver saw those too."""
    expected = seen
    for other in earlier:
        args = other.request["args"]
        if "observed" in other.ending and all(args.get(name, value) == value for name, value in target.items()):
            observed = other.ending["observed"]
            if observed == present:
                expected = observed
            elif isinstance(observed, dict) and isinstance(expected, dict):
                expected = {key: observed.get(key, value) for key, value in expected.items()}
    return bool(expected == present)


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
    """Approve through a gate, which can try an edit first."""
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
        if result.status in _FAULTS_OF_AN_EDIT or trial.contract_change():
            raise refused_edit(edited, [edited.scrub(result.reason)])
    return Edit(trial.record.request, trial.objections)


class _EditTrial(ApprovedRun):
    """Takes an edited call as far as its start, and no further."""

    def standing_objections(self) -> Sequence[Objection]:
        return ()  # The edit takes them with it.

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        self.record = self.record._replace(request=await self._described(ctx, reading))
        return Result(judged.call, Status.APPROVED)
