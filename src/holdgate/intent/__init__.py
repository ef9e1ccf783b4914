"""Plain words to one validated, read-only command: no model, no network, and a refusal in place of a guess."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.intent._answer import Answer
    from holdgate.intent._ask import ask
    from holdgate.intent._tools import profile_tools

__all__ = ["Answer", "ask", "profile_tools"]
__getattr__, __dir__ = exports(__name__, {"_answer": "Answer", "_ask": "ask", "_tools": "profile_tools"})
