"""One model turn's way through the gate, for a framework that hands its calls over one at a time.

The whole turn is judged when its first call arrives. Each call is then taken as it arrives, as part of one
run, whose id comes from the turn itself. So a turn that is replayed, by any process, finds its own records.
"""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from holdgate.adapters._agent_run import AgentRun, Handled, ToolRunner
from holdgate.adapters._new_message import AgentThread
from holdgate.adapters._tools import ASKS, Wiring
from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Subject
from holdgate.core._errors import InvalidProgram, LedgerError, Problem, ProposalError
from holdgate.core._ids import new_call_id, numbered
from holdgate.core._json import digest, plain
from holdgate.core._prepared import Reading
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, Result, Status, refuse_invalid
from holdgate.core._steps import JudgedCall, judge
from holdgate.core._sync_async import Pace
from holdgate.core._text import quote
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._catalog import Entry
from holdgate.ledger._records import Ending, Record
from holdgate.runtime._inputs import UNSET, label, person
from holdgate.runtime._life import withdraw
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._quorum import may_decline
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._session import Session
from holdgate.runtime.review._carry_out import record_approval
from holdgate.runtime.run._keys import claim_key
from holdgate.runtime.run._run import GateRun, only_reads

CUT_OFF = "the reply was cut off; answer more briefly, or send fewer calls at a time"
# A framework may never hand over a call that something else has answered, so the next one waits only so long.
_GRACE = 1.0
_POLL = 0.005
_MOST_TURNS = 1024


class FrameworkApproval(NamedTuple):
    """An approval that was given through the framework. `args`, if given, replace the call's own."""

    by: str | None = None
    args: Mapping[str, Any] | None = None


class _WouldStart(Exception):
    """Nothing stands in a call's way, but the framework has not yet handed over the means to run it."""


class _FrameworkRun(GateRun):
    """The gate's run of a turn, with the framework's own conditions for approval."""

    def __init__(self, turn: "Turn", run: AgentRun, *, may_start: bool = False) -> None:
        setup = run.wiring.setup._replace(tools=turn.tools)
        super().__init__(Session(setup, turn.thread, None, run.state, run.principal), run.pace, id=turn.id)
        self._conditions, self._may_start = run.conditions, may_start

    async def decide_all(self, calls: Sequence[tuple[Subject, ToolCall]]) -> list[Decision]:
        return await super().decide_all([(await self._conditioned(subject, call), call) for subject, call in calls])

    def may_have_changed(self, judged: JudgedCall[Entry]) -> bool:
        return super().may_have_changed(judged) or bool(self._conditions(judged.call))

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        if not self._may_start:
            raise _WouldStart
        return await super().start(judged, ctx, reading)

    async def take_one(self, step: JudgedCall[Entry]) -> Result:
        result = await self.result(step)
        await self.note(step, result)
        return self.masked(result)

    async def _conditioned(self, subject: Subject, call: ToolCall) -> Subject:
        for condition in self._conditions(call):
            try:
                if await self.pace.call(condition):
                    return subject._replace(hold=f"{ASKS} for such a call")
            except Exception:
                logging.getLogger("holdgate").exception("the condition for approving %s failed", call.name)
                return subject._replace(hold="the tool's condition for approval failed")
        return subject


