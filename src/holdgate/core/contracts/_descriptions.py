"""A schema without the words that only describe it."""

from collections.abc import Mapping
from typing import Any

_WORDS = frozenset({"description", "title", "examples", "example", "$comment"})
_SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)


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
