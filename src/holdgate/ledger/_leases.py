"""Heartbeats, which tell a slow handler from a dead one."""

import os
import threading
import time
from collections.abc import Callable

from holdgate.core._errors import LedgerError


class Leases:
    """Renews whatever this process holds, from one background thread that ends when there is nothing left."""

    _beating: bool

    def __init__(self, seconds: float, renew: Callable[[list[str]], object]) -> None:
        self.seconds = seconds
        self._renew = renew
        self._reset()

    def hold(self, token: str) -> None:
        if self._process != os.getpid():  # A forked child holds nothing of its parent's, and has no thread.
            self._reset()
        with self._lock:
            self._held.add(token)
            if not self._beating:
                threading.Thread(target=self._beat, name="holdgate-heartbeat", daemon=True).start()
                self._beating = True

    def release(self, token: str) -> None:
        with self._lock:
            self._held.discard(token)

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._held: set[str] = set()
        self._beating = False

    def _beat(self) -> None:
        while True:
            time.sleep(self.seconds / 4)
            with self._lock:
                tokens = list(self._held)
                if not tokens:
                    self._beating = False
                    return
            try:
                self._renew(tokens)
            except LedgerError as error:
                import logging

                logging.getLogger("holdgate").warning("a lease could not be renewed: %s", error)
