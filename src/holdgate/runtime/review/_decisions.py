"""Recording a reviewer's decisions and edits. This needs only the ledger, so any process can do it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from holdgate.core._errors import InvalidProgram, Problem, ProposalError
from holdgate.core._json import digest, freeze, is_empty, thaw
from holdgate.core._limits import DEFAULT_LIMITS, Scan
from holdgate.core._result import ON_ITS_WAY, Status
from holdgate.core._text import quote, visible
from holdgate.core.contracts._schema import Schema
from holdgate.core.contracts._secrets import find_secrets, unmasked
from holdgate.core.verification._verify import conform
from holdgate.guards._objections import Objection, merged_needs, needs_in_words
from holdgate.ledger._lifecycle import NEXT, Step
from holdgate.ledger._records import Ending, Record, Request, Transition
from holdgate.runtime._inputs import UNSET, Args, person
from holdgate.runtime._life import seen_objections
from holdgate.runtime._lookup import find_record, find_run
from holdgate.runtime._proposal import RunRef, proposal_of, who_runs
from holdgate.runtime._quorum import check_eligible, may_decline, places, roles_for, still_needed
from holdgate.runtime._recorded_calls import stops
from holdgate.runtime._storage import Storage
from holdgate.runtime.events._telemetry import telemetry

_MOST_TRIES = 200
_APPLICATION = "the application"
_END_A_WAIT = (Step.APPROVE, Step.REJECT, Step.REDIRECT)

Roles = Sequence[str]
Resolution = Literal["applied", "failed", "retry"]
RESOLUTIONS = {"applied": Step.RESOLVE_APPLIED, "failed": Step.RESOLVE_FAILED, "retry": Step.RETRY}


class Edit(NamedTuple):
    request: Request
    objections: Sequence[Objection] | None = None
    """What the guards say of the new arguments, if a gate has asked them."""


def edit_of(record: Record, args: Args, version: int | None) -> Edit | None:
    check_open(record, Step.APPROVE, version)
    return Edit(request) if args and (request := edited(record, args)) else None


def approval(record: Record, by: str | None, roles: Roles, edit: Edit | None = None) -> Transition:
    """One person's approval. The proposal stays held until its `needs` are met. An edit voids the earlier votes."""
    request, name = edit and edit.request, person(by)
    fill = record.request.get("fill")
    if fill and is_empty((request or record.request)["args"].get(fill)):
        raise ProposalError(f"{record.id} needs a value for {fill!r}; approve it with --set {fill}=VALUE or args=")
    check_eligible(record, by, roles)
    why, needs = record.ending.get("why_held", record.ending.get("reason", "")), record.needs or {}
    ending: Ending = {"votes": {} if edit else record.ending.get("votes", {})}
    unseen = False
    if edit is not None and edit.objections is not None:
        needs, ending["objections"] = merged_needs(edit.objections), [each.key for each in edit.objections]
        why = "; ".join(each.text for each in edit.objections) or why
        # Any new objection that asks for more than votes must be shown before it can be overruled.
        unseen = any(each.key not in seen_objections(record) and not each.asks_for_votes for each in edit.objections)
    if not unseen and (needs or by):
        ending["votes"] = _with_vote(record._replace(needs=needs), ending["votes"], by, roles)
    approved = "approved by " + " and ".join(ending["votes"] if needs else [name])
    if not unseen and not (missing := still_needed(needs, ending["votes"])):
        return Transition(record, Step.APPROVE, name, {**ending, "reason": approved}, request, needs=needs)
    progress = f"edited by {name}" if unseen else f"{approved}, and it still needs {needs_in_words(missing)}"
    ending |= {"why_held": why, "reason": f"{why}; {progress}"}
    if edit is None:
        ending["only_votes"] = [_unchanged_since(record), record.version + 1]
    return Transition(record, Step.VOTE, name, ending, request, needs=needs)


def _with_vote(record: Record, votes: dict[str, list[str]], by: str | None, roles: Roles) -> dict[str, list[str]]:
    name, needs = person(by) if by else _APPLICATION, record.needs or {}
    check_eligible(record, by, roles)
    votes = {other: votes[other] for other in places(needs, votes)}
    more = {**votes, name: roles_for(record, by, roles)}
    again = name.casefold() in map(str.casefold, votes)
    if needs and (again or len(places(needs, more)) == len(votes)):
        fault = f"{name} has already approved {record.id}" if again else f"the approval of {name} would fill no place"
        raise ProposalError(f"{fault}; it still needs {needs_in_words(still_needed(needs, votes))}")
    return more


