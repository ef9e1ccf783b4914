"""The first format of the ledger: calls, their audit trail, run keys, and what threads remember."""

from holdgate.ledger.database._connection import Connection

_TABLES = """
CREATE TABLE holdgate_calls (
    seq {serial} NOT NULL PRIMARY KEY,
    id TEXT NOT NULL, run_id TEXT NOT NULL, gate TEXT NOT NULL, tool TEXT NOT NULL, status TEXT NOT NULL,
    thread TEXT, decided_by TEXT, attempt TEXT, follows TEXT, undoes TEXT, fingerprint TEXT,
    position INTEGER NOT NULL, proposal BOOLEAN NOT NULL, version INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL, deadline DOUBLE PRECISION,
    request TEXT NOT NULL, ending TEXT NOT NULL
);
CREATE UNIQUE INDEX holdgate_calls_id ON holdgate_calls (id);
CREATE INDEX holdgate_calls_run ON holdgate_calls (run_id);
CREATE INDEX holdgate_calls_status ON holdgate_calls (status, seq);
CREATE INDEX holdgate_calls_gate ON holdgate_calls (gate, status, seq);
CREATE INDEX holdgate_calls_deadline ON holdgate_calls (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX holdgate_calls_fingerprint ON holdgate_calls (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE UNIQUE INDEX holdgate_calls_undoes ON holdgate_calls (undoes) WHERE undoes IS NOT NULL;

CREATE TABLE holdgate_kept (record_id TEXT NOT NULL PRIMARY KEY, content {bytes} NOT NULL);

CREATE TABLE holdgate_keys (
    digest TEXT NOT NULL PRIMARY KEY, run_id TEXT NOT NULL, program TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL, deadline DOUBLE PRECISION
);

CREATE TABLE holdgate_memory (
    digest TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL, updated_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE holdgate_events (
    seq {serial} NOT NULL PRIMARY KEY, at DOUBLE PRECISION NOT NULL,
    record_id TEXT, run_id TEXT, gate TEXT, thread TEXT, tool TEXT, status TEXT, actor TEXT,
    event TEXT NOT NULL, detail TEXT NOT NULL
);
CREATE INDEX holdgate_events_run ON holdgate_events (run_id)
"""
_APPEND_ONLY_IN_SQLITE = [
    "CREATE TRIGGER holdgate_events_append_only BEFORE UPDATE ON holdgate_events"
    " BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"
]
_APPEND_ONLY_IN_POSTGRESQL = [
    "CREATE OR REPLACE FUNCTION holdgate_append_only() RETURNS trigger LANGUAGE plpgsql"
    " AS $$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$",
    "CREATE TRIGGER holdgate_events_append_only BEFORE UPDATE ON holdgate_events"
    " FOR EACH STATEMENT EXECUTE FUNCTION holdgate_append_only()",
]


def upgrade(connection: Connection) -> None:
    append_only = _APPEND_ONLY_IN_SQLITE if connection.is_sqlite else _APPEND_ONLY_IN_POSTGRESQL
    for statement in (*_TABLES.format_map(connection.dialect).split(";"), *append_only):
        connection.run(statement)
