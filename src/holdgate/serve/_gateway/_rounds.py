"""Questions for a stateless client, which can be asked only by ending its request with `input_required`.

The work behind the request does not end with it. It waits in a task of its own, and the client's repeat, which brings
the answers, is joined to that task. So a call of several rounds is decided once, recorded once and run once.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types

from holdgate.backends._mcp._callers import CALLER, Answers, Questions
from holdgate.backends._mcp._event_loop import on_loop
from holdgate.core._json import digest
from holdgate.serve._gateway._clients import Client, OpenRequest, RequestContext
from holdgate.serve._gateway._principals import named_in

Work = Callable[[OpenRequest], Awaitable[dict[str, Any]]]

_WAIT_FOR_A_REPEAT = 3600.0
_MOST_WAITING = 1000


class _RequestInRounds(OpenRequest):
    expiry: asyncio.TimerHandle

    answered: asyncio.Future[Answers]
    """Takes the answers that the client's repeat will bring."""

    def __init__(self, client: Client, ctx: RequestContext, work: Work) -> None:
        super().__init__(client, ctx)
        self.asked: asyncio.Queue[tuple[Questions, asyncio.Future[Answers]] | None] = asyncio.Queue()
        """Its questions, and None once its work has ended."""
        self.task = asyncio.create_task(_do(work, self))
        self.task.add_done_callback(lambda task: self.asked.put_nowait(None))
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())  # Nobody may come for it.

    async def ask(self, questions: Questions) -> Answers:
        async def wait() -> Answers:
            answered: asyncio.Future[Answers] = self.loop.create_future()
            self.asked.put_nowait((questions, answered))
            return await answered

        return await on_loop(self.loop, wait())


class Rounds:
    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str | None, str], _RequestInRounds] = {}
        """By the state that the client was given, its principal, and what it asked for."""

    async def serve(self, client: Client, ctx: RequestContext, work: Work) -> dict[str, Any]:
        """Do a request's work, or go on with that of an earlier round."""
        params = ctx.params or {}
        if not client.handshake and (state := params.get("requestState")) is not None:
            return await self._attend(self._resume(state, client, ctx))
        if client.handshake or not client.offers:
            return await _do(work, OpenRequest(client, ctx))
        return await self._attend(_RequestInRounds(client, ctx, work))

    async def close(self) -> None:
        tasks = [request.task for request in self._waiting.values()]
        for key in list(self._waiting):
            self._give_up(key)
        if tasks:
            await asyncio.wait(tasks)

    def _resume(self, state: str, client: Client, ctx: RequestContext) -> _RequestInRounds:
        # A state serves once, so a repeat of the repeat runs nothing.
        if (request := self._waiting.pop((state, client.principal, _subject(ctx)), None)) is None:
            why = "this requestState is unknown, used or expired, or is for another request; nothing was run for it"
            raise MCPError(types.INVALID_PARAMS, why)
        request.expiry.cancel()
        request.ctx = ctx
        if not request.answered.done():
            request.answered.set_result((ctx.params or {}).get("inputResponses") or {})
        return request

    async def _attend(self, request: _RequestInRounds) -> dict[str, Any]:
        try:
            while asked := await request.asked.get():
                questions, request.answered = asked
                if not request.answered.done():  # Else nobody waits for its answer any more.
                    return self._put_off(request, questions)
            return request.task.result()
        except asyncio.CancelledError:
            request.task.cancel()
            raise

    def _put_off(self, request: _RequestInRounds, questions: Questions) -> dict[str, Any]:
        if len(self._waiting) >= _MOST_WAITING:
            self._give_up(next(iter(self._waiting)))
        key = (secrets.token_urlsafe(24), request.peer.principal, _subject(request.ctx))
        self._waiting[key] = request
        request.expiry = request.loop.call_later(_WAIT_FOR_A_REPEAT, self._give_up, key)
        return {"resultType": "input_required", "inputRequests": dict(questions), "requestState": key[0]}

    def _give_up(self, key: tuple[str, str | None, str]) -> None:
        request = self._waiting.pop(key)
        request.expiry.cancel()
        request.task.cancel()


async def _do(work: Work, request: OpenRequest) -> dict[str, Any]:
    CALLER.set(request)
    return await work(request)


def _subject(ctx: RequestContext) -> str:
    params = ctx.params or {}
    return digest([ctx.method, params.get("name"), params.get("uri"), params.get("arguments") or {}, named_in(ctx)])
