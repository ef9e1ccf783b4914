"""Reading one of Claude Code's settings files."""

import json
from typing import Any

from holdgate.config._files import read_text
from holdgate.config._shape import Document, Shape
from holdgate.core._errors import ConfigError
from holdgate.core._text import nearest, quote

_KEYS: dict[str, Shape] = {
    "allow": [str],
    "ask": [str],
    "deny": [str],
    "additionalDirectories": [str],
    "defaultMode": str,
    "disableBypassPermissionsMode": object,
    "disableAutoMode": object,
}
_LISTS = ("allow", "ask", "deny")


def read_settings(path: str) -> tuple[Document, dict[str, Any]]:
    """The file's settings, with `permissions` checked. The other keys are Claude Code's business."""
    document = Document(path, read_text(path))

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        for key in ("permissions", *_LISTS) if len(values) < len(pairs) else ():
            if sum(name == key for name, _ in pairs) > 1:
                raise document.error((key,), "the key stands twice, and one would be lost; merge the two")
        return values

    try:
        settings = json.loads(document.text if document.text.strip() else "{}", object_pairs_hook=table)
    except json.JSONDecodeError as error:
        stray = document.text[error.pos : error.pos + 1] in ("/", "#", "]", "}")
        cure = "JSON takes no comments, and no comma before a closing bracket" if stray else "mend the file"
        raise ConfigError(f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}; {cure}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid JSON: {error}; mend the file") from None
    document.check(settings, {"*": object})
    for key, value in settings.items():
        holds_rules = isinstance(value, dict) and any(name in value for name in _LISTS)
        if key in _LISTS or (key != "permissions" and holds_rules and nearest(key, ["permissions"])):
            raise document.error((key,), f"rules under {quote(key)} would protect nothing; put them in 'permissions'")
    section = settings.get("permissions", {})
    if isinstance(section, dict):
        # Claude Code adds switches from release to release. A switch holds no rules, so it cannot lose any.
        section = {key: value for key, value in section.items() if key in _KEYS or _may_hold_rules(key, value)}
    document.check(section, _KEYS, ("permissions",))
    return document, settings


def _may_hold_rules(key: str, value: object) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and nearest(key, _KEYS) is not None)
