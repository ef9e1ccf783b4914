"""Nothing that a model sends makes verification run away, slip past a limit or give away an exception's text."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from holdgate import Capability, Gate, InvalidProgram, Limits, Tier, ToolCall, ToolError, ToolSet, gate_program
from holdgate.core._limits import DEFAULT_LIMITS, Scan
from tests.core.floods import FLOODS, INT, array, feedback_on, sending

DSN = "postgresql://app:hunter2@db/main"
OPEN = Capability("t", "T.", tier=Tier.READ_ONLY, schema={"additionalProperties": True})


@pytest.fixture(scope="module")
def flooded():
    child = [sys.executable, "-m", "tests.core.floods"]
    done = subprocess.run(child, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True, check=True)
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_every_flood_is_answered_within_the_caps(flooded):
    assert list(flooded) == list(FLOODS)
    for name, (_, words) in FLOODS.items():
        assert flooded[name] is None if words is None else words in flooded[name], name


def test_a_thousand_ordinary_faults_are_all_named():
    with pytest.raises(InvalidProgram) as refusal:
        gate_program(*sending(INT, "x", times=1000))

    assert [problem.position for problem in refusal.value.problems] == list(range(1000))
    assert set(refusal.value.problems) == {"t: 'v' must be an integer, not \"x\""}


@pytest.mark.slow
def test_the_budget_for_faults_never_stops_a_program_that_can_be_mended():
    plan = gate_program(*sending(array(INT), [str(n) for n in range(30)], times=1000))

    assert [call.args["v"] for call in plan.apply] == [list(range(30))] * 1000


@pytest.mark.parametrize(
    ("schema", "value", "fault"),
    [
        ({"not": INT}, 1, "'v' breaks its schema's 'not' rule"),
        ({"contains": INT}, ["x"], "'v' breaks its schema's 'contains' rule"),
        ({"oneOf": [INT, {"minimum": 0}]}, 1, "'v' fits more than one of the forms"),
        ({"if": {"required": ["a"]}, "then": {"required": ["b"]}}, {"a": 1}, "'v.b' is missing"),
        ({"dependentSchemas": {"a": {"required": ["b"]}}}, {"a": 1}, "'v.b' is missing"),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, "'v.b' is missing"),
        ({"prefixItems": [INT], "items": False}, [1, 2], "'v[1]' is not allowed"),
        ({"allOf": [{"properties": {"name": INT}}], "unevaluatedProperties": False}, {"nme": 1}, "mean 'name'?"),
        ({"patternProperties": {"^(?!x)": INT}}, {"a": "?", "x": "?"}, "'v.a' must be an integer"),
        ({"pattern": "^(?=.*[0-9])"}, "abc", "does not match"),
        ({"uniqueItems": True}, [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}], "'v' has items that are equal"),
    ],
)
def test_feedback_names_the_one_rule_that_was_broken(schema, value, fault):
    (line,) = feedback_on(*sending(schema, value)).splitlines()[1:]

    assert fault in line


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"uniqueItems": True}, [1, True, "1", [1], 1.5, 0, False, None]),
        ({"uniqueItems": False}, [1, 1]),
        ({"pattern": "^(?=.*[0-9])"}, "abc1"),
        ({"patternProperties": {"^(?!x)": INT}}, {"a": "1", "x": "?"}),
    ],
)
def test_what_meets_those_rules_passes(schema, value):
    assert feedback_on(*sending(schema, value)) is None


@pytest.mark.slow
@given(st.dictionaries(st.text(), st.text(st.characters(codec="ascii")) | st.integers() | st.booleans() | st.text()))
def test_the_limit_on_bytes_is_exact(args):
    scan = Scan(DEFAULT_LIMITS)
    scan.add(args)
    call = ToolCall("t", args)

    assert gate_program([OPEN], [call], limits=Limits(bytes=scan.size or 1)).apply == (call,)
    if args:
        with pytest.raises(InvalidProgram, match="past the limit"):
            gate_program([OPEN], [call], limits=Limits(bytes=scan.size - 1))


@pytest.mark.parametrize("call_id", [None, "a"])
@pytest.mark.parametrize("key", ["k" * 2**21, 7, "\ud800"], ids=["huge", "number", "surrogate"])
def test_a_call_with_an_unfit_key_never_runs(key, call_id):
    runs = []
    gate = Gate(ToolSet().add(OPEN, lambda ctx, call: runs.append(call)), limits=Limits(bytes=1000))

    assert (gate.run([ToolCall("t", {key: 1}, call_id)]).results[0].status, runs) == ("invalid", [])


def raising(error):
    def fail(value):
        raise error

    return fail


@pytest.mark.parametrize("culprit", ["a verifier", "the tool's check"])
def test_an_exception_goes_to_the_log_and_not_to_the_model(culprit, caplog):
    runs, fail = [], raising(ConnectionError(DSN))
    check, verifiers = (None, [fail]) if culprit == "a verifier" else (fail, [])
    gate = Gate(ToolSet().add(OPEN, lambda ctx, call: runs.append(call), check=check), verifiers=verifiers)

    outcome = gate.run([ToolCall("t")])

    assert f"{culprit} failed" in outcome.feedback
    assert "hunter2" not in outcome.feedback + json.dumps(outcome.to_dict())
    assert [(record.name, str(record.exc_info[1])) for record in caplog.records] == [("holdgate", DSN)]
    assert runs == []


@pytest.mark.parametrize("kind", [ValueError, ToolError])
def test_a_refusal_by_a_check_reaches_the_model(kind):
    tools = ToolSet().add(OPEN, lambda ctx, call: None, check=raising(kind("the room is closed")))

    assert "t: the room is closed" in Gate(tools).run([ToolCall("t")]).feedback
