"""Patterns in which `*` spans anything. They are matched without backtracking."""

from functools import lru_cache


@lru_cache(maxsize=4096)  # Each rule is tried on every spelling of every part of a command.
def split_stars(pattern: str) -> tuple[str, ...]:
    r"""The literal pieces between the stars. `\*` is a literal star."""
    return tuple(piece.replace("\0", "*") for piece in pattern.replace("\\*", "\0").split("*"))


def fits(pattern: str, text: str) -> bool:
    pieces = split_stars(pattern)
    if len(pieces) == 1:
        return text == pieces[0]
    start, end = len(pieces[0]), len(text) - len(pieces[-1])
    if start > end or not text.startswith(pieces[0]) or not text.endswith(pieces[-1]):
        return False
    # The leftmost place for each piece leaves the most room for the next.
    for piece in pieces[1:-1]:
        found = text.find(piece, start, end)
        if found < 0:
            return False
        start = found + len(piece)
    return True
