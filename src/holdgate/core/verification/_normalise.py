"""Mending what models get slightly wrong. Only a value that the schema rejects is converted, and only without loss."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from holdgate.core._call import whole_number
from holdgate.core._json import parse_json
from holdgate.core._limits import Limits, Scan, UnfitError
from holdgate.core.contracts._schema import Node, Schema

_NUMBER = r"-?(0|[1-9][0-9]{0,300})(\.[0-9]{1,300})?([eE][-+]?[0-9]{1,2})?"
_MIDNIGHT = r"([0-9]{4}-[0-9]{2}-[0-9]{2})[Tt ]00:00(:00(\.0+)?)?([Zz]|[-+][0-9]{2}:[0-9]{2})?"

# Unions inside recursive schemas can branch without end, so the work is bounded by the size of the arguments.
_BASE_STEPS, _STEPS_PER_BYTE = 20_000, 4
# Past this many values that cannot be mended, mending the rest of an object or array would not even improve feedback.
_MOST_FAILURES = 200


def normalise(schema: Schema, args: Mapping[str, Any], scan: Scan, size: int) -> tuple[Any, int]:
    """The arguments, which take `size` bytes, with every lossless conversion that brings them nearer to the schema.

    Also returns the steps that this took.
    """
    allowed = _BASE_STEPS + _STEPS_PER_BYTE * size
    mender = _Mender(scan.limits, allowed, scan.whole_floats)
    with suppress(_TooMuchWork, RecursionError):
        args = mender.mend(schema.root, args, frozenset())
    return args, allowed - mender.steps


class _TooMuchWork(Exception):
    pass


class _Mender:
    def __init__(self, limits: Limits, steps: int, whole_floats: bool) -> None:
        self.limits = limits
        self.steps = steps
        self.whole_floats = whole_floats
        self.failures = 0
        # Each branch of a union meets the same values. An entry keeps its value alive, so that the id is not reused.
        self.done: dict[tuple[str, int], tuple[Any, Any]] = {}
        self.judged: dict[tuple[str, int], tuple[Any, bool]] = {}

    def accepts(self, node: Node, value: Any) -> bool:
        if not isinstance(value, dict | list):
            return node.accepts(value)
        key = node.pointer, id(value)
        if key not in self.judged:
            self.judged[key] = value, node.accepts(value)
        return self.judged[key][1]

    def mend(self, node: Node, value: Any, visited: frozenset[str]) -> Any:
        """The value, converted as far as a node demands.

        `visited` holds the nodes already applied to this same value, since references may form a ring.
        """
        self.steps -= 1
        if self.steps < 0:
            raise _TooMuchWork
        if node.pointer in visited:
            return value
        accepted = self.accepts(node, value)
        if accepted and not (self.whole_floats and isinstance(value, float | dict | list)):
            return value
        visited |= {node.pointer}
        mended = self._mend_here(node, value, accepted)
        for other in node.conjuncts():
            mended = self.mend(other, mended, visited)
        for keyword in ("anyOf", "oneOf"):
            mended = self._mend_branch(node.each(keyword), mended, visited)
        # A container keeps its partial mending, so that feedback names only the faults that remain.
        return mended if (not accepted and isinstance(mended, dict | list)) or self.accepts(node, mended) else value

    def _mend_branch(self, branches: list[Node], value: Any, visited: frozenset[str]) -> Any:
        for branch in [branch for branch in branches if self.accepts(branch, value)] or branches:
            mended = self.mend(branch, value, visited)
            if self.accepts(branch, mended):
                return mended
        return value

    def _mend_here(self, node: Node, value: Any, accepted: bool) -> Any:
        types = node.own_types()
        if isinstance(value, float):
            whole = whole_number(value)
            return whole if whole is not None and "integer" in types and "number" not in types else value
        if not accepted and not isinstance(value, dict | list):
            for converted in self._conversions(node, value, types):
                if isinstance(converted, dict | list):
                    return self._mend_here(node, converted, accepted=False)
                if node.accepts(converted):
                    return converted
        if isinstance(value, dict | list) and not node.refuses_type(value):
            return self._mend_members(node, value)
        return value

    def _mend_members(self, node: Node, value: Any) -> Any:
        """An object or array with its members mended. It is the very same object if none changes."""
        changed: dict[Any, Any] = {}
        absent = set()
        for key, child in node.members(value) if self.whole_floats else node.suspect_members(value):
            item = changed.get(key, value[key])
            if not self.whole_floats and self.accepts(child, item):
                continue
            if isinstance(key, str) and _means_absent(node, key, item, child):
                absent.add(key)
                continue
            if (mended := self._mend_member(child, item)) is not item:
                changed[key] = mended
            if not self.accepts(child, mended):
                self.failures += 1
                if self.failures > _MOST_FAILURES:
                    break
        if not changed and not absent:
            return value
        if isinstance(value, list):
            return [changed.get(index, item) for index, item in enumerate(value)]
        return {key: changed.get(key, item) for key, item in value.items() if key not in absent}

    def _mend_member(self, node: Node, value: Any) -> Any:
        key = node.pointer, id(value)
        if key not in self.done:
            self.done[key] = value, self.mend(node, value, frozenset())
        return self.done[key][1]

    def _conversions(self, node: Node, value: Any, types: list[str]) -> Iterator[Any]:
        # A float never becomes text: 1.10 has already lost its last digit.
        if type(value) is int and "string" in types:
            yield str(value)
        if not isinstance(value, str):
            return
        text = value.strip()
        if ("integer" in types or "number" in types) and (whole := whole_number(text)) is not None:
            yield whole
        if "number" in types and re.fullmatch(_NUMBER, text) and _fits_a_float(text):
            yield float(text)
        if "boolean" in types and text.lower() in ("true", "false"):
            yield text.lower() == "true"
        if node.schema.from_function and node.get("format") == "date" and (day := re.fullmatch(_MIDNIGHT, text)):
            yield day[1]
        if {"[": "array", "{": "object"}.get(text[:1]) in types:
            with suppress(ValueError, UnfitError):
                parsed, scan = parse_json(text, strict=False), Scan(self.limits)
                scan.add(parsed)
                self.whole_floats |= scan.whole_floats
                yield parsed


def _means_absent(node: Node, key: str, value: Any, child: Node) -> bool:
    """Whether a value stands for "not given". Models write null or "" for an optional argument that they do not use."""
    if value not in (None, "") or key not in node.get("properties", ()):
        return False
    return key not in node.required and not child.accepts(value)


def _fits_a_float(text: str) -> bool:
    from decimal import Decimal

    return Decimal(repr(float(text))) == Decimal(text)
