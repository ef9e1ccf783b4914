"""What the ledger stores."""

from collections.abc import Collection
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from holdgate.core._call import ToolCall
from holdgate.core._json import to_text
from holdgate.core._result import Status
from holdgate.core._text import shorten
from holdgate.core._tiers import Tier
from holdgate.core.contracts._secrets import SecretPath, masked, scrubbed, secret_texts
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._limits import EVENT_CHARACTERS, OUTPUT_CHARACTERS, cut, cut_arguments

if TYPE_CHECKING:
    from fractions import Fraction

    from holdgate.core._decide import Kind


class Door(StrEnum):
    """The way by which a call came in."""

    GATE = "gate"
    AGENT = "agent"
    """A gate whose tools belong to an agent framework."""
    GATEWAY = "gateway"
    HOOK = "hook"
    REHEARSE = "rehearse"


class Fate(StrEnum):
    """What became of a coding agent's call whose end no event reported."""

    DECLINED = "declined"
    INTERRUPTED = "interrupted"
    UNREPORTED = "unreported"
    """It ran, and nobody knows until when."""
    UNKNOWN = "unknown"
    """It may have been declined."""


class RecordedTool(TypedDict, total=False):
    """How rules saw a call's tool, so that a process without the tool can match rules against the call."""

    names: list[str]
    kind: "Kind"
    tier: str  # With a kind, the tier that the policy started from.
    hold: str
    defaults: dict[str, Any]  # The arguments to which declared defaults add something, as the tool gets them.


class JudgedBy(TypedDict, total=False):
    """What a call was judged by, beside the deciding rule, which its `decision` names."""

    mode: str
    guard: list[str]  # The names of the guards that objected.
    policy: str  # A digest of the policy.
    tool: RecordedTool
    grants: list[str]
    guard_in_code: list[str]  # Those of the guards that objected which no file describes.
    volatile: bool  # The decision rested on files.


class Request(TypedDict, total=False):
    """What was asked. Stored as JSON, so a key keeps its meaning for good."""

    call_id: str | None
    args: dict[str, Any]
    asked: dict[str, Any]  # The model's own arguments, if the approver edited them.
    secrets: list[SecretPath]
    asked_secrets: list[SecretPath]
    by: str
    decision: dict[str, Any]
    judged_by: JudgedBy
    contract: str
    schema: dict[str, Any]  # Lets a process without the tool verify an edit.
    schema_from: str  # "backend" or "function", whose schemas are read more loosely.
    fill: str | None
    thread: str | None  # The caller's own spelling, if the record's had to be escaped.
    principal: str | None  # Likewise.
    cwd: str
    folders: list[str]
    own_state: bool  # It was made under a state passed to `run`, which the gate's own cannot stand in for.
    in_subagent: bool  # A coding agent's sub-agent made it, so it may outlast the turn.
    transcript: str  # Where that agent writes down what becomes of its calls.
    no_dialog: bool  # That agent was to run it without asking its user.
    began_as: str  # The record that an undo settled while this call was still waiting.
    trace: dict[str, str]  # The W3C trace context in which it was held.
    roots: dict[str, Any]  # The roots of the stateless MCP client that made it.
    client_folder: str  # Where the MCP client that made it had started its gateway.
    ask: str  # Like `reading`, it is about the model's own arguments.
    suggested_rule: str | None
    reading: dict[str, Any]  # `before`, `after` and `diff`; absent if nothing was read.
    edited: dict[str, Any]  # `ask` and `reading` for the approver's arguments, once a gate has worked them out.
    objections: list[str]  # The keys of the guards' objections to the model's own arguments.
    needs: dict[str, int]  # How many approvers of each role those ask for.
    files: dict[str, str | None]  # For a coding agent's proposal, the real paths that it named, with their digests.
    undoable: bool
    same_as: str  # The proposal of an earlier program that this call reused.
    forgotten: bool  # All that its principal said or was told in it has been erased.


class Ending(TypedDict, total=False):
    """What has come of it so far."""

    reason: str
    note: str
    output: Any
    output_cut: bool  # The output was past the limit, so only the start of its text is stored.
    error: str | None
    audit: dict[str, Any]
    charged: bool  # Guards have counted it.
    objections: list[str]  # Replaces the request's once an edit has been guarded.
    why_held: str  # The reason, without the votes.
    hold_rest: bool  # If the call that it follows does not succeed, it is held again, not skipped.
    votes: dict[str, list[str]]  # Who has approved the present arguments, with their roles.
    only_votes: list[int]  # From the first of these two versions to the second, nothing but votes has changed.
    decided_at: float  # When people approved or declined it.
    approved_in: str  # The identity of the database in which it was approved.
    before: Any  # What the premise read just before the call ran.
    reading: dict[str, Any]  # `before`, `after` and `diff` of what a prepared call really did.
    observed: Any  # What it read just after.
    fate: str  # A `Fate`.
    checkpoint: str  # The one that is kept for a call that an undo has settled, and that may yet run.
    ran: list[float | None]  # From when until when a coding agent's command ran, as far as the agent tells.
    refunded: list[list[Any]]  # The charges that an undo of files gave back, or that a call with a `checkpoint` had.


