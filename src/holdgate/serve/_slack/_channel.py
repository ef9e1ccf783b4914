"""Keeping one message in a Slack channel for each proposal, true to the ledger.

A message is made from its proposal as that stands now, so dealing with an event twice does no harm.
"""

import threading
from collections.abc import Collection

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from holdgate.core._result import Status
from holdgate.ledger._records import Event, Record
from holdgate.ledger._trail import REMINDED
from holdgate.runtime._memory import memory_key
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.events._following import Subscription
from holdgate.serve._slack._message import message, note

_TOO_LONG = ("invalid_blocks", "msg_too_long", "msg_blocks_too_long")
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed")
_PAGE = 200


class Channel:
    def __init__(
        self, storage: Storage, web: WebClient, channel: str, inbox_url: str | None, gates: Collection[str] | None
    ) -> None:
        self._storage, self._web, self._channel, self._inbox_url, self._gates = storage, web, channel, inbox_url, gates
        self._name = f"slack {channel}"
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

    def show(self, id: str, place: list[str] | None = None) -> None:
        """Bring a proposal's message up to date, or post it. `place` is the channel and time of a particular copy."""
        with self._lock:
            record = self._storage.ledger.get(id)
            place = place or self._place(id)
            if record is None or not record.proposal or (place is None and record.status is not Status.HELD):
                return
            try:
                self._send(record, place, whole=True)
            except SlackApiError as error:
                if error.response.get("error") in _TOO_LONG:
                    self._send(record, place, whole=False)
                elif error.response.get("error") not in _GONE:
                    raise
                elif record.status is Status.HELD:
                    self._send(record, None, whole=True)

    def _deal_with(self, event: Event) -> None:
        id = str(event.record_id)
        if event.event != REMINDED:
            self.show(id)
        elif (place := self._place(id)) and (record := self._storage.ledger.get(id)) and record.status is Status.HELD:
            reminder = note(f"Call {id} is still waiting for a decision.")
            self._web.chat_postMessage(channel=place[0], thread_ts=place[1], reply_broadcast=True, **reminder)

    def _send(self, record: Record, place: list[str] | None, *, whole: bool) -> None:
        content = message(proposal_of(record), self._inbox_url, whole=whole)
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
