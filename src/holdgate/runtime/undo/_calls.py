"""The calls that an undo is about, each with its changes to files or the reason why it has none."""

from collections.abc import Iterable
from typing import NamedTuple

from holdgate.changes._checkpoint import find_checkpoint
from holdgate.changes._model import ChangesError, shown_path
from holdgate.changes._store import StoredChanges, stands
from holdgate.core._result import Status
from holdgate.core._text import listing, shorten, visible
from holdgate.core._tiers import Tier
from holdgate.ledger._lifecycle import MAY_HAVE_RUN
from holdgate.ledger._records import Door, Record
from holdgate.policy._shell._classify import analyse
from holdgate.runtime._changes import carries_changes, changes_of, had_changes
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._settling import command_of, is_over, is_rehearsed, look_ahead, settle, trace_now
from holdgate.runtime.undo._tools import MAY_STAND


class Call(NamedTuple):
    """A call that may have changed something."""

    record: Record
    start: int
    end: int
    """The numbers of the events with which it started and ended."""
    undos: list[Record]
    """Those that were tried."""
    changes: StoredChanges | None = None
    lost: str = ""
    """Why what it did to files cannot be taken back."""

    @property
    def is_undone(self) -> bool:
        return bool(self.undos) and self.undos[-1].status is Status.APPLIED

    @property
    def stands(self) -> bool:
        """Whether it has changes to files that an undo would take back."""
        return self.changes is not None and stands(self.changes.id)

    @property
    def is_on_files(self) -> bool:
        """Whether it is undone from the store, and not by its tool."""
        return self.changes is not None or bool(self.lost) or carries_changes(self.record)

    @property
    def has_tool_undo(self) -> bool:
        is_undoable = self.record.status is Status.APPLIED and self.record.ending.get("audit", {}).get("undoable")
        return bool(is_undoable) and not (self.is_on_files or self.is_undone)

    @property
    def may_reach_out(self) -> bool:
        """Whether it is a command that really ran, and whose main effect may lie where no checkpoint looks."""
        text = command_of(self.record)
        return bool(text) and not is_rehearsed(self.record) and any(part.needs for part in analyse(text, {}))


def calls_in(storage: Storage, run_id: str, only: str | None = None, *, settling: bool = False) -> list[Call]:
    """A run's calls that may have changed something, or `only` that one, in the order in which they ended.

    A call whose end is not recorded has the changes that are found now. With `settling` that ends it, unless it has
    changed nothing so far and may yet run.
    """
    ledger = storage.ledger
    if settling:
        for record in ledger.find(run_id=run_id, statuses=MAY_HAVE_RUN):
            if only in (None, record.id) and not record.undoes:
                _settle(storage, record)
    records, starts, ends = ledger.find(run_id=run_id), ledger.starts_in(run_id), ledger.ends_in(run_id)
    undos: dict[str | None, list[Record]] = {}
    for record in records:
        undos.setdefault(record.undoes, []).append(record)
    ran = [r for r in records if r.id in starts and r.status in MAY_HAVE_RUN and only in (None, r.id)]
    calls = (_with_changes(storage, Call(r, starts[r.id], ends[r.id], undos.get(r.id, []))) for r in ran)
    return sorted(filter(None, calls), key=lambda call: call.end)


def name_of(record: Record) -> str:
    """A call in a few words, for a sentence."""
    return f"`{visible(shorten(text, 60))}`" if (text := command_of(record)) else record.tool


def not_looked_at(calls: Iterable[tuple[Record, StoredChanges | None]], cwd: str) -> str:
    """Names the folders that no checkpoint looked at, where a command ran a program that may change any file."""
    folders = {
        shown_path(folder, cwd)
        for record, changes in calls
        if changes and changes.unseen and _runs_other_programs(command_of(record))
        for folder in changes.unseen
    }
    return f"not looked at, so any change there stays: {listing(sorted(folders), 3)}" if folders else ""


def _runs_other_programs(text: str) -> bool:
    from holdgate.policy._consent._file_programs import PROGRAMS

    acting = (part for part in analyse(text, {}) if part.tier is not Tier.READ_ONLY)
    return not text or any(not (part.only_writes or part.program in (*PROGRAMS, "git")) for part in acting)


def _with_changes(storage: Storage, call: Call) -> Call | None:
    record = call.record
    if _is_at_work(record):
        return call._replace(lost="it is still running")
    if not carries_changes(record):
        why = record.ending.get("audit", {}).get("no_undo")
        if record.request.get("undoable") and (why or record.door is Door.HOOK) and not is_rehearsed(record):
            is_declined = record.status is Status.RUNNING and trace_now(storage.ledger, record).ran is False
            return None if is_declined else call._replace(lost=why or "it has no checkpoint")
        is_change = record.request["decision"]["tier"] != Tier.READ_ONLY and not is_rehearsed(record)
        return call if is_change and record.status in MAY_STAND else None
    try:
        if point := find_checkpoint(str(record.changes_id)):
            if (trace := trace_now(storage.ledger, record)).ran is False:
                return None
            return call._replace(changes=look_ahead(storage.ledger, record, point, trace))
        return call._replace(changes=changes_of(storage, record))
    except ChangesError as error:
        if call.is_undone or _changed_nothing(record):
            return call
        return call._replace(lost=f"it can no longer be undone: {error}")


def _settle(storage: Storage, record: Record) -> None:
    if _is_at_work(record) or is_rehearsed(record) or not record.changes_id:
        return
    if point := find_checkpoint(record.changes_id):
        trace = trace_now(storage.ledger, record)
        if is_over(trace) or look_ahead(storage.ledger, record, point, trace).standing:
            settle(storage.ledger, record, trace, may_wait=True)


def _is_at_work(record: Record) -> bool:
    """Whether a process of a gate's runs the call right now, and will itself find its changes."""
    is_running = record.status is Status.RUNNING and record.door is not Door.HOOK
    return is_running and record.changes_id is not None and not stands(record.changes_id)


def _changed_nothing(record: Record) -> bool:
    """What the record alone tells, once the store no longer does."""
    audit = record.ending.get("audit", {})
    return not had_changes(record) and ("changes" in audit or is_rehearsed(record))
