"""A thread-safe map from names to tools."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

from holdgate.core._call import ToolCall
from holdgate.core._errors import WiringError
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core._program import ProgramLike
from holdgate.core._result import Result
from holdgate.core._sync_async import BLOCKING, YIELDING, finish
from holdgate.core._text import suggest
from holdgate.core._tiers import Rung
from holdgate.core.contracts._capability import Capability, check_name
from holdgate.core.registries._plan import Plan, apply_plan, gate_program, try_premise
from holdgate.core.tools._catalog import Catalog, Catalogued, catalog_of, duplicate
from holdgate.core.tools._tool import Tool, wiring_faults


class Registry(Catalogued):
    """Tools by name. Look-up ignores case, and an alias resolves to the tool's own name."""

    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._lock = threading.RLock()
        self._tools: dict[str, Tool] = {}
        self._aliases: dict[str, str] = {}
        self._owners: dict[str, str] = {}
        for tool in tools:
            self.register(tool)

    def register(self, tool: Tool, *, replace: bool = False) -> Self:
        """Add a tool, or with `replace` put it in place of the one with its name. Raises `WiringError` at once."""
        if not isinstance(tool, Tool):
            raise WiringError(f"{tool!r} is not a Tool; declare it through a ToolSet, or wrap it: Tool(cap, handler)")
        if faults := wiring_faults(tool):
            raise WiringError("\n".join(faults))
        with self._lock:
            if not (replace and tool.name in self._tools):
                self._claim(tool.name, tool.name)
            self._tools[tool.name] = tool
            self._indexed = None
        return self

    def unregister(self, name: str) -> Self:
        """Remove a tool, with its aliases."""
        with self._lock:
            own = self._own_name(name)
            del self._tools[own]
            self._aliases = {alias: owner for alias, owner in self._aliases.items() if owner != own}
            self._owners = {folded: owner for folded, owner in self._owners.items() if owner != own}
            self._indexed = None
        return self

    def alias(self, alias: str, name: str) -> Self:
        check_name(alias)
        with self._lock:
            own = self._own_name(name)
            self._claim(alias, own)
            self._aliases[alias] = own
            self._indexed = None
        return self

    def get(self, name: str) -> Tool | None:
        with self._lock:
            return self._tools.get(self._owners.get(name.casefold(), "")) if isinstance(name, str) else None

    def names(self) -> list[str]:
        """The tools' own names, in the order of their declaration."""
        return [tool.name for tool in self]

    def capabilities(self) -> list[Capability]:
        return [tool.capability for tool in self]

    def validate(self) -> None:
        """Raise `WiringError` if the registry is empty. Every other fault was raised when its tool was added."""
        if not self._tools:
            raise WiringError("the registry is empty; declare at least one tool")

    def gate_program(self, program: ProgramLike, rung: Rung = Rung.AUTO, *, limits: Limits = DEFAULT_LIMITS) -> Plan:
        return gate_program(self, program, rung, limits=limits)

    def apply_plan(self, state: Any, plan: Plan, *, limits: Limits = DEFAULT_LIMITS) -> list[Result]:
        """Run `plan.apply`, giving one result for each call. A failure does not stop later calls."""
        return finish(apply_plan(BLOCKING, catalog_of(self), state, plan, limits))

    async def aapply_plan(self, state: Any, plan: Plan, *, limits: Limits = DEFAULT_LIMITS) -> list[Result]:
        return await apply_plan(YIELDING, catalog_of(self), state, plan, limits)

    def will_change(self, state: Any, call: ToolCall) -> bool:
        """Whether the call would change anything. Raises `InvalidProgram` if it has a fault."""
        return finish(try_premise(BLOCKING, catalog_of(self), state, call)).changes

    async def awill_change(self, state: Any, call: ToolCall) -> bool:
        return (await try_premise(YIELDING, catalog_of(self), state, call)).changes

    def _index(self) -> Catalog:
        with self._lock:
            catalog = self._indexed = Catalog(self._tools.values(), self._aliases)
        return catalog

    def _own_name(self, name: str) -> str:
        if (tool := self.get(name)) is None:
            raise WiringError(f"no tool is named {name!r}; {suggest(str(name), self._tools)}")
        return tool.name

    def _claim(self, name: str, owner: str) -> None:
        if name.casefold() in self._owners:
            raise duplicate(name)
        self._owners[name.casefold()] = owner

    def __or__(self, other: "Registry") -> "Registry":
        if not isinstance(other, Registry):
            return NotImplemented
        merged = Registry([*self, *other])
        for alias, name in [*self._aliases.items(), *other._aliases.items()]:
            merged.alias(alias, name)
        return merged

    def __iter__(self) -> Iterator[Tool]:
        with self._lock:
            return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {', '.join(self.names())}>"
