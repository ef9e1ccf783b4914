"""`Origin`: a value must come from the user, or from a tool's field that is trusted."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from holdgate.core._decide import Subject
from holdgate.core._errors import WiringError
from holdgate.core._json import digest, plain
from holdgate.core._text import nearest, quote
from holdgate.guards._guard import Approvers, Examination, Guard, Moment, Otherwise
from holdgate.guards._guarded_call import NOT_RUN, GuardedCall, argument, comparable, items_of
from holdgate.guards._matching import Matcher, Rules, texts_of
from holdgate.guards._prompts import CLOSING, folded, is_enclosing, said_in
from holdgate.ledger._records import Charge

_MOST_NAMED = 3


class Origin(Guard):
    """Objects to a value that neither stands whole in one of the thread's prompts nor equals one from `sources`.

    Case is ignored, lists are judged item by item, and an absent or null argument passes. The other arguments are as
    for `Guard`, but by default the principal may lift its hold too.

    Args:
        arguments: The argument to judge, or a list of them.
        sources: Each `"TOOL.FIELD"` is every field of that name, at any depth, in that tool's outputs in this thread.
            `"TOOL"` is the output itself, where that is one value or a list of them.
        pattern: A regular expression. Its matches within a value are judged, in place of the whole value.
    """

    _reads_prompts = _asks_the_principal = True
    _unrecorded = "the ledger does not keep what had been said and read by the time of each call"

    def __init__(
        self,
        tools: Rules,
        arguments: str | Iterable[str],
        *,
        sources: str | Iterable[str] = (),
        pattern: str | re.Pattern[str] | None = None,
        otherwise: Otherwise = "hold",
        needs: Approvers = None,
        name: str | None = None,
        enforce: bool = True,
    ) -> None:
        self._declare(tools, name, enforce, otherwise, needs)
        self._arguments = texts_of(arguments, "argument's name")
        self._sources = {text: _TrustedField.parse(text) for text in texts_of(sources, "source", optional=True)}
        self._pattern = None if pattern is None else _compiled(pattern, self.name)
        self._key = [self._arguments, list(self._sources), self._pattern and self._pattern.pattern]
        self._named = [(self._tools, self._arguments), *((source.tool, ()) for source in self._sources.values())]

    async def _examine(self, case: GuardedCall) -> Examination:
        case.thread()
        named_values = [(name, argument(case.call.args, name, lenient=True)) for name in self._arguments]
        named_values += _perhaps_meant(case.subject, case.call.args, self._arguments)
        values = {(name, text): self._spellings(text) for name, value in named_values for text in self._texts(value)}
        # An earlier call of the program is about to give more values, so this call is judged when its turn comes.
        if not values or any(_counter(case, source, None) in case.assumed for source in self._sources):
            return Examination()
        if not (strange := await case.setting.pace.block(self._strange, case, values)):
            return Examination()
        named = [self._in_words(case, *value) for value in strange[:_MOST_NAMED]]
        if len(strange) > _MOST_NAMED:
            named.append(f"{len(strange) - _MOST_NAMED:,} more")
        what = f"{named[0]} is" if len(named) == 1 else f"{', '.join(named[:-1])} and {named[-1]} are"
        if not (sources := " or ".join(self._sources)):
            return Examination(self._object(f"{what} not in the user's words", "ask the user for it"))
        fault = f"{what} neither in the user's words nor in {sources}"
        return Examination(self._object(fault, "look it up there, or ask the user for it"))

    def _texts(self, value: Any) -> Iterator[str]:
        """What is judged of one argument."""
        for leaf in _leaves(value, keys=self._pattern is not None):
            if self._pattern is None:
                yield comparable(leaf)
            else:
                yield from (found[0] for found in self._pattern.finditer(comparable(leaf)) if found[0].strip())

    def _in_words(self, case: GuardedCall, name: str, text: str) -> str:
        """Name a value in an objection.

        A whole argument is not repeated: it is on the card already, and may be a secret.
        """
        whole = comparable(argument(case.call.args, name, lenient=True)) == text
        return f"`{name}`" if whole else f"{quote(text)} in `{name}`"

    def _spellings(self, text: str) -> set[str]:
        """A match with and without the punctuation that may only end its sentence."""
        end = len(text)
        while self._pattern is not None and end > 1 and (text[end - 1] in CLOSING or is_enclosing(text[end - 1])):
            end -= 1
        return {_folded(text), _folded(text[:end])}

    def _strange(self, case: GuardedCall, values: dict[tuple[str, str], set[str]]) -> list[tuple[str, str]]:
        was_said = said_in(case.setting)
        unsaid = {
            value: [_counter(case, *each) for each in product(self._sources, spellings, case.setting.gates())]
            for value, spellings in values.items()
            if not any(map(was_said, spellings))
        }
        known = case.setting.ledger().counters.present([counter for each in unsaid.values() for counter in each])
        return [value for value, counters in unsaid.items() if known.isdisjoint(counters)]

    def _count(self, case: GuardedCall, moment: Moment) -> Iterable[Charge]:
        output, whose = case.output, case.setting.recorded_principal
        for text, source in self._sources.items():
            if moment == "applied" and case.setting.thread is not None and case.matches(source.tool):
                found = [None] if output is NOT_RUN else {_folded(comparable(v)) for v in source.values_in(output)}
                yield from (Charge(_counter(case, text, value), prunable=True, forgotten_with=whose) for value in found)


class _TrustedField(NamedTuple):
    tool: Matcher
    field: str | None

    @classmethod
    def parse(cls, text: str) -> "_TrustedField":
        tool, dot, field = ("", "", "") if text.endswith(")") else text.rpartition(".")
        if dot and not (tool and field):
            raise WiringError(f'the source {quote(text)} is incomplete; write "TOOL.FIELD"')
        return cls(Matcher(tool, narrow=True), field) if dot else cls(Matcher(text, narrow=True), None)

    def values_in(self, output: Any) -> Iterator[Any]:
        for document in _documents(output):
            for value in [document] if self.field is None else _fields(document, self.field):
                # An object is no value: its fields must be named.
                yield from (item for item in items_of(value) if item is not None and not isinstance(item, dict))


def _perhaps_meant(
    subject: Subject, value: Any, paths: Collection[str], place: tuple[str | int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The fields that may be meant by a name which is absent, and for which no schema vouches.

    That is the field of the nearest name; or, in an argument that has none of the named fields, every undeclared one.
    """
    if isinstance(value, list | tuple):
        for at, item in enumerate(value):
            yield from _perhaps_meant(subject, item, paths, (*place, at))
    if not isinstance(value, Mapping):
        return
    declared = subject.fields_at(place) if subject.fields_at else []
    within: dict[str, list[str]] = {}
    for path in paths:
        name, _, rest = (path, "", "") if path in value or path in declared else path.partition(".")
        within.setdefault(name, []).extend(filter(None, [rest]))
    others = [name for name in value if name not in declared and name not in within]
    for name, inner in within.items():
        if name in value and inner:
            yield from _perhaps_meant(subject, value[name], inner, (*place, name))
        elif name not in value and name not in declared:
            meant = others if place and within.keys().isdisjoint(value) else filter(None, [nearest(name, others)])
            yield from (
                (".".join(key for key in (*place, each) if isinstance(key, str)), value[each]) for each in meant
            )


