"""Run keys, which make a run safe to repeat."""

import time
from typing import NamedTuple

from holdgate.ledger._leases import Leases
from holdgate.ledger.database._connection import NOW, Connection
from holdgate.ledger.database._database import Database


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
            connection.run(
                "INSERT INTO holdgate_keys (digest, run_id, program, created_at, deadline)"
                f" VALUES (:digest, :run_id, :program, :now, {NOW} + :lease)",
                digest=digest,
                run_id=run_id,
                program=program,
                now=time.time(),
                lease=self._leases.seconds,
            )
        self._leases.hold(digest)
        return None

    def take_up(self, digest: str) -> bool:
        """Take the lease of a key whose run is no longer under way. False if another process has it."""
        free = f"digest = :digest AND (deadline IS NULL OR deadline < {NOW})"
        with self._database.writing() as connection:
            update = f"UPDATE holdgate_keys SET deadline = {NOW} + :lease WHERE {free}"
            taken = connection.run(update, digest=digest, lease=self._leases.seconds) == 1
        if taken:
            self._leases.hold(digest)
        return taken

    def leave(self, digest: str) -> None:
        """Stop renewing a key's lease."""
        self._leases.release(digest)

    def release(self, digest: str) -> None:
        """Say that the run has ended. The key stays taken."""
        self._leases.release(digest)
        _set_deadline(self._database, [digest], None)


def _find(connection: Connection, digest: str) -> FirstRun | None:
    query = f"SELECT run_id, program, deadline >= {NOW} FROM holdgate_keys WHERE digest = :digest"
    for run_id, program, under_way in connection.rows(query, digest=digest):
        return FirstRun(run_id, program, bool(under_way))
    return None


def _set_deadline(database: Database, digests: list[str], seconds: float | None) -> None:
    update = f"UPDATE holdgate_keys SET deadline = {NOW} + :seconds WHERE digest IN :digests AND deadline IS NOT NULL"
    with database.writing() as connection:
        connection.run(update, seconds=seconds, digests=digests)
