"""What the check for a pause adds to a change, and how `stats` and `replay` grow with the ledger."""

import json
import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from unittest import mock

from bench.harness import Row, Timer, race, timed
from bench.subjects import ARGS, function, tool_set
from holdgate import Gate, Tier
from holdgate.guards import Budget

SMALL, LARGE = 100_000, 1_000_000
SETTINGS = '[[guards]]\nkind = "budget"\ntools = "change"\nlimit = 1e12\namount = "args.ticket"\nper = "1d"\n'
WORK = {
    "stats": "sum(holds.held for holds in approvals.stats()) * 10",
    "replay": "approvals.replay('tried.toml').calls",
}
MEASURE = """
import json, resource, sys, time
from holdgate import Approvals
approvals = Approvals(sys.argv[1])
approvals.pauses()
started = time.process_time()
calls = {work}
print(json.dumps([calls, time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))
"""


def rows() -> Iterator[Row]:
    tools = tool_set(function("change"), tier=Tier.REVERSIBLE) | tool_set(function("send"), tier=Tier.IRREVERSIBLE)
    with Gate(tools) as gate:
        checked = timed(lambda: gate.execute("change", ARGS))
        times = race({"checked": checked, "unchecked": _without_the_check(checked)}, rounds=1001, turn=0)
    yield Row("A change, with its check for a pause", times["checked"], "without", times["unchecked"], 1.05)

    Path("tried.toml").write_text(SETTINGS)
    found = {}
    for count in (SMALL, LARGE):
        with Gate(tools, ledger="past.db", guards=[Budget("change", 1e12, amount="args.ticket", per="1d")]) as gate:
            gate.approve(gate.execute("send", ARGS))
            for _ in range(9):
                gate.execute("change", ARGS)
        _repeat_the_calls("past.db", count // 10)
        for name, work in WORK.items():
            # Through a shell, since a child would inherit this process's peak of memory.
            argv = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", MEASURE.format(work=work), "past.db"]
            calls, *found[name, count] = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
            assert calls == count
        os.remove("past.db")
    per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    for name in WORK:
        (small, small_peak), (large, large_peak) = found[name, SMALL], found[name, LARGE]
        yield Row(f"`{name}` at {LARGE:,} calls, CPU time", large, f"at {SMALL:,}", small, 12)
        yield Row("Its peak memory", large_peak / per_megabyte, f"at {SMALL:,}", small_peak / per_megabyte, 1.2, "MB")


def _without_the_check(timer: Timer) -> Timer:
    def unchecked(count: int) -> float:
        with mock.patch("holdgate.ledger._ledger.refuse_if_paused", _no_pauses):
            return timer(count)

    return unchecked


def _no_pauses(*_: object) -> None:
    pass


def _repeat_the_calls(path: str, times: int) -> None:
    """Copy a ledger's real calls with their events, under new ids, until each is there so many times."""
    call = "gate, tool, status, attempt, position, proposal, version, created_at, updated_at, request, ending"
    event = "at, event, gate, tool, status, detail"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            f"""PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-200000;
            CREATE TEMP TABLE copies AS
                WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {times})
                SELECT printf('%08x', n) AS prefix FROM numbers;
            CREATE TEMP TABLE calls AS SELECT * FROM holdgate_calls;
            CREATE TEMP TABLE events AS SELECT * FROM holdgate_events;
            INSERT INTO holdgate_calls (id, run_id, {call})
                SELECT prefix || substr(id, 9), prefix || substr(run_id, 9), {call} FROM copies CROSS JOIN calls;
            INSERT INTO holdgate_events (record_id, run_id, {event})
                SELECT prefix || substr(record_id, 9), prefix || substr(run_id, 9), {event}
                FROM copies CROSS JOIN events;"""
        )
