import os

import pytest

from holdgate import Arg, Capability, Tier, ToolCall, ToolSet
from holdgate.testing import ScriptedModel, assert_enums_match, assert_no_op, assert_well_wired, temporary_gate
from tests.desk import desk_tools, email, set_due


def tools_with(*args, **options):
    capability = Capability("t", "T.", tier=Tier.READ_ONLY, **(options or {"args": args}))
    return ToolSet().add(capability, lambda ctx, call: None)


def test_a_scripted_model_mends_its_program_in_a_throwaway_gate(desk):
    model = ScriptedModel([ToolCall("send_emial")], [email()])

    with temporary_gate(desk_tools(), state=desk) as gate:
        outcome = gate.run(model(gate.run(model("Write to them.")).feedback))
        path = gate.approvals.url.removeprefix("sqlite:///")
        assert os.path.exists(path)

    assert (outcome.results[0].status, os.path.exists(path)) == ("held", False)
    assert "did you mean 'send_email'" in model.prompts[1]
    with pytest.raises(AssertionError, match="no turn 3"):
        model("More.")


def test_a_whole_registry_is_checked(desk):
    assert_well_wired(desk_tools(), state=desk, examples=[set_due("t-1", "2027-01-01"), email()])

    with pytest.raises(AssertionError, match=r"(?s)could not be read.*unknown tool"):
        assert_well_wired(desk_tools(), state=desk, examples=[set_due("t-9", "2027-01-01"), ToolCall("nope")])
    with pytest.raises(AssertionError, match='n offers "ten"'):
        assert_well_wired(tools_with(schema={"properties": {"n": {"type": "integer", "default": "ten"}}}))


def test_a_no_op_is_asserted(desk):
    assert_no_op(desk_tools(), desk, set_due("t-1", "2026-08-21"))

    with pytest.raises(AssertionError, match='its premise reads "2026-12-01"'):
        assert_no_op(desk_tools(), desk, set_due("t-2", "2026-08-21"))


def test_enums_are_compared_with_the_backends():
    backend = tools_with(Arg("level", "string", enum=["low", "high"], many=True))
    assert_enums_match(tools_with(Arg("level", "string", enum=["high", "low"], many=True)), backend)

    with pytest.raises(AssertionError, match=r'(?s)lists "urgent".*lacks the backend\'s "high"'):
        assert_enums_match(tools_with(Arg("level", "string", enum=["low", "urgent"], many=True)), backend)
