"""The life of a recorded call, as one table. The ledger makes no change of status that is not listed here."""

from collections.abc import Iterable
from enum import StrEnum

from holdgate.core._result import Status


class Step(StrEnum):
    """What can happen to a recorded call. The value is the event's name in the audit trail."""

    APPROVE = "approved"
    VOTE = "voted"
    REJECT = "rejected"
    REDIRECT = "redirected"
    EXPIRE = "expired"
    WITHDRAW = "withdrawn"
    DROP = "dropped"
    DENY = "denied"
    INVALIDATE = "invalid"
    GO_STALE = "stale"
    SKIP = "skipped"
    START = "started"
    SUCCEED = "applied"
    FAIL = "failed"
    LOSE_TRACK = "in_doubt"
    RESOLVE_APPLIED = "resolved_applied"
    RESOLVE_FAILED = "resolved_failed"
    RETRY = "retried"
    RETURN = "returned"
    REDO = "redone"


NEXT: dict[tuple[Status, Step], Status] = {
    (Status.HELD, Step.APPROVE): Status.APPROVED,
    # An approval or an edit after which more approvals are needed.
    (Status.HELD, Step.VOTE): Status.HELD,
    (Status.HELD, Step.REJECT): Status.REJECTED,
    (Status.HELD, Step.REDIRECT): Status.REDIRECTED,
    (Status.HELD, Step.EXPIRE): Status.EXPIRED,
    (Status.HELD, Step.WITHDRAW): Status.REJECTED,
    # The checks just before running.
    (Status.APPROVED, Step.DROP): Status.DROPPED,
    (Status.APPROVED, Step.DENY): Status.DENIED,
    (Status.APPROVED, Step.INVALIDATE): Status.INVALID,
    (Status.APPROVED, Step.GO_STALE): Status.STALE,
    (Status.APPROVED, Step.SKIP): Status.SKIPPED,
    (Status.APPROVED, Step.FAIL): Status.FAILED,
    (Status.APPROVED, Step.WITHDRAW): Status.REJECTED,
    # The gate refuses an edit that was accepted without it, so the reviewer must decide again.
    (Status.APPROVED, Step.RETURN): Status.HELD,
    (Status.APPROVED, Step.START): Status.RUNNING,
    (Status.RUNNING, Step.SUCCEED): Status.APPLIED,
    (Status.RUNNING, Step.FAIL): Status.FAILED,
    # A handler's own last look may refuse, as when a path has become a symlink.
    (Status.RUNNING, Step.DENY): Status.DENIED,
    (Status.RUNNING, Step.GO_STALE): Status.STALE,
    # The email may already have left, so recovery never retries.
    (Status.RUNNING, Step.LOSE_TRACK): Status.IN_DOUBT,
    # A worker that was only cut off may still report how its own attempt ended.
    (Status.IN_DOUBT, Step.SUCCEED): Status.APPLIED,
    (Status.IN_DOUBT, Step.FAIL): Status.FAILED,
    (Status.IN_DOUBT, Step.RESOLVE_APPLIED): Status.APPLIED,
    (Status.IN_DOUBT, Step.RESOLVE_FAILED): Status.FAILED,
    # The only way to start a call again, and a person takes it.
    (Status.IN_DOUBT, Step.RETRY): Status.APPROVED,
    # Only the record of an undo of files takes this step. Its call then stands again.
    (Status.APPLIED, Step.REDO): Status.SKIPPED,
}

UNFINISHED = frozenset(status for status, step in NEXT if step is not Step.REDO)

MAY_HAVE_RUN = (Status.APPLIED, Status.FAILED, Status.RUNNING, Status.IN_DOUBT)

LAPSES = {Status.HELD: Step.EXPIRE, Status.RUNNING: Step.LOSE_TRACK}
"""What happens when a record's deadline passes."""


def sql_list(members: Iterable[Status | Step]) -> str:
    """Statuses or steps as a list of SQL literals. They are the code's own words, so they need no binding."""
    return "(" + (", ".join(sorted(f"'{member.value}'" for member in members)) or "NULL") + ")"
