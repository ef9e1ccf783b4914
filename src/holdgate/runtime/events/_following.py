"""Following the events of every process that shares a ledger."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from holdgate.core._ids import new_id
from holdgate.core._sync_async import BLOCKING, YIELDING, Pace, finish
from holdgate.ledger._records import Event
from holdgate.runtime._memory import memory_key
from holdgate.runtime._storage import Storage

_PAUSE = 0.2
_TURN_SECONDS = 60.0


def follow(storage: Storage, after: int, gate: str | None, timeout: float | None) -> Iterator[Event]:
    while page := finish(_next_page(storage, BLOCKING, after, timeout)):
        yield from (event for event in page if gate in (None, event.gate))
        after = page[-1].seq


async def afollow(storage: Storage, after: int, gate: str | None, timeout: float | None) -> AsyncIterator[Event]:
    while page := await _next_page(storage, YIELDING, after, timeout):
        for event in page:
            if gate in (None, event.gate):
                yield event
        after = page[-1].seq


async def _next_page(storage: Storage, pace: Pace, after: int, timeout: float | None) -> list[Event]:
    give_up = None if timeout is None else time.monotonic() + timeout
    while not (page := await pace.block(_events_after, storage, after)):
        if give_up is not None and time.monotonic() >= give_up:
            break
        await pace.sleep(_PAUSE)
    return page


def _events_after(storage: Storage, after: int) -> list[Event]:
    storage.ledger.sweep()  # Expiry is an event too, and happens only when somebody looks.
    return storage.ledger.trail.following(after)


class Subscription:
    """A receiver's place in the trail, kept in the ledger. Of the processes that share it, one delivers at a time."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._key, self._token = storage, memory_key("", "\0subscriptions", name), new_id()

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
        while _events_after(self._storage, self._storage.ledger.memory.get(self._key)["after"]):
            if (after := self._take_turn(0)) is None:
                return
            try:
                for event in _events_after(self._storage, after):
                    if wanted(event):
                        if self._take_turn(after) is None:
                            return
                        send(event)
                    after = event.seq
            finally:
                self._take_turn(after, seconds=0)

    def _take_turn(self, done: int, seconds: float = _TURN_SECONDS) -> int | None:
        """Note what is delivered, and keep others out for a while. None means that it is another's turn."""

        def change(place: dict[str, Any] | None) -> dict[str, Any]:
            place, now = place or {"after": done}, time.time()
            if place.get("holder") != self._token and place.get("until", 0) > now:
                return place
            return {"after": max(done, place["after"]), "holder": self._token, "until": now + seconds}

        place = self._storage.ledger.memory.update(self._key, change)
        return int(place["after"]) if place["holder"] == self._token else None
