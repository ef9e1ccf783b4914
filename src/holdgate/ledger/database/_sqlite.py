"""A SQLite ledger's connections, and noticing when its files are deleted or replaced under them."""

import os
import sqlite3
import time
import weakref
from collections.abc import Mapping
from contextlib import closing, nullcontext, suppress
from types import MappingProxyType
from typing import Any

from holdgate.core._errors import LedgerError
from holdgate.ledger.database._connection import IDENTITY, NOW, Connection, Row, insertion
from holdgate.ledger.database._restore_mark import COUNT_ONE, IDENTITY_BY_MARK, NO_MARK, RestoreMark

_NOW = "((julianday('now') - 2440587.5) * 86400.0)"
_BUSY_SECONDS = 30
# On macOS a plain sync leaves a commit in the drive's cache. Other systems ignore `fullfsync`.
# The last pragma reads the file, which opens its log.
_PRAGMAS = "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON; PRAGMA schema_version"


class _Log:
    """Lives while a connection has the write-ahead log open. After that, SQLite may delete the log itself."""


class SqliteConnection(Connection):
    is_sqlite = True
    dialect = MappingProxyType({"serial": "INTEGER", "bytes": "BLOB", "without_rowid": "WITHOUT ROWID"})

    def __init__(self, path: str, mark: RestoreMark | None = None) -> None:
        self.log: _Log | None = None
        self._mark, self._count = mark, 0
        self.driver = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self.driver.executescript(_PRAGMAS)
        except sqlite3.Error:
            self.driver.close()
            raise

    def execute(self, sql: str, values: Mapping[str, Any]) -> sqlite3.Cursor:
        sql = sql.replace(NOW, _NOW).replace(IDENTITY, IDENTITY_BY_MARK)
        if ":mark_" in sql:
            values = {**values, **(self._mark.values(writing=self.driver.in_transaction) if self._mark else NO_MARK)}
        return self.driver.execute(sql, values)

    def append(self, table: str, row: Mapping[str, Any]) -> int:
        return self.execute(insertion(table, *row), row).lastrowid or 0

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = :name", name=name))

    def begin(self, lock: str | None) -> None:
        self.driver.execute("BEGIN IMMEDIATE")  # SQLite has one writer at a time, which serves for every lock.
        self._count = 0

    def outdate_copies(self) -> None:
        if not self._count:
            self.run(COUNT_ONE)
            self._count = self.value("SELECT count FROM holdgate_mark")

    def commit(self) -> None:
        with self._mark.raised_after(self._count) if self._count and self._mark else nullcontext():
            self.driver.execute("COMMIT")

    def rows_under(self, lock: str, sql: str) -> list[Row]:
        return self.rows(sql)

    def empty_log(self, seconds: float) -> bool:
        self.driver.execute(f"PRAGMA busy_timeout={seconds * 1000:.0f}")
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.driver.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")

    def reset(self) -> bool:
        with suppress(sqlite3.Error):
            self.driver.rollback()
        return not self.driver.in_transaction

    def close(self) -> None:
        self.log = None
        self.driver.close()


class SqliteFile:
    """The file that was at `path` when the ledger was opened, and no other.

    SQLite goes on using a deleted file, where no other process sees what has started. Nor is a new file followed: it
    may be an older copy, in which a call that has run is still approved.
    """

    def __init__(self, path: str) -> None:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        # Only a new file is opened: closing any descriptor of a database drops this process's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._path = path
        self._identity = _identity(path)
        self._mark = RestoreMark(path)
        self._log: tuple[weakref.ref[_Log], dict[str, object]] | None = None
        self._lost: str | None = None

    def connect(self) -> SqliteConnection:
        connection = SqliteConnection(self._path, self._mark)
        connection.log = self._log[0]() if self._log else None
        if connection.log is None:
            paths = [os.path.realpath(self._path) + ending for ending in ("-wal", "-shm")]
            if files := {path: identity for path in paths if (identity := _identity(path))}:
                connection.log = log = _Log()
                self._log = weakref.ref(log), files
        return connection

    def check(self) -> None:
        """Raise `LedgerError`, now and ever after, if a file is no longer the one that was opened."""
        if _identity(self._path) != self._identity:
            self._lost = self._path
        elif self._log is not None:
            in_use, files = self._log
            for path, identity in files.items():
                if _identity(path) != identity and in_use() is not None:
                    self._lost = path
        if self._lost is not None:
            raise LedgerError(
                f"the ledger's file {self._lost} was deleted or replaced while in use; restart this program"
            )

    def start_write_ahead_log(self) -> None:
        # SQLite does not wait for this lock by itself, and processes that start together all want it.
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with closing(SqliteConnection(self._path)) as connection:
                    connection.rows("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.02)

    @property
    def has_log(self) -> bool:
        """Whether a connection has found a write-ahead log."""
        return self._log is not None


def _identity(path: str) -> object:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino
