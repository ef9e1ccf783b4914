"""A proposal that a later program of its thread reuses, and edits within a whole program."""

from datetime import UTC, datetime, timedelta

import pytest

from holdgate import Capability, ProposalError, ToolCall, ToolSet
from tests.desk import Desk, email, statuses


def publish(title):
    return ToolCall("publish", {"title": title})


def test_a_call_under_a_tenants_state_reuses_none_under_the_gates(gate, desk):
    tenant = Desk()
    gate.run([email()], thread="t")

    result = gate.approve(gate.run([email()], thread="t", state=tenant).held[0])

    assert (result.status, desk.writes, tenant.writes) == ("approved", [], [])


def test_a_run_does_not_overtake_the_proposal_that_it_reused(gate, desk):
    [first] = gate.run([publish("B")], thread="t").held
    second = gate.run([publish("B"), publish("C")], thread="t")

    with pytest.raises(ProposalError, match=f"{first.proposal_id}; decide that first"):
        gate.approve_run(second)
    gate.approvals.approve(first)
    assert (statuses(gate.approve_run(second)), desk.writes) == (["approved"], [])

    assert statuses(gate.run_approved()) == ["applied", "applied"]
    assert desk.writes == [("publish", {"title": "B"}), ("publish", {"title": "C"})]


def test_pruning_keeps_a_run_whose_reused_proposal_still_waits(gate, desk):
    program = [ToolCall("note", {"text": "a"}), email()]
    gate.run([email()], thread="t")
    gate.grant("t", "publish")
    gate.run(program, thread="t", key="k")

    gate.approvals.prune(datetime.now(UTC) + timedelta(seconds=1))

    assert statuses(gate.run(program, thread="t", key="k")) == ["applied", "held"]
    assert (desk.writes, gate.grants("t")) == ([("note", "a")], ["publish"])


def test_verifiers_see_an_edit_within_its_whole_program(make_gate, desk):
    def sensible(calls):
        return calls[0].name == "get_due" and sum(call.args.get("to") == "boss" for call in calls) < 2

    gate = make_gate(verifiers=[sensible])
    first, second = gate.run([ToolCall("get_due", {"task": "t-1"}), email("boss"), email("b")]).held
    gate.approve(first)

    with pytest.raises(ProposalError, match="still held"):
        gate.approve(second, args={"to": "boss"})
    gate.approve(second, args={"to": "c"})
    assert desk.writes == [("send_email", "boss"), ("send_email", "c")]


def test_an_edit_from_one_to_true_is_an_edit(make_gate):
    send = Capability("send", "Send.", tier="irreversible", schema={"properties": {"v": {}}})
    gate = make_gate(ToolSet().add(send, lambda ctx, call: call.args["v"]))

    assert gate.approve(gate.execute("send", {"v": 1}), args={"v": True}).output is True


def test_load_state_gets_the_thread_as_it_was_spelt(make_gate):
    tenants = {"a\u200cb\t": Desk()}
    gate = make_gate(load_state=tenants.__getitem__)

    gate.approve(gate.run([email()], thread="a\u200cb\t").held[0])

    assert tenants["a\u200cb\t"].writes == [("send_email", "a@example.com")]
