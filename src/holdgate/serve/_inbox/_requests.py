"""Reading a request, for the pages and the API alike."""

from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote
from holdgate.runtime.undo._choice import Choice
from holdgate.serve._inbox._decisions import Visit
from holdgate.serve._inbox._reading import Place

VISIT = "holdgate.visit"
_LARGEST_BODY = 32 * 1024 * 1024


def visit_of(request: Request) -> Visit:
    visit: Visit = request.scope[VISIT]
    return visit


def reading_route(path: str, read: Callable[[Request], Response]) -> Route:
    """A route whose function blocks. It gets one of holdgate's own threads, which no slow handler can use up."""

    async def endpoint(request: Request) -> Response:
        return await YIELDING.block(read, request)

    return Route(path, endpoint)


def wants_fragment(request: Request) -> bool:
    """Whether the page's script asks, which shows the answer inside the page that it has."""
    return "x-holdgate-fragment" in request.headers


def is_api(request: Request) -> bool:
    return path_of(request).startswith("/api/")


def place_of(request: Request) -> Place:
    place = Place(request.query_params.get("after") or None, request.query_params.get("before") or None)
    if place.after and place.before:
        raise HTTPException(400, "a page lies after a call or before one; give only one of the two")
    return place


def base_of(request: Request) -> str:
    """The prefix under which the inbox is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def path_of(request: Request) -> str:
    """The path below that prefix."""
    path, base = str(request.scope["path"]), base_of(request)
    return (path.removeprefix(base) or "/") if f"{path}/".startswith(f"{base}/") else path


async def text_of(request: Request, limit: int = _LARGEST_BODY) -> str:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"the request is larger than {limit:,} bytes; send less")
    try:
        return body.decode()
    except UnicodeDecodeError:
        raise HTTPException(400, "the request is not UTF-8 text") from None


async def form_of(request: Request, limit: int = _LARGEST_BODY) -> dict[str, str]:
    """A form's fields. Browsers send every line break as CRLF, whatever was typed, so each is LF here."""
    try:
        pairs = parse_qsl(await text_of(request, limit), keep_blank_values=True, errors="strict")
    except ValueError:
        raise HTTPException(400, "the form is not UTF-8 text") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


def number(text: str | None, name: str, most: int = 10**9) -> int:
    if text is None or not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) <= most):
        given = "missing" if text is None else quote(text)
        raise HTTPException(400, f"{name} is {given}; give a whole number of at most {most:,}")
    return int(text)


def sequence_number(fields: Mapping[str, str], name: str) -> int | None:
    return number(fields[name], name, 10**11 - 1) if name in fields else None


def choice_from(request: Request) -> Choice:
    """The undo that an address names."""
    query = request.query_params
    return Choice(request.path_params["id"], "onward" in query, query.getlist("only"), "force" in query)
