"""One read-only call with three arguments."""

import asyncio
from collections.abc import Iterator
from functools import partial

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from bench import peers
from bench.harness import Row, awaited, fastest, race, timed
from bench.subjects import ARGS, function, tool_set
from holdgate import Gate, Policy


class Arguments(TypedDict):
    ticket: int
    status: str
    urgent: bool


def rows() -> Iterator[Row]:
    others = [function(f"tool_{number}") for number in range(999)]
    policy = Policy(deny=[f"tool_{number}(ticket>{number})" for number in range(999)], allow=["look_up"])
    for is_async, work in ((False, "`execute`, sync function"), (True, "`aexecute`, async function")):
        look_up = function(is_async=is_async)
        gates = {"ours": Gate(tool_set(look_up)), "crowded": Gate(tool_set(*others, look_up), policy=policy)}
        with asyncio.Runner() as runner:
            timers = {peer: awaited(runner, call) for peer, call in runner.run(peers.calls(look_up)).items()}
            names = list(timers)
            timers["floor"] = timed(partial(TypeAdapter(Arguments).validate_python, ARGS))
            for name, gate in gates.items():
                assert gate.execute("look_up", ARGS).output == ARGS["status"]
                call = partial(gate.aexecute if is_async else gate.execute, "look_up", ARGS)
                timers[name] = awaited(runner, call) if is_async else timed(call)
            times = race(timers, rounds=101)
        yield Row(work, times["ours"], *fastest(times, names), 0.5)
        yield Row(work, times["ours"], "a bare pydantic validation", times["floor"], 7)
        yield Row(f"{work}, 1,000 tools and rules", times["crowded"], "one tool, no rule", times["ours"], 1.5)
