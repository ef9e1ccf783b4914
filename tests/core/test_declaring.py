import copy
import enum
import pickle
from dataclasses import dataclass
from datetime import date, time
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from holdgate import (
    ActionSet,
    AlwaysMints,
    Arg,
    Capability,
    Context,
    Gate,
    InvalidProgram,
    MultiField,
    Registry,
    Rung,
    ScalarSet,
    Terminal,
    Tier,
    Tool,
    ToolCall,
    ToolSet,
    WiringError,
    max_rung_for,
    render_capabilities,
    verify_call,
)


def cap(name="set_due", tier=Tier.REVERSIBLE, **options):
    return Capability(name, "Set it.", tier=tier, **(options or {"args": [Arg("due", "date")]}))


def handler(ctx, call):
    return call.args


def reader(state, call):
    return None


def declare(function, **options):
    tools = ToolSet()
    function.__doc__ = function.__doc__ or "Do it."
    tools.tool(tier=Tier.READ_ONLY, name="it", **options)(function)
    return tools


def test_tiers_compare_by_severity():
    assert sorted(Tier, reverse=True) == ["irreversible", "external_reversible", "reversible", "read_only"]
    assert Tier.REVERSIBLE < "irreversible"
    assert [max_rung_for(tier) for tier in Tier] == [Rung.AUTO, Rung.AUTO, Rung.ASK, Rung.ASK]


def untyped(x):
    pass


def starred(*things: str):
    pass


def opaque(lock: Registry):
    pass


def unresolved(x: "Nowhere"):  # noqa: F821
    pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cap(name=" "), "empty name"),
        (lambda: cap(name="a\x1b[2J"), "control characters"),
        (lambda: Capability("a", " ", tier=Tier.READ_ONLY), "description is empty"),
        (lambda: Capability("a", "A."), "no tier is given"),
        (lambda: cap(tier="safe"), "'safe' is not a tier"),
        (lambda: cap(args=[], schema={}), "both args and schema"),
        (lambda: cap(args=[Arg("a", "int"), Arg("a", "int")]), "declared twice"),
        (lambda: Arg("a", "float"), "choose one of string, int, number"),
        (lambda: Arg("a", "int", enum=["x"]), "values of type int"),
        (lambda: Arg("a", "string", enum=[]), "one or more"),
        (lambda: cap(schema={"type": "strnig"}), "schema is not valid"),
        (lambda: cap(schema={"type": "array"}), "does not describe an object"),
        (lambda: cap(schema={"properties": {"a": {"$ref": "https://example.invalid/a.json"}}}), "never fetched"),
        (lambda: ToolSet().add(cap()), "handler is missing"),
        (lambda: ToolSet().add(cap(), lambda call: 1), r"function of \(ctx, call\)"),
        (lambda: ToolSet().add(cap(), handler).add(cap("SET_DUE"), handler), "duplicate name"),
        (lambda: ToolSet().add(cap(), handler).alias("due", "set_due").add(cap("Due"), handler), "duplicate name"),
        (lambda: ToolSet().add(cap(), handler).alias("x", "set_do"), "did you mean 'set_due'"),
        (lambda: ToolSet().add(cap(), handler) | ToolSet().add(cap(), handler), "duplicate name"),
        (lambda: ToolSet().add(cap(), handler, ScalarSet("do", reader)), "premise input 'do' is not an argument"),
        (lambda: ToolSet().add(cap(), handler, ScalarSet("due", reader, keys=["id"])), "premise key 'id'"),
        (lambda: ToolSet().add(cap(), handler, MultiField(["due"], reader)), r"\(state, call, field\)"),
        (lambda: ToolSet().add(cap(), handler, AlwaysMints), "is not a premise"),
        (lambda: ToolSet().add(cap(tier=Tier.IRREVERSIBLE), handler, undo=handler), "cannot have an undo"),
        (lambda: ScalarSet("due", None), "no reader"),
        (lambda: Terminal([], reader), "no states"),
        (lambda: ActionSet().add(cap()), "needs a premise"),
        (lambda: ToolSet().validate(), "empty"),
        (lambda: Gate(ToolSet()), "empty"),
        (lambda: Gate(ActionSet().add(cap(), AlwaysMints())), "nothing to run"),
        (lambda: Gate(ToolSet().add(cap(), handler), ledger="mysql://x"), "is not a ledger"),
        (lambda: ToolSet().tool()(handler), "no tier is given"),
        (lambda: ToolSet().tool(handler), "handler: no tier is given"),
        (lambda: ToolSet().tool(tier=Tier.READ_ONLY)(lambda: 1), "description is empty"),
        (lambda: declare(untyped), "'x' has no type"),
        (lambda: declare(starred), "cannot be given by name"),
        (lambda: declare(opaque), "'lock' has no JSON form"),
        (lambda: declare(unresolved), "cannot be resolved"),
    ],
)
def test_a_wiring_mistake_is_raised_at_once_with_its_cure(mistake, message):
    with pytest.raises(WiringError, match=message):
        mistake()


def test_a_call_cannot_be_changed_even_through_the_dict_it_was_made_from():
    args = {"tags": ["a"], "meta": {"k": 1}}
    call = ToolCall("tag", args)
    args["tags"].append("b")

    for change in (lambda: call.args.update(x=1), lambda: call.args["tags"].append("c"), call.args["meta"].clear):
        with pytest.raises(TypeError):
            change()
    with pytest.raises(AttributeError):
        call.name = "other"
    assert call.args == {"tags": ["a"], "meta": {"k": 1}}
    assert pickle.loads(pickle.dumps(call)) == copy.deepcopy(call) == call


