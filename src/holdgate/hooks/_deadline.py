"""Giving up before the host does, for instance on a file system that hangs. Some hosts would then run the call."""

import signal

JUDGING_SECONDS = 20
RECORDING_SECONDS = 90


class Overdue(BaseException):
    """No `except Exception` on the way may turn this into a milder answer."""


class Deadline:
    def __init__(self, seconds: int, what: str) -> None:
        self._seconds, self._what = seconds, what

    def __enter__(self) -> None:
        def give_up(*_: object) -> None:
            raise Overdue(f"it could not be {self._what} within {self._seconds} seconds")

        try:
            self._before = signal.signal(signal.SIGALRM, give_up), signal.alarm(self._seconds)
        except ValueError:  # Only the main thread has signals.
            self._before = None, 0

    def __exit__(self, *_: object) -> None:
        handler, seconds = self._before
        if handler is not None:
            signal.signal(signal.SIGALRM, handler)
            signal.alarm(seconds)
