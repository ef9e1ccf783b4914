"""Values as text for a page: nothing in them hides, a long one is cut and says so, and an edit shows what changed."""

import json
import re
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from holdgate.core._json import digest, to_text
from holdgate.core._text import shorten, visible
from holdgate.core.contracts._schema import Schema, View

ROOM = 5000
"""The characters of one value that a list or a run's page shows."""
MOST_ARGUMENTS = 50

_UNUSUAL = re.compile(r"[^ -~\n\t]")


class Excerpt(NamedTuple):
    text: str
    is_prose: bool
    length: int
    """Of the whole text."""


def excerpt(value: Any, room: int | None = ROOM) -> Excerpt:
    prose = is_prose(value)
    text = value if prose else to_text(value)
    if room is not None and len(text) > room:
        return Excerpt(text[:room], prose, len(text))
    text = text if prose or len(text) <= 60 else json_text(value)
    return Excerpt(text, prose, len(text))


def is_long(value: Any) -> bool:
    return len(value if isinstance(value, str) else to_text(value)) > ROOM


def is_prose(value: Any) -> bool:
    """Whether a value can be shown bare. Quotes tell "7" from 7, and show blanks at either end."""
    if not isinstance(value, str) or not value.strip():
        return False
    ends = value if len(value) <= ROOM else value[:100] + value[-100:]
    return "\n" in value or not re.fullmatch(r'\s.*|.*\s|true|false|null|-?[0-9][0-9.eE+-]*|".*"|\[.*\]|\{.*\}', ends)


def json_text(value: Any) -> str:
    """JSON in which nothing hides."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return text if shows(text) else "".join(c if shows(c) else json.dumps(c)[1:-1] for c in text)


def shows(text: str) -> bool:
    return visible(text, keep="\n\t") == text


def one_line(value: Any, room: int = 200) -> str:
    text = value if isinstance(value, str) else to_text(value)
    # A path's last part says the most.
    return f"…{text[1 - room :]}" if len(text) > room and re.fullmatch(r"/\S{,4096}", text) else shorten(text, room)


class EditedArgument(NamedTuple):
    name: str
    old: Any
    new: Any
    left_out: bool
    """It is no longer given, which is not the same as null."""
    default: Any
    """What a left-out argument then is, if its schema says."""


def edits_between(old: Any, new: Any, schema: dict[str, Any]) -> list[EditedArgument]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return []
    names = [
        name for name in {**old, **new} if name not in old or name not in new or digest(old[name]) != digest(new[name])
    ]
    root = Schema(schema).view
    return [
        EditedArgument(name, old.get(name), new.get(name), name not in new, default_of(root.child(name)))
        for name in names
    ]


def default_of(view: View) -> Any:
    return None if view.secret else next(iter(view.all("default")), None)


def apart(old: Any, new: Any, room: int) -> tuple[Any, Any]:
    """Two values, of which only `room` characters are shown. If they first differ later, they start shortly before."""
    first, second = (value if isinstance(value, str) else to_text(value) for value in (old, new))
    shorter, longer = sorted(map(len, (first, second)))
    same = next((at for at in range(shorter) if first[at] != second[at]), shorter)
    if longer <= room or same < room // 2 or first == second:
        return old, new
    start = same - min(room // 3, 200)
    return f"…{first[start:]}", f"…{second[start:]}"


def printed_by(output: Any) -> Any:
    """What a command printed, out of the object in which a coding agent reports it."""
    if not isinstance(output, dict):
        return output
    for streams in (("stdout", "stderr"), ("returnDisplay",), ("llmContent",)):
        if isinstance(output.get(streams[0]), str):
            return "\n".join(str(output[name]).rstrip("\n") for name in streams if output.get(name))
    return output


def marked(text: str) -> Markup:
    """Text with its escapes highlighted, so that they cannot be mistaken for typed backslashes."""

    def mark(match: re.Match[str]) -> str:
        shown = visible(match[0])
        return shown if shown == match[0] else f"<mark>{shown}</mark>"

    return Markup(_UNUSUAL.sub(mark, str(escape(text))))
