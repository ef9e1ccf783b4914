"""A PostgreSQL ledger's connections and transactions.

Nothing is set or prepared for a session: behind a pooler such as pgbouncer, each transaction may get another one.
"""

import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import MappingProxyType
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus

from holdgate.ledger.database._connection import IDENTITY, MIGRATION_LOCK, NOW, Connection, Row, insertion

_NOW = "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS DOUBLE PRECISION)"
# A restore makes the tables anew, and only on another server can they get the numbers that they had.
_IDENTITY = """(
    SELECT system_identifier || '/' || CAST(CAST('holdgate_calls' AS regclass) AS oid) || '/' || databases.oid
    FROM pg_control_system(), pg_database AS databases WHERE datname = current_database()
)"""
_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "holdgate"}
_LOCK_SPACE = 0x686F6C64
_LOCK_SECONDS = 30
# How long the server bears a silent transaction: for its process's lease, within these bounds.
_SHORTEST_IDLE, _LONGEST_IDLE = 2.0, 10.0
_WRITERS = """
    SELECT virtualtransaction FROM pg_locks WHERE relation = CAST(:table AS regclass) AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class PostgresqlConnection(Connection):
    is_sqlite = False
    dialect = MappingProxyType({"serial": "BIGSERIAL", "bytes": "BYTEA", "without_rowid": ""})

    def __init__(self, url: str, lease: float) -> None:
        self._idle_seconds = min(max(lease, _SHORTEST_IDLE), _LONGEST_IDLE)
        # A read leaves no transaction open, and a write starts with `begin`.
        self.driver = psycopg.connect(_conninfo(url), autocommit=True, prepare_threshold=None)
        status = self.driver.info.parameter_status
        self.ascii_only = status("server_encoding") != "UTF8" or status("client_encoding") != "UTF8"

    def execute(self, sql: str, values: Mapping[str, Any]) -> Any:
        return self.driver.execute(_translated(sql), values)

    def append(self, table: str, row: Mapping[str, Any]) -> int:
        return int(self.value(insertion(table, *row) + " RETURNING seq", **row))

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)", name=name))

    def begin(self, lock: str | None) -> None:
        """Start a transaction that outlives a crash, and that the server ends if this process freezes inside it."""
        statements = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            # Every other value already waits for the disk, and some for more.
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
        ]
        # A migration, and the wait for another's, takes as long as the ledger's size demands.
        if lock != MIGRATION_LOCK:
            statements.append(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
        idle_seconds = _LONGEST_IDLE if lock == MIGRATION_LOCK else self._idle_seconds
        statements.append(f"SET LOCAL idle_in_transaction_session_timeout = {round(idle_seconds * 1000)}")
        if lock is not None:
            statements.append(f"SELECT pg_advisory_xact_lock({_numbers_of(lock)})")
        self.driver.execute("; ".join(statements))

    def rows_under(self, lock: str, sql: str) -> list[Row]:
        # Two statements, since one would not see what was committed while it waited.
        cursor = self.driver.execute(f"SELECT pg_advisory_xact_lock_shared({_numbers_of(lock)}); {_translated(sql)}")
        cursor.nextset()
        return cursor.fetchall()

    def wait_for_writers(self, table: str) -> None:
        writers = set(self.column(_WRITERS, table=table))
        while writers:
            time.sleep(0.005)
            writers &= set(self.column(_WRITERS, table=table))

    def is_alive(self) -> bool:
        try:
            self.driver.execute("SELECT 1")
        except psycopg.Error:
            return False
        return True

    def reset(self) -> bool:
        if self.driver.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):
                self.driver.rollback()
        return self.driver.info.transaction_status == TransactionStatus.IDLE

    def close(self) -> None:
        self.driver.close()


def _numbers_of(lock: str) -> str:
    return f"{_LOCK_SPACE}, {zlib.crc32(lock.encode()) >> 1}"


@lru_cache
def _translated(sql: str) -> str:
    return re.sub(r"(?<!:):(\w+)", r"%(\1)s", sql.replace("%", "%%").replace(NOW, _NOW).replace(IDENTITY, _IDENTITY))


def _conninfo(url: str) -> str:
    """Turn a URL into libpq's settings. Its own parser refuses an unescaped password, and quotes it in its error."""
    rest = url.partition("://")[2]
    login = re.match(r"([^:/]*)(?::([^@]*))?@", rest)
    user, password = login.groups() if login else (None, None)
    try:
        place = urlsplit("//" + (rest[login.end() :] if login else rest), allow_fragments=False)
        port = place.port
    except ValueError:
        raise psycopg.ProgrammingError("its port is not a number, or its host is not a name") from None
    parts = {"user": user, "password": password, "host": place.hostname, "port": port, "dbname": place.path[1:]}
    given = {name: unquote(str(part)) for name, part in parts.items() if part}
    return make_conninfo("", **{**_DEFAULTS, **given, **dict(parse_qsl(place.query))})
