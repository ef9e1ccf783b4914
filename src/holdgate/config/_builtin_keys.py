"""The key `builtin` of holdgate.toml."""

from holdgate.config._shape import Shape

BUILTIN: Shape = (bool, [str])
