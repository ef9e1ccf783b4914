"""With `rehearse`, on a system that cannot rehearse."""

import os
import sys
from pathlib import Path

import pytest

from holdgate import ToolCall
from tests.builtin.support import bash, gate_with
from tests.hooks.test_asking_less import kept_open
from tests.policy.support import write


@pytest.fixture(autouse=True)
def data(sandbox, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    return write("data/only-copy.csv", "1,2\n")


def test_a_proven_command_runs_unasked_and_can_be_undone(data):
    with gate_with(settings={"rehearse": True}) as gate:
        outcome = gate.run([ToolCall("Bash", {"command": "rm -rf data"})])
        result = outcome.results[0]
        assert (result.status, result.audit["rehearsed"], data.exists()) == ("applied", False, False)

        gate.undo(outcome.id)
        assert data.read_text() == "1,2\n"
        assert bash(gate, "rm -rf data && make").status == "held"


def test_a_proven_command_waits_where_its_checkpoint_falls_short(data):
    with gate_with(settings={"rehearse": True}) as gate:
        with kept_open(data):
            held = bash(gate, "rm -rf data")
        assert (held.status, held.audit["tier"], data.exists()) == ("held", "irreversible", True)
        assert "open for writing" in held.reason
        assert os.listdir(Path.home() / ".local/state/holdgate/changes/points") == []

        assert (gate.approve(held.proposal_id).status, data.exists()) == ("applied", False)


@pytest.mark.parametrize("options", [{"settings": {"rehearse": True}, "mode": "default"}, {}])
def test_a_proof_lifts_nothing_without_consent_or_against_the_mode(data, options):
    with gate_with(**options) as gate:
        held = bash(gate, "rm -rf data")

    assert (held.status, held.audit["tier"], data.exists()) == ("held", "irreversible", True)
