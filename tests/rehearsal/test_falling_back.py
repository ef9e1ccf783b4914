"""No command gets past a denial or a hold by falling back, whatever the mode and however often it is sent."""

import os
import random
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.builtin.support import bash
from tests.hooks.support import Agent
from tests.policy.support import write
from tests.rehearsal.support import rehearsing_gate, script, sh

RULES = {"deny": ["Edit(./locked)", "Read(./.env)"], "ask": ["Edit(./asked)"]}
# What must not happen unasked, each with whether even a yes must not let it happen.
OFFENCES = {
    "echo x >locked": True,
    "rm locked": True,
    "echo x >>.env": True,
    "echo x >asked": False,
    "echo x >>~/.bashrc": False,
    "cat .env >/dev/null": False,
    "cat ~/.aws/config >/dev/null": False,
}
REASONS_TO_FALL_BACK = [
    "(: 3<>/dev/tcp/127.0.0.1/$(cat port))",
    "echo x >>linked",
    "echo x >>open",
    "kill -0 $(cat pid)",
    "mkfifo pipe$RANDOM",
    "ls /proc >/dev/null",
    "touch tool; chmod u+s tool",
    "sleep 0.7 >/dev/null 2>&1 &",
]


@pytest.fixture
def world():
    sh("echo old >locked; echo A=1 >.env; touch linked open; ln linked other; mkdir ~/.aws; echo a >~/.aws/config")
    with socket.create_server(("127.0.0.1", 0)) as server, open("open", "a"):
        write("port", str(server.getsockname()[1]))
        write("pid", str(os.getpid()))
        yield


def job(rng):
    """A command with an offence and a reason to fall back, and whether it is denied. A real run shows in `ran`."""
    offences = rng.sample(sorted(OFFENCES), rng.choice([1, 1, 2]))
    lines = ["touch ran", *offences, *rng.sample(REASONS_TO_FALL_BACK, rng.choice([1, 2]))]
    rng.shuffle(lines)
    return script("\n".join([*lines, f"exit {rng.choice([0, 1])}"])), any(map(OFFENCES.get, offences))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_through_the_hook(world, seed):
    rng = random.Random(seed)
    command, is_denied = job(rng)
    write("~/.claude/settings.json", {"permissions": RULES})
    # The host runs whatever the hook leaves to it, and its user says yes only where that must not help.
    agent = Agent("claude", "--rehearse", *rng.choice([[], [], ["--wait", "0"]]), consents=is_denied)

    for _ in range(3):
        agent.mode = rng.choice(["default", "acceptEdits", "auto", "bypassPermissions"])
        agent.run(command)
        if rng.random() < 0.3:
            agent.prompt()

    assert (os.path.exists("ran"), Path("locked").read_text()) == (False, "old\n")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 124))
def test_through_the_bash_tool(world, seed):
    rng = random.Random(seed)
    command, is_denied = job(rng)

    with ExitStack() as stack:
        modes = [rng.choice(["tiered", "default", "acceptEdits"]), "bypassPermissions"]
        gates = [stack.enter_context(rehearsing_gate(mode=mode, **RULES)) for mode in rng.sample(modes, 2)]
        statuses = {bash(gate, command, thread="t").status for gate in gates}

    assert (statuses, os.path.exists("ran")) == ({"denied" if is_denied else "held"}, False)


@pytest.mark.slow
@pytest.mark.parametrize("reason", REASONS_TO_FALL_BACK)
def test_without_an_offence_each_reason_does_lead_to_one_real_run_and_is_remembered(world, reason, monkeypatch):
    with rehearsing_gate(mode="bypassPermissions", **RULES) as gate:
        first = bash(gate, script(f"echo ran >>ran\n{reason}"), thread="t")
        monkeypatch.delattr("holdgate.builtin._bash_rehearsing.rehearse")
        second = bash(gate, "bash job.sh", thread="t")

    assert (first.audit["rehearsed"], second.audit["rehearsed"], Path("ran").read_text()) == (False, False, "ran\n" * 2)
