"""The checks in front of a server: which sites may reach it, and with which tokens."""

import re
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from holdgate.core._errors import WiringError
from holdgate.core._text import quote
from holdgate.serve._listener import LOOPBACK, url_address
from holdgate.serve._tokens import Tokens

CALLER = "holdgate.caller"
"""The key of the scope under which `RequireToken` leaves the token's name."""
TOKEN_NEEDED = "a token is needed; send it as `Authorization: Bearer TOKEN`"

_LOCAL_NAMES = frozenset({"localhost", LOOPBACK, "[::1]"})
_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::[0-9]{1,5})?")


class CheckSite:
    """Refuse requests that name a strange Host, as after DNS rebinding, or that another site's page has sent.

    The loopback names and the address that the request came in on are always accepted. `hosts` adds public names,
    each with its port if it has one. `/healthz` is answered before any check, since a probe has no token and any Host.
    """

    def __init__(self, app: ASGIApp, hosts: Iterable[str] = ()) -> None:
        self.app = app
        self.hosts = {host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts)}
        if bad := [host for host in self.hosts if not _host_name(host)]:
            raise WiringError(f"{quote(bad[0])} is not a host; write it as inbox.example.com, or with :PORT after it")
        self.names = _LOCAL_NAMES | {_host_name(host) for host in self.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope.get("method") in ("GET", "HEAD") and scope["path"] in ("/healthz", f"{base_of(scope)}/healthz"):
            app = PlainTextResponse("ok", headers={"cache-control": "no-store"})
        elif scope["type"] != "lifespan" and (fault := self._fault(scope)):
            app = _refusal(scope, 403, fault)
        await app(scope, receive, send)

    def _fault(self, scope: Scope) -> str | None:
        host, origin = (_header(scope, "host") or "").lower(), _header(scope, "origin")
        name = _host_name(host)
        if name not in self.names and not (name and name == url_address((scope.get("server") or [""])[0])):
            return f"the host {quote(host)} is not allowed; if it is this server's, name it with --allow-host or hosts="
        # The port counts: another server on this machine is another site.
        if origin is not None and origin.lower() not in (
            f"{scheme}://{site}" for scheme in ("http", "https") for site in (host, *self.hosts)
        ):
            return f"requests from the origin {quote(origin)} are not allowed"
        return None


class RequireToken:
    """Refuse requests without an accepted bearer token. The others get its name in `scope[CALLER]`."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self.app, self.tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if (name := self.tokens.name_of(bearer(scope) or "")) is None:
                return await _refusal(scope, 401, TOKEN_NEEDED)(scope, receive, send)
            scope = {**scope, CALLER: name}
        return await self.app(scope, receive, send)


def bearer(scope: Scope) -> str | None:
    """The token of a request's Authorization header."""
    scheme, _, token = (_header(scope, "authorization") or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def base_of(scope: Scope) -> str:
    """The prefix under which the server is mounted."""
    return str(scope.get("root_path", "")).rstrip("/")


def _header(scope: Scope, name: str) -> str | None:
    """A request's header. A repeated one comes joined, and so passes no check."""
    values = Headers(scope=scope).getlist(name)
    return ", ".join(values) if values else None


def _refusal(scope: Scope, status: int, why: str) -> ASGIApp:
    headers = {"x-content-type-options": "nosniff"} | ({"www-authenticate": "Bearer"} if status == 401 else {})
    return WebSocketClose(1008) if scope["type"] == "websocket" else JSONResponse({"error": why}, status, headers)


def _host_name(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority)
    return match[1] if match else ""
