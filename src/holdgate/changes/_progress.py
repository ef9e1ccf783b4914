"""Shows on a terminal that work goes on, once it has taken two seconds."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that hears how many of how many steps are done. The line is gone when the work ends."""
    stream, began, count, over = sys.stderr, time.monotonic(), "", threading.Event()

    def hear(done: int, total: int) -> None:
        nonlocal count
        count = f", {100 * done // max(total, 1)}%"

    def show() -> None:
        if not over.wait(PATIENCE):
            while True:
                print(
                    f"{_CLEAR_LINE}{doing}{count} ({time.monotonic() - began:.0f} s)", end="", file=stream, flush=True
                )
                if over.wait(0.2):
                    break
            print(_CLEAR_LINE, end="", file=stream, flush=True)

    shower = threading.Thread(target=show, daemon=True) if stream and stream.isatty() else None
    if shower:
        shower.start()
    try:
        yield hear
    finally:
        over.set()
        if shower:
            shower.join()
