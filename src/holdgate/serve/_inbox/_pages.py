"""The pages. They are whole HTML; the script keeps one current by asking for a fragment of the same templates."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.responses import RedirectResponse, Response

from holdgate.changes._model import ChangesError
from holdgate.core._errors import ProposalError
from holdgate.core._result import Status
from holdgate.ledger._search import MARKS
from holdgate.runtime._lookup import UnknownId
from holdgate.runtime.undo._choice import Choice
from holdgate.serve._inbox._diffs import whole_diff
from holdgate.serve._inbox._requests import InboxRequest, get, number, sequence_number
from holdgate.serve._inbox._responses import render
from holdgate.serve._inbox._reviewer_view import PAST, WAITING
from holdgate.serve._inbox._shown_calls import TELLING_EVENTS, trail_lines
from holdgate.serve._inbox._undo_offers import UndoOffer, offer_redo, offer_undo

_MOST_WATCHED, _MOST_COUNTED = 300, 1000


def _waiting(request: InboxRequest, template: str = "waiting.html") -> Response:
    """What waits now, and how the `watch`ed calls stand that the page already shows."""
    query, view, search = request.query_params, request.view, request.search(WAITING)
    page = view.waiting(search, request.place(), number(query.get("room", "0"), "room", _MOST_WATCHED))
    tally = view.tally(search)
    # Whoever has chosen all that wait is told how many of those are left, however many have come since.
    up_to = sequence_number(query, "all_up_to")
    rejectable = (tally if up_to is None else view.tally(search._replace(up_to=up_to))).rejectable
    watched = view.hits(query.get("watch", "").split(",")[:_MOST_WATCHED])
    hits = {hit.id: hit for hit in (*watched, *(hit for group in page.groups for hit in group if hit.matches))}

    def values() -> dict[str, Any]:
        runs = view.runs(page.groups, only_matches=True)
        listed = {item.record.id: item for run in runs for item in run.items}
        receipts = view.items([hit for hit in watched if hit.id not in listed])
        # A call that runs unasked waits for nobody.
        runs = [run for run in runs if any(item.is_open or item.record.proposal for item in run.items)]
        newest = view.searcher.find(search._replace(statuses=[Status.HELD]), past=None, descending=True, limit=1)
        is_paged = newest and (page.start or page.next)
        return {
            "page": page,
            "runs": runs,
            "tally": tally,
            "pauses": view.pauses(),
            "receipts": [*receipts, *(item for run in runs for item in run.items)],
            "all_up_to": up_to or (newest[0].seq if is_paged else None),
            "rejectable": rejectable,
            "statuses": WAITING,
        }

    tag = view.tag_of(sorted(hits.values()), page[1:], tally, up_to, rejectable)
    return _unless_known(request, template, tag, values)


def _history(request: InboxRequest) -> Response:
    view, search = request.view, request.search(PAST)._replace(undos=False)
    page = view.page(search, request.place(), newest_first=True)
    if search.text:  # No index knows the words, so counting on would read the whole ledger.
        total = len(view.searcher.find(search, past=None, descending=True, limit=_MOST_COUNTED + 1))
    else:
        total = view.searcher.count(search).total()
    counted = f"more than {_MOST_COUNTED:,}" if search.text and total > _MOST_COUNTED else f"{total:,}"
    timeline, until = view.timeline(search, page, runs := view.runs(page.groups))
    listed: dict[str, Any] = {"page": page, "runs": runs, "timeline": timeline, "until": until}
    return render(request, "history.html", total=total, counted=counted, statuses=[*PAST, *MARKS], **listed)


def _run(request: InboxRequest) -> Response:
    view = request.view
    hits = view.run_hits(request.id)
    undoing = hits[0].run_id in request.visit.inbox.undoing
    told = len(view.searcher.events([hits[0].run_id], TELLING_EVENTS))

    def values() -> dict[str, Any]:
        [run] = view.runs([hits])
        receipts = run.calls if request.wants_fragment else []
        offer, trouble = None, ""
        try:
            if run.is_theirs and not undoing:
                offer = offer_undo(view, Choice(run.id)) if run.is_on_files else UndoOffer([run])
        except (ChangesError, ProposalError) as error:
            trouble = str(error)
        offers = {"offer": offer, "trouble": trouble, "redo": None if undoing else offer_redo(view, run)}
        trail = trail_lines(run, view.trail(run))
        return {"run": run, **offers, "trail": trail, "undoing": undoing, "receipts": receipts}

    return _unless_known(request, "run.html", view.tag_of(hits, undoing, told), values)


def _undo(request: InboxRequest) -> Response:
    """One undo by itself, with its whole diff: from a run on, of one file, around some, or by force."""
    return render(request, "undo.html", offer=request.offer())


def _whole(request: InboxRequest) -> Response:
    """One call, with none of its values cut."""
    view = request.view
    record = view.record(request.id)
    [item] = [item for item in view.run(record.run_id).items if item.record.id == record.id]
    diff = whole_diff(view.storage, item, number(request.query_params.get("from", "0"), "from"))
    return render(request, "whole.html", item=item, diff=diff, whole=True)


def _by_id(request: InboxRequest) -> Response:
    """Show the call or the run with an id. Messages link every id here."""
    try:
        record = request.view.record(request.id)
    except UnknownId as no_call:
        try:
            return RedirectResponse(f"{request.base}/runs/{request.view.run_hits(request.id)[0].run_id}", 303)
        except UnknownId:
            raise no_call from None
    return RedirectResponse(f"{request.base}/runs/{record.run_id}#call-{record.id}", 303)


def _unless_known(request: InboxRequest, template: str, tag: str, values: Callable[[], dict[str, Any]]) -> Response:
    """Render a fragment, unless the browser has it already.

    Most polls find nothing new, and then no call's contents are read.
    """
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304)
    response = render(request, template, tag=tag, **values())
    response.headers["etag"] = tag
    return response


ROUTES = [
    get("/", _waiting),
    get("/feed", partial(_waiting, template="feed.html")),
    get("/history", _history),
    get("/runs/{id}", _run),
    get("/runs/{id}/undo", _undo),
    get("/proposals/{id}", _by_id),
    get("/proposals/{id}/whole", _whole),
]
