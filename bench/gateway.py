"""One read-only MCP call over stdio: directly, through `holdgate gateway`, and through fastmcp's proxy."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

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
def cases(mode: str = "auto") -> Iterator[dict[str, Callable[[], object]]]:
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


if __name__ == "__main__":
    for mode in ("auto", "legacy"):
        with cases(mode) as calls:
            times: dict[str, list[float]] = {name: [] for name in calls}
            for _ in range(500):
                for name, make in calls.items():
                    started = time.perf_counter()
                    make()
                    times[name].append(time.perf_counter() - started)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        print(mode, *(f"{name} {m * 1000:.2f} ms ({m / medians['direct']:.2f}x)" for name, m in medians.items()))
