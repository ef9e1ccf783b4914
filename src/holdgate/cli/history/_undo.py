"""`holdgate undo` and `redo`."""

import os
import re
import shlex
import sys
from contextlib import suppress
from typing import Annotated

import typer

from holdgate.assemble._for_commands import approvals_from, default_gate_name, names_tools, settings_for_call
from holdgate.changes._model import shown_path
from holdgate.changes._progress import progress
from holdgate.cli._open_gate import DecisionOptions, opened_gate
from holdgate.cli._output import Styled, emit, fail_unless, say
from holdgate.cli._views import INDENT, badge, show_diff, show_lines, show_listing, show_next, show_result
from holdgate.cli.history._turns import OWN_DOORS, agent_call_text, show_heading, show_notes, show_passed
from holdgate.config._project import project_of
from holdgate.config._trust import own_ledger_files
from holdgate.core._errors import ProposalError
from holdgate.core._result import Result, Status
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._text import listing, plural, visible
from holdgate.ledger._records import Door, Record
from holdgate.runtime._gate import setup_of
from holdgate.runtime._inputs import UNSET
from holdgate.runtime._lookup import UnknownId
from holdgate.runtime._setup import Setup
from holdgate.runtime._storage import Storage
from holdgate.runtime.review._approvals import storage_of
from holdgate.runtime.undo import _redo, _undo
from holdgate.runtime.undo._choice import Choice, LastTurn, find_run_or_call, last_turn, unknown_run_or_call
from holdgate.runtime.undo._preview import preview
from holdgate.runtime.undo._turns import Turn, if_moved, turn_of
from holdgate.runtime.undo._undone import IN_PART, Undone

_MOST_CALLS, _MOST_LINES = 12, 100

ForceOption = Annotated[bool, typer.Option("--force", help="Go on although files have changed since. Nothing is lost.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show the diff, and what would stay.")]


def undo(
    options: DecisionOptions,
    run: Annotated[
        str | None, typer.Argument(metavar="ID", help="The id of a run or of one call, or its first few digits.")
    ] = None,
    last: Annotated[bool, typer.Option("--last", help="This project's latest turn or run.")] = False,
    since: Annotated[
        str | None, typer.Option("--from", metavar="ID", help="That turn and all later ones: all of them, or none.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Just this file or folder. Repeat it for more.")
    ] = None,
    leave: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Leave this file or folder as it is. Repeat it for more.")
    ] = None,
    dry_run: DryRunOption = False,
    force: ForceOption = False,
    retry: Annotated[bool, typer.Option("--retry", help="Try again where a tool's undo has failed.")] = False,
) -> None:
    """Take back a turn, a run or one call, and withdraw what has not started."""
    if [last, run is not None, since is not None].count(True) != 1:
        raise typer.BadParameter("give either an id or --last, or --from ID; `holdgate log` shows the turns' ids")
    given, folder, name = run if since is None else since, options.folder, default_gate_name(options.settings)
    may_ask = not (options.as_json or dry_run) and sys.stdin.isatty() and sys.stdout.isatty()

    def take_back(storage: Storage, setup: Setup | None, target: LastTurn) -> Undone:
        turn = _found(target, given, storage, quietly=options.as_json)
        if setup is None:
            _check_needs_no_gate(turn)
        choice = Choice(given or turn.run_id, since is not None, only or (), force, leave=leave or ())
        choice = _ask_whose(storage, choice) if may_ask else choice
        with progress("Undoing") as hear:
            how = _undo.How(options.by, UNSET, retry, dry_run, hear)
            return finish(_undo.Undoing(storage, setup, BLOCKING, choice, how).take_back())

    settings = settings_for_call(options.settings, options.ledger, lambda at: _first(_find(at, given, folder, name)))
    with approvals_from(settings, options.ledger) as approvals:
        first = _first(target := _find(storage_of(approvals), given, folder, default_gate_name(settings)))
        # A gate that the configuration names may have a ledger of its own, and so a run that is not here.
        with_gate = names_tools(settings) and not (first and first.door in OWN_DOORS)
        if not with_gate:
            undone = take_back(storage_of(approvals), None, target)
    if with_gate:
        with opened_gate(settings, options.ledger) as gate:
            setup = setup_of(gate)
            undone = take_back(setup.storage, setup, target := _find(setup.storage, given, folder, gate.name))
    if options.as_json:
        emit({**undone.to_dict(), "passed_over": [turn.run_id for turn in target.passed]})
    else:
        show_passed(target.passed)
        if target.turn and (last or target.turn.prompt):
            show_heading(target.turn, onward=since is not None)
        _show(undone, "undo", dry_run=dry_run, force=force)
    fail_unless(undone.ok)


