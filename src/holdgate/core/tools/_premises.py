"""Premises: the declared shape of a call's effect, from which "would this change anything?" is derived."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext, Context
from holdgate.core._errors import WiringError, describe
from holdgate.core._json import is_empty, plain, to_text
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._result import Report
from holdgate.core.contracts._capability import Capability, not_an_argument, schema_of
from holdgate.core.contracts._schema import View

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def same(view: View, left: Any, right: Any) -> bool:
    return bool(_canonical(view, left) == _canonical(view, right))


def among(view: View, wanted: list[Any], present: list[Any]) -> list[bool]:
    """For each wanted value, whether it is present."""
    members = [_canonical(view, item) for item in present]
    return [_canonical(view, item) in members for item in wanted]


def _canonical(view: View, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: _canonical(view.child(key), item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(view.child(index), item) for index, item in enumerate(value)]
    types = set(view.types) - {"null"}
    # Python holds that True == 1, so booleans are wrapped.
    if isinstance(value, bool):
        return (value,)
    if types == {"boolean"} and str(value).lower() in _BOOLEANS:
        return (_BOOLEANS[str(value).lower()],)
    if isinstance(value, str) and {"date", "date-time"} & set(view.all("format")):
        return _moment(value)
    if ("number" in types or types == {"integer"}) and not (isinstance(value, str) and "string" in types):
        return _number(value)
    return str(value) if types == {"string"} and isinstance(value, int) else value


def _moment(text: str) -> Any:
    from datetime import UTC, datetime, time

    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return text
    # A bare date is its midnight in UTC. Any other time without an offset equals no time that has one.
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None and moment.time() == time() else moment


def _number(value: Any) -> Any:
    from decimal import Decimal, InvalidOperation

    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return value
    return number if number.is_finite() else value


Reader = Callable[[Any, ToolCall], Any]
_PYDANTIC_MASK = '"**********"'


class Premise:
    """The base of the seven premises."""

    _inputs: tuple[str, ...] = ()
    """The arguments that carry the effect."""
    _fillable = False
    """Whether an action may leave its input for the approver to fill in."""
    _reads = True
    _reader_takes: tuple[str, ...] = ("state", "call")
    _restores = False
    """Whether calling the tool again with the value read before takes a call back."""

    def __init__(self, current: Callable[..., Any] | None, *, keys: Iterable[str] = ()) -> None:
        if not callable(current):
            raise WiringError(f"{type(self).__name__} has no reader; pass current=lambda state, call: ...")
        self.current = current
        self.keys = _names(keys)

    async def _observe(self, effect: "Effect", ctx: CallContext) -> Any:
        """The present state of what the call is about. If it differs later, a proposal is stale and an undo refused."""
        return _exact(await ctx.pace.call(self.current, ctx.state, ctx.call))

    async def _read(self, effect: "Effect", ctx: CallContext) -> Reading:
        before = await self._observe(effect, ctx)
        changes, after = self._judge(effect, ctx.call, before)
        return Reading(changes or bool(effect.uncovered(ctx.call)), before, after)

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        """Whether the call changes `before`, and into what."""
        raise NotImplementedError

    def _restoring(self, call: ToolCall, before: Any) -> Mapping[str, Any] | None:
        """The inputs that put `before` back, if there are any."""
        return None


class _OneInput(Premise):
    def __init__(self, input: str, current: Reader | None = None, *, keys: Iterable[str] = ()) -> None:
        super().__init__(current, keys=keys)
        self.input = input
        self._inputs = (input,)


class ScalarSet(_OneInput):
    """Sets one value. It changes something when `input` differs from the current value, or is empty."""

    _fillable = _restores = True

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        value = call.args.get(self.input)
        return is_empty(value) or not same(effect.view(self.input), value, before), value

    def _restoring(self, call: ToolCall, before: Any) -> Mapping[str, Any] | None:
        return {self.input: before}


class FillsSlot(ScalarSet):
    """Asks for a value. It changes something while the slot is still empty, whatever the call carries."""

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        return is_empty(before), call.args.get(self.input)


class Membership(_OneInput):
    """Adds to a collection. It changes something when `input` is not among the current values."""

    _fillable = True

    async def _observe(self, effect: "Effect", ctx: CallContext) -> Any:
        """Those of the call's values that are members. Other members come and go without making it stale."""
        current = await ctx.pace.call(self.current, ctx.state, ctx.call)
        lone = isinstance(current, str | bytes) or not isinstance(current, Iterable)
        view, wanted = effect.view(self.input), ctx.call.arg_list(self.input)
        view = view.child(0) if isinstance(ctx.call.args.get(self.input), list) else view
        if isinstance(current, Mapping) and any(isinstance(value, dict) for value in wanted):
            lone = True
        found = among(view, wanted, _exact([current] if lone else list(current)))
        return [value for value, present in zip(wanted, found, strict=True) if present]

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        wanted = call.arg_list(self.input)
        return not wanted or len(before) < len(wanted), wanted


