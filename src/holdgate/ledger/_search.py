"""Searching, counting and paging recorded calls. Only `records` reads their contents, which may be megabytes."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from holdgate.core._result import Status
from holdgate.ledger._lifecycle import Step, sql_list
from holdgate.ledger._reading import SELECT_CALLS, SHORT_THREAD_CHARACTERS, check_fields, record_of
from holdgate.ledger._records import Event, Record
from holdgate.ledger._search_words import Term, terms_of
from holdgate.ledger._trail import PART_REDONE, PARTLY_UNDONE, SELECT_EVENTS, event_of
from holdgate.ledger.database._connection import Row, all_given
from holdgate.ledger.database._database import Database

_EXACT = ("run_id", "thread", "principal", "tool")
_HIT = "seq, id, run_id, version, status, gate"
_CALLS = "holdgate_calls AS calls"

UNDONE, WITHDRAWN = "undone", "withdrawn"
MARKS = {
    UNDONE: f"""{{0}}.id IN (
        SELECT undoes FROM holdgate_calls WHERE undoes IS NOT NULL AND status || '' = '{Status.APPLIED}'
        UNION ALL SELECT record_id FROM holdgate_events WHERE event IN ('{PARTLY_UNDONE}', '{PART_REDONE}')
        GROUP BY record_id HAVING sum(CASE event WHEN '{PARTLY_UNDONE}' THEN 1 ELSE -1 END) > 0)""",
    WITHDRAWN: f"""{{0}}.status = '{Status.REJECTED}' AND EXISTS (
        SELECT 1 FROM holdgate_events
        WHERE run_id = {{0}}.run_id AND record_id = {{0}}.id AND event = '{Step.WITHDRAW}')""",
}
"""What may have become of a call that its status does not tell, each with the test of it in a table."""

Index = tuple[str, ...]
"""The columns by which a query may use an index."""


class Search(NamedTuple):
    """What a call must be like. None leaves a thing open."""

    statuses: Collection[Status] = tuple(Status)
    text: str = ""
    """Words and quoted phrases, each of which must stand somewhere in the call or in the prompt of its run."""
    marks: Collection[str] = ()
    """Of `MARKS`. A call with one of them is found whatever its status."""
    tool: str | None = None
    gates: Collection[str] | None = None
    thread: str | None = None
    principal: str | None = None
    run_id: str | None = None
    since: float | None = None
    until: float | None = None
    up_to: int | None = None
    """The highest sequence number."""
    undos: bool = True
    """Whether the calls that take others back are found too."""


class Audience(NamedTuple):
    """Who searches.

    They find the calls of their gates that need nobody in particular, or need them, or were made for them. With a role,
    they also find those that need only their principal. An undo is found by whoever finds its call.
    """

    name: str
    roles: Collection[str]
    gates: Collection[str] | None
    own_calls_only: bool = False


class Hit(NamedTuple):
    """A call without its contents."""

    seq: int
    id: str
    run_id: str
    version: int
    status: str
    gate: str
    matches: bool = True


class Searcher:
    """Searches for one audience. Every method blocks. None applies deadlines, so sweep the ledger first."""

    def __init__(self, database: Database, audience: Audience) -> None:
        self._database, self._audience = database, audience
        roles = [*audience.roles, "*"]  # Everyone may fill the place that names no role.
        # How each role starts in the JSON of `needs`. A database that is not in UTF-8 holds it with escapes.
        spellings = {json.dumps(role, ensure_ascii=escaped) for role in roles for escaped in (False, True)}
        keys = sorted(f"{start}{spelling}:" for spelling in spellings for start in "{,")
        self._role_keys = {f"role{number}": key for number, key in enumerate(keys)}

    def count(self, search: Search) -> Counter[Status]:
        """How many calls match, by status."""
        # An index alone counts all that fit. The few that are then left out have an index of their own.
        total = self._count(search, self._index_for(search))
        for left_out in self._left_out(search, "calls"):
            total -= self._count(search, (), left_out)
        return total

    def alike_in_needs(self, search: Search) -> dict[str, int]:
        """Group the matches that have `needs` by who could still decide them. Gives one id of each, and its size."""
        tests = ["calls.needs IS NOT NULL", *self._matching(search, "calls")]
        is_theirs, votes = "lower(principal) = lower(:reviewer) THEN principal", "version > 1 THEN ending"
        alike = f"needs, status, CASE WHEN {is_theirs} END, CASE WHEN {votes} END"
        return dict(self._read(f"SELECT min(id), count(*) FROM {_CALLS} WHERE {_all(tests)} GROUP BY {alike}", search))

    def find(
        self, search: Search, *, past: int | None, descending: bool, limit: int, first_of_run: bool = False
    ) -> list[Hit]:
        """The matches that come after the sequence number `past`, or of each run only its first match."""
        tests = self._matching(search, "calls", self._index_for(search._replace(since=None, until=None)))
        low = high = None
        if search.since is not None or search.until is not None:
            # The index of times has the wrong order, but it tells between which sequence numbers to look.
            timely = all_given(["created_at >= :since", "created_at < :until"], search._asdict())
            [(low, high)] = self._read(f"SELECT min(seq + 0), max(seq + 0) FROM {_CALLS} WHERE {timely}", search)
            tests.append("seq BETWEEN :low AND :high")
        if past is not None:
            tests.append("seq < :past" if descending else "seq > :past")
        if first_of_run:
            before = ["earlier.run_id = calls.run_id", "earlier.seq < calls.seq", *self._matching(search, "earlier")]
            tests.append(f"NOT EXISTS (SELECT 1 FROM holdgate_calls AS earlier WHERE {_all(before)})")
        query = f"SELECT {_HIT} FROM {_CALLS} WHERE {_all(tests)} ORDER BY seq {'DESC' if descending else ''}"
        rows = self._read(f"{query} LIMIT :limit", search, low=low or 0, high=high or 0, past=past, limit=limit)
        return [Hit(*row) for row in rows]

    def among(self, column: str, values: Sequence[str], search: Search) -> list[Hit]:
        """The audience's calls with one of these values of `id` or `run_id`, and whether each matches."""
        check_fields([column])
        matches, visible = (_all(self._matching(each, "calls")) for each in (search, Search()))
        query = f"SELECT {_HIT}, ({matches}) FROM {_CALLS} WHERE {column} IN :batch AND {visible}"
        rows = self._database.batched(query, values, **self._values(search))
        return sorted(Hit._make((*row[:-1], bool(row[-1]))) for row in rows)

    def partly_for_others(self, run_ids: Sequence[str]) -> set[str]:
        """Those of these runs that have a call which the audience cannot find."""
        hidden = self._for_others("calls", own_calls_only=self._audience.own_calls_only)
        query = f"SELECT run_id FROM {_CALLS} WHERE run_id IN :batch AND {hidden}"
        return {run_id for (run_id,) in self._database.batched(query, run_ids, **self._values(Search()))}

    def records(self, ids: Sequence[str]) -> list[Record]:
        rows = self._database.batched(f"{SELECT_CALLS} WHERE id IN :batch", ids)
        return sorted(map(record_of, rows), key=lambda record: record.seq)

    def events(self, run_ids: Sequence[str], names: Collection[str]) -> list[Event]:
        """The events of these runs that have one of these names, in order within each run."""
        query = f"{SELECT_EVENTS} WHERE run_id IN :batch AND event IN :names ORDER BY seq"
        return list(map(event_of, self._database.batched(query, run_ids, names=list(map(str, names)))))

    def prompts_without_calls(self, search: Search, limit: int) -> list[Event]:
        """The matching prompts whose turns have no recorded call, as when they only read. The latest comes first."""
        if search.tool or search.principal or self._audience.own_calls_only:
            return []
        filters = ["at >= :since", "at < :until", "gate IN :gates", *(["thread = :thread"] if search.thread else [])]
        tests = [all_given(filters, self._values(search))]
        tests += [_has_words(number, term, "") for number, term in enumerate(terms_of(search.text))]
        tests.append("NOT EXISTS (SELECT 1 FROM holdgate_calls WHERE run_id = holdgate_events.run_id)")
        query = f"{SELECT_EVENTS} WHERE words IS NOT NULL AND {_all(tests)} ORDER BY at DESC LIMIT :limit"
        return list(map(event_of, self._read(query, search, limit=limit)))

    def _matching(self, search: Search, table: str, index: Index = ()) -> list[str]:
        return [*self._fitting(search, table, index), *(f"NOT ({test})" for test in self._left_out(search, table))]

    def _fitting(self, search: Search, table: str, index: Index) -> list[str]:
        column = partial(self._column, table, index)
        states = [f"{column('status')} IN {sql_list(search.statuses)}"] if search.statuses or not search.marks else []
        filters = [
            *(f"{column(name)} = :{name}" for name in _EXACT),
            f"{column('created_at')} >= :since",
            f"{column('created_at')} < :until",
            f"{column('gate')} IN :gates",
            f"{table}.seq + 0 <= :up_to",
        ]
        marks = [MARKS[mark].format(table) for mark in search.marks]
        tests = [_any([*states, *marks]), all_given(filters, self._values(search)), *_wording(search, table)]
        if "thread" in index:
            tests.append(f"length(thread) <= {SHORT_THREAD_CHARACTERS}")
        if self._audience.own_calls_only:
            tests.append(f"{column('principal')} = :reviewer")
        return tests

    def _index_for(self, search: Search) -> Index:
        """The narrowest index that a search can use."""
        if search.run_id is not None:
            return ("run_id",)
        if search.thread is not None and len(search.thread) <= SHORT_THREAD_CHARACTERS:
            return "thread", "status"
        if search.principal is not None or self._audience.own_calls_only:
            return "principal", "status"
        if search.tool is not None:
            return "tool", "status"
        if search.since is not None or search.until is not None:
            return ("created_at",)
        return "gate", "status"

    def _column(self, table: str, index: Index, name: str) -> str:
        """SQLite cannot tell which index is the narrowest, so all others are hidden from it behind an expression."""
        if name in index or not self._database.is_sqlite:
            return f"{table}.{name}"
        return f"{table}.{name} + 0" if name == "created_at" else f"{table}.{name} || ''"

    def _left_out(self, search: Search, table: str) -> list[str]:
        """The kinds of call that fit and are still no match. No call is of two kinds, since an undo has no needs."""
        undos = [f"{table}.undoes IS NOT NULL"]
        if search.undos:
            its_call = _all([f"undone.id = {table}.undoes", self._for_others("undone")])
            undos.append(f"EXISTS (SELECT 1 FROM holdgate_calls AS undone WHERE {its_call})")
        return [self._for_others(table), _all(undos)]

    def _for_others(self, table: str, *, own_calls_only: bool = False) -> str:
        not_their_own = f"({table}.principal IS NULL OR {table}.principal <> :reviewer)"
        if own_calls_only:
            return not_their_own
        # LIKE would ignore case in SQLite.
        tests = [f"replace({table}.needs, :{name}, '') = {table}.needs" for name in self._role_keys]
        if self._audience.roles:
            tests.append(f"{table}.needs <> :only_the_principal")
        return _all([f"{table}.needs IS NOT NULL", *tests, not_their_own])

    def _count(self, search: Search, index: Index, *more: str) -> Counter[Status]:
        by, tests = self._column("calls", index, "status"), [*more, *self._fitting(search, "calls", index)]
        rows = self._read(f"SELECT {by}, count(*) FROM {_CALLS} WHERE {_all(tests)} GROUP BY {by}", search)
        return Counter({Status(status): count for status, count in rows})

    def _read(self, query: str, search: Search, **more: Any) -> list[Row]:
        return self._database.rows(query, **self._values(search), **more)

    def _values(self, search: Search) -> dict[str, Any]:
        """Every value that the search and the audience can add to a query."""
        audience = {"reviewer": self._audience.name, "gates": _gates(search, self._audience), **self._role_keys}
        return {**search._asdict(), **audience, "only_the_principal": '{"principal":1}', **_patterns(search)}


