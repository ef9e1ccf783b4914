"""Records as people and agents see them."""

import os
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from holdgate.config._project import FILE_NAME
from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import ProposalError
from holdgate.core._json import is_empty, thaw, to_text
from holdgate.core._result import Outcome, Result, Status, add_facts, add_note, hide_secrets
from holdgate.core._tiers import Tier
from holdgate.core.contracts._secrets import masked
from holdgate.core.tools._question import generated_question
from holdgate.ledger._records import Door, Record, moment
from holdgate.runtime._quorum import places, still_needed


@dataclass(frozen=True, kw_only=True, repr=False)
class Proposal:
    """A held call as it stands now. Secret arguments are masked throughout."""

    id: str
    call: ToolCall
    status: Status
    ask: str
    tier: Tier
    reason: str
    """Why it has its present status."""
    rule: str | None
    version: int
    """Pass this with a decision, to tie the decision to what was on the screen."""
    gate: str
    thread: str | None
    run_id: str
    position: int
    cwd: str | None
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    asked_by: str | None
    decided_by: str | None
    note: str
    """The words of the person who rejected, redirected or resolved it."""
    asked_args: dict[str, Any] | None
    """The model's own arguments, if the approver edited them."""
    missing: str | None
    """The argument that the approver must fill in first, if there is one."""
    schema: dict[str, Any]
    before: Any
    after: Any
    diff: str
    suggested_rule: str | None
    """A narrow allow rule that would let such a call run from now on."""
    needs_state: bool
    """It was held under a state passed to `run`, so it runs only with a state given at approval or by `load_state`."""
    undoable: bool
    output: Any
    error: str | None
    principal: str | None = None
    """The person or tenant for whom the agent acted."""
    needs: dict[str, int] = field(default_factory=dict)
    """How many approvers of each role it takes, where `*` is anyone but the principal. If empty, anyone may approve."""
    votes: dict[str, str] = field(default_factory=dict)
    """Who has approved it, with the role that they fill."""
    still_needed: dict[str, int] = field(default_factory=dict)
    hindrance: str = ""
    """Why it could not start now, even if it were approved: a pause, or a deploy that has changed its contract."""
    _door: Door = Door.GATE

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in ("id", "call", "status", "ask", "tier", "reason"))
        return f"Proposal({', '.join(shown)})"

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        times = {name: value.isoformat() for name, value in values.items() if isinstance(value, datetime)}
        return {**values, **times, "call": self.call.to_dict(), "status": self.status.value, "tier": self.tier.value}


ProposalRef = str | Proposal | Result | None
"""An id or its first digits, or what has one. None is here so that `result.proposal_id` passes a type checker."""
RunRef = str | Outcome | None


def proposal_id_of(ref: ProposalRef) -> str:
    id = ref.proposal_id if isinstance(ref, Result) else ref.id if isinstance(ref, Proposal) else ref
    if id is None:
        raise ProposalError("that call was not held, so it has no proposal; look at its status")
    return id


def run_id_of(ref: RunRef) -> str:
    if ref is None:
        raise ProposalError("that call only read, so it belongs to no run")
    return ref.id if isinstance(ref, Outcome) else ref


