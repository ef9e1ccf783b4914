"""Finding recorded calls. Whoever reads first applies the deadlines that have passed, so no daemon is needed."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from holdgate.core._result import Status
from holdgate.ledger._database import Database
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Door, Record
from holdgate.ledger._steps import lapse
from holdgate.ledger._tables import SHORT_THREAD, SHORT_THREAD_CHARACTERS, Now, calls, events, kept

_OVERDUE = calls.c.deadline < Now()
_SELECT = sa.select(*(calls.c[name] for name in Record._fields), _OVERDUE)
_OVERDUE_IDS = sa.select(calls.c.id).where(_OVERDUE).order_by(calls.c.deadline)
# With a limit, PostgreSQL walks the index and marks the entries of ended calls as dead. Without one it may read them
# all again at every sweep, until the next vacuum.
_FIRST_OVERDUE = _OVERDUE_IDS.limit(sa.literal_column("1"))
_BY_ID = _SELECT.where(calls.c.id == sa.bindparam("id"))
_STARTS = (
    _SELECT.add_columns(events.c.seq.label("start"))
    .join(events, events.c.record_id == calls.c.id)
    .where(events.c.event == Step.START.value)
    .order_by(events.c.seq)
)
_UNDO = calls.alias()
_STANDS = sa.and_(
    calls.c.status.in_([Status.APPLIED.value, Status.RUNNING.value, Status.IN_DOUBT.value]),
    ~sa.exists().where(_UNDO.c.undoes == calls.c.id, _UNDO.c.status == Status.APPLIED.value),
)
_PAGE = 200


class Reader:
    """The half of `Ledger` that reads."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def get(self, id: str) -> Record | None:
        with self.database.reading() as connection:
            row = connection.execute(_BY_ID, {"id": id}).first()
        if row is not None and row[-1]:
            lapse(self.database, [_record(row)])
            with self.database.reading() as connection:
                row = connection.execute(_BY_ID, {"id": id}).first()
        return row and _record(row)

    def starting_with(self, column: str, prefix: str) -> list[str]:
        """Up to six distinct values of `id` or `run_id` that start with the hexadecimal `prefix`."""
        field = calls.c[column]
        # A range, since LIKE would not use the index.
        query = sa.select(field).distinct().where(field >= prefix, field < prefix + "g").order_by(field).limit(6)
        with self.database.reading() as connection:
            return [value for value in connection.execute(query).scalars() if value.startswith(prefix)]

    def gates(self) -> list[str]:
        """The names of the gates that have recorded a call."""
        with self.database.reading() as connection:
            return list(connection.scalars(sa.select(calls.c.gate).distinct()))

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
        self.sweep()
        query = _SELECT.where(*_tests(statuses, {name: value for name, value in equal.items() if value is not None}))
        if after is not None:
            query = query.where(calls.c.seq < after if newest_first else calls.c.seq > after)
        query = query.order_by(calls.c.seq.desc() if newest_first else calls.c.seq).limit(limit)
        with self.database.reading() as connection:
            return [_record(row) for row in connection.execute(query)]

    def program(self, run_id: str) -> list[Record]:
        """A run's calls in program order. One that reused an earlier run's proposal is that proposal, in its place."""
        own = sorted((r for r in self.find(run_id=run_id) if not r.undoes), key=lambda record: record.position)
        reused: dict[str | None, Record] = {}
        if any("same_as" in record.request for record in own):
            pointer = calls.alias()
            followed = calls.c.id.in_(sa.select(pointer.c.follows).where(pointer.c.run_id == run_id))
            with self.database.reading() as connection:
                reused = {row.id: _record(row) for row in connection.execute(_SELECT.where(followed))}
        return [reused.get(record.request.get("same_as"), record)._replace(position=record.position) for record in own]

    def started(self, run_id: str) -> list[Record]:
        """A run's calls that started, in the order in which they did. The trail tells it, since clocks step back."""
        with self.database.reading() as connection:
            rows = connection.execute(_STARTS.where(events.c.run_id == run_id)).all()
        return list({row.id: _record(row[:-1]) for row in rows}.values())

    def standing_since(self, record: Record, tools: Collection[str]) -> Iterator[Record]:
        """The calls of these tools that its gate started after `record`, and that neither failed nor were undone."""
        own = sa.select(sa.func.max(events.c.seq)).where(
            events.c.run_id == record.run_id, events.c.record_id == record.id, events.c.event == Step.START.value
        )
        query = _STARTS.where(events.c.gate == record.gate, events.c.tool.in_(tools), _STANDS).limit(_PAGE)
        after: Any = own.scalar_subquery()
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(query.where(events.c.seq > after)).all()
            if not rows:
                return
            yield from (_record(row[:-1]) for row in rows)
            after = rows[-1][-1]

    def history(
        self, gate: str, tools: Collection[str] | None, since: float | None, thread: str | None, principal: str | None
    ) -> list[Record]:
        """A gate's calls that stand or may stand, oldest first. `thread` covers those whose names start with it."""
        tests = [calls.c.gate == gate, _STANDS, calls.c.undoes.is_(None)]
        tests += [] if tools is None else [calls.c.tool.in_(tools)]
        tests += [] if since is None else [calls.c.updated_at >= since]
        tests += [] if thread is None else [calls.c.thread.startswith(thread, autoescape=True)]
        tests += [] if principal is None else [calls.c.principal == principal]
        with self.database.reading() as connection:
            return [_record(row) for row in connection.execute(_SELECT.where(*tests).order_by(calls.c.seq))]

    def content(self, id: str) -> bytes | None:
        """What a call's premise kept for its undo."""
        with self.database.reading() as connection:
            return connection.execute(sa.select(kept.c.content).where(kept.c.record_id == id)).scalar()

    def sweep(self) -> None:
        """Expire unanswered proposals, and put calls whose lease has ended in doubt."""
        with self.database.reading() as connection:
            if connection.scalar(_FIRST_OVERDUE) is None:
                return
            ids = connection.execute(_OVERDUE_IDS).scalars().all()
        for start in range(0, len(ids), _PAGE):
            with self.database.reading() as connection:
                rows = connection.execute(_SELECT.where(calls.c.id.in_(ids[start : start + _PAGE]))).all()
            lapse(self.database, [_record(row) for row in rows if row[-1]])


