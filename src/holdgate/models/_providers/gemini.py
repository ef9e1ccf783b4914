"""Gemini's generateContent format."""

import re
from collections.abc import Sequence

from holdgate.models._messages import Json, echoed_args, member, present
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, ReplyDraft, RequestedCall

# The provider carries these out itself, and expects no answer.
_HOSTED = ("toolCall",)
_REFUSED = "safety recitation blocklist prohibited_content spii image_safety image_prohibited_content".split()


class GeminiFormat(ProviderFormat):
    def recognises(self, reply: Json) -> bool:
        return not {"candidates", "promptFeedback", "finishReason", "parts"}.isdisjoint(_camel(reply))

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        # Gemini has no strict flag for a tool, and its `parameters` field takes only a subset of JSON Schema.
        declarations = [
            {"name": tool["name"], "description": tool["description"], "parametersJsonSchema": tool["parameters"]}
            for tool in tools
        ]
        return [{"functionDeclarations": declarations}] if tools else []

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        reply = _camel(reply)
        if blocked := _camel(member(reply, "promptFeedback")).get("blockReason"):
            draft.dead_end = "refused"
            draft.check_end("blockReason", getattr(blocked, "value", blocked), ())
            return
        candidate = _camel(draft.first(reply["candidates"], "candidates")) if "candidates" in reply else reply
        reason = candidate.get("finishReason")
        draft.check_end("finishReason", getattr(reason, "value", reason), ("stop", None), _REFUSED)
        content = reply if "parts" in reply else member(candidate, "content")
        parts = [self._read_part(_camel(part), draft) for part in draft.items(content.get("parts"), "parts")]
        if parts := [part for part in parts if part]:
            draft.messages.append({"role": "model", "parts": parts})

    def _read_part(self, part: Json, draft: ReplyDraft) -> Json:
        """Read one part, and return it for the conversation, where its thought signature must stand unchanged."""
        if "functionCall" in part:
            call = _camel(member(part, "functionCall"))
            asked = draft.call(call.get("name"), call.get("args"), call.get("id"))
            if call.get("willContinue") or call.get("partialArgs"):
                draft.fault("a call is still being streamed, so it is cut off; pass the finished reply")
            return {**part, "functionCall": {**_naming(asked), "args": echoed_args(call.get("args"))}}
        if unknown := [key for key in part if key.endswith("Call") and key not in _HOSTED]:
            draft.refuse(unknown[0], None, None)
            return {}
        if not part.get("thought"):
            draft.say(part.get("text"))
        return part

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        if asked.kind != FUNCTION:
            return self.text(told.text)
        response = {"error" if told.error else "output": told.text if told.output is None else told.output}
        return {"functionResponse": {**_naming(asked), "response": response}}

    def text(self, text: str) -> Json:
        return {"text": text}

    def messages(self, items: list[Json]) -> list[Json]:
        return [{"role": "user", "parts": items}] if items else []


def _naming(asked: RequestedCall) -> Json:
    return {"name": asked.name or "unnamed", **({"id": asked.id} if asked.has_id else {})}


def _camel(value: Json) -> Json:
    """Spell keys in camelCase, as the REST API does. The SDK's dumps have snake_case."""
    return {re.sub(r"_([a-z])", lambda m: m[1].upper(), str(key)): item for key, item in present(value).items()}


FORMAT = GeminiFormat()
