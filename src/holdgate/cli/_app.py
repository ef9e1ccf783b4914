"""Running a command with typer, and turning its errors into one message and an exit code."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Collection
from dataclasses import fields, is_dataclass
from importlib import import_module
from inspect import Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from holdgate._version import __version__
from holdgate.cli._output import complain
from holdgate.core._errors import HoldgateError, MissingExtra, WiringError

_MODULES = {
    "configuring._doctor": ["doctor"],
    "configuring._check": ["check"],
    "configuring._grant": ["grant"],
    "configuring._trust": ["trust"],
    "history._log": ["log", "prune"],
    "history._undo": ["undo", "redo"],
    "history._diff": ["diff"],
    "reviewing._proposals": ["pending", "show", "approve", "reject", "redirect", "resolve"],
    "reviewing._inbox": ["inbox"],
    "reviewing._slack": ["slack"],
    "reviewing._worker": ["worker"],
    "operating._pause_and_forget": ["pause", "resume", "forget"],
    "operating._stats_and_replay": ["stats", "replay"],
    "running._programs": ["run", "tools"],
    "running._rehearse": ["rehearse"],
    "running._ask": ["ask"],
    "mcp._gateway": ["gateway"],
    "mcp._pin": ["pin"],
    "mcp._login": ["login"],
}
COMMANDS = {name: module for module, names in _MODULES.items() for name in names}
"""Each command is the function of its name in a module of this package. Only the one that is run is loaded."""

_GROUPS = {
    "configuring": "Set up and check",
    "history": "See what happened, and take it back",
    "reviewing": "Decide held calls",
    "operating": "Operate a service",
    "running": "Run something through the gate",
    "mcp": "MCP servers",
}
"""The heading under which the help lists each package's commands."""


class _GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for package, heading in _GROUPS.items():
            commands = [each for each in self.commands.values() if getattr(each, "rich_help_panel", "") == package]
            if commands:
                with formatter.section(heading):
                    formatter.write_dl([(f"{each.name:8}", each.get_short_help_str(200)) for each in commands])


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"holdgate {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A gate between an AI agent and its tools: it runs what is reversible, and holds the rest for you."""


def _hook() -> None:
    """Put holdgate in front of a coding agent: `holdgate hook --install`."""


def _build(commands: Collection[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedCommands,
        add_completion=len(commands) > 1,  # One command alone is being run, and completion is slow to import.
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    app.command("hook", rich_help_panel="configuring")(_hook)  # Only for the help: `main` never lets it get here.
    for name in commands:
        module = COMMANDS[name]
        command = getattr(import_module(f"holdgate.cli.{module}"), name)
        app.command(name, help=command.__doc__, rich_help_panel=module.partition(".")[0])(_with_plain_options(command))
    return app


def _with_plain_options(command: Callable[..., None]) -> Callable[..., None]:
    """A command as typer needs it: where it takes a dataclass, each field becomes an option of its own."""
    parameters = signature(command).parameters.values()
    groups = [each for each in parameters if is_dataclass(each.annotation)]

    def call(**values: Any) -> None:
        for group in groups:
            given = {field.name: values.pop(field.name) for field in fields(group.annotation)}
            values[group.name] = group.annotation(**given)
        command(**values)

    own = [each for each in parameters if each not in groups]
    grouped = [each for group in groups for each in signature(group.annotation).parameters.values()]
    call.__signature__ = Signature([*own, *grouped])  # type: ignore[attr-defined]
    return call


def invoke(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    wanted = COMMANDS.keys() & arguments[:1]
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *where, **more: complain(f"warning: {message}")
            _build(wanted or COMMANDS)(arguments, prog_name="holdgate")
    except SystemExit as done:
        if done.code == 2 and arguments[:1] in (["gateway"], ["pin"]) and "--" not in arguments:
            complain("if that is meant for the MCP server, put -- before the server's command")
        return done.code if isinstance(done.code, int) else int(done.code is not None)
    except HoldgateError as error:
        complain(str(error))
        return 2 if isinstance(error, WiringError | MissingExtra) else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
