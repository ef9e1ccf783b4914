"""Hearing how a Chat Completions reply ended, which the OpenAI Agents SDK tells no hook.

The SDK may make a run's model from a name, so it is the model's class that listens. It tells only those tools of a
request that have been given `ENDINGS`, so an agent without a gate is left as it is.
"""

import sys
from collections.abc import AsyncIterator
from functools import wraps
from typing import Any

ENDINGS = "_holdgate_endings"
"""The attribute of a tool that lists the `finish_reason`s of the latest reply to which it was offered."""

_FETCHERS = [
    ("agents.models.openai_chatcompletions", "OpenAIChatCompletionsModel", "_fetch_response"),
    ("agents.extensions.models.litellm_model", "LitellmModel", "_fetch_response"),
    ("agents.extensions.models.any_llm_model", "AnyLLMModel", "_fetch_chat_response"),
]


def listen() -> None:
    """Have the models that are imported by now report their endings."""
    for module, name, method in _FETCHERS:
        model = getattr(sys.modules.get(module), name, None)
        if model is not None and not hasattr(fetch := getattr(model, method), ENDINGS):
            setattr(model, method, _listening(fetch))


def was_cut_off(tools: list[Any]) -> bool:
    endings = (ending for tool in tools for ending in getattr(tool, ENDINGS))
    return any(ending.startswith(("length", "content_filter")) for ending in endings)


def _listening(fetch: Any) -> Any:
    @wraps(fetch)
    async def listening(*args: Any, **options: Any) -> Any:
        reply = await fetch(*args, **options)
        tools = options["tools"] if "tools" in options else args[4]
        if not (gated := [tool for tool in tools if hasattr(tool, ENDINGS)]):
            return reply
        endings: list[str] = []
        for tool in gated:
            setattr(tool, ENDINGS, endings)
        if isinstance(reply, tuple):
            return reply[0], _HeardStream(reply[1], endings)
        endings += _endings_of(reply)
        return reply

    setattr(listening, ENDINGS, ())
    return listening


class _HeardStream:
    def __init__(self, stream: Any, endings: list[str]) -> None:
        self._stream, self._endings = stream, endings

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._endings += _endings_of(chunk)
            yield chunk


def _endings_of(reply: Any) -> list[str]:
    choices = getattr(reply, "choices", None) or ()
    return [str(choice.finish_reason) for choice in choices[:1] if getattr(choice, "finish_reason", None)]
