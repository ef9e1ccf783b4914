"""Knows the processes outside the view, which a rehearsed command takes for dead."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

_USUAL_PLACES = ("", "tmp", "tmp/pids", "run", "var/run", "pids", "log", "logs")


def ticks_since_boot() -> int:
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def runs_since_before(process: int, ticks: int) -> bool:
    """Whether a process is that old. A younger one may just share its id with one that the command had."""
    with suppress(OSError), open(f"/proc/{process}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[19]) <= ticks
    return False


def is_live_pid_file(path: str, ticks: int) -> bool:
    if path.endswith((".pid", "/pid")) and os.path.isfile(path):
        with suppress(OSError, ValueError, IndexError), open(path, "rb") as file:
            return runs_since_before(int(file.read(64).split()[0]), ticks)
    return False


def live_pid_files(working: Iterable[str]) -> Iterator[str]:
    """The files in the usual places that name a running process. Whoever reads one is about to look for it."""
    now = ticks_since_boot()
    for folder in {"/tmp", "/run", *(os.path.join(folder, place) for folder in working for place in _USUAL_PLACES)}:
        with suppress(OSError):
            paths = (os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".pid"))
            yield from (os.path.realpath(path) for path in paths if is_live_pid_file(path, now))
