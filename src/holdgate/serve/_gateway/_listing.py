"""A gate's tools as an MCP client sees them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from holdgate.backends._mcp import MCP
from holdgate.backends._source import Mirror
from holdgate.core._json import digest
from holdgate.core._tiers import Tier
from holdgate.core._tool import Tool
from holdgate.runtime._gate import Gate
from holdgate.serve._gateway._tickets import STATUS_TOOL

_LONGEST_NAME = 64  # MCP allows 128, but the models behind its clients do not.
_UNFIT_FOR_A_TOOL = re.compile(r"[^A-Za-z0-9_-]")
_UNFIT_FOR_AN_ARGUMENT = re.compile(r"[^A-Za-z0-9_.-]")  # One such name, and Anthropic's API refuses the whole list.


class Listing:
    """What is offered while the gate's tools stay as they are."""

    def __init__(self, gate: Gate, mirrors: Sequence[Mirror]) -> None:
        self.catalog = gate.tools._catalog
        upstream = {
            name: mirror.source._listed.get(own, {})
            for mirror in mirrors
            if isinstance(mirror.source, MCP)
            for name, own in mirror.names.items()
        }
        offered = {*gate.offered().names(), STATUS_TOOL.name}
        self.names: dict[str, str] = {}
        """Each tool's name at the gate, by its name on the wire. Hidden tools are here too, to be refused by rule."""
        self.tools: dict[str, dict[str, Any]] = {}
        self._renamed: dict[str, dict[str, str]] = {}
        operations = {name for mirror in mirrors for name in mirror.names} - upstream.keys()
        for tool in sorted((entry.tool for entry in self.catalog.entries), key=lambda tool: tool is STATUS_TOOL):
            wire = tool.name if tool.name in upstream else _wire_name(tool.name, _UNFIT_FOR_A_TOOL, self._is_taken)
            self.names[wire] = tool.name
            if tool.name in offered:
                self.tools[wire] = _described(tool, wire, upstream.get(tool.name, {}))
                if tool.name in operations:
                    self._renamed[wire] = _rename_arguments(self.tools[wire]["inputSchema"])

    def arguments(self, wire: str, given: dict[str, Any] | None) -> dict[str, Any] | None:
        """A call's arguments under their own names. One that is given under both stays so, and is refused."""
        if not given or not (own := self._renamed.get(wire)):
            return given
        return {name if own.get(name, name) in given else own[name]: value for name, value in given.items()}

    def _is_taken(self, wire: str) -> bool:
        return wire in self.names or self.catalog.find(wire) is not None


def _wire_name(name: str, unfit: re.Pattern[str], is_taken: Callable[[str], bool]) -> str:
    wire = unfit.sub("_", name)
    if len(wire) > _LONGEST_NAME or (wire != name and is_taken(wire)):
        return f"{wire[: _LONGEST_NAME - 7]}_{digest(name)[:6]}"
    return wire


def _rename_arguments(schema: dict[str, Any]) -> dict[str, str]:
    """Give parameters such as `page[size]` names that models take. Returns their own names, by the new ones."""
    declared, own, properties = schema["properties"], dict[str, str](), {}
    for name, part in declared.items():
        wire = _wire_name(name, _UNFIT_FOR_AN_ARGUMENT, lambda wire: wire in declared or wire in own)
        properties[wire] = part
        if wire != name:
            own[wire] = name
            properties[wire] = part | {"description": f"{part.get('description', '')} (Sent as {name}.)".lstrip()}
    schema["properties"] = properties
    if "required" in schema:
        schema["required"] = [wire for wire in properties if own.get(wire, wire) in schema["required"]]
    return own


def _described(tool: Tool, wire: str, upstream: dict[str, Any]) -> dict[str, Any]:
    described = {key: value for key, value in upstream.items() if key in ("title", "icons", "outputSchema", "_meta")}
    # Clients skip their own prompt for a tool that is called read-only, so only the gate's tier may say so.
    hints = {**upstream.get("annotations", {}), "readOnlyHint": tool.tier is Tier.READ_ONLY and not tool.tier_for}
    if not hints["readOnlyHint"]:
        hints["destructiveHint"] = tool.tier is Tier.IRREVERSIBLE or bool(tool.tier_for)
    schema = {**tool._asked.document, "type": "object"}
    return {"name": wire, "description": tool.description, "inputSchema": schema, "annotations": hints, **described}
