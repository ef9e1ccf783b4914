"""The messages between the SDK's client and a transport.

Requests are made to speak for their caller on the way out, and answers are mended on the way in. The SDK's middleware
could do both, but its copies of every message make a read through the gateway about a tenth dearer.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage

from holdgate.backends._mcp._callers import CALLER, NOBODY, Peer
from holdgate.backends._mcp._malformed_answers import tidied


@dataclass
class _Stream:
    stream: Any
    sent: dict[str, tuple[str, bool]]
    """By id: each open request's method, and whether it is stateless."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    async def __aenter__(self) -> Self:
        await self.stream.__aenter__()
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self.stream.__aexit__(*error)


@dataclass
class _Outgoing(_Stream):
    peer: Peer

    async def send(self, item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCRequest):
            params = message.params or {}
            stateless = types.CLIENT_CAPABILITIES_META_KEY in params.get("_meta", ())
            self.sent[str(message.id)] = message.method, stateless
            if stateless:
                self._stamp(params["_meta"])
            elif message.method == "initialize":
                params["capabilities"] = dict(self.peer.offers)
                # A stateless client's roots are fetched late, and the server then hears of a change.
                if "roots" in self.peer.offers and not self.peer.handshake:
                    params["capabilities"]["roots"] = {"listChanged": True}
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            self.sent.pop(str((message.params or {}).get("requestId")), None)
        await self.stream.send(item)

    def _stamp(self, meta: dict[str, Any]) -> None:
        caller = CALLER.get()
        meta[types.CLIENT_CAPABILITIES_META_KEY] = dict((self.peer if caller is NOBODY else caller.peer).offers)
        if level := caller.log_level or ("debug" if caller.peer.handshake else None):
            meta[types.LOG_LEVEL_META_KEY] = level


@dataclass
class _Incoming(_Stream):
    left_out: dict[str, str]
    on_end: Callable[[], None]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await self.stream.__anext__()
        message = getattr(item, "message", None)
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            sent = self.sent.pop(str(message.id), None)
            if sent is not None and isinstance(message, types.JSONRPCResponse):
                message.result = tidied(sent[0], message.result, self.left_out, stateless=sent[1])
        return item

    async def __aexit__(self, *error: Any) -> None:
        self.on_end()  # The SDK only fails the requests that are then open.
        await super().__aexit__(*error)


@asynccontextmanager
async def tapped(opening: Any, peer: Peer, left_out: dict[str, str], on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """Open a transport for the connection of `peer`. `on_end` is told when the server's side ends."""
    sent: dict[str, tuple[str, bool]] = {}
    async with opening as (incoming, outgoing):
        yield _Incoming(incoming, sent, left_out, on_end), _Outgoing(outgoing, sent, peer)
