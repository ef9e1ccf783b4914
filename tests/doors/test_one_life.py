"""A gate and the hook take the same calls through holding, people, rechecking and undo, with the same effects."""

import json
import os
import random
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pytest

from holdgate import Approvals, load_gate
from tests.hooks.support import Agent, command

SEEDS = range(20)
NAMES = ("a", "b", "c")
MEANWHILE = {
    "nothing": lambda name: None,
    "the user saves": lambda name: Path(name).write_text("the user's\n"),
    "a link to a protected file": lambda name: (os.remove(name), os.symlink(".git/config", name)),
    "a deny rule": lambda name: configure(["*"], [name]),
}


class Step(NamedTuple):
    name: str
    approved: bool
    meanwhile: str


def scenario(seed):
    """The files that are asked about and denied, and a write of each with what happens if it is held."""
    draw = random.Random(seed)
    steps = [Step(name, draw.random() < 0.8, draw.choice(["nothing", *MEANWHILE])) for name in NAMES]
    return draw.sample(NAMES, draw.randint(1, 3)), draw.sample(NAMES, draw.randint(0, 1)), steps


def configure(ask, deny):
    rules = {"ask": [f"Edit({name})" for name in ask], "deny": [f"Edit({name})" for name in deny]}
    lines = ["builtin = true", "[permissions]", *(f"{key} = {json.dumps(value)}" for key, value in rules.items())]
    Path("holdgate.toml").write_text("\n".join(lines))


class ThroughGate:
    def send(self, name):
        with load_gate() as gate:
            gate.execute("Read", {"file_path": name}, thread="t")
            gate.execute("Write", {"file_path": name, "content": "the agent's\n"}, thread="t")

    def go_on(self, name):
        with load_gate() as gate:
            gate.run_approved()


class ThroughHook:
    def __init__(self):
        self.agent = Agent("claude", "--wait", "0", mode="acceptEdits")

    def send(self, name):
        self.agent.prompt()
        self.go_on(name)

    def go_on(self, name):
        self.agent.write(name, "the agent's\n")


def contents():
    return {name: Path(name).read_text() for name in (*NAMES, ".git/config")}


def observe(seed, kind, monkeypatch):
    """What became of each proposal, the files at the end, and the files after each undo."""
    ask, deny, steps = scenario(seed)
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder), monkeypatch.context() as patch:
        patch.setenv("HOLDGATE_LEDGER", f"{Path.home()}/{kind.__name__}{seed}.db")
        os.mkdir(".git")
        for name in (*NAMES, ".git/config"):
            Path(name).write_text("old\n")
        door, statuses = kind(), []
        with Approvals() as approvals:
            for name, approved, meanwhile in steps:
                configure(ask, deny)
                door.send(name)
                for proposal in approvals.pending():
                    (approvals.approve if approved else approvals.reject)(proposal)
                    if approved:
                        MEANWHILE[meanwhile](name)
                        door.go_on(name)
                    statuses.append(approvals.proposal(proposal).status.value)
                    # Both doors share the steps, so their agreeing alone would prove too little.
                    assert (Path(name).read_text() == "the agent's\n") == (approved and meanwhile == "nothing")
        configure([], [])
        states = [contents()]
        while "the agent's\n" in states[-1].values():
            command("undo", "--last")
            states.append(contents())
            assert states[-1] != states[-2]
        return statuses, states


@pytest.mark.slow
def test_the_hook_holds_rechecks_and_undoes_as_a_gate_does(monkeypatch):
    seen = set()
    for seed in SEEDS:
        statuses, states = observe(seed, ThroughHook, monkeypatch)

        assert (statuses, states) == observe(seed, ThroughGate, monkeypatch), scenario(seed)
        assert states[0][".git/config"] == "old\n"
        seen |= {*statuses, *(["undone"] if len(states) > 1 else [])}
    assert seen == {"applied", "rejected", "stale", "denied", "undone"}
