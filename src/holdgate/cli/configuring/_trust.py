"""`holdgate trust`."""

import os
from typing import Annotated

import typer

from holdgate.cli._options import Format, FormatOption
from holdgate.cli._output import emit, say
from holdgate.config._load import load_config, project_folder
from holdgate.core._errors import ConfigError
from holdgate.core._text import quote
from holdgate.policy._files._git import repository_root
from holdgate.policy._settings._gather import gather
from holdgate.policy._trust import set_trust, trusted_folders


def trust(
    folder: Annotated[str | None, typer.Argument(metavar="FOLDER", help="By default, this project.")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False,
    show: Annotated[bool, typer.Option("--list", help="List the trusted folders, and change nothing.")] = False,
    format: FormatOption = Format.TEXT,
) -> None:
    """Let the allow rules in a project's own files count."""
    if show:
        if format is Format.JSON:
            emit({"trusted": trusted_folders()})
        else:
            for line in trusted_folders() or ["No folder is trusted."]:
                say(line)
        return
    if not revoke and not os.path.isdir(folder or "."):
        raise ConfigError(f"{quote(str(folder))} is not a folder; check the path")
    start = os.path.realpath(folder or ".")
    waiting = {} if revoke else gather(load_config(start), start, chosen=False).untrusted
    folders = [start] if folder else _project_folders(start, waiting, revoke)
    for each in folders:
        set_trust(each, not revoke)
    if format is Format.JSON:
        emit(
            {"folders": folders, "trusted": not revoke, "permissions": [p for f in folders for p in waiting.get(f, ())]}
        )
        return
    for each in folders:
        say(
            f"{each} is no longer trusted." if revoke else f"{each} is trusted.",
            " Its files may now:" if each in waiting else "",
        )
        for permission in waiting.get(each, ()):
            say("  ", permission)


def _project_folders(start: str, waiting: dict[str, list[str]], revoke: bool) -> list[str]:
    """The folders whose files apply in `start`."""
    near = [start, project_folder(start), repository_root(start)]
    trusted = [folder for folder in trusted_folders() if folder in near]
    return (trusted if revoke else list(waiting) or trusted) or [project_folder(start)]
