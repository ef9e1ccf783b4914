"""Who may reach a server: tokens, the Host and Origin checks, and listening on loopback. Plain ASGI."""

import hashlib
import hmac
import ipaddress
import json
import re
import secrets
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, Self

from holdgate._lazy import require
from holdgate.core._errors import WiringError
from holdgate.core._text import quote

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

LOOPBACK = "127.0.0.1"
CALLER = "holdgate.caller"
"""The key of the scope under which `RequireToken` leaves the token's name."""

_SHORTEST_TOKEN = 16
_LOCAL_NAMES = frozenset({"localhost", LOOPBACK, "[::1]"})
_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::[0-9]{1,5})?")


class Tokens:
    """The tokens that a server accepts: one, or a mapping from each holder's name. An unnamed one has the name ""."""

    generated: str | None = None
    """The token that was made because none was given. It is the only one that may be shown."""

    def __init__(self, tokens: str | Mapping[str, str]) -> None:
        named = {"": tokens} if isinstance(tokens, str) else tokens
        if not isinstance(named, Mapping) or not named:
            raise WiringError('no token is given; pass one, or a mapping such as {"alice": TOKEN}')
        for name, token in named.items():
            if not isinstance(token, str) or len(token) < _SHORTEST_TOKEN or not re.fullmatch("[!-~]+", token):
                raise WiringError(
                    f"the token{f' of {quote(str(name))}' if name else ''} needs at least {_SHORTEST_TOKEN} ASCII "
                    "characters and no spaces; make one with: openssl rand -hex 24"
                )
        if len(set(named.values())) < len(named):
            raise WiringError("two names have the same token; give each its own, or nobody can tell who decided")
        # Digests have one length, so comparing them gives away neither a token's length nor its beginning.
        self._digests = {str(name): _digest(token) for name, token in named.items()}

    @classmethod
    def parse(cls, entries: Iterable[str]) -> Self:
        """Read `NAME=TOKEN` and `TOKEN` entries, each of which may hold several with commas. With none, make one."""
        named: dict[str, str] = {}
        for entry in filter(None, map(str.strip, ",".join(entries).split(","))):
            name, _, token = entry.partition("=")
            # The padding at the end of a base64 token makes no name of it.
            if not token.strip("="):
                name, token = "", entry
            if name in named:
                raise WiringError("two tokens have the same name, or none; write each as NAME=TOKEN with its own name")
            named[name] = token
        generated = None if named else secrets.token_urlsafe(24)
        tokens = cls(generated or named)
        tokens.generated = generated
        return tokens

    def name_of(self, token: str) -> str | None:
        """The name of a token, or None if it is not accepted."""
        return self._match(_digest(token), lambda digest: digest)

    def ticket(self, name: str, seconds: float) -> str:
        """A stand-in for a token, fit for a cookie: it does not reveal the token, and it expires."""
        until = str(int(time.time() + seconds))
        return f"{until}.{_sign(self._digests[name], until).decode()}"

    def name_of_ticket(self, ticket: str) -> str | None:
        until, _, signature = ticket.partition(".")
        if not re.fullmatch("[0-9]{1,12}", until) or int(until) < time.time():
            return None
        return self._match(signature.encode(errors="replace"), lambda digest: _sign(digest, until))

    def _match(self, given: bytes, expected: Callable[[bytes], bytes]) -> str | None:
        found = [name for name, digest in self._digests.items() if hmac.compare_digest(given, expected(digest))]
        return found[0] if found else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()


def _sign(key: bytes, text: str) -> bytes:
    return hmac.new(key, text.encode(), "sha256").hexdigest().encode()


def header(scope: Scope, name: str) -> str | None:
    """A request's header, by its lower-case name. A repeated one comes joined, and so passes no check."""
    values = [value.decode("latin-1") for key, value in scope["headers"] if key == name.encode()]
    return ", ".join(values) if values else None


