"""The first format of the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_APPEND_ONLY = {
    "sqlite": [
        "CREATE TRIGGER holdgate_events_append_only BEFORE UPDATE ON holdgate_events"
        " BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"
    ],
    "postgresql": [
        "CREATE OR REPLACE FUNCTION holdgate_append_only() RETURNS trigger LANGUAGE plpgsql"
        " AS $$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$",
        "CREATE TRIGGER holdgate_events_append_only BEFORE UPDATE ON holdgate_events"
        " FOR EACH STATEMENT EXECUTE FUNCTION holdgate_append_only()",
    ],
}


def _texts(names: str, *, nullable: bool) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "holdgate_calls",
        sa.Column("seq", _SERIAL, primary_key=True),
        *_texts("id run_id gate tool status", nullable=False),
        *_texts("thread decided_by attempt follows undoes fingerprint", nullable=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("proposal", sa.Boolean, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("deadline", sa.Double),
        *_texts("request ending", nullable=False),
    )
    op.create_index("holdgate_calls_id", "holdgate_calls", ["id"], unique=True)
    op.create_index("holdgate_calls_run", "holdgate_calls", ["run_id"])
    op.create_index("holdgate_calls_status", "holdgate_calls", ["status", "seq"])
    op.create_index("holdgate_calls_gate", "holdgate_calls", ["gate", "status", "seq"])
    for column in ("deadline", "fingerprint", "undoes"):
        present = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"holdgate_calls_{column}",
            "holdgate_calls",
            [column],
            unique=column == "undoes",
            sqlite_where=present,
            postgresql_where=present,
        )
    op.create_table(
        "holdgate_kept",
        sa.Column("record_id", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "holdgate_keys",
        sa.Column("digest", sa.Text, primary_key=True),
        *_texts("run_id program", nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("deadline", sa.Double),
    )
    op.create_table(
        "holdgate_memory",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
    )
    op.create_table(
        "holdgate_events",
        sa.Column("seq", _SERIAL, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        *_texts("record_id run_id gate thread tool status actor", nullable=True),
        *_texts("event detail", nullable=False),
    )
    op.create_index("holdgate_events_run", "holdgate_events", ["run_id"])
    for statement in _APPEND_ONLY[op.get_bind().dialect.name]:
        op.execute(statement)
