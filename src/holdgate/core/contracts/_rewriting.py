"""The copies of a schema that are compiled and compared: loosened, closed, or without descriptions."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

_VALUES = frozenset({"const", "enum", "default", "examples"})
_WORDS = frozenset({"description", "title", "examples", "example", "$comment"})
_SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)


def rewritten(schema: Any, change: Callable[[dict[str, Any]], None]) -> Any:
    """A copy in which `change` has altered each part, the inner ones first.

    A reference may point under any keyword, so all are entered but those that hold values.
    """
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy: dict[str, Any] = {}
    for key, item in schema.items():
        if key in _SCHEMAS_BY_NAME and isinstance(item, Mapping):
            copy[key] = {name: rewritten(part, change) for name, part in item.items()}
        else:
            copy[key] = item if key in _VALUES else rewritten(item, change)
    change(copy)
    return copy


def compilable(schema: Any) -> Any:
    """A copy in which each pattern like `[\\w-.]`, which JavaScript reads and the validator does not, is escaped."""
    return rewritten(schema, _escape_dashes)


def _escape_dashes(part: dict[str, Any]) -> None:
    if isinstance(pattern := part.get("pattern"), str):
        part["pattern"] = re.sub(r"(\\[wdsWDS])-|-(\\[wdsWDS])|\\.", _escape_dash, pattern)


def _escape_dash(found: re.Match[str]) -> str:
    return found[0].replace("-", r"\-") if found[1] or found[2] else found[0]


def as_backends_read(document: Mapping[str, Any]) -> Any:
    """A copy of a backend's schema in which `oneOf` branches may overlap, and OpenAPI's `nullable` counts.

    Read to the letter, the schema would refuse what its own tool accepts.
    """
    # A reference into a branch would lose its target.
    return rewritten(document, partial(_loosen, overlap="/oneOf/" not in repr(document)))


def _loosen(part: dict[str, Any], *, overlap: bool) -> None:
    if overlap and isinstance(part.get("oneOf"), list) and not all(map(_only_requires, part["oneOf"])):
        either = {"anyOf": part.pop("oneOf")}
        part |= {"allOf": [*part.get("allOf", ()), either]} if "anyOf" in part else either
    if part.get("nullable") is True and isinstance(part.get("type"), str) and part["type"] != "null":
        part["type"] = [part["type"], "null"]
        if isinstance(part.get("enum"), list) and None not in part["enum"]:
            part["enum"] = [*part["enum"], None]


def _only_requires(branch: Any) -> bool:
    """Whether a branch only lists required arguments. Such branches say "give this one or that one, and not both"."""
    return isinstance(branch, Mapping) and branch.keys() <= {"required", "title", "description"}


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Refuse undeclared fields of nested models too, which pydantic would silently ignore."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [item for keyword in ("anyOf", "oneOf", "allOf", "prefixItems") for item in schema.get(keyword, ())]
    inner += [item for keyword in ("properties", "$defs") for item in schema.get(keyword, {}).values()]
    for item in inner:
        if isinstance(item, dict):
            closed(item)
    return schema


def undescribed(schema: Any) -> Any:
    """The schema without descriptions. An argument that is named `description`, or a default that has one, stays."""
    if isinstance(schema, list | tuple):
        return [undescribed(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    bare = {key: undescribed(body) if key in _SCHEMAS else body for key, body in schema.items() if key not in _WORDS}
    for key in _SCHEMAS_BY_NAME & bare.keys():
        if isinstance(bare[key], Mapping):
            bare[key] = {name: undescribed(body) for name, body in bare[key].items()}
    return bare
