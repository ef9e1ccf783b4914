"""The events that ask for no verdict: the end of a call, a prompt, and the end of a session.

A host says nothing of a call that its user declines or interrupts. Such a call ends at the next prompt, with no
changes: what has changed by then may be the user's own work.
"""

from holdgate.changes._checkpoint import find_checkpoint
from holdgate.changes._store import load, release
from holdgate.core._decide import Verdict
from holdgate.core._ids import new_id
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core._result import Result, Status, add_facts
from holdgate.core._text import shorten
from holdgate.core._tiers import Tier
from holdgate.hooks._host import kind_of
from holdgate.hooks._keep_codes import void_code
from holdgate.hooks._session import AgentSession
from holdgate.ledger._limits import EVENT_CHARACTERS, cut
from holdgate.ledger._records import Record
from holdgate.policy._files._secret_values import mask_for
from holdgate.runtime import _life as life

DECLINED = "it was declined or interrupted in the agent"


def take_note(session: AgentSession) -> None:
    """Record an event that asks for no verdict."""
    event, turns = session.event, session.turns
    if event.moment == "prompt":
        session.remember_start()
        _end_unreported(session, subagents=False)  # A sub-agent may work on in the background while the user writes.
        turns.begin_turn()
        if session.guards:
            session.guards.note_prompt(event.prompt)
        if session.config.left_out("ledger"):
            session.warning = "the ledger that holdgate.toml names is not used until you run `holdgate trust` here"
    elif event.moment == "end":
        _end_unreported(session, subagents=True)
        for waiting in session.fallbacks.forget():
            release(waiting)
        turns.end_session()
        session.forget_start()
    elif (record := turns.running()) and is_rehearsed(record):
        give_up(session, record)  # The wrapper would have ended its record.
    else:
        end_call(session, record)
        why = "the user answered in the agent's own dialog, and the call ran"
        life.withdraw(turns.ledger, lambda: filter(None, [turns.proposal()]), session.by, why)


def end_call(session: AgentSession, record: Record | None) -> None:
    """Record how the event's call ended, and let the guards count on it if it succeeded."""
    event, guards, reading = session.event, session.guards, UNREAD
    try:
        if record is not None:
            try:
                reading = _changes_made(record)
            finally:  # Its end is recorded even if its changes cannot be found.
                life.end(session.turns.ledger, record, _result(session, record, reading), reading)
    finally:
        if guards and event.succeeded and guards.reach(event.parts):
            guards.note_success(event.parts, record.id if record else new_id(), event.output)


def give_up(session: AgentSession, record: Record, refusal: life.Refusal | None = None) -> None:
    """End a call that has begun, and that was refused after all or of which the host said no more."""
    ledger = session.turns.ledger
    if not void_code(record.id):  # Its rehearsal goes on in the background.
        return
    if record.changes_id and not release(record.changes_id):
        kept = Result(record.call, Status.APPLIED, "its changes were kept, and then its process was lost")
        add_facts(kept, record.ending.get("audit", {}))
        life.end(ledger, record, kept, _changes_made(record))
        return
    was_asked = record.request["decision"]["verdict"] == Verdict.PROPOSE and not record.decided_by
    # What a guard has counted stays counted if the call may well have run.
    status = Status.IN_DOUBT if record.ending.get("charged") and not was_asked else Status.DENIED
    life.refuse(ledger, record, refusal or life.Refusal(status, DECLINED))


def give_up_rehearsals(session: AgentSession) -> None:
    """End the session's rehearsals that were not kept, before a command runs where it could keep one.

    A host that refuses a rewritten command shows it to the model, with the code that keeps it.
    """
    for record in filter(is_rehearsed, session.turns.unfinished(Status.RUNNING)):
        give_up(session, record)


def is_rehearsed(record: Record) -> bool:
    return bool(record.ending.get("audit", {}).get("rehearsed"))


def _end_unreported(session: AgentSession, *, subagents: bool) -> None:
    for record in session.turns.unfinished(Status.RUNNING):
        if subagents or not record.request.get("in_subagent"):
            give_up(session, record)


def _changes_made(record: Record) -> Reading:
    if not record.changes_id:
        return UNREAD
    point = find_checkpoint(record.changes_id)
    return (point.finish() if point else load(record.changes_id)).reading(record.request["cwd"])


def _result(session: AgentSession, record: Record, reading: Reading) -> Result:
    mask = mask_for([*session.scope.folders, session.scope.cwd])
    error = shorten(mask.text(session.event.error), 2000) or None
    result = Result(record.call, Status.FAILED if error else Status.APPLIED, record.ending["reason"])
    result.error = error
    # What a read returns may be a secret, and an edit's answer repeats the file.
    if kind_of(record.call) != "edit" and record.request["decision"]["tier"] != Tier.READ_ONLY:
        result.output = cut(mask.within(session.event.output), EVENT_CHARACTERS)
    add_facts(result, {"rehearsed": False, **record.ending.get("audit", {}), **reading.audit})
    return result
