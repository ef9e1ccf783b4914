"""Fetching a URL for WebFetch, from those addresses alone that it may connect to."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Any, NamedTuple

from holdgate._version import __version__
from holdgate.builtin._declaring import filled, text, tool
from holdgate.builtin._web._page import MOST_ELEMENTS, first_elements, is_html, markdown_of, text_of
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._decide import Verdict
from holdgate.core._errors import ToolError, WiringError, describe
from holdgate.core._result import Report, Status
from holdgate.core._text import plural, quote, shorten, visible
from holdgate.core._tiers import Tier
from holdgate.core.tools._tool import Tool
from holdgate.policy._rules._domains import domain_matches, host_of, plain_host
from holdgate.runtime._session import behind_gate, session_of

if TYPE_CHECKING:
    from httpx2 import URL, Response


# What some or all releases of `ipaddress` call global. The last is the platform address of Azure's machines.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20", "168.63.129.16")))
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


def is_public(text: str) -> bool:
    """Whether an address belongs to the public internet. One that wraps an IPv4 address is judged by that."""
    address = _unwrapped(text)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _ALSO_PRIVATE)


def _unwrapped(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


class Reachable:
    """The public internet, and the private names, addresses and networks that the operator has listed."""

    def __init__(self, private_hosts: Iterable[str]) -> None:
        self._networks: list[IPv4Network | IPv6Network] = []
        self._names: list[str] = []
        for entry in private_hosts:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                if not re.fullmatch(r"[\w*-]{1,63}(\.[\w*-]{1,63})*\.?", entry):
                    raise WiringError(
                        f"private_hosts: {quote(entry)} is not a host; "
                        "give a name, an address or a network such as 10.0.0.0/8, without a scheme or port"
                    ) from None
                self._names.append(plain_host(entry))

    def admits(self, host: str, address: str) -> bool:
        """Whether the name `host` may be reached at `address`."""
        listed = any(_unwrapped(address) in network for network in self._networks)
        return listed or is_public(address) or any(domain_matches(name, host) for name in self._names)


MOST_SECONDS, CONNECT_SECONDS = 30.0, 10.0
MOST_BYTES = 5 * 1024 * 1024
MOST_LINES, MOST_CHARACTERS = 2000, 100_000
MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_ACCEPT = {"markdown": "text/markdown, text/html;q=0.9, */*;q=0.8", "raw": "*/*"}


class _OutOfReach(ToolError):
    """A place that the gate does not let this call reach."""


class _Fetched(NamedTuple):
    url: "URL"
    response: "Response"
    body: bytes


def webfetch_tool(private_hosts: Iterable[str]) -> Tool:
    return tool(
        "WebFetch",
        f"Fetch a web page or another text by its URL. HTML becomes Markdown. It gives up to {MOST_LINES} lines.",
        Tier.EXTERNAL_REVERSIBLE,
        {
            "url": filled("An http or https URL."),
            "format?": text("markdown, the default, or raw for the page's source.", enum=list(_ACCEPT)),
        },
        partial(_fetch, Reachable(private_hosts)),
        check=lambda call: _parse(call.arg_str("url")),
        ask=_ask,
        kind="fetch",
    )


def _ask(call: ToolCall) -> str:
    url = call.arg_str("url")
    return f"Fetch {visible(shorten(url, 200))} from {host_of(url)}?"


def _parse(given: str) -> "URL":
    """The URL as the client will read it, provided that the rules read the same host in it."""
    from httpx2 import URL, InvalidURL

    given = given.strip()
    try:
        url = URL(given if "://" in given.partition("?")[0] else f"https://{given}")
        host = _host(url)
    except (InvalidURL, ValueError) as error:
        raise ValueError(f"{quote(given)} is not a URL ({error}); give one such as https://example.com/page") from None
    if url.scheme not in ("http", "https"):
        raise ValueError(f"{quote(given)} is not an http or https URL, and only those can be fetched")
    if not host or host != host_of(given) or not 0 < (1 if url.port is None else url.port) < 65536:
        raise ValueError(f"{quote(given)} has no clear host and port; write the host plainly, in ASCII")
    return url


def _host(url: "URL") -> str:
    return plain_host(url.raw_host.decode())


async def _fetch(reachable: Reachable, ctx: Context[Any], call: ToolCall) -> Report:
    import anyio
    import httpx2

    format, url = call.arg_str("format") or "markdown", _parse(call.arg_str("url"))
    failed = f"cannot fetch {_shown(url)}"
    try:
        with anyio.fail_after(MOST_SECONDS) as scope:
            answer = await _follow(reachable, ctx, url, _ACCEPT[format])
            seconds = scope.deadline - anyio.current_time()
            return await anyio.to_thread.run_sync(_report, answer, format, seconds, abandon_on_cancel=True)
    except TimeoutError:
        return Report(error=f"{failed}: it timed out after {MOST_SECONDS:g} s")
    except _OutOfReach as refusal:
        return Report(error=f"{failed}: {refusal}", status=Status.DENIED)
    except (ToolError, httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        return Report(error=f"{failed}: {visible(describe(error))}")


async def _follow(reachable: Reachable, ctx: Context[Any], url: "URL", accept: str) -> _Fetched:
    from anyio import to_thread

    approved = _host(url) if behind_gate(ctx).approved else None
    for _ in range(MOST_REDIRECTS + 1):
        answer = await _get(url, await _addresses(reachable, url), accept)
        if answer.response.status_code not in _REDIRECTS or "location" not in answer.response.headers:
            return answer
        try:
            url = _parse(str(url.join(answer.response.headers["location"])))
        except ValueError as error:
            raise _OutOfReach(f"it redirects, and {error}") from None
        args = {**ctx.call.args, "url": str(url)}
        decision = await to_thread.run_sync(session_of(ctx).decide_again, ctx.call.name, args)
        if decision.forbidden:
            raise _OutOfReach(f"it redirects to {_shown(url)}, and {decision.reason}")
        if decision.verdict is not Verdict.APPLY and _host(url) != approved:
            raise _OutOfReach(f"it redirects to {_shown(url)}, which is not allowed unasked; to ask, fetch that URL")
    raise ToolError(f"it redirects more than {MOST_REDIRECTS} times")


async def _addresses(reachable: Reachable, url: "URL") -> list[str]:
    """Look the host up, once. Every address must pass, and the connection goes to one of these."""
    from anyio import to_thread

    host = _host(url)
    look_up = partial(socket.getaddrinfo, url.raw_host.decode(), None, type=socket.SOCK_STREAM)
    try:
        found = await to_thread.run_sync(look_up, abandon_on_cancel=True)
    except socket.gaierror as error:
        raise ToolError(f"the name {host} was not found ({error.strerror})") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    for address in addresses:
        if not reachable.admits(host, address):
            named = address if address == host else f"{host} is at {address}, which"
            raise _OutOfReach(f"{named} is not a public address; to reach it, list it in private_hosts")
    return addresses


async def _get(url: "URL", addresses: list[str], accept: str) -> _Fetched:
    import httpx2

    *others, last = addresses
    for address in others:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await _get_from(url, address, accept)
    return await _get_from(url, last, accept)


async def _get_from(url: "URL", address: str, accept: str) -> _Fetched:
    import httpx2

    headers = {"Host": url.netloc.decode(), "Accept": accept, "User-Agent": f"holdgate/{__version__}"}
    # The certificate is still checked against the name. No proxy is used, since it would look the name up again.
    name = {"sni_hostname": _host(url)}
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    body = bytearray()
    async with (
        httpx2.AsyncClient(verify=httpx2.create_ssl_context(), trust_env=False, timeout=timeout) as client,
        client.stream("GET", url.copy_with(host=address), headers=headers, extensions=name) as response,
    ):
        if response.status_code not in _REDIRECTS:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MOST_BYTES:
                    break
    return _Fetched(url, response, bytes(body))


def _report(answer: _Fetched, format: str, seconds: float) -> Report:
    url, response, body = answer
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    whole = text_of(body[:MOST_BYTES], media_type, response.charset_encoding)
    cut = f"the response is larger than {MOST_BYTES >> 20} MiB" if len(body) > MOST_BYTES else ""
    if whole is None:
        whole = f"[binary content ({visible(media_type) or 'of no stated type'}), which is not shown]"
    elif format == "markdown" and is_html(media_type, whole):
        if len(html := first_elements(whole)) < len(whole):
            cut = cut or f"the page has more than {MOST_ELEMENTS:,} elements"
        whole = markdown_of(html, str(url.copy_with(userinfo=b"")), seconds)
    output = "\n".join(whole[:MOST_CHARACTERS].split("\n")[:MOST_LINES])
    if (left_out := len(whole.rstrip("\n")) - len(output)) > 0:
        cut = cut or f"{plural(left_out, 'more character')} follow"
    if cut:
        output += f"\n[cut: {cut}]"
    facts = {
        "url": _shown(url),
        "status_code": response.status_code,
        "content_type": media_type,
        "truncated": bool(cut),
    }
    status = visible(f"{response.status_code} {response.reason_phrase}".strip())
    return Report(output, None if response.is_success else f"{_shown(url)} answered {status}", audit=facts)


def _shown(url: "URL") -> str:
    return shorten(str(url.copy_with(userinfo=b"")), 2000)
