"""The trivial function that every contestant is given."""

from collections.abc import Callable
from typing import Any

from holdgate import Tier, ToolSet

ARGS = {"ticket": 7, "status": "open", "urgent": True}


def function(name: str = "look_up", *, is_async: bool = False) -> Callable[..., Any]:
    def plain(ticket: int, status: str, urgent: bool) -> str:
        return status

    async def awaitable(ticket: int, status: str, urgent: bool) -> str:
        return status

    made = awaitable if is_async else plain
    made.__name__ = made.__qualname__ = name
    made.__doc__ = "Look a ticket up."
    return made


def tool_set(*functions: Callable[..., Any], tier: Tier = Tier.READ_ONLY) -> ToolSet:
    tools = ToolSet()
    for each in functions:
        tools.tool(tier=tier)(each)
    return tools
