"""Signed webhooks, in the Standard Webhooks format, and posting a gate's events to them, whoever caused those.

Each webhook follows the ledger's trail from a thread of its own, so a slow receiver delays no call, and a restart loses
nothing. The pause after a failure is in the ledger too, so that each run of the hook need not find the receiver dead.
"""

import atexit
import base64
import hmac
import json
import logging
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from holdgate.core._errors import HoldgateError, ToolError, WiringError
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.core._text import quote, suggest
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._listeners import EventListener
from holdgate.ledger._records import Event
from holdgate.runtime._memory import LocalMemory
from holdgate.runtime._proposal import Proposal, proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.events._following import Subscription, TryLater

_POLL, _LONGEST_PAUSE, _LAST_CHANCE = 1.0, 300.0, 10.0
_GIVE_UP_AFTER = 3 * 86_400
_HOLDING = (Status.HELD.value, Step.RETURN.value)
_PREFIX = "whsec_"
_WAIT_TO_CONNECT, _DAY = 5.0, 86_400
_GONE = 410
EVENT_NAMES = (
    Status.HELD.value,
    *(step.value for step in Step),
    *("undo_started", "undo_applied", "undo_failed", "undo_in_doubt", "undo_refused", "late_applied", "late_failed"),
    *("reminded", "objected", "prompted", "asked", "granted", "revoked", "pruned"),
    *("paused", "resumed", "forgotten", "gate_renamed", "undo_redone", "partly_undone", "part_redone", "backgrounded"),
)


class Webhook:
    """Posts JSON to `url`, with secret arguments masked. Give it to a gate as `on_hold` or as `on_event`.

    Args:
        secret: As the format's libraries take it: base64, with or without `whsec_` before it. Other text serves too.
        timeout: How many seconds the receiver may take to answer.
        events: As `on_event`, the names of the events to post. By default all.
    """

    def __init__(self, url: str, secret: str, *, timeout: float = 30.0, events: Iterable[str] | None = None) -> None:
        if not url.startswith(("https://", "http://")):
            raise WiringError("a webhook's url must start with https:// or http://")
        if not timeout > 0:
            raise WiringError(f"the webhook's timeout is {timeout!r}; give a number of seconds above 0")
        self._keys = _keys_of(secret)
        self._url = url
        self._timeout = timeout
        self._events = None if events is None else frozenset([events] if isinstance(events, str) else events)
        if unknown := sorted((self._events or set()) - {"*", *EVENT_NAMES}):
            raise WiringError(f"{quote(unknown[0])} is no event; {suggest(unknown[0], EVENT_NAMES)}")

    def __call__(self, proposal: Proposal) -> None:
        message = {"type": "proposal.held", "timestamp": proposal.created_at.isoformat(), "data": proposal.to_dict()}
        self._post(proposal.id, message)

    def _post(self, id: str, message: dict[str, Any]) -> None:
        import httpx2

        body, now = json.dumps(message).encode(), str(int(time.time()))
        signatures = (hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256") for key in self._keys)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(f"v1,{base64.b64encode(each).decode()}" for each in signatures),
        }
        timeout = httpx2.Timeout(self._timeout, connect=min(self._timeout, _WAIT_TO_CONNECT))
        # The URL itself is often a secret, so no message repeats it.
        try:
            with httpx2.stream("POST", self._url, content=body, headers=headers, timeout=timeout) as response:
                status, retry_after = response.status_code, response.headers.get("retry-after", "")
        except httpx2.ReadTimeout:
            raise ToolError(f"the webhook did not answer in {self._timeout:g} s; give it a longer timeout") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"the webhook could not be reached ({type(error).__name__})") from None
        if status == _GONE:
            raise TryLater(f"the webhook answered with status {status}, so it is left alone for a day", _DAY)
        if not 200 <= status < 300:
            raise TryLater(f"the webhook answered with status {status}", min(_seconds_until(retry_after), _DAY))


