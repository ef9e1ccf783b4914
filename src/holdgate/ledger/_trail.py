"""The audit trail. Events are written in the transaction of the change that they tell of, and never altered.

The database refuses to change or delete one, except in a transaction of `prune` or `forget`.
"""

import time
from collections.abc import Iterator
from typing import Any

from holdgate.ledger._records import Event, Record, moment
from holdgate.ledger._search_words import searchable
from holdgate.ledger.database._connection import Connection, Row, from_json
from holdgate.ledger.database._database import Database

REMINDED = "reminded"
"""The event which notes that a proposal has waited too long."""
PROMPTED = "prompted"
"""The event which begins a coding agent's turn. A search finds the turn's calls by the words of its `prompt`."""
PARTLY_UNDONE, PART_REDONE = "partly_undone", "part_redone"
"""The events for an undo of only some of a call's files, and for its redo. No record tells of those."""

_COLUMNS = ("at", "event", "record_id", "run_id", "gate", "thread", "tool", "status", "actor", "detail", "principal")
SELECT_EVENTS = f"SELECT seq, {', '.join(_COLUMNS)} FROM holdgate_events"
_PAGE = 1000


class Trail:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, event: str, by: str | None, detail: dict[str, Any], **about: str | None) -> None:
        """Append an event that changes no record, such as a grant. One about a run names the run's principal."""
        with self._database.writing() as connection:
            if about.get("run_id") and "principal" not in about:
                whose = "SELECT principal FROM holdgate_calls WHERE run_id = :run_id LIMIT 1"
                about["principal"] = connection.value(whose, run_id=about["run_id"])
            append_note(connection, event, by, detail, **about)

    def read(
        self, *, since: float | None = None, until: float | None = None, last: int | None = None, **equal: str | None
    ) -> Iterator[Event]:
        """Events from the oldest on, or only the `last` few, a page at a time."""
        if unknown := equal.keys() - set(_COLUMNS):
            raise TypeError(f"an event has no {', '.join(unknown)}")
        tests = ["seq > :after", *(f"{name} = :{name}" for name, value in equal.items() if value is not None)]
        tests += [] if since is None else ["at >= :since"]
        tests += [] if until is None else ["at < :until"]
        where, values, after = " AND ".join(tests), {**equal, "since": since, "until": until}, 0
        if last is not None:
            older = f"SELECT seq FROM holdgate_events WHERE {where} ORDER BY seq DESC LIMIT 1 OFFSET :last"
            after = self._database.value(older, **values, after=0, last=last) or 0
        page = f"{SELECT_EVENTS} WHERE {where} ORDER BY seq LIMIT {_PAGE}"
        while True:
            rows = self._database.rows(page, **values, after=after)
            yield from map(event_of, rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][0]

    def newest(self) -> int:
        return self._database.value("SELECT max(seq) FROM holdgate_events") or 0

    def following(self, after: int) -> list[Event]:
        """The next events of all gates. No event that is yet to be committed will come before any of them."""
        page, in_order = f"{SELECT_EVENTS} WHERE seq > :after", f"ORDER BY seq LIMIT {_PAGE}"
        with self._database.reading() as connection:
            rows = connection.rows(f"{page} {in_order}", after=after)
            # PostgreSQL hands out numbers before the commit, so a gap may be an event that is still on its way.
            if rows and rows[-1][0] - after > len(rows):
                connection.wait_for_writers("holdgate_events")
                rows = connection.rows(f"{page} AND seq <= :last {in_order}", after=after, last=rows[-1][0])
        return [event_of(row) for row in rows]

    def prune(self, before: float, by: str | None) -> int:
        """Delete the runs that ended before a time, with all that belongs to them. Returns how many calls went."""
        from holdgate.ledger._counters import Counters
        from holdgate.ledger._pruning import delete_leftovers, delete_runs

        count = 0
        try:
            for deleted in delete_runs(self._database, before):
                count += deleted
        finally:  # What an interrupted prune deleted is gone too.
            newest = self.newest()
            self.note("pruned", by, {"before": moment(before).isoformat(), "calls": count})
        # Only now, since SQLite would use the numbers of its newest rows again, and a follower would miss those events.
        delete_leftovers(self._database, before, newest)
        Counters(self._database).prune(before)
        return count


def append_event(connection: Connection, record: Record, event: str, by: str | None, *, with_request: bool) -> None:
    """Append an event about a record, in the caller's transaction."""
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
        "principal": record.principal,
    }
    _append(connection, row, record.trail(with_request=with_request))


def append_note(
    connection: Connection, event: str, by: str | None, detail: dict[str, Any], **about: str | None
) -> None:
    """Append an event about no record, in the caller's transaction."""
    words = {"words": searchable([detail.get("prompt")])} if event == PROMPTED else {}
    _append(connection, {"at": time.time(), "event": event, "actor": by, **about, **words}, detail)


def event_of(row: Row) -> Event:
    """Read a row of `SELECT_EVENTS`."""
    seq, at, *about, detail, principal = row
    return Event._make((seq, moment(at), *about, from_json(detail), principal))


def _append(connection: Connection, row: dict[str, Any], detail: dict[str, Any]) -> None:
    row["detail"] = connection.json(detail)
    seq = connection.append("holdgate_events", row)
    if connection.events is not None:
        connection.events.append(event_of((seq, *map(row.get, _COLUMNS))))
