"""The third format of the ledger: a record names its door, project and changes, and an event its principal.

It also has pauses, and a trail from which nothing can be deleted by accident.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

from holdgate.config._project import project_of
from holdgate.core._ids import is_id
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.core.contracts._rewriting import undescribed
from holdgate.ledger._erasing import has_needless_secrets, overwrite, without_secrets
from holdgate.ledger._memory import FORMER_GATE_NAMES
from holdgate.ledger._records import Record
from holdgate.ledger._search_words import searchable, words_of
from holdgate.ledger.database._connection import IDENTITY, Connection, from_json

_COLUMNS = ["door TEXT NOT NULL DEFAULT 'gate'", "project TEXT", "changes_id TEXT", "time_left DOUBLE PRECISION"]
_INDEXES = [
    "CREATE INDEX holdgate_calls_project ON holdgate_calls (project, seq) WHERE project IS NOT NULL",
    "CREATE INDEX holdgate_calls_changes_id ON holdgate_calls (changes_id) WHERE changes_id IS NOT NULL",
]
_TABLES = """
CREATE TABLE holdgate_pauses (gate TEXT, tool TEXT, reason TEXT NOT NULL, actor TEXT, at DOUBLE PRECISION NOT NULL);
CREATE TABLE holdgate_home (home TEXT NOT NULL);
CREATE TABLE holdgate_altering (permit INTEGER NOT NULL);

