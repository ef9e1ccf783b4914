"""The guards' counters as they would have stood at a time in the past, for a replay."""

import sqlite3
from collections.abc import Iterable, Sequence
from fractions import Fraction

from holdgate.ledger._records import Charge

_TABLES = """
CREATE TABLE charges (counter TEXT, expires REAL, amount TEXT, refund_for TEXT);
CREATE INDEX by_counter ON charges (counter, expires);
CREATE INDEX by_call ON charges (refund_for) WHERE refund_for IS NOT NULL;
CREATE TABLE totals (counter TEXT PRIMARY KEY, total TEXT) WITHOUT ROWID;
"""


class PastCounters:
    """Answers guards as the ledger's `Counters` do, at the time `now`. They lie in a temporary file, not in memory."""

    now = 0.0

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(_TABLES)

    def close(self) -> None:
        self._file.close()

    def spent(self, counter: str) -> Fraction:
        self._remove("counter = ? AND expires <= ?", counter, self.now)
        return self._total(counter)

    def present(self, counters: Sequence[str]) -> set[str]:
        query = "SELECT 1 FROM charges WHERE counter = ? AND expires > ? LIMIT 1"
        return {counter for counter in counters if self._file.execute(query, (counter, self.now)).fetchall()}

    def seconds_until(self, counter: str, freed: Fraction) -> None:
        """Give no time, since nobody is there to wait."""

    def add(self, call_id: str, charges: Iterable[Charge]) -> None:
        for counter, charge in {charge.counter: charge for charge in charges}.items():
            expires = float("inf") if charge.seconds is None else self.now + charge.seconds
            row = counter, expires, str(charge.amount or 0), call_id if charge.refundable else None
            self._file.execute("INSERT INTO charges VALUES (?, ?, ?, ?)", row)
            self._change(counter, charge.amount or Fraction())

    def refund(self, call_id: str) -> None:
        self._remove("refund_for = ?", call_id)

    def _remove(self, which: str, *values: object) -> None:
        for counter, amount in self._file.execute(f"SELECT counter, amount FROM charges WHERE {which}", values):
            self._change(counter, -Fraction(amount))
        self._file.execute(f"DELETE FROM charges WHERE {which}", values)

    def _total(self, counter: str) -> Fraction:
        rows = self._file.execute("SELECT total FROM totals WHERE counter = ?", (counter,)).fetchall()
        return Fraction(rows[0][0] if rows else 0)

    def _change(self, counter: str, amount: Fraction) -> None:
        if amount:
            self._file.execute("REPLACE INTO totals VALUES (?, ?)", (counter, str(self._total(counter) + amount)))
