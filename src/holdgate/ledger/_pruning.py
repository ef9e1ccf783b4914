"""Deleting what has ended. It is found by reading, and checked again in the short transaction that deletes it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from holdgate.ledger._counters import Counters
from holdgate.ledger._erasing import altering_the_trail
from holdgate.ledger._lifecycle import UNFINISHED, sql_list
from holdgate.ledger._memory import FORMER_GATE_NAMES
from holdgate.ledger._records import moment
from holdgate.ledger._trail import Trail
from holdgate.ledger.database._connection import Connection
from holdgate.ledger.database._database import Database

_BATCH, _DAY = 500, 86_400
_UNFINISHED = sql_list(UNFINISHED)
_ENDED_RUNS = f"""
    SELECT run_id, count(*) FROM holdgate_calls AS calls WHERE {{only}} GROUP BY run_id HAVING count(CASE WHEN
        status IN {_UNFINISHED} OR updated_at >= :before
        OR EXISTS (SELECT 1 FROM holdgate_calls WHERE id = calls.follows AND status IN {_UNFINISHED})
    THEN 1 END) = 0 ORDER BY run_id
"""


def prune(database: Database, before: float, by: str | None) -> int:
    """Delete the runs that ended before a time, with all that belongs to them. Returns how many calls went."""
    trail, count = Trail(database), 0
    try:
        for runs in _batches(database, _ENDED_RUNS.format(only="run_id > :past"), "", before=before):
            count += _delete_runs(database, runs, before)
    finally:  # What an interrupted prune deleted is gone too.
        newest = trail.newest()
        trail.note("pruned", by, {"before": moment(before).isoformat(), "calls": count})
    # Only now, since SQLite would use the numbers of its newest rows again, and a follower would miss those events.
    _delete_leftovers(database, before, newest)
    Counters(database).prune(before)
    return count


def _delete_runs(database: Database, runs: list[str], before: float) -> int:
    old = "FROM holdgate_calls WHERE run_id IN :runs AND updated_at < :before"
    with _briefly(database) as connection:
        runs = connection.column(_ENDED_RUNS.format(only="run_id IN :runs"), runs=runs, before=before)
        connection.run(f"DELETE FROM holdgate_kept WHERE record_id IN (SELECT id {old})", runs=runs, before=before)
        return connection.run(f"DELETE {old}", runs=runs, before=before)


def _delete_leftovers(database: Database, before: float, last_event: int) -> None:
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
    query = f"SELECT {key}, 1 FROM {table} WHERE {unwanted} AND {key} > :past ORDER BY {key}"
    for batch in _batches(database, query, 0 if key == "seq" else "", **values):
        with _briefly(database) as connection, altering_the_trail(connection):
            connection.run(f"DELETE FROM {table} WHERE {key} IN :batch AND {unwanted}", batch=batch, **values)


def _batches(database: Database, query: str, past: object, **values: Any) -> Iterator[list[Any]]:
    """The keys that `query` finds, each beside its number of rows, in batches of about `_BATCH` rows."""
    batch, size = [], 0
    for key, rows in database.paged(query, past, **values):
        batch.append(key)
        if (size := size + rows) >= _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def _briefly(database: Database) -> Iterator[Connection]:
    with database.writing(lock="prune") as connection:
        start = time.monotonic()
        yield connection
    if database.is_sqlite:  # Its waiting writers do not queue. They try now and then, and must find the file free.
        time.sleep(time.monotonic() - start)
