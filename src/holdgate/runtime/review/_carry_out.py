"""Running an approved call: at most once, and only if it still is what the approver saw.

It takes the two steps of `core/_steps.py` again, as a program of one call. The approval lifts every verdict except
that of a deny rule.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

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
from holdgate.core.tools._tool import approved_schema, can_undo, could_undo
from holdgate.core.verification._verify import Verified, verify
from holdgate.guards._objections import Objection, merged_needs
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._pauses import Paused
from holdgate.ledger._records import Door, Ending, OverLimit, Record, Request, Transition
from holdgate.runtime import _life as life
from holdgate.runtime._attempt import attempt, claim
from holdgate.runtime._contracts import announce_contracts, has_contract_of
from holdgate.runtime._inputs import UNSET
from holdgate.runtime._life import wait
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import ProposalRef, result_of, with_review
from holdgate.runtime._quorum import still_needed
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._session import GateContext, Session, behind_gate
from holdgate.runtime._setup import Setup
from holdgate.runtime.events._notify import notify
from holdgate.runtime.events._telemetry import telemetry
from holdgate.runtime.review._decisions import Edit, refused_edit, without_edit
from holdgate.runtime.review._freshness import contract_change, has_state_changed, is_about_what_was_shown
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
    run = _ApprovedRun(Session.of_record(setup, record, state), pace, entry, record, waits)
    first = await pace.block(setup.ledger.get, record.follows) if record.follows else None
    if first is not None and first.status not in SUCCESSES:
        return await run.wait_behind(first)
    if (instruments := telemetry()) is None:
        await run.to_its_end()
    else:
        await instruments.traced(run.session, record.call, run.to_its_end(), record.request.get("trace"))
    return run.ended or CarriedOut(result_of(record))


async def try_edit(setup: Setup, pace: Pace, record: Record, request: Request, state: Any) -> Edit:
    """An edit with its description and the guards' say, if this gate can work those out. Raises `ProposalError`."""
    edited = record._replace(request=request)
    if (entry := entry_for(setup, record)) is None:
        return Edit(request)
    trial = _EditTrial(Session.of_record(setup, edited, state), pace, entry, edited)
    with suppress(StateMissing):  # The edit has been judged. Its premise is read once the state is at hand.
        result = await trial.both_steps()
        if result.status in _FAULTS_OF_AN_EDIT or contract_change(entry.tool, record):
            raise refused_edit(record, [edited.scrub(result.reason)])
    return Edit(trial.record.request, trial.objections)


