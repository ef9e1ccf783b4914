"""A capability with its behaviour."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._capability import Capability
from holdgate.core._context import Context
from holdgate.core._decide import Kind, Subject
from holdgate.core._errors import WiringError
from holdgate.core._json import to_text
from holdgate.core._pace import is_async
from holdgate.core._premises import Premise
from holdgate.core._schema import Schema
from holdgate.core._secrets import find_secrets, masked
from holdgate.core._text import shorten
from holdgate.core._tiers import Tier

Handler = Callable[[Context[Any], ToolCall], Any]
Ask = Callable[[ToolCall], str] | str


class Tool:
    """A capability with its behaviour. `ToolSet` and `ActionSet` make these for you.

    Args:
        handler: `(ctx, call)`, sync or async. What it returns is the call's output.
        premise: The shape of the effect, which lets holdgate drop a no-op, notice stale approvals and derive an undo.
        ask: The question for the approver, or a function of the call that words it.
        undo: `(ctx, call)`, which takes the call back; `ctx.before` and `ctx.output` say what happened.
        check: Runs during verification, after the schema, and refuses a call by raising `ValueError`.
        tier_for: Works out the tier of one call, in place of the declared tier.
        hold: Why every call must wait for a person, whatever its tier and the rules say.
    """

    # Set by holdgate's own packages, through `_evolve`.
    _action = False
    _kind: Kind | None = None
    _rule_name: str | None = None
    """What rules call it besides its name, such as `mcp__server__tool`."""
    _answer: tuple[str, Mapping[str, Any]] | None = None
    """The name and schema of an argument that the model cannot give and the approver must."""
    _sessional = False
    """It uses the thread's memory, so it runs only behind a `Gate`."""

    _takes_context = True

    def __init__(
        self,
        capability: Capability,
        handler: Handler | None = None,
        *,
        premise: Premise | None = None,
        ask: Ask | None = None,
        undo: Handler | None = None,
        check: Callable[[ToolCall], Any] | None = None,
        tier_for: Callable[[ToolCall], Tier] | None = None,
        hold: str = "",
    ) -> None:
        if not isinstance(capability, Capability):
            raise WiringError(f"{capability!r} is not a Capability; wrap the name, description and tier in one")
        self.capability = capability
        self.name = capability.name
        self.handler = handler
        self.premise = premise
        self.ask = ask
        self.undo = undo
        self.check = check
        self.tier_for = tier_for
        self.hold = hold
        self._is_async = handler is not None and is_async(handler)

    @property
    def description(self) -> str:
        return self.capability.description

    @property
    def tier(self) -> Tier:
        return self.capability.tier

    @property
    def schema(self) -> dict[str, Any]:
        return self.capability.schema

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.capability.arguments

    def _evolve(self, **changes: Any) -> "Tool":
        """A copy with some attributes changed."""
        if unknown := [name for name in changes if not hasattr(self, name)]:
            raise WiringError(f"a Tool has no attribute {unknown[0]!r}")
        other = copy.copy(self)
        for cached in ("_asked", "_approved"):
            vars(other).pop(cached, None)
        vars(other).update(changes)
        other.name = other.capability.name
        if "handler" in changes:
            other._is_async, other._takes_context = changes.get("_is_async", is_async(other.handler)), True
        return other

    def _subject(self, *aliases: str) -> Subject:
        """How rules see this tool."""
        names = (self.name, *aliases, *filter(None, [self._rule_name]))
        name, tier_for = self.name, self.tier_for
        by_args = None if tier_for is None else lambda args: tier_for(ToolCall(name, args))
        hold = self.hold or ("an action always waits for a person" if self._action else "")
        return Subject(names, self.tier, self._kind, hold, by_args)

    @property
    def _fill(self) -> str | None:
        """The argument that may be empty when the call is proposed, and not when it is approved."""
        if self._answer is not None:
            return self._answer[0]
        return self.premise._inputs[0] if self._action and self.premise and self.premise._fillable else None

    @cached_property
    def _asked(self) -> Schema:
        """The contract that a model's call must meet."""
        contract = self.capability._contract
        if self._fill not in contract.root.required:
            return contract
        return Schema(
            {**contract.document, "required": [name for name in contract.root.required if name != self._fill]}
        )

    @cached_property
    def _approved(self) -> Schema:
        """The contract that an approved call must meet."""
        contract = self.capability._contract
        if self._answer is None:
            return contract
        return Schema({**contract.document, "properties": {**contract.root.get("properties"), **dict([self._answer])}})

    def _question(self, call: ToolCall) -> str:
        """What the approver is asked. Wording that fails gives way to the generated kind, so no ask is lost."""
        try:
            worded = self.ask(call) if callable(self.ask) else self.ask
        except Exception:
            worded = None
        if isinstance(worded, str) and worded.strip():
            return worded
        shown = masked(call.args, find_secrets(self._approved, call.args))
        details = ", ".join(f"{name}: {shorten(to_text(value), 60)}" for name, value in shown.items())
        summary = shorten(self.description.strip().splitlines()[0].split(". ")[0].rstrip(".?"), 120)
        return f"{summary} ({shorten(details, 240)})?" if details else f"{summary}?"

    def _faults(self) -> list[str]:
        """Every mistake in how this tool is wired."""
        faults = []
        if self.premise is not None and not isinstance(self.premise, Premise):
            return [f"{self.name}: {self.premise!r} is not a premise; use ScalarSet(...), AlwaysMints() or their kin"]
        if self._action and self.premise is None:
            faults.append(f"{self.name}: an action needs a premise; use AlwaysMints() if it always changes something")
        if self.handler is None and not self._action:
            faults.append(f"{self.name}: the handler is missing; give a function of (ctx, call)")
        if self.undo is not None and self.tier is Tier.IRREVERSIBLE and self.tier_for is None:
            faults.append(f"{self.name}: an irreversible tool cannot have an undo; remove it, or lower the tier")
        roles: list[tuple[str, Any, tuple[str, ...]]] = [
            ("handler", self.handler, ("ctx", "call")),
            ("undo", self.undo, ("ctx", "call")),
            ("ask", None if isinstance(self.ask, str) else self.ask, ("call",)),
            ("check", self.check, ("call",)),
            ("tier_for", self.tier_for, ("call",)),
        ]
        if self.premise is not None:
            faults += self.premise._faults(self.capability)
            roles.append(("reader", getattr(self.premise, "current", None), self.premise._reader_takes))
        for role, function, takes in roles:
            if function is not None and not _takes(function, len(takes)):
                faults.append(f"{self.name}: the {role} cannot be called; make it a function of ({', '.join(takes)})")
        return faults

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.tier.value})>"


def _takes(function: Any, count: int) -> bool:
    if getattr(getattr(function, "__code__", None), "co_argcount", 0) - hasattr(function, "__self__") == count:
        return True
    from inspect import signature

    try:
        signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-in callables do not tell.
        pass
    return True
