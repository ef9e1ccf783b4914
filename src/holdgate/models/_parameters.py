"""A tool's contract as every provider takes it. One schema that an API dislikes makes it refuse the whole request."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from holdgate.core._json import thaw, to_text
from holdgate.core.contracts._schema import Schema
from holdgate.models._names import own_arguments

# Providers refuse these at the top of a tool's schema.
_COMBINERS = ("anyOf", "oneOf", "allOf", "$ref", "not", "enum")
_EXTRAS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else"}
_NAME_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


def parameters(contract: Schema) -> dict[str, Any]:
    """The contract as a plain object schema. It may admit more than the contract, which is what gets verified."""
    schema = _flat(contract)
    renamed = {own: wire for wire, own in own_arguments(contract.names).items()}
    properties = {}
    for name in contract.names:
        part = schema.get("properties", {}).get(name, {})
        if name in renamed and isinstance(part, dict):  # Feedback uses its own name.
            part = part | {"description": f"{part.get('description', '')} (Sent as {name}.)".lstrip()}
        properties[renamed.get(name, name)] = part
    if "required" in schema:
        schema["required"] = [renamed.get(name, name) for name in schema["required"]]
    schema |= {"type": "object", "properties": properties}
    if all(node.get(key, False) is False for node in contract.root.flatten() for key in _EXTRAS):
        schema["additionalProperties"] = False
    _modernise(schema, renamed)
    return schema


def _flat(contract: Schema) -> dict[str, Any]:
    schema = {key: value for key, value in thaw(contract.document).items() if key != "$schema"}
    if combined := {key: schema.pop(key) for key in _COMBINERS if key in schema}:
        choices: dict[str, list[Any]] = {name: [] for name in contract.names}
        for node in contract.root.flatten():
            for name, body in node.get("properties", {}).items():
                if body not in choices[name]:
                    choices[name].append(thaw(body))
        schema["properties"] = {n: {"anyOf": c} if len(c) > 1 else c[0] if c else {} for n, c in choices.items()}
        schema["required"] = [name for name in contract.names if name in contract.required]
        if rest := {key: value for key, value in combined.items() if key not in ("$ref", "allOf")}:
            schema["description"] = f"{schema.get('description', '')} It must also match {to_text(rest)}".strip()
    return schema


def _modernise(schema: dict[str, Any], renamed: Mapping[str, str]) -> None:
    """Rewrite the keywords of older JSON Schema dialects.

    Anthropic takes only the 2020-12 dialect, and OpenAI only arrays whose `items` is an object.
    """
    stack: list[Any] = [schema]
    while stack:
        if isinstance(node := stack.pop(), list):
            stack += node
        if not isinstance(node, dict):
            continue
        if isinstance(node.get("items"), list):
            node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
        if node.get("items") is False:
            node.setdefault("maxItems", len(node.get("prefixItems", ())))
        if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
            node["items"] = {}
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
        if isinstance(node.get("$ref"), str):
            node["$ref"] = _moved(node["$ref"], renamed)
        stack += [node[key] for key in node.keys() & _HOLD_SCHEMAS]
        stack += [list(node[key].values()) for key in node.keys() & _NAME_SCHEMAS if isinstance(node[key], dict)]


def _moved(reference: str, renamed: Mapping[str, str]) -> str:
    reference = re.sub(r"(?<=^#/properties/)[^/]+", lambda name: renamed.get(unquote(name[0]), name[0]), reference)
    return re.sub(r"/items(?=/[0-9]+(/|$))", "/prefixItems", reference)
