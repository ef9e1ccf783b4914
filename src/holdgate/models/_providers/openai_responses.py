"""OpenAI's Responses format."""

from collections.abc import Callable, Mapping, Sequence

from holdgate.models._messages import Json, echoed_text, looks_like_a_call, member, present, without_last
from holdgate.models._providers.openai_chat import function_of
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, ReplyDraft, RequestedCall

_REFUSED, _CONTEXT_FULL = ["content_filter"], ["context_length_exceeded"]

# The provider has already carried these out, and expects no answer.
_HOSTED = {
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"),
    *("clock_call", "video_metadata_call", "video_read_call", "program"),
}

_ANSWERS: Mapping[str, Callable[[str, str], Json]] = {
    FUNCTION: lambda id, text: {"type": "function_call_output", "call_id": id, "output": text},
    "custom_tool_call": lambda id, text: {"type": "custom_tool_call_output", "call_id": id, "output": text},
    "local_shell_call": lambda id, text: {"type": "local_shell_call_output", "id": id, "call_id": id, "output": text},
    "shell_call": lambda id, text: {
        "type": "shell_call_output",
        "call_id": id,
        "output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 126}}],
    },
    "apply_patch_call": lambda id, text: {
        "type": "apply_patch_call_output",
        "call_id": id,
        "status": "failed",
        "output": text,
    },
    "mcp_approval_request": lambda id, text: {
        "type": "mcp_approval_response",
        "approval_request_id": id,
        "approve": False,
        "reason": text,
    },
}


class ResponsesFormat(ProviderFormat):
    def recognises(self, reply: Json) -> bool:
        return reply.get("object") == "response" or isinstance(reply.get("output"), list)

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        return [{"type": "function", **function_of(tool, strict)} for tool in tools]

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        if reason := member(reply, "incomplete_details").get("reason"):
            draft.check_end("incomplete_details.reason", reason, (), _REFUSED, _CONTEXT_FULL)
        elif code := member(reply, "error").get("code"):
            draft.check_end("error.code", code, (), _REFUSED, _CONTEXT_FULL)
        else:
            draft.check_end("status", reply.get("status"), ("completed", None))
        items = draft.items(reply.get("output"), "output")
        answered = [item.get("call_id") for item in items if str(item.get("type")).endswith("_output")]
        has_refusal = False
        for item in map(present, items):
            kind = str(item.get("type"))
            hosted = kind in _HOSTED or item.get("execution") == "server" or item.get("call_id", ...) in answered
            if kind == "function_call":
                item = self._read_call(item, draft)
            elif kind == "message":
                item["content"] = [present(part) for part in draft.items(item.get("content"), "content")]
                for part in item["content"]:
                    draft.say(part.get("text") or part.get("refusal"))
                    has_refusal |= bool(part.get("refusal"))
            elif looks_like_a_call(item) and not hosted:
                asked = draft.refuse(kind, item.get("name"), item.get("call_id") or item.get("id"), _caller(item))
                if kind not in _ANSWERS:  # A call that stays in the conversation needs an answer of its own kind.
                    draft.messages = without_last(draft.messages, _is_reasoning)
                    continue
                item |= {"call_id": asked.id} if "call_id" in item else {}
            draft.messages.append(item)
        if draft.is_cut:
            draft.messages = without_last(draft.messages, _is_reasoning)
        if has_refusal and not draft.calls:
            draft.dead_end = "refused"

    def _read_call(self, item: Json, draft: ReplyDraft) -> Json:
        name = item.get("name")
        if item.get("namespace") not in (None, "", name):
            name = f"{item['namespace']}.{name}"  # It is not the top-level tool of that name.
        asked = draft.call(name, item.get("arguments"), item.get("call_id"), carried=_caller(item))
        if not draft.faults:
            draft.check_end("a call's status", item.get("status"), ("completed", None))
        kept = {key: value for key, value in item.items() if key not in ("parsed_arguments", "namespace")}
        return kept | {"call_id": asked.id, "name": asked.wire_name, "arguments": echoed_text(item.get("arguments"))}

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        if asked.kind not in _ANSWERS:
            return self.text(told.text)
        return _ANSWERS[asked.kind](asked.id, told.text) | (asked.carried or {})

    def sent(self, messages: list[Json]) -> list[Json]:
        kept: list[Json] = []
        for item in messages:
            if item.get("role") == "user":
                kept = without_last(kept, _is_reasoning)
            kept.append(item)
        return without_last(kept, _is_reasoning)


def _is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning"


def _caller(item: Json) -> Json:
    """The field that names a call's caller. A program that the model wrote gets its call's result only with that."""
    return {"caller": present(caller)} if (caller := member(item, "caller")) else {}


FORMAT = ResponsesFormat()
