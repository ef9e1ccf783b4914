"""The one dispatcher: running a handler, and turning whatever it does into a result."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Generator
from time import perf_counter
from typing import Any

from holdgate.core._context import CallContext
from holdgate.core._errors import describe
from holdgate.core._json import plain
from holdgate.core._result import Report, Result, Status, add_facts, add_note, note_duration
from holdgate.core._tiers import Tier
from holdgate.core.tools._tool import Tool, traits_of


async def dispatch(tool: Tool, ctx: CallContext) -> Result:
    """Run a verified, decided call. Whatever its handler does, short of interrupting the process, is a result."""
    handler: Any = tool.handler
    pace, decision, started, earlier = ctx.pace, ctx.decision, perf_counter(), sys.exception()
    try:
        if pace.inline or traits_of(tool).is_async:
            value = handler(ctx, ctx.call)
        else:
            value = await pace.run_handler(handler, ctx, ctx.call)
        # A coroutine or generator runs to its end here, since its work and its failure are the call's.
        if isinstance(value, Awaitable):
            value = await pace.wait(value)
        if isinstance(value, AsyncGenerator):
            value = await pace.wait(_listed(value))
        elif isinstance(value, Generator):
            value = await pace.run_handler(lambda: list(value))
    except (Exception, SystemExit) as error:
        from holdgate.core.tools._doubt import leaves_doubt

        value = Report(error=describe(error))
        if (decision or tool).tier is not Tier.READ_ONLY and leaves_doubt(error, earlier):
            why = f"it started, and nobody knows whether it took effect: {value.error}"
            value = value._replace(status=Status.IN_DOUBT, reason=why)
    result = Result(ctx.call, Status.APPLIED, decision.reason if decision else "", decision)
    try:
        _add_output(result, value)
    except Exception as error:
        result.status, result.error = Status.FAILED, describe(error)
    note_duration(result, perf_counter() - started)
    return result


async def _listed(items: AsyncGenerator[Any]) -> list[Any]:
    return [item async for item in items]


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
