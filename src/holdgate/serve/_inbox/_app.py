"""The inbox as one ASGI application: who is let in, and the headers of every answer."""

import re
from collections.abc import Callable, Iterable

import anyio
from anyio.abc import TaskGroup
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from holdgate.core._sync_async import YIELDING
from holdgate.runtime._gate import Gate
from holdgate.runtime.review._approvals import Approvals, storage_of
from holdgate.runtime.review._reviewers import Reviewer
from holdgate.serve._access import CheckSite
from holdgate.serve._inbox import _api, _forms, _pages
from holdgate.serve._inbox._decisions import Inbox, LateGate, Visit
from holdgate.serve._inbox._requests import VISIT, InboxRequest
from holdgate.serve._inbox._responses import STATIC, TOLD, failed
from holdgate.serve._inbox._reviewer_view import ReviewerView
from holdgate.serve._inbox._sign_in import ApplicationSignIn, Authenticate, SignIn, TokenSignIn
from holdgate.serve._tokens import Tokens

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    # With no-referrer, a browser would send its own forms with `Origin: null`.
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def build(
    source: Gate | Approvals,
    access: Tokens | Authenticate,
    hosts: Iterable[str],
    reviewer_named: Callable[[str], Reviewer] = Reviewer,
    late: LateGate | None = None,
) -> ASGIApp:
    """Assemble the inbox's application. `reviewer_named` gives the holders of tokens their roles and gates."""
    inbox = Inbox(source, late, signs_out=isinstance(access, Tokens))
    storage = storage_of(inbox.approvals)
    sign_in = TokenSignIn(access, reviewer_named, storage) if isinstance(access, Tokens) else ApplicationSignIn(access)
    app = Starlette(
        routes=[Route("/static/{name}", _static), *sign_in.routes, *_pages.ROUTES, *_forms.ROUTES, *_api.ROUTES],
        middleware=[Middleware(_RequireSignIn, inbox=inbox, sign_in=sign_in)],
        exception_handlers=dict.fromkeys(TOLD, failed),
    )
    return CheckSite(app, hosts)


class _RequireSignIn:
    def __init__(self, app: ASGIApp, inbox: Inbox, sign_in: SignIn) -> None:
        self.app, self.inbox, self.sign_in = app, inbox, sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = InboxRequest(Request(scope := dict(scope)))
        async with anyio.create_task_group() as tasks:
            try:
                app = await self._admit(request, tasks)
            except TOLD as error:
                app = await failed(request, error)
            await app(scope, receive, send_with_headers)
        return None

    async def _admit(self, request: InboxRequest, tasks: TaskGroup) -> ASGIApp:
        path = request.path
        if re.fullmatch("/static/[^/]+", path) or path in (route.path for route in self.sign_in.routes):
            return self.app
        if (reviewer := await self.sign_in.reviewer(request)) is None:
            return self.sign_in.ask(request)
        view = await YIELDING.block(ReviewerView, self.inbox.approvals, reviewer, self.inbox.owns)
        request.scope[VISIT] = Visit(self.inbox, view, tasks)
        changes = request.method not in ("GET", "HEAD")
        if changes and "origin" not in request.headers and self.sign_in.may_be_forged(request):
            # A browser adds its cookies unasked, so only the Origin shows that the inbox's own page sent this.
            raise HTTPException(403, "a form needs an Origin header; or send the token")
        if (shown := request.query_params.get("as", reviewer.name)) != reviewer.name:
            start = "nothing was done: this" if changes else "this"
            raise HTTPException(
                409, f"{start} page is {shown}'s, but you are now signed in as {reviewer.name}; reload it"
            )
        return self.app


async def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in STATIC:
        raise HTTPException(404)
    # Pages name these files with a digest of their contents.
    headers = {"cache-control": "max-age=31536000, immutable"} if "v" in request.query_params else {}
    return Response(STATIC[name], headers=headers, media_type=_MEDIA_TYPES.get(name.rpartition(".")[2]))
