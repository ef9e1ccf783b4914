"""Writing a new record, or one step of a record's lifecycle, together with its event and its charges."""

import time
from collections.abc import Sequence
from typing import Any

from holdgate.core._ids import new_id
from holdgate.core._result import Status
from holdgate.ledger._erasing import has_needless_secrets, overwrite, without_secrets
from holdgate.ledger._lifecycle import LAPSES, NEXT, UNFINISHED, Step
from holdgate.ledger._records import Door, Record, Transition
from holdgate.ledger._search_words import words_of
from holdgate.ledger._trail import append_event
from holdgate.ledger.database._connection import IDENTITY, NOW, Connection, Row, from_json
from holdgate.ledger.database._database import Database

FIELDS = ", ".join(f"calls.{name}" for name in Record._fields)
_JSON_FIELDS = ("request", "ending", "needs", "project")
_GIVEN = (*(name for name in Record._fields if name not in ("seq", "deadline")), "words")
_INSERT = f"INSERT INTO holdgate_calls ({', '.join(_GIVEN)}, deadline) VALUES (:{', :'.join(_GIVEN)}, {NOW} + :ttl)"
# Whoever has the row locked may be frozen. Workers and readers have other things to do, so they leave it for later.
_UNLOCKED = " AND EXISTS (SELECT 1 FROM holdgate_calls AS same WHERE same.id = :id FOR UPDATE SKIP LOCKED)"
_DECIDING = frozenset({Step.APPROVE, Step.REJECT, Step.REDIRECT, Step.WITHDRAW})
_COUNTED = (Status.RUNNING, Status.IN_DOUBT, Status.APPLIED)
_LAPSE_REASONS = {
    Step.EXPIRE: "nobody decided in time",
    Step.LOSE_TRACK: "it started, and its worker was lost; nobody knows whether it finished",
}


def column_values(connection: Connection, fields: dict[str, Any]) -> dict[str, Any]:
    """Some fields of a record as their columns hold them. The project is JSON, since a path may not be text."""
    values = dict(fields)
    for name in fields.keys() & _JSON_FIELDS:
        values[name] = connection.json(fields[name])
    for name in fields.keys() & {"status", "door"}:
        values[name] = str(fields[name])
    return values


def record_of(row: Row) -> Record:
    """Read a row that ends with a record's fields."""
    fields = dict(zip(Record._fields, row[-len(Record._fields) :], strict=True))
    for name in _JSON_FIELDS:
        fields[name] = from_json(fields[name])
    fields |= {"status": Status(fields["status"]), "door": Door(fields["door"]), "proposal": bool(fields["proposal"])}
    return Record._make(fields.values())


def write_record(connection: Connection, record: Record, ttl: float | None) -> None:
    row = column_values(connection, (without_secrets(record) if has_needless_secrets(record) else record)._asdict())
    connection.execute(_INSERT, row | {"words": words_of(record), "ttl": ttl})
    event = Step.START if record.status is Status.RUNNING else record.status
    append_event(connection, record, event, record.request.get("by"), with_request=True)


def write_transition(connection: Connection, transition: Transition) -> Record | None:
    """Take one step, and return the record after it, or None if someone else got to it first."""
    old, ttl, fields = transition.record, transition.ttl, _changed_fields(transition)
    if old.status is Status.APPROVED:
        connection.outdate_copies()
    if fields["status"] is Status.APPROVED:
        fields["ending"]["approved_in"] = connection.value(f"SELECT {IDENTITY}")
    is_vote, deadline = transition.step is Step.VOTE, None if ttl is None else fields["updated_at"] + ttl
    record = old._replace(deadline=old.deadline if is_vote else deadline, **fields)
    if has_needless_secrets(record):
        erased, connection.has_erased = without_secrets(record), True
        fields |= {"request": erased.request, "ending": erased.ending}
    sets = [f"{name} = :{name}" for name in (*fields, "words")] + ([] if is_vote else [f"deadline = {NOW} + :ttl"])
    # The whole of "never twice": of all who read one version, exactly one changes the row.
    update = f"UPDATE holdgate_calls SET {', '.join(sets)} WHERE id = :id AND version = :old_version"
    if transition.only_if_overdue:
        update += f" AND deadline < {NOW}"
    if (transition.only_if_overdue or transition.only_if_unlocked) and not connection.is_sqlite:
        update += _UNLOCKED
    more = {"words": words_of(record), "ttl": ttl, "id": old.id, "old_version": old.version}
    if connection.execute(update, column_values(connection, fields) | more).rowcount != 1:
        return None
    _settle_charges(connection, transition, record)
    if record.undoes and record.status is Status.APPLIED:
        _erase_secrets_of(connection, record.undoes)
    said = record._replace(ending=transition.ending or {})
    append_event(connection, said, transition.step, transition.by, with_request=transition.request is not None)
    return record


def lapse(database: Database, overdue: Sequence[Record]) -> None:
    """Expire these proposals and put these running calls in doubt, except those that someone else is changing."""
    with database.writing() as connection:
        for record in sorted(overdue, key=lambda record: record.seq):
            step = LAPSES[record.status]
            transition = Transition(record, step, ending={"reason": _LAPSE_REASONS[step]}, only_if_overdue=True)
            write_transition(connection, transition)


def _changed_fields(transition: Transition) -> dict[str, Any]:
    """The fields of a record that a step sets."""
    old, step = transition.record, transition.step
    status = NEXT[old.status, step]
    fields: dict[str, Any] = {"status": status, "version": old.version + 1, "updated_at": time.time()}
    fields["ending"] = {**old.ending, **(transition.ending or {})}
    if transition.charges:
        fields["ending"]["charged"] = True
    if transition.needs is not None:
        fields["needs"] = transition.needs or None
    if transition.changes_id is not None:
        fields["changes_id"] = transition.changes_id or None
    if status not in UNFINISHED and old.fingerprint:
        fields["fingerprint"] = None
    if transition.request is not None:
        fields["request"] = transition.request
    if step in _DECIDING:
        fields |= {"decided_by": transition.by, "follows": transition.follows}
        if old.status is Status.HELD:
            fields["ending"]["decided_at"] = fields["updated_at"]
    if step is Step.RETURN:
        fields |= {"decided_by": None, "follows": None}
    if step is Step.START:
        fields["attempt"] = new_id()
    return fields


def _erase_secrets_of(connection: Connection, undone: str) -> None:
    """Erase the secrets that a call has kept for its undo."""
    for row in connection.rows(f"SELECT {FIELDS} FROM holdgate_calls AS calls WHERE id = :id", id=undone):
        if (record := record_of(row)).has_secrets:
            overwrite(connection, without_secrets(record))


def _settle_charges(connection: Connection, transition: Transition, record: Record) -> None:
    """Charge a call that starts or is redone, and refund one that took no effect or was undone."""
    old, refunded = transition.record, None
    if transition.step is Step.REDO and old.undoes:
        from holdgate.ledger._counters import write_again

        write_again(connection, old.undoes, old.ending.get("refunded", ()))
    if record.undoes and record.status is Status.APPLIED:
        refunded = record.undoes
    elif old.ending.get("charged") and old.status in _COUNTED and record.status not in _COUNTED:
        refunded = record.id
    if transition.charges or refunded:
        from holdgate.ledger._counters import write_charges, write_refund

        if transition.charges:
            write_charges(connection, record.id, transition.charges)
        if refunded:
            write_refund(connection, refunded)
