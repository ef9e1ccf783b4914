"""An unchanging index of tools by name. A program is verified and run against one of these from start to end."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from holdgate.core._context import CallContext
from holdgate.core._decide import Subject
from holdgate.core._errors import WiringError
from holdgate.core._prepared import UNREAD, Reading
from holdgate.core.contracts._capability import Capability, schema_of
from holdgate.core.tools._tool import Tool, effect_of, subject_of, traits_of


class Entry(NamedTuple):
    tool: Tool
    subject: Subject

    async def prepare(self, ctx: CallContext) -> Reading:
        return UNREAD if (effect := effect_of(self.tool)) is None else await effect.read(ctx)


class Catalog:
    def __init__(self, tools: Iterable[Tool], aliases: Mapping[str, str] | None = None) -> None:
        others: dict[str, list[str]] = {}
        for alias, name in (aliases or {}).items():
            others.setdefault(name, []).append(alias)
        self.entries = [Entry(tool, subject_of(tool, *others.get(tool.name, ()))) for tool in tools]
        self._folded: dict[str, Entry] = {}
        for entry in self.entries:
            for name in (entry.tool.name, *others.get(entry.tool.name, ())):
                if self._folded.setdefault(name.casefold(), entry) is not entry:
                    raise duplicate(name)
        self.exact = {entry.tool.name: entry for entry in self.entries}
        self.uses_thread = any(
            traits_of(entry.tool).uses_thread or traits_of(entry.tool).kind for entry in self.entries
        )

    def arguments(self) -> dict[str, tuple[str, ...]]:
        """The argument names of each tool that takes no others."""
        tools = (entry.tool for entry in self.entries)
        return {tool.name: tool.arguments for tool in tools if not schema_of(tool.capability).admits_extra(None)}

    def find(self, name: object) -> Entry | None:
        if not isinstance(name, str):
            return None
        return self.exact.get(name) or self._folded.get(name.casefold())


class Catalogued:
    """A collection of tools that keeps its catalog until it changes."""

    _indexed: Catalog | None = None

    def _index(self) -> Catalog:
        raise NotImplementedError


def catalog_of(caps: Iterable[Capability | Tool]) -> Catalog:
    """The catalog of a registry, or of any iterable of capabilities."""
    if isinstance(caps, Catalogued):
        return caps._indexed or caps._index()
    if not isinstance(caps, Iterable):
        raise WiringError(f"a {type(caps).__name__} is no list of tools; give a registry, such as gate.offered()")
    return Catalog(cap if isinstance(cap, Tool) else Tool(cap) for cap in caps)


def duplicate(name: str) -> WiringError:
    return WiringError(f"duplicate name {name!r} (look-up ignores case and includes aliases); rename one of the two")
