"""Models for the loop, over the clients of the official SDKs. Retries and rate limits stay with the client."""

from collections.abc import Awaitable
from inspect import isawaitable
from typing import Any, Protocol

from holdgate.core._errors import WiringError

_THE_LOOPS = ("messages", "input", "tools", "stream", "system", "instructions", "previous_response_id", "conversation")
_NEVER_STREAMED = 8192


class Model(Protocol):
    """Anything that the loop can ask."""

    @property
    def provider(self) -> str:
        """Its wire format, such as `openai-chat` or `anthropic`."""

    def reply(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]], system: str | None) -> Any:
        """The provider's whole reply, or an awaitable of it."""


class _Client:
    provider: str
    _api: str
    _maker: str

    def __init__(self, client: Any, model: str, *, strict: bool = True, **options: Any) -> None:
        """Wrap a sync or async `client`. `options`, such as `temperature`, go with every request."""
        self._create = client
        for name in self._api.split("."):
            self._create = getattr(self._create, name, None)
        if not callable(self._create):
            raise WiringError(f"a {type(client).__name__} has no {self._api}; pass a client such as {self._maker}")
        if taken := [name for name in options if name in _THE_LOOPS]:
            raise WiringError(f"the loop sets {taken[0]!r} itself; remove that option")
        self.strict = strict
        self._options = {"model": model, **options}

    def _arguments(self, **parts: Any) -> dict[str, Any]:
        return {**self._options, **{name: part for name, part in parts.items() if part}}


class OpenAIChat(_Client):
    """The Chat Completions API, of OpenAI or of any compatible server."""

    provider, _api, _maker = "openai-chat", "chat.completions.create", "openai.OpenAI()"

    def reply(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]], system: str | None) -> Any:
        first = [{"role": "system", "content": system}] if system else []
        return self._create(**self._arguments(messages=[*first, *messages], tools=tools))


class OpenAIResponses(_Client):
    """OpenAI's Responses API. The whole conversation goes with each request."""

    provider, _api, _maker = "openai-responses", "responses.create", "openai.OpenAI()"

    def reply(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]], system: str | None) -> Any:
        return self._create(**self._arguments(input=messages, tools=tools, instructions=system))


class AnthropicMessages(_Client):
    """Anthropic's Messages API."""

    provider, _api, _maker = "anthropic", "messages.create", "anthropic.Anthropic()"

    def __init__(self, client: Any, model: str, *, strict: bool = True, max_tokens: int = 8192, **options: Any) -> None:
        super().__init__(client, model, strict=strict, max_tokens=max_tokens, **options)
        self._messages, self._may_be_long = client.messages, max_tokens > _NEVER_STREAMED

    def reply(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]], system: str | None) -> Any:
        # Before it sends anything, the SDK raises ValueError if the reply may take too long to come in one piece.
        arguments = self._arguments(messages=messages, tools=tools, system=system)
        try:
            reply = self._create(**arguments)
        except ValueError:
            if not self._may_be_long:
                raise
            with self._messages.stream(**arguments) as stream:
                return stream.get_final_message()
        return self._awaited(reply, arguments) if self._may_be_long and isawaitable(reply) else reply

    async def _awaited(self, reply: Awaitable[Any], arguments: dict[str, Any]) -> Any:
        try:
            return await reply
        except ValueError:
            async with self._messages.stream(**arguments) as stream:
                return await stream.get_final_message()
