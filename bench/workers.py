"""PostgreSQL throughput with 1, 2 and 4 worker processes."""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier

from bench.harness import Row
from holdgate import Capability, Gate, Tier, ToolCall, ToolSet
from tests.postgres import Postgres, binaries

PROPOSALS = 400


def _gate(url: str, seconds: float) -> Gate:
    send = Capability("send", "Send it.", tier=Tier.IRREVERSIBLE)
    return Gate(ToolSet().add(send, lambda ctx, call: time.sleep(seconds)), ledger=url, name="bench")


def _work(url: str, seconds: float, line: Barrier) -> None:
    with _gate(url, seconds) as gate:
        gate.pending()
        line.wait()
        gate.run_approved()
        line.wait()


def _throughput(url: str, workers: int, seconds: float) -> float:
    spawn = multiprocessing.get_context("spawn")
    with _gate(url, seconds) as gate:
        for result in gate.run([ToolCall("send")] * PROPOSALS):
            gate.approvals.approve(str(result.proposal_id))
        line = spawn.Barrier(workers + 1, timeout=120)
        processes = [spawn.Process(target=_work, args=(url, seconds, line)) for _ in range(workers)]
        for process in processes:
            process.start()
        line.wait()
        started = time.perf_counter()
        line.wait()
        took = time.perf_counter() - started
        for process in processes:
            process.join()
        assert len(gate.approvals.proposals(["applied"])) == PROPOSALS
    return PROPOSALS / took


def rows() -> Iterator[Row]:
    if binaries() is None:
        print("No PostgreSQL rows: set HOLDGATE_TEST_POSTGRES_BIN to the folder that holds pg_ctl.", file=sys.stderr)
        return
    with Postgres() as server:
        for seconds, handler in ((0, "an empty handler"), (0.02, "a handler of 20 ms")):
            rates = {workers: _throughput(server.new_ledger(), workers, seconds) for workers in (1, 2, 4)}
            for workers in (2, 4):
                yield Row(f"PostgreSQL, {workers} workers, {handler}", rates[workers], "1 worker", rates[1], None, "/s")
