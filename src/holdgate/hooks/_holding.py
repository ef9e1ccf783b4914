"""A question as a proposal, which any reviewer can decide while the host waits.

The host runs the call, so an approval is used up by the one hook that moves the proposal on from `approved`. A
proposal outlasts the wait: once it is approved, the same call passes when the session next sends it.
"""

import time
from collections.abc import Sequence
from typing import NoReturn

from holdgate.core._errors import describe
from holdgate.core._json import thaw
from holdgate.core._prepared import Reading
from holdgate.core._result import Status
from holdgate.core._text import shorten, visible
from holdgate.hooks._history import LEASE, History, rehearsal_ending
from holdgate.hooks._host import kind_of, target_of
from holdgate.hooks._project import Project
from holdgate.hooks._question import lifting_rules
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Charge, Ending, OverLimit, Record, Request, Transition
from holdgate.runtime._memory import memory_key
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._session import GRANTS

_PAUSE = 0.2
_USED = "was for one call, and another has used it"


class Refused(Exception):
    """A held call may not run. The model is told the message."""


def granted(rules: Rules, ruling: Ruling) -> Ruling | None:
    """The ruling under an allow rule that a reviewer has granted to the session, if there is one."""
    history = rules.project.history
    grants = tuple(history.ledger.memory.get(memory_key(history.gate, history.thread, GRANTS)) or ())
    if not grants or not ruling.yields_to_a_rule:
        return None
    rules.scope = rules.scope._replace(grants=grants)
    again = rules.rule()
    return again if again.word == "allow" and again.decision.rule in grants else None


def propose(record: Record, question: str, rules: Rules, ruling: Ruling, title: str) -> Record:
    """Hold a new record, and tell those who are to be told."""
    project, call, request = rules.project, rules.event.call, record.request
    files = ", ".join(dict.fromkeys(target_of(part) for part in rules.event.parts if kind_of(part) == "edit"))
    what = f"run {target_of(call)}" if kind_of(call) == "shell" else f"change {files}" if files else ""
    request["ask"] = f"Let {title} {visible(shorten(what or f'use {call.name} {target_of(call)}'.strip(), 300))}?"
    # The host runs the call as the model wrote it, so a reviewer cannot edit it.
    fixed = {name: {"const": thaw(value)} for name, value in call.args.items()}
    request["schema"] = {"type": "object", "properties": fixed, "required": [*fixed], "additionalProperties": False}
    lifting = lifting_rules(rules, ruling)
    request["suggested_rule"] = lifting[0] if len(lifting) == 1 else None
    if ruling.objections:
        request["objections"], request["needs"] = ruling.objections, ruling.needs
    if ruling.rehearsal:
        from holdgate.changes._store import load

        load(ruling.rehearsal["changes_id"]).set_aside(record.id)
    record.ending["reason"] = question
    record = record._replace(proposal=True, fingerprint=project.history.fingerprint, needs=ruling.needs or None)
    lasts = project.config.values.get("approvals", {}).get("expires_after", LEASE)
    stored = project.history.ledger.add(record, ttl=lasts)
    _announce(project, stored)
    return stored


def wait_for_approval(history: History, proposal: Record, seconds: float) -> Record:
    """The proposal, once it is approved. Raises `Refused` for any other end."""
    give_up, question = time.monotonic() + seconds, proposal.ending["reason"]
    while proposal.status is Status.HELD and (left := give_up - time.monotonic()) > 0:
        time.sleep(min(_PAUSE, left))
        proposal = history.ledger.get(proposal.id) or proposal
    if proposal.status is Status.APPROVED:
        return proposal
    if proposal.status is Status.HELD:
        nobody = f"Nobody answered within {seconds:g} s" if seconds else "A person must approve it first"
        raise Refused(
            f"{question} {nobody}, so the call has not run, and is held as proposal {proposal.id}. Do not try another "
            f"way. Ask the user to run `holdgate approve {proposal.id}`, and then send the same call again."
        )
    if proposal.status in (Status.RUNNING, Status.APPLIED, Status.FAILED, Status.SKIPPED):
        raise Refused(f"the approval of proposal {proposal.id} {_USED}")
    raise Refused(f"proposal {proposal.id} did not run: {proposal.ending.get('reason', proposal.status)}")


