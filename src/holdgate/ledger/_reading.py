"""Finding recorded calls. Whoever reads first applies the deadlines that have passed, so no daemon is needed."""

from collections.abc import Collection, Iterator
from typing import Any

from holdgate.core._result import Status
from holdgate.ledger._lifecycle import MAY_HAVE_RUN, UNFINISHED, Step, sql_list
from holdgate.ledger._records import Record
from holdgate.ledger._writing import FIELDS, column_values, lapse
from holdgate.ledger._writing import record_of as record_of
from holdgate.ledger.database._connection import NOW, PAGE, Connection, all_given
from holdgate.ledger.database._database import Database

SHORT_THREAD_CHARACTERS = 500
"""The index of threads leaves out longer names. A query can use it only if it says so."""

SELECT_CALLS = f"SELECT calls.seq, calls.deadline < {NOW}, {FIELDS} FROM holdgate_calls AS calls"
"""Each row is a record's number, whether it is overdue, and the record."""

_WITH_EVENTS = "FROM holdgate_events AS events JOIN holdgate_calls AS calls ON calls.id = events.record_id"
_BY_EVENT = f"SELECT events.seq, {FIELDS} {_WITH_EVENTS}"
_STARTED = f"events.event = '{Step.START}'"
_ENDING_STEPS = sql_list([Step.SUCCEED, Step.FAIL, Step.LOSE_TRACK])
# Here and below, `|| ''` hides a column's index from SQLite, which cannot tell which index is the narrowest.
_NOT_UNDONE = f"NOT EXISTS (SELECT 1 FROM holdgate_calls WHERE undoes = calls.id AND status || '' = '{Status.APPLIED}')"
_STANDS = f"calls.status IN {sql_list([Status.APPLIED, Status.RUNNING, Status.IN_DOUBT])} AND {_NOT_UNDONE}"


