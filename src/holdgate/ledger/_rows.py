"""What records and events are as rows, whichever library writes them."""

import json
import time
from typing import Any

from holdgate.core._ids import new_id
from holdgate.core._result import Status
from holdgate.ledger._lifecycle import NEXT, UNFINISHED, Step
from holdgate.ledger._records import Record, Transition
from holdgate.ledger._words import words_of

FORMAT = "0003"
VERSION_TABLE = "holdgate_version"

SQLITE_NOW = "((julianday('now') - 2440587.5) * 86400.0)"
SQLITE_BUSY_SECONDS = 30
# On macOS a plain sync leaves a commit in the drive's cache. Other systems ignore `fullfsync`.
# The last pragma reads the file, which opens its log.
SQLITE_PRAGMAS = "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA schema_version"

DECIDING = frozenset({Step.APPROVE, Step.REJECT, Step.REDIRECT, Step.WITHDRAW})
_ENCODERS = {only: json.JSONEncoder(ensure_ascii=only, separators=(",", ":")) for only in (False, True)}


def json_text(value: Any, *, ascii_only: bool = False) -> str:
    """JSON as text, which keeps key order. NUL and lone surrogates, which databases refuse, stand as escapes."""
    return _ENCODERS[ascii_only].encode(value).encode(errors="backslashreplace").decode()


def record_row(record: Record) -> dict[str, Any]:
    """A new record's columns, without those that the database works out."""
    values = record._asdict()
    del values["seq"], values["deadline"]
    return {**values, "status": record.status.value, "door": record.door.value, "words": words_of(record)}


def first_event(record: Record) -> str:
    return Step.START if record.status is Status.RUNNING else record.status


def changed_fields(change: Transition) -> dict[str, Any]:
    """The fields of a record that a step sets."""
    old, step = change.record, change.step
    status = NEXT[old.status, step]
    values: dict[str, Any] = {"status": status, "version": old.version + 1, "updated_at": time.time()}
    values["ending"] = {**old.ending, **(change.ending or {})}
    if change.charges:
        values["ending"]["charged"] = True
    if change.needs is not None:
        values["needs"] = change.needs or None
    if change.changes_id is not None:
        values["changes_id"] = change.changes_id or None
    if status not in UNFINISHED and old.fingerprint:
        values["fingerprint"] = None
    if change.request is not None:
        values["request"] = change.request
    if step in DECIDING:
        values |= {"decided_by": change.by, "follows": change.follows}
    if step is Step.RETURN:
        values |= {"decided_by": None, "follows": None}
    if step is Step.START:
        values["attempt"] = new_id()
    return values


def event_row(record: Record, event: str, by: str | None, *, with_request: bool) -> dict[str, Any]:
    return {
        "at": record.updated_at,
        "event": f"undo_{event}" if record.undoes else str(event),
        "record_id": record.id,
        "run_id": record.run_id,
        "gate": record.gate,
        "thread": record.thread,
        "tool": record.tool,
        "status": record.status.value,
        "actor": by,
        "detail": record.trail(with_request=with_request),
    }
