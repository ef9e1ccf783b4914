"""`holdgate worker`."""

import signal
import sys
import threading
from typing import Annotated

import typer

from holdgate.cli._open_gate import opened_gate
from holdgate.cli._options import ConfigOption, LedgerOption
from holdgate.cli._output import complain, output_to
from holdgate.cli._views import show_result
from holdgate.config._load import load_config
from holdgate.config._locations import shown_url
from holdgate.core._result import Result
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.runtime._gate import setup_of
from holdgate.runtime.review._pool import CallPool
from holdgate.runtime.review._worker import Worker


def worker(
    once: Annotated[bool, typer.Option("--once", help="Run what is approved now, then stop.")] = False,
    interval: Annotated[float, typer.Option(min=0.01, metavar="SECONDS", help="The pause when idle.")] = 1.0,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many calls run at once.")] = 1,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Run approved calls as they come. Any number of workers may share a ledger."""
    stdout, stop, wake = sys.stdout, threading.Event(), threading.Event()

    def report(result: Result) -> None:
        with output_to(stdout):
            show_result(result)

    if not once:
        stop_on_signals(stop, wake)
    with opened_gate(load_config(config, runs_tools=True), ledger, serving=True) as gate:
        setup = setup_of(gate)
        with CallPool(setup, concurrency, report, complain, stop, wake) as pool:
            # Alone, a call runs in this thread, where the project's modules opened their connections.
            advance = pool.advance if concurrency > 1 else None
            runner = Worker(setup, BLOCKING, on_result=report, advance=advance, stop=stop, wake=wake)
            if not once:
                complain(f"running the approved calls of {gate.name}, from {shown_url(gate.approvals.url)}")
                finish(runner.work(interval, complain))
                return
            finish(runner.round())
            while pool.drain():
                finish(runner.round())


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
