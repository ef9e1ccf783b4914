"""One MCP server's connection, in either protocol era. It is opened on need, and again after it is lost.

Everything here runs on the home loop.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

import anyio
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged, event_from_wire
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from holdgate._version import __version__
from holdgate.backends._mcp._callers import NOBODY, Caller, Peer
from holdgate.backends._mcp._http import Http
from holdgate.backends._mcp._malformed_answers import fault_in
from holdgate.backends._mcp._message_tap import tapped
from holdgate.backends._mcp._server_requests import ServerRequests
from holdgate.backends._mcp._stdio import Stdio
from holdgate.core._errors import ContractError, describe

T = TypeVar("T")

START_TIMEOUT = 60.0
_MOST_PAGES = 1000
_MOST_OPEN = 32
_log = logging.getLogger("holdgate.backends")


class Connection:
    """A connection to one MCP server.

    With a `peer`, the server is told what that client offers, and is spoken to in that client's era if it can be.
    """

    def __init__(
        self,
        transport: Stdio | Http,
        label: Callable[[], str],
        on_tools: Callable[["Connection", Client], None],
        peer: Peer | None = None,
    ) -> None:
        self._transport = transport
        self._label = label
        self._on_tools = on_tools
        self.back = ServerRequests(peer)
        self.offers = peer.offers if peer else {}
        self.stateless = False
        self.open_requests = 0
        self.tools: list[types.Tool] = []
        self.left_out: dict[str, str] = {}
        """Why each tool whose listing cannot be read is not among `tools`."""
        self.listeners: list[Callable[[ServerEvent], object]] = []
        self.capabilities = types.ServerCapabilities()
        self.instructions: str | None = None
        self._link: _Link | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()
        self._changes = 0  # How often the tool list may have changed,
        self._listed = -1  # and how many of those the last listing covered.
        self._watched: set[str] = set()

    @property
    def client(self) -> Client | None:
        """The SDK's client, while the connection is open."""
        return self._link.client if self._link else None

    async def ready(self, *, relist: bool = False) -> Client:
        """A live client whose present tools have been published. Raises `ContractError`."""
        if relist:
            self._changes += 1
        if self.client is not None and self._listed == self._changes:
            return self.client
        async with self._turn:
            try:
                with anyio.fail_after(START_TIMEOUT):
                    try:
                        return await self._make_ready()
                    except SessionNotFoundError:
                        self._drop()
                        return await self._make_ready()
            except Exception as error:
                why = trouble_with(self._transport, _root_of(error))
                raise ContractError(f"the MCP server {self._label()} cannot be used: {why}") from error

    async def ask(self, request: Callable[[Client], Awaitable[T]], caller: Caller = NOBODY) -> T:
        """Make a request. It is repeated only if the server turned it away unread, having forgotten the session."""

        async def send(client: Client) -> T:
            async with self.back.serving(client, caller):
                return await request(client)

        self.open_requests += 1
        try:
            client = await self.ready()
            try:
                return await send(client)
            except SessionNotFoundError:
                if self.client is client:
                    self._drop()
                return await send(await self.ready())
        except MCPError as error:
            # What answers next may be another version of the server.
            if isinstance(error, ConnectionClosedError) or error.code == types.HEADER_MISMATCH:
                self._changes += 1
            raise
        finally:
            self.open_requests -= 1

    async def roots_changed(self) -> None:
        if self.client is not None and not self.stateless:
            await self.client.session.send_notification(types.RootsListChangedNotification())

    async def watch(self, uri: str) -> None:
        """Have updates of a resource reach the listeners, also after a restart."""
        await self.ready()
        if uri not in self._watched and self._link is not None:
            self._watched.add(uri)
            await self._subscribe(self._link, uri)

    async def close(self) -> None:
        self._drop()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _make_ready(self) -> Client:
        if self.client is None:
            await self._connect_somehow()
        if (client := self.client) is None:
            raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
        if (changes := self._changes) != self._listed:
            self.left_out.clear()
            self.tools = await every(client.list_tools, "tools") if self.capabilities.tools else []
            self._on_tools(self, client)
            self._listed = changes
        return client

    async def _connect_somehow(self) -> None:
        # A server that speaks both eras can put questions in the middle of a call only after a handshake.
        mirrors = bool(self.offers) and self.back.peer is not None and self.back.peer.handshake
        try:
            return await self._connect("legacy" if mirrors else "auto")
        except Exception as error:
            failure, cause = error, _root_of(error)
        closed = isinstance(cause, ConnectionClosedError)
        if not isinstance(cause, MCPError) or (closed and (mirrors or cause.__cause__)):
            raise failure
        if closed:  # Some servers of the handshake era exit at a request that they do not know.
            return await self._connect("legacy")
        if mirrors:
            with suppress(Exception):
                return await self._connect("auto")
        if isinstance(self._transport, Http) and self._transport.may_need_sse:
            self._transport.over_sse = True
            try:
                return await self._connect("legacy")
            except Exception:
                self._transport.over_sse = False
        raise failure

    async def _connect(self, mode: str) -> None:
        self._changes += 1
        link = self._link = _Link()
        task = asyncio.create_task(self._keep(link, mode), context=Context())  # It outlives the request that opened it.
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            await link.opened.wait()
        except BaseException:
            link.end()
            raise
        if link.error is not None:
            raise link.error

    async def _keep(self, link: "_Link", mode: str) -> None:
        """Hold a connection open. The SDK's scopes must be entered and left by one task, so it has its own."""
        transport = tapped(self._transport.open(), self.back.peer or NOBODY.peer, self.left_out, link.lose)
        identity = types.Implementation(name="holdgate", version=__version__)
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False, "message_handler": self._on_message}
        options |= self.back.callbacks()
        try:
            with link.scope:
                async with Client(transport, mode=mode, client_info=identity, **options) as client:
                    self.capabilities, self.instructions = client.server_capabilities, client.instructions
                    self.stateless = client.protocol_version in MODERN_PROTOCOL_VERSIONS
                    async with anyio.create_task_group() as link.tasks:
                        link.client = client
                        await self._follow(link, client)
                        link.opened.set()
                        await link.ended.wait()
                        link.tasks.cancel_scope.cancel()
        except Exception as error:
            link.error = error
        finally:
            link.client = None
            link.opened.set()

    async def _follow(self, link: "_Link", client: Client) -> None:
        offers = self.capabilities
        kinds = {"tools": offers.tools, "prompts": offers.prompts, "resources": offers.resources}
        wanted = {f"{kind}_list_changed": True for kind, offer in kinds.items() if offer and offer.list_changed}
        if wanted and self.stateless:
            await self._listen(link, client, wanted)
        for uri in list(self._watched):
            await self._subscribe(link, uri)

    async def _subscribe(self, link: "_Link", uri: str) -> None:
        if (client := link.client) is None:
            return
        if self.stateless:
            await self._listen(link, client, {"resource_subscriptions": [uri]})
        else:
            with suppress(MCPError):
                request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))
                await client.session.send_request(request, types.EmptyResult)

    async def _listen(self, link: "_Link", client: Client, wanted: dict[str, Any]) -> None:
        """Subscribe to changes, which the stateless era sends only on request.

        They then arrive at `_on_message`, as in the other era.
        """
        listening = asyncio.Event()

        async def listen() -> None:
            pause = 1.0
            while True:
                try:
                    async with client.listen(**wanted) as events:
                        if listening.is_set():
                            self._tools_changed()
                        listening.set()
                        async for _ in events:
                            pause = 1.0
                except Exception as error:
                    _log.debug("not listening for changes: %s", describe(error))
                if listening.is_set():
                    self._changes += 1
                listening.set()
                await anyio.sleep(pause)
                pause = min(pause * 2, 60)

        link.tasks.start_soon(listen)
        with anyio.move_on_after(5):
            await listening.wait()

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, Exception):
            return
        if isinstance(message, types.LoggingMessageNotification | types.ElicitCompleteNotification):
            await self.back.notify(message)
            return
        event = event_from_wire(message.method, {"uri": getattr(message.params, "uri", None)})
        if isinstance(event, ToolsListChanged):
            self._tools_changed()
        elif event is not None:
            for listener in self.listeners:
                listener(event)

    def _tools_changed(self) -> None:
        async def relist() -> None:
            if self.client is not None:
                with suppress(ContractError):  # The next call meets the same trouble, and reports it.
                    await self.ready()

        self._changes += 1
        if self._link is not None and self.client is not None and not self._link.ended.is_set():
            Context().run(self._link.tasks.start_soon, relist)

    def _drop(self) -> None:
        if self._link is not None:
            self._link.end()


