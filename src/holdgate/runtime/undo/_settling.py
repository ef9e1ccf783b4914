"""Finds which changes are a call's own, and ends the calls whose end no event reports.

A checkpoint sees whatever changes between its two looks. Of that, a call does not own what changed before its command
started or after it ended, what its text proves it not to touch, or what another call or an undo did meanwhile.

    what the agent tells            the call ends as    and an undo takes back
    it was declined                 declined            nothing
    it ran until a time             interrupted         what changed until then
    it ran, or needed no dialog     unreported          all that has changed, as uncertain
    nothing                         unknown             only the loss of files that are missing
"""

import re
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from typing import TYPE_CHECKING

from holdgate.changes._checkpoint import Checkpoint, find_checkpoint
from holdgate.changes._model import ChangesError
from holdgate.changes._store import StoredChanges, load, stands
from holdgate.core._decide import Scope, Verdict
from holdgate.core._prepared import UNREAD
from holdgate.core._result import Result, Status, add_facts
from holdgate.core._tiers import Tier
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._records import Door, Ending, Fate, Record
from holdgate.policy._rules._agent_tools import KINDS
from holdgate.runtime import _life as life
from holdgate.runtime._changes import hidden_from
from holdgate.runtime.undo._history import history, note_about
from holdgate.runtime.undo._transcripts import Trace, trace_of
from holdgate.runtime.undo._turns import projects_of

if TYPE_CHECKING:
    from holdgate.changes._own_changes import Circumstances

_BACKGROUNDED = "backgrounded"
_REASONS = {
    Fate.DECLINED: "it was declined in the agent",
    Fate.INTERRUPTED: "it was interrupted in the agent",
    Fate.UNREPORTED: "it ran, and the agent did not report its end",
    Fate.UNKNOWN: "the agent did not report its end, so it was declined or interrupted",
}
_LATE = 0.5
"""A command that is stopped may still tidy up."""


def finish_checkpoint(ledger: Ledger, record: Record, point: Checkpoint, trace: Trace | None = None) -> StoredChanges:
    """Store the changes of a call whose end is reported just now."""
    return point.finish(**_circumstances(ledger, record, trace or Trace(), None))


def note_background(ledger: Ledger, record: Record, started: float | None) -> None:
    """Note that an agent's command has started, and goes on in the background."""
    note_about(ledger, record, _BACKGROUNDED, record.request["by"], started=started)


def trace_now(ledger: Ledger, record: Record) -> Trace:
    """All that is known of a call whose end is not recorded."""
    if record.door is not Door.HOOK:
        return Trace(ran=True)
    trace = trace_of(record.request["by"], record.request.get("transcript", ""), record.call, record.created_at)
    for event in ledger.trail.read(run_id=record.run_id, record_id=record.id, event=_BACKGROUNDED):
        return trace._replace(ran=True, started=trace.started or event.detail["started"])
    is_certain = trace.ran is None and record.request.get("no_dialog") and is_command(record)
    return trace._replace(ran=True) if is_certain else trace


def fate_of(trace: Trace) -> Fate | None:
    """None means that it ended by itself, at a known time."""
    if not trace.ran:
        return Fate.UNKNOWN if trace.ran is None else Fate.DECLINED
    if trace.ended is None:
        return Fate.UNREPORTED
    return Fate.INTERRUPTED if trace.interrupted else None


def is_over(trace: Trace) -> bool:
    return trace.ran is False or trace.ended is not None


def look_ahead(ledger: Ledger, record: Record, point: Checkpoint, trace: Trace) -> StoredChanges:
    """The changes that settling a call now would find. Its checkpoint stays, and they go with the last reference."""
    changes = point.peek(**_circumstances(ledger, record, trace, fate_of(trace)))
    weakref.finalize(changes, _forget, changes.id)
    return changes


def settle(ledger: Ledger, record: Record, trace: Trace, *, may_wait: bool = False) -> None:
    """End a call whose end is not reported. One that a gate ran itself keeps its status.

    With `may_wait`, a call that is not known to have run keeps its checkpoint, since its dialog may still be open.
    """
    fate, changes, more = fate_of(trace), None, Ending(ran=[trace.started, trace.ended])
    point = find_checkpoint(record.changes_id) if record.changes_id else None
    if point and fate is Fate.DECLINED:
        point.discard()
    elif point and fate is Fate.UNKNOWN and may_wait:
        changes, more["checkpoint"] = point.peek(**_circumstances(ledger, record, trace, fate)), point.id
        more["refunded"] = ledger.counters.refundable(record.id)
    elif point:
        with suppress(ChangesError):  # Its end is recorded all the same, and an undo then says that it is too late.
            changes = point.finish(**_circumstances(ledger, record, trace, fate))
    elif record.changes_id:  # Another process has finished its checkpoint, and was lost before it recorded that.
        with suppress(ChangesError):
            changes = load(record.changes_id)
    if record.door is not Door.HOOK or record.status is not Status.RUNNING:
        return
    reading = UNREAD._replace(changes_id=None if fate is Fate.DECLINED else record.changes_id)
    if changes:
        reading = changes.reading(record.request["cwd"], hidden=hidden_from(record))
    result = Result(record.call, _status(record, trace, changes), _REASONS[fate] if fate else record.ending["reason"])
    if result.status in (Status.DENIED, Status.FAILED):
        result.error = result.reason if fate else f"exit code {trace.exit_code}"
    add_facts(result, {"rehearsed": False, **record.ending.get("audit", {}), **reading.audit})
    life.end(ledger, record, result, reading, {**more, "fate": fate} if fate else more)


