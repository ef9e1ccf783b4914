"""A gate's tools as an MCP client sees them."""

import re
from collections.abc import Iterable
from typing import Any

from holdgate.backends._mcp import MCP
from holdgate.backends._source import Mirror
from holdgate.core._json import digest
from holdgate.core._tiers import Tier
from holdgate.core._tool import Tool
from holdgate.runtime._gate import Gate
from holdgate.serve._gateway._tickets import STATUS_TOOL

_LONGEST_NAME = 64  # MCP allows 128, but the models behind its clients do not.


class Listing:
    """What is offered while the gate's tools stay as they are."""

    def __init__(self, gate: Gate, mirrors: Iterable[Mirror]) -> None:
        self.catalog = gate.tools.catalog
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
        for tool in sorted((entry.tool for entry in self.catalog.entries), key=lambda tool: tool is STATUS_TOOL):
            wire = tool.name if tool.name in upstream else self._wire_name(tool.name)
            self.names[wire] = tool.name
            if tool.name in offered:
                self.tools[wire] = _described(tool, wire, upstream.get(tool.name, {}))

    def _wire_name(self, name: str) -> str:
        wire = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        if len(wire) > _LONGEST_NAME or (wire != name and (wire in self.names or self.catalog.find(wire))):
            return f"{wire[: _LONGEST_NAME - 7]}_{digest(name)[:6]}"
        return wire


def _described(tool: Tool, wire: str, upstream: dict[str, Any]) -> dict[str, Any]:
    described = {key: value for key, value in upstream.items() if key in ("title", "icons", "outputSchema", "_meta")}
    # Clients skip their own prompt for a tool that is called read-only, so only the gate's tier may say so.
    hints = {**upstream.get("annotations", {}), "readOnlyHint": tool.tier is Tier.READ_ONLY and not tool.tier_for}
    if not hints["readOnlyHint"]:
        hints["destructiveHint"] = tool.tier is Tier.IRREVERSIBLE or bool(tool.tier_for)
    schema = {**tool.asked.document, "type": "object"}
    return {"name": wire, "description": tool.description, "inputSchema": schema, "annotations": hints, **described}
