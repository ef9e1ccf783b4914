import os
import signal
import subprocess
from pathlib import Path

import pytest

from holdgate import Approvals, ToolCall, load_gate
from tests.support import BIN, eventually, holdgate

TOOLS = '''
import os, threading, time
from holdgate import ToolSet

tools, together = ToolSet(), threading.Barrier(4, timeout=60)


@tools.tool(tier="irreversible")
def send(n: int, meet: bool = False, wait: bool = False) -> None:
    """Send."""
    if meet:
        together.wait()
    with open("sent", "a") as file:
        print(n, file=file)
    print("a handler's own words")
    while wait and not os.path.exists("go"):
        time.sleep(0.01)
'''


@pytest.fixture
def approve(ledger, monkeypatch):
    monkeypatch.setenv("HOLDGATE_LEDGER", ledger)
    Path("desk.py").write_text(TOOLS)
    Path("holdgate.toml").write_text('tools = ["desk.py:tools"]')
    Path("sent").touch()

    def approve(numbers, *, as_one=False, **args):
        with load_gate() as gate:
            run = gate.run([ToolCall("send", {"n": n, **args}) for n in numbers])
            gate.approvals.approve_run(run) if as_one else [gate.approvals.approve(held) for held in run]

    return approve


def sent():
    return list(map(int, Path("sent").read_text().split()))


@pytest.mark.slow
def test_a_worker_runs_calls_at_once_and_a_run_approved_as_one_in_order(approve):
    approve(range(8), meet=True)
    approve(range(8, 14), as_one=True)

    done = holdgate("worker", "--once", "--concurrency", 4)

    assert (sorted(sent()), [n for n in sent() if n >= 8]) == (list(range(14)), list(range(8, 14)))
    assert (done.stdout.count("applied "), "own words" in done.stdout) == (14, False)


@pytest.mark.slow
def test_a_worker_that_is_told_to_stop_finishes_what_has_started_and_starts_no_more(approve):
    approve(range(5), wait=True)
    with subprocess.Popen([BIN / "holdgate", "worker", "--concurrency", "2"], stdout=subprocess.DEVNULL) as worker:
        eventually(lambda: len(sent()) == 2)
        worker.send_signal(signal.SIGTERM)
        status = Path(f"/proc/{worker.pid}/status")
        # It catches the signal only once.
        eventually(lambda: not int(status.read_text().split("SigCgt:")[1].split()[0], 16) >> (signal.SIGTERM - 1) & 1)
        Path("go").touch()

    with Approvals(os.environ["HOLDGATE_LEDGER"]) as approvals:
        assert sorted(proposal.status for proposal in approvals.proposals()) == ["applied"] * 2 + ["approved"] * 3
    assert len(sent()) == 2


@pytest.mark.slow
def test_a_running_worker_follows_its_file_and_starts_nothing_while_that_is_broken(approve):
    good = Path("holdgate.toml").read_text()
    with load_gate() as gate, open("said", "w") as said:
        held = gate.run([ToolCall("send", {"n": n}) for n in range(3)]).held
        with subprocess.Popen([BIN / "holdgate", "worker", "--interval", "0.02"], stdout=said, stderr=said) as worker:
            try:
                gate.approvals.approve(held[0])
                eventually(sent)
                Path("holdgate.toml").write_text(f'{good}\n[permissions]\ndeny = ["*"]')
                gate.approvals.approve(held[1])
                eventually(lambda: gate.proposal(held[1]).status == "denied")
                Path("holdgate.toml").write_text(f"{good}\n[permissions")
                gate.approvals.approve(held[2])
                eventually(lambda: "no call starts" in Path("said").read_text())
                assert sent() == [0]
                Path("holdgate.toml").write_text(good)
                eventually(lambda: sent() == [0, 2])
            finally:
                worker.terminate()

    assert worker.returncode == 0