class Merge(_OneInput):
    """Merges a mapping into another. It changes something when `input` is not already contained in the current one."""

    _restores = True

    async def _observe(self, effect: "Effect", ctx: CallContext) -> Any:
        current = await super()._observe(effect, ctx) or {}
        if not isinstance(current, dict):
            raise TypeError(f"the reader returned {type(current).__name__}, not a mapping")
        return {key: current[key] for key in ctx.call.args.get(self.input) or () if key in current}

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        wanted = call.args.get(self.input) or {}
        return not same(effect.view(self.input), wanted, before), wanted

    def _restoring(self, call: ToolCall, before: Any) -> Mapping[str, Any] | None:
        # Merging cannot take a new key out again.
        return {self.input: before} if len(before) == len(call.args.get(self.input) or ()) else None


class Terminal(Premise):
    """Ends something. It changes something when the current status is none of `states`."""

    def __init__(self, states: Iterable[str], current: Reader | None = None, *, keys: Iterable[str] = ()) -> None:
        super().__init__(current, keys=keys)
        self.states = _names(states)
        if not self.states or any(is_empty(state) for state in self.states):
            raise WiringError('Terminal has no states, or a blank one; name those that end it, such as ["archived"]')

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        ended = {str(plain(state)).strip().casefold() for state in self.states}
        return before is None or str(before).strip().casefold() not in ended, plain(self.states[0])


class MultiField(Premise):
    """Sets several optional fields. It changes something when one given differs from `current(state, call, field)`."""

    _restores = True
    _reader_takes = ("state", "call", "field")

    def __init__(
        self,
        fields: Iterable[str],
        current: Callable[[Any, ToolCall, str], Any] | None = None,
        *,
        keys: Iterable[str] = (),
    ) -> None:
        super().__init__(current, keys=keys)
        self.fields = self._inputs = _names(fields)
        if not self.fields:
            raise WiringError("MultiField has no fields; name the arguments that it sets")

    async def _observe(self, effect: "Effect", ctx: CallContext) -> Any:
        args = ctx.call.args
        given = [name for name in self.fields if name in args and not (effect.action and is_empty(args[name]))]
        return {name: _exact(await ctx.pace.call(self.current, ctx.state, ctx.call, name)) for name in given}

    def _judge(self, effect: "Effect", call: ToolCall, before: Any) -> tuple[bool, Any]:
        wanted = {name: call.args[name] for name in before}
        return not all(same(effect.view(name), wanted[name], before[name]) for name in before), wanted

    def _restoring(self, call: ToolCall, before: Any) -> Mapping[str, Any] | None:
        return dict(before)


class AlwaysMints(Premise):
    """Creates something new, so it always changes something and needs no reader."""

    _reads = False
    keys = ()

    def __init__(self) -> None:
        pass

    async def _read(self, effect: "Effect", ctx: CallContext) -> Reading:
        return UNREAD


