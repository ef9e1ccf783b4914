"""Gathering one policy from holdgate.toml and from Claude Code's settings files."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from holdgate.config._load import Config
from holdgate.config._shape import Document
from holdgate.config._trust import is_trusted
from holdgate.core._decide import Scope, Subject
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._files._git import main_checkout, repository_root
from holdgate.policy._files._places import MANAGED_FOLDERS, claude_folder, gate_files
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import MAIN_ARGUMENT
from holdgate.policy._rules._rule import EFFECTS, Effect, Rule, RuleOrigin, parse_rule
from holdgate.policy._settings._claude import UnusableRule, add_host_rule, allows_any_code, read_settings

_STRICTER_MODES = {"default": "default", "manual": "default", "plan": "plan", "dontAsk": "dontAsk"}
"""A mode chosen for a coding agent may tighten a gate in front of other tools, but never loosen it."""


class _SettingsFile(NamedTuple):
    path: str
    anchor: str
    project: str | None = None
    """The folder that must be trusted before the file may permit anything."""
    managed: bool = False


class Gathered:
    """What the files say, merged."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.mode: str | None = None
        self.own_mode: str | None = None
        """The mode that holdgate.toml sets. In `mode`, a coding agent's default stands in for it."""
        self.directories: list[str] = []
        self.programs: dict[str, Any] = {}
        self.protected: list[str] = []
        self.untrusted: dict[str, list[str]] = {}
        """By folder, the permissions that wait for `holdgate trust`."""
        self.skipped: list[str] = []
        """Why each rule of Claude Code's that is left out cannot be used."""
        self.host_sandbox = False
        """Whether any of Claude Code's settings turns its own sandbox on."""

    def rulebook(self, mode: str | None = None) -> Rulebook:
        return Rulebook(self.rules, mode or self.mode or "tiered", self.directories, self.programs, self.protected)

    def drop_broad_allows(self) -> None:
        """Leave out the rules that let any code run, as Claude Code does in its `auto` mode."""
        self.rules = [rule for rule in self.rules if not allows_any_code(rule)]

    def add(self, rules: list[Rule], directories: list[str], untrusted: str | None) -> None:
        if untrusted is None:
            self.rules += rules
            self.directories += directories
            return
        self.rules += [rule for rule in rules if rule.effect != "allow"]
        waiting = [f"allow {rule.text}" for rule in rules if rule.effect == "allow"]
        self.withhold(untrusted, waiting + [f"work in {folder}" for folder in directories])

    def withhold(self, folder: str, permissions: list[str]) -> None:
        if permissions:
            self.untrusted.setdefault(folder, []).extend(permissions)


def gather(config: Config, start: str | None = None) -> Gathered:
    """Merge every scope. `start` is the folder in which the agent was started."""
    gathered = Gathered()
    section = config.values.get("permissions", {})
    if config.document:
        gathered.protected += gate_files(config)
        _add_own(gathered, config, config.document)
    named = [config.resolve(path) for path in section.get("settings", ())]
    files = [_SettingsFile(path, os.path.dirname(path), None if config.trusted else config.folder) for path in named]
    found = [file for file in claude_files(config.folder, start or config.folder) if os.path.lexists(file.path)]
    managed = [file for file in found if file.managed]
    if not config.trusted or section.get("claude_settings", True):
        files += [file for file in found if not file.managed]
    only_managed = False
    for file in (*managed, *files):
        only_managed |= _add_claude(gathered, file) and file.managed
    if only_managed:
        paths = tuple(file.path for file in managed)
        gathered.rules = [
            rule for rule in gathered.rules if rule.effect != "allow" or (rule.origin.source or "").startswith(paths)
        ]
    return gathered


def _add_own(gathered: Gathered, config: Config, document: Document) -> None:
    section, trusted = config.values.get("permissions", {}), config.trusted
    rules = []
    for effect in EFFECTS:
        entries = [entry if isinstance(entry, dict) else {"rule": entry} for entry in section.get(effect, ())]
        if any("rule" not in entry for entry in entries):
            raise document.error(("permissions", effect), 'a table here needs a rule, as in { rule = "Bash(ls *)" }')
        located = _located([entry["rule"] for entry in entries], effect, document)
        for entry, (text, where) in zip(entries, located, strict=True):
            try:
                rules.append(parse_rule(text, effect, RuleOrigin(where, config.folder)))
            except WiringError as error:
                raise ConfigError(f"{where}: {error}") from None
            _check_examples(rules[-1], entry, config.folder)
    directories = [config.resolve(folder) for folder in section.get("additional_directories", ())]
    gathered.add(rules, directories, None if trusted else config.folder)
    if trusted:
        gathered.mode = gathered.own_mode = section.get("mode")
    elif "mode" in section:
        gathered.mode = _STRICTER_MODES.get(section["mode"])
        gathered.withhold(config.folder, [] if gathered.mode else [f"set the mode {section['mode']}"])
    for name, entry in section.get("programs", {}).items():
        from holdgate.policy._shell._programs._table import read_programs

        try:
            read_programs({name: entry})
        except WiringError as error:
            raise ConfigError(f"{document.locate('permissions', 'programs', name)}: {error}") from None
        if trusted or entry.get("tier") == "irreversible":
            gathered.programs[name] = entry
        else:
            gathered.withhold(config.folder, [f"describe the program {name}"])


