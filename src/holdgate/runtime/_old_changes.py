"""Moves into the store, on first use, the changes that ledgers of the formats 0001 and 0002 held themselves.

Those are an edit's, and those of a command that changed no covered file. Format 0003 gave them their record's id.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import PurePath

from holdgate.changes._diff import file_hunks
from holdgate.changes._edits import store_edit
from holdgate.changes._encoding import printable
from holdgate.changes._exact_path import content
from holdgate.changes._model import FILE, ChangesError, State
from holdgate.changes._store import StoredChanges, release
from holdgate.changes._store_folder import Workspace, call_folder, plain_errors, stage_of
from holdgate.core._errors import ToolError
from holdgate.ledger._records import Record
from holdgate.runtime._storage import Storage


def store_old_changes(storage: Storage, record: Record) -> None:
    """Move a record's changes into the store, unless that was done before or it holds none itself."""
    ending = record.ending
    found = ending.get("reading", {}).get("after") or ending.get("observed") or ending.get("before") or {}
    if not found.keys() & {"sha256", "missed"} or stage_of(call_folder(record.id)):
        return
    release(record.id)  # An earlier attempt may have been killed.
    if "sha256" in found:
        _store_edit(record, storage.ledger.content(record.id) or b"", found["sha256"])
    else:
        Workspace(record.id)
        with plain_errors("store its undo data"):
            changes = StoredChanges(record.id, note=found["note"], missed=found["missed"])
            changes.save()
            changes.adopt()


def _store_edit(record: Record, kept: bytes, digest: str) -> None:
    """`kept` has the file's prior bytes or, for a new file, the outermost folder that came with it."""
    before = record.ending["before"]
    path = os.path.realpath(os.path.join(record.request["cwd"], os.path.expanduser(record.call.arg_str("file_path"))))
    # A record spells a name that is not UTF-8 only roughly.
    path = path if printable(path) == before["path"] else before["path"]
    old, outermost = (None, os.fsdecode(kept)) if before["sha256"] is None else (kept, "")
    new_folders = [str(folder) for folder in PurePath(path).parents if outermost and len(str(folder)) >= len(outermost)]
    if old is not None and sha256(old).hexdigest() != before["sha256"]:
        raise ChangesError("the ledger no longer has the file's prior bytes")
    hunks = record.ending.get("reading", {}).get("diff", "").split("\n", 2)[-1]
    with suppress(OSError, ToolError):
        if (new := content(path)) is not None and sha256(new).hexdigest() == digest:
            hunks = file_hunks(old, new)
    store_edit(record.id, path, old, State(FILE, digest=digest), new_folders, hunks)
