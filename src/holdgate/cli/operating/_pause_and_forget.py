"""`holdgate pause`, `resume` and `forget`."""

from typing import Annotated

import typer

from holdgate.cli._open_gate import DecisionOptions, GateOptions
from holdgate.cli._output import Styled, complain, emit, fail_unless, say
from holdgate.config._locations import shown_url
from holdgate.core._decide import Subject
from holdgate.core._errors import ConfigError
from holdgate.core._result import Status
from holdgate.core._text import plural, suggest
from holdgate.core._tiers import Tier
from holdgate.runtime._recorded_calls import matcher_of, stops
from holdgate.runtime.review._approvals import Approvals, storage_of


def pause(
    options: DecisionOptions,
    reason: Annotated[str, typer.Argument(metavar="[REASON]", help="What to tell agents and reviewers.")] = "",
    named_reason: Annotated[str, typer.Option("--reason", hidden=True)] = "",
    gate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this gate. By default, all of the ledger's.")
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="RULE", help="Only the calls that this rule matches.")] = None,
) -> None:
    """Stop all changes, in every process, until `holdgate resume`."""
    with _the_right_ledger(options) as approvals:
        made = approvals.pause(" ".join(filter(None, [reason, named_reason])), gate=gate, tool=tool, by=options.by)
        stored = storage_of(approvals).ledger
        running = [record.id for record in stored.find(statuses=[Status.RUNNING]) if stops(record, made)]
        if gate is not None and gate not in (gates := stored.gates()):
            complain(f"warning: the ledger has no call of a gate named {gate}; {suggest(gate, gates)}")
        known = (Subject((name,), Tier.IRREVERSIBLE) for name in stored.tools())
        if tool is not None and not any(map(matcher_of(tool).reaches, known)):
            complain(f"warning: the ledger has no call of a tool that {tool} names; check its spelling")
    if options.as_json:
        emit({"pause": made.to_dict(), "running": running})
        return
    say(Styled(made.text, bold=True))
    say(f"This holds for every process that uses {shown_url(approvals.url)}. To go on: holdgate resume")
    if running:
        say(f"{plural(len(running), 'call')} had started before, and may still finish: {', '.join(running[:10])}")


def resume(
    options: DecisionOptions,
    gate: Annotated[str | None, typer.Option(metavar="NAME", help="Only the pauses that name this gate.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="RULE", help="Only those that name this rule.")] = None,
) -> None:
    """End a pause, or accept a restored ledger. Approved calls then run."""
    with _the_right_ledger(options) as approvals:
        lifted, left = approvals.resume(gate=gate, tool=tool, by=options.by), approvals.pauses()
    if options.as_json:
        emit({"resumed": [each.to_dict() for each in lifted], "pauses": [each.to_dict() for each in left]})
    else:
        for each in lifted:
            say("Accepted the restored ledger." if each.restored_in else f"Ended: {each.text}")
        for each in left:
            say(Styled(f"Still in force: {each.text}", "yellow"))
        if not lifted:
            say("No pause names that. A plain `holdgate resume` ends them all." if left else "Nothing is paused.")
    fail_unless(bool(lifted or not left))


def forget(
    options: DecisionOptions,
    principal: Annotated[str, typer.Option(metavar="NAME", help="The person for whom the agent acted.")],
) -> None:
    """Erase a person's arguments, outputs, prompts and conversations. That the calls happened stays."""
    with _the_right_ledger(options) as approvals:
        count = approvals.forget(principal, by=options.by)
    if options.as_json:
        emit({"principal": principal, "calls": count})
    elif count:
        say(f"Erased the details of {plural(count, 'call')} for {principal}, and their prompts and conversations.")
    else:
        say(f"{shown_url(approvals.url)} has no call for {principal}. Any prompts and conversations are erased.")


def _the_right_ledger(options: GateOptions) -> Approvals:
    """Open the ledger that is meant. On the default one, the command would report success and achieve nothing."""
    settings, ledger = options.settings, options.ledger
    if not ledger and (left_out := settings.left_out("ledger")):
        raise ConfigError(f"{settings.untrusted_words(left_out)}, or pass --config {settings.path}")
    if not (ledger or settings.ledger) and settings.as_trusted().values.get("tools"):
        with Approvals() as default:
            complain(f"if your Gate has a ledger other than {shown_url(default.url)}, pass --ledger")
    return options.approvals()
