"""The counters that guards keep: exact sums over sliding windows, at a cost that does not grow with the history.

A counter's total is always the sum of its stored charges. Whoever changes either first locks the total's row, and then
deletes the charges that have expired. Several counters are locked in the order of their names.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from itertools import groupby
from typing import Any

from holdgate.core._json import digest
from holdgate.ledger._records import Charge, OverLimit
from holdgate.ledger.database._connection import NOW, Connection
from holdgate.ledger.database._database import Database

_FOR_EVER = 1e18
_BATCH = 500
_REFUNDED = ("counter", "expires", "amount", "prunable_since")

_LOCK = """
    INSERT INTO holdgate_totals VALUES (:counter, '0') ON CONFLICT (counter) DO UPDATE SET total = holdgate_totals.total
"""
# One statement, so that a reader without the lock sees the total and the charges of one moment.
_TOTAL_AND_EXPIRED = """
    SELECT total FROM holdgate_totals WHERE counter = :counter
    UNION ALL SELECT '-' || amount FROM holdgate_charges WHERE counter = :counter AND expires <= {now}
"""


class Counters:
    def __init__(self, database: Database) -> None:
        self._database = database

    def spent(self, counter: str) -> Fraction:
        return _sum(self._database.column(_TOTAL_AND_EXPIRED.format(now=NOW), counter=counter))

    def present(self, counters: Sequence[str]) -> set[str]:
        """Those of the counters that have a charge now."""
        query = f"SELECT DISTINCT counter FROM holdgate_charges WHERE counter IN :batch AND expires > {NOW}"
        return {counter for (counter,) in self._database.batched(query, counters)}

    def seconds_until(self, counter: str, freed: Fraction) -> float | None:
        """How long it takes until so much has expired. None if that never happens, or takes very many charges."""
        query = f"""
            SELECT amount, expires - {NOW} FROM holdgate_charges
            WHERE counter = :counter AND expires > {NOW} AND expires < :never ORDER BY expires LIMIT {10 * _BATCH}
        """
        for amount, seconds in self._database.rows(query, counter=counter, never=_FOR_EVER):
            if (freed := freed - Fraction(amount)) <= 0:
                return float(seconds)
        return None

    def add(self, call_id: str, added: Collection[Charge]) -> None:
        """Charge a call in a transaction of its own. Raises `OverLimit`, and then nothing is charged."""
        with self._database.writing() as connection:
            write_charges(connection, call_id, added)

    def refund(self, call_id: str) -> None:
        with self._database.writing(lock=call_id) as connection:
            write_refund(connection, call_id)

    def charge_again(self, call_id: str, refunded: Iterable[Sequence[Any]]) -> None:
        with self._database.writing(lock=call_id) as connection:
            write_again(connection, call_id, refunded)

    def refundable(self, call_id: str) -> list[list[Any]]:
        """The charges that a call's refund would take back, as JSON for `write_again`."""
        query = f"SELECT {', '.join(_REFUNDED)} FROM holdgate_charges WHERE refund_for = :id ORDER BY counter"
        return [list(row) for row in self._database.rows(query, id=call_id)]

    def prune(self, before: float) -> None:
        """Delete what has expired, and what is old and may be forgotten. No open window loses a charge."""
        unwanted = f"""
            SELECT seq, counter, amount FROM holdgate_charges
            WHERE expires <= {NOW} OR prunable_since < :before LIMIT {_BATCH}
        """
        while rows := self._database.rows(unwanted, before=before):
            with self._database.writing() as connection:
                for counter in sorted({counter for _, counter, amount in rows if amount is not None}):
                    _store(connection, counter, _locked_total(connection, counter, _now(connection)))
                without_sums = [seq for seq, _, amount in rows if amount is None]
                connection.run("DELETE FROM holdgate_charges WHERE seq IN :seqs", seqs=without_sums)


def write_charges(connection: Connection, call_id: str, added: Collection[Charge]) -> None:
    """Charge a call within the transaction that starts it. Guards that share a counter charge it once."""
    now = _now(connection)
    for counter, group in groupby(sorted(added, key=lambda charge: charge.counter), lambda charge: charge.counter):
        first, *_ = alike = list(group)
        if first.amount is not None:
            spent = _locked_total(connection, counter, now)
            for charge in alike:
                if charge.limit is not None and spent + first.amount > charge.limit:
                    raise OverLimit(charge, spent)
            _store(connection, counter, spent + first.amount)
        row = {
            "counter": counter,
            "expires": _FOR_EVER if first.seconds is None else now + first.seconds,
            "amount": None if first.amount is None else str(first.amount),
            "refund_for": call_id if first.refundable else first.forgotten_with and _mark_of(first.forgotten_with),
            "prunable_since": time.time() if first.prunable else None,
        }
        connection.insert("holdgate_charges", row)


def write_refund(connection: Connection, call_id: str) -> None:
    """Take back the refundable charges of a call that took no effect, or was undone."""
    own, now = "FROM holdgate_charges WHERE refund_for = :id", _now(connection)
    for counter in sorted(connection.column(f"SELECT DISTINCT counter {own} AND amount IS NOT NULL", id=call_id)):
        spent = _locked_total(connection, counter, now)
        amounts = connection.column(f"SELECT amount {own} AND counter || '' = :counter", id=call_id, counter=counter)
        _store(connection, counter, spent - _sum(amounts))
    connection.run(f"DELETE {own}", id=call_id)


def write_again(connection: Connection, call_id: str, refunded: Iterable[Sequence[Any]]) -> None:
    """Put back the charges of a call that is redone, to expire when they would have. No limit stops a redo."""
    now = _now(connection)
    for row in (dict(zip(_REFUNDED, each, strict=True)) for each in refunded):
        if row["amount"] is not None:
            _store(connection, row["counter"], _locked_total(connection, row["counter"], now) + Fraction(row["amount"]))
        connection.insert("holdgate_charges", {**row, "refund_for": call_id})


def erase_charges(connection: Connection, principal: str) -> None:
    """Delete the charges that are to be forgotten with a principal."""
    connection.run("DELETE FROM holdgate_charges WHERE refund_for = :mark", mark=_mark_of(principal))


def _mark_of(principal: str) -> str:
    """What stands in `refund_for` for a charge that goes with its principal, and not with a call. No id is like it."""
    return f"principal {digest(principal)}"


def _now(connection: Connection) -> float:
    return float(connection.value(f"SELECT {NOW}"))


def _locked_total(connection: Connection, counter: str, now: float) -> Fraction:
    """A counter's sum without its expired charges, which are deleted. The caller must store a total afterwards."""
    connection.run(_LOCK, counter=counter)
    parts = connection.column(_TOTAL_AND_EXPIRED.format(now=":now"), counter=counter, now=now)
    if len(parts) > 1:
        expired = "DELETE FROM holdgate_charges WHERE counter = :counter AND expires <= :now"
        connection.run(expired, counter=counter, now=now)
    return _sum(parts)


def _store(connection: Connection, counter: str, total: Fraction) -> None:
    statement = "UPDATE holdgate_totals SET total = :total" if total else "DELETE FROM holdgate_totals"
    connection.run(f"{statement} WHERE counter = :counter", counter=counter, total=str(total))


def _sum(amounts: Sequence[str]) -> Fraction:
    """Add amounts up exactly. Most are whole, and `int` reads and adds those many times as fast."""
    return Fraction(sum(Fraction(amount) if "/" in amount else int(amount) for amount in amounts))
