"""`holdgate rehearse`."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from holdgate.builtin import _rehearsal
from holdgate.builtin._rehearsal import Rehearsed, why_no_rehearsal
from holdgate.changes._model import tally
from holdgate.changes._stored import StoredChanges
from holdgate.cli._options import ByOption, Format, FormatOption, LedgerOption
from holdgate.cli._output import Styled, complain, emit, say
from holdgate.cli._rehearsal_gate import TOOL, rehearsal_gate, rules_in
from holdgate.cli._views import show_changes, show_diff, show_next
from holdgate.config._load import ledger_url, load_config, shown_url, sqlite_path
from holdgate.core._decide import Decision, Scope, Subject, Verdict, decide, tighter
from holdgate.core._result import Result, Status
from holdgate.core._text import listing
from holdgate.core._tiers import Tier
from holdgate.policy._files._git import repository_root
from holdgate.process._bash import Started
from holdgate.runtime._gate import Gate
from holdgate.runtime._inputs import person
from holdgate.runtime._proposal import REHEARSAL_GATE

_BASH = Subject(("Bash",), Tier.EXTERNAL_REVERSIBLE, "shell")


def rehearse(
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="A bash command in quotes, or its words after --.")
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
    project = config.folder if config.path else repository_root(cwd) or cwd
    url, rulebook = ledger_url(ledger or config.ledger), rules_in(cwd)
    scope = Scope(cwd, tuple(dict.fromkeys([cwd, project])), tuple(filter(None, [sqlite_path(url)])))
    by_text = decide(_BASH, {"command": command}, rulebook, scope)
    if by_text.forbidden:
        _give_up(format, Status.DENIED, f"not run: {by_text.reason}")

    terminal = _Terminal()
    echo = terminal.write if format is Format.TEXT else None
    rehearsed = _rehearsal.rehearse(
        command, rulebook, scope, timeout=timeout, ledger=url, echo=echo, watch=terminal.watch
    )
    try:
        terminal.end_output()
        if (changes := rehearsed.changes) is None:
            _give_up(format, Status.FAILED, _why_nothing(rehearsed), rehearsed)
        assert rehearsed.decision
        if by_text.effect == "ask" and changes.entries:
            rehearsed.decision = tighter(rehearsed.decision, by_text)
        if dry_run:
            _show_dry_run(rehearsed, changes, rehearsed.decision, format)
            raise typer.Exit(_exit_code(rehearsed))
        with rehearsal_gate(REHEARSAL_GATE + project, url, rehearsed) as gate:
            [result] = gate.run([{"name": TOOL, "args": {"command": command}}], by=person(by)).results
            if format is Format.JSON:
                emit({"result": result.to_dict(), "run_id": result.run_id, "files": _files(changes)})
            else:
                _show_changes(rehearsed, changes)
                result = _ask(gate, result, by) if result.status is Status.HELD else result
                _show_ending(result, changes, ["--ledger", shown_url(url)] if ledger else [])
    finally:
        rehearsed.discard()
    raise typer.Exit(_exit_code(rehearsed) if _is_kept(result, changes) else 1)


class _Terminal:
    """Passes the command's output on as it comes, and stops the command on Ctrl-C."""

    def __init__(self) -> None:
        self._last = b""
        self._command: Started | None = None

    @contextmanager
    def watch(self, command: Started) -> Iterator[None]:
        self._command = command
        before = signal.signal(signal.SIGINT, lambda *_: command.process.ask_to_stop())
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def write(self, number: int, data: bytes) -> None:
        stream = sys.stdout if number == 1 else sys.stderr
        try:
            stream.buffer.write(data)
            stream.buffer.flush()
        except OSError:  # Nobody reads on, as after `| head`.
            if self._command is not None:
                self._command.process.ask_to_stop()
        self._last = data[-1:]

    def end_output(self) -> None:
        if self._last:
            typer.echo("" if self._last == b"\n" else "\n")


def _why_nothing(rehearsed: Rehearsed) -> str:
    if not rehearsed.needs_real:
        return str(rehearsed.report.error)
    if rehearsed.reached:
        return f"nothing was kept: {rehearsed.needs_real}; if it needs that, run it without holdgate"
    obstacle = why_no_rehearsal()
    return f"nothing was changed, since {rehearsed.needs_real}" + (f"; {obstacle.cure}" if obstacle else "")


def _give_up(format: Format, status: Status, why: str, rehearsed: Rehearsed | None = None) -> NoReturn:
    if format is Format.JSON:
        output, audit = (rehearsed.report.output, dict(rehearsed.report.audit)) if rehearsed else (None, {})
        emit({"result": {"status": status, "output": output, "error": why, "audit": audit}, "files": []})
    else:
        complain(why)
    raise typer.Exit((rehearsed and _exit_code(rehearsed)) or 1)


def _show_changes(rehearsed: Rehearsed, changes: StoredChanges) -> None:
    say(Styled(tally(changes.summary).capitalize() + ("" if changes.entries else "."), bold=True))
    show_changes(changes, os.path.realpath(rehearsed.cwd))
    if rehearsed.reached:
        say(Styled(f"It was out of reach of {listing(rehearsed.reached, 5)}.", "yellow"))
    if rehearsed.hidden:
        say(Styled(f"A rehearsal hides {listing(rehearsed.hidden, 5)}.", "yellow"))
    if rehearsed.report.error:
        say(Styled(f"{rehearsed.report.error.capitalize()}.", "red"))


def _show_dry_run(rehearsed: Rehearsed, changes: StoredChanges, decision: Decision, format: Format) -> None:
    report, cwd = rehearsed.report, os.path.realpath(rehearsed.cwd)
    if format is Format.JSON:
        result = {"status": Status.SKIPPED, "output": report.output, "error": report.error, "audit": dict(report.audit)}
        found = {"decision": decision.to_dict(), "files": _files(changes), "diff": changes.patch(cwd)}
        emit({"result": result, **found})
        return
    _show_changes(rehearsed, changes)
    if changes.entries:
        say()
        show_diff(changes.patch(cwd))
        say()
        would = "be refused" if decision.verdict is Verdict.DENY else "wait for your approval"
        if decision.verdict is not Verdict.APPLY:
            say(Styled(f"It would {would}: {decision.cause or decision.reason}.", "yellow"))
        say("This was a dry run, so nothing was kept.")


def _ask(gate: Gate, held: Result, by: str | None) -> Result:
    """At a terminal, the person who typed the command decides there and then."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return held
    assert held.proposal_id
    say()
    show_diff(gate.proposal(held.proposal_id).diff.partition("\n\n")[2])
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
        why = (result.error or result.reason).removeprefix("nothing of the command was kept: ")
        complain(f"nothing was kept: {why}")
    elif changes.entries:
        say()
        say("Kept. To see the changes, or to take them back:")
        show_next([[verb, str(result.run_id), *flags] for verb in ("diff", "undo")])


def _is_kept(result: Result, changes: StoredChanges) -> bool:
    return result.audit.get("changes") == changes.summary and result.status in (Status.APPLIED, Status.FAILED)


def _files(changes: StoredChanges) -> list[dict[str, str]]:
    return [{"path": entry.path, "change": entry.word} for entry in changes.entries]


def _exit_code(rehearsed: Rehearsed) -> int:
    end = rehearsed.end
    return 128 + end.signal if end.signal else 1 if end.exit_code is None else end.exit_code
