"""The lock file: the contracts that a person has reviewed, and how the present ones differ from them."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from holdgate.backends._source import Contracts
from holdgate.config._files import read_text, write_whole
from holdgate.config._shape import Document, Shape
from holdgate.core._errors import ConfigError
from holdgate.core._json import parse_json, to_text
from holdgate.core._text import shorten

VERSION = 1
_SHAPE: Shape = {"version": int, "sources": {"*": {"*": {"description": str, "tier": str, "schema": {"*": object}}}}}
_LARGEST = 1024**3
_ABSENT = object()

Pins = dict[str, Contracts]
"""Contracts by source, such as `mcp.git`."""


class Drift(NamedTuple):
    source: str
    tool: str
    change: str
    """`added`, `removed` or `changed`."""
    details: list[str]


def read_lock(path: str) -> Pins | None:
    """The pins, or None if there is no lock file."""
    if not os.path.lexists(path):
        return None
    document = Document(path, read_text(path, _LARGEST))
    try:
        lock = parse_json(document.text)
    except ValueError as error:
        raise ConfigError(f"{path}: not valid JSON: {error}; restore it, or delete it and run `holdgate pin`") from None
    if not isinstance(lock, dict) or lock.get("version") != VERSION or "sources" not in lock:
        raise ConfigError(f"{path}: not a lock file of version {VERSION}; upgrade holdgate, or delete it and pin again")
    document.check(lock, _SHAPE)
    pins: Pins = lock["sources"]
    return pins


def write_lock(path: str, pins: Pins) -> None:
    """Replace the file in one step, since a running gate reads it."""
    text = json.dumps({"version": VERSION, "sources": pins}, indent=2, sort_keys=True)
    try:
        write_whole(path, f"{text}\n".encode("ascii"))
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the file: {error.strerror}; check the folder and its rights") from None


def drift(pinned: Pins, present: Pins) -> list[Drift]:
    found = []
    for source in sorted({*pinned, *present}):
        old, new = pinned.get(source, {}), present.get(source, {})
        for tool in sorted({*old, *new}):
            if tool not in new:
                found.append(Drift(source, tool, "removed", []))
            elif tool not in old:
                found.append(Drift(source, tool, "added", [f"{new[tool]['tier']}: {new[tool]['description']}"]))
            elif old[tool] != new[tool]:
                found.append(Drift(source, tool, "changed", list(_differences(old[tool], new[tool], ""))))
    return found


def _differences(old: Any, new: Any, place: str) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in sorted({*old, *new}):
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{place}.{key}".lstrip("."))
    elif old is _ABSENT:
        yield f"{place}: added {to_text(new)}"
    elif new is _ABSENT:
        yield f"{place}: removed"
    elif old != new:
        # The new text is never cut: the end of a description is where an instruction to the model would hide.
        yield f"{place}: {shorten(to_text(old), 200)} -> {to_text(new)}"
