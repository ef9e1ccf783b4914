"""The text by which a search finds a call. Secrets are masked in it, so that no search can confirm one."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from holdgate.ledger._records import Record

_MOST_VALUES, _VALUE_CHARACTERS, _ALL_CHARACTERS = 1000, 10_000, 50_000


def words_of(record: Record) -> str:
    """Its names, its question, its arguments' values, what was said of it, and its diff."""
    request, ending = record.request, record.ending
    described = request.get("edited") or request
    diff = (ending.get("reading") or described.get("reading") or {}).get("diff")
    said = record.scrub([described.get("ask"), ending.get("reason"), ending.get("error"), diff])
    names = [record.id, record.run_id, record.tool, record.thread, record.principal, record.decided_by]
    values = islice(_texts([names, record.shown_args(), said]), _MOST_VALUES)
    return folded(" ".join(values)[:_ALL_CHARACTERS])


def folded(text: str) -> str:
    """Text without case, and in ASCII, which every database can hold and compares in the same way."""
    return text.casefold().encode("unicode_escape").decode()


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, (dict, list, tuple)):
            yield from _texts(value.values() if isinstance(value, dict) else value)
        elif value is not None:
            yield str(value)[:_VALUE_CHARACTERS]
