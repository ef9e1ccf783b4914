"""Connections to a ledger's database: opening, migrating, locking, and turning its errors into `LedgerError`."""

import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from holdgate._lazy import require
from holdgate.config._load import shown_url, sqlite_path
from holdgate.core._errors import LedgerError, MissingExtra
from holdgate.ledger._tables import FORMAT, VERSION_TABLE

_BUSY_SECONDS = 30
_MIGRATIONS = os.path.join(os.path.dirname(__file__), "_migrations")
# Alembic keeps the migration in progress in a module-level variable.
_migrating = threading.Lock()
# Collecting a parent's connection would roll it back, so a forked child keeps it.
_inherited: list[object] = []


class Database:
    """An open SQLite or PostgreSQL ledger of the present format."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.is_sqlite = url.startswith("sqlite:")
        self._in_memory = self.is_sqlite and sqlite_path(url) is None
        self._process = os.getpid()
        self._writing = threading.RLock()
        self._writer: sa.Connection | None = None
        with self._translated():
            self._engine = self._sqlite_engine() if self.is_sqlite else self._postgresql_engine()
            weakref.finalize(self, _dispose, self._engine, self._process)
            self._migrate()

    def close(self) -> None:
        """Release the connections. They are opened again on need."""
        if not self._in_memory:
            with self._turn(needed=True):
                if self._writer is not None:
                    self._writer.close()
                self._writer = None
            self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._translated(), self._turn(self._in_memory), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, lock: str | None = None) -> Iterator[sa.Connection]:
        """One durable transaction. With `lock`, what it reads stays true for all who ask for the same lock."""
        with self._translated(), self._turn(self.is_sqlite):
            if self.is_sqlite:
                # SQLite has one writer at a time, so one connection is kept for all of them.
                connection = self._writer = self._writer or self._engine.connect()
                with connection.begin():
                    if lock is not None:
                        connection.exec_driver_sql("BEGIN IMMEDIATE")
                    yield connection
                return
            with self._engine.begin() as connection:
                if lock is not None:
                    key = zlib.crc32(lock.encode()) >> 1
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(0x686F6C64, key)))
                yield connection

    def _turn(self, needed: bool) -> AbstractContextManager[object]:
        """Threads queue here, since SQLite's own wait for its one writer is a loop of sleeps."""
        if self._process != os.getpid():  # A forked child may not use its parent's connections.
            _inherited.append(self._writer)
            self._process, self._writing, self._writer = os.getpid(), threading.RLock(), None
            self._engine.dispose(close=False)
        return self._writing if needed else nullcontext()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError, MissingExtra, UnicodeError) as error:
            inner = getattr(error, "orig", None) or error
            cause = getattr(inner, "strerror", None) or " ".join(str(inner).split("\n")[0].split())
            cure = "check its path, rights and free space" if self.is_sqlite else "check the URL and the server"
            if isinstance(error, MissingExtra):
                raise LedgerError(f"the ledger {shown_url(self.url)} cannot be used: {cause}") from None
            raise LedgerError(
                f"the ledger {shown_url(self.url)} cannot be used: {cause}; {cure}, or name another in HOLDGATE_LEDGER"
            ) from error

    def _sqlite_engine(self) -> sa.Engine:
        path = sqlite_path(self.url)
        if path is not None:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            # Only a new file is opened: closing any descriptor of a database drops this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False
            )
            try:
                connection.execute("PRAGMA synchronous=FULL")
            except sqlite3.Error:
                connection.close()
                raise
            return connection

        pool: dict[str, Any] = {"poolclass": sa.QueuePool, "max_overflow": -1} if path else {"poolclass": sa.StaticPool}
        return sa.create_engine("sqlite://", creator=connect, hide_parameters=True, **pool)

    def _postgresql_engine(self) -> sa.Engine:
        require("postgres", "psycopg")
        try:
            url = sa.make_url(self.url).set(drivername="postgresql+psycopg")
        except ValueError:
            raise sa.exc.ArgumentError("its port is not a number") from None
        defaults = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "holdgate"}
        return sa.create_engine(
            url.update_query_dict({key: value for key, value in defaults.items() if key not in url.query}),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            hide_parameters=True,
        )

    def _migrate(self) -> None:
        with self.reading() as connection:
            current = self._format(connection)
        if self.is_sqlite and not self._in_memory:
            self._use_write_ahead_log()
        if current == FORMAT:
            return
        from alembic import command
        from alembic.config import Config

        with _migrating, self.writing(lock="migration") as connection:
            if self._format(connection) != FORMAT:  # Another process may have got here first.
                config = Config(attributes={"connection": connection})
                config.set_main_option("script_location", _MIGRATIONS.replace("%", "%%"))
                command.upgrade(config, FORMAT)

    def _format(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return None
        found: str | None = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
        if found is not None and not (found.isdigit() and int(found) <= int(FORMAT)):
            raise LedgerError(
                f"the ledger {shown_url(self.url)} has format {found}, from a newer release (this one reads up to "
                f"{FORMAT}); upgrade holdgate. The ledger was not changed"
            )
        return found

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for this lock by itself, and processes that start together all want it.
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except sa.exc.OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > give_up:
                    raise
                time.sleep(0.02)


def _dispose(engine: sa.Engine, owner: int) -> None:
    engine.dispose(close=os.getpid() == owner)
