"""Pauses, which keep changes from starting.

Whoever starts a change reads the pauses in the same transaction, under a lock that `pause` waits for. So every start
is committed either before a pause or after it, and then knows of it.

While a pause keeps a held call from running, that call does not expire: its deadline is put aside as `time_left`.

A ledger also notes the identity of its database. In a restored copy that note is wrong, which counts as a
pause of the calls that were approved elsewhere, since they may have run there.
"""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import PauseError
from holdgate.core._result import Status
from holdgate.core._tiers import Tier
from holdgate.ledger._reading import SELECT_CALLS, record_of
from holdgate.ledger._records import Record, moment
from holdgate.ledger._trail import append_note
from holdgate.ledger.database._connection import IDENTITY, NOW, Connection, Row
from holdgate.ledger.database._database import Database

A_PAUSE = "a pause"
"""The source of a decision that a pause has made."""

_LOCK = "pauses"
_SET = "SELECT gate, tool, reason, actor, at, '' FROM holdgate_pauses"
_ALL = f"{_SET} UNION ALL SELECT NULL, NULL, '', NULL, NULL, {IDENTITY} FROM holdgate_home WHERE home <> {IDENTITY}"
_SAME = "coalesce(gate, '') = :gate AND coalesce(tool, '') = :tool"
_TIMED = "status = 'held' AND (deadline IS NOT NULL OR time_left IS NOT NULL)"
_STOP_CLOCK = f"time_left = deadline - {NOW}, deadline = NULL WHERE deadline >= {NOW}"
_START_CLOCK = f"deadline = {NOW} + time_left, time_left = NULL WHERE deadline IS NULL"


class Pause(NamedTuple):
    """A stop on changes: those of `gate` that the rule `tool` matches, where None stands for all."""

    gate: str | None
    tool: str | None
    reason: str
    by: str | None
    at: datetime | None
    restored_in: str = ""
    """If the ledger was restored, its present identity. Only approvals from before then are stopped."""

    @property
    def text(self) -> str:
        if self.restored_in:
            return (
                "The ledger was restored from a copy, so calls that it shows as held or approved may have run already. "
                "Reject those that have, and then run `holdgate resume`."
            )
        what = f"Calls of {self.tool}" if self.tool else "Changes"
        where = f" in the gate {self.gate}" if self.gate else ""
        return f"{what}{where} are paused by {self.by}{f': {self.reason}' if self.reason else ''}".rstrip(".") + "."

    def to_dict(self) -> dict[str, Any]:
        said = {"reason": self.reason, "by": self.by, "at": self.at and self.at.isoformat(), "text": self.text}
        return {"gate": self.gate, "tool": self.tool, **said, "restored": bool(self.restored_in)}


Stops = Callable[[Record, Pause], bool]
"""Says whether a pause stops a call."""


class Paused(PauseError):
    """A call was neither started nor held, because of `pause`. The model may be told the message."""

    def __init__(self, pause: Pause) -> None:
        super().__init__(f"{pause.text} The call has not run. Do not try another way, and tell the user.")
        self.pause = pause

    def decision(self, tier: Tier) -> Decision:
        return Decision(Verdict.DENY, tier, str(self), self.pause.tool, A_PAUSE, effect="deny")


class Pauses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def present(self, *, approved: bool = True) -> list[Pause]:
        """The pauses that may stop an approved call, which are all, or else a new one."""
        return _pauses(self._database.rows(_ALL if approved else _SET))

    def add(self, gate: str | None, tool: str | None, reason: str, by: str, stops: Stops) -> Pause:
        """Set a pause, in place of one of the same reach."""
        row = {"gate": gate, "tool": tool, "reason": reason, "actor": by, "at": (now := time.time())}
        with self._database.writing(lock=_LOCK) as connection:
            connection.run(f"DELETE FROM holdgate_pauses WHERE {_SAME}", gate=gate or "", tool=tool or "")
            connection.insert("holdgate_pauses", row)
            append_note(connection, "paused", by, _detail(tool, reason), gate=gate)
            _set_clocks(connection, stops)
        return Pause(gate, tool, reason, by, moment(now))

    def lift(self, gate: str | None, tool: str | None, by: str, stops: Stops) -> list[Pause]:
        """End the pauses that name this gate and this rule, where None stands for any. Returns them."""
        with self._database.writing(lock=_LOCK) as connection:
            present = _pauses(connection.rows(_ALL))
            lifted = [pause for pause in present if gate in (None, pause.gate) and tool in (None, pause.tool)]
            for pause in lifted:
                if pause.restored_in:
                    connection.run(f"UPDATE holdgate_home SET home = {IDENTITY}")
                    connection.outdate_copies()
                else:
                    reach = {"gate": pause.gate or "", "tool": pause.tool or ""}
                    connection.run(f"DELETE FROM holdgate_pauses WHERE {_SAME}", **reach)
                why = "the ledger was restored" if pause.restored_in else pause.reason
                append_note(connection, "resumed", by, _detail(pause.tool, why), gate=pause.gate)
            _set_clocks(connection, stops)
        return lifted

    def set_clocks(self, stops: Stops) -> None:
        """Follow an edit, which may have moved a held call into the reach of a pause's rule, or out of it."""
        if any(pause.tool for pause in self.present(approved=False)):
            with self._database.writing(lock=_LOCK) as connection:
                _set_clocks(connection, stops)


def refuse_if_paused(connection: Connection, record: Record, stops: Stops) -> None:
    """Raise `Paused` if a pause stops a new or an approved call. None is added until the caller's transaction ends."""
    for pause in _pauses(connection.rows_under(_LOCK, _ALL if record.status is Status.APPROVED else _SET)):
        if stops(record, pause):
            raise Paused(pause)


def _set_clocks(connection: Connection, stops: Stops) -> None:
    """Stop the clock of each held call that is paused now, and start the others'. Rows are locked in their order."""
    pauses = _pauses(connection.rows(_SET))
    for record in map(record_of, connection.paged(f"{SELECT_CALLS} WHERE {_TIMED} AND seq > :past ORDER BY seq")):
        if (is_paused := any(stops(record, pause) for pause in pauses)) == (record.deadline is not None):
            change = _STOP_CLOCK if is_paused else _START_CLOCK
            connection.run(f"UPDATE holdgate_calls SET {change} AND id = :id AND status = 'held'", id=record.id)


def _pauses(rows: list[Row]) -> list[Pause]:
    return [Pause(gate, tool, reason, by, at and moment(at), place) for gate, tool, reason, by, at, place in rows]


def _detail(tool: str | None, reason: str) -> dict[str, str]:
    return {key: value for key, value in (("rule", tool), ("reason", reason)) if value}
