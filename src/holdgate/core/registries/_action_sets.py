"""`ToolSet` and `ActionSet`, which declare what an agent does and what it may ask for, and trying out actions."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, TypeVar

from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, WiringError
from holdgate.core._result import dropped as no_op
from holdgate.core._sync_async import is_async
from holdgate.core._text import visible
from holdgate.core._tiers import Tier, as_tier
from holdgate.core.contracts._capability import Capability, with_contract
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._premises import Premise
from holdgate.core.tools._tool import Ask, Handler, Tool, evolve, traits_of
from holdgate.core.verification._verify import verify_call

Function = TypeVar("Function", bound=Callable[..., Any])


class ToolSet(Registry):
    """A registry of what the agent does: every tool has a handler."""

    def add(
        self,
        capability: Capability,
        handler: Handler | None = None,
        premise: Premise | None = None,
        ask: Ask | None = None,
        undo: Handler | None = None,
        *,
        check: Callable[[ToolCall], Any] | None = None,
        tier_for: Callable[[ToolCall], Tier] | None = None,
    ) -> Self:
        """Declare a tool from data. See `Tool` for the arguments."""
        tool = Tool(capability, handler, premise=premise, ask=ask, undo=undo, check=check, tier_for=tier_for)
        return self.register(tool)

    def tool(
        self,
        tier: Tier | str | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        premise: Premise | None = None,
        ask: Ask | None = None,
        undo: Handler | None = None,
        tier_for: Callable[[ToolCall], Tier] | None = None,
    ) -> Callable[[Function], Function]:
        """Declare a function as a tool. Its signature gives the schema, and its docstring the descriptions."""
        if callable(tier):
            raise WiringError(f"{getattr(tier, '__name__', tier)}: no tier is given; write @tools.tool(tier=Tier...)")
        known_tier = as_tier(tier, name or "@tools.tool")

        def declare(function: Function) -> Function:
            from holdgate.core.tools._signature import Signature, name_of

            own_name = name if name is not None else name_of(function)
            # Postponed annotations may name classes that are local to the declaring function.
            signature = Signature(function, own_name, sys._getframe(1).f_locals)
            text = signature.description if description is None else description
            capability = with_contract(own_name, text, known_tier, signature.contract)
            tool = Tool(capability, signature.handle, premise=premise, ask=ask, undo=undo, tier_for=tier_for)
            check = signature.check if signature.converts else None
            self.register(evolve(tool, check=check, is_async=is_async(function)))
            return function

        return declare


class ActionSet(Registry):
    """A registry of what the agent may ask for: each action has a premise, and runs only once it is approved."""

    def add(
        self, capability: Capability, premise: Premise | None = None, run: Handler | None = None, ask: Ask | None = None
    ) -> Self:
        """Declare an action. `run(ctx, call)` carries it out once it is approved; only a `Gate` needs it."""
        return self.register(evolve(Tool(capability, run, premise=premise, ask=ask), action=True))

    def register(self, tool: Tool, *, replace: bool = False) -> Self:
        marked = evolve(tool, action=True) if isinstance(tool, Tool) and not traits_of(tool).action else tool
        return super().register(marked, replace=replace)


class Dropped(NamedTuple):
    call: ToolCall
    reason: str


def simulate_turns(actions: Registry, state: Any, calls: Iterable[ToolCall]) -> tuple[list[ToolCall], list[Dropped]]:
    """Judge each call by itself. Returns those worth asking about, and the others with their reasons. Nothing runs."""
    surviving, dropped = [], []
    for call in calls:
        try:
            verified = verify_call(actions, call)
        except InvalidProgram as error:
            fault = "; ".join(error.problems)
            if call.name not in actions:
                fault = f'action "{call.name}" is not declared (the model invented an opcode); declared: '
                fault += ", ".join(actions.names())
            dropped.append(Dropped(call, f"malformed: holdgate: {fault}"))
        else:
            if actions.will_change(state, verified):
                surviving.append(verified)
            else:
                dropped.append(Dropped(verified, no_op(verified).reason))
    return surviving, dropped


def explain(surviving: Iterable[ToolCall], dropped: Iterable[Dropped]) -> str:
    """What `simulate_turns` found, a line for each call."""
    lines = [f"ASK    {call.name}" for call in surviving] + [f"DROP   {call.name} — {why}" for call, why in dropped]
    return "\n".join(map(visible, lines))
