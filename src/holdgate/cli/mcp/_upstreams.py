"""The options with which `holdgate gateway`, `pin` and `login` name their MCP servers."""

import os
from dataclasses import dataclass
from typing import Annotated

import typer

from holdgate.assemble._for_commands import TOOL_KEYS, names_tools
from holdgate.backends._configured_sources import KINDS
from holdgate.backends._mcp._servers_file import USUAL_NAME, server_tables, servers_file
from holdgate.backends._mcp._upstream import Upstream
from holdgate.config._load import Config, load_config
from holdgate.config._project import FILE_NAME
from holdgate.core._errors import ConfigError
from holdgate.core._text import quote

SettingsOption = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help=f"The {FILE_NAME} to use, by default the nearest; or a client's list of servers, such as {USUAL_NAME}.",
    ),
]


@dataclass(kw_only=True)
class ServerOptions:
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]",
            help="One MCP server's command or URL, in place of the configured sources.",
            show_default=False,
        ),
    ] = None
    trust: Annotated[bool, typer.Option("--trust", help="Take the tiers from that server's annotations.")] = False
    tier: Annotated[
        list[str] | None,
        typer.Option("--tier", metavar="TOOL=TIER", help="Your own word on that server's tools. TOOL may have stars."),
    ] = None
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="That server's name, as in the rule mcp__NAME__tool.")
    ] = None
    lock: Annotated[
        str | None,
        typer.Option("--lock", metavar="FILE", help="The lock file, in place of the project's holdgate.lock."),
    ] = None
    config: SettingsOption = None

    def chosen(self, *, pinning: bool = False) -> tuple[Upstream | None, Config]:
        """The one server after `--`, if there is one, and the settings."""
        if bad := [pair for pair in self.tier or () if "=" not in pair]:
            raise typer.BadParameter(f"--tier {quote(bad[0])} has no tier; write --tier TOOL=read_only")
        tiers = dict(pair.rsplit("=", 1) for pair in self.tier or ())
        load = load_config if self.command and not _is_json(self.config) else settings_in
        settings = load(self.config, runs_tools=pinning)
        if self.lock:
            if not pinning and not os.path.exists(self.lock):
                raise ConfigError(f"{self.lock}: there is no such lock file; write it with `holdgate pin --lock`")
            settings = _with(settings, lock=os.path.abspath(self.lock))
        if self.command:
            return Upstream(self.command, self.name, self.trust, tiers), settings
        if self.name or ((self.trust or tiers) and servers_file(settings) is None):
            raise typer.BadParameter(f"--trust, --tier and --name go with a command after --; {FILE_NAME} has its own")
        if self.trust or tiers:  # They speak for every server of a client's file, where holdgate.toml does not.
            own, given = settings.values.get("mcp", {}), {"trust": self.trust, "tiers": tiers}
            tables = {key: given | own.get(key, {}) for key in server_tables(settings).from_file}
            settings = _with(settings, mcp=own | tables)
        return None, settings


def settings_in(config: str | None, *, runs_tools: bool = False) -> Config:
    """The settings. Where they name no tools, the project's own `.mcp.json` does. Its servers too need trust."""
    if config is not None and _is_json(config):
        servers = os.path.abspath(config)
        settings = load_config(os.path.dirname(servers) if os.path.exists(servers) else None, runs_tools=runs_tools)
    else:
        settings = load_config(config, runs_tools=runs_tools)
        servers = settings.resolve(USUAL_NAME)
        if not settings.trusted and (left_out := _servers_left_out(settings)):
            raise ConfigError(f"{settings.untrusted_words(left_out)}, or name the file with --config")
        if names_tools(settings) or servers_file(settings) or not os.path.exists(servers):
            return settings
    return _with(settings, gateway={**settings.values.get("gateway", {}), "servers": servers})


def _is_json(config: str | None) -> bool:
    return config is not None and config.lower().endswith(".json")


def _servers_left_out(settings: Config) -> list[str]:
    """The tools and servers that a gateway would serve, if the project were trusted."""
    file = servers_file(settings.as_trusted()) or settings.resolve(USUAL_NAME)
    return settings.left_out(*TOOL_KEYS) or ([f"use the servers of {file}"] if os.path.exists(file) else [])


def names_sources(settings: Config) -> bool:
    return any(settings.values.get(kind) for kind in KINDS) or servers_file(settings) is not None


def _with(settings: Config, **values: object) -> Config:
    return settings._replace(values={**settings.values, **values})
