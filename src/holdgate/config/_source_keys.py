"""The keys of `[mcp.NAME]`, `[openapi.NAME]` and `[gateway]`."""

from holdgate.config._shape import Shape

MCP: Shape = {"command": (str, [str]), "url": str, "trust": bool, "tiers": {"*": str}}
OPENAPI: Shape = {"spec": str, "base_url": str, "tiers": {"*": str}}
GATEWAY: Shape = {"wait": float}
