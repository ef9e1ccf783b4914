"""The decisions that the pages and the API share. Each is recorded first; running may outlast the request."""

import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import anyio
from anyio.abc import TaskGroup

from holdgate.assemble._rehearsal_gate import keep_if_approved
from holdgate.core._errors import ProposalError
from holdgate.core._result import Status
from holdgate.core._sync_async import YIELDING
from holdgate.ledger._records import Door, Record
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._inputs import UNSET
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import Proposal
from holdgate.runtime._quorum import may_decline
from holdgate.runtime.review._approvals import Approvals
from holdgate.runtime.review._carry_out import record_approval
from holdgate.runtime.review._decisions import Resolution, approve_run, rejection
from holdgate.runtime.review._reviewers import Reviewer
from holdgate.runtime.undo._redo import redo
from holdgate.runtime.undo._undo import How, needs_no_gate, undo, undo_without_gate
from holdgate.runtime.undo._undone import Undone
from holdgate.serve._inbox._reviewer_view import ReviewerView
from holdgate.serve._inbox._shown_calls import ShownRun
from holdgate.serve._inbox._undo_offers import OutdatedOffer, UndoOffer, offer_redo

T = TypeVar("T")
_BATCH = 200


class LateGate(NamedTuple):
    """A gate that is opened only to decide or undo a call that its tools made, as that of an untrusted project is."""

    made: Callable[[Record], bool]
    open: Callable[[], Gate]


class Inbox:
    """What all requests share."""

    def __init__(self, source: Gate | Approvals, late: LateGate | None, *, signs_out: bool) -> None:
        self._gate, self._late = source if isinstance(source, Gate) else None, late
        self._opening = threading.Lock()
        self.approvals = source.approvals if isinstance(source, Gate) else source
        self.signs_out = signs_out
        """Whether it has a sign-in of its own."""
        self.undoing = Counter[str]()
        """The runs that are being undone. The ledger knows only once an undo's first call starts."""

    def owns(self, record: Record) -> bool:
        if self._gate is not None:
            return self._gate.name == record.gate
        return self._late is not None and self._late.made(record)

    def gate_for(self, record: Record) -> Gate | None:
        """The gate that can run and undo a call, if it is here. This blocks."""
        with self._opening:
            if self._gate is None and self._late is not None and self._late.made(record):
                self._gate = self._late.open()
        return self._gate if self.owns(record) else None