def _add_claude(gathered: Gathered, file: _SettingsFile) -> bool:
    """Add one settings file, and tell whether it wants to be the only one that allows."""
    document, settings = read_settings(file.path)
    section = settings.get("permissions", {})
    rules: list[Rule] = []
    for effect in EFFECTS:
        for text, where in _located(section.get(effect, ()), effect, document):
            try:
                add_host_rule(rules, text, effect, RuleOrigin(where, file.anchor, foreign=True))
            except UnusableRule as error:
                gathered.skipped.append(f"{where}: {error}")
            except WiringError as error:
                raise ConfigError(f"{where}: {error}") from None
    base, extra = file.project or file.anchor, section.get("additionalDirectories", ())
    directories = [os.path.normpath(os.path.join(base, os.path.expanduser(path))) for path in extra]
    untrusted = file.project if file.project and not is_trusted(file.project) else None
    gathered.add(rules, directories, untrusted)
    gathered.mode = gathered.mode or _STRICTER_MODES.get(section.get("defaultMode", ""))
    gathered.protected.append(file.path)
    if isinstance(sandbox := settings.get("sandbox"), dict) and sandbox.get("enabled") is True:
        gathered.host_sandbox = True
    return settings.get("allowManagedPermissionRulesOnly") is True


def _located(texts: list[str], effect: Effect, document: Document) -> Iterator[tuple[str, str]]:
    """Each rule with its file and line. One pass over the text finds them all."""
    if not texts:
        return
    source = document.text
    line = int(document.locate("permissions", effect).removeprefix(document.origin)[1:] or 1)
    offset = sum(len(earlier) + 1 for earlier in source.split("\n", line - 1)[:-1])
    for text in texts:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        at = source.find(f'"{escaped}"', offset)
        if at >= 0 or (at := source.find(f"'{text}'", offset)) >= 0:
            line, offset = line + source.count("\n", offset, at), at + 1
        yield text, f"{document.origin}:{line}"


def claude_files(project: str, start: str) -> Iterator[_SettingsFile]:
    """Where settings may lie, the strongest scope first."""
    for folder in MANAGED_FOLDERS:
        drop_ins = os.path.join(folder, "managed-settings.d")
        names = sorted(os.listdir(drop_ins), reverse=True) if os.path.isdir(drop_ins) else []
        paths = [os.path.join(drop_ins, name) for name in names if name.endswith(".json") and name[0] != "."]
        yield from (_SettingsFile(path, folder, managed=True) for path in (*paths, f"{folder}/managed-settings.json"))
    user = os.path.join(claude_folder(), "settings.json")
    start = os.path.realpath(start)
    root = repository_root(start) or start
    shared = [start, project, root]
    # A linked worktree shares the local settings of its main checkout.
    for name, folders in (("settings.local.json", [*shared, main_checkout(root)]), ("settings.json", shared)):
        for folder in dict.fromkeys(folders):
            path = os.path.join(folder, ".claude", name)
            if os.path.realpath(path) != os.path.realpath(user):
                yield _SettingsFile(path, start if "local" in name else folder, folder)
    yield _SettingsFile(user, claude_folder())


def _check_examples(rule: Rule, entry: dict[str, Any], folder: str) -> None:
    for key, fault in (("match", "does not match"), ("not_match", "matches")):
        for example in entry.get(key, ()):
            if _matches(rule, example, folder) != (key == "match"):
                raise ConfigError(
                    f"{rule.origin.source}: the {rule.effect} rule {quote(rule.text)} {fault} {quote(str(example))}, "
                    f"which is listed under {key}; mend the rule or the example"
                )


def _matches(rule: Rule, example: object, folder: str) -> bool:
    if isinstance(example, str) and rule.bare:
        return rule.names(example.casefold())
    if isinstance(example, str) and rule.kind:
        example = {MAIN_ARGUMENT[rule.kind]: example}
    if not isinstance(example, dict) or (rule.kind and not isinstance(example.get(MAIN_ARGUMENT[rule.kind]), str)):
        shape = "a string" if rule.kind else "a table of arguments, such as { amount = 150 }"
        raise ConfigError(f"{rule.origin.source}: an example for {quote(rule.text)} must be {shape}")
    if not rule.kind:
        return rule.part_of(example) is not None
    subject = Subject((rule.tool,), Tier.READ_ONLY, rule.kind)
    finding = Rulebook([rule], "default").review(subject, example, subject.tier, Scope(folder, (folder,)))
    return finding is not None and finding.rule == rule.text
