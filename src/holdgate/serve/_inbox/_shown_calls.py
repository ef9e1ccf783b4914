"""Calls, runs and their trails as a page shows them: how each stands, in words that are true of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from holdgate.changes._model import tally
from holdgate.core._call import ToolCall
from holdgate.core._errors import ProposalError
from holdgate.core._json import digest
from holdgate.core._result import Status
from holdgate.core._tiers import Tier
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._records import Door, Event, Fate, Record
from holdgate.ledger._trail import PART_REDONE, PARTLY_UNDONE
from holdgate.policy._rules._agent_tools import KINDS
from holdgate.runtime._changes import carries_changes
from holdgate.runtime._proposal import Proposal
from holdgate.runtime._quorum import is_eligible, may_decline, oversees
from holdgate.runtime.review._decisions import approval
from holdgate.runtime.review._reviewers import Reviewer
from holdgate.serve._inbox._values import EditedArgument, edits_between, printed_by

TELLING_EVENTS = (Step.WITHDRAW.value, Step.RETURN.value, "undo_refused", PARTLY_UNDONE, PART_REDONE)
"""The events that say something of a call which its record does not."""

_MAY_STAND = (Status.APPLIED, Status.RUNNING, Status.IN_DOUBT)
_UNDO_STANDINGS = {Status.APPLIED: "undone", Status.RUNNING: "undoing", Status.IN_DOUBT: "undo_in_doubt"}


@dataclass
class ShownCall:
    """A recorded call as one reviewer sees it, with what only the rest of its run can tell."""

    proposal: Proposal
    record: Record
    reviewer: Reviewer
    runs_here: bool
    """This inbox has its tool."""
    withdrawn: bool = False
    returned: bool = False
    """It was approved, and then held again."""
    takes_back: Record | None = None
    """For an undo, its call. Whoever may decide that may decide this."""
    undo: Proposal | None = None
    """The latest attempt to take it back."""
    undo_facts: Mapping[str, Any] = field(default_factory=dict)
    partly_undone_by: Sequence[str] = ()
    """Who has undone single files of it."""
    declined: bool = False
    """A coding agent's transcript says so, and the ledger does not yet."""
    undo_refusal: str = ""
    """Why a later attempt did not start."""
    matches: bool = True
    is_next: bool = True
    """False while it waits behind an unfinished call that was approved with it."""

    def note(self, event: Event) -> None:
        """Take in one of its `TELLING_EVENTS`."""
        if event.event == Step.WITHDRAW:
            self.withdrawn = True
        elif event.event == Step.RETURN:
            self.returned = True
        elif event.event == PARTLY_UNDONE:
            self.partly_undone_by, self.undo_refusal = [*self.partly_undone_by, str(event.by)], ""
        elif event.event == PART_REDONE:
            self.partly_undone_by, self.undo_refusal = self.partly_undone_by[:-1], ""
        elif self.undo is None or event.at > self.undo.updated_at:
            self.undo_refusal = event.detail["error"]

    @property
    def standing(self) -> str:
        """The word on its badge."""
        if self.undo is not None and self.undo.status in _UNDO_STANDINGS:
            return "partly_undone" if self.undo_facts.get("partly") else _UNDO_STANDINGS[self.undo.status]
        if self.partly_undone_by:
            return "partly_undone"
        if self.declined or self.record.ending.get("fate") == Fate.DECLINED:
            return "declined"
        if self.by_coding_agent and self.record.status is Status.RUNNING:
            return "not_reported"  # The agent may be running it, or asking its user, who may have declined it.
        return "withdrawn" if self.withdrawn else self.proposal.status.value

    @property
    def risk(self) -> str:
        """Its tier, unless that would promise an undo which it does not have."""
        tier = self.proposal.tier
        if tier in (Tier.READ_ONLY, Tier.IRREVERSIBLE):
            return tier.value
        if not self.proposal.undoable:
            return "has_no_undo"
        return "undo_covers_only_files" if tier > Tier.REVERSIBLE and self.is_on_files else tier.value

    @property
    def content(self) -> str:
        """A fingerprint that changes whenever its card must be replaced.

        Another approval of the same arguments does not change it.
        """
        record = self.record
        if record.status is Status.HELD:
            return digest([self.proposal.call.args, self.proposal.ask])[:16]
        return digest([record.version, self.standing, self.undo_note, self.proposal.hindrance])[:16]

    @property
    def has_stored_changes(self) -> bool:
        return carries_changes(self.record)

    @property
    def by_coding_agent(self) -> bool:
        return self.record.door is Door.HOOK

    @property
    def is_on_files(self) -> bool:
        return self.has_stored_changes or self.by_coding_agent or self.record.tool == "Bash"

    @property
    def is_editable(self) -> bool:
        """A coding agent runs a call as its model wrote it, and `holdgate rehearse` has run its command already."""
        return self.record.door not in (Door.HOOK, Door.REHEARSE)

    @property
    def output(self) -> Any:
        return printed_by(self.proposal.output) if self._is_command else self.proposal.output

    @property
    def reason(self) -> str:
        """Its reason. A command's program is quoted at the start of that, so that it gets no capital."""
        first, _, rest = self.proposal.reason.partition(" ")
        is_program = self._is_command and first in (target_of(self.proposal) or "").split()
        return f"'{first}' {rest}" if is_program else self.proposal.reason

    @property
    def changed_files(self) -> str:
        summary = self.record.ending.get("audit", {}).get("changes")
        return f"Files: {tally(summary)}" if summary and any(summary.values()) else ""

    @property
    def is_file_edit(self) -> bool:
        return _kind_of(self.record.tool)[0] == "edit"

    @property
    def _is_command(self) -> bool:
        return _kind_of(self.record.tool)[0] == "shell"

    @property
    def is_open(self) -> bool:
        return self.proposal.status in (Status.HELD, Status.IN_DOUBT)

    @property
    def can_undo(self) -> bool:
        if self.record.undoes or (self.undo is not None and self.undo.status in _MAY_STAND):
            return False
        if self.is_on_files:  # A command that failed may still have changed files, and many change none.
            return self.record.status in (Status.APPLIED, Status.FAILED) and bool(self.proposal.diff)
        return self.record.status is Status.APPLIED and self.proposal.undoable

    @property
    def stays(self) -> bool:
        """Whether it did something that no undo takes back."""
        proposal = self.proposal
        if self.standing != Status.APPLIED or proposal.tier is Tier.READ_ONLY:
            return False
        return not proposal.undoable or (self.is_on_files and proposal.tier > Tier.REVERSIBLE)

    @property
    def undo_note(self) -> str:
        """What came of undoing it, if anyone tried."""
        undo = self.undo
        if undo is None or undo.status not in _MAY_STAND:
            if self.undo_refusal:
                return f"Not undone: {self.undo_refusal}"
            if self.partly_undone_by:
                return f"Some of its files were put back by {' and '.join(dict.fromkeys(self.partly_undone_by))}"
        if undo is None:
            return ""
        return {
            Status.APPLIED: f"Undone by {undo.asked_by}{self._left}",
            Status.SKIPPED: f"Undone by {undo.asked_by}, and then {undo.reason}",
            Status.RUNNING: f"The undo by {undo.asked_by} is still running",
            Status.IN_DOUBT: f"The undo by {undo.asked_by} started, and nobody knows whether it finished",
        }.get(undo.status, f"The undo by {undo.asked_by} failed: {undo.error or undo.reason}")

    @property
    def is_redone(self) -> bool:
        return self.undo is not None and self.undo.status is Status.SKIPPED and not self.undo_refusal

    @property
    def _left(self) -> str:
        names: dict[str, list[str]] = {}
        for name, why in self.undo_facts.get("left", {}).items():
            names.setdefault(why, []).append(name)
        said = [f"{', '.join(paths)} ({why})" for why, paths in names.items()]
        said += [f"and {more:,} more"] if (more := self.undo_facts.get("more_left")) else []
        return f". Not taken back: {'; '.join(said)}" if said else ""

    @property
    def edits(self) -> list[EditedArgument]:
        return edits_between(self.proposal.asked_args, self.proposal.call.args, self.proposal.schema)

    @property
    def may_approve(self) -> bool:
        """Whether the reviewer's approval would count."""
        filled = self.record._replace(request={**self.record.request, "fill": None})
        try:
            approval(filled, self.reviewer.name, self.reviewer.roles)
        except ProposalError:
            return False
        return True

    @property
    def may_decline(self) -> bool:
        return may_decline(self.record, self.reviewer.name, self.reviewer.roles)

    @property
    def is_theirs(self) -> bool:
        """Whether the reviewer may resolve or undo it. A customer may not, since a retry could pay them twice."""
        who = self.takes_back or self.record, self.reviewer.name, self.reviewer.roles
        return not self.reviewer.own_calls_only and (is_eligible(*who) or oversees(*who))

    def to_dict(self) -> dict[str, Any]:
        return {**self.proposal.to_dict(), "undo": self.undo and self.undo.status}


