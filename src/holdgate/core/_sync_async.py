"""One body of logic for sync and async callers.

The logic is written as coroutines that wait only through a `Pace`. At the `BLOCKING` pace nothing ever suspends, so
`finish` runs such a coroutine to its end with no event loop.
"""

import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

if TYPE_CHECKING:
    from anyio import CapacityLimiter
    from anyio.lowlevel import RunVar

_MOST_OWN_THREADS = 40

P = ParamSpec("P")
T = TypeVar("T")


class Pace:
    """A way to wait: by blocking the calling thread, as this class does, or on an event loop, as `_Yielding` does."""

    inline = True

    async def block(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call something that may block, such as the ledger."""
        return function(*args, **kwargs)

    async def run_handler(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `block`, for a user's code. However slow that is, it cannot use up the threads that `block` needs."""
        return function(*args, **kwargs)

    async def settle(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `block`, but it happens even while the caller is being cancelled."""
        return await self.claim(partial(function, *args, **kwargs), lambda result: None)

    async def claim(self, take: Callable[[], T], give_up: Callable[[T], object]) -> T:
        """Call `take` as `settle` would.

        If the caller is cancelled meanwhile, `give_up` gets its result, so that no lease is left.
        """
        return take()

    async def wait(self, awaitable: Awaitable[T]) -> T:
        return _run_to_end(awaitable)

    async def sleep(self, seconds: float) -> None:
        threading.Event().wait(seconds)

    async def pause(self, seconds: float, stop: threading.Event) -> None:
        """Sleep, but no longer than until the caller is stopped: here by `stop`, and on a loop by cancellation."""
        stop.wait(seconds)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a user's function, be it sync or async."""
        value = function(*args) if self.inline or is_async(function) else await self.run_handler(function, *args)
        return await self.wait(value) if isinstance(value, Awaitable) else value


class _Yielding(Pace):
    """Waits on the caller's event loop, and moves whatever blocks to a worker thread."""

    inline = False

    async def block(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        from anyio import CapacityLimiter, to_thread

        if (threads := _own_threads().get(None)) is None:
            _own_threads().set(threads := CapacityLimiter(_MOST_OWN_THREADS))
        return await to_thread.run_sync(partial(function, *args, **kwargs), limiter=threads)

    async def run_handler(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        from anyio import to_thread

        return await to_thread.run_sync(partial(function, *args, **kwargs))

    async def claim(self, take: Callable[[], T], give_up: Callable[[T], object]) -> T:
        taking = _Once(take)
        if cancelled := await self._see_through(taking):
            await self._see_through(_Once(lambda: give_up(taking.result())))
            raise cancelled
        return taking.result()

    async def _see_through(self, work: "_Once[Any]") -> BaseException | None:
        """Wait for work to end, and return the cancellation that came meanwhile. No shield stops asyncio's own."""
        from anyio import CancelScope, get_cancelled_exc_class

        cancelled = None
        while not work.done:
            try:
                with CancelScope(shield=True):
                    await self.block(work.run)
            except get_cancelled_exc_class() as error:
                cancelled = error
        return cancelled

    async def wait(self, awaitable: Awaitable[T]) -> T:
        return await awaitable

    async def sleep(self, seconds: float) -> None:
        from anyio import sleep

        await sleep(seconds)

    async def pause(self, seconds: float, stop: threading.Event) -> None:
        await self.sleep(seconds)


@cache
def _own_threads() -> "RunVar[CapacityLimiter]":
    """Each event loop's threads for holdgate's own blocking work."""
    from anyio.lowlevel import RunVar

    return RunVar("holdgate_threads")


class _Once(Generic[T]):
    """Work that happens once, however many threads are sent to do it."""

    def __init__(self, function: Callable[[], T]) -> None:
        self.done = False
        self._function = function
        self._lock = threading.Lock()
        self._error: BaseException | None = None

    def run(self) -> None:
        with self._lock:
            try:
                if not self.done:
                    self._value = self._function()
            except BaseException as error:
                self._error = error
            self.done = True

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value


BLOCKING, YIELDING = Pace(), _Yielding()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that was given the `BLOCKING` pace."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("a coroutine suspended at the blocking pace")


def call_anywhere(function: Callable[..., Any], *args: Any) -> None:
    """Call a user's function from code that blocks. An async one runs on the caller's event loop, if there is one."""
    if isinstance(value := function(*args), Awaitable):
        from anyio import from_thread

        try:
            from_thread.run_sync(bool)
        except RuntimeError:  # No event loop sent this thread.
            _run_to_end(value)
        else:
            from_thread.run(YIELDING.wait, value)


def is_async(function: object) -> bool:
    from inspect import iscoroutinefunction

    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


class _Loop:
    """One thread's event loop. It lasts between calls, since async clients bind to the loop that first used them."""

    def __init__(self) -> None:
        import asyncio
        import weakref

        self.process = os.getpid()
        self.loop = asyncio.new_event_loop()
        weakref.finalize(self, self.loop.close)


_per_thread = threading.local()


def _run_to_end(awaitable: Awaitable[T]) -> T:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A sync call from inside a running loop, as in a notebook: that loop cannot be entered twice.
        from concurrent.futures import ThreadPoolExecutor
        from contextvars import copy_context

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, lambda: _run_to_end(awaitable)).result()
    if getattr(_per_thread, "own", None) is None or _per_thread.own.process != os.getpid():
        _per_thread.own = _Loop()
    task = asyncio.ensure_future(awaitable, loop=_per_thread.own.loop)
    try:
        result: T = _per_thread.own.loop.run_until_complete(task)
    finally:
        task.cancel()  # After an interrupt, it must not go on during the next call.
    return result
