"""`holdgate run`, which gates a program, and `holdgate tools`, which lists what one may call."""

import json
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from holdgate.cli._open_gate import ReportOptions, opened_gate
from holdgate.cli._options import ConfigOption, PrincipalOption
from holdgate.cli._output import complain, emit, fail_unless, say
from holdgate.cli._views import badge, call_text, next_steps, show_lines, show_next, show_result
from holdgate.config._files import read_stream, read_text
from holdgate.config._load import load_config
from holdgate.config._locations import ledger_url, shown_url
from holdgate.core._errors import InvalidProgram
from holdgate.core._json import parse_json
from holdgate.core._program import Program, as_program
from holdgate.core._result import Outcome, Status
from holdgate.core._text import plural
from holdgate.core.registries._render import render_capabilities
from holdgate.models._providers import PROVIDERS
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._proposal import Proposal

ToolFormat: Any = StrEnum("ToolFormat", {name.upper(): name for name in ("text", "json", *PROVIDERS)})  # type: ignore[misc]


def run(
    options: ReportOptions,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A JSON list of calls, or a provider's reply; - is stdin.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="The conversation that it belongs to.")] = None,
    principal: PrincipalOption = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Run nothing again if this key was used.")] = None,
    cwd: Annotated[str | None, typer.Option(metavar="FOLDER", help="The calls' working folder.")] = None,
    ordered: Annotated[bool, typer.Option("--ordered", help="Skip the calls after a held one.")] = False,
    atomic: Annotated[bool, typer.Option("--atomic", help="On a failure, undo the calls before it.")] = False,
) -> None:
    """Verify a program, run what may run, and hold the rest."""
    settings = load_config(options.config, runs_tools=True)
    text = read_stream(sys.stdin.buffer, "stdin") if file == "-" else read_text(file)
    with opened_gate(settings, options.ledger) as gate:
        program = _read(text, gate)
        if dry_run:
            plan = _plan(gate, program, cwd, thread, principal)
        else:
            outcome = gate.run(
                program, cwd=cwd, thread=thread, key=key, ordered=ordered, atomic=atomic, principal=principal
            )
            held = [gate.proposal(result.proposal_id) for result in outcome.held if result.proposal_id]
    if dry_run:
        _show_plan(plan, as_json=options.as_json)
        return
    for problem in outcome.problems:
        if problem.position is None:
            complain(f"{'stdin' if file == '-' else file}: {problem}")
    if options.as_json:
        emit({**outcome.to_dict(), **_for_provider(outcome)})
    else:
        elsewhere = gate.approvals.url != ledger_url(settings.ledger)
        flags = {"--config": options.config, "--ledger": shown_url(gate.approvals.url) if elsewhere else None}
        _show_outcome(outcome, held, [word for flag, value in flags.items() if value for word in (flag, value)])
    fail_unless(outcome.ok)


def tools(
    format: Annotated[
        ToolFormat, typer.Option("--format", case_sensitive=False, help="For a prompt, a script or a provider's API.")
    ] = ToolFormat["TEXT"],
    config: ConfigOption = None,
) -> None:
    """List the configured tools, as a model is to see them."""
    with opened_gate(load_config(config, runs_tools=True)) as gate:
        offered = gate.offered()
    if format == "text":
        show_lines(render_capabilities(offered), "")
    elif format == "json":
        emit({"tools": [capability.to_dict() for capability in offered.capabilities()]})
    else:
        from holdgate.models import tool_definitions

        typer.echo(json.dumps(tool_definitions(offered, format.value), indent=2))


def _read(text: str, gate: Gate) -> Program:
    try:
        document = parse_json(text)
    except ValueError:
        document = None
    if isinstance(document, dict) and "name" not in document:
        from holdgate.models import parse_reply

        return parse_reply(document, gate.tools)
    return as_program(document if isinstance(document, list | dict) else text, setup_of(gate).limits)


def _for_provider(outcome: Outcome) -> dict[str, object]:
    if outcome.program.provider is None:
        return {}
    from holdgate.models import format_results

    return {"provider": outcome.program.provider, "next_request": format_results(outcome)}


def _plan(gate: Gate, program: Program, cwd: str | None, thread: str | None, principal: str | None) -> dict[str, Any]:
    try:
        plan = gate.check(program, cwd=cwd, thread=thread, principal=principal)
    except InvalidProgram as error:
        return {"ok": False, "calls": [], "problems": list(map(str, error.problems)), "feedback": error.feedback}
    return {"ok": not plan.deny, **plan.to_dict(), "problems": []}


def _show_plan(plan: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        emit(plan)
    elif "feedback" in plan:
        show_lines(plan["feedback"], "")
    else:
        for line in plan["calls"]:
            say(badge(line["verdict"]), call_text(line["call"]["name"], line["call"]["args"]))
            show_lines(line["reason"], dim=True)
        say()
        say("Nothing was run." if plan["ok"] else "Nothing was run, and with a denied call nothing would be.")
    fail_unless(plan["ok"])


def _show_outcome(outcome: Outcome, held: list[Proposal], flags: list[str]) -> None:
    if any(problem.position is None for problem in outcome.problems) and len(outcome.results) > 20:
        say(badge(Status.INVALID), f"all {plural(len(outcome.results), 'call')}")
        return
    for result in outcome.results:
        show_result(result)
    if not outcome.results and not outcome.problems:
        say("The program has no calls.")
    for proposal in held:
        say()
        say(proposal.ask)
        show_next([[*words, *flags] for words in next_steps(proposal)])
    if sum(proposal.run_id == outcome.id for proposal in held) > 1:
        say()
        say("To approve them all, in order:")
        show_next([["approve", "--run", outcome.id, *flags]])
    if any(result.status is Status.APPLIED and result.audit.get("undoable") for result in outcome.results):
        say()
        say("To take this run back:")
        show_next([["undo", outcome.id, *flags]])
