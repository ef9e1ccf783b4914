"""Counts a formatter's change to a file as part of the edit that set it off.

A host runs such a hook beside ours, so its work is seen only at the agent's next event. What was just edited is noted
in a file, since most events open no ledger.
"""

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from holdgate.hooks._session import AgentSession
    from holdgate.ledger._records import Record

SECONDS = 10


def note_edit(session: "AgentSession", record: "Record", paths: list[str]) -> None:
    """Remember an edit that has just ended, with its files as it left them."""
    edit = {"run": record.run_id, "id": record.id, "changes": record.changes_id, "files": _looks(paths)}
    os.makedirs(os.path.dirname(path := session.own_file("edits")), exist_ok=True)
    with open(path, "a") as file:
        print(json.dumps(edit), file=file)


def fold_changes(session: "AgentSession") -> None:
    """Take into the latest edits what has changed in their files since, unless a recorded call did that."""
    edits = []
    with suppress(FileNotFoundError), open(path := session.own_file("edits")) as file:
        os.unlink(path)
        edits = [json.loads(line) for line in file if line.endswith("\n")]
    for edit in edits:
        if _looks(list(edit["files"])) != edit["files"]:
            from holdgate.changes._edits import fold_later_change
            from holdgate.runtime.undo._claims import changed_since

            storage = session.turns.storage
            if not changed_since(storage, storage.ledger.ends_in(edit["run"]).get(edit["id"], 0), edit["files"]):
                fold_later_change(edit["changes"], SECONDS)


def _looks(paths: list[str]) -> dict[str, int | None]:
    return {path: os.lstat(path).st_ctime_ns if os.path.lexists(path) else None for path in paths}
