"""Anthropic's Messages format."""

from collections import Counter
from collections.abc import Sequence

from holdgate.models._messages import Json, echoed_args, looks_like_a_call, present, without_last
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, ReplyDraft, RequestedCall
from holdgate.models._strict import FORMATS, Dialect, strict_schema

_DIALECT = Dialect(
    enforces=frozenset({"default"}),
    formats=FORMATS | {"uri"},
    requires_all=False,
    recursion=False,
    per_request={"tools": 20, "optional": 24, "unions": 16},
    mixed_enums=False,
)
_PAUSES = ("pause_turn", "compaction")
_WHOLE = ("end_turn", "tool_use", "stop_sequence", *_PAUSES)
# The provider carries these out itself, and expects no answer.
_HOSTED = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_VOID_BEFORE_A_FALLBACK = (*_THINKING, "connector_text", "tool_use")


class AnthropicFormat(ProviderFormat):
    is_last_resort = True

    def recognises(self, reply: Json) -> bool:
        return "stop_reason" in reply or isinstance(reply.get("content"), list)

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        definitions, used = [], Counter[str]()
        for tool in tools:
            rewritten = strict_schema(tool["parameters"], _DIALECT, used) if strict else None
            schema = {"input_schema": rewritten, "strict": True} if rewritten else {"input_schema": tool["parameters"]}
            definitions.append({"name": tool["name"], "description": tool["description"], **schema})
        return definitions

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        reason = reply.get("stop_reason", "end_turn")
        draft.check_end("stop_reason", reason, _WHOLE, ["refusal"], ["model_context_window_exceeded"])
        draft.paused = reason in _PAUSES
        blocks = []
        for block in _standing(list(map(present, draft.items(reply.get("content"), "content"))), draft.is_cut):
            kind, name = block.get("type"), block.get("name")
            if kind == "tool_use":
                # A member of one of the provider's toolsets is not the tool of that name.
                name = f"{block['toolset_name']}.{name}" if block.get("toolset_name") else name
                asked = draft.call(name, block.get("input"), block.get("id"))
                block.pop("toolset_name", None)
                block |= {"id": asked.id, "name": asked.wire_name, "input": echoed_args(block.get("input"))}
            elif kind == "text":
                draft.say(block.get("text"))
                block.pop("parsed_output", None)
                if not str(block.get("text", "")).strip():
                    continue  # The API writes empty text, and refuses to read it.
            elif kind not in _HOSTED and looks_like_a_call(block):
                draft.refuse(kind, name, block.get("id"))
                continue
            blocks.append(block)
        if blocks := without_last(blocks, _is_thinking) if draft.is_cut else blocks:
            draft.messages.append({"role": "assistant", "content": blocks})

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        if asked.kind != FUNCTION:
            return self.text(told.text)
        return {"type": "tool_result", "tool_use_id": asked.id, "content": told.text, "is_error": told.error}

    def text(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def messages(self, items: list[Json]) -> list[Json]:
        results_first = sorted(items, key=lambda item: item["type"] != "tool_result")
        return [{"role": "user", "content": results_first}] if items else []

    def sent(self, messages: list[Json]) -> list[Json]:
        kept = []
        for message in messages:
            blocks = message.get("content") if message.get("role") == "assistant" else None
            if isinstance(blocks, list) and not any(block.get("type") == "tool_use" for block in blocks):
                message["content"] = without_last(blocks, _is_thinking)
            if message.get("content") != []:
                kept.append(message)
        return kept


def _is_thinking(block: Json) -> bool:
    return block.get("type") in _THINKING


def _standing(blocks: list[Json], is_cut: bool) -> list[Json]:
    """The blocks that still count.

    That leaves out what a model began before it declined and another took over, and hosted calls that never ended.
    """
    last = max((at for at, block in enumerate(blocks) if block.get("type") == "fallback"), default=0)
    answered = [block.get("tool_use_id") for block in blocks]
    return [
        block
        for at, block in enumerate(blocks)
        if not (at < last and block.get("type") in _VOID_BEFORE_A_FALLBACK)
        and not ((at < last or is_cut) and block.get("type") in _HOSTED and block.get("id") not in answered)
    ]


FORMAT = AnthropicFormat()
