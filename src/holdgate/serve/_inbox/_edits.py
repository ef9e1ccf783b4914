"""What an approver's edit has changed, argument by argument."""

from typing import Any, NamedTuple

from holdgate.core._json import digest
from holdgate.core.contracts._schema import Schema, View


class EditedArgument(NamedTuple):
    name: str
    old: Any
    new: Any
    left_out: bool
    """It is no longer given, which is not the same as null."""
    default: Any
    """What a left-out argument then is, if its schema says."""


def edits_between(old: Any, new: Any, schema: dict[str, Any]) -> list[EditedArgument]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return []
    names = [
        name for name in {**old, **new} if name not in old or name not in new or digest(old[name]) != digest(new[name])
    ]
    root = View(Schema(schema).root)
    return [
        EditedArgument(name, old.get(name), new.get(name), name not in new, default_of(root.child(name)))
        for name in names
    ]


def default_of(view: View) -> Any:
    return None if view.secret else next(iter(view.all("default")), None)
