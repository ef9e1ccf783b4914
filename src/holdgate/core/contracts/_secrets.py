"""Arguments marked secret: finding them, and keeping them off screens and out of the audit trail."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from holdgate.core._json import DEEPEST, FrozenDict, thaw, to_text

if TYPE_CHECKING:
    from holdgate.core.contracts._schema import Schema, View

MASK = "••••••"

SecretPath = Sequence[str | int]


def find_secrets(schema: "Schema", args: Mapping[str, Any]) -> list[SecretPath]:
    """Where `args` has a value that its schema marks `writeOnly` or `"format": "password"`."""
    if not schema.has_secrets:
        return []
    # Arguments that could not be read may hold a secret anywhere. The empty path stands for all of them.
    if type(args) is not FrozenDict and type(args) is not dict:
        return [()]
    try:
        faulty = not schema.accepts(args)
    except Exception:
        faulty = True
    return list(_walk(schema.view, args, (), faulty))


def _walk(view: "View", value: Any, path: tuple[str | int, ...], faulty: bool) -> Iterator[SecretPath]:
    # In a faulty call, a secret may also stand under a misspelt name, or inside text that was meant as an object.
    astray = faulty and (
        not view.nodes or (isinstance(value, str) and ("object" in view.types or "array" in view.types))
    )
    if path and (view.secret or astray):
        if value is not None:
            yield path
    elif view.nodes and len(path) < DEEPEST and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            child = view.child(key)
            if child.secret and item is not None:
                yield (*path, key)
            elif faulty or isinstance(item, dict | list):
                yield from _walk(child, item, (*path, key), faulty)


def masked(args: Mapping[str, Any], paths: Sequence[SecretPath]) -> Any:
    """The arguments with each secret replaced by `MASK`."""
    if not paths or not paths[0]:
        return MASK if paths else args
    copy = thaw(args)
    for path in paths:
        _at(copy, path[:-1])[path[-1]] = MASK
    return copy


def secret_texts(args: Mapping[str, Any], paths: Sequence[SecretPath]) -> list[str]:
    """The secrets as they would appear inside other text, longest first."""
    texts = {text for path in paths for leaf in _leaves(_at(args, path)) for text in _spellings(leaf)}
    return sorted(texts - {""}, key=len, reverse=True)


def unmasked(edited: Any, original: Any) -> Any:
    """An approver's edit, with the original value wherever the edit only repeats the mask."""
    if edited == MASK and original is not None:
        return original
    if isinstance(edited, dict) and isinstance(original, dict):
        return {key: unmasked(item, original.get(key)) for key, item in edited.items()}
    if isinstance(edited, list) and isinstance(original, list):
        return [unmasked(item, original[at] if at < len(original) else None) for at, item in enumerate(edited)]
    return edited


def scrubbed(value: Any, texts: Sequence[str]) -> Any:
    """A JSON value, such as an error or a question, with any secret that it repeats masked."""
    if not texts or value is None or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        # A short secret could be part of any key, holdgate's own too.
        long = [text for text in texts if len(text) >= 8]
        return {scrubbed(key, long): scrubbed(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, texts) for item in value]
    if not isinstance(value, str):
        return MASK if str(value) in texts else value
    for text in texts:
        value = value.replace(text, MASK)
    return value


def _at(value: Any, path: SecretPath) -> Any:
    for key in path:
        value = value[key]
    return value


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _spellings(text: str) -> tuple[str, ...]:
    return text, repr(text)[1:-1], to_text(text)[1:-1]
