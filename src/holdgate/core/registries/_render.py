"""The tool list for a prompt, generated from the contracts so that it cannot drift from them."""

from collections.abc import Iterable, Iterator

from holdgate.core._json import to_text
from holdgate.core.contracts._capability import Capability, schema_of
from holdgate.core.contracts._schema import NOT_BLANK, View
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._tool import Tool

_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "maxItems": "at most {} items",
    "pattern": "matching {}",
    "default": "default {}",
}


def render_capabilities(caps: Iterable[Capability | Tool]) -> str:
    """List the tools by name, each with its tier, description and arguments. The same tools give the same text."""
    lines = []
    for _, entry in sorted(catalog_of(caps).exact.items()):
        capability = entry.tool.capability
        lines.append(f"- {capability.name} [{capability.tier}]: {' '.join(capability.description.split())}")
        lines += _fields(schema_of(capability).view, 1, set())
    return "\n".join(lines)


def _fields(view: View, level: int, shown: set[str]) -> Iterator[str]:
    """The lines for an object's fields. Each object is listed once, which ends the descent into a recursive schema."""
    required = {name for node in view.nodes for name in node.required}
    for name in view.properties:
        field = inner = view.child(name)
        for _ in range(8):
            inner = inner.child(0) if "array" in inner.types else inner
        notes = [_type(field), *(["required"] if name in required else []), *_bounds(field)]
        if inner.values:
            notes.append(f"one of {', '.join(map(to_text, inner.values))}")
        objects = {node.pointer for node in inner.nodes if node.get("properties")}
        if objects and objects <= shown:
            notes.append("fields as above")
        description = next((f": {' '.join(str(text).split())}" for text in field.all("description")), "")
        yield f"{'  ' * level}- {name} ({', '.join(notes)}){description}"
        if not objects <= shown:
            shown |= objects
            yield from _fields(inner, level + 1, shown)


def _type(view: View, room: int = 4) -> str:
    names = []
    for name in view.types:
        if name == "array" and room:
            names.append(f"list of {_type(view.child(0), room - 1)}")
        else:
            names += (view.all("format") if name == "string" else None) or [name]
    return " or ".join(names) or "any"


def _bounds(view: View) -> Iterator[str]:
    for keyword, wording in _BOUNDS.items():
        yield from (wording.format(to_text(bound)) for bound in view.all(keyword)[:1] if bound != NOT_BLANK)
