"""Timing contestants in turns, so that a noisy machine slows them all alike."""

import asyncio
import gc
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

BIN = Path(sys.executable).parent
Timer = Callable[[int], float]
"""Does its work so many times, and returns the seconds that it took."""


class Row(NamedTuple):
    work: str
    ours: float
    other: str
    theirs: float
    target: float | None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        target = "" if self.target is None else f"≤ {self.target:g}" + " (missed)" * (ratio > self.target)
        cells = [self.work, self._show(self.ours), f"{self.other}: {self._show(self.theirs)}", f"{ratio:.2f}", target]
        return f"| {' | '.join(cells)} |"

    def _show(self, value: float) -> str:
        if self.unit != "s":
            return f"{value:,.0f} {self.unit}"
        scale, unit = (1e6, "µs") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
        return f"{value * scale:.3g} {unit}"


def timed(work: Callable[[], object]) -> Timer:
    def timer(count: int) -> float:
        started = perf_counter()
        for _ in range(count):
            work()
        return perf_counter() - started

    return timer


def awaited(runner: asyncio.Runner, work: Callable[[], Awaitable[object]]) -> Timer:
    async def timer(count: int) -> float:
        started = perf_counter()
        for _ in range(count):
            await work()
        return perf_counter() - started

    return lambda count: runner.run(timer(count))


def spawned(*argv: str | Path, stdin: str = "", expect: str = "") -> Timer:
    def work() -> None:
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=True)
        assert expect in done.stdout, done.stdout

    return timed(work)


def race(timers: Mapping[str, Timer], *, rounds: int = 41, turn: float = 0.01) -> dict[str, float]:
    """The median seconds of one piece of each work, over `rounds` turns of about `turn` seconds each."""
    gc.collect()
    gc.freeze()  # The peers' modules would make every full collection slow, whoever set it off.
    for timer in timers.values():
        timer(1)
    counts = {name: max(1, round(turn / timer(1))) for name, timer in timers.items()} if turn else {}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(timer(counts.get(name, 1)) / counts.get(name, 1))
    return {name: median(samples) for name, samples in times.items()}


def fastest(times: Mapping[str, float], names: list[str]) -> tuple[str, float]:
    name = min(names, key=times.__getitem__)
    return f"{name}, the fastest of {len(names)} peers", times[name]
