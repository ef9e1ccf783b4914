"""Deciding proposals. This needs only the ledger, so any process can do it; running them takes a `Gate`."""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache, partial, wraps
from itertools import islice, product
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from holdgate.config._load import load_config
from holdgate.core._errors import ProposalError, WiringError
from holdgate.core._json import is_empty
from holdgate.core._result import ON_ITS_WAY, Status
from holdgate.core._sync_async import BLOCKING, YIELDING, finish
from holdgate.core._text import visible
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._memory import CONVERSATION, PROMPTS
from holdgate.ledger._pauses import Pause
from holdgate.ledger._records import Ending, Event, Record, Transition
from holdgate.runtime._changes import release_set_aside
from holdgate.runtime._contracts import is_outdated, latest_contracts
from holdgate.runtime._inputs import label, person, root_of
from holdgate.runtime._life import UNSTARTED
from holdgate.runtime._lookup import find_record, find_run
from holdgate.runtime._memory import GRANTS, LocalMemory, change_grant, grants_of, memory_key
from holdgate.runtime._proposal import Proposal, ProposalRef, RunRef, proposal_of
from holdgate.runtime._quorum import check_eligible, may_decline, oversees
from holdgate.runtime._recorded_calls import matcher_of, stops
from holdgate.runtime._storage import DEFAULT_LEASE, Storage
from holdgate.runtime.events._following import next_events
from holdgate.runtime.review._decisions import (
    RESOLUTIONS,
    Resolution,
    Roles,
    approval,
    approve_run,
    check_may_decline,
    decide_one,
    edit_of,
    rejection,
)

if TYPE_CHECKING:
    from holdgate.runtime.review._replay import Replay
    from holdgate.runtime.review._stats import Holds


_FOUND = {"applied": "took effect", "failed": "took no effect"}
_PAGE = 200

P = ParamSpec("P")
T = TypeVar("T")


def async_twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async twin of a method, which waits for the ledger in one of the ledger's threads."""

    @wraps(method)
    async def twin(*args: P.args, **options: P.kwargs) -> T:
        return await YIELDING.block(method, *args, **options)

    return twin


