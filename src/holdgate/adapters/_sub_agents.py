"""Tracking the gated call whose tool runs an agent. That agent is its sub-agent, in whichever framework."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from holdgate.core._context import Context

_parent: ContextVar[Context[Any] | None] = ContextVar("parent", default=None)


def parent_call() -> Context[Any] | None:
    """The gated call inside whose tool this code runs, if any."""
    return _parent.get()


@contextmanager
def as_parent(ctx: Context[Any]) -> Iterator[None]:
    token = _parent.set(ctx)
    try:
        yield
    finally:
        _parent.reset(token)
