"""Large texts, large ledgers and the stated limits. Work is counted, never timed."""

import random

import pytest

from holdgate import Tier, ToolSet
from holdgate.core._result import Status
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._pruning import prune
from holdgate.ledger._records import Record
from holdgate.ledger._writing import column_values
from holdgate.ledger.database._connection import Connection
from tests.desk import email, statuses


def record(id, run="run", status=Status.HELD, thread=None, **request):
    return Record(id, run, 0, "desk", thread, "send", status, True, {"args": {}, **request}, {}, 1.0, 1.0)


def filled(url, records):
    ledger = Ledger(url, 60)
    rows = [{name: value for name, value in each._asdict().items() if name != "seq"} for each in records]
    with ledger.database.writing() as connection:
        for row in rows:
            connection.insert("holdgate_calls", column_values(connection, row))
    return ledger


def rows_in(ledger, table):
    return ledger.database.value(f"SELECT count(*) FROM holdgate_{table}")


def spy_on(monkeypatch, method):
    """Collects each statement that goes through a method of `Connection`, with what it returned."""
    seen, real = [], getattr(Connection, method)

    def spy(connection, sql, /, **values):
        seen.append((sql, real(connection, sql, **values)))
        return seen[-1][1]

    monkeypatch.setattr(Connection, method, spy)
    return seen


def steps(ledger, work):
    """How many steps SQLite's virtual machine takes for a ledger in memory, in tens."""
    ticks = []
    with ledger.database.reading() as connection:
        connection.driver.set_progress_handler(lambda: ticks.append(1), 10)
    work()
    assert ticks
    return len(ticks)


def test_prune_is_linear_in_a_runs_length():
    def work(length):
        ledger = filled("sqlite://", [record(str(n), status=Status.APPLIED) for n in range(length)])
        return steps(ledger, lambda: prune(ledger.database, 2, None))

    assert work(1000) < 12 * work(100)


def test_prune_deletes_whole_runs_in_short_transactions_and_spares_live_ones(ledger, monkeypatch):
    done = [record(str(n), f"run{n // 2}", Status.APPLIED) for n in range(1200)]
    live = [record("held", "run7"), record("pointer", "run8", Status.SKIPPED)._replace(follows="held")]
    store = filled(ledger, done + live)
    for id, run in (("gone", "run1"), ("stays", "run7")):
        store.add(record(id, run, Status.APPLIED))
        with store.database.writing() as connection:
            connection.insert("holdgate_kept", {"record_id": id, "content": b"old"})
    statements = spy_on(monkeypatch, "run")

    assert prune(store.database, 2, "me") == 1197

    assert max(count for sql, count in statements if sql.startswith("DELETE FROM holdgate_calls")) < 510
    assert {found.id for found in store.find()} == {"14", "15", "16", "17", "held", "pointer", "stays"}
    assert (rows_in(store, "kept"), rows_in(store, "events")) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"thread": "mine"}, {"thread": "mine", "gate": "desk"}, {"run_id": "mine"}])
def test_finding_a_threads_or_a_runs_held_calls_does_not_grow_with_the_ledger(where):
    def work(size):
        others = [record(str(n), thread=f"other{n}") for n in range(size)]
        ledger, found = filled("sqlite://", [*others, record("it", "mine", thread="mine")]), []
        count = steps(ledger, lambda: found.extend(ledger.find(statuses=[Status.HELD], **where)))
        assert [each.id for each in found] == ["it"]
        return count

    assert work(2000) <= work(10) + 2


def test_finding_a_projects_held_calls_does_not_grow_with_its_history():
    def work(size):
        ended = [record(str(n), status=Status.APPLIED) for n in range(size)]
        ledger = filled("sqlite://", [each._replace(project="/shop") for each in (*ended, record("it"))])
        return steps(ledger, lambda: ledger.find(statuses=[Status.HELD], project="/shop"))

    assert work(500) <= work(10) + 2


