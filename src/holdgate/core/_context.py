"""What a handler is told about its call."""

import os
from typing import Any, Generic, TypeVar

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision
from holdgate.core._pace import BLOCKING, Pace

State = TypeVar("State")


class Context(Generic[State]):
    """A handler's view of one call. A function receives it through a parameter annotated `Context[YourState]`."""

    state: State
    call: ToolCall
    idempotency_key: str
    """Pass this to a backend that can drop repeats. It is the same for every attempt at one proposal."""
    thread: str | None = None
    before: Any = None
    """In an undo: what the tool's premise read before the call ran."""
    output: Any = None
    """In an undo: what the call returned."""

    _checked: Any = None
    _decision: Decision | None = None
    _approved: bool = False
    _pace: Pace = BLOCKING
    _session: Any = None
    _kept: bytes | None = None
    _cwd: str | None = None

    def __init__(self, state: State, call: ToolCall, idempotency_key: str = "") -> None:
        self.state = state
        self.call = call
        self.idempotency_key = idempotency_key
        self._emitted: tuple[Any, ...] = ()

    @property
    def cwd(self) -> str:
        """The call's working folder."""
        return self._cwd or os.getcwd()

    def emit(self, side_effect: Any) -> None:
        """Leave something for the application, not the model: `gate.pop_side_effect(call.id)` fetches it."""
        self._emitted += (side_effect,)
