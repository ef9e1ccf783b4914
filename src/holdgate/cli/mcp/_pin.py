"""`holdgate pin`, which writes the lock file."""

import os
from typing import Annotated

import typer

from holdgate.backends._configured_sources import KINDS, build_sources, close_all, fetch_all
from holdgate.backends._mcp._server import MCP, list_for_every_client
from holdgate.backends._pins import drift, read_lock, write_lock
from holdgate.backends._source import published_by
from holdgate.cli._options import Format, FormatOption
from holdgate.cli._output import CHANGE_COLOURS, Styled, complain, emit, fail_unless, say
from holdgate.cli.mcp._upstreams import ServerOptions, names_sources
from holdgate.config._project import FILE_NAME
from holdgate.core._errors import ConfigError, ContractError
from holdgate.core._text import plural


def pin(
    servers: ServerOptions,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit with 1 on any drift.")] = False,
    format: FormatOption = Format.TEXT,
) -> None:
    """Write the backends' contracts to the lock file. A tool that later differs from its pin is held."""
    upstream, settings = servers.chosen(pinning=True)
    if upstream is None and not names_sources(settings):
        raise ConfigError(
            f"there is nothing to pin; put [mcp.NAME] or [openapi.NAME] in {FILE_NAME}, or give a command"
        )
    locked = read_lock(settings.lock)
    before, existed = locked or {}, locked is not None
    sources, faults = (upstream.build(), {}) if upstream else build_sources(settings)
    try:
        faults |= fetch_all(settings, sources)
        up = {key: source for key, source in sources.items() if key not in faults}
        for source in up.values():
            if isinstance(source, MCP):
                list_for_every_client(source)
    finally:
        close_all(sources)
    if faults and not up:
        raise ContractError("\n".join(faults.values()))
    for why in faults.values():
        complain(f"{why}; its pins stay as they are")
    present = {key: published_by(source).contracts() for key, source in up.items()}
    # One file holds the pins of the configured sources and of single servers, and each run speaks only for its own.
    ours = present if upstream else [key for key in before if key.partition(".")[0] in KINDS and key not in faults]
    changes = drift({key: pins for key, pins in before.items() if key in ours}, present)
    ok = not faults and (not check or (existed and not changes))
    if not check:
        write_lock(settings.lock, {key: pins for key, pins in before.items() if key not in ours} | present)
    skipped = [(key, tool, reason) for key, source in sources.items() for tool, reason in source.skipped.items()]
    count = sum(map(len, present.values()))
    if format is Format.JSON:
        left_out = [{"source": key, "tool": tool, "reason": reason} for key, tool, reason in skipped]
        drifted = [change._asdict() for change in changes]
        emit({"ok": ok, "lock": settings.lock, "tools": count, "drift": drifted, "skipped": left_out})
    else:
        for key, tool, reason in skipped:
            say(Styled(f"{key}: {tool} is left out: {reason}", dim=True))
        for change in changes if existed else ():
            word = Styled(f"{change.change:<8}", CHANGE_COLOURS[change.change])
            say(word, f"{change.source}: ", Styled(change.tool, bold=True))
            for detail in change.details:
                say(f"  {detail}")
        say(_summary(os.path.relpath(settings.lock), plural(count, "tool"), len(changes), check, existed))
    fail_unless(ok)


def _summary(lock: str, tools: str, drifted: int, check: bool, existed: bool) -> str:
    if not check:
        return f"Pinned {tools} in {lock}."
    if not existed:
        return f"There is no {lock}. Write it with `holdgate pin`, and commit it."
    if drifted:
        return f"{plural(drifted, 'difference')} from {lock}. Review, then accept with `holdgate pin`."
    return f"No drift: {tools} as pinned in {lock}."