def _wording(search: Search, table: str) -> Iterator[str]:
    """A test for each term of the search's text, with the names that `_patterns` binds."""
    for number, term in enumerate(terms_of(search.text)):
        prompted = f"SELECT run_id FROM holdgate_events WHERE words IS NOT NULL AND {_has_words(number, term, '')}"
        by_id = [f"{table}.{name} LIKE :term{number}_id" for name in ("id", "run_id") if term.id_pattern]
        yield _any([_has_words(number, term, f"{table}."), f"{table}.run_id || '' IN ({prompted})", *by_id])


def _has_words(number: int, term: Term, prefix: str) -> str:
    return _all(f"{prefix}words LIKE :term{number}_{part} ESCAPE '/'" for part in range(len(term.patterns)))


def _patterns(search: Search) -> dict[str, str | None]:
    patterns: dict[str, str | None] = {}
    for number, term in enumerate(terms_of(search.text)):
        patterns[f"term{number}_id"] = term.id_pattern
        patterns |= {f"term{number}_{part}": pattern for part, pattern in enumerate(term.patterns)}
    return patterns


def _all(tests: Iterable[str]) -> str:
    return " AND ".join(tests)


def _any(tests: Iterable[str]) -> str:
    return f"({' OR '.join(tests)})"


def _gates(search: Search, audience: Audience) -> Collection[str] | None:
    if search.gates is None or audience.gates is None:
        return audience.gates if search.gates is None else search.gates
    return [gate for gate in search.gates if gate in audience.gates]