class RecentTurns:
    """The latest turns, so that the calls of one share its verification and keep its order."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._lock = threading.Lock()
        self._turns: OrderedDict[str, Turn] = OrderedDict()

    def get(self, stamp: object, thread: object, calls: Sequence[ToolCall], faults: Sequence[str] = ()) -> "Turn":
        """Find a turn, or begin it.

        `stamp` tells this turn from another with the same calls, and must survive the framework's pause.
        """
        name, thread = self._wiring.gate.name, label(thread)
        id = digest(plain([name, thread, stamp, [[call.name, call.args, call.id] for call in calls], faults]))[:16]
        with self._lock:
            turn = self._turns.setdefault(id, Turn(id, self._wiring.thread(thread), Program(calls, faults=faults)))
            self._turns.move_to_end(id)
            if len(self._turns) > _MOST_TURNS:
                self._turns.popitem(last=False)
        return turn


class Turn:
    """What the calls of one reply share."""

    def __init__(self, id: str, thread: str | None, program: Program) -> None:
        self.id, self.thread, self.program = id, thread, program
        self.tools = Registry()
        self.steps: Sequence[JudgedCall[Entry]] = ()
        """Its verified and decided calls, once it is judged and not refused."""
        self.refusal: Sequence[Result] = ()
        self.inside: dict[int, bool] = {}
        """For each call that has arrived, whether it is still being dealt with."""

    def call(self, run: AgentRun, call_id: str | None) -> "TurnCall | None":
        return next((TurnCall(self, at, run) for at, call in enumerate(self.program) if call.id == call_id), None)

    async def judge(self, run: AgentRun) -> Sequence[Result]:
        """Verify, decide and guard the whole turn, once. Returns the results that refuse it, if any do."""
        if self.steps or self.refusal:
            return self.refusal
        self.tools = run.tools()
        gate_run = _FrameworkRun(self, run)
        # The gate's look-up ignores case, and a framework's does not.
        miscased = [
            Problem(f"unknown tool {quote(call.name)}; did you mean {tool.name!r}?", at)
            for at, call in enumerate(self.program)
            if (tool := self.tools.get(call.name)) and tool.name != call.name
        ]
        try:
            judgement = await judge(gate_run, Program(self.program, faults=[*self.program.faults, *miscased]))
        except InvalidProgram as error:
            self.refusal = list(map(gate_run.masked, refuse_invalid(self.program, error.problems)))
            return self.refusal
        if judgement.denied:
            with suppress(LedgerError):
                gate_run.resume((await self.records(run)).values())
            self.refusal = list(map(gate_run.masked, await gate_run.refuse(judgement)))
        else:
            self.steps = judgement.calls
        return self.refusal

    async def records(self, run: AgentRun) -> dict[int, Record]:
        """By position, the calls that the ledger has."""
        records = await run.pace.block(lambda: run.wiring.setup.ledger.program(self.id))
        return {record.position: record for record in records}

    def resumes(self) -> None:
        """Say that the calls are about to arrive again."""
        self.inside = {at: True for at, inside in self.inside.items() if inside}

    async def wait_for(self, pace: Pace, positions: list[int]) -> None:
        """Wait for earlier calls.

        Frameworks run a turn's calls at once, and a premise must be read after the calls before it have run.
        """
        for position in positions:
            give_up = time.monotonic() + _GRACE
            while self.inside.get(position, time.monotonic() < give_up):
                give_up = time.monotonic() + _GRACE if position in self.inside else give_up
                await pace.sleep(_POLL)
            self.inside.setdefault(position, False)


class TurnCall:
    """One call of a turn, as it arrives in a run of the agent."""

    def __init__(self, turn: Turn, position: int, run: AgentRun) -> None:
        self.turn, self.position, self.asked = turn, position, turn.program[position]
        self._run, self._pace, self._gate, self._setup = run, run.pace, run.wiring.gate, run.wiring.setup
        self.problem = ""
        """Why a decision that was just given could not be taken."""

    async def refusal(self) -> Result | None:
        """The call's result, if its turn is refused."""
        refusal = await self.turn.judge(self._run)
        return refusal[self.position] if refusal else None

    async def answer(self, runner: ToolRunner, approval: FrameworkApproval | None = None) -> Handled:
        """Refuse, run or hold the call, or settle its proposal, with `approval` if that is still held."""
        if self.position in self.turn.inside:
            self.turn.resumes()
        self.turn.inside[self.position] = True
        try:
            result = await self._result(runner, approval)
        finally:
            self.passes()
        if self._run.wiring.keeps_calls and result.proposal_id:  # The model may have sent a kept call again.
            await AgentThread(self._run, self.turn.thread).heard([result])
        waits = result.proposal_id if result.status in ON_ITS_WAY else None
        waits_for = await self._pace.block(self._gate.proposal, waits) if waits else None
        return runner.answer(result, waits_for, self.problem)

    async def hold_early(self) -> bool:
        """Hold the call if it is to be held, for a framework that asks this before it hands the call over."""
        is_new = await self._record() is None
        if is_new and (await self.refusal() or not self._run.may_hold(self.turn.steps[self.position])):
            return False
        self.turn.inside[self.position] = True
        try:
            await self._result(None, None)
        except _WouldStart:
            return False
        finally:
            del self.turn.inside[self.position]
        if is_held := await self.must_wait():
            self.passes()
        return is_held

    def passes(self) -> None:
        """Say that later calls need not wait for this one, which has ended or will not arrive this time."""
        self.turn.inside[self.position] = False

    async def look(self) -> Result | None:
        """The call's present result, if it has been recorded."""
        return None if (record := await self._record()) is None else result_of(record)

    async def must_wait(self) -> bool:
        """Whether the call is held, or approved and kept from starting, for a framework that cannot pause it later."""
        record, ledger = await self._record(), self._setup.ledger
        while record is not None and record.status is Status.APPROVED:
            if any(stops(record, pause) for pause in await self._pace.block(ledger.pauses.present)):
                return True
            record = await self._pace.block(ledger.get, record.follows) if record.follows else None
        return record is not None and record.status is Status.HELD

    async def approve(self, approval: FrameworkApproval) -> None:
        """Record an approval that was given through the framework, without running the call."""
        if (record := await self._record()) is None or record.status is not Status.HELD:
            return
        self._check_principal(record)
        # A framework's edit replaces all the arguments, and the gate's is laid over them.
        edit = None if approval.args is None else {**dict.fromkeys(record.request["args"], UNSET), **approval.args}
        setup, by = self._setup._replace(tools=self._run.tools()), _voter(record, approval.by)
        try:
            await record_approval(setup, self._pace, record.id, by, edit, self._run.state, None)
        except ProposalError as error:
            if (await self._pace.block(find_record, setup.storage, record.id)).status is Status.HELD:
                self.problem = str(error)

    async def decline(self, reason: str, by: str | None = None) -> Result | None:
        """Record a rejection that was given through the framework. Returns the present result, if there is one."""
        if (record := await self._record()) is None or not record.proposal:
            return record and result_of(record)
        by, setup = _voter(record, by), self._setup
        if may_decline(record, by, ()):
            with suppress(ProposalError):  # It was settled elsewhere first.
                await self._pace.block(self._gate.reject, record.id, reason, by=by)
        else:  # They cannot decide it, but the run that alone could carry it out goes on without it.
            why, note = ": ".join(filter(None, [f"withdrawn by {person(by)}", reason])), Ending(note=reason)
            await self._pace.block(
                withdraw, setup.ledger, lambda: [find_record(setup.storage, record.id)], person(by), why, note
            )
        return await self.look()

    async def redirect(self, proposal_id: str, note: str, by: str | None) -> None:
        """Record a wish for something else."""
        try:
            record = await self._pace.block(find_record, self._setup.storage, proposal_id)
            await self._pace.block(self._gate.redirect, proposal_id, note, by=_voter(record, by))
        except ProposalError as error:
            self.problem = str(error)

    async def _result(self, runner: ToolRunner | None, approval: FrameworkApproval | None) -> Result:
        turn, position = self.turn, self.position
        records = {} if self._is_never_held() and approval is None else await turn.records(self._run)
        if position in records:
            await turn.wait_for(
                self._pace, [at for at in records if at < position and records[at].status in ON_ITS_WAY]
            )
            if approval is not None:
                await self.approve(approval)
            return await self._settle(records[position], runner)
        # Nobody has been shown this call, so whatever was decided was not about it.
        if refusal := await self.refusal():
            return refusal
        # Reads run side by side, unless a guard may want their order.
        free = [only_reads(step.decision) and not self._run.wiring.has_guards for step in turn.steps[: position + 1]]
        await turn.wait_for(self._pace, [at for at in range(position) if not (free[at] and free[position])])
        return await self._take(turn.steps[position], runner)

    def _is_never_held(self) -> bool:
        """Whether the call is known for a read that cannot come to be held, and so never has a record to look for."""
        steps = self.turn.steps
        return (
            bool(steps) and only_reads(steps[self.position].decision) and not self._run.may_hold(steps[self.position])
        )

    async def _take(self, step: JudgedCall[Entry], runner: ToolRunner | None) -> Result:
        run = _FrameworkRun(self.turn, self._run, may_start=runner is not None)
        if runner is not None:
            step = step._replace(entry=step.entry._replace(tool=runner.bind(step.entry.tool)))
        if self._is_never_held():
            return await run.take_one(step)
        # What changes nothing may be taken more than once.
        run.keyed = runner is not None and not only_reads(step.decision)
        keys, key = self._setup.ledger.keys, digest([self.turn.id, self.position])
        if run.keyed and (first := await claim_key(run.setup, self._pace, key, self.turn.id, "")):
            while first and first.under_way:
                await self._pace.sleep(10 * _POLL)
                first = await self._pace.block(keys.find, key)
            if (record := await self._record()) is None:
                return Result(step.call, Status.SKIPPED, "not run, because its worker stopped before it could start")
            return await self._settle(record, runner)
        try:
            run.resume((await self.turn.records(self._run)).values())
            result = await run.take_one(step)
        finally:
            if run.keyed:
                with suppress(LedgerError):
                    await self._pace.settle(keys.release, key)
        # An earlier proposal of the thread may stand for it.
        if result.status in (Status.APPROVED, Status.RUNNING) and (record := await self._record()):
            return await self._settle(record, runner)
        return result

    async def _settle(self, record: Record, runner: ToolRunner | None) -> Result:
        if record.status not in ON_ITS_WAY or runner is None:
            return result_of(record)
        self._check_principal(record)
        return await self._run.carry_out(record, runner)

    def _check_principal(self, record: Record) -> None:
        if not self._run.may_act_on(record):
            raise ProposalError(f"{record.id} was held for another principal; resume with the context that it had")

    async def _record(self) -> Record | None:
        return (await self.turn.records(self._run)).get(self.position)


def _voter(record: Record, by: str | None) -> str | None:
    """Who approves when the answer comes through the framework.

    Unless it names someone, the answer is that of the person in the conversation. A framework knows no roles.
    """
    return by or record.principal


def own_ids(calls: Sequence[ToolCall], earlier: Iterable[str | None]) -> list[str]:
    """For each call of a reply, an id that no other call of the conversation has. That is its own where possible.

    A framework matches results and approvals to calls by id, and some servers give every call the same one. The same
    call twice under one id may mean one call or two. Both keep one id, so that the turn is refused.
    """
    taken, ids = set(filter(None, earlier)), list[str]()
    for at, call in enumerate(calls):
        if not call.id:
            ids.append(new_call_id())
        elif (first := calls.index(call)) < at:
            ids.append(ids[first])
        else:
            ids.append(numbered(call.id, lambda id: id in taken))
        taken.add(ids[-1])
    return ids
