"""`holdgate worker`, which follows its settings as they change."""

import signal
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from holdgate.cli._open_gate import GateOptions, opened_gate
from holdgate.cli._output import complain
from holdgate.cli._views import show_result
from holdgate.config._load import find_config, load_config
from holdgate.config._locations import shown_url
from holdgate.core._errors import HoldgateError
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.policy._policy import rulebook_of
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime.review._worker import CallPool, Worker

_RETRY_SECONDS = 30


def worker(
    options: GateOptions,
    once: Annotated[bool, typer.Option("--once", help="Run what is approved now, then stop.")] = False,
    interval: Annotated[float, typer.Option(min=0.01, metavar="SECONDS", help="The pause when idle.")] = 1.0,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many calls run at once.")] = 1,
) -> None:
    """Run approved calls as they come. Any number of workers may share a ledger."""
    stop, wake = threading.Event(), threading.Event()

    def work(gate: Gate, until: threading.Event) -> None:
        setup = setup_of(gate)
        with CallPool(setup, concurrency, show_result, complain, until, wake) as pool:
            # Alone, a call runs in this thread, where the project's modules opened their connections.
            advance = pool.advance if concurrency > 1 else None
            runner = Worker(setup, BLOCKING, on_result=show_result, advance=advance, stop=until, wake=wake)
            if not once:
                complain(f"running the approved calls of {gate.name}, from {shown_url(gate.approvals.url)}")
                finish(runner.work(interval, complain))
                return
            finish(runner.round())
            while pool.drain():
                finish(runner.round())

    if not once:
        stop_on_signals(stop, wake)
    path, has_started = options.config or find_config(), False
    while not stop.is_set():
        until = _StoppedOrChanged(stop, [path] if path else [])
        try:
            with opened_gate(settings := load_config(path, runs_tools=True), options.ledger, serving=True) as gate:
                files = [settings.path or "", *rulebook_of(gate.policy).protected]
                until.watch(file for file in files if file == settings.path or file.endswith((".toml", ".json")))
                has_started = True
                work(gate, until)
        except HoldgateError as error:
            if once or not has_started:
                raise
            complain(f"{error}\nno call starts until that is mended")
            give_up = time.monotonic() + _RETRY_SECONDS  # The fault may lie elsewhere, as with a server that is down.
            while not until.is_set() and time.monotonic() < give_up:
                stop.wait(interval)
        if once and not until.is_set():
            return
        if until.is_set() and not stop.is_set():
            complain("the settings have changed, so they are read again; a change to Python code needs a restart")


class _StoppedOrChanged(threading.Event):
    """Counts as set once the worker is to stop, or one of its files has changed. It is asked before every call."""

    def __init__(self, stop: threading.Event, paths: Iterable[str]) -> None:
        super().__init__()
        self._stop, self._seen = stop, dict[str, bytes | None]()
        self.watch(paths)

    def watch(self, paths: Iterable[str]) -> None:
        self._seen = {path: _content(path) for path in paths} | self._seen

    def is_set(self) -> bool:
        if self._stop.is_set() or any(_content(path) != seen for path, seen in self._seen.items()):
            self.set()
        return super().is_set()


def _content(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def stop_on_signals(*events: threading.Event) -> None:
    """Set the events at the first SIGINT or SIGTERM. A second one ends the process at once."""

    def set_all() -> None:
        for event in events:
            event.set()

    def on_signal(number: int, frame: object) -> None:
        # From a thread, since the interrupted code may hold an event's lock.
        threading.Thread(target=set_all).start()
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
