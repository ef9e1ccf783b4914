"""One model turn's way through the gate, for a framework that hands its calls over one at a time.

The whole turn is judged when its first call arrives. Each call is then taken as it arrives, as part of one
run, whose id comes from the turn itself. So a turn that is replayed, by any process, finds its own records.
"""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from holdgate.adapters._call import FrameworkApproval, FrameworkCall, Handled
from holdgate.adapters._new_message import KeptCalls
from holdgate.adapters._tools import ASKS, Wiring
from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Subject
from holdgate.core._errors import InvalidProgram, LedgerError, Problem, ProposalError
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
from holdgate.runtime._gate import setup_of
from holdgate.runtime._inputs import UNSET, label, person
from holdgate.runtime._life import withdraw
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._quorum import may_decline
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._session import Session
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._approving import record_approval
from holdgate.runtime.review._carry_out import wait_for
from holdgate.runtime.run._keys import claim_key
from holdgate.runtime.run._run import GateRun, only_reads


class WouldStart(Exception):
    """Nothing stands in a call's way, but the framework has not yet handed over the means to run it."""


class FrameworkRun(GateRun):
    def __init__(self, session: Session, pace: Pace, id: str, call: FrameworkCall) -> None:
        super().__init__(session, pace, id=id)
        self._call = call

    async def decide_all(self, calls: Sequence[tuple[Subject, ToolCall]]) -> list[Decision]:
        return await super().decide_all([(await self._conditioned(subject, call), call) for subject, call in calls])

    def may_have_changed(self, judged: JudgedCall[Entry]) -> bool:
        return super().may_have_changed(judged) or bool(self._call.conditions(judged.call))

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        if not self._call.can_run:
            raise WouldStart
        return await super().start(judged, ctx, reading)

    async def _conditioned(self, subject: Subject, call: ToolCall) -> Subject:
        for condition in self._call.conditions(call):
            try:
                if await self.pace.call(condition):
                    return subject._replace(hold=f"{ASKS} for such a call")
            except Exception:
                logging.getLogger("holdgate").exception("the condition for approving %s failed", call.name)
                return subject._replace(hold="the tool's condition for approval failed")
        return subject


# A framework may never hand over a call that something else has answered, so the next one waits only so long.
_GRACE = 1.0
_POLL = 0.005
_MOST_TURNS = 1024


class TurnJudgement(NamedTuple):
    """A turn's verified and decided calls, or else the results that refuse it."""

    steps: Sequence[JudgedCall[Entry]] = ()
    refusal: Sequence[Result] = ()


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
            turn = self._turns.setdefault(
                id, Turn(self._wiring, id, self._wiring.thread(thread), Program(calls, faults=faults))
            )
            self._turns.move_to_end(id)
            if len(self._turns) > _MOST_TURNS:
                self._turns.popitem(last=False)
        return turn


