"""Shared by the tests of a coding agent's undo."""

import json
from datetime import UTC, datetime
from pathlib import Path

from tests.hooks.support import command


def text(path):
    return Path(path).read_text() if Path(path).exists() else None


def run_of(prompt):
    """The id of the turn that began with this prompt."""
    trail = json.loads(command("log", "--format", "json"))["events"]
    return next(event["run_id"] for event in trail if event["detail"].get("prompt") == prompt)


def begin(agent, text, **args):
    """Tell the hook of a command, and return the call. The test plays the command, and may report its end."""
    call = agent.shell_call(text, **args)
    assert agent.send("PreToolUse", **call).word not in ("deny", "blocked")
    return call


class Transcript:
    """Writes rows as Claude Code does."""

    def __init__(self, agent, text):
        self.path, self.call = Path.home() / "transcript.jsonl", agent.shell_call(text)
        self.path.touch()
        agent.send("PreToolUse", **self.call, transcript_path=str(self.path))

    def add(self, **row):
        row |= {"toolUseId": self.call["tool_use_id"], "timestamp": datetime.now(UTC).isoformat()}
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)
