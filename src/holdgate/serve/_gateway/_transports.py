"""Serving a gateway on stdio or over HTTP."""

import json
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcp import types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import ASGIApp, Receive, Scope, Send

from holdgate.backends._mcp._event_loop import home, submit
from holdgate.backends._mcp._line_pipe import LinePipe
from holdgate.runtime._gate import setup_of
from holdgate.serve._access import CALLER, CheckSite, RequireToken
from holdgate.serve._gateway._clients import Client
from holdgate.serve._gateway._server import Gateway
from holdgate.serve._listener import Listener, stop_signals
from holdgate.serve._tokens import Tokens

_WAIT_FOR_A_CLIENT = 1.0


@contextmanager
def claimed_stdio() -> Iterator[LinePipe]:
    """Take stdin and stdout for the protocol. Whatever tools and their children print goes to stderr meanwhile."""
    sys.stdout.flush()
    reading, writing = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    # A client that is slow to read must not stall the loop. A terminal, which others share, is left as it is.
    mode = os.fstat(writing).st_mode
    own = (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)) and not os.path.sameopenfile(writing, 2)
    os.set_blocking(writing, not own)
    try:
        yield LinePipe(reading, writing)
    finally:
        sys.stdout.flush()
        os.set_blocking(writing, True)
        for copy, number in ((reading, 0), (writing, 1)):
            os.dup2(copy, number)
            os.close(copy)


def first_client(pipe: LinePipe) -> Client | None:
    """The client, if its first message comes at once. Upstreams can then be told what it offers as they start."""
    with suppress(ValueError, RecursionError):
        return Client.opening_with(json.loads(pipe.peek(_WAIT_FOR_A_CLIENT)))
    return None


def serve_stdio(gateway: Gateway, pipe: LinePipe) -> None:
    """Serve until stdin ends, or a signal comes. It shares the upstreams' loop, so a call changes no thread."""

    async def serve() -> None:
        stdin: Any = _requests(pipe, _largest_request(gateway))
        stdout: Any = pipe
        async with stdio_server(stdin, stdout) as (read, write):
            await gateway.server.run(read, write, gateway.server.create_initialization_options())

    for number in stop_signals():
        signal.signal(number, lambda *_: home().call_soon_threadsafe(pipe.end))
    submit(serve()).result()


def serve_http(gateway: Gateway, listener: Listener, tokens: Tokens, hosts: Iterable[str]) -> None:
    """Serve at `/mcp` until a signal comes."""
    checked_here = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    largest = _largest_request(gateway)
    app = gateway.server.streamable_http_app(transport_security=checked_here, max_request_body_size=largest)
    listener.serve(CheckSite(RequireToken(_owning_sessions(app), tokens), [listener.host, *hosts]), grace=2)


def _owning_sessions(app: ASGIApp) -> ASGIApp:
    """Name the token's holder as the SDK expects, so that it keeps each session to the one who opened it."""

    async def named(scope: Scope, receive: Receive, send: Send) -> None:
        if CALLER in scope:
            scope = {**scope, "user": AuthenticatedUser(AccessToken(token="", client_id=scope[CALLER], scopes=[]))}
        await app(scope, receive, send)

    return named


def _largest_request(gateway: Gateway) -> int:
    """The most bytes of a message. That is above the gate's own limit, since the gate refuses more clearly."""
    return 2 * setup_of(gateway.gate).limits.bytes


async def _requests(pipe: LinePipe, limit: int) -> AsyncIterator[str]:
    """The client's lines. One that is too long is answered here."""
    why = f"the message is past the limit of {limit:,} bytes, and nothing ran; send less in one call"
    async for line in pipe.lines(limit):
        if isinstance(line, bytes):
            yield line.decode(errors="replace")
        else:
            error = {"code": types.INVALID_REQUEST, "message": why}
            await pipe.write(json.dumps({"jsonrpc": "2.0", "id": line.id, "error": error}) + "\n")
