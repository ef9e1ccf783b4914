"""The calls whose effect may still stand, in the order of their ends. The trail tells it: clocks step back."""

from collections.abc import Iterator

import sqlalchemy as sa

from holdgate.core._result import Status
from holdgate.ledger._database import Database
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._tables import calls, events

MAY_HAVE_RUN = (Status.APPLIED, Status.FAILED, Status.RUNNING, Status.IN_DOUBT)
_RUNNING = events.c.event.in_([Step.START.value, Step.SUCCEED.value, Step.FAIL.value])
_undo = calls.alias()
_STANDING = (
    sa.select(events.c.record_id, events.c.seq)
    .join(calls, calls.c.id == events.c.record_id)
    .where(
        _RUNNING,
        calls.c.status.concat("").in_([status.value for status in MAY_HAVE_RUN]),
        ~sa.exists().where(_undo.c.undoes == calls.c.id, _undo.c.status.concat("") == Status.APPLIED.value),
    )
    .order_by(events.c.seq.desc())
    .limit(200)
)


def ends_in(database: Database, run_id: str) -> dict[str, int]:
    """For each call of a run that started, the number of the event with which it ended, or else started."""
    query = sa.select(events.c.record_id, sa.func.max(events.c.seq)).where(events.c.run_id == run_id, _RUNNING)
    with database.reading() as connection:
        return {row[0]: row[1] for row in connection.execute(query.group_by(events.c.record_id))}


def standing_calls(database: Database, after: int = 0, *, files_only: bool) -> Iterator[tuple[str, int]]:
    """The id and end of every call that ended after an event, and was not undone. The latest comes first.

    Only those are given that have changes to files, or else, unless `files_only`, an undo by their tool.
    """
    wanted: sa.ColumnElement[bool] = calls.c.changes_id.is_not(None)
    if not files_only:
        wanted |= sa.type_coerce(calls.c.ending, sa.Text).contains('"undoable":true')
    query = page = _STANDING.where(events.c.seq > after, wanted)
    seen = set()
    while True:
        with database.reading() as connection:
            rows = connection.execute(page).all()
        if not rows:
            return
        for id, seq in rows:
            if id not in seen:
                seen.add(id)
                yield id, seq
        page = query.where(events.c.seq < rows[-1].seq)