def redo(
    options: DecisionOptions,
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A run whose undo to take back. By default, the latest undo.")
    ] = None,
    dry_run: DryRunOption = False,
    force: ForceOption = False,
) -> None:
    """Take back this project's latest undo of files. Repeat it to go further."""
    settings, ledger, folder, moved = options.settings, options.ledger, options.folder, ""
    # A gate in the project's code may have a ledger of its own.
    for url in [ledger] if ledger or settings.ledger else [None, *own_ledger_files(settings.folder)]:
        with approvals_from(settings, url) as approvals, progress("Redoing") as hear, suppress(UnknownId):
            storage = storage_of(approvals)
            moved = moved or if_moved(storage.ledger, folder)
            if chosen := id or next((each.id for each in _redo.undos_of(storage, folder, force=force)), None):
                redone = _redo.redo(storage, chosen, options.by, force=force, dry_run=dry_run, progress=hear)
                turn = turn_of(storage.ledger, redone.id)
                break
    else:
        if id is not None:
            raise unknown_run_or_call(storage, id)
        cure = moved or "`holdgate log` shows what is undone"
        raise ProposalError(f"no undo of this project's files is left to take back; {cure}")
    if options.as_json:
        emit(redone.to_dict())
    else:
        show_heading(turn, onward=len({result.run_id for result in redone}) > 1)
        _show(redone, "redo", dry_run=dry_run, force=force)
    fail_unless(redone.ok)


def _find(storage: Storage, given: str | None, folder: str, gate: str) -> LastTurn:
    if given is None:
        return last_turn(storage, folder, gate)
    with suppress(UnknownId):
        turn = turn_of(storage.ledger, find_run_or_call(storage, given)[0])
        return LastTurn(turn if turn.records or turn.prompt is not None else None)
    return LastTurn(None)


def _first(target: LastTurn) -> Record | None:
    return target.turn.records[0] if target.turn and target.turn.records else None


def _found(target: LastTurn, given: str | None, storage: Storage, *, quietly: bool) -> Turn:
    """Raise unless there is a turn to take back. Whoever means the last one must never get the one before it."""
    if target.turn is None and given is not None:
        raise unknown_run_or_call(storage, given)
    if target.turn is None:
        cure = if_moved(storage.ledger, os.getcwd()) or "`holdgate log` shows what has run"
        raise ProposalError(f"no run of this project has anything to take back; {cure}")
    if target.obstacle:
        if not quietly:
            show_passed(target.passed)
        way_on = "No turn before it has anything to take back."
        if target.before:
            way_on = f"To take back {target.before.title}, which came before:\n  holdgate undo {target.before.run_id}"
        raise ProposalError(f"nothing was undone, because {target.obstacle}.\n{way_on}")
    return target.turn


def _check_needs_no_gate(turn: Turn) -> None:
    if not turn.records or _undo.needs_no_gate(turn.records):
        return
    if (first := turn.records[0]).door is Door.GATEWAY:
        raise ProposalError(f"run {first.run_id} went to an MCP server, whose tools have no undo; take it back there")
    where = "go to its holdgate.toml's folder"
    raise ProposalError(f"undoing run {first.run_id} needs the tools of the gate {first.gate}; {where}")


def _ask_whose(storage: Storage, choice: Choice) -> Choice:
    """Let the person say which of the uncertain files are their own work, before any is touched."""
    with progress("Looking"):
        found = preview(storage, choice)
        if found.obstacles or found.never_changed(choice.leave) or not (paths := found.uncertain):
            return choice
    show_notes([found.doubt])
    for number, path in enumerate(paths[:_MOST_LINES], 1):
        what = " (git's commits, branches and index)" if path in found.plan.git_folders else ""
        say(f"{number:4}  ", shown_path(path, found.project), what)
    if more := paths[_MOST_LINES:]:
        say(Styled(f"      and {len(more):,} more, which `--leave PATH` can name", dim=True))
    answers = {str(number): [path] for number, path in enumerate(paths[:_MOST_LINES], 1)} | {"all": paths, "none": []}
    ask = "Which are your own, and should stay? Give their numbers, all or none"
    while not answers.keys() >= (words := set(typer.prompt(ask, default="none").lower().replace(",", " ").split())):
        say("Answer like this: 1 3")
    if set(preview(storage, choice).uncertain) - set(paths):
        say("More has happened while this question was open.")
        return _ask_whose(storage, choice)
    return choice._replace(leave=[*choice.leave, *(path for word in words for path in answers[word])], is_sure=True)


