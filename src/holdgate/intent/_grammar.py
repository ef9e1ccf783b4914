"""Reading a request: the fewest phrases that cover it, and the facts that they state."""

import os
import re
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from holdgate.intent._facts import Facts, Outcome, Template
from holdgate.intent._phrases import PhraseNode
from holdgate.intent._tokens import Token

UNKNOWN = "unknown"
"""The fact that holds the tokens which no phrase covers."""

_PHRASE_COST, _ANCHOR_GAIN, _UNKNOWN_COST = 100, 10, 1000
_MOST_WORDS_IN_A_PATH = 4
_MOST_WORDS_IN_AN_ASIDE = 12
_JOINERS = frozenset({"and", "then", "but", "except", "what", "which", "who", "when", "where", "how", "show"})

Captures: TypeAlias = tuple[tuple[str, str, int], ...]
"""The name, value and first token of each slot."""
Match: TypeAlias = tuple[int, int, "Meaning", Captures]
"""The end, the cost, the meaning and the slots of a phrase that was found."""


class Meaning(NamedTuple):
    rank: int
    """Where it stands in the profile. Of two readings of the same tokens, the earlier wins."""
    outcome: Outcome
    opens: bool = False


class Operand:
    """A kind of value: one token that matches a pattern, or a phrase of its `forms`."""

    def __init__(self, table: dict[str, Any]) -> None:
        self.pattern: re.Pattern[str] | None = None
        self.valid: re.Pattern[str] | None = None
        self.only: str | None = table.get("only")
        self.on_disk: bool = table.get("on_disk", False)
        self.excepted: frozenset[str] = frozenset()
        self.forms: PhraseNode | None = None


