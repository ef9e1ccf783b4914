"""What an MCP server asks of its client, and tells it: roots, sampling, elicitation and log messages.

In the handshake era a server sends these as messages of its own, during a request or between two. In the stateless era
it ends the request with its questions, and the client sends the request again with the answers. Either way they reach
the caller as one kind of thing. Everything here runs on the home loop.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from mcp import Client, MCPError, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from holdgate.backends._mcp._callers import CALLER, ROOTS, Answers, Caller, Message, Peer, Unanswered, put

T = TypeVar("T", bound=types.Result)

_PATIENCE_BETWEEN_REQUESTS = 10.0
_WAIT_FOR_ROOTS = 2.0
_TIME_TO_TAKE_ROOTS = 0.1
_PAUSE_BETWEEN_EMPTY_ROUNDS = 0.1


class ServerRequests:
    """The way back from one connection to its callers. `peer` is the client that it belongs to, unless it is shared."""

    def __init__(self, peer: Peer | None) -> None:
        self.peer = peer
        self.callers: list[Caller] = []
        """Those whose requests are open."""
        self._log_level: str | None = None
        self._roots: Any = None
        """What a stateless client last said, since it cannot be asked between its requests."""
        self._roots_missed = False
        self._roots_taken_at = 0.0
        """When the server will have taken in its latest roots. It is infinite until they have been sent."""

    def callbacks(self) -> dict[str, Any]:
        """The arguments that tie the SDK's client to this channel. They serve one life of the connection."""
        self._log_level = None

        async def sample(context: Any, params: types.CreateMessageRequestParams) -> Any:
            shape = types.CreateMessageResultWithTools if params.tools else types.CreateMessageResult
            return shape.model_validate(await self._answer(as_message(types.CreateMessageRequest(params=params))))

        async def elicit(context: Any, params: types.ElicitRequestParams) -> Any:
            return types.ElicitResult.model_validate(await self._answer(as_message(types.ElicitRequest(params=params))))

        async def list_roots(context: Any) -> Any:
            return types.ListRootsResult.model_validate(await self._list_roots())

        return {"sampling_callback": sample, "elicitation_callback": elicit, "list_roots_callback": list_roots}

    @asynccontextmanager
    async def serving(self, client: Client, caller: Caller) -> AsyncIterator[None]:
        """Lead what the server sends to this caller, while their request is open."""
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            await self._bring_up_to_date(client, caller)
        self.callers.append(caller)
        token = CALLER.set(caller)
        try:
            yield
        finally:
            CALLER.reset(token)
            self.callers.remove(caller)

    async def notify(self, notification: Any) -> None:
        if (addressee := self._addressee()) is not None:
            await addressee.notify(as_message(notification))

    def _addressee(self) -> Caller | Peer | None:
        """Find the caller that a server's message is for.

        Over HTTP, a message comes in the context of its request. Over stdio, nothing says whose it is.
        """
        if (caller := CALLER.get()) in self.callers:
            return caller
        if len({caller.peer for caller in self.callers}) == 1:
            return self.callers[-1]
        return self.peer

    async def _answer(self, question: Message) -> Any:
        try:
            return (await put({"question": question}, self._addressee() or Peer()))["question"]
        except Unanswered as error:
            code = types.METHOD_NOT_FOUND if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY else error.code
            raise MCPError(code, str(error), error.data) from None
        except KeyError:
            raise MCPError(types.INVALID_REQUEST, "the client gave no answer") from None

    async def _list_roots(self) -> Any:
        if self.callers:
            return await self._answer(ROOTS)
        self._roots_taken_at = math.inf
        try:
            with anyio.fail_after(_PATIENCE_BETWEEN_REQUESTS):
                return self._roots or await self._answer(ROOTS)
        except (MCPError, TimeoutError):
            self._roots_missed = True
            raise MCPError(types.INVALID_REQUEST, "the client cannot be asked for its roots just now") from None
        finally:
            # A server gives no sign of having taken its roots in, and a call that comes too soon is refused.
            self._roots_taken_at = anyio.current_time() + _TIME_TO_TAKE_ROOTS

    async def _bring_up_to_date(self, client: Client, caller: Caller) -> None:
        """Tell the server of the client's present roots and log level.

        One of the handshake era keeps them between requests.
        """
        has_others = self._roots is not None and caller.roots not in (None, self._roots)
        if (self._roots_missed or has_others) and "roots" in caller.peer.offers and (caller.roots or caller.is_there()):
            with suppress(Unanswered):
                roots = caller.roots or (await caller.ask({"roots": ROOTS})).get("roots")
                # After an approved call's roots, the next request brings the client's present ones.
                self._roots, self._roots_missed = None if caller.peer.handshake else roots, caller.roots is not None
                self._roots_taken_at = math.inf
                await client.session.send_notification(types.RootsListChangedNotification())
        give_up = anyio.current_time() + _WAIT_FOR_ROOTS
        while anyio.current_time() < min(self._roots_taken_at, give_up):
            await anyio.sleep(0.01)
        self._roots_taken_at = 0.0
        if caller.log_level not in (None, self._log_level) and client.server_capabilities.logging:
            self._log_level = caller.log_level
            request = types.SetLevelRequest.model_validate({"params": {"level": caller.log_level}})
            with suppress(MCPError):
                await client.session.send_request(request, types.EmptyResult, _PATIENCE_BETWEEN_REQUESTS)


async def in_rounds(send: Callable[..., Awaitable[T | types.InputRequiredResult]], seconds: float) -> T:
    """Send a request until the server needs no more input. `send` is one of the SDK's methods for such a request.

    Raises `Unanswered` if the caller has not answered within `seconds`, and `TimeoutError` if the server has not ended.
    """
    caller, give_up = CALLER.get(), anyio.current_time() + seconds
    answers: Answers | None = caller.answers
    state = None
    while True:
        result = await send(input_responses=answers, request_state=state, allow_input_required=True)
        if not isinstance(result, types.InputRequiredResult):
            return result
        questions = {key: as_message(request) for key, request in (result.input_requests or {}).items()}
        answers, state = None, result.request_state
        try:
            with anyio.fail_after(give_up - anyio.current_time()):
                if questions:
                    answers = await put(questions, caller)
                else:
                    await anyio.sleep(_PAUSE_BETWEEN_EMPTY_ROUNDS)
        except TimeoutError:
            if questions:
                raise Unanswered(f"the client did not answer within {seconds:g} seconds") from None
            raise


def as_message(model: Any) -> Message:
    message: Message = model.model_dump(by_alias=True, mode="json", exclude_none=True)
    # These belong to the server's own connection.
    message.get("params", {}).get("_meta", {}).pop("progressToken", None)
    return message
