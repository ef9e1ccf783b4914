"""Reaching an MCP server at a URL: over streamable HTTP, or else over the older HTTP+SSE."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from holdgate.backends._half_characters import stream_without_halves
from holdgate.backends._mcp._oauth import OAuthSignIn
from holdgate.backends._urls_and_secrets import (
    HEADER_NAME,
    LARGEST_MESSAGE,
    checked_headers,
    checked_url,
    checked_variables,
    public_url,
    secret_in,
    spellings,
)
from holdgate.core._errors import WiringError, describe
from holdgate.core._text import quote

_NOT_STREAMABLE = (400, 404, 405)
_NEVER_SENT = (OAuthError, httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_MOST_SECRETS = 64


class Delivery:
    """What HTTP made of one request. The SDK reports that a request went wrong, but not how."""

    posted = False
    """Later posts in its context are other messages, such as its cancellation."""
    status: int | None = None
    unsent = False
    answered = False
    """The server took the request, and whatever JSON-RPC error follows is its own."""


DELIVERY: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


class Http:
    """A server at a URL."""

    cure = "check that it is up"

    def __init__(
        self,
        url: str,
        name: str | None,
        token_env: str | None,
        headers_env: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        oauth: Mapping[str, Any] | None,
    ) -> None:
        self._url = checked_url(url, "the URL")
        self.place = public_url(url)
        self._token_env = token_env and checked_variables("token_env", {"its value": token_env})["its value"]
        self._headers_env = checked_headers(headers_env)
        self._headers = dict(headers or {})
        for header, value in self._headers.items():
            if not HEADER_NAME.fullmatch(header) or not (value.isascii() and value.isprintable()):
                raise WiringError(f"headers: {quote(header)} cannot be sent; write its name and value in plain ASCII")
        self.sign_in = OAuthSignIn(url, name, oauth)
        self.refusal = 0
        """The status of the latest answer, if that was an error."""
        self.over_sse = False
        self._sent: list[str] = []
        self.secrets: list[str] = []
        """The credentials that were sent, which an answer must not repeat."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        if not self.over_sse:
            async with (
                _NotingClient(self, None) as client,
                streamable_http_client(
                    self._url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=LARGEST_MESSAGE
                ) as streams,
            ):
                yield streams
            return
        with anyio.CancelScope() as scope:
            make: Any = lambda **given: _NotingClient(self, scope)  # noqa: E731
            async with sse_client(self._url, httpx_client_factory=make, max_sse_event_size=LARGEST_MESSAGE) as streams:
                yield streams

    @property
    def may_need_sse(self) -> bool:
        """Whether the last failure to connect suggests HTTP+SSE."""
        return not self.over_sse and self.refusal in _NOT_STREAMABLE

    def trouble(self, error: BaseException) -> str | None:
        login = f"sign in with `holdgate login {self.sign_in.name or self.place}`"
        if self.refusal in (401, 403):
            by_token = "name the variable that holds its token in token_env, and set it"
            return f"it answers HTTP {self.refusal}; {by_token}, or {login}"
        if isinstance(error, OAuthError):
            return f"{error}; {login}"
        if error.__cause__ is not None:
            return f"{describe(error.__cause__)}; {self.cure}"
        cure = "check the URL" if self.refusal in _NOT_STREAMABLE else "try again later"
        return f"it answers HTTP {self.refusal}; {cure}" if self.refusal else None

    def headers(self) -> dict[str, str]:
        """The headers for a new connection, with the credentials as the environment has them now."""
        headers = self._headers | {name: value for name, key in self._headers_env.items() if (value := secret_in(key))}
        if token := secret_in(self._token_env):
            headers["Authorization"] = f"Bearer {token}"
        for name, value in headers.items():
            if name not in self._headers or _is_key(name):
                self.keep_secret(value)
        return headers

    def keep_secret(self, value: str) -> None:
        if value and value not in self._sent:
            self._sent.append(value)
            kept = self._sent[:_MOST_SECRETS] + self._sent[-_MOST_SECRETS:]
            forms = {form for each in kept for form in spellings(each, maybe_public=True)}
            self.secrets = sorted(forms, key=len, reverse=True)


class _NotingClient(httpx2.AsyncClient):
    """The HTTP client of one connection, which notes what became of each request.

    `sse` is the scope of an HTTP+SSE connection. The SDK sends nothing more on one after a POST has failed.
    """

    def __init__(self, server: Http, sse: anyio.CancelScope | None) -> None:
        super().__init__(headers=server.headers(), timeout=httpx2.Timeout(30, read=None))
        self._server, self._sse = server, sse

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # A sign-in may have been made since the start.
        if self.auth is None and "authorization" not in self.headers and self._server.sign_in.has_store():
            self.auth = self._server.sign_in.auth()
        delivery = _claim() if request.method == "POST" else Delivery()
        try:
            response = await super().send(request, **options)
        except (httpx2.HTTPError, OAuthError) as error:
            delivery.unsent, delivery.status = isinstance(error, _NEVER_SENT), None
            self._note(request, None, wants_sign_in=isinstance(error, OAuthError))
            raise
        finally:
            self._server.keep_secret(request.headers.get("authorization", ""))
        status, kind = response.status_code, response.headers.get("content-type", "").lower()
        is_mcp = status == 200 and kind.startswith(("application/json", "text/event-stream"))
        delivery.status, delivery.posted = status, not response.has_redirect_location
        delivery.answered = is_mcp or (self._sse is not None and response.is_success)
        self._note(request, response, wants_sign_in=status == 401)
        read = response.aiter_bytes  # Every way of reading a body goes through it.
        vars(response)["aiter_bytes"] = lambda *size, **named: stream_without_halves(read(*size, **named))
        return response

    def _note(self, request: httpx2.Request, response: httpx2.Response | None, *, wants_sign_in: bool) -> None:
        if request.method == "POST":
            self._server.refusal = response.status_code if response is not None and response.is_error else 0
            if self._sse is not None and (response is None or response.is_error):
                self._sse.cancel()
        elif self._sse is not None and wants_sign_in:  # With HTTP+SSE, it is the GET that first meets that demand.
            self._server.refusal = 401


def _claim() -> Delivery:
    delivery = DELIVERY.get()
    if delivery is None or delivery.posted:
        return Delivery()
    delivery.posted = True
    return delivery


def _is_key(header: str) -> bool:
    """Whether a header that is written out in a file carries a credential. Others hold words that answers may use."""
    return any(word in header.lower() for word in ("auth", "key", "token", "secret", "password", "cookie"))