class Turn:
    def __init__(self, wiring: Wiring, id: str, thread: str | None, program: Program) -> None:
        self.id, self.thread, self.program = id, thread, program
        self._wiring, self._gate = wiring, wiring.gate
        self._judged: TurnJudgement | None = None
        self._tools = Registry()
        self._inside: dict[int, bool] = {}
        """For each call that has arrived, whether it is still being dealt with."""

    def position(self, call_id: str | None) -> int | None:
        return next((at for at, call in enumerate(self.program) if call.id == call_id), None)

    async def judge(self, pace: Pace, call: FrameworkCall) -> TurnJudgement:
        """Verify, decide and guard the whole turn, once."""
        if self._judged is None:
            self._tools = call.tools()
            self._judged = await self._judge(self._start(pace, call))
        return self._judged

    async def answer(
        self, pace: Pace, position: int, call: FrameworkCall, decided: FrameworkApproval | None = None
    ) -> Handled:
        """Deal with one call: refuse, run or hold it, or settle its proposal, with `decided` if that is still held."""
        if position in self._inside:
            self.resumes()
        self._inside[position] = True
        try:
            result = await self._result(pace, position, call, decided)
        finally:
            self._inside[position] = False
        if self._wiring.keeps_calls and result.proposal_id:  # The model may have sent a kept call again.
            await KeptCalls(self._wiring, self.thread).heard(pace, [result])
        waits = result.status in ON_ITS_WAY and result.proposal_id
        return call.answer(result, await pace.block(self._gate.proposal, str(result.proposal_id)) if waits else None)

    async def look(self, pace: Pace, position: int) -> Result | None:
        """The present result of a call, if it has been recorded."""
        record = (await pace.block(self._records)).get(position)
        return record and result_of(record)

    async def must_wait(self, pace: Pace, position: int) -> bool:
        """Whether a call is held, or approved and kept from starting, for a framework that cannot pause it later."""
        return await pace.block(lambda: self._must_wait(self._records().get(position)))

    def _must_wait(self, record: Record | None) -> bool:
        ledger = setup_of(self._gate).ledger
        while record is not None and record.status is Status.APPROVED:
            if any(stops(record, pause) for pause in ledger.pauses.present()):
                return True
            record = ledger.get(record.follows) if record.follows else None
        return record is not None and record.status is Status.HELD

    async def hold_early(self, pace: Pace, position: int, call: FrameworkCall) -> bool:
        """Hold a call if it is to be held, for a framework that asks this before it hands the call over."""
        self._inside[position] = True
        try:
            result = await self._result(pace, position, call, None)
        except WouldStart:
            result = None
        finally:
            del self._inside[position]
        if is_held := result is not None and await self.must_wait(pace, position):
            self.passes(position)
        return is_held

    def may_tighten(self, step: JudgedCall[Entry], call: FrameworkCall) -> bool:
        """Whether a call's decision may be stricter when it is taken than when its turn was judged."""
        return step.decision.volatile or self._wiring.has_guards or bool(call.conditions(step.call))

    async def approve(self, pace: Pace, position: int, call: FrameworkCall) -> None:
        """Record an approval that was given through the framework, without running the call."""
        if (record := (await pace.block(self._records)).get(position)) is not None and record.status is Status.HELD:
            await self._approve(pace, record, call, FrameworkApproval())

    async def decline(self, pace: Pace, position: int, reason: str, by: str | None = None) -> Result | None:
        """Record a rejection that was given through the framework. Returns the present result, if there is one."""
        if (record := (await pace.block(self._records)).get(position)) is None or not record.proposal:
            return record and result_of(record)
        by, setup = _voter(record, by), setup_of(self._gate)
        if may_decline(record, by, ()):
            with suppress(ProposalError):  # It was settled elsewhere first.
                await pace.block(self._gate.reject, record.id, reason, by=by)
        else:  # They cannot decide it, but the run that alone could carry it out goes on without it.
            why = ": ".join(filter(None, [f"withdrawn by {person(by)}", reason]))
            ledger, note = setup.ledger, Ending(note=reason)
            await pace.block(withdraw, ledger, lambda: [find_record(setup.storage, record.id)], person(by), why, note)
        return await self.look(pace, position)

    async def redirect(self, pace: Pace, proposal_id: str, note: str, by: str | None) -> None:
        """Record a wish for something else. Raises `ProposalError`."""
        record = await pace.block(find_record, setup_of(self._gate).storage, proposal_id)
        await pace.block(self._gate.redirect, proposal_id, note, by=_voter(record, by))

    def resumes(self) -> None:
        """Say that the calls are about to arrive again."""
        self._inside = {at: True for at, inside in self._inside.items() if inside}

    def passes(self, position: int) -> None:
        """Say that a call will not arrive this time, so that later ones need not wait for it."""
        self._inside[position] = False

    async def _result(
        self, pace: Pace, position: int, call: FrameworkCall, decided: FrameworkApproval | None
    ) -> Result:
        judged = self._judged
        is_never_held = judged is not None and bool(judged.steps) and self._is_never_held(judged.steps[position], call)
        records = {} if is_never_held and decided is None else await pace.block(self._records)
        if position in records:
            await self._wait_for_earlier(pace, [at for at in records if at < position and _open(records[at])])
            return await self._settle(pace, records[position], call, decided)
        # Nobody has been shown this call, so whatever was decided was not about it.
        steps, refusal = await self.judge(pace, call)
        if refusal:
            return refusal[position]
        await self._wait_for_earlier(pace, self._before(steps, position))
        return await self._take(pace, steps[position], call)

    def _before(self, steps: Sequence[JudgedCall[Entry]], position: int) -> list[int]:
        """The calls that must end before one is taken. Reads run side by side, unless a guard may want their order."""
        is_free = _reads(steps[position]) and not self._wiring.has_guards
        return [at for at in range(position) if not (is_free and _reads(steps[at]))]

    def _is_never_held(self, step: JudgedCall[Entry], call: FrameworkCall) -> bool:
        """Whether a call is a read that cannot come to be held, and so never has a record to look for."""
        return _reads(step) and not self.may_tighten(step, call)

    async def _judge(self, run: GateRun) -> TurnJudgement:
        # The gate's look-up ignores case, and a framework's does not.
        miscased = [
            Problem(f"unknown tool {quote(call.name)}; did you mean {tool.name!r}?", at)
            for at, call in enumerate(self.program)
            if (tool := self._tools.get(call.name)) and tool.name != call.name
        ]
        try:
            judgement = await judge(run, Program(self.program, faults=[*self.program.faults, *miscased]))
        except InvalidProgram as error:
            return TurnJudgement(refusal=list(map(run.masked, refuse_invalid(self.program, error.problems))))
        if not judgement.denied:
            return TurnJudgement(judgement.calls)
        with suppress(LedgerError):
            run.resume((await run.pace.block(self._records)).values())
        return TurnJudgement(refusal=list(map(run.masked, await run.refuse(judgement))))

    async def _take(self, pace: Pace, step: JudgedCall[Entry], call: FrameworkCall) -> Result:
        run = self._start(pace, call)
        step = step._replace(entry=step.entry._replace(tool=call.bind(step.entry.tool)))
        if self._is_never_held(step, call):
            return await _taken(run, step)
        if _reads(step) or not call.can_run:  # Nothing changes, so it may be taken more than once.
            run.resume((await pace.block(self._records)).values())
            return await self._follow(pace, step, await _taken(run, step), call)
        keys, key = run.setup.ledger.keys, digest([self.id, step.position])
        if first := await claim_key(run.setup, pace, key, self.id, ""):
            while first and first.under_way:
                await pace.sleep(10 * _POLL)
                first = await pace.block(keys.find, key)
            if (record := (await pace.block(self._records)).get(step.position)) is None:
                return Result(step.call, Status.SKIPPED, "not run, because its worker stopped before it could start")
            return await self._settle(pace, record, call, None)
        try:
            run.resume((await pace.block(self._records)).values())
            run.keyed = True
            result = await _taken(run, step)
        finally:
            with suppress(LedgerError):
                await pace.settle(keys.release, key)
        return await self._follow(pace, step, result, call)

    async def _follow(self, pace: Pace, step: JudgedCall[Entry], result: Result, call: FrameworkCall) -> Result:
        if result.status in (Status.APPROVED, Status.RUNNING):  # An earlier proposal of the thread stands for it.
            return await self._settle(pace, (await pace.block(self._records))[step.position], call, None)
        return result

    async def _settle(
        self, pace: Pace, record: Record, call: FrameworkCall, decided: FrameworkApproval | None
    ) -> Result:
        if record.status not in ON_ITS_WAY or (record.status is not Status.RUNNING and not call.can_run):
            return result_of(record)
        if decided is not None and record.status is Status.HELD:
            await self._approve(pace, record, call, decided)
        setup, state = self._for_proposal(record, call)
        # If another worker runs it, wait until it ends or its lease does.
        return await wait_for(setup, pace, record.id, None, state, through=[Status.RUNNING])

    async def _approve(self, pace: Pace, record: Record, call: FrameworkCall, decided: FrameworkApproval) -> None:
        setup, state = self._for_proposal(record, call)
        by, edit = _voter(record, decided.by), _edit(record, decided.args)
        try:
            await record_approval(setup, pace, record.id, by, edit, state, None)
        except ProposalError as error:
            if (await pace.block(find_record, setup.storage, record.id)).status is Status.HELD:
                call.problem = str(error)

    def _for_proposal(self, record: Record, call: FrameworkCall) -> tuple[Setup, Any]:
        """The gate that can run a proposal, and the state. The tool would get this run's context, whoever's that is."""
        if record.principal not in (None, label(self._wiring.principal(call.context))):
            raise ProposalError(f"{record.id} was held for another principal; resume with the context that it had")
        return setup_of(self._gate)._replace(tools=call.tools_for(record.tool)), self._wiring.state(call.context)

    async def _wait_for_earlier(self, pace: Pace, positions: list[int]) -> None:
        """Wait for the turn's earlier calls.

        Frameworks run a turn's calls at once, and a premise must be read after the calls before it have run.
        """
        for position in positions:
            give_up = time.monotonic() + _GRACE
            while self._inside.get(position, time.monotonic() < give_up):
                give_up = time.monotonic() + _GRACE if position in self._inside else give_up
                await pace.sleep(_POLL)
            self._inside.setdefault(position, False)

    def _start(self, pace: Pace, call: FrameworkCall) -> GateRun:
        setup, wiring = setup_of(self._gate)._replace(tools=self._tools), self._wiring
        session = Session(setup, self.thread, None, wiring.state(call.context), wiring.principal(call.context))
        return FrameworkRun(session, pace, self.id, call)

    def _records(self) -> dict[int, Record]:
        return {record.position: record for record in setup_of(self._gate).ledger.program(self.id)}


async def _taken(run: GateRun, step: JudgedCall[Entry]) -> Result:
    result = await run.result(step)
    await run.note(step, result)
    return run.masked(result)


def _reads(step: JudgedCall[Entry]) -> bool:
    return only_reads(step.decision)


def _voter(record: Record, by: str | None) -> str | None:
    """Who approves when the answer comes through the framework.

    Unless it names someone, the answer is that of the person in the conversation. A framework knows no roles.
    """
    return by or record.principal


def _open(record: Record) -> bool:
    return record.status in ON_ITS_WAY


def _edit(record: Record, args: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Turn a framework's edit, which replaces all the arguments, into the gate's, which is laid over them."""
    return None if args is None else {**dict.fromkeys(record.request["args"], UNSET), **args}
