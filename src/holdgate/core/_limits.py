"""How large a program may be, and the scan that checks that its arguments are JSON and within those limits."""

from math import isfinite
from typing import Any, NamedTuple

from holdgate.core._errors import WiringError
from holdgate.core._json import DEEPEST
from holdgate.core._text import quote


class Limits(NamedTuple):
    """The most calls, bytes of arguments and levels of nesting that one program may have."""

    calls: int = 1000
    bytes: int = 16 * 1024 * 1024
    depth: int = 64

    def check(self) -> None:
        if any(type(limit) is not int or limit < 1 for limit in self) or self.depth > DEEPEST:
            raise WiringError(f"{self} cannot be kept; use whole numbers from 1, and a depth of at most {DEEPEST}")


DEFAULT_LIMITS = Limits()

# The steps that one program's faults may take to find and word: about half a second's work.
_EFFORT = 20_000


class UnfitError(ValueError):
    """A value is not JSON, or is past a limit."""


class Scan:
    """A pass over the arguments of one program. It stops as soon as a limit is passed."""

    __slots__ = ("effort", "limits", "size", "whole_floats")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.size = 0
        self.whole_floats = False
        self.effort = _EFFORT

    def afford(self, steps: int) -> bool:
        """Spend effort on explaining a fault. False once it is all spent, and feedback must be cut short."""
        self.effort -= steps
        return self.effort >= 0

    def add(self, value: Any, depth: int = 1) -> None:
        """Count a dict or list, or raise `UnfitError`."""
        if depth > self.limits.depth:
            raise UnfitError(f"the arguments are nested past the limit of {self.limits.depth} levels; flatten them")
        size = 2 * len(value)
        if isinstance(value, dict):
            try:
                keys = "".join(value)
            except TypeError:
                raise UnfitError("an object has a key that is not a string; quote it") from None
            size += len(keys) if keys.isascii() else _encoded_size(keys)
            value = value.values()
        for item in value if size <= self.limits.bytes else ():
            kind = type(item)
            if kind is str:
                size += len(item) if item.isascii() else _encoded_size(item)
            elif kind is int and -(2**63) <= item < 2**63:
                size += 4
            elif kind is not bool and item is not None:
                size += self._add_other(item, depth)
        self.size += size
        if self.size > self.limits.bytes:
            raise self.too_large()

    def too_large(self) -> UnfitError:
        return UnfitError(f"the program's arguments are past the limit of {self.limits.bytes:,} bytes; send less")

    def _add_other(self, item: Any, depth: int) -> int:
        if isinstance(item, dict | list):
            self.add(item, depth + 1)
            return 0
        if isinstance(item, str):
            return _encoded_size(item)
        if isinstance(item, int):
            if item.bit_length() > 1000:
                raise UnfitError("a number has over 300 digits; send it as a string")
            return item.bit_length() // 3
        if not isinstance(item, float):
            raise UnfitError(f"a value of type {quote(type(item).__name__)} is not JSON; send text or a number")
        if not isfinite(item):
            raise UnfitError(f"{str(item).replace('nan', 'NaN').replace('inf', 'Infinity')} is not a JSON number")
        self.whole_floats |= item.is_integer()
        return 4


def _encoded_size(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise UnfitError("a string holds half of a surrogate pair; send whole characters") from None
