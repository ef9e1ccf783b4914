"""One permission rule: reading it, and matching it against names, arguments and commands."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from holdgate.core._decide import Kind
from holdgate.core._errors import WiringError
from holdgate.core._text import nearest, quote
from holdgate.policy._conditions import Condition, parse_conditions
from holdgate.policy._domains import plain_host
from holdgate.policy._hosts import FAMILY, KINDS, MAIN_ARGUMENT, SELECTORS, SIDE_ARGUMENTS
from holdgate.policy._wildcard import matches, split_stars

Effect = Literal["deny", "ask", "allow"]
EFFECTS: tuple[Effect, ...] = ("deny", "ask", "allow")


class Origin(NamedTuple):
    """Where a rule was written."""

    source: str | None = None
    anchor: str | None = None
    """The folder at which its `/path` starts. By default that is the working folder."""
    foreign: bool = False
    """It stands in a Claude Code settings file, so it may speak of tools that only Claude Code has."""


class Rule(NamedTuple):
    text: str
    effect: Effect
    origin: Origin
    tool: str
    """In lower case. It may hold stars."""
    kind: Kind | None = None
    """Set when `pattern` is a command, a path or a domain."""
    pattern: str = ""
    spellings: tuple[tuple[str, ...], ...] = ()
    """The wildcards that a command or a selector may fit."""
    conditions: tuple[Condition, ...] = ()

    @property
    def bare(self) -> bool:
        return not (self.pattern or self.conditions)

    @property
    def exact(self) -> bool:
        return len(self.spellings) == 1 and len(self.spellings[0]) == 1

    def names(self, name: str) -> bool:
        """Whether the rule is about the tool with this lower-case name."""
        if "*" in self.tool:
            return matches(split_stars(self.tool), name)
        return name == self.tool or (self.tool.startswith("mcp__") and self.tool == server_of(name))

    def fits(self, text: str) -> bool:
        return any(matches(pieces, text) for pieces in self.spellings)

    def part_of(self, args: Mapping[str, Any]) -> str | None:
        """The arguments that a rule without a kind matches: "" for the whole call, None for no match."""
        if self.conditions:
            if all(condition.holds(args, self.effect == "allow") for condition in self.conditions):
                return ", ".join(dict.fromkeys(condition.argument for condition in self.conditions))
            return None
        if not self.pattern:
            return ""
        keys = SELECTORS.get(self.tool, () if self.effect == "allow" else args)
        return next((key for key in keys if isinstance(args.get(key), str) and self.fits(args[key].casefold())), None)


def server_of(name: str) -> str:
    """`mcp__server`, from `mcp__server__tool`."""
    return "__".join(name.split("__", 2)[:2])


def parse_rule(text: str, effect: Effect = "allow", origin: Origin = Origin()) -> Rule:  # noqa: B008
    """Read `Tool` or `Tool(specifier)`. Raises WiringError if it is malformed."""
    if not isinstance(text, str):
        raise WiringError(f"the {effect} rule {quote(repr(text))} is not a string; write Tool or Tool(specifier)")
    try:
        return _parse(text.strip(), effect, origin)
    except ValueError as error:
        raise WiringError(f"the {effect} rule {quote(text)} is malformed: {error}") from None


def _parse(text: str, effect: Effect, origin: Origin) -> Rule:
    name, bracket, rest = text.partition("(")
    if not re.fullmatch(r"[\w*.:/-]+", name) or name.endswith(":*"):
        raise ValueError("it must start with a tool's name; write Tool or Tool(specifier), as in Bash(git push *)")
    if bracket and not rest.endswith(")"):
        raise ValueError(f"the bracket at column {len(name) + 1} is not closed at the end; end the rule with ')'")
    tool, specifier = name.casefold(), rest[:-1].strip()
    if bracket and not specifier:
        raise ValueError(f"the brackets are empty; write {name} alone to cover every call")
    if effect == "allow" and "*" in tool and not origin.foreign and not _within_server(tool):
        raise ValueError("an allow rule takes a star in a name only after a server, as in mcp__github__get_*")
    rule = Rule(text, effect, origin, tool)
    if specifier in ("", "*"):
        return rule
    if tool in KINDS and not _is_side_argument(specifier, KINDS[tool][0], name):
        return _with_kind(rule, KINDS[tool][0], specifier)
    selects = tool in SELECTORS and (specifier.endswith(":*") or tool == "skill")
    if not selects and (conditions := parse_conditions(specifier)):
        return rule._replace(conditions=conditions)
    if tool in SELECTORS or origin.foreign:
        return rule._replace(pattern=specifier, spellings=_spellings(specifier.casefold()))
    if near := nearest(name, ("Bash", "Read", "Edit", "Write", "WebFetch", "Agent")):
        raise ValueError(f"did you mean {near}({specifier})? Any other tool takes {name}(argument:value)")
    raise ValueError(f"name the argument to compare, as in {name}(argument:value) or {name}(argument>100)")


def too_broad(rule: Rule) -> bool:
    """Whether this is an allow rule that Claude Code loads and then ignores."""
    return rule.effect == "allow" and "*" in rule.tool and not _within_server(rule.tool)


def _within_server(tool: str) -> bool:
    return tool.startswith("mcp__") and tool.count("__") > 1 and "*" not in server_of(tool)


def _is_side_argument(specifier: str, kind: Kind, name: str) -> bool:
    found = re.match(r"(\w+)\s*(:(?!\*$)|[<>]=?\s*[\d.+-]+$|[!=]?=\s*[\d.+-]+$)", specifier)
    if found and found[1] == MAIN_ARGUMENT[kind] and kind != "fetch":
        raise ValueError(f"leave out '{found[0]}' and write {name}({specifier[found.end() :].strip()})")
    return found is not None and found[1] in SIDE_ARGUMENTS[kind]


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


def _spellings(pattern: str) -> tuple[tuple[str, ...], ...]:
    if pattern.endswith(":*"):
        pattern = pattern[:-2].rstrip() + " *"
    if "'" not in pattern and '"' not in pattern:
        pattern = re.sub(r"[ \t]+", " ", pattern)
    # `ls *` covers a bare `ls` too.
    return (split_stars(pattern), split_stars(pattern[:-2])) if pattern.endswith(" *") else (split_stars(pattern),)
