"""A whole program, from what a model sent to its outcome."""

from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, LedgerError, StateMissing
from holdgate.core._ids import new_call_id, with_id
from holdgate.core._program import Program, as_program
from holdgate.core._result import Outcome, Result, Status, refuse_invalid, unrun
from holdgate.core._steps import Judgement, judge
from holdgate.core.registries._plan import Plan, plan_of
from holdgate.core.tools._catalog import Entry
from holdgate.runtime.run._keys import RunKey
from holdgate.runtime.run._run import GateRun, TakenOver


async def check_program(run: GateRun, source: object) -> Plan:
    return plan_of(await judge(run, as_program(source, run.setup.limits)))


async def run_program(run: GateRun, source: object, key: str | None = None, *, ordered: bool = False) -> Outcome:
    """Judge a program and take its calls. Nothing that a model sends makes this raise."""
    program = _with_ids(as_program(source, run.setup.limits))
    try:
        if key is None:
            return Outcome(run.id, await _take_all(run, await judge(run, program), ordered), program)
        outcome = await _run_once(run, program, RunKey(run, key, program), ordered)
    except InvalidProgram as error:
        return Outcome(run.id, run.untaken(refuse_invalid(program, error.problems)), program, error.problems)
    except (LedgerError, StateMissing) as error:
        failed = [unrun(call, Status.FAILED, f"not run: {error}") for call in program]
        return Outcome(run.id, run.untaken(failed), program)
    for result in outcome.results:  # A repeat may have been answered with calls that have no record.
        run.masked(result)
    return outcome


async def run_one(run: GateRun, name: str, args: Any) -> Result:
    """A program of one call. If that only read, there is no run to speak of."""
    [result] = (await run_program(run, ToolCall(name, args, new_call_id()))).results
    if run.only_read(result):
        result.run_id = None
    return result


async def _run_once(run: GateRun, program: Program, key: RunKey, ordered: bool) -> Outcome:
    if first := await run.pace.block(key.replay):
        return first
    run.has_key = True
    judgement = await judge(run, program)
    if judgement.denied:
        return Outcome(run.id, await run.refuse(judgement), program)
    calls = [judged.call for judged in judgement.calls]
    if first := await run.pace.claim(lambda: key.claim(calls), lambda first: None if first else key.release()):
        return first
    run.keyed, is_ours = True, True
    try:
        return Outcome(run.id, await _take_all(run, judgement, ordered), program)
    except TakenOver:
        is_ours = False
        return await run.pace.block(key.present_outcome)
    finally:
        await run.pace.settle(key.release, ended=is_ours)


async def _take_all(run: GateRun, judgement: Judgement[Entry], ordered: bool) -> list[Result]:
    if judgement.denied:
        return await run.refuse(judgement)
    if run.catalog.uses_thread and run.session.given_cwd:
        await run.pace.block(run.session.move, run.session.scope.cwd)
    return await run.take_all(judgement.calls, ordered=ordered)


def _with_ids(program: Program) -> Program:
    if all(call.id for call in program.calls):
        return program
    calls = map(with_id, program.calls)
    return Program(calls, faults=program.faults, provider=program.provider, wire_names=program.wire_names)
