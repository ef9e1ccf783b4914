"""Judging one use of one file, for the file tools and for a command's operands alike."""

import os
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Literal

from holdgate.core._decide import Finding, Scope
from holdgate.core._paths import within
from holdgate.core._text import quote, shorten, visible
from holdgate.core._tiers import Tier
from holdgate.policy._files._git import is_copy, repository_root
from holdgate.policy._files._places import (
    OWN_PYTHON,
    SINKS,
    STREAMS,
    Protected,
    in_own_python,
    is_common,
    is_hidden_store,
)
from holdgate.policy._files._secrets import has_password, is_secret
from holdgate.policy._rules._paths import PathPattern, spellings_of, upwards
from holdgate.policy._rules._rule import Rule

if TYPE_CHECKING:
    from holdgate.policy._files._other_names import Aliases

Use = Literal["name", "file", "written", "tree", "script", "other"]
"""Only its name and size are read; its content is read; it is written; it is moved or changed with all that it
holds; it is run; or it is handed to a program that nothing is known about."""

WRITES = ("written", "tree")
CAUTIONS = ("caution", "outside")
_READS = ("name", "file", "script")
_STRENGTH = {"deny": 5, "ask": 4, "caution": 3, "outside": 2, "allow": 1, "checkpoint": 1, None: 0}
_VERBS = {
    "name": "looks at",
    "file": "reads",
    "written": "writes",
    "tree": "changes",
    "script": "runs",
    "other": "may touch",
}


def by_rule(rule: Rule, tier: Tier, part: str | None, volatile: bool = False) -> Finding:
    source = rule.origin.source
    reason = f"the {rule.effect} rule {visible(shorten(rule.text, 200))}" + (f" ({source})" if source else "")
    reason += f" matches {quote(part)}" if part else " matches"
    return Finding(tier, rule.effect, reason, rule.text, source, part or None, volatile)


def caution(reason: str, part: str | None = None) -> Finding:
    """An objection that asks only where the call would have run."""
    return Finding(Tier.READ_ONLY, "caution", reason, part=part, volatile=True)


def strongest(findings: Sequence[Finding]) -> Finding:
    """The finding with the strongest effect, at the highest tier of all."""
    ceiling = any(finding.tier is Tier.IRREVERSIBLE and finding.effect is None for finding in findings)
    # Beside something irreversible, an allow rule or a caution is not what a person needs to hear.
    weighty = [finding for finding in findings if not ceiling or finding.effect not in ("allow", *CAUTIONS)]
    found = max(weighty, key=lambda finding: (_STRENGTH[finding.effect], finding.tier))
    return found._replace(
        tier=max(finding.tier for finding in findings), volatile=any(finding.volatile for finding in findings)
    )


