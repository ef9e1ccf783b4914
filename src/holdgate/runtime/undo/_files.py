"""Takes back the changes to files of some of a run's calls. All of them are checked before any is undone.

An undo of files happens whole or not at all, and the store knows which. So, unlike a tool's undo, one that failed or
was killed can simply be tried again.
"""

import os
from collections.abc import Mapping, Sequence

from holdgate.changes._git import git_folder_of_object
from holdgate.changes._model import Changes, ChangesError, Moved, State, shown_path, tally
from holdgate.changes._store import StoredChanges, stands
from holdgate.core._result import Result, Status, add_facts, unrun
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Record, Transition
from holdgate.runtime import _life as life
from holdgate.runtime._changes import carries_changes, changes_of, had_changes, standing_records
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._inverse import NotUndone

_UNSETTLED = (Status.RUNNING, Status.IN_DOUBT)


class FileUndo:
    """Checks and then undoes the changes of several calls. Its methods block."""

    def __init__(self, storage: Storage, by: str, undos: Mapping[str, Sequence[Record]]) -> None:
        """`undos` has the undos that were tried before, by the id of their call."""
        self._storage, self._by, self._undos = storage, by, undos
        self._changes: dict[str, StoredChanges] = {}
        self._refusals: dict[str, NotUndone] = {}

    def check(self, records: Sequence[tuple[Record, int]], *, whole: bool) -> None:
        """Look at the calls that are to be undone, latest first, each with the number of its end."""
        assumed: dict[str, State | None] = {}
        ours = {record.id for record, _ in records}
        later = [each for each in self._later_changes(records[-1][1]) if each[0].id not in ours] if records else []
        obstacle = None
        for record, end in records:
            try:
                self._changes[record.id] = changes = changes_of(self._storage, record)
                if not stands(changes.id):
                    continue
                _check_no_later(changes, [(other, theirs) for other, theirs, since in later if since > end])
                if whole:
                    changes.check_undo(assumed)
                    assumed |= {entry.path: entry.before for entry in changes.entries}
            except Moved as error:
                self._refusals[record.id] = NotUndone(Status.STALE, str(error))
                obstacle = obstacle or (error if whole else None)
                if whole:
                    assumed |= {entry.path: entry.before for entry in changes.entries}
            except ChangesError as error:
                why = f"it can no longer be undone: {error}" if had_changes(record) else _why_unknown(record)
                self._refusals[record.id] = NotUndone(Status.SKIPPED, why)
        for id, changes in self._changes.items():
            if obstacle and id not in self._refusals and stands(changes.id):
                why = f"a run's files are undone together, and {obstacle}; `holdgate undo {id}` tries this call alone"
                self._refusals[id] = NotUndone(Status.SKIPPED, why)

    def undo(self, record: Record) -> Result:
        """The result for a call that `check` has seen. Raises `NotUndone`."""
        if refusal := self._refusals.get(record.id):
            raise refusal
        ledger, changes = self._storage.ledger, self._changes[record.id]
        standing, tried = stands(changes.id), self._undos.get(record.id, ())
        for earlier in tried:
            if earlier.status in _UNSETTLED:
                step = Step.FAIL if standing else Step.SUCCEED
                ledger.advance(
                    Transition(
                        earlier, step, ending={"reason": "it was interrupted, and the files tell how far it got"}
                    )
                )
        if not standing:
            return _nothing_stands(record, changes, tried)
        back = life.undo_record(record, self._by)
        if (stored := ledger.add(back, taken=[other.id for other in tried])).id != back.id:
            raise NotUndone(Status.SKIPPED, f"another undo of it, {stored.id}, is {stored.status}")
        try:
            result = _undone(record, changes)
        except BaseException:
            ledger.leases.release(stored.id)
            raise
        life.end(ledger, stored, result)
        return result

    def _later_changes(self, end: int) -> list[tuple[Record, set[str], int]]:
        found = []
        for record, since in standing_records(self._storage, end):
            try:
                if carries_changes(record) and stands((changes := changes_of(self._storage, record)).id):
                    found.append((record, _contested(changes), since))
            except ChangesError:  # Its files are no longer known, so only their content can tell.
                continue
        return found


def _why_unknown(record: Record) -> str:
    if record.status in _UNSETTLED:
        return f"it is {record.status}, so its effect is unknown"
    return "no changes to files are recorded for it; it changed none, or still runs in the background"


def _contested(changes: Changes) -> set[str]:
    return {entry.path for entry in changes.entries if not entry.incidental and not git_folder_of_object(entry.path)}


def _check_no_later(changes: Changes, later: Sequence[tuple[Record, set[str]]]) -> None:
    """Raise if a later call changed one of the files, since it may have left the very same content."""
    ours = _contested(changes)
    for record, theirs in later:
        if both := ours & theirs:
            name = shown_path(max(sorted(both), key=lambda path: path.count("/")), os.getcwd())
            raise Moved(f"a later {record.tool} has changed {name} since; first undo run {record.run_id}")


def _nothing_stands(record: Record, changes: StoredChanges, tried: Sequence[Record]) -> Result:
    if changes.missed:
        raise NotUndone(Status.SKIPPED, changes.caveat)
    if changes.entries:
        why = "it was undone before" if tried else "its changes never took effect"
    else:
        why = "; ".join(filter(None, ["no changed file was seen, and any other effect stays", changes.caveat]))
    result = Result(record.call, Status.DROPPED, why)
    add_facts(result, {} if tried else {"changes": dict.fromkeys(changes.summary, 0), **_uncovered(changes)})
    return result


def _undone(record: Record, changes: StoredChanges) -> Result:
    try:
        changes.undo()
    except ChangesError as error:
        if stands(changes.id):  # Otherwise another undo was quicker.
            status = Status.STALE if isinstance(error, Moved) else Status.FAILED
            return unrun(record.call, status, f"not undone: {error}")
    result, summary = Result(record.call, Status.APPLIED, changes.caveat), changes.summary
    result.value = result.output = tally(summary, undoing=True)
    add_facts(result, {"changes": summary, **_uncovered(changes), "undoes": record.id, "undoable": False})
    return result


def _uncovered(changes: StoredChanges) -> dict[str, object]:
    return {"uncovered": changes.note, "left": list(changes.left)}
