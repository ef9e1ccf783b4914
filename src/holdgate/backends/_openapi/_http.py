"""Sending one request, never twice, and saying what came of it."""

import json
import logging
import threading
import time
from base64 import b64encode
from collections.abc import Sequence
from contextlib import closing
from contextvars import ContextVar
from typing import Any

import httpx2

from holdgate.backends._failures import in_doubt, is_refusal
from holdgate.backends._openapi._bodies import is_json
from holdgate.backends._openapi._credentials import Credential
from holdgate.backends._openapi._operations import RequestTemplate
from holdgate.backends._openapi._requests import HttpRequest
from holdgate.backends._urls_and_secrets import masked, public_url
from holdgate.core._errors import describe
from holdgate.core._json import to_text
from holdgate.core._result import Report
from holdgate.core._text import shorten
from holdgate.core.contracts._secrets import scrubbed

LARGEST_ANSWER = 16 * 1024 * 1024
_MOST_REDIRECTS = 5
_NEVER_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
    httpx2.InvalidURL,
)
# A caller needs these to page, to update safely and to try again.
_ALWAYS_KEPT = ("link", "etag", "retry-after", "content-range")
_NEVER_KEPT = ("set-cookie", "authorization", "content-type", "content-length", "date")
_SEE_OTHER = 303

_hidden: ContextVar[Sequence[str]] = ContextVar("hidden", default=())


def _scrub_log(record: logging.LogRecord) -> bool:
    """Mask the credentials in a record of the client's log, which has each URL with its query."""
    if secrets := _hidden.get():
        record.msg, record.args = scrubbed(record.getMessage(), secrets), ()
    return True


logging.getLogger("httpx2").addFilter(_scrub_log)


class HttpSender:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._client: httpx2.Client | None = None

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client is not None:
            client.close()

    def send(
        self, recipe: RequestTemplate, request: HttpRequest, credentials: list[Credential], *, changes: bool
    ) -> Report:
        """Send a request, and report what came of it with the credentials masked."""
        secrets = sorted({spelling for each in credentials for spelling in each.spellings}, key=len, reverse=True)
        token, give_up = _hidden.set(secrets), time.monotonic() + self._timeout
        try:
            with closing(self._answer(request.addressed(recipe, credentials), changes=changes)) as response:
                report = _report(response, give_up, recipe.answer_headers, changes=changes)
        except _NEVER_SENT as error:
            url = public_url(recipe.server).rstrip("/") + request.path
            report = Report(error=f"not sent: {url} cannot be reached: {describe(error)}")
        except httpx2.HTTPError as error:
            report = Report(error=f"the answer broke off ({describe(error)})")
            if isinstance(error, httpx2.TimeoutException):
                report = Report(error=f"no answer within {self._timeout:g} seconds")
            report = in_doubt(report) if changes else report
        finally:
            _hidden.reset(token)
        report = masked(report, secrets)
        return report._replace(error=report.error and shorten(report.error, 2000))

    def _answer(self, request: httpx2.Request, *, changes: bool) -> httpx2.Response:
        """The answer, still unread. Only a read follows redirects."""
        with self._lock:
            client = self._client = self._client or httpx2.Client(timeout=self._timeout)
        for _ in range(0 if changes else _MOST_REDIRECTS):
            if (onward := _onward(response := client.send(request, stream=True))) is None:
                return response
            response.close()
            request.url = onward
        return client.send(request, stream=True)


def _onward(response: httpx2.Response) -> httpx2.URL | None:
    """Where a read is redirected to, if that is on the same server: credentials go to no other."""
    here, following = response.request, response.next_request
    if following is None or following.method != here.method:
        return None
    return following.url if (following.url.scheme, following.url.netloc) == (here.url.scheme, here.url.netloc) else None


def _read(response: httpx2.Response, give_up: float) -> tuple[bytes, bool]:
    """The content, and whether it is cut short."""
    data = bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) > LARGEST_ANSWER:
            return bytes(data[:LARGEST_ANSWER]), True
        if time.monotonic() > give_up:
            raise httpx2.ReadTimeout("the answer does not end")
    return bytes(data), False


def _report(response: httpx2.Response, give_up: float, declared: list[str], *, changes: bool) -> Report:
    """What an answer says, with those of its headers that are `declared` or always worth keeping."""
    data, cut = _read(response, give_up)
    code, output = response.status_code, _decoded(response, data)
    facts: dict[str, Any] = {"http_status": code, "truncated": cut}
    wanted = {*_ALWAYS_KEPT, *map(str.lower, declared)}.difference(_NEVER_KEPT)
    if kept := {name: value for name, value in response.headers.items() if name in wanted}:
        facts["http_headers"] = kept
    location = response.headers.get("location")
    if response.is_success or code == 304 or (changes and code == _SEE_OTHER):
        return Report({"location": location} if output is None and location else output, audit=facts)
    said = "" if output is None else output if isinstance(output, str) else to_text(output)
    if location and response.is_redirect:
        said = f"it redirects to {public_url(location)}, which is not followed"
    status = f"HTTP {code} {response.reason_phrase}".strip()
    report = Report(output, f"{status}: {said}" if said else status, audit=facts)
    return in_doubt(report) if changes and not is_refusal(http_status=code) else report


def _decoded(response: httpx2.Response, data: bytes) -> Any:
    if not data:
        return None
    media_type = response.headers.get("content-type", "")
    try:
        errors = "replace" if media_type.startswith("text/") or is_json(media_type) else "strict"
        text = data.decode(response.charset_encoding or "utf-8-sig", errors)
    except (UnicodeError, LookupError):
        for secret in _hidden.get():  # In base64, they could no longer be found.
            data = data.replace(secret.encode(), b"*" * len(secret))
        return {"content_type": media_type, "base64": b64encode(data).decode()}
    try:
        return json.loads(text) if is_json(media_type) or not media_type else text
    except (ValueError, RecursionError):
        return text
