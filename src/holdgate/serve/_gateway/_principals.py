"""For whom a call at the gateway is made, and in which thread.

That is the holder of its token. Only a delegate, whose one token serves many people, names them in each call.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from mcp import MCPError, types

from holdgate.serve._gateway._clients import RequestContext

THREAD = "mcp"
"""MCP does not say which conversation a call is from, so by default all the calls of one principal share a thread."""
PRINCIPAL_KEY, THREAD_KEY = "holdgate/principal", "holdgate/thread"

_LONGEST_NAME = 200


class Party(NamedTuple):
    principal: str | None
    thread: str


def party_of(ctx: RequestContext, holder: str | None, delegates: Collection[str]) -> Party:
    """Whom a call is for, given the name of its token. Raises `MCPError` if it names someone and may not, or must."""
    principal, thread = named_in(ctx)
    if holder not in delegates:
        if (principal, thread) != (None, None):
            why = f"only a token that the gateway's --delegate names may send {PRINCIPAL_KEY} or {THREAD_KEY}"
            raise MCPError(types.INVALID_PARAMS, f"{why}; nothing ran")
        return Party(holder, THREAD if holder is None else f"{THREAD}:{holder}")
    # The thread starts with its principal, and no principal's name reaches into another's threads.
    own = f"{THREAD}:{_checked(PRINCIPAL_KEY, principal).replace('%', '%25').replace('/', '%2F')}"
    return Party(principal, own if thread is None else f"{own}/{_checked(THREAD_KEY, thread)}")


def named_in(ctx: RequestContext) -> list[Any]:
    """The principal and the thread in a request's `_meta`, unchecked."""
    meta = (ctx.params or {}).get("_meta") or {}
    return [meta.get(PRINCIPAL_KEY), meta.get(THREAD_KEY)]


def _checked(key: str, name: Any) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        what = f"a printable string of 1 to {_LONGEST_NAME} characters"
        raise MCPError(types.INVALID_PARAMS, f"a delegate's call needs {key} in its _meta, as {what}; nothing ran")
    return name
