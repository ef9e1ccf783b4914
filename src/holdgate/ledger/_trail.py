"""The audit trail. Events are written in the transaction of the change that they tell of, and never altered.

The database refuses to change or delete one, except in a transaction of `prune` or `forget`.
"""

import time
from collections.abc import Iterator
from typing import Any

from holdgate.ledger._records import Event, Record, moment
from holdgate.ledger._search_words import searchable
from holdgate.ledger.database._connection import Connection, Row, all_given, from_json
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
        values = {**equal, "since": since, "until": until}
        tests = ["seq > :past", "at >= :since", "at < :until", *(f"{name} = :{name}" for name in equal)]
        wanted, past = all_given(tests, values), 0
        if last is not None:
            older = f"SELECT seq FROM holdgate_events WHERE {wanted} ORDER BY seq DESC LIMIT 1 OFFSET :last"
            past = self._database.value(older, **values, past=0, last=last) or 0
        return map(event_of, self._database.paged(f"{SELECT_EVENTS} WHERE {wanted} ORDER BY seq", past, **values))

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


def append_event(connection: Connection, record: Record, event: str, by: str | None, *, with_request: bool) -> None:
    """Append an event about a record, in the caller's transaction."""
    about = {name: getattr(record, name) for name in ("run_id", "gate", "thread", "tool", "principal")}
    name = f"undo_{event}" if record.undoes else str(event)
    row = {"at": record.updated_at, "event": name, "record_id": record.id, "status": record.status.value, "actor": by}
    _append(connection, row | about, record.trail(with_request=with_request))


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
