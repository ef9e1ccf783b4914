"""Conditions on a tool's arguments: `to:*@example.com`, `amount>100`."""

import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from holdgate.policy._rules._wildcard import fits

_CONDITION = r"(?s)\s*([A-Za-z_][\w.-]*)\s*(:|[<>!=]=|[<>=])\s*(.*)"
_NEXT_CONDITION = r",(?=\s*[A-Za-z_][\w.-]*\s*(?:[:<>=]|!=))"
_COMPARE = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "=": operator.eq, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class Condition(NamedTuple):
    argument: str
    sign: str
    wanted: str | float
    """A pattern for text after `:`, and a number after any other sign."""

    def holds(self, args: Mapping[str, Any], strict: bool) -> bool:
        """Whether the arguments meet the condition.

        An allow rule is `strict`: every item must surely fit. For other rules, one that may fit is enough.
        """
        values = _values(args, self.argument)
        if strict:
            return bool(values) and all(self._fits(value, strict) for value in values)
        return any(self._fits(value, strict) for value in values if value is not None)

    def _fits(self, value: object, strict: bool) -> bool:
        if not isinstance(self.wanted, str):
            number = as_number(value)
            return not strict if number is None else bool(_COMPARE[self.sign](number, self.wanted))
        text = as_text(value)
        if text is None:
            return not strict and self.wanted == "*"
        return fits(self.wanted, text) if strict else fits(self.wanted.casefold(), text.strip().casefold())


def parse_conditions(text: str) -> tuple[Condition, ...]:
    """The conditions that `text` lists, or none if it is something else. Raises ValueError on a bad one."""
    conditions = []
    for piece in re.split(_NEXT_CONDITION, text):
        found = re.fullmatch(_CONDITION, piece)
        if found is None:
            return ()
        argument, sign, value = found[1], found[2], found[3].rstrip()
        if sign == ":" and not value:
            raise ValueError(f"no value follows '{argument}:'; write {argument}:* for any value")
        if (wanted := value if sign == ":" else as_number(value)) is None:
            raise ValueError(f"{sign} needs a number after it; to compare text, write {argument}:text")
        conditions.append(Condition(argument, sign, wanted))
    return tuple(conditions)


def as_number(value: object) -> float | None:
    """A finite number, also from text, as APIs often take amounts."""
    if isinstance(value, str):
        try:
            value = int(value) if value.lstrip("+-").isdigit() else float(value)
        except ValueError:
            return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if value - value == 0 else None


def as_text(value: object) -> str | None:
    """A scalar as a rule spells it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, str | int | float) else None


def _values(args: Mapping[str, Any], argument: str) -> list[object]:
    """What a dotted name leads to. A list stands for its items, and None for a value that is missing."""
    values: list[object] = [args]
    for key in [argument] if argument in args else argument.split("."):
        found = [value.get(key) if isinstance(value, Mapping) else None for value in values]
        values = [item for value in found for item in (value if isinstance(value, list | tuple) else [value])]
    return values
