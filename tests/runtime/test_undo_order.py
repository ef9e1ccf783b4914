"""An undo takes back its own call's change, and no other."""

import time
from pathlib import Path

import pytest

from holdgate import Tier, ToolCall, ToolSet
from holdgate.builtin import builtin_registry
from tests.desk import set_due, statuses

HIGH, LOW = "2027-01-01", "2027-02-02"


def test_an_undo_is_refused_while_a_later_change_of_the_same_value_stands(gate, desk):
    first, second, third = (gate.run([set_due("t-1", due)]) for due in (HIGH, LOW, HIGH))
    gate.run([set_due("t-2", HIGH), ToolCall("add_tag", {"tag": "unrelated"})])

    [refused] = gate.undo(first, by="sam")

    assert (refused.status, str(desk.due["t-1"])) == ("stale", HIGH)
    assert f"first undo run {third.id}" in refused.error
    assert [(e.event, e.by) for e in gate.approvals.log(run=first.id)][-1] == ("undo_refused", "sam")
    assert all(gate.undo(run).ok for run in (third, second, first))
    assert str(desk.due["t-1"]) == "2026-08-21"


def test_the_same_holds_for_a_file_under_any_of_its_names(make_gate):
    gate = make_gate(builtin_registry())
    names = ("a", "./a", str(Path("a").absolute()))
    first, *_ = (gate.execute("Write", {"file_path": n, "content": text}) for n, text in zip(names, "xyx", strict=True))

    assert (gate.undo(first.run_id).ok, Path("a").read_text()) == (False, "x")


def test_a_clock_that_steps_back_does_not_change_the_order(gate, desk, monkeypatch):
    now, steps = time.time(), iter(range(10**6))
    monkeypatch.setattr(time, "time", lambda: now - next(steps))
    run = gate.run([set_due("t-1", due) for due in (HIGH, LOW, HIGH, "2027-03-03")])

    assert (statuses(gate.undo(run)), str(desk.due["t-1"])) == (["applied"] * 4, "2026-08-21")


@pytest.mark.parametrize("works", [False, True])
def test_a_failed_undo_is_tried_again_only_when_a_person_asks(works, make_gate):
    tools, tries = ToolSet(), []

    def undo(ctx, call):
        tries.append(call)
        if len(tries) == 1 or not works:
            raise ConnectionRefusedError("the server is down")

    tools.tool(tier=Tier.REVERSIBLE, name="book", description="Book.", undo=undo)(lambda: None)
    gate = make_gate(tools)
    run = gate.execute("book").run_id

    assert statuses(gate.undo(run)) == ["failed"]
    assert ("--retry" in gate.undo(run).results[0].error, len(tries)) == (True, 1)
    assert (gate.undo(run, retry=True).ok, len(tries)) == (works, 2)
    assert (gate.undo(run, retry=True).ok, len(tries)) == (works, 2 if works else 3)
