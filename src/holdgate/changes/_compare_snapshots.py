"""Finds the changes between two snapshots, whoever made them, and where the old side of each is held."""

import os
import stat
from collections import Counter

from holdgate.changes._copies import LARGE, Copies, is_spare
from holdgate.changes._eviction import make_room
from holdgate.changes._file_state import (
    HAS_LEASES,
    StateReader,
    attributes_of,
    being_written,
    digest_of,
    owner_text,
    state_of,
    status_of,
)
from holdgate.changes._git_state import BOOKKEEPING, OBJECT, GitFolders
from holdgate.changes._model import (
    EARLIER,
    FILE,
    OPEN_FOR_WRITING,
    PathChange,
    State,
    same,
)
from holdgate.changes._snapshot import (
    OBJECTS,
    REBUILDABLE,
    UNREADABLE,
    Coverage,
    Facts,
    Snapshot,
    differences,
    is_same_folder,
    only_relinked,
    settles_at,
)
from holdgate.changes._start import Renewal
from holdgate.changes._store_folder import SIZE_VARIABLE

_ORDINARY = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Comparison:
    """Every change that the checkpoint covers, whoever made it, and what it saw of the rest."""

    def __init__(self, coverage: Coverage, before: Snapshot, after: Snapshot, copies: Copies, renewal: Renewal) -> None:
        self.coverage, self.before, self.after, self._copies, self.renewal = coverage, before, after, copies, renewal
        self.entries: list[PathChange] = []
        self.held: dict[str, str] = {}
        self._held_inodes: dict[Facts, str] = {}
        """One copy serves all the names of a file, which tells an undo that they were hard links."""
        self.left: dict[str, str] = {}
        self.lost: list[str] = []
        """The files that are gone, and cannot be brought back."""
        self.missed, self._states = False, StateReader()
        self.differences = {path: (old, new) for path, old, new in differences(before, after)}
        self.renewed: set[str] = set()
        """The paths that changed before the start, and again after it."""
        for path, at_start in renewal.facts.items():
            new = self.differences[path][1] if path in self.differences else after.facts(path)
            if at_start != new:  # The command went on from what the user had left.
                self.differences[path] = at_start, new
                self.renewed.add(path)
        self.facts = {path: sides for path, sides in self.differences.items() if not is_same_folder(*sides)}
        self.git = GitFolders({path: (bool(old), bool(new)) for path, (old, new) in self.facts.items()})
        self._note_skipped()
        blind = tuple(f"{path}/" for path in {*before.skipped, *after.skipped})
        suspects = {p: each for p, each in self.facts.items() if p not in self.left and not p.startswith(blind)}
        busy = being_written([p for p, each in suspects.items() if _was_written(*each) and not self.git.folder_of(p)])
        for path, (old, new) in suspects.items():
            role = self.git.role(path)
            if role == BOOKKEEPING or (role == OBJECT and new):
                continue
            if path in busy:
                self.left[path] = OPEN_FOR_WRITING
            elif any(facts and stat.S_IFMT(facts[0]) not in _ORDINARY for facts in (old, new)):
                if not (old and new and old[0] == new[0]):
                    self.left[path] = "pipes, sockets and devices are not covered"
            else:
                self._add(path, old, new)
        self._note_unheld_saves()
        self._note_other_names()

    def drop_what_has_no_room(self) -> None:
        """The other files were counted when they were copied."""
        large = {entry.path: entry.before.room for entry in self.entries if entry.before and entry.before.room > LARGE}
        if large and not make_room(sum(large.values())):
            self.entries = [entry for entry in self.entries if entry.path not in large]
            for path in large:
                self._lose(path, f"it is too large for what {SIZE_VARIABLE} allows")

    def _note_skipped(self) -> None:
        for path, why in (self.before.skipped | self.after.skipped).items():
            if (old := self.before.facts(path)) != (new := self.after.facts(path)):
                # A folder that was only shut gets its mode back.
                is_shut = why == UNREADABLE and old and new and old[0] != new[0] and old[2] == new[2]
                self.left[f"{path}/*" if is_shut else path] = why
                self.missed |= bool(old and not new)

    def _note_unheld_saves(self) -> None:
        """Name the versions from the dialog that have no copy and are gone. An earlier one may still come back."""
        for path, facts in self.renewal.unheld.items():
            if stat.S_ISREG(facts[0]) and not self._is_still_there(path, facts):
                self.left[f"{path} as it was saved during the dialog"] = "no copy of it could be made"
                self.missed = True

    def _note_other_names(self) -> None:
        """An undo replaces a file, so a write in place stays under its hard links elsewhere, as in pnpm's store."""
        names = Counter(new[2] for _, new in self.facts.values() if new)
        for entry in self.entries:
            old, new = self.facts[entry.path]
            is_written = old and new and old[2] == new[2] and old[3] != new[3] and stat.S_ISREG(new[0])
            status = status_of(entry.path) if is_written and not self.git.folder_of(entry.path) else None
            if status and status.st_nlink > max(names[status.st_ino], 1):
                self.left[f"{entry.path} under its other names"] = "those hard links are not covered"

    def _is_still_there(self, path: str, saved: Facts) -> bool:
        if not (new := self.after.facts(path)) or new[2] != saved[2]:
            return False
        is_unchanged = only_relinked(saved, new) or settles_at(new) < self.renewal.at
        return is_unchanged or self.left.get(path) == OPEN_FOR_WRITING

    def _add(self, path: str, old: Facts | None, new: Facts | None) -> None:
        was, held = None, ""
        if old:
            held, is_copy = self._copies.find(path, old)
            if not is_copy and only_relinked(old, new):
                return
            # To store a database anew for each call in which it grows would soon fill the store.
            has_grown = new is not None and old[2] == new[2] and old[1] <= new[1] and old[3] != new[3]
            # Git renews the time of an object that it meets again, but never changes it.
            is_object = self.before.kinds.get(os.path.dirname(path)) == OBJECTS or self.git.role(path) == OBJECT
            was = self._old_state(path, old, held, exact=not (is_copy or is_object))
            if was is None or (has_grown and is_spare(held) and not self.coverage.names(path)):
                if new and old[2] == new[2] and settles_at(new) < self.renewal.at:
                    self.left[path] = EARLIER
                    return
                how = "overwritten" if held else "changed"
                cause = f"it is larger than {LARGE >> 20} MiB" if old[1] > LARGE else "no copy of it was made"
                self._lose(path, f"{cause}, and it was {how if new else 'removed'}")
                return
        status = status_of(path) if new else None
        now = status and self._states.state(path, status)
        if was and now and was.kind == now.kind == FILE:
            if was.size == now.size <= LARGE and not (was.digest and now.digest):
                was, now = was._replace(digest=digest_of(held, path)), now._replace(digest=digest_of(path, path))
            if same(was, now) and status and os.geteuid() in (0, status.st_uid):
                was, now = was._replace(attributes=attributes_of(held)), now._replace(attributes=attributes_of(path))
        elif was and now and old and new and was.kind == now.kind and old[5:] != new[5:]:
            was, now = was._replace(attributes=owner_text(*old[5:])), now._replace(attributes=owner_text(*new[5:]))
        if not same(was, now):
            folder = os.path.dirname(path)
            rebuildable = any(
                each.kinds.get(p) == REBUILDABLE for each in (self.before, self.after) for p in (folder, path)
            )
            self.entries.append(PathChange(path, was, now, rebuildable))
            if old and held:
                self.held[path] = self._held_inodes.setdefault(old, held)

    def _old_state(self, path: str, facts: Facts, held: str, *, exact: bool) -> State | None:
        """What a path held, or None if the checkpoint does not have that. `exact` is for a hard link."""
        status = status_of(held) if held else None
        if status is None:
            return None
        if stat.S_ISLNK(facts[0]):
            return state_of(held, status)
        if stat.S_ISDIR(facts[0]):
            return state_of(held, status)._replace(mode=stat.S_IMODE(facts[0]))
        if status.st_size != facts[1] or (exact and status.st_mtime_ns != facts[3]):
            return None
        return self._states.state(held, status, path)._replace(mode=stat.S_IMODE(facts[0]), mtime=facts[3])

    def _lose(self, path: str, why: str) -> None:
        self.left[path], self.missed = why, True
        old, new = self.facts[path]
        if old and not new and stat.S_ISREG(old[0]):
            self.lost.append(path)


def _was_written(old: Facts | None, new: Facts | None) -> bool:
    """Whether a program may still be writing a file. Where asking is slow, a new file waits for its undo."""
    if not (new and stat.S_ISREG(new[0])):
        return False
    return old[2] == new[2] and not only_relinked(old, new) if old else HAS_LEASES
