"""The one dispatcher: running a handler, and turning whatever it does into a result."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Generator
from time import perf_counter
from types import CoroutineType
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision
from holdgate.core._errors import describe
from holdgate.core._json import plain
from holdgate.core._result import Report, Result, Status, add_facts, add_note, note_duration
from holdgate.core._sync_async import Pace
from holdgate.core._tiers import Tier
from holdgate.core.tools._tool import Tool, traits_of

_AS_THEY_ARE = frozenset({str, bool, type(None)})
_COMPLETE = _AS_THEY_ARE | {int, float, dict, list, Report}


async def dispatch(tool: Tool, ctx: CallContext) -> Result:
    """Run a verified, decided call. Whatever its handler does, short of interrupting the process, is a result."""
    handler: Any = tool.handler
    pace, call, started = ctx.pace, ctx.call, perf_counter()
    try:
        if pace.inline or traits_of(tool).is_async:
            value = handler(ctx, call)
        else:
            value = await pace.run_handler(handler, ctx, call)
        if type(value) is CoroutineType and not pace.inline:
            value = await value
        if type(value) not in _COMPLETE:
            value = await _completed(pace, value)
    except (Exception, SystemExit) as error:
        raised: BaseException = error
    else:
        return _result(call, ctx.decision, value, started)
    return _result(call, ctx.decision, _failure(raised, (ctx.decision or tool).tier), started)


def _failure(error: BaseException, tier: Tier) -> Report:
    from holdgate.core.tools._doubt import leaves_doubt

    if tier is Tier.READ_ONLY or not leaves_doubt(error, sys.exception()):
        return Report(error=describe(error))
    why = f"it started, and nobody knows whether it took effect: {describe(error)}"
    return Report(error=describe(error), status=Status.IN_DOUBT, reason=why)


async def _completed(pace: Pace, value: Any) -> Any:
    """Run a coroutine or generator that a handler returned to its end. Its work and failure are the call's."""
    if isinstance(value, Awaitable):
        value = await pace.wait(value)
    if isinstance(value, AsyncGenerator):
        return await pace.wait(_listed(value))
    return await pace.run_handler(lambda: list(value)) if isinstance(value, Generator) else value


async def _listed(items: AsyncGenerator[Any]) -> list[Any]:
    return [item async for item in items]


def _result(call: ToolCall, decision: Decision | None, value: Any, started: float) -> Result:
    result = Result(call, Status.APPLIED, "" if decision is None else decision.reason, decision)
    if type(value) in _AS_THEY_ARE:
        result.output = result.value = value
    else:
        try:
            _add_output(result, value)
        except Exception as error:
            result.status, result.error = Status.FAILED, describe(error)
    note_duration(result, perf_counter() - started)
    return result


def _add_output(result: Result, value: Any) -> None:
    if type(value) is Report:
        result.status = Status(value.status or (Status.APPLIED if value.error is None else Status.FAILED))
        result.error, result.proposal_id = value.error, value.proposal_id
        add_facts(result, plain(value.audit))
        result.reason = value.reason or result.reason
        value = value.output
    lost: list[str] = []
    result.value = value
    try:
        result.output = plain(value, lost)
    except Exception as error:
        lost.append(f"a value that cannot be read ({describe(error)})")
    if lost:
        # The effect has happened, so calling this a failure would invite a second one.
        add_note(result, f"the handler returned {lost[0]}, which JSON cannot hold, so the output shows it as text")
