"""A state machine over a real ledger, beside a model that is written without the ledger's own table."""

import uuid
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from holdgate import Arg, Capability, Gate, Policy, ProposalError, ScalarSet, Tier, ToolSet
from holdgate.runtime._gate import setup_of


class Death(BaseException):
    pass


class Lifecycle(RuleBasedStateMachine):
    proposals = Bundle("proposals")

    def __init__(self, ledger):
        super().__init__()
        self.model, self.numbers, self.fates, self.values = {}, {}, {}, {}
        self.starts, self.expected_starts = Counter(), Counter()
        args = [Arg("n", "int", required=True), Arg("v", "string", required=True)]
        premise = ScalarSet("v", lambda state, call: self.values.get(call.args["n"]))
        tools = ToolSet().add(Capability("t", "T.", tier=Tier.IRREVERSIBLE, args=args), self.handle, premise)
        options = {"ledger": ledger, "name": uuid.uuid4().hex, "expires_after": 3600}
        self.gate = Gate(tools, **options)
        self.strict = Gate(tools, policy=Policy(deny=["t"]), **options)

    def teardown(self):
        self.gate.close()
        self.strict.close()

    def handle(self, ctx, call):
        self.starts[ctx.idempotency_key] += 1
        assert call.args == {"n": self.numbers[ctx.idempotency_key], "v": "wanted"}
        if fate := {"failed": RuntimeError, "in_doubt": Death}.get(self.fates[ctx.idempotency_key]):
            raise fate

    def decide(self, id, allowed, after, decision):
        if self.model[id] in allowed:
            decision()
            self.model[id] = after
        else:
            with pytest.raises(ProposalError):
                decision()

    @rule(target=proposals, fate=st.sampled_from(["applied", "failed", "in_doubt", "in_doubt"]))
    def hold(self, fate):
        number = len(self.model)
        id = self.gate.execute("t", {"n": number, "v": "wanted"}).proposal_id
        self.model[id], self.numbers[id], self.fates[id] = "held", number, fate
        return id

    @rule(id=proposals)
    def approve(self, id):
        self.decide(id, ["held"], "approved", lambda: self.gate.approvals.approve(id))

    @rule(id=proposals)
    def approve_and_take_up(self, id):
        self.approve(id)
        self.take_up(id, denied=False)

    @rule(id=proposals, redirect=st.booleans())
    def decline(self, id, redirect):
        if redirect:
            self.decide(id, ["held"], "redirected", lambda: self.gate.redirect(id, "no"))
        else:
            self.decide(id, ["held", "approved"], "rejected", lambda: self.gate.reject(id))

    @rule(id=proposals, found=st.sampled_from(["applied", "failed", "retry"]))
    def resolve(self, id, found):
        after = "approved" if found == "retry" else found
        self.decide(id, ["in_doubt"], after, lambda: self.gate.approvals.resolve(id, found))

    @rule(id=proposals)
    def time_passes(self, id):
        with setup_of(self.gate).ledger.database.writing() as connection:
            connection.run("UPDATE holdgate_calls SET deadline = deadline - 7200 WHERE id = :id", id=id)
        if self.model[id] == "held":
            self.model[id] = "expired"

    @rule(id=proposals, value=st.sampled_from(["wanted", "other"]))
    def the_world_changes(self, id, value):
        self.values[self.numbers[id]] = value

    @rule(id=proposals, denied=st.booleans())
    def take_up(self, id, denied):
        if self.model[id] == "approved":
            world = {"wanted": "dropped", "other": "stale"}.get(self.values.get(self.numbers[id]))
            self.model[id] = "denied" if denied else world or self.fates[id]
            self.expected_starts[id] += not denied and not world
        try:
            (self.strict if denied else self.gate).wait_for(id, 0)
        except Death:
            assert self.model[id] == "in_doubt"

    @invariant()
    def the_ledger_agrees(self):
        assert {p.id: p.status for p in self.gate.approvals.proposals(gate=self.gate.name)} == self.model
        assert self.starts == self.expected_starts


@pytest.mark.slow
def test_the_lifecycle_follows_its_model_and_nothing_starts_unasked(ledger):
    run_state_machine_as_test(lambda: Lifecycle(ledger), settings=settings(max_examples=30, stateful_step_count=40))
