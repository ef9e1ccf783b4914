"""Who a request is from: by the inbox's own tokens, or by the word of the application around it."""

import re
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from holdgate.core._errors import WiringError
from holdgate.core._json import digest
from holdgate.core._sync_async import YIELDING
from holdgate.runtime._storage import Storage
from holdgate.runtime.review._reviewers import Reviewer, system_user
from holdgate.serve._access import TOKEN_NEEDED, bearer
from holdgate.serve._inbox._requests import InboxRequest, get, post
from holdgate.serve._inbox._responses import go_to, problem, render
from holdgate.serve._tokens import Tokens

Authenticate = Callable[[Request], Reviewer | Awaitable[Reviewer | None] | None]

_SIGNED_IN_FOR = 7 * 24 * 3600
_PAGE_PATH = re.compile(r"(/history|/(?:runs|proposals)/[0-9a-f]+(?:/whole|/undo)?|/)(\?[!-~]*)?")
_NOT_DONE = "You are signed out, so nothing was done."


class ApplicationSignIn:
    def __init__(self, authenticate: Authenticate) -> None:
        self._authenticate, self.routes = authenticate, list[Route]()

    async def reviewer(self, request: InboxRequest) -> Reviewer | None:
        answer = await YIELDING.block(self._authenticate, Request(request.scope))
        found = await answer if isinstance(answer, Awaitable) else answer
        if found is not None and not isinstance(found, Reviewer):
            raise WiringError(
                f"authenticate returned {type(found).__name__}; return a holdgate.serve.Reviewer, or None"
            )
        return found

    def may_be_forged(self, request: InboxRequest) -> bool:
        """Whether another site's page could have made a browser send this request, with its cookies."""
        is_json = request.headers.get("content-type", "").startswith("application/json")
        return "cookie" in request.headers and not is_json

    def ask(self, request: InboxRequest) -> Response:
        """The answer to a stranger."""
        start = "You are not signed in as a reviewer." if request.method == "GET" else _NOT_DONE
        return problem(request, 401, f"{start} Sign in to the application, and then try again.")


class TokenSignIn:
    """A browser trades its token for a cookie, which counts while the ledger lists it. So signing out ends it."""

    def __init__(self, tokens: Tokens, reviewer_named: Callable[[str], Reviewer], storage: Storage) -> None:
        self._tokens, self._reviewer_named, self._storage = tokens, reviewer_named, storage
        self.routes = [
            # A wrong token leaves this address in the address bar.
            get("/sign-in", lambda request: go_to(request, f"{request.base}/")),
            post("/sign-in", self._sign_in),
            post("/sign-out", lambda request: self._swap_cookie(request, "", "/")),
        ]

    async def reviewer(self, request: InboxRequest) -> Reviewer | None:
        if (token := bearer(request.scope)) is not None:
            name = self._tokens.name_of(token)
        else:
            name = self._tokens.name_of_cookie(cookie := _cookie(request))
            if name is not None and not await YIELDING.block(lambda: self._storage.ledger.memory.get(_key(cookie))):
                return None
        return None if name is None else self._reviewer_named(name or system_user())

    def may_be_forged(self, request: InboxRequest) -> bool:
        return bearer(request.scope) is None

    def ask(self, request: InboxRequest) -> Response:
        if request.method in ("GET", "HEAD"):
            return _ask_for_token(request, f"{request.path}?{request.url.query}".removesuffix("?"))
        # A decision is never replayed. The reviewer is told, and led back to where they can take it again.
        return _ask_for_token(request, request.path.rpartition("/")[0], f"{_NOT_DONE} Sign in, and do it again.")

    async def _sign_in(self, request: InboxRequest) -> Response:
        form = await request.fields(65536)
        onward = form["next"] if _PAGE_PATH.fullmatch(form.get("next", "")) else "/"
        if (name := self._tokens.name_of(form.get("token", "").strip())) is None:
            return _ask_for_token(request, onward, "That token is not accepted. A restart may have made a new one.")
        return await self._swap_cookie(request, self._tokens.cookie_for(name, _SIGNED_IN_FOR), onward)

    async def _swap_cookie(self, request: InboxRequest, new: str, onward: str) -> Response:
        def record() -> None:
            if self._tokens.name_of_cookie(old := _cookie(request)) is not None:
                self._storage.ledger.memory.update(_key(old), lambda _: None)
            if new:
                self._storage.ledger.memory.update(_key(new), lambda _: True)

        await YIELDING.block(record)
        response = go_to(request, request.base + onward)
        secure = request.scope.get("scheme") == "https" or request.headers.get("origin", "").startswith("https:")
        age, where = _SIGNED_IN_FOR if new else 0, request.base or "/"
        response.set_cookie(_cookie_name(request), new, age, path=where, secure=secure, httponly=True, samesite="lax")
        return response


SignIn = ApplicationSignIn | TokenSignIn


def _cookie(request: InboxRequest) -> str:
    return request.cookies.get(_cookie_name(request), "")


def _key(cookie: str) -> str:
    return digest(["inbox ticket", cookie])  # Ledgers list their sign-ins under this key.


def _cookie_name(request: InboxRequest) -> str:
    # Cookies ignore ports, and two inboxes on one machine must not sign each other out.
    return "holdgate_" + digest([request.headers.get("host"), request.base])[:8]


def _ask_for_token(request: InboxRequest, onward: str, why: str = "") -> Response:
    if request.is_api:
        response = problem(request, 401, TOKEN_NEEDED)
    elif request.wants_fragment:
        response = problem(request, 401, why or "You are signed out.", sign_in=request.path != "/sign-in")
    else:
        response = render(request, "sign_in.html", 401, next=onward, problem=why)
    response.headers["www-authenticate"] = "Bearer"
    return response
