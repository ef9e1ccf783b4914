"""Writing a parameter's value in its style. Every character of a value that could end its place is escaped."""

import json
import re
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

# By OpenAPI 3's style, and by Swagger 2's collection format.
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|"}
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
    delimiter: str = ","
    default: Any = None
    """What is sent if the call gives nothing."""

    def in_path(self, value: Any) -> str:
        value = self._ready(value)
        name, pairs = escape(self.name), isinstance(value, dict) and self.explode
        items = [f"{escape(k)}={escape(v)}" for k, v in value.items()] if pairs else list(map(escape, _flat(value)))
        if self.style == "label":
            return "." + ("." if self.explode else ",").join(items)
        if self.style != "matrix":
            return escape(self.delimiter, ",").join(items)
        if pairs:
            return "".join(f";{item}" for item in items)
        return "".join(
            f";{name}={item}" if item else f";{name}" for item in (items if self.explode else [",".join(items)])
        )

    def in_query(self, value: Any) -> list[str]:
        """The `name=value` pairs of a query or a form."""
        write, delimiter = _escape_unreserved if self.reserved else escape, escape(self.delimiter, ",")
        return [f"{escape(name)}={delimiter.join(map(write, items))}" for name, items in self._named(value)]

    def in_parts(self, value: Any) -> list[tuple[str, str]]:
        """The name and text of each part of a multipart form."""
        return [(name, self.delimiter.join(map(as_text, items))) for name, items in self._named(value)]

    def _named(self, value: Any) -> list[tuple[str, list[Any]]]:
        """Each name that is sent, with the items that are joined into its value."""
        value = self._ready(value)
        if self.style == "deepObject":
            return [(name, [item]) for name, item in _deep(self.name, value)]
        if not self.explode:
            return [(self.name, _flat(value))]
        fields = value.items() if isinstance(value, dict) else [(self.name, value)]
        return [(name, [item]) for name, held in fields for item in (held if isinstance(held, list) else [held])]

    def in_header(self, value: Any) -> str:
        value = self._ready(value)
        if isinstance(value, dict) and self.explode:
            return ",".join(f"{key}={as_text(item)}" for key, item in value.items())
        return self.delimiter.join(map(as_text, _flat(value)))

    def _ready(self, value: Any) -> Any:
        return json.dumps(value, separators=(",", ":")) if self.as_json else value


def styled(name: str, location: str, rules: dict[str, Any]) -> Parameter:
    """A parameter, or a form's field, as its `style`, `explode` and `allowReserved` describe it."""
    style = rules["style"] if rules.get("style") in STYLES[location] else STYLES[location][0]
    explode = rules["explode"] if isinstance(rules.get("explode"), bool) else style == "form"
    if (collection := rules.get("collectionFormat")) is not None:
        explode = collection == "multi"
    delimiter = _DELIMITERS.get(str(collection or style), ",")
    return Parameter(name, location, style, explode, reserved=rules.get("allowReserved") is True, delimiter=delimiter)


def as_text(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return value or ""
    if isinstance(value, float):  # Few servers read 1e-07.
        return format(Decimal(repr(value)), "f")
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def escape(value: Any, safe: str = "") -> str:
    return quote(as_text(value), safe=safe)


def _escape_unreserved(value: Any) -> str:
    """Escape a value under `allowReserved`. What is escaped already stays as it is."""
    pieces = re.split(r"(%[0-9A-Fa-f]{2})", as_text(value))
    return "".join(piece if at % 2 else escape(piece, _RESERVED) for at, piece in enumerate(pieces))


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [value]


def _deep(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Write a value in the `deepObject` style.

    The specification stops at one level. Deeper ones follow the brackets that servers with this style read.
    """
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep(f"{name}[{key}]", item)
    else:
        yield name, value
