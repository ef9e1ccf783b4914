"""`holdgate diff`."""

import os
from collections import Counter
from typing import Annotated, NamedTuple

import typer

from holdgate.assemble._named import approvals_from, default_gate_name
from holdgate.changes._model import Changes, ChangesError, summary_of, tally
from holdgate.changes._store import StoredChanges, stands
from holdgate.cli._options import ConfigOption, Format, FormatOption, LedgerOption
from holdgate.cli._output import Styled, emit, say
from holdgate.cli._views import INDENT, badge, show_changes, show_diff, show_lines, show_next, show_run
from holdgate.cli.history._agent_calls import agent_call_text
from holdgate.config._load import load_config
from holdgate.config._project import project_of
from holdgate.core._result import Status
from holdgate.ledger._records import Record
from holdgate.runtime._changes import (
    carries_changes,
    changes_of,
    had_changes,
    last_run,
    release_set_aside,
)
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.review._approvals import storage_of
from holdgate.runtime.undo._undo import find_run_or_call, unknown_run_or_call

_IN_EFFECT = ("applied", "failed", "running")


class _CallChanges(NamedTuple):
    record: Record
    status: str
    changes: StoredChanges | None
    """None if they are not in effect and not in the store, or are there no longer."""
    summary: dict[str, int]
    patch: str
    note: str


def diff(
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A run or one call. By default, what `undo --last` would take.")
    ] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files.")] = False,
    format: FormatOption = Format.TEXT,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Show what a run or a call did to files, as a summary and a unified diff."""
    settings, cwd = load_config(config), os.getcwd()
    with approvals_from(settings, ledger) as approvals:
        storage = storage_of(approvals)
        release_set_aside(storage)
        if id is None:
            id = last_run(storage, settings.folder if config else cwd, default_gate_name(settings), files_only=True).id
        run, only = (None, None) if id is None else find_run_or_call(storage, id)
        records = storage.ledger.find(run_id=run) if run else []
        if id is not None and not records:
            raise unknown_run_or_call(storage, id)
        undone = {record.undoes for record in records if record.status is Status.APPLIED}
        chosen = [record for record in records if only in (None, record.id) and not record.undoes]
        cwd = project_of(cwd)
        found = (_changes(storage, record, cwd, undone=record.id in undone) for record in chosen)
        calls = [call for call in found if call.patch or any(call.summary.values()) or call.note]
    if format is Format.JSON:
        emit({"run_id": run, "changes": _total(calls), "calls": [_as_json(call) for call in calls]})
    elif calls:
        show_run(records)
        _show(calls, cwd, only or records[0].run_id, stat=stat)
    elif id is None:
        say("No run of this project has changes to files that still stand.")
    else:
        say(f"That {'call' if only else 'run'} has no recorded changes to files.")


def _changes(storage: Storage, record: Record, cwd: str, *, undone: bool) -> _CallChanges:
    """One call's changes. Where the store no longer has them, the record still has the start of the diff."""
    changes, patch, note = None, proposal_of(record).diff, ""
    summary = record.ending.get("audit", {}).get("changes", {})
    if carries_changes(record):
        try:
            changes = changes_of(storage, record)
        except ChangesError as error:
            note = f"it can no longer be undone: {error}" if had_changes(record) and not undone else ""
        else:
            summary, note = changes.summary, changes.caveat if changes.missed else ""
            patch = record.scrub(changes.patch(cwd))
    if record.status is Status.RUNNING and changes and not stands(changes.id):
        return _CallChanges(record, "unfinished", None, {}, "", "it was only rehearsed, and nothing of it is kept")
    return _CallChanges(record, "undone" if undone else record.status.value, changes, summary, patch, note)


def _standing(calls: list[_CallChanges]) -> list[_CallChanges]:
    return [call for call in calls if call.changes and call.changes.entries and call.status in _IN_EFFECT]


def _total(calls: list[_CallChanges]) -> dict[str, int]:
    """What an undo would take back, if anything. A file that several calls changed counts once."""
    calls = _standing(calls) or calls
    total: Counter[str] = Counter()
    for call in calls:
        total.update({} if call.changes else call.summary)
    total.update(Changes.joined([call.changes for call in calls if call.changes]).summary)
    return summary_of(total)


def _as_json(call: _CallChanges) -> dict[str, object]:
    files = [{"path": entry.path, "change": entry.word} for entry in call.changes.entries] if call.changes else []
    about = {"id": call.record.id, "call": proposal_of(call.record).call.to_dict(), "status": call.status}
    return {**about, "changes": call.summary, "files": files, "diff": call.patch, "note": call.note}


def _show(calls: list[_CallChanges], cwd: str, id: str, *, stat: bool) -> None:
    for record, status, changes, _, _, note in calls:
        call = agent_call_text(record.tool, record.shown_args(), cwd)
        say(badge(status), call, Styled(f"  ({record.id[:8]})", dim=True))
        if changes:
            show_changes(changes, cwd, INDENT, None if stat else 20)
        if note:
            show_lines(note, colour="yellow")
    if not stat and (patch := "".join(call.patch for call in calls)):
        say()
        show_diff(patch)
    say()
    standing = _standing(calls)
    total = _total(calls)
    if standing:
        say(f"{tally(total).capitalize()}. To take that back:")
        show_next([["undo", id]])
    elif any(total.values()):
        say(f"{tally(total).capitalize()}.")
