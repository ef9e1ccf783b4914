"""What a function receives, and what becomes of what it returns."""

import json
from decimal import Decimal
from functools import partial

import anyio
import pytest
from pydantic import BaseModel, ConfigDict, NaiveDatetime, SecretStr, field_validator

from holdgate import Gate, ToolCall, ToolSet, render_capabilities


def gate_of(function):
    tools = ToolSet()
    tools.tool(tier="read_only", name="f", description=None if function.__doc__ else "F.")(function)
    return Gate(tools)


def received(annotation, text):
    def echo(x: annotation):
        return x

    result = gate_of(echo).execute("f", f'{{"x": {text}}}')
    return result.value if result.ok else result.status


class First(BaseModel):
    a: int = 0


class Second(BaseModel):
    b: int

    @field_validator("b")
    def positive(cls, b):
        assert b > 0
        return b


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Login(BaseModel):
    password: SecretStr


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (First | Second, '{"b": 1}', Second(b=1)),
        (First | Second, '{"b": -1}', "invalid"),
        (Open, '{"b": 1}', Open(b=1)),
        (int, "9007199254740993.0", 9007199254740993),
        (Decimal, "19.99", Decimal("19.99")),
        (Decimal, "12345678901234567.89", "invalid"),
        (Decimal, '"12345678901234567.89"', Decimal("12345678901234567.89")),
        (NaiveDatetime, '"soon"', "invalid"),
    ],
)
def test_an_argument_arrives_whole_or_is_refused(annotation, text, expected):
    assert received(annotation, text) == expected


def test_a_time_needs_an_offset_only_if_its_type_does():
    assert received(NaiveDatetime, '"2026-08-21T09:30:00"').hour == 9


def test_what_the_developer_bound_is_out_of_the_models_reach():
    def query(text: str, tenant: str):
        return tenant

    tools = ToolSet()
    tools.tool(tier="read_only", name="f", description="F.")(partial(query, tenant="acme"))

    assert "acme" not in render_capabilities(tools)
    assert Gate(tools).execute("f", {"text": "a"}).output == "acme"
    assert Gate(tools).execute("f", {"text": "a", "tenant": "other"}).status == "invalid"


def test_a_warning_after_the_arguments_stays_in_the_description():
    def order(count: int):
        """Order parts.

        Args:
            count: How many.

        Warning:
            It costs money.
        """

    assert gate_of(order).tools.get("f").description == "Order parts.\n\nWarning:\n    It costs money."


def rows(fail: bool):
    yield 1
    yield 1 // (not fail)


async def async_rows(fail: bool):
    for row in rows(fail):
        yield row


@pytest.mark.parametrize("function", [rows, async_rows])
@pytest.mark.parametrize(("fail", "ending"), [(False, ("applied", [1, 1])), (True, ("failed", None))])
def test_a_generator_runs_to_its_end_within_the_call(function, fail, ending):
    gate = gate_of(function)

    for result in gate.execute("f", {"fail": fail}), anyio.run(gate.aexecute, "f", {"fail": fail}):
        assert (result.status, result.output) == ending


@pytest.mark.parametrize("args", [{"login": '{"password": "hunter2"}'}, {"loginn": {"password": "hunter2"}}])
def test_a_secret_in_a_faulty_program_is_masked_too(args):
    def sign_in(login: Login):
        pass

    outcome = gate_of(sign_in).run([ToolCall("f", args), ToolCall("invented")])

    assert "hunter2" not in json.dumps(outcome.to_dict())


def test_a_secret_is_masked_in_a_plan_and_in_a_results_repr():
    def sign_in(login: Login):
        raise ValueError(login.password.get_secret_value())

    gate, call = gate_of(sign_in), ToolCall("f", {"login": {"password": "hunter2"}})

    assert "hunter2" not in json.dumps(gate.check([call]).to_dict()) + repr(gate.run([call]).results)