class _ApprovedRun(Run):
    looks_for_obstacles = True
    objections: Sequence[Objection] | None = None
    """Those that the guards have now, once they have been asked."""
    ended: CarriedOut | None = None
    """Set once this attempt is over, whether the call ran, was refused, or was taken by another worker."""

    def __init__(self, session: Session, pace: Pace, entry: Entry, record: Record, waits: bool = True) -> None:
        self.session, self.setup, self.pace = session, session.setup, pace
        self.entry, self.record, self._waits = entry, record, waits
        if self.setup.options.guards:
            self.has_guards, self.guarding = True, session.guarding(pace)

    async def to_its_end(self) -> Result:
        record = self.record
        try:
            await self.pace.block(life.check_pauses, self.setup.ledger, record)
            result = await self.both_steps()
            self.ended = self.ended or await self.end(result)
        except Paused as paused:
            self.ended = self._waiting_for(paused)
        except StateMissing as error:
            self.ended = CarriedOut(result_of(record, f"not started: {error}"))
        if self.has_guards and self.ended.settled:
            await self.guarding.record(self.ended.result, 0, record.run_id, record.request.get("objections", ()))
        return self.ended.result

    async def both_steps(self) -> Result:
        try:
            judgement = await judge(self, Program([self.record.call]))
        except InvalidProgram as error:
            if why := contract_change(self.entry.tool, self.record):
                return unrun(self.record.call, Status.STALE, why)
            return unrun(self.record.call, Status.INVALID, "; ".join(error.problems))
        return judgement.refusal()[0] if judgement.denied else await take(self, judgement.calls[0])

    async def wait_behind(self, first: Record) -> CarriedOut:
        """What becomes of a call while the one that it follows has not succeeded."""
        record, cause = self.record, f"because {first.id}, approved with it, is {first.status}"
        if not record.ending.get("hold_rest"):
            if first.status not in ON_ITS_WAY:
                return await self.end(unrun(record.call, Status.SKIPPED, f"not run, {cause}"))
        elif first.status not in (*ON_ITS_WAY, Status.IN_DOUBT) or (
            first.status is Status.HELD and not first.ending.get("votes")
        ):
            return await self._hold_again({"reason": f"held again, {cause}", "votes": {}})
        return CarriedOut(result_of(record, f"it runs after {first.id}"))

    async def end(self, result: Result) -> CarriedOut:
        """Record why the call did not start. If the approver's edit is the cause, they must decide again."""
        record, request = self.record, self.record.request
        if "asked" in request and result.status in _FAULTS_OF_AN_EDIT:
            why = f"the edit by {record.decided_by} is refused, so it is held again: {record.scrub(result.reason)}"
            ending: Ending = {"reason": why, "votes": {}, "objections": request.get("objections", [])}
            return await self._hold_again(ending, without_edit(request), request.get("needs", {}))
        objections = self.standing_objections()
        if "asked" in request and "edited" not in request and life.unanswered(record, objections):
            why = f"held again after the edit by {record.decided_by}: {'; '.join(each.text for each in objections)}"
            ending = {"reason": why, "objections": [each.key for each in objections]}
            return await self._hold_again(ending, None, merged_needs(objections))
        needs, were_seen = (
            merged_needs(objections),
            {each.key for each in objections} <= {*life.seen_objections(record)},
        )
        if result.status is Status.STALE and were_seen and still_needed(needs, record.ending.get("votes", {})):
            why = f"held again, since it now needs other approvers: {'; '.join(each.text for each in objections)}"
            return await self._hold_again({"reason": why}, None, needs)
        refusal = life.Refusal(result.status, result.reason)
        ended = await self.pace.settle(life.refuse, self.setup.ledger, record, refusal, waits=self._waits)
        return CarriedOut(result_of(ended), settled=True) if ended else await self._overtaken()

    async def _hold_again(
        self, ending: Ending, request: Request | None = None, needs: dict[str, int] | None = None
    ) -> CarriedOut:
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
        return CarriedOut(result_of(held[0]), settled=True)

    async def verify(self, program: Program) -> Sequence[Verified]:
        setup, tool, record = self.setup, self.entry.tool, self.record
        call, converted = verify(tool, program[0], Scan(setup.limits), approved_schema(tool))
        if "asked" in record.request and setup.verifier is not None:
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
        ctx.reviewed = is_about_what_was_shown(self.entry.tool, self.record)
        if "asked" not in self.record.request:
            ctx.shown = life.shown_reading(self.record)
        return ctx

    async def is_needed_anyway(self, judged: JudgedCall[Entry]) -> bool:
        waiting = await self.pace.block(self._waiting_before) if self.record.position else []
        return could_undo([(self.setup.tools.get(r.tool), r.call) for r in waiting], self.entry.tool, judged.call)

    async def obstacle(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result | None:
        """A no-op is dropped rather than stale, and a stale call is stale rather than failed."""
        result = await super().obstacle(judged, ctx, reading)
        if result is not None and result.status in (Status.DROPPED, Status.DENIED):
            return result
        if why := contract_change(self.entry.tool, self.record):
            refusal: life.Refusal | None = life.Refusal(Status.STALE, why)
        else:
            changed = await has_state_changed(self.entry.tool, gate_ctx := behind_gate(ctx), self.record, reading)
            refusal = life.recheck(self.record, gate_ctx.decision, self.standing_objections(), state_changed=changed)
        if refusal:
            needless = not reading.changes and not reading.refusal
            return dropped(judged.call) if needless else unrun(judged.call, *refusal)
        return result

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        setup, record = self.setup, self.record
        if "asked" in record.request:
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
        if ours is None:
            self.ended = await self._overtaken()
        else:
            result = await attempt(self.entry.tool, behind_gate(ctx), ours, reading.note)
            if self.has_guards and result.status is Status.APPLIED:
                await self.guarding.applied(judged, self.record.id, result.output)
            self.ended = CarriedOut(with_review(result, ours), settled=True)
        return self.ended.result

    async def _described(self, ctx: CallContext, reading: Reading) -> Request:
        """The request, with the question and the reading for the approver's arguments."""
        edited: dict[str, Any] = {"ask": await word_question(self.entry.tool, ctx)}
        if reading.known:
            edited["reading"] = life.as_shown(reading)
        return {**self.record.request, "edited": edited}

    def _waiting_for(self, paused: Paused) -> CarriedOut:
        return CarriedOut(result_of(self.record, f"it waits until `holdgate resume`. {paused.pause.text}"))

    async def _overtaken(self) -> CarriedOut:
        present = await self.pace.block(self.setup.ledger.get, self.record.id)
        return CarriedOut(result_of(present or self.record))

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


class _EditTrial(_ApprovedRun):
    """Takes an edited call as far as its start, and no further."""

    def standing_objections(self) -> Sequence[Objection]:
        return ()  # The edit takes them with it.

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        self.record = self.record._replace(request=await self._described(ctx, reading))
        return Result(judged.call, Status.APPROVED)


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
