"""The one loop that runs approved calls. Any number may share a ledger."""

import random
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Self

from holdgate.core._errors import LedgerError, describe
from holdgate.core._result import Result, Status
from holdgate.core._sync_async import BLOCKING, Pace, finish
from holdgate.ledger._records import Record
from holdgate.runtime._contracts import announce_contracts
from holdgate.runtime._proposal import result_of
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._setup import Setup
from holdgate.runtime.events._notify import delivery_of, notify_again
from holdgate.runtime.review._carry_out import Advance, CarriedOut, carry_out, entry_for, is_for_another_version

Pause = Callable[[float], Awaitable[None]]

_PAGE = 200
_NOTICE_INTERVAL = 30.0


class Worker:
    """Runs a gate's approved calls, and tells `on_result` of each that it settles. Once `stop` is set, none starts.

    `advance` takes the place of running a call here and now. It may set `wake` to end a pause.
    """

    def __init__(
        self,
        setup: Setup,
        pace: Pace,
        *,
        on_result: Callable[[Result], object] = lambda result: None,
        advance: Advance | None = None,
        stop: threading.Event | None = None,
        wake: threading.Event | None = None,
    ) -> None:
        self._stop = stop or threading.Event()
        self._wake = wake
        self._setup, self._pace, self._on_result = setup, pace, on_result
        self._advance = advance or partial(carry_out, setup, pace, waits=False)
        self._next_notices = 0.0

    async def work(self, interval: float, on_trouble: Callable[[str], object], pause: Pause | None = None) -> None:
        """Go round until stopped or cancelled, pausing for `interval` seconds when idle. An outage is ridden out.

        A caller on an event loop, which cannot wait for `wake`, brings a `pause` that it can end.
        """
        trouble = False
        while not self._stop.is_set():
            try:
                settled = await self.round()
            except LedgerError as error:
                if not trouble:
                    on_trouble(f"{error}; trying again")
                trouble, settled = True, 0
            else:
                if trouble:
                    on_trouble("the ledger is back")
                trouble = False
            if not settled and not self._stop.is_set():
                await (pause(interval) if pause else self._pace.pause(interval, self._wake or self._stop))
            if self._wake is not None:
                self._wake.clear()

    async def round(self) -> int:
        """Tell people what is due, and run what is approved. Returns how many calls it settled."""
        await self.tell_people()
        return await self.run_approved()

    async def run_approved(self) -> int:
        """Take up every approved proposal that this gate can run, oldest first."""
        setup, count, after = self._setup, 0, None
        await self._pace.block(announce_contracts, setup)
        while page := await self._pace.block(self._page, after):
            after, queue = page[-1].seq, deque(await self._pace.block(self._ours, page))
            while queue and not self._stop.is_set():
                record = await self._pace.block(setup.ledger.get, queue.popleft().id)
                if record is not None and record.status is Status.APPROVED:
                    result, settled = await self._advance(record)
                    if settled:
                        count += 1
                        self._on_result(result)
                    if settled or result.status is Status.APPROVED:
                        continue
                # Another worker is at this place in the queue, so this one goes on from elsewhere.
                queue.rotate(random.randrange(len(queue) or 1))
        return count

    async def tell_people(self) -> None:
        """See to reminders, notices and webhooks, unless that was done just now."""

        setup = self._setup
        if time.monotonic() < self._next_notices:
            return
        self._next_notices = time.monotonic() + min(_NOTICE_INTERVAL, setup.remind_after or _NOTICE_INTERVAL)
        if delivery := delivery_of(setup):
            await self._pace.block(delivery.start)
        if (seconds := setup.remind_after) is not None:
            await self._pace.block(lambda: setup.ledger.remind(setup.name, seconds))
        await notify_again(setup, self._pace)

    def _ours(self, page: list[Record]) -> list[Record]:
        """The calls that this gate could start now."""
        pauses = self._setup.ledger.pauses.present()
        return [
            record
            for record in page
            if (entry := entry_for(self._setup, record)) and not is_for_another_version(entry, record)
            if not any(stops(record, pause) for pause in pauses)
        ]

    def _page(self, after: int | None) -> list[Record]:
        if self._stop.is_set():
            return []
        return self._setup.ledger.find(statuses=[Status.APPROVED], gate=self._setup.name, after=after, limit=_PAGE)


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
