"""A ledger's database: its pool of connections, its transactions, and its errors as `LedgerError`."""

import sqlite3
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from holdgate._lazy import require
from holdgate.config._locations import shown_url, sqlite_path
from holdgate.core._errors import LedgerError, MissingExtra
from holdgate.ledger._listeners import listeners_of, tell
from holdgate.ledger._records import Event
from holdgate.ledger.database._connection import MIGRATION_LOCK, Connection, Queries, Row
from holdgate.ledger.database._fork_lock import ConnectionLock
from holdgate.ledger.database._sqlite import SqliteConnection, SqliteFile

FORMAT = "0003"
VERSION_TABLE = "holdgate_version"

_MOST_CONNECTIONS = 15
_EMPTYING_SECONDS = 0.2


class Database(Queries):
    """An open SQLite or PostgreSQL ledger of the present format."""

    def __init__(self, url: str, lease: float = 10.0) -> None:
        self.url = url
        self.is_sqlite = url.startswith("sqlite:")
        path = sqlite_path(url)
        self._in_memory = self.is_sqlite and path is None
        self._errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError, UnicodeError, MissingExtra)
        self._idle: list[Connection] = []
        self._lock = ConnectionLock(self.close, _MOST_CONNECTIONS)
        weakref.finalize(self, _close_all, self._idle)
        try:
            self._file = None if path is None else SqliteFile(path)
            self._connect = self._connector(lease)
            self._bring_up_to_date()
        except self._errors as error:
            raise self._failure(error) from error

    def close(self) -> None:
        """Release the connections. They are opened again on need."""
        if not self._in_memory:
            with self._lock.writing:
                _close_all(self._idle)

    def reading(self) -> AbstractContextManager[Connection]:
        """A connection on which each statement sees the ledger of its own moment."""
        return self._borrowed(alone=self._in_memory)

    @contextmanager
    def writing(self, lock: str | None = None) -> Iterator[Connection]:
        """One durable transaction. With `lock`, what it reads stays true for all who ask for the same lock."""
        listeners = listeners_of(self.url)
        events: list[Event] = []
        with self._borrowed(alone=self.is_sqlite) as connection:  # A server orders its own writers.
            connection.events, connection.has_erased = events if listeners else None, False
            connection.begin(lock)
            yield connection
            connection.commit()
            self._check_file()  # A commit to a file that has just gone is no commit.
            if connection.has_erased:
                with suppress(sqlite3.Error):  # The log is overwritten soon in any case.
                    connection.empty_log(_EMPTYING_SECONDS)
        if events:
            tell(listeners, events)

    def run(self, sql: str, /, **values: Any) -> int:
        """Run one statement as a transaction of its own, and return how many rows it changed."""
        with self.writing() as connection:
            return connection.run(sql, **values)

    def rows(self, sql: str, /, **values: Any) -> list[Row]:
        with self.reading() as connection:
            return connection.rows(sql, **values)

    @contextmanager
    def _borrowed(self, *, alone: bool) -> Iterator[Connection]:
        with self._lock.writing if alone else self._lock:
            try:
                connection = self._take()
                try:
                    yield connection
                finally:
                    if connection.reset():
                        self._idle.append(connection)
                    else:
                        connection.close()
            except self._errors as error:
                raise self._failure(error) from error

    def _connector(self, lease: float) -> Callable[[], Connection]:
        if self.is_sqlite:
            return self._file.connect if self._file else partial(SqliteConnection, ":memory:")
        require("postgres", "psycopg")
        import psycopg

        from holdgate.ledger.database._postgresql import PostgresqlConnection

        self._errors += (psycopg.Error,)
        return partial(PostgresqlConnection, self.url, lease)

    def _take(self) -> Connection:
        self._check_file()
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect()
            if connection.is_alive():
                return connection
            connection.close()

    def _check_file(self) -> None:
        if self._file is not None:
            self._file.check()

    def _failure(self, error: Exception) -> LedgerError:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split("\n")[0].split())
        said = f"the ledger {shown_url(self.url)} cannot be used: {cause}"
        if isinstance(error, MissingExtra):
            return LedgerError(said)
        cure = "check its path, rights and free space" if self.is_sqlite else "check the URL and the server"
        return LedgerError(f"{said}; {cure}, or name another in HOLDGATE_LEDGER")

    def _bring_up_to_date(self) -> None:
        with self.reading() as connection:
            found = self._format(connection)
            needs_log = connection.is_sqlite and connection.value("PRAGMA journal_mode") != "wal"
        if self._file is not None and (needs_log or not self._file.has_log):
            self.close()  # That connection was opened before there was a log to watch.
            self._file.start_write_ahead_log()
        if found != FORMAT:
            with self.writing(lock=MIGRATION_LOCK) as connection:
                migrate(connection, self._format(connection), FORMAT)  # Another process may have got here first.

    def _format(self, connection: Connection) -> str | None:
        if not connection.has_table(VERSION_TABLE):
            return None
        found: str | None = connection.value(f"SELECT version_num FROM {VERSION_TABLE}")
        if found is not None and not (found.isdigit() and int(found) <= int(FORMAT)):
            raise LedgerError(
                f"the ledger {shown_url(self.url)} has format {found}, from a newer release (this one reads up to "
                f"{FORMAT}); upgrade holdgate. The ledger was not changed"
            )
        return found


def migrate(connection: Connection, start: str | None, end: str) -> None:
    """Take a ledger from one format to another, in the caller's transaction. None is an empty database."""
    connection.run(f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    for number in range(int(start or 0) + 1, int(end) + 1):
        import_module(f"holdgate.ledger.migrations._format_{number:04}").upgrade(connection)
    connection.run(f"DELETE FROM {VERSION_TABLE}")
    connection.insert(VERSION_TABLE, {"version_num": end})


def _close_all(connections: list[Connection]) -> None:
    with suppress(IndexError):  # Another thread may take the last one.
        while True:
            connections.pop().close()
