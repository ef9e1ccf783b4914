"""Finds the calls that stand in an undo's way although the files may not show it.

A later call may have left the very same content, and of two commands that ran at one time, either may have changed a
file.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from holdgate.changes._checkpoint import find_checkpoint
from holdgate.changes._model import ChangesError
from holdgate.changes._store import StoredChanges, stands
from holdgate.core._result import Status
from holdgate.ledger._records import Door, Record
from holdgate.runtime._changes import carries_changes, changes_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._calls import Call, name_of
from holdgate.runtime.undo._settling import is_command, look_ahead, trace_now

_HOUR = 3600.0
"""How long a command is taken to run if nothing tells of its end, as when its agent was killed."""


def claimed_paths(storage: Storage, calls: Sequence[Call], ours: Collection[str]) -> dict[str, str]:
    """The paths of these calls on which a standing call has a claim, unless its id is `ours`. Each has the reason."""
    own = [(call, _contested(call.changes)) for call in calls if call.changes]
    if not own:
        return {}
    claims: dict[str, str] = {}
    for other, end, theirs in _standing_since(storage, min(call.start for call in calls), ours):
        for call, paths in own:
            if shared := paths & theirs:
                if _overlap(storage, call, other):
                    claims = dict.fromkeys(shared, _changed_meanwhile(storage, call.record, other)) | claims
                elif call.end < end < max(each.end for each in calls):  # To undo it first may be refused in turn.
                    why = f"has been changed by {name_of(other)} in between; {_undo_both(storage, call.record, other)}"
                    claims = dict.fromkeys(shared, why) | claims
                elif end > call.end:
                    claims = dict.fromkeys(shared, _changed_later(other)) | claims
    for other in storage.ledger.find(statuses=[Status.RUNNING], door=Door.HOOK):
        if other.id in ours or not (other.changes_id and is_command(other)):
            continue
        if meanwhile := [(call, paths) for call, paths in own if _overlap(storage, call, other)]:
            theirs = _changed_so_far(storage, other)
            for call, paths in meanwhile:
                claims |= dict.fromkeys(paths & theirs, _changed_meanwhile(storage, call.record, other))
    return claims


def changed_since(storage: Storage, event: int, paths: Collection[str]) -> dict[str, str]:
    """Those of the paths that a call has changed since an event, if it still stands, each with the reason."""
    claims: dict[str, str] = {}
    for other, _, theirs in _standing_since(storage, event, ()):
        claims = dict.fromkeys(theirs.intersection(paths), _changed_later(other)) | claims
    return claims


def _changed_later(other: Record) -> str:
    return f"has been changed since by {name_of(other)}; first undo run {other.run_id}"


def _changed_meanwhile(storage: Storage, ours: Record, other: Record) -> str:
    return f"may have been changed by {name_of(other)}, which ran at the same time; {_undo_both(storage, ours, other)}"


def _undo_both(storage: Storage, ours: Record, other: Record) -> str:
    if ours.run_id == other.run_id:
        both = f"holdgate undo {ours.run_id}"
    else:
        first = min(ours.run_id, other.run_id, key=lambda run: next(storage.ledger.trail.read(run_id=run)).seq)
        both = f"holdgate undo --from {first}"
    return f"`{both}` takes back both"


def _standing_since(storage: Storage, event: int, ours: Collection[str]) -> Iterator[tuple[Record, int, set[str]]]:
    """The other calls that ended after an event and still stand, the latest first, with their ends and paths."""
    for record, end in storage.ledger.ended_since(event):
        with suppress(ChangesError):  # Its files are no longer known, so only their content can tell.
            if record.id not in ours and carries_changes(record) and stands((found := changes_of(storage, record)).id):
                yield record, end, _contested(found)


def _changed_so_far(storage: Storage, running: Record) -> set[str]:
    """The paths that a command whose end is not reported may have changed, unless it is known not to have started."""
    trace = trace_now(storage.ledger, running)
    may_have_started = not trace.waits if trace.ran is None else trace.ran
    with suppress(ChangesError):
        if may_have_started and (point := find_checkpoint(str(running.changes_id))):
            return _contested(look_ahead(storage.ledger, running, point, trace._replace(ran=True)))
    return set()


def _contested(changes: StoredChanges) -> set[str]:
    return {entry.path for entry in changes.standing if not (entry.incidental or entry.has_folder)}


def _overlap(storage: Storage, call: Call, other: Record) -> bool:
    """Whether two commands ran at one time. What an edit or a rehearsal changed is known to be its own."""
    if not (is_command(call.record) and is_command(other)):
        return False
    (start, end), (other_start, other_end) = _span(storage, call.record), _span(storage, other)
    return start < other_end and other_start < end


def _span(storage: Storage, record: Record) -> tuple[float, float]:
    """From when until when a call may have run."""
    if record.status is Status.RUNNING:
        trace = trace_now(storage.ledger, record)
        return trace.started or record.created_at, trace.ended or (trace.started or record.created_at) + _HOUR
    started, ended = record.ending.get("ran", (None, None))
    return started or record.created_at, ended or record.updated_at
