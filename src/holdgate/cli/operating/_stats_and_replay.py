"""`holdgate stats` and `replay`, which show what the rules ask and what other rules would."""

import json
from typing import Annotated

import typer

from holdgate.assemble._for_commands import approvals_from
from holdgate.cli._open_gate import ReportOptions
from holdgate.cli._options import Format, FormatOption, LedgerOption, parse_time
from holdgate.cli._output import Styled, emit, say
from holdgate.cli._views import call_text
from holdgate.config._load import load_config
from holdgate.config._locations import shown_url
from holdgate.core._decide import Verdict
from holdgate.core._text import plural, shorten
from holdgate.runtime.review._replay import Difference
from holdgate.runtime.review._stats import Holds

SinceOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Only the calls from 2h, 7d or 2026-08-21 on.")]
GateOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this gate's.")]

_WAS = {Verdict.APPLY: "ran unasked", Verdict.PROPOSE: "held", Verdict.DENY: "denied"}
_NOW = {Verdict.APPLY: "run unasked", Verdict.PROPOSE: "be held", Verdict.DENY: "be denied"}
_SPANS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def stats(options: ReportOptions, since: SinceOption = None, gate: GateOption = None) -> None:
    """Show what is held and why, how often it is approved, and how long it waits."""
    with options.approvals() as approvals:
        groups = approvals.stats(since=parse_time(since) if since else None, gate=gate)
    if options.as_json:
        emit({"holds": [group.to_dict() for group in groups]})
        return
    if not groups:
        say("No call was held.")
        return
    head = ["tool", "held by", "held", "approved", "declined", "expired", "waiting", "median wait", "longest"]
    rows = [head, *map(_cells, groups)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(Styled("  ".join(map(str.ljust, row, widths)), dim=row is head))
    for group in groups:
        if group.suggested_rules:
            say()
            say(f"{group.tool} was approved every time ({group.approved:,} of {group.approved:,}). To stop asking:")
            say(f"  allow = {json.dumps(group.suggested_rules, ensure_ascii=False)}")


def replay(
    config: Annotated[str, typer.Option("--config", metavar="FILE", help="The holdgate.toml to try.")],
    since: SinceOption = None,
    gate: GateOption = None,
    limit: Annotated[int, typer.Option(min=1, help="The most differences to list as text.")] = 100,
    format: FormatOption = Format.TEXT,
    ledger: LedgerOption = None,
) -> None:
    """Judge the recorded calls by another file's rules and guards, and list what would differ. Nothing runs."""
    tried = load_config(config)
    with approvals_from(tried if tried.ledger else load_config(), ledger) as approvals:
        found = approvals.replay(config, since=parse_time(since) if since else None, gate=gate)
    if format is Format.JSON:
        emit(found.to_dict())
        return
    heading = ""
    for difference in found.differences[:limit]:
        if heading != (heading := _heading(difference)):
            say(Styled(heading, "red" if difference.overrules_a_person else None, bold=True))
        call = difference.call.call
        say("  ", Styled(difference.id, "yellow"), "  ", call_text(call.name, call.args, 40))
        say("    ", Styled(f"{_WAS[difference.was]} then; now {shorten(difference.reason, 200)}", dim=True))
    more = "; raise --limit to see them all" if len(found.differences) > limit else ""
    say(
        f"{len(found.differences):,} of {plural(found.calls, 'call')} in {shown_url(approvals.url)} would differ{more}."
    )
    for reason, count in found.not_judged.most_common():
        say(Styled(f"Not judged, {plural(count, 'call')}: {reason}.", "yellow"))


def _heading(difference: Difference) -> str:
    if difference.overrules_a_person:
        return "A person declined these, and they would now run unasked:"
    return f"These would now {_NOW[difference.now]}:"


def _cells(group: Holds) -> list[str]:
    cause = f"guard {group.guard}" if group.guard else f"rule {group.rule}" if group.rule else str(group.tier)
    decided = group.held - group.waiting
    approved = f"{group.approved:,} ({group.approved / decided:.0%})" if decided else "0"
    counts = [f"{count:,}" for count in (group.declined, group.expired, group.waiting)]
    waits = map(_span, (group.median_wait, group.longest_wait))
    return [shorten(group.tool, 40), shorten(cause, 40), f"{group.held:,}", approved, *counts, *waits]


def _span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, size = next((span for span in _SPANS if seconds >= 2 * span[1]), _SPANS[-1])
    return f"{seconds / size:.0f} {unit}"
