"""The gateway's clients: who each is, what it offers, and how an upstream's questions and messages reach it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, get_args

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import RootModel, TypeAdapter, ValidationError

from holdgate.backends._mcp._callers import Answers, Caller, Message, Peer, Questions, Unanswered, offers_in
from holdgate.backends._mcp._event_loop import on_loop
from holdgate.core._ids import new_id
from holdgate.core._json import to_text
from holdgate.serve._access import CALLER

RequestContext = ServerRequestContext[Any]

_LEVELS = get_args(types.LoggingLevel)
_REQUEST: TypeAdapter[Any] = TypeAdapter(types.InputRequest)
_NOTIFICATION: TypeAdapter[Any] = TypeAdapter(types.LoggingMessageNotification | types.ElicitCompleteNotification)
_AS_IT_IS = RootModel[dict[str, Any]]
_CLAUDE_CODE, _CODEX = "claude-code", "codex-mcp-client"


class Client(Peer):
    """A session of the handshake era, or all the stateless requests of one principal that offer the same."""

    principal: str | None = None

    def __init__(self, offers: Mapping[str, Any], *, handshake: bool) -> None:
        super().__init__(offers, handshake=handshake)
        self.subscribed: set[str] = set()
        """The resources of whose updates it wants to hear."""
        self.told_of_changes = False
        self._line: tuple[asyncio.AbstractEventLoop, ServerSession] | None = None
        self._greeted = asyncio.Event()

    @classmethod
    def opening_with(cls, message: Any) -> "Client | None":
        """The client whose first message this is."""
        params = message.get("params") if isinstance(message, dict) else None
        if not isinstance(params, dict):
            return None
        if message.get("method") == "initialize":
            return cls(offers_in(params.get("capabilities")), handshake=True)
        meta = params.get("_meta")
        declared = meta.get(types.CLIENT_CAPABILITIES_META_KEY) if isinstance(meta, dict) else None
        return cls(offers_in(declared), handshake=False)

    def greet(self, session: ServerSession) -> None:
        self._line = asyncio.get_running_loop(), session
        self._greeted.set()

    async def ask(self, questions: Questions) -> Answers:
        if self.handshake and self._line is None:  # Over stdio, the upstreams start before the client is answered.
            await self._greeted.wait()
        if self._line is None or self.gone:
            return await super().ask(questions)
        loop, session = self._line
        return await on_loop(loop, send_questions(session, questions, None))

    async def notify(self, message: Message) -> None:
        if self._line is not None and not self.gone and is_wanted(message, self.log_level or "debug"):
            loop, session = self._line
            await on_loop(loop, session.send_notification(_NOTIFICATION.validate_python(message)))


class OpenRequest(Caller):
    """One request of a client. A stateless one that takes several rounds has the context of the latest."""

    peer: Client

    def __init__(self, client: Client, ctx: RequestContext) -> None:
        super().__init__(client)
        self.ctx = ctx
        self.loop = asyncio.get_running_loop()
        meta: Mapping[str, Any] = ctx.meta or {}
        if meta.get("progress_token") is not None:
            self.progress = lambda *facts: on_loop(self.loop, self.ctx.session.report_progress(*facts))
        if not client.handshake:
            self.log_level = level if (level := meta.get(types.LOG_LEVEL_META_KEY)) in _LEVELS else None
            self.answers = (ctx.params or {}).get("inputResponses")

    async def ask(self, questions: Questions) -> Answers:
        return await on_loop(self.loop, send_questions(self.ctx.session, questions, self.ctx.request_id))

    async def notify(self, message: Message) -> None:
        handshake = self.peer.handshake
        if is_wanted(message, self.log_level or ("debug" if handshake else None)):
            notification = _NOTIFICATION.validate_python(message)
            if handshake or isinstance(notification, types.LoggingMessageNotification):
                await on_loop(self.loop, self.ctx.session.send_notification(notification, self.ctx.request_id))


class Clients:
    """Finds each request's client. The upstreams were started for `first`, and `on_leave` hears of a session's end."""

    def __init__(self, first: Client | None, on_leave: Callable[[Client], Awaitable[None]]) -> None:
        self.first = first
        self._on_leave = on_leave
        self._stateless: dict[tuple[str | None, str], Client] = {}

    def of(self, ctx: RequestContext) -> Client:
        principal = (ctx.request.scope.get(CALLER) if ctx.request is not None else None) or None
        if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            offers = offers_in((ctx.params or {}).get("_meta", {}).get(types.CLIENT_CAPABILITIES_META_KEY))
            if (client := self._stateless.get(key := (principal, to_text(offers)))) is None:
                client = self._stateless[key] = self._new(offers, principal, handshake=False)
            return client
        connection = ctx.session._connection
        if (known := connection.state.get("holdgate")) is None:
            declared = ctx.session.client_capabilities
            offers = offers_in(declared and declared.model_dump(by_alias=True, exclude_none=True))
            known = connection.state["holdgate"] = self._new(offers, principal, handshake=True)
            known.greet(ctx.session)
            connection.exit_stack.push_async_callback(self._leave, known)
        session: Client = known
        return session

    def _new(self, offers: Mapping[str, Any], principal: str | None, *, handshake: bool) -> Client:
        if self.first is not None and (self.first.offers, self.first.handshake) == (offers, handshake):
            return self.first
        client = Client(offers, handshake=handshake)
        client.principal = principal
        return client

    async def _leave(self, client: Client) -> None:
        client.gone = True
        await self._on_leave(client)


def hides_text(ctx: RequestContext) -> bool:
    """Whether the client's model sees only the structured content of a result that has any."""
    return _name_of(ctx) in (_CLAUDE_CODE, _CODEX)


def declines_unasked(ctx: RequestContext) -> bool:
    """Whether the client, when it is set never to ask its user, answers a question with "decline" in their place."""
    return _name_of(ctx) == _CODEX


def _name_of(ctx: RequestContext) -> str | None:
    declared = ctx.session.client_params
    return None if declared is None else declared.client_info.name


def is_wanted(message: Message, level: str | None) -> bool:
    if message["method"] != "notifications/message":
        return True
    return level is not None and _LEVELS.index(message["params"]["level"]) >= _LEVELS.index(level)


async def send_questions(session: ServerSession, questions: Questions, related: types.RequestId | None) -> Answers:
    """Ask a client of the handshake era, one question at a time."""
    answers = {}
    for key, question in questions.items():
        if (params := question.get("params", {})).get("mode") == "url":  # Only this era has the id.
            question = {**question, "params": {"elicitationId": new_id(), **params}}
        about = ServerMessageMetadata(related_request_id=related)
        try:
            answers[key] = (await session.send_request(_REQUEST.validate_python(question), _AS_IT_IS, None, about)).root
        except MCPError as error:
            raise Unanswered(f"the client answered: {error.message}", error.code, error.data) from None
        except ValidationError:
            raise Unanswered("the client's answer does not follow MCP") from None
    return answers
