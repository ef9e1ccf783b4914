"""Finding a document's operations, and reading each into a contract and a recipe for its requests."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin

from holdgate.backends._openapi._bodies import Body, body_of, is_json
from holdgate.backends._openapi._credentials import CredentialPlace, Credentials
from holdgate.backends._openapi._document import ApiDocument, DocumentPart, Inexpressible
from holdgate.backends._openapi._schemas import Schemas
from holdgate.backends._openapi._styles import STYLES, Parameter, as_text, styled
from holdgate.backends._openapi._swagger import upgraded_operation
from holdgate.backends._source import in_words
from holdgate.backends._urls_and_secrets import HEADER_NAME, is_url, public_url
from holdgate.core._ids import numbered
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import object_schema

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
VARIABLE = re.compile(r"\{([^{}]+)\}")
BODY = "body"

# The specification ignores parameters for the first three. The rest would reroute or reframe the request.
_NOT_FOR_ARGUMENTS = frozenset(
    {"accept", "content-type", "authorization", "host", "content-length", "transfer-encoding", "connection", "upgrade"}
    | {"x-http-method-override", "x-http-method", "x-method-override"}
)


class ApiOperation(NamedTuple):
    """An operation as the document has it."""

    name: str
    method: str
    path: str
    found: DocumentPart
    item: DocumentPart
    """Its path's item, which has the parameters and servers that the path's operations share."""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def description(self) -> str:
        own = [self.found.text("summary"), self.found.text("description")]
        summary, text = own if any(own) else [self.item.text("summary"), self.item.text("description")]
        said = text if text.startswith(summary.rstrip(".")) else f"{summary}\n\n{text}".strip()
        said = said or f"{in_words(self.name)} ({self.route})."
        return f"{said}\n\nDeprecated." if self.found.table.get("deprecated") is True else said

    @property
    def tier(self) -> Tier:
        if not (word := self.found.text("x-holdgate-tier") or self.item.text("x-holdgate-tier")):
            return Tier.READ_ONLY if self.method in ("GET", "HEAD") else Tier.IRREVERSIBLE
        if word.lower() not in tuple(Tier):
            raise Inexpressible(f"its x-holdgate-tier is {quote(word)}; choose one of {', '.join(Tier)}")
        return Tier(word.lower())


class RequestTemplate(NamedTuple):
    """How to make an operation's request from a call's arguments."""

    method: str
    path: str
    server: str
    parameters: list[Parameter]
    body: Body | None
    accept: str
    security: DocumentPart
    credential_places: set[tuple[str, str]]
    """Its declared parameters that a configured credential fills."""
    answer_headers: list[str]
    """The headers that the document says its answers have."""

    def paths(self, args: Mapping[str, Any]) -> list[str]:
        """The local files that a call uploads."""
        return self.body.paths(args.get(BODY)) if self.body else []


def operations_of(document: ApiDocument, skipped: dict[str, str]) -> list[ApiOperation]:
    """Every operation, under a name of its own. A path that cannot be read is added to `skipped`."""
    found, paths = [], document.root.get("paths")
    for path in (path for path in paths.table if not path.startswith("x-")):
        try:
            item = document.follow(paths.get(path))
            members = [(key, document.follow(item.get(key))) for key in item.table if key.lower() in METHODS]
        except Inexpressible as reason:
            skipped[path] = str(reason)
            continue
        for method, member in members:
            name = re.sub(r"[^\w./:-]+", "_", member.text("operationId"))
            found.append(ApiOperation(name if name.strip("_") else "", method.upper(), path, member, item))
    return list(_named(found))


def _named(operations: list[ApiOperation]) -> Iterator[ApiOperation]:
    """Give each operation a name of its own.

    An id that two operations share names neither alone, so their order in the document cannot swap them.
    """
    counts = Counter(operation.name.casefold() for operation in operations)
    taken = {name for name, count in counts.items() if name and count == 1}
    for operation in operations:
        name = operation.name
        if not name or counts[name.casefold()] > 1:
            route = f"{name}_{operation.method.lower()}_{operation.path}"
            name = numbered(re.sub(r"[\W_]+", "_", route).strip("_"), lambda name: name.casefold() in taken)
            taken.add(name.casefold())
        yield operation._replace(name=name)


class OperationReader:
    """Reads the operations of one document. Its relative servers start at `origin`, even after a redirect."""

    def __init__(self, document: ApiDocument, credentials: Credentials, base_url: str | None, origin: str) -> None:
        self._origin = origin
        self._document = document
        self._schemas = Schemas(document)
        self._credentials = credentials
        self._base_url = base_url

    def read(self, operation: ApiOperation) -> tuple[dict[str, Any], RequestTemplate]:
        """The schema of the arguments, and the recipe. Raises `Inexpressible`."""
        if self._document.is_swagger:
            found = upgraded_operation(self._document, operation.found, operation.item)
            operation = operation._replace(found=found, item=DocumentPart({}, ""))
        request = self._document.follow(operation.found.get("requestBody"))
        has_body = bool(request.get("content").table)
        declared = self._declared(operation)
        filled = declared.keys() & self._credentials.filled
        properties: dict[str, Any] = {}
        parameters, required, body = [], [], None
        for place, found in declared.items():
            if place in filled or (place[0] == "header" and place[1] in _NOT_FOR_ARGUMENTS):
                continue
            parameter, schema = self._parameter(found, place[0])
            argument = parameter.name
            while argument in properties or (has_body and argument == BODY):
                argument = f"{argument}_{parameter.location}"
            properties[argument] = schema | ({"writeOnly": True} if place in self._credentials.places else {})
            needed = place[0] == "path" or found.table.get("required") is True
            # A server applies its other defaults itself, but wants to hear those that it requires, and its version.
            sent = place[0] != "path" and (needed or place[0] == "header") and place not in self._credentials.places
            parameters.append(parameter._replace(argument=argument, default=_default(schema) if sent else None))
            required += [argument] if needed and parameters[-1].default is None else []
        if has_body:
            body, schema = body_of(request, self._schemas)
            properties[BODY] = _described(schema, request)
            required += [BODY] if request.table.get("required") is True else []
        server, answers = self._server(operation), self._answers(operation)
        # Where the document sends a call is part of the contract: no pin or approval must outlive a change of it.
        where = f" at {public_url(server)}" if server and not self._base_url else ""
        schema = {"description": operation.route + where, **object_schema(properties, required)}
        security = (operation.found if "security" in operation.found.table else self._document.root).get("security")
        headers = [name for answer in answers for name in answer.get("headers").table]
        return self._schemas.with_definitions(schema), RequestTemplate(
            operation.method, operation.path, server, parameters, body, _accept(answers), security, filled, headers
        )

    def _declared(self, operation: ApiOperation) -> dict[tuple[str, str], DocumentPart]:
        """The parameters by place, the path's first. The operation's own replace those that it shares."""
        variables = VARIABLE.findall(operation.path)
        declared = {
            ("path", name): DocumentPart({"name": name, "schema": {"type": "string"}}, "") for name in variables
        }
        for member in operation.item.get("parameters").members + operation.found.get("parameters").members:
            found = self._document.follow(member)
            location, name = found.text("in").lower(), found.text("name")
            if location not in STYLES or not name:
                raise Inexpressible(f"it has a parameter {quote(name)} in {quote(location)}, which OpenAPI 3 has not")
            if location in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
                raise Inexpressible(f"{quote(name)} cannot be the name of a {location}")
            if location != "path" or name in variables:  # One that the path lacks would be silently ignored.
                declared[CredentialPlace(location, name).place] = found
        return declared

    def _parameter(self, found: DocumentPart, location: str) -> tuple[Parameter, dict[str, Any]]:
        parameter, declared = styled(found.text("name"), location, found.table), found.get("schema")
        if media := next(iter(found.get("content").table), None):
            parameter = styled(parameter.name, location, {})._replace(as_json=is_json(media))
            declared = found.get("content").get(media).get("schema")
        elif declared.node is None and "type" in found.table:  # As Swagger 2 wrote it.
            declared = found
        return parameter, _described(self._schemas.convert(declared), found)

    def _server(self, operation: ApiOperation) -> str:
        """The address before the path, or `""` if the document gives none that can be used."""
        if self._base_url:
            return self._base_url
        holders = (operation.found, operation.item, self._document.root)
        server = next((member for holder in holders for member in holder.get("servers").members), DocumentPart({}, ""))
        variables = {name: server.get("variables").get(name) for name in server.get("variables").table}
        defaults = {name: each.text("default") for name, each in variables.items() if "default" in each.table}
        url = VARIABLE.sub(lambda name: defaults.get(name[1], name[0]), server.text("url")) or "/"
        url = urljoin(self._origin, url) if is_url(self._origin) else url
        return url if is_url(url) and "{" not in url else ""

    def _answers(self, operation: ApiOperation) -> list[DocumentPart]:
        """What the document says of the operation's successful answers."""
        responses, answers = operation.found.get("responses"), []
        for code in (code for code in responses.table if code.startswith("2")):
            with suppress(Inexpressible):  # A request does not depend on how its answer is described.
                answers.append(self._document.follow(responses.get(code)))
        return answers


def _accept(answers: list[DocumentPart]) -> str:
    offered = dict.fromkeys(media for answer in answers for media in answer.get("content").table)
    usable = [media for media in offered if media.isascii() and media.isprintable()]
    return ", ".join([media for media in usable if is_json(media)] or usable) or "application/json, */*;q=0.5"


def _default(schema: dict[str, Any]) -> Any:
    """A parameter's default, if it can be sent."""
    text = as_text(default := schema.get("default"))
    return default if text and text == text.strip() and text.isprintable() else None


def _described(schema: dict[str, Any], holder: DocumentPart) -> dict[str, Any]:
    texts = dict.fromkeys(filter(None, [holder.text("description"), schema.get("description", "").strip()]))
    return schema | {"description": "\n".join(texts)} if texts else schema
