"""A fetched body as text: its charset, and HTML as Markdown."""

import codecs
import json
import os
import re
import sys
from contextlib import suppress
from itertools import islice
from tempfile import NamedTemporaryFile

from holdgate.changes._encoding import decode, is_binary, marked, printable
from holdgate.core._errors import ToolError
from holdgate.process._runner import run

MOST_ELEMENTS = 20_000
_MOST_MARKDOWN = 16 * 1024 * 1024

_OPENING_TAG = re.compile("<[A-Za-z!?]")
_DECLARED = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?\s*([\w.:-]+)""", re.IGNORECASE)
# Browsers read these labels as the wider encodings that pages really use.
_WIDER = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip", "application/gzip")


def text_of(body: bytes, media_type: str, charset: str | None) -> str | None:
    """Decode by the byte order mark, the header, the page's own word, or else the bytes. None if it is no text."""
    if media_type.startswith(_BINARY_TYPES) and not media_type.endswith("+xml"):
        return None
    declared = _DECLARED.search(body[:4096]) if "ml" in media_type or not media_type else None
    # A page whose declaration could be read as ASCII is not in UTF-16, whatever it says.
    own = declared and re.sub(r"(?i)utf-?(16|32).*", "utf-8", declared[1].decode())
    for label in () if marked(body) else filter(None, [charset, own]):
        with suppress(LookupError, ValueError):
            name = codecs.lookup(label).name
            return printable(body.decode(_WIDER.get(name, name), "replace"))
    return None if is_binary(body) else printable(decode(body)[0])


def is_html(media_type: str, text: str) -> bool:
    if media_type:
        return media_type in ("text/html", "application/xhtml+xml")
    return text[:1000].lstrip().lower().startswith(("<!doctype html", "<html"))


def first_elements(html: str) -> str:
    """As much of a page as is worth converting, which takes time and memory for every element."""
    past = next(islice(_OPENING_TAG.finditer(html), MOST_ELEMENTS, None), None)
    return html if past is None else html[: past.start()]


def markdown_of(html: str, url: str, seconds: float) -> str:
    """The page as Markdown. Raises `TimeoutError` if that takes longer than `seconds`."""
    with NamedTemporaryFile("w", prefix="holdgate-", encoding="ascii") as file:
        json.dump([html, url], file)
        file.flush()
        # The child imports from where this process does, and never from a folder just because it runs there.
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
        argv = [sys.executable, "-P", "-m", "holdgate.builtin._web._markdown", file.name]
        end = run(argv, env=env, timeout=seconds, limit=_MOST_MARKDOWN)
    if end.timed_out:
        raise TimeoutError
    if end.exit_code != 0:
        why = end.spawn_error or end.stderr.text.strip().rpartition("\n")[2] or "the converter was killed"
        raise ToolError(f"it could not be made Markdown ({why}); fetch it with format raw")
    return end.stdout.text
