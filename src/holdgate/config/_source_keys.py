"""The keys of `[mcp.NAME]`, `[openapi.NAME]` and `[gateway]`."""

from holdgate.config._shape import Shape

_TIERS: Shape = {"*": frozenset({"read_only", "reversible", "external_reversible", "irreversible"})}
_TEXTS: Shape = {"*": str}

MCP: Shape = {
    "command": (str, [str]),
    "url": str,
    "trust": bool,
    "tiers": _TIERS,
    "cwd": str,
    "env": _TEXTS,
    "pass_env": [str],
    "token_env": str,
    "headers_env": _TEXTS,
    "timeout": float,
}
OPENAPI: Shape = {
    "spec": str,
    "base_url": str,
    "tiers": _TIERS,
    "only": [str],
    "credentials": _TEXTS,
    "headers_env": _TEXTS,
    "timeout": float,
}
GATEWAY: Shape = {"wait": float}
