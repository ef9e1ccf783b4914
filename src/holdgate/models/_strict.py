"""Rewriting a schema for a provider's strict mode, in which the model can write only what the schema admits.

A constraint on a value that the provider cannot enforce moves into the description; the gate still verifies it. A
schema whose shape the provider cannot express is not made strict.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from holdgate.core._json import EMPTY, to_text
from holdgate.core.contracts._schema import NOT_BLANK, Node, Schema, json_type


class Dialect(NamedTuple):
    """What one provider's strict mode takes."""

    enforces: frozenset[str]
    formats: frozenset[str]
    requires_all: bool
    """Every property must be required, so an optional one becomes nullable. Verification reads null as absent."""
    recursion: bool
    per_tool: Mapping[str, int] = EMPTY
    per_request: Mapping[str, int] = EMPTY
    long_enum: tuple[int, int] | None = None
    """An enum with more values than the first number may have only as many characters as the second."""
    mixed_enums: bool = True
    """One enum may have values of several types, null among them."""


FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"})

_DEEPEST = 10
_CONSTRAINTS = BOUNDS | {"minLength", "maxLength", "pattern", "format", "uniqueItems", "default", "examples"}
_STRUCTURE = {"type", "description", "enum", "const", "properties", "required", "additionalProperties", "items"}
_STRUCTURE |= {"anyOf", "$ref", "$defs", "definitions"}
_ANNOTATIONS = {"title", "$schema", "$comment", "deprecated", "readOnly", "writeOnly", "example"}


class _Inexpressible(Exception):
    pass


def strict_schema(document: Mapping[str, Any], dialect: Dialect, used: Counter[str]) -> dict[str, Any] | None:
    """The schema for strict mode, or None. `used` counts what the request's earlier strict tools have taken up."""
    writer = _Writer(dialect)
    try:
        written = writer.write(Schema(document).root, 1, ())
    except (_Inexpressible, RecursionError):
        return None
    counts = writer.counts + Counter(tools=1)
    if any(counts[what] > most for what, most in dialect.per_tool.items()) or any(
        used[what] + counts[what] > most for what, most in dialect.per_request.items()
    ):
        return None
    used.update(counts)
    return {**written, "$defs": writer.definitions} if writer.definitions else written


class _Writer:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.counts: Counter[str] = Counter()
        self.definitions: dict[str, Any] = {}

    def write(self, node: Node, depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        """Rewrite one schema for strict mode. `inside` holds the references that lead here."""
        if not isinstance(node.body, dict) or depth > _DEEPEST:
            raise _Inexpressible
        body = {key: value for key, value in node.body.items() if key not in _ANNOTATIONS and not key.startswith("x-")}
        if not body.keys() <= _STRUCTURE | _CONSTRAINTS:
            raise _Inexpressible
        if "type" in body and all(isinstance(one, dict) and one.keys() == {"format"} for one in body.get("anyOf", [0])):
            body["format"] = " or ".join(branch["format"] for branch in body.pop("anyOf"))
        if "$ref" in body or "anyOf" in body:
            if len(body.keys() & _STRUCTURE - {"description"}) > 1:
                raise _Inexpressible
            written = self._reference(node, depth, inside) if "$ref" in body else self._union(node, depth, inside)
        else:
            written = self._typed(node, depth, inside)
        notes = []
        for key in sorted(body.keys() & _CONSTRAINTS):
            if "type" in written and self._enforces(key, body[key]):
                written[key] = body[key]
            elif body[key] is not None:
                notes.append("not blank" if body[key] == NOT_BLANK else f"{key}: {to_text(body[key])}")
        remark = f"({', '.join(notes)})" if notes else ""
        if text := " ".join(filter(None, [body.get("description"), remark])):
            # A reference may have no siblings.
            written = {**({"anyOf": [written]} if "$ref" in written else written), "description": text}
        return written

    def _enforces(self, key: str, value: Any) -> bool:
        return value in self.dialect.formats if key == "format" else key in self.dialect.enforces

    def _typed(self, node: Node, depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        types, values = node.own_types(), node.own_values()
        if not types or any(isinstance(value, dict | list) for value in values):
            raise _Inexpressible
        written: dict[str, Any] = {
            "type": types if len(types) > 1 else types[0],
            **({"enum": values} if values else {}),
        }
        if len(types) > 1:
            self.counts.update(unions=1)
        self.counts.update(values=len(values), characters=(characters := sum(len(str(v)) for v in values)))
        if (most := self.dialect.long_enum) and len(values) > most[0] and characters > most[1]:
            raise _Inexpressible
        if values and len(types) > 1 and not self.dialect.mixed_enums:
            return _enum_by_type(types, values)
        if "array" in types:
            if node.get("items") is None:
                raise _Inexpressible
            written["items"] = self.write(node.at("items"), depth + 1, inside)
        return written | self._object(node, depth, inside) if "object" in types else written

    def _object(self, node: Node, depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        names, required = list(node.get("properties", ())), node.required
        # An object that lists no property is there to take any, and closing it would leave the model only {}.
        if node.get("additionalProperties", not names) is not False or not set(required) <= set(names):
            raise _Inexpressible
        self.counts.update(properties=len(names), optional=len(names) - len(required), characters=len("".join(names)))
        properties = {}
        for name in names:
            child = node.at("properties", name)
            written = properties[name] = self.write(child, depth + 1, inside)
            if self.dialect.requires_all and name not in required:
                if not child.accepts(None):
                    properties[name] = _nullable(written)
                elif child.get("default", "none") is not None:
                    raise _Inexpressible  # Null may mean "clear it", and the model could no longer say "leave it".
        needed = names if self.dialect.requires_all else list(required)
        return {"properties": properties, "required": needed, "additionalProperties": False}

    def _union(self, node: Node, depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        self.counts["unions"] += 1
        return {"anyOf": [self.write(branch, depth, inside) for branch in node.each("anyOf")]}

    def _reference(self, node: Node, depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        if not (targets := node.conjuncts()):
            raise _Inexpressible
        target, pointer = targets[0], targets[0].pointer
        if (pointer in inside or pointer == "#") and not self.dialect.recursion:
            raise _Inexpressible
        if pointer == "#":
            return {"$ref": "#"}
        home, _, name = pointer.rpartition("/")
        if home not in ("#/$defs", "#/definitions") or not name.replace("-", "_").replace(".", "_").isidentifier():
            raise _Inexpressible
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self.write(target, depth, (*inside, pointer))
        return {"$ref": f"#/$defs/{name}"}


def _enum_by_type(types: list[str], values: list[Any]) -> dict[str, Any]:
    groups: dict[str, list[Any]] = {}
    for value in values:
        kind = json_type(value)
        groups.setdefault("number" if kind == "integer" and kind not in types else kind, []).append(value)
    branches = [
        {"type": kind} if kind == "null" else {"type": kind, "enum": groups[kind]} for kind in types if kind in groups
    ]
    if not branches:
        raise _Inexpressible
    return {"anyOf": branches}


def _nullable(written: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in written.items() if key != "description"}
    described = {key: value for key, value in written.items() if key == "description"}
    return {"anyOf": [*rest.get("anyOf", [rest]), {"type": "null"}], **described}
