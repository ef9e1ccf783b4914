"""An MCP server's tools, as contracts with handlers."""

import atexit
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from holdgate._lazy import require
from holdgate.backends._mcp._callers import CALLER, EVERY_OFFER, Peer
from holdgate.backends._mcp._event_loop import at_home, run_at_home
from holdgate.backends._source import Tiers, ToolSource, in_words, slug
from holdgate.backends._urls_and_secrets import is_url, masked
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import WiringError
from holdgate.core._json import plain, thaw, to_text
from holdgate.core._result import Report
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Capability, with_contract
from holdgate.core.contracts._schema import Schema
from holdgate.core.tools._tool import Tool, evolve
from holdgate.runtime._inputs import seconds

if TYPE_CHECKING:
    from mcp import Client, types

    from holdgate.backends._mcp._connection import Connection, Pool
    from holdgate.backends._mcp._oauth import OAuthSignIn


class MCP(ToolSource):
    """An MCP server as a contract source. It is started, or connected to, on first need and again after a crash.

    A call's output is the server's result as JSON: `content`, and `structuredContent` if there is any.

    Args:
        command_or_url: A command, as a list or as text, or the URL of a server on streamable HTTP or HTTP+SSE.
        trust: Whether the server's annotations give the tiers. Without it, every tool is irreversible.
        tiers: Your own word on tools, by name or by a pattern with stars. It beats the annotations.
        name: The `server` of `mcp__server__tool` in rules. By default, what the server calls itself.
        cwd: The folder in which a command runs.
        env: Variables for a command, beside the few harmless ones that it inherits, such as PATH.
        pass_env: Names or patterns of further variables that it inherits.
        token_env: The variable that holds a URL's bearer token.
        headers_env: For each further header, the variable that holds its value.
        timeout: How many seconds a call may take.
        headers: Further headers, written out.
        oauth: For a server that does not register clients by itself: `client_id`, `client_secret_env` and
            `callback_port`. Also `scopes`. Signing in is done with `holdgate login`.
        trust_errors: Whether an error that a tool reports means that it did nothing. Otherwise it may be a crash.
    """

    def __init__(
        self,
        command_or_url: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        trust: bool = False,
        tiers: Mapping[str, Tier | str] | None = None,
        name: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        pass_env: Sequence[str] = (),
        token_env: str | None = None,
        headers_env: Mapping[str, str] | None = None,
        timeout: float = 600,
        headers: Mapping[str, str] | None = None,
        oauth: Mapping[str, Any] | None = None,
        trust_errors: bool = False,
    ) -> None:
        require("mcp", "mcp")
        from holdgate.backends._mcp._http import Http
        from holdgate.backends._mcp._stdio import Stdio

        super().__init__(self._refresh)
        for option, value in (("trust", trust), ("trust_errors", trust_errors)):
            if not isinstance(value, bool):
                raise WiringError(f"{option} is {value!r}; give True or False")
        self._transport: Stdio | Http
        if isinstance(command_or_url, str) and is_url(command_or_url):
            if cwd or env or pass_env:
                raise WiringError("cwd, env and pass_env are for a command; a URL takes token_env and headers_env")
            self._transport = Http(command_or_url, name, token_env, headers_env, headers, oauth)
        elif token_env or headers_env or headers or oauth:
            raise WiringError(
                "token_env, headers_env, headers and oauth are for a URL; a command takes env and pass_env"
            )
        else:
            self._transport = Stdio(command_or_url, os.fspath(cwd or "."), env or {}, pass_env)
        self.name = slug(name or "")
        self._trust, self._trust_errors = trust, trust_errors
        self._tiers = Tiers(tiers)
        self._timeout = seconds(timeout, "timeout")
        self._listed: dict[str, dict[str, Any]] = {}
        self._extra: dict[str, list[types.Tool]] = {}
        """The further tools that the server lists for clients with each set of capabilities."""
        self._first: Peer | None = None
        self._pools: dict[int, Pool] = {}  # By process: a forked worker must not share its parent's pipes.

    def close(self) -> None:
        """Stop the server, or leave it. The next use starts another."""
        atexit.unregister(self.close)
        if (pool := self._pools.get(os.getpid())) is not None:
            run_at_home(pool.close())

    def __repr__(self) -> str:
        return f"<MCP {self._label()}>"

    def _label(self) -> str:
        return self.name or self._transport.place

    @property
    def _pool(self) -> "Pool":
        if (pool := self._pools.get(os.getpid())) is None:
            from holdgate.backends._mcp._connection import Connection, Pool

            fresh = Pool(partial(Connection, self._transport, self._label, self._on_tools), self._first)
            pool = self._pools.setdefault(os.getpid(), fresh)
        return pool

    def _refresh(self) -> None:
        first = self._published.accepted is None
        run_at_home(self._pool.shared.ready(relist=True))
        # No error, since a server may add the tool later.
        for complaint in self._tiers.unused([*self._published.tools, *self.skipped]) if first else ():
            warnings.warn(f"{self.name}: {complaint}", stacklevel=3)

    def _on_tools(self, connection: "Connection", client: "Client") -> None:
        """Publish the tools that a connection has listed.

        Some servers list further tools for a client that offers more. Their first listing is a first listing too.
        """
        atexit.unregister(self.close)
        atexit.register(self.close)
        self.name = self.name or slug(client.server_info.name if client.server_info else "") or "server"
        shared, kind = self._pool.shared, to_text(connection.offers)
        is_first = connection is not shared and kind not in self._extra
        usual = {item.name for item in shared.tools}
        if connection is not shared:
            self._extra[kind] = [item for item in connection.tools if item.name not in usual]
        extra = {item.name: item for tools in self._extra.values() for item in tools if item.name not in usual}
        tools = self._bind_all([*shared.tools, *extra.values()], shared.left_out)
        first = [tool.name for tool in tools if is_first and tool.name in extra]
        self._published.publish(tools, first=first)

    def _bind_all(self, offered: list["types.Tool"], left_out: Mapping[str, str]) -> list[Tool]:
        tools: dict[str, Tool] = {}
        listed, skipped = {}, dict(left_out)
        for item in offered:
            listing = item.model_dump(by_alias=True, mode="json", exclude_none=True)
            if item.name.casefold() in tools:
                skipped[item.name] = "the server lists another tool of this name before it"
                continue
            try:
                same = self._published.tools.get(item.name) if self._listed.get(item.name) == listing else None
                tools[item.name.casefold()], listed[item.name] = same or self._bind(item), listing
            except WiringError as error:
                skipped[item.name] = str(error).removeprefix(f"{item.name}: ")
        self._listed, self.skipped = listed, skipped
        return list(tools.values())

    def _tier(self, item: "types.Tool") -> Tier:
        if given := self._tiers.of(item.name):
            return given
        if not self._trust or (hints := item.annotations) is None:
            return Tier.IRREVERSIBLE
        if hints.read_only_hint:
            return Tier.READ_ONLY
        return Tier.EXTERNAL_REVERSIBLE if hints.destructive_hint is False else Tier.IRREVERSIBLE

    def _bind(self, item: "types.Tool") -> Tool:
        from holdgate.backends._mcp._calls import ServerCall

        description = item.description if (item.description or "").strip() else None
        description = description or f"{in_words(item.name)} (the tool {item.name} of the MCP server {self.name})."
        try:
            capability = with_contract(item.name, description, self._tier(item), backend_contract(item.input_schema))
        except ValueError as error:
            raise WiringError(f"the schema is not valid: {error}") from None
        # FastMCP marks its tools, and words a crash in a way of its own.
        trusted = self._trust_errors or "fastmcp" in (item.meta or {})
        changes = capability.tier is not Tier.READ_ONLY

        async def handler(ctx: Context[Any], call: ToolCall) -> Report:
            made = ServerCall(self.name, item.name, thaw(call.args), self._transport, self._timeout, changes, trusted)
            report = await at_home(made.send(self._pool, CALLER.get(), partial(self._drift, capability)))
            return masked(report, self._transport.secrets)

        return evolve(Tool(capability, handler), rule_name=f"mcp__{self.name}__{item.name}")

    def _drift(self, capability: Capability, connection: "Connection") -> str:
        """Say how a tool differs from the contract by which its call was judged, if it does.

        A call was judged by one contract, and a restart or a list change may just have brought another.
        """
        present = self._published.tools.get(capability.name)
        theirs = next((item for item in connection.tools if item.name == capability.name), None)
        if present is None or theirs is None:
            return "no longer offers"
        same = present.capability is capability or present.capability == capability
        if same and connection is not self._pool.shared:  # Its description may depend on what the client offers.
            same = theirs.input_schema == self._listed[theirs.name]["inputSchema"]
            same = same and self._tier(theirs) is capability.tier
        return "" if same else "has changed the contract of"


