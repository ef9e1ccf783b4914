"""Reading a request, for the pages and the API alike."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from holdgate.core._result import Status
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote, suggest, visible
from holdgate.ledger._records import Record
from holdgate.ledger._search import MARKS, Search
from holdgate.runtime.undo._choice import Choice
from holdgate.serve._access import base_of
from holdgate.serve._inbox._decisions import Visit
from holdgate.serve._inbox._reviewer_view import Place, ReviewerView
from holdgate.serve._inbox._shown_calls import ShownRun
from holdgate.serve._inbox._undo_offers import UndoOffer, offer_undo

VISIT = "holdgate.visit"
_EXACT = ("tool", "gate", "thread", "principal")
FILTERS = ("q", *_EXACT, "status", "since", "until", "offset")
_MOST_WORDS, _LONGEST_TEXT = 20, 1000
_LARGEST_BODY = 32 * 1024 * 1024


class InboxRequest(Request):
    def __init__(self, request: Request) -> None:
        super().__init__(request.scope, request.receive)
        self.base, path = base_of(self.scope), str(self.scope["path"])
        self.path = (path.removeprefix(self.base) or "/") if f"{path}/".startswith(f"{self.base}/") else path
        """Below the `base` under which the inbox is mounted."""
        self.id: str = self.path_params.get("id", "")
        self.is_api = self.path.startswith("/api/")
        self.wants_fragment = "x-holdgate-fragment" in self.headers
        """Whether the page's script asks, which shows the answer inside the page that it has."""

    @property
    def visit(self) -> Visit:
        visit: Visit = self.scope[VISIT]
        return visit

    @property
    def view(self) -> ReviewerView:
        return self.visit.view

    async def record(self) -> Record:
        return await YIELDING.block(self.view.record, self.id)

    async def run(self) -> ShownRun:
        return await YIELDING.block(self.view.run, self.id)

    def search(self, statuses: Collection[Status]) -> Search:
        """What the address searches for. This blocks."""
        return self.view.as_meant(search_from(self.query_params, statuses))

    def place(self) -> Place:
        place = Place(self.query_params.get("after") or None, self.query_params.get("before") or None)
        if place.after and place.before:
            raise HTTPException(400, "a page lies after a call or before one; give only one of the two")
        return place

    def offer(self) -> UndoOffer:
        """The undo that the address names. This blocks."""
        query = self.query_params
        choice = Choice(self.id, "onward" in query, query.getlist("only"), "force" in query)
        return offer_undo(self.view, choice, around="around" in query)

    def undo_url(self, choice: Choice, **more: str) -> str:
        """The address that shows an undo, and to which its form is sent."""
        flags = {"onward": choice.onward, "force": choice.force, "around": choice.leave}
        query = urlencode(
            [*((name, "") for name in flags if flags[name]), *(("only", path) for path in choice.only), *more.items()]
        )
        return f"{self.base}/runs/{choice.id}/undo?{query}".removesuffix("?")

    def listing_url(self, path: str, **changes: str | None) -> str:
        """The address of a list with this request's filters and view. None takes a parameter away."""
        kept = {name: ",".join(self.query_params.getlist(name)) for name in (*FILTERS, "view")}
        query = urlencode({name: value for name, value in {**kept, **changes}.items() if value})
        return f"{self.base}{path}?{query}".removesuffix("?")

    async def text(self, limit: int = _LARGEST_BODY) -> str:
        body = bytearray()
        async for chunk in self.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, f"the request is larger than {limit:,} bytes; send less")
        try:
            return body.decode()
        except UnicodeDecodeError:
            raise HTTPException(400, "the request is not UTF-8 text") from None

    async def fields(self, limit: int = _LARGEST_BODY) -> dict[str, str]:
        """A form's fields. Browsers send every line break as CRLF, whatever was typed, so each is LF here."""
        try:
            pairs = parse_qsl(await self.text(limit), keep_blank_values=True, errors="strict")
        except ValueError:
            raise HTTPException(400, "the form is not UTF-8 text") from None
        return {name: value.replace("\r\n", "\n") for name, value in pairs}


def post(path: str, act: Callable[[InboxRequest], Awaitable[Response]]) -> Route:
    async def endpoint(request: Request) -> Response:
        return await act(InboxRequest(request))

    return Route(path, endpoint, methods=["POST"])


def get(path: str, read: Callable[[InboxRequest], Response]) -> Route:
    """A route whose function blocks. It gets one of holdgate's own threads, which no slow handler can use up."""

    async def endpoint(request: Request) -> Response:
        return await YIELDING.block(read, InboxRequest(request))

    return Route(path, endpoint)


def number(text: str | None, name: str, most: int = 10**9) -> int:
    if text is None or not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) <= most):
        given = "missing" if text is None else quote(text)
        raise HTTPException(400, f"{name} is {given}; give a whole number of at most {most:,}")
    return int(text)


def sequence_number(fields: Mapping[str, str], name: str) -> int | None:
    return number(fields[name], name, 10**11 - 1) if name in fields else None


def search_from(query: QueryParams, statuses: Collection[Status]) -> Search:
    """Turn a query into a search, for `statuses` unless it names some. An empty parameter is as none."""
    text, zone = query.get("q", ""), _zone(query.get("offset") or "0")
    if len(text) > _LONGEST_TEXT or len(text.split()) > _MOST_WORDS:
        raise HTTPException(
            400, f"the search is too long; give up to {_MOST_WORDS} words, in {_LONGEST_TEXT} characters"
        )
    tool, gate, thread, principal = (visible(query.get(name, "")) or None for name in _EXACT)
    words = _status_words(query)
    return Search(
        statuses=[Status(word) for word in words if word not in MARKS] if words else statuses,
        marks=[word for word in words if word in MARKS],
        text=text.strip(),
        tool=tool,
        gates=None if gate is None else [gate],
        thread=thread,
        principal=principal,
        since=_moment(query, "since", zone, timedelta()),
        until=_moment(query, "until", zone, timedelta(days=1)),
    )


def _status_words(query: QueryParams) -> list[str]:
    words, known = ",".join(query.getlist("status")).replace(",", " ").split(), [*map(str, Status), *MARKS]
    if unknown := [word for word in words if word not in known]:
        raise HTTPException(400, f"{quote(unknown[0])} is no status; {suggest(unknown[0], known)}")
    return words


def _zone(offset: str) -> tzinfo:
    try:
        return timezone(timedelta(minutes=int(offset)))
    except (ValueError, OverflowError):
        raise HTTPException(400, f"offset is {quote(offset)}; give the minutes ahead of {UTC}, such as -300") from None


def _moment(query: QueryParams, name: str, zone: tzinfo, into_the_day: timedelta) -> float | None:
    if not (text := query.get(name, "").strip()):
        return None
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time(), zone).timestamp() + into_the_day.total_seconds()
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    raise HTTPException(400, f"{name} is {quote(text)}; write it as 2026-08-21 or 2026-08-21T09:30:00Z")
