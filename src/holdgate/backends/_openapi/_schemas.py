"""OpenAPI's schemas as JSON Schema 2020-12, for requests. Each definition is converted and checked once."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from holdgate.backends._openapi._document import ApiDocument, DocumentPart, Inexpressible
from holdgate.backends._openapi._uploads import FILE_SCHEMA
from holdgate.core._ids import numbered
from holdgate.core._json import parse_json, plain, thaw, to_text
from holdgate.core._text import shorten
from holdgate.core.contracts._schema import Schema

_DEFS = "#/$defs/"
_REFERENCE = re.compile(r'"\$ref": "#/\$defs/([^"]+)"')
_MOST_PARTS = 20_000  # YAML aliases can make a small file stand for a huge tree.
_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")} | {
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "file": "string",
}


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _as_number(value: Any) -> Any:
    """`20`, from the `"20"` and `20.0` that generators write."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = parse_json(value)
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _keywords(names: str, fits: Callable[[Any], bool]) -> dict[str, Callable[[Any], bool]]:
    return dict.fromkeys(names.split(), fits)


_BOUNDS = {
    **_keywords("minimum maximum exclusiveMinimum exclusiveMaximum", _is_number),
    **_keywords("minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains", _is_count),
    **_keywords("multipleOf", lambda value: _is_number(value) and value > 0),
}
# Keywords that are copied if their value makes sense. Documents are full of slips, and a slip should cost no tool.
_PLAIN = {
    **_keywords("description title format contentEncoding contentMediaType", lambda value: isinstance(value, str)),
    **_BOUNDS,
    **_keywords("uniqueItems deprecated readOnly writeOnly", lambda value: value is True),
    **_keywords("enum", lambda value: isinstance(value, list) and bool(value)),
    **_keywords("dependentRequired", lambda value: isinstance(value, dict)),
    **_keywords("const default", lambda value: True),
}
_ONE = frozenset(
    {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames", "contains"}
    | {"not", "if", "then", "else"}
)
_MANY = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_NAMED = frozenset({"properties", "patternProperties", "dependentSchemas"})
_NOTES = frozenset({"description", "title", "default", "deprecated", "readOnly", "writeOnly"})
_BESIDE_A_30_REFERENCE = _NOTES | {"$ref", "nullable", "x-nullable"}

Role = Literal["", "patch", "form", "field"]
"""A merge patch may set any property to null. A field of a form with files takes a file in place of binary text."""
_ROLE_OF_PROPERTIES: dict[Role, Role] = {"patch": "patch", "form": "field"}


class _Target(NamedTuple):
    file: str
    pointer: str
    as_base: bool = False
    """Without its `oneOf`: how a parent looks to the children that it lists, and that extend it in turn."""
    role: Role = ""


class Schemas:
    """The schemas of one document. Each method raises `Inexpressible` for one that cannot be converted."""

    def __init__(self, document: ApiDocument) -> None:
        self._document = document
        self._names: dict[_Target, str] = {}
        self._targets: dict[str, _Target] = {}
        self._done: dict[str, tuple[Any, list[str]]] = {}
        """Each definition, with the names of those that it refers to."""
        self._defining: _Target | None = None
        self._parts = 0

    def convert(self, found: DocumentPart, role: Role = "") -> dict[str, Any]:
        """An argument's schema, which may refer to definitions."""
        schema = self._convert_whole(found, role, None)
        if isinstance(schema, dict) and "$ref" in schema and schema.keys() <= _NOTES | {"$ref"}:
            # Models read an argument best where it stands, so only a recursive definition stays behind its reference.
            name = schema["$ref"].removeprefix(_DEFS)
            body, references = self._definition(name)
            if isinstance(body, dict) and name not in self._reached_from(references):
                schema = body | {key: schema[key] for key in schema if key != "$ref"}
        return dict(schema) if isinstance(schema, dict) else {} if schema else {"not": {}}

    def with_definitions(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A schema that is made of converted ones, with all the definitions that it reaches."""
        definitions = self._reached_from(self._references(schema))
        return {**schema, "$defs": definitions} if definitions else schema

    def parts(self, found: DocumentPart, words: Iterable[str] = ("allOf",)) -> Iterator[DocumentPart]:
        """A schema and those that it is composed of, as the document has them."""
        stack, seen = [found], set()
        while stack:
            part = stack.pop()
            if isinstance(part.node, dict) and id(part.node) not in seen:
                seen.add(id(part.node))
                yield part
                stack += [member for word in words for member in part.get(word).members]
                if isinstance(reference := part.node.get("$ref"), str):
                    stack.append(self._document.at(*self._document.address(reference, part.file)))

    def _references(self, schema: Any) -> list[str]:
        return [name for name in dict.fromkeys(_REFERENCE.findall(to_text(schema))) if name in self._targets]

    def _reached_from(self, names: list[str]) -> dict[str, Any]:
        """These definitions, and all that they reach. They are named in a fixed order, since pins hold the names."""
        found: dict[str, Any] = {}
        stack = list(names)
        while stack:
            if (name := stack.pop()) not in found:
                found[name], references = self._definition(name)
                stack += references
        return dict(sorted(found.items()))

    def _definition(self, name: str) -> tuple[Any, list[str]]:
        if name not in self._done:
            target = self._targets[name]
            found = self._document.at(target.file, target.pointer)
            self._document.follow(found)  # A circle of bare references defines nothing.
            if target.as_base:
                found = found._replace(node={k: v for k, v in found.table.items() if k not in ("oneOf", "anyOf")})
            schema = self._convert_whole(found, target.role, target)
            self._done[name] = schema, self._references(schema)
        return self._done[name]

    def _convert_whole(self, found: DocumentPart, role: Role, defining: _Target | None) -> Any:
        """Convert a schema, and compile it alone. Compiling each tool whole would take a large document minutes."""
        self._defining, self._parts = defining, 0
        schema = self._convert(found, role)
        if isinstance(schema, dict) and not schema.keys() <= {"type", "description", "format", "$ref"}:
            try:
                Schema({**schema, "$defs": dict.fromkeys(self._references(schema), True)}).validator.is_valid(None)
            except ValueError as error:
                raise Inexpressible(f"a schema is not valid: {shorten(str(error).splitlines()[0], 200)}") from None
        return schema

    def _refer(self, target: _Target) -> str:
        if target not in self._names:
            last = target.pointer.rpartition("/")[2] or target.file.rpartition("/")[2].rpartition(".")[0]
            words = [re.sub(r"[^A-Za-z0-9_.-]+", "_", last) or "root", "base" if target.as_base else "", target.role]
            name = numbered("_".join(filter(None, words)), lambda name: name in self._targets)
            self._names[target], self._targets[name] = name, target
        return _DEFS + self._names[target]

    def _target(self, found: DocumentPart) -> _Target | None:
        reference = found.table.get("$ref")
        return _Target(*self._document.address(reference, found.file)) if isinstance(reference, str) else None

    def _convert(self, found: DocumentPart, role: Role = "", *, extended: bool = False) -> Any:
        node = found.node
        if not isinstance(node, dict):
            return node if isinstance(node, bool) else {}
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise Inexpressible(f"a schema has over {_MOST_PARTS:,} parts")
        if role == "field" and is_binary(found):
            description = f"{found.text('description')} {FILE_SCHEMA['description']}".strip()
            return {**thaw(FILE_SCHEMA), "description": description}
        schema: dict[str, Any] = {}
        if (target := self._target(found)) is not None:
            if extended and self._defining is not None and self._lists(target, self._defining):
                target = target._replace(as_base=True)
            schema["$ref"] = self._refer(target._replace(role=role))
            if self._document.is_30:
                node = {key: value for key, value in node.items() if key in _BESIDE_A_30_REFERENCE}
                found = found._replace(node=node)
        if types := _types(node.get("type")):
            schema["type"] = types[0] if len(types) == 1 else types
        values = {key: _as_number(value) if key in _BOUNDS else value for key, value in node.items() if key in _PLAIN}
        schema |= {key: plain(value) for key, value in values.items() if _PLAIN[key](value)}
        self._add_subschemas(found, schema, role)
        self._add_required(found, schema)
        _mend_values(node, schema)
        if role == "patch":
            _admit_removal(schema)
        return _or_null(schema) if True in (node.get("nullable"), node.get("x-nullable")) else schema

    def _lists(self, parent: _Target, child: _Target) -> bool:
        found = self._document.at(parent.file, parent.pointer)
        branches = found.get("oneOf").members + found.get("anyOf").members
        return any(self._target(branch) == child._replace(as_base=False, role="") for branch in branches)

    def _add_subschemas(self, found: DocumentPart, schema: dict[str, Any], role: Role) -> None:
        for key, value in found.table.items():
            part = found.get(key)
            if key in _ONE and isinstance(value, dict | bool):
                keeps_role = (role, key) in (("patch", "additionalProperties"), ("field", "items"))
                schema[key] = self._convert(part, role if keeps_role else "")
            elif key in ("anyOf", "oneOf") and part.members:
                branches = [self._branch(member, found.get("discriminator"), role) for member in part.members]
                # A discriminator picks the branch, so branches may overlap.
                schema["anyOf" if "discriminator" in found.table and "anyOf" not in found.table else key] = branches
            elif (key in _MANY or key == "items") and part.members:
                same = key == "allOf"
                members = [self._convert(member, role if same else "", extended=same) for member in part.members]
                schema["prefixItems" if key == "items" else key] = members
            elif key in _NAMED and isinstance(value, dict):
                names = [name for name in value if key != "patternProperties" or _is_pattern(name)]
                schema[key] = {name: self._convert(part.get(name), _ROLE_OF_PROPERTIES.get(role, "")) for name in names}

    def _branch(self, member: DocumentPart, discriminator: DocumentPart, role: Role) -> Any:
        if member.node == {"nullable": True}:  # How generators for 3.0 write "or null".
            return {"type": "null"}
        schema, target = self._convert(member, role), self._target(member)
        if target is None or not (field := discriminator.text("propertyName")):
            return schema
        values = [
            value
            for value, named in discriminator.get("mapping").table.items()
            if named in (member.node["$ref"], target.pointer.rpartition("/")[2])
        ]
        told_apart = {"properties": {field: {"anyOf": [{"enum": values}, {"not": {"type": "string"}}]}}}
        return schema | told_apart if values and "properties" not in schema else schema

    def _add_required(self, found: DocumentPart, schema: dict[str, Any]) -> None:
        """Copy the names of the required properties.

        What the server fills in is never required of a request, whichever part of an `allOf` says which.
        """
        if "required" not in found.table and "allOf" not in found.table:
            return
        filled = {
            name
            for part in self.parts(found)
            for name in part.get("properties").table
            if any(each.table.get("readOnly") is True for each in self.parts(part.get("properties").get(name)))
        }
        listed = [str(member.node) for member in found.get("required").members]
        for part in [schema, *(member for member in schema.get("allOf", ()) if isinstance(member, dict))]:
            names = listed if part is schema else part.pop("required", [])
            if names := [name for name in dict.fromkeys(names) if name not in filled]:
                part["required"] = names


def is_binary(found: DocumentPart) -> bool:
    """Whether this very schema describes a file's content."""
    has_media_type = "contentMediaType" in found.table and "contentEncoding" not in found.table
    return found.text("format") == "binary" or found.text("type") == "file" or has_media_type


def _admit_removal(schema: dict[str, Any]) -> None:
    """Loosen a schema for a merge patch.

    In a merge patch, null removes a property, and leaving one out does not give it its default.
    """
    schema.pop("default", None)
    for key in ("properties", "patternProperties"):
        for name, part in schema.get(key, {}).items():
            if isinstance(part, dict) and name not in schema.get("required", ()):
                schema[key][name] = _or_null(part)
    if isinstance(extra := schema.get("additionalProperties"), dict):
        schema["additionalProperties"] = _or_null(extra)


def _types(declared: Any) -> list[str]:
    names = ["null" if name is None else str(name).lower() for name in declared] if isinstance(declared, list) else []
    names += [declared.lower()] if isinstance(declared, str) else []
    return list(dict.fromkeys(_TYPES[name] for name in names)) if all(name in _TYPES for name in names) else []


def _mend_values(node: dict[str, Any], schema: dict[str, Any]) -> None:
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get(flag) is True and bound in schema:
            schema[flag] = schema.pop(bound)
    if "enum" in schema and schema.get("type") == "string":  # Unquoted in YAML, as in `enum: [1.0, true]`.
        schema["enum"] = [to_text(item) if isinstance(item, int | float) else item for item in schema["enum"]]
    elif "enum" in schema and schema.get("type") == "array" and not any(isinstance(v, list) for v in schema["enum"]):
        items = schema.get("items")  # Meant for the items: as written, nothing would be valid.
        schema["items"] = {"enum": schema.pop("enum"), **(items if isinstance(items, dict) else {})}
    if isinstance(pattern := node.get("pattern"), str):
        if literal := re.fullmatch(r"/(\^.*)/(i?)[gmu]*", pattern):  # A JavaScript literal, slashes and all.
            pattern = f"(?i){literal[1]}" if literal[2] else literal[1]
        if _is_pattern(pattern):
            schema["pattern"] = pattern
        else:  # It cannot be checked, yet the model can still read it.
            schema["description"] = f"{schema.get('description', '')} It should match {pattern}".strip()


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        rest = {key: value for key, value in schema.items() if key not in _NOTES}
        branches = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
        return {key: value for key, value in schema.items() if key in _NOTES} | {"anyOf": [*branches, {"type": "null"}]}
    if "type" in schema:
        schema["type"] = list(dict.fromkeys([*_types(schema["type"]), "null"]))
    if None not in schema.get("enum", [None]):
        schema["enum"].append(None)
    return schema


@lru_cache(maxsize=4096)
def _is_pattern(pattern: str) -> bool:
    try:
        Schema({"pattern": pattern}).validator.is_valid(None)
    except ValueError:
        return False
    return True
