"""Remembers a project's undos and redos of files, and brings the calls' records into line with them.

An undo is noted here before a file moves. Whether it then happened is for the store to say, since a kill may come
between the files and the ledger. So the records of the calls are written afterwards, by whoever comes first.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from holdgate.changes._model import ChangesError, shown_path
from holdgate.changes._store import is_stored, load, stands
from holdgate.core._ids import new_id
from holdgate.core._json import digest
from holdgate.core._paths import upwards
from holdgate.core._result import Result, Status, add_facts
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Record, Transition
from holdgate.ledger._trail import PART_REDONE, PARTLY_UNDONE
from holdgate.runtime import _life as life
from holdgate.runtime.undo._turns import projects_of

_MOST_REMEMBERED, _MOST_NAMED = 2000, 20
_INTERRUPTED = "it was interrupted, and the files tell how far it got"


class PastUndo(NamedTuple):
    """An undo of files. A redo is the undo of an undo."""

    id: str
    """Also that of its changes in the store, which hold what it displaced."""
    at: float
    by: str
    run_ids: Sequence[str]
    calls: Sequence[str]
    """The ids of the calls that it is about, the earliest first."""
    seq: int
    """The number of the trail's last event before it."""
    is_redo: bool = False
    happened: bool = False
    """It took effect, and the records say so. It may have been taken back since."""


def announce(ledger: Ledger, calls: Sequence[Record], by: str, *, is_redo: bool = False) -> PastUndo:
    """Note an undo or a redo that is about to move files."""
    runs, ids = list(dict.fromkeys(call.run_id for call in calls)), [call.id for call in calls]
    undo = PastUndo(new_id(), time.time(), by, runs, ids, ledger.trail.newest(), is_redo)
    _store(ledger, undo)
    for project in dict.fromkeys(project for call in calls for project in projects_of(call)):
        ledger.memory.update(_key(project), lambda old: [*(old or ()), undo.id][-_MOST_REMEMBERED:])
    return undo


def confirm(ledger: Ledger, undo: PastUndo) -> PastUndo:
    """If an undo or a redo took effect, record for each of its calls whether that now stands."""
    if undo.happened or not stands(undo.id):
        return undo
    for run_id in undo.run_ids:
        records = ledger.find(run_id=run_id)
        for call in (record for record in records if record.id in undo.calls):
            _align(ledger, call, [record for record in records if record.undoes == call.id], undo)
    _store(ledger, undo := undo._replace(happened=True))
    return undo


def catch_up(ledger: Ledger, projects: Iterable[str]) -> None:
    """Confirm the undos of these projects that were killed after their files had moved."""
    for project in projects:
        for undo in history(ledger, project):
            if undo.happened:
                break
            confirm(ledger, undo)


def history(ledger: Ledger, project: str) -> Iterator[PastUndo]:
    """A project's undos and redos, the latest first."""
    return filter(None, (past_undo(ledger, id) for id in reversed(ledger.memory.get(_key(project)) or ())))


def past_undo(ledger: Ledger, id: str) -> PastUndo | None:
    found = ledger.memory.get(f"undo {id}")
    return PastUndo(**found) if found else None


def note_about(ledger: Ledger, call: Record, event: str, by: str, status: Status | None = None, **detail: Any) -> None:
    """Put in the trail an event of a call's that changes no record."""
    about = {"record_id": call.id, "run_id": call.run_id, "gate": call.gate, "thread": call.thread}
    ledger.trail.note(event, by, detail, tool=call.tool, status=status, **about)


def _align(ledger: Ledger, call: Record, tried: Sequence[Record], undo: PastUndo) -> None:
    id = str(call.changes_id)
    standing = stands(id) if is_stored(id) else undo.is_redo  # An undone call's data is the first to be evicted.
    if standing and not any(earlier.status is Status.APPLIED for earlier in tried):
        note_about(ledger, call, PART_REDONE if undo.is_redo else PARTLY_UNDONE, undo.by)
    for earlier in tried:
        if earlier.status in (Status.RUNNING, Status.IN_DOUBT):
            ended = Transition(earlier, Step.FAIL if standing else Step.SUCCEED, ending={"reason": _INTERRUPTED})
            ledger.advance(ended)
        elif earlier.status is Status.APPLIED and standing:
            life.redo(ledger, earlier, undo.by)
    if standing or any(earlier.status in (Status.APPLIED, Status.RUNNING, Status.IN_DOUBT) for earlier in tried):
        return
    back = life.undo_record(call, undo.by)
    if call.ending.get("charged"):
        back.ending["refunded"] = ledger.counters.refundable(call.id)
    begun = life.begin(ledger, back, taken=[earlier.id for earlier in tried])
    if begun and begun.id == back.id:
        result = Result(call.call, Status.APPLIED, back.ending["reason"])
        add_facts(result, {"undoes": call.id, "undo_id": undo.id, "undoable": False, **_what_stays(call, undo)})
        life.end(ledger, begun, result)


def _what_stays(call: Record, undo: PastUndo) -> dict[str, Any]:
    """Which of a call's paths an undo has left and why, and whether some of the call's own work is among them."""
    with suppress(ChangesError):
        changes = load(str(call.changes_id))
        done, folder = load(undo.id), next(iter(projects_of(call)), "/")
        standing = {entry.path for entry in (*changes.entries, *changes.refs)} - {*done.undoes.get(changes.id, ())}
        own = {*changes.paths, *(path for each in standing for path in upwards(each))}
        if left := [(path, why) for path, why in done.left.items() if path in own or path in changes.left]:
            named = {shown_path(path, folder): why for path, why in left[:_MOST_NAMED]}
            partly = changes.missed or any(path in own for path, _ in left)
            return {"left": named, "more_left": len(left) - len(named), "partly": partly}
    return {}


def _store(ledger: Ledger, undo: PastUndo) -> None:
    ledger.memory.update(f"undo {undo.id}", lambda old: undo._asdict())


def _key(project: str) -> str:
    return f"undos of {digest(ascii(project))}"
