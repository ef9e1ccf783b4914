"""A unified diff for the approver, bounded in time and size."""

from collections.abc import Iterator
from typing import NamedTuple

from holdgate.builtin._encoding import decode, is_binary, printable
from holdgate.core._text import plural

MOST_LINES = 400
_MOST_CHARACTERS = 40_000
_MOST_COMPARED = 5000
"""Comparing takes quadratic time, so a longer stretch of changes is shown as removed and added whole."""
_CONTEXT = 3


class Diff(NamedTuple):
    text: str
    added: int
    removed: int


def diff_of(name: str, old: bytes | None, new: bytes | None) -> Diff:
    """None is no file."""
    header = [f"--- {'/dev/null' if old is None else name}", f"+++ {'/dev/null' if new is None else name}"]
    if old is not None and is_binary(old):
        return Diff("\n".join([*header, f"A binary file of {plural(len(old), 'byte')} is changed.", ""]), 0, 0)
    body = list(_hunks(_lines(old), _lines(new)))
    kept, room = header, _MOST_CHARACTERS
    for line in body[:MOST_LINES]:
        if room <= 0:
            break
        kept.append(line if len(line) <= room else f"{line[:room]}… [line cut]")
        room -= len(line)
    if left_out := len(body) + 2 - len(kept):
        kept.append(f"… {plural(left_out, 'more line')} of this diff are not shown")
    signs = [line[0] for line in body]
    return Diff(printable("\n".join([*kept, ""])), signs.count("+"), signs.count("-"))


def _lines(data: bytes | None) -> list[str]:
    *whole, rest = decode(data or b"")[0].split("\n")
    return [*whole, f"{rest}\n\\ No newline at end of file"] if rest else whole


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    from difflib import SequenceMatcher

    head = max(0, _in_common(old, new) - _CONTEXT)
    old, new = old[head:], new[head:]
    if (tail := _in_common(old[_CONTEXT:][::-1], new[_CONTEXT:][::-1]) - _CONTEXT) > 0:
        old, new = old[:-tail], new[:-tail]
    groups: list[list[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        groups = [list(group) for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)]
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_range(head + first[1], head + last[2])} +{_range(head + first[3], head + last[4])} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            signed = [(" " if kind == "equal" else "-", old[old_start:old_end])]
            signed += [] if kind == "equal" else [("+", new[new_start:new_end])]
            yield from (sign + line.removesuffix("\r") for sign, lines in signed for line in lines)


def _in_common(old: list[str], new: list[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
