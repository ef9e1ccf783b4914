"""One slow or sick part does not stall the rest."""

import threading

import anyio
import pytest

from holdgate import ProposalError, Tier, ToolCall, ToolSet
from holdgate.cli._main import main
from holdgate.ledger import _reading
from tests.desk import desk_tools, email, statuses


@pytest.fixture
def ledger(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.mark.anyio
async def test_slow_handlers_do_not_use_up_the_ledgers_threads(make_gate):
    tools, release, inside = ToolSet(), threading.Event(), []

    @tools.tool(tier=Tier.READ_ONLY)
    def slow() -> None:
        """Wait."""
        inside.append(1)
        release.wait(60)

    gate = make_gate(tools)
    async with anyio.create_task_group() as tasks:
        for _ in range(100):
            tasks.start_soon(gate.aexecute, "slow")
        while len(inside) < 40:
            await anyio.sleep(0.01)
        answered = await gate.apending(), len(inside)
        release.set()

    assert answered == ([], 40)


@pytest.mark.slow
def test_dropping_many_approved_no_ops_reads_each_record_only_a_few_times(gate, desk, monkeypatch):
    run = gate.run([ToolCall("publish", {"title": "New"})] * 60)
    desk.details["title"] = "New"
    read, original = [], _reading.record_of
    monkeypatch.setattr(_reading, "record_of", lambda row: read.append(1) or original(row))

    assert (set(statuses(gate.approve_run(run))), desk.writes) == ({"dropped"}, [])
    assert 60 <= len(read) <= 5 * 60


@pytest.mark.slow
def test_approved_calls_whose_tool_is_gone_do_not_starve_the_others(make_gate, desk):
    gate = make_gate()
    for result in gate.run([*(ToolCall("publish", {"title": str(n)}) for n in range(210)), email()]):
        gate.approvals.approve(result)

    assert statuses(make_gate(desk_tools().unregister("publish")).run_approved()) == ["applied"]
    assert desk.writes == [("send_email", "a@example.com")]


def test_many_proposals_are_rejected_by_run_thread_or_gate(make_gate, desk, ledger, capsys):
    ours, theirs = make_gate(name="ours"), make_gate(name="theirs")
    run = ours.run([email("1"), email("2")], thread="a")
    ours.run([email("3")], thread="a"), ours.run([email("4")], thread="b"), theirs.run([email("5")], thread="c")
    left = []
    for words in (["--run", run.id, "no"], ["--thread", "a", "too many"], ["--gate", "ours"]):
        assert main(["reject", *words, "--ledger", ledger]) == 0
        left.append([proposal.call.args["to"] for proposal in ours.approvals.pending()])

    assert left == [["3", "4", "5"], ["4", "5"], ["5"]]
    assert capsys.readouterr().out == "Rejected 2 calls.\nRejected 1 call.\nRejected 1 call.\n"
    assert [each.note for each in ours.approvals.proposals(["rejected"])] == ["no", "no", "too many", ""]
    assert (ours.run_approved(), desk.writes) == ([], [])
    with pytest.raises(ProposalError, match="name a run, a thread or a gate"):
        ours.approvals.reject_all()
