"""Assertions about a registry."""

from collections.abc import Iterator
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._errors import InvalidProgram
from holdgate.core._json import to_text
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core.contracts._capability import schema_of
from holdgate.core.contracts._schema import View
from holdgate.core.registries._bind import ContractSource, contracts_of
from holdgate.core.registries._plan import try_premise
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._question import own_wording
from holdgate.core.tools._tool import Tool, wiring_faults
from holdgate.core.verification._verify import verify_call


def assert_well_wired(tools: Registry, *, state: Any = None, examples: list[ToolCall] | None = None) -> None:
    """Check a whole registry, and report every fault at once.

    Beyond what declaring checks: every listed enum value and default must be one that its schema accepts, and each
    of the `examples` must verify, be worded by its `ask`, and have its premise read from `state`.
    """
    faults = [] if len(tools) else ["the registry is empty"]
    for tool in tools:
        faults += [*wiring_faults(tool), *_unusable_values(tool)]
    for example in examples or ():
        try:
            tool, call = _verified(tools, example)
            if callable(tool.ask) and not finish(own_wording(tool.ask, CallContext(state, call))).strip():
                faults.append(f"{tool.name}: its ask is empty for {call!r}")
            if note := finish(try_premise(BLOCKING, catalog_of(tools), state, call)).note:
                faults.append(f"{tool.name}: {note}")
        except Exception as error:
            faults.append(f"{example.name}: {type(error).__name__}: {error}")
    _require_none(faults)


def assert_no_op(tools: Registry, state: Any, call: ToolCall) -> None:
    """Check that `call` would change nothing in `state`, and so would be dropped."""
    _, call = _verified(tools, call)
    reading = finish(try_premise(BLOCKING, catalog_of(tools), state, call))
    if reading.changes:
        seen = f"its premise reads {to_text(reading.before)}" if reading.known else "it has no premise that reads"
        raise AssertionError(f"{call!r} would change something: {reading.note or seen}")


def assert_enums_match(tools: Registry, backend: ContractSource) -> None:
    """Check that every tool exists in the backend, and lists the same values as it does for each argument."""
    theirs, faults = {capability.name: capability for capability in contracts_of(backend)}, []
    for tool in tools:
        if tool.name not in theirs:
            faults.append(f"{tool.name}: the backend has no such operation")
            continue
        ours, wanted = (dict(_enums(schema_of(cap).view)) for cap in (tool.capability, theirs[tool.name]))
        for path in sorted(ours.keys() | wanted.keys()):
            if invented := ours.get(path, set()) - wanted.get(path, set()):
                faults.append(f"{tool.name}: {path} lists {', '.join(sorted(invented))}, and the backend does not")
            if path.split(".")[0] in tool.arguments and (lost := wanted.get(path, set()) - ours.get(path, set())):
                faults.append(f"{tool.name}: {path} lacks the backend's {', '.join(sorted(lost))}")
    _require_none(faults)


def _verified(tools: Registry, call: ToolCall) -> tuple[Tool, ToolCall]:
    try:
        call = verify_call(tools, call)
    except InvalidProgram as error:
        raise AssertionError("; ".join(error.problems)) from None
    return catalog_of(tools).exact[call.name].tool, call


def _fields(view: View, path: str = "", above: frozenset[str] = frozenset()) -> Iterator[tuple[str, View]]:
    """Every argument, nested ones too, by its dotted path. A list stands for its items."""
    pointers = {node.pointer for node in view.nodes}
    if not pointers & above:
        yield path, view
        if "array" in view.types:
            yield from _fields(view.child(0), path, above | pointers)
        for name in view.properties:
            yield from _fields(view.child(name), f"{path}.{name}".lstrip("."), above | pointers)


def _enums(view: View) -> Iterator[tuple[str, set[str]]]:
    return ((path, set(map(to_text, field.values))) for path, field in _fields(view) if field.values)


def _unusable_values(tool: Tool) -> Iterator[str]:
    for path, field in _fields(schema_of(tool.capability).view):
        for node in field.nodes:
            for value in [*node.own_values(), *([] if node.get("default") is None else [node.get("default")])]:
                if not node.accepts(value):
                    yield f"{tool.name}: {path} offers {to_text(value)}, which its own schema refuses"


def _require_none(faults: list[str]) -> None:
    if faults:
        raise AssertionError("\n".join(faults))
