"""Making a request from a call. Whatever could not be sent as it was asked for is refused during verification."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote as percent_encode
from urllib.parse import unquote

import httpx2

from holdgate._version import __version__
from holdgate.backends._openapi._credentials import Credential
from holdgate.backends._openapi._operations import BODY, VARIABLE, ApiOperation, RequestTemplate
from holdgate.backends._openapi._styles import Parameter, escape
from holdgate.backends._openapi._uploads import Contents
from holdgate.core._text import quote


class HttpRequest(NamedTuple):
    """A request as the arguments alone make it, with no server and no credentials."""

    path: str
    query: list[str]
    headers: dict[str, str]
    cookies: list[str]
    content: bytes | None

    def addressed(self, recipe: RequestTemplate, credentials: Iterable[Credential]) -> httpx2.Request:
        """The whole request. No client builds it, so that no cookie of an earlier answer rides along."""
        base, _, fixed = recipe.server.partition("?")
        query, headers, cookies = [*filter(None, [fixed]), *self.query], dict(self.headers), list(self.cookies)
        for slot, value, _ in credentials:
            if slot.location == "header":
                headers = {name: text for name, text in headers.items() if name.lower() != slot.name.lower()}
                headers[slot.name] = value
            else:
                (query if slot.location == "query" else cookies).append(f"{escape(slot.name)}={value}")
        if cookies:
            headers["Cookie"] = "; ".join(filter(None, [headers.get("Cookie"), *cookies]))
        url = base.rstrip("/") + self.path + ("?" + "&".join(query) if query else "")
        sent = httpx2.Headers({"User-Agent": f"holdgate/{__version__}"})
        sent.update(httpx2.Headers([(name.encode(), value.encode()) for name, value in headers.items()]))
        return httpx2.Request(recipe.method, url, headers=sent, content=self.content)


class Routes:
    """All of a document's operations, by the shape of their paths."""

    def __init__(self, operations: Iterable[ApiOperation]) -> None:
        self._shapes: dict[tuple[str, int], list[tuple[str, list[str]]]] = {}
        for operation in operations:
            segments = _template(operation.path).split("/")
            self._shapes.setdefault((operation.method, len(segments)), []).append((operation.name, segments))

    def rival(self, recipe: RequestTemplate, path: str) -> str | None:
        """The operation that a server would take this path for instead, as `/user/logout` for `/user/{name}`."""
        own = _template(recipe.path).split("/")
        for name, theirs in self._fitting(recipe.method, [unquote(segment) for segment in path.split("/")]):
            if list(map(_exactness, theirs)) > list(map(_exactness, own)):
                return name
        # Many servers decode a path before they route it, so that an escaped slash starts a new segment.
        for name, theirs in self._fitting(recipe.method, unquote(path).split("/")):
            if len(theirs) > len(own) and _literal_length(theirs) > _literal_length(own):
                return name
        return None

    def _fitting(self, method: str, sent: list[str]) -> Iterator[tuple[str, list[str]]]:
        return (route for route in self._shapes.get((method, len(sent)), ()) if all(map(_fits, route[1], sent)))


def _fits(template: str, segment: str) -> bool:
    """Whether a segment such as `7.zip` is one of `{id}.zip`."""
    if "{" not in template:
        return template == segment
    first, *rest = VARIABLE.split(template)[::2]
    end = len(first)
    for literal in rest[:-1]:
        if (found := segment.find(literal, end + 1)) < 0:
            return False
        end = found + len(literal)
    return bool(rest) and segment.startswith(first) and segment[end + 1 :].endswith(rest[-1]) and len(segment) > end


def _exactness(template: str) -> tuple[bool, int]:
    return "{" not in template, _literal_length([template])


def _literal_length(templates: list[str]) -> int:
    return len(VARIABLE.sub("", "".join(templates)))


def build(
    recipe: RequestTemplate,
    args: Mapping[str, Any],
    routes: Routes,
    reserved: set[tuple[str, str]],
    contents: Contents | None = None,
) -> HttpRequest:
    """Make the request for a call's arguments.

    Raises `ValueError` if an argument would leave its place. `reserved` has the places of credentials.
    """
    args = {p.argument: p.default for p in recipe.parameters if p.default is not None} | {**args}
    given = [(p, args.get(p.argument)) for p in recipe.parameters if p.argument in args or p.location == "path"]
    in_path = {p.name: _segment(p, value) for p, value in given if p.location == "path"}
    template = _template(recipe.path)
    literal = re.sub(r"\{[^{}]+\}|([^{}]+)", _encode_literal, template)
    path = VARIABLE.sub(lambda name: in_path[name[1]], literal)
    if in_path and any(segment in (".", "..") for segment in path.split("/")):
        raise ValueError(f"the path would be {quote(path)}, which leads elsewhere; give plain names")
    if in_path and (rival := routes.rival(recipe, path)):
        raise ValueError(f"the path would be {quote(path)}, which belongs to {rival}; call that, or give another name")
    # Documents tell operations on one path apart by a fixed query or a fragment.
    fixed = recipe.path.partition("#")[0].partition("?")[2]
    query = [VARIABLE.sub(lambda name: in_path[name[1]], fixed)] if fixed else []
    headers, cookies, content = {"Accept": recipe.accept}, list[str](), None
    for parameter, value in given:
        if value is None and not parameter.as_json:  # A URL or a header has no null but absence.
            continue
        if parameter.location == "header":
            headers[parameter.name] = _header(parameter, value)
        elif parameter.location != "path":
            pairs = _pairs(parameter, value, recipe, reserved)
            (query if parameter.location == "query" else cookies).extend(pairs)
    if recipe.body is not None and BODY in args:
        headers["Content-Type"], content = recipe.body.encode(args[BODY], contents)
    return HttpRequest(path, query, headers, cookies, content)


def _template(path: str) -> str:
    return "/" + re.split(r"[?#]", path)[0].removeprefix("/")


def _encode_literal(found: re.Match[str]) -> str:
    return percent_encode(found[1], safe="/%:@!$&'()*+,;=") if found[1] else found[0]


def _segment(parameter: Parameter, value: Any) -> str:
    text = parameter.in_path(value)
    if not text:
        raise ValueError(f"argument {quote(parameter.argument)} is empty, so the path would be another; give a value")
    # Escaping is not enough: many proxies decode a path, even twice, before they resolve its dots.
    if any(part.partition(";")[0] in (".", "..") for part in re.split(r"[/\\]", unquote(unquote(text)))):
        raise ValueError(f"argument {quote(parameter.argument)} would leave its path segment; take out '.' and '..'")
    return text


def _header(parameter: Parameter, value: Any) -> str:
    text = parameter.in_header(value)
    if not text.isprintable() or text != text.strip():
        raise ValueError(
            f"argument {quote(parameter.argument)} goes in a header; take out control characters and outer blanks"
        )
    return text


def _pairs(parameter: Parameter, value: Any, recipe: RequestTemplate, reserved: set[tuple[str, str]]) -> list[str]:
    pairs = parameter.in_query(value)
    # An exploded object's keys become names, and must not pose as a parameter that was verified apart.
    others = ({(p.location, p.name) for p in recipe.parameters} | reserved) - {(parameter.location, parameter.name)}
    for name in (unquote(pair.partition("=")[0]) for pair in pairs):
        if (parameter.location, name) in others or (name == "_method" != parameter.name):
            raise ValueError(f"argument {quote(parameter.argument)} has the key {quote(name)}, which is not its to set")
    return pairs