def proposal_of(record: Record, hindrance: str = "") -> Proposal:
    request, ending, scrub = record.request, record.ending, record.scrub
    decision, fill, asked = request.get("decision", {}), request.get("fill"), request.get("asked")
    needs, votes = record.needs or {}, ending.get("votes", {})
    ask, reading = _description(record)
    if "reading" in ending or (not reading and "observed" in ending):
        reading = ending.get("reading") or {"before": ending.get("before"), "after": ending["observed"]}
    # The value that a secret replaces is a secret too.
    hide = bool(request.get("secrets"))
    return Proposal(
        id=record.id,
        call=ToolCall(record.tool, record.shown_args(), request.get("call_id")),
        status=record.status,
        ask=scrub(ask),
        tier=Tier(decision.get("tier", Tier.IRREVERSIBLE)),
        reason=scrub(ending.get("reason", "")),
        rule=decision.get("rule"),
        version=record.version,
        gate=record.gate,
        thread=record.thread,
        run_id=record.run_id,
        position=record.position,
        cwd=request.get("cwd"),
        created_at=moment(record.created_at),
        updated_at=moment(record.updated_at),
        expires_at=moment(record.deadline) if record.deadline and record.status is Status.HELD else None,
        asked_by=request.get("by"),
        decided_by=record.decided_by,
        note=scrub(ending.get("note", "")),
        asked_args=None if asked is None else thaw(masked(asked, request.get("asked_secrets", ()))),
        missing=fill if fill and is_empty(request["args"].get(fill)) else None,
        schema=request.get("schema", {}),
        before=None if hide else reading.get("before"),
        after=None if hide else reading.get("after"),
        diff=scrub(reading.get("diff", "")),
        suggested_rule=None if hide else request.get("suggested_rule"),
        needs_state=request.get("own_state", False),
        undoable=request.get("undoable", False),
        output=scrub(ending.get("output")),
        error=scrub(ending.get("error")),
        principal=record.principal,
        needs=dict(needs),
        votes=places(needs, votes),
        still_needed=still_needed(needs, votes),
        hindrance=hindrance,
        _door=record.door,
    )


def _description(record: Record) -> tuple[str, dict[str, Any]]:
    """The question and the reading for a call's present arguments. Those of the model's own do not fit an edit."""
    request = record.request
    if not record.is_edited:
        return request.get("ask", ""), request.get("reading", {})
    edited = request.get("edited", {})
    return edited.get("ask") or generated_question(f"Run {record.tool}", record.shown_args()), edited.get("reading", {})


def result_of(record: Record, remark: str = "") -> Result:
    """A record's present status, as the agent is told it."""
    request, ending = record.request, record.ending
    reasons = [ending.get("reason", ""), remark]
    decision = None
    if made := request.get("decision"):
        named = (made["rule"], made["source"], made["part"])
        decision = Decision(Verdict(made["verdict"]), Tier(made["tier"]), made["reason"], *named)
    result = Result(record.call, record.status, "; ".join(filter(None, reasons)), decision)
    result.output = result.value = ending.get("output")
    result.error = ending.get("error")
    result.proposal_id = record.id if record.proposal else request.get("same_as")
    add_facts(result, ending.get("audit", {}))
    return with_review(result, record)


def with_review(result: Result, record: Record) -> Result:
    """Add what only the record knows: its run and secrets, who decided, and what they edited."""
    result.run_id = record.run_id
    if record.decided_by:
        add_facts(result, {"by": record.decided_by})
    if record.is_edited:
        add_facts(result, {"edited": True})
        add_note(result, f"the approver changed the arguments to {to_text(record.shown_args())}")
    return hide_secrets(result, record.request.get("secrets", ()))


def who_runs(proposal: Proposal) -> str:
    """What is still to come for a proposal that is approved and has not run."""
    if proposal.hindrance:
        return proposal.hindrance
    if proposal._door is Door.AGENT:
        return "Its tool belongs to an agent, so it runs when that agent's run is resumed. No worker takes it up."
    if proposal.needs_state:
        return "It needs the state that it was held under: gate.approve(id, state=...), or a gate with load_state."
    gate = proposal.gate
    if proposal._door is Door.HOOK:
        return "The coding agent runs it now if it still waits, or when it next sends the same call."
    if proposal._door is Door.REHEARSE:
        return f"On its machine, `holdgate approve {proposal.id}` keeps its changes."
    if proposal._door is Door.GATEWAY:
        return "Its gateway runs it now, or at its next start."
    if os.path.isfile(os.path.join(gate, FILE_NAME)) and os.path.isabs(gate):
        return f"In {gate}, `holdgate worker --once` runs it."
    if os.path.isdir(gate) and os.path.isabs(gate):
        return (
            f"It was held by a program started in {gate}, and runs when that calls gate.run_approved(). Or name the "
            f'gate in a {FILE_NAME} there, as tools = ["FILE.py:NAME"], and use `holdgate worker --once`.'
        )
    return f"The gate {gate} runs it when it next looks: through a worker, gate.run_approved() or a resumed agent."