def test_a_thread_may_have_a_name_too_long_for_an_index(gate):
    thread = random.Random(0).randbytes(5000).hex()

    id = gate.run([email()], thread=thread).held[0].proposal_id

    assert [proposal.id for proposal in gate.pending(thread=thread)] == [id]


def test_a_program_of_reused_calls_takes_a_few_queries(ledger, monkeypatch):
    ids = [str(n) for n in range(50)]
    pointers = [record(f"to{id}", "again", Status.SKIPPED, same_as=id)._replace(follows=id) for id in ids]
    store, queries = filled(ledger, [*map(record, ids), *pointers]), spy_on(monkeypatch, "rows")

    assert [found.id for found in store.program("again")] == ids

    assert 0 < len(queries) <= 3


def test_a_megabyte_of_cyrillic_takes_about_a_megabyte(make_gate, desk, ledger):
    text, gate = "ж" * 500_000, make_gate()

    id = gate.run([email(text)]).held[0].proposal_id

    with Ledger(ledger, 60).database.reading() as connection:
        query = "SELECT request || ending FROM holdgate_calls UNION ALL SELECT detail FROM holdgate_events"
        assert sum(len(row.encode()) for row in connection.column(query)) < 1_050_000
    assert next(gate.approvals.log()).detail["args"]["to"].startswith("[cut to the first 2,000 of 500,000 characters]")
    gate.approve(id)
    assert desk.writes == [("send_email", text)]


def test_odd_text_and_key_order_survive_in_records_and_events(ledger):
    args = {"z": "a\0b", "\udc80": "\\\ud800 \\u0041", "a": "😀\u2028ж" * 10_000}
    store = Ledger(ledger, 60)

    store.add(record("it", args=args))

    assert list(store.get("it").request["args"].items()) == list(args.items())
    assert list(next(store.trail.read()).detail["args"].items()) == list(args.items())


def test_a_full_gate_refuses_to_hold_more_until_there_is_room(make_gate, desk, monkeypatch):
    monkeypatch.setattr("holdgate.ledger._ledger.HELD_CALLS", 3)
    gate, other = make_gate(), make_gate()
    first = gate.run([email()], thread="chat").held[0].proposal_id
    other.run([email(), email()])

    [refused] = gate.run([email("more")]).results

    assert (refused.status, len(gate.pending()), desk.writes) == ("failed", 3, [])
    assert "already holds 3 calls" in refused.error
    assert gate.run([email()], thread="chat").held[0].proposal_id == first
    assert statuses(make_gate(name="another").run([email()]).results) == ["held"]
    other.reject(first)
    assert statuses(gate.run([email("more")]).results) == ["held"]


def test_holding_a_call_does_not_count_all_that_are_held():
    def work(size):
        ledger = filled("sqlite://", [record(str(n)) for n in range(size)])
        ledger.add(record("first"))
        return steps(ledger, lambda: ledger.add(record("second")))

    assert work(2000) <= work(10) + 5


def test_an_output_past_the_limit_is_returned_whole_and_stored_cut(make_gate, monkeypatch):
    monkeypatch.setattr("holdgate.ledger._records.OUTPUT_CHARACTERS", 100)
    tools, runs = ToolSet(), []

    @tools.tool(tier=Tier.IRREVERSIBLE)
    def export() -> str:
        """Export everything."""
        runs.append(1)
        return "x" * 101

    gate = make_gate(tools)
    result = gate.approve(gate.execute("export").proposal_id)

    assert (result.status, result.output, runs) == ("applied", "x" * 101, [1])
    stored = gate.approvals.proposal(result.proposal_id).output
    assert stored == "[cut to the first 100 of 101 characters] " + "x" * 100


def test_a_cut_never_leaves_half_a_secret(monkeypatch):
    monkeypatch.setattr("holdgate.ledger._records.OUTPUT_CHARACTERS", 10)
    call = record("it", args={"key": "hunter2hunter2"}, secrets=[["key"]])

    assert "hunter" not in call.storable({"output": "is hunter2hunter2 and more"})["output"]