def test_accessors_read_what_models_send():
    call = ToolCall("a", {"n": 30.0, "quoted": "30", "half": 30.5, "yes": True, "code": "007", "one": "x", "all": [1]})

    assert [call.arg_int(name) for name in ("n", "quoted", "half", "yes", "code", "absent")] == [30, 30, *[None] * 4]
    assert (call.arg_str("one"), call.arg_str("absent"), call.arg_str("yes")) == ("x", "", "true")
    assert (call.arg_list("all"), call.arg_list("one"), call.arg_list("absent")) == ([1], ["x"], [])


def test_lookup_ignores_case_and_aliases_survive_a_union():
    tools = ToolSet().add(cap(), handler).alias("deadline", "SET_DUE") | ToolSet().add(cap("other"), handler)

    assert tools.get("DeadLine") is tools.get("set_due") is not None
    assert tools.names() == ["set_due", "other"]
    assert verify_call(tools, ToolCall("DEADLINE")).name == "set_due"
    assert tools.unregister("deadline").names() == ["other"]
    assert tools.get("deadline") is None


def test_an_action_stays_one_in_a_union():
    both = ToolSet().add(cap("do"), handler) | ActionSet().add(cap("ask"), AlwaysMints())

    plan = both.gate_program([ToolCall("do"), ToolCall("ask")])

    assert ([call.name for call in plan.apply], [call.name for call in plan.propose]) == (["do"], ["ask"])


class Colour(enum.Enum):
    RED = "red"


class Address(BaseModel):
    city: str
    previous: "Address | None" = None


@dataclass
class Size:
    width: int


def test_a_function_gets_python_values_and_its_own_defaults():
    def order(
        ctx: Context[list],
        on: date,
        at: time,
        colour: Colour,
        to: Address,
        size: Size,
        price: float,
        count: int = 2,
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        ctx.state.append((on, at, colour, to, size, price, count, tags))

    seen = []
    args = {"on": "2026-08-21T00:00:00Z", "at": "09:30", "colour": "red", "to": {"city": "Oslo"}, "price": 3}
    result = Gate(declare(order), state=seen).execute("it", {**args, "size": {"width": "4"}})

    assert seen == [(date(2026, 8, 21), time(9, 30), Colour.RED, Address(city="Oslo"), Size(4), 3.0, 2, [])]
    assert type(seen[0][5]) is float
    assert "count" not in result.call.args


def test_an_invented_field_of_a_nested_model_is_refused():
    def move(to: Address):
        pass

    with pytest.raises(InvalidProgram, match=r"unknown argument 'to.previous.cty'; did you mean 'city'"):
        verify_call(declare(move), ToolCall("it", {"to": {"city": "a", "previous": {"city": "b", "cty": "c"}}}))


def test_pydantic_validators_run_during_verification():
    def even(number):
        if number % 2:
            raise ValueError("must be even")
        return number

    def pair(count: Annotated[int, AfterValidator(even)]):
        pass

    with pytest.raises(InvalidProgram, match=r"'count' is refused: .*must be even"):
        verify_call(declare(pair), ToolCall("it", {"count": 3}))


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\nArgs:\n    query: What to\n        look for.",
        "Find it.\n\n:param query: What to look for.",
        "Find it.\n\nParameters\n----------\nquery : str\n    What to look for.",
    ],
)
def test_descriptions_come_from_the_docstring(docstring):
    def find(query: str):
        pass

    find.__doc__ = docstring
    tool = declare(find).get("it")

    assert (tool.description, tool.schema["properties"]["query"]["description"]) == ("Find it.", "What to look for.")


def test_postponed_annotations_may_name_local_classes():
    class Local(BaseModel):
        n: int

    tools = ToolSet()

    @tools.tool(tier=Tier.READ_ONLY)
    def take(ctx: "Context[OnlyForTypeCheckers]", item: "Local") -> int:  # noqa: F821
        """Take it."""
        return item.n

    assert Gate(tools).execute("take", {"item": {"n": 1}}).output == 1


def test_rendering_is_stable_and_shows_enums_and_nested_arguments():
    def ship(to: Address, speeds: list[Literal["slow", "fast"]], weight: Annotated[int, Field(ge=1)] = 1):
        """Ship it."""

    caps = [*declare(ship).capabilities(), cap("a", args=[Arg("due", "date", required=True, description="When.")])]

    assert render_capabilities(caps) == render_capabilities(reversed(caps))
    assert render_capabilities(caps).splitlines() == [
        "- a [reversible]: Set it.",
        "  - due (date or date-time, required): When.",
        "- it [read_only]: Ship it.",
        "  - to (object, required)",
        "    - city (string, required)",
        "    - previous (object or null, fields as above)",
        '  - speeds (list of string, required, one of "slow", "fast")',
        "  - weight (integer, at least 1, default 1)",
    ]


def test_changing_a_schema_afterwards_changes_no_contract():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tool = Tool(cap(schema=schema), handler)
    schema["properties"]["extra"] = {}
    tool.schema["properties"]["extra"] = {}

    assert tool.arguments == ("n",)
