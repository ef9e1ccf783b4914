"""Posting a gate's events to its webhooks, whichever process or door caused them.

Each webhook follows the ledger's trail from a thread of its own, so a slow receiver delays no call, and a restart loses
nothing.
"""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from holdgate.core._errors import HoldgateError, ToolError
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._listeners import EventListener
from holdgate.ledger._records import Event
from holdgate.runtime._memory import LocalMemory
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.events._following import Subscription
from holdgate.runtime.events._webhook import Webhook, name_of, post_event, wants

_POLL, _LONGEST_PAUSE, _LAST_CHANCE = 1.0, 300.0, 10.0
_GIVE_UP_AFTER = 3 * 86_400
_HOLDING = (Status.HELD.value, Step.RETURN.value)


class _Receiver(NamedTuple):
    webhook: Webhook
    only_proposals: bool
    """It was given as `on_hold`, so it gets each new proposal, and no other event."""
    subscription: Subscription


class WebhookDelivery:
    """Starts with the gate's first event in this process, and stops when `memory`'s owner is closed or gone."""

    def __init__(
        self, storage: Storage, gate: str, on_hold: Iterable[object], on_event: Iterable[object], memory: LocalMemory
    ) -> None:
        self._storage, self._gate, self._memory = storage, gate, weakref.ref(memory)
        self._receivers = [
            _Receiver(each, held, Subscription(storage, digest([gate, name_of(each), *(["held"] if held else [])])))
            for held, given in ((True, on_hold), (False, on_event))
            for each in given
            if isinstance(each, Webhook)
        ]
        self._lock = threading.Lock()
        self._threads: list[tuple[threading.Thread, threading.Event]] = []
        self._stop = threading.Event()
        self._listener = EventListener(storage.url, gate, [self._hear])

    def start(self, after: int | None = None) -> None:
        """Begin to follow the ledger, unless that has begun. A webhook that is new gets the events `after` this one."""
        with self._lock:
            if any(thread.is_alive() for thread, _ in self._threads) or (memory := self._memory()) is None:
                return
            import httpx2  # noqa: F401  Once the process is ending, it may be too late to import it.

            self._stop, self._threads = threading.Event(), []
            for receiver in self._receivers:
                receiver.subscription.begin(after)
                arguments = (receiver, wake := threading.Event(), self._stop)
                thread = threading.Thread(target=self._carry, args=arguments, name="holdgate-webhook", daemon=True)
                self._threads.append((thread, wake))
                thread.start()
            memory.on_close(self.stop)
            atexit.register(self.stop)

    def stop(self) -> None:
        """Post what is left, if that is quick. Whoever follows the ledger next posts the rest."""
        atexit.unregister(self.stop)
        self._stop.set()
        give_up = time.monotonic() + _LAST_CHANCE
        for thread, wake in self._threads:
            wake.set()
            thread.join(max(give_up - time.monotonic(), 0))

    def _hear(self, event: Event) -> None:
        if any(self._wanted(receiver, event) for receiver in self._receivers):
            self.start(event.seq - 1)
        for _, wake in self._threads:
            wake.set()

    def _carry(self, receiver: _Receiver, wake: threading.Event, stop: threading.Event) -> None:
        pause = _POLL
        while True:
            last = stop.is_set() or self._memory() is None
            wake.clear()
            try:
                receiver.subscription.deliver(partial(self._wanted, receiver), partial(self._post, receiver))
            except HoldgateError as error:
                logging.getLogger("holdgate").warning("an event could not be posted, and is kept: %s", error)
                stop.wait(0 if last else pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                wake.wait(0 if last or stop.is_set() else (pause := _POLL))
            if last:
                return

    def _wanted(self, receiver: _Receiver, event: Event) -> bool:
        wanted = event.event in _HOLDING if receiver.only_proposals else wants(receiver.webhook, event)
        return wanted and event.gate in (None, self._gate)

    def _post(self, receiver: _Receiver, event: Event) -> None:
        record = self._storage.ledger.get(event.record_id) if event.record_id else None
        try:
            if not receiver.only_proposals:
                post_event(receiver.webhook, event, record)
            elif record:
                receiver.webhook(proposal_of(record))
        except ToolError as error:
            if time.time() - event.at.timestamp() < _GIVE_UP_AFTER:
                raise
            logging.getLogger("holdgate").error("event %s is given up after three days: %s", event.seq, error)
