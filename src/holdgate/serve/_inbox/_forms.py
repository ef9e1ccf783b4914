"""What the pages' forms do. None answers with a page, so a reload repeats nothing."""

from collections.abc import Mapping, Sequence
from typing import cast

from starlette.exceptions import HTTPException
from starlette.responses import Response

from holdgate.core._errors import ProposalError
from holdgate.core._ids import is_id
from holdgate.core._json import is_empty
from holdgate.core._result import SUCCESSES, Status
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import plural, shorten
from holdgate.ledger._limits import HELD_CALLS
from holdgate.ledger._records import Record
from holdgate.runtime._proposal import Proposal, proposal_of
from holdgate.runtime.review._approvals import Approvals
from holdgate.runtime.review._decisions import Resolution, is_as_shown
from holdgate.serve._inbox._decisions import Visit
from holdgate.serve._inbox._fields import FaultyEdit, answer_from, edit_from, fields_at_fault
from holdgate.serve._inbox._requests import InboxRequest, number, post, sequence_number
from holdgate.serve._inbox._responses import go_to, render
from holdgate.serve._inbox._undo_offers import OutdatedOffer


async def _decide(request: InboxRequest) -> Response:
    visit, form = request.visit, await request.fields()
    record, version = await request.record(), number(form.get("version"), "version")
    try:
        proposals = await _take(request.path_params["decision"], visit, record, version, form)
    except ProposalError:
        now = proposal_of(present := await request.record())
        if now.status is not Status.APPROVED and is_as_shown(present, version):
            raise
        how = f"it is now {now.status.replace('_', ' ')} ({shorten(now.reason, 200)})"
        raise ProposalError(f"nothing was done, because this call has changed since it was shown: {how}") from None
    return await _decided(request, proposals)


async def _take(decision: str, visit: Visit, record: Record, version: int, form: Mapping[str, str]) -> list[Proposal]:
    note = form.get("note", "").strip()
    match decision:
        case "approve":
            return [await _approve(visit, record, version, form)]
        case "reject":
            return [await visit.decide(Approvals.reject, record, version, note)]
        case "redirect":
            return [await visit.decide(Approvals.redirect, record, version, note)]
        case "resolve":
            return await visit.resolve(record, version, cast(Resolution, form.get("outcome", "")), note)
        case "run":
            return await visit.carry_on(record)
    raise HTTPException(404)


async def _approve(visit: Visit, record: Record, version: int, form: Mapping[str, str]) -> Proposal:
    proposal = await YIELDING.block(proposal_of, record)
    args = answer_from(proposal, form) or await YIELDING.block(edit_from, proposal, form)
    if proposal.missing and is_empty(args.get(proposal.missing)):
        raise FaultyEdit(f"this call needs a value for {proposal.missing}", proposal, [proposal.missing])
    try:
        return await visit.approve(record, version, args)
    except ProposalError as refusal:
        raise FaultyEdit(str(refusal), proposal, await YIELDING.block(fields_at_fault, record, args)) from None


async def _approve_run(request: InboxRequest) -> Response:
    visit, versions = request.visit, _versions(await request.fields())
    run = await request.run()
    if not run.held or versions.keys() != {proposal.id for proposal in run.held}:
        raise ProposalError("nothing was approved, because the calls of this run have changed since they were shown")
    return await _decided(request, await visit.approve_run(run, versions, hold_rest=True))


async def _reject_many(request: InboxRequest) -> Response:
    """The chosen calls, or with `all_up_to`, every held call that matches and had come when the page said so."""
    visit, form = request.visit, await request.fields()
    chosen = _versions(form)

    def reject() -> str:
        versions = dict(chosen)
        if (up_to := sequence_number(form, "all_up_to")) is not None:
            view, search = visit.view, request.search(())._replace(statuses=[Status.HELD], marks=(), up_to=up_to)
            hits, count = view.searcher.find(search, past=None, descending=False, limit=HELD_CALLS), form.get("count")
            if count is not None and (now := view.tally(search).rejectable) > number(count, "count"):
                raise ProposalError(f"nothing was rejected, because there are now {now:,} such calls; look again")
            versions = {hit.id: hit.version for hit in hits}
        rejected = len(visit.reject_many(versions, form.get("note", "").strip()))
        said, left = f"Rejected {plural(rejected, 'call')}.", len(versions) - rejected
        return f"{said} {left:,} had changed meanwhile, or are for others to decide." if left else said

    said = await YIELDING.block(reject)
    if not request.wants_fragment:
        return go_to(request, request.listing_url("/"))
    return await YIELDING.block(_settled, request, list(chosen), said)


async def _undo(request: InboxRequest) -> Response:
    visit, form = request.visit, await request.fields()
    visit.patience = 3
    offer = await YIELDING.block(request.offer)
    run = offer.runs[0]
    if any(each.has_failed_undo for each in offer.runs) and "retry" not in form:
        raise ProposalError(f"an undo has failed since this was shown; look at the run {run.id} before you try again")
    ticked = {name for name in form if name.startswith("leave")}
    try:
        await visit.undo(offer, form.get("pin"), ticked=ticked, retry="retry" in form)
    except OutdatedOffer:
        return go_to(request, request.undo_url(offer.choice, outdated=""))
    return go_to(request, f"{request.base}/runs/{run.id}#undone")


async def _redo(request: InboxRequest) -> Response:
    visit, form = request.visit, await request.fields()
    visit.patience = 3
    run = await request.run()
    redone = await visit.redo(run, form.get("undo"))
    if redone is not None and not redone.ok:
        raise ProposalError(str(redone.not_undone[0].error))
    return go_to(request, f"{request.base}/runs/{run.id}#undone")


def _versions(form: Mapping[str, str]) -> dict[str, int]:
    return {id: number(version, "a version") for id, version in form.items() if is_id(id)}


async def _decided(request: InboxRequest, proposals: Sequence[Proposal]) -> Response:
    if request.wants_fragment:
        return await YIELDING.block(_settled, request, [proposal.id for proposal in proposals])
    first = next((proposal for proposal in proposals if proposal.status not in SUCCESSES), proposals[0])
    return go_to(request, f"{request.base}/runs/{first.run_id}#call-{first.id}")


def _settled(request: InboxRequest, ids: Sequence[str], said: str = "") -> Response:
    return render(request, "settled.html", items=request.view.items(request.view.hits(ids)), said=said)


ROUTES = [
    post("/reject", _reject_many),
    post("/proposals/{id}/{decision}", _decide),
    post("/runs/{id}/approve", _approve_run),
    post("/runs/{id}/undo", _undo),
    post("/runs/{id}/redo", _redo),
]
