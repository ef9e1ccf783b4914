"""The second format of the ledger: principals, votes, search, and the counters of guards."""

from holdgate.ledger.database._connection import Connection

_CHANGES = """
-- An undo that failed can be tried again, so a call may have several.
DROP INDEX holdgate_calls_undoes;
CREATE INDEX holdgate_calls_undoes ON holdgate_calls (undoes) WHERE undoes IS NOT NULL;

-- PostgreSQL refuses a row whose index entry is too long, so a thread with a longer name is left out.
CREATE INDEX holdgate_calls_thread ON holdgate_calls (thread, status, seq) WHERE length(thread) <= 500;

ALTER TABLE holdgate_calls ADD COLUMN principal TEXT;
ALTER TABLE holdgate_calls ADD COLUMN needs TEXT;
ALTER TABLE holdgate_calls ADD COLUMN words TEXT;
CREATE INDEX holdgate_calls_needs ON holdgate_calls (needs, status) WHERE needs IS NOT NULL;
CREATE INDEX holdgate_calls_principal ON holdgate_calls (principal, status, seq) WHERE principal IS NOT NULL;
CREATE INDEX holdgate_calls_tool ON holdgate_calls (tool, status, seq);
CREATE INDEX holdgate_calls_created ON holdgate_calls (created_at, status);

-- Charges outlive the calls that made them, so that pruning resets no window.
CREATE TABLE holdgate_charges (
    seq {serial} NOT NULL PRIMARY KEY, counter TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,
    amount TEXT, refund_for TEXT, prunable_since DOUBLE PRECISION
);
CREATE INDEX holdgate_charges_counter ON holdgate_charges (counter, expires);
CREATE INDEX holdgate_charges_refund ON holdgate_charges (refund_for) WHERE refund_for IS NOT NULL;

CREATE TABLE holdgate_totals (counter TEXT NOT NULL PRIMARY KEY, total TEXT NOT NULL) {without_rowid}
"""


def upgrade(connection: Connection) -> None:
    for statement in _CHANGES.format_map(connection.dialect).split(";"):
        connection.run(statement)
