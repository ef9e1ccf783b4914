"""Takes the checkpoint of a command, over what its text says that it changes. Every door that runs one asks here."""

import os
from collections.abc import Sequence

from holdgate.changes._checkpoint import Checkpoint, begin_checkpoint
from holdgate.changes._git import work_tree_of
from holdgate.changes._snapshot import is_rebuildable
from holdgate.config._locations import sqlite_path
from holdgate.policy._command_paths import NamedChanges, named_changes
from holdgate.policy._rulebook import Rulebook


def cover_command(
    text: str, cwd: str, folders: Sequence[str], rulebook: Rulebook, ledger_url: str, id: str | None = None
) -> Checkpoint:
    """Raises `ChangesError` if there can be none. With no `text`, it is for a tool of which nothing is known."""
    named = named_changes(text, cwd, rulebook.programs) if text else NamedChanges()
    return begin_checkpoint(
        [*folders, *filter(None, map(work_tree_of, named.folders))],
        cwd=cwd,
        named=named.written,
        removed=[*named.removed, *(p for p in named.handed if os.path.isdir(p) and is_rebuildable(p, os.listdir(p)))],
        installs=named.installs,
        skip=list(filter(None, [sqlite_path(ledger_url)])),
        id=id,
    )
