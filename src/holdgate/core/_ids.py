"""Making and recognising the ids of runs, records and calls."""

import os
from collections.abc import Callable
from itertools import count

from holdgate.core._call import ToolCall

_calls = count(1)
_prefix = ""


def new_id() -> str:
    """The id of a run or a record. People type its first few digits."""
    return os.urandom(8).hex()


def is_id(text: object) -> bool:
    return isinstance(text, str) and len(text) == 16 and not text.strip("0123456789abcdef")


def new_call_id() -> str:
    """An id for a call that came without one. It counts, since that is cheaper than asking for random bytes."""
    return f"{_prefix}{next(_calls)}"


def with_id(call: ToolCall) -> ToolCall:
    return ToolCall(call.name, call.args, new_call_id()) if call.id in (None, "") else call


def numbered(name: str, is_taken: Callable[[str], bool]) -> str:
    """The name, or else the first of `name_2`, `name_3` and so on that is not taken."""
    free, number = name, 1
    while is_taken(free):
        free = f"{name}_{(number := number + 1)}"
    return free


def is_generated(call_id: object) -> bool:
    return isinstance(call_id, str) and call_id.startswith(_prefix)


def _renew_prefix() -> None:
    global _prefix
    _prefix = f"call_{os.urandom(6).hex()}_"


_renew_prefix()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_prefix)
