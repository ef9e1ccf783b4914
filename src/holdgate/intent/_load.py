"""Finding a profile, and checking and compiling its TOML. Every fault names its file and key."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from holdgate.config._files import parse_toml, read_text
from holdgate.config._shape import Document, Keys, Shape
from holdgate.core._errors import ConfigError
from holdgate.core._text import listing, quote, suggest
from holdgate.core._tiers import Tier
from holdgate.intent._facts import ArgvItem, FactCondition, Lookup, Outcome, Rewrite, Template, parse_outcome
from holdgate.intent._grammar import UNKNOWN, Meaning, Operand
from holdgate.intent._phrases import PhraseNode, PhraseParser
from holdgate.intent._profile import CODES, Argument, Operation, Profile, RefusalRule, Roles, tool_name
from holdgate.intent._tokens import fold

_SIGNALS = ("flag", "word", "name")

# docs/plain-language.md says what each key means.
_SHAPE: Shape = {
    "name": str,
    "program": str,
    "prefix": [str],
    "env": {"*": str},
    "overrides": {"program": str, "prefix": str},
    "timeout": float,
    "output": frozenset({"text", "json"}),
    "text_limit": int,
    "refusal": str,
    "lists": {"*": [str]},
    "language": {
        "skip": [str],
        "filler": [str],
        "openers": [str],
        "reserved": [str],
        "weak": [str],
        "ignore": str,
    },
    "operands": {
        "*": {
            "pattern": str,
            "only": frozenset({"quoted", "unknown", "proper", "bare"}),
            "except": [str],
            "on_disk": bool,
            "forms": {"*": [str]},
            "valid": str,
        }
    },
    "args": {"*": {"type": str, "description": str, "many": bool, "integer": bool, "flags": str, "then": str}},
    "roles": {"of": str, "priority": [frozenset(_SIGNALS)], "signals": {"*": dict.fromkeys(_SIGNALS, str)}},
    "phrases": {"*": [str]},
    "lookups": {"*": {"capability": str, "args": {"*": object}, "otherwise": str}},
    "refusals": [{"when": [str], "code": frozenset(CODES), "say": str, "capabilities": [str]}],
    "refused": {code: [str] for code in CODES},
    "capabilities": {
        "*": {
            "tier": frozenset(tier.value for tier in Tier),
            "description": str,
            "command": str,
            "phrases": [str],
            "when": [str],
            "means": [str],
            "allows": [str],
            "required": [str],
            "options": [str],
            "argv": [str],
            "network": str,
            "verdict_can_fail": bool,
            "exits": {"*": str},
            "examples": [str],
        }
    },
}

T = TypeVar("T")
_FOLDER = os.path.join(os.path.dirname(__file__), "profiles")
_LIST = re.compile(r"<([\w-]+)>")
_ANY = {"pattern": "(?s).*", "valid": "(?s).*"}


def built_in_profiles() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(_FOLDER) if name.endswith(".toml"))


def load_profile(source: str | os.PathLike[str]) -> Profile:
    """A built-in profile by its name, or a file by its path. It is compiled once, and again if the file changes."""
    path = os.fspath(source)
    if isinstance(source, str) and "/" not in path and "." not in path:
        if path not in (known := built_in_profiles()):
            cure = f"give {listing(known)} or a .toml file's path"
            raise ConfigError(f"there is no built-in profile {quote(path)}; {cure}")
        path = os.path.join(_FOLDER, f"{path}.toml")
    try:
        stat = os.stat(path)
    except OSError:
        return _compile(path)  # Reading the file then gives the error.
    return _compile(path, stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_size)


@lru_cache(maxsize=32)
def _compile(path: str, *_version: int) -> Profile:
    document = Document(path, read_text(path))
    table = parse_toml(document.text, path)
    document.check(table, _SHAPE)
    return _Compiler(document, table).compile()


class _Compiler:
    def __init__(self, document: Document, table: dict[str, Any]) -> None:
        self.document = document
        self.table = table
        self.need((), table, "name", "program", "capabilities")
        self.profile = Profile(document, table)
        self.grammar = self.profile.grammar
        self.lists: Mapping[str, list[str]] = table.get("lists", {})
        self.notation = PhraseParser(self.lists, self.operand_of)
        self.patterns: dict[str, re.Pattern[str]] = {}
        self.stated = {UNKNOWN}
        self.tested: list[tuple[Keys, Iterable[str]]] = []

    def compile(self) -> Profile:
        table, profile = self.table, self.profile
        if not re.fullmatch(r"[A-Za-z][\w-]{0,23}", profile.name, re.ASCII):
            raise self.document.error(("name",), "use a letter, then up to 23 letters, digits, - or _")
        if not profile.timeout > 0:
            raise self.document.error(("timeout",), "give a number of seconds above zero")
        if profile.text_limit is not None and profile.text_limit < 1:
            raise self.document.error(("text_limit",), "give a number of bytes above zero")
        for name, operand in {"any": _ANY, **table.get("operands", {})}.items():
            self.operand(name, operand)
        for name, argument in table.get("args", {}).items():
            self.argument(name, argument)
        if "roles" in table:
            self.roles(table["roles"])
        for meaning, phrases in table.get("phrases", {}).items():
            keys = ("phrases", meaning)
            self.phrases(self.grammar.root, keys, phrases, self.outcome(keys, self.at(keys, parse_outcome, meaning)))
        self.language(table.get("language", {}))
        for index, rule in enumerate(table.get("refusals", [])):
            self.rule(("refusals", index), rule)
        for id, operation in table["capabilities"].items():
            profile.operations[id] = self.operation(id, operation)
        self.cross_check()
        self.grammar.vocabulary |= self.notation.words
        return profile

    def need(self, keys: Keys, table: Mapping[str, Any], *needed: str) -> None:
        for key in needed:
            if not table.get(key):
                raise self.document.error(keys, f"the key {key!r} is missing or empty; add it")

    def at(self, keys: Keys, parse: Callable[..., T], *given: Any) -> T:
        try:
            return parse(*given)
        except RecursionError:
            raise self.document.error(keys, "its brackets are nested too deeply; simplify it") from None
        except (re.error, OverflowError) as error:
            raise self.document.error(keys, f"not a regular expression: {error}; mend it") from None
        except ValueError as error:
            raise self.document.error(keys, str(error)) from None

    def known(self, keys: Keys, names: Iterable[str], known: Iterable[str], what: str) -> None:
        for name in names:
            if name not in known:
                raise self.document.error(keys, f"{quote(name)} is not {what}; {suggest(name, sorted(known))}")

    def spliced(self, keys: Keys, items: Iterable[str], within: tuple[str, ...] = (), split: bool = False) -> list[str]:
        """The items, with each `<list>` among them replaced by that list's."""
        result = []
        for item in " ".join(items).split() if split else items:
            if item[:1] == "<" and (found := _LIST.fullmatch(item)):
                self.known(keys, [found[1]], self.lists.keys() - within, "a list that can stand here")
                result += self.spliced(keys, self.lists[found[1]], (*within, found[1]), split)
            else:
                result.append(item)
        return result

    def names(self, keys: Keys, table: Mapping[str, Any], key: str) -> list[str]:
        return self.spliced((*keys, key), table.get(key, ()), split=True)

    def each(self, keys: Keys, table: Mapping[str, Any], key: str, parse: Callable[..., T]) -> list[T]:
        keys = (*keys, key)
        return [self.at(keys, parse, item, self.patterns) for item in self.spliced(keys, table.get(key, ()))]

    def operand_of(self, name: str, operand: str) -> str:
        operand = operand or (self.profile.args[name].type if name in self.profile.args else name)
        if operand not in self.grammar.operands:
            raise ValueError(
                f"{quote(operand)} is no operand declared above; {suggest(operand, self.grammar.operands)}"
            )
        return operand

    def phrases(
        self, node: PhraseNode, keys: Keys, phrases: Iterable[str], outcome: Outcome, opens: bool = False
    ) -> None:
        meaning = Meaning(len(node.remainders), outcome, opens)
        node.remainders += [(self.at(keys, self.notation.parse, phrase), meaning) for phrase in phrases]

    def outcome(self, keys: Keys, outcome: Outcome) -> Outcome:
        self.stated.update(name for name, _ in outcome)
        self.known(keys, [value for _, value in outcome if isinstance(value, Lookup)], self.profile.lookups, "a lookup")
        return outcome

    def operand(self, name: str, table: dict[str, Any]) -> None:
        keys, operand = ("operands", name), Operand(table)
        if not table.keys() & {"pattern", "forms"}:
            raise self.document.error(keys, "it matches nothing; give it a pattern or forms")
        if "pattern" in table:
            operand.pattern = self.patterns[name] = self.at((*keys, "pattern"), re.compile, table["pattern"])
        if "valid" in table:
            operand.valid = self.at((*keys, "valid"), re.compile, table["valid"])
        elif operand.pattern and not ("forms" in table or operand.on_disk or "value" in operand.pattern.groupindex):
            operand.valid = operand.pattern
        operand.excepted = frozenset(map(fold, self.names(keys, table, "except")))
        for value, phrases in table.get("forms", {}).items():
            operand.forms = operand.forms or PhraseNode()
            self.phrases(operand.forms, (*keys, "forms", value), phrases, [("", Template(value))])
        self.grammar.operands[name] = operand

    def argument(self, name: str, table: dict[str, Any]) -> None:
        keys = ("args", name)
        self.need(keys, table, "description")
        kind, flags = table.get("type", "any"), table.get("flags", "").split()
        self.known((*keys, "type"), [kind], {"switch", *self.grammar.operands}, "a type")
        self.known((*keys, "then"), [table["then"]] if "then" in table else [], self.table["args"], "an argument")
        if not name.isidentifier() or name == "options":
            raise self.document.error(keys, "name it with letters, digits and _, and not 'options'")
        if not all(flag.startswith("-") for flag in flags):
            raise self.document.error((*keys, "flags"), "a flag starts with a dash; put other words under [phrases]")
        self.profile.args[name] = Argument(
            kind,
            table["description"],
            table.get("many", False) and kind != "switch",
            table.get("integer", False),
            flags[0] if flags else None,
            table.get("then"),
            None if kind == "switch" else self.grammar.operands[kind].valid,
        )
        spelled = [flag.rstrip("=") + ("" if kind == "switch" else f" {{{name}:any}}") for flag in flags]
        self.phrases(self.grammar.root, (*keys, "flags"), spelled, [(name, None)] if kind == "switch" else [])

    def roles(self, table: dict[str, Any]) -> None:
        keys, signals = ("roles",), table.get("signals", {})
        self.need(keys, table, "of", "signals")
        self.known(keys, [table["of"], *signals], self.profile.args, "an argument")
        if len(signals) != 2:
            raise self.document.error((*keys, "signals"), "declare two roles, first the one that a lone value takes")
        by_kind = {
            kind: {fold(word): role for role, words in signals.items() for word in words.get(kind, "").split()}
            for kind in _SIGNALS
        }
        main, other = signals
        self.profile.roles = Roles(table["of"], main, other, table.get("priority", list(_SIGNALS)), by_kind)
        self.phrases(self.grammar.root, keys, [f"{flag} {{{table['of']}:any}}" for flag in by_kind["flag"]], [])
        self.phrases(self.grammar.root, keys, by_kind["word"], [])

    def language(self, table: dict[str, Any]) -> None:
        keys, grammar = ("language",), self.grammar
        grammar.skip = frozenset(map(fold, self.names(keys, table, "skip")))
        grammar.vocabulary.update(map(fold, self.names(keys, table, "reserved")))
        self.phrases(grammar.root, (*keys, "openers"), table.get("openers", ()), [], opens=True)
        self.phrases(grammar.root, (*keys, "filler"), [*table.get("filler", ()), *grammar.skip], [])
        if "ignore" in table:
            grammar.ignore = self.at((*keys, "ignore"), re.compile, table["ignore"])
        self.profile.weak = frozenset(self.names(keys, table, "weak"))
        self.tested.append(((*keys, "weak"), self.profile.weak))

    def rule(self, keys: Keys, table: dict[str, Any]) -> None:
        self.need(keys, table, "when", "code", "say")
        when, only = self.each(keys, table, "when", FactCondition), table.get("capabilities")
        self.known((*keys, "capabilities"), only or (), self.table["capabilities"], "a capability")
        self.tested += [((*keys, "when"), condition.names) for condition in when]
        self.profile.rules.append(RefusalRule(when, table["code"], table["say"], frozenset(only) if only else None))

    def operation(self, id: str, table: dict[str, Any]) -> Operation:
        keys, profile = ("capabilities", id), self.profile
        self.need(keys, table, "tier", "description")
        operation = Operation(id, table)
        own = f"_{id.replace('.', '_').replace('-', '_')}"
        if "phrases" in table:
            self.phrases(self.grammar.root, (*keys, "phrases"), table["phrases"], self.outcome(keys, [(own, None)]))
            table = {**table, "when": [*table.get("when", ()), own]}
        operation.when = self.each(keys, table, "when", FactCondition)
        if not operation.when or not all(condition.present for condition in operation.when):
            raise self.document.error(keys, "nothing names it; give it phrases, or a `when` that needs some fact")
        operation.means = self.each(keys, table, "means", Rewrite)
        operation.allows = frozenset(self.names(keys, table, "allows"))
        self.tested += [((*keys, "when"), condition.names) for condition in operation.when]
        self.tested.append(((*keys, "allows"), operation.allows))
        for rewrite in operation.means:
            self.outcome((*keys, "means"), rewrite.outcome)
            self.tested.append(((*keys, "means"), rewrite.condition.names))
        if operation.tier is not Tier.READ_ONLY and table.keys() & {"argv", "options", "required"}:
            raise self.document.error(keys, "it is not read-only, so it never runs; remove argv, options and required")
        self.arguments(keys, table, operation)
        for rule in profile.rules:
            when = [condition for condition in rule.when if condition.names <= profile.args.keys()]
            if when and (rule.capabilities is None or id in rule.capabilities):
                operation.rules.append(rule._replace(when=when))
        return operation

    def arguments(self, keys: Keys, table: dict[str, Any], operation: Operation) -> None:
        """Give a capability exactly the arguments that its argv can express."""
        args, options = self.profile.args, self.names(keys, table, "options")
        operation.argv, operation.options = self.each(keys, table, "argv", ArgvItem), frozenset(options)
        flagged = [name for name, argument in args.items() if argument.flag]
        self.known((*keys, "options"), options, flagged, "an argument with flags")
        if options and not any(words.fields == ["options"] for words in operation.argv):
            raise self.document.error((*keys, "argv"), 'its options have no place; add the item "{options}"')
        for words in operation.argv:
            if words.fields != ["options"]:
                self.known((*keys, "argv"), [*words.fields, *words.condition.names], args, "an argument")
                if switches := [name for name in words.fields if args[name].type == "switch"]:
                    raise self.document.error(
                        (*keys, "argv"), f'a switch has no value; write "{switches[0]} -> --flag"'
                    )
                operation.args |= {name: args[name] for name in (*words.fields, *sorted(words.condition.present))}
        operation.args |= {name: args[name] for name in options}
        required = [name for names in operation.required for name in names]
        self.known((*keys, "required"), required, operation.args, "an argument in its argv")

    def cross_check(self) -> None:
        profile = self.profile
        facts = self.stated | self.notation.slots | profile.args.keys()
        for keys, names in self.tested:
            self.known(keys, names, facts, "a fact that any phrase states")
        reads = [id for id, operation in profile.operations.items() if operation.tier is Tier.READ_ONLY]
        for name, lookup in profile.lookups.items():
            self.need(("lookups", name), lookup, "capability", "otherwise")
            self.known(("lookups", name), [lookup["capability"]], reads, "a read-only capability")
        taken: dict[str, str] = {}
        for id in profile.operations:
            name = tool_name(profile.name, id).lower()
            if not re.fullmatch(r"[\w.-]{1,39}", id, re.ASCII) or taken.setdefault(name, id) != id:
                cure = "use up to 39 letters, digits, dots, - or _, and differ from the others in more than those signs"
                raise self.document.error(("capabilities", id), f"the id makes no tool name of its own; {cure}")
