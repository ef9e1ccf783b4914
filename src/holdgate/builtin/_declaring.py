"""Shorthand for declaring the built-in tools."""

from collections.abc import Mapping
from typing import Any

from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Capability, object_schema
from holdgate.core.contracts._schema import NOT_BLANK
from holdgate.core.tools._tool import Handler, Tool, evolve

Schema = Mapping[str, Any]


def tool(
    name: str, description: str, tier: Tier, arguments: Mapping[str, Schema], handler: Handler, **more: Any
) -> Tool:
    """A tool, with `more` of its attributes and traits. An argument whose name ends in `?` is optional."""
    return evolve(Tool(Capability(name, description, tier=tier, schema=object_of(arguments)), handler), **more)


def object_of(fields: Mapping[str, Schema]) -> Schema:
    required = [name for name in fields if not name.endswith("?")]
    return object_schema({name.removesuffix("?"): schema for name, schema in fields.items()}, required)


def text(description: str, **keywords: Any) -> Schema:
    return {"type": "string", **keywords, "description": description}


def filled(description: str) -> Schema:
    return text(description, pattern=NOT_BLANK)


def whole(description: str, **keywords: Any) -> Schema:
    return {"type": "integer", **keywords, "description": description}


def flag(description: str) -> Schema:
    return {"type": "boolean", "description": description}


def several(items: Schema, description: str, **keywords: Any) -> Schema:
    return {"type": "array", "items": items, **keywords, "description": description}
