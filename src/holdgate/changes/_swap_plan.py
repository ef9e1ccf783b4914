"""Chooses the entries that a keep or an undo must swap, and refuses all if one of them is not as it was left.

An added or removed folder is swapped in one piece. A folder that is there before and after keeps its inode.
"""

import os
from collections.abc import Iterator, Sequence

from holdgate.changes._file_state import is_being_written, present
from holdgate.changes._git import git_folder_of_object
from holdgate.changes._model import (
    BY_PRODUCTS,
    FILE,
    FOLDER,
    Assumed,
    Moved,
    PathChange,
    State,
    end_of,
    is_folder,
    same,
    shown_path,
)


class SwapPlan:
    """`swaps` are the positions of the entries to swap. Making a plan changes nothing, and raises `Moved`."""

    def __init__(
        self, entries: Sequence[PathChange], assumed: Assumed, *, undoing: bool, partial: bool, cwd: str
    ) -> None:
        """`partial` says that the entries never covered every file, so an added folder may well hold others."""
        self._entries, self._assumed, self._undoing, self._partial, self._cwd = entries, assumed, undoing, partial, cwd
        self._paths = {entry.path for entry in entries}
        self._real_folders: set[str] = set()
        self.swaps = list(self._choose(0, len(entries)))

    def sides(self, entry: PathChange) -> tuple[State | None, State | None]:
        """What leaves, and what arrives."""
        return (entry.after, entry.before) if self._undoing else (entry.before, entry.after)

    def _choose(self, index: int, stop: int) -> Iterator[int]:
        while index < stop:
            entry, end = self._entries[index], end_of(self._entries, index)
            group = self._entries[index:end]
            try:
                if self._is_needless(group):
                    pass
                elif stranger := self._check(group):
                    if not (self._partial and self.sides(entry)[1] is None):
                        raise self._moved(stranger, "has been added since")
                    yield from self._choose(index + 1, end)
                else:
                    yield index
            except (Moved, PermissionError):
                if not all(member.incidental for member in group):
                    raise
            index = end

    def _is_needless(self, group: Sequence[PathChange]) -> bool:
        if not self._undoing:
            return False
        # A later branch, stash or push may refer to an object, so those that were added stay.
        if group[0].before is None and git_folder_of_object(group[0].path):
            return True
        # Two calls that ran at once have both seen the change, or the user has taken it back already.
        if group[0].before and same(group[0].before, group[0].after):
            return False
        wanted = [group[0], *(member for member in group[1:] if member.before)]
        return all(same(self._present(member.path, member.before), member.before) for member in wanted)

    def _check(self, group: Sequence[PathChange]) -> str:
        """Raise unless the entries are as they were left. Returns a file that has joined them, if one has."""
        root, stranger = group[0], ""
        self._check_folder(os.path.dirname(root.path))
        for entry in group:
            leaving, arriving = self.sides(entry)
            if entry is not root and (leaving is None or (entry.incidental and not root.incidental)):
                continue
            now = self._present(entry.path, leaving)
            if now is None and arriving is None and self._undoing:
                continue
            if not same(now, leaving):
                how = "removed" if now is None else "added" if leaving is None else ""
                raise self._moved(entry.path, f"has been {how} since" if how else "has changed since")
            # What a process writes to a file that is then replaced is lost.
            if now and now.kind == FILE and (arriving or self._undoing) and is_being_written(entry.path):
                raise self._moved(entry.path, "is open for writing in a running program")
            if is_folder(leaving) and not entry.stays_folder:
                stranger = stranger or self._stranger_in(entry.path)
        return stranger

    def _check_folder(self, folder: str) -> None:
        if folder in self._real_folders:
            return
        if not is_folder(self._present(folder, State(FOLDER))) or os.path.realpath(folder) != folder:
            raise self._moved(folder, "has been moved or removed since")
        self._real_folders.add(folder)

    def _stranger_in(self, folder: str) -> str:
        names = os.listdir(folder) if os.path.isdir(folder) else []
        others = (os.path.join(folder, name) for name in sorted(names) if name not in BY_PRODUCTS)
        return next((path for path in others if path not in self._paths and self._present(path, None)), "")

    def _present(self, path: str, like: State | None) -> State | None:
        if path not in self._assumed:
            return present(path, like)
        state = self._assumed[path]
        # One side of an edit is known only by its digest, and the other perhaps not. The undo itself will tell.
        if state and like and state.kind == like.kind == FILE and state.mode is None and not like.digest:
            return like
        return state

    def _moved(self, path: str, how: str) -> Moved:
        return Moved(f"{shown_path(path, self._cwd)} {how}")
