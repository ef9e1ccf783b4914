"""A capability with its behaviour."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._decide import Kind, Scope, Subject
from holdgate.core._errors import WiringError
from holdgate.core._sync_async import is_async
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Capability, schema_of
from holdgate.core.contracts._schema import Schema
from holdgate.core.tools._premises import Effect, Premise

Handler = Callable[[Context[Any], ToolCall], Any]
Ask = Callable[..., str | Awaitable[str]] | str


class Traits(NamedTuple):
    """What holdgate's own packages know of a tool, beyond what its author declares."""

    action: bool = False
    kind: Kind | None = None
    rule_name: str | None = None
    """What rules call it besides its name, such as `mcp__server__tool`."""
    answer: tuple[str, Mapping[str, Any]] | None = None
    """The name and schema of an argument that the model cannot give and the approver must."""
    uses_thread: bool = False
    """It uses the thread's memory, so it runs only behind a `Gate`."""
    is_async: bool = False
    """Its handler does not block, so an async caller needs no worker thread for it."""
    derives_undo: bool = True
    """Its handler can be called again, outside its run, to put a value back."""
    rehearses: Callable[[Scope], bool] | None = None
    """Whether this shell tool can rehearse a command there. It must then rehearse every provisional call."""
    uploads: Callable[[Mapping[str, Any]], Iterable[str]] | None = None
    """The paths of the files that a call would send away."""


class Tool:
    """A capability with its behaviour. `ToolSet` and `ActionSet` make these for you.

    Args:
        handler: `(ctx, call)`, sync or async. What it returns is the call's output.
        premise: The shape of the effect, which lets holdgate drop a no-op, notice stale approvals and derive an undo.
        ask: The question for the approver, or a function of `(call)` or `(ctx, call)`, sync or async, that words it.
        undo: `(ctx, call)`, which takes the call back; `ctx.before` and `ctx.output` say what happened.
        check: Runs during verification, after the schema, and refuses a call by raising `ValueError`.
        tier_for: Works out the tier of one call, in place of the declared tier.
        hold: Why every call must wait for a person, whatever its tier and the rules say.
    """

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
        self._traits = Traits(is_async=handler is not None and is_async(handler))
        self._schemas: dict[str, Schema] = {}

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

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.tier.value})>"


def traits_of(tool: Tool) -> Traits:
    return tool._traits


def evolve(tool: Tool, **changes: Any) -> Tool:
    """A copy with some of its attributes or traits changed."""
    other, traits = copy.copy(tool), {name: changes.pop(name) for name in Traits._fields if name in changes}
    if unknown := changes.keys() - vars(tool).keys():
        raise WiringError(f"a Tool has no attribute {min(unknown)!r}")
    if "handler" in changes:
        traits = {"is_async": is_async(changes["handler"]), **traits}
    vars(other).update(changes)
    other.name, other._traits, other._schemas = other.capability.name, tool._traits._replace(**traits), {}
    return other


def subject_of(tool: Tool, *aliases: str) -> Subject:
    """How rules see a tool."""
    name, tier_for, traits = tool.name, tool.tier_for, tool._traits
    by_args = None if tier_for is None else lambda args: tier_for(ToolCall(name, args))
    hold = tool.hold or ("an action always waits for a person" if traits.action else "")
    names = (name, *aliases, *filter(None, [traits.rule_name]))

    def with_defaults(args: Mapping[str, Any]) -> Any:
        return schema_of(tool.capability).view.with_defaults(args)

    def fields_at(place: Iterable[str | int]) -> list[str]:
        view = schema_of(tool.capability).view
        for key in place:
            view = view.child(key)
        return view.properties

    subject = Subject(
        names,
        tool.tier,
        traits.kind,
        hold,
        by_args,
        traits.rehearses,
        traits.uploads,
        with_defaults,
        fields_at=fields_at,
    )
    # To turn rehearsal on is to consent that what can be undone runs unasked.
    return subject._replace(consented=True, checkpoints=True) if traits.rehearses else subject


