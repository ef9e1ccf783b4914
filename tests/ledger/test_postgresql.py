"""Servers as people really run them: with lazy commits, behind a pooler, and with a frozen client."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from holdgate import Gate
from holdgate.ledger.database._database import Database
from tests.desk import desk_tools, email, set_due, statuses
from tests.postgres import Postgres
from tests.support import ROOT, eventually

FREEZES = """
import os, signal, sys
sys.path.append(sys.argv[4])
from holdgate.ledger.database._postgresql import PostgresqlConnection
from holdgate import Gate
from tests.desk import Desk, desk_tools
gate = Gate(desk_tools(), state=Desk(), ledger=sys.argv[1], name="desk", lease=float(sys.argv[3]))
gate.pending()
commits = []

def freeze(connection, sql, values, execute=PostgresqlConnection.execute):
    if sql == "COMMIT":
        commits.append(connection)
        if len(commits) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGSTOP)
    return execute(connection, sql, values)

PostgresqlConnection.execute = freeze
gate.run_approved()
"""


@pytest.fixture
def ledger(postgres):
    return postgres.new_ledger()


@pytest.fixture
def freeze(ledger, tmp_path):
    """Starts a worker that stops just before its nth commit, and gives a pool for what must not wait for it."""
    workers = []

    def freeze(commit, lease):
        command = [sys.executable, "-c", FREEZES, ledger, str(commit), str(lease), ROOT]
        workers.append(subprocess.Popen(command, cwd=tmp_path))
        assert os.WIFSTOPPED(os.waitpid(workers[0].pid, os.WUNTRACED)[1])
        return lambda work: pool.submit(work).result(timeout=20)

    with ThreadPoolExecutor() as pool:
        yield freeze
        for worker in workers:
            worker.send_signal(signal.SIGKILL)
            worker.wait()


def approved(gate, *recipients):
    return [gate.approvals.approve(held.proposal_id).id for held in gate.run(list(map(email, recipients))).held]


def test_a_crash_of_a_server_with_lazy_commits_runs_nothing_twice(postgres, desk):
    lazy = Postgres(synchronous_commit="off")
    with lazy, Gate(desk_tools(), state=desk, ledger=lazy.url) as gate:
        approved(gate, "a")
        lazy.execute("CHECKPOINT")
        # Whatever is left to the server's log writer is lost in the crash.
        with Database(lazy.url).reading() as connection:
            writer = connection.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        os.kill(writer, signal.SIGSTOP)
        gate.run_approved()

        os.kill(writer, signal.SIGKILL)
        lazy.crash()
        lazy.start()
        gate.run_approved()

    assert desk.writes == [("send_email", "a")]


@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_made_durable_for_one_transaction_and_never_weaker(given, used, ledger):
    database = Database(f"{ledger}%20-csynchronous_commit%3D{given}")

    with database.writing() as connection:
        assert connection.value("SHOW synchronous_commit") == used
    with database.reading() as connection:
        assert connection.value("SHOW synchronous_commit") == given


def test_a_worker_frozen_while_it_claims_a_call_holds_up_no_other(make_gate, desk, freeze):
    gate = make_gate(name="desk")
    approved(gate, "claimed", "other")
    promptly = freeze(commit=1, lease=60)

    promptly(gate.run_approved)

    assert desk.writes == [("send_email", "other")]


def test_an_approver_runs_the_call_though_a_losing_decision_has_its_row_locked(gate, desk, ledger):
    [id], database = approved(gate, "a"), Database(ledger)

    def is_blocked():
        with database.reading() as connection:
            return connection.value("SELECT count(*) FROM pg_locks WHERE NOT granted")

    with ThreadPoolExecutor() as pool, database.writing() as connection:
        connection.run("SELECT id FROM holdgate_calls FOR UPDATE")
        running = pool.submit(gate.wait_for, id, 0)
        eventually(lambda: running.done() or is_blocked())
    database.close()

    assert (running.result().status, desk.writes) == ("applied", [("send_email", "a")])


def test_the_call_of_a_worker_frozen_while_it_records_goes_in_doubt(make_gate, desk, freeze):
    gate = make_gate(name="desk")
    frozen, _ = approved(gate, "frozen", "other")
    promptly = freeze(commit=2, lease=1)

    def in_doubt():
        assert gate.pending() == []
        gate.run_approved()
        return [event.record_id for event in gate.approvals.log() if event.event == "in_doubt"]

    assert eventually(lambda: promptly(in_doubt), seconds=20) == [frozen]
    assert desk.writes == [("send_email", "other")]


def test_readers_pass_over_an_overdue_call_that_is_locked(make_gate, ledger):
    gate = make_gate()
    id = gate.run([email()]).held[0].proposal_id
    database = Database(ledger)
    with database.writing() as connection:
        connection.run("UPDATE holdgate_calls SET deadline = 1")

    with database.writing() as connection:
        connection.run("SELECT * FROM holdgate_calls FOR UPDATE")
        assert [proposal.id for proposal in gate.pending()] == [id]
        assert gate.approvals.proposal(id).status == "held"

    assert gate.approvals.proposal(id).status == "expired"


def test_everything_works_behind_pgbouncer_in_transaction_mode(postgres, desk):
    def work(name):
        with Gate(desk_tools(), state=desk, ledger=url, name=name) as gate:
            outcome = gate.run([email(f"{name}{number}") for number in range(8)], thread="chat", key="once")
            assert statuses(outcome.results) == ["held"] * 8
            assert statuses(gate.approve_run(outcome.id)) == ["applied"] * 8

    with postgres.pgbouncer() as url:
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, "abc"))
        assert sorted(desk.writes) == [("send_email", f"{name}{number}") for name in "abc" for number in range(8)]
        with Gate(desk_tools(), state=desk, ledger=url) as gate:
            assert statuses(gate.undo(gate.run([set_due("t-1", "2027-01-01")]).id)) == ["applied"]
            assert gate.approvals.prune(datetime(2999, 1, 1, tzinfo=UTC)) == 26


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_a_url_may_have_an_unescaped_password_and_options(scheme, postgres):
    place = postgres.new_database("UTF8").partition("://")[2].replace("holdgate@", "holdgate:a/b%z#?@")
    database = Database(f"{scheme}://{place}{'&' if '?' in place.partition('@')[2] else '?'}options=-cwork_mem=7MB")

    with database.reading() as connection:
        assert (connection.driver.info.password, connection.value("SHOW work_mem")) == ("a/b%z#?", "7MB")


def test_many_threads_share_fifteen_connections_and_outlive_their_loss(ledger, postgres):
    database = Database(ledger)

    with ThreadPoolExecutor(40) as pool:
        used = set(pool.map(database.value, ["SELECT pg_backend_pid(), pg_sleep(0.1)"] * 40))
    postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM unnest(ARRAY{list(used)}) AS pid")

    assert 1 < len(used) <= 15
    assert database.value("SELECT pg_backend_pid()") not in used


def test_a_database_that_is_not_in_utf8_holds_any_text(postgres, desk):
    with Gate(desk_tools(), state=desk, ledger=postgres.new_database("LATIN1")) as gate:
        gate.approve(gate.run([email("Женя")]).held[0].proposal_id)

    assert desk.writes == [("send_email", "Женя")]


def test_a_sweep_does_not_read_again_the_deadlines_of_calls_that_have_ended(ledger):
    def entries_left():
        with database.writing() as connection:
            connection.run("SET LOCAL enable_indexscan = off")
            connection.run("SET LOCAL enable_seqscan = off")
            explain = "EXPLAIN (ANALYZE, FORMAT JSON) SELECT id FROM holdgate_calls WHERE deadline < 10000"
            return connection.value(explain)[0]["Plan"]["Plans"][0]["Actual Rows"]

    with Gate(desk_tools(), ledger=ledger) as gate:
        gate.run([email()])
        database, copied = Database(ledger), "run_id, gate, tool, position, proposal, version, request, ending"
        for statement in (
            "ALTER TABLE holdgate_calls SET (autovacuum_enabled = false)",
            f"""INSERT INTO holdgate_calls (id, status, created_at, updated_at, deadline, {copied})
            SELECT n, 'running', n, n, n, {copied} FROM holdgate_calls, generate_series(1, 5000) AS n""",
            "UPDATE holdgate_calls SET status = 'applied', deadline = NULL WHERE status = 'running'",
        ):
            with database.writing() as connection:
                connection.run(statement)

        eventually(lambda: len(gate.pending()) == 1 and entries_left() == 0)
    database.close()
