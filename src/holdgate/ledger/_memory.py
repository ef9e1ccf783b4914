"""What a thread remembers between programs: its working folder, read marks, grants and tasks."""

import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from holdgate.ledger._database import Database
from holdgate.ledger._tables import memory

_GET = sa.select(memory.c.value).where(memory.c.digest == sa.bindparam("digest"))


class ThreadMemory:
    """JSON values, each under a digest of the gate's name, the thread and a key. None stands for no value."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, digest: str) -> Any:
        with self._database.reading() as connection:
            return connection.execute(_GET, {"digest": digest}).scalar()

    def update(self, digest: str, change: Callable[[Any], Any]) -> Any:
        """Replace a value with what `change` makes of it, atomically, and return the new one."""
        with self._database.writing(lock=digest) as connection:
            value = change(connection.execute(_GET, {"digest": digest}).scalar())
            connection.execute(memory.delete().where(memory.c.digest == digest))
            if value is not None:
                connection.execute(memory.insert(), {"digest": digest, "value": value, "updated_at": time.time()})
        return value
