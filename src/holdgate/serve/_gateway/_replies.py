"""A call's result, as the model behind an MCP client is told it."""

import re
from typing import Any

from mcp import MCPError, types

from holdgate.backends._mcp._callers import Peer
from holdgate.backends._mcp._results import ERROR_FACT, is_from_mcp
from holdgate.core._result import SUCCESSES, Result, Status, facts_of
from holdgate.models._messages import json_ready
from holdgate.models._wording import headers_note, output_text, sendable

HELD_TEXT_FIELDS = ("tool", "ticket", "reason")
FIELD = re.compile(r"\{(\w+)\}")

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


def reply(result: Result, *notes: str, held_text: str | None, hides_text: bool) -> dict[str, Any]:
    """Word a result for the client, with any `notes` after it. An upstream's own result is passed on as it is.

    Whatever has not happened is an error, a ticket too: no model takes it for success, and no client looks in it for
    the tool's structured output.
    """
    status = result.status
    answer = dict(result.output) if is_from_mcp(result) else _own_answer(result, held_text)
    if status is Status.IN_DOUBT and is_from_mcp(result):
        notes = (*notes, _WORDS[status].format(reason="the tool may have taken effect before this error"))
    answer["isError"] = status not in SUCCESSES
    if headers := headers_note(result):
        notes = (headers, *notes)
    if notes:
        answer["content"] = [*answer["content"], *map(_text, notes)]
        if hides_text and "structuredContent" in answer:
            answer["structuredContent"] = {"result": answer["structuredContent"], "notes": [*map(sendable, notes)]}
    if status is not Status.APPLIED or result.proposal_id:
        ticket = {"holdgate/ticket": result.proposal_id} if result.proposal_id else {}
        answer["_meta"] = {**answer.get("_meta", {}), "holdgate/status": status.value, **ticket}
    return answer


def raise_if_for_the_client(result: Result, client: Peer) -> None:
    """Pass on an upstream's error as an error, where the client can mend its cause and call again."""
    if (error := facts_of(result).get(ERROR_FACT)) is None:
        return
    if error["code"] == types.URL_ELICITATION_REQUIRED:
        understood = client.handshake and "url" in client.offers.get("elicitation", ())
    else:
        understood = not client.handshake
    if understood:
        raise MCPError(error["code"], result.to_dict()["error"], error["data"])


def refusal(text: str) -> dict[str, Any]:
    return {"content": [_text(text)], "isError": True}


def _own_answer(result: Result, held_text: str | None) -> dict[str, Any]:
    shown = result.to_dict()
    output, reason = shown["output"], shown["error"] or shown["reason"]
    said = output_text(output)
    if result.status is Status.APPLIED and said.strip():
        structured = {"structuredContent": json_ready(output)} if isinstance(output, dict) else {}
        return {"content": [_text(said)], **structured}
    if result.status is Status.HELD and held_text is not None:
        values = dict(zip(HELD_TEXT_FIELDS, (result.call.name, result.proposal_id, reason), strict=True))
        return {"content": [_text(FIELD.sub(lambda found: str(values[found[1]]), held_text))]}
    words = _WORDS.get(result.status, "Not run: the call is {status} ({reason}).")
    texts = [words.format(tool=result.call.name, id=result.proposal_id, reason=reason, status=result.status)]
    if result.status is Status.FAILED and said[:200] not in reason:
        texts.append(said)
    return {"content": list(map(_text, texts))}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": sendable(text)}
