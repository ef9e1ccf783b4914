"""`holdgate rehearse`, which runs a command in a view and keeps what can be undone."""

import os
import shlex
import signal
import sys
from typing import Annotated, NoReturn

import typer

from holdgate.assemble._for_commands import ledger_from
from holdgate.assemble._rehearsal_gate import TOOL, rehearsal_gate, rules_in
from holdgate.changes._model import tally
from holdgate.changes._store import StoredChanges
from holdgate.cli._open_gate import tell_what_is_left_out
from holdgate.cli._options import ByOption, Format, FormatOption, LedgerOption
from holdgate.cli._output import Styled, complain, emit, say
from holdgate.cli._views import show_diff, show_listing, show_next
from holdgate.config._load import load_config
from holdgate.config._locations import ledger_url, shown_url, sqlite_path
from holdgate.config._project import project_of
from holdgate.core._decide import Decision, Scope, Subject, Verdict, decide, tighter
from holdgate.core._result import Result, Status
from holdgate.core._text import listing
from holdgate.core._tiers import Tier
from holdgate.policy._settings._gather import gather
from holdgate.process._bash import Shell, users_shell
from holdgate.process._terminal import Terminal
from holdgate.rehearsal import _driver
from holdgate.rehearsal._driver import why_no_rehearsal
from holdgate.rehearsal._outcome import SECRET_FILES, Rehearsal
from holdgate.runtime._gate import Gate
from holdgate.runtime._inputs import person

_BASH = Subject(("Bash",), Tier.EXTERNAL_REVERSIBLE, "shell")


def rehearse(
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="A shell command in quotes, or its words after --.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and keep none.")] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", min=0.001, help="Stop it after this.")] = None,
    by: ByOption = None,
    format: FormatOption = Format.TEXT,
    ledger: LedgerOption = None,
) -> None:
    """Run a command with no network, show what it changed, and keep that so that it can be undone."""
    command = words[0] if len(words) == 1 else shlex.join(words)
    if not command.strip():
        raise typer.BadParameter("the command is empty; give one, as in: holdgate rehearse 'make clean'")
    cwd, config = os.getcwd(), load_config()
    project = project_of(cwd)
    url, rulebook = ledger_url(ledger_from(config, ledger)), rules_in(cwd)
    tell_what_is_left_out(config, gather(config).untrusted.get(config.folder, []))
    scope = Scope(cwd, tuple(dict.fromkeys([cwd, project])), tuple(filter(None, [sqlite_path(url)])))
    by_text = decide(_BASH, {"command": command}, rulebook, scope)
    if by_text.forbidden:
        _give_up(format, Status.DENIED, f"not run: {by_text.reason}")

    terminal = Terminal([signal.SIGINT])
    echo = terminal.write if format is Format.TEXT else None
    shell = Shell(users_shell(os.environ))
    rehearsal = _driver.rehearse(
        command, rulebook, scope, shell=shell, timeout=timeout, ledger=url, echo=echo, watch=terminal.watch
    )
    try:
        if terminal.last:
            typer.echo("" if terminal.last == b"\n" else "\n")
        if (changes := rehearsal.changes) is None:
            _give_up(format, Status.FAILED, _why_nothing(rehearsal), rehearsal)
        decision = rehearsal.reading.decision
        assert decision
        if by_text.effect == "ask" and changes.entries:
            rehearsal.decide(decision := tighter(decision, by_text))
        if dry_run:
            _show_dry_run(rehearsal, changes, decision, format)
            raise typer.Exit(rehearsal.status)
        with rehearsal_gate(project, url, rehearsal) as gate:
            [result] = gate.run([{"name": TOOL, "args": {"command": command}}], by=person(by)).results
            if format is Format.JSON:
                emit({"result": result.to_dict(), "run_id": result.run_id, "files": _files(changes)})
            else:
                _show_changes(rehearsal, changes)
                result = _ask(gate, result, rehearsal, by) if result.status is Status.HELD else result
                _show_ending(result, changes, ["--ledger", shown_url(url)] if ledger else [])
    finally:
        rehearsal.discard()
    raise typer.Exit(rehearsal.status if _is_kept(result, changes) else 1)


