import gzip
import json

import pytest

from holdgate import (
    Arg,
    Capability,
    Gate,
    InvalidProgram,
    Limits,
    Plan,
    Rung,
    Tier,
    ToolCall,
    ToolSet,
    gate_program,
    render_capabilities,
    verify_call,
)
from tests.desk import desk_tools, email, set_due, statuses
from tests.support import corpus

INT, NUMBER, STRING, BOOL = ({"type": name} for name in ("integer", "number", "string", "boolean"))
POINT = {"type": "object", "properties": {"x": INT, "label": STRING | {"minLength": 1}}, "required": ["x"]}
ABSENT = object()


def verified(schema, value, **more):
    caps = [Capability("t", "T.", tier=Tier.READ_ONLY, schema={"type": "object", "properties": {"v": schema}, **more})]
    return verify_call(caps, ToolCall("t", {"v": value})).args.get("v", ABSENT)


@pytest.mark.parametrize(
    ("schema", "given", "wanted"),
    [
        (INT, "30", 30),
        (INT, 30.0, 30),
        (INT, "30.0", 30),
        (NUMBER, 30.0, 30.0),
        (NUMBER, "2.50", 2.5),
        (BOOL, "true", True),
        (STRING, 7, "7"),
        (STRING, "30", "30"),
        (STRING, "", ""),
        (STRING, "[1]", "[1]"),
        ({}, "30", "30"),
        ({"type": ["integer", "string"]}, "30", "30"),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INT, {"const": "auto"}]}, "30", 30),
        ({"anyOf": [INT, {"type": "null"}]}, None, None),
        ({"anyOf": [INT, {"type": "null"}]}, 4.0, 4),
        ({"type": "array", "items": INT}, '[1, "2", 3.0]', [1, 2, 3]),
        (POINT, '{"x": "1", "label": ""}', {"x": 1}),
        ({"allOf": [POINT, {"properties": {"y": BOOL}}]}, {"x": "1", "y": "false"}, {"x": 1, "y": False}),
        (INT, None, ABSENT),
        (INT, "", ABSENT),
        ({"enum": ["a"]}, "", ABSENT),
        ({"type": "integer", "default": 5}, None, ABSENT),
    ],
)
def test_only_a_rejected_value_is_converted(schema, given, wanted):
    assert repr(verified(schema, given)) == repr(wanted)


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (INT, True),
        (NUMBER, False),
        (BOOL, 1),
        (BOOL, "yes"),
        (STRING, True),
        (STRING, 1.10),
        (INT, 30.5),
        (INT, "30.5"),
        (INT, "007"),
        (INT, "٣"),
        (NUMBER, "NaN"),
        (NUMBER, "0.12345678901234567890123"),
        ({"enum": [1]}, True),
        ({"type": "array"}, "[1, 2"),
        ({"type": "array"}, "a"),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        ({"type": "array"}, "[" * 70 + "]" * 70),
        ({"type": "string", "format": "date"}, "2026-02-30"),
        ({"type": "string", "format": "email"}, "nobody"),
    ],
)
def test_a_conversion_that_would_lose_or_guess_is_refused(schema, given):
    with pytest.raises(InvalidProgram):
        verified(schema, given)


def test_null_for_a_required_argument_is_refused():
    with pytest.raises(InvalidProgram, match="'v' must be an integer, not null"):
        verified(INT, None, required=["v"])


def test_a_ring_of_references_ends():
    tree = {"anyOf": [INT, *[{"type": "array", "items": {"$ref": "#/$defs/t"}, "maxItems": n} for n in (1, 2)]]}

    assert verified({"$ref": "#/$defs/t"}, [[["1"]]], **{"$defs": {"t": tree}}) == [[[1]]]


@pytest.mark.parametrize(
    ("extras", "admitted"),
    [
        ({}, False),
        ({"additionalProperties": False}, False),
        ({"additionalProperties": True}, True),
        ({"additionalProperties": INT}, True),
        ({"patternProperties": {"^x-": INT}}, True),
        ({"patternProperties": {"^y-": INT}}, False),
        ({"allOf": [{"properties": {"x-a": INT}}]}, True),
    ],
)
def test_an_undeclared_argument_is_a_fault_unless_the_schema_admits_it(extras, admitted):
    tools = ToolSet().add(Capability("t", "T.", tier=Tier.READ_ONLY, schema=extras), lambda ctx, call: None)

    assert Gate(tools).execute("t", {"x-a": 1}).status == ("applied" if admitted else "invalid")


CAPS = [
    Capability(
        "set_priority",
        "Set it.",
        tier=Tier.REVERSIBLE,
        args=[
            Arg("ticket", "string", required=True),
            Arg("priority", "string", enum=["low", "high"]),
            Arg("due", "date"),
            Arg("token", "int", secret=True),
        ],
    ),
    Capability("ping", "Ping.", tier=Tier.READ_ONLY),
]


