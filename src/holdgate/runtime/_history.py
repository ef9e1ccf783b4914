"""A gate's earlier calls, as a guard's function or a handler may ask for them."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._context import Context, EarlierCall
from holdgate.core._decide import Scope
from holdgate.core._errors import WiringError
from holdgate.core.tools._catalog import catalog_of
from holdgate.guards._durations import Time, to_seconds
from holdgate.guards._guarded_call import MissingInput, argument, comparable
from holdgate.guards._matching import Matcher
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import label, root_of
from holdgate.runtime._setup import Setup


def earlier_calls(
    setup: Setup,
    scope: Scope,
    ctx: Context[Any],
    assumed: Sequence[ToolCall],
    tool: str | Iterable[str] | None,
    since: Time | None,
    key: str | None,
) -> list[EarlierCall]:
    """`Context.history`. The `assumed` calls of the same program come last."""
    if key not in (None, "thread", "principal") and not str(key).startswith("args."):
        raise WiringError(f'key is {key!r}; give "thread", "principal" or "args.NAME"')
    thread, principal = root_of(ctx.thread), label(ctx.principal)
    if (key == "thread" and thread is None) or (key == "principal" and principal is None):
        raise MissingInput(f"the call has no {key}, so its history cannot be found; run it with {key}= or --{key}")
    catalog, matcher = catalog_of(setup.tools), None if tool is None else Matcher(tool)
    records = setup.ledger.history(
        setup.name,
        [entry.tool.name for entry in catalog.entries if matcher.reaches(entry.subject)] if matcher else None,
        None if since is None else time.time() - to_seconds(since, "since"),
        thread if key == "thread" else None,
        principal if key == "principal" else None,
    )
    calls = [_recorded(record) for record in records if record.id != ctx.idempotency_key]
    for call in assumed:
        calls.append(earlier := EarlierCall(call.name, call.args, call.id))
        earlier.thread, earlier.principal = ctx.thread, principal

    def is_wanted(call: EarlierCall) -> bool:
        if matcher and not ((entry := catalog.find(call.name)) and matcher.matches(entry.subject, call.args, scope)):
            return False
        if key is None or not key.startswith("args."):
            return key != "thread" or root_of(call.thread) == thread
        name = key.removeprefix("args.")
        return comparable(argument(call.args, name)) == comparable(argument(ctx.call.args, name))

    return list(filter(is_wanted, calls))


def _recorded(record: Record) -> EarlierCall:
    call = EarlierCall(record.tool, record.request["args"], record.request.get("call_id"))
    call.status, call.output = record.status, record.ending.get("output")
    call.thread, call.principal = record.thread, record.principal
    return call
