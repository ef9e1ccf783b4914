"""Chooses the entries that a keep must swap, and refuses all if one of them is not as the rehearsal found it.

An added or removed folder is swapped in one piece. A folder that is there before and after keeps its inode.
"""

import os
from collections.abc import Collection, Iterator, Sequence

from holdgate.changes._file_state import being_written, present
from holdgate.changes._git import git_folder_of_object
from holdgate.changes._model import BY_PRODUCTS, FILE, Moved, PathChange, end_of, is_folder, same, shown_path


class KeepPlan:
    """`swaps` are the positions of the entries to swap. Making a plan changes nothing, and raises `Moved`."""

    def __init__(self, entries: Sequence[PathChange], overtaken: Collection[str], cwd: str) -> None:
        """`overtaken` are the paths that someone else changed while the command ran."""
        self._entries, self._overtaken, self._cwd = entries, set(overtaken), cwd
        self._paths = {entry.path for entry in entries}
        self._real_folders: set[str] = set()
        # What a process writes to a file that is then replaced is lost.
        self._busy = being_written([e.path for e in entries if e.before and e.before.kind == FILE and e.after])
        self.swaps = list(self._choose(0, len(entries)))

    def _choose(self, index: int, stop: int) -> Iterator[int]:
        while index < stop:
            entry, end = self._entries[index], end_of(self._entries, index)
            group = self._entries[index:end]
            try:
                self._check_folder(os.path.dirname(entry.path))
                if self._was_added_alike(entry):
                    yield from self._choose(index + 1, end)
                else:
                    self._check(group)
                    yield index
            except (Moved, PermissionError):
                if not all(member.incidental for member in group):
                    raise
            index = end

    def _was_added_alike(self, entry: PathChange) -> bool:
        """Whether another command has made the same folder, file or git object meanwhile."""
        if entry.before or (now := present(entry.path, entry.after)) is None:
            return False
        return (
            (is_folder(now) and is_folder(entry.after))
            or same(now, entry.after)
            or bool(git_folder_of_object(entry.path))
        )

    def _check(self, group: Sequence[PathChange]) -> None:
        root = group[0]
        for entry in group:
            if entry is not root and (entry.before is None or (entry.incidental and not root.incidental)):
                continue
            now = present(entry.path, entry.before)
            if entry.path in self._overtaken or not same(now, entry.before):
                how = "removed" if now is None else "added" if entry.before is None else ""
                raise self._moved(entry.path, f"has been {how} since" if how else "has changed since")
            if entry.path in self._busy:
                raise self._moved(entry.path, "is open for writing in a running program")
            if is_folder(entry.before) and not entry.stays_folder:
                for name in sorted(set(os.listdir(entry.path)) - BY_PRODUCTS):
                    if (path := os.path.join(entry.path, name)) not in self._paths:
                        raise self._moved(path, "has been added since")

    def _check_folder(self, folder: str) -> None:
        if folder not in self._real_folders and not (os.path.isdir(folder) and os.path.realpath(folder) == folder):
            raise self._moved(folder, "has been moved or removed since")
        self._real_folders.add(folder)

    def _moved(self, path: str, how: str) -> Moved:
        return Moved(f"{shown_path(path, self._cwd)} {how}")
