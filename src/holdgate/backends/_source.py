"""What MCP servers and OpenAPI documents have in common: tools that a backend publishes, and that may change."""

import re
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Self

from holdgate.core._errors import WiringError
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote, suggest
from holdgate.core._tiers import Tier, as_tier
from holdgate.core.contracts._capability import Capability, schema_of
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._tool import Tool, evolve, traits_of

Contracts = Mapping[str, Mapping[str, Any]]
"""The description, tier and schema of each tool, by the backend's name for it."""


class PublishedTools:
    """What a source has published, and the mirrors that follow it."""

    def __init__(self, refresh: Callable[[], None]) -> None:
        self.refresh = refresh
        """Fetches the contracts and publishes them, or raises `ContractError`."""
        self.tools: dict[str, Tool] = {}
        self.accepted: Contracts | None = None
        """The contracts as they first were, or as a person last accepted them. None until some are published."""
        self.mirrors: list[Mirror] = []
        self.lock = threading.RLock()

    def contracts(self) -> Contracts:
        return {name: contract_of(tool) for name, tool in self.tools.items()}

    def publish(self, tools: Iterable[Tool], *, first: Iterable[str] = ()) -> None:
        """Replace the published tools, and tell the mirrors.

        `first` names tools that are listed for the first time, though others were before them.
        """
        with self.lock:
            self.tools = {tool.name: tool for tool in tools}
            if self.accepted is None:
                self.accepted = self.contracts()
            self.accepted = {name: contract_of(self.tools[name]) for name in first} | dict(self.accepted)
            for mirror in self.mirrors:
                mirror.update()

    def accept(self) -> None:
        with self.lock:
            self.accepted = self.contracts()
            for mirror in self.mirrors:
                mirror.update()


class ToolSource:
    """A contract source that also offers handlers."""

    name: str
    skipped: dict[str, str]
    """Why each tool that could not be bound is left out, by its name."""

    def __init__(self, refresh: Callable[[], None]) -> None:
        self.skipped = {}
        self._published = PublishedTools(refresh)
        self._own: Mirror | None = None

    def capabilities(self) -> list[Capability]:
        """The contracts, as the backend publishes them now."""
        self._published.refresh()
        return [tool.capability for tool in self._published.tools.values()]

    def tools(self) -> Registry:
        """A registry for a `Gate`. It follows the backend: a tool that appears or changes later is held."""
        self._published.refresh()
        with self._published.lock:
            self._own = self._own or Mirror(self, Registry())
        return self._own.registry

    def accept(self) -> None:
        """Say that a person has looked at the tools as they are now, which lifts the hold on new and changed ones."""
        self._published.accept()

    def close(self) -> None:
        """Release the connection. The next use opens another."""

    def __enter__(self) -> Self:
        self._published.refresh()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await YIELDING.block(self.__enter__)

    async def __aexit__(self, *error: object) -> None:
        await YIELDING.settle(self.close)


def published_by(source: ToolSource) -> PublishedTools:
    return source._published


def contract_of(tool: Tool) -> dict[str, Any]:
    # The schema is shared, not copied: a large document's tools have most of their definitions in common.
    return {"description": tool.description, "tier": tool.tier.value, "schema": schema_of(tool.capability).document}


class Mirror:
    """Keeps a source's tools in a registry, and holds those that differ from what a person has seen."""

    def __init__(self, source: ToolSource, registry: Registry, prefix: str = "", pins: Contracts | None = None) -> None:
        self.source = source
        self.registry = registry
        self.prefix = prefix
        self.pins = pins
        self.on_change: Callable[[], object] = lambda: None
        self.names: dict[str, str] = {}
        """The backend's name for each tool in the registry."""
        self._shown: dict[str, tuple[Tool, str]] = {}
        self._published = published_by(source)
        with self._published.lock:
            self.update()
            self._published.mirrors.append(self)

    def update(self) -> None:
        with self._published.lock:
            wanted = {self.prefix + name: (tool, self._hold(tool)) for name, tool in self._published.tools.items()}
            if wanted == self._shown:
                return
            for name in self.names.keys() - wanted.keys():
                self.registry.unregister(name)
            names = {}
            for name, (tool, hold) in wanted.items():
                if name not in self.names and name in self.registry:
                    warnings.warn(f"{self.source.name}: {quote(name)} is left out: the name is taken", stacklevel=2)
                    continue
                names[name] = tool.name
                if name not in self.names or self._shown[name] != (tool, hold):
                    self.registry.register(self._as_shown(tool, name, hold), replace=True)
            self._shown, self.names = wanted, names
        self.on_change()

    def _as_shown(self, tool: Tool, name: str, hold: str) -> Tool:
        if name != tool.name:  # Rules written before there was a prefix go on matching.
            tool = evolve(
                tool, capability=tool.capability.replace(name=name), rule_name=traits_of(tool).rule_name or tool.name
            )
        return evolve(tool, hold=hold) if hold else tool

    def _hold(self, tool: Tool) -> str:
        seen = (self._published.accepted or {} if self.pins is None else self.pins).get(tool.name)
        if seen == contract_of(tool):
            return ""
        if self.pins is not None:
            what = "has no pin" if seen is None else "differs from its pin"
            return f"{tool.name} {what}; review it with `holdgate pin --check`"
        return f"{tool.name} {'appeared' if seen is None else 'changed'} after the start, and nobody has looked at it"


class Tiers:
    """The tiers that the operator gives to tools, by name or by a pattern with stars.

    A name wins, then the longest pattern.
    """

    def __init__(self, given: Mapping[str, Tier | str] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise WiringError("tiers is not a mapping; give each tool's name its tier, as in {'search': 'read_only'}")
        ranked = sorted((given or {}).items(), key=lambda item: ("*" in item[0], -len(item[0])))
        self._tiers = {pattern: as_tier(tier, pattern) for pattern, tier in ranked}

    def of(self, name: str) -> Tier | None:
        return next((tier for pattern, tier in self._tiers.items() if matches(pattern, name)), None)

    def unused(self, names: Iterable[str]) -> list[str]:
        return unmatched("tiers", self._tiers, names)


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name.casefold(), pattern.casefold())


def unmatched(setting: str, patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """A complaint for each pattern that matches no name."""
    known = list(names)
    idle = [pattern for pattern in patterns if not any(matches(pattern, name) for name in known)]
    return [f"{setting} names {quote(pattern)}, which matches no tool; {suggest(pattern, known)}" for pattern in idle]


def slug(text: str) -> str:
    """A source's name as it can stand in `mcp__server__tool`."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_-")


def in_words(name: str) -> str:
    """`Get pet by id`, from `getPetById` or `get_pet_by_id`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name).strip().capitalize() or name
