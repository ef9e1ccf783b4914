"""Promises 1, 2, 4, 5 and 6, over random registries, policies and programs. Each counts handler runs."""

import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from holdgate import Arg, Capability, Gate, Policy, ProposalError, ScalarSet, Tier, Tool, ToolCall, ToolSet

NAMES = ["alpha", "beta", "gamma", "delta"]
MODES = ["tiered", "acceptEdits", "default", "dontAsk", "plan", "bypassPermissions"]
VALUES = {"string": st.sampled_from(["a", "b", 7]), "int": st.sampled_from([0, 1, "2", 3.0]), "bool": st.booleans()}
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["v", "w", "name", "args"]), inner),
    max_leaves=6,
)


class World:
    """Random tools with one argument each, an alias for each, and random rules."""

    def __init__(self, draw, *, deny=(), premises=False):
        self.runs, self.values, self.types, self.tools = [], {}, {}, ToolSet()
        for name in NAMES:
            self.types[name] = draw(st.sampled_from(list(VALUES)))
            args = [Arg("v", self.types[name], required=True)]
            capability = Capability(name, "Do it.", tier=draw(st.sampled_from(Tier)), args=args)
            premise = ScalarSet("v", lambda state, call: self.values.get(call.name)) if premises else None
            self.tools.add(capability, self.handle, premise).alias(f"{name}_alias", name)
        rules = st.lists(st.sampled_from([*NAMES, "alpha_alias"]), max_size=3)
        policy = Policy(allow=draw(rules), ask=draw(rules), deny=deny, mode=draw(st.sampled_from(MODES)))
        self.gate = Gate(self.tools, policy=policy, name=uuid.uuid4().hex)

    def handle(self, ctx, call):
        self.runs.append(call)
        self.values[call.name] = call.args["v"]

    def calls(self):
        def call(name):
            spelling = st.sampled_from([name, name.upper(), f"{name}_alias"])
            return st.builds(ToolCall, spelling, st.fixed_dictionaries({"v": VALUES[self.types[name]]}))

        return st.sampled_from(NAMES).flatmap(call)

    def options(self):
        return st.fixed_dictionaries({"ordered": st.booleans(), "thread": st.none() | st.just("t")})


@pytest.mark.slow
@given(st.data())
def test_all_or_nothing(data):
    world = World(data.draw, deny=["delta"])
    program, good = data.draw(st.lists(world.calls(), max_size=5)), data.draw(world.calls())
    spoilers = [
        ToolCall("invented", good.args),
        ToolCall(good.name, {**good.args, "extra": 1}),
        ToolCall(good.name, {}),
        ToolCall(good.name, {"v": [[]]}),
        ToolCall("Delta_Alias", {"v": data.draw(VALUES[world.types["delta"]])}),
    ]
    program.insert(data.draw(st.integers(0, len(program))), data.draw(st.sampled_from(spoilers)))

    with world.gate as gate:
        outcome = gate.run(program, **data.draw(world.options()))

        assert (world.runs, gate.pending()) == ([], [])
    assert {result.status for result in outcome} <= {"invalid", "denied", "skipped"}


@pytest.mark.slow
@given(st.data())
def test_the_ceiling(data):
    world = World(data.draw)

    def irreversible_runs():
        return [call for call in world.runs if world.tools.get(call.name).tier is Tier.IRREVERSIBLE]

    with world.gate as gate:
        for name in NAMES:
            gate.grant("t", name)
        gate.run(data.draw(st.lists(world.calls(), min_size=1, max_size=5)), **data.draw(world.options()))
        call = data.draw(world.calls())
        gate.execute(call.name, call.args)
        gate.run_approved()
        assert irreversible_runs() == []

        for proposal in [proposal for proposal in gate.pending() if proposal.tier is Tier.IRREVERSIBLE][:1]:
            gate.approve(proposal.id)
            assert irreversible_runs() == [proposal.call]


@pytest.mark.slow
@given(st.data(), st.sampled_from([None, "description", "tier", "version"]))
def test_what_was_approved_is_what_runs(data, changed):
    world = World(data.draw)
    call = data.draw(world.calls())
    sent, edit = dict(call.args), data.draw(st.none() | VALUES[world.types[world.tools.get(call.name).name]])

    with Gate(world.tools, policy=Policy(ask=NAMES), name=world.gate.name) as gate:
        shown = gate.proposal(gate.execute(call.name, sent).proposal_id)
        sent["v"] = "changed behind the approver's back"
        if changed == "version":
            with pytest.raises(ProposalError):
                gate.approvals.approve(shown.id, version=shown.version + 1)
        else:
            shown = gate.approvals.approve(shown.id, args=None if edit is None else {"v": edit}, version=shown.version)
        tool = world.tools.get(call.name)
        other = {"description": "Do something else.", "tier": next(tier for tier in Tier if tier is not tool.tier)}
        if changed in other:
            capability = tool.capability.replace(**{changed: other[changed]})
            world.tools.register(Tool(capability, world.handle), replace=True)
        gate.run_approved()

    assert world.runs == ([] if changed in ("tier", "version") else [shown.call])


@pytest.mark.slow
@given(st.data())
def test_no_empty_asks(data):
    world = World(data.draw, premises=True)

    with world.gate as gate:
        for call in data.draw(st.lists(world.calls(), min_size=2, max_size=8)):
            before, count = dict(world.values), len(world.runs)
            result = gate.execute(call.name, call.args)
            if result.status != "denied":
                assert (result.status == "dropped") == (before.get(result.call.name) == result.call.args["v"])
            if result.status == "held":
                gate.approve(result.proposal_id)
            assert len(world.runs) - count == (world.values != before)


@pytest.mark.slow
@given(st.data())
def test_nothing_vanishes(data):
    world = World(data.draw)
    program = data.draw(st.lists(world.calls(), max_size=6))
    program += data.draw(st.lists(st.builds(ToolCall, st.sampled_from(NAMES) | st.text(), JSON) | JSON, max_size=1))

    with world.gate as gate:
        outcome = gate.run(program, **data.draw(world.options()))
        held = [proposal.call for proposal in gate.pending()]

    assert len({result.call.id for result in outcome}) == len(outcome.results) == len(program)
    assert world.runs == [result.call for result in outcome if result.status == "applied"]
    assert held == [result.call for result in outcome if result.status == "held"]
    for sent, result in zip(program, outcome, strict=True):
        if result.status in ("applied", "held") and isinstance(sent, ToolCall):
            assert result.call.args.keys() == sent.args.keys()
