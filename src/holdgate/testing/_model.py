"""A stand-in for a model."""

from holdgate.core._limits import DEFAULT_LIMITS
from holdgate.core._program import Program, ProgramLike, as_program


class ScriptedModel:
    """Answers each prompt with the next of its turns, and keeps what it was told in `prompts`."""

    def __init__(self, *turns: ProgramLike) -> None:
        self.turns = list(turns)
        self.prompts: list[object] = []

    def __call__(self, prompt: object = None) -> Program:
        if not self.turns:
            raise AssertionError(f"the script has no turn {len(self.prompts) + 1}; add one for the prompt {prompt!r}")
        self.prompts.append(prompt)
        return as_program(self.turns.pop(0), DEFAULT_LIMITS)
