"""A call's result, as the model behind an MCP client is told it."""

from typing import Any

from holdgate.backends._results import is_from_mcp
from holdgate.core._result import SUCCESSES, Result, Status
from holdgate.models._reply import json_ready
from holdgate.models._wording import output_text, sendable

_REDEEM = 'call holdgate_status with {{"ticket": "{id}"}} for the outcome.'
_WORDS = {
    Status.HELD: "Not run yet: {tool} is held for a person's approval ({reason}). Its ticket is {id}. Tell the user, "
    "who finds it with `holdgate pending` or in the holdgate inbox. Only they may decide. Do not try another way "
    f"to the same effect. Go on with other work, and {_REDEEM}",
    Status.APPROVED: f"Not run yet: {{tool}} is approved, and waits its turn. Its ticket is {{id}}. Later, {_REDEEM}",
    Status.RUNNING: f"Not finished yet: {{tool}} is approved, and running. Its ticket is {{id}}. Later, {_REDEEM}",
    Status.INVALID: "Not run: the call is invalid. Mend it, and call again.\n{reason}",
    Status.DENIED: "Not run: {tool} is denied ({reason}). Do not try another way to the same effect.",
    Status.REJECTED: "Not run: {tool} was {reason}. Do not ask for it again.",
    Status.DROPPED: "Nothing to do: {reason}.",
    Status.FAILED: "{reason}",
    Status.APPLIED: "Done.",
    Status.IN_DOUBT: "In doubt: {reason}. Do not repeat the call. Tell the user, who finds it with `holdgate pending`.",
}


def reply(result: Result, *notes: str) -> dict[str, Any]:
    """An upstream's own result is passed on as it is, with any `notes` after it.

    Whatever has not happened is an error, a ticket too: no model takes it for success, and no client looks in it for
    the tool's structured output.
    """
    status = result.status
    answer = dict(result.output) if is_from_mcp(result) else _own_answer(result)
    answer["isError"] = status not in SUCCESSES
    if notes:
        answer["content"] = [*answer["content"], *map(_text, notes)]
    if status is not Status.APPLIED or result.proposal_id:
        ticket = {"holdgate/ticket": result.proposal_id} if result.proposal_id else {}
        answer["_meta"] = {**answer.get("_meta", {}), "holdgate/status": status.value, **ticket}
    return answer


def refusal(text: str) -> dict[str, Any]:
    return {"content": [_text(text)], "isError": True}


def _own_answer(result: Result) -> dict[str, Any]:
    shown = result.to_dict()
    output, reason = shown["output"], shown["error"] or shown["reason"]
    said = output_text(output)
    if result.status is Status.APPLIED and said.strip():
        structured = {"structuredContent": json_ready(output)} if isinstance(output, dict) else {}
        return {"content": [_text(said)], **structured}
    words = _WORDS.get(result.status, "Not run: the call is {status} ({reason}).")
    texts = [words.format(tool=result.call.name, id=result.proposal_id, reason=reason, status=result.status)]
    if result.status is Status.FAILED and said[:200] not in reason:
        texts.append(said)
    return {"content": list(map(_text, texts))}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": sendable(text)}
