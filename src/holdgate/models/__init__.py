"""Models' wire formats, and a small agent loop. None of it imports a provider's SDK."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.models._formats import format_results, next_messages, parse_reply, tool_definitions
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "_formats": "format_results next_messages parse_reply tool_definitions",
        },
    )

__all__ = ["format_results", "next_messages", "parse_reply", "tool_definitions"]