def let_through(proposal: Record, rules: Rules) -> tuple[Record, Ruling]:
    """Judge an approved call again, and use its approval up. Returns its running record, or raises `Refused`."""
    history, seen = rules.project.history, proposal.request.get("objections", [])
    ruling = rules.rule()
    if ruling.word == "deny":
        _end(history, proposal, Step.DENY, ruling.reason)
    if not set(ruling.objections) <= set(seen):
        _end(history, proposal, Step.GO_STALE, f"the approver did not see this: {ruling.reason}; send the call again")
    if rehearsal := proposal.request.get("reading"):
        from holdgate.rehearsal._driver import take_up

        shown = Reading(True, rehearsal["before"], rehearsal["after"], changes_id=proposal.changes_id)
        reading = take_up(shown, rules.consented, rules.scope).reading
        if reading.refusal:
            _end(history, proposal, Step.GO_STALE, f"{reading.refusal}; send the call again")
        if reading.decision and reading.decision.forbidden:
            _end(history, proposal, Step.DENY, reading.decision.reason)
        ruling.rehearsal = rehearsal
    # Where the host itself asked, the call already has a running record.
    first = history.running() if rules.event.moment == "permission" else None
    try:
        record = _start(history, proposal, first, ruling.guards.charges(seen) if ruling.guards else ())
    except OverLimit:
        _end(history, proposal, Step.DENY, "another call has used up a guard's limit meanwhile")
    return record, ruling


def _start(history: History, proposal: Record, first: Record | None, charges: Sequence[Charge]) -> Record:
    ledger, ending = history.ledger, rehearsal_ending(proposal.request.get("reading"))
    request: Request = {**proposal.request, "call_id": first.request["call_id"] if first else history.call_id}
    if proposal.run_id == history.present_run():
        started = ledger.advance(Transition(proposal, Step.START, history.by, ending, request, charges=charges))
    else:  # It runs in a later turn, and must be undone with that turn.
        record = history.placed(request, {"reason": proposal.ending["reason"], **ending}, Status.RUNNING)
        record = record._replace(
            decided_by=proposal.decided_by, principal=proposal.principal, changes_id=proposal.changes_id
        )
        if proposal.changes_id:
            from holdgate.changes._store import load

            load(proposal.changes_id).set_aside(record.id)
        why: Ending = {"reason": f"{proposal.ending['reason']}, and ran in a later turn, as {record.id}"}
        started = ledger.advance(Transition(proposal, Step.SKIP, history.by, why)) and [
            ledger.add(record, charges=charges)
        ]
    if not started:
        raise Refused(f"the approval of proposal {proposal.id} {_USED}")
    if first:
        history.give_up(first, f"it waited for a reviewer, and goes on as {started[0].id}")
    return started[0]


def _end(history: History, proposal: Record, step: Step, reason: str) -> NoReturn:
    history.ledger.advance(Transition(proposal, step, history.by, {"reason": reason}))
    raise Refused(f"proposal {proposal.id} was approved, but did not run: {reason}")


def _announce(project: Project, proposal: Record) -> None:
    """A cloned project does not choose who hears of its calls. The proposal stands even if nobody can be told."""
    if not project.config.values or not project.is_trusted:
        return
    from holdgate.assemble._notices import on_hold_of

    try:
        for tell in on_hold_of(project.config):
            tell(proposal_of(proposal))
    except Exception as error:
        project.history.ledger.trail.note(
            "notice_failed", None, {"error": describe(error)}, record_id=proposal.id, run_id=proposal.run_id
        )
