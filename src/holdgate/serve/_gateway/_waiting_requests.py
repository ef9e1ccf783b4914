"""Whom an approved call is run for. It may start long after its request has ended, and be waited for by others."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from holdgate.backends._mcp._callers import ROOTS, Answers, Caller, Message, Peer, Questions, Unanswered
from holdgate.backends._mcp._event_loop import on_loop
from holdgate.ledger._records import Record
from holdgate.serve._gateway._clients import Client, OpenRequest


class WaitingRequests(Caller):
    """The requests that wait for one ticket. They get its progress and its log, and the latest gets its questions."""

    def __init__(self) -> None:
        super().__init__(Peer())
        self.waiting: list[OpenRequest] = []
        self.last_asked = -math.inf
        """When the last question was answered. It is infinite while one is open."""
        self.tried = asyncio.Event()
        """Set when the gateway's worker has run the call, or has found that it cannot."""
        self.progress = self._tell_progress
        self._loop = asyncio.get_running_loop()
        self._joined = asyncio.Event()

    def is_there(self) -> bool:
        return self.peer.handshake or bool(self.waiting)

    def run_for(self, record: Record, *candidates: Client | None) -> None:
        """Choose the client over whose connection the call runs: the first that is still there."""
        waiting = [request.peer for request in reversed(self.waiting)]
        if client := next((each for each in (*candidates, *waiting) if each is not None and not each.gone), None):
            self.peer, self.log_level = client, self.waiting[-1].log_level if self.waiting else client.log_level
        self.roots = None if self.peer.handshake else record.request.get("roots")

    @contextmanager
    def joined_by(self, request: OpenRequest) -> Iterator[None]:
        self.waiting.append(request)
        self._joined.set()
        try:
            yield
        finally:
            self.waiting.remove(request)

    async def ask(self, questions: Questions) -> Answers:
        if self.roots and all(question["method"] == ROOTS["method"] for question in questions.values()):
            return dict.fromkeys(questions, self.roots)
        return await on_loop(self._loop, self._ask(questions))

    async def notify(self, message: Message) -> None:
        addressees: list[Caller | Peer] = [*self.waiting]
        for addressee in addressees or [self.peer]:
            await addressee.notify(message)

    async def _ask(self, questions: Questions) -> Answers:
        self.last_asked = math.inf
        try:
            if isinstance(self.peer, Client) and self.peer.handshake:
                own = [request for request in self.waiting if request.peer is self.peer]
                return await (own[-1] if own else self.peer).ask(questions)
            return await self._ask_latest(questions)
        finally:
            self.last_asked = time.monotonic()

    async def _ask_latest(self, questions: Questions) -> Answers:
        """Ask a stateless client when it comes for the ticket, and again if it comes back with no answer."""
        while True:
            self._joined.clear()
            if not self.waiting:
                await self._joined.wait()
                continue
            if not self.waiting[-1].peer.offers:
                raise Unanswered("the client that waits for it offers no way to ask")
            asking = asyncio.create_task(self.waiting[-1].ask(questions))
            joined = asyncio.create_task(self._joined.wait())
            try:
                await asyncio.wait([asking, joined], return_when=asyncio.FIRST_COMPLETED)
                if asking.done():
                    return asking.result()
            finally:
                asking.cancel()
                joined.cancel()

    async def _tell_progress(self, progress: float, total: float | None, message: str | None) -> None:
        for request in list(self.waiting):
            if request.progress is not None:
                await request.progress(progress, total, message)
