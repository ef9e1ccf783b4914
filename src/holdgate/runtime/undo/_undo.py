"""Takes calls back: their changes to files all at once and without their tools, and the others by theirs.

    choose ─► withdraw what has not started ─► settle what has no end ─► preview ─► the files, and each tool's undo

What must stay true:

- The files of one undo all move, or none does. So, unlike a tool's undo, one that was killed is simply tried again.
- An undo from a turn on does nothing at all unless it can take back every call.
- Whatever is not taken back is named.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from holdgate.changes._journal import Progress
from holdgate.changes._model import ChangesError, Moved, tally
from holdgate.changes._undo import undo as undo_files
from holdgate.core._errors import LedgerError, ProposalError, StateMissing
from holdgate.core._result import Result, Status, add_facts, hide_secrets, unrun
from holdgate.core._sync_async import BLOCKING, Pace, finish
from holdgate.core.tools._catalog import catalog_of
from holdgate.ledger._records import Door, Record
from holdgate.runtime import _life as life
from holdgate.runtime._changes import carries_changes, release_set_aside
from holdgate.runtime._inputs import person
from holdgate.runtime._proposal import RunRef, result_of, run_id_of
from holdgate.runtime._session import Session
from holdgate.runtime._setup import Setup
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._calls import Call
from holdgate.runtime.undo._choice import Choice, Chosen, choose
from holdgate.runtime.undo._history import announce, confirm, note_about
from holdgate.runtime.undo._inverse import NotUndone
from holdgate.runtime.undo._preview import Preview
from holdgate.runtime.undo._tools import undo_by_tool
from holdgate.runtime.undo._undone import IN_PART, TAKEN_BACK, Undone

_OUTDATED = "more has happened since that undo was shown, so nothing was undone; look at it again"


class How(NamedTuple):
    """Who undoes, and in what manner."""

    by: str | None = None
    state: Any = None
    retry: bool = False
    dry_run: bool = False
    progress: Progress | None = None


def choice_of(
    run: RunRef,
    onward: bool,
    only: Iterable[str | os.PathLike[str]],
    leave: Iterable[str | os.PathLike[str]],
    force: bool,
    pin: str | None,
) -> Choice:
    """A caller's arguments as a choice."""
    return Choice(run_id_of(run), onward, _listed(only), force, pin, _listed(leave))


