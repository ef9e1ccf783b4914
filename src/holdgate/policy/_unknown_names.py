"""Finding rules that protect nothing, because no tool or argument has the name that they give."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from holdgate.core._decide import READ, Subject
from holdgate.core._text import nearest, quote, suggest
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._rule import Rule, server_of

_MOST_HINTS = 20
"""A search for a near name reads every name, so only the first few rules get one."""


class UnknownRule(NamedTuple):
    message: str
    near_miss: bool
    """Its tool's name is nearly a known one, so it is surely a slip."""
    text: str
    fault: str
    """What is wrong, worded to follow the rule's text."""


def unknown_rules(
    rulebook: Rulebook, subjects: Sequence[Subject], arguments: Mapping[str, Iterable[str]]
) -> list[UnknownRule]:
    """Word each rule that can never match. `arguments` gives, by a tool's own name, all that it takes."""
    if not rulebook.rules:
        return []
    reached: dict[Rule, list[str]] = {}
    for subject in (*subjects, *([READ] if any(each.uploads for each in subjects) else [])):
        if reach := rulebook.reach(subject):
            for rule in (*reach.calls, *reach.patterns, *reach.paths):
                reached.setdefault(rule, []).append(subject.names[0])
    names = [name for subject in subjects for name in subject.names]
    names += dict.fromkeys(server_of(name) for name in names if name.startswith("mcp__"))
    found: list[UnknownRule] = []
    for rule in rulebook.rules:
        near = None
        if rule in reached:
            fault = _missing_argument(rule, reached[rule], arguments)
        elif rule.origin.foreign:
            fault = None
        else:
            near = nearest(rule.tool, names) if len(found) < _MOST_HINTS else None
            fault = "names no known tool; " + (f"did you mean {near!r}?" if near else "correct or remove it")
        if fault:
            where = f"{rule.origin.source}: " if rule.origin.source else ""
            message = f"{where}the {rule.effect} rule {quote(rule.text)} {fault}"
            found.append(UnknownRule(message, near is not None, rule.text, fault))
    return found


def _missing_argument(rule: Rule, tools: Sequence[str], arguments: Mapping[str, Iterable[str]]) -> str | None:
    if not rule.conditions or rule.pattern or rule.origin.foreign or not all(tool in arguments for tool in tools):
        return None
    known = list(dict.fromkeys(name for tool in tools for name in arguments[tool]))
    for condition in rule.conditions:
        if condition.argument not in known and condition.argument.partition(".")[0] not in known:
            return f"names no argument of {tools[0]}; {suggest(condition.argument, known)}"
    return None
