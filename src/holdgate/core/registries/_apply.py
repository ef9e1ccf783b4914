"""Running calls with no ledger, for those who keep their own approvals."""

from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Verdict
from holdgate.core._errors import InvalidProgram
from holdgate.core._ids import new_id, with_id
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core._prepared import Reading
from holdgate.core._program import Program, as_program
from holdgate.core._result import Result, Status, refuse_invalid
from holdgate.core._steps import JudgedCall, Run, judge, take
from holdgate.core._sync_async import Pace
from holdgate.core.registries._plan import PlainJudge, Plan
from holdgate.core.tools._catalog import Catalog, Entry
from holdgate.core.tools._tool import could_undo, traits_of
from holdgate.core.verification._verify import verify_program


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
