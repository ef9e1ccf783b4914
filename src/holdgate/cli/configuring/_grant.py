"""`holdgate grant`, which adds an allow rule to one thread."""

from contextlib import nullcontext
from typing import Annotated

import typer

from holdgate.assemble._for_commands import default_gate_name
from holdgate.cli._open_gate import DecisionOptions, opened_ledger, tell_what_is_left_out
from holdgate.cli._output import emit, say
from holdgate.core._errors import WiringError
from holdgate.core._text import quote
from holdgate.policy._rules._rule import parse_rule


def grant(
    options: DecisionOptions,
    thread: Annotated[str, typer.Argument(metavar="THREAD", help="The conversation.")],
    rule: Annotated[str | None, typer.Argument(metavar="RULE", help="An allow rule. Without one, list them.")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the grant back.")] = False,
    gate: Annotated[str | None, typer.Option(metavar="NAME", help="The gate. By default, this project's.")] = None,
) -> None:
    """Allow what a rule matches from now on, in one thread."""
    if rule is None and revoke:
        raise WiringError("--revoke needs the rule to take back; `holdgate grant THREAD` lists them")
    rule = rule if rule is None else parse_rule(rule).text
    settings = options.settings
    if gate is None and settings.left_out("name"):
        raise WiringError(f"{settings.untrusted_words(settings.left_out('name'))}, or name the gate with --gate")
    tell_what_is_left_out(settings, settings.left_out("tools") if gate is None else [])
    opened = opened_ledger(settings, options.ledger) if gate is None else nullcontext((options.approvals(), None))
    with opened as (approvals, own):
        name = gate or (own.name if own else default_gate_name(settings))
        if rule is not None and revoke and rule not in approvals.grants(name, thread):
            raise WiringError(f"{quote(rule)} is not granted to {quote(thread)}; `holdgate grant THREAD` lists what is")
        if rule is not None:
            (approvals.revoke if revoke else approvals.grant)(name, thread, rule, by=options.by)
        rules = approvals.grants(name, thread)
    if options.as_json:
        emit({"gate": name, "thread": thread, "grants": rules})
        return
    say(f"Granted to {quote(thread)}:" if rules else f"Nothing is granted to {quote(thread)}.")
    for text in rules:
        say("  ", text)
