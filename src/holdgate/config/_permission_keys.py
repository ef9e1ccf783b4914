"""The keys of `[permissions]`."""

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