class Record(NamedTuple):
    """One call in the ledger: a proposal, a call that ran at once, a refusal, or an undo."""

    id: str
    run_id: str
    position: int
    gate: str
    thread: str | None
    tool: str
    status: Status
    proposal: bool
    request: Request
    ending: Ending
    created_at: float
    updated_at: float
    version: int = 1
    deadline: float | None = None
    """When a held call expires, or a running one's lease ends."""
    decided_by: str | None = None
    attempt: str | None = None
    follows: str | None = None
    """The proposal that must succeed first, when a run's were approved as one; or the one that this call reused."""
    undoes: str | None = None
    fingerprint: str | None = None
    """Set while a thread's proposal is unfinished, so that an identical call can find it."""
    principal: str | None = None
    needs: dict[str, int] | None = None
    """How many approvers of each role its present arguments need."""
    door: Door = Door.GATE
    project: str | None = None
    """The folder of the project in which it was made."""
    changes_id: str | None = None
    """The id, in the store, of the changes to files that it made, or else is about to make."""
    seq: int = 0

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.tool, self.request["args"], self.request.get("call_id"))

    @property
    def tier(self) -> Tier:
        return Tier(self.request["decision"]["tier"])

    @property
    def judged_by(self) -> JudgedBy:
        return self.request.get("judged_by", {})

    @property
    def is_edited(self) -> bool:
        """Whether an approver has changed its arguments."""
        return "asked" in self.request

    @property
    def has_secrets(self) -> bool:
        return bool(self.request.get("secrets") or self.request.get("asked_secrets"))

    def shown_args(self) -> Any:
        """The arguments, with only the marked ones masked: else a model could hide any by repeating it as a secret."""
        return masked(self.request["args"], self.request.get("secrets", ()))

    def scrub(self, value: Any) -> Any:
        if not self.has_secrets:
            return value
        request = self.request
        texts = secret_texts(request["args"], request.get("secrets", ()))
        return scrubbed(value, texts + secret_texts(request.get("asked", {}), request.get("asked_secrets", ())))

    def storable(self, ending: Ending) -> Ending:
        """The ending, with an output that is past the limit cut. Half a secret could not be masked later."""
        output = ending.get("output")
        if output is None or cut(output, OUTPUT_CHARACTERS) is output:
            return ending
        return {**ending, "output": cut(self.scrub(output), OUTPUT_CHARACTERS), "output_cut": True}

    def trail(self, *, with_request: bool) -> dict[str, Any]:
        """What the audit trail says of the record as it now stands."""
        ending: dict[str, Any] = {**self.ending}
        detail = {
            key: ending[key] for key in ("reason", "note", "error", "output") if ending.get(key) not in (None, "")
        }
        if with_request:
            made = self.request.get("decision", {})
            detail |= {key: made[key] for key in ("tier", "rule", "source", "part") if made.get(key)}
            if "votes" in ending:  # An edit voids the others, and is not always an approval itself.
                detail["votes"] = list(ending["votes"])
        detail = self.scrub(detail)
        if "output" in detail and len(text := to_text(detail["output"])) > 2000:
            detail["output"] = shorten(text, 2000)
        detail = {key: cut(value, EVENT_CHARACTERS) for key, value in detail.items()}
        if self.undoes:
            detail["undoes"] = self.undoes
        return {"args": cut_arguments(self.shown_args()), **detail} if with_request else detail


class Charge(NamedTuple):
    """One addition to one of the guards' counters, which is named by a digest."""

    counter: str
    seconds: float | None = None
    """How long it counts. None is for ever."""
    amount: "Fraction | None" = None
    """With None, the counter keeps no sum, and only says whether it has any charge."""
    limit: "Fraction | None" = None
    """The call does not start if the counter's sum would pass this."""
    refundable: bool = False
    """It is taken back if the call fails or is undone."""
    prunable: bool = False
    """Forgetting it could only make a guard stricter, so `prune` may delete it."""
    forgotten_with: str | None = None
    """The principal with whom `forget` erases it. Such a charge is prunable, and neither refundable nor summed."""


class OverLimit(Exception):
    """A call did not start, because `charge` would have passed its limit. `spent` was the sum before it."""

    def __init__(self, charge: Charge, spent: "Fraction") -> None:
        self.charge, self.spent = charge, spent


class Transition(NamedTuple):
    """One step of one record. It takes effect only if the record has not changed since it was read."""

    record: Record
    step: Step
    by: str | None = None
    ending: Ending | None = None
    """Laid over the record's own."""
    request: Request | None = None
    follows: str | None = None
    needs: dict[str, int] | None = None
    """Replaces the record's. An empty one takes it away."""
    changes_id: str | None = None
    """Likewise."""
    charges: Collection[Charge] = ()
    """What starting the call adds to the guards' counters."""
    only_if_overdue: bool = False
    only_if_unlocked: bool = False
    ttl: float | None = None
    """For a proposal that is held again, how long it waits. A vote leaves its deadline as it is.

    For a start, a fixed lease that no heartbeat renews, since another process will end the call.
    """


class Event(NamedTuple):
    """One line of the audit trail. Secret arguments are masked before it is written."""

    seq: int
    at: datetime
    event: str
    record_id: str | None
    run_id: str | None
    gate: str | None
    thread: str | None
    tool: str | None
    status: str | None
    by: str | None
    detail: dict[str, Any]
    principal: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "at": self.at.isoformat()}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