def find_twin(connection: sa.Connection, record: Record, twin: str | None, taken: Collection[str]) -> Record | None:
    """The record that already stands for a new one, as `Ledger.add` describes."""
    alike = calls.c.fingerprint == twin if twin else calls.c.undoes == record.undoes
    for row in connection.execute(_SELECT.where(alike).order_by(calls.c.seq)).all():
        found, expired = _record(row), row[-1] and row.status == Status.HELD
        if found.id not in taken and (record.undoes or not (expired or found.run_id == record.run_id)):
            return found
    return None


def _tests(statuses: Collection[Status] | None, equal: dict[str, object]) -> list[Any]:
    """SQLite cannot tell which index is the narrowest, so the wider ones are hidden from it behind an expression."""
    tests: list[Any] = []
    wider: tuple[str, ...] = ()
    if "run_id" in equal:
        wider = ("gate", "thread", "status")
    elif "thread" in equal and len(str(equal["thread"])) <= SHORT_THREAD_CHARACTERS:
        tests, wider = [SHORT_THREAD], ("gate",)
    column = {name: calls.c[name].concat("") if name in wider else calls.c[name] for name in (*equal, "status")}
    tests += [column[name] == value for name, value in equal.items()]
    if statuses is not None:
        tests.append(column["status"].in_([status.value for status in statuses]))
    return tests


def _record(row: Sequence[Any]) -> Record:
    record = Record(*row[:-1])
    return record._replace(status=Status(record.status), door=Door(record.door))