def pool_of(source: MCP) -> "Pool":
    """This process's connections to the server."""
    return source._pool


def open_for(source: MCP, peer: Peer) -> None:
    """Say, before its first use, that a server is there for one client."""
    source._first = peer


def list_for_every_client(source: MCP) -> None:
    """Also publish the tools that the server lists only for a client that offers roots, sampling or elicitation."""
    run_at_home(source._pool.connection_for(Peer(EVERY_OFFER)))


def timeout_of(source: MCP) -> float:
    return source._timeout


def secrets_of(source: MCP) -> Sequence[str]:
    """The credentials that the server was given, longest first."""
    return source._transport.secrets


def sign_in_of(source: MCP) -> "OAuthSignIn | None":
    return source._transport.sign_in


def listed_by(source: MCP) -> Mapping[str, dict[str, Any]]:
    """Each bound tool as the server lists it, by its name."""
    return source._listed


def backend_contract(published: Mapping[str, Any]) -> Schema:
    """The contract for a tool's arguments. Raises `ValueError` with the reason if there can be none.

    A valid schema stays as it was published. Any other is read as forgivingly as those of an OpenAPI document.
    """
    contract = Schema(plain(published), from_backend=True)
    try:
        contract.validator  # noqa: B018 - compiling it is the test
    except Exception:
        contract = Schema(_mended(contract.document), from_backend=True)
    if "object" not in (contract.root.own_types() or ["object"]):
        raise ValueError("its schema does not describe an object")
    return contract


def _mended(published: Mapping[str, Any]) -> dict[str, Any]:
    from holdgate.backends._openapi._document import ApiDocument, Inexpressible
    from holdgate.backends._openapi._schemas import Schemas

    document = ApiDocument(published)
    schemas = Schemas(document)
    try:
        return schemas.with_definitions({"type": "object", **schemas.convert(document.root)})
    except Inexpressible as reason:
        raise ValueError(str(reason)) from None
    except RecursionError:
        raise ValueError("its schema is nested too deeply") from None
