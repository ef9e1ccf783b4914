"""The clients on whose behalf an MCP server is called. The server may ask them questions, and sends them its log.

The gateway's clients are callers. A program that uses `MCP` as a library is `NOBODY`, who offers nothing.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from holdgate.core._errors import HoldgateError
from holdgate.core._json import EMPTY

Message = dict[str, Any]
"""The `method` and `params` of a request or a notification."""
Questions = Mapping[str, Message]
Answers = dict[str, Any]
Progress = Callable[[float, float | None, str | None], Awaitable[None]]

CAPABILITIES = {"roots/list": "roots", "sampling/createMessage": "sampling", "elicitation/create": "elicitation"}
"""The capability that a client needs for each kind of question."""
ROOTS: Message = {"method": "roots/list"}
EVERY_OFFER: Mapping[str, Mapping[str, Any]] = {
    "roots": {"listChanged": True},
    "sampling": {"context": {}, "tools": {}},
    "elicitation": {"form": {}, "url": {}},
}


class Unanswered(HoldgateError):
    """A caller cannot answer a question, or answers it with an error."""

    def __init__(self, message: str, code: int = -32600, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


class Peer:
    """One client, between its requests as well as during them. Its methods may be awaited on any loop."""

    log_level: str | None = None
    gone = False
    """Whether its session has ended."""

    def __init__(self, offers: Mapping[str, Any] = EMPTY, *, handshake: bool = False) -> None:
        self.offers = offers
        """The capabilities that it has declared, of those in `EVERY_OFFER`."""
        self.handshake = handshake
        """Whether it speaks a revision with a handshake. Only then can it be reached between its requests."""

    async def ask(self, questions: Questions) -> Answers:
        """The answers, by the questions' keys. Raises `Unanswered`."""
        raise Unanswered("no client is there to answer")

    async def notify(self, message: Message) -> None:
        """Pass on a notification, if the client wants it."""


class Caller:
    """One request of a client. Its methods may be awaited on any loop."""

    progress: Progress | None = None
    answers: Answers | None = None
    """Answers that came with the request, before any question."""
    roots: Any = None
    """For an approved call, the roots that its client had when the call was held."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.log_level = peer.log_level

    def is_there(self) -> bool:
        """Whether a question would reach the client now."""
        return True

    async def ask(self, questions: Questions) -> Answers:
        return await self.peer.ask(questions)

    async def notify(self, message: Message) -> None:
        await self.peer.notify(message)


NOBODY = Caller(Peer())
CALLER: ContextVar[Caller] = ContextVar("caller", default=NOBODY)
"""Whom the requests of this context are made for."""


def offers_in(capabilities: Any) -> dict[str, Any]:
    """The part of a client's capabilities that the gateway can pass on."""
    declared = capabilities if isinstance(capabilities, dict) else {}
    return {
        name: {part: value for part, value in parts.items() if declared[name].get(part) not in (None, False)}
        for name, parts in EVERY_OFFER.items()
        if isinstance(declared.get(name), dict)
    }


async def put(questions: Questions, to: Caller | Peer) -> Answers:
    """Ask a client only what it has offered to answer. Raises `Unanswered`."""
    offers = (to.peer if isinstance(to, Caller) else to).offers
    if lacking := sorted({CAPABILITIES[question["method"]] for question in questions.values()} - offers.keys()):
        needed: dict[str, Any] = {"requiredCapabilities": {name: {} for name in lacking}}
        raise Unanswered(f"the client does not offer {' or '.join(lacking)}", -32021, needed)
    return await to.ask(questions)