def _why_nothing(rehearsal: Rehearsal) -> str:
    if rehearsal.fallback is None:
        return str(rehearsal.report.error)
    if obstacle := why_no_rehearsal():
        return f"nothing was changed, since {rehearsal.fallback}; {obstacle.cure}"
    return f"nothing was kept: {rehearsal.fallback}; if it needs the real world, run it without holdgate"


def _give_up(format: Format, status: Status, why: str, rehearsal: Rehearsal | None = None) -> NoReturn:
    if format is Format.JSON:
        output, audit = (rehearsal.report.output, dict(rehearsal.report.audit)) if rehearsal else (None, {})
        emit({"result": {"status": status, "output": output, "error": why, "audit": audit}, "files": []})
    else:
        complain(why)
    raise typer.Exit((rehearsal and rehearsal.status) or 1)


def _show_changes(rehearsal: Rehearsal, changes: StoredChanges) -> None:
    say(Styled(tally(changes.summary).capitalize() + ("" if changes.entries else "."), bold=True))
    show_listing(changes.listing(os.path.realpath(rehearsal.cwd), 20), "  ")
    if rehearsal.reached:
        say(Styled(f"It was out of reach of {listing(rehearsal.reached, 5)}.", "yellow"))
    if rehearsal.report.error:
        say(Styled(f"{rehearsal.report.error.capitalize()}.", "red"))


def _show_dry_run(rehearsal: Rehearsal, changes: StoredChanges, decision: Decision, format: Format) -> None:
    report, cwd = rehearsal.report, os.path.realpath(rehearsal.cwd)
    if format is Format.JSON:
        result = {"status": Status.SKIPPED, "output": report.output, "error": report.error, "audit": dict(report.audit)}
        found = {"decision": decision.to_dict(), "files": _files(changes), "diff": changes.patch(cwd, SECRET_FILES)}
        emit({"result": result, **found})
        return
    _show_changes(rehearsal, changes)
    if changes.entries:
        say()
        show_diff(changes.patch(cwd, SECRET_FILES))
        say()
        would = "be refused" if decision.verdict is Verdict.DENY else "wait for your approval"
        if decision.verdict is not Verdict.APPLY:
            say(Styled(f"It would {would}: {decision.cause or decision.reason}.", "yellow"))
        say("This was a dry run, so nothing was kept.")


def _ask(gate: Gate, held: Result, rehearsal: Rehearsal, by: str | None) -> Result:
    """Let the person who typed the command decide there and then, if they are at a terminal."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return held
    assert held.proposal_id
    assert rehearsal.changes
    say()
    show_diff(rehearsal.changes.short_patch(os.path.realpath(rehearsal.cwd), rehearsal.leading, SECRET_FILES))
    say(Styled(f"Nothing is kept yet: {held.reason}.", "yellow"))
    if typer.confirm("Keep these changes?"):
        return gate.approve(held.proposal_id, by=by)
    gate.reject(held.proposal_id, by=by)
    return Result(held.call, Status.REJECTED, "you declined")


def _show_ending(result: Result, changes: StoredChanges, flags: list[str]) -> None:
    if result.status is Status.HELD:
        say()
        say(Styled(f"Nothing is kept yet: {result.reason}.", "yellow"))
        show_next([[verb, str(result.proposal_id), *flags] for verb in ("show", "approve", "reject")])
    elif not _is_kept(result, changes):
        complain(
            result.error if result.status is Status.FAILED and result.error else f"nothing was kept: {result.reason}"
        )
    elif changes.entries:
        say()
        say("Kept. To see the changes, or to take them back:")
        show_next([[verb, str(result.run_id), *flags] for verb in ("diff", "undo")])


def _is_kept(result: Result, changes: StoredChanges) -> bool:
    return result.audit.get("changes") == changes.summary and result.status in (Status.APPLIED, Status.FAILED)


def _files(changes: StoredChanges) -> list[dict[str, str]]:
    return [{"path": entry.path, "change": entry.word} for entry in changes.entries]
