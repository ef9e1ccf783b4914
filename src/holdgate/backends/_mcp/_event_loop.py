"""The one event loop on which MCP connections live, so that sync code and any other loop can share them."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a thread does not survive a fork.


def home() -> asyncio.AbstractEventLoop:
    if (loop := _loops.get(os.getpid())) is None:
        with _lock:
            if (loop := _loops.get(os.getpid())) is None:
                loop = _loops[os.getpid()] = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="holdgate-mcp", daemon=True).start()
    return loop


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, home())


def run_at_home(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the home loop, and block until it ends."""
    if _running() is home():
        coroutine.close()
        raise RuntimeError("this would block the loop that it waits for; call it from a worker thread")
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # After an interrupt, it must not go on unseen.


async def at_home(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on the home loop. Cancelling the caller cancels it."""
    return await on_loop(home(), coroutine)


async def on_loop(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    running = _running()
    if running is loop:
        return await coroutine
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    if running is not None:
        return await asyncio.wrap_future(future)
    from anyio import to_thread

    try:
        return await to_thread.run_sync(future.result, abandon_on_cancel=True)  # The caller runs on trio.
    finally:
        future.cancel()


def _running() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
