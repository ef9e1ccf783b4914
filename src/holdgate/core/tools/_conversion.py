"""The types of parameters that need pydantic: their schemas, and converting a verified value to one."""

import json
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import typing_extensions
from pydantic import TypeAdapter, ValidationError

from holdgate.core._errors import Problem
from holdgate.core._text import dotted
from holdgate.core.contracts._rewriting import closed
from holdgate.core.contracts._schema import Node, Schema, View

_MOST_PROBLEMS = 50
# An argument may cost this many tries, and some more for each place in it.
_BASE_TRIES, _TRIES_PER_PLACE = 300_000, 20


class Conversion:
    """How a JSON value becomes a value of one type."""

    def __init__(self, annotation: Any) -> None:
        self.adapter = TypeAdapter[Any](annotation if sys.version_info >= (3, 12) else _Twins().of(annotation))
        self.schema_text = json.dumps(closed(self.adapter.json_schema()))
        self._admits_extras = "_behavior': 'allow'" in repr(self.adapter.core_schema)

    def convert(self, name: str, value: Any, problems: list[Problem]) -> Any:
        """The value of the argument with this name. If it is refused, `problems` gets the reasons."""
        try:
            if self._recursive_union and _too_costly(self._recursive_union, value):
                raise ValueError("nests its alternatives too deeply to be converted; send a flatter value")
            # Left to itself, pydantic drops the fields that a union's branch or a dataclass does not take.
            converted = self.adapter.validate_json(json.dumps(value), extra=None if self._admits_extras else "forbid")
            if type(value) is float and type(converted).__name__ == "Decimal" and float(f"{value:.15g}") != value:
                raise ValueError("has more digits than a JSON number keeps; send it as a string")
            return converted
        except ValidationError as error:
            errors = error.errors(include_url=False, include_context=False, include_input=False)[:_MOST_PROBLEMS]
            problems += [Problem(f"{dotted([name, *e['loc']])} is refused: {e['msg']}") for e in errors]
        except ValueError as error:
            problems.append(Problem(f"{dotted([name])} {error}"))
        return None

    @cached_property
    def _recursive_union(self) -> Node | None:
        """The type's schema, if converting to it could take exponential time."""
        root = Schema(json.loads(self.schema_text), from_function=True).root
        return root if _can_multiply(root) else None


def conversion_of(annotation: Any) -> Conversion:
    """A type's conversion. Tools share it, since it is slow to make."""
    try:
        hash(annotation)
    except TypeError:
        return Conversion(annotation)
    # Literal["a", "b"] equals Literal["b", "a"], yet their schemas read differently.
    return _shared(annotation, repr(annotation))


@lru_cache(maxsize=1024)
def _shared(annotation: Any, spelling: str) -> Conversion:
    return Conversion(annotation)


def add_schemas(document: dict[str, Any], conversions: Mapping[str, Conversion]) -> None:
    """Complete a function's schema with those of these parameters, and with the definitions that they share."""
    defining = {name: each.adapter for name, each in conversions.items() if "$defs" in each.schema_text}
    for name in conversions.keys() - defining:
        document["properties"][name] |= json.loads(conversions[name].schema_text)
    if defining:  # They are written in one go, so that two classes of one name get two definitions.
        schemas, definitions = TypeAdapter.json_schemas([(name, "validation", defining[name]) for name in defining])
        for (name, _), schema in schemas.items():
            document["properties"][name] |= closed(schema)
        document |= closed(definitions)


def _can_multiply(start: Node) -> bool:
    """Whether a union under `start` has two branches that hold other values, and can hold itself.

    pydantic tries every branch, so its work multiplies at each level of such a union.
    """
    return any(
        len([branch for branch in _tried(node) if {"object", "array"} & {*View(branch).types}]) > 1
        and any(inner.pointer == node.pointer for inner in _under(node))
        for node in _under(start)
    )


def _too_costly(start: Node, value: Any) -> bool:
    """Whether converting `value` would take far more tries than its size explains."""
    counted: dict[tuple[str, int], int] = {}

    def tries(node: Node, value: Any) -> int:
        if not isinstance(value, dict | list):
            return 1
        key = node.pointer, id(value)
        if key not in counted:
            counted[key] = 1  # References may form a ring.
            tagged = [branch for branch in node.branches() if node.get("discriminator") and branch.accepts(value)]
            total = 1
            for other in node.conjuncts() + _tried(node) + tagged:
                total += tries(other, value)
            for name, child in node.members(value):
                total += tries(child, value[name])
            counted[key] = total
        return counted[key]

    return tries(start, value) > _BASE_TRIES + _TRIES_PER_PLACE * _places(value)


def _tried(node: Node) -> list[Node]:
    """The branches that are all tried. A discriminator picks one instead."""
    return [] if node.get("discriminator") else node.branches()


def _places(value: Any) -> int:
    if isinstance(value, dict | list):
        return 1 + sum(map(_places, value.values() if isinstance(value, dict) else value))
    return 1


def _under(start: Node) -> Iterator[Node]:
    """Every node that can be reached from `start`, once. That includes `start` only if it is recursive."""
    seen, stack = set(), [start]
    while stack:
        node = stack.pop()
        inner = node.conjuncts() + node.branches() + node.each("prefixItems")
        inner += [node.at(word) for word in ("items", "additionalProperties") if node.get(word)]
        inner += [node.at(word, name) for word in ("properties", "patternProperties") for name in node.get(word, ())]
        for each in inner:
            if each.pointer not in seen:
                seen.add(each.pointer)
                stack.append(each)
                yield each


class _Twins:
    """Replaces `typing.TypedDict`, which pydantic refuses before Python 3.12, with that of `typing_extensions`."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}

    def of(self, annotation: Any) -> Any:
        """The annotation with each such class replaced. It is the very same object if it holds none."""
        if typing.is_typeddict(annotation):
            return self._made.get(annotation) or self._twin(annotation)
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        twins = tuple(map(self.of, parts))
        if all(twin is part for twin, part in zip(twins, parts, strict=True)):
            return annotation
        generic = typing.Union if origin is types.UnionType else origin
        return generic[twins[0] if len(twins) == 1 else twins]

    def _twin(self, original: Any) -> Any:
        declare: Any = typing_extensions.TypedDict
        # It has its fields only once it exists, since one of them may be of its own type.
        twin = self._made[original] = declare(original.__name__, {})
        for name in ("__doc__", "__module__", "__qualname__", "__pydantic_config__"):
            if hasattr(original, name):
                setattr(twin, name, getattr(original, name))
        hints = typing.get_type_hints(original, localns={original.__name__: original}, include_extras=True)
        twin.__annotations__ = {name: self.of(hint) for name, hint in hints.items()}
        twin.__required_keys__, twin.__optional_keys__ = original.__required_keys__, original.__optional_keys__
        return twin
