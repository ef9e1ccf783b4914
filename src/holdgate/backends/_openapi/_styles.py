"""Writing a parameter's value in its style. Every character of a value that could end its place is escaped."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote

STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""The styles of each location. The first is its default."""

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
# With `allowReserved`, still not those that end a query or one of its pairs.
_RESERVED = ":/?@!$'()*,"


class Parameter(NamedTuple):
    name: str
    location: str
    style: str
    explode: bool
    argument: str = ""
    """Its name among the tool's arguments."""
    as_json: bool = False
    reserved: bool = False

    def in_path(self, value: Any) -> str:
        value = self._ready(value)
        name, pairs = escape(self.name), isinstance(value, dict) and self.explode
        items = [f"{escape(k)}={escape(v)}" for k, v in value.items()] if pairs else list(map(escape, _flat(value)))
        if self.style == "label":
            return "." + ("." if self.explode else ",").join(items)
        if self.style != "matrix":
            return ",".join(items)
        if pairs:
            return "".join(f";{item}" for item in items)
        return "".join(
            f";{name}={item}" if item else f";{name}" for item in (items if self.explode else [",".join(items)])
        )

    def in_query(self, value: Any) -> list[str]:
        """The `name=value` pairs of a query or a form."""
        value, safe = self._ready(value), _RESERVED if self.reserved else ""
        if self.style == "deepObject":
            pairs = list(_deep(self.name, value))
        elif not self.explode:
            joined = _DELIMITERS.get(self.style, ",").join(escape(item, safe) for item in _flat(value))
            return [f"{escape(self.name)}={joined}"]
        else:
            fields = value.items() if isinstance(value, dict) else [(self.name, value)]
            pairs = [(name, item) for name, held in fields for item in (held if isinstance(held, list) else [held])]
        return [f"{escape(name)}={escape(item, safe)}" for name, item in pairs]

    def in_header(self, value: Any) -> str:
        value = self._ready(value)
        if isinstance(value, dict) and self.explode:
            return ",".join(f"{key}={as_text(item)}" for key, item in value.items())
        return ",".join(map(as_text, _flat(value)))

    def _ready(self, value: Any) -> Any:
        return json.dumps(value, separators=(",", ":")) if self.as_json else value


def styled(name: str, location: str, rules: dict[str, Any]) -> Parameter:
    """A parameter, or a form's field, as its `style`, `explode` and `allowReserved` describe it."""
    style = rules["style"] if rules.get("style") in STYLES[location] else STYLES[location][0]
    explode = rules["explode"] if isinstance(rules.get("explode"), bool) else style == "form"
    return Parameter(name, location, style, explode, reserved=rules.get("allowReserved") is True)


def as_text(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return value or ""
    if isinstance(value, float):  # Few servers read 1e-07.
        return format(Decimal(repr(value)), "f")
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def escape(value: Any, safe: str = "") -> str:
    return quote(as_text(value), safe=safe)


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [value]


def _deep(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The specification stops at one level. Deeper ones follow the brackets that servers with this style read."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep(f"{name}[{key}]", item)
    else:
        yield name, value
