"""The keys of `[permissions]`."""

from holdgate.config._shape import Shape

PERMISSIONS: Shape = {"allow": [str], "ask": [str], "deny": [str], "mode": str, "additional_directories": [str]}
