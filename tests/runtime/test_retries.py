"""A keyed run that died before any change started is taken up by its retry, and still runs each call once."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from holdgate import ToolCall, ToolSet
from holdgate.ledger._leases import Leases
from tests.desk import statuses
from tests.support import eventually


class Job:
    """`look` and `note` first do whatever `next` holds for them, once."""

    def __init__(self):
        self.effects, self.next, self.tools = [], {}, ToolSet()

        @self.tools.tool(tier="read_only")
        def look() -> None:
            "Read."
            self.next.pop("look", list)()

        @self.tools.tool(tier="reversible")
        def note(text: str = "a") -> None:
            "Write."
            self.effects.append(text)
            self.next.pop("note", list)()

        @self.tools.tool(tier="irreversible")
        def send() -> None:
            "Send."
            self.effects.append("send")


def die():
    raise KeyboardInterrupt


def program(*names):
    return [ToolCall(*name) if isinstance(name, tuple) else ToolCall(name) for name in names]


def dies_in(job, tool, gate, calls, **options):
    job.next[tool] = die
    with pytest.raises(KeyboardInterrupt):
        gate.run(calls, key="k", **options)


def test_racing_retries_run_it_once(make_gate):
    job, calls, together = Job(), program("look", "note"), threading.Barrier(4)
    gates = [make_gate(job.tools) for _ in range(4)]
    dies_in(job, "look", gates[0], calls)

    def retry(gate):
        together.wait()
        return gate.run(calls, key="k").id

    with ThreadPoolExecutor(4) as pool:
        runs = set(pool.map(retry, gates))

    assert (job.effects, len(runs)) == (["a"], 1)
    assert statuses(gates[0].run(calls, key="k")) == ["applied", "applied"]


def test_a_call_that_the_dead_run_held_is_not_held_again(make_gate):
    job, calls = Job(), program("send", "look", "note")
    gate = make_gate(job.tools)
    dies_in(job, "look", gate, calls)

    outcome = gate.run(calls, key="k")

    assert (statuses(outcome), job.effects) == (["held", "applied", "applied"], ["a"])
    assert [proposal.id for proposal in gate.pending()] == [outcome.results[0].proposal_id]


def test_a_run_in_which_a_change_had_started_is_not_taken_up(make_gate):
    job, calls = Job(), program("note", ("note", {"text": "b"}))
    gate = make_gate(job.tools)
    dies_in(job, "note", gate, calls)

    assert (statuses(gate.run(calls, key="k")), job.effects) == (["in_doubt", "skipped"], ["a"])


@pytest.mark.slow
def test_a_run_that_had_only_stalled_repeats_nothing_when_it_wakes(make_gate, monkeypatch):
    monkeypatch.setattr(Leases, "_beat", lambda self: None)  # As in a process that is stopped.
    job, calls = Job(), program("look", "note", ("note", {"text": "b"}))
    stalled, other, retried = make_gate(job.tools, lease=0.1), make_gate(job.tools), []
    job.next["look"] = lambda: retried.append(
        eventually(lambda: statuses(other.run(calls, key="k")) == ["applied"] * 3)
    )

    outcome = stalled.run(calls, key="k")

    assert (retried, statuses(outcome), job.effects) == ([True], ["applied"] * 3, ["a", "b"])


KILLED = """
import os, sys
from holdgate import Gate, ToolCall
from tests.runtime.test_retries import Job
job = Job()
job.next["look"] = lambda: os.kill(os.getpid(), 9)
Gate(job.tools, name="job", ledger=sys.argv[1], lease=0.2).run([ToolCall("look"), ToolCall("note")], key="k")
"""


@pytest.mark.slow
def test_a_killed_run_is_taken_up_once_its_lease_has_ended(make_gate, ledger):
    killed = subprocess.run([sys.executable, "-c", KILLED, ledger], cwd=Path(__file__).parents[2])
    job = Job()
    gate = make_gate(job.tools, name="job")

    eventually(lambda: "running" not in statuses(gate.run(program("look", "note"), key="k")))

    assert (killed.returncode, job.effects) == (-9, ["a"])