class Preparer(Premise):
    """The premise of a tool that must look before it acts, and so works out its whole effect in `prepare`.

    The gate then calls `keep` on what was prepared, in place of a handler, if the call may run; and `discard` in any
    case. `inputs` are the arguments that carry the effect.
    """

    keys = ()

    def __init__(self, inputs: Iterable[str] = ()) -> None:
        self._inputs = tuple(inputs)

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        raise NotImplementedError

    async def observe(self, ctx: CallContext) -> Any:
        """The present state of what the call is about, in the form of its reading's `before` and `after`."""
        raise NotImplementedError

    @staticmethod
    def undo(ctx: Context[Any], call: ToolCall) -> Report:
        """Mark a tool as undone by taking back its changes to files.

        Give this as the tool's `undo`; the runtime does the work.
        """
        return Report(error="not undone: it recorded no changes to files")

    @staticmethod
    def keep(ctx: Context[Any], call: ToolCall) -> Report:
        """The tool's handler."""
        if not isinstance(ctx, CallContext) or ctx.prepared is None:
            return Report(error=f"not run: {call.name} could not look at what it would change")
        return ctx.prepared.keep()

    async def _observe(self, effect: "Effect", ctx: CallContext) -> Any:
        # What this call left. Another look might take in a later writer's work, which an undo would then destroy.
        return await self.observe(ctx) if ctx.prepared is None else ctx.prepared.reading.after

    async def _read(self, effect: "Effect", ctx: CallContext) -> Reading:
        ctx.prepared = await self.prepare(ctx)
        return ctx.prepared.reading


class Effect:
    """A premise as one tool has it. The rest of holdgate reaches premises through this."""

    def __init__(self, premise: Premise, capability: Capability, *, action: bool) -> None:
        self.premise, self.capability, self.action = premise, capability, action
        self.reads, self.restores, self.reader_takes = premise._reads, premise._restores, premise._reader_takes
        self.fillable = premise._inputs[0] if premise._fillable else None
        """The input that an action may leave for the approver to fill in."""

    def faults(self) -> list[str]:
        named = [("premise input", name) for name in self.premise._inputs]
        named += [("premise key", name) for name in self.premise.keys]
        known = self.capability.arguments
        return [not_an_argument(self.capability, role, name) for role, name in named if name not in known]

    async def read(self, ctx: CallContext) -> Reading:
        """Whether a call would change anything. In doubt it would: a needless question can be declined."""
        try:
            return await self.premise._read(self, ctx)
        except Exception as error:
            return UNREAD._replace(note=f"the present state could not be read ({describe(error)})")

    async def observe(self, ctx: CallContext) -> Any:
        return await self.premise._observe(self, ctx)

    def restoring(self, call: ToolCall, before: Any) -> Mapping[str, Any] | None:
        return self.premise._restoring(call, before)

    def target(self, call: ToolCall) -> dict[str, Any]:
        """The arguments that say which object the call is about."""
        naming = {*schema_of(self.capability).required, *self.premise.keys} - {*self.premise._inputs}
        return {name: value for name, value in call.args.items() if name in naming}

    def uncovered(self, call: ToolCall) -> list[str]:
        """The given arguments that neither carry the effect nor say which object is meant."""
        covered = {*self.premise._inputs, *self.target(call)}
        further = (name for name in call.args if name not in covered)
        # A null may clear something, unless it is the default.
        return [name for name in further if call.args[name] is not None or not _defaults_to_null(self.view(name))]

    def view(self, name: str) -> View:
        return schema_of(self.capability).view.child(name)


def _defaults_to_null(view: View) -> bool:
    return any(node.get("default", node) is None for node in view.nodes)


def _exact(value: Any) -> Any:
    """A reading as JSON. It may be compared and written back, so a stand-in for the value will not do."""
    lost: list[str] = []
    exact = plain(value, lost)
    if lost or _PYDANTIC_MASK in to_text(exact):
        raise TypeError(f"the reader returned {lost[0] if lost else 'a secret'}; return a value that JSON can hold")
    return exact


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
