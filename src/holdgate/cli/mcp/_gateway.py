"""`holdgate gateway`, which serves gated tools as an MCP server."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from holdgate._lazy import require
from holdgate.assemble._for_commands import names_tools
from holdgate.assemble._gate import gate_from
from holdgate.backends._configured_sources import KINDS, Sources, build_sources, close_all, fetch_all
from holdgate.backends._mcp._server import MCP, open_for
from holdgate.backends._mcp._upstream import Upstream, configured_gate_name
from holdgate.backends._source import ToolSource, published_by
from holdgate.cli._open_gate import tell_that_rules_stay, tell_what_is_left_out
from holdgate.cli._options import LedgerOption
from holdgate.cli._output import complain
from holdgate.cli.mcp._upstreams import ServerOptions, names_sources
from holdgate.config._load import Config
from holdgate.config._locations import shown_url
from holdgate.config._project import FILE_NAME
from holdgate.core._errors import ConfigError, ContractError, describe
from holdgate.core._text import plural, quote, suggest
from holdgate.core._tiers import Tier
from holdgate.core.registries._registry import Registry
from holdgate.policy._settings._gather import gather

if TYPE_CHECKING:
    from holdgate.serve._gateway._clients import Client
    from holdgate.serve._gateway._server import Gateway
    from holdgate.serve._gateway._tickets import Holding

DEFAULT_WAIT, LONGEST_WAIT = 15.0, 3600.0
DEFAULT_PORT = 8766
TOKEN_VARIABLE = "HOLDGATE_GATEWAY_TOKEN"
_WAIT_FOR_SLOW_SERVERS = 15.0  # Clients give a server about 30 seconds to start.
_NOT_FOR_ONE_SERVER = ("tools", "builtin", "profiles", "name", *KINDS)


def gateway(
    servers: ServerOptions,
    wait: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=LONGEST_WAIT,
            metavar="SECONDS",
            help=f"How long a held call waits for a decision before it returns a ticket. By default {DEFAULT_WAIT:g}.",
        ),
    ] = None,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP at /mcp, in place of stdio.")] = False,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="By default, loopback.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"By default {DEFAULT_PORT}; 0 takes a free one.")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            help=f"The clients' bearer token, or several NAME=TOKEN. By default {TOKEN_VARIABLE}, else a new one."
        ),
    ] = None,
    delegate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A token that serves many people, and names each call's principal in _meta."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A name by which clients reach it, as behind a proxy.")
    ] = None,
    ledger: LedgerOption = None,
    elicit: Annotated[
        bool, typer.Option("--elicit", help="Put a held call to the person at the client, whose yes approves it.")
    ] = False,
    held_text: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="What the model is told of a held call, with {tool}, {ticket} and {reason}."),
    ] = None,
) -> None:
    """Serve the configured tools, or the MCP server after --, as one MCP server behind the gate."""
    if not http and (host or port is not None or token or delegate or allow_host):
        raise typer.BadParameter("--host, --port, --token, --delegate and --allow-host go with --http; add it")
    upstream, settings = servers.chosen()
    if upstream is None and not names_tools(settings) and not names_sources(settings):
        raise ConfigError(f"there is nothing to serve; give a server's command after --, or name one in {FILE_NAME}")
    _tell_what_is_untrusted(settings, wraps_one=upstream is not None)
    if not http:
        from holdgate.serve._gateway._detach import detach

        detach()
    require("mcp", "mcp")
    holding = _holding(settings, wait, elicit, held_text)
    from holdgate.serve._gateway._transports import claimed_stdio, first_client, serve_http, serve_stdio
    from holdgate.serve._listener import LOOPBACK, Listener
    from holdgate.serve._tokens import Tokens

    for logger in ("mcp", "holdgate.backends"):
        logging.getLogger(logger).addHandler(_OneLine(logging.WARNING))
    # A project's lock file need not know every server that a client wraps there. One that is named for it must.
    opened = partial(_opened, settings, upstream, ledger, holding, binding=upstream is None or bool(servers.lock))
    if not http:
        with claimed_stdio() as pipe, opened(first_client(pipe)) as served:
            serve_stdio(served, pipe)
        return
    tokens = Tokens.parse([token or os.environ.get(TOKEN_VARIABLE, "")])
    for unknown in set(delegate or ()) - set(tokens.names):
        cure = suggest(unknown, tokens.names) if tokens.names else "give the token as NAME=TOKEN"
        raise ConfigError(f"--delegate: no token has the name {quote(unknown)}; {cure}")
    listener = Listener(host or LOOPBACK, DEFAULT_PORT if port is None else port)
    with closing(listener.socket), opened(None, delegate or ()) as served:
        if tokens.generated:
            complain(f"the token for this run is {tokens.generated} (set {TOKEN_VARIABLE} to keep one)")
        if not listener.is_loopback:
            complain("warning: other machines can connect, and the token travels in the clear; put TLS in front")
        complain(f"listening on {listener.url}/mcp")
        serve_http(served, listener, tokens, allow_host or ())


def _tell_what_is_untrusted(settings: Config, *, wraps_one: bool) -> None:
    unused = ("slack", "reviewers", *(_NOT_FOR_ONE_SERVER if wraps_one else ()))
    powers = [power for key in settings.written or () if key not in unused for power in settings.left_out(key)]
    tell_what_is_left_out(settings, powers + gather(settings).untrusted.get(settings.folder, []))


def _holding(settings: Config, wait: float | None, elicit: bool, text: str | None) -> "Holding":
    from holdgate.serve._gateway._replies import FIELD, HELD_TEXT_FIELDS
    from holdgate.serve._gateway._tickets import Holding

    table = settings.values.get("gateway", {})
    patience: float = table.get("wait", DEFAULT_WAIT) if wait is None else wait
    if not 0 <= patience <= LONGEST_WAIT:
        raise settings.error(("gateway", "wait"), f"must be from 0 to {LONGEST_WAIT:g} seconds")
    words = text or table.get("held_text") or None
    for field in FIELD.findall(words or ""):
        if field not in HELD_TEXT_FIELDS:
            why = f"{quote(field)} is not a field; {suggest(field, HELD_TEXT_FIELDS)}"
            raise ConfigError(f"--held-text: {why}") if text else settings.error(("gateway", "held_text"), why)
    return Holding(patience, elicit or table.get("elicit", False), words)


@contextmanager
def _opened(
    settings: Config,
    upstream: Upstream | None,
    ledger: str | None,
    holding: "Holding",
    lone: "Client | None",
    delegates: Collection[str] = (),
    *,
    binding: bool,
) -> Iterator["Gateway"]:
    from holdgate.serve._gateway._server import Gateway
    from holdgate.serve._gateway._tickets import STATUS_TOOL

    bound: list[Sources] = []

    def bind_sources(config: Config, tools: Registry) -> Callable[[], None]:
        sources, faults = (upstream.build(), {}) if upstream else build_sources(config)
        start = partial(_started, config, sources, faults, lone, has_own_tools=len(tools) > 0)
        tools.register(STATUS_TOOL)
        bound.append(Sources(config.lock, tools, start, binding=binding, absent=len(faults)))
        return bound[0].close

    if upstream is not None:  # A client wraps each of its servers apart, and none should repeat the project's tools.
        settings = settings._replace(values={k: v for k, v in settings.values.items() if k not in _NOT_FOR_ONE_SERVER})
    name = upstream.gate_name if upstream else configured_gate_name(settings)
    with gate_from(settings, ledger, name=name, bind_sources=bind_sources) as gate:
        mirrors = list(bound[0].mirrors.values())
        served = Gateway(gate, mirrors, holding, complain, lone, delegates)
        for mirror in mirrors:
            for tool, reason in mirror.source.skipped.items():
                complain(f"{mirror.source.name}: {tool} is left out: {reason}")
        count = plural(len(served.listing.tools) - 1, "tool")
        complain(f"serving {count} as {gate.name}; held calls go to {shown_url(gate.approvals.url)}")
        tell_that_rules_stay(settings)
        if upstream is not None and not (upstream.trust or upstream.tiers):
            complain("every call is held, reads too; add --trust to go by the server's own annotations")
        elif upstream is None:
            for mirror in mirrors:
                tiers = {tool.tier for tool in published_by(mirror.source).tools.values()}
                if isinstance(mirror.source, MCP) and tiers == {Tier.IRREVERSIBLE} and len(mirror.names) > 1:
                    name = mirror.source.name
                    complain(f"every call to {name} is held; give [mcp.{name}] tiers or `trust = true` in {FILE_NAME}")
        yield served


def _started(
    config: Config,
    sources: dict[str, ToolSource],
    faults: dict[str, str],
    lone: "Client | None",
    *,
    has_own_tools: bool,
) -> dict[str, ToolSource]:
    """Start the sources. One that is down costs only itself, unless nothing else is there to serve."""
    for source in sources.values():
        if lone is not None and isinstance(source, MCP):
            open_for(source, lone)
    down = fetch_all(config, sources, _WAIT_FOR_SLOW_SERVERS)
    if len(down) == len(sources) and not has_own_tools:
        close_all(sources)
        raise ContractError("\n".join((faults | down).values()) or "there is nothing to serve; name a server")
    for why in faults.values():
        complain(f"{why} (it is left out)")
    for why in down.values():
        complain(f"{why} (it is left out until it is up)")
    return sources


class _OneLine(logging.Handler):
    """Shows a record as one line for the operator, with no traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        complain(record.getMessage() + (f" ({describe(error).splitlines()[0]})" if error else ""))
