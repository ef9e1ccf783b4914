"""What one reviewer is shown of the ledger. Pages, counts and the API all read through here, and it all blocks.

A list is paged by whole runs, since a run is approved and undone as one. A run stands where its first matching call
does, so what happens in it later does not move it.
"""

import heapq
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

from holdgate.core._errors import ProposalError
from holdgate.core._ids import is_id
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.core._text import quote, visible
from holdgate.guards._objections import PRINCIPAL
from holdgate.ledger._pauses import Pause
from holdgate.ledger._records import Event, Record
from holdgate.ledger._search import Audience, Hit, Search, Searcher
from holdgate.ledger._trail import PROMPTED
from holdgate.runtime._contracts import latest_contracts
from holdgate.runtime._life import UNSTARTED
from holdgate.runtime._lookup import UnknownId
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime.review._approvals import Approvals, hindrances, storage_of
from holdgate.runtime.review._reviewers import Reviewer, has_gate
from holdgate.runtime.undo._settling import trace_now
from holdgate.serve._inbox._shown_calls import TELLING_EVENTS, ShownCall, ShownRun

PAGE = 50
WAITING = (Status.HELD, Status.IN_DOUBT, Status.APPROVED, Status.RUNNING)
PAST = tuple(status for status in Status if status is not Status.HELD)


class Place(NamedTuple):
    """Where a page lies in its list: after or before a call, or with neither, at the start."""

    after: str | None = None
    before: str | None = None


class Page(NamedTuple):
    """Part of a list, without the calls' contents."""

    groups: list[list[Hit]]
    """The calls of each run, or in a list of calls, each by itself."""
    start: str | None = None
    """The `after` that leads to this page. None for the first."""
    previous: str | None = None
    """The `before` of the previous page. None on the first, and on one that is empty."""
    next: str | None = None
    """The `after` of the next page, if there is one."""


class Tally(NamedTuple):
    """How many calls of a list are open, on all of its pages."""

    held: int
    in_doubt: int
    for_others: int
    """Of both, those to which the reviewer can add nothing."""
    rejectable: int


