"""Deleting what has ended. It is found by reading, and checked again in the short transaction that deletes it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from holdgate.ledger._erasing import altering_the_trail
from holdgate.ledger._lifecycle import UNFINISHED, sql_list
from holdgate.ledger._memory import FORMER_GATE_NAMES
from holdgate.ledger.database._connection import Connection
from holdgate.ledger.database._database import Database

_BATCH, _DAY = 500, 86_400
_UNFINISHED = sql_list(UNFINISHED)
_ENDED_RUNS = f"""
    SELECT run_id, count(*) FROM holdgate_calls AS calls WHERE {{only}} GROUP BY run_id HAVING count(CASE WHEN
        status IN {_UNFINISHED} OR updated_at >= :before
        OR EXISTS (SELECT 1 FROM holdgate_calls WHERE id = calls.follows AND status IN {_UNFINISHED})
    THEN 1 END) = 0
"""


def delete_runs(database: Database, before: float) -> Iterator[int]:
    """Delete the calls of runs that ended before a time, each run whole. Yields how many went in each transaction."""
    old = "FROM holdgate_calls WHERE run_id IN :runs AND updated_at < :before"
    for batch in _batches(database, _ENDED_RUNS, "run_id", before=before):
        with _briefly(database) as connection:
            runs = connection.column(_ENDED_RUNS.format(only="run_id IN :runs"), runs=batch, before=before)
            connection.run(f"DELETE FROM holdgate_kept WHERE record_id IN (SELECT id {old})", runs=runs, before=before)
            count = connection.run(f"DELETE {old}", runs=runs, before=before)
        yield count


def delete_leftovers(database: Database, before: float, last_event: int) -> None:
    """Delete the older events and keys that belong to no recorded run, and what threads no longer need to remember."""
    for table, key, old in (
        ("holdgate_keys", "digest", "created_at < :before"),
        ("holdgate_events", "seq", "at < :before AND seq <= :last"),
    ):
        of_no_run = f"NOT EXISTS (SELECT 1 FROM holdgate_calls WHERE run_id = {table}.run_id)"
        _delete(database, table, key, f"{old} AND {of_no_run}", before=before, last=last_event)
    # A conversation may be waiting for a call, and what is remembered does not say whose it is.
    oldest = database.value(f"SELECT min(created_at) FROM holdgate_calls WHERE status IN {_UNFINISHED}")
    forgotten = before if oldest is None else min(before, oldest - _DAY)
    old = "updated_at < :before AND digest <> :spared"
    _delete(database, "holdgate_memory", "digest", old, before=forgotten, spared=FORMER_GATE_NAMES)


def _delete(database: Database, table: str, key: str, unwanted: str, **values: Any) -> None:
    for batch in _batches(database, f"SELECT {key}, 1 FROM {table} WHERE {unwanted} AND {{only}}", key, **values):
        with _briefly(database) as connection, altering_the_trail(connection):
            connection.run(f"DELETE FROM {table} WHERE {key} IN :batch AND {unwanted}", batch=batch, **values)


def _batches(database: Database, query: str, key: str, **values: Any) -> Iterator[list[Any]]:
    """The keys that `query` finds, each beside its number of rows, in batches of about `_BATCH` rows."""
    only, past = "1 = 1", None
    while True:
        page = database.rows(f"{query.format(only=only)} ORDER BY {key} LIMIT {_BATCH}", past=past, **values)
        batch, size = [], 0
        for value, rows in page:
            batch.append(value)
            size += rows
            if size >= _BATCH:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
        if len(page) < _BATCH:
            return
        only, past = f"{key} > :past", page[-1][0]


@contextmanager
def _briefly(database: Database) -> Iterator[Connection]:
    with database.writing(lock="prune") as connection:
        start = time.monotonic()
        yield connection
    if database.is_sqlite:  # Its waiting writers do not queue. They try now and then, and must find the file free.
        time.sleep(time.monotonic() - start)