class Approvals:
    """The proposals and audit trail of every gate that shares a ledger.

    You can shorten an id to any unique prefix. Each decision takes `version`, the proposal's version as the person saw
    it, and is refused if more than votes have changed since. It also takes the person's `roles`, which matter where a
    guard has asked for them. Each method that can block has an async twin whose name starts with `a`.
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
        return self._shown(records)

    def proposal(self, id: ProposalRef) -> Proposal:
        return self._shown([find_record(self._storage, id)])[0]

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
        return self._shown(approve_run(self._storage, run, by, versions, roles))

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
            changed = ledger.advance(*(rejection(r, by, roles, reason) for r in held if may_decline(r, by, roles)))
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
        check_may_decline(record := find_record(self._storage, id), by, roles)
        return self._end(record, Step.REDIRECT, by, ending, version)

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
        # An undo has no needs of its own, and is for those who could decide its call.
        call = find_record(self._storage, record.undoes) if record.undoes else record
        if not oversees(call, by, roles):
            check_eligible(call, by, roles)
        return self._end(record, RESOLUTIONS[outcome], by, ending, version)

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
        principal: str | None = None,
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
            principal=label(principal),
        )

    async def alog(self, **filters: Any) -> AsyncIterator[Event]:
        events = await YIELDING.block(self.log, **filters)
        while page := await YIELDING.block(lambda: list(islice(events, _PAGE))):
            for event in page:
                yield event

    def follow(
        self, after: int | None = None, *, gate: str | None = None, timeout: float | None = None
    ) -> Iterator[Event]:
        """The events of every process, in order and as they happen. None is missed.

        Args:
            after: The `seq` of the last event that you have dealt with. By default it starts with the oldest.
            timeout: Stop after this many seconds without an event. By default it never stops.
        """
        while page := finish(next_events(self._storage, BLOCKING, after or 0, timeout)):
            yield from (event for event in page if gate in (None, event.gate))
            after = page[-1].seq

    async def afollow(
        self, after: int | None = None, *, gate: str | None = None, timeout: float | None = None
    ) -> AsyncIterator[Event]:
        while page := await next_events(self._storage, YIELDING, after or 0, timeout):
            for event in page:
                if gate in (None, event.gate):
                    yield event
            after = page[-1].seq

    def prune(self, before: datetime, *, by: str | None = None) -> int:
        """Delete the runs that ended before a time, with their events, undo records and keys. Returns the count."""
        from holdgate.ledger._pruning import prune

        release_set_aside(self._storage)
        return prune(self._storage.ledger.database, before.timestamp(), person(by))

    def pause(
        self, reason: str = "", *, gate: str | None = None, tool: str | None = None, by: str | None = None
    ) -> Pause:
        """Stop changes in every process: those of `gate` that the rule `tool` matches, by default all.

        None starts once this has returned. New calls are denied, held and approved ones wait, and undo still works.
        """
        if "" in (gate, tool):
            raise WiringError("an empty name would pause nothing; name a gate or a rule, or leave it out to pause all")
        tool = tool and matcher_of(tool).texts[0]
        return self._storage.ledger.pauses.add(label(gate), label(tool), visible(reason), person(by), stops)

    def resume(self, *, gate: str | None = None, tool: str | None = None, by: str | None = None) -> list[Pause]:
        """End the pauses that were set for this gate or rule, by default all, and return them."""
        return self._storage.ledger.pauses.lift(label(gate), label(tool and tool.strip()), person(by), stops)

    def pauses(self) -> list[Pause]:
        """The pauses that are in force."""
        return self._storage.ledger.pauses.present()

    def stats(self, *, since: datetime | None = None, gate: str | None = None) -> "list[Holds]":
        """What was held, by tool and by rule or guard, with how it was decided and how long it waited."""
        from holdgate.runtime.review._stats import holds_of

        return holds_of(self._storage.ledger.proposals_since(since.timestamp() if since else None, gate))

    def replay(
        self, config: str | os.PathLike[str], *, since: datetime | None = None, gate: str | None = None
    ) -> "Replay":
        """Judge the recorded calls by the rules and `[[guards]]` of a holdgate.toml. It imports and runs nothing."""
        from holdgate.runtime.review._replay import replay

        start = since.timestamp() if since else None
        return replay(self._storage.ledger, load_config(config, runs_tools=True), start, gate)

    def forget(self, principal: str, *, by: str | None = None) -> int:
        """Erase a person's arguments, outputs, prompts and conversations. Returns how many calls they have made.

        That the calls happened stays, and so do budgets. Raises `ProposalError` while one of them is unfinished.
        """
        from holdgate.ledger._forgetting import forget

        if principal is None or not str(principal):
            raise WiringError("say whom to forget: give the principal's name")

        def memory_keys(gate: str, thread: str) -> list[str]:
            gates, threads = [gate, *self._storage.former_names(gate)], {thread, root_of(thread) or thread}
            return [memory_key(*each) for each in product(gates, threads, (PROMPTS, CONVERSATION, GRANTS))]

        self._storage.ledger.sweep()
        return forget(self._storage.ledger.database, visible(str(principal)), person(by), memory_keys)

    def close(self) -> None:
        self._storage.close()

    apending, aproposals, aproposal = async_twin(pending), async_twin(proposals), async_twin(proposal)
    aapprove, aapprove_run, aresolve = async_twin(approve), async_twin(approve_run), async_twin(resolve)
    areject, areject_all, aredirect = async_twin(reject), async_twin(reject_all), async_twin(redirect)
    agrant, arevoke, agrants = async_twin(grant), async_twin(revoke), async_twin(grants)
    apause, aresume, apauses = async_twin(pause), async_twin(resume), async_twin(pauses)
    astats, areplay = async_twin(stats), async_twin(replay)
    aprune, aforget, aclose = async_twin(prune), async_twin(forget), async_twin(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await YIELDING.settle(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _shown(self, records: list[Record]) -> list[Proposal]:
        hindered = hindrances(self._storage, records)
        return [proposal_of(record, hindered.get(record.id, "")) for record in records]

    def _end(self, record: Record, step: Step, by: str | None, ending: Ending, version: int | None) -> Proposal:
        return self._decide(record, step, version, lambda present: Transition(present, step, person(by), ending))

    def _decide(
        self, record: Record, step: Step, version: int | None, change: Callable[[Record], Transition]
    ) -> Proposal:
        record = decide_one(self._storage, record, step, version, change)
        if record.status not in ON_ITS_WAY:
            release_set_aside(self._storage)
        return self._shown([record])[0]


def approvals_over(storage: Storage) -> Approvals:
    approvals = Approvals.__new__(Approvals)
    approvals._storage, approvals.url = storage, storage.url
    return approvals


def storage_of(approvals: Approvals) -> Storage:
    return approvals._storage


def hindrances(storage: Storage, records: Iterable[Record]) -> dict[str, str]:
    """By id, why a held or approved call could not start now. It blocks."""
    waiting = [record for record in records if record.status in UNSTARTED]
    pauses, latest = storage.ledger.pauses.present() if waiting else [], cache(partial(latest_contracts, storage))
    found = {}
    for record in waiting:
        said = [pause.text for pause in pauses if stops(record, pause)]
        if is_outdated(record, latest(record.gate)):
            said.append(
                f"The version of its gate that started last has another contract for {record.tool}. Unless one with "
                "this call's contract is still running, it can no longer run: reject it."
            )
        if said:
            found[record.id] = " ".join(said)
    return found
