"""OpenAI's Chat Completions format, which many other servers have too."""

import warnings
from collections import Counter
from collections.abc import Sequence

from holdgate.models._messages import Json, echoed_text, looks_like_a_call, member, present
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, ReplyDraft, RequestedCall
from holdgate.models._strict import BOUNDS, FORMATS, Dialect, strict_schema

_MOST_TOOLS = 128
_LEGACY = "function_call"
# After OpenAI's own come the words that compatible servers use.
_WHOLE = ("stop", "tool_calls", _LEGACY, "tool_call", "tool_use", "end_turn", "eos", "eos_token", "stop_sequence")
_REFUSED = ("content_filter", "refusal")
_CONTEXT_FULL = ("model_length", "model_context_window_exceeded")
# Where servers and proxies put a model's reasoning or its signature, which they want back.
_REASONING = (
    *("reasoning", "reasoning_content", "reasoning_details", "reasoning_items", "reasoning_opaque", "reasoning_text"),
    *("thinking_blocks", "extra_content"),
)
_SIGNATURES = ("extra_content", "provider_specific_fields")
_DIALECT = Dialect(
    enforces=BOUNDS,
    formats=FORMATS,
    requires_all=True,
    recursion=True,
    per_tool={"properties": 5000, "values": 1000, "characters": 120_000},
    long_enum=(250, 15_000),
)


class ChatFormat(ProviderFormat):
    def recognises(self, reply: Json) -> bool:
        is_text = reply.get("role") == "assistant" and type(reply.get("content")) is str
        only_words = is_text and "stop_reason" not in reply
        return only_words or not {"choices", "finish_reason", "tool_calls", "function_call"}.isdisjoint(reply)

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        if len(tools) > _MOST_TOOLS:  # Other servers have no such limit, and leaving tools out is not ours to choose.
            warnings.warn(
                f"there are {len(tools)} tools, and OpenAI's Chat Completions API refuses more than {_MOST_TOOLS}; "
                "offer fewer, with a backend's only= or with deny rules",
                stacklevel=3,
            )
        return [{"type": "function", "function": function_of(tool, strict)} for tool in tools]

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        choice = draft.first(reply["choices"], "choices") if "choices" in reply else reply
        message = reply if "role" in reply else member(choice, "message")
        if choice and not message:
            draft.fault("the reply has no message; if it is a piece of a stream, pass the finished reply")
        draft.check_end("finish_reason", choice.get("finish_reason", "stop"), _WHOLE, _REFUSED, _CONTEXT_FULL)
        content = message.get("content")
        parts = draft.items(content, "content") if type(content) is list else [{"text": content}]
        for part in parts:
            draft.say(part.get("text"))
            if looks_like_a_call(part):
                draft.fault("the message's content holds a call; use only the declared function tools")
        draft.say(message.get("refusal"))
        echo: Json = {"role": "assistant"}
        if calls := [self._read_call(item, draft) for item in draft.items(message.get("tool_calls"), "tool_calls")]:
            echo["tool_calls"] = calls
        if message.get(_LEGACY) is not None:
            function = member(message, _LEGACY)
            asked = draft.call(function.get("name"), function.get("arguments"), None, _LEGACY)
            echo[_LEGACY] = {"name": asked.wire_name, "arguments": echoed_text(function.get("arguments"))}
        if message.get("refusal") and not draft.calls:
            draft.dead_end = "refused"
        echo["content"] = "".join(draft.texts) or (None if draft.calls else "")
        if echo["content"] != "":  # Reasoning that led to nothing makes the next request fail.
            echo |= {key: message[key] for key in _REASONING if message.get(key) is not None}
            echo |= {"content": parts} if any(part.get("type") == "thinking" for part in parts) else {}
        draft.messages.append(echo)

    def _read_call(self, item: Json, draft: ReplyDraft) -> Json:
        kind, function = item.get("type") or FUNCTION, member(item, FUNCTION)
        if kind != FUNCTION:
            asked = draft.refuse(kind, member(item, str(kind)).get("name"), item.get("id"))
            return {**present(item), "id": asked.id}
        asked = draft.call(function.get("name"), function.get("arguments"), item.get("id"))
        function = {"name": asked.wire_name, "arguments": echoed_text(function.get("arguments"))}
        return present({"id": asked.id, "type": kind, FUNCTION: function} | {key: item.get(key) for key in _SIGNATURES})

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        if asked.kind == _LEGACY:
            return {"role": "function", "name": asked.wire_name, "content": told.text}
        return {"role": "tool", "tool_call_id": asked.id, "content": told.text}


def function_of(tool: Json, strict: bool) -> Json:
    """Define a tool as both of OpenAI's formats do."""
    # The flag is always given, since the Responses API turns strict mode on where it is absent.
    rewritten = strict_schema(tool["parameters"], _DIALECT, Counter()) if strict else None
    return {**tool, "parameters": rewritten or tool["parameters"], "strict": rewritten is not None}


FORMAT = ChatFormat()
