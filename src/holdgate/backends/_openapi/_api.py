"""An OpenAPI document's operations, as contracts with handlers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from holdgate.backends._openapi._credentials import Credentials
from holdgate.backends._openapi._document import ApiDocument, Inexpressible, fetch, read_document
from holdgate.backends._openapi._http import HttpSender
from holdgate.backends._openapi._operations import ApiOperation, OperationReader, operations_of
from holdgate.backends._openapi._requests import HttpRequest, Routes, build
from holdgate.backends._openapi._uploads import Contents, FilesToUpload, ReadFiles
from holdgate.backends._source import Tiers, ToolSource, matches, slug, unmatched
from holdgate.backends._urls_and_secrets import checked_headers, checked_url, checked_variables, is_url, public_url
from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext, Context
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._result import Report
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import with_contract
from holdgate.core.contracts._schema import Schema
from holdgate.core.tools._tool import Tool, evolve
from holdgate.runtime._inputs import seconds


class OpenAPI(ToolSource):
    """An OpenAPI 3 or Swagger 2 document, in JSON or YAML, as a contract source.

    Each operation is a tool named by its id. Its parameters are the arguments, and its request body is the argument
    `body`. A call's output is the answer's JSON or text. `skipped` says why any operation is left out.

    Args:
        path_or_url: Where the document is.
        base_url: Where requests go, in place of the document's first server.
        tiers: Your own word on operations, by name or by a pattern with stars. It beats the method and the document.
        only: Names or patterns of the operations to bind. By default, all.
        credentials: For each of the document's security schemes, the environment variable that holds its secret.
        headers_env: For each further header, the variable that holds its value.
        timeout: How many seconds a request may take.
        name: What messages call this source. By default, the document's file name.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        *,
        base_url: str | None = None,
        tiers: Mapping[str, Tier | str] | None = None,
        only: Sequence[str] | None = None,
        credentials: Mapping[str, str] | None = None,
        headers_env: Mapping[str, str] | None = None,
        timeout: float = 30,
        name: str | None = None,
    ) -> None:
        super().__init__(self._refresh)
        origin = os.fspath(path_or_url)
        self._origin = checked_url(origin, "the document's URL") if is_url(origin) else os.path.abspath(origin)
        self.name = slug(name or os.path.splitext(os.path.basename(public_url(origin)))[0]) or "api"
        self._base_url = None if base_url is None else checked_url(base_url, "base_url")
        self._tiers = Tiers(tiers)
        self._only = [only] if isinstance(only, str) else only
        self._variables = checked_variables("credentials", credentials)
        self._headers_env = checked_headers(headers_env)
        self._timeout = seconds(timeout, "timeout")
        self._sender = HttpSender(self._timeout)
        self._text: str | None = None
        if not is_url(origin):  # A mistake in a file shows where it is declared. A URL may only be down for now.
            self._refresh()

    def close(self) -> None:
        self._sender.close()

    def __repr__(self) -> str:
        return f"<OpenAPI {self.name}>"

    def _refresh(self) -> None:
        text, found_at = fetch(self._origin, self._timeout)
        with self._published.lock:
            if text != self._text:
                self._bind_all(document := read_document(text, found_at, self._timeout))
                self._text = text if document.is_whole else None

    def _bind_all(self, document: ApiDocument) -> None:
        try:
            credentials = Credentials(document, self._variables, self._headers_env)
        except Inexpressible as reason:
            raise ConfigError(f"{self.name}: a security scheme cannot be read: {reason}") from None
        tools, skipped = [], dict[str, str]()
        operations = operations_of(document, skipped)
        names = [operation.name for operation in operations]
        first = self._published.accepted is None
        if first and (faults := self._tiers.unused(names) + unmatched("only", self._only or (), names)):
            raise WiringError("\n".join(faults))
        reader, routes = OperationReader(document, credentials, self._base_url, self._origin), Routes(operations)
        for operation in operations:
            if self._only is None or any(matches(pattern, operation.name) for pattern in self._only):
                try:
                    tools.append(self._bind(operation, reader, routes, credentials))
                except Inexpressible as reason:
                    skipped[operation.name] = str(reason)
                except RecursionError:
                    skipped[operation.name] = "a schema is nested too deeply"
        self.skipped = skipped
        self._published.publish(tools)

    def _bind(self, operation: ApiOperation, reader: OperationReader, routes: Routes, credentials: Credentials) -> Tool:
        tier = self._tiers.of(operation.name) or operation.tier
        schema, recipe = reader.read(operation)

        def check(call: ToolCall, contents: Contents | None = None) -> HttpRequest:
            return build(recipe, call.args, routes, credentials.filled, contents)

        def handler(ctx: Context[Any], call: ToolCall) -> Report:
            read = ctx.prepared if isinstance(ctx, CallContext) else None
            contents = read.contents if isinstance(read, ReadFiles) else {}
            if not contents.keys() >= set(recipe.paths(call.args)):
                return Report(error=f"not sent: {call.name} could not read the files that it names")
            request = check(call, contents)
            if not recipe.server:
                return Report(error=f"not sent: the document of {self.name} gives no server's address; set base_url")
            given = credentials.for_request(recipe.security, recipe.credential_places)
            report = self._sender.send(recipe, request, given, changes=tier is not Tier.READ_ONLY)
            if report.audit.get("http_status") in (401, 403) and not given:
                return report._replace(error=f"{report.error} ({credentials.advice()})")
            return report

        capability = with_contract(operation.name, operation.description, tier, Schema(schema, from_backend=True))
        tool = Tool(capability, handler, check=check)
        if recipe.body is None or not recipe.body.uploads:
            return tool
        return evolve(tool, premise=FilesToUpload(recipe.paths), uploads=recipe.paths)
