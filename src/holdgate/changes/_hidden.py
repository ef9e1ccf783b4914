"""Follows a secret's text to other files, so that no diff shows it there either.

A later call may have nothing to do with the secret file, which may be gone by then. So the store's file `hidden` lists
the paths that such a file has reached, and digests of the lines in which a secret value has been seen.
"""

import json
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from holdgate.changes._model import PathChange, State
from holdgate.changes._store_folder import store_folder

_SHORTEST_SECRET_LINE = 12


class Hidden(NamedTuple):
    """What a diff never shows."""

    covers: Callable[[str], bool] = lambda path: False
    """Tells the files whose whole text is hidden."""
    mask: Callable[[str], str] = str
    """Takes the values of secrets out of another file's text."""


NOTHING_HIDDEN = Hidden()


def following_secrets(hidden: Hidden, calls: Iterable[tuple[Sequence[PathChange], Mapping[str, str]]]) -> Hidden:
    """Also hides the text of hidden files wherever earlier calls or these, with their entries and hunks, took it."""
    known = _remembered()
    wider = Hidden(lambda path: path in known or hidden.covers(path), lambda text: _without(hidden.mask(text), known))
    for entries, hunks in calls:
        secret, reached = _followed(entries, hunks, hunks, wider.covers)
        # The mask cannot know the values that a secret file no longer has, or does not have yet.
        lines = (line for entry in secret for line in hunks.get(entry.path, "").split("\n"))
        known.update(reached, map(_digest, filter(_may_be_secret, lines)))
    return wider


def remember_secrets(hidden: Hidden, entries: Sequence[PathChange], hunks: Mapping[str, str]) -> None:
    """Note where one call has taken secret files and values."""
    known = _remembered()
    own = {entry.path for entry in entries if not entry.incidental and "/.git/" not in entry.path}
    secret, found = _followed(entries, hunks, own, lambda path: path in known or hidden.covers(path))
    for path in hunks.keys() - found - {entry.path for entry in secret}:
        if (masked := hidden.mask(hunks[path])) != hunks[path]:
            found.update(map(_digest, set(hunks[path].split("\n")).difference(masked.split("\n"))))
    if found - known:
        with suppress(OSError), open(_file(), "a") as file:
            file.write(f"\n{json.dumps(sorted(found - known))}")


def _followed(
    entries: Sequence[PathChange], hunks: Mapping[str, str], among: Container[str], covers: Callable[[str], bool]
) -> tuple[list[PathChange], set[str]]:
    """A call's entries of hidden files, and the paths `among` some at which their content has arrived."""
    arrived = {entry.path: _marks_of(entry.after) for entry in entries if entry.path in among}
    marks = {mark for each in arrived.values() for mark in each}
    secret = [e for e in entries if (e.path in hunks or _marks_of(e.before) & marks) and covers(e.path)]
    contents = {mark for entry in secret for mark in _marks_of(entry.before)}
    return secret, {path for path, each in arrived.items() if each & contents}


def _marks_of(state: State | None) -> set[str]:
    """What tells a file's content under another name. Among thousands, only its size and time are known."""
    if not (state and state.size):
        return set()
    return {state.digest, f"{state.size}:{state.mtime}" if state.mtime else ""} - {""}


def _may_be_secret(line: str) -> bool:
    return line[:1] in "-+ " and len(line) > _SHORTEST_SECRET_LINE


def _without(hunks: str, known: set[str]) -> str:
    if not known:
        return hunks
    return "\n".join(f"{line[:1]}[secret]" if _digest(line) in known else line for line in hunks.split("\n"))


def _digest(line: str) -> str:
    """Of a diff's line without its sign."""
    return sha256(line[1:].encode(errors="replace")).hexdigest()[:16]


def _remembered() -> set[str]:
    known: set[str] = set()
    with suppress(OSError), open(_file(), "rb") as file:
        for line in file:
            with suppress(ValueError):  # A full disk may have cut it short.
                known.update(json.loads(line))
    return known


def _file() -> str:
    return os.path.join(store_folder(), "hidden")
