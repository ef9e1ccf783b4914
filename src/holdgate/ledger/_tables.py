"""The ledger's tables as they are now. `_migrations` brings a database to this shape."""

import json
import weakref
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

from holdgate.ledger._rows import SQLITE_NOW, json_text

ascii_only: weakref.WeakSet[sa.Dialect] = weakref.WeakSet()
"""The dialects of engines whose database is not in UTF-8, and so cannot hold every character."""


class Json(sa.TypeDecorator[Any]):
    """JSON as text, which keeps key order. NUL and lone surrogates, which databases refuse, stand as escapes."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json_text(value, ascii_only=dialect in ascii_only)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, so that machines whose clocks differ agree on deadlines."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(element: Now, compiler: object, **options: object) -> str:
    return SQLITE_NOW


@compiles(Now, "postgresql")
def _postgresql_now(element: Now, compiler: object, **options: object) -> str:
    return "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS DOUBLE PRECISION)"


def _partial_index(name: str, *columns: str, where: str) -> sa.Index:
    """Only migrations create indexes. As a dialect's option, `where` would make every process load that dialect."""
    return sa.Index(name, *columns, info={"where": where})


def _sparse_index(column: str, *more: str) -> sa.Index:
    return _partial_index(f"holdgate_calls_{column}", column, *more, where=f"{column} IS NOT NULL")


# PostgreSQL refuses a row whose index entry is too long, so a thread with a longer name is left out of the index.
SHORT_THREAD_CHARACTERS = 500
SHORT_THREAD = sa.text(f"length(thread) <= {SHORT_THREAD_CHARACTERS}")

metadata = sa.MetaData()
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

calls = sa.Table(
    "holdgate_calls",
    metadata,
    sa.Column("seq", _SERIAL, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("gate", sa.Text, nullable=False),
    sa.Column("thread", sa.Text),
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("proposal", sa.Boolean, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    sa.Column("deadline", sa.Double),
    sa.Column("decided_by", sa.Text),
    sa.Column("attempt", sa.Text),
    sa.Column("follows", sa.Text),
    sa.Column("undoes", sa.Text),
    sa.Column("fingerprint", sa.Text),
    sa.Column("request", Json, nullable=False),
    sa.Column("ending", Json, nullable=False),
    sa.Column("principal", sa.Text),
    sa.Column("needs", Json),
    sa.Column("words", sa.Text),
    sa.Column("door", sa.Text, nullable=False, server_default="gate"),
    sa.Column("project", sa.Text),
    sa.Column("changes_id", sa.Text),
    sa.Index("holdgate_calls_id", "id", unique=True),
    sa.Index("holdgate_calls_run", "run_id"),
    sa.Index("holdgate_calls_status", "status", "seq"),
    sa.Index("holdgate_calls_gate", "gate", "status", "seq"),
    _partial_index("holdgate_calls_thread", "thread", "status", "seq", where=SHORT_THREAD.text),
    sa.Index("holdgate_calls_tool", "tool", "status", "seq"),
    sa.Index("holdgate_calls_created", "created_at", "status"),
    _sparse_index("principal", "status", "seq"),
    _sparse_index("needs", "status"),
    _sparse_index("deadline"),
    _sparse_index("fingerprint"),
    _sparse_index("undoes"),
    _sparse_index("project", "seq"),
    _sparse_index("changes_id"),
)

# Apart from `calls`, so that a change of status does not rewrite a whole file's bytes.
kept = sa.Table(
    "holdgate_kept",
    metadata,
    sa.Column("record_id", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

keys = sa.Table(
    "holdgate_keys",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("program", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("deadline", sa.Double),
)

memory = sa.Table(
    "holdgate_memory",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("value", Json, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
)

# What guards have counted. These outlive the calls that made them, so that pruning resets no window.
charges = sa.Table(
    "holdgate_charges",
    metadata,
    sa.Column("seq", _SERIAL, primary_key=True),
    sa.Column("counter", sa.Text, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Column("amount", sa.Text),
    sa.Column("refund_for", sa.Text),
    sa.Column("prunable_since", sa.Double),
    sa.Index("holdgate_charges_counter", "counter", "expires"),
    _partial_index("holdgate_charges_refund", "refund_for", where="refund_for IS NOT NULL"),
)

totals = sa.Table(
    "holdgate_totals",
    metadata,
    sa.Column("counter", sa.Text, primary_key=True),
    sa.Column("total", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)

events = sa.Table(
    "holdgate_events",
    metadata,
    sa.Column("seq", _SERIAL, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("event", sa.Text, nullable=False),
    sa.Column("record_id", sa.Text),
    sa.Column("run_id", sa.Text),
    sa.Column("gate", sa.Text),
    sa.Column("thread", sa.Text),
    sa.Column("tool", sa.Text),
    sa.Column("status", sa.Text),
    sa.Column("actor", sa.Text),
    sa.Column("detail", Json, nullable=False),
    sa.Index("holdgate_events_run", "run_id"),
)
