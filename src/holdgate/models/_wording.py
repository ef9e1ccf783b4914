"""What a model is told of each call: what happened, and what to do next."""

from collections.abc import Mapping, Sequence

from holdgate.backends._mcp._results import is_from_mcp, words_of
from holdgate.core._json import to_text
from holdgate.core._result import ON_ITS_WAY, Result, Status, facts_of
from holdgate.runtime._life import SUPERSEDED

_WAIT = "Do not send it again, and do not say that it is done."

# The first words, then the advice. Between them stands the gate's reason.
_WORDS: Mapping[Status, tuple[str, str]] = {
    Status.FAILED: ("Failed", "Deal with the cause before you try it again."),
    Status.INVALID: ("Invalid, so no call of this turn was run", "Mend this, then send all the calls again."),
    Status.DENIED: ("Denied, and not run", "Do not send it again or seek another way to do it; tell the user."),
    Status.SKIPPED: ("Skipped", "Nothing is wrong with this call; send it again if it is still needed."),
    Status.DROPPED: ("Dropped, since it is already so", "Treat it as done, and do not send it again."),
    Status.HELD: ("Held for a person's approval, and not run yet", _WAIT),
    Status.APPROVED: ("Approved, and not run yet", _WAIT),
    Status.RUNNING: ("Still running", _WAIT),
    Status.REJECTED: ("Rejected, and not run", "Do not send it again or seek another way to do it."),
    Status.REDIRECTED: ("Redirected, and not run", "Do what the person asks for instead."),
    Status.EXPIRED: ("Expired before anyone decided, and not run", "Ask the user before you send it again."),
    Status.STALE: ("Stale, and not run", "Look at the present state, and send it again only if it is still right."),
    Status.IN_DOUBT: ("In doubt: it may have taken effect", "Never send it again; a person must find out."),
}
_SUPERSEDED = ("Withdrawn, and not run", "Send it again if the user still wants it.")


def tell(result: Result, others: Sequence[Result] = ()) -> str:
    """One call's result in words, with secrets masked. `others` are the results of its whole program."""
    shown = result.to_dict()
    output = words_of(shown["output"]) if is_from_mcp(result) else output_text(shown["output"])
    if result.status is Status.APPLIED:
        return sendable("\n\n".join(filter(None, [output or "Done.", headers_note(result), approval_note(result)])))
    opening, advice = _SUPERSEDED if SUPERSEDED in facts_of(result) else _WORDS[result.status]
    if result.proposal_id and (result.status in ON_ITS_WAY or result.status is Status.IN_DOUBT):
        opening += f" (proposal {result.proposal_id})"
    if result.status is Status.SKIPPED and any(other.status in ON_ITS_WAY for other in others):
        advice = "Send it again once that call is decided."
    said = ": ".join(filter(None, [opening, shown["error"] or shown["reason"]]))
    parts = [
        f"{said}{'' if said.endswith(('.', '?', '!')) else '.'} {advice}",
        "" if said.endswith(f": {output}") else output,
        headers_note(result),
    ]
    if result.status is Status.FAILED:
        parts.append(approval_note(result))
    return sendable("\n\n".join(filter(None, parts)))


def output_text(output: object) -> str:
    return "" if output is None else output if isinstance(output, str) else to_text(output)


def headers_note(result: Result) -> str:
    """The headers of an HTTP answer that the next request may depend on, such as the link to the next page."""
    headers = facts_of(result).get("http_headers", {})
    return (
        "\n".join(["Headers of the answer:", *(f"{name}: {text}" for name, text in headers.items())]) if headers else ""
    )


def approval_note(result: Result) -> str:
    """For a call that ran after an approval: who gave it, and what they edited. Untold, a model repeats its own."""
    if not result.proposal_id:
        return ""
    return f"(This call was {result.to_dict()['reason']}. Do not send it again.)"


def sendable(text: str) -> str:
    """Text that can be encoded: half of a surrogate pair would make the whole request fail."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
