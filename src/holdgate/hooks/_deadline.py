"""Giving up before the host does, for instance on a file system that hangs. Some hosts would then run the call."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

JUDGING_SECONDS = 20
RECORDING_SECONDS = 90


class Overdue(BaseException):
    """The time is up. No `except Exception` on the way may turn this into a milder answer."""


@contextmanager
def deadline(seconds: int, what: str) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise Overdue(f"it could not be {what} within {seconds} seconds")

    handler, left = signal.signal(signal.SIGALRM, give_up), signal.alarm(seconds)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.alarm(left)
