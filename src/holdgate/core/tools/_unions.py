"""Estimating what pydantic's unions would cost.

It tries every branch, so the work multiplies at each level of a recursive one.
"""

from collections.abc import Iterator
from typing import Any

from holdgate.core.contracts._schema import Node, View

# An argument may cost this many tries, and some more for each place in it.
_BASE_TRIES, _TRIES_PER_PLACE = 300_000, 20


def can_multiply(start: Node) -> bool:
    """Whether a union under `start` has two branches that hold other values, and can hold itself."""
    return any(
        len([branch for branch in _tried(node) if {"object", "array"} & {*View(branch).types}]) > 1
        and any(inner.pointer == node.pointer for inner in _under(node))
        for node in _under(start)
    )


def too_costly(start: Node, value: Any) -> bool:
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
