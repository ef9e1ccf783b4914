"""Takes a run back: in reverse order, its changes to files without their tools, and its other calls by theirs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from holdgate.config._locations import shown_url
from holdgate.core._errors import LedgerError, ProposalError, StateMissing
from holdgate.core._ids import is_id
from holdgate.core._result import Outcome, Result, Status, hide_secrets, unrun
from holdgate.core._sync_async import BLOCKING, Pace, finish
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.tools._catalog import catalog_of
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Door, Ending, Record, Transition
from holdgate.runtime._inputs import person
from holdgate.runtime._lookup import UnknownId, find_record, find_run
from holdgate.runtime._proposal import RunRef, result_of, run_id_of
from holdgate.runtime._session import Session
from holdgate.runtime._setup import Setup
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._inverse import NotUndone
from holdgate.runtime.undo._tools import MAY_STAND, tried_before, undo_by_tool

if TYPE_CHECKING:
    from holdgate.runtime.undo._files import FileUndo

TAKEN_BACK = frozenset({Status.APPLIED, Status.DROPPED, Status.REJECTED})


class Undone(Outcome):
    """One result for each call that had changed something, or still could, in the order of their undoing.

    `applied` means undone now, `dropped` undone before, and `rejected` withdrawn before it ran.
    """

    @property
    def not_undone(self) -> list[Result]:
        return [result for result in self.results if result.status not in TAKEN_BACK]

    @property
    def ok(self) -> bool:
        return not self.not_undone


async def undo(setup: Setup, pace: Pace, run: RunRef, by: str | None, state: Any, retry: bool) -> Undone:
    run_id, only = await pace.block(find_run_or_call, setup.storage, run_id_of(run))
    undoing = _Undoing(setup.storage, setup, pace, person(by), state, retry)
    return Undone(run_id, (await undoing.take_back(run_id, only, whole=True)).values())


def undo_without_gate(storage: Storage, run: RunRef, by: str | None = None, *, retry: bool = False) -> Undone:
    """Take back what needs no tool, of a run or of one call: proposals, and changes to files."""
    run_id, only = find_run_or_call(storage, run_id_of(run))
    undoing = _Undoing(storage, None, BLOCKING, person(by), None, retry)
    return Undone(run_id, finish(undoing.take_back(run_id, only, whole=True)).values())


async def undo_run(setup: Setup, pace: Pace, run_id: str, state: Any, by: str) -> dict[int, Result]:
    """Take back as much of a run as can be. The results are keyed by position in the program.

    A command that failed has its changes taken back too, and no result here, since it stays the failure that it is.
    """
    results = await _Undoing(setup.storage, setup, pace, by, state, False).take_back(run_id, None, whole=False)
    failed = {record.id for record in await pace.block(setup.ledger.find, run_id=run_id, statuses=[Status.FAILED])}
    return {position: result for (position, id), result in results.items() if id not in failed}


def find_run_or_call(storage: Storage, prefix: str) -> tuple[str, str | None]:
    """The run that an id names, and the call, if it names one."""
    text = prefix.strip().lower() if isinstance(prefix, str) else ""
    if text.isascii() and text.isalnum():
        if storage.ledger.starting_with("run_id", text):
            return find_run(storage, text), None
        if storage.ledger.starting_with("id", text):
            if (record := find_record(storage, text)).undoes:
                raise ProposalError(f"{record.id} is itself an undo; to have its call again, run that anew")
            return record.run_id, record.id
    if is_id(prefix):  # A run that changed nothing left no record, and undoing it is no error.
        return prefix, None
    raise unknown_run_or_call(storage, prefix)


def unknown_run_or_call(storage: Storage, id: str) -> UnknownId:
    return UnknownId(f"no run or call {quote(str(id))} is in {shown_url(storage.url)}; see `holdgate log`")


class _Undoing:
    """One person's undo. Without a `setup`, or in another gate's run, no tool is at hand."""

    def __init__(self, storage: Storage, setup: Setup | None, pace: Pace, by: str, state: Any, retry: bool) -> None:
        self.storage, self.setup, self.pace, self.by, self.state, self.retry = storage, setup, pace, by, state, retry

    async def take_back(self, run_id: str, only: str | None, *, whole: bool) -> dict[tuple[int, str], Result]:
        """Withdraw what has not started, then undo what has. With `whole`, one file in the way stops all files."""
        from holdgate.runtime._changes import carries_changes, release_set_aside
        from holdgate.runtime.undo._files import FileUndo

        pace = self.pace
        results = await pace.block(self._withdraw, run_id, only)
        await pace.block(release_set_aside, self.storage)
        started, undos = await pace.block(self._started, run_id, only)
        files = FileUndo(self.storage, self.by, undos)
        standing = [(r, end) for r, end in started if carries_changes(r) and not _was_undone(undos.get(r.id, []))]
        await pace.block(files.check, standing, whole=whole)
        for record, _ in started:
            tried = undos.get(record.id, [])
            try:
                if carries_changes(record):
                    result = await self._undo_files(files, record, tried)
                elif _is_passed_over(record):
                    continue
                else:
                    result = await self._undo_by_tool(record, tried)
            except NotUndone as refusal:
                result = await self._refused(record, refusal)
            except (LedgerError, StateMissing) as error:
                result = await self._refused(record, NotUndone(Status.SKIPPED, str(error)))
            result.call = record.call
            results[record.position, record.id] = hide_secrets(result, record.request.get("secrets", ()))
        return results

    def _withdraw(self, run_id: str, only: str | None) -> dict[tuple[int, str], Result]:
        ledger, ending = self.storage.ledger, Ending(reason=f"withdrawn by {self.by}, who undid the run")
        while True:
            records = ledger.find(run_id=run_id)
            if self.setup and records and records[0].gate != self.setup.name:
                if not needs_no_gate(records):
                    raise ProposalError(f"run {run_id} belongs to the gate {records[0].gate!r}; undo it there")
                self.setup = None
            unstarted = [r for r in records if r.status in (Status.HELD, Status.APPROVED) and only in (None, r.id)]
            changed = ledger.advance(*(Transition(record, Step.WITHDRAW, self.by, ending) for record in unstarted))
            if changed is not None:
                return {(record.position, record.id): result_of(record) for record in reversed(changed)}

    def _started(self, run_id: str, only: str | None) -> tuple[list[tuple[Record, int]], dict[str, list[Record]]]:
        """The calls that ran, each with the number of its end, and the undos of each that were tried.

        The latest call comes first. An approved one ran later than its place in the program.
        """
        from holdgate.ledger._lifecycle import MAY_HAVE_RUN

        ledger = self.storage.ledger
        records, ends = ledger.find(run_id=run_id), ledger.ends_in(run_id)
        undos: dict[str, list[Record]] = {}
        for record in records:
            if record.undoes:
                undos.setdefault(record.undoes, []).append(record)
        ran = [(r, ends[r.id]) for r in records if r.id in ends and r.status in MAY_HAVE_RUN and only in (None, r.id)]
        return sorted((pair for pair in ran if not _never_ended(pair[0])), key=lambda pair: -pair[1]), undos

    async def _undo_files(self, files: "FileUndo", record: Record, tried: list[Record]) -> Result:
        if _was_undone(tried):
            return tried_before(record, tried[-1])
        if self.setup and (entry := catalog_of(self.setup.tools).exact.get(record.tool)):
            decision = Session.of_record(self.setup, record, self.state).decide(entry.subject, record.call.args)
            if decision.forbidden:
                raise NotUndone(Status.DENIED, decision.reason)
        return await self.pace.settle(files.undo, record)

    async def _undo_by_tool(self, record: Record, tried: list[Record]) -> Result:
        if self.setup is not None:
            session = Session.of_record(self.setup, record, self.state)
            return await undo_by_tool(session, self.pace, record, tried, self.by, self.retry)
        if _was_undone(tried):
            return tried_before(record, tried[-1])
        if record.request.get("undoable") and record.door is not Door.HOOK:
            raise NotUndone(Status.SKIPPED, f"its undo needs the tools of the gate {record.gate}")
        raise NotUndone(Status.SKIPPED, f"{record.tool} has no undo, and no changes to files are recorded for it")

    async def _refused(self, record: Record, refusal: NotUndone) -> Result:
        detail = {"error": record.scrub(str(refusal))}
        about = {"record_id": record.id, "run_id": record.run_id, "gate": record.gate, "thread": record.thread}
        with suppress(LedgerError):
            note = self.storage.ledger.trail.note
            await self.pace.block(note, "undo_refused", self.by, detail, tool=record.tool, **about)
        return unrun(record.call, refusal.status, f"not undone: {refusal}")


def needs_no_gate(records: Sequence[Record]) -> bool:
    """Whether a run has something that can be undone without its gate, or has no gate to go to."""
    from holdgate.runtime._changes import carries_changes

    return any(carries_changes(record) or record.door is Door.HOOK for record in records)


def _never_ended(record: Record) -> bool:
    """Whether a host's call has no changes because no end of it was reported, as when its user declined it."""
    from holdgate.changes._store import is_stored

    unreported = record.door is Door.HOOK and record.status in (Status.RUNNING, Status.IN_DOUBT)
    return unreported and not (record.changes_id and is_stored(record.changes_id))


def _is_passed_over(record: Record) -> bool:
    """Whether a call that carries no changes to files has left nothing else either."""
    return record.status not in MAY_STAND or record.request["decision"]["tier"] == Tier.READ_ONLY


def _was_undone(tried: Sequence[Record]) -> bool:
    return bool(tried) and tried[-1].status is Status.APPLIED
