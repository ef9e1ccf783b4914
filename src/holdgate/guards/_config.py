"""The guards that `[[guards]]` tables of holdgate.toml describe."""

import re
from collections.abc import Callable
from inspect import getmembers, isclass, signature
from typing import Any

import holdgate.guards
from holdgate.config._load import Config
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._text import quote, suggest
from holdgate.guards._guard import Guard, from_file
from holdgate.guards._objections import Hold


def _kinds() -> dict[str, type[Guard]]:
    """Every exported guard by its word in the file, such as "not_after"."""
    return {
        "python" if kind is Guard else re.sub(r"\B(?=[A-Z])", "_", name).lower(): kind
        for name, kind in getmembers(holdgate.guards, isclass)
        if issubclass(kind, Guard)
    }


def guards_from(config: Config, load: Callable[[str], Any] | None) -> list[Guard]:
    """The file's guards. `load` imports what a Python guard names; without it, the calls that one covers are held."""
    guards = []
    for index, table in enumerate(config.values.get("guards", ())):
        try:
            guards.append(from_file(_guard(dict(table), load)))
        except ConfigError:
            raise
        except WiringError as error:
            raise config.error(("guards", index), str(error)) from None
    return guards


def _guard(options: dict[str, Any], load: Callable[[str], Any] | None) -> Guard:
    word, kinds = options.pop("kind", ""), _kinds()
    if (kind := {_bare(name): each for name, each in kinds.items()}.get(_bare(word))) is None:
        fault = f"{quote(word)} is not a kind of guard" if word else "the kind is missing"
        raise WiringError(f"{fault}; {suggest(word, kinds)}")
    parameters = {"use" if name == "fn" else name: each for name, each in signature(kind).parameters.items()}
    if unknown := [name for name in options if name not in parameters]:
        raise WiringError(f"the kind {quote(word)} takes no {quote(unknown[0])}; {suggest(unknown[0], parameters)}")
    if missing := [name for name, each in parameters.items() if each.default is each.empty and name not in options]:
        cure = "add it" if len(missing) == 1 else "add them"
        raise WiringError(f"the kind {quote(word)} needs {' and '.join(missing)}; {cure}")
    if kind is not Guard:
        return kind(**options)
    entry = options.pop("use")
    options.setdefault("name", entry.rpartition(":")[2])
    return Guard(fn=load(entry) if load else _not_imported, **options)


def _bare(word: str) -> str:
    return re.sub("[-_]", "", word).lower()


def _not_imported(ctx: object, call: object) -> Hold:
    return Hold("a guard that is written in Python covers it; the hook runs none, and a gateway needs `holdgate trust`")
