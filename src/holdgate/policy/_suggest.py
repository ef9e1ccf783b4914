"""Suggesting the narrow rule behind "allow this from now on"."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from holdgate.core._decide import Scope, Subject, Verdict, decide
from holdgate.core._errors import WiringError
from holdgate.core._paths import within
from holdgate.core._tiers import Tier
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import SEARCHES
from holdgate.policy._rules._conditions import as_number, as_text
from holdgate.policy._rules._domains import host_of
from holdgate.policy._rules._rule import parse_rule

_LONGEST_VALUE = 80
_MOST_RULES = 5


def suggest_rule(rulebook: Rulebook, subject: Subject, args: Mapping[str, Any], scope: Scope) -> str | None:
    """One narrow allow rule under which this call would run unasked."""
    return next((rules[0] for rules in _working(rulebook, subject, args, scope) if len(rules) == 1), None)


def suggest_rules(rulebook: Rulebook, subject: Subject, args: Mapping[str, Any], scope: Scope) -> list[str]:
    """Narrow allow rules for a call.

    A command of several parts gets one for each, which will also fit the next such command.
    """
    return next(_working(rulebook, subject, args, scope), [])


def _working(rulebook: Rulebook, subject: Subject, args: Mapping[str, Any], scope: Scope) -> Iterator[list[str]]:
    """The suggested rules that really allow the call, found by trying each set on it."""
    # A question may come from what a rehearsal found. A rule ends it by letting the command run unrehearsed.
    subject = subject._replace(rehearses=None, checkpoints=False)

    def runs(rules: list[str]) -> bool:
        try:
            grants = (*scope.grants, *(parse_rule(text).text for text in rules))
        except WiringError:
            return False
        return decide(subject, args, rulebook, scope._replace(grants=grants)).verdict is Verdict.APPLY

    decision = decide(subject, args, rulebook, scope)
    if decision.verdict is Verdict.APPLY or decision.tier is Tier.IRREVERSIBLE or decision.effect in ("deny", "ask"):
        return
    tried = list(dict.fromkeys(_candidates(rulebook, subject, args, scope)))
    parts = [text for text in tried if text.endswith(" *)")][:_MOST_RULES]
    yield from ([text] for text in parts if runs([text]))
    if len(parts) > 1 and runs(parts):
        for text in list(parts):
            if runs(fewer := [other for other in parts if other != text]):
                parts = fewer
        yield parts
    yield from ([text] for text in tried if not text.endswith(" *)") and runs([text]))


def _candidates(rulebook: Rulebook, subject: Subject, args: Mapping[str, Any], scope: Scope) -> Iterator[str]:
    reach = rulebook.reach(subject)
    target = args.get(reach.argument) if reach and reach.kind else None
    picked = args.get(SEARCHES.get(subject.names[0].casefold(), ""))
    if reach and reach.kind and isinstance(picked, str):
        # The rule must cover both the folder that is searched and the files that are picked in it.
        fixed = re.sub(r"[^/]*[*?\[{].*", "", os.path.expanduser(picked))
        target = target or "."
        yield from _by_path("Read", os.path.join(str(target), fixed), scope)
    if reach is None or not isinstance(target, str):
        yield from _by_arguments(subject, args)
    elif reach.kind == "shell":
        from holdgate.policy._shell._classify import analyse

        commands = analyse(target, rulebook.programs)
        yield from (f"Bash({each.prefix} *)" for each in commands if each.prefix and each.tier > Tier.READ_ONLY)
        yield f"Bash({_literal(target.strip())})"
    elif reach.kind == "fetch":
        if (host := host_of(target)) and "*" not in host:
            yield f"WebFetch(domain:{f'[{host}]' if ':' in host else host})"
    else:
        yield from _by_path("Edit" if reach.kind == "edit" else "Read", target, scope)


def _by_path(tool: str, target: str, scope: Scope) -> Iterator[str]:
    cwd = scope.cwd or os.getcwd()
    path, folder = os.path.abspath(os.path.join(cwd, os.path.expanduser(target))), (*scope.folders, cwd)[0]
    near = [f"./{os.path.relpath(path, folder)}"] if within(path, folder) and len(scope.folders) < 2 else []
    for spelling in (*near, f"/{path}"):
        pattern = re.sub(r"([*?\[\\])", r"\\\1", spelling)
        yield f"{tool}({pattern})"


def _by_arguments(subject: Subject, args: Mapping[str, Any]) -> Iterator[str]:
    """Pin the arguments that read as names or amounts; leave out prose, which never repeats."""
    name = next((name for name in subject.names if name.startswith("mcp__")), subject.names[0])
    conditions = []
    for key, value in args.items():
        text = as_text(value[0] if isinstance(value, list | tuple) and len(value) == 1 else value)
        if not text or not key.isidentifier() or len(text) > _LONGEST_VALUE or re.search(r"[\s,]", text):
            continue
        is_number = not isinstance(value, str) and as_number(value) is not None
        conditions.append(f"{key}={text}" if is_number else f"{key}:{_literal(text)}")
    yield f"{name}({', '.join(conditions)})" if conditions else name


def _literal(text: str) -> str:
    return text.replace("*", "\\*")
