"""Judging and running a program with no gate, for those who keep their own approvals."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import InvalidProgram, WiringError
from holdgate.core._ids import new_id, with_id
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core._prepared import Reading
from holdgate.core._program import Program, ProgramLike, as_program
from holdgate.core._result import Result, Status, add_note, refuse_invalid
from holdgate.core._steps import Judge, JudgedCall, Judgement, Run, judge, take
from holdgate.core._sync_async import Pace, finish
from holdgate.core._tiers import Rung
from holdgate.core.contracts._capability import Capability
from holdgate.core.contracts._secrets import find_secrets, masked
from holdgate.core.tools._catalog import Catalog, Entry, catalog_of
from holdgate.core.tools._dispatch import dispatch
from holdgate.core.tools._tool import Tool, approved_schema, could_undo, traits_of
from holdgate.core.verification._verify import Verified, verify_program


class Plan(NamedTuple):
    """A verified program, split by verdict. `decisions` pairs every call with its `Decision`, in program order."""

    apply: tuple[ToolCall, ...] = ()
    propose: tuple[ToolCall, ...] = ()
    deny: tuple[ToolCall, ...] = ()
    decisions: tuple[tuple[ToolCall, Decision], ...] = ()
    masked: tuple[ToolCall, ...] = ()
    """The calls as they may be shown: in program order, with secret arguments masked."""

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why each call goes where it does, in program order."""
        return tuple(decision.reason for _, decision in self.decisions)

    def to_dict(self) -> dict[str, Any]:
        pairs = zip(self.masked, self.decisions, strict=False)
        return {"calls": [{"call": call.to_dict(), **decision.to_dict()} for call, (_, decision) in pairs]}


class PlainJudge(Judge[Entry]):
    """Judges by contracts and tiers alone, unless it is given more."""

    def __init__(self, catalog: Catalog, limits: Limits = DEFAULT_LIMITS) -> None:
        self.catalog, self.limits = catalog, limits

    async def verify(self, program: Program) -> Sequence[Verified]:
        return verify_program(self.catalog, program, self.limits)


def plan_of(judgement: Judgement[Entry]) -> Plan:
    pairs, shown = [], []
    for _, (tool, _), call, _, decision in judgement.calls:
        secrets = find_secrets(approved_schema(tool), call.args)
        pairs.append((call, decision))
        shown.append(ToolCall(call.name, masked(call.args, secrets), call.id) if secrets else call)
    apply, propose, deny = (tuple(call for call, made in pairs if made.verdict is verdict) for verdict in Verdict)
    return Plan(apply, propose, deny, tuple(pairs), tuple(shown))


def gate_program(
    caps: Iterable[Capability | Tool], program: ProgramLike, rung: Rung = Rung.AUTO, *, limits: Limits = DEFAULT_LIMITS
) -> Plan:
    """Verify a whole program and split it by tier. Raises `InvalidProgram` if any call has a fault."""
    if rung not in tuple(Rung):
        raise WiringError(f"{rung!r} is not a rung; choose one of {', '.join(Rung)}")
    by = PlainJudge(catalog_of(caps), limits)
    by.rung = rung
    return plan_of(finish(judge(by, as_program(program, limits))))


class _PlanRun(PlainJudge, Run):
    """The calls of `plan.apply`. With nobody to ask, any that may not simply run is denied."""

    def __init__(self, pace: Pace, catalog: Catalog, state: Any, plan: Plan, limits: Limits) -> None:
        super().__init__(catalog, limits)
        self.pace, self.state, self.plan = pace, state, plan

    def denial(self, judged: JudgedCall[Entry]) -> str:
        if traits_of(judged.entry.tool).uses_thread:
            return f"{judged.call.name} needs a policy; run it through a Gate"
        return "" if judged.decision.verdict is Verdict.APPLY else judged.decision.reason

    async def context(self, judged: JudgedCall[Entry]) -> CallContext:
        ctx = CallContext(self.state, judged.call, new_id())
        ctx.converted, ctx.decision, ctx.pace = judged.converted, judged.decision, self.pace
        return ctx

    async def is_needed_anyway(self, judged: JudgedCall[Entry]) -> bool:
        """Whether a proposal before this call could make it necessary again.

        If the plan has no order, all proposals count.
        """
        plan, held = self.plan, self.plan.propose
        applied = [at for at, (_, made) in enumerate(plan.decisions) if made.verdict is Verdict.APPLY]
        if len(applied) == len(plan.apply):
            before = plan.decisions[: applied[judged.position]]
            held = tuple(call for call, made in before if made.verdict is Verdict.PROPOSE)
        earlier = [(entry.tool if (entry := self.catalog.find(call.name)) else None, call) for call in held]
        return could_undo(earlier, judged.entry.tool, judged.call)

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        return add_note(await dispatch(judged.entry.tool, ctx), reading.note)


async def apply_plan(pace: Pace, catalog: Catalog, state: Any, plan: Plan, limits: Limits) -> list[Result]:
    """Judge `plan.apply` afresh, so that a hand-built plan gains nothing, then run it."""
    run, program = _PlanRun(pace, catalog, state, plan, limits), as_program(plan.apply, limits)
    try:
        judgement = await judge(run, program)
    except InvalidProgram as error:
        return refuse_invalid(program, error.problems)
    if judgement.denied:
        return judgement.refusal()
    if plan.deny:
        skipped = f"not run, because {plan.deny[0].name} is denied"
        return [Result(judged.call, Status.SKIPPED, skipped) for judged in judgement.calls]
    return [await take(run, judged._replace(call=with_id(judged.call))) for judged in judgement.calls]


async def try_premise(pace: Pace, catalog: Catalog, state: Any, call: ToolCall) -> Reading:
    """What a call's premise finds in a state. Nothing runs. Raises `InvalidProgram` if the call has a fault."""
    [(entry, call, _)] = verify_program(catalog, Program([call]), DEFAULT_LIMITS)
    ctx = CallContext(state, call)
    ctx.pace = pace
    try:
        return await entry.prepare(ctx)
    finally:
        if ctx.prepared is not None:
            await pace.settle(ctx.prepared.discard)
