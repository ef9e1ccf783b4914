"""The third format of the ledger: a record names its door, its project and its changes."""

import json
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import sqlalchemy as sa
from alembic import op

from holdgate.core._ids import is_id
from holdgate.ledger._records import Record
from holdgate.ledger._words import words_of

revision = "0003"
down_revision = "0002"

_BATCH = 200


def upgrade() -> None:
    op.add_column("holdgate_calls", sa.Column("door", sa.Text, nullable=False, server_default="gate"))
    op.add_column("holdgate_calls", sa.Column("project", sa.Text))
    op.add_column("holdgate_calls", sa.Column("changes_id", sa.Text))
    _fill_calls()
    _sparse_index("project", "seq")
    _sparse_index("changes_id")


def _new_values(record: Record, project_of: Callable[[str], str]) -> dict[str, Any]:
    """The columns that are set in an old call's row."""
    door, request = _door(record), record.request
    if door in ("hook", "rehearse"):
        project = record.gate.partition(":")[2]
    else:
        folder = (request.get("folders") or [request.get("cwd", "")])[0]
        project = folder and project_of(folder)
    return {"door": door, "project": project or None, "changes_id": _changes_id(record), "words": words_of(record)}


def _door(record: Record) -> str:
    prefix, colon, _ = record.gate.partition(":")
    if record.request.get("in_agent"):
        return "agent"
    return prefix if colon and prefix in ("hook", "gateway", "rehearse") else "gate"


def _project_of(folder: str) -> str:
    """The nearest folder with a holdgate.toml or a git work tree, or else the folder itself."""
    folder = above = os.path.realpath(folder)
    while not any(os.path.lexists(os.path.join(above, name)) for name in ("holdgate.toml", ".git")):
        above, child = os.path.split(above)
        if not child:
            return folder
    return above


def _changes_id(record: Record) -> str | None:
    """Finds the id of the changes that a call made, or else of those that it was about to make."""
    ending, request = record.ending, record.request
    if record.status == "failed" and ending.get("audit", {}).get("undoable") is False:
        return None
    # The store has nothing yet of an edit, or of a call that changed no file. `runtime/run/_old_changes.py` adds that.
    observed = ending.get("observed")
    is_edit = record.tool in ("Edit", "Write") and isinstance(observed, dict) and observed.keys() == {"path", "sha256"}
    if is_edit and record.status == "applied" and not record.undoes:
        return record.id
    places = [ending.get("reading", {}).get("after"), ending.get("before")]
    if record.attempt is None:
        places.append(request.get("reading", {}).get("after"))
    for place in places:
        if isinstance(place, dict) and "changes" in place:
            id = place["changes"]
            if is_id(id):
                return str(id)
            if id is None and place.keys() >= {"note", "missed"}:
                return record.id if record.status in ("applied", "failed") else None
    return None


def _fill_calls() -> None:
    connection, project_of, after = op.get_bind(), cache(_project_of), -1
    page = sa.text(f"SELECT * FROM holdgate_calls WHERE seq > :after ORDER BY seq LIMIT {_BATCH}")
    while rows := connection.execute(page, {"after": after}).mappings().all():
        values = [_new_values(_record(row), project_of) for row in rows]
        sets = ", ".join(f"{name} = :{name}" for name in values[0])
        update = sa.text(f"UPDATE holdgate_calls SET {sets} WHERE seq = :seq")
        connection.execute(update, [{**new, "seq": row["seq"]} for new, row in zip(values, rows, strict=True)])
        after = rows[-1]["seq"]


def _record(row: sa.RowMapping) -> Record:
    fields = {name: row[name] for name in Record._fields if name in row}
    return Record(**{**fields, **{name: json.loads(row[name] or "null") for name in ("request", "ending", "needs")}})


def _sparse_index(column: str, *more: str) -> None:
    present = sa.text(f"{column} IS NOT NULL")
    name = f"holdgate_calls_{column}"
    op.create_index(name, "holdgate_calls", [column, *more], sqlite_where=present, postgresql_where=present)
