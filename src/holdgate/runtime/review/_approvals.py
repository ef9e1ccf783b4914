"""Deciding proposals. This needs only the ledger, so any process can do it; running them takes a `Gate`."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Self

from holdgate.core._errors import ProposalError
from holdgate.core._json import is_empty
from holdgate.core._result import ON_ITS_WAY, Status
from holdgate.core._text import visible
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Ending, Event, Record, Transition
from holdgate.runtime._changes import release_set_aside
from holdgate.runtime._inputs import label, person
from holdgate.runtime._lookup import find_record, find_run
from holdgate.runtime._memory import LocalMemory, grants_of
from holdgate.runtime._proposal import Proposal, ProposalRef, RunRef, proposal_of
from holdgate.runtime._storage import DEFAULT_LEASE, Storage
from holdgate.runtime.events._following import afollow, follow
from holdgate.runtime.review._decisions import (
    RESOLUTIONS,
    Resolution,
    Roles,
    approval,
    approve_run,
    decide_one,
    edit_of,
    rejection,
)
from holdgate.runtime.review._grants import change_grant
from holdgate.runtime.review._reviewers import check_eligible, is_eligible

_FOUND = {"applied": "took effect", "failed": "took no effect"}
_PAGE = 200


class Approvals:
    """The proposals and audit trail of every gate that shares a ledger.

    You can shorten an id to any unique prefix. Each decision takes `version`, the proposal's version as the person saw
    it, and is refused if more than votes have changed since. It also takes the person's `roles`, which matter where a
    guard has asked for them.
    """

    def __init__(self, ledger: str | os.PathLike[str] | None = None, *, lease: float = DEFAULT_LEASE) -> None:
        self._storage = Storage(ledger, lease)
        self.url = self._storage.url

    def pending(
        self, *, gate: str | None = None, thread: str | None = None, limit: int | None = None
    ) -> list[Proposal]:
        """The held proposals, oldest first, and so each run's in program order."""
        return self.proposals([Status.HELD], gate=gate, thread=thread, limit=limit)

    def proposals(
        self,
        statuses: Iterable[Status | str] | None = None,
        *,
        gate: str | None = None,
        thread: str | None = None,
        run: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        newest_first: bool = False,
    ) -> list[Proposal]:
        """Recorded calls, those that ran without being held included. `after` is the last id of the page before."""
        records = self._storage.ledger.find(
            statuses=None if statuses is None else [Status(status) for status in statuses],
            gate=gate,
            thread=label(thread),
            run_id=run and find_run(self._storage, run),
            after=None if after is None else find_record(self._storage, after).seq,
            limit=limit,
            newest_first=newest_first,
        )
        return [proposal_of(record) for record in records]

    def proposal(self, id: ProposalRef) -> Proposal:
        return proposal_of(find_record(self._storage, id))

    def approve(
        self,
        id: ProposalRef,
        *,
        by: str | None = None,
        args: Mapping[str, Any] | None = None,
        version: int | None = None,
        roles: Roles = (),
    ) -> Proposal:
        """Record an approval. `args` are laid over the call's own; None takes an optional one away."""
        edit = edit_of(record := find_record(self._storage, id), args, version)
        return self._decide(record, Step.APPROVE, version, partial(approval, by=by, roles=roles, edit=edit))

    def approve_run(
        self, run: RunRef, *, by: str | None = None, versions: Mapping[str, int] | None = None, roles: Roles = ()
    ) -> list[Proposal]:
        """Approve all of a run's held proposals as one: they then run in order, and stop at a failure."""
        return [proposal_of(record) for record in approve_run(self._storage, run, by, versions, roles)]

    def reject(
        self, id: ProposalRef, reason: str = "", *, by: str | None = None, version: int | None = None, roles: Roles = ()
    ) -> Proposal:
        """Decline a proposal, or withdraw an approved one that has not started."""
        record = find_record(self._storage, id)
        step = Step.WITHDRAW if record.status is Status.APPROVED else Step.REJECT
        return self._decide(record, step, version, partial(rejection, by=by, roles=roles, reason=reason))

    def reject_all(
        self,
        reason: str = "",
        *,
        run: RunRef = None,
        thread: str | None = None,
        gate: str | None = None,
        by: str | None = None,
        roles: Roles = (),
    ) -> list[Proposal]:
        """Decline the held proposals of a run, a thread or a gate, as far as this person may decide them."""
        if run is None and thread is None and gate is None:
            raise ProposalError("say whose proposals to reject: name a run, a thread or a gate")
        ledger, rejected, after = self._storage.ledger, list[Record](), None
        whose = {"run_id": None if run is None else find_run(self._storage, run), "thread": label(thread), "gate": gate}
        while held := ledger.find(statuses=[Status.HELD], after=after, limit=_PAGE, newest_first=False, **whose):
            # If someone else decides one of them first, the page is read again.
            changed = ledger.advance(*(rejection(r, by, roles, reason) for r in held if is_eligible(r, by, roles)))
            if changed is not None:
                rejected, after = [*rejected, *changed], held[-1].seq
        return [proposal_of(record) for record in rejected]

    def redirect(
        self, id: ProposalRef, note: str, *, by: str | None = None, version: int | None = None, roles: Roles = ()
    ) -> Proposal:
        """Ask the agent for something else. This is no rejection: the note goes back as the call's reason."""
        if is_empty(note):
            raise ProposalError("a redirect needs a note; say what the agent should do instead")
        ending: Ending = {"reason": f"{person(by)} asks for this instead: {note}", "note": note}
        return self._end(find_record(self._storage, id), Step.REDIRECT, by, roles, ending, version)

    def resolve(
        self,
        id: ProposalRef,
        outcome: Resolution,
        note: str = "",
        *,
        by: str | None = None,
        version: int | None = None,
        roles: Roles = (),
    ) -> Proposal:
        """Settle a call in doubt, once a person has found out: it was `applied`, it `failed`, or it is to `retry`."""
        if outcome not in RESOLUTIONS:
            raise ProposalError(f"{outcome!r} does not settle a doubt; choose one of {', '.join(RESOLUTIONS)}")
        record, name = find_record(self._storage, id), person(by)
        if outcome == "retry" and not record.proposal:
            raise ProposalError(f"{record.id} was never approved, so it cannot be retried; resolve it as failed")
        said = f"{name} asked for another attempt" if outcome == "retry" else f"{name} found that it {_FOUND[outcome]}"
        ending: Ending = {"reason": f"{said}: {note}" if note else said, "note": note, "error": None}
        return self._end(record, RESOLUTIONS[outcome], by, roles, ending, version)

    def grant(self, gate: str, thread: str, rule: str, *, by: str | None = None) -> None:
        """Allow what `rule` matches from now on, in one thread of one gate."""
        change_grant(self._storage, LocalMemory(), gate, str(thread), rule, by, granted=True)

    def revoke(self, gate: str, thread: str, rule: str, *, by: str | None = None) -> None:
        change_grant(self._storage, LocalMemory(), gate, str(thread), rule, by, granted=False)

    def grants(self, gate: str, thread: str) -> list[str]:
        return grants_of(self._storage, gate, visible(thread))

    def log(
        self,
        *,
        gate: str | None = None,
        thread: str | None = None,
        run: str | None = None,
        proposal: str | None = None,
        tool: str | None = None,
        status: Status | str | None = None,
        by: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        last: int | None = None,
    ) -> Iterator[Event]:
        """The audit trail, oldest first."""
        self._storage.ledger.sweep()
        record = None if proposal is None else find_record(self._storage, proposal)
        return self._storage.ledger.trail.read(
            since=since.timestamp() if since else None,
            until=until.timestamp() if until else None,
            last=last,
            gate=gate,
            thread=label(thread),
            run_id=find_run(self._storage, run) if run else record and record.run_id,
            record_id=record and record.id,
            tool=label(tool),
            status=status and Status(status).value,
            actor=label(by),
        )

    def follow(
        self, after: int | None = None, *, gate: str | None = None, timeout: float | None = None
    ) -> Iterator[Event]:
        """The events of every process, in order and as they happen. None is missed.

        Args:
            after: The `seq` of the last event that you have dealt with. By default it starts with the oldest.
            timeout: Stop after this many seconds without an event. By default it never stops.
        """
        return follow(self._storage, after or 0, gate, timeout)

    def afollow(
        self, after: int | None = None, *, gate: str | None = None, timeout: float | None = None
    ) -> AsyncIterator[Event]:
        return afollow(self._storage, after or 0, gate, timeout)

    def prune(self, before: datetime, *, by: str | None = None) -> int:
        """Delete the runs that ended before a time, with their events, undo records and keys. Returns the count."""
        release_set_aside(self._storage)
        return self._storage.ledger.trail.prune(before.timestamp(), person(by))

    def close(self) -> None:
        self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _end(
        self, record: Record, step: Step, by: str | None, roles: Roles, ending: Ending, version: int | None
    ) -> Proposal:
        check_eligible(record, by, roles)
        return self._decide(record, step, version, lambda present: Transition(present, step, person(by), ending))

    def _decide(
        self, record: Record, step: Step, version: int | None, change: Callable[[Record], Transition]
    ) -> Proposal:
        record = decide_one(self._storage, record, step, version, change)
        if record.status not in ON_ITS_WAY:
            release_set_aside(self._storage)
        return proposal_of(record)


def approvals_over(storage: Storage) -> Approvals:
    approvals = Approvals.__new__(Approvals)
    approvals._storage, approvals.url = storage, storage.url
    return approvals


def storage_of(approvals: Approvals) -> Storage:
    return approvals._storage
