"""Searching, counting and paging recorded calls. Only `records` reads their contents, which may be megabytes."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from holdgate.core._result import Status
from holdgate.ledger._lifecycle import sql_list
from holdgate.ledger._reading import SELECT_CALLS, SHORT_THREAD_CHARACTERS, check_fields, record_of
from holdgate.ledger._records import Event, Record
from holdgate.ledger._search_words import folded
from holdgate.ledger._trail import SELECT_EVENTS, event_of
from holdgate.ledger.database._connection import Row
from holdgate.ledger.database._database import Database

_BATCH = 500
_NARROWEST_FIRST = ("run_id", "thread", "principal", "tool", "created_at", "gate", "status")
_HIT = "seq, id, run_id, version, status"
_CALLS = "holdgate_calls AS calls"

Index = tuple[str, ...]
"""The columns by which a query may use an index."""


class Search(NamedTuple):
    """What a call must be like. None leaves a thing open."""

    statuses: Collection[Status] = tuple(Status)
    text: str = ""
    """Words, each of which must stand somewhere in the call."""
    tool: str | None = None
    gate: str | None = None
    thread: str | None = None
    principal: str | None = None
    run_id: str | None = None
    since: float | None = None
    until: float | None = None
    undos: bool = True
    """Whether the calls that take others back are found too."""


class Audience(NamedTuple):
    """Who searches. They find the calls of their gates that need nobody in particular, or need them."""

    name: str
    roles: Collection[str]
    gates: Collection[str] | None


class Hit(NamedTuple):
    """A call without its contents."""

    seq: int
    id: str
    run_id: str
    version: int
    status: str
    matches: bool = True


class Searcher:
    """Every method blocks. None applies deadlines, so sweep the ledger first."""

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
        total = self._count(search, _index_for(search, self._audience))
        for left_out in self._left_out(search, "calls"):
            total -= self._count(search, (), left_out)
        return total

    def find(
        self, search: Search, *, past: int | None, descending: bool, limit: int, first_of_run: bool = False
    ) -> list[Hit]:
        """The matches that come after the sequence number `past`, or of each run only its first match."""
        tests = self._matching(search, "calls", _index_for(search._replace(since=None, until=None), self._audience))
        low = high = None
        if timely := _timely(search, "created_at"):
            # The index of times has the wrong order, but it tells between which sequence numbers to look.
            [(low, high)] = self._read(f"SELECT min(seq + 0), max(seq + 0) FROM {_CALLS} WHERE {_all(timely)}", search)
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
        return sorted(Hit._make((*row[:-1], bool(row[-1]))) for row in self._in_batches(query, values, search))

    def partly_for_others(self, run_ids: Sequence[str]) -> set[str]:
        """Those of these runs that have a call which the audience cannot find."""
        query = f"SELECT run_id FROM {_CALLS} WHERE run_id IN :batch AND {self._for_others('calls')}"
        return {run_id for (run_id,) in self._in_batches(query, run_ids, Search())}

    def records(self, ids: Sequence[str]) -> list[Record]:
        rows = self._in_batches(f"{SELECT_CALLS} WHERE id IN :batch", ids, Search())
        return sorted(map(record_of, rows), key=lambda record: record.seq)

    def events(self, run_ids: Sequence[str], names: Collection[str]) -> list[Event]:
        """The events of these runs that have one of these names, in order within each run."""
        query = f"{SELECT_EVENTS} WHERE run_id IN :batch AND event IN :names ORDER BY seq"
        return list(map(event_of, self._in_batches(query, run_ids, Search(), names=list(map(str, names)))))

    def _matching(self, search: Search, table: str, index: Index = ()) -> list[str]:
        return [*self._fitting(search, table, index), *(f"NOT ({test})" for test in self._left_out(search, table))]

    def _fitting(self, search: Search, table: str, index: Index) -> list[str]:
        column = partial(self._column, table, index)
        tests = [f"{column('status')} IN {sql_list(search.statuses)}"]
        tests += [f"{column(name)} = :{name}" for name in _equalities(search)]
        tests += _timely(search, column("created_at"))
        tests += [f"{table}.words LIKE :{name} ESCAPE '/'" for name in _patterns(search)]
        if "thread" in index:
            tests.append(f"length(thread) <= {SHORT_THREAD_CHARACTERS}")
        if self._audience.gates is not None:
            tests.append(f"{column('gate')} IN :gates")
        return tests

    def _column(self, table: str, index: Index, name: str) -> str:
        """SQLite cannot tell which index is the narrowest, so all others are hidden from it behind an expression."""
        if name in index or not self._database.is_sqlite:
            return f"{table}.{name}"
        return f"{table}.{name} + 0" if name == "created_at" else f"{table}.{name} || ''"

    def _left_out(self, search: Search, table: str) -> list[str]:
        """The kinds of call that fit and are still no match. No call is of two kinds, since an undo has no needs."""
        return [self._for_others(table), *([] if search.undos else [f"{table}.undoes IS NOT NULL"])]

    def _for_others(self, table: str) -> str:
        # LIKE would ignore case in SQLite.
        without_roles = [f"replace({table}.needs, :{name}, '') = {table}.needs" for name in self._role_keys]
        not_their_own = f"({table}.principal IS NULL OR {table}.principal <> :reviewer)"
        return _all([f"{table}.needs IS NOT NULL", *without_roles, not_their_own])

    def _count(self, search: Search, index: Index, *more: str) -> Counter[Status]:
        by, tests = self._column("calls", index, "status"), [*more, *self._fitting(search, "calls", index)]
        rows = self._read(f"SELECT {by}, count(*) FROM {_CALLS} WHERE {_all(tests)} GROUP BY {by}", search)
        return Counter({Status(status): count for status, count in rows})

    def _in_batches(self, query: str, values: Sequence[str], search: Search, **more: Any) -> Iterator[Row]:
        for start in range(0, len(values), _BATCH):
            yield from self._read(query, search, batch=values[start : start + _BATCH], **more)

    def _read(self, query: str, search: Search, **more: Any) -> list[Row]:
        """Run a query, with every value that the search and the audience can add to one."""
        audience = {"reviewer": self._audience.name, "gates": self._audience.gates, **self._role_keys}
        wanted = {"since": search.since, "until": search.until, **_equalities(search), **_patterns(search)}
        return self._database.rows(query, **audience, **wanted, **more)


def _patterns(search: Search) -> dict[str, str]:
    """A pattern for LIKE for each word."""
    words = (re.sub(r"[%_/]", r"/\g<0>", folded(word)) for word in search.text.split())
    return {f"word{number}": f"%{word}%" for number, word in enumerate(words)}


def _equalities(search: Search) -> dict[str, str]:
    return {name: value for name, value in search._asdict().items() if name in _NARROWEST_FIRST and value is not None}


def _timely(search: Search, created_at: str) -> list[str]:
    since = [] if search.since is None else [f"{created_at} >= :since"]
    return since if search.until is None else [*since, f"{created_at} < :until"]


def _all(tests: Iterable[str]) -> str:
    return " AND ".join(tests)


def _index_for(search: Search, audience: Audience) -> Index:
    """The narrowest index that a search can use."""
    known = {*_equalities(search), "status"}
    if len(search.thread or "") > SHORT_THREAD_CHARACTERS:
        known.remove("thread")
    if search.since is not None or search.until is not None:
        known.add("created_at")
    if audience.gates is not None:
        known.add("gate")
    first = min(known, key=_NARROWEST_FIRST.index)
    return (first,) if first in ("run_id", "created_at") else (first, "status")
