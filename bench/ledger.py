"""Durable work, beside a bare SQLite commit with the same guarantees."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from bench.harness import Row, race, timed
from bench.subjects import ARGS, function, tool_set
from holdgate import Gate, Tier


def rows() -> Iterator[Row]:
    tools = tool_set(function("change"), tier=Tier.REVERSIBLE) | tool_set(function("send"), tier=Tier.IRREVERSIBLE)
    with closing(sqlite3.connect("bare.db")) as bare, Gate(tools) as gate:
        bare.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (line)")

        def commit() -> None:
            bare.execute("INSERT INTO log VALUES ('a line')")
            bare.commit()

        def change() -> None:
            assert gate.execute("change", ARGS).status == "applied"

        def send() -> None:
            assert gate.approve(str(gate.execute("send", ARGS).proposal_id)).status == "applied"

        times = race({"commit": timed(commit), "change": timed(change), "send": timed(send)}, turn=0.03)
    floor = ("a bare durable SQLite commit", times["commit"])
    yield Row("A reversible call with its durable record", times["change"], *floor, 6)
    yield Row("Hold, approve and run, all durable", times["send"], *floor, 16)

    gates = {count: _filled(Gate(tools, ledger=f"{count}.db"), f"{count}.db", count) for count in (1000, 1_000_000)}
    times = race({str(count): timed(partial(gate.pending, limit=50)) for count, gate in gates.items()})
    yield Row("The first 50 pending proposals, at 1,000,000 rows", times["1000000"], "at 1,000", times["1000"], 2)
    times = race({str(count): timed(partial(gate.pending, thread="chat")) for count, gate in gates.items()})
    yield Row("One thread's pending proposals, at 1,000,000 rows", times["1000000"], "at 1,000", times["1000"], 2)


def _filled(gate: Gate, path: str, count: int) -> Gate:
    """Copy one real proposal `count` times. Every tenth of the newer half is still held."""
    gate.execute("send", ARGS, thread="chat")
    copied = "gate, tool, position, proposal, version, created_at, updated_at, request, ending"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous=OFF")
        db.execute(
            f"""WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
            INSERT INTO holdgate_calls (id, run_id, status, {copied})
            SELECT printf('%016x', n), printf('%016x', n),
                   CASE WHEN n > :count / 2 AND n % 10 = 0 THEN 'held' ELSE 'applied' END, {copied}
            FROM numbers, (SELECT * FROM holdgate_calls LIMIT 1)""",
            {"count": count},
        )
    assert len(gate.pending(limit=50)) == 50
    return gate