ALTER TABLE holdgate_memory ADD COLUMN principal TEXT;
ALTER TABLE holdgate_events ADD COLUMN principal TEXT;
UPDATE holdgate_events SET principal = runs.principal
FROM (SELECT DISTINCT run_id, principal FROM holdgate_calls WHERE principal IS NOT NULL) AS runs
WHERE runs.run_id = holdgate_events.run_id;
CREATE INDEX holdgate_events_principal ON holdgate_events (principal, seq) WHERE principal IS NOT NULL
"""
# A ledger that has calls and a raised mark was migrated before, and then put back. An empty one may follow any other.
_HOME_IN_SQLITE = [
    "CREATE TABLE holdgate_mark (identity TEXT, count INTEGER, mtime TEXT, inode TEXT, ctime TEXT)",
    """INSERT INTO holdgate_mark
    SELECT '', iif(EXISTS (SELECT 1 FROM holdgate_calls), 0, :mark_count), :mark_mtime, :mark_inode, :mark_ctime""",
    "INSERT INTO holdgate_home VALUES ('')",
]
_HOME_IN_POSTGRESQL = [f"INSERT INTO holdgate_home VALUES ({IDENTITY})"]
_APPEND_ONLY_IN_SQLITE = [
    f"""CREATE TRIGGER holdgate_events_no_{change} BEFORE {change} ON holdgate_events
    WHEN NOT EXISTS (SELECT 1 FROM holdgate_altering)
    BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"""
    for change in ("update", "delete")
]
_APPEND_ONLY_IN_POSTGRESQL = [
    """CREATE OR REPLACE FUNCTION holdgate_append_only() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE permitted BOOLEAN;
    BEGIN
        EXECUTE format('SELECT EXISTS (SELECT 1 FROM %I.holdgate_altering)', TG_TABLE_SCHEMA) INTO permitted;
        IF NOT permitted THEN RAISE EXCEPTION 'the audit trail is append-only'; END IF;
        RETURN NULL;
    END $$""",
    """CREATE TRIGGER holdgate_events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON holdgate_events
    FOR EACH STATEMENT EXECUTE FUNCTION holdgate_append_only()""",
]
_OLD_FIELDS = (
    *("seq", "id", "run_id", "position", "gate", "thread", "tool", "status", "proposal", "request", "ending"),
    *("created_at", "updated_at", "decided_by", "attempt", "undoes", "principal", "fingerprint"),
)


def upgrade(connection: Connection) -> None:
    for column in _COLUMNS:
        connection.run(f"ALTER TABLE holdgate_calls ADD COLUMN {column}")
    _fill_calls(connection)
    for statement in _INDEXES:
        connection.run(statement)
    _note_gate_names(connection)
    connection.run("DROP TRIGGER holdgate_events_append_only" + ("" if connection.is_sqlite else " ON holdgate_events"))
    _fill_prompts(connection)
    append_only = _APPEND_ONLY_IN_SQLITE if connection.is_sqlite else _APPEND_ONLY_IN_POSTGRESQL
    home = _HOME_IN_SQLITE if connection.is_sqlite else _HOME_IN_POSTGRESQL
    for statement in (*_TABLES.split(";"), *append_only, *home):
        connection.run(statement)


def _fill_prompts(connection: Connection) -> None:
    connection.run("ALTER TABLE holdgate_events ADD COLUMN words TEXT")
    prompts = "SELECT seq, detail FROM holdgate_events WHERE event = 'prompted' AND seq > :past ORDER BY seq"
    for seq, detail in connection.paged(prompts, past=-1):
        words = searchable([from_json(detail).get("prompt")])
        connection.run("UPDATE holdgate_events SET words = :words WHERE seq = :seq", words=words, seq=seq)
    connection.run("CREATE INDEX holdgate_events_words ON holdgate_events (run_id) WHERE words IS NOT NULL")


def _note_gate_names(connection: Connection) -> None:
    """Remember the names in use, since a gate's default name now follows another rule.

    Where pruning has left only budgets, the list is empty, and still says that there was an earlier name.
    """
    query = "SELECT gate FROM holdgate_calls UNION SELECT gate FROM holdgate_events WHERE gate IS NOT NULL"
    if (names := connection.column(query)) or connection.value("SELECT 1 FROM holdgate_charges LIMIT 1"):
        value = connection.json(dict.fromkeys(sorted(names)))
        connection.insert("holdgate_memory", {"digest": FORMER_GATE_NAMES, "value": value, "updated_at": time.time()})


def _fill_calls(connection: Connection) -> None:
    query = f"SELECT {', '.join(_OLD_FIELDS)} FROM holdgate_calls WHERE seq > :past ORDER BY seq"
    cached_project_of = cache(project_of)
    for row in connection.paged(query, past=-1):
        old = dict(zip(_OLD_FIELDS, row, strict=True))
        record = Record(**old | {name: from_json(old[name]) for name in ("request", "ending")})
        new = {
            "door": _door(record),
            "project": connection.json(_project(record, cached_project_of)),
            "changes_id": _changes_id(record),
            "fingerprint": _fingerprint(record),
            "words": words_of(record),
        }
        sets = ", ".join(f"{name} = :{name}" for name in new)
        connection.run(f"UPDATE holdgate_calls SET {sets} WHERE seq = :seq", **new, seq=record.seq)
        if has_needless_secrets(record._replace(status=Status(record.status))):
            overwrite(connection, without_secrets(record))


def _fingerprint(record: Record) -> str | None:
    """An unfinished proposal's fingerprint, which no longer depends on its tool's descriptions."""
    request = record.request
    if record.fingerprint is None or "contract" not in request or request.get("schema_from") == "backend":
        return record.fingerprint
    whose = [record.gate, record.thread, *(["own state"] if request.get("own_state") else [])]
    if record.principal is not None:
        whose.append(f"for {request.get('principal', record.principal)}")
    terms = [digest([record.tool, undescribed(request.get("schema"))]), request["decision"]["tier"]]
    for folder in (None, request["cwd"]):
        if digest([*whose, request["contract"], request["args"], folder]) == record.fingerprint:
            return digest([*whose, terms, request["args"], folder])
    return record.fingerprint


def _project(record: Record, find_project: Callable[[str], str]) -> str | None:
    if _door(record) in ("hook", "rehearse"):
        return record.gate.partition(":")[2]
    if record.gate.startswith("/"):  # A default name, which was a folder.
        return find_project(record.gate)
    folder = (record.request.get("folders") or [record.request.get("cwd", "")])[0]
    return find_project(folder) if folder else None


def _door(record: Record) -> str:
    prefix, colon, _ = record.gate.partition(":")
    if dict(record.request).get("in_agent"):
        return "agent"
    return prefix if colon and prefix in ("hook", "gateway", "rehearse") else "gate"


def _changes_id(record: Record) -> str | None:
    """Finds the id of the changes that a call made, or else of those that it was about to make.

    Changes that had no id in the store get the record's own, and the store takes them in when they are first used.
    """
    ending, request = record.ending, record.request
    if record.undoes or (record.status == "failed" and ending.get("audit", {}).get("undoable") is False):
        return None
    places = [ending.get("reading", {}).get("after"), ending.get("before")]
    if record.attempt is None:
        places.append(request.get("reading", {}).get("after"))
    mark = next(filter(_is_mark, places), None)
    if mark is not None:
        return mark["changes"] or (record.id if record.status in ("applied", "failed") else None)
    observed = ending.get("observed")
    is_edit = record.tool in ("Edit", "Write") and record.status == "applied"
    return record.id if is_edit and isinstance(observed, dict) and observed.keys() == {"path", "sha256"} else None


def _is_mark(value: Any) -> bool:
    if not isinstance(value, dict) or "changes" not in value:
        return False
    return is_id(value["changes"]) or (value["changes"] is None and value.keys() >= {"note", "missed"})
