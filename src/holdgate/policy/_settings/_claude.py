"""Reading Claude Code's settings files and their rules, which must never permit more here than they do there."""

import json
import re
from typing import Any

from holdgate.config._files import read_text
from holdgate.config._shape import Document, Shape
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._text import nearest, quote
from holdgate.policy._rules._rule import Effect, Rule, RuleOrigin, parse_rule, too_broad

_KEYS: dict[str, Shape] = {
    "allow": [str],
    "ask": [str],
    "deny": [str],
    "additionalDirectories": [str],
    "defaultMode": str,
    "disableBypassPermissionsMode": object,
    "disableAutoMode": object,
}
_LISTS = ("allow", "ask", "deny")
_CURES = {
    **dict.fromkeys("/#", "JSON takes no comments"),
    **dict.fromkeys("]},", "JSON takes no comma before a closing bracket"),
    "`": "remove the Markdown fence",
}
"""By the character at which reading stopped."""


def parse_settings(document: Document) -> dict[str, Any]:
    """The table in any host's JSON settings."""
    path = document.origin

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        for key in ("permissions", *_LISTS) if len(values) < len(pairs) else ():
            if sum(name == key for name, _ in pairs) > 1:
                raise document.error((key,), "the key stands twice, and one would be lost; merge the two")
        return values

    try:
        settings = json.loads(document.text if document.text.strip() else "{}", object_pairs_hook=table)
    except json.JSONDecodeError as error:
        cure = _CURES.get(document.text[error.pos : error.pos + 1], "mend the file")
        raise ConfigError(f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}; {cure}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid JSON: {error}; mend the file") from None
    document.check(settings, {"*": object})
    return dict(settings)


def read_settings(path: str) -> tuple[Document, dict[str, Any]]:
    """The file's settings, with `permissions` checked. The other keys are Claude Code's business."""
    document = Document(path, read_text(path))
    settings = parse_settings(document)
    for key, value in settings.items():
        holds_rules = isinstance(value, dict) and any(name in value for name in _LISTS)
        if key in _LISTS or (key != "permissions" and holds_rules and nearest(key, ["permissions"])):
            raise document.error((key,), f"rules under {quote(key)} would protect nothing; put them in 'permissions'")
    section = settings.get("permissions", {})
    if isinstance(section, dict):
        # Claude Code adds switches from release to release. A switch holds no rules, so it cannot lose any.
        section = {key: value for key, value in section.items() if key in _KEYS or _may_hold_rules(key, value)}
    document.check(section, _KEYS, ("permissions",))
    return document, settings


def _may_hold_rules(key: str, value: object) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and nearest(key, _KEYS) is not None)


_RUNS_ANY_CODE = """python python2 python3 node deno bun tsx ts-node ruby perl php lua bash sh zsh fish dash ksh
    eval exec env xargs sudo ssh npx bunx pnpx uvx npm+run npm+exec yarn+run yarn+dlx yarn+exec pnpm+run pnpm+dlx
    pnpm+exec bun+run uv+run pipx+run poetry+run pdm+run pipenv+run bundle+exec cargo+run go+run"""
_CODE_FLAGS = r"( -[a-zA-Z-]*)*"


class UnusableRule(WiringError):
    """An allow rule that permits nothing. Leaving it out can only make more calls ask."""


def add_host_rule(rules: list[Rule], text: str, effect: Effect, origin: RuleOrigin) -> None:
    """Add a rule to those of its file, read no more permissively than Claude Code reads it.

    Raises UnusableRule for one that is to be left out, and WiringError for a deny or ask rule that cannot be read.
    """
    if effect != "allow" and (negated := re.fullmatch(r"(?s)(Read|Edit|Write)\(\s*!(.*)\)", text.strip())):
        rules[:] = [_without(rule, effect, negated[1].casefold(), negated[2].strip()) for rule in rules]
        return
    try:
        rule = parse_rule(text if effect == "allow" else _widened(text.strip()), effect, origin)
    except WiringError as error:
        if effect == "allow":
            raise UnusableRule(f"{error}; it is left out") from None
        raise
    if fault := too_broad(rule) or _never_consulted(rule):
        raise UnusableRule(f"the allow rule {quote(text)} is left out: {fault}")
    rules.append(rule._replace(text=text.strip()))


def _widened(text: str) -> str:
    """What a deny or ask rule is surely meant to cover, where it says more than a rule here can."""
    if found := re.fullmatch(
        r"(?i)WebFetch\(\s*(?:domain:\s*)?(?:\w+://)?([\w*.-]+\.[\w*-]+|localhost)([:/].*)?\)", text
    ):
        return f"WebFetch(domain:{found[1]})"
    if found := re.fullmatch(r"(?s)(Bash|Read|Edit|Write)\((?:command|file_path):(?!\*\))(.+)\)", text):
        return f"{found[1]}({found[2]})"
    return text.removesuffix("()")


def _without(rule: Rule, effect: Effect, tool: str, path: str) -> Rule:
    """Apply an exception to earlier rules.

    `Read(!path)` takes files out of the earlier rules of its list that start at the working folder.
    """
    relative = not path.startswith(("/", "~")) and not rule.pattern.startswith(("/", "~"))
    if path and relative and (rule.effect, rule.kind) == (effect, tool):
        return rule._replace(exceptions=(*rule.exceptions, path))
    return rule


def _never_consulted(rule: Rule) -> str | None:
    name = rule.text.partition("(")[0].casefold()
    if rule.effect == "allow" and rule.kind in ("read", "edit") and name != rule.tool:
        return f"Claude Code heeds paths only in Read and Edit rules; write {rule.tool.title()}({rule.pattern})"
    return None


def allows_any_code(rule: Rule) -> bool:
    """Whether an allow rule covers every command, every script of an interpreter or a runner, or sub-agents."""
    if rule.effect != "allow":
        return False
    if rule.text.partition("(")[0].casefold() in ("agent", "task", "monitor"):
        return True
    if rule.tool not in ("bash", "powershell") or rule.exact:
        return False
    if not rule.pattern:
        return True
    start = re.sub(r"^\S*/|(?<=^python3)\.\d+", "", rule.head)
    return any(
        f"{runner} ".startswith(start) or re.fullmatch(re.escape(runner) + _CODE_FLAGS, start.rstrip())
        for runner in (name.replace("+", " ") for name in _RUNS_ANY_CODE.split())
    )
