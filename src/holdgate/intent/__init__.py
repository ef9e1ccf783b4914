"""Plain words to one validated, read-only command: no model, no network, and a refusal in place of a guess."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.intent._answer import Answer as Answer
    from holdgate.intent._ask import ask as ask
    from holdgate.intent._tools import profile_tools as profile_tools
else:
    __getattr__, __dir__ = exports(__name__)
