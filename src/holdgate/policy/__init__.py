"""Permission rules, modes and shell analysis."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.policy._policy import Policy
    from holdgate.policy._shell._classify import Classification, classify_command

__all__ = ["Classification", "Policy", "classify_command"]
__getattr__, __dir__ = exports(__name__, {"_policy": "Policy", "_shell._classify": "Classification classify_command"})
