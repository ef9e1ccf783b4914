"""Makes and stores the changes of an Edit or a Write: one file's content, and the folders that a new file brings.

They are stored first, so no crash leaves an edit that cannot be undone. An undo passes over a file that is as before.
"""

import os
from contextlib import suppress
from hashlib import sha256

from holdgate.changes._diff import LARGEST_SHOWN, file_hunks
from holdgate.changes._eviction import make_room
from holdgate.changes._exact_path import folder_of, replace
from holdgate.changes._file_state import StateReader, missing_folders, status_of
from holdgate.changes._journal import store_locked
from holdgate.changes._model import FILE, FOLDER, ChangesError, Moved, PathChange, State, same
from holdgate.changes._store import StoredChanges, load
from holdgate.changes._store_folder import KEPT, SIZE_VARIABLE, Workspace, call_folder, plain_errors, stage_of
from holdgate.changes._swap import slot
from holdgate.core._errors import ToolError


def edit_file(id: str, path: str, old: bytes | None, new: bytes) -> StoredChanges:
    """Put `new` in the place of `old`, which is None for a new file. Raises `Moved` if `old` is not what is there."""
    if not make_room(len(old or b"")):
        raise ChangesError(f"the undo data has no room for a copy of it; raise {SIZE_VARIABLE}")
    new_folders, after = missing_folders(path), State(FILE, size=len(new), digest=sha256(new).hexdigest())
    changes = store_edit(id, path, old, after, new_folders, file_hunks(old, new), new)
    try:
        replace(path, old, new)
    except (OSError, ToolError):
        for folder in new_folders:
            with suppress(OSError, Moved), folder_of(folder) as parent:
                os.rmdir(os.path.basename(folder), dir_fd=parent)
        changes.forget()
        raise
    return changes


def store_edit(
    id: str, path: str, old: bytes | None, after: State, new_folders: list[str], hunks: str, new: bytes | None = None
) -> StoredChanges:
    """Store an edit as being in effect. `new_folders` came with the file, the innermost first."""
    before = None if old is None else State(FILE, size=len(old), digest=sha256(old).hexdigest())
    entries = [
        *(PathChange(folder, None, State(FOLDER)) for folder in new_folders[::-1]),
        PathChange(path, before, after),
    ]
    work, changes = Workspace(id), StoredChanges(id, entries, partial=True)
    try:
        with plain_errors("store its undo data"):
            if old is not None:
                with open(slot(work.folder, 0, "before"), "xb") as copy:
                    copy.write(old)
                    copy.flush()
                    os.fsync(copy.fileno())
            changes.save({path: hunks}, {path: new} if new is not None and len(new) <= LARGEST_SHOWN else {})
            changes.adopt()
    except BaseException:
        work.discard()
        raise
    return changes


def fold_later_change(id: str, seconds: float = 10) -> bool:
    """Count a change to an edit's file as part of the edit, if it came within `seconds`, as a formatter's does."""
    with suppress(OSError, ChangesError):
        stage = stage_of(call_folder(id))
        if stage.get("stage") != KEPT or "undone" in stage:
            return False
        changes = load(id)
        entries = [_as_formatted(entry, stage["at"] + seconds) for entry in changes.entries]
        if entries != list(changes.entries):
            with store_locked():
                changes.entries = entries
                changes.save()
            return True
    return False


def _as_formatted(entry: PathChange, until: float) -> PathChange:
    status = status_of(entry.path)
    if not (entry.after and entry.after.kind == FILE and status and status.st_ctime <= until):
        return entry
    now = StateReader().state(entry.path, status)
    if now.kind != FILE or same(now, entry.after):
        return entry
    return entry._replace(after=now if entry.after.mode is not None else now._replace(mode=None))
