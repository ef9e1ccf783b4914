"""One MCP server, in both protocol eras, whose every tool call goes through a gate."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, ToolsListChanged, event_to_notification

from holdgate._version import __version__
from holdgate.backends._mcp._event_loop import submit
from holdgate.backends._mcp._server import MCP, pool_of
from holdgate.backends._source import Mirror, ToolSource, published_by
from holdgate.core._call import ToolCall
from holdgate.core._errors import ContractError, HoldgateError, InvalidProgram, LedgerError
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote, suggest
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.verification._verify import verify_call
from holdgate.runtime._gate import Gate
from holdgate.serve._gateway._clients import Client, Clients, OpenRequest, RequestContext, hides_text
from holdgate.serve._gateway._detach import GRACE
from holdgate.serve._gateway._listing import Listing
from holdgate.serve._gateway._principals import party_of
from holdgate.serve._gateway._relay import UNCACHED, Relay
from holdgate.serve._gateway._replies import refusal
from holdgate.serve._gateway._rounds import Rounds
from holdgate.serve._gateway._tickets import STATUS_TOOL, Holding, Tickets

_RELIST_WAIT = 5.0
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 60.0
_INSTRUCTIONS = (
    "These tools stand behind holdgate. A call that needs a person's approval is held, and returns a ticket: tell the "
    "user, and get its outcome later from holdgate_status."
)


class _Server(Server[Any]):
    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        """Announce list changes. Over HTTP the SDK makes these options itself, and would leave that out."""
        return super().create_initialization_options(NotificationOptions(True, True, True))


class Gateway:
    """Serves a gate, which must have `STATUS_TOOL`, as an MCP server. `tell` gets lines for the operator.

    `lone` is the only client, over stdio. `delegates` are the tokens whose calls name their principal.
    """

    def __init__(
        self,
        gate: Gate,
        mirrors: Iterable[Mirror],
        holding: Holding,
        tell: Callable[[str], object],
        lone: Client | None = None,
        delegates: Collection[str] = (),
    ) -> None:
        self.gate = gate
        self._mirrors = list(mirrors)
        self._tell = tell
        self._delegates = delegates
        self._tickets = Tickets(gate, holding, tell, lone)
        self._relay = Relay(self._mirrors)
        self._clients = Clients(lone, self._relay.release)
        self._rounds = Rounds()
        self._bus = InMemorySubscriptionBus()
        self._listen = ListenHandler(self._bus)
        self._listing = Listing(gate, self._mirrors)
        handlers = {name: self._relayed(answer) for name, answer in self._relay.handlers().items()}
        if self._relay.can_watch:
            handlers |= {"on_subscribe_resource": self._subscribe, "on_unsubscribe_resource": self._unsubscribe}
        told = [pool_of(source).shared.instructions for source in self._relay.prefixes]
        self.server = _Server(
            "holdgate",
            version=__version__,
            instructions="\n\n".join(filter(None, [_INSTRUCTIONS, *told])),
            lifespan=self._lifespan,
            get_tool_input_schema=lambda name: self.listing.tools.get(name, {}).get("inputSchema"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=self._on_listen,
            **handlers,
        )
        self.server.add_notification_handler("notifications/initialized", types.NotificationParams, self._push_changes)
        self.server.add_notification_handler("notifications/roots/list_changed", types.NotificationParams, self._roots)
        if self._relay.may_offer("logging"):
            self.server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_level)

    @property
    def listing(self) -> Listing:
        if self._listing.catalog is not catalog_of(self.gate.tools):
            self._listing = Listing(self.gate, self._mirrors)
        return self._listing

    @asynccontextmanager
    async def _lifespan(self, server: Server[Any]) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()

        def publish(event: ServerEvent) -> None:
            if not loop.is_closed():
                asyncio.run_coroutine_threadsafe(self._bus.publish(event), loop)

        for mirror in self._mirrors:
            mirror.on_change = lambda: publish(ToolsListChanged())
        for source in self._relay.prefixes:
            pool_of(source).shared.listeners.append(publish)
        down = [mirror.source for mirror in self._mirrors if published_by(mirror.source).accepted is None]
        async with self._tickets.working(GRACE):
            tasks = [asyncio.create_task(self._await_source(source)) for source in down]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await self._rounds.close()

    async def _await_source(self, source: ToolSource) -> None:
        """Try a source that was down at the start, until it is up."""
        published, pause = published_by(source), _FIRST_RETRY
        while published.accepted is None:
            await asyncio.sleep(pause)
            with suppress(HoldgateError):
                await (_relisted(source) if isinstance(source, MCP) else YIELDING.block(published.refresh))
            pause = min(pause * 2, _LONGEST_RETRY)
        self._tell(f"{source.name} is up, and its tools are served")

    def _relayed(self, answer: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
        return lambda ctx, params: self._rounds.serve(self._clients.of(ctx), ctx, lambda request: answer(params))

    async def _list_tools(self, ctx: RequestContext, params: Any) -> Any:
        client = self._clients.of(ctx)
        up = [source for source in self._relay.prefixes if published_by(source).accepted is not None]
        # Many servers never announce a change. One that is slow to answer is not waited for, yet not interrupted.
        if asked := [_relisted(source, client) for source in up]:
            await asyncio.wait(asked, timeout=_RELIST_WAIT)
        self._listing = Listing(self.gate, self._mirrors)
        tools = self._listing.shown_to(client)
        if client.handshake:  # There, structured output is always an object.
            tools = [
                _without(tool, "outputSchema", tool.get("outputSchema", {}).get("type") != "object") for tool in tools
            ]
        if hides_text(ctx):  # The gateway's notes on a change go into its structured content, which no schema foresees.
            tools = [_without(tool, "outputSchema", not tool["annotations"]["readOnlyHint"]) for tool in tools]
        return {"tools": tools, **UNCACHED}

    async def _call_tool(self, ctx: RequestContext, params: types.CallToolRequestParams) -> Any:
        return await self._rounds.serve(self._clients.of(ctx), ctx, lambda request: self._call(request, params))

    async def _call(self, request: OpenRequest, params: types.CallToolRequestParams) -> dict[str, Any]:
        listing, party = self.listing, party_of(request.ctx, request.peer.principal, self._delegates)
        if (name := listing.names.get(params.name)) is None:
            cure = suggest(params.name, listing.tools)
            raise MCPError(types.INVALID_PARAMS, f"unknown tool {quote(params.name)}; {cure}")
        try:
            if name == STATUS_TOOL.name:
                call = verify_call([STATUS_TOOL], ToolCall(name, params.arguments))
                answer = await self._tickets.redeem(request, party, call.arg_str("ticket"))
            else:
                answer = await self._tickets.call(
                    request, party, name, listing.arguments(params.name, params.arguments)
                )
        except InvalidProgram as error:
            answer = refusal("; ".join(error.problems))
        except LedgerError as error:
            answer = refusal(f"The gate cannot use its ledger: {error}. Tell the user.")
        if request.peer.handshake:
            return _without(answer, "structuredContent", not isinstance(answer.get("structuredContent"), dict))
        return {**answer, "resultType": "complete"}

    async def _on_listen(self, ctx: RequestContext, params: types.SubscriptionsListenRequestParams) -> Any:
        for uri in params.notifications.resource_subscriptions or ():
            await self._relay.watch(uri, self._clients.of(ctx))
        return await self._listen(ctx, params)

    async def _push_changes(self, ctx: RequestContext, params: Any) -> None:
        """Tell a client of the handshake era of changes, for as long as its connection lasts."""
        if (client := self._clients.of(ctx)).told_of_changes:
            return
        client.told_of_changes = True
        events: asyncio.Queue[ServerEvent] = asyncio.Queue()
        unsubscribe = self._bus.subscribe(events.put_nowait)
        try:
            while True:
                event = await events.get()
                if not isinstance(event, ResourceUpdated) or event.uri in client.subscribed:
                    await ctx.session.send_notification(event_to_notification(event, {}))
        finally:
            unsubscribe()

    async def _subscribe(self, ctx: RequestContext, params: types.SubscribeRequestParams) -> types.EmptyResult:
        client = self._clients.of(ctx)
        await self._relay.watch(params.uri, client)
        client.subscribed.add(params.uri)
        return types.EmptyResult()

    async def _unsubscribe(self, ctx: RequestContext, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        self._clients.of(ctx).subscribed.discard(params.uri)
        return types.EmptyResult()

    async def _set_level(self, ctx: RequestContext, params: types.SetLevelRequestParams) -> types.EmptyResult:
        self._clients.of(ctx).log_level = params.level
        return types.EmptyResult()

    async def _roots(self, ctx: RequestContext, params: Any) -> None:
        await self._relay.roots_changed(self._clients.of(ctx))


def _relisted(source: MCP, client: Client | None = None) -> asyncio.Future[None]:
    async def relist() -> None:
        pool = pool_of(source)
        with suppress(ContractError):  # The last list stands, and a call will say what the trouble is.
            await (pool.shared if client is None else await pool.connection_for(client)).ready(relist=True)

    return asyncio.wrap_future(submit(relist()))


def _without(data: dict[str, Any], key: str, unfit: bool) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name != key} if unfit else data
