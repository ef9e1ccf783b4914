"""Keeping one message in a Slack channel for each proposal, true to the ledger.

A message is made from its proposal as that stands now, so dealing with an event twice does no harm.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from holdgate.config._locations import shown_url
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.core._text import quote
from holdgate.guards._objections import PRINCIPAL
from holdgate.ledger._records import Event, Record
from holdgate.ledger._trail import REMINDED
from holdgate.runtime._memory import memory_key
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.events._following import Subscription
from holdgate.serve._slack._message import Click, message, note

_PASSING = ("ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout")
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed")
CURES = {
    "channel_not_found": "give the channel's id, and invite the app to it",
    "not_in_channel": "invite the app to the channel, with /invite @holdgate",
    "is_archived": "unarchive the channel, or name another",
    "missing_scope": "make the app from `holdgate slack --manifest`, and install it again",
    **dict.fromkeys(
        ("invalid_auth", "token_revoked", "token_expired", "account_inactive"),
        "check SLACK_BOT_TOKEN and SLACK_APP_TOKEN",
    ),
}
"""The errors that are about the app's set-up, and not about one message."""
_PAGE = 200


class Channel:
    """`tell` gets lines for the operator."""

    def __init__(
        self, storage: Storage, web: WebClient, table: Mapping[str, Any], tell: Callable[[str], object]
    ) -> None:
        self._storage, self._web, self._tell = storage, web, tell
        self._channel, self._inbox_url, self._gates = table["channel"], table.get("inbox_url"), table.get("gates")
        self._ledger_mark = digest(shown_url(storage.url))[:8]
        self._name = f"slack {self._channel}"
        self._subscription = Subscription(storage, self._name)
        self._caught_up = False
        self._lock = threading.Lock()

    def keep_up(self) -> None:
        """Post what was held before the channel was set up, then deal with each new event."""
        self._subscription.begin()
        if not self._caught_up:
            after = None
            while held := self._storage.ledger.find(statuses=[Status.HELD], after=after, limit=_PAGE):
                for record in held:
                    if self._is_ours(record.gate) and self._place(record.id) is None:
                        self.show(record.id)
                after = held[-1].seq
            self._caught_up = True
        self._subscription.deliver(lambda event: bool(event.record_id) and self._is_ours(event.gate), self._deal_with)

    def owns(self, click: Click, channel: str) -> bool:
        """Whether a click in a channel is on a call of this ledger. A copy of a ledger has the same calls."""
        if self._storage.ledger.get(click.id) is None:
            return False
        return click.ledger_mark in ("", self._ledger_mark) or channel == (self._place(click.id) or [self._channel])[0]

    def show(self, id: str, place: list[str] | None = None) -> None:
        """Bring a proposal's message up to date, or post it. `place` is the channel and time of a particular copy."""
        with self._lock:
            record = self._storage.ledger.get(id)
            if record is None or not record.proposal:
                return
            place = place or self._place(id)
            if (place is None or not self._update(record, place)) and _waits_for_staff(record):
                self._send_what_fits(record, None)

    def _deal_with(self, event: Event) -> None:
        id = str(event.record_id)
        if event.event != REMINDED:
            self.show(id)
        elif (place := self._place(id)) and (record := self._storage.ledger.get(id)) and _waits_for_staff(record):
            reminder = note(f"Call {id} is still waiting for a decision.")
            try:
                self._web.chat_postMessage(channel=place[0], thread_ts=place[1], reply_broadcast=True, **reminder)
            except SlackApiError as error:
                self._give_up(f"the reminder of {id}", error)

    def _update(self, record: Record, place: list[str]) -> bool:
        """Change a proposal's message. Returns whether that was possible."""
        try:
            self._send_what_fits(record, place)
        except SlackApiError as error:
            if error.response.get("error") not in _GONE:
                self._give_up(f"a change to the message of {record.id}", error)
            return False
        return True

    def _give_up(self, what: str, error: SlackApiError) -> None:
        """Go on without something that Slack refuses for good, since it would hold up every later message."""
        if _may_pass(error):
            raise error
        self._tell(f"Slack answered {quote(str(error.response.get('error')))} to {what}, which is left out")

    def _send_what_fits(self, record: Record, place: list[str] | None) -> None:
        """Send a proposal's message, or its short form if Slack refuses what the call holds."""
        try:
            self._send(record, place, whole=True)
        except SlackApiError as error:
            if _may_pass(error) or error.response.get("error") in _GONE:
                raise
            self._send(record, place, whole=False)

    def _send(self, record: Record, place: list[str] | None, *, whole: bool) -> None:
        content = message(proposal_of(record), self._inbox_url, self._ledger_mark, whole=whole)
        if place is not None:
            self._web.chat_update(channel=place[0], ts=place[1], **content)
            return
        posted = self._web.chat_postMessage(channel=self._channel, unfurl_links=False, unfurl_media=False, **content)
        self._storage.ledger.memory.update(self._key(record.id), lambda _: [posted["channel"], posted["ts"]])

    def _is_ours(self, gate: str | None) -> bool:
        return self._gates is None or gate in self._gates

    def _place(self, id: str) -> list[str] | None:
        place: list[str] | None = self._storage.ledger.memory.get(self._key(id))
        return place

    def _key(self, id: str) -> str:
        return memory_key("", f"\0{self._name}", id)


def _waits_for_staff(record: Record) -> bool:
    """Whether a proposal belongs in the channel. One that only its principal may approve is that person's affair."""
    return record.status is Status.HELD and set(record.needs or ()) != {PRINCIPAL}


def _may_pass(error: SlackApiError) -> bool:
    """Whether the same request may succeed later, by itself or once the app is set up rightly."""
    return error.response.status_code != 200 or error.response.get("error") in (*_PASSING, *CURES)
