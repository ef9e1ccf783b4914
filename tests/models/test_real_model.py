"""The loop against a real model, which need not be a good one. CONTRIBUTING.md says how to serve one."""

import json
import os

import openai
import pytest

from holdgate import Gate, Tier, ToolSet
from holdgate.models import AgentLoop, OpenAIChat

URL = os.environ.get("HOLDGATE_TEST_MODEL_URL")
pytestmark = [
    pytest.mark.skipif(not URL, reason="opt in by setting HOLDGATE_TEST_MODEL_URL to a Chat Completions server"),
    pytest.mark.timeout(900),
]


def example(request, name, args, result):
    """The smallest models make calls only after they have seen some."""
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    return [
        {"role": "user", "content": request},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": result},
        {"role": "assistant", "content": result},
    ]


def test_a_real_models_email_waits_for_approval_and_is_sent_once():
    tools, sent = ToolSet(), []

    @tools.tool(tier=Tier.READ_ONLY)
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @tools.tool(tier=Tier.IRREVERSIBLE)
    def send_email(to: str) -> str:
        """Send an email."""
        sent.append(to)
        return "Sent."

    history = [
        *example("Add 4 and 5.", "add", {"a": 4, "b": 5}, "9"),
        *example("Send an email to bob@example.com.", "send_email", {"to": "bob@example.com"}, "Sent."),
    ]
    with Gate(tools) as gate, openai.OpenAI(base_url=URL, api_key="none") as client:
        name = os.environ.get("HOLDGATE_TEST_MODEL", "local")
        loop = AgentLoop(gate, OpenAIChat(client, name, temperature=0, max_tokens=80), max_rounds=3)

        first = loop.run([*history, {"role": "user", "content": "Send an email to ann@example.com."}])
        print(first, first.results)
        assert (first.stop, sent) == ("held", [])

        gate.approve(first.held[0].id)
        last = loop.resume(first.thread)
        print(last, last.messages[len(history) :])

    assert sent == ["ann@example.com"]
    assert len(last.messages) > len(first.messages)
