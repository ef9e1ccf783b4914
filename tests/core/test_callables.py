"""Callables other than plain functions, and Python's types, as tools."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import UUID

import pytest
from pydantic import Field, HttpUrl

from holdgate import ToolSet
from holdgate.testing import temporary_gate


def run(function, args, name=None):
    tools = ToolSet()
    tools.tool(tier="read_only")(function)
    with temporary_gate(tools) as gate:
        return gate.execute(name or function.__name__, args)


def forecast(account: str, unit: Literal["c", "f"]) -> str:
    """Give a forecast."""
    return f"{account}/{unit}"


class Forecast:
    """Give a forecast."""

    def __call__(self, unit: Literal["c", "f"], account: str = "demo") -> str:
        return f"{account}/{unit}"


class Later:
    async def __call__(self, account: str, unit: Literal["c", "f"]) -> str:
        """Give a forecast."""
        return f"{account}/{unit}"


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (functools.partial(forecast, account="demo"), "forecast"),
        (functools.partial(forecast, "demo"), "forecast"),
        (NAMED := functools.update_wrapper(functools.partial(forecast, "demo"), forecast), "forecast"),
        (functools.partial(NAMED), "forecast"),
        (functools.wraps(NAMED)(lambda **given: NAMED(**given)), "forecast"),
        (functools.partial(functools.update_wrapper(functools.partial(forecast), forecast), "demo"), "forecast"),
        (
            functools.partial(functools.update_wrapper(functools.partial(forecast, account="demo"), forecast)),
            "forecast",
        ),
        (functools.partial(Forecast(), account="demo"), "Forecast"),
        (functools.partial(Later(), account="demo"), "Later"),
    ],
)
def test_a_partial_has_its_functions_name_and_hides_what_it_binds(function, name):
    assert run(function, {"unit": "c"}, name).output == "demo/c"
    assert run(function, {"unit": "c", "account": "other"}, name).status == "invalid"


def test_a_callable_objects_annotations_are_resolved_in_its_own_module():
    tools = ToolSet()
    eval("tools.tool(tier='read_only')(function)", {"tools": tools, "function": Forecast()})

    assert tools.get("Forecast").schema["properties"]["unit"]["enum"] == ["c", "f"]
    assert tools.get("Forecast").description == "Give a forecast."


class Line(TypedDict):
    sku: str
    count: NotRequired[Annotated[int, Field(gt=0)]]
    parts: NotRequired[list[Line]]


def quote(lines: list[Line] | None):
    """Quote an order."""
    return lines


def test_a_typed_dict_is_verified_at_every_depth():
    lines = [{"sku": "A1", "parts": [{"sku": "B2", "count": 2}]}]
    faulty = [{}, {"sku": "A1", "rush": True}, {"sku": "A1", "parts": [{"sku": "B2", "count": 0}]}]

    assert run(quote, {"lines": lines}).output == lines
    assert [run(quote, {"lines": [line]}).status for line in faulty] == ["invalid"] * 3


def visit(url: HttpUrl | None = None, id: UUID | None = None, wait: timedelta | None = None):
    """Visit a page."""
    return str(url or id or wait)


@pytest.mark.parametrize(
    ("name", "good", "output", "bad"),
    [
        ("url", "https://de.example.org/Zürich a", "https://de.example.org/Z%C3%BCrich%20a", "ftp://example.org"),
        ("id", "0" * 32, "00000000-0000-0000-0000-000000000000", "0" * 31),
        ("wait", "PT1.5S", "0:00:01.500000", "soon"),
    ],
)
def test_a_functions_own_types_judge_their_formats(name, good, output, bad):
    assert (run(visit, {name: good}).output, run(visit, {name: bad}).status) == (output, "invalid")


def test_a_raw_line_break_in_a_models_json_is_read_as_one():
    assert run(quote, '{"lines": [{"sku": "A\n\t1"}]}').output == [{"sku": "A\n\t1"}]
    assert run(quote, {"lines": '[{"sku": "A\n1"}]'}).output == [{"sku": "A\n1"}]
