"""Which calls a guard is about. It names them in the syntax of permission rules."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from holdgate.core._decide import Finding, Scope, Subject
from holdgate.core._errors import WiringError
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._rule import parse_rule

Rules = str | Iterable[str]

# With any of these, the shell's exit status need not be the named command's own.
_NOT_ALONE = re.compile(r"[;&|`\n\r]|[$<>]\(|^[\s(]*(!|(coproc|time\s+!)\s)")
_HARMLESS = re.compile(r"\d?>&\d")
# Rules see through `xargs`, `find` and `bash -c` too, but those can succeed without running the command.
_FIRST_PROGRAM = re.compile(r"""[\s(]*(?:(?:\w+=\S*|time|timeout\s+\d\S*)\s+)*['"]?([^\s'")]*)""")


class Matcher:
    """Matches widely, as deny rules do. If `narrow`, it matches as allow rules do, and only a lone command."""

    def __init__(self, rules: Rules, *, narrow: bool = False) -> None:
        self.texts = texts_of(rules, "rule")
        self._narrow = narrow
        effect: Literal["allow", "deny"] = "allow" if narrow else "deny"
        try:
            self.rulebook = Rulebook([parse_rule(text, effect) for text in self.texts], "default")
        except WiringError as error:
            raise WiringError(f"a guard names these calls as {effect} rules do, and {error}") from None

    def reaches(self, subject: Subject) -> bool:
        """Whether any call of a tool could match."""
        return self.rulebook.reach(subject) is not None

    def matches(self, subject: Subject, args: Mapping[str, Any], scope: Scope) -> bool:
        if (reach := self.rulebook.reach(subject)) is None or not (reach.calls or reach.patterns or reach.paths):
            return False
        if self.rulebook.hides(subject):
            return True
        try:
            plain = Subject(subject.names, subject.tier, subject.kind, with_defaults=subject.with_defaults)
            finding = self.rulebook.review(plain, args, subject.tier, scope._replace(grants=()))
        except Exception:  # A call that cannot be made out may be any call, and proves nothing.
            return not self._narrow
        if finding is None or finding.rule is None or not self._narrow:
            return finding is not None and finding.rule is not None
        if finding.effect != "allow" or reach.kind != "shell":
            return finding.effect == "allow"
        # A rule on files also reaches `ls FILE`, which reads nothing.
        on_commands = finding.rule in [rule.text for rule in (*reach.calls, *reach.patterns)]
        return on_commands and not args.get("run_in_background") and _is_alone(str(args.get(reach.argument)), finding)


def _is_alone(command: str, finding: Finding) -> bool:
    """Whether a command line's success is that of the command which a rule has found in it."""
    if _NOT_ALONE.search(_HARMLESS.sub("", command.strip())):
        return False
    return finding.part is None or _first_program(command) == _first_program(finding.part)


def _first_program(command: str) -> str:
    found = _FIRST_PROGRAM.match(command)
    return found[1] if found else ""


def texts_of(given: str | Iterable[str], noun: str, *, optional: bool = False) -> tuple[str, ...]:
    """One text or a list of them, as a guard's author may give either."""
    texts = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(text, str) and text.strip() for text in texts) or not (texts or optional):
        raise WiringError(f"{given!r} is not a usable {noun}; give one as text, or a list of them")
    return tuple(text.strip() for text in texts)