def test_feedback_names_every_fault_and_the_near_name():
    program = [
        ToolCall("set_priorty"),
        ToolCall("ping"),
        ToolCall("set_priority", {"tiket": "1", "priority": "hihg", "due": "soon"}),
        ToolCall("set_priority", {"ticket": " ", "token": "hunter2"}),
    ]

    with pytest.raises(InvalidProgram) as refusal:
        gate_program(CAPS, program)

    assert sorted(refusal.value.feedback.splitlines()[1:]) == [
        "- call 1, unknown tool 'set_priorty'; did you mean 'set_priority'?",
        "- call 3, set_priority: 'due' must be a date such as 2026-08-21 or a time such as 2026-08-21T09:30:00Z, "
        'not "soon"',
        """- call 3, set_priority: 'priority' must be one of "low", "high", not "hihg"; did you mean 'high'?""",
        "- call 3, set_priority: the required argument 'ticket' is missing",
        "- call 3, set_priority: unknown argument 'tiket'; did you mean 'ticket'?",
        "- call 4, set_priority: 'ticket' may not be blank",
        """- call 4, set_priority: 'token' must be an integer, not "••••••\"""",
    ]


@pytest.mark.parametrize("text", ["", "  ", "{}", '"{}"', None])
def test_empty_and_doubly_encoded_arguments_are_decoded(text):
    assert verify_call(CAPS, ToolCall("ping", text)).args == {}


