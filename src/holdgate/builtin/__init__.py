"""The tools of a coding agent: Bash, Read, Edit, Write, WebFetch and the rest."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.builtin._registry import builtin_registry as builtin_registry
    from holdgate.builtin._registry import default_registry as default_registry
    from holdgate.builtin._registry import reset_default_registry as reset_default_registry
    from holdgate.builtin._registry import set_default_registry as set_default_registry
else:
    __getattr__, __dir__ = exports(__name__)
