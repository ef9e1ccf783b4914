"""Writing one step of a record's lifecycle, with its event, and the steps that a passed deadline takes."""

from collections.abc import Sequence

import sqlalchemy as sa

from holdgate.core._result import Status
from holdgate.ledger._counters import write_charges, write_refund
from holdgate.ledger._database import Database
from holdgate.ledger._lifecycle import LAPSES, Step
from holdgate.ledger._prepared import Prepared
from holdgate.ledger._records import Record, Transition
from holdgate.ledger._rows import changed_fields, first_event, record_row
from holdgate.ledger._tables import Now, calls, kept
from holdgate.ledger._trail import append_event
from holdgate.ledger._words import words_of

_DEADLINE = Now() + sa.bindparam("ttl", type_=sa.Double)
_INSERT = Prepared(calls.insert().values(deadline=_DEADLINE).inline())
# The whole of "never twice": of all who read one version, exactly one changes the row.
_UPDATE = (
    calls.update()
    .where(calls.c.id == sa.bindparam("the_id"), calls.c.version == sa.bindparam("the_version"))
    .values(deadline=_DEADLINE)
)
# Whoever has the row locked may be frozen. Workers and readers have other things to do, so they leave it for later.
_same = calls.alias()
_UNLOCKED = sa.exists(sa.select(_same.c.id).where(_same.c.id == calls.c.id).with_for_update(skip_locked=True))
_CHANGE = Prepared(_UPDATE)
_TAKE_UP = Prepared(_UPDATE.where(_UNLOCKED))
_LAPSE = Prepared(_UPDATE.where(calls.c.deadline < Now(), _UNLOCKED))
_MAY_HAVE_RUN = (Status.RUNNING, Status.IN_DOUBT, Status.APPLIED)
_LAPSE_REASONS = {
    Step.EXPIRE: "nobody decided in time",
    Step.LOSE_TRACK: "it started, and its worker was lost; nobody knows whether it finished",
}


def write_record(connection: sa.Connection, record: Record, ttl: float | None, content: bytes | None) -> None:
    _INSERT.run(connection, {**record_row(record), "ttl": ttl})
    if content is not None:
        connection.execute(kept.insert(), {"record_id": record.id, "content": content})
    append_event(connection, record, first_event(record), record.request.get("by"), with_request=True)


def write_step(connection: sa.Connection, change: Transition) -> Record | None:
    """The record after the change, or None if someone else got to it first."""
    old, step = change.record, change.step
    values = changed_fields(change)
    deadline = None if change.ttl is None else values["updated_at"] + change.ttl
    record, status = old._replace(deadline=deadline, **values), values["status"]
    row = {**values, "status": status.value, "words": words_of(record), "ttl": change.ttl}
    if _statement(change).run(connection, {**row, "the_id": old.id, "the_version": old.version}) != 1:
        return None
    if change.kept is not None:
        connection.execute(kept.delete().where(kept.c.record_id == record.id))
        connection.execute(kept.insert(), {"record_id": record.id, "content": change.kept})
    if change.charges:
        write_charges(connection, record.id, change.charges)
    if record.undoes and status is Status.APPLIED:
        write_refund(connection, record.undoes)
    elif old.ending.get("charged") and old.status in _MAY_HAVE_RUN and status not in _MAY_HAVE_RUN:
        write_refund(connection, record.id)
    said = record._replace(ending=change.ending or {})
    append_event(connection, said, step, change.by, with_request=change.request is not None)
    return record


def lapse(database: Database, overdue: Sequence[Record]) -> None:
    """Expire these proposals and put these running calls in doubt, except those that someone else is changing."""
    with database.writing() as connection:
        for record in sorted(overdue, key=lambda record: record.seq):
            step = LAPSES[record.status]
            write_step(
                connection, Transition(record, step, ending={"reason": _LAPSE_REASONS[step]}, only_if_overdue=True)
            )


def _statement(change: Transition) -> Prepared:
    if change.only_if_overdue:
        return _LAPSE
    return _TAKE_UP if change.only_if_unlocked else _CHANGE
