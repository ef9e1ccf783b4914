"""One request to use a tool."""

from collections.abc import Mapping
from typing import Any

from holdgate.core._json import EMPTY, freeze, thaw, to_text


class ToolCall:
    """One request to use a tool. It is immutable, down to its nested arguments.

    Making one never fails: `args` may be anything that a model sent, such as JSON text. After verification it is
    always a mapping.
    """

    __slots__ = ("_args", "_id", "_name")
    __match_args__ = ("name", "args", "id")

    def __init__(self, name: str, args: Mapping[str, Any] | str | None = EMPTY, id: str | None = None) -> None:
        self._name = name
        self._id = id
        self._args: Any
        try:
            self._args = EMPTY if args is None else freeze(args)
        except RecursionError:
            self._args = args  # Verification refuses it, with the reason.

    @property
    def name(self) -> str:
        return self._name

    @property
    def args(self) -> Mapping[str, Any]:
        args: Mapping[str, Any] = self._args
        return args

    @property
    def id(self) -> str | None:
        return self._id

    def arg_str(self, name: str) -> str:
        """The argument as text, or `""` if it is absent."""
        value = self._get(name)
        return "" if value is None else value if isinstance(value, str) else to_text(value)

    def arg_int(self, name: str) -> int | None:
        """The argument as an integer, or None if it is absent or no whole number."""
        return whole_number(self._get(name))

    def arg_list(self, name: str) -> list[Any]:
        """The argument's items. A single value gives one item, and an absent one none."""
        value = self._get(name)
        items: list[Any] = thaw(value) if isinstance(value, list) else [] if value in (None, "") else [thaw(value)]
        return items

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "args": thaw(self.args), "id": self.id}

    def _get(self, name: str) -> Any:
        return self.args.get(name) if isinstance(self.args, dict) else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ToolCall):
            return NotImplemented
        return (self.name, self.args, self.id) == (other.name, other.args, other.id)

    def __hash__(self) -> int:
        return hash((self.name, self.id))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ToolCall, (self.name, self.args, self.id)

    def __repr__(self) -> str:
        return f"ToolCall({self.name!r}, {self.args!r}" + (")" if self.id is None else f", id={self.id!r})")


def whole_number(value: object) -> int | None:
    """The integer that a number or its text stands for exactly. A boolean is no number, and "007" is a code."""
    if type(value) is int:
        return value
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) <= 2**53 else None
    if isinstance(value, str) and len(value) <= 300:
        digits, point, zeros = value.strip().partition(".")
        magnitude = digits.removeprefix("-")
        whole = not point or set(zeros) == {"0"}
        if whole and magnitude.isascii() and magnitude.isdigit() and magnitude == str(int(magnitude)):
            return int(digits)
    return None