class ReviewerView:
    """`owns` tells the calls whose tools this inbox has."""

    def __init__(self, approvals: Approvals, reviewer: Reviewer, owns: Callable[[Record], bool]) -> None:
        self._approvals, self._ledger, self._owns = approvals, storage_of(approvals).ledger, owns
        self.storage, self.reviewer = storage_of(approvals), reviewer
        self._ledger.sweep()
        self.searcher = Searcher(self._ledger.database, _audience(reviewer))

    def as_meant(self, search: Search) -> Search:
        """Mend the filters that fit no call as they are typed: a blank at an end, or a gate's short name."""

        def is_known(**exact: Any) -> bool:
            return bool(self.searcher.find(Search(**exact), past=None, descending=False, limit=1))

        for name in ("tool", "thread", "principal"):
            if (typed := getattr(search, name)) and typed != typed.strip() and not is_known(**{name: typed}):
                mended: dict[str, Any] = {name: typed.strip() or None}
                search = search._replace(**mended)
        if search.gates and not is_known(gates=search.gates):
            names = {name.strip() for name in search.gates} - {""}
            meant = [gate for gate in self._ledger.gates() if {gate, short_gate_name(gate)} & names]
            search = search._replace(gates=meant if names else None)
        return search

    def tally(self, search: Search) -> Tally:
        search = search._replace(statuses=set(search.statuses) & {Status.HELD, Status.IN_DOUBT}, marks=())
        counts, sizes = self.searcher.count(search), self.searcher.alike_in_needs(search)
        kinds = [(self._shown(record), sizes[record.id]) for record in self.searcher.records(list(sizes))]
        held = [(item, size) for item, size in kinds if item.record.status is Status.HELD]
        for_others = sum(size for item, size in held if not item.may_approve)
        if self.reviewer.own_calls_only:
            for_others += counts[Status.IN_DOUBT]
        else:
            for_others += sum(
                size for item, size in kinds if item.record.status is Status.IN_DOUBT and not item.is_theirs
            )
        not_theirs = sum(size for item, size in held if not item.may_decline)
        return Tally(counts[Status.HELD], counts[Status.IN_DOUBT], for_others, counts[Status.HELD] - not_theirs)

    def pauses(self) -> list[Pause]:
        """Those of their gates. Someone who sees only their own calls learns of a pause from a call that it stops."""
        present = [] if self.reviewer.own_calls_only else self._ledger.pauses.present()
        return [pause for pause in present if pause.gate is None or has_gate(self.reviewer, pause.gate)]

    def tag_of(self, hits: Sequence[Hit], *more: object) -> str:
        """An entity tag, which changes when any of these calls does, or what could keep one from starting."""
        calls = [[hit.id, hit.version, bool(hit.matches)] for hit in hits]
        gates = sorted({hit.gate for hit in hits if hit.status in UNSTARTED})
        pauses = [pause.text for pause in self._ledger.pauses.present()]
        return f'"{digest([calls, pauses, [latest_contracts(self.storage, gate) for gate in gates], more])}"'

    def record(self, id: str) -> Record:
        return self.searcher.records([self._named("id", "call", id)[0].id])[0]

    def run_hits(self, id: str) -> list[Hit]:
        return self._named("run_id", "run", id)

    def run(self, id: str) -> ShownRun:
        return self.runs([self.run_hits(id)])[0]

    def runs_by_id(self, ids: Sequence[str]) -> list[ShownRun]:
        """Those of these runs of which any call is theirs, in this order."""
        return self.runs(list(self._by_run(ids, Search()).values()))

    def item(self, id: str) -> ShownCall:
        return self.items(self._named("id", "call", id))[0]

    def trail(self, run: ShownRun) -> list[Event]:
        """A run's events, without those of other reviewers' calls. One that names only a tool may be such a call's."""
        events, theirs = self._approvals.log(run=run.id), {item.record.id for item in run.items}
        if run.partly_for_others:
            return [event for event in events if event.record_id in theirs or not event.tool]
        return [event for event in events if event.record_id in theirs or not event.record_id]

    def hits(self, ids: Iterable[str]) -> list[Hit]:
        """Those of these calls that are in the ledger, and theirs."""
        return self.searcher.among("id", [id for id in ids if is_id(id)], Search())

    def items(self, hits: Sequence[Hit]) -> list[ShownCall]:
        """These calls, in program order."""
        records = self.searcher.records([hit.id for hit in hits])
        hindered, matching = hindrances(self.storage, records), {hit.id for hit in hits if hit.matches}
        items = {record.id: self._shown(record, hindered.get(record.id, "")) for record in records}
        followed = self.hits(r.follows for r in records if r.follows and r.status is Status.APPROVED)
        unfinished = {hit.id for hit in followed if hit.status in WAITING}
        taken_back = {call.id: call for call in self.searcher.records([r.undoes for r in records if r.undoes])}
        for item in items.values():
            record = item.record
            item.matches, item.is_next = record.id in matching, record.follows not in unfinished
            item.takes_back = taken_back.get(record.undoes or "")
            if undone := items.get(record.undoes or ""):
                undone.undo, undone.undo_facts = item.proposal, record.ending.get("audit", {})
        for event in self.searcher.events(list({hit.run_id for hit in hits}), TELLING_EVENTS):
            if event.record_id in items:
                items[event.record_id].note(event)
        for item in items.values():
            item.declined = item.standing == "not_reported" and trace_now(self._ledger, item.record).ran is False
        return sorted(items.values(), key=lambda item: (item.record.position, item.record.seq))

    def runs(self, groups: Sequence[Sequence[Hit]], *, only_matches: bool = False) -> list[ShownRun]:
        wanted = [[hit for hit in group if hit.matches or not only_matches] for group in groups]
        items = {item.record.id: item for item in self.items([hit for group in wanted for hit in group])}
        order, runs = {id: index for index, id in enumerate(items)}, []
        run_ids = [group[0].run_id for group in groups if group]
        shared = self.searcher.partly_for_others(run_ids)
        prompts = {event.run_id: event.detail.get("prompt") for event in self.searcher.events(run_ids, [PROMPTED])}
        for group, shown in zip(groups, wanted, strict=True):
            if ids := sorted((hit.id for hit in shown if hit.id in items), key=order.__getitem__):
                complete = all(hit.matches for hit in group if hit.status == Status.HELD)
                run_id, calls = group[0].run_id, [items[id] for id in ids]
                runs.append(ShownRun(run_id, calls, complete, run_id in shared, prompts.get(run_id)))
        return runs

    def timeline(
        self, search: Search, page: Page, runs: Sequence[ShownRun]
    ) -> tuple[list[ShownRun | Event], datetime | None]:
        """The runs of a page of History, and between them the prompts of the turns that have no call.

        If there are more of those than a page has room for, it ends early, and the time of its end comes with it.
        """
        newer, older = (self.record(id).created_at if id else None for id in (page.start, page.next))
        span = search._replace(since=older or search.since, until=newer or search.until)
        prompts = self.searcher.prompts_without_calls(span, PAGE + 1) if search.statuses == PAST else []
        entries = list[ShownRun | Event](heapq.merge(runs, prompts, key=attrgetter("at"), reverse=True))
        if len(prompts) <= PAGE:
            return entries, None
        last = prompts[PAGE - 1]  # Its time is rounded, perhaps upwards.
        return entries[: entries.index(last) + 1], last.at - timedelta(microseconds=1)

    def waiting(self, search: Search, place: Place, room: int | None = None) -> Page:
        """The held calls, oldest first. The first page puts those in doubt before them, and those under way after."""
        if Status.HELD not in search.statuses:
            return self.page(search, place, room)
        search = search._replace(marks=())
        page = self.page(search._replace(statuses=[Status.HELD]), place, room)
        if page.start is not None:
            return page
        doubtful, under_way = (
            self.page(search._replace(statuses=statuses), Place()).groups if statuses else []
            for statuses in (set(search.statuses) & {Status.IN_DOUBT}, set(search.statuses) & set(WAITING[2:]))
        )
        return page._replace(groups=[*doubtful, *page.groups, *under_way])

    def page(
        self, search: Search, place: Place, room: int | None = None, *, newest_first: bool = False, by_run: bool = True
    ) -> Page:
        """One page of a list. Runs are added to it until it has `room` matching calls."""
        room, backwards, cursor = room or PAGE, bool(place.before), place.before or place.after
        past, descending = self._named("id", "call", cursor)[0].seq if cursor else None, newest_first != backwards
        firsts = self.searcher.find(search, past=past, descending=descending, limit=room + 1, first_of_run=by_run)
        groups = self._filled(firsts, search, room) if by_run else [[hit] for hit in firsts[:room]]
        shown, beyond = firsts[: len(groups)], firsts[len(groups) :]
        # What lay on the cursor's other side may have been decided since.
        behind = past is not None and self.searcher.find(
            search, past=past + (-1 if descending else 1), descending=not descending, limit=1, first_of_run=by_run
        )
        near, far = shown[0].id if shown and behind else None, shown[-1].id if beyond else None
        if not backwards:
            return Page(groups, place.after if behind else None, previous=near, next=far)
        if not shown:
            return self.page(search, Place(), room, newest_first=newest_first, by_run=by_run)
        return Page(groups[::-1], beyond[0].id if beyond else None, previous=far, next=near)

    def _shown(self, record: Record, hindrance: str = "") -> ShownCall:
        return ShownCall(proposal_of(record, hindrance), record, self.reviewer, self._owns(record))

    def _filled(self, firsts: Sequence[Hit], search: Search, room: int) -> list[list[Hit]]:
        groups = []
        for group in self._by_run([first.run_id for first in firsts], search).values():
            if room <= 0:
                break
            groups.append(group)
            room -= len([hit for hit in group if hit.matches])
        return groups

    def _by_run(self, run_ids: Sequence[str], search: Search) -> dict[str, list[Hit]]:
        by_run: dict[str, list[Hit]] = {id: [] for id in run_ids}
        for hit in self.searcher.among("run_id", list(by_run), search):
            by_run[hit.run_id].append(hit)
        return by_run

    def _named(self, column: str, noun: str, prefix: str) -> list[Hit]:
        """The calls whose `id` or `run_id` starts so. One that is not theirs is as one that does not exist."""
        text = prefix.strip().lower()
        ids = self._ledger.starting_with(column, text)
        if not (hits := self.searcher.among(column, ids, Search())):
            raise UnknownId(
                f"there is no {noun} {quote(prefix)} here; it may be old and deleted, or for other reviewers"
            )
        if len({getattr(hit, column) for hit in hits}) > 1:
            raise ProposalError(f"{quote(text)} starts more than one {noun}'s id; give more of it")
        return hits


def _audience(reviewer: Reviewer) -> Audience:
    roles, gates = ([names] if isinstance(names, str) else names for names in (reviewer.roles, reviewer.gates))
    roles = [role for role in roles or () if role != PRINCIPAL]
    return Audience(visible(reviewer.name), roles, gates, bool(reviewer.own_calls_only))


def short_gate_name(gate: str) -> str:
    """A gate's name, with a folder in it cut down to its last part."""
    return re.sub(r"^(\w+:)?/.*/(?=.)", r"\1", gate)
