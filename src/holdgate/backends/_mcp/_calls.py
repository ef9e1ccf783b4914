"""Calling a tool of an MCP server, and what came of it as a handler's report."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mcp import Client, ConnectionClosedError, MCPError, RequestTimeoutError, types

from holdgate.backends._failures import in_doubt, is_refusal, is_tools_refusal
from holdgate.backends._mcp._callers import Caller, Unanswered
from holdgate.backends._mcp._connection import Connection, Pool, trouble_with
from holdgate.backends._mcp._http import DELIVERY, Delivery, Http
from holdgate.backends._mcp._results import ERROR_FACT, SERVER_FACT, passed_on, words_of
from holdgate.backends._mcp._server_requests import in_rounds
from holdgate.backends._mcp._stdio import Stdio
from holdgate.core._errors import ContractError
from holdgate.core._result import Report, Status
from holdgate.core._text import quote, shorten

_FOR_THE_CLIENT = (types.MISSING_REQUIRED_CLIENT_CAPABILITY, types.URL_ELICITATION_REQUIRED)


class ServerCall(NamedTuple):
    server: str
    tool: str
    args: dict[str, Any]
    transport: Stdio | Http
    timeout: float
    changes: bool
    """Whether the call may have an effect."""
    trust_errors: bool
    """Whether an error that the tool reports means that it did nothing."""

    async def send(self, pool: Pool, caller: Caller, drift: Callable[[Connection], str]) -> Report:
        """Make the call, unless `drift` says how the tool is no longer the one that was judged."""
        progress: Any = caller.progress

        async def request(client: Client) -> Report:
            def send_round(**answers: Any) -> Any:
                DELIVERY.set(Delivery())
                return client.session.call_tool(self.tool, self.args, self.timeout, progress, **answers)

            if what := drift(connection):
                why = f"not sent: the MCP server {self.server} {what} {quote(self.tool)}; list its tools again"
                return Report(error=why, status=Status.STALE)
            return self._of_result(await in_rounds(send_round, self.timeout), modern=connection.stateless)

        token = DELIVERY.set(None)
        try:
            connection = await pool.connection_for(caller.peer)
            return await connection.ask(request, caller)
        except ContractError as error:
            return Report(error=f"not sent: {error}")
        except Exception as error:
            return self._of_error(error, DELIVERY.get() or Delivery())
        finally:
            DELIVERY.reset(token)

    def _of_result(self, result: types.CallToolResult, *, modern: bool) -> Report:
        output = passed_on(result)
        output.pop("isError", None)
        error = None
        if result.is_error:
            error = words_of({"content": output["content"]}) or words_of(output) or "the tool reported an error"
        report = Report(output, error, audit={SERVER_FACT: self.server})
        if not (error and self.changes):
            return report
        if told := output.get("_meta", {}).get("holdgate/status"):  # The server is a gateway, which knows.
            return in_doubt(report) if told == Status.IN_DOUBT else report
        return report if is_tools_refusal(error, trusted=self.trust_errors, modern=modern) else in_doubt(report)

    def _of_error(self, error: Exception, delivery: Delivery) -> Report:
        server = f"the MCP server {self.server}"
        if isinstance(error, Unanswered):
            facts = _facts(error.code, error.data)
            return Report(error=f"not finished: {server} needs input, and {error}", audit=facts)
        if delivery.unsent:
            return Report(error=f"not sent: {server} cannot be used: {trouble_with(self.transport, error)}")
        status = None if delivery.answered else delivery.status
        # The SDK makes up codes of its own for an answer that is no error by its status, and no MCP either.
        told = error if type(error) is MCPError and (status is None or status >= 400) else None
        if is_refusal(http_status=status, rpc_code=told.code if told else None):
            facts = _facts(told.code, told.data) if told else {}
            return Report(error=f"{server} refused the call: {self._refusal(error, status)}", audit=facts)
        report = Report(error=f"{server} {self._mishap(error, status)}")
        return in_doubt(report) if self.changes else report

    def _refusal(self, error: Exception, status: int | None) -> str:
        if status in (401, 403):
            return trouble_with(self.transport, error)
        said = error.message if type(error) is MCPError else ""
        if isinstance(error, MCPError) and (urls := _urls(error.data)):
            said += f"; tell the user to open {' and '.join(urls)}, then call again"
        return said if status is None else f"HTTP {status}{said and ': '}{said}"

    def _mishap(self, error: Exception, status: int | None) -> str:
        if status is not None:
            return f"gave no usable answer (HTTP {status}: {shorten(str(error), 300)})"
        if isinstance(error, RequestTimeoutError | TimeoutError):
            return f"did not answer within {self.timeout:g} seconds"
        if isinstance(error, ConnectionClosedError):
            again = "started again" if isinstance(self.transport, Stdio) else "connected to again"
            return f"crashed or closed the connection during the call, and is {again} for the next"
        if isinstance(error, MCPError):
            return f"answered with the error {error.code} ({shorten(error.message, 2000)})"
        return f"gave no usable answer ({shorten(trouble_with(self.transport, error), 300)})"


def _facts(code: int, data: Any) -> dict[str, Any]:
    return {ERROR_FACT: {"code": code, "data": data}} if code in _FOR_THE_CLIENT else {}


def _urls(data: Any) -> list[str]:
    """The pages that a server wants the user to visit first."""
    wanted = data.get("elicitations") if isinstance(data, dict) else None
    pages = wanted if isinstance(wanted, list) else []
    return [str(page["url"]) for page in pages if isinstance(page, dict) and "url" in page]
