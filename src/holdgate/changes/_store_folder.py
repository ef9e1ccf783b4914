"""Lays out the store, which is one folder of the user's state. It holds:

    calls/ID/     one call's changes: `manifest`, `hunks`, `texts`, `stage`, and slots such as `7.before` and `7.after`
    aside/ID      for changes that wait for a person, the id of their proposal and their size
    journal       the steps of a keep or an undo that is under way
    points/ID     a checkpoint that has begun, and is not finished. `points/ID.copies/` has what only it holds,
                  and in `looks` how it was renewed.
    copies/       the content of the files that checkpoints have seen
    latest/       for each project, the snapshot whose files are in `copies/`
    hidden        where the text of secret files has gone
    used          how many bytes it all takes, as last counted

A slot holds the side of an entry that is not in place. Keeping swaps the two.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from holdgate.changes._model import ChangesError, shown_path
from holdgate.changes._trees import remove_tree, sync
from holdgate.config._files import write_whole
from holdgate.config._locations import state_folder
from holdgate.core._ids import is_id, new_id
from holdgate.core._text import quote

DAY, BLOCK = 86_400, 4096
PROTECTED_DAYS = 7
"""Undo data that is younger is never evicted for room, since a call ran unasked only because it could be undone."""
SIZE_VARIABLE, AGE_VARIABLE = "HOLDGATE_UNDO_MB", "HOLDGATE_UNDO_DAYS"
_DEFAULTS = {SIZE_VARIABLE: 10_240, AGE_VARIABLE: 30}

KEPT, UNDONE, EMPTY = "kept", "undone", "empty"
"""The stages of a call's changes. Until they are kept, they have none. `EMPTY` is a call's that changed no file."""


class Workspace:
    """A new, private folder for one call's changes. Make it just before the call starts."""

    def __init__(self, id: str | None = None) -> None:
        self.id = id or new_id()
        self.folder = call_folder(self.id)
        with plain_errors("make room for undo data"):
            make_folder("calls")
            os.mkdir(self.folder, 0o700)
        self.started = time.time_ns()

    def discard(self) -> None:
        with suppress(OSError):
            remove_tree(self.folder)


def store_folder() -> str:
    return os.path.realpath(os.path.join(state_folder(), "changes"))


def make_folder(name: str) -> str:
    os.makedirs(store := store_folder(), 0o700, exist_ok=True)
    os.makedirs(folder := os.path.join(store, name), 0o700, exist_ok=True)
    return folder


def call_folder(id: str) -> str:
    return _named_by("calls", id)


def checkpoint_file(id: str) -> str:
    return _named_by("points", id)


def discard_checkpoint(id: str) -> None:
    for path in (checkpoint_file(id), f"{checkpoint_file(id)}.copies"):
        with suppress(OSError):
            remove_tree(path)


def _named_by(folder: str, id: str) -> str:
    if not is_id(id):  # It comes from a ledger, which others may share.
        raise ChangesError(f"{quote(id)} is no id of changes")
    return os.path.join(store_folder(), folder, id)


def names_in(name: str) -> list[str]:
    try:
        return os.listdir(os.path.join(store_folder(), name))
    except FileNotFoundError:
        return []


def read_json(path: str) -> Any:
    """A file's JSON, or None if it is missing, or a power cut left it incomplete."""
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, ValueError):
        return None


def write_json(path: str, value: Any, *, durable: bool = False, fully: bool = False) -> None:
    write_whole(path, json.dumps(value, separators=(",", ":")).encode(), durable=durable)
    if durable:
        sync(os.path.dirname(path), fully=fully)


def stage_of(folder: str) -> dict[str, Any]:
    """The `stage` of a call's changes, with the `size` of their undo data and the time `at` which they reached it."""
    return read_json(os.path.join(folder, "stage")) or {}


def bound(variable: str) -> int:
    text = os.environ.get(variable, "").strip() or str(_DEFAULTS[variable])
    if not (text.isascii() and text.isdigit() and len(text) < 12):
        raise ChangesError(f"{variable} is {text!r}; set it to a whole number, such as {_DEFAULTS[variable]}")
    return int(text)


def room() -> int:
    """How many more bytes of undo data fit, before any is evicted."""
    return (bound(SIZE_VARIABLE) << 20) - used()


def used() -> int:
    return int(read_json(os.path.join(store_folder(), "used")) or 0)


def set_used(size: int) -> None:
    """Note how many bytes the store takes. A count that is lost is made good by the next eviction."""
    with suppress(OSError):
        write_json(os.path.join(store_folder(), "used"), size)


@contextmanager
def plain_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({shown_path(os.fsdecode(error.filename))[:200]})" if isinstance(error.filename, str | bytes) else ""
        raise ChangesError(f"cannot {doing}: {(error.strerror or str(error)).lower()}{where}") from None
    except RecursionError:
        raise ChangesError(f"cannot {doing}: its folders are nested too deeply") from None
