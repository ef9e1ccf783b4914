"""A read-only MCP call: direct, through the gateway, and through fastmcp's proxy."""

from collections.abc import Iterator

from bench.gateway import cases
from bench.harness import Row, race, timed


def rows() -> Iterator[Row]:
    with cases() as routes:
        times = race({name: timed(call) for name, call in routes.items()}, rounds=101, turn=0.02)
    yield Row("A read through the MCP gateway", times["holdgate"], "the direct call", times["direct"], 2.2)
    yield Row("A read through the MCP gateway", times["holdgate"], "fastmcp's proxy", times["fastmcp"], 1)