def bearer(scope: Scope) -> str | None:
    """The token of a request's Authorization header."""
    scheme, _, token = (header(scope, "authorization") or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class RequireToken:
    """Refuse requests without an accepted bearer token. The others get its name in `scope[CALLER]`."""

    def __init__(self, app: App, tokens: Tokens) -> None:
        self.app, self.tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if (name := self.tokens.name_of(bearer(scope) or "")) is None:
                return await _refuse(scope, send, 401, "a token is needed; send it as `Authorization: Bearer TOKEN`")
            scope = {**scope, CALLER: name}
        return await self.app(scope, receive, send)


class CheckSite:
    """Refuse requests that name a strange Host, as after DNS rebinding, or that another site's page has sent.

    The loopback names and the address that the request came in on are always accepted. `hosts` adds public names,
    each with its port if it has one.
    """

    def __init__(self, app: App, hosts: Iterable[str] = ()) -> None:
        self.app = app
        self.hosts = {host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts)}
        if bad := [host for host in self.hosts if not _host_name(host)]:
            raise WiringError(f"{quote(bad[0])} is not a host; write it as inbox.example.com, or with :PORT after it")
        self.names = _LOCAL_NAMES | {_host_name(host) for host in self.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (fault := self._fault(scope)):
            return await _refuse(scope, send, 403, fault)
        return await self.app(scope, receive, send)

    def _fault(self, scope: Scope) -> str | None:
        host, origin = (header(scope, "host") or "").lower(), header(scope, "origin")
        name = _host_name(host)
        if name not in self.names and not (name and name == _address((scope.get("server") or [""])[0])):
            return f"the host {quote(host)} is not allowed; if it is this server's, name it with --allow-host or hosts="
        # The port counts: another server on this machine is another site.
        if origin is not None and origin.lower() not in (
            f"{scheme}://{site}" for scheme in ("http", "https") for site in (host, *self.hosts)
        ):
            return f"requests from the origin {quote(origin)} are not allowed"
        return None


def _host_name(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority)
    return match[1] if match else ""


def _address(text: str) -> str | None:
    """An IP address as a URL spells it."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return f"[{address}]" if address.version == 6 else str(address)


async def _refuse(scope: Scope, send: Send, status: int, why: str) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close", "code": 1008})
    headers = [(b"content-type", b"application/json"), (b"x-content-type-options", b"nosniff")]
    headers += [(b"www-authenticate", b"Bearer")] * (status == 401)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    return await send({"type": "http.response.body", "body": json.dumps({"error": why}).encode()})


def stop_signals() -> list[signal.Signals]:
    """Those that ask a server to stop. A terminal that closes sends SIGHUP, which `nohup` has us ignore."""
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]


class Listener:
    """A bound port. Binding comes first, so that a failure is one plain message and port 0 has a URL to print."""

    def __init__(self, host: str = LOOPBACK, port: int = 0) -> None:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
            bound = socket.create_server(address[:2], family=family, backlog=1024)
        except (OSError, OverflowError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or error
            raise WiringError(f"cannot listen on {host}:{port}: {why}; choose another --host or --port") from None
        # asyncio turns Nagle's delay off only on a socket that names its protocol.
        self.socket = socket.socket(family, kind, protocol, bound.detach())
        ip, self.port = self.socket.getsockname()[:2]
        everywhere = ipaddress.ip_address(ip).is_unspecified
        self.is_loopback = ipaddress.ip_address(ip).is_loopback
        name = ("[::1]" if ":" in ip else LOOPBACK) if everywhere else _address(host.strip("[]")) or host.lower()
        self.host = f"{name}:{self.port}"
        """For the `hosts` of `CheckSite`."""
        self.url = f"http://{self.host}"
        self._server: Any = None
        self._stopped = False

    def serve(self, app: App, *, grace: int | None = 5) -> None:
        """Serve until `stop` or a signal. Requests under way then get `grace` seconds. No request is logged."""
        require("web", "uvicorn")
        import uvicorn

        config = uvicorn.Config(
            app, log_level="warning", access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=grace
        )
        self._server = uvicorn.Server(config)
        self._server.should_exit = self._stopped
        # uvicorn raises a signal again once it has stopped, which would end the process before its caller tidies up.
        numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            self._server.run([self.socket])
        finally:
            self.socket.close()
            for number, handler in before.items():
                signal.signal(number, handler)

    def stop(self) -> None:
        self._stopped = True
        if self._server is not None:
            self._server.should_exit = True
