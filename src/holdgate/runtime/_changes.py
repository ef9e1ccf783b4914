"""Finds the changes to files that records name. They can be shown and undone with no tool and no gate."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from holdgate.changes._eviction import waiting_proposals
from holdgate.changes._model import ChangesError, is_by_product
from holdgate.changes._store import StoredChanges, load, release, stands
from holdgate.config._project import marked_project, project_of
from holdgate.core._errors import LedgerError
from holdgate.core._result import Status
from holdgate.ledger._lifecycle import UNFINISHED
from holdgate.ledger._records import Door, Record
from holdgate.runtime._old_changes import store_old_changes
from holdgate.runtime._storage import Storage


class LastRun(NamedTuple):
    id: str | None
    losses: list[str]
    """What later runs did that cannot be taken back, and that the user may have meant."""


def carries_changes(record: Record | None) -> bool:
    """Whether a record names changes. A call that failed and left nothing to undo has none that matter."""
    if record is None or record.changes_id is None:
        return False
    return not (record.status is Status.FAILED and record.ending.get("audit", {}).get("undoable") is False)


def had_changes(record: Record) -> bool:
    """Whether a call ended with changes in effect. One that was killed, or runs in the background, may have none."""
    ended = record.status in (Status.APPLIED, Status.FAILED)
    return ended and any(record.ending.get("audit", {}).get("changes", {}).values())


def changes_of(storage: Storage, record: Record) -> StoredChanges:
    """The changes of a record that carries some. Raises `ChangesError` if the store does not have them."""
    assert record.changes_id
    if record.changes_id == record.id:
        store_old_changes(storage, record)
    return load(record.changes_id)


def standing_records(storage: Storage, after: int = 0, *, files_only: bool = True) -> Iterator[tuple[Record, int]]:
    """The calls that ended after an event and may have something to undo, latest first, each with its end's number."""
    for id, end in storage.ledger.standing_calls(after, files_only=files_only):
        if record := storage.ledger.get(id):
            yield record, end


def last_run(storage: Storage, folder: str, gate: str | None = None, *, files_only: bool = False) -> LastRun:
    """The latest run with something to take back, of the project that `folder` is in, or of the gate of this name."""
    belongs = in_project_of(folder)
    losses: list[tuple[str, str]] = []
    for record, _ in standing_records(storage, files_only=files_only):
        if not (belongs(record) or record.gate == gate):
            continue
        found = LastRun(record.run_id, [note for run, note in losses if run != record.run_id])
        if not carries_changes(record):
            if not files_only and _has_undo(record):
                return found
            continue
        try:
            changes = changes_of(storage, record)
        except ChangesError:
            if had_changes(record):
                return found  # Its undo then says that it is too late.
            continue
        if stands(changes.id) and not all(map(is_by_product, changes.paths)):
            return found
        if changes.missed:
            losses.append((record.run_id, f"run {record.run_id} is passed over, since {changes.caveat}"))
    return LastRun(None, [note for _, note in losses])


def in_project_of(folder: str) -> Callable[[Record], bool]:
    """Tells whether a call is part of the project that `folder` is in.

    A gate may work on another project's files, and those changes are that project's to undo.
    """
    projects = projects_at(folder)

    @cache
    def is_ours(place: str) -> bool:
        return project_of(place) in projects

    def belongs(record: Record) -> bool:
        on_files = record.changes_id and record.door in (Door.GATE, Door.AGENT)
        place = (record.request.get("folders") or [record.request["cwd"]])[0] if on_files else record.project
        return place is not None and is_ours(place)

    return belongs


def projects_at(folder: str) -> list[str]:
    """The project that `folder` is in. Where nothing marks one, work may have begun in any folder above it too."""
    if project := marked_project(folder):
        return [project]
    here = Path(project_of(folder))
    return [str(each) for each in (here, *here.parents)]


def release_set_aside(storage: Storage) -> None:
    """Remove the set-aside work of this ledger's proposals that can no longer be approved. Nothing fails for this."""
    with suppress(OSError, ChangesError, LedgerError):
        for id, proposal in waiting_proposals().items():
            if (record := storage.ledger.get(proposal)) and record.status not in UNFINISHED:
                release(id)


def _has_undo(record: Record) -> bool:
    return record.status is Status.APPLIED and bool(record.ending.get("audit", {}).get("undoable"))
