"""Held calls across versions of a gate."""

import pytest

from holdgate import Approvals, Capability, Tier, ToolCall, ToolSet

PAY = ToolCall("pay", {"cents": 5})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def version(make_gate, paid):
    def make(name, words="Pay.", tier=Tier.IRREVERSIBLE, **more):
        properties = {"cents": {"type": "integer", "description": words}, "description": {"type": "string"}, **more}
        capability = Capability("pay", words, tier=tier, schema={"type": "object", "properties": properties})
        return make_gate(ToolSet().add(capability, lambda ctx, call: paid.append(name)))

    return make


def test_a_held_call_survives_new_descriptions_and_is_not_proposed_twice(version, paid):
    [held] = version("old").run([PAY], thread="t")
    new = version("new", "Pay it.")

    [again] = new.run([PAY], thread="t")

    assert (again.proposal_id, new.proposal(held).hindrance) == (held.proposal_id, "")
    assert (new.approve(held).status, paid) == ("applied", ["new"])


@pytest.mark.parametrize(
    "change",
    [
        {"tier": Tier.EXTERNAL_REVERSIBLE},
        {"currency": {"type": "string", "default": "EUR"}},
        {"description": {"type": "integer"}},
    ],
)
def test_each_version_leaves_the_others_calls_to_it(change, version, paid):
    old, new = version("old"), version("new", **change)
    [olds], [news] = old.run([PAY], thread="t"), new.run([PAY], thread="t")

    assert [new.approve(olds).status, old.approve(news).status, paid] == ["approved", "approved", []]
    assert [result.proposal_id for result in old.run_approved()] == [olds.proposal_id]
    assert ([result.proposal_id for result in new.run_approved()], paid) == ([news.proposal_id], ["old", "new"])


def test_reviewers_see_beforehand_that_a_call_can_no_longer_run(version, ledger):
    version("old").run([PAY])
    version("new", currency={"type": "string"}).run_approved()

    with Approvals(ledger) as approvals:
        assert "can no longer run" in approvals.pending()[0].hindrance
        version("rolled back").run_approved()
        assert approvals.pending()[0].hindrance == ""