def approve_run(
    storage: Storage,
    run: RunRef,
    by: str | None,
    versions: Mapping[str, int] | None,
    roles: Roles = (),
    *,
    hold_rest: bool = False,
) -> list[Record]:
    """Approve a run's held proposals, each to follow the one before it.

    With `hold_rest`, the calls behind one that does not succeed are held again, where they would be skipped.
    """
    run = find_run(storage, run)
    waiting = [record for record in storage.ledger.program(run) if record.proposal and record.status in ON_ITS_WAY]
    held = [record for record in waiting if record.status is Status.HELD]
    own = [record for record in held if record.run_id == run]
    # Lists show a reused proposal under its first run, so approving this run does not cover it.
    for other in held:
        if other.run_id != run and (not own or other.position < own[-1].position):
            raise ProposalError(f"call {other.position + 1} is the earlier proposal {other.id}; decide that first")
    if not own:
        raise ProposalError(f"run {run} has no held proposal left; see `holdgate log --run {run}`")
    shown = {record.id: record.version for record in own} if versions is None else versions
    if shown.keys() != {record.id for record in own} or not all(is_as_shown(r, shown[r.id]) for r in own):
        raise ProposalError(f"the proposals of run {run} have changed since they were shown; look at them again")
    follows = {record.id: before.id for before, record in pairwise(waiting)}

    def in_order(record: Record) -> Transition:
        change = approval(record, by, roles)
        return change._replace(follows=follows.get(record.id), ending={**(change.ending or {}), "hold_rest": hold_rest})

    return decide_together(storage, own, Step.APPROVE, in_order)


def decide_one(
    storage: Storage, record: Record, step: Step, version: int | None, change: Callable[[Record], Transition]
) -> Record:
    check_open(record, step, version)
    return decide_together(storage, [record], step, change)[0]


def decide_together(
    storage: Storage, shown: list[Record], step: Step, change: Callable[[Record], Transition]
) -> list[Record]:
    """Commit a decision on records as they were read. If others have only voted meanwhile, it is worked out again."""
    records = shown
    for _ in range(_MOST_TRIES):
        if (changed := storage.ledger.advance(*map(change, records))) is not None:
            if step in _END_A_WAIT and (instruments := telemetry()):
                instruments.decided(changed)
            if any(record.status is Status.HELD and record.is_edited for record in changed):
                storage.ledger.pauses.set_clocks(stops)
            return changed
        records = [find_record(storage, record.id) for record in shown]
        for record, seen in zip(records, shown, strict=True):
            check_open(record, step, seen.version)
    raise ProposalError("someone else decided at the same moment; look at the proposal again")


def rejection(record: Record, by: str | None, roles: Roles, reason: str) -> Transition:
    """Decline a proposal, or withdraw an approved one that has not started."""
    check_may_decline(record, by, roles)
    step, by = Step.WITHDRAW if record.status is Status.APPROVED else Step.REJECT, person(by)
    said = f"rejected by {by}: {reason}" if reason else f"rejected by {by}"
    return Transition(record, step, by, {"reason": said, "note": reason})


def check_may_decline(record: Record, by: str | None, roles: Roles) -> None:
    if not may_decline(record, by, roles):
        check_eligible(record, by, roles)


def check_open(record: Record, step: Step, version: int | None) -> None:
    if (record.status, step) not in NEXT:
        so = "it no longer waits for approval"
        if step in RESOLUTIONS.values():
            so = "there is nothing to resolve; only a call that is in doubt needs that"
        why = visible(record.scrub(record.ending.get("reason", "")))
        message = f"{record.id} is {record.status} ({why}), so {so}"
        waits = record.status is Status.APPROVED
        raise ProposalError(f"{message}. {who_runs(proposal_of(record))}" if waits else message)
    if version is not None and not is_as_shown(record, version):
        raise ProposalError(f"{record.id} has changed since it was shown; look at it again")


def is_as_shown(record: Record, version: int) -> bool:
    return _unchanged_since(record) <= version <= record.version


def _unchanged_since(record: Record) -> int:
    """The earliest version that differs from the present one by votes alone."""
    first, last = record.ending.get("only_votes", (0, 0))
    return first if last == record.version else record.version


def edited(record: Record, args: Mapping[str, Any]) -> Request | None:
    """The request with the approver's edit, verified against the stored contract. None if nothing changes."""
    old, source = record.request, record.request.get("schema_from")
    schema = Schema(old["schema"], from_backend=source == "backend", from_function=source == "function")
    try:
        if unknown := [name for name in args if args[name] is UNSET and name not in {*old["args"], *schema.names}]:
            raise InvalidProgram([Problem(f"there is no argument {quote(unknown[0])} to take away")])
        laid = {**old["args"], **unmasked(dict(args), old["args"])}
        kept = {name: value for name, value in laid.items() if value is not UNSET}
        new = thaw(conform(schema, freeze(kept), Scan(DEFAULT_LIMITS)))
    except (InvalidProgram, RecursionError) as error:
        raise refused_edit(record, getattr(error, "problems", ["it is nested too deeply"])) from None
    if digest(new) == digest(old["args"]):  # To Python, True equals 1.
        return None
    old = without_edit(old) if "asked" in old else old
    asked: Request = {"args": new, "asked": old["args"], "asked_secrets": old.get("secrets", [])}
    return {**old, **asked, "secrets": find_secrets(schema, new)}


def without_edit(request: Request) -> Request:
    """The request as the model made it."""
    original = request.copy()
    original["args"], original["secrets"] = original.pop("asked"), original.pop("asked_secrets", [])
    original.pop("edited", None)
    return original


def refused_edit(record: Record, faults: Iterable[str]) -> ProposalError:
    return ProposalError(f"the edit is refused, and {record.id} is still held: {'; '.join(faults)}")
