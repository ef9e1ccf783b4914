"""The JSON API. The keyword parameters of an action are the fields of its body."""

from collections.abc import Awaitable, Callable
from inspect import signature
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from holdgate.core._json import parse_json
from holdgate.core._result import Status
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote, suggest
from holdgate.runtime._proposal import Proposal, who_runs
from holdgate.runtime.review._approvals import Approvals
from holdgate.runtime.review._decisions import Resolution
from holdgate.runtime.undo._choice import Choice
from holdgate.serve._inbox._requests import FILTERS, InboxRequest, get, number, post
from holdgate.serve._inbox._responses import answer
from holdgate.serve._inbox._reviewer_view import PAST, Page
from holdgate.serve._inbox._undo_offers import offer_undo

_STRICT = ConfigDict(strict=True, extra="forbid", defer_build=True)


def _list(request: InboxRequest) -> Response:
    query = _query(request, *FILTERS, "run", "after", "before", "limit")
    view, search = request.view, request.search([Status.HELD])
    if query.get("run"):
        search = search._replace(run_id=view.run_hits(query["run"])[0].run_id)
    page = view.page(search, request.place(), number(query.get("limit", "100"), "limit", 1000) or 1, by_run=False)
    items = view.items([hit for [hit] in page.groups])
    proposals = [item.proposal.to_dict() for item in sorted(items, key=lambda item: item.record.seq)]
    return answer({"proposals": proposals, **_paging(page, view.searcher.count(search).total())})


def _history(request: InboxRequest) -> Response:
    _query(request, *FILTERS, "after", "before")
    view, search = request.view, request.search(PAST)._replace(undos=False)
    page = view.page(search, request.place(), newest_first=True)
    runs = [run.to_dict() for run in view.runs(page.groups)]
    return answer({"runs": runs, **_paging(page, view.searcher.count(search).total())})


def _paging(page: Page, total: int) -> dict[str, Any]:
    return {"next": page.next, "previous": page.previous, "total": total}


def _show(request: InboxRequest) -> Response:
    return _about(request.view.item(request.id).proposal)


def _run(request: InboxRequest) -> Response:
    run = request.view.run(request.id)
    return answer({"run": run.to_dict(), "events": [event.to_dict() for event in request.view.trail(run)]})


async def _approve(request: InboxRequest, *, version: int, args: dict[str, Any] | None = None) -> Response:
    return _about(await request.visit.approve(await request.record(), version, args))


async def _reject(request: InboxRequest, *, version: int, reason: str = "") -> Response:
    return _about(await request.visit.decide(Approvals.reject, await request.record(), version, reason))


async def _redirect(request: InboxRequest, *, version: int, note: str) -> Response:
    return _about(await request.visit.decide(Approvals.redirect, await request.record(), version, note))


async def _resolve(request: InboxRequest, *, version: int, outcome: Resolution, note: str = "") -> Response:
    return _about((await request.visit.resolve(await request.record(), version, outcome, note))[0])


async def _reject_many(request: InboxRequest, *, versions: dict[str, int], reason: str = "") -> Response:
    rejected = await YIELDING.block(request.visit.reject_many, versions, reason)
    return answer({"rejected": rejected, "not_rejected": sorted(versions.keys() - rejected)})


async def _approve_run(request: InboxRequest, *, versions: dict[str, int]) -> Response:
    proposals = await request.visit.approve_run(await request.run(), versions, hold_rest=False)
    return answer({"proposals": [proposal.to_dict() for proposal in proposals], **_still_to_come(proposals[-1])})


async def _undo(
    request: InboxRequest,
    *,
    retry: bool = False,
    onward: bool = False,
    only: list[str] = [],  # noqa: B006 - it is only read
    leave: list[str] = [],  # noqa: B006
    force: bool = False,
    dry_run: bool = False,
    pin: str | None = None,
) -> Response:
    offer = await YIELDING.block(offer_undo, request.view, Choice(request.id, onward, only, force, leave=leave))
    if (undone := await request.visit.undo(offer, pin, retry=retry, dry_run=dry_run)) is None:
        return answer({"undo": None}, 202)
    return answer({"undo": {**undone.to_dict(), "pin": offer.pin if dry_run else None}})


async def _redo(request: InboxRequest, *, undo_id: str | None = None, force: bool = False) -> Response:
    redone = await request.visit.redo(await request.run(), undo_id, force=force)
    return answer({"redo": None}, 202) if redone is None else answer({"redo": redone.to_dict()})


def _about(proposal: Proposal) -> Response:
    return answer({"proposal": proposal.to_dict(), **_still_to_come(proposal)})


def _still_to_come(proposal: Proposal) -> dict[str, str]:
    return {"who_runs": who_runs(proposal)} if proposal.status is Status.APPROVED else {}


def _query(request: InboxRequest, *known: str) -> dict[str, str]:
    if unknown := [name for name in request.query_params if name not in known]:
        raise HTTPException(400, f"{quote(unknown[0])} is no parameter here; {suggest(unknown[0], known)}")
    return dict(request.query_params)


def _action(path: str, act: Callable[..., Awaitable[Response]]) -> Route:
    """A route whose JSON body has the keyword parameters of `act` as its fields."""
    fields: dict[str, Any] = {
        name: (each.annotation, ... if each.default is each.empty else each.default)
        for name, each in signature(act).parameters.items()
        if each.kind is each.KEYWORD_ONLY
    }
    shape = create_model("Body", __config__=_STRICT, **fields)

    async def endpoint(request: InboxRequest) -> Response:
        body = await _body(request, shape)
        request.visit.patience = number(_query(request, "wait").get("wait", "3"), "wait", 300)
        return await act(request, **dict(body))

    return post(path, endpoint)


async def _body(request: InboxRequest, shape: type[BaseModel]) -> BaseModel:
    try:
        document = parse_json((await request.text()).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise HTTPException(400, "the body must be a JSON object")
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        faults = [f"{quote('.'.join(map(str, fault['loc'])))}: {fault['msg'].lower()}" for fault in error.errors()]
        takes = ", ".join(shape.model_fields)
        raise HTTPException(400, f"{'; '.join(faults[:5])}; this request takes {takes}") from None


ROUTES = [
    get("/api/proposals", _list),
    _action("/api/proposals/reject", _reject_many),
    get("/api/proposals/{id}", _show),
    _action("/api/proposals/{id}/approve", _approve),
    _action("/api/proposals/{id}/reject", _reject),
    _action("/api/proposals/{id}/redirect", _redirect),
    _action("/api/proposals/{id}/resolve", _resolve),
    get("/api/runs", _history),
    get("/api/runs/{id}", _run),
    _action("/api/runs/{id}/approve", _approve_run),
    _action("/api/runs/{id}/undo", _undo),
    _action("/api/runs/{id}/redo", _redo),
]