def effect_of(tool: Tool) -> Effect | None:
    return None if tool.premise is None else Effect(tool.premise, tool.capability, action=tool._traits.action)


def can_undo(tool: Tool, tier: Tier) -> bool:
    """Whether calls of this kind can be taken back. No undo is derived for an irreversible one."""
    if tier is Tier.READ_ONLY or tool.undo is not None:
        return tier is not Tier.READ_ONLY
    effect = effect_of(tool)
    return effect is not None and effect.restores and tool._traits.derives_undo and tier is not Tier.IRREVERSIBLE


def could_undo(earlier: Iterable[tuple[Tool | None, ToolCall]], tool: Tool, call: ToolCall) -> bool:
    """Whether an earlier call that is still held could make this no-op necessary again.

    Only a premise says what a call affects. So an earlier call is harmless only if it creates something new, or is
    about another object.
    """
    target = ours.target(call) if (ours := effect_of(tool)) else {}
    for other, held in earlier:
        if other is None or (effect := effect_of(other)) is None:
            return True
        if effect.reads and may_be_one_object(effect.target(held), target):
            return True
    return False


def may_be_one_object(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two calls' targets agree in every argument that they share."""
    return all(first[name] == second[name] for name in first.keys() & second.keys())


def argument_to_fill(tool: Tool) -> str | None:
    """The argument that may be empty when the call is proposed, and not when it is approved."""
    if tool._traits.answer is not None:
        return tool._traits.answer[0]
    return effect.fillable if tool._traits.action and (effect := effect_of(tool)) else None


def asked_schema(tool: Tool) -> Schema:
    """The contract that a model's call must meet."""
    if (schema := tool._schemas.get("asked")) is None:
        schema, fill = schema_of(tool.capability), argument_to_fill(tool)
        if fill in schema.root.required:
            schema = Schema({**schema.document, "required": [name for name in schema.root.required if name != fill]})
        tool._schemas["asked"] = schema
    return schema


def approved_schema(tool: Tool) -> Schema:
    """The contract that an approved call must meet."""
    if (schema := tool._schemas.get("approved")) is None:
        schema = schema_of(tool.capability)
        if (answer := tool._traits.answer) is not None:
            schema = Schema({**schema.document, "properties": {**schema.root.get("properties"), **dict([answer])}})
        tool._schemas["approved"] = schema
    return schema


def wiring_faults(tool: Tool) -> list[str]:
    """Every mistake in how a tool is wired."""
    faults, name, action = [], tool.name, tool._traits.action
    if tool.premise is not None and not isinstance(tool.premise, Premise):
        return [f"{name}: {tool.premise!r} is not a premise; use ScalarSet(...), AlwaysMints() or their kin"]
    if action and tool.premise is None:
        faults.append(f"{name}: an action needs a premise; use AlwaysMints() if it always changes something")
    if tool.handler is None and not action:
        faults.append(f"{name}: the handler is missing; give a function of (ctx, call)")
    if tool.undo is not None and tool.tier is Tier.IRREVERSIBLE and tool.tier_for is None:
        faults.append(f"{name}: an irreversible tool cannot have an undo; remove it, or lower the tier")
    roles: list[tuple[str, Any, tuple[str, ...]]] = [
        ("handler", tool.handler, ("ctx", "call")),
        ("undo", tool.undo, ("ctx", "call")),
        ("ask", None if isinstance(tool.ask, str) or takes(tool.ask, 2) else tool.ask, ("call",)),
        ("check", tool.check, ("call",)),
        ("tier_for", tool.tier_for, ("call",)),
    ]
    if effect := effect_of(tool):
        faults += effect.faults()
        roles.append(("reader", getattr(tool.premise, "current", None), effect.reader_takes))
    for role, function, parameters in roles:
        if function is not None and not takes(function, len(parameters)):
            faults.append(f"{name}: the {role} cannot be called; make it a function of ({', '.join(parameters)})")
    return faults


def takes(function: Any, count: int) -> bool:
    """Whether a function can be called with so many arguments."""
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