class Files:
    """The file system as one call meets it. Nothing in here outlives that call."""

    def __init__(
        self,
        rules: Sequence[Rule],
        scope: Scope,
        extra: Sequence[str],
        protected: Sequence[str],
        consented: bool = False,
    ) -> None:
        self.cwd = scope.cwd or os.getcwd()
        self.rules = rules
        """Those on paths, the strongest effect first."""
        self.consented = consented
        """Whether the user consents to fewer questions, so that more may be read."""
        self.zsh = scope.zsh
        self._scope = scope
        self._own_folders = scope.folders or (self.cwd,)
        self._extra = extra
        self._gate_files = (*scope.protected, *protected)
        self._patterns: dict[tuple[int, tuple[str, str] | None], PathPattern] = {}
        self._copies: dict[str, tuple[str, str] | None] = {"/": None}

    @cached_property
    def given(self) -> list[str]:
        """The working folders as they were given, with their links."""
        return [
            *self._own_folders,
            *(os.path.join(self._own_folders[0], os.path.expanduser(folder)) for folder in self._extra),
        ]

    @cached_property
    def folders(self) -> list[str]:
        """The working folders, as real paths."""
        return list(map(os.path.realpath, self.given))

    @cached_property
    def roots(self) -> list[str]:
        """The tops of the git work trees in which the working folders lie."""
        return list(filter(None, map(repository_root, self.folders)))

    @cached_property
    def protected(self) -> Protected:
        return Protected(self._gate_files, self._own_folders)

    @cached_property
    def aliases(self) -> "Aliases":
        """The other names of protected files. Only a write needs them, so they are imported late."""
        from holdgate.policy._files._other_names import Aliases

        return Aliases(self.folders, self.roots)

    @property
    def read_rules(self) -> list[Rule]:
        """The `Read` deny and ask rules that have a pattern."""
        return [rule for rule in self.rules if rule.tool == "read" and rule.effect != "allow" and not rule.bare]

    @property
    def hides_everything(self) -> bool:
        return any(rule.bare and rule.effect == "deny" and rule.tool == "read" for rule in self.rules)

    def judge(self, path: str, use: Use, cwd: str | None = None, roams: bool = False) -> Finding:
        """What rules and places say. The tier is that of this use alone. One that `roams` may read anywhere."""
        spellings = spellings_of(path, cwd or self.cwd)
        if spellings[0] in (SINKS if use in WRITES else STREAMS) and spellings[0] == path:
            return Finding(Tier.READ_ONLY)
        outside = not self.holds(spellings[-1])
        does = f"it {_VERBS[use]} {quote(path)}"
        usual = Finding(Tier.READ_ONLY, part=path, volatile=True)
        if use in WRITES:
            where = "outside" if outside else "in"
            tier = Tier.EXTERNAL_REVERSIBLE if outside else Tier.REVERSIBLE
            usual = usual._replace(tier=tier, reason=f"{does} {where} the working folders")
        if use not in _READS and (what := self._protection(spellings, use)):
            usual = usual._replace(tier=Tier.IRREVERSIBLE, reason=f"{does}, which is protected as {what}")
        if rule := self._restriction(spellings, use):
            found = by_rule(rule, usual.tier, path, volatile=True)
            # An unknown program may only read the file, so a rule against editing it asks.
            return found._replace(effect="caution") if use == "other" and rule.tool != "read" else found
        if usual.tier is Tier.IRREVERSIBLE:
            return usual
        if rule := self._permission(spellings, use):
            return by_rule(rule, usual.tier, path, volatile=True)
        if use in ("file", "script", "other") and (any(map(is_secret, spellings)) or has_password(spellings[-1])):
            return usual._replace(effect="caution", reason=f"{does}, which may hold secrets")
        if use in ("name", "file") and outside and not roams and not self._is_open(spellings[-1]):
            away = usual._replace(effect="caution", reason=f"{does}, which is outside the working folders")
            return self._with_consent(spellings[-1], usual, away) if self.consented else away
        return usual

    def _with_consent(self, real_path: str, usual: Finding, away: Finding) -> Finding:
        # The gate's own state holds copies of secret files, wherever it lies.
        if is_hidden_store(real_path) or any(within(real_path, os.path.realpath(own)) for own in self._gate_files):
            return away
        return usual if is_common(real_path) else away._replace(effect="outside")

    def is_confidential(self, path: str) -> bool:
        """Whether a file's text must not be shown, because it may hold secrets or a `Read` deny rule covers it."""
        spellings = spellings_of(path, self.cwd)
        denied = [rule for rule in self.rules if rule.tool == "read" and rule.effect == "deny"]
        return any(map(is_secret, spellings)) or any(
            rule.bare or any(map(self.pattern(rule, spellings[-1]).matches, spellings)) for rule in denied
        )

    def under_read_rules(self, paths: Sequence[str]) -> list[str]:
        """Those of some real paths that the pattern of a `Read` deny or ask rule matches."""
        return [path for rule in self.read_rules if paths for path in self.pattern(rule, paths[0]).among(paths)]

    def holds(self, real_path: str) -> bool:
        return any(within(real_path, folder) for folder in self.folders)

    def _is_open(self, real_path: str) -> bool:
        return self._scope.roams or any(within(real_path, os.path.realpath(each)) for each in self._scope.host_files)

    def _protection(self, spellings: Sequence[str], use: Use) -> str | None:
        # Only a known write counts here, since `source .venv/bin/activate` and its kin merely name such a file.
        if use in WRITES and any(in_own_python(path, use == "tree") for path in spellings):
            return OWN_PYTHON
        found = (self.protected.what(path, use == "tree", surely=use in WRITES) for path in spellings)
        return next(filter(None, found), None) or (self.aliases.what(spellings[-1]) if use in WRITES else None)

    def _restriction(self, spellings: Sequence[str], use: Use) -> Rule | None:
        """The first deny or ask rule that reaches the link or its target."""
        rules = [rule for rule in self.rules if rule.effect != "allow"]
        for rule in sorted(rules, key=lambda rule: rule.tool != "read") if use == "other" else rules:
            if rule.bare:
                if use in (("file",) if rule.tool == "read" else WRITES):
                    return rule
                continue
            # What may not be read may not be rewritten either.
            reaches = (use not in WRITES or rule.effect == "deny") if rule.tool == "read" else use not in _READS
            if reaches and any(map(self.pattern(rule, spellings[-1] if use in _READS else "/").matches, spellings)):
                return rule
        return None

    def _permission(self, spellings: Sequence[str], use: Use) -> Rule | None:
        """An allow rule for the target, provided that the link is allowed too."""
        tool = "edit" if use in WRITES else "read"
        rules = [rule for rule in self.rules if rule.effect == "allow" and rule.tool == tool]
        found = None
        for path in spellings:
            found = next((rule for rule in rules if rule.bare or self.pattern(rule).matches(path)), None)
            if found is None:
                break
        return found

    def pattern(self, rule: Rule, near: str = "/") -> PathPattern:
        """A rule's pattern. If the real path `near` is in a worktree or clone of the project, it holds there too."""
        if (key := (id(rule), self._copy_around(near))) not in self._patterns:
            self._patterns[key] = PathPattern(rule, self._own_folders, self.cwd, key[1])
        return self._patterns[key]

    def _copy_around(self, path: str) -> tuple[str, str] | None:
        """The project's checkout, and the other one of the same files in which a path lies."""
        above = upwards(path)
        for inner in reversed([*takewhile(lambda each: each not in self._copies, above)]):
            own = repository_root(self.folders[0]) if os.path.lexists(f"{inner}/.git") else None
            is_other = own and inner != own and is_copy(inner, own)
            self._copies[inner] = (own, inner) if own and is_other else self._copies.get(os.path.dirname(inner))
        return self._copies.get(above[0])
