"""Whether the contract and the state that an approver saw are still those of a gate's tool."""

from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._prepared import Reading
from holdgate.core.tools._tool import Tool, effect_of
from holdgate.ledger._records import Record
from holdgate.runtime._contracts import has_contract_of
from holdgate.runtime._session import GateContext


async def has_state_changed(tool: Tool, ctx: GateContext, record: Record, reading: Reading) -> bool:
    request = record.request
    # An edit may have waited for further approvers, who were shown its own reading.
    if reading.known and reading.before != request.get("edited", {}).get("reading", {}).get("before", reading.before):
        return True
    if not (ctx.reviewed and reading.known and "reading" in request and (effect := effect_of(tool))):
        return False
    seen, present = request["reading"]["before"], reading.before
    if "asked" in request:
        # The approver saw the state as the model's call reads it.
        asked = await ctx.session.context(ctx.pace, ToolCall(tool.name, request["asked"]), record.id, ctx.decision)
        try:
            present = await effect.observe(asked)
        except Exception:
            present = seen
    if present == seen:
        return False
    program = await ctx.pace.block(ctx.session.setup.ledger.program, record.run_id) if record.position else []
    earlier = [other for other in program if other.proposal and other.position < record.position]
    return not _explained(seen, present, effect.target(ctx.call), earlier)


def contract_change(tool: Tool, record: Record) -> str:
    if not has_contract_of(tool, record):
        return f"the contract of {tool.name} has changed since it was proposed; ask again"
    return ""


def is_about_what_was_shown(tool: Tool, record: Record) -> bool:
    """False where an edit has turned the call to another object, whose state the approver was not shown."""
    if "asked" not in record.request or (effect := effect_of(tool)) is None:
        return True
    return effect.target(record.call) == effect.target(ToolCall(tool.name, record.request["asked"]))


def _explained(seen: Any, present: Any, target: dict[str, Any], earlier: list[Record]) -> bool:
    """Whether earlier proposals for the same object left the state as it is now. The approver saw those too."""
    expected = seen
    for other in earlier:
        args = other.request["args"]
        if "observed" in other.ending and all(args.get(name, value) == value for name, value in target.items()):
            observed = other.ending["observed"]
            if observed == present:
                expected = observed
            elif isinstance(observed, dict) and isinstance(expected, dict):
                expected = {key: observed.get(key, value) for key, value in expected.items()}
    return bool(expected == present)
