"""Converting `typing.TypedDict`, which pydantic refuses before Python 3.12, to `typing_extensions.TypedDict`."""

import sys
import types
import typing
from typing import Any

import typing_extensions


def readable(annotation: Any) -> Any:
    return annotation if sys.version_info >= (3, 12) else _Twins().of(annotation)


class _Twins:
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
