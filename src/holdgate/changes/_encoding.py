"""Decodes a file's bytes in such a way that the text gives back the very same bytes."""

import codecs
import re
from collections import Counter, defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

_STRAY = re.compile("[\ud800-\udfff]")
_REAL_NON_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")
_BREAK = re.compile("(\r?\n)")


class Encoding(NamedTuple):
    name: str
    mark: bytes = b""

    @property
    def wide(self) -> bool:
        return self.name.startswith(("utf-16", "utf-32"))

    def decode(self, data: bytes) -> str:
        return data[len(self.mark) :].decode(self.name, self._errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self._errors)

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.wide else "surrogateescape"


UTF8, WESTERN = Encoding("utf-8"), Encoding("cp1252")
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKED = (
    Encoding("utf-8", codecs.BOM_UTF8),
    Encoding("utf-32-le", codecs.BOM_UTF32_LE),
    Encoding("utf-32-be", codecs.BOM_UTF32_BE),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE),
)


def marked(data: bytes) -> Encoding | None:
    """The encoding that a byte order mark declares."""
    return next((encoding for encoding in _MARKED if data.startswith(encoding.mark)), None)


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:512] and not (marked(data) or UTF8).wide


def decode(data: bytes) -> tuple[str, Encoding]:
    """Decode by the mark, else as UTF-8, else as Windows-1252. A byte that fits none is kept as a lone surrogate."""
    if encoding := marked(data):
        with suppress(UnicodeError):
            return encoding.decode(data), encoding
    return decode_unmarked(data)


def decode_unmarked(data: bytes) -> tuple[str, Encoding]:
    text = UTF8.decode(data)
    if text.isascii() or _REAL_NON_ASCII.search(text):
        return text, UTF8
    return WESTERN.decode(data), WESTERN


def printable(text: str) -> str:
    """The text without the stand-ins for stray bytes, which JSON and terminals cannot carry."""
    return text if text.isascii() else _STRAY.sub("\ufffd", text)


def usual_ending(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_endings(new: str, old: str, usual: str) -> str:
    """`new` with the line endings of the `old` text that it replaces. A line that stays keeps its own."""
    old_parts, parts = _BREAK.split(old), _BREAK.split(new)
    counts = Counter(old_parts[1::2])
    usual = counts.most_common(1)[0][0] if counts else usual
    endings: defaultdict[str, deque[str]] = defaultdict(deque)
    if len(counts) > 1:
        for line, ending in zip(old_parts[::2], old_parts[1::2], strict=False):
            endings[line].append(ending)
    for index in range(1, len(parts), 2):
        own = endings.get(parts[index - 1])
        ending = own.popleft() if own else usual
        # A carriage return that the caller spelled out is meant.
        parts[index] = max(parts[index], ending, key=len)
    return "".join(parts)
