"""The audit trail. Events are written in the transaction of the change that they tell of, and never altered."""

import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from holdgate.ledger._database import Database
from holdgate.ledger._lifecycle import UNFINISHED
from holdgate.ledger._prepared import Prepared
from holdgate.ledger._records import Event, Record, moment
from holdgate.ledger._tables import calls, events, kept, keys, memory

_INSERT = Prepared(events.insert().inline())
_PAGE, _DAY = 1000, 86_400


def append_event(connection: sa.Connection, record: Record, event: str, by: str | None, *, with_request: bool) -> None:
    row = {
        "at": record.updated_at,
        "event": f"undo_{event}" if record.undoes else str(event),
        "record_id": record.id,
        "run_id": record.run_id,
        "gate": record.gate,
        "thread": record.thread,
        "tool": record.tool,
        "status": record.status.value,
        "actor": by,
        "detail": record.trail(with_request=with_request),
    }
    _INSERT.run(connection, row)


class Trail:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, event: str, by: str | None, detail: dict[str, Any], **about: str | None) -> None:
        """Append an event that changes no record, such as a grant."""
        with self._database.writing() as connection:
            _INSERT.run(connection, {"at": time.time(), "event": event, "actor": by, "detail": detail, **about})

    def read(
        self, *, since: float | None = None, until: float | None = None, last: int | None = None, **equal: str | None
    ) -> Iterator[Event]:
        """Events from the oldest on, or only the `last` few, a page at a time."""
        tests = [events.c[name] == value for name, value in equal.items() if value is not None]
        tests += [] if since is None else [events.c.at >= since]
        tests += [] if until is None else [events.c.at < until]
        after = 0
        if last is not None:
            older = sa.select(events.c.seq).where(*tests).order_by(events.c.seq.desc()).offset(last).limit(1)
            with self._database.reading() as connection:
                after = connection.execute(older).scalar() or 0
        while True:
            page = events.select().where(*tests, events.c.seq > after).order_by(events.c.seq).limit(_PAGE)
            with self._database.reading() as connection:
                rows = connection.execute(page).all()
            yield from (Event(row.seq, moment(row.at), *row[2:]) for row in rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1].seq

    def prune(self, before: float, by: str | None) -> int:
        """Delete the runs that ended before a time, with all that belongs to them. Returns how many calls went."""
        other, awaited, unfinished = calls.alias(), calls.alias(), [status.value for status in UNFINISHED]
        waits = sa.exists().where(awaited.c.id == other.c.follows, awaited.c.status.in_(unfinished))
        live = sa.or_(other.c.status.in_(unfinished), other.c.updated_at >= before, waits)
        # A conversation may be waiting for a call, and what is remembered does not say whose it is.
        oldest = sa.select(sa.func.min(calls.c.created_at)).where(calls.c.status.in_(unfinished))
        ended = ~sa.exists().where(other.c.run_id == calls.c.run_id, live)
        with self._database.writing(lock="prune") as connection:
            count = connection.execute(calls.delete().where(calls.c.updated_at < before, ended)).rowcount
            connection.execute(kept.delete().where(~sa.exists().where(calls.c.id == kept.c.record_id)))
            for table, made in ((events, events.c.at), (keys, keys.c.created_at)):
                orphaned = ~sa.exists().where(calls.c.run_id == table.c.run_id)
                connection.execute(table.delete().where(made < before, orphaned))
            forgotten = min(before, (connection.execute(oldest).scalar() or before + _DAY) - _DAY)
            connection.execute(memory.delete().where(memory.c.updated_at < forgotten))
            detail = {"before": moment(before).isoformat(), "calls": count}
            _INSERT.run(connection, {"at": time.time(), "event": "pruned", "actor": by, "detail": detail})
        return count