def _listed(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """One path may stand for a list of them."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


async def undo(setup: Setup, pace: Pace, choice: Choice, how: How) -> Undone:
    return await Undoing(setup.storage, setup, pace, choice, how).take_back()


def undo_without_gate(
    storage: Storage, choice: Choice, by: str | None = None, *, retry: bool = False, dry_run: bool = False
) -> Undone:
    """Take back what needs no tool: proposals, and changes to files."""
    return finish(Undoing(storage, None, BLOCKING, choice, How(by, None, retry, dry_run)).take_back())


async def undo_run(setup: Setup, pace: Pace, run_id: str, state: Any, by: str) -> dict[int, Result]:
    """Take back as much of a run as can be. The results are keyed by position in the program.

    A command that failed has its changes taken back too, and no result here, since it stays the failure that it is.
    """
    undoing, results = Undoing(setup.storage, setup, pace, Choice(run_id), How(by, state)), {}
    is_refused = bool((await undoing.take_back()).obstacles)
    for record, result in undoing.taken:
        if is_refused and result.status not in TAKEN_BACK and carries_changes(record):  # Alone, it may succeed.
            result = (await undo(setup, pace, Choice(record.id), How(by, state))).results[0]
        if record.status is not Status.FAILED:
            results[record.position] = result
    return results


def needs_no_gate(records: Sequence[Record]) -> bool:
    """Whether a run has something that can be undone without its gate, or has no gate to go to."""
    return any(carries_changes(record) or record.door is Door.HOOK for record in records)


class Undoing:
    """One person's undo. Without a `setup`, or for another gate's calls, no tool is at hand."""

    def __init__(self, storage: Storage, setup: Setup | None, pace: Pace, choice: Choice, how: How) -> None:
        self.storage, self.setup, self.pace, self.choice, self.how = storage, setup, pace, choice, how
        self.by = person(how.by)
        self.taken: list[tuple[Record, Result]] = []
        self._results: dict[str, Result] = {}
        """For the calls whose undo was refused beforehand, or that were undone together."""

    async def take_back(self) -> Undone:
        pace, choice = self.pace, self.choice
        chosen = await pace.block(choose, self.storage, choice)
        await pace.block(self._check_gate, chosen.run_ids[0])
        undone = Undone(chosen.run_ids[0], ())
        looks_first = self.how.dry_run or choice.onward or choice.pin is not None
        if looks_first:
            calls, preview = await pace.block(self._look, chosen, undone, settling=False)
        if not (choice.only or undone.obstacles):
            self.taken += await pace.block(self._withdraw, chosen)
        if not (self.how.dry_run or undone.obstacles):
            shown = set(undone.uncertain)
            calls, preview = await pace.block(self._look, chosen, undone, settling=True)
            # A call that had no end has taken in whatever was saved since the first look.
            if choice.pin is not None and not shown.issuperset(undone.uncertain):
                raise ProposalError(_OUTDATED)
        if self.how.dry_run:
            undone.diff, undone.pin = await pace.block(lambda: (preview.patch(preview.project), preview.pin))
        halted = False
        for call in reversed(calls):
            self.taken.append((call.record, result := await self._take(call, preview, undone, halted=halted)))
            # A tool's undo can fail unforeseen. An undo of all or none then touches nothing earlier.
            halted |= choice.onward and not choice.force and result.status not in TAKEN_BACK
        for record, result in self.taken:
            result.call, result.run_id = record.call, record.run_id
            undone.results.append(hide_secrets(result, record.request.get("secrets", ())))
        return undone

    def _check_gate(self, run_id: str) -> None:
        records = self.storage.ledger.find(run_id=run_id)
        if self.setup and records and records[0].gate != self.setup.name and not needs_no_gate(records):
            raise ProposalError(f"run {run_id} belongs to the gate {records[0].gate!r}; undo it there")

    def _look(self, chosen: Chosen, undone: Undone, *, settling: bool) -> tuple[list[Call], Preview]:
        """Find the calls and what their undo would do. If it is to refuse, each call then has its result."""
        choice, calls = self.choice, chosen.calls(self.storage, settling=settling)
        self._results = {call.record.id: denial for call in calls if (denial := self._denial(call))}
        preview = Preview(self.storage, choice, [call for call in calls if call.record.id not in self._results])
        # A preview that was made without the gate knows of no denial.
        shown = (each.pin for each in (preview, Preview(self.storage, choice, calls) if self._results else preview))
        if choice.pin is not None and not settling and choice.pin not in shown:
            raise ProposalError(_OUTDATED)
        if choice.only:
            calls = [call for call in calls if call in preview.found or call.record.id in self._results]
            if not calls:
                raise ProposalError(
                    f"of what you chose, nothing that still stands has changed {', '.join(choice.only)}; "
                    "`--from ID` goes further back, and `holdgate log` shows the ids"
                )
        if not choice.is_sure and (unknown := preview.never_changed(choice.leave)):
            raise ProposalError(
                f"none of these calls has changed {', '.join(unknown)}, so nothing was undone; "
                "`--dry-run` lists the files that can be left"
            )
        undone.obstacles = [*preview.obstacles, *self._beyond_this_gate(calls)]
        if undone.obstacles:
            undone.stays, undone.forceable = [], preview.forceable or not preview.obstacles
            undone.way_around = {path: path in preview.plan.git_folders for path in preview.way_around}
            for call in preview.found if choice.onward else preview.standing:
                is_its_own = call.changes and not preview.conflicts.keys().isdisjoint(call.changes.paths)
                why = undone.obstacles[0] if is_its_own else f"it is undone with the others, and {undone.obstacles[0]}"
                self._results[call.record.id] = self._refused(call, Status.STALE if is_its_own else Status.SKIPPED, why)
        else:
            undone.files, undone.listing, undone.stays = preview.files, preview.listing(preview.project), preview.stays
            undone.displaced, undone.uncertain = preview.displaced, preview.uncertain
        return calls, preview

    def _denial(self, call: Call) -> Result | None:
        """The result for a call on files whose undo a deny rule of its gate forbids."""
        record = call.record
        setup = self._setup_for(record)
        if not (call.stands and setup and (entry := catalog_of(setup.tools).exact.get(record.tool))):
            return None
        decision = Session.of_record(setup, record, self.how.state).decide(entry.subject, record.call.args)
        return self._refused(call, Status.DENIED, decision.reason) if decision.forbidden else None

    def _beyond_this_gate(self, calls: Sequence[Call]) -> list[str]:
        if not self.choice.onward or self.choice.force:
            return []
        gates = {call.record.gate for call in calls if call.has_tool_undo and not self._setup_for(call.record)}
        denials = [str(result.error).removeprefix("not undone: ") for result in self._results.values()]
        return [*denials, *(f"some of the calls need the tools of the gate {gate}" for gate in sorted(gates))]

    def _withdraw(self, chosen: Chosen) -> list[tuple[Record, Result]]:
        def find() -> list[Record]:
            records = (record for id in chosen.run_ids for record in self.storage.ledger.find(run_id=id))
            return [record for record in records if chosen.only_call in (None, record.id)]

        if self.how.dry_run:
            unstarted = (record for record in reversed(find()) if record.status in life.UNSTARTED)
            return [(record, Result(record.call, Status.APPROVED, "it would be withdrawn")) for record in unstarted]
        withdrawn = life.withdraw(self.storage.ledger, find, self.by, f"withdrawn by {self.by}, who undid the run")
        release_set_aside(self.storage)
        return [(record, result_of(record)) for record in reversed(withdrawn)]

    async def _take(self, call: Call, preview: Preview, undone: Undone, *, halted: bool) -> Result:
        record = call.record
        try:
            if halted and record.id not in self._results and not call.is_undone:
                raise NotUndone(Status.SKIPPED, "the undo of a later call has failed")
            if call in preview.standing and record.id not in self._results:
                await self.pace.settle(self._undo_files, preview, undone)
            result = self._results.get(record.id) or await self._undo_otherwise(call)
        except NotUndone as refusal:
            result = await self.pace.block(self._refused, call, refusal.status, str(refusal))
        except (LedgerError, StateMissing) as error:
            result = await self.pace.block(self._refused, call, Status.SKIPPED, str(error))
        return result

    def _undo_files(self, preview: Preview, undone: Undone) -> None:
        """Take back the changes of all the calls that have some, and give each of them its result."""
        ledger, choice, calls, plan = self.storage.ledger, self.choice, preview.standing, preview.plan
        if not self.how.dry_run:
            past = announce(ledger, [call.record for call in calls], self.by)
            try:
                made = undo_files(
                    preview.changes,
                    only=plan.only,
                    leave=plan.leave,
                    force=choice.force,
                    id=past.id,
                    progress=self.how.progress,
                )
            except ChangesError as error:
                undone.files = undone.listing = undone.stays = undone.displaced = undone.uncertain = ()
                status = Status.STALE if isinstance(error, Moved) else Status.FAILED
                for call in calls:  # One that no longer stands was undone by someone who was quicker.
                    result = self._refused(call, status, str(error)) if call.stands else _undone_before(call)
                    self._results[call.record.id] = result
                return
            undone.undo_id, undone.stays = past.id, preview.stays_beside(made.left)
            with suppress(LedgerError):  # The files are back, and whoever comes next records that.
                confirm(ledger, past)
        for call in calls:
            assert call.changes
            result = Result(call.record.call, Status.APPROVED if self.how.dry_run else Status.APPLIED)
            result.reason = "it would be undone" if self.how.dry_run else call.changes.caveat
            in_part = choice.only and call.stands
            result.value = result.output = IN_PART if in_part else tally(call.changes.summary, undoing=True)
            add_facts(result, {"changes": call.changes.summary, "undoes": call.record.id, "undoable": False})
            self._results[call.record.id] = result

    async def _undo_otherwise(self, call: Call) -> Result:
        """The result for a call that has no files to move."""
        record = call.record
        if call.is_undone:
            return _undone_before(call)
        if call.lost:
            raise NotUndone(Status.SKIPPED, call.lost)
        if call.is_on_files:
            if call.changes and call.changes.missed:
                raise NotUndone(Status.SKIPPED, call.changes.caveat)
            result = Result(record.call, Status.DROPPED, "no file is taken back, and any other effect stays")
            add_facts(result, {"changes": {}})
            return result
        setup = self._setup_for(record)
        if not record.request.get("undoable") and (setup is None or self.how.dry_run):
            raise NotUndone(Status.SKIPPED, f"{record.tool} has no undo, and no changes to files are recorded for it")
        if setup is None:
            raise NotUndone(Status.SKIPPED, f"its undo needs the tools of the gate {record.gate}")
        if self.how.dry_run:
            return Result(record.call, Status.APPROVED, "its tool would be asked to undo it")
        session = Session.of_record(setup, record, self.how.state)
        return await undo_by_tool(session, self.pace, record, call.undos, self.by, self.how.retry)

    def _setup_for(self, record: Record) -> Setup | None:
        return self.setup if self.setup and self.setup.name == record.gate else None

    def _refused(self, call: Call, status: Status, why: str) -> Result:
        record = call.record
        if not self.how.dry_run:
            with suppress(LedgerError):
                note_about(self.storage.ledger, record, "undo_refused", self.by, error=record.scrub(why))
        return unrun(record.call, status, f"not undone: {why}")


def _undone_before(call: Call) -> Result:
    return Result(call.record.call, Status.DROPPED, "it was undone before")