class _Link:
    """One session with the server, from connecting until the connection is lost or closed."""

    tasks: Any

    def __init__(self) -> None:
        self.client: Client | None = None
        self.error: Exception | None = None
        self.opened, self.ended = asyncio.Event(), asyncio.Event()
        self.scope = anyio.CancelScope()

    def lose(self) -> None:
        self.client = None
        self.ended.set()

    def end(self) -> None:
        self.lose()
        if not self.opened.is_set():
            self.scope.cancel()


class Pool:
    """The connections to one MCP server: one that all share, and one more for each client that needs its own.

    After a handshake, a server knows one client: what it offers, and what its roots are. So a client that offers
    anything cannot share such a connection. `first` is the client for which the shared connection is opened, where
    only one is expected.
    """

    def __init__(self, connect: Callable[[Peer | None], Connection], first: Peer | None) -> None:
        self._connect = connect
        self.shared = connect(first)
        self._own: dict[Peer, Connection] = {}  # The one used last comes last.

    def of(self, peer: Peer) -> Connection | None:
        """The connection that a client has, if it has one yet."""
        shared = self.shared
        if not peer.offers or peer is shared.back.peer or (shared.stateless and not peer.handshake):
            return shared
        return self._own.get(peer, shared if peer.gone else None)

    async def connection_for(self, peer: Peer) -> Connection:
        """The connection that a client is to use, opened if need be.

        Raises `ContractError` if the server cannot be used at all.
        """
        if self.of(peer) is None:
            # That says which era the server speaks, and which tools it has for everyone.
            await self.shared.ready(relist=True)
        if (connection := self.of(peer)) is not None:
            if peer in self._own:
                self._own[peer] = self._own.pop(peer)
            return connection
        connection = self._own[peer] = self._connect(peer)
        connection.listeners = self.shared.listeners
        opened = [other for other in self._own.values() if other.client is not None and other is not self.shared]
        for other in opened[:-_MOST_OPEN]:
            if not other.open_requests:
                await other.close()  # It opens again on need.
        try:
            await connection.ready()
        except ContractError as error:
            _log.warning("a client shares a server, and so cannot be asked for roots or input: %s", error)
            connection = self._own[peer] = self.shared
        return connection

    async def release(self, peer: Peer) -> None:
        """Close the connection of a client that has gone, once the approved calls that run over it have ended."""
        if (connection := self._own.get(peer, self.shared)) is not self.shared:
            while connection.open_requests:
                await asyncio.sleep(0.1)
            await connection.close()
        self._own.pop(peer, None)

    async def close(self) -> None:
        for connection in [*self._own.values(), self.shared]:
            await connection.close()


async def every(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """The items of all pages. The list ends where its cursor, or the page behind it, comes round again."""
    items: list[Any] = []
    cursors: set[str | None] = {None}
    cursor = last = None
    for _ in range(_MOST_PAGES):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            # An empty string is a cursor like any other, but some servers send it to say that there is no more.
            if cursor == "" and type(error) is MCPError:
                return items
            raise
        if (found := getattr(page, field)) and (found == last or found == items[: len(found)]):
            return items
        items += found
        cursor, last = page.next_cursor, found
        if cursor in cursors:
            return items
        cursors.add(cursor)
    raise ContractError(f"its list of {field} has not ended after {_MOST_PAGES:,} pages")


def trouble_with(transport: Stdio | Http, error: BaseException) -> str:
    """Why a server cannot be used, and the cure."""
    if isinstance(error, ValidationError):
        return f"its answer does not follow MCP: {fault_in(error)}"
    if isinstance(error, TimeoutError):
        return f"it does not answer; {transport.cure}"
    closed = f"it closed the connection; {transport.cure}"
    return transport.trouble(error) or (closed if isinstance(error, ConnectionClosedError) else describe(error))


def _root_of(error: BaseException) -> BaseException:
    """The first real error inside the groups that nested task groups wrap round it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
