"""Run keys, which make a run safe to repeat."""

import time
from typing import NamedTuple

from holdgate.ledger._leases import Leases
from holdgate.ledger.database._connection import NOW, Queries
from holdgate.ledger.database._database import Database

_CLAIM = f"""
    INSERT INTO holdgate_keys (digest, run_id, program, created_at, deadline)
    VALUES (:digest, :run_id, :program, :now, {NOW} + :lease)
"""
_LEASE = f"UPDATE holdgate_keys SET deadline = {NOW} + :lease WHERE digest IN :digests"
_RENEW = f"{_LEASE} AND deadline IS NOT NULL"
_TAKE_UP = f"{_LEASE} AND (deadline IS NULL OR deadline < {NOW})"


class FirstRun(NamedTuple):
    run_id: str
    program: str
    under_way: bool


class RunKeys:
    """The keys that runs have taken, each as a digest with the gate's name. A run leases its key while it lasts."""

    def __init__(self, database: Database, lease: float) -> None:
        self._database = database
        self._leases = Leases(lease, lambda digests: database.run(_RENEW, digests=digests, lease=lease))

    def find(self, digest: str) -> FirstRun | None:
        return _find(self._database, digest)

    def claim(self, digest: str, run_id: str, program: str) -> FirstRun | None:
        """Take the key for this run, unless another has it: then that one is returned."""
        with self._database.writing(lock=digest) as connection:
            if first := _find(connection, digest):
                return first
            lease = self._leases.seconds
            connection.run(_CLAIM, digest=digest, run_id=run_id, program=program, now=time.time(), lease=lease)
        self._leases.hold(digest)
        return None

    def take_up(self, digest: str) -> bool:
        """Take the lease of a key whose run is no longer under way. False if another process has it."""
        if taken := self._database.run(_TAKE_UP, digests=[digest], lease=self._leases.seconds) == 1:
            self._leases.hold(digest)
        return taken

    def leave(self, digest: str) -> None:
        """Stop renewing a key's lease."""
        self._leases.release(digest)

    def release(self, digest: str) -> None:
        """Say that the run has ended. The key stays taken."""
        self._leases.release(digest)
        self._database.run(_RENEW, digests=[digest], lease=None)


def _find(source: Queries, digest: str) -> FirstRun | None:
    query = f"SELECT run_id, program, deadline >= {NOW} FROM holdgate_keys WHERE digest = :digest"
    for run_id, program, under_way in source.rows(query, digest=digest):
        return FirstRun(run_id, program, bool(under_way))
    return None
