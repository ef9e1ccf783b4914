"""What a guard is shown of one call."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._decide import Scope, Subject
from holdgate.core._json import plain
from holdgate.core._sync_async import Pace
from holdgate.core._text import visible
from holdgate.guards._matching import Matcher

if TYPE_CHECKING:
    from holdgate.ledger._ledger import Ledger

NOT_RUN: Any = object()


class Setting(NamedTuple):
    """Where, and for whom, calls are guarded."""

    gate: str
    thread: str | None
    """A sub-agent has its parent's."""
    principal: str | None
    pace: Pace
    scope: Callable[[], Scope]
    ledger: Callable[[], "Ledger"]
    """Opening it blocks."""
    context: Callable[[ToolCall, Sequence[ToolCall]], Awaitable[Context[Any]]] | None = None
    """Makes the context for a guard's own function, given the call and the program's earlier ones."""
    former_gates: Callable[[], Sequence[str]] = tuple
    """The gate's earlier names, under which guards have counted too. It blocks."""
    principal_is_owner: bool = False
    """The principal could change the guards, and so may lift their holds."""

    def gates(self) -> list[str]:
        """The gate's present name, and then those. It blocks."""
        return [self.gate, *self.former_gates()]

    @property
    def recorded_principal(self) -> str | None:
        return self.principal and visible(self.principal)


class MissingInput(Exception):
    """A guard cannot judge without something, and so denies. The model may be told the message."""


class GuardedCall(NamedTuple):
    setting: Setting
    subject: Subject
    call: ToolCall
    assumed: Mapping[str, Fraction] = {}
    """What the program's earlier calls, which have not run yet, would add to each counter."""
    earlier: Sequence[ToolCall] = ()
    """Those calls."""
    output: Any = NOT_RUN

    def matches(self, matcher: Matcher) -> bool:
        return matcher.matches(self.subject, self.call.args, self.setting.scope())

    @property
    def filled_args(self) -> Mapping[str, Any]:
        """The arguments, with the declared defaults of those that the call leaves out."""
        fill = self.subject.with_defaults
        return fill(self.call.args) if fill else self.call.args

    def thread(self) -> str:
        if self.setting.thread is None:
            raise _missing("thread")
        return self.setting.thread

    def principal(self) -> str:
        if self.setting.principal is None:
            raise _missing("principal")
        return self.setting.principal

    async def ask(self, function: Callable[..., Any]) -> Any:
        """Call a function of `(ctx, call)`, sync or async."""
        make = self.setting.context
        return await self.setting.pace.call(function, make and await make(self.call, self.earlier), self.call)


def argument(args: Any, path: str, *, lenient: bool = False) -> Any:
    """An argument, or with dots a field within one. None if it is absent. A path that meets a list gives a list.

    If `lenient`, a plain value that stands in place of an object counts as that object's field.
    """
    if isinstance(args, list):
        return [argument(item, path, lenient=lenient) for item in args]
    if not isinstance(args, Mapping):
        return args if lenient else None
    name, dot, rest = path.partition(".")
    return argument(args[name], rest, lenient=lenient) if dot and name in args else args.get(path)


def items_of(value: Any) -> Iterator[Any]:
    """The items of a list, and of the lists in it. Any other value is its own only item."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from items_of(item)
    else:
        yield value


def comparable(value: Any) -> str:
    """A value in the form in which guards compare it: 7, 7.0 and "7" are the same."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(plain(value), sort_keys=True)


def as_key(value: Any) -> str:
    """A value that names an object. A tool that takes a UUID gets the same one, however it is spelled."""
    text = comparable(value)
    with suppress(ValueError):
        return str(UUID(text))
    return text


def _missing(key: str) -> MissingInput:
    return MissingInput(
        f"the application ran the call without {key}= or --{key}, which this guard needs; tell the user"
    )
