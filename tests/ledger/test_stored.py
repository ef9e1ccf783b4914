"""What a release wrote, every later release opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from holdgate import Gate, ToolCall
from holdgate.ledger._search import Audience, Search, Searcher
from holdgate.ledger.database._database import FORMAT, migrate
from holdgate.runtime.review._approvals import storage_of
from tests.desk import statuses
from tests.ledger.stored import Shop, stored_tools

DUMPS = sorted(Path(__file__).with_name("formats").glob("*.sql"))
FIRST = [ToolCall("set_price", {"cents": 250}), ToolCall("set_price", {"cents": 250}), ToolCall("send", {"to": "held"})]


@pytest.fixture
def shop():
    return Shop(cents=250)


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.stem)
def gate(request, shop, ledger):
    with closing(sqlite3.connect("ledger.db")) as db:
        db.executescript(request.param.read_text())
        if ledger.startswith("postgresql"):
            copy_to_postgresql(db, ledger, request.param.stem)
    with Gate(stored_tools(), state=shop, ledger=ledger, name="shop") as gate:
        yield gate


def copy_to_postgresql(db, url, format):
    """Build the tables of that format, and fill them with the dump's rows."""
    from holdgate.ledger.database._postgresql import PostgresqlConnection

    db.row_factory = sqlite3.Row
    with closing(PostgresqlConnection(url, 60)) as connection:
        migrate(connection, None, format)
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%version'"):
            for row in db.execute(f"SELECT * FROM {table} ORDER BY 1"):
                values = {key: bool(row[key]) if key == "proposal" else row[key] for key in dict(row) if key != "seq"}
                connection.insert(table, values)


def test_every_earlier_format_has_its_dump():
    assert [int(dump.stem) for dump in DUMPS] == list(range(1, int(FORMAT)))


def test_every_record_and_event_is_there(gate):
    records = [(record.status, *record.call.args.values()) for record in gate.approvals.proposals()]
    events = list(gate.approvals.log())

    assert records == [
        ("applied", 250),
        ("dropped", 250),
        ("held", "held"),
        ("denied", "press"),
        ("applied", "edited"),
        ("approved", "approved"),
        ("rejected", "rejected"),
        ("redirected", "redirected"),
        ("held", "••••••"),
        ("in_doubt", "crash"),
    ]
    assert len(events) == 21
    assert {event.by for event in events} == {"agent", "support", None}


def test_waiting_calls_run_once_with_their_stored_arguments(gate, shop):
    results = gate.run_approved() + [gate.approve(proposal.id) for proposal in gate.pending()] + gate.run_approved()

    assert statuses(results) == ["applied"] * 3
    assert shop.sent == ["approved", "held", "hunter2-é"]


def test_keys_grants_and_undo_records_still_count(gate, shop):
    repeat = gate.run(FIRST, thread="chat", key="first")

    assert statuses(repeat) == ["applied", "dropped", "held"]
    assert gate.run(FIRST[2:], thread="chat").held[0].proposal_id == repeat.held[0].proposal_id
    assert gate.execute("publish", thread="chat").status == "applied"
    assert statuses(gate.undo(repeat.id)) == ["rejected", "applied"]
    assert (shop.cents, shop.sent) == (300, [])


def test_a_search_finds_old_calls_but_not_their_secrets(gate):
    searcher = Searcher(storage_of(gate.approvals).ledger.database, Audience("ann", (), None))

    assert [searcher.count(Search(text=text)).total() for text in ("press", "hunter2")] == [1, 0]
