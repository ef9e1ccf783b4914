"""The call that takes another back."""

from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._decide import decide
from holdgate.core._errors import InvalidProgram
from holdgate.core._limits import Scan
from holdgate.core._result import Status
from holdgate.core._tiers import Tier
from holdgate.core.tools._premises import Preparer
from holdgate.core.tools._tool import Tool, can_undo, effect_of, evolve, subject_of
from holdgate.core.verification._verify import verify
from holdgate.ledger._records import Ending
from holdgate.runtime._setup import Setup


class NotUndone(Exception):
    """A call cannot be taken back. `status` is that of the result which says so."""

    def __init__(self, status: Status, why: str) -> None:
        super().__init__(why)
        self.status = status


def why_no_undo(setup: Setup, tool: Tool, call: ToolCall, tier: Tier, ending: Ending) -> str:
    """Why a call could not be taken back, given what its premise read before it; `""` if it could."""
    try:
        inverse(setup, tool, call, tier, ending)
    except NotUndone as refusal:
        return str(refusal)
    return ""


def inverse(setup: Setup, tool: Tool, call: ToolCall, tier: Tier, ending: Ending) -> tuple[Tool, ToolCall, Any]:
    """The tool and verified call that take `call` back."""
    if not can_undo(tool, tier) or (tool.undo is Preparer.undo and "before" not in ending):
        raise NotUndone(
            Status.SKIPPED, f"{tool.name} {'is irreversible' if tier is Tier.IRREVERSIBLE else 'has no undo'}"
        )
    if tool.undo is not None or (effect := effect_of(tool)) is None:
        return evolve(tool, handler=tool.undo), call, None
    if "before" not in ending:
        raise NotUndone(Status.SKIPPED, "the value before it could not be read")
    inputs = effect.restoring(call, ending["before"])
    if inputs is None:
        raise NotUndone(Status.SKIPPED, f"{tool.name} cannot take out what it added; give it an undo")
    target = effect.target(call)
    if further := effect.uncovered(call):
        # It may have chosen the object or had an effect of its own, so neither repeating nor omitting it is safe.
        why = f"{tool.name}'s premise does not cover {further[0]!r}; name that in keys=, or give the tool an undo"
        raise NotUndone(Status.SKIPPED, why)
    # "No value" is None to one tool and "" to another. Normalising may drop either, and that would restore nothing.
    for values in (inputs, {name: "" if value is None else value for name, value in inputs.items()}):
        try:
            back, converted = verify(tool, ToolCall(tool.name, {**target, **values}, call.id), Scan(setup.limits))
        except InvalidProgram:
            continue
        if all(name in back.args for name in inputs):
            if decide(subject_of(tool), back.args).tier is Tier.IRREVERSIBLE:
                raise NotUndone(Status.DENIED, "putting the value back would be irreversible, so it needs an approval")
            return tool, back, converted
    raise NotUndone(Status.SKIPPED, f"{tool.name} does not accept the value from before it; give it an undo")
