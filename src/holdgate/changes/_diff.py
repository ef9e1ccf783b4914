"""Makes unified diffs of one file and of a call's changes, bounded in time and size."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from holdgate.changes._encoding import decode, is_binary, printable
from holdgate.changes._file_state import opened
from holdgate.changes._hidden import NOTHING_HIDDEN, Hidden, following_secrets
from holdgate.changes._model import ADDED, CHANGED, FILE, LINK, REMOVED, PathChange, State, shown_path
from holdgate.core._text import plural

MOST_LINES = 400
_CHARACTERS_A_LINE = 100
_MOST_COMPARED = 5000
"""Comparing takes quadratic time, so a longer stretch of changes is shown as removed and added whole."""
_CONTEXT = 3

_ORDER = (CHANGED, ADDED, REMOVED)
LARGEST_SHOWN = 1 << 20
_MOST_READ, _MOST_FILES, _MOST_STORED_LINES = 4 << 20, 500, 5000
_INSTALLED = frozenset({"node_modules", "site-packages", ".venv", "venv"})
"""A folder that comes or goes in one of these is a package, whose text would bury the project's own changes."""

Sides = Callable[[int], tuple[str, str]]
"""From an entry's position to where its content from before and after is now."""

_Step = tuple[str, int, int, int, int]


class Diff(NamedTuple):
    text: str
    added: int
    removed: int


def diff_of(name: str, old: bytes | None, new: bytes | None, most_lines: int = MOST_LINES) -> Diff:
    """The diff of one file. None is no file."""
    header = [f"--- {'/dev/null' if old is None else name}", f"+++ {'/dev/null' if new is None else name}"]
    if binary := next((data for data in (old, new) if data and is_binary(data)), None):
        word = "added" if old is None else "removed" if new is None else "changed"
        return Diff("\n".join([*header, f"A binary file of {plural(len(binary), 'byte')} is {word}.", ""]), 0, 0)
    body = list(_hunks(_lines(old), _lines(new)))
    kept, room = header, most_lines * _CHARACTERS_A_LINE
    for line in body[:most_lines]:
        if room <= 0:
            break
        kept.append(line if len(line) <= room else f"{line[:room]}… [line cut]")
        room -= len(line)
    if left_out := len(body) + 2 - len(kept):
        kept.append(f"… {plural(left_out, 'more line')} of this diff not shown")
    signs = [line[0] for line in body]
    return Diff(printable("\n".join([*kept, ""])), signs.count("+"), signs.count("-"))


def file_hunks(old: bytes | None, new: bytes | None) -> str:
    """One file's diff without its header, as the store holds it."""
    return diff_of("", old, new, _MOST_STORED_LINES).text.split("\n", 2)[2]


def worth_showing(entries: Sequence[PathChange]) -> list[int]:
    """The positions of the entries that a person may want to read. Changed files come first."""
    folders = (entry.path for entry in entries if entry.has_folder and entry.word != CHANGED)
    packages = {path for path in folders if not _INSTALLED.isdisjoint(path.split("/"))}
    shown = [at for at in _with_text(entries) if entries[at].path.rpartition("/")[0] not in packages]
    return sorted(shown, key=lambda at: _ORDER.index(entries[at].word))


def hunks_of(
    entries: Sequence[PathChange], positions: Iterable[int], sides: Sides, texts: dict[str, bytes] | None = None
) -> dict[str, str]:
    """For as many of these entries as is quick, their paths and their diffs without a header.

    `texts` is given their new content.
    """
    hunks: dict[str, str] = {}
    read = 0
    for position in positions:
        if read > _MOST_READ or len(hunks) >= _MOST_FILES:
            break
        entry = entries[position]
        if (largest := max(state.size for state in (entry.before, entry.after) if state)) > LARGEST_SHOWN:
            hunks[entry.path] = f"A file of {plural(largest, 'byte')} is {entry.word}.\n"
            continue
        with suppress(OSError):
            old, new = map(content_at, sides(position), (entry.before, entry.after))
            read += len(old or b"") + len(new or b"")
            hunks[entry.path] = file_hunks(old, new)
            if texts is not None and new is not None:
                texts[entry.path] = new
    return hunks


def patch_of(
    entries: Sequence[PathChange],
    hunks: Mapping[str, str],
    cwd: str,
    first: Iterable[str] = (),
    hidden: Hidden = NOTHING_HIDDEN,
) -> str:
    leading, parts, hidden = set(first), [], following_secrets(hidden, [(entries, hunks)])
    for entry in sorted(entries, key=lambda entry: (entry.path not in leading, _ORDER.index(entry.word))):
        if hunks.get(entry.path):
            name = shown_path(entry.path, cwd)
            old, new = (name if _is_text(state) else "/dev/null" for state in (entry.before, entry.after))
            is_shown = not hidden.covers(entry.path)
            text = (
                hidden.mask(hunks[entry.path]) if is_shown else f"This file is {entry.word}. Its text is not shown.\n"
            )
            parts.append(f"--- {old}\n+++ {new}\n{text}")
    if missing := [at for at in _with_text(entries) if entries[at].path not in hunks]:
        parts.append(f"… the diff of {plural(len(missing), 'more file')} is not shown\n")
    return "".join(parts)


def _is_text(state: State | None) -> bool:
    return state is not None and state.kind in (FILE, LINK)


def _with_text(entries: Sequence[PathChange]) -> Iterator[int]:
    for at, entry in enumerate(entries):
        if (_is_text(entry.before) or _is_text(entry.after)) and not entry.incidental and "/.git/" not in entry.path:
            yield at


def content_at(path: str, state: State | None) -> bytes | None:
    if state is None or not _is_text(state):
        return None
    if state.kind == LINK:
        return b"a link to " + os.fsencode(state.target) + b"\n"
    with opened(path) as file:
        if len(data := file.read(min(state.size or LARGEST_SHOWN, LARGEST_SHOWN) + 1)) > LARGEST_SHOWN:
            raise OSError(errno.EFBIG, "it is too large to show", path)
        return data


def _lines(data: bytes | None) -> list[str]:
    *whole, rest = decode(data or b"")[0].split("\n")
    return [*whole, f"{rest}\n\\ No newline at end of file"] if rest else whole


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _groups(old, new):
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            signed = [(" " if kind == "equal" else "-", old[old_start:old_end])]
            signed += [] if kind == "equal" else [("+", new[new_start:new_end])]
            yield from (sign + line.removesuffix("\r") for sign, lines in signed for line in lines)


def _groups(old: list[str], new: list[str]) -> Iterable[Sequence[_Step]]:
    """The changes, with their context. Only what lies between the common start and the common end is compared."""
    if old == new:
        return []
    if not (old and new):
        return [[("replace", 0, len(old), 0, len(new))]]
    head = _in_common(old, new)
    tail = _in_common(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    steps: list[_Step] = [("replace", head, old_end, head, new_end)]
    if max(old_end, new_end) - head <= _MOST_COMPARED:
        compared = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
        steps = [(kind, head + a, head + b, head + c, head + d) for kind, a, b, c, d in compared]

    class Whole(SequenceMatcher[str]):
        def get_opcodes(self) -> list[Any]:
            return [("equal", 0, head, 0, head), *steps, ("equal", old_end, len(old), new_end, len(new))]

    return Whole().get_grouped_opcodes(_CONTEXT)


def _in_common(old: list[str], new: list[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
