"""Ollama's own chat format."""

from collections.abc import Sequence
from typing import Any

from holdgate.core._json import to_text
from holdgate.models._messages import Json, echoed_args, member, present
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, ReplyDraft, RequestedCall

_KEPT = ("type", "enum", "items", "description")
_NEEDLESS = ("title", "writeOnly")


class OllamaFormat(ProviderFormat):
    def recognises(self, reply: Json) -> bool:
        return "message" in reply and not {"done", "done_reason"}.isdisjoint(reply)

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        return [{"type": FUNCTION, FUNCTION: tool | {"parameters": _flattened(tool["parameters"])}} for tool in tools]

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        if reply.get("done") is False:
            draft.fault("the reply is a piece of a stream; pass the finished reply")
        draft.check_end("done_reason", reply.get("done_reason"), ("stop", None))
        message = member(reply, "message")
        draft.say(message.get("content"))
        calls = [_read_call(item, draft) for item in draft.items(message.get("tool_calls"), "tool_calls")]
        echo = {"content": "".join(draft.texts), "thinking": message.get("thinking"), "tool_calls": calls or None}
        draft.messages.append({"role": "assistant", **present(echo)})

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        message = {"role": "tool", "tool_name": asked.wire_name, "content": told.text}
        return message | ({"tool_call_id": asked.id} if asked.has_id else {})


def _flattened(schema: Json) -> Json:
    """A tool's parameters, each of which says all that it has to in the four keywords that Ollama's client keeps."""
    return schema | {"properties": {name: _flat(_inlined(part, schema)) for name, part in schema["properties"].items()}}


def _flat(part: Json) -> Json:
    choices = _choices(part)
    flat = dict(part)
    if all(kinds := [_listed(choice.get("type")) for choice in choices]):
        types = list(dict.fromkeys(kind for each in kinds for kind in each))
        flat["type"] = types[0] if len(types) == 1 else types
    listed = [[None] if choice.get("type") == "null" else choice.get("enum") for choice in choices]
    if all(listed) and any("enum" in choice for choice in choices):
        flat["enum"] = [value for values in listed for value in values or ()]
    real = [choice for choice in choices if choice.get("type") != "null"]
    if len(real) == 1:
        flat = {key: real[0][key] for key in ("items", "description") if key in real[0]} | flat
        lost = {key: value for key, value in real[0].items() if key not in (*_KEPT, *_NEEDLESS)}
    else:
        lost = {"anyOf": real} if "enum" not in flat and any(choice.keys() - {"type"} for choice in real) else {}
    if lost:
        flat["description"] = f"{flat.get('description', '')} JSON Schema: {to_text(lost)}".lstrip()
    return flat


def _choices(part: Json) -> list[Json]:
    """The alternatives that a schema allows, each with what they have in common."""
    if "const" in part:
        part = {key: value for key, value in part.items() if key != "const"} | {"enum": [part["const"]]}
    for keyword in ("anyOf", "oneOf"):
        if part.get(keyword):
            common = {key: value for key, value in part.items() if key != keyword}
            return [each for choice in part[keyword] for each in _choices(common | _as_schema(choice))]
    return [part]


def _inlined(node: Any, root: Json) -> Json:
    """A schema with the definitions that it refers to in their places. Each goes in once, since some are recursive."""
    seen = set()

    def inline(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(inline, value))
        if not isinstance(value, dict):
            return value
        holder, _, name = str(reference := value.get("$ref")).removeprefix("#/").partition("/")
        target = member(root, holder).get(name)
        if isinstance(reference, str) and reference not in seen and isinstance(target, dict):
            seen.add(reference)
            return inline(target | {key: item for key, item in value.items() if key != "$ref"})
        return {key: inline(item) for key, item in value.items()}

    return _as_schema(inline(node))


def _as_schema(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _listed(kind: Any) -> list[str]:
    return [kind] if isinstance(kind, str) else list(kind or ())


def _read_call(item: Json, draft: ReplyDraft) -> Json:
    function = member(item, FUNCTION)
    asked = draft.call(function.get("name"), function.get("arguments"), item.get("id"))
    echo = {"name": asked.wire_name, "arguments": echoed_args(function.get("arguments"))}
    return {FUNCTION: echo} | ({"id": asked.id} if asked.has_id else {})


FORMAT = OllamaFormat()
