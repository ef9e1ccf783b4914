"""Searching, counting and paging recorded calls. Only `records` reads their contents, which may be megabytes."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from holdgate.core._result import Status
from holdgate.ledger._database import Database
from holdgate.ledger._records import Door, Record
from holdgate.ledger._tables import SHORT_THREAD, SHORT_THREAD_CHARACTERS, calls, events
from holdgate.ledger._words import folded

_BATCH = 500
_NARROWEST_FIRST = ("run_id", "thread", "principal", "tool", "created_at", "gate", "status")
_RECORDS = sa.select(*(calls.c[name] for name in Record._fields))

Test = sa.ColumnElement[bool]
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

    def count(self, search: Search) -> Counter[Status]:
        """How many calls match, by status."""
        # An index alone counts all that fit. The few that are then left out have an index of their own.
        total = self._count(search, _index_for(search, self._audience))
        for left_out in self._left_out(search, calls):
            total -= self._count(search, (), left_out)
        return total

    def find(
        self, search: Search, *, past: int | None, descending: bool, limit: int, first_of_run: bool = False
    ) -> list[Hit]:
        """The matches that come after the sequence number `past`, or of each run only its first match."""
        tests = self._matching(search, calls, _index_for(search._replace(since=None, until=None), self._audience))
        if timely := _timely(search, calls.c.created_at):
            # The index of times has the wrong order, but it tells between which sequence numbers to look.
            [ends] = self._read(sa.select(sa.func.min(calls.c.seq + 0), sa.func.max(calls.c.seq + 0)).where(*timely))
            tests.append(calls.c.seq.between(ends[0] or 0, ends[1] or 0))
        if past is not None:
            tests.append(calls.c.seq < past if descending else calls.c.seq > past)
        if first_of_run:
            earlier = calls.alias()
            in_the_run = [earlier.c.run_id == calls.c.run_id, earlier.c.seq < calls.c.seq]
            tests.append(~sa.exists().where(*in_the_run, *self._matching(search, earlier)))
        query = _hits().where(*tests).order_by(calls.c.seq.desc() if descending else calls.c.seq).limit(limit)
        return [Hit(*row) for row in self._read(query)]

    def among(self, column: str, values: Sequence[str], search: Search) -> list[Hit]:
        """The audience's calls with one of these values of `id` or `run_id`, and whether each matches."""
        matches = sa.case((sa.and_(*self._matching(search, calls)), True), else_=False)
        query = _hits().add_columns(matches).where(*self._matching(Search(), calls))
        return sorted(Hit(*row) for row in self._in_batches(query, calls.c[column], values))

    def partly_for_others(self, run_ids: Sequence[str]) -> set[str]:
        """Those of these runs that have a call which the audience cannot find."""
        query = sa.select(calls.c.run_id).where(self._for_others(calls))
        return {run_id for (run_id,) in self._in_batches(query, calls.c.run_id, run_ids)}

    def records(self, ids: Sequence[str]) -> list[Record]:
        found = (Record(*row) for row in self._in_batches(_RECORDS, calls.c.id, ids))
        return sorted((r._replace(status=Status(r.status), door=Door(r.door)) for r in found), key=lambda r: r.seq)

    def events(self, run_ids: Sequence[str], names: Collection[str]) -> list[Any]:
        """The events of these runs that have one of these names, in order within each run."""
        query = events.select().where(events.c.event.in_(names)).order_by(events.c.seq)
        return list(self._in_batches(query, events.c.run_id, run_ids))

    def _matching(self, search: Search, table: sa.FromClause, index: Index = ()) -> list[Test]:
        return [*self._fitting(search, table, index), *(~test for test in self._left_out(search, table))]

    def _fitting(self, search: Search, table: sa.FromClause, index: Index) -> list[Test]:
        column = partial(self._column, table, index)
        tests: list[Any] = [column("status").in_([status.value for status in search.statuses])]
        tests += [column(name) == value for name, value in _equalities(search).items()]
        tests += _timely(search, column("created_at"))
        tests += [table.c.words.contains(folded(word), autoescape=True) for word in search.text.split()]
        if "thread" in index:
            tests.append(SHORT_THREAD)
        if self._audience.gates is not None:
            tests.append(column("gate").in_(self._audience.gates))
        return tests

    def _column(self, table: sa.FromClause, index: Index, name: str) -> sa.ColumnElement[Any]:
        """SQLite cannot tell which index is the narrowest, so all others are hidden from it behind an expression."""
        if name in index or not self._database.is_sqlite:
            return table.c[name]
        return table.c[name] + 0 if name == "created_at" else table.c[name].concat("")

    def _left_out(self, search: Search, table: sa.FromClause) -> list[Test]:
        """The kinds of call that fit and are still no match. No call is of two kinds, since an undo has no needs."""
        return [self._for_others(table)] if search.undos else [self._for_others(table), table.c.undoes.is_not(None)]

    def _for_others(self, table: sa.FromClause) -> Test:
        name, roles, needs = self._audience.name, self._audience.roles, sa.type_coerce(table.c.needs, sa.Text)
        # A database that is not in UTF-8 holds a role with escapes. LIKE would ignore case in SQLite.
        keys = {json.dumps(role, ensure_ascii=escaped) + ":" for role in roles for escaped in (False, True)}
        without_roles = [sa.func.replace(needs, start + key, "") == needs for key in keys for start in "{,"]
        return sa.and_(needs.is_not(None), *without_roles, table.c.principal.is_distinct_from(name))

    def _count(self, search: Search, index: Index, *more: Test) -> Counter[Status]:
        by, tests = self._column(calls, index, "status"), self._fitting(search, calls, index)
        query = sa.select(by, sa.func.count()).where(*more, *tests).group_by(by)
        return Counter({Status(status): count for status, count in self._read(query)})

    def _in_batches(self, query: Any, column: sa.ColumnElement[Any], values: Sequence[str]) -> Iterator[Any]:
        for batch in _batches(values):
            yield from self._read(query.where(column.in_(batch)))

    def _read(self, query: Any) -> Sequence[Any]:
        with self._database.reading() as connection:
            return connection.execute(query).all()


def _hits() -> sa.Select[Any]:
    return sa.select(calls.c.seq, calls.c.id, calls.c.run_id, calls.c.version, calls.c.status)


def _equalities(search: Search) -> dict[str, str]:
    return {name: value for name, value in search._asdict().items() if name in _NARROWEST_FIRST and value is not None}


def _timely(search: Search, created_at: sa.ColumnElement[float]) -> list[Test]:
    since = [] if search.since is None else [created_at >= search.since]
    return since if search.until is None else [*since, created_at < search.until]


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


def _batches(values: Sequence[str]) -> Iterator[Sequence[str]]:
    return (values[start : start + _BATCH] for start in range(0, len(values), _BATCH))
