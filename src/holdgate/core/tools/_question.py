"""What the approver of a call is asked."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from holdgate.core._context import CallContext
from holdgate.core._json import to_text
from holdgate.core._text import shorten
from holdgate.core.contracts._secrets import find_secrets, masked
from holdgate.core.tools._tool import Tool, approved_schema, takes

_LONGEST_TEXT, _LONGEST_VALUE, _LONGEST_DETAILS = 200, 1000, 4000


async def word_question(tool: Tool, ctx: CallContext) -> str:
    """The tool's own wording. One that fails gives way to the generated kind, so no question is lost."""
    call, worded = ctx.call, tool.ask
    try:
        if callable(tool.ask):
            worded = await own_wording(tool.ask, ctx)
    except Exception:
        worded = None
    if isinstance(worded, str) and worded.strip():
        return worded
    summary = shorten(tool.description.strip().splitlines()[0].split(". ")[0].rstrip(".?"), 120)
    return generated_question(summary, masked(call.args, find_secrets(approved_schema(tool), call.args)))


async def own_wording(ask: Callable[..., Any], ctx: CallContext) -> Any:
    return await ctx.pace.call(ask, *([ctx.call] if takes(ask, 1) else [ctx, ctx.call]))


def generated_question(summary: str, args: Mapping[str, Any]) -> str:
    """A question made from the call's arguments.

    As a rule only long prose is cut, since an id, an amount or the last item of a list may be what matters.
    """
    shown = (f"{name}: {shorten(to_text(_without_prose(value)), _LONGEST_VALUE)}" for name, value in args.items())
    details = shorten(", ".join(shown), _LONGEST_DETAILS)
    return f"{summary} ({details})?" if details else f"{summary}?"


def _without_prose(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_prose(item) for key, item in islice(value.items(), _LONGEST_VALUE)}
    if isinstance(value, list):
        return [_without_prose(item) for item in value[:_LONGEST_VALUE]]
    return shorten(value, _LONGEST_TEXT) if isinstance(value, str) else value
