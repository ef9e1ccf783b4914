"""A stand-in for a model."""

from typing import Any

from holdgate.core._json import plain, to_text
from holdgate.core._limits import DEFAULT_LIMITS
from holdgate.core._program import Program, ProgramLike, as_program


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
