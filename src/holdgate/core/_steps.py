"""The two steps that every door takes: `judge` a program, then `take` each of its calls.

    judge   1. Verify every call against its contract. Ask the verifiers about the whole program.
            2. Decide every call: apply, propose or deny. Ask the guards about every call.
    take    3. Decide and guard the call again, since earlier calls may have changed what it meets.
            4. Prepare it: read its premise, and work out what it would do. What is found can tighten it.
            5. End it unrun if something stands in its way, such as being a no-op.
            6. Hold it for a person, or start it. A change is recorded, and counted by the guards, before it runs.

An approved proposal takes both steps again, as a program of one call.

What must stay true:

- No call is taken unless the judgement of its whole program has no fault and no denial.
- Guards, and whatever comes after the first judgement, only ever tighten a decision.
- A handler runs only inside a run's `start`, with the arguments that were verified.
- Taking a call gives exactly one result. Whatever was prepared and not kept is discarded.

A door chooses a `Judge` or a `Run`, and translates formats. It does not put these steps in an order of its own.
The coding-agent hook loads this module in a cold process, so it imports nothing heavy.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from holdgate.core._call import ToolCall
from holdgate.core._decide import NOWHERE, Decision, Permissions, Scope, Subject, Verdict, decide, tighter
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core._program import Program
from holdgate.core._result import Result, Status, add_facts, dropped, unrun
from holdgate.core._sync_async import BLOCKING, Pace
from holdgate.core._tiers import Rung

if TYPE_CHECKING:
    from holdgate.core._context import CallContext
    from holdgate.core.tools._catalog import Entry


class Known(Protocol):
    """A tool that can be judged. A coding agent's own tools are known by nothing more."""

    @property
    def subject(self) -> Subject: ...


K = TypeVar("K", bound=Known)


class JudgedCall(NamedTuple, Generic[K]):
    """One verified and decided call. `converted` is what the tool's own check made of its arguments."""

    position: int
    entry: K
    call: ToolCall
    converted: Any
    decision: Decision


class Judgement(NamedTuple, Generic[K]):
    """A valid program. None of it may be taken if anything is `denied`, which gives the reasons by position."""

    calls: list[JudgedCall[K]]
    denied: dict[int, str]

    def refusal(self) -> list[Result]:
        """The results of a program with a denial."""
        skipped = f"not run, because call {min(self.denied) + 1} is denied"
        return [
            unrun(call, Status.DENIED, self.denied[position], decision)
            if position in self.denied
            else Result(call, Status.SKIPPED, skipped, decision)
            for position, _, call, _, decision in self.calls
        ]


async def judge(by: "Judge[K]", program: Program) -> Judgement[K]:
    """Judge a whole program, with no effects. Raises `InvalidProgram` if any call has a fault."""
    verified = await by.verify(program)
    decisions = await by.decide_all([(entry.subject, call) for entry, call, _ in verified])
    calls = [JudgedCall(position, *each, decisions[position]) for position, each in enumerate(verified)]
    if by.has_guards:
        calls = await by.guard(calls)
    return Judgement(calls, {judged.position: why for judged in calls if (why := by.denial(judged))})


async def take(run: "Run", judged: JudgedCall["Entry"]) -> Result:
    """Give one call of a judged program its result: refuse it, drop it, hold it or run it."""
    if run.may_have_changed(judged):
        [now] = await run.decide_all([(judged.entry.subject, judged.call)])
        judged = run.tighten(judged, now)
    if run.has_guards:
        judged = await run.guard_again(judged)
    if judged.decision.verdict is Verdict.DENY:
        return unrun(judged.call, Status.DENIED, judged.decision.reason, judged.decision)
    ctx = await run.context(judged)
    if judged.entry.tool.premise is None and judged.decision.verdict is Verdict.APPLY and not run.looks_for_obstacles:
        return await run.start(judged, ctx, UNREAD)  # There is nothing to prepare, so nothing can stand in its way.
    try:
        reading = await judged.entry.prepare(ctx)
        if reading.decision is not None:
            judged = run.tighten(judged, reading.decision)
        if (result := await run.obstacle(judged, ctx, reading)) is not None:
            add_facts(result, reading.audit)
            return result
        if judged.decision.verdict is Verdict.PROPOSE:
            return await run.hold(judged, ctx, reading)
        return await run.start(judged, ctx, reading)
    finally:
        if ctx.prepared is not None:
            await run.pace.settle(ctx.prepared.discard)


class Judge(Generic[K]):
    """What a program is judged by: its tools' contracts, and the rules of the place where it would run."""

    pace: Pace = BLOCKING
    permissions: Permissions | None = None
    scope: Scope = NOWHERE
    rung: Rung = Rung.AUTO
    has_guards = False

    async def verify(self, program: Program) -> Sequence[tuple[K, ToolCall, Any]]:
        """Each call's tool, the call normalised, and its converted arguments. Raises `InvalidProgram`."""
        raise NotImplementedError

    async def decide_all(self, calls: Sequence[tuple[Subject, ToolCall]]) -> list[Decision]:
        return [self.decide(subject, call.args) for subject, call in calls]

    def decide(self, subject: Subject, args: Mapping[str, Any]) -> Decision:
        return decide(subject, args, self.permissions, self.scope, self.rung)

    async def guard(self, calls: list[JudgedCall[K]]) -> list[JudgedCall[K]]:
        """The calls with the guards' objections worked into their decisions."""
        return calls

    def denial(self, judged: JudgedCall[K]) -> str:
        """Why a call stops its whole program, if it does."""
        return judged.decision.reason if judged.decision.verdict is Verdict.DENY else ""


class Run(Judge["Entry"]):
    """One program on its way through the gate. A subclass says where its calls are recorded and held."""

    looks_for_obstacles = False
    """Whether even a call without a premise may meet one."""

    def may_have_changed(self, judged: JudgedCall["Entry"]) -> bool:
        """Whether a second decision could differ from the first."""
        return judged.decision.volatile

    async def guard_again(self, judged: JudgedCall["Entry"]) -> JudgedCall["Entry"]:
        return judged

    def tighten(self, judged: JudgedCall["Entry"], decision: Decision) -> JudgedCall["Entry"]:
        return judged._replace(decision=tighter(judged.decision, decision))

    async def context(self, judged: JudgedCall["Entry"]) -> "CallContext":
        raise NotImplementedError

    async def is_needed_anyway(self, judged: JudgedCall["Entry"]) -> bool:
        """Whether an earlier call that is still held could make this no-op necessary again."""
        raise NotImplementedError

    async def obstacle(self, judged: JudgedCall["Entry"], ctx: "CallContext", reading: Reading) -> Result | None:
        """The result of a call that is to end unrun, given what its preparation found."""
        if judged.decision.verdict is Verdict.DENY:
            return unrun(judged.call, Status.DENIED, judged.decision.reason, judged.decision)
        if reading.refusal:
            return unrun(judged.call, Status.FAILED, reading.refusal, judged.decision)
        if not reading.changes and not await self.is_needed_anyway(judged):
            return dropped(judged.call, judged.decision)
        return None

    async def hold(self, judged: JudgedCall["Entry"], ctx: "CallContext", reading: Reading) -> Result:
        """Keep a call for a person to decide. By default there is nowhere to keep it, so it is denied."""
        return unrun(judged.call, Status.DENIED, judged.decision.reason, judged.decision)

    async def start(self, judged: JudgedCall["Entry"], ctx: "CallContext", reading: Reading) -> Result:
        """Run the handler."""
        raise NotImplementedError
