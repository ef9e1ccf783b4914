"""Resources, prompts and completions, passed through to the MCP upstreams. They are not calls, so no rule applies."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import Client, MCPError, types
from pydantic import ValidationError

from holdgate.backends._mcp._callers import CALLER, Peer, Unanswered
from holdgate.backends._mcp._connection import every
from holdgate.backends._mcp._event_loop import at_home, submit
from holdgate.backends._mcp._malformed_answers import fault_in
from holdgate.backends._mcp._results import passed_on
from holdgate.backends._mcp._server import MCP, pool_of, secrets_of, timeout_of
from holdgate.backends._mcp._server_requests import in_rounds
from holdgate.backends._source import Mirror, published_by
from holdgate.core._errors import ContractError
from holdgate.core._text import quote
from holdgate.core.contracts._secrets import scrubbed

UNCACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_LISTS = {
    "prompts": ("prompts", "list_prompts", "prompts"),
    "resources": ("resources", "list_resources", "resources"),
    "resourceTemplates": ("resources", "list_resource_templates", "resource_templates"),
}
"""For each list: the capability that offers it, the client's method, and the field of a page."""


class Relay:
    """Passes requests on to the upstreams. A prompt gets its upstream's prefix, and a resource keeps its URI."""

    def __init__(self, mirrors: Iterable[Mirror]) -> None:
        self.prefixes = {mirror.source: mirror.prefix for mirror in mirrors if isinstance(mirror.source, MCP)}
        self._owners: dict[str, MCP] = {}
        """By URI, or by a template's text up to its first variable."""

    def handlers(self) -> dict[str, Callable[[Any], Awaitable[dict[str, Any]]]]:
        """What answers each request, for all that an upstream offers, or may offer once it is up."""
        handlers: dict[str, Any] = {}
        if self.may_offer("prompts"):
            handlers |= {"on_list_prompts": partial(self._listed, "prompts"), "on_get_prompt": self._get_prompt}
        if self.may_offer("resources"):
            handlers["on_list_resources"] = partial(self._listed, "resources")
            handlers["on_list_resource_templates"] = partial(self._listed, "resourceTemplates")
            handlers["on_read_resource"] = self._read_resource
        if self.may_offer("completions"):
            handlers["on_completion"] = self._complete
        return handlers

    def may_offer(self, capability: str) -> bool:
        return bool(self._offering(capability)) or any(published_by(s).accepted is None for s in self.prefixes)

    @property
    def can_watch(self) -> list[MCP]:
        return [s for s in self.prefixes if (offer := pool_of(s).shared.capabilities.resources) and offer.subscribe]

    async def roots_changed(self, client: Peer) -> None:
        for source in self.prefixes:
            if (connection := pool_of(source).of(client)) is not None and connection.back.peer is client:
                await at_home(connection.roots_changed())

    async def release(self, client: Peer) -> None:
        for source in self.prefixes:
            submit(pool_of(source).release(client))  # A server may take seconds to stop.

    async def watch(self, uri: str, client: Peer) -> None:
        async def watch_at(source: MCP) -> None:
            await (await pool_of(source).connection_for(client)).watch(uri)

        for source in await self._homes(uri):
            if source in self.can_watch:
                with suppress(ContractError):
                    await at_home(watch_at(source))

    def _offering(self, capability: str) -> list[MCP]:
        return [source for source in self.prefixes if getattr(pool_of(source).shared.capabilities, capability)]

    async def _listed(self, kind: str, params: Any) -> dict[str, Any]:
        return {kind: await self._list(kind), **UNCACHED}

    async def _list(self, kind: str) -> list[dict[str, Any]]:
        capability, method, field = _LISTS[kind]
        listed, sources = [], self._offering(capability)
        for source in sources:
            try:
                items = await _ask(source, lambda client: every(getattr(client, method), field))
            except MCPError as error:
                if len(sources) == 1 and error.code != types.METHOD_NOT_FOUND:
                    raise
                continue  # One upstream's trouble must not hide what the others have.
            for item in (item.model_dump(by_alias=True, mode="json", exclude_none=True) for item in items):
                if kind == "prompts":
                    item["name"] = self.prefixes[source] + item["name"]
                else:
                    self._owners.setdefault(item.get("uri") or item["uriTemplate"].partition("{")[0], source)
                listed.append(item)
        return listed

    async def _get_prompt(self, params: types.GetPromptRequestParams) -> dict[str, Any]:
        source, name = self._prompt(params.name)
        return {**await _in_rounds(source, "get_prompt", name, params.arguments), "resultType": "complete"}

    async def _read_resource(self, params: types.ReadResourceRequestParams) -> dict[str, Any]:
        if not (homes := await self._homes(params.uri)):
            raise MCPError(types.INVALID_PARAMS, "no server that is up has resources", {"uri": params.uri})
        *others, last = homes
        for source in others:
            with suppress(MCPError):
                return await _in_rounds(source, "read_resource", params.uri) | UNCACHED
        return await _in_rounds(last, "read_resource", params.uri) | UNCACHED

    async def _complete(self, params: types.CompleteRequestParams) -> dict[str, Any]:
        about = params.ref
        if isinstance(about, types.PromptReference):
            source, name = self._prompt(about.name)
            about = about.model_copy(update={"name": name})
        else:
            source = next(iter(await self._homes(about.uri)), next(iter(self.prefixes)))
        if source not in self._offering("completions"):
            return {"completion": {"values": []}, "resultType": "complete"}
        argument, context = params.argument.model_dump(), params.context.arguments if params.context else None
        result = await _ask(source, lambda client: client.complete(about, argument, context))
        return {**passed_on(result), "resultType": "complete"}

    def _prompt(self, name: str) -> tuple[MCP, str]:
        for source in self._offering("prompts"):
            if name.startswith(self.prefixes[source]):
                return source, name.removeprefix(self.prefixes[source])
        raise MCPError(types.INVALID_PARAMS, f"unknown prompt {quote(name)}; list the prompts to see their names")

    async def _homes(self, uri: str) -> list[MCP]:
        """The upstream that lists a resource; or, since a result may link to one that is not listed, all of them."""
        sources = self._offering("resources")
        if len(sources) > 1 and not any(uri.startswith(known) for known in self._owners):
            await self._list("resources")
            await self._list("resourceTemplates")
        known = max((known for known in self._owners if uri.startswith(known)), key=len, default=None)
        return sources if known is None else [self._owners[known]]


async def _in_rounds(source: MCP, method: str, *arguments: Any) -> dict[str, Any]:
    def request(client: Client) -> Awaitable[types.Result]:
        return in_rounds(partial(getattr(client.session, method), *arguments), timeout_of(source))

    result: dict[str, Any] = scrubbed(passed_on(await _ask(source, request)), secrets_of(source))
    return result


async def _ask(source: MCP, request: Callable[[Client], Awaitable[Any]]) -> Any:
    caller = CALLER.get()

    async def ask() -> Any:
        return await (await pool_of(source).connection_for(caller.peer)).ask(request, caller)

    try:
        return await at_home(ask())
    except MCPError as error:
        raise MCPError(error.code, *scrubbed([error.message, error.data], secrets_of(source))) from None
    except Unanswered as error:
        raise MCPError(error.code, f"{source.name} needs input, and {error}", error.data) from None
    except ValidationError as error:
        raise MCPError(types.INTERNAL_ERROR, f"{source.name} does not follow MCP: {fault_in(error)}") from None
    except TimeoutError:
        raise MCPError(types.INTERNAL_ERROR, f"{source.name} did not answer in time") from None
    except ContractError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
