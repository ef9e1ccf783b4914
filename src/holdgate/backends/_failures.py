"""The one table that says whether a call which went wrong has `failed` or is `in_doubt`.

A change has failed only if the answer proves that the backend did not act. Every other answer leaves it in doubt,
codes that nobody has defined included. A read has no effect to doubt, so it always fails.
"""

import re

from holdgate.core._result import Report, Status

_HTTP_REFUSALS = frozenset(
    {
        # The request belongs elsewhere. 302 and 303 are absent, since they may lead to the result of a change.
        *(300, 301, 305, 307, 308),
        *range(400, 499),  # The request is at fault. 499 is a proxy's word for a connection that it lost.
        *(501, 503, 505, 510, 511),  # The server does not take such a request, or takes none now.
        *(521, 523, 525, 526, 530),  # Cloudflare could not connect. With 520, 522 and 524 it may have.
    }
)
_RPC_REFUSALS = frozenset(
    {
        -32600,  # The message is no valid request.
        -32601,  # There is no such method.
        -32602,  # There is no such tool, or its arguments are wrong.
        -32020,  # The HTTP headers do not match the message.
        -32021,  # The client lacks a capability that the call needs.
        -32022,  # The server does not speak this revision.
        -32042,  # The user must first visit a URL.
    }
)
# The words of the Python SDK and of FastMCP for an exception that no tool meant to raise.
_CRASH = re.compile(r"(Error executing tool \S+: )*Error executing tool [^\s:]+\Z|Error calling tool '[^']+'(:|\Z)")
# The words of the SDKs for a call that never reached its tool.
_NOT_STARTED = re.compile(
    r"(MCP error -32602: )?"
    r"(Input validation error|Invalid arguments for tool|Unknown tool|Tool \S+ (not found|disabled))"
)


def is_refusal(*, http_status: int | None = None, rpc_code: int | None = None) -> bool:
    """Whether an HTTP status or a JSON-RPC error code proves that a request had no effect."""
    return http_status in _HTTP_REFUSALS or rpc_code in _RPC_REFUSALS


def is_tools_refusal(error: str, *, trusted: bool, modern: bool) -> bool:
    """Whether the text of an MCP result with `isError` proves that the tool had no effect.

    Most SDKs report a crash just as they do a refusal. A `trusted` server does not, nor does the Python SDK since it
    has spoken the `modern` revisions.
    """
    if _CRASH.match(error):
        return False
    return trusted or bool(_NOT_STARTED.match(error)) or (modern and error.startswith("Error executing tool "))


def in_doubt(report: Report) -> Report:
    """The report of a change that went wrong without being refused."""
    return report._replace(error=f"nobody knows whether the call took effect: {report.error}", status=Status.IN_DOUBT)
