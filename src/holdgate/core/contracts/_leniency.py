"""Loosening a backend's schema where, read to the letter, it refuses what its own tool accepts."""

import re
from collections.abc import Callable, Mapping
from typing import Any

_HOLD_VALUES = frozenset({"const", "enum", "default", "examples"})
_NAME_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


def _starts_with(pattern: str) -> Callable[[str], bool]:
    return lambda text: re.match(pattern, text, re.DOTALL) is not None


FUNCTION_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": _starts_with(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:"),
    "time": _starts_with(""),
    "duration": _starts_with(r"[^0-9]*[0-9]"),
    "uri": _starts_with(r"\s*[A-Za-z][A-Za-z0-9+.-]*:"),
    "email": _starts_with(r"[^@]+@."),
    "uuid": _starts_with(r"(urn:uuid:|\{)?([0-9A-Fa-f]-?){32}\}?\Z"),
    "regex": _starts_with(""),
}
"""Python's types take more than the RFCs do, such as a time with no offset. The function's own types judge the rest."""


def as_backends_read(document: Mapping[str, Any]) -> Any:
    """A copy of a backend's schema in which `oneOf` branches may overlap, and OpenAPI's `nullable` counts."""
    # A reference into a branch would lose its target.
    return _loosened(document, overlap="/oneOf/" not in repr(document))


def _loosened(schema: Any, *, overlap: bool) -> Any:
    if isinstance(schema, list):
        return [_loosened(item, overlap=overlap) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy: dict[str, Any] = {}
    for key, item in schema.items():
        if key in _NAME_SCHEMAS and isinstance(item, Mapping):
            copy[key] = {name: _loosened(part, overlap=overlap) for name, part in item.items()}
        else:
            copy[key] = item if key in _HOLD_VALUES else _loosened(item, overlap=overlap)
    if overlap and isinstance(copy.get("oneOf"), list) and not all(map(_only_requires, copy["oneOf"])):
        either = {"anyOf": copy.pop("oneOf")}
        copy |= {"allOf": [*copy.get("allOf", ()), either]} if "anyOf" in copy else either
    if copy.get("nullable") is True and isinstance(copy.get("type"), str) and copy["type"] != "null":
        copy["type"] = [copy["type"], "null"]
        if isinstance(copy.get("enum"), list) and None not in copy["enum"]:
            copy["enum"] = [*copy["enum"], None]
    return copy


def _only_requires(branch: Any) -> bool:
    """Whether a branch only lists required arguments. Such branches say "give this one or that one, and not both"."""
    return isinstance(branch, Mapping) and branch.keys() <= {"required", "title", "description"}
