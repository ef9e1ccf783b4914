"""Takes an undo of files back. The store holds an undo as it holds any changes, so this is an undo like any other."""

from collections.abc import Mapping
from contextlib import suppress

from holdgate.changes._journal import Progress
from holdgate.changes._model import ChangesError, Moved, is_by_product
from holdgate.changes._store import load, stands
from holdgate.changes._undo import undo as undo_files
from holdgate.changes._undo_plan import UndoPlan
from holdgate.core._errors import LedgerError, ProposalError
from holdgate.core._ids import is_id
from holdgate.core._result import Result, Status, add_facts, hide_secrets, unrun
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import person
from holdgate.runtime._proposal import RunRef, run_id_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._choice import find_run_or_call
from holdgate.runtime.undo._claims import changed_since
from holdgate.runtime.undo._history import PastUndo, announce, catch_up, confirm, history, past_undo
from holdgate.runtime.undo._listing import plan_listing
from holdgate.runtime.undo._preview import (
    displaced_by,
    dropped_commits,
    files_of,
    hidden_in,
    is_forceable,
    moved_away,
    named_from,
    net_patch,
    sentences,
    staying,
    with_claims,
)
from holdgate.runtime.undo._turns import projects_at, projects_of, turn_of
from holdgate.runtime.undo._undone import Undone


def undos_of(storage: Storage, project: str, *, force: bool = False) -> list[PastUndo]:
    """The undos that can be taken back, of the project that this folder is in. The latest comes first."""
    catch_up(storage.ledger, projects := projects_at(project))
    found = {undo.id: undo for each in projects for undo in history(storage.ledger, each)}
    undos = [undo for undo in found.values() if not undo.is_redo and _can_take_back(undo.id, force)]
    return undos if len(projects) == 1 else sorted(undos, key=lambda undo: -undo.seq)


def redo(
    storage: Storage,
    id: RunRef,
    by: str | None = None,
    *,
    force: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Undone:
    """Take back the undo with this id, or else the latest undo of the run or call with this id.

    Given the id of a redo, it takes that back, which is how the versions return that a forced one has replaced.
    """
    named = (id.undo_id if isinstance(id, Undone) else None) or run_id_of(id)
    ledger, undo = storage.ledger, _find(storage, named, force)
    calls = [record for record in map(ledger.get, undo.calls) if record]
    project = named_from(calls)
    changes, only = load(undo.id), () if stands(undo.id) else _left_by_a_redo(undo.id)
    plan = UndoPlan([changes], only=only, force=force)
    redone = Undone(undo.run_ids[0], ())
    claims = {} if force else changed_since(storage, undo.seq, changes.paths)
    redone.obstacles = moved_away(plan, project) or sentences(with_claims(plan, claims), project)
    status, why = (Status.STALE, redone.obstacles[0]) if redone.obstacles else (Status.APPROVED, "it would be redone")
    redone.forceable = bool(redone.obstacles) and is_forceable(plan, project)
    left: Mapping[str, str] = plan.left
    dropped = dropped_commits(plan)
    if dry_run:
        of_the_runs = [call for run_id in undo.run_ids for call in turn_of(ledger, run_id).calls]
        redone.diff = net_patch(plan, hidden_in(of_the_runs), project)
    elif not redone.obstacles:
        displaced = displaced_by(plan) if force else ()
        past = announce(ledger, calls, person(by), is_redo=not undo.is_redo)
        try:
            left = undo_files([changes], only=only, force=force, id=past.id, progress=progress).left
        except ChangesError as error:
            status, why = Status.STALE if isinstance(error, Moved) else Status.FAILED, str(error)
        else:
            status, why, redone.undo_id, redone.displaced = Status.APPLIED, "", past.id, displaced
            with suppress(LedgerError):  # The files are back, and whoever comes next records that.
                confirm(ledger, past)
    redone.results = [_result(call, status, why) for call in calls]
    if status in (Status.APPLIED, Status.APPROVED):
        left = {path: why for path, why in left.items() if path not in changes.left}  # The undo never moved those.
        redone.files, redone.listing = files_of(plan), plan_listing(plan, project)
        redone.stays = [*staying(left, project), *dropped]
        if redone.undo_id and _left_by_a_redo(undo.id):
            redone.stays.append(f"`holdgate redo --force {undo.id}` brings back the versions that the undo displaced")
    return redone


def _can_take_back(id: str, force: bool) -> bool:
    return stands(id) or (force and bool(_left_by_a_redo(id)))


def _left_by_a_redo(id: str) -> list[str]:
    """The files whose displaced versions an undo still holds, since they had changed when the rest was redone."""
    try:
        entries = [entry for _, entry in load(id).undoable(again=True)]
    except ChangesError:
        return []
    return [entry.path for entry in entries if entry.before and not (entry.has_folder or is_by_product(entry.path))]


def _find(storage: Storage, id: str, force: bool) -> PastUndo:
    ledger = storage.ledger
    if is_id(id) and (undo := past_undo(ledger, id)):
        if not _can_take_back(confirm(ledger, undo).id, force):
            raise ProposalError(f"{id} has been taken back already, or what it displaced is no longer stored")
        return undo
    run_id, call_id = find_run_or_call(storage, id)
    projects = dict.fromkeys(project for record in ledger.find(run_id=run_id) for project in projects_of(record)[:1])
    for undo in (undo for project in projects for undo in undos_of(storage, project, force=force)):
        if call_id in undo.calls if call_id else run_id in undo.run_ids:
            return undo
    raise ProposalError(f"no undo of the files of {id} can be taken back; only a new run repeats a tool's call")


def _result(call: Record, status: Status, why: str) -> Result:
    done = status in (Status.APPLIED, Status.APPROVED)
    result = Result(call.call, status, why) if done else unrun(call.call, status, f"not redone: {why}")
    result.run_id = call.run_id
    add_facts(result, {"redoes": call.id})
    return hide_secrets(result, call.request.get("secrets", ()))
