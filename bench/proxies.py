"""One read-only MCP call over stdio: directly, through `holdgate gateway`, and through fastmcp's proxy."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.harness import Row, race, timed

SERVER = """
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("echo")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def echo(text: str) -> str:
    "Say it back."
    return text

server.run()
"""
PROXY = """
import sys
from fastmcp.server import create_proxy

upstream = {"mcpServers": {"echo": {"command": sys.argv[1], "args": sys.argv[2:]}}}
create_proxy(upstream, mode="auto").run(show_banner=False, log_level="ERROR")
"""


@contextmanager
def cases(mode: str) -> Iterator[dict[str, Callable[[], object]]]:
    """For each route, a function that makes one call. `mode` is the client's: `legacy` for the handshake era."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters, stdio_client

    server = [sys.executable, "-c", SERVER]
    routes = {
        "direct": server,
        "holdgate": [sys.executable, "-m", "holdgate", "gateway", "--trust", "--", *server],
        "fastmcp": [sys.executable, "-c", PROXY, *server],
    }

    async def call(client: Client) -> None:
        result = await client.call_tool("echo", {"text": "hello"})
        if result.structured_content != {"result": "hello"}:
            raise RuntimeError(f"the call did not pass: {result}")

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        quiet = stack.enter_context(open(os.devnull, "w"))
        portal = stack.enter_context(start_blocking_portal())
        env = {"HOME": folder, "HOLDGATE_LEDGER": f"sqlite:///{folder}/ledger.db", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        calls: dict[str, Callable[[], object]] = {}
        for name, (program, *arguments) in routes.items():
            process = StdioServerParameters(command=program, args=arguments, env=env, cwd=folder)
            client = stack.enter_context(
                portal.wrap_async_context_manager(Client(stdio_client(process, quiet), mode=mode))
            )
            calls[name] = partial(portal.call, call, client)
            for _ in range(20):
                calls[name]()
        yield calls


def rows() -> Iterator[Row]:
    for mode, era in (("auto", "stateless"), ("legacy", "handshake")):
        with cases(mode) as routes:
            times = race({name: timed(call) for name, call in routes.items()}, rounds=101, turn=0.02)
        work = f"A read through the MCP gateway, {era} client"
        yield Row(work, times["holdgate"], "the direct call", times["direct"], 2.2)
        yield Row(work, times["holdgate"], "fastmcp's proxy", times["fastmcp"], 1)
