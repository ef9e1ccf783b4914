"""Reading text as people really save it. Every file format that holdgate reads comes through here."""

import codecs
import os
from typing import Any, BinaryIO

from holdgate.core._errors import ConfigError

MAX_FILE_BYTES = 64 * 1024 * 1024

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

# What pasting from a chat or a web page leaves behind.
_PASTED = {
    ("```",): "remove the Markdown fence",
    ("“", "”", "‘", "’"): "use straight quotes, not curly ones",
    ("\xa0",): "replace its non-breaking spaces with plain ones",
}


def decode(data: bytes, origin: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, dropping a byte order mark and giving every line a plain newline."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1 and len(data) > 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{origin}:{line}: byte 0x{data[error.start]:02x} is not valid {encoding.upper()}; save the file as UTF-8"
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str], limit: int = MAX_FILE_BYTES) -> str:
    try:
        with open(path, "rb") as file:
            return read_stream(file, str(path), limit)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the file: {error.strerror}; check the path and its rights") from None


def read_stream(stream: BinaryIO, origin: str, limit: int = MAX_FILE_BYTES) -> str:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise ConfigError(f"{origin}: the file is larger than {limit:,} bytes; check that it is the right one")
    return decode(data, origin)


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = next((cure for marks, cure in _PASTED.items() if any(mark in text for mark in marks)), "mend the file")
        raise ConfigError(f"{origin}: not valid TOML: {error}; {hint}") from None
