"""A SQLite ledger through the standard library alone, for a process too short-lived to import SQLAlchemy.

It has the few methods of `Ledger` that the coding-agent hook needs, and stores the same rows. It creates and migrates
nothing, holds no proposal and renews no lease.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from holdgate.config._load import sqlite_path
from holdgate.core._errors import LedgerError
from holdgate.core._result import Status
from holdgate.ledger._records import Door, Record, Transition
from holdgate.ledger._rows import (
    FORMAT,
    SQLITE_BUSY_SECONDS,
    SQLITE_NOW,
    SQLITE_PRAGMAS,
    VERSION_TABLE,
    changed_fields,
    event_row,
    first_event,
    json_text,
    record_row,
)

_DEADLINE = f"{SQLITE_NOW} + :ttl"


def open_direct(url: str, lease: float) -> "DirectLedger | None":
    """None unless the ledger is a SQLite file of the present format. `Ledger` opens any other, or says why not."""
    path = sqlite_path(url)
    if path is None or not os.path.isfile(path):
        return None
    connection = None
    try:
        connection = sqlite3.connect(path, timeout=SQLITE_BUSY_SECONDS, isolation_level=None)
        connection.executescript(SQLITE_PRAGMAS)
        if connection.execute(f"SELECT version_num FROM {VERSION_TABLE}").fetchall() == [(FORMAT,)]:
            return DirectLedger(_DirectFile(path, connection), lease)
    except sqlite3.Error:
        pass
    if connection is not None:
        connection.close()
    return None


class _DirectFile:
    def __init__(self, path: str, connection: sqlite3.Connection) -> None:
        self._path, self._connection = path, connection

    def run(self, sql: str, values: Mapping[str, Any]) -> sqlite3.Cursor:
        row = {name: json_text(value) if isinstance(value, dict | list) else value for name, value in values.items()}
        try:
            return self._connection.execute(sql, row)
        except sqlite3.Error as error:
            cure = "check its path, rights and free space"
            raise LedgerError(f"the ledger {self._path} cannot be used: {error}; {cure}") from error

    def insert(self, table: str, row: Mapping[str, Any]) -> None:
        self.run(f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE", {})
        try:
            yield
            self.run("COMMIT", {})
        finally:
            self._connection.rollback()

    def close(self) -> None:
        self._connection.close()


class _DirectMemory:
    def __init__(self, file: _DirectFile) -> None:
        self._file = file

    def get(self, digest: str) -> Any:
        rows = self._file.run("SELECT value FROM holdgate_memory WHERE digest = :digest", {"digest": digest}).fetchall()
        return json.loads(rows[0][0]) if rows else None

    def update(self, digest: str, change: Callable[[Any], Any]) -> Any:
        with self._file.writing():
            value = change(self.get(digest))
            self._file.run("DELETE FROM holdgate_memory WHERE digest = :digest", {"digest": digest})
            if value is not None:
                row = {"digest": digest, "value": json_text(value), "updated_at": time.time()}
                self._file.insert("holdgate_memory", row)
        return value


class _DirectTrail:
    def __init__(self, file: _DirectFile) -> None:
        self._file = file

    def note(self, event: str, by: str | None, detail: dict[str, Any], **about: str | None) -> None:
        with self._file.writing():
            row = {"at": time.time(), "event": event, "actor": by, "detail": detail, **about}
            self._file.insert("holdgate_events", row)


class DirectLedger:
    def __init__(self, file: _DirectFile, lease: float) -> None:
        self.database, self._lease = file, lease
        self.memory, self.trail = _DirectMemory(file), _DirectTrail(file)

    def add(self, record: Record) -> Record:
        ttl = self._lease if record.status is Status.RUNNING else None
        record = record._replace(attempt=record.id if ttl else None, ending=record.storable(record.ending))
        row = record_row(record)
        sql = f"INSERT INTO holdgate_calls ({', '.join(row)}, deadline) VALUES (:{', :'.join(row)}, {_DEADLINE})"
        with self.database.writing():
            self.database.run(sql, {**row, "ttl": ttl})
            event = event_row(record, first_event(record), record.request.get("by"), with_request=True)
            self.database.insert("holdgate_events", event)
        return record if ttl is None else record._replace(deadline=record.created_at + ttl)

    def advance(self, change: Transition, /) -> list[Record] | None:
        """End a call, unless someone else has changed its record first."""
        old = change.record
        change = change._replace(ending=change.ending and old.storable(change.ending))
        fields = changed_fields(change)
        record = old._replace(deadline=None, **fields)
        row = {name: value for name, value in record_row(record).items() if name in fields or name not in old._fields}
        sets = ", ".join(f"{name} = :{name}" for name in row)
        sql = f"UPDATE holdgate_calls SET {sets}, deadline = NULL WHERE id = :the_id AND version = :the_version"
        with self.database.writing():
            if self.database.run(sql, {**row, "the_id": old.id, "the_version": old.version}).rowcount != 1:
                return None
            said = record._replace(ending=change.ending or {})
            event = event_row(said, change.step, change.by, with_request=change.request is not None)
            self.database.insert("holdgate_events", event)
        return [record]

    def find(self, *, statuses: Collection[Status], gate: str, thread: str) -> list[Record]:
        """A thread's records, in the order of their making. A deadline that has passed is left for `Ledger`."""
        wanted = ", ".join(f"'{status.value}'" for status in statuses)
        where = f"gate = :gate AND status IN ({wanted}) AND thread = :thread"
        sql = f"SELECT {', '.join(Record._fields)} FROM holdgate_calls WHERE {where} ORDER BY seq"
        return [_record(Record(*row)) for row in self.database.run(sql, {"gate": gate, "thread": thread})]


def _record(row: Any) -> Record:
    decoded = {name: json.loads(getattr(row, name) or "null") for name in ("request", "ending", "needs")}
    record: Record = row._replace(
        status=Status(row.status), door=Door(row.door), proposal=bool(row.proposal), **decoded
    )
    return record
