"""The text by which a search finds a call or a prompt, and the terms that are looked for in it.

Secrets are masked in that text, so that no search can confirm one. Tabs part its values. Its numbers stand once more at
its end, each on a line of its own, so that 42 finds neither 421 nor a random id that has these digits.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from holdgate.ledger._records import Record

_MOST_VALUES, _VALUE_CHARACTERS, _ALL_CHARACTERS = 1000, 10_000, 50_000
_UUID_OR_WORD = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-z]+"


class Term(NamedTuple):
    """One word or quoted phrase of a search, as patterns for LIKE whose escape is a slash."""

    patterns: list[str]
    """The text must fit all of them."""
    id_pattern: str | None
    """Or else the id of the call or of its run must fit this one."""


def words_of(record: Record) -> str:
    """Its names, its question, its arguments' values, what was said of it, and its diff."""
    request, ending = record.request, record.ending
    described = request.get("edited") or request
    diff = (ending.get("reading") or described.get("reading") or {}).get("diff")
    said = record.scrub([described.get("ask"), ending.get("reason"), ending.get("error"), diff])
    return searchable([record.tool, record.thread, record.principal, record.decided_by, record.shown_args(), said])


def searchable(values: Iterable[Any]) -> str:
    """The text by which a search finds these values."""
    text = "\t".join(islice(_texts(values), _MOST_VALUES))[:_ALL_CHARACTERS].casefold()
    return "\n".join([_in_ascii(text), *dict.fromkeys(_numbers(text)), ""])


def terms_of(text: str) -> list[Term]:
    """Split a search into its words and its phrases. A phone types curly quotes."""
    found = re.findall(r'["“”„]([^"“”„]*)(?:["“”]|$)|(\S+)', text.casefold())
    return [_term(words) for phrase, word in found if (words := (phrase or word).split())]


def _term(words: list[str]) -> Term:
    text = " ".join(words)
    numbers = [f"%\n{word}\n%" for word in words if word.isascii() and word.isdigit()]
    as_typed = "%" + re.sub(r"[%_/]", r"/\g<0>", _in_ascii(text)) + "%"
    is_id = re.fullmatch("[0-9a-f]{6,16}", text)
    return Term(numbers if numbers and len(words) == 1 else [as_typed, *numbers], f"{text}%" if is_id else None)


def _numbers(text: str) -> Iterator[str]:
    """The runs of digits, except in what looks like a random id, where they alternate with letters."""
    for word in re.findall(_UUID_OR_WORD, text):
        if not word.isalpha():
            runs = re.findall("[0-9]+", word)
            if len(runs) == 1 or len(word) < 6 or len(word) - len("".join(runs)) == 1:
                yield from runs


def _in_ascii(text: str) -> str:
    """Escape text as ASCII, which every database can hold, and compares in the same way."""
    return "\t".join(value.encode("unicode_escape").decode() for value in text.split("\t"))


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, (dict, list, tuple)):
            yield from _texts(value.values() if isinstance(value, dict) else value)
        elif value is not None:
            yield " ".join(str(value)[:_VALUE_CHARACTERS].split())
