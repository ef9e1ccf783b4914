"""The inbox's answers: pages, JSON, and how a reviewer is told that something did not work.

Whatever a template prints is escaped, and so is every character that could hide or reorder.
"""

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response

from holdgate.changes._model import ChangesError
from holdgate.core._errors import HoldgateError, LedgerError, ProposalError
from holdgate.core._text import plural, visible
from holdgate.runtime._lookup import UnknownId
from holdgate.runtime.undo._choice import Choice
from holdgate.serve._inbox._diffs import diff_lines, is_cut
from holdgate.serve._inbox._fields import FaultyEdit, fields_of, questions_of
from holdgate.serve._inbox._requests import FILTERS, VISIT, InboxRequest
from holdgate.serve._inbox._reviewer_view import short_gate_name
from holdgate.serve._inbox._shown_calls import target_of
from holdgate.serve._inbox._undo_offers import UndoOffer
from holdgate.serve._inbox._values import MOST_ARGUMENTS, ROOM, apart, excerpt, marked, one_line

TOLD = (HTTPException, HoldgateError, ClientDisconnect)
_STATUS_CODES = {UnknownId: 404, ProposalError: 409, ChangesError: 409, ClientDisconnect: 400}
STATIC = {file.name: file.read_bytes() for file in files(__package__).joinpath("static").iterdir() if file.is_file()}
_STAMP = hashlib.sha256(b"".join(STATIC[name] for name in sorted(STATIC))).hexdigest()[:12]
_ID = re.compile(r"(?<![\w/.-])[0-9a-f]{16}(?![\w/-]|\.\w)")


def render(request: InboxRequest, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    visit, query = request.scope.get(VISIT), request.query_params
    frame = {
        "base": request.base,
        "path": request.path,
        "query": query,
        "filters": {name: query[name] for name in FILTERS if query.get(name) and name != "offset"},
        "compact": query.get("view") == "compact",
        "url": request.listing_url,
        "undo_url": request.undo_url,
        "inbox": visit and visit.inbox,
        "reviewer": visit and visit.reviewer,
        # Every form says whose name heads its page, since another tab may sign in as someone else.
        "who": visit and urlencode({"as": visit.reviewer.name}),
        "whole": False,
    }
    return HTMLResponse(_TEMPLATES.get_template(template).render(frame, **values), status)


def answer(document: Mapping[str, Any], status: int = 200) -> Response:
    # ASCII, so that neither a lone surrogate nor a bidirectional mark reaches a terminal as itself.
    return Response(json.dumps({"schema_version": 1, **document}), status, media_type="application/json")


def go_to(request: InboxRequest, url: str) -> Response:
    """Send the browser to a page. The script is only told where, since it would follow a redirect within its page."""
    return Response(status_code=204 if request.wants_fragment else 303, headers={"location": url})


def problem(
    request: InboxRequest, status: int, why: str, *, fields: Sequence[str] = (), sign_in: bool = False
) -> Response:
    if request.is_api:
        return answer({"error": why}, status)
    template = "problem.html" if request.wants_fragment else "error.html"
    return render(request, template, status, problem=why, fields=fields, sign_in=sign_in)


async def failed(sent: Request, error: Exception) -> Response:
    """Tell of an error. A reviewer has a browser, and no shell or ledger."""
    request = InboxRequest(sent)
    if isinstance(error, HTTPException):
        # A form that is refused without the script leaves its address in the address bar.
        is_reload = error.status_code == 405 and request.method == "GET" and not request.is_api
        why = "this is the address of a form, and loading it does nothing" if is_reload else str(error.detail)
        response = problem(request, error.status_code, why)
        response.headers.update(error.headers or {})  # As when `authenticate` raises a redirect to its own page.
        return response
    for kind, status in _STATUS_CODES.items():
        if isinstance(error, kind):
            return problem(request, status, str(error), fields=error.keys if isinstance(error, FaultyEdit) else ())
    logging.getLogger("holdgate").error("inbox: %s", error)
    if isinstance(error, LedgerError):
        return problem(request, 503, "the inbox cannot use its ledger just now; try again, or see the server's log")
    return problem(request, 500, "the inbox is not set up properly; the server's log says why")


def _printed(value: Any) -> Any:
    return visible(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


@pass_context
def _message(context: Context, text: str, room: int = 600, *, capital: bool = True) -> Markup:
    """A reason or an error as a sentence, in which each id leads to its call or run.

    One that starts with a file's name must get no `capital`.
    """
    link, text = Markup('<a href="{}/proposals/{}"><code>{}</code></a>'), one_line(text, room)
    shown = str(escape(_printed(_sentence(text) if capital and not _ID.match(text) else text)))
    return Markup(_ID.sub(lambda id: link.format(context["base"], id[0], id[0][:8]), shown))


def _sentence(text: str) -> str:
    """Text as a sentence. A name such as send_email keeps its spelling."""
    return text[:1].upper() + text[1:] if re.match(r"[a-z]+([ ,:]|$)", text) else text


def _time(moment: datetime, style: str = "relative") -> Markup:
    tag = Markup('<time datetime="{}" data-style="{}">{}</time>')
    return tag.format(moment.isoformat(timespec="seconds"), style, f"{moment:%Y-%m-%d %H:%M} UTC")


_TEMPLATES = Environment(
    loader=PackageLoader("holdgate.serve._inbox"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_printed,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"stamp": _STAMP, "room": ROOM, "most_arguments": MOST_ARGUMENTS}
for _each in (fields_of, questions_of, plural, apart, is_cut, target_of, Choice, UndoOffer):
    _TEMPLATES.globals[_each.__name__] = _each
_TEMPLATES.filters |= {"marked": marked, "excerpt": excerpt, "one_line": one_line, "diff_lines": diff_lines}
_TEMPLATES.filters |= {"message": _message, "time": _time, "thousands": "{:,}".format, "gate_name": short_gate_name}
_TEMPLATES.filters["label"] = lambda name: _sentence(str(name).replace("_", " "))
