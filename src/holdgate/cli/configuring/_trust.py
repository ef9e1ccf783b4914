"""`holdgate trust`, which lets a project's own files count."""

import os
from typing import Annotated

import typer

from holdgate.backends._mcp._servers_file import USUAL_NAME
from holdgate.cli._options import Format, FormatOption
from holdgate.cli._output import emit, say
from holdgate.config._load import Config, find_config, load_config
from holdgate.config._project import project_of
from holdgate.config._trust import set_trust, trusted_folders
from holdgate.core._errors import ConfigError
from holdgate.core._text import quote
from holdgate.policy._files._git import repository_root
from holdgate.policy._settings._gather import gather


def trust(
    folder: Annotated[str | None, typer.Argument(metavar="FOLDER", help="By default, this project.")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False,
    show: Annotated[bool, typer.Option("--list", help="List the trusted folders, and change nothing.")] = False,
    format: FormatOption = Format.TEXT,
) -> None:
    """Let the code, servers and allow rules in a project's own files count."""
    if show:
        if format is Format.JSON:
            emit({"trusted": trusted_folders()})
        else:
            for line in trusted_folders() or ["No folder is trusted."]:
                say(line)
        return
    start = os.path.realpath(folder or ".")
    waiting = {} if revoke else _asked_for(folder or ".")
    folders = [start] if folder else list(waiting) or _project_folders(start, revoke)
    for each in folders:
        set_trust(each, not revoke)
    if format is Format.JSON:
        permissions = [permission for each in folders for permission in waiting.get(each, ())]
        emit({"folders": folders, "trusted": not revoke, "permissions": permissions})
        return
    for each in folders:
        say(f"{each} is {'no longer ' if revoke else ''}trusted.", " Its files may now:" if each in waiting else "")
        for permission in waiting.get(each, ()):
            say("  ", permission)


def _asked_for(folder: str) -> dict[str, list[str]]:
    if not os.path.isdir(folder):
        raise ConfigError(f"{quote(folder)} is not a folder; check the path")
    config = load_config(start := os.path.realpath(folder))
    waiting = waiting_for_trust(config, start)
    if not config.trusted and os.path.exists(servers := config.resolve(USUAL_NAME)):
        waiting.setdefault(config.folder, []).append(f"use the servers of {servers}")
    return waiting


def waiting_for_trust(config: Config, start: str | None = None) -> dict[str, list[str]]:
    """By folder, what its files may do only once it is trusted."""
    waiting = gather(config, start).untrusted
    if left_out := config.left_out():
        waiting[config.folder] = left_out + waiting.get(config.folder, [])
    return waiting


def _project_folders(start: str, revoke: bool) -> list[str]:
    """The folders whose files apply in `start`."""
    settings = find_config(start)
    near = [start, project_of(start), repository_root(start), settings and os.path.dirname(settings)]
    trusted = [folder for folder in trusted_folders() if folder in near]
    return trusted or [os.path.dirname(settings) if settings and not revoke else project_of(start)]
