"""Posting a gate's events to its webhooks, whichever process or door caused them.

Each webhook follows the ledger's trail from a thread of its own, so a slow receiver delays no call, and a restart loses
nothing. The pause after a failure is in the ledger too, so that each run of the hook need not find the receiver dead.
"""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from holdgate.core._errors import HoldgateError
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
            _Receiver(each, held, _subscription(storage, gate, each, held))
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
        while True:
            last = stop.is_set() or self._memory() is None
            wake.clear()
            try:
                receiver.subscription.deliver(partial(self._is_to_post, receiver), partial(self._post, receiver))
            except HoldgateError as error:
                logging.getLogger("holdgate").warning("an event could not be posted, and is kept: %s", error)
                last = last or stop.wait(_POLL)
            else:
                wake.wait(0 if last or stop.is_set() else _POLL)
            if last:
                return

    def _wanted(self, receiver: _Receiver, event: Event) -> bool:
        wanted = event.event in _HOLDING if receiver.only_proposals else wants(receiver.webhook, event)
        return wanted and event.gate in (None, self._gate)

    def _is_to_post(self, receiver: _Receiver, event: Event) -> bool:
        if not self._wanted(receiver, event):
            return False
        if given_up := receiver.subscription.failed_at - event.at.timestamp() > _GIVE_UP_AFTER:
            logging.getLogger("holdgate").error("event %s is given up: the webhook fails after three days", event.seq)
        return not given_up

    def _post(self, receiver: _Receiver, event: Event) -> None:
        record = self._storage.ledger.get(event.record_id) if event.record_id else None
        if not receiver.only_proposals:
            post_event(receiver.webhook, event, record)
        elif record:
            receiver.webhook(proposal_of(record))


def _subscription(storage: Storage, gate: str, webhook: Webhook, only_proposals: bool) -> Subscription:
    return Subscription(storage, digest([gate, name_of(webhook), *(["held"] if only_proposals else [])]), _pause_after)


def _pause_after(failures: int) -> float:
    """How long every process leaves a failing receiver alone. One failure may be chance."""
    return 0 if failures == 1 else min(2.0 ** min(failures, 16), _LONGEST_PAUSE)
