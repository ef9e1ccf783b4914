"""How much a ledger takes. docs/operating.md states these numbers."""

from typing import Any

from holdgate.core._json import to_text

HELD_CALLS = 100_000
"""In one gate."""
OUTPUT_CHARACTERS = 16_000_000
EVENT_CHARACTERS = 100_000
"""Of a call's arguments, or of a reason, note or error, in one event."""
_ARGUMENT_CHARACTERS = 2000


def cut(value: Any, limit: int) -> Any:
    """The JSON value itself if its text is within the limit, and otherwise the start of that text, saying so."""
    text = value if isinstance(value, str) else to_text(value)
    if len(text) <= limit:
        return value
    return f"[cut to the first {limit:,} of {len(text):,} characters] {text[:limit]}"


def cut_arguments(args: Any) -> Any:
    """Arguments for an event. The long ones give way first, so that a large body does not hide its recipient."""
    if isinstance(args, dict) and len(to_text(args)) > EVENT_CHARACTERS:
        return cut({name: cut(value, _ARGUMENT_CHARACTERS) for name, value in args.items()}, EVENT_CHARACTERS)
    return args
