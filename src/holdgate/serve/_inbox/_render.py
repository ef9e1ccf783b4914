"""Templates to HTML. Whatever a template prints is escaped, and so is every character that could hide or reorder."""

import hashlib
import os
import re
from collections.abc import Iterator
from datetime import datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse

from holdgate.core._json import to_text
from holdgate.core._text import plural, shorten, visible
from holdgate.runtime._proposal import who_runs
from holdgate.serve._inbox._fields import fields_of, json_text
from holdgate.serve._inbox._requests import REVIEWER, base_of, desk_of, path_of

STATIC = {file.name: file.read_bytes() for file in files(__package__).joinpath("static").iterdir() if file.is_file()}
_STAMP = hashlib.sha256(b"".join(STATIC[name] for name in sorted(STATIC))).hexdigest()[:12]
_UNUSUAL = re.compile(r"[^ -~\n\t]")


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    reviewer = request.scope.get(REVIEWER)
    frame = {"base": base_of(request), "path": path_of(request), "reviewer": reviewer and reviewer.name}
    return HTMLResponse(_TEMPLATES.get_template(template).render(frame, owns=desk_of(request).owns, **values), status)


def _printed(value: Any) -> Any:
    return visible(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def _marked(text: str) -> Markup:
    """Text with its escapes highlighted, so that they cannot be mistaken for typed backslashes."""

    def mark(match: re.Match[str]) -> str:
        shown = visible(match[0])
        return shown if shown == match[0] else f"<mark>{shown}</mark>"

    return Markup(_UNUSUAL.sub(mark, str(escape(text))))


def _is_prose(value: Any) -> bool:
    """Whether a value can be shown bare. Quotes tell "7" from 7, and show blanks at either end."""
    if not isinstance(value, str) or not value.strip():
        return False
    return "\n" in value or not re.fullmatch(r'\s.*|.*\s|true|false|null|-?[0-9][0-9.eE+-]*|".*"|\[.*\]|\{.*\}', value)


def _compact(value: Any) -> str:
    return text if len(text := to_text(value)) <= 60 else json_text(value)


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    # Before the first hunk, +++ and --- name files. After it they are changed lines that start with -- or ++.
    in_hunk = False
    for line in diff.removesuffix("\n").split("\n"):
        in_hunk = in_hunk or line.startswith("@@")
        meta = line.startswith("@@") or (not in_hunk and line.startswith(("+++", "---")))
        yield "meta" if meta else {"+": "added", "-": "removed"}.get(line[:1], "same"), line


def _time(moment: datetime, style: str = "relative") -> Markup:
    tag = Markup('<time datetime="{}" data-style="{}">{}</time>')
    return tag.format(moment.isoformat(timespec="seconds"), style, f"{moment:%Y-%m-%d %H:%M} UTC")


_TEMPLATES = Environment(
    loader=PackageLoader("holdgate.serve._inbox"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_printed,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(stamp=_STAMP, fields_of=fields_of, who_runs=who_runs, plural=plural)
_TEMPLATES.tests.update(prose=_is_prose)
_TEMPLATES.filters.update(
    marked=_marked,
    compact=_compact,
    one_line=lambda value, room=200: shorten(value if isinstance(value, str) else to_text(value), room),
    diff_lines=_diff_lines,
    time=_time,
    words=lambda name: str(name).replace("_", " "),
    gate_name=lambda gate: os.path.basename(gate) if os.path.isabs(gate) and gate != "/" else gate,
    sentence=lambda text: text[:1].upper() + text[1:],
)
