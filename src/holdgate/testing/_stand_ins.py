"""Stand-ins for tests: a gate that leaves nothing behind, and a model that follows a script."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from holdgate.core._json import plain, to_text
from holdgate.core._limits import DEFAULT_LIMITS
from holdgate.core._program import Program, ProgramLike, as_program
from holdgate.core.registries._registry import Registry
from holdgate.runtime._gate import Gate
from holdgate.runtime._setup import settings_aside


@contextmanager
def temporary_gate(tools: Registry, **options: Any) -> Iterator[Gate]:
    """A real `Gate` on a ledger of its own, which is deleted afterwards. `options` are the gate's."""
    with TemporaryDirectory(prefix="holdgate-") as folder:
        options = {"name": "test", "ledger": os.path.join(folder, "ledger.db"), **options}
        with settings_aside():
            gate = Gate(tools, **options)
        with gate:
            yield gate


class ScriptedModel:
    """Answers each prompt with the next of its turns, and keeps what it was told in `prompts`.

    It is also a model for `AgentLoop`. There a prompt is the list of messages, and a turn of plain text ends the run.
    """

    provider = "openai-chat"

    def __init__(self, *turns: ProgramLike) -> None:
        self.turns = list(turns)
        self.prompts: list[object] = []

    def __call__(self, prompt: object = None) -> Program:
        return as_program(self._next(prompt), DEFAULT_LIMITS)

    def reply(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]], system: str | None) -> dict[str, Any]:
        turn = self._next(messages)
        message: dict[str, Any] = {"role": "assistant"}
        if isinstance(turn, str) and not turn.lstrip().startswith(("[", "{")):
            return {"choices": [{"message": {**message, "content": turn}, "finish_reason": "stop"}]}
        program = as_program(turn, DEFAULT_LIMITS)
        if program.faults:
            raise AssertionError(f"turn {len(self.prompts)} of the script is no program: {program.faults[0]}")
        texts = [call.args if isinstance(call.args, str) else to_text(plain(call.args)) for call in program]
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}
            for call, text in zip(program, texts, strict=True)
        ]
        return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

    def _next(self, prompt: object) -> ProgramLike:
        if not self.turns:
            raise AssertionError(f"the script has no turn {len(self.prompts) + 1}; add one for the prompt {prompt!r}")
        self.prompts.append(prompt)
        return self.turns.pop(0)