class Reader:
    """The half of `Ledger` that reads."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def get(self, id: str) -> Record | None:
        query = f"{SELECT_CALLS} WHERE id = :id"
        rows = self.database.rows(query, id=id)
        if rows and rows[0][1]:
            lapse(self.database, [record_of(rows[0])])
            rows = self.database.rows(query, id=id)
        return record_of(rows[0]) if rows else None

    def starting_with(self, column: str, prefix: str) -> list[str]:
        """Up to six distinct values of `id` or `run_id` that start with the hexadecimal `prefix`."""
        check_fields([column])
        if not (prefix.isascii() and prefix.isalnum()):
            return []
        # A range, since LIKE would not use the index.
        query = f"SELECT DISTINCT {column} FROM holdgate_calls WHERE {column} >= :low AND {column} < :high"
        found = self.database.column(f"{query} ORDER BY {column} LIMIT 6", low=prefix, high=prefix + "g")
        return [value for value in found if value.startswith(prefix)]

    def gates(self) -> list[str]:
        """The names of the gates that have recorded a call or a prompt."""
        prompted = "SELECT gate FROM holdgate_events WHERE words IS NOT NULL"
        return self.database.column(f"SELECT DISTINCT gate FROM holdgate_calls UNION {prompted}")

    def tools(self, *, started: bool = False) -> list[str]:
        """The names of the tools whose calls have been recorded, or have `started` a change."""
        which = "WHERE attempt IS NOT NULL GROUP BY tool || ''" if started else "GROUP BY tool"
        return self.database.column(f"SELECT min(tool) FROM holdgate_calls {which}")

    def calls_by_event(self, names: Collection[str], since: float | None) -> Iterator[tuple[float, str, Record]]:
        """The events with these names in their order, each as its time, its name and its call as that stands now."""
        query = f"""
            SELECT events.at, events.event, {FIELDS} {_WITH_EVENTS}
            WHERE events.seq > :after AND events.seq <= :after + {PAGE} AND events.event IN :names
            AND events.at >= :since ORDER BY events.seq
        """
        after = self.database.value("SELECT min(seq) - 1 FROM holdgate_events WHERE at >= :since", since=since or 0)
        newest = self.database.value("SELECT max(seq) FROM holdgate_events")
        for start in () if after is None else range(after, newest, PAGE):
            for row in self.database.rows(query, after=start, names=list(map(str, names)), since=since or 0):
                yield row[0], row[1], record_of(row)

    def proposals_since(self, since: float | None, gate: str | None) -> Iterator[Record]:
        """The calls that were ever held, oldest first."""
        values = {"since": since, "gate": gate or None}
        wanted = all_given(["seq > :past AND proposal", "created_at + 0 >= :since", "gate || '' = :gate"], values)
        self.sweep()
        return map(record_of, self.database.paged(f"{SELECT_CALLS} WHERE {wanted} ORDER BY seq", **values))

    def find(
        self,
        *,
        statuses: Collection[Status] | None = None,
        after: int | None = None,
        limit: int | None = None,
        newest_first: bool = False,
        **equal: object,
    ) -> list[Record]:
        """Records in the order of their making, from just past the sequence number `after`."""
        check_fields(equal)
        equal = {name: value for name, value in equal.items() if value is not None}
        tests = [*_tests(statuses, equal), "seq < :after" if newest_first else "seq > :after"]
        wanted = all_given(tests, {"after": after})
        query = f"{SELECT_CALLS} WHERE {wanted} ORDER BY seq {'DESC' if newest_first else ''}"
        if limit is not None:
            query += " LIMIT :limit"
        self.sweep()
        with self.database.reading() as connection:
            rows = connection.rows(query, **column_values(connection, equal), after=after, limit=limit)
        return [record_of(row) for row in rows]

    def program(self, run_id: str) -> list[Record]:
        """A run's calls in program order. One that reused an earlier run's proposal is that proposal, in its place."""
        own = sorted((r for r in self.find(run_id=run_id) if not r.undoes), key=lambda record: record.position)
        reused: dict[str | None, Record] = {}
        if any("same_as" in record.request for record in own):
            followed = f"{SELECT_CALLS} WHERE id IN (SELECT follows FROM holdgate_calls WHERE run_id = :run_id)"
            reused = {record.id: record for record in self._records(followed, run_id=run_id)}
        return [reused.get(record.request.get("same_as"), record)._replace(position=record.position) for record in own]

    def ends_in(self, run_id: str) -> dict[str, int]:
        """For each call of a run that started, the number of the event with which it ended, or else started."""
        return self._last_events(run_id, [Step.START, Step.SUCCEED, Step.FAIL])

    def starts_in(self, run_id: str) -> dict[str, int]:
        """For each call of a run that started, the number of the event with which it last did."""
        return self._last_events(run_id, [Step.START])

    def _last_events(self, run_id: str, steps: list[Step]) -> dict[str, int]:
        query = f"SELECT record_id, max(seq) FROM holdgate_events WHERE run_id = :run_id AND event IN {sql_list(steps)}"
        return dict(self.database.rows(f"{query} GROUP BY record_id", run_id=run_id))

    def ended_since(self, after: int) -> Iterator[tuple[Record, int]]:
        """Finds the calls with changes to files that ended after an event and are not undone, the latest first.

        Each comes with the number of its last event. The order is the trail's, since clocks can step back.
        """
        return self._may_stand(after, f"events.event IN {_ENDING_STEPS} AND calls.changes_id || '' IS NOT NULL")

    def started_since(
        self, after: int, projects: Collection[str], gate: str | None = None, *, undone: bool = False
    ) -> Iterator[Record]:
        """Finds the calls that started after an event, the latest first. `undone` adds those that are undone.

        They are those of some projects or of a gate, and all that changed files, since a gate may work anywhere.
        """
        whose = "calls.changes_id || '' IS NOT NULL OR calls.project || '' IN :projects OR calls.gate || '' = :gate"
        with self.database.reading() as connection:
            spelled = [connection.json(project) for project in projects] or [""]
        found = self._may_stand(after, f"{_STARTED} AND ({whose})", undone=undone, projects=spelled, gate=gate or "")
        return (record for record, _ in found)

    def _may_stand(self, after: int, test: str, *, undone: bool = False, **values: Any) -> Iterator[tuple[Record, int]]:
        test += "" if undone else f" AND {_NOT_UNDONE}"
        query = f"""
            {_BY_EVENT} WHERE events.seq > :after AND events.seq < :past AND {test}
            AND calls.status || '' IN {sql_list(MAY_HAVE_RUN)} ORDER BY events.seq DESC
        """
        seen = set()
        for row in self.database.paged(query, past=2**63 - 1, after=after, **values):
            if (record := record_of(row)).id not in seen:
                seen.add(record.id)
                yield record, row[0]

    def standing_since(self, record: Record, tools: Collection[str]) -> Iterator[Record]:
        """The calls of these tools that its gate started after `record`, and that neither failed nor were undone."""
        query = f"""
            {_BY_EVENT} WHERE {_STARTED} AND calls.gate || '' = :gate AND events.tool IN :tools AND {_STANDS}
            AND events.seq > :past ORDER BY events.seq
        """
        own = f"SELECT max(seq) FROM holdgate_events AS events WHERE run_id = :run AND record_id = :id AND {_STARTED}"
        start = self.database.value(own, run=record.run_id, id=record.id)
        return map(record_of, self.database.paged(query, past=start, gate=record.gate, tools=tools))

    def history(
        self, gate: str, tools: Collection[str] | None, since: float | None, thread: str | None, principal: str | None
    ) -> list[Record]:
        """A gate's calls that stand or may stand, oldest first. `thread` covers those whose names start with it."""
        values = {"gate": gate, "tools": tools, "since": since, "thread": thread, "principal": principal}
        in_thread = f"substr(thread, 1, {len(thread or '')}) = :thread"
        tests = ["gate = :gate", "tool IN :tools", "updated_at >= :since", in_thread, "principal = :principal"]
        query = f"{SELECT_CALLS} WHERE {_STANDS} AND calls.undoes IS NULL AND {all_given(tests, values)} ORDER BY seq"
        return self._records(query, **values)

    def content(self, id: str) -> bytes | None:
        """The prior bytes that an edit kept in a ledger of format 0002 or earlier."""
        content: bytes | None = self.database.value("SELECT content FROM holdgate_kept WHERE record_id = :id", id=id)
        return content

    def sweep(self) -> None:
        """Expire unanswered proposals, and put calls whose lease has ended in doubt."""
        overdue = f"SELECT id FROM holdgate_calls WHERE deadline < {NOW} ORDER BY deadline"
        # With a limit, PostgreSQL walks the index and marks the entries of ended calls as dead. Without one it may
        # read them all again at every sweep, until the next vacuum.
        if self.database.value(f"{overdue} LIMIT 1") is None:
            return
        ids = self.database.column(overdue)
        for start in range(0, len(ids), PAGE):
            rows = self.database.rows(f"{SELECT_CALLS} WHERE id IN :ids", ids=ids[start : start + PAGE])
            lapse(self.database, [record_of(row) for row in rows if row[1]])

    def _records(self, query: str, **values: Any) -> list[Record]:
        return [record_of(row) for row in self.database.rows(query, **values)]


