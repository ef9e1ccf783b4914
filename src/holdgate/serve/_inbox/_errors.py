"""How a reviewer is told that something did not work. They have a browser, and no shell or ledger."""

import logging
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from holdgate.changes._model import ChangesError
from holdgate.core._errors import HoldgateError, LedgerError, ProposalError
from holdgate.runtime._lookup import UnknownId
from holdgate.serve._inbox._api import answer
from holdgate.serve._inbox._fields import FaultyEdit
from holdgate.serve._inbox._render import render
from holdgate.serve._inbox._requests import is_api, wants_fragment

TOLD = (HTTPException, HoldgateError, ClientDisconnect)
_STATUS_CODES = {UnknownId: 404, ProposalError: 409, ChangesError: 409, ClientDisconnect: 400}


async def failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        # A form that is refused without the script leaves its address in the address bar.
        is_reload = error.status_code == 405 and request.method == "GET" and not is_api(request)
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


def problem(request: Request, status: int, why: str, *, fields: Sequence[str] = (), sign_in: bool = False) -> Response:
    if is_api(request):
        return answer({"error": why}, status)
    template = "problem.html" if wants_fragment(request) else "error.html"
    return render(request, template, status, problem=why, fields=fields, sign_in=sign_in)