def _documents(output: Any) -> list[Any]:
    """An output as data. Many tools return it as JSON text, and an MCP server wraps that in blocks.

    Text further inside is never parsed, since a stranger's email could hold any fields.
    """
    parts = [output]
    blocks = output.get("content") if isinstance(output, dict) else None
    if isinstance(blocks, list) and all(isinstance(block, dict) and "type" in block for block in blocks):
        parts = [*(block.get("text") for block in blocks), {**output, "content": None}]
    for index, part in enumerate(parts):
        if isinstance(part, str) and part.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                parts[index] = plain(json.loads(part))
    return parts


def _fields(value: Any, name: str) -> Iterator[Any]:
    if isinstance(value, dict) and name in value:
        yield value[name]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _fields(inner, name)


def _leaves(value: Any, *, keys: bool) -> Iterator[Any]:
    """Every value within an argument, and with `keys` the names of its fields too."""
    for item in items_of(value):
        if isinstance(item, dict):
            yield from _leaves([*(item if keys else ()), *item.values()], keys=keys)
        elif item is not None:
            yield item


def _compiled(pattern: str | re.Pattern[str], guard: str) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str) or not pattern:
        raise WiringError(f"{guard}: the pattern is {pattern!r}; give a regular expression as text")
    try:
        return re.compile(pattern, re.IGNORECASE) if isinstance(pattern, str) else pattern
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise WiringError(f"{guard}: the pattern {pattern!r} is not valid: {error}; mend it") from None


def _folded(text: str) -> str:
    return folded(text.strip())


def _counter(case: GuardedCall, source: str, value: str | None, gate: str | None = None) -> str:
    """The counter for a source's value, which is only a digest of it.

    That of None stands for an output that is still to come.
    """
    return digest([gate or case.setting.gate, "origin", case.setting.thread, source, value])
