"""Every key of holdgate.toml."""

from holdgate.config._shape import Shape

_RULES: Shape = [(str, {"rule": str, "match": [object], "not_match": [object]})]

PROGRAM: Shape = {
    "tier": frozenset({"read_only", "external_reversible", "irreversible"}),
    "flags": str,
    "operands": str,
    "requires": str,
    "destroys": str,
}

PERMISSIONS: Shape = {
    "allow": _RULES,
    "ask": _RULES,
    "deny": _RULES,
    "mode": frozenset({"tiered", "acceptEdits", "default", "manual", "dontAsk", "plan", "bypassPermissions"}),
    "additional_directories": [str],
    "claude_settings": bool,
    "settings": [str],
    "programs": {"*": PROGRAM},
}


TIERS: Shape = {"*": frozenset({"read_only", "reversible", "external_reversible", "irreversible"})}
TEXTS: Shape = {"*": str}

OAUTH: Shape = {"client_id": str, "client_secret_env": str, "callback_port": int, "scopes": [str]}
MCP: Shape = {
    "command": (str, [str]),
    "url": str,
    "trust": bool,
    "trust_errors": bool,
    "tiers": TIERS,
    "cwd": str,
    "env": TEXTS,
    "pass_env": [str],
    "token_env": str,
    "headers_env": TEXTS,
    "headers": TEXTS,
    "oauth": OAUTH,
    "timeout": float,
}
GATEWAY: Shape = {"wait": float, "servers": str, "elicit": bool, "held_text": str}


OPENAPI: Shape = {
    "spec": str,
    "base_url": str,
    "tiers": TIERS,
    "only": [str],
    "credentials": TEXTS,
    "headers_env": TEXTS,
    "timeout": float,
}


_TEXTS: Shape = (str, [str])
_TIME: Shape = (float, str)

GUARD: Shape = {
    "kind": str,
    "tools": _TEXTS,
    "name": str,
    "enforce": bool,
    "otherwise": frozenset({"hold", "deny"}),
    "limit": float,
    "amount": str,
    "per": _TIME,
    "key": str,
    "earlier": _TEXTS,
    "same": _TEXTS,
    "within": _TIME,
    "arguments": _TEXTS,
    "sources": _TEXTS,
    "pattern": str,
    "needs": {"*": int},
    "use": str,
}
REVIEWER: Shape = {"roles": [str], "gates": [str], "own_calls_only": bool, "slack": str}


CONFINE = frozenset({"auto", "required", "off"})

BUILTIN: Shape = (
    bool,
    [str],
    {
        "tools": [str],
        "confine": CONFINE,
        "hidden_env": [str],
        "private_hosts": [str],
        "skill_folders": [str],
        "rehearse": bool,
    },
)


KEYS: Shape = {
    "tools": [str],
    "builtin": BUILTIN,
    "profiles": [str],
    "name": str,
    "ledger": str,
    "lock": str,
    "limits": {"calls": int, "bytes": int, "depth": int},
    "approvals": {"expires_after": float, "lease": float, "record_reads": bool, "remind_after": float},
    "webhook": {"url": str, "secret_env": str, "events": [str], "timeout": float},
    "slack": {"channel": str, "inbox_url": str, "gates": [str], "api_url": str},
    "permissions": PERMISSIONS,
    "guards": [GUARD],
    "reviewers": {"*": REVIEWER},
    "mcp": {"*": MCP},
    "openapi": {"*": OPENAPI},
    "gateway": GATEWAY,
}
