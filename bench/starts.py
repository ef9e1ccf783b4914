"""Cold processes."""

import sys
from collections.abc import Iterator

from bench.harness import BIN, Row, fastest, race, spawned

PEERS = {
    "openai-agents": "import agents",
    "pydantic-ai": "import pydantic_ai",
    "mcp": "from mcp.server.mcpserver import MCPServer",
    "fastmcp": "from fastmcp import FastMCP",
    "langchain": "from langchain.agents import create_agent",
}
FIRST_CALL = """
from bench.subjects import ARGS, function, tool_set
from holdgate import Gate
print(Gate(tool_set(function())).execute("look_up", ARGS).status)
"""


def rows() -> Iterator[Row]:
    timers = {peer: spawned(sys.executable, "-c", code) for peer, code in PEERS.items()}
    times = race({**timers, "ours": spawned(sys.executable, "-c", FIRST_CALL, expect="applied")}, rounds=5, turn=0)
    other, seconds = fastest(times, list(PEERS))
    yield Row("From process start to the first gated call", times["ours"], f"importing {other}", seconds, 0.3)

    timers = {
        "python": spawned(sys.executable, "-c", "pass"),
        "agent": spawned(BIN / "sdkt-agent", "--dry-run", "inspect wasm contract.wasm", expect="wasm.inspect"),
        "pending": spawned(BIN / "holdgate", "pending", expect="Nothing is held"),
    }
    times = race(timers, turn=0)
    yield Row("A cold `holdgate pending`", times["pending"], "`python -c pass`", times["python"], 15)
    yield Row("A cold `sdkt-agent --dry-run`", times["agent"], "`python -c pass`", times["python"], 8)