class ParsedRequest:
    """What a request said."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.facts: Facts = {}
        self.spans: dict[str, list[tuple[int, int]]] = {}
        """The tokens that stated each fact."""
        self.places: dict[str, list[int]] = {}
        """The token at which each value from a slot begins."""

    def wording(self, name: str) -> str:
        start, end = self.spans.get(name, [(0, 0)])[-1]
        return " ".join(token.text for token in self.tokens[start:end]).replace(" 's", "'s") or name


class Grammar:
    """The phrases and operands of a profile."""

    def __init__(self) -> None:
        self.root = PhraseNode()
        self.operands: dict[str, Operand] = {}
        self.vocabulary: set[str] = set()
        self.skip: frozenset[str] = frozenset()
        self.ignore: re.Pattern[str] | None = None
        self.classify = lru_cache(maxsize=4096)(self._classify)

    def read(self, tokens: list[Token], cwd: str) -> ParsedRequest:
        tokens = self._without_skipped(tokens)
        on_disk: set[int] = set()
        if any(operand.on_disk for operand in self.operands.values()):
            tokens = _join_paths(tokens, cwd)
            on_disk = {
                at for at, token in enumerate(tokens) if token.word not in self.vocabulary and _exists(cwd, token.text)
            }
        return _Parse(self, tokens, on_disk).reading()

    def _without_skipped(self, tokens: list[Token]) -> list[Token]:
        kept: list[Token] = []
        mark, skipped = "", False
        for token in tokens:
            if token.word in self.skip and not (kept and kept[-1].word.startswith("-")):
                mark, skipped = mark or token.mark, True
            else:
                token.mark, token.after_skip = token.mark or mark, skipped
                mark, skipped = "", False
                kept.append(token)
        return kept

    def _classify(self, text: str, word: str, after_skip: bool, on_disk: bool) -> tuple[dict[str, str], frozenset[str]]:
        """The operands that this token is by itself, with its value as each, and those that it may begin."""
        values = {}
        for name, operand in self.operands.items():
            if on_disk and operand.on_disk:
                values[name] = text
            elif operand.pattern and self._admits(operand, word, after_skip):
                found = operand.pattern.fullmatch(text)
                values |= {name: found.groupdict().get("value") or text} if found else {}
        begins = set(values)
        for name, operand in self.operands.items():  # Forms use only the operands declared before them.
            if operand.forms:
                edges = operand.forms.edges
                if word in edges.words or "^" in edges.words or not begins.isdisjoint(edges.slots):
                    begins.add(name)
        return values, frozenset(begins)

    def _admits(self, operand: Operand, word: str, after_skip: bool) -> bool:
        if operand.only is None or not word:
            return word not in operand.excepted
        if operand.only == "quoted" or (operand.only in ("proper", "bare") and after_skip):
            return False
        return (operand.only == "bare" or word not in self.vocabulary) and word not in operand.excepted


def _is_chatter(word: str) -> bool:
    return word.isalpha() and word not in _JOINERS


def _exists(cwd: str, path: str) -> bool:
    try:
        return bool(path) and os.access(os.path.join(cwd, path), os.F_OK)
    except ValueError:
        return False


def _join_paths(tokens: list[Token], cwd: str) -> list[Token]:
    """Make one token of several that together name a file, so that a path with spaces needs no quotes."""
    joined: list[Token] = []
    for token in tokens:
        joined.append(token)
        if token.word and ("." in token.text or "/" in token.text):
            for size in range(min(_MOST_WORDS_IN_A_PATH, len(joined)), 1, -1):
                path = " ".join([part.text for part in joined[-size:]])
                if _exists(cwd, path):
                    joined[-size:] = [Token(path, "", joined[-size].mark)]
                    break
    return joined


class _Parse:
    def __init__(self, grammar: Grammar, tokens: list[Token], on_disk: set[int]) -> None:
        self.grammar = grammar
        self.tokens = tokens
        self.words = [*("" if token.word in ("^", "$", "*") else token.word for token in tokens), ""]
        self.kinds = [
            grammar.classify(token.text, token.word, token.after_skip, at in on_disk) for at, token in enumerate(tokens)
        ]
        self.kinds.append(({}, frozenset()))
        self.closes = [*(bool(token.mark) for token in tokens), True]
        self.opens = [True, *self.closes[1:]]
        self.memo: dict[tuple[str, int], dict[int, str]] = {}

    def walk(self, node: PhraseNode, at: int, cost: int, captures: Captures, found: list[Match]) -> None:
        edges = node.edges
        if edges.ends:
            found.append((at, cost, edges.ends[0], captures))
            if any(meaning.opens for meaning in edges.ends):
                self.opens[at] = True
        if words := edges.words:
            if after := words.get(self.words[at]):
                self.walk(after, at + 1, cost, captures, found)
            if self.opens[at] and (after := words.get("^")):
                self.walk(after, at, cost - _ANCHOR_GAIN, captures, found)
            if self.closes[at] and (after := words.get("$")):
                self.walk(after, at, cost - _ANCHOR_GAIN, captures, found)
            if after := words.get("*"):
                self.walk(after, self.clause_end(at), cost, captures, found)
        begins = self.kinds[at][1]
        for first, slots in edges.slots.items():
            if first in begins:
                for end in self.values(first, at):
                    for slot, after in slots.items():
                        read = [(name, self.values(operand, at).get(end), at) for name, operand in slot]
                        if all(value is not None for _, value, _ in read):
                            self.walk(after, end, cost, (*captures, *read), found)  # type: ignore[arg-type]

    def clause_end(self, at: int) -> int:
        """Find where an aside ends.

        An aside is short, and ends at an operand, or where anything else could be asked for.
        """
        last = min(at + _MOST_WORDS_IN_AN_ASIDE, len(self.tokens))
        stops = (end for end in range(at, last) if self.closes[end] or not _is_chatter(self.words[end]))
        return next(stops, last)

    def values(self, name: str, at: int) -> dict[int, str]:
        """What the operand reads from token `at`, by where it ends."""
        if (values := self.memo.get((name, at))) is None:
            values = self.memo[name, at] = {}
            if forms := self.grammar.operands[name].forms:
                found: list[Match] = []
                self.walk(forms, at, 0, (), found)
                for end, _, meaning, captures in sorted(found, key=lambda match: match[2].rank):
                    template = meaning.outcome[0][1]
                    if end > at and end not in values and isinstance(template, Template):
                        values[end] = template.fill({slot: value for slot, value, _ in captures})
            if name in self.kinds[at][0]:
                values.setdefault(at + 1, self.kinds[at][0][name])
        return values

    def reading(self) -> ParsedRequest:
        size = len(self.tokens)
        lattice: list[list[Match]] = [[] for _ in range(size)]
        for at in range(size):  # Left to right, since a phrase can open a clause for the next.
            self.walk(self.grammar.root, at, _PHRASE_COST, (), lattice[at])
        ignore = self.grammar.ignore
        ignorable = [bool(ignore and token.word and ignore.fullmatch(token.text)) for token in self.tokens]
        costs = [0] * (size + 1)
        best: list[Match | None] = [None] * size
        for at in range(size - 1, -1, -1):
            least = (costs[at + 1] + (_PHRASE_COST if ignorable[at] else _UNKNOWN_COST), 0, 0)
            for match in lattice[at]:
                end, cost, meaning, _ = match
                if end > at and (order := (costs[end] + cost, -end, meaning.rank)) < least:
                    least, best[at] = order, match
            costs[at] = least[0]
        reading, at = ParsedRequest(self.tokens), 0
        while at < size:
            token, chosen = self.tokens[at], best[at]
            if chosen is not None:
                _state(reading, at, chosen)
            elif not ignorable[at]:
                reading.facts.setdefault(UNKNOWN, []).append(token.text)
            at = at + 1 if chosen is None else chosen[0]
        return reading


def _state(reading: ParsedRequest, start: int, match: Match) -> None:
    end, _, meaning, captures = match
    for name, value, place in captures:
        if name != "_":
            reading.facts.setdefault(name, []).append(value)
            reading.places.setdefault(name, []).append(place)
            reading.spans.setdefault(name, []).append((start, end))
    for name, given in meaning.outcome:
        values = reading.facts.setdefault(name, [])
        if given is not None:
            values.append(given.fill({}) if isinstance(given, Template) else given)
        reading.spans.setdefault(name, []).append((start, end))
