"""Ollama's and Bedrock's own formats, through their own clients, against a server on loopback."""

import json
from base64 import b64encode
from contextlib import closing
from enum import StrEnum
from typing import Literal

import boto3
import ollama
import pytest
from pydantic import BaseModel

from holdgate import Gate, ToolSet
from holdgate.models import AgentLoop, next_messages, parse_reply
from tests.backends.fixtures import loopback
from tests.desk import statuses

NOTE, EMAIL = ("note", {"text": "hi"}), ("send_email", {"to": "a@example.com"})
SEALED = {"reasoningContent": {"redactedContent": b64encode(b"\xff sealed").decode()}}


def from_ollama(*calls, text="", **ending):
    listed = [{"function": {"name": name, "arguments": args}} for name, args in calls]
    message = {"role": "assistant", "content": text, "thinking": "Hm.", "tool_calls": listed}
    return {"model": "m", "message": message, "done": True, "done_reason": "stop", **ending}


def from_bedrock(*calls, text="", end=None, first=(SEALED,)):
    uses = [{"toolUse": {"toolUseId": f"id-{name}", "name": name, "input": args}} for name, args in calls]
    message = {"role": "assistant", "content": [*first, {"text": text}, *uses]}
    return {"output": {"message": message}, "stopReason": end or ("tool_use" if calls else "end_turn")}


class Ollama:
    provider = "ollama"

    def __init__(self, url):
        self.client = ollama.Client(url)

    def reply(self, messages, tools, system):
        return self.client.chat("m", messages, tools=tools)


class Bedrock:
    provider = "bedrock"

    def __init__(self, url):
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        self.client = boto3.Session(region_name="us-east-1", **keys).client("bedrock-runtime", endpoint_url=url)

    def reply(self, messages, tools, system):
        return self.client.converse(modelId="m", messages=messages, toolConfig={"tools": tools})


def converse(kind, gate, *script):
    """Runs a loop to its end, approving what is held. Returns how it ended, and the last request."""
    script = list(script)
    with loopback() as server, closing((model := kind(server.url)).client):
        server.answer = lambda seen: (200, {}, script.pop(0))
        loop = AgentLoop(gate, model)
        for proposal in loop.run("Write.", thread="t").held:
            gate.approve(proposal.id)
        return loop.resume("t"), json.loads(server.seen[-1].body)


def test_ollamas_client_carries_a_conversation(gate, desk):
    turns = [from_ollama(NOTE, done_reason="length"), from_ollama(NOTE, EMAIL), from_ollama(text="Sent.")]

    end, request = converse(Ollama, gate, *turns)

    assert (end.text, desk.writes) == ("Sent.", [("note", "hi"), ("send_email", "a@example.com")])
    assert request["messages"][3] == {key: value for key, value in turns[1]["message"].items() if value}
    assert [message["tool_name"] for message in request["messages"][4:]] == ["note", "send_email"]
    assert {tool["function"]["name"] for tool in request["tools"]} == set(gate.tools.names())


@pytest.mark.slow
def test_bedrocks_client_carries_a_conversation(gate, desk):
    turns = [from_bedrock(end="max_tokens"), from_bedrock(NOTE, EMAIL), from_bedrock(text="Sent.")]

    end, request = converse(Bedrock, gate, *turns)

    asked, turn, results = request["messages"]
    assert (end.text, desk.writes) == ("Sent.", [("note", "hi"), ("send_email", "a@example.com")])
    assert ("cut off" in asked["content"][1]["text"], turn["content"][0], len(turn["content"])) == (True, SEALED, 3)
    assert [block["toolResult"]["toolUseId"] for block in results["content"]] == ["id-note", "id-send_email"]


class Address(BaseModel):
    street: str
    inside: "Address | None" = None


class Speed(StrEnum):
    SLOW = "slow"
    FAST = "fast"


def test_ollamas_client_passes_on_all_that_a_schema_says():
    tools = ToolSet()

    @tools.tool(tier="read_only")
    def quote(
        to: Address,
        stops: list[Address] | None = None,
        size: Literal["s", "m"] | None = None,
        speed: Speed | None = None,
        weight: int | str = 1,
    ) -> None:
        """Quote a price."""

    with Gate(tools) as gate:
        _, request = converse(Ollama, gate, from_ollama(text="Hello."))

    sent = request["tools"][0]["function"]["parameters"]["properties"]
    assert (sent["size"]["type"], sent["size"]["enum"]) == (["string", "null"], ["s", "m", None])
    assert (sent["speed"]["enum"], sent["weight"]["type"]) == (["slow", "fast", None], ["integer", "string"])
    assert (sent["to"]["type"], '"street"' in sent["to"]["description"]) == ("object", True)
    assert sent["stops"]["items"]["required"] == ["street"]


@pytest.mark.slow
def test_bedrock_never_gets_results_and_a_prompt_in_one_turn(gate):
    script = [from_bedrock(NOTE), from_bedrock(text="Done.")]
    with loopback() as server, closing((model := Bedrock(server.url)).client):
        server.answer = lambda seen: (200, {}, script.pop(0))
        loop = AgentLoop(gate, model, max_rounds=1)
        assert [loop.run(prompt, thread="t").stop for prompt in ("Write.", "Go on.")] == ["out_of_rounds", "done"]

    sent = json.loads(server.seen[-1].body)["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "user", "assistant", "user"]
    assert ([*map(list, sent[2]["content"])], sent[4]["content"]) == ([["toolResult"]], [{"text": "Go on."}])


@pytest.mark.parametrize(
    ("end", "stop"), [("guardrail_intervened", "refused"), ("model_context_window_exceeded", "context_full")]
)
def test_bedrocks_dead_ends_stop_the_loop(end, stop, gate, desk):
    assert (converse(Bedrock, gate, from_bedrock(NOTE, end=end))[0].stop, desk.writes) == (stop, [])


@pytest.mark.parametrize(
    ("whole", "provider", "expected"),
    [
        (from_ollama(NOTE), "ollama", ["applied"]),
        (from_ollama(NOTE, done=False, done_reason=None), "ollama", ["invalid"]),
        (from_bedrock(NOTE), "bedrock", ["applied"]),
        (from_bedrock(NOTE, end="malformed_tool_use"), "bedrock", ["invalid"]),
        (from_bedrock(NOTE, first=[{"teleportUse": {}}]), "bedrock", ["invalid", "skipped"]),
    ],
)
def test_a_native_reply_is_known_by_its_shape_and_runs_only_whole(whole, provider, expected, gate, desk):
    outcome = gate.run(parse_reply(json.dumps(whole), gate.tools))

    assert (outcome.program.provider, statuses(outcome), bool(desk.writes)) == (provider, expected, outcome.ok)
    assert len(json.loads(json.dumps(next_messages(outcome)))) == 2
