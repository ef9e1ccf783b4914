"""Erasing values from the ledger, such as a call's secrets once nothing can need them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from holdgate.core._result import Status
from holdgate.core.contracts._secrets import masked
from holdgate.ledger._lifecycle import UNFINISHED
from holdgate.ledger._records import Ending, Record, Request
from holdgate.ledger._search_words import words_of
from holdgate.ledger.database._connection import Connection

_READINGS = ("reading", "before", "observed")
"""The value that a secret replaces is a secret too."""


def has_needless_secrets(record: Record) -> bool:
    """Whether a record has secret arguments that neither a run, a retry nor an undo can need."""
    may_be_undone = record.status is Status.APPLIED and record.request.get("undoable")
    return record.has_secrets and record.status not in UNFINISHED and not may_be_undone


def without_secrets(record: Record) -> Record:
    """The record with a mask in place of each secret argument, also where something else repeats one."""
    request: dict[str, Any] = {**record.request, "args": record.shown_args()}
    if "asked" in request:
        request["asked"] = masked(request["asked"], request.get("asked_secrets", ()))
    ending: dict[str, Any] = {**record.ending}
    if "edited" in request:
        request["edited"] = {"ask": record.scrub(request["edited"].get("ask"))}
    request["decision"] = _scrubbed(record, request.get("decision", {}), "reason", "part")
    request = _scrubbed(record, request, "ask") | {"suggested_rule": None}
    ending = _scrubbed(record, ending, "reason", "note", "output", "error", "why_held")
    if "audit" in ending:
        ending["audit"] = _scrubbed(record, ending["audit"], *(ending["audit"].keys() - {"tier", "undoable"}))
    for part in (request, ending):
        for key in _READINGS:
            part.pop(key, None)
    return record._replace(request=cast(Request, request), ending=cast(Ending, ending))


def overwrite(connection: Connection, record: Record) -> None:
    """Store what is left of a record that has ended."""
    update = "UPDATE holdgate_calls SET request = :request, ending = :ending, words = :words WHERE id = :id"
    request, ending = connection.json(record.request), connection.json(record.ending)
    connection.run(update, request=request, ending=ending, words=words_of(record), id=record.id)
    connection.has_erased = True


@contextmanager
def altering_the_trail(connection: Connection) -> Iterator[None]:
    """Let this transaction change and delete events. The row that permits it is never committed."""
    connection.run("INSERT INTO holdgate_altering VALUES (1)")
    yield
    connection.run("DELETE FROM holdgate_altering")


def _scrubbed(record: Record, values: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Mask the secrets under these keys alone, since a short secret could be part of one of holdgate's own words."""
    return values | {key: record.scrub(values[key]) for key in keys if key in values}
