"""Run keys, which make a run safe to repeat."""

import time
from typing import NamedTuple

import sqlalchemy as sa

from holdgate.ledger._database import Database
from holdgate.ledger._leases import Leases
from holdgate.ledger._tables import Now, keys


class FirstRun(NamedTuple):
    run_id: str
    program: str
    under_way: bool


class RunKeys:
    """Each key is a digest of the gate's name and the caller's key. Its run holds a lease on it while it lasts."""

    def __init__(self, database: Database, lease: float) -> None:
        self._database = database
        self._leases = Leases(lease, lambda digests: _set_deadline(database, digests, lease))

    def find(self, digest: str) -> FirstRun | None:
        with self._database.reading() as connection:
            return _find(connection, digest)

    def claim(self, digest: str, run_id: str, program: str) -> FirstRun | None:
        """Take the key for this run, unless another has it: then that one is returned."""
        with self._database.writing(lock=digest) as connection:
            if first := _find(connection, digest):
                return first
            row = {"digest": digest, "run_id": run_id, "program": program, "created_at": time.time()}
            connection.execute(keys.insert().values(**row, deadline=Now() + self._leases.seconds))
        self._leases.hold(digest)
        return None

    def release(self, digest: str) -> None:
        """Say that the run has ended. The key stays taken."""
        self._leases.release(digest)
        _set_deadline(self._database, [digest], None)


def _find(connection: sa.Connection, digest: str) -> FirstRun | None:
    query = sa.select(keys.c.run_id, keys.c.program, keys.c.deadline >= Now()).where(keys.c.digest == digest)
    row = connection.execute(query).first()
    return row and FirstRun(row[0], row[1], bool(row[2]))


def _set_deadline(database: Database, digests: list[str], seconds: float | None) -> None:
    unreleased = keys.update().where(keys.c.digest.in_(digests), keys.c.deadline.is_not(None))
    with database.writing() as connection:
        connection.execute(unreleased.values(deadline=None if seconds is None else Now() + seconds))