class ShownRun(NamedTuple):
    """Some or all of one program's calls, in program order."""

    id: str
    items: list[ShownCall]
    complete: bool = True
    """False where a filter hides some of the calls that a decision on the whole run would cover."""
    partly_for_others: bool = False
    prompt: str | None = None
    """What the user of a coding agent said to begin it."""

    @property
    def first(self) -> Proposal:
        return self.items[0].proposal

    @property
    def noun(self) -> str:
        return "turn" if self.items[0].by_coding_agent else "run"

    @property
    def at(self) -> datetime:
        return self.first.created_at

    @property
    def calls(self) -> list[ShownCall]:
        """The calls that get a line.

        An undo is a mark on its call, and has a line of its own only where someone must resolve it.
        """
        return [item for item in self.items if not item.record.undoes or item.is_open] or self.items

    @property
    def held(self) -> list[Proposal]:
        return [item.proposal for item in self.items if item.proposal.status is Status.HELD]

    @property
    def has_failed_undo(self) -> bool:
        return any(item.can_undo and item.undo and item.undo.status is not Status.SKIPPED for item in self.items)

    @property
    def is_on_files(self) -> bool:
        """Whether it takes the store of changes to say what its undo would do."""
        return any(item.has_stored_changes or item.by_coding_agent for item in self.items)

    @property
    def may_approve(self) -> bool:
        held = [item for item in self.items if item.record.status is Status.HELD]
        wanted = all(item.may_approve and not item.proposal.missing for item in held)
        return wanted and self.complete and not self.partly_for_others

    @property
    def is_theirs(self) -> bool:
        return not self.partly_for_others and all(item.is_theirs for item in self.items)

    def to_dict(self) -> dict[str, Any]:
        listed = [item for item in self.items if not (item.record.undoes and item.proposal.status is Status.APPLIED)]
        calls = [item.to_dict() for item in listed or self.items]
        whose = {"gate": self.first.gate, "thread": self.first.thread}
        return {"id": self.id, **whose, "prompt": self.prompt, "calls": calls}


