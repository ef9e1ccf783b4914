"""Conditions on a tool's arguments: `to:*@example.com`, `amount>100`."""

import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from holdgate.policy._rules._wildcard import matches, split_stars

_CONDITION = r"(?s)\s*([A-Za-z_][\w.-]*)\s*(:|[<>!=]=|[<>=])\s*(.*)"
_NEXT_CONDITION = r",(?=\s*[A-Za-z_][\w.-]*\s*(?:[:<>=]|!=))"
_COMPARE = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "=": operator.eq, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class Condition(NamedTuple):
    argument: str
    sign: str
    pieces: tuple[str, ...] = ()
    folded: tuple[str, ...] = ()
    number: float = 0

    def holds(self, args: Mapping[str, Any], strict: bool) -> bool:
        """Whether the arguments meet the condition.

        An allow rule is `strict`: every item must surely fit. For other rules, one that may fit is enough.
        """
        value = args.get(self.argument)
        if type(value) is int and self.sign != ":":
            return bool(_COMPARE[self.sign](value, self.number))
        if type(value) is str:
            return self._fits(value, strict)
        values = _values(args, self.argument)
        if strict:
            return bool(values) and all(self._fits(value, strict) for value in values)
        return any(self._fits(value, strict) for value in values if value is not None)

    def _fits(self, value: object, strict: bool) -> bool:
        if self.sign != ":":
            number = as_number(value)
            return not strict if number is None else bool(_COMPARE[self.sign](number, self.number))
        text = as_text(value)
        if text is None:
            return not strict and self.pieces == ("", "")
        if strict:
            return matches(self.pieces, text)
        return matches(self.folded, text.strip().casefold())


def parse_conditions(text: str) -> tuple[Condition, ...]:
    """The conditions that `text` lists, or none if it is something else. Raises ValueError on a bad one."""
    conditions = []
    for piece in re.split(_NEXT_CONDITION, text):
        found = re.fullmatch(_CONDITION, piece)
        if found is None:
            return ()
        argument, sign, value = found[1], found[2], found[3].rstrip()
        if sign == ":" and value:
            conditions.append(Condition(argument, sign, split_stars(value), split_stars(value.casefold())))
        elif sign == ":":
            raise ValueError(f"no value follows '{argument}:'; write {argument}:* for any value")
        elif (number := as_number(value)) is not None:
            conditions.append(Condition(argument, sign, number=number))
        else:
            raise ValueError(f"{sign} needs a number after it; to compare text, write {argument}:text")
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
