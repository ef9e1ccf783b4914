"""Finding the rules that match a call."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from holdgate.core._decide import GRANTED, MODES, Finding, Kind, Scope, Subject, Verdict, weigh
from holdgate.core._errors import WiringError
from holdgate.core._json import digest
from holdgate.core._text import quote, suggest
from holdgate.core._tiers import Tier
from holdgate.policy._files._judge import CAUTIONS, Files, by_rule, strongest
from holdgate.policy._rules._agent_tools import FAMILY, IN_BACKGROUND, KINDS, MAIN_ARGUMENT, SEARCHES, UNCONFINED
from holdgate.policy._rules._domains import domain_matches, host_of
from holdgate.policy._rules._rule import EFFECTS, Rule, RuleOrigin, parse_rule, server_of

if TYPE_CHECKING:
    from holdgate.policy._shell._programs._spec import ProgramSpec

_MOST_REACHES = 50_000
_GRANTED = RuleOrigin(GRANTED)
_EDITOR = Subject(("Edit",), Tier.REVERSIBLE, "edit")
_PROVISIONAL = Finding(Tier.REVERSIBLE, "rehearse", "its rehearsal will decide", volatile=True)


class ToolRules:
    """The rules that can match one tool, the strongest effect first."""

    def __init__(self, kind: Kind | None, argument: str, own: Sequence[Rule], paths: Sequence[Rule]) -> None:
        self.kind, self.argument, self.paths = kind, argument, paths
        self.calls = [rule for rule in own if not rule.kind]
        """Those on its name and arguments."""
        self.patterns = [rule for rule in own if rule.kind in ("shell", "fetch")]
        """Those on its commands or domains."""

    def first_match(self, subject: Subject, args: Mapping[str, Any], tier: Tier) -> Finding | None:
        restricts = self.calls and self.calls[0].effect != "allow"
        filled = subject.with_defaults(args) if restricts and subject.with_defaults else args
        for rule in self.calls:
            if (part := rule.part_of(args if rule.effect == "allow" else filled)) is not None:
                return by_rule(rule, tier, part)
        return None


class Rulebook:
    """A policy's rules, mode and folders, ready to judge calls.

    `programs` extends the table of shell programs, and `protected` names the files that the rules came from.
    """

    def __init__(
        self,
        rules: Iterable[Rule],
        mode: str,
        directories: Iterable[str] = (),
        programs: Mapping[str, Mapping[str, Any]] | None = None,
        protected: Iterable[str] = (),
    ) -> None:
        self.mode = "default" if mode == "manual" else mode
        if self.mode not in MODES:
            raise WiringError(f"{quote(str(mode))} is not a mode; {suggest(str(mode), MODES)}")
        self.directories, self.protected = tuple(directories), tuple(protected)
        self.programs: dict[str, ProgramSpec] = {}
        self._program_rows = {name: dict(row) for name, row in (programs or {}).items()}
        if programs:
            from holdgate.policy._shell._programs._table import read_programs

            self.programs = read_programs(programs)
        self.rules = _by_strength(rules)
        self._by_tool: dict[str, list[Rule]] = {}
        for rule in self.rules:
            self._by_tool.setdefault("*" if "*" in rule.tool else rule.tool, []).append(rule)
        self._reaches: dict[object, ToolRules | None] = {}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides a call, by which a record names its policy."""
        rules = [[rule.effect, rule.text, rule.origin.anchor, rule.exceptions] for rule in self.rules]
        return digest([self.mode, rules, self.directories, self._program_rows])[:16]

    def review(self, subject: Subject, args: Mapping[str, Any], tier: Tier, scope: Scope) -> Finding | None:
        """Judge one call. None means that no rule and no place has anything to say."""
        reach = self.reach(subject, scope.grants)
        if reach is None:
            return None
        found = reach.first_match(subject, args, tier)
        target = args.get(reach.argument)
        if subject.names[0].casefold() in SEARCHES:
            target = target or "."
        if reach.kind is None or (subject.kind is None and target is None):
            return found
        if not isinstance(target, str):
            raise WiringError(f"{reach.argument} must be a string")
        is_allowed = found is not None and found.effect == "allow"
        if reach.kind == "shell":
            findings = [self._review_command(reach, subject, args, scope, found)]
            if findings[0] is _PROVISIONAL:
                return _PROVISIONAL
        elif reach.kind == "fetch":
            findings = _review_url(reach.patterns, target, tier)
        else:
            files = self.files(scope, subject)
            findings = _review_path(files, reach.kind, subject.names[0].casefold(), target, args, is_allowed)
        if not findings:
            return found
        # The review of a command has weighed a rule that allows the whole tool.
        if found and not (is_allowed and reach.kind == "shell"):
            findings.insert(0, found._replace(tier=Tier.READ_ONLY))
        placed = strongest(findings)
        # A tool that only shares a built-in's name may do more than that name says.
        return placed if subject.kind else placed._replace(tier=max(tier, placed.tier))

    def _review_command(
        self, reach: ToolRules, subject: Subject, args: Mapping[str, Any], scope: Scope, found: Finding | None
    ) -> Finding:
        from holdgate.policy._commands import CommandReview

        blanket = found if found and found.effect == "allow" else None
        text, files = args[reach.argument], self.files(scope, subject)
        review = CommandReview(text, self.programs, reach.patterns, files, self.mode)
        judged = review.run(blanket, bool(args.get(UNCONFINED)))
        # A mode that refuses what is reversible would refuse whatever a rehearsal or a proof finds.
        refused = weigh(_PROVISIONAL, self.mode).verdict is Verdict.DENY
        if refused or found is not blanket or args.get(UNCONFINED) or args.get(IN_BACKGROUND):
            return judged
        if subject.rehearses and review.may_rehearse(judged) and subject.rehearses(scope):
            return _PROVISIONAL
        return review.with_checkpoint(judged) if subject.checkpoints else judged

    def files(self, scope: Scope, subject: Subject = _EDITOR) -> Files:
        """The file system under every rule on paths, as a tool meets it, or else a change that no one call names."""
        reach = self.reach(subject, scope.grants)
        return Files(reach.paths if reach else (), scope, self.directories, self.protected, subject.consented)

    def reach(self, subject: Subject, grants: tuple[str, ...] = ()) -> ToolRules | None:
        key, reaches = (subject.names, subject.kind, grants), self._reaches  # Another thread may start a new table.
        if key in reaches:
            return reaches[key]
        if len(reaches) > _MOST_REACHES:
            self._reaches = {}
        reach = self._reaches[key] = self._find_reach(subject, [parse_rule(text, "allow", _GRANTED) for text in grants])
        return reach

    def _find_reach(self, subject: Subject, grants: list[Rule]) -> ToolRules | None:
        names = {name.casefold() for name in subject.names}
        by_name = next((KINDS[name] for name in map(str.casefold, subject.names) if name in KINDS), (None, ""))
        kind, argument = (subject.kind, MAIN_ARGUMENT[subject.kind]) if subject.kind else by_name
        if "agent" in names or "task" in names:
            names |= {"agent", "task"}
        if kind:
            names.add(FAMILY[kind])
        keys = {"*", *names, *map(server_of, names), *(("read", "edit") if kind else ())}
        near = _by_strength([*(rule for key in sorted(keys) for rule in self._by_tool.get(key, ())), *grants])
        own = [rule for rule in near if any(map(rule.names, names))]
        if kind is None and not own:
            return None
        if kind and subject.kind is None and subject.names[0].casefold() not in FAMILY.values():
            # `Read` must not allow somebody's own `ls` tool when the call names no path.
            spelled = {name.casefold() for name in subject.names}
            own = [rule for rule in own if rule.kind or rule.effect != "allow" or any(map(rule.names, spelled))]
        paths = [rule for rule in near if rule.tool in ("read", "edit") and not rule.conditions]
        return ToolRules(kind, argument, own, paths)

    def hides(self, subject: Subject) -> bool:
        """Whether a deny rule refuses every call, so that the tool need not be offered at all."""
        reach = self.reach(subject)
        return reach is not None and any(rule.effect == "deny" and rule.bare for rule in reach.calls)


def _review_path(
    files: Files, kind: Kind, tool: str, target: str, args: Mapping[str, Any], is_allowed: bool
) -> list[Finding]:
    paths, lists = {target, os.path.expanduser(target)}, tool in ("glob", "ls")
    if tool in SEARCHES and isinstance(picked := args.get(SEARCHES[tool]), str):
        paths.add(os.path.join(target, os.path.expanduser(picked)))
    judged = [files.judge(path, "written" if kind == "edit" else "name" if lists else "file") for path in paths]
    findings = [each for each in judged if each.effect != "allow"] or judged
    if is_allowed:
        findings = [each._replace(effect=None) if each.effect in CAUTIONS else each for each in findings]
    if tool == "grep":
        from holdgate.policy._leaks._searched_files import leak_by_tool

        findings += filter(None, [leak_by_tool(files, target, args)])
    return findings


def _review_url(rules: Sequence[Rule], url: str, tier: Tier) -> list[Finding]:
    host = host_of(url)
    for rule in rules:
        # A host that cannot be told may be any host.
        if rule.effect != "allow" if host is None else domain_matches(rule.pattern, host):
            return [by_rule(rule, tier, host or url)]
    return []


def _by_strength(rules: Iterable[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: EFFECTS.index(rule.effect))
