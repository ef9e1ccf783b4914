"""`holdgate log` and `prune`."""

import json
import os
from enum import StrEnum
from typing import Annotated, Any

import typer

from holdgate.cli._open_gate import DecisionOptions, GateOptions
from holdgate.cli._options import parse_time
from holdgate.cli._output import Styled, emit, say
from holdgate.cli._views import badge, call_text, local_time
from holdgate.cli.history._turns import has_an_agent, show_turns
from holdgate.core._json import to_text
from holdgate.core._result import Status
from holdgate.core._text import plural, shorten
from holdgate.ledger._records import Event
from holdgate.runtime.review._approvals import storage_of

_EXPLAINED = ("objected", "voted", "returned", "asked")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"


def log(
    options: GateOptions,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's events.")] = None,
    proposal: Annotated[str | None, typer.Option(metavar="ID", help="Only this proposal's.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="Only this conversation's.")] = None,
    gate: Annotated[str | None, typer.Option(metavar="NAME", help="Only this gate's.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    status: Annotated[Status | None, typer.Option(metavar="WORD", help="Only those that led to this status.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's.")] = None,
    principal: Annotated[str | None, typer.Option(metavar="NAME", help="Only the calls made for this person.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="From 2h, 7d or 2026-08-21 on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Up to such a time.")] = None,
    last: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, help="Only the latest few. Text shows 10 turns or 50 events."),
    ] = None,
    all: Annotated[bool, typer.Option("--all", help="Every project's events, in place of this one's turns.")] = False,
    format: Annotated[
        LogFormat, typer.Option("--format", case_sensitive=False, help="jsonl exports JSON Lines.")
    ] = LogFormat.TEXT,
) -> None:
    """Show what a coding agent did in this project, turn by turn. Elsewhere, or with a filter, show the audit trail."""
    start, end = (None if text is None else parse_time(text) for text in (since, until))
    with options.approvals() as approvals:
        if format is LogFormat.TEXT and not any([all, run, proposal, thread, gate, tool, status, by, principal]):
            storage, folder = storage_of(approvals), os.path.realpath(options.folder)
            if has_an_agent(storage, folder):
                show_turns(storage, folder, last or 10, start, end)
                return
        last = last or (50 if format is LogFormat.TEXT else None)
        events = approvals.log(
            gate=gate, thread=thread, run=run, proposal=proposal, tool=tool, status=status, by=by,
            principal=principal, since=start, until=end, last=last,
        )  # fmt: skip
        if format is LogFormat.JSON:
            emit({"events": [event.to_dict() for event in events]})
        elif format is LogFormat.JSONL:
            for event in events:
                typer.echo(json.dumps(event.to_dict()))
        else:
            _show_events(list(events), last)


def prune(
    before: Annotated[str, typer.Option(metavar="WHEN", help="An age such as 90d, or a date such as 2026-08-21.")],
    options: DecisionOptions,
) -> None:
    """Delete old runs that have ended, with their audit events and undo records."""
    moment = parse_time(before)
    with options.approvals() as approvals:
        count = approvals.prune(moment, by=options.by)
    if options.as_json:
        emit({"pruned": count, "before": moment.isoformat()})
    else:
        say(f"Pruned {plural(count, 'call')} that ended before {local_time(moment)}.")


def _show_events(events: list[Event], last: int | None) -> None:
    run = None
    for event in events:
        if event.run_id != run and event.run_id:
            thread = f", thread {event.thread}" if event.thread else ""
            whose = f", for {event.principal}" if event.principal else ""
            say(Styled(f"run {event.run_id} of {event.gate}{thread}{whose}", dim=True))
        run, detail = event.run_id, event.detail
        what = call_text(event.tool, detail.get("args", {}), 40) if event.tool else _without_tool(detail)
        notes = [f"by {event.by}" if event.by else "", detail.get("rule") if event.tool else ""]
        notes += [detail.get("note"), detail.get("error"), detail.get("reason") if event.event in _EXPLAINED else ""]
        notes += [
            f"guard {detail['guard']}" + ("" if detail["enforced"] else ", not enforced") if "guard" in detail else ""
        ]
        remark = shorten("; ".join(filter(None, notes)), 200)
        stamp = Styled(f"  {local_time(event.at)}  {(event.record_id or '')[:8]:8}  ", dim=True)
        say(stamp, badge(event.event, 13), what, Styled(f"  ({remark})" if remark else "", dim=True))
    if not events:
        say("The audit trail has no such events.")
    elif len(events) == last:
        say(Styled(f"These are the last {last}; raise --last to see more.", dim=True))


def _without_tool(detail: dict[str, Any]) -> str:
    return shorten(to_text(detail.get("prompt", detail)), 200)
