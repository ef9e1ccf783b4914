"""Connections to a ledger's database: opening, migrating, locking, and turning its errors into `LedgerError`."""

import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from holdgate._lazy import require
from holdgate.config._load import shown_url, sqlite_path
from holdgate.core._errors import LedgerError, MissingExtra
from holdgate.ledger._tables import FORMAT, VERSION_TABLE
from holdgate.ledger._turns import Turns

_BUSY_SECONDS = 30
_MIGRATIONS = os.path.join(os.path.dirname(__file__), "_migrations")
# Alembic keeps the migration in progress in a module-level variable.
_migrating = threading.Lock()


class Database:
    """An open SQLite or PostgreSQL ledger of the present format."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.is_sqlite = url.startswith("sqlite:")
        self._in_memory = self.is_sqlite and sqlite_path(url) is None
        self._writer: sa.Connection | None = None
        with self._translated():
            self._engine = self._sqlite_engine() if self.is_sqlite else self._postgresql_engine()
            self._turns = Turns(self.close)
            weakref.finalize(self, self._engine.dispose)
            self._migrate()

    def close(self) -> None:
        """Release the connections. They are opened again on need."""
        if not self._in_memory:
            with self._turns.writing:
                writer, self._writer = self._writer, None
                if writer is not None:
                    writer.close()
                self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        turn = self._turns.writing if self._in_memory else self._turns
        with self._translated(), turn, self._engine.connect() as connection:
            yield connection

    def writing(self, lock: str | None = None) -> AbstractContextManager[sa.Connection]:
        """One durable transaction. With `lock`, what it reads stays true for all who ask for the same lock."""
        return self._writing_sqlite(lock) if self.is_sqlite else self._writing_postgresql(lock)

    @contextmanager
    def _writing_sqlite(self, lock: str | None) -> Iterator[sa.Connection]:
        with self._translated(), self._turns.writing:
            # SQLite has one writer at a time, so one connection serves them all, for as long as nothing goes wrong.
            connection, self._writer = self._writer or self._engine.connect(), None
            try:
                with connection.begin():
                    if lock is not None:
                        connection.exec_driver_sql("BEGIN IMMEDIATE")
                    yield connection
            except BaseException:
                connection.close()
                raise
            self._writer = connection

    @contextmanager
    def _writing_postgresql(self, lock: str | None) -> Iterator[sa.Connection]:
        # The server orders its writers, so here they share their turn as readers do.
        with self._translated(), self._turns, self._engine.begin() as connection:
            if lock is not None:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(0x686F6C64, zlib.crc32(lock.encode()) >> 1)))
            yield connection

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