def target_of(proposal: Proposal) -> str | None:
    """The command or the file that says most of a call to a coding agent's tool."""
    kind, key = _kind_of(proposal.call.name)
    target = proposal.call.args.get(key) if isinstance(proposal.call.args, Mapping) else None
    if kind not in ("shell", "edit") or not isinstance(target, str):
        return None
    return target.removeprefix(f"{proposal.cwd}/") if kind == "edit" else target


def _kind_of(tool: str) -> tuple[str, str]:
    return KINDS.get(tool.casefold(), ("", ""))


@dataclass
class TrailLine:
    """A line of a run's audit trail. It shows its call as that was at the time."""

    event: Event
    word: str
    about: Proposal | None = None
    edits: Sequence[EditedArgument] = ()
    voids: list[str] = field(default_factory=list)
    """Whose approvals an edit has voided."""
    is_void: bool = False


def trail_lines(run: ShownRun, events: Iterable[Event]) -> list[TrailLine]:
    items = {item.record.id: item for item in run.items}
    stories = {id: _Story(item) for id, item in items.items()}
    lines: list[TrailLine] = []
    for event in events:
        if (item := items.get(event.record_id or "")) is None:
            lines.append(TrailLine(event, event.event))
        elif undone := items.get(item.record.undoes or ""):
            lines.append(TrailLine(event, event.event, undone.proposal))
        else:
            lines += stories[item.record.id].tell(event)
    return lines


class _Story:
    """Follows one call's arguments and approvals through its events."""

    def __init__(self, item: ShownCall) -> None:
        self._item, self._shown = item, item.proposal
        self._args: Any = None
        self._votes: list[TrailLine] = []

    def tell(self, event: Event) -> list[TrailLine]:
        old, lines, is_vote = self._args, [], event.event in (Step.VOTE, Step.APPROVE)
        # Other events name arguments too, such as a guard's objection to an edit that was then refused.
        if "args" in event.detail and (old is None or is_vote or event.event == Step.RETURN):
            self._args = event.detail["args"]
            self._shown = self._as_with(self._args, is_edit=is_vote)
        elif event.detail.get("args", old) != old:
            return [TrailLine(event, event.event, self._as_with(event.detail["args"], is_edit=True))]
        if is_vote and "args" in event.detail:
            edits, voided = edits_between(old, self._args, self._shown.schema), self._votes
            lines.append(TrailLine(event, "edited", self._shown, edits, [str(vote.event.by) for vote in voided]))
            for vote in voided:
                vote.is_void = True
            self._votes = []
            if event.event == Step.VOTE and not event.detail.get("votes", True):
                return lines  # It raised an objection that its author had not seen, so it is no approval.
        lines.append(TrailLine(event, event.event, self._shown))
        if is_vote:
            self._votes.append(lines[-1])
        elif event.event == Step.RETURN:
            self._votes = []
        return lines

    def _as_with(self, args: Any, *, is_edit: bool) -> Proposal:
        """The proposal as it was with these arguments. The question for an edit is kept only while that is the last."""
        proposal, record = self._item.proposal, self._item.record
        if args == proposal.call.args or not isinstance(args, dict):
            return proposal
        ask = "" if is_edit else record.scrub(record.request.get("ask", ""))
        return replace(proposal, ask=ask, call=ToolCall(proposal.call.name, args))
