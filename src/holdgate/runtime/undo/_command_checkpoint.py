"""Takes the checkpoint of a command, over what its text says that it changes. Every door that runs one asks here."""

import os
from collections.abc import Sequence

from holdgate.changes._checkpoint import Checkpoint, begin_checkpoint
from holdgate.changes._git import tracked, work_tree_of
from holdgate.changes._model import BY_PRODUCTS, ChangesError, shown_path
from holdgate.changes._snapshot import is_rebuildable
from holdgate.config._locations import sqlite_path
from holdgate.core._text import listing
from holdgate.policy._named_changes import NamedChanges, named_changes
from holdgate.policy._rulebook import Rulebook


def cover_command(
    text: str,
    cwd: str,
    folders: Sequence[str],
    rulebook: Rulebook,
    ledger_url: str,
    id: str | None = None,
    must_hold: Sequence[str] = (),
) -> Checkpoint:
    """Take a command's checkpoint. With no `text`, it is for a tool of which nothing is known.

    Raises `ChangesError` if there can be none, or if it would lack any of the paths in `must_hold`.
    """
    named = named_changes(text, cwd, rulebook.programs) if text else NamedChanges()
    rebuildable = [path for path in named.handed if os.path.isdir(path) and is_rebuildable(path, os.listdir(path))]
    point = begin_checkpoint(
        [*folders, *filter(None, map(work_tree_of, named.folders))],
        cwd=cwd,
        named=named.written,
        removed=[*named.removed, *rebuildable, *_tracked_all_the_same(named.git_runs_in), *must_hold],
        installs=named.installs,
        skip=list(filter(None, [sqlite_path(ledger_url)])),
        id=id,
    )
    if missing := point.missing(must_hold) if must_hold else None:
        point.discard()
        gaps = [f"{shown_path(path, os.path.realpath(cwd))} ({why})" for path, why in missing.items()]
        raise ChangesError(f"a checkpoint cannot hold {listing(gaps, 3)}")
    return point


def _tracked_all_the_same(folders: Sequence[str]) -> set[str]:
    """What a checkpoint would pass over as a tool's, but git tracks, and so changes with the branch."""
    found, names, marks = set(), {"node_modules", *BY_PRODUCTS}, ("pyvenv.cfg", "CACHEDIR.TAG")
    for tree in filter(None, set(map(work_tree_of, folders))):
        for path in tracked(tree, [f"*{name}*" for name in (*names, *marks)]):
            parts = path.split("/")
            if (at := next((at for at, part in enumerate(parts) if part in names), None)) is not None:
                found.add(os.path.join(tree, *parts[: at + 1]))
            elif parts[-1] in marks and parts[1:]:
                found.add(os.path.join(tree, *parts[:-1]))
    return found
