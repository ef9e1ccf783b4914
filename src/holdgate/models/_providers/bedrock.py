"""Amazon Bedrock's Converse format, as boto3 has it."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from holdgate.models._messages import Json, echoed_args, member, present, without_last
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, ReplyDraft, RequestedCall

_WHOLE = ("end_turn", "tool_use", "stop_sequence")
_REFUSED = ("guardrail_intervened", "content_filtered")
# boto3 gives and takes bytes where the API has base64, and would encode such text once more.
_BYTES = "holdgate:bytes"
_NO_REPLY = "(I have these results, and have not answered yet.)"


class BedrockFormat(ProviderFormat):
    def recognises(self, reply: Json) -> bool:
        return "stopReason" in reply or "message" in member(reply, "output")

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        # Most of Bedrock's models refuse the `strict` flag.
        specs = [
            {"name": tool["name"], "description": tool["description"], "inputSchema": {"json": tool["parameters"]}}
            for tool in tools
        ]
        return [{"toolSpec": spec} for spec in specs]

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        draft.check_end("stopReason", reply.get("stopReason"), _WHOLE, _REFUSED, ["model_context_window_exceeded"])
        if not (message := member(member(reply, "output"), "message")):
            draft.fault("the reply has no message; if it is a piece of a stream, pass the finished reply")
        blocks = [_read_block(present(block), draft) for block in draft.items(message.get("content"), "content")]
        if blocks := without_last(list(filter(None, blocks)), lambda block: "reasoningContent" in block):
            draft.messages.append({"role": "assistant", "content": blocks})

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        if asked.kind != FUNCTION:
            return self.text(told.text)
        # Only some models take a `status`, and the text says as much.
        text = told.text if told.text.strip() else "Done."
        return {"toolResult": {"toolUseId": asked.id, "content": [self.text(text)]}}

    def text(self, text: str) -> Json:
        return {"text": text}

    def messages(self, items: list[Json]) -> list[Json]:
        if results := [item for item in items if "toolResult" in item]:  # Words beside them join the last.
            last, words = results[-1]["toolResult"], [item for item in items if "text" in item]
            items = [*results[:-1], {"toolResult": {**last, "content": [*last["content"], *words]}}]
        return [{"role": "user", "content": items}] if items else []

    def stored(self, messages: list[Any]) -> list[Json]:
        return super().stored(_with_bytes_marked(messages))

    def sent(self, messages: list[Json]) -> list[Json]:
        """Join neighbouring messages of one role, since most models want the user and the assistant to take turns."""
        turns: list[Json] = []
        for message in _with_bytes_restored(messages):
            if turns and turns[-1].get("role") == message.get("role"):
                turns[-1]["content"] += message["content"]
            else:
                turns.append(message)
        return [part for turn in turns for part in _with_results_apart(turn)]


def _with_results_apart(turn: Json) -> list[Json]:
    """Split a turn that has both results and words, which Llama and Mistral refuse, with one of the assistant's."""
    results = [block for block in turn["content"] if "toolResult" in block]
    rest = [block for block in turn["content"] if "toolResult" not in block]
    if turn.get("role") != "user" or not results or all("cachePoint" in block for block in rest):
        return [turn]
    between = {"role": "assistant", "content": [{"text": _NO_REPLY}]}
    return [{**turn, "content": results}, between, {**turn, "content": rest}]


def _read_block(block: Json, draft: ReplyDraft) -> Json:
    """Read one block, and return it for the conversation, or an empty one."""
    if "toolUse" in block:
        use = member(block, "toolUse")
        if use.get("type") == "server_tool_use":  # The provider carries it out itself.
            return block
        asked = draft.call(use.get("name"), use.get("input"), use.get("toolUseId"))
        echo = {"toolUseId": asked.id, "name": asked.wire_name, "input": echoed_args(use.get("input"))}
        return {"toolUse": present(use) | echo}
    if unknown := [key for key in block if str(key).endswith(("Use", "Call", "UNKNOWN_MEMBER"))]:
        draft.refuse(unknown[0], None, None)
        return {}
    draft.say(block.get("text"))
    for cited in draft.items(member(block, "citationsContent").get("content"), "citationsContent"):
        draft.say(cited.get("text"))
    return {} if "text" in block and not str(block["text"]).strip() else block


def _with_bytes_marked(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_bytes_marked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_bytes_marked(item) for item in value]
    return {_BYTES: b64encode(value).decode()} if isinstance(value, bytes) else value


def _with_bytes_restored(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_with_bytes_restored(item) for item in value]
    if not isinstance(value, dict) or key == "toolUse":  # A model wrote what is in there.
        return value
    if value.keys() == {_BYTES}:
        return b64decode(value[_BYTES])
    return {name: _with_bytes_restored(item, name) for name, item in value.items()}


FORMAT = BedrockFormat()