def find_twin(connection: Connection, record: Record, twin: str | None, taken: Collection[str]) -> Record | None:
    """The record that already stands for a new one, as `Ledger.add` describes."""
    query = f"{SELECT_CALLS} WHERE {'fingerprint' if twin else 'undoes'} = :alike ORDER BY seq"
    for row in connection.rows(query, alike=twin or record.undoes):
        found = record_of(row)
        expired = row[1] and found.status is Status.HELD
        if found.id not in taken and (record.undoes or not (expired or found.run_id == record.run_id)):
            return found
    return None


def check_fields(names: Collection[str]) -> None:
    """Refuse a name that is no column's, since it would be written into SQL."""
    if unknown := [name for name in names if name not in Record._fields]:
        raise TypeError(f"a record has no {', '.join(unknown)}")


def _tests(statuses: Collection[Status] | None, equal: dict[str, object]) -> list[str]:
    """The conditions of a query, in which every index but the narrowest is hidden."""
    tests: list[str] = []
    wider: tuple[str, ...] = ()
    if "run_id" in equal or "changes_id" in equal:
        wider = ("gate", "thread", "status", "project")
    elif "thread" in equal and len(str(equal["thread"])) <= SHORT_THREAD_CHARACTERS:
        tests, wider = [f"length(thread) <= {SHORT_THREAD_CHARACTERS}"], ("gate", "project")
    elif statuses is not None and UNFINISHED.issuperset(statuses):
        wider = ("project",)
    column = {name: f"{name} || ''" if name in wider else name for name in (*equal, "status")}
    tests += [f"{column[name]} = :{name}" for name in equal]
    if statuses is not None:
        tests.append(f"{column['status']} IN {sql_list(statuses)}")
    return tests
