"""The tools of a coding agent: Bash, Read, Edit, Write, WebFetch and the rest."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.builtin._registry import (
        builtin_registry,
        default_registry,
        reset_default_registry,
        set_default_registry,
    )

__all__ = ["builtin_registry", "default_registry", "reset_default_registry", "set_default_registry"]
__getattr__, __dir__ = exports(
    __name__, {"_registry": "builtin_registry default_registry reset_default_registry set_default_registry"}
)