def _show(undone: Undone, verb: str, *, dry_run: bool, force: bool) -> None:
    if undone.obstacles:
        _show_refusal(undone, verb)
        _show_ways_past(undone, force=force)
        return
    on_files = [result for result in undone if _moved_files(result)]
    for result in undone:
        if result in on_files[:_MOST_CALLS]:
            _show_call(f"would {verb}" if dry_run else "in part" if result.output == IN_PART else f"{verb}ne", result)
        elif result not in on_files:
            _show_other(result, verb)
    if len(on_files) > _MOST_CALLS:
        say(INDENT, Styled(f"and {len(on_files) - _MOST_CALLS:,} earlier calls", dim=True))
    show_listing(undone.listing, INDENT)
    if undone.diff:
        say()
        say(f"These changes would be {'taken back' if verb == 'undo' else 'made again'}:")
        for part in re.split(r"(?m)^(?=--- .*\n\+\+\+ )", undone.diff):
            show_diff("\n".join((lines := part.rstrip("\n").split("\n"))[:_MOST_LINES]))
            if rest := lines[_MOST_LINES:]:
                say(Styled(f"… {plural(len(rest), 'more line')} of this file; `--format json` has them", dim=True))
        say()
    show_notes(undone.stays)
    _show_way_on(undone, verb, dry_run=dry_run)


def _show_way_on(undone: Undone, verb: str, *, dry_run: bool) -> None:
    if not undone.results:
        say("That run changed nothing.")
    elif dry_run:
        say("That was a dry run, and nothing has changed.")
    elif undone.displaced:
        names = listing((shown_path(path, project_of()) for path in undone.displaced), 5)
        say(f"This replaced newer work in {names}. To bring that back:")
        show_next([["redo"] if verb == "undo" else ["redo", str(undone.undo_id)]])
    elif undone.undo_id and undone.uncertain:
        say("If one of those was your own, run `holdgate redo`, and undo again with `--leave PATH`.")
    elif undone.undo_id and verb == "undo":
        say(Styled("`holdgate redo` takes this undo back.", dim=True))


def _show_ways_past(undone: Undone, *, force: bool) -> None:
    ways = [] if all(undone.way_around.values()) else ["`--leave PATH` takes back all but that file."]
    for folder in (path for path, is_gits in undone.way_around.items() if is_gits):
        name = visible(shlex.quote(os.path.relpath(folder)))
        ways.append(f"`--leave {name}` takes back only files, and leaves git's commits, branches and index.")
    if undone.forceable and not force:
        ways.append("`--force` goes on, and keeps what it replaces for `holdgate redo`.")
    if ways:
        say(Styled(" ".join(ways), dim=True))


def _show_refusal(undone: Undone, verb: str) -> None:
    say(badge(f"not {verb}ne"), "No file was touched.")
    for obstacle in undone.obstacles[:_MOST_CALLS]:
        show_lines(obstacle, colour="red")
    for result in undone:
        if result.status in (Status.APPLIED, Status.REJECTED, Status.FAILED, Status.DENIED):
            _show_other(result, verb)


def _moved_files(result: Result) -> bool:
    return result.status in (Status.APPLIED, Status.APPROVED) and bool({"changes", "redoes"} & result.audit.keys())


def _show_other(result: Result, verb: str) -> None:
    if result.status is Status.DROPPED and "changes" in result.audit:
        _show_call("skipped", result, "  (no file to take back; any other effect stays)")
    elif result.status is Status.DROPPED:
        _show_call("skipped", result, f"  ({result.reason})")
    elif result.status in (Status.APPLIED, Status.REJECTED, Status.APPROVED):
        words = {Status.APPLIED: f"{verb}ne", Status.REJECTED: "withdrawn", Status.APPROVED: f"would {verb}"}
        show_result(result, words[result.status])
    else:
        _show_call(f"not {verb}ne", result)
        show_lines(str(result.to_dict()["error"]).removeprefix(f"not {verb}ne: "), colour="red")


def _show_call(word: str, result: Result, remark: str = "") -> None:
    call = result.to_dict()["call"]
    say(badge(word), agent_call_text(call["name"], call["args"], project_of()), Styled(remark, dim=True))
