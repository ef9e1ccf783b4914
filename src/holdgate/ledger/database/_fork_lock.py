"""Sharing a database between threads, and carrying no connection across a fork.

A child that inherits a SQLite connection believes that it holds its parent's file locks. It would then go on writing to
a log that the parent has deleted, and two processes could each start the same call.
"""

import os
import threading
import weakref
from collections.abc import Callable

from holdgate.core._errors import LedgerError

_WAIT_SECONDS = 30


class ConnectionLock:
    """Take `writing` to be the only writer. Enter this object itself to use a connection beside others.

    At most `most_readers` are inside at once, which bounds the number of connections.
    """

    def __init__(self, disconnect: Callable[[], None], most_readers: int) -> None:
        self._most_readers = most_readers
        self._disconnect = weakref.WeakMethod(disconnect)
        self._renew()
        with _forking:
            _everyone.add(self)

    def __enter__(self) -> None:
        with self._idle:
            if not self._idle.wait_for(lambda: self._readers < self._most_readers, timeout=_WAIT_SECONDS):
                raise LedgerError(
                    f"all {self._most_readers} connections to the ledger stayed busy for {_WAIT_SECONDS} seconds; "
                    "check the database's load and locks"
                )
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._idle:
            self._readers -= 1
            self._idle.notify_all()

    def _renew(self) -> None:
        # Threads queue here, since SQLite's own wait for its one writer is a loop of sleeps.
        self.writing = threading.RLock()
        self._idle = threading.Condition()
        self._readers = 0

    def _pause(self) -> None:
        self.writing.acquire()
        self._idle.acquire()
        self._idle.wait_for(lambda: not self._readers, timeout=_WAIT_SECONDS)
        if disconnect := self._disconnect():
            disconnect()

    def _resume(self) -> None:
        self._idle.release()
        self.writing.release()


_everyone: weakref.WeakSet[ConnectionLock] = weakref.WeakSet()
_paused: list[ConnectionLock] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for lock in list(_everyone):
        _paused.append(lock)
        lock._pause()


def _after_fork(go_on: Callable[[ConnectionLock], None]) -> None:
    while _paused:
        go_on(_paused.pop())
    _forking.release()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(ConnectionLock._resume),
    after_in_child=lambda: _after_fork(ConnectionLock._renew),
)
