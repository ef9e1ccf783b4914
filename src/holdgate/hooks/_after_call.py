"""The events that ask for no verdict: the end of a call, a prompt, the end of a turn, and a session's start and end.

A host says nothing of a call that its user declines or interrupts, or of when one in the background ends. Such a call
is settled once the transcript shows it to be over, and at the latest at the next prompt.
"""

from contextlib import suppress

from holdgate.changes._checkpoint import find_checkpoint
from holdgate.changes._model import ChangesError
from holdgate.changes._start import looks_of, reckoned_start
from holdgate.changes._store import StoredChanges, load, release
from holdgate.changes._store_folder import discard_checkpoint
from holdgate.core._errors import describe
from holdgate.core._ids import new_id
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core._result import Result, Status, add_facts, unrun
from holdgate.core._text import shorten
from holdgate.core._tiers import Tier
from holdgate.hooks._background import NO_DIALOG, warm_in_background
from holdgate.hooks._formatters import note_edit
from holdgate.hooks._host import HostEvent, kind_of
from holdgate.hooks._keep_codes import void_code
from holdgate.hooks._session import AgentSession
from holdgate.hooks._turns import WEEK
from holdgate.ledger._limits import EVENT_CHARACTERS, cut
from holdgate.ledger._records import Ending, Fate, Record
from holdgate.policy._files._secret_values import SecretMask, mask_for
from holdgate.runtime import _life as life
from holdgate.runtime._changes import hidden_from
from holdgate.runtime.undo import _settling as settling
from holdgate.runtime.undo._settling import is_rehearsed
from holdgate.runtime.undo._transcripts import Trace, trace_of
from holdgate.runtime.undo._turns import note_missed

_REPORTED_WITHIN = 0.5
_MOST_TOLD = 40


def take_note(session: AgentSession) -> None:
    """Record an event that asks for no verdict."""
    event = session.event
    if event.moment == "start":
        warm_in_background(session.start)
        return
    turns = session.turns
    if event.moment == "prompt":
        session.remember_start()
        _settle_unreported(session)
        if event.ended_in_background:  # The user has not written.
            turns.continue_turn()
        else:
            turns.begin_turn()
            if session.guards:
                session.guards.note_prompt(event.prompt)
        session.for_model = _news_of_undos(session)
        if session.config.left_out("ledger"):
            session.warning = "the ledger that holdgate.toml names is not used until you run `holdgate trust` here"
    elif event.moment == "stop":
        _settle_unreported(session)
    elif event.moment == "end":
        _settle_unreported(session)
        for waiting in session.fallbacks.forget():
            release(waiting)
        turns.end_session()
        session.forget_start()
    elif (record := turns.running()) and is_rehearsed(record):
        give_up(session, record)  # The wrapper would have ended its record.
    else:
        if not record and any(kind_of(part) in ("shell", "edit") for part in event.parts):
            record = _take_up_again(session)
        if record and event.in_background:
            settling.note_background(turns.ledger, record, _trace_at_end(session, record).started)
        else:
            end_call(session, record)
        why = "the user answered in the agent's own dialog, and the call ran"
        life.withdraw(turns.ledger, lambda: filter(None, [turns.proposal()]), session.by, why)


def end_call(session: AgentSession, record: Record | None) -> None:
    """Record how the event's call ended, and let the guards count on it if it succeeded."""
    event, guards = session.event, session.guards
    try:
        if record is not None:
            _end(session, record)
    finally:
        if guards and event.succeeded and guards.reach(event.parts):
            guards.note_success(event.parts, record.id if record else new_id(), event.output)


def give_up(session: AgentSession, record: Record, refusal: life.Refusal | None = None) -> None:
    """End a call that has begun and that was refused after all, or a rehearsal of which the host said no more."""
    ledger = session.turns.ledger
    if not void_code(record.id):  # Its rehearsal goes on in the background.
        return
    if record.changes_id and not release(record.changes_id):
        kept = Result(record.call, Status.APPLIED, "its changes were kept, and then its process was lost")
        add_facts(kept, record.ending.get("audit", {}))
        life.end(ledger, record, kept, _reading(record, load(record.changes_id)))
    elif refusal:
        life.refuse(ledger, record, refusal)
    else:
        fate = Fate.INTERRUPTED if settling.trace_now(ledger, record).interrupted else Fate.DECLINED
        why = "it was declined or interrupted in the agent, and nothing of its rehearsal was kept"
        life.end(ledger, record, unrun(record.call, Status.DENIED, why), more={"fate": fate})


def give_up_rehearsals(session: AgentSession) -> None:
    """End the session's rehearsals that were not kept, before a command runs where it could keep one.

    A host that refuses a rewritten command shows it to the model, with the code that keeps it.
    """
    for record in filter(is_rehearsed, session.turns.unfinished(Status.RUNNING)):
        give_up(session, record)


def settle_ended(session: AgentSession, running: list[Record]) -> None:
    """Settle the commands that ended a while ago. The end of a more recent one may be about to be reported."""
    for record in filter(settling.is_command, running):
        trace = settling.trace_now(session.turns.ledger, record)
        if trace.ended and trace.ended < session.event.at - _REPORTED_WITHIN:
            settling.settle(session.turns.ledger, record, trace)


