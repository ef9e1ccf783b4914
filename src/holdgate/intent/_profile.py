"""A profile, as the engine uses it. `_load` makes one from TOML."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from holdgate.config._shape import Document
from holdgate.core._errors import ToolError
from holdgate.core._tiers import Tier
from holdgate.intent._facts import ArgvItem, FactCondition, Rewrite
from holdgate.intent._grammar import Grammar

CODES = (
    "blocked_unsafe",
    "unrecognised_request",
    "ambiguous_request",
    "missing_argument",
    "ambiguous_artifact_roles",
    "unsupported_argument",
    "refused_network",
)
"""Of several faults in one request, the one whose code comes first is reported."""


class Refusal(ToolError):
    """Why nothing runs, and what to type instead. `ask` turns it into an answer."""

    def __init__(self, code: str, explanation: str, capability_id: str | None = None) -> None:
        super().__init__(f"{code}: {explanation}")
        self.code, self.explanation, self.capability_id = code, explanation, capability_id
        self.status = "blocked" if code in ("blocked_unsafe", "refused_network") else "needs_clarification"


class Argument(NamedTuple):
    type: str
    """`switch`, or an operand."""
    description: str
    many: bool
    integer: bool
    flag: str | None
    """How `{options}` writes it. With a closing `=`, the value is joined to it."""
    then: str | None
    """The argument that takes a second value."""
    valid: re.Pattern[str] | None


class RefusalRule(NamedTuple):
    """A refusal that the profile declares."""

    when: list[FactCondition]
    code: str
    say: str
    capabilities: frozenset[str] | None


class Roles(NamedTuple):
    """How the values of the fact `of` get one of two roles."""

    of: str
    main: str
    other: str
    priority: list[str]
    signals: Mapping[str, Mapping[str, str]]
    """For each kind of signal (`flag`, `word`, `name`), the role that each of its words gives."""


class Operation:
    """One capability of a profile."""

    def __init__(self, id: str, table: Mapping[str, Any]) -> None:
        self.id = id
        self.tier = Tier(table["tier"])
        self.description: str = table["description"]
        self.command: list[str] = table.get("command", "").split()
        self.network: str = table.get("network", "none")
        self.verdict_can_fail: bool = table.get("verdict_can_fail", False)
        self.exits: Mapping[str, str] = table.get("exits", {})
        self.examples: list[str] = table.get("examples", [])
        self.required = [item.split("|") for item in table.get("required", [])]
        """Each item lists arguments of which one must be given."""
        self.when: list[FactCondition] = []
        self.means: list[Rewrite] = []
        self.allows: frozenset[str] = frozenset()
        self.options: frozenset[str] = frozenset()
        self.argv: list[ArgvItem] = []
        self.args: dict[str, Argument] = {}
        self.rules: list[RefusalRule] = []

    @property
    def hint(self) -> str:
        return f'for example "{self.examples[0].partition(" -> ")[0]}"' if self.examples else "see --list-capabilities"


class Profile:
    """A command-line program, described for the plain-language front end."""

    def __init__(self, document: Document, table: Mapping[str, Any]) -> None:
        self.document = document
        self.name: str = table["name"]
        self.program: str = table["program"]
        self.prefix: list[str] = table.get("prefix", [])
        self.env: Mapping[str, str] = table.get("env", {})
        self.overrides: Mapping[str, str] = table.get("overrides", {})
        self.timeout: float = table.get("timeout", 20)
        self.json: bool = table.get("output") == "json"
        self.text_limit: int | None = table.get("text_limit")
        self.refusal: str = table.get("refusal", "changes something, and only read-only commands run here")
        self.lookups: Mapping[str, Mapping[str, Any]] = table.get("lookups", {})
        self.refused: Mapping[str, list[str]] = table.get("refused", {})
        self.grammar = Grammar()
        self.weak: frozenset[str] = frozenset()
        self.args: dict[str, Argument] = {}
        self.roles: Roles | None = None
        self.rules: list[RefusalRule] = []
        self.operations: dict[str, Operation] = {}

    @cached_property
    def triggers(self) -> dict[str, list[tuple[int, FactCondition, Operation]]]:
        """Every `when` with its place in the profile, under one of the facts that it needs."""
        index: dict[str, list[tuple[int, FactCondition, Operation]]] = {}
        pairs = ((condition, operation) for operation in self.operations.values() for condition in operation.when)
        for rank, (condition, operation) in enumerate(pairs):
            index.setdefault(min(condition.present), []).append((rank, condition, operation))
        return index

    def launcher(self) -> list[str]:
        """The program and the fixed arguments that go before every argv."""
        program = os.environ.get(self.overrides.get("program", "")) or self.program
        before = os.environ.get(self.overrides.get("prefix", ""), "")
        return [program, *filter(None, before.split("|")), *self.prefix]


def tool_name(profile: str, id: str) -> str:
    """A name that every provider accepts."""
    return re.sub(r"[^A-Za-z0-9_]", "_", f"{profile}_{id}")
