"""Recorded calls: adding them, and moving them through their lifecycle atomically."""

import time
from collections import OrderedDict
from collections.abc import Collection

import sqlalchemy as sa

from holdgate.core._errors import LedgerError
from holdgate.core._result import Status
from holdgate.core._text import quote
from holdgate.ledger._charge import Charge
from holdgate.ledger._counters import Counters, write_charges
from holdgate.ledger._database import Database
from holdgate.ledger._keys import RunKeys
from holdgate.ledger._leases import Leases
from holdgate.ledger._lifecycle import NEXT, Step
from holdgate.ledger._limits import HELD_CALLS
from holdgate.ledger._memory import ThreadMemory
from holdgate.ledger._prepared import Prepared
from holdgate.ledger._reading import Reader, find_twin
from holdgate.ledger._records import Ending, Record, Transition
from holdgate.ledger._steps import write_record, write_step
from holdgate.ledger._tables import Now, calls
from holdgate.ledger._trail import Trail, append_event

_NEWEST = Prepared(sa.select(sa.func.max(calls.c.seq)))
_HELD = sa.select(sa.func.count()).where(calls.c.gate == sa.bindparam("gate"), calls.c.status == Status.HELD.value)
_REMEMBERED_STARTS = 10_000


class _Overtaken(Exception):
    """Another process changed a record first."""


class Ledger(Reader):
    """The durable record. Every method blocks, and raises `LedgerError` if the database cannot be used."""

    def __init__(self, url: str, lease: float) -> None:
        database = Database(url, lease)
        super().__init__(database)
        self.trail = Trail(database)
        self.memory = ThreadMemory(database)
        self.counters = Counters(database)
        self.keys = RunKeys(database, lease)
        self.leases = Leases(lease, lambda attempts: _renew(database, attempts, lease))
        self._counted: dict[str, tuple[int, int]] = {}  # For each gate, its held calls and the newest `seq` then.
        self._starts: OrderedDict[str, int] = OrderedDict()  # The version at which this process started each call.

    def add(
        self,
        record: Record,
        *,
        ttl: float | None = None,
        content: bytes | None = None,
        twin: str | None = None,
        taken: Collection[str] = (),
        charges: Collection[Charge] = (),
    ) -> Record:
        """Store a new record, and return it; a running one is leased until `finish`.

        If a record that is not among `taken` already stands for it, that one is returned instead: an undo of the same
        call, or an unfinished proposal of another run whose fingerprint is `twin`. A held one is refused with
        `LedgerError` if its gate already holds `HELD_CALLS`. If one of the `charges` would pass its limit,
        `OverLimit` is raised and nothing is stored.
        """
        if record.status is Status.RUNNING:
            record, ttl = record._replace(attempt=record.id), self.leases.seconds
        ending: Ending = {**record.ending, "charged": True} if charges else record.ending
        record = record._replace(ending=record.storable(ending))
        full = record.status is Status.HELD and self._is_full(record.gate)
        with self.database.writing(lock=twin or record.undoes) as connection:
            if (twin or record.undoes) and (found := find_twin(connection, record, twin, taken)):
                return found
            if full:
                raise LedgerError(
                    f"the gate {quote(record.gate)} already holds {HELD_CALLS:,} calls, which is the limit; "
                    "approve or reject some of those that `holdgate pending` lists"
                )
            write_record(connection, record, ttl, content)
            if charges:
                write_charges(connection, record.id, charges)
        if record.attempt:
            self.leases.hold(record.id)
        return record if ttl is None else record._replace(deadline=record.created_at + ttl)

    def advance(self, *changes: Transition) -> list[Record] | None:
        """Make all of the changes, or none: None means that someone else changed one of the records first."""
        ready = [self._ready(change) for change in changes]
        records = []
        try:
            with self.database.writing() as connection:
                for change in ready:
                    if (record := write_step(connection, change)) is None:
                        raise _Overtaken
                    if change.step is Step.START:
                        self._refuse_second_start(record)
                    records.append(record)
        except _Overtaken:
            return None
        for record in records:
            if record.status is Status.RUNNING:
                self.leases.hold(record.id)
                self._starts[record.id] = record.version
                if len(self._starts) > _REMEMBERED_STARTS:
                    self._starts.popitem(last=False)
        return records

    def finish(self, change: Transition) -> Record:
        """Record how an attempt ended, and give up its lease. The effect is done, so this rides out an outage."""
        give_up = time.monotonic() + (0 if self.database.is_sqlite else max(self.leases.seconds, 30))
        try:
            while True:
                try:
                    return self._finish(change)
                except LedgerError:
                    if time.monotonic() > give_up:
                        raise
                    time.sleep(0.2)
        finally:
            self.leases.release(change.record.id)

    def held(self, gate: str) -> int:
        """How many calls a gate holds."""
        self.sweep()
        with self.database.reading() as connection:
            return connection.execute(_HELD, {"gate": gate}).scalar_one()

    def _ready(self, change: Transition) -> Transition:
        ttl = self.leases.seconds if change.step is Step.START else change.ttl
        return change._replace(ttl=ttl, ending=change.ending and change.record.storable(change.ending))

    def _refuse_second_start(self, record: Record) -> None:
        """A backup that is restored in place keeps the file's identity, so only this process's memory tells."""
        if record.version <= self._starts.get(record.id, 0):
            raise LedgerError(
                f"{record.id} has already run, and the ledger was since put back to an older copy; "
                "reject it, and any other call in that copy that has run"
            )

    def _is_full(self, gate: str) -> bool:
        """Counts only when enough records were added since the last count, by anyone, to have filled the gate."""
        with self.database.reading() as connection:
            newest = _NEWEST.column(connection, {})[0] or 0
        held, newest_then = self._counted.get(gate, (HELD_CALLS, 0))
        if 0 <= newest - newest_then < HELD_CALLS - held:
            return False
        self._counted[gate] = (held := self.held(gate)), newest
        return held >= HELD_CALLS

    def _finish(self, change: Transition) -> Record:
        attempt = change.record.attempt
        while (changed := self.advance(change)) is None:
            # The lease lapsed meanwhile. This attempt still knows best, unless a person has settled the matter.
            record = self.get(change.record.id) or change.record._replace(attempt=None)
            if record.attempt != attempt or (record.status, change.step) not in NEXT:
                late = record._replace(ending=change.ending or {})
                with self.database.writing() as connection:
                    append_event(connection, late, f"late_{change.step}", change.by, with_request=False)
                return record
            change = change._replace(record=record)
        return changed[0]


def _renew(database: Database, ids: list[str], seconds: float) -> None:
    running = sa.and_(calls.c.id.in_(ids), calls.c.status == Status.RUNNING.value)
    with database.writing() as connection:
        connection.execute(calls.update().where(running).values(deadline=Now() + seconds))