def _take_up_again(session: AgentSession) -> Record | None:
    """A new record for the event's call, if that was settled as one that may never run."""
    if not (settled := list(filter(session.turns.is_about, session.turns.given_up()))):
        return None
    if (kept := settled[-1].ending.get("checkpoint")) and find_checkpoint(kept):
        return life.begin_again(session.turns.ledger, settled[-1], WEEK)
    note_missed(session.project)
    session.warning = "`holdgate undo` will miss this call, which had been settled as one that may never run"
    return None


def _is_due(event: HostEvent, record: Record) -> bool:
    """Whether an event shows that a call's time is over. A sub-agent may work on while the user writes."""
    is_users_turn = event.moment == "prompt" and not (event.ended_in_background or record.request.get("in_subagent"))
    return is_users_turn or event.moment == "end"


def _settle_unreported(session: AgentSession) -> None:
    event, ledger = session.event, session.turns.ledger
    for record in session.turns.unfinished(Status.RUNNING):
        is_due = _is_due(event, record)
        if is_rehearsed(record):
            if is_due:
                give_up(session, record)
            continue
        trace = settling.trace_now(ledger, record)
        if (id := record.call.id) and id in event.ended_in_background:
            trace = trace._replace(ran=True, ended=trace.ended or event.at, exit_code=event.ended_in_background[id])
        if is_due or settling.is_over(trace):
            settling.settle(ledger, record, trace)
    in_use = {record.changes_id for record in session.turns.unfinished(Status.RUNNING)}
    for record in session.turns.given_up():
        if (kept := record.ending.get("checkpoint")) and kept not in in_use and _is_due(event, record):
            discard_checkpoint(kept)


def _end(session: AgentSession, record: Record) -> None:
    ledger, trace, reading = session.turns.ledger, _trace_at_end(session, record), UNREAD
    mask = mask_for([*session.scope.folders, session.scope.cwd])
    try:
        if record.changes_id:
            point = find_checkpoint(record.changes_id)
            changes = settling.finish_checkpoint(ledger, record, point, trace) if point else load(record.changes_id)
            reading = _reading(record, changes, mask)
            if changes.missed:
                session.warning = f"this call cannot be wholly undone; {changes.caveat}"
            if not (settling.is_command(record) or is_rehearsed(record)):
                note_edit(session, record, changes.paths)
    except BaseException as error:
        reading = UNREAD._replace(audit={"no_undo": f"what it changed could not be found: {describe(error)}"})
        raise
    finally:  # Its end is recorded even if its changes cannot be found.
        more: Ending = {"ran": [trace.started, trace.ended or session.event.at]}
        if session.event.interrupted:
            more["fate"] = Fate.INTERRUPTED
        life.end(ledger, record, _result(session, record, reading, mask), reading, more)


def _trace_at_end(session: AgentSession, record: Record) -> Trace:
    """When the event's call ran. If that fills the time since its checkpoint, the transcript is not even opened."""
    event = session.event
    if event.at - (event.seconds or 0) - record.created_at < NO_DIALOG:
        return Trace(ran=True)
    trace = trace_of(session.by, event.transcript, record.call, record.created_at)
    if trace.started is not None or record.request.get("no_dialog") or not record.changes_id:
        return trace
    reported = session.turns.first_report(record)
    started = reckoned_start(looks_of(record.changes_id), reported, event.seconds) or None
    return Trace(True, started, trace.ended or event.at, reported=reported, lasted=event.seconds)


def _reading(record: Record, changes: StoredChanges, mask: SecretMask | None = None) -> Reading:
    return changes.reading(record.request["cwd"], hidden=hidden_from(record, mask))


def _result(session: AgentSession, record: Record, reading: Reading, mask: SecretMask) -> Result:
    error = shorten(mask.text(session.event.error), 2000) or None
    result = Result(record.call, Status.FAILED if error else Status.APPLIED, record.ending["reason"])
    result.error = error
    # What a read returns may be a secret, and an edit's answer repeats the file.
    if kind_of(record.call) != "edit" and record.request["decision"]["tier"] != Tier.READ_ONLY:
        result.output = cut(mask.within(session.event.output), EVENT_CHARACTERS)
    add_facts(result, {"rehearsed": False, **record.ending.get("audit", {}), **reading.audit})
    return result


def _news_of_undos(session: AgentSession) -> str:
    """What the model must know of the undos and redos since its last prompt, lest it go on from files that are gone."""
    undos, changes = session.turns.unheard_undos(session.project), []
    for undo in undos:
        with suppress(ChangesError):
            changes.append(load(undo.id))
    if not changes:
        return ""
    from holdgate.changes._net import NetChanges
    from holdgate.runtime.undo._listing import net_listing

    if not (files := net_listing(NetChanges(changes), changes, session.project, _MOST_TOLD)):
        return ""
    how = "`holdgate redo`" if all(undo.is_redo for undo in undos) else "`holdgate undo`"
    lines = [f"{word if word in ('', 'removed') else 'put back'} {name}".strip() for word, name in files]
    return "\n".join([
        f"holdgate: since your last prompt the user has run {how}, so these files in {session.project} are not as you "
        "last saw them. Read them again before you rely on them, and do not repeat undone work unless asked to.",
        *lines,
    ])  # fmt: skip
