"""Recorded calls: adding them, and moving them through their lifecycle atomically."""

import time
from collections import OrderedDict
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from holdgate.core._errors import LedgerError
from holdgate.core._result import Status
from holdgate.core._text import quote
from holdgate.ledger._keys import RunKeys
from holdgate.ledger._leases import Leases
from holdgate.ledger._lifecycle import NEXT, Step
from holdgate.ledger._limits import HELD_CALLS
from holdgate.ledger._memory import ThreadMemory
from holdgate.ledger._pauses import Pauses, Stops, refuse_if_paused
from holdgate.ledger._reading import SELECT_CALLS, Reader, find_twin, record_of
from holdgate.ledger._records import Charge, Ending, Record, Transition
from holdgate.ledger._trail import REMINDED, Trail, append_event, append_note
from holdgate.ledger._writing import write_record, write_transition
from holdgate.ledger.database._connection import NOW, PAGE
from holdgate.ledger.database._database import Database

if TYPE_CHECKING:
    from holdgate.ledger._counters import Counters

_RENEW = f"UPDATE holdgate_calls SET deadline = {NOW} + :seconds WHERE id IN :ids AND status || '' = '{Status.RUNNING}'"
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
        self.pauses = Pauses(database)
        self.keys = RunKeys(database, lease)
        self.leases = Leases(lease, lambda ids: database.run(_RENEW, seconds=lease, ids=ids))
        self._counted: dict[str, tuple[int, int]] = {}  # For each gate, its held calls and the newest `seq` then.
        self._starts: OrderedDict[str, int] = OrderedDict()  # The version at which this process started each call.

    @cached_property
    def counters(self) -> "Counters":
        from holdgate.ledger._counters import Counters  # Its exact fractions are slow to import.

        return Counters(self.database)

    def add(
        self,
        record: Record,
        *,
        ttl: float | None = None,
        twin: str | None = None,
        taken: Collection[str] = (),
        charges: Collection[Charge] = (),
        stops: Stops | None = None,
    ) -> Record:
        """Store a new record, and return it; a running one is leased until `finish`.

        `ttl` is as in a `Transition`: how long a held one waits, or a fixed lease for a running one.

        If a record that is not among `taken` already stands for it, that one is returned instead: an undo of the same
        call, or an unfinished proposal of another run whose fingerprint is `twin`. A held one is refused with
        `LedgerError` if its gate already holds `HELD_CALLS`. If one of the `charges` would pass its limit,
        `OverLimit` is raised and nothing is stored. So is `Paused`, if there is a pause that `stops` it.
        """
        is_kept_alive = record.status is Status.RUNNING and ttl is None
        if record.status is Status.RUNNING:
            record, ttl = record._replace(attempt=record.id), ttl or self.leases.seconds
        ending: Ending = {**record.ending, "charged": True} if charges else record.ending
        record = record._replace(ending=record.storable(ending))
        full = record.status is Status.HELD and self._is_full(record.gate)
        with self.database.writing(lock=twin or record.undoes) as connection:
            if (twin or record.undoes) and (found := find_twin(connection, record, twin, taken)):
                return found
            if stops:
                refuse_if_paused(connection, record, stops)
            if full:
                raise LedgerError(
                    f"the gate {quote(record.gate)} already holds {HELD_CALLS:,} calls, which is the limit; "
                    "approve or reject some of those that `holdgate pending` lists"
                )
            write_record(connection, record, ttl)
            if charges:
                from holdgate.ledger._counters import write_charges

                write_charges(connection, record.id, charges)
        if is_kept_alive:
            self.leases.hold(record.id)
        return record if ttl is None else record._replace(deadline=record.created_at + ttl)

    def advance(self, *transitions: Transition, stops: Stops | None = None) -> list[Record] | None:
        """Take all of the steps, or none: None means that someone else changed one of the records first.

        Raises `Paused` if there is a pause that `stops` them.
        """
        ready = [self._ready(transition) for transition in transitions]
        records = []
        try:
            with self.database.writing() as connection:
                for transition in ready:
                    if stops:
                        refuse_if_paused(connection, transition.record, stops)
                    if (record := write_transition(connection, transition)) is None:
                        raise _Overtaken
                    if transition.step is Step.START:
                        self._refuse_second_start(record)
                    records.append(record)
        except _Overtaken:
            return None
        for transition, record in zip(transitions, records, strict=True):
            if record.status is Status.RUNNING:
                if transition.ttl is None:
                    self.leases.hold(record.id)
                self._starts[record.id] = record.version
                if len(self._starts) > _REMEMBERED_STARTS:
                    self._starts.popitem(last=False)
        return records

    def finish(self, transition: Transition) -> Record:
        """Record how an attempt ended, and give up its lease. The effect is done, so this rides out an outage."""
        give_up = time.monotonic() + (0 if self.database.is_sqlite else max(self.leases.seconds, 30))
        try:
            while True:
                try:
                    return self._finish(transition)
                except LedgerError:
                    if time.monotonic() > give_up:
                        raise
                    time.sleep(0.2)
        finally:
            self.leases.release(transition.record.id)

    def held(self, gate: str) -> int:
        """How many calls a gate holds."""
        self.sweep()
        query = f"SELECT count(*) FROM holdgate_calls WHERE gate = :gate AND status = '{Status.HELD}'"
        return int(self.database.value(query, gate=gate))

    def rename_gate(self, old: str, new: str, project: str) -> None:
        """Give a gate's calls to another name and project. Their events stay as written, and one more says so."""
        with self.database.writing() as connection:
            update = "UPDATE holdgate_calls SET gate = :new, project = :project WHERE gate = :old"
            connection.run("UPDATE holdgate_pauses SET gate = :new WHERE gate = :old", old=old, new=new)
            if calls := connection.run(update, old=old, new=new, project=connection.json(project)):
                append_note(connection, "gate_renamed", None, {"from": old, "calls": calls}, gate=new)

    def remind(self, gate: str | None, seconds: float) -> None:
        """Note in the trail, once each, the held calls of a gate, or of every gate, that are older than `seconds`."""
        of_gate = "" if gate is None else "AND gate = :gate"
        due = f"""
            {SELECT_CALLS} WHERE status = '{Status.HELD}' AND undoes IS NULL AND created_at < :before {of_gate}
            AND NOT EXISTS (
                SELECT 1 FROM holdgate_events
                WHERE run_id = calls.run_id AND record_id = calls.id AND event = '{REMINDED}'
            ) ORDER BY seq LIMIT {PAGE}
        """
        before = time.time() - seconds
        self.sweep()
        while self.database.rows(due, gate=gate, before=before):
            with self.database.writing(lock=REMINDED) as connection:
                for row in connection.rows(due, gate=gate, before=before):
                    now = record_of(row)._replace(updated_at=time.time(), ending={})
                    append_event(connection, now, REMINDED, None, with_request=False)

    def _ready(self, transition: Transition) -> Transition:
        ttl = self.leases.seconds if transition.step is Step.START and transition.ttl is None else transition.ttl
        return transition._replace(ttl=ttl, ending=transition.ending and transition.record.storable(transition.ending))

    def _refuse_second_start(self, record: Record) -> None:
        """A backup that is restored in place keeps the file's identity, so only this process's memory tells."""
        if record.version <= self._starts.get(record.id, 0):
            raise LedgerError(
                f"{record.id} has already run, and the ledger was since put back to an older copy; "
                "reject it, and any other call in that copy that has run"
            )

    def _is_full(self, gate: str) -> bool:
        """Counts only when enough records were added since the last count, by anyone, to have filled the gate."""
        newest = self.database.value("SELECT max(seq) FROM holdgate_calls") or 0
        held, newest_then = self._counted.get(gate, (HELD_CALLS, 0))
        if 0 <= newest - newest_then < HELD_CALLS - held:
            return False
        self._counted[gate] = (held := self.held(gate)), newest
        return held >= HELD_CALLS

    def _finish(self, transition: Transition) -> Record:
        attempt = transition.record.attempt
        while (changed := self.advance(transition)) is None:
            # The lease lapsed meanwhile. This attempt still knows best, unless a person has settled the matter.
            record = self.get(transition.record.id) or transition.record._replace(attempt=None)
            if record.attempt != attempt or (record.status, transition.step) not in NEXT:
                late = record._replace(ending=transition.ending or {})
                with self.database.writing() as connection:
                    append_event(connection, late, f"late_{transition.step}", transition.by, with_request=False)
                return record
            transition = transition._replace(record=record)
        return changed[0]
