"""Declaring 1,000 function tools."""

from collections.abc import Iterator
from functools import partial

from bench import peers
from bench.harness import Row, fastest, race, timed
from bench.subjects import function, tool_set
from holdgate import Gate


def rows() -> Iterator[Row]:
    functions = [function(f"tool_{number}") for number in range(1000)]
    timers = {peer: timed(partial(declare, functions)) for peer, declare in peers.DECLARE.items()}
    times = race({**timers, "ours": timed(lambda: Gate(tool_set(*functions)))}, rounds=3, turn=0)
    yield Row("Declaring 1,000 function tools", times["ours"], *fastest(times, list(timers)), 0.75)
