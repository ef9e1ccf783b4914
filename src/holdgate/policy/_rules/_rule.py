"""One permission rule: reading it, and matching it against names, arguments and commands."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from holdgate.core._decide import Kind
from holdgate.core._errors import WiringError
from holdgate.core._text import nearest, quote
from holdgate.policy._rules._agent_tools import FAMILY, KINDS, MAIN_ARGUMENT, SELECTORS, SIDE_ARGUMENTS
from holdgate.policy._rules._conditions import Condition, parse_conditions
from holdgate.policy._rules._domains import plain_host
from holdgate.policy._rules._wildcard import fits, split_stars

Effect = Literal["deny", "ask", "allow"]
EFFECTS: tuple[Effect, ...] = ("deny", "ask", "allow")


class RuleOrigin(NamedTuple):
    """Where a rule was written."""

    source: str | None = None
    anchor: str | None = None
    """The folder at which its `/path` starts. By default that is the working folder."""
    foreign: bool = False
    """It stands in a Claude Code settings file, so it may speak of tools that only Claude Code has."""


class Rule(NamedTuple):
    text: str
    effect: Effect
    origin: RuleOrigin
    tool: str
    """In lower case. It may hold stars."""
    kind: Kind | None = None
    """Set when `pattern` is a command, a path or a domain."""
    pattern: str = ""
    spellings: tuple[str, ...] = ()
    """The wildcards that a command or a selector may fit."""
    conditions: tuple[Condition, ...] = ()
    exceptions: tuple[str, ...] = ()
    """Paths that later `!` rules of the same list take out of this one."""

    @property
    def bare(self) -> bool:
        return not (self.pattern or self.conditions)

    @property
    def exact(self) -> bool:
        return len(self.spellings) == 1 and len(split_stars(self.spellings[0])) == 1

    @property
    def head(self) -> str:
        """What a command or a selector must start with."""
        return split_stars(self.spellings[0])[0]

    @property
    def arguments(self) -> str:
        """Those that the conditions name, as a decision lists them."""
        return ", ".join(dict.fromkeys(condition.argument for condition in self.conditions))

    def names(self, name: str) -> bool:
        """Whether the rule is about the tool with this lower-case name."""
        return fits(self.tool, name) or (self.tool.startswith("mcp__") and self.tool == server_of(name))

    def fits(self, text: str) -> bool:
        return any(fits(spelling, text) for spelling in self.spellings)

    def spells_out(self, text: str) -> bool:
        """Whether the rule is exactly this command, with its runs of blanks as they are or as one."""
        return self.exact and (self.fits(text) or split_stars(self.pattern) == (text,))

    def part_of(self, args: Mapping[str, Any]) -> str | None:
        """The arguments that a rule without a kind matches: "" for the whole call, None for no match."""
        strict = self.effect == "allow"
        if self.conditions and all(condition.holds(args, strict) for condition in self.conditions):
            return self.arguments
        if self.pattern:
            return self._selected(args, strict)
        return None if self.conditions else ""

    def _selected(self, args: Mapping[str, Any], strict: bool) -> str | None:
        keys = [key for key in SELECTORS.get(self.tool, () if strict else args) if isinstance(args.get(key), str)]
        for key in keys[:1] if strict else keys:
            text = args[key].strip().casefold()
            texts = [text]
            if self.tool == "skill":
                text = text.removeprefix("/")
                texts = [text, f"{text} {args.get('args') or ''}".strip().casefold()]
            # PowerShell is not parsed, so a star must not span a second command.
            if self.tool == "powershell" and strict and not self.exact and re.search(r"[;|&<>(){}`\r\n]", text):
                return None
            if any(map(self.fits, texts)):
                return key
        return None


def server_of(name: str) -> str:
    """`mcp__server`, from `mcp__server__tool`."""
    return "__".join(name.split("__", 2)[:2])


def parse_rule(text: str, effect: Effect = "allow", origin: RuleOrigin = RuleOrigin()) -> Rule:  # noqa: B008
    """Read `Tool` or `Tool(specifier)`. Raises WiringError if it is malformed."""
    if not isinstance(text, str):
        raise WiringError(f"the {effect} rule {quote(repr(text))} is not a string; write Tool or Tool(specifier)")
    try:
        rule = _parse(text.strip(), effect, origin)
        if not origin.foreign and (fault := too_broad(rule)):
            raise ValueError(fault)
        return rule
    except ValueError as error:
        raise WiringError(f"the {effect} rule {quote(text)} is malformed: {error}") from None


def _parse(text: str, effect: Effect, origin: RuleOrigin) -> Rule:
    name, bracket, rest = text.partition("(")
    if not re.fullmatch(r"[\w*.:/-]+", name) or name.endswith(":*"):
        raise ValueError("it must start with a tool's name; write Tool or Tool(specifier), as in Bash(git push *)")
    if bracket and not rest.endswith(")"):
        raise ValueError(f"the bracket at column {len(name) + 1} is not closed at the end; end the rule with ')'")
    tool, specifier = name.casefold(), rest[:-1].strip()
    # Pasted along unseen, such a character would leave a rule that protects nothing.
    if "\0" in specifier or (effect != "allow" and not "".join(specifier.split()).isprintable()):
        raise ValueError("it holds a character that cannot be seen; type the rule again")
    if bracket and not specifier:
        raise ValueError(f"the brackets are empty; write {name} alone to cover every call")
    rule = Rule(text, effect, origin, tool)
    if specifier in ("", "*"):
        return rule
    if tool in KINDS and not _is_side_argument(specifier, KINDS[tool][0], name):
        return _with_kind(rule, KINDS[tool][0], specifier)
    if tool in SELECTORS:
        return _with_selector(rule, specifier)
    if conditions := parse_conditions(specifier):
        return rule._replace(conditions=conditions)
    if origin.foreign:
        return rule._replace(pattern=specifier, spellings=_spellings(specifier.casefold()))
    if near := nearest(name, ("Bash", "Read", "Edit", "Write", "WebFetch", "Agent")):
        raise ValueError(f"did you mean {near}({specifier})? Any other tool takes {name}(argument:value)")
    raise ValueError(f"name the argument to compare, as in {name}(argument:value) or {name}(argument>100)")


def too_broad(rule: Rule) -> str | None:
    """Why an allow rule permits far more than it seems to. Claude Code loads such a rule, and then ignores it."""
    if rule.effect != "allow":
        return None
    within_server = rule.tool.startswith("mcp__") and rule.tool.count("__") > 1 and "*" not in server_of(rule.tool)
    if "*" in rule.tool and not within_server:
        return "an allow rule takes a star in a name only after a server, as in mcp__github__get_*"
    if rule.conditions and rule.tool in KINDS:
        main = KINDS[rule.tool][1]
        return f"it would allow any {main} whose call sets {rule.arguments}; use ask or deny, or name the {main}"
    return None


def _is_side_argument(specifier: str, kind: Kind, name: str) -> bool:
    found = re.match(r"(\w+)\s*(:(?!\*$)|[<>]=?\s*[\d.+-]+$|[!=]?=\s*[\d.+-]+$)", specifier)
    if found and found[1] == MAIN_ARGUMENT[kind] and kind != "fetch":
        raise ValueError(f"leave out '{found[0]}' and write {name}({specifier[found.end() :].strip()})")
    return found is not None and found[1] in SIDE_ARGUMENTS[kind]


def _with_selector(rule: Rule, specifier: str) -> Rule:
    """Read `Agent(a:b)` both ways: as a condition on the argument a, and as the agent b of the plugin a."""
    try:
        rule = rule._replace(conditions=parse_conditions(specifier))
    except ValueError:
        if not rule.origin.foreign:
            raise
    if any(condition.sign != ":" for condition in rule.conditions):
        return rule
    pattern = specifier.casefold().removeprefix("/" if rule.tool == "skill" else "")
    plugin = (pattern,) if pattern.endswith(":*") else ()
    return rule._replace(pattern=specifier, spellings=(*_spellings(pattern), *plugin))


def _with_kind(rule: Rule, kind: Kind, specifier: str) -> Rule:
    rule = rule._replace(tool=FAMILY[kind], kind=kind, pattern=specifier)
    if kind == "shell":
        return rule._replace(spellings=_spellings(specifier.replace("\\(", "(").replace("\\)", ")")))
    if kind == "fetch":
        word, _, domain = (piece.strip() for piece in specifier.partition(":"))
        if word != "domain" or not re.fullmatch(r"[\w*.-]+|\[[\da-fA-F:.]+\]", domain):
            raise ValueError("name a host without scheme, port or path, as in WebFetch(domain:example.com)")
        return rule._replace(pattern=plain_host(domain.strip("[]")))
    if specifier.startswith("!"):
        raise ValueError("a path cannot be negated; narrow the pattern, or write \\! for a name that starts so")
    return rule


def _spellings(pattern: str) -> tuple[str, ...]:
    if pattern.endswith(":*"):
        pattern = pattern[:-2].rstrip() + " *"
    if "'" not in pattern and '"' not in pattern:
        pattern = re.sub(r"[^\S\n]+", " ", pattern)
    # `ls *` covers a bare `ls` too.
    return (pattern, pattern[:-2]) if pattern.endswith(" *") else (pattern,)