def is_command(record: Record) -> bool:
    """Whether a call's changes are found by looking at all files, so that they may hold someone else's."""
    names_its_files = KINDS.get(record.tool.casefold(), ("",))[0] == "edit" or record.tool == "apply_patch"
    return not (names_its_files or is_rehearsed(record))


def command_of(record: Record) -> str:
    kind, key = KINDS.get(record.tool.casefold(), (None, ""))
    text = record.shown_args().get(key)
    return text if kind == "shell" and isinstance(text, str) else ""


def is_rehearsed(record: Record) -> bool:
    return bool(record.ending.get("audit", {}).get("rehearsed"))


def _status(record: Record, trace: Trace, changes: StoredChanges | None) -> Status:
    fate = fate_of(trace)
    if fate is Fate.DECLINED:
        return Status.DENIED
    if fate is Fate.UNREPORTED or (fate is None and not trace.exit_code):
        return Status.APPLIED
    was_asked = record.request["decision"]["verdict"] == Verdict.PROPOSE and not record.decided_by
    if fate and record.ending.get("charged") and (trace.ran or not was_asked):
        return Status.IN_DOUBT  # What a guard has counted stays counted if the call may well have run.
    left_no_mark = not (changes.standing or changes.left) if changes else not record.request.get("undoable")
    return Status.DENIED if fate is Fate.UNKNOWN and left_no_mark else Status.FAILED


def _circumstances(ledger: Ledger, record: Record, trace: Trace, fate: Fate | None) -> "Circumstances":
    return {
        # A start that is only reckoned can be too late, and without a dialog none is needed.
        "started": None if trace.reported and record.request.get("no_dialog") else trace.started,
        "ended": trace.ended and trace.ended + _LATE,
        "reported": trace.reported,
        "lasted": trace.lasted,
        "reach": cache(partial(_reach_of, record)),
        "uses_git": bool(re.search(r"\b(git|gh)\b", command_of(record))),
        "late": fate is Fate.UNREPORTED,
        "maybe_declined": fate is Fate.UNKNOWN,
        "others": _meanwhile(ledger, record, fate),
    }


def _reach_of(record: Record) -> Sequence[str] | None:
    """All that a command changes, if its text proves that. What git does depends on a state that is now past."""
    from holdgate.policy._shell._classify import analyse

    commands = analyse(text, {}) if (text := command_of(record)) else []
    if not commands or any(command.program == "git" and command.tier is not Tier.READ_ONLY for command in commands):
        return None
    from holdgate.policy._consent._effects import Unproven
    from holdgate.policy._consent._proof import prove
    from holdgate.policy._files._judge import Files

    with suppress(Unproven, OSError):
        proof = prove(commands, Files((), Scope(record.request["cwd"], tuple(record.request["folders"])), (), ()))
        return proof.paths if proof.whole else None
    return None


def _meanwhile(ledger: Ledger, record: Record, fate: Fate | None) -> list[tuple[StoredChanges, str]]:
    """What others are known to have changed since a call began, the earliest first, each with whose it is.

    Of two commands nobody knows which one changed a file, unless one of them may not have run at all.
    """
    first = record.request.get("began_as", record.id)
    began, found, others = ledger.starts_in(record.run_id).get(first, 0), set(), []
    for other, end in ledger.ended_since(began):
        if other.id not in (record.id, first) and (fate is Fate.UNKNOWN or not is_command(other)):
            found.add((end, str(other.changes_id), f"{other.tool} in run {other.run_id} changed it"))
    for project in projects_of(record):
        for undo in takewhile(lambda undo: undo.seq >= began, history(ledger, project)):
            if undo.happened or stands(undo.id):
                found.add((undo.seq, undo.id, f"{'a redo' if undo.is_redo else 'an undo'} changed it"))
    for _, id, whose in sorted(found):
        with suppress(ChangesError):
            others.append((load(id), whose))
    return others


def _forget(id: str) -> None:
    with suppress(ChangesError, OSError):
        load(id).forget()
