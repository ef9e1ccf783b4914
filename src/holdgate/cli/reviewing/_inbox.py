"""`holdgate inbox`, which serves the reviewers' web page."""

import os
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from holdgate._lazy import require
from holdgate.assemble._for_commands import TOOL_KEYS, made_by_tools_of, with_its_tools
from holdgate.cli._open_gate import GateOptions, opened_gate, opened_ledger, tell_that_rules_stay, tell_what_is_left_out
from holdgate.cli._output import Styled, complain, say
from holdgate.config._locations import shown_url
from holdgate.config._trust import own_ledger_files
from holdgate.runtime.review._approvals import storage_of
from holdgate.runtime.review._reviewers import check_listed, configured_reviewer, system_user
from holdgate.serve._listener import LOOPBACK, Listener
from holdgate.serve._tokens import Tokens

TOKENS_VARIABLE = "HOLDGATE_INBOX_TOKENS"


def inbox(
    options: GateOptions,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="NUMBER", help="0 takes any free port.")] = 8484,
    token: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TOKEN", help=f"A reviewer's token. By default ${TOKENS_VARIABLE}, else a new one."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A public name of the inbox, as behind a proxy.")
    ] = None,
) -> None:
    """Serve a web page on which to decide proposals."""
    require("web", "starlette", "jinja2", "uvicorn")
    from holdgate.serve._inbox._app import build
    from holdgate.serve._inbox._decisions import LateGate

    # Taken out of the environment, so that no approved command inherits the right to approve the next.
    configured = os.environ.pop(TOKENS_VARIABLE, "")
    tokens = Tokens.parse(token or [configured])
    settings, ledger = options.settings, options.ledger
    if not tokens.generated:  # That one is shown only to whoever starts the command, who has the ledger anyway.
        check_listed(settings, [*tokens.names, *([system_user()] if tokens.has_unnamed else [])])
    if untrusted_tools := settings.left_out(*TOOL_KEYS):  # A Gate in their code may have a ledger of its own.
        ledger = ledger or settings.ledger or next(iter(own_ledger_files(settings.folder)), None)
    tell_what_is_left_out(settings, settings.left_out("reviewers"))
    with opened_ledger(settings, ledger, serving=True) as (approvals, gate), ExitStack() as later:
        storage_of(approvals).ledger  # noqa: B018 - opened now, so that a faulty ledger stops the command
        listener = Listener(host, port)
        late = LateGate(
            partial(made_by_tools_of, settings),
            lambda: later.enter_context(opened_gate(with_its_tools(settings), approvals.url, serving=True)),
        )
        hosts, reviewers = [listener.host, *(allow_host or ())], partial(configured_reviewer, settings)
        app = build(gate or approvals, tokens, hosts, reviewers, late if untrusted_tools else None)
        # A browser sends the part after # to no server, so it reaches no log.
        link = f"{listener.url}/#token={tokens.generated}" if tokens.generated else f"{listener.url}/"
        say("Open ", Styled(link, "cyan", bold=True))
        say(Styled(f"It shows the proposals in {shown_url(approvals.url)}", dim=True))
        if gate:
            say(Styled(f"It runs and undoes the calls of {gate.name}", dim=True))
            tell_that_rules_stay(settings)
        elif untrusted_tools:
            say(Styled(f"It runs and undoes the calls that the tools of {settings.folder} made.", dim=True))
        else:
            say(Styled("No tools are configured here, so it decides, and each call's own gate runs it.", dim=True))
        if not listener.is_loopback:
            complain("warning: other machines can connect, and the traffic is not encrypted; put an HTTPS proxy first")
        listener.serve(app, grace=None)
