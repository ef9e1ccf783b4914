"""`holdgate diff`."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

import typer

from holdgate.assemble._for_commands import default_gate_name
from holdgate.changes._hidden import NOTHING_HIDDEN, Hidden
from holdgate.changes._model import ChangesError, summary_of, tally
from holdgate.changes._net import NetChanges
from holdgate.changes._store import StoredChanges
from holdgate.cli._open_gate import ReportOptions
from holdgate.cli._output import Styled, emit, say
from holdgate.cli._views import INDENT, badge, show_diff, show_lines, show_listing, show_next
from holdgate.cli.history._turns import agent_call_text, show_heading, show_notes, show_passed, word_for
from holdgate.config._project import project_of
from holdgate.core._result import Status
from holdgate.ledger._records import Record
from holdgate.runtime._changes import carries_changes, changes_of, release_set_aside
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.review._approvals import storage_of
from holdgate.runtime.undo._calls import Call, not_looked_at
from holdgate.runtime.undo._choice import Choice, LastTurn, choose, last_turn, unknown_run_or_call
from holdgate.runtime.undo._listing import net_listing
from holdgate.runtime.undo._preview import hidden_in, net_patch, standing_net
from holdgate.runtime.undo._settling import is_rehearsed
from holdgate.runtime.undo._turns import if_moved, turn_of


class _Shown(NamedTuple):
    """One call, with what it did or would do to files."""

    record: Record
    status: str
    changes: StoredChanges | None
    """None if the store does not have them. The record then has the start of the diff."""
    stands: bool
    note: str

    @property
    def summary(self) -> dict[str, int]:
        if self.changes is None and self.record.status is Status.RUNNING:
            return {}
        return self.changes.summary if self.changes else self.record.ending.get("audit", {}).get("changes", {})

    def patch(self, cwd: str, hidden: Hidden) -> str:
        if self.changes is None:
            return "" if self.record.status is Status.RUNNING else proposal_of(self.record).diff
        return net_patch(NetChanges([self.changes]), hidden, cwd)


def diff(
    options: ReportOptions,
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A run or one call. By default, what `undo --last` would take.")
    ] = None,
    since: Annotated[str | None, typer.Option("--from", metavar="ID", help="That turn and all later ones.")] = None,
    calls: Annotated[bool, typer.Option("--calls", help="Call by call, in place of one net diff.")] = False,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files.")] = False,
) -> None:
    """Show what a turn, a run or a call did to files, as a summary and one unified diff."""
    if id is not None and since is not None:
        raise typer.BadParameter("give either an id or --from ID")
    cwd, last = project_of(), LastTurn(None)
    with options.approvals() as approvals:
        release_set_aside(storage := storage_of(approvals))
        if id is None and since is None:
            last = last_turn(storage, options.folder, default_gate_name(options.settings), files_only=True)
        given = last.turn.run_id if last.turn else id if since is None else since
        if given is None:
            if options.as_json:
                emit(_as_json(None, [], cwd, NOTHING_HIDDEN))
            else:
                say("No run of this project has changes to files that still stand.")
                show_notes([if_moved(storage.ledger, os.getcwd())])
            return
        chosen = choose(storage, Choice(given, since is not None))
        turns = [turn_of(storage.ledger, run_id) for run_id in chosen.run_ids]
        if not turns[0].records and turns[0].prompt is None:
            raise unknown_run_or_call(storage, given)
        ran = [_of_call(call) for call in chosen.calls(storage)]
        unrun = [r for turn in turns for r in turn.calls if r.attempt is None and chosen.only_call in (None, r.id)]
        found = [*ran, *(_of_unrun(storage, record) for record in unrun)]
        unseen = not_looked_at(((each.record, each.changes) for each in ran), cwd)
        hidden = hidden_in([each.record for each in found])
        shown = [each for each in found if any(each.summary.values()) or each.note or each.patch(cwd, hidden)]
    if options.as_json:
        emit(_as_json(chosen.run_ids[0], shown, cwd, hidden))
        return
    show_passed(last.passed)
    if not shown:
        say(f"That {'call' if chosen.only_call else 'run'} has no recorded changes to files.")
        show_notes([unseen])
        return
    show_heading(turns[0], onward=since is not None)
    (_show_calls if calls else _show_net)(shown, cwd, hidden, stat=stat)
    show_notes([unseen])
    if any(each.stands for each in shown):
        say(f"{tally(_total(shown)).capitalize()}. To take that back:")
        show_next([["undo", "--from", since] if since else ["undo", chosen.only_call or chosen.run_ids[0]]])
    elif any((total := _total(shown)).values()):
        say(f"{tally(total).capitalize()}.")


def _of_call(call: Call) -> _Shown:
    if call.record.status is Status.RUNNING and is_rehearsed(call.record) and not call.stands:
        return _Shown(
            call.record, word_for(call.record), None, False, "it is only rehearsed, and nothing of it is kept"
        )
    note = call.lost or (call.changes.caveat if call.changes else "")
    return _Shown(call.record, "undone" if call.is_undone else word_for(call.record), call.changes, call.stands, note)


def _of_unrun(storage: Storage, record: Record) -> _Shown:
    changes = None
    with suppress(ChangesError):
        changes = (
            changes_of(storage, record) if carries_changes(record) and record.status is not Status.DENIED else None
        )
    return _Shown(record, word_for(record), changes, False, "")


def _counted(shown: Sequence[_Shown]) -> Sequence[_Shown]:
    """The calls whose changes an undo would take back. If there are none, all."""
    return [each for each in shown if each.stands] or shown


def _net(shown: Sequence[_Shown]) -> NetChanges:
    changes = [each.changes for each in _counted(shown) if each.changes]
    return standing_net(changes) if any(each.stands for each in shown) else NetChanges(changes)


def _total(shown: Sequence[_Shown]) -> dict[str, int]:
    total = Counter(_net(shown).summary)
    for each in _counted(shown):
        total.update({} if each.changes else each.summary)
    return summary_of(total)


def _patch(shown: Sequence[_Shown], cwd: str, hidden: Hidden) -> str:
    """The net diff. After it come those of the calls that still wait, or whose changes are no longer stored."""
    in_net = [each for each in _counted(shown) if each.changes]
    apart = [each for each in shown if each not in in_net and (each in _counted(shown) or each.status != "undone")]
    return net_patch(_net(shown), hidden, cwd) + "".join(each.patch(cwd, hidden) for each in apart)


def _as_json(run_id: str | None, shown: Sequence[_Shown], cwd: str, hidden: Hidden) -> dict[str, object]:
    def files(changes: NetChanges | StoredChanges | None) -> list[dict[str, str]]:
        return [{"path": entry.path, "change": entry.word} for entry in changes.entries] if changes else []

    calls = [
        {"id": each.record.id, "call": proposal_of(each.record).call.to_dict(), "status": each.status}
        | {"changes": each.summary, "files": files(each.changes), "diff": each.patch(cwd, hidden), "note": each.note}
        for each in shown
    ]
    net = {"changes": _total(shown), "files": files(_net(shown)), "diff": _patch(shown, cwd, hidden)}
    return {"run_id": run_id, **net, "calls": calls}


def _show_net(shown: Sequence[_Shown], cwd: str, hidden: Hidden, *, stat: bool) -> None:
    several = [each.changes for each in _counted(shown) if each.changes]
    show_listing(net_listing(_net(shown), several, cwd, None if stat else 40), "")
    for each in shown:
        if each.note or each.status not in (Status.APPLIED, Status.FAILED):
            _show_call(each, cwd)
        if each.note:
            show_lines(each.note, colour="yellow")
    _show_patch("" if stat else _patch(shown, cwd, hidden))


def _show_calls(shown: Sequence[_Shown], cwd: str, hidden: Hidden, *, stat: bool) -> None:
    for each in shown:
        _show_call(each, cwd)
        if each.changes:
            show_listing(net_listing(NetChanges([each.changes]), [each.changes], cwd, None if stat else 20), INDENT)
        if each.note:
            show_lines(each.note, colour="yellow")
        _show_patch("" if stat else each.patch(cwd, hidden))


def _show_call(each: _Shown, cwd: str) -> None:
    call = agent_call_text(each.record.tool, each.record.shown_args(), cwd)
    say(badge(each.status), call, Styled(f"  ({each.record.id[:8]})", dim=True))


def _show_patch(patch: str) -> None:
    if patch:
        say()
        show_diff(patch)
    say()
