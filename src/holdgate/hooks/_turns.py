"""A session in the ledger. It is a thread, and its calls between two prompts of the user are one run, a turn."""

from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from holdgate.config._load import Config
from holdgate.core._call import ToolCall
from holdgate.core._ids import new_id
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.hooks._host import HostEvent, kind_of, target_of
from holdgate.ledger._limits import EVENT_CHARACTERS, cut
from holdgate.ledger._records import Fate, Record
from holdgate.runtime._memory import LocalMemory
from holdgate.runtime._storage import DEFAULT_LEASE, Storage

if TYPE_CHECKING:
    from holdgate.ledger._ledger import Ledger
    from holdgate.runtime.undo._history import PastUndo

WEEK = 7 * 24 * 3600.0
"""How long a call may take, and by default wait. No process watches over it, and its dialog may stay open for days."""


class Turns:
    """Places an event's call in its turn, and finds it again. Its methods raise `LedgerError`."""

    def __init__(self, url: str, gate: str, thread: str, event: HostEvent) -> None:
        self._gate, self._thread, self._event = gate, thread, event
        self.storage, self._memory = Storage(url, DEFAULT_LEASE), LocalMemory()
        self._key = f"turn of {thread}"

    @property
    def ledger(self) -> "Ledger":
        return self.storage.ledger

    def tell_webhook(self, config: Config) -> None:
        """Have this process post the gate's events to the project's webhook, if there is one."""
        if "webhook" in config.values:
            from holdgate.assemble._webhooks import on_event_of, on_hold_of
            from holdgate.runtime.events._webhook import WebhookDelivery

            webhooks = on_hold_of(config), on_event_of(config)
            self._delivery = WebhookDelivery(self.storage, self._gate, *webhooks, self._memory)
            if self._event.moment == "prompt":  # No worker runs for the hook, so each turn posts what is left over.
                self._delivery.start()

    def close(self) -> None:
        self._memory.close()
        self.storage.close()

    def begin_turn(self) -> None:
        turn = self.ledger.memory.update(self._key, lambda old: self._new_turn())
        detail = {"prompt": cut(self._event.prompt, EVENT_CHARACTERS)}
        self.ledger.trail.note("prompted", None, detail, run_id=turn["run"], gate=self._gate, thread=self._thread)

    def continue_turn(self) -> None:
        """Go on with the present run, although the host may now name another turn."""
        self.ledger.memory.update(self._key, lambda old: old and {**old, "id": self._event.turn})

    def unheard_undos(self, project: str) -> "list[PastUndo]":
        """The project's undos and redos since the session's last prompt, the earliest first. Each is given once.

        What it has heard outlasts its end, since it may be resumed. A new session has seen no file, and hears of none.
        """
        from holdgate.runtime.undo._history import catch_up, history

        catch_up(self.ledger, [project])
        heard = self.ledger.memory.get(key := f"undos heard by {self._thread}")
        undos = history(self.ledger, project)
        new = list(takewhile(lambda undo: undo.id != heard["last"], undos) if heard else islice(undos, 1))
        if new or not heard:
            self.ledger.memory.update(key, lambda old: {"last": new[0].id if new else ""})
        return [undo for undo in reversed(new) if undo.happened and heard]

    def end_session(self) -> None:
        self.ledger.memory.update(self._key, lambda old: None)

    def next_place(self) -> tuple[str, int]:
        """Take the next position in the present run. Returns both."""

        def advance(old: dict[str, Any] | None) -> dict[str, Any]:
            turn = self._if_present(old) or self._new_turn()
            return {**turn, "calls": turn["calls"] + 1}

        turn = self.ledger.memory.update(self._key, advance)
        return turn["run"], turn["calls"] - 1

    def present_run(self) -> str | None:
        turn = self._if_present(self.ledger.memory.get(self._key))
        return str(turn["run"]) if turn else None

    def unfinished(self, *statuses: Status) -> list[Record]:
        return self.ledger.find(statuses=statuses, gate=self._gate, thread=self._thread)

    def running(self) -> Record | None:
        """The record of the event's call, if it has begun."""
        found = [record for record in self.unfinished(Status.RUNNING) if self.is_about(record)]
        return found[-1] if found else None

    def first_report(self, record: Record) -> float:
        """When the event's call may have ended. Without an id, its end may have been taken for a later, equal one's."""
        others = () if self._event.call.id else filter(self.is_about, self.ledger.find(run_id=record.run_id))
        ends = (other.ending.get("ran", (None, None))[1] for other in others if other.position > record.position)
        return min(filter(None, ends), default=self._event.at)

    def given_up(self) -> list[Record]:
        """The calls that were settled as ones that may never have run, as by an undo during their dialog."""
        ended = self.ledger.find(statuses=[Status.FAILED, Status.IN_DOUBT], gate=self._gate, thread=self._thread)
        return [record for record in ended if record.ending.get("fate") == Fate.UNKNOWN]

    def proposal(self) -> Record | None:
        """The proposal for the event's call, if one is still held, or approved and unused."""
        waiting = self.unfinished(Status.HELD, Status.APPROVED)
        return next((record for record in waiting if record.fingerprint == self.fingerprint), None)

    @property
    def call_id(self) -> str | None:
        """The id by which the event's call is found again.

        Some hosts give their calls none, and let the user change an edit's text before it runs.
        """
        call = self._event.call
        if self._event.moment == "permission":
            return call.id
        return call.id or digest([call.name, target_of(call) or call.args])[:16]

    @property
    def fingerprint(self) -> str:
        """What an approval of the event's call is for."""
        return digest([self._gate, self._thread, _essence(self._event.call), self._event.cwd])

    def is_about(self, record: Record) -> bool:
        if self.call_id is None or record.request.get("call_id") is None:
            return _essence(record.call) == _essence(self._event.call)
        return record.request["call_id"] == self.call_id

    def _if_present(self, turn: dict[str, Any] | None) -> dict[str, Any] | None:
        """The turn, unless it is over. It is once the host names another, even if the hook missed that prompt."""
        named = "" if self._event.in_subagent else self._event.turn
        if turn is None or turn["gate"] != self._gate or (named and turn["id"] and turn["id"] != named):
            return None
        return turn

    def _new_turn(self) -> dict[str, Any]:
        return {"run": new_id(), "gate": self._gate, "id": self._event.turn, "calls": 0}


def _essence(call: ToolCall) -> list[Any]:
    """A call without the description of its command, which a model words afresh each time."""
    ignored = "description" if kind_of(call) == "shell" else None
    return [call.name, {name: value for name, value in call.args.items() if name != ignored}]
