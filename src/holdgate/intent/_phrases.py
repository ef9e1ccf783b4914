"""The phrase notation, and the trie that matches every phrase of a profile at once.

    word  words?  a|b  (two words)  [optional]  <list>  {slot}  {slot:operand}
    ^ the start of a clause  $ its end  * the rest of it

The trie grows only where a request walks it, so a phrase with many alternatives costs nothing until it is met.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from holdgate.core._text import quote, suggest
from holdgate.intent._tokens import fold

_LEXEME = re.compile(r"\{[^{}]*\}|<[\w-]+>|[\[\]()|]|[^\s\[\]()|]+")
_CLOSERS = {"(": ")", "[": "]"}

Slot: TypeAlias = frozenset[tuple[str, str]]
"""Pairs of a name and an operand. With several, as in `{since+until}`, each operand must read the same tokens."""
Item: TypeAlias = "str | Slot | list[tuple[Item, ...]]"
"""A word, a slot, or a choice between sequences."""


class PhraseParser:
    """Parses phrases, and gathers the words that they use. A faulty phrase raises `ValueError`."""

    def __init__(self, lists: Mapping[str, Sequence[str]], operand_of: Callable[[str, str], str]) -> None:
        self.words: set[str] = set()
        self.slots: set[str] = set()
        self._lists = lists
        self._operand_of = operand_of
        self._parsed: dict[str, Item | None] = {}

    def parse(self, phrase: str) -> tuple[Item, ...]:
        return self._sequence(_LEXEME.findall(phrase)[::-1], None)

    def _sequence(self, rest: list[str], closer: str | None) -> tuple[Item, ...]:
        items = []
        while rest and rest[-1] != closer:
            item = self._atom(rest)
            if rest and rest[-1] == "|":
                options: list[tuple[Item, ...]] = [(item,)]
                while rest and rest[-1] == "|":
                    rest.pop()
                    options.append((self._atom(rest),))
                item = options
            items.append(item)
        if closer and not (rest and rest.pop()):
            raise ValueError(f"a {closer} is missing; close the bracket")
        if not items:
            raise ValueError("a phrase or bracket is empty; put words in it")
        return tuple(items)

    def _atom(self, rest: list[str]) -> Item:
        lexeme = rest.pop() if rest else "|"
        if lexeme in _CLOSERS:
            inner = self._sequence(rest, _CLOSERS[lexeme])
            return [inner] if lexeme == "(" else [inner, ()]
        if lexeme in ")]|" or (lexeme[0] == "{") != (lexeme[-1] == "}"):
            raise ValueError(f"{quote(lexeme)} is out of place; check the brackets and bars round it")
        if lexeme[0] == "{":
            parts = [part.partition(":") for part in lexeme[1:-1].split("+")]
            self.slots.update(name for name, _, _ in parts)
            return frozenset((name, self._operand_of(name, operand)) for name, _, operand in parts)
        if lexeme[0] == "<" and lexeme[-1] == ">":
            return self._list(lexeme[1:-1])
        word = fold(lexeme)
        if word.endswith("?"):
            self.words.update((word[:-1], word[:-2]))
            return [(word[:-1],), (word[:-2],)]
        self.words.add(word)
        return word

    def _list(self, name: str) -> Item:
        if name not in self._lists:
            raise ValueError(f"there is no list {quote(name)}; {suggest(name, self._lists)}")
        if name not in self._parsed:
            self._parsed[name] = None
            self._parsed[name] = [self.parse(phrase) for phrase in self._lists[name]]
        if (parsed := self._parsed[name]) is None:
            raise ValueError(f"the list {quote(name)} holds itself; break the circle")
        return parsed


class Edges:
    def __init__(self) -> None:
        self.words: dict[str, PhraseNode] = {}
        """By word, and by `^`, `$` and `*`."""
        self.slots: dict[str, dict[Slot, PhraseNode]] = {}
        """By the first operand of the slot."""
        self.ends: list[Any] = []
        """The meanings of the phrases that end here."""


class PhraseNode:
    """A place in the trie: what remains of every phrase that leads here, with its meaning."""

    def __init__(self) -> None:
        self.remainders: list[tuple[tuple[Item, ...], Any]] = []

    @cached_property
    def edges(self) -> Edges:
        edges, pending = Edges(), self.remainders[::-1]
        while pending:
            items, meaning = pending.pop()
            if not items:
                edges.ends.append(meaning)
            elif isinstance(first := items[0], list):
                pending += [(option + items[1:], meaning) for option in reversed(first)]
            elif isinstance(first, str):
                edges.words.setdefault(first, PhraseNode()).remainders.append((items[1:], meaning))
            else:
                by_slot = edges.slots.setdefault(min(first)[1], {})
                by_slot.setdefault(first, PhraseNode()).remainders.append((items[1:], meaning))
        return edges