@dataclass
class Visit:
    """One reviewer's request."""

    inbox: Inbox
    view: ReviewerView
    tasks: TaskGroup
    """Lives on after the response, until the calls that the request started have ended."""
    patience: float = 1.0

    @property
    def reviewer(self) -> Reviewer:
        return self.view.reviewer

    async def decide(
        self, how: Callable[..., Proposal], call: Record, version: int, *more: Any, **named: Any
    ) -> Proposal:
        """Record a decision in this reviewer's name. `how` is a method of `Approvals`."""
        named |= {"by": self.reviewer.name, "roles": self.reviewer.roles, "version": version}
        return await YIELDING.block(how, self.inbox.approvals, call.id, *more, **named)

    async def approve(self, record: Record, version: int, args: Mapping[str, Any] | None = None) -> Proposal:
        gate, by = await YIELDING.block(self.inbox.gate_for, record), self.reviewer.name
        if gate is not None and args:
            await record_approval(setup_of(gate), YIELDING, record.id, by, args, UNSET, version, self.reviewer.roles)
        else:
            await self.decide(Approvals.approve, record, version, args=args)
        return (await self.carry_out([record.id]))[0]

    async def approve_run(self, run: ShownRun, versions: Mapping[str, int], *, hold_rest: bool) -> list[Proposal]:
        if run.partly_for_others:
            raise ProposalError("some calls of this run are for other reviewers; approve yours one by one")
        storage, name, roles = self.view.storage, self.reviewer.name, self.reviewer.roles
        approved = await YIELDING.block(approve_run, storage, run.id, name, versions, roles, hold_rest=hold_rest)
        return await self.carry_out([record.id for record in approved])

    async def resolve(self, record: Record, version: int, outcome: Resolution, note: str) -> list[Proposal]:
        """The call, and then those that were approved with it and have waited behind it."""
        if self.reviewer.own_calls_only:
            raise ProposalError("this call was asked for you, so someone else must find out whether it took effect")
        await self.decide(Approvals.resolve, record, version, outcome, note)
        return await self.carry_on(record)

    async def carry_on(self, record: Record) -> list[Proposal]:
        """Run a call if it is approved, and then those that were approved to follow it."""
        ids = [record.id]
        for item in (await YIELDING.block(self.view.run, record.run_id)).items:
            if item.record.status is Status.APPROVED and item.record.follows in ids:
                ids.append(item.record.id)
        return await self.carry_out(ids)

    async def carry_out(self, ids: Sequence[str]) -> list[Proposal]:
        storage = self.view.storage

        async def in_order() -> None:
            for id in ids:
                record = await YIELDING.block(find_record, storage, id)
                if record.door is Door.REHEARSE:
                    await YIELDING.settle(keep_if_approved, record, storage.url)
                elif gate := await YIELDING.block(self.inbox.gate_for, record):
                    await gate.await_for(id, 0)

        await self._within_patience(in_order)
        return await YIELDING.block(lambda: [self.inbox.approvals.proposal(id) for id in ids])

    def reject_many(self, versions: Mapping[str, int], reason: str) -> list[str]:
        """Reject those of these calls that are still held as they were shown, and return their ids. This blocks."""
        view, ledger, ids = self.view, self.view.storage.ledger, list(versions)
        name, roles, rejected = self.reviewer.name, self.reviewer.roles, list[str]()
        while ids:
            records = [
                record
                for record in view.searcher.records([hit.id for hit in view.hits(ids[:_BATCH])])
                if record.status is Status.HELD and record.version == versions[record.id]
                if may_decline(record, name, roles)
            ]
            # If someone else decides one of them first, the batch is read again.
            if ledger.advance(*(rejection(record, name, roles, reason) for record in records)) is not None:
                rejected += [record.id for record in records]
                del ids[:_BATCH]
        return rejected

    async def undo(
        self,
        offer: UndoOffer,
        pin: str | None,
        *,
        ticked: Set[str] = frozenset(),
        retry: bool = False,
        dry_run: bool = False,
    ) -> Undone | None:
        """Do what is offered, unless that is not what `pin` stands for. Returns None if the undo is still going on.

        `ticked` has the fields of those of the offer's `uncertain` files that are to stay.
        """
        assert offer.preview
        first, by = offer.runs[0], self.reviewer.name
        if not (first.items[0].runs_here or needs_no_gate([item.record for item in first.items])):
            lacks = f"this inbox lacks the tools of {first.first.gate}"
            raise ProposalError(f"{lacks}; there, use `holdgate undo {first.id}`")
        if pin != offer.pin and (pin is not None or ticked):
            raise OutdatedOffer
        choice = offer.choice._replace(pin=offer.preview.pin, leave=[*offer.choice.leave, *offer.paths_of(ticked)])
        marked = Counter(run.id for run in offer.runs if not dry_run)
        ours = next((run.items[0].record for run in offer.runs if run.items[0].runs_here), None)

        async def work() -> Undone:
            self.inbox.undoing += marked
            try:
                if ours and (gate := await YIELDING.block(self.inbox.gate_for, ours)):
                    return await undo(setup_of(gate), YIELDING, choice, How(by, UNSET, retry, dry_run))
                storage = self.view.storage
                return await YIELDING.settle(undo_without_gate, storage, choice, by, retry=retry, dry_run=dry_run)
            finally:
                self.inbox.undoing -= marked

        return await (work() if dry_run else self._within_patience(work))

    async def redo(self, run: ShownRun, undo_id: str | None, *, force: bool = False) -> Undone | None:
        """Take back the latest undo of a run's files, which must be the one with this id if one is given."""
        offer = await YIELDING.block(offer_redo, self.view, run)
        if offer is None:
            raise ProposalError("nothing was redone, because no undo of this run's files is left for you to take back")
        if undo_id not in (None, offer.undo.id):
            raise ProposalError("nothing was redone, because another undo or redo has happened since this was shown")
        storage, by = self.view.storage, self.reviewer.name
        return await self._within_patience(lambda: YIELDING.settle(redo, storage, offer.undo.id, by, force=force))

    async def _within_patience(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """The result of `work`, or None if it takes too long. It goes on either way, even if the reviewer leaves."""
        done, results, errors = anyio.Event(), list[T](), list[Exception]()

        async def see_through() -> None:
            with anyio.CancelScope(shield=True):
                try:
                    results.append(await work())
                except Exception as error:
                    if waited.cancelled_caught:
                        raise  # Nobody is left to tell but the server's log.
                    errors.append(error)
                done.set()

        with anyio.move_on_after(self.patience) as waited:
            self.tasks.start_soon(see_through)
            await done.wait()
        if errors:
            raise errors[0]
        return results[0] if results else None
