"""Running several approved calls at once, each in a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

from holdgate.core._errors import describe
from holdgate.core._result import Result
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.ledger._records import Record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._setup import Setup
from holdgate.runtime.review._carry_out import CarriedOut, carry_out


class CallPool:
    """A `Worker` hands its calls to `advance`. Leaving the `with` block waits for those that have started.

    It sets `wake` whenever a call is settled, since others may have waited for that one.
    """

    def __init__(
        self,
        setup: Setup,
        size: int,
        on_result: Callable[[Result], object],
        on_trouble: Callable[[str], object],
        stop: threading.Event,
        wake: threading.Event,
    ) -> None:
        self._stop, self._wake = stop, wake
        self._setup, self._size, self._on_result, self._on_trouble = setup, size, on_result, on_trouble
        self._threads = ThreadPoolExecutor(size, "holdgate-worker")
        self._running: dict[str, Future[None]] = {}
        self._reporting = threading.Lock()

    async def advance(self, record: Record) -> CarriedOut:
        """Start a call once there is room for it."""
        if len(self._running) >= self._size:
            wait(self._running.values(), return_when="FIRST_COMPLETED")
        self._running = {id: future for id, future in self._running.items() if not future.done()}
        if record.id not in self._running and not self._stop.is_set():
            self._running[record.id] = self._threads.submit(self._run, record)
        return CarriedOut(result_of(record))

    def drain(self) -> bool:
        """Wait for the calls that have started. Returns whether any was settled since the last time."""
        wait(self._running.values())
        settled = self._wake.is_set()
        self._wake.clear()
        return settled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown()

    def _run(self, record: Record) -> None:
        try:
            result, settled = finish(carry_out(self._setup, BLOCKING, record, waits=False))
        except Exception as error:
            self._on_trouble(f"{record.tool} ({record.id}) could not be started: {describe(error)}")
            return
        if settled:
            with self._reporting:
                self._on_result(result)
            self._wake.set()
