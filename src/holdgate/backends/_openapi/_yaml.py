"""Reading YAML as OpenAPI means it, within bounds."""

import re
from typing import Any

import yaml

from holdgate.config._files import MAX_FILE_BYTES, cure_for
from holdgate.core._errors import ConfigError
from holdgate.core._json import DEEPEST

# YAML 1.2, which OpenAPI prescribes. PyYAML's 1.1 would make `no` a boolean, `12:30` a number and `2024-01-01` a date.
_SCALARS = {
    "null": (r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    "bool": (r"true|True|TRUE|false|False|FALSE", "tTfF"),
    "int": (r"[-+]?(?:0|[1-9][0-9]*)", "-+0123456789"),
    "float": (r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)", "-+.0123456789"),
    "merge": (r"<<", "<"),
}
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_BYTES_A_VALUE = 32  # Beside its text: about what a line of a document takes.


def _mapping(loader: Any, node: Any) -> dict[str, Any]:
    loader.flatten_mapping(node)
    return {str(key.value): loader.construct_object(value, deep=True) for key, value in node.value}


_Loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {"yaml_implicit_resolvers": {}})
for _tag, (_pattern, _starts) in _SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list(_starts))
for _tag, _make in {"map": _mapping, "timestamp": _Loader.construct_scalar, "binary": _Loader.construct_scalar}.items():
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _make)


def parse_yaml(text: str, origin: str) -> Any:
    text = _CONTROLS.sub(" ", text)  # Real documents have stray ones in their descriptions, and YAML refuses those.
    try:
        _check_bounds(text, origin)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}:{mark.line + 1}" if mark else origin
        at = text[mark.index : mark.index + 1] if mark else ""
        near = text.split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
        cure = "indent with spaces, not tabs" if at == "\t" else cure_for("".join(near))
        raise ConfigError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}; {cure}") from None


def _check_bounds(text: str, origin: str) -> None:
    """Measure before building: deep nesting overflows the C parser's stack, and aliases make a small file huge."""
    total = repeated = 0
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            total += (size := _BYTES_A_VALUE + len(event.value))
            sizes[event.anchor or ""] = size
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor or "", total))
            total += _BYTES_A_VALUE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            total += (size := sizes.get(event.anchor or "", 0))
            repeated += size
        if len(opened) > DEEPEST:
            fault = f"it is nested over {DEEPEST} levels deep"
        elif repeated > MAX_FILE_BYTES:
            fault = f"its aliases stand for over {MAX_FILE_BYTES:,} bytes"
        else:
            continue
        place = f"{origin}:{event.start_mark.line + 1}" if event.start_mark else origin
        raise ConfigError(f"{place}: {fault}; move parts to components, and use $ref")
