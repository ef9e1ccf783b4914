"""What a handler is told about its call."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision
from holdgate.core._errors import ToolError
from holdgate.core._prepared import PreparedCall, Reading
from holdgate.core._result import Status
from holdgate.core._sync_async import BLOCKING, Pace

if TYPE_CHECKING:
    from datetime import timedelta

State = TypeVar("State")


class EarlierCall(ToolCall):
    """A call in `Context.history`. In a guard, the program's own earlier calls are among them, as if applied."""

    status: Status = Status.APPLIED
    output: Any = None
    thread: str | None = None
    principal: str | None = None


class Context(Generic[State]):
    """A handler's view of one call. A function receives it through a parameter annotated `Context[YourState]`."""

    state: State
    call: ToolCall
    idempotency_key: str
    """Pass this to a backend that can drop repeats. It is the same for every attempt at one proposal."""
    thread: str | None = None
    principal: str | None = None
    """The person or tenant for whom the agent acts."""
    before: Any = None
    """In an undo: what the tool's premise read before the call ran."""
    output: Any = None
    """In an undo: what the call returned."""

    def __init__(self, state: State, call: ToolCall, idempotency_key: str = "") -> None:
        self.state = state
        self.call = call
        self.idempotency_key = idempotency_key
        self._emitted: tuple[Any, ...] = ()

    @property
    def cwd(self) -> str:
        """The call's working folder."""
        return os.getcwd()

    def history(
        self,
        tool: str | Iterable[str] | None = None,
        since: "float | timedelta | str | None" = None,
        key: str | None = None,
    ) -> list[EarlierCall]:
        """This gate's earlier calls that took effect or may have, oldest first. It reads the ledger, and so blocks.

        Args:
            tool: One rule or a list, as a guard takes them. Reads are there only if the gate records them.
            since: How far back to look.
            key: Only those that share this call's `"thread"`, `"principal"` or `"args.NAME"`.
        """
        raise ToolError("there is no history without a Gate")

    def emit(self, side_effect: Any) -> None:
        """Leave something for the application, not the model: `gate.pop_side_effect(call.id)` fetches it."""
        self._emitted += (side_effect,)


class CallContext(Context[Any]):
    """A context, with what holdgate's own steps and tools know of the call."""

    decision: Decision | None = None
    converted: Any = None
    """What the tool's own check made of the arguments."""
    prepared: PreparedCall | None = None
    pace: Pace = BLOCKING
    folder: str | None = None
    approved: bool = False
    reviewed: bool = False
    """An approver was shown the state of the very object that the call is about."""
    shown: Reading | None = None
    """For an approved call that was not edited: the reading that its approver saw."""

    @property
    def cwd(self) -> str:
        return self.folder or os.getcwd()

    @property
    def emitted(self) -> tuple[Any, ...]:
        return self._emitted