def _keys_of(secret: str) -> list[bytes]:
    """The keys to sign with. Without the prefix, one receiver takes a secret as it is, and another decodes it."""
    if secret.startswith(_PREFIX):
        encoded = secret.removeprefix(_PREFIX).rstrip("=")
        try:
            keys = [base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)]
        except ValueError:
            raise WiringError(
                f"the webhook's secret starts with {_PREFIX}, but the rest is not base64; copy it again"
            ) from None
    else:
        keys = [secret.encode()]
        with suppress(ValueError):  # Then no library can decode it either.
            keys.append(base64.b64decode(secret + "=="))
    if not keys[0]:
        raise WiringError("the webhook's secret is empty; give one, so that the receiver can check the sender")
    return list(filter(None, keys))


def _seconds_until(retry_after: str) -> float:
    """Read a Retry-After header, which holds seconds or a date."""
    from email.utils import mktime_tz, parsedate_tz

    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - time.time()
    return 0


class _Receiver:
    """One webhook of one gate. With `only_proposals` it was given as `on_hold`, and gets each new proposal alone."""

    def __init__(self, storage: Storage, gate: str, webhook: Webhook, only_proposals: bool) -> None:
        self._storage, self._gate, self._webhook, self._only_proposals = storage, gate, webhook, only_proposals
        self._events = _HOLDING if only_proposals else webhook._events
        name = digest([webhook._url, sorted(webhook._events or ())])  # The URL itself is often a secret.
        whose = [gate, name, "held"] if only_proposals else [gate, name]
        self.subscription = Subscription(storage, digest(whose), _pause_after)

    def wants(self, event: Event) -> bool:
        is_named = self._events is None or "*" in self._events or event.event in self._events
        return is_named and event.gate in (None, self._gate)

    def deliver(self) -> None:
        self.subscription.deliver(lambda event: self.wants(event) and not self._gives_up(event), self._post)

    def _gives_up(self, event: Event) -> bool:
        if given_up := self.subscription.failed_at - event.at.timestamp() > _GIVE_UP_AFTER:
            logging.getLogger("holdgate").error("event %s is given up: the webhook fails after three days", event.seq)
        return given_up

    def _post(self, event: Event) -> None:
        """Post an event, with its call as that stands now."""
        record = self._storage.ledger.get(event.record_id) if event.record_id else None
        if not self._only_proposals:
            about = "gate" if event.tool is None else "proposal" if record and record.proposal else "call"
            message = {"type": f"{about}.{event.event}", "timestamp": event.at.isoformat(), "event": event.to_dict()}
            id, data = f"{event.record_id or 'event'}_{event.seq}", record and proposal_of(record).to_dict()
            self._webhook._post(id, {**message, "data": data})
        elif record:
            self._webhook(proposal_of(record))


class WebhookDelivery:
    """Starts with the gate's first event in this process, and stops when `memory`'s owner is closed or gone."""

    def __init__(
        self, storage: Storage, gate: str, on_hold: Iterable[object], on_event: Iterable[object], memory: LocalMemory
    ) -> None:
        self._memory = weakref.ref(memory)
        self._receivers = [
            _Receiver(storage, gate, each, held)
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
        if any(receiver.wants(event) for receiver in self._receivers):
            self.start(event.seq - 1)
        for _, wake in self._threads:
            wake.set()

    def _carry(self, receiver: _Receiver, wake: threading.Event, stop: threading.Event) -> None:
        while True:
            last = stop.is_set() or self._memory() is None
            wake.clear()
            try:
                receiver.deliver()
            except HoldgateError as error:
                logging.getLogger("holdgate").warning("an event could not be posted, and is kept: %s", error)
                last = last or stop.wait(_POLL)
            else:
                wake.wait(0 if last or stop.is_set() else _POLL)
            if last:
                return


def _pause_after(failures: int) -> float:
    """How long every process leaves a failing receiver alone. One failure may be chance."""
    return 0 if failures == 1 else min(2.0 ** min(failures, 16), _LONGEST_PAUSE)
