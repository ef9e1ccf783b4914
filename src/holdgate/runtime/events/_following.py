"""Following the events of every process that shares a ledger."""

import time
from collections.abc import Callable
from typing import Any

from holdgate.core._errors import ToolError
from holdgate.core._ids import new_id
from holdgate.core._sync_async import Pace
from holdgate.ledger._records import Event
from holdgate.runtime._life import wait
from holdgate.runtime._memory import memory_key
from holdgate.runtime._storage import Storage

_TURN_SECONDS = 60.0


async def next_events(storage: Storage, pace: Pace, after: int, timeout: float | None) -> list[Event]:
    """Wait for a page of the events after this one. It is empty if there was none within `timeout`."""
    return await wait(pace, lambda: pace.block(_events_after, storage, after), bool, timeout)


def _events_after(storage: Storage, after: int) -> list[Event]:
    storage.ledger.sweep()  # Expiry is an event too, and happens only when somebody looks.
    return storage.ledger.trail.following(after)


class TryLater(ToolError):
    """A receiver asks to be left alone for so many seconds."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Subscription:
    """A receiver's place in the trail, kept in the ledger. Of the processes that share it, one delivers at a time.

    `pause_after` says for how many seconds none of them delivers, after so many failures in a row.
    """

    def __init__(self, storage: Storage, name: str, pause_after: Callable[[int], float] = lambda failures: 0) -> None:
        self._storage, self._key, self._token = storage, memory_key("", "\0subscriptions", name), new_id()
        self._pause_after = pause_after
        self.failed_at = 0.0
        """During `deliver`, when the last attempt began, in whichever process, if it failed. Otherwise 0."""

    def begin(self, after: int | None = None) -> bool:
        """Set the first place, by default the present, unless there is one. Returns whether there was none."""
        ledger = self._storage.ledger
        if ledger.memory.get(self._key) is not None:
            return False
        first = {"after": ledger.trail.newest() if after is None else after}
        ledger.memory.update(self._key, lambda place: place or first)
        return True

    def deliver(self, wanted: Callable[[Event], bool], send: Callable[[Event], object]) -> None:
        """Send each new event, in order and at least once. If `send` raises, that event is the next time's first."""
        self.begin()
        while self._is_due() and (place := self._take_turn(_TURN_SECONDS)) is not None:
            after, failures, pause = place["after"], place.get("failures", 0), 0.0
            self.failed_at = place["tried_at"] if failures else 0
            try:
                for event in _events_after(self._storage, after):
                    if wanted(event):
                        # It counts as failed beforehand, since the process may end while a receiver keeps it waiting.
                        pause = self._pause_after(failures := failures + 1)
                        turn = max(pause, _TURN_SECONDS)
                        if self._take_turn(turn, after, failures=failures, tried_at=time.time()) is None:
                            return
                        send(event)
                        failures, pause, self.failed_at = 0, 0, 0
                    after = event.seq
            except TryLater as asked:
                pause = max(pause, asked.seconds)
                raise
            finally:
                self._take_turn(pause, after, failures=failures, holder=None)

    def _is_due(self) -> bool:
        place = self._storage.ledger.memory.get(self._key)
        return self._is_free(place) and bool(_events_after(self._storage, place["after"]))

    def _is_free(self, place: dict[str, Any]) -> bool:
        return bool(place.get("holder") == self._token or place.get("until", 0) <= time.time())

    def _take_turn(self, seconds: float, after: int = 0, **notes: object) -> dict[str, Any] | None:
        """Note how delivery stands, and keep others out for a while. None means that it is not this one's turn."""

        def change(place: dict[str, Any] | None) -> dict[str, Any]:
            if not self._is_free(place := place or {"after": after}):
                return place
            turn = {"after": max(after, place["after"]), "holder": self._token, "until": time.time() + seconds}
            return {**place, **turn, **notes}

        place: dict[str, Any] = self._storage.ledger.memory.update(self._key, change)
        return place if place["holder"] == self._token else None
