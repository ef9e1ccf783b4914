"""Addresses of backends, and headers whose values come from the environment."""

import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from holdgate.core._errors import ToolError, WiringError
from holdgate.core._json import to_text
from holdgate.core._result import Report
from holdgate.core._text import quote
from holdgate.core.contracts._secrets import scrubbed

LARGEST_MESSAGE = 64 * 1024 * 1024
"""The most bytes in a line, or in an event of a stream, that an MCP server sends."""

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SHORTEST_SECRET = 6  # A header may hold a version or a region, and masking every "2" would ruin an answer.


def is_url(text: object) -> bool:
    return isinstance(text, str) and text.lower().startswith(("http://", "https://"))


def public_url(url: str) -> str:
    """A URL without the parts in which people put secrets."""
    return re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", url)


def checked_url(url: str, setting: str) -> str:
    try:
        parts = urlsplit(url)
        usable = is_url(url) and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except (ValueError, TypeError, AttributeError):
        usable = False
    if not usable:
        raise WiringError(f"{setting} {quote(public_url(str(url)))} is not a URL; write it as https://host/path")
    if "@" in parts.netloc:
        raise WiringError(f"{setting} holds a user name; take it out, and pass credentials through the environment")
    return url


def checked_variables(setting: str, variables: Mapping[str, str] | None) -> dict[str, str]:
    """A table whose values name environment variables. A wrong value is not repeated: it may be the secret itself."""
    for key, variable in (variables or {}).items():
        if not isinstance(variable, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise WiringError(f"{setting}: {quote(key)} must name an environment variable; put the secret in one")
    return dict(variables or {})


def checked_headers(headers_env: Mapping[str, str] | None) -> dict[str, str]:
    for name in headers_env or ():
        if not HEADER_NAME.fullmatch(name):
            raise WiringError(f"headers_env: {quote(name)} is not a header's name; write one such as X-Api-Key")
    return checked_variables("headers_env", headers_env)


def secret_in(variable: str | None) -> str:
    """A credential, or `""` if its variable is not set."""
    value = os.environ.get(variable or "", "").strip()
    if not (value.isascii() and value.isprintable()):
        raise ToolError(f"{variable} holds a line break or a character beyond ASCII; set it to the bare credential")
    return value


def spellings(value: str, *, maybe_public: bool = False) -> list[str]:
    """The forms in which an answer might repeat a credential."""
    if maybe_public and len(value) < _SHORTEST_SECRET:
        return []
    # It may repeat only the token of "Bearer token", or only the password of "user:password".
    tails = [tail for tail in (value.rpartition(" ")[2], value.partition(":")[2]) if len(tail) >= 8]
    return [value, to_text(value)[1:-1], *tails]


def masked(report: Report, secrets: Sequence[str]) -> Report:
    output, error, audit = scrubbed([report.output, report.error, dict(report.audit)], secrets)
    return report._replace(output=output, error=error, audit=audit)
