"""How each peer declares functions as tools, and makes one validated call."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import agents
import fastmcp
import langchain_core.tools
import pydantic_ai
from agents.tool_context import ToolContext
from mcp.server.mcpserver import MCPServer
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.usage import RunUsage

from bench.subjects import ARGS

Functions = list[Callable[..., Any]]


def _server(server: Any, functions: Functions) -> Any:
    for function in functions:
        server.tool()(function)
    return server


DECLARE: dict[str, Callable[[Functions], Any]] = {
    "openai-agents": lambda functions: [agents.function_tool(function) for function in functions],
    "pydantic-ai": pydantic_ai.FunctionToolset,
    "mcp": lambda functions: _server(MCPServer("bench"), functions),
    "fastmcp": lambda functions: _server(fastmcp.FastMCP("bench"), functions),
    "langchain": lambda functions: [langchain_core.tools.tool(function) for function in functions],
}


async def calls(function: Callable[..., Any]) -> dict[str, Callable[[], Awaitable[Any]]]:
    made, name, text = {peer: declare([function]) for peer, declare in DECLARE.items()}, "look_up", json.dumps(ARGS)
    context = ToolContext(None, tool_name=name, tool_call_id="1", tool_arguments=text)
    step = pydantic_ai.RunContext(deps=None, model=TestModel(), usage=RunUsage())
    manager, part = await ToolManager(made["pydantic-ai"]).for_run_step(step), ToolCallPart(name, ARGS)
    ready = {
        "openai-agents": lambda: made["openai-agents"][0].on_invoke_tool(context, text),
        "pydantic-ai": lambda: manager.handle_call(part),
        "mcp": lambda: made["mcp"].call_tool(name, ARGS),
        "fastmcp": lambda: made["fastmcp"].call_tool(name, ARGS),
        "langchain": lambda: made["langchain"][0].ainvoke(ARGS),
    }
    for peer, call in ready.items():
        assert ARGS["status"] in str(await call()), peer
    return ready