def cycle():
    ring = []
    ring += [ring, ring]
    return {"text": ring}


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return {"text": value}


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ('[{"name": "note", "args": {"text": "a"', "cut off at line 1"),
        ("[{'name': 'note'}]", "straight double quotes"),
        ('[{"name": "note", "args": {"text": "a", "text": "b"}}]', "duplicate key 'text'"),
        ('[{"name": "note", "args": {"text": NaN}}]', "NaN is not a JSON number"),
        ('[{"name": "note", "args": {"text": 1e999}}]', "Infinity is not a JSON number"),
        ("[" * 100_000, "nested too deeply"),
        (None, "not a list of calls"),
        ([7], "not an object with a name"),
        ([{"name": "note", "arguments": {"text": "a"}}], "unknown key 'arguments'"),
        ([ToolCall("note", ["a"])], "must be a JSON object"),
        ([ToolCall("note", '{"text": "a')], "cut off"),
        ([ToolCall("note", {"text": float("nan")})], "NaN"),
        ([ToolCall("note", {"text": b"a"})], "'bytes' is not JSON"),
        ([ToolCall("note", {1: "a"})], "key that is not a string"),
        ([ToolCall("note", {"text": "\ud800"})], "surrogate"),
        ([ToolCall("note", {"text": 10**5000})], "over 300 digits"),
        ([ToolCall(None)], "unknown tool"),
        ([ToolCall("note", {"text": "a"}, id=5)], "id is not a string"),
        ([ToolCall("note", {"text": "a"}, id="x")] * 2, "duplicate call id 'x'"),
        ("", "the text is empty"),
        ("```json\n[]\n```", "a Markdown fence is not allowed at line 1"),
        ("// the calls\n[]", "a comment is not allowed at line 1"),
        ('[{"name": "note"},]', "trailing comma"),
        ([ToolCall("note", cycle())], "limit of 64 levels"),
        ([ToolCall("note", nested(63))], "limit of 64 levels"),
        ([ToolCall("note", nested(50_000))], "limit of 64 levels"),
        ([ToolCall("note", {"text": "a"})] * 1001, "limit of 1,000 calls"),
        ([ToolCall("note", {"text": "a" * 2**20})] * 17, "limit of 16,777,216 bytes"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_nothing_runs(program, cause, desk):
    outcome = Gate(desk_tools(), state=desk).run(program)

    assert cause in outcome.feedback
    assert not outcome.ok
    assert desk.writes == []
    assert set(statuses(outcome)) <= {"invalid", "skipped"}
    assert json.dumps(outcome.to_dict(), allow_nan=False)


def test_limits_are_inclusive_and_configurable():
    anything = [Capability("t", "T.", tier=Tier.READ_ONLY, schema={"additionalProperties": True})]

    assert len(gate_program(anything, [ToolCall("t", nested(62))] * 1000).apply) == 1000
    assert len(gate_program(anything, [ToolCall("t", nested(80))] * 1001, limits=Limits(1001, depth=90)).apply) == 1001
    with pytest.raises(InvalidProgram, match="limit of 10 bytes"):
        gate_program(anything, [ToolCall("t", {"a": "é" * 6})], limits=Limits(bytes=10))


def test_the_ask_rung_proposes_everything():
    plan = desk_tools().gate_program([ToolCall("get_due", {"task": "t-1"}), email()], rung=Rung.ASK)

    assert (len(plan.apply), len(plan.propose)) == (0, 2)


@pytest.mark.anyio
async def test_a_registry_serves_async_callers_too(desk):
    tools, call = desk_tools(), set_due("t-1", "2027-01-01")

    assert await tools.awill_change(desk, call)
    assert statuses(await tools.aapply_plan(desk, tools.gate_program([call, email()]))) == ["applied"]
    assert (await tools.awill_change(desk, call), desk.writes) == (False, [("set_due", "t-1", "2027-01-01")])


def test_apply_plan_goes_on_after_a_failure_and_leaves_proposals_alone(desk):
    tools = desk_tools()
    plan = tools.gate_program(
        [ToolCall("explode"), email(), set_due("t-1", "2026-08-21"), set_due("t-1", "2027-01-01")]
    )

    assert statuses(tools.apply_plan(desk, plan)) == ["failed", "dropped", "applied"]
    assert desk.writes == [("set_due", "t-1", "2027-01-01")]


@pytest.mark.parametrize(("smuggled", "status"), [(email(), "denied"), (set_due("t-1", "never"), "invalid")])
def test_a_hand_built_plan_gains_nothing(smuggled, status, desk):
    results = desk_tools().apply_plan(desk, Plan(apply=(ToolCall("note", {"text": "a"}), smuggled)))

    assert statuses(results) == ["skipped", status]
    assert desk.writes == []


def faulty(call, schema):
    """The call with one fault of each kind that its schema leaves room for."""
    name, args, properties = call["name"], call["args"], schema["properties"]
    yield ToolCall(name + "_invented", args)
    yield ToolCall(name, {**args, "invented_argument": 1})
    for required in schema.get("required", [])[:1]:
        yield ToolCall(name, {key: value for key, value in args.items() if key != required})
    for key in [key for key in properties if "enum" in properties[key]][:1]:
        yield ToolCall(name, {**args, key: "no such choice"})
    for key in [key for key in properties if "type" in properties[key]][:1]:
        yield ToolCall(name, {**args, key: [[]] if properties[key]["type"] == "boolean" else True})


@pytest.mark.slow
def test_real_programs_pass_unchanged_and_one_fault_stops_each():
    with gzip.open(corpus("bfcl.jsonl.gz"), "rt") as lines:
        cases = [json.loads(line) for line in lines]
    runs, refusals = [], 0
    for number, case in enumerate(cases):
        tools, tier = ToolSet(), (Tier.REVERSIBLE, Tier.IRREVERSIBLE)[number % 2]
        for tool in case["tools"]:
            capability = Capability(tool["name"], tool["description"], tier=tier, schema=tool["input_schema"])
            tools.add(capability, lambda ctx, call: runs.append(call))
        gate, (*first, last) = Gate(tools), case["calls"]

        plan = gate.check(case["calls"])
        assert [call.args for call in plan.apply + plan.propose] == [call["args"] for call in case["calls"]]
        for broken in faulty(last, tools.get(last["name"]).schema):
            assert statuses(gate.run([*first, broken])) == ["skipped"] * len(first) + ["invalid"], broken
            refusals += 1

    assert (len(cases), runs, gate.pending()) == (997, [], [])
    assert refusals > 3900


def test_the_tools_of_real_mcp_servers_load():
    tools = [tool for path in corpus("mcp").glob("*.json") for tool in json.loads(path.read_text())["tools"]]

    caps = [Capability(t["name"], t["description"], tier=Tier.IRREVERSIBLE, schema=t["inputSchema"]) for t in tools]

    assert render_capabilities(caps).count("[irreversible]") == len(tools) == 50


def test_feedback_on_a_union_speaks_of_the_branch_that_was_meant():
    def branch(kind, **more):
        return {"properties": {"kind": {"enum": [kind]}, **more}, "required": ["kind", *more]}

    with pytest.raises(InvalidProgram) as refusal:
        verified({"oneOf": [branch("text"), branch("select", options=INT, label=STRING)]}, {"kind": "select"})

    assert [problem.split("'")[1] for problem in refusal.value.problems] == ["v.options", "v.label"]


@pytest.mark.parametrize("pattern", [r"^[\w-.]+$", r"^[.-\w]+$", r"^[\w\-.]+$", r"^\w-\w\.\w$"])
def test_a_dash_beside_a_class_is_read_as_javascript_reads_it(pattern):
    assert verified({"pattern": pattern}, "a-b.c") == "a-b.c"
    with pytest.raises(InvalidProgram):
        verified({"pattern": pattern}, "a b")


@pytest.mark.parametrize("name", ["enum", "const", "default"])
def test_such_a_dash_is_also_read_in_an_argument_that_is_named_like_a_keyword(name):
    assert verified({"properties": {name: {"pattern": r"^[\w-.]+$"}}}, {name: "a-b"}) == {name: "a-b"}
