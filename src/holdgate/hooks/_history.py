"""A host's calls in the ledger. A session is a thread, and its calls between two prompts of the user are one run.

    before   The call is recorded as running, and a checkpoint is taken.
    after    The record ends, with what has changed since the checkpoint.

A host says nothing of a call that its user declines or interrupts. Such a record ends at the next prompt, with no
changes: what has changed by then may be the user's own work.
"""

import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from holdgate.config._load import sqlite_path
from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import HoldgateError
from holdgate.core._ids import new_id
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.hooks._host import HostEvent, kind_of, target_of
from holdgate.hooks._tickets import void_ticket
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._limits import EVENT_CHARACTERS, cut, cut_arguments
from holdgate.ledger._records import Door, Ending, Record, Request, Transition

if TYPE_CHECKING:
    from holdgate.ledger._ledger import Ledger
    from holdgate.ledger._records import Charge

LEASE = 7 * 24 * 3600.0
"""No process watches over a host's call, and its dialog may stay open for days."""
DECLINED = "it was declined or interrupted in the agent"


class History:
    """One session's records. Every method raises `HoldgateError` if the ledger cannot be used."""

    def __init__(self, url: str, gate: str, event: HostEvent, by: str) -> None:
        self.url, self.gate, self.event, self.by = url, gate, event, by
        self.thread = visible(shorten(event.session, 200)) or by

    @cached_property
    def ledger(self) -> "Ledger":
        from holdgate.ledger._ledger import Ledger

        return Ledger(self.url, LEASE)

    def close(self) -> None:
        if "ledger" in vars(self):
            vars(self).pop("ledger").database.close()

    def begin_turn(self) -> None:
        self.end_unreported(subagents=False)
        turn = self.ledger.memory.update(self._turn_key, lambda old: self._new_turn())
        detail = {"prompt": cut(self.event.prompt, EVENT_CHARACTERS)}
        self.ledger.trail.note("prompted", None, detail, run_id=turn["run"], gate=self.gate, thread=self.thread)

    def end_session(self) -> None:
        self.end_unreported(subagents=True)
        self.ledger.memory.update(self._turn_key, lambda old: None)

    def end_unreported(self, *, subagents: bool) -> None:
        """A sub-agent may work on in the background while the user writes."""
        for record in self.unfinished(Status.RUNNING):
            if subagents or not record.request.get("in_subagent"):
                self.give_up(record)

    def give_up_rehearsals(self) -> None:
        """Void the session's tickets, before a command runs where it could use one.

        A host that refuses a rewritten command shows it to the model, with its ticket.
        """
        for record in self.unfinished(Status.RUNNING):
            if is_rehearsed(record):
                self.give_up(record)

    def give_up(self, record: Record, refusal: str = "") -> None:
        """End a running record whose call was refused, or of which the host said no more."""
        if refusal:
            self.abandon(record, Step.DENY, refusal)
            return
        was_asked = record.request["decision"]["verdict"] == Verdict.PROPOSE and not record.decided_by
        # What a guard has counted stays counted if the call may well have run.
        self.abandon(record, Step.LOSE_TRACK if record.ending.get("charged") and not was_asked else Step.DENY, DECLINED)

    def abandon(self, record: Record, step: Step, why: str) -> None:
        """End a running record whose call the host did not see through."""
        from holdgate.changes._checkpoint import find_checkpoint
        from holdgate.changes._store import release

        void_ticket(record.id)
        if point := find_checkpoint(record.id):
            point.discard()
        ending: Ending = {"reason": why, "error": why}
        if record.changes_id and not release(record.changes_id):
            step, ending = Step.SUCCEED, {"reason": "its changes were kept, and then its process was lost"}
        elif record.changes_id:
            ending |= {"reading": {"before": None, "after": None, "diff": ""}, "audit": {"rehearsed": True}}
            self._change(Transition(record, step, ending=ending, changes_id=""))
            return
        self._change(Transition(record, step, ending=ending))

    def new_record(self, decision: Decision, folder: str, status: Status, rehearsal: dict[str, Any] | None) -> Record:
        """The event's call, as a record that is not stored yet."""
        request: Request = {
            "call_id": self.call_id,
            "args": dict(self.event.call.args),
            "by": self.by,
            "decision": decision.to_dict(),
            "cwd": self.event.cwd,
            "folders": [os.path.realpath(folder)],
            "undoable": decision.tier is not Tier.READ_ONLY and kind_of(self.event.parts[0]) in ("shell", "edit"),
        }
        if self.event.in_subagent:
            request["in_subagent"] = True
        ending = rehearsal_ending(rehearsal)
        if rehearsal and status is not Status.RUNNING:
            request["reading"], ending = rehearsal, {"audit": ending["audit"]}
        record = self.placed(request, {"reason": decision.reason, **ending}, status)
        return record._replace(changes_id=(rehearsal or {}).get("changes_id"))

    def add_counted(self, record: Record, charges: "Sequence[Charge]") -> Record:
        """Add a running record, together with what the guards count of it."""
        from holdgate.ledger._records import OverLimit

        try:
            return self.ledger.add(record, charges=charges)
        except OverLimit:
            raise HoldgateError("another call has just used up a guard's limit; send this one again") from None

    def placed(self, request: Request, ending: Ending, status: Status) -> Record:
        """A record in the next place of the present run."""

        def advance(old: dict[str, Any] | None) -> dict[str, Any]:
            turn = self._present(old) or self._new_turn()
            return {**turn, "calls": turn["calls"] + 1}

        turn, now = self.ledger.memory.update(self._turn_key, advance), time.time()
        place = (new_id(), turn["run"], turn["calls"] - 1, self.gate, self.thread, visible(self.event.call.name))
        return Record(*place, status, False, request, ending, now, now, door=Door.HOOK, project=self.gate[5:])

    def present_run(self) -> str | None:
        turn = self._present(self.ledger.memory.get(self._turn_key))
        return str(turn["run"]) if turn else None

    def note_question(self, record: Record, question: str) -> None:
        """A question in the host's own dialog is no proposal, since no reviewer can answer it."""
        about = {"record_id": record.id, "run_id": record.run_id, "gate": self.gate, "thread": self.thread}
        detail = {"args": cut_arguments(record.request["args"]), "reason": question}
        if rule := record.request["decision"]["rule"]:
            detail["rule"] = rule
        self.ledger.trail.note("asked", self.by, detail, tool=record.tool, status=Status.HELD.value, **about)

    def take_checkpoint(self, record: Record) -> None:
        """An edit names its files, so only they are saved, wherever they lie. Any other call may change any."""
        from holdgate.changes._checkpoint import begin_checkpoint

        if all(kind_of(part) == "edit" for part in self.event.parts):
            paths = (os.path.join(self.event.cwd, os.path.expanduser(target_of(part))) for part in self.event.parts)
            begin_checkpoint(files=list(paths), id=record.id)
        elif record.request["decision"]["tier"] != Tier.READ_ONLY:
            self.give_up_rehearsals()
            begin_checkpoint(record.request["folders"], skip=list(filter(None, [sqlite_path(self.url)])), id=record.id)

    def running(self) -> Record | None:
        """The record of the event's call, if it has one."""
        found = [record for record in self.unfinished(Status.RUNNING) if self.is_about(record)]
        return found[-1] if found else None

    def is_about(self, record: Record) -> bool:
        if self.call_id is None or record.request.get("call_id") is None:
            return _essence(record.call) == _essence(self.event.call)
        return record.request["call_id"] == self.call_id

    def unfinished(self, *statuses: Status) -> list[Record]:
        return self.ledger.find(statuses=statuses, gate=self.gate, thread=self.thread)

    def end_call(self, record: Record) -> None:
        """Record how the event's call ended, even if its changes cannot be found."""
        from holdgate.changes._checkpoint import find_checkpoint

        # What a read returns may be a secret, and an edit's answer repeats the file.
        telling = kind_of(record.call) != "edit" and record.request["decision"]["tier"] != Tier.READ_ONLY
        error = shorten(self.event.error, 2000) or None
        ending: Ending = {"output": cut(self.event.output, EVENT_CHARACTERS) if telling else None, "error": error}
        changes_id = None
        try:
            if point := find_checkpoint(record.id):
                reading = (changes := point.finish()).reading(record.request["cwd"])
                ending["reading"] = {"before": reading.before, "after": reading.after, "diff": reading.diff}
                ending["audit"] = {"rehearsed": False, "changes": changes.summary}
                changes_id = changes.id
        finally:
            self._change(Transition(record, Step.FAIL if error else Step.SUCCEED, ending=ending, changes_id=changes_id))

    def proposal(self) -> Record | None:
        """The session's proposal for the event's call, if one is still held, or approved and unused."""
        for record in self.unfinished(Status.HELD, Status.APPROVED):
            now = self.ledger.get(record.id) if record.fingerprint == self.fingerprint else None
            if now is not None and now.status in (Status.HELD, Status.APPROVED):  # It may just have expired.
                return now
        return None

    def withdraw_proposal(self) -> None:
        """The user answered the host's dialog before any reviewer answered."""
        if proposal := self.proposal():
            why: Ending = {"reason": "the user answered in the agent's own dialog, and the call ran"}
            self.ledger.advance(Transition(proposal, Step.WITHDRAW, self.by, why))

    @property
    def call_id(self) -> str | None:
        """Some hosts give their calls no id, and let the user change an edit's text before it runs."""
        call = self.event.call
        if self.event.moment == "permission":
            return call.id
        return call.id or digest([call.name, target_of(call) or call.args])[:16]

    @property
    def fingerprint(self) -> str:
        """What an approval is for."""
        return digest([self.gate, self.thread, _essence(self.event.call), self.event.cwd])

    def _change(self, change: Transition) -> None:
        """Only the whole ledger gives back what guards have counted."""
        self.ledger.advance(change)

    @property
    def _turn_key(self) -> str:
        """It is no digest, since loading a hash function would slow every event."""
        return f"turn of {self.thread}"

    def _present(self, turn: dict[str, Any] | None) -> dict[str, Any] | None:
        """A turn is over once the host names another, even if the hook has not heard its prompt."""
        named = "" if self.event.in_subagent else self.event.turn
        if turn is None or turn["gate"] != self.gate or (named and turn["id"] and turn["id"] != named):
            return None
        return turn

    def _new_turn(self) -> dict[str, Any]:
        return {"run": new_id(), "gate": self.gate, "id": self.event.turn, "calls": 0}


def is_rehearsed(record: Record) -> bool:
    return bool(record.ending.get("audit", {}).get("rehearsed"))


def rehearsal_ending(rehearsal: dict[str, Any] | None) -> Ending:
    """A running record names its rehearsal's changes before they are kept, so that no crash can hide them from undo."""
    if rehearsal is None:
        return {}
    if "after" not in rehearsal:
        return {"audit": rehearsal["audit"]}
    return {"audit": rehearsal["audit"], "reading": {"before": None, "after": None, "diff": rehearsal["diff"]}}


def _essence(call: ToolCall) -> list[Any]:
    """A model words its description of a command afresh each time, and that changes nothing of what runs."""
    ignored = "description" if kind_of(call) == "shell" else None
    return [call.name, {name: value for name, value in call.args.items() if name != ignored}]
