"""The inbox's pages, as a browser asks for them, on a small ledger and on a large one."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial

from starlette.testclient import TestClient

from bench.harness import Row, race, timed
from bench.subjects import ARGS, function, tool_set
from holdgate import Gate, Tier, ToolCall
from holdgate.serve import inbox_app

TOKEN = "a-token-for-the-benchmark"
YESTERDAY = datetime.fromtimestamp(time.time() - 86_400, UTC).date()
PAGES = {
    "The inbox's first page": "/",
    "The inbox, filtered by tool": "/?tool=send",
    "The inbox, filtered by thread": "/?thread=chat-0",
    "The inbox, filtered by principal and tool": "/?principal=user-0&tool=send",
    "The inbox, searched for a word": "/?q=open",
    "History's first page": "/history",
    "History, filtered by tool and status": "/history?tool=send&status=applied",
    "History, filtered by date": f"/history?since={YESTERDAY}",
    "History, searched for a word": "/history?q=open",
}


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        clients = {count: stack.enter_context(_client(count)) for count in (1000, 100_000)}
        for work, path in PAGES.items():
            times = race({str(count): timed(partial(_get, http, path)) for count, http in clients.items()}, rounds=15)
            yield Row(f"{work}, at 100,000 calls", times["100000"], "at 1,000", times["1000"], 2)
        clients = {count: stack.enter_context(_client_of_one_run(count)) for count in (50, 300)}
        times = race({str(count): timed(partial(_get, http, "/", count)) for count, http in clients.items()}, rounds=15)
        yield Row("The inbox, with one run of 300 held calls", times["300"], "with one of 50", times["50"], 8)


def _get(http: TestClient, path: str, calls: int = 50) -> None:
    assert http.get(path).text.count("<article") == calls, path


def _client_of_one_run(count: int) -> TestClient:
    gate = Gate(tool_set(function("send"), tier=Tier.IRREVERSIBLE), ledger=f"inbox-run-{count}.db")
    gate.run([ToolCall("send", ARGS) for _ in range(count)])
    return _signed_in(gate)


def _client(count: int) -> TestClient:
    """Copy one real proposal. The copies come once a minute, and half of them are still held."""
    gate = Gate(tool_set(function("send"), tier=Tier.IRREVERSIBLE), ledger=f"inbox-{count}.db")
    gate.execute("send", ARGS)
    copied = "gate, position, proposal, version, updated_at, request, ending, words"
    with closing(sqlite3.connect(f"inbox-{count}.db")) as db, db:
        db.execute("PRAGMA synchronous=OFF")
        db.execute(
            f"""WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
            INSERT INTO holdgate_calls (id, run_id, status, tool, thread, principal, created_at, {copied})
            SELECT printf('%016x', n), printf('%016x', n), iif(n % 2, 'held', 'applied'), iif(n % 3, 'send', 'post'),
                   'chat-' || (n % 5), 'user-' || (n % 5), created_at - 60 * (:count - n), {copied}
            FROM numbers, (SELECT * FROM holdgate_calls LIMIT 1)""",
            {"count": count},
        )
    return _signed_in(gate)


def _signed_in(gate: Gate) -> TestClient:
    return TestClient(inbox_app(gate, tokens=TOKEN), "http://localhost", headers={"authorization": f"Bearer {TOKEN}"})
