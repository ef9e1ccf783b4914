"""Lengths of time, as guards take them and word them."""

import math
import re
from datetime import timedelta

from holdgate.core._errors import WiringError

Time = float | timedelta | str

_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w week weeks",
}
_UNITS = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
_WORDS = {86_400: "days", 3600: "h", 60: "min"}


def to_seconds(time: Time, name: str) -> float:
    value: object = time.total_seconds() if isinstance(time, timedelta) else time
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", time.strip()) if isinstance(time, str) else None
    if found and (unit := _UNITS.get(found[2] or "s")):
        value = float(found[1]) * unit
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 < value < 1e10:
        raise WiringError(f'{name} is {time!r}; give seconds above zero, a timedelta, or text such as "10m" or "1d"')
    return float(value)


def rounded_up(seconds: float) -> float:
    """A wait, in whole units of a size that suits it."""
    unit = next((length for length in _WORDS if seconds >= 3 * length), 1)
    return math.ceil(seconds / unit) * unit


def in_words(seconds: float) -> str:
    """A length of time, in the largest unit that gives it exactly. One day is "24 h", since a window slides."""
    for length, word in _WORDS.items():
        if seconds % length == 0 and (seconds > length or word != "days"):
            return f"{seconds / length:,.0f} {word}"
    return f"{seconds:,.12g} s"
