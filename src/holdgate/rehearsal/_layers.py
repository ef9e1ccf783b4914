"""Reads a rehearsal's changes from the upper folders of its overlays.

The command wrote those folders, so nothing in them is trusted. No link is followed. Set-id bits and the overlay's own
attributes are taken off, and pipes, sockets and devices are dropped. A removal is a character device 0/0, and a folder
that replaces another is marked opaque. Both can be forged, which does no more than `rm` would, and is judged as that.
"""

import os
import stat
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from holdgate.changes._file_state import StateReader, digest_of, opened, status_of
from holdgate.changes._git import git_folder_of_object, is_index
from holdgate.changes._model import (
    FOLDER,
    ChangesError,
    PathChange,
    State,
    end_of,
    in_order,
    is_by_product,
    shown_path,
    within,
)
from holdgate.changes._store import StoredChanges
from holdgate.changes._store_folder import Workspace, plain_errors, store_folder
from holdgate.changes._swap import slot
from holdgate.changes._trees import remove_tree
from holdgate.core._text import listing

MOST_ENTRIES = 1_000_000
_SET_ID = stat.S_ISUID | stat.S_ISGID
_OWN_ATTRIBUTES = ("user.overlay.", "trusted.", "security.capability")


def read_layers(
    work: Workspace,
    layers: Mapping[str, str],
    incidental: Callable[[str], bool] = lambda path: False,
    leave_out: Callable[[list[str]], Collection[str]] = lambda paths: (),
) -> StoredChanges:
    """The changes in each real folder's upper folder, which lies in `work`, and which no process can still write.

    `incidental` tells the paths in caches and temporary folders. `leave_out` is given the files that were written,
    and returns those that are not to be kept. On an error, `work` is discarded.
    """
    reader = _LayerReader(work.started, incidental)
    try:
        with plain_errors("read what the command changed"):
            for root, upper in layers.items():
                reader.read(os.path.realpath(root), upper)
            reader.leave_out(leave_out)
            return reader.finish(work)
    except BaseException:
        work.discard()
        raise


class _LayerReader:
    def __init__(self, started: int, incidental: Callable[[str], bool]) -> None:
        self._started, self._incidental, self._store = started, incidental, store_folder()
        self._states = StateReader()
        self._entries: list[PathChange] = []
        self._sources: dict[str, str] = {}
        self._times: dict[str, tuple[int, int]] = {}
        self._overtaken: list[str] = []
        self._dropped: list[str] = []
        self._unlinked: list[str] = []

    def read(self, root: str, upper: str) -> None:
        """Read one layer. Its top starts with the real folder's mode, which only that folder's owner can change."""
        if os.stat(root).st_uid == os.geteuid():
            self._compare(root, upper, opaque=False)
        else:
            self._merge(root, upper, opaque=False)

    def leave_out(self, choose: Callable[[list[str]], Collection[str]]) -> None:
        written = [entry.path for entry in self._entries if entry.after and not entry.has_folder]
        if not (unwanted := set(choose(written)).intersection(written)):
            return
        for path in unwanted:
            os.unlink(self._sources[path])
        self._entries = [entry for entry in self._entries if entry.path not in unwanted]
        # A new folder that was made only for such files goes with them.
        emptied = {os.path.dirname(path) for path in unwanted}
        for entry in list(self._entries):
            if entry.path in emptied and entry.before is None and not os.listdir(self._sources[entry.path]):
                os.rmdir(self._sources[entry.path])
                self._entries.remove(entry)

    def _merge(self, real: str, upper: str, *, opaque: bool) -> None:
        """Read a folder that is there both before and after."""
        names = set(os.listdir(upper))
        for name in sorted({*names, *os.listdir(real)} if opaque else names):
            self._compare(os.path.join(real, name), os.path.join(upper, name), opaque=opaque)

    def finish(self, work: Workspace) -> StoredChanges:
        entries, index = in_order(self._entries), 0
        slots = set()
        while index < len(entries):
            if (entry := entries[index]).after and not entry.stays_folder:
                if entry.after.kind == FOLDER:  # Its mode is set once it is in place.
                    os.chmod(self._sources[entry.path], (entry.after.mode or 0) | 0o700)
                os.rename(self._sources[entry.path], target := slot(work.folder, index, "after"))
                slots.add(os.path.basename(target))
            index = end_of(entries, index)
        for name in set(os.listdir(work.folder)) - slots:
            remove_tree(os.path.join(work.folder, name))
        remarks = {
            "pipes, sockets and devices are not kept": self._dropped,
            "other names of these hard-linked files keep the old content": self._unlinked,
        }
        note = "; ".join(f"{text}: {listing(map(shown_path, paths), 3)}" for text, paths in remarks.items() if paths)
        changes = StoredChanges(work.id, entries, note=note, times=self._times, overtaken=self._overtaken)
        changes.save()
        return changes

    def _compare(self, real: str, upper: str, *, opaque: bool) -> None:
        old, new = status_of(real), status_of(upper)
        if old and new and stat.S_IFMT(old.st_mode) == stat.S_IFMT(new.st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
            return
        new = self._cleaned(real, upper)
        if old and new and stat.S_ISDIR(old.st_mode) and stat.S_ISDIR(new.st_mode):
            os.chmod(upper, 0o700)
            if (modes := [stat.S_IMODE(each.st_mode) for each in (old, new)])[0] != modes[1]:
                self._add(real, State(FOLDER, modes[0]), State(FOLDER, modes[1]), old)
            self._merge(real, upper, opaque=opaque or _is_opaque(upper))
        elif old and new and _is_unchanged(real, upper, old, new):
            # Opening a file for writing copies it up. `make` relies on its new time, and git on its index's old one.
            if old.st_mtime_ns != new.st_mtime_ns and stat.S_ISREG(old.st_mode) and not is_index(real):
                self._times[real] = old.st_mtime_ns, new.st_mtime_ns
        elif old or new:
            if old and new and stat.S_ISREG(old.st_mode) and old.st_nlink > 1 and not self._incidental(real):
                self._unlinked.append(real)
            self._replace(real, upper, old, new)

    def _replace(self, real: str, upper: str, old: os.stat_result | None, new: os.stat_result | None) -> None:
        """Read an entry that comes or goes whole. At most one of its sides is a folder."""
        after = None
        if new is not None:
            self._sources[real] = upper
            mode = stat.S_IMODE(new.st_mode) & ~(_SET_ID if stat.S_ISREG(new.st_mode) else 0)
            if not (is_link := stat.S_ISLNK(new.st_mode)):
                os.chmod(upper, 0o700)
                _strip_attributes(upper)
            after = self._states.state(upper, new, real)._replace(mode=None if is_link else mode)
        self._add(real, old and self._states.state(real, old), after, old)
        if old and stat.S_ISDIR(old.st_mode):
            if os.path.ismount(real):
                raise ChangesError(f"it would remove {shown_path(real)}, where a file system is mounted")
            for name in os.listdir(real):
                self._replace(inner := os.path.join(real, name), "", status_of(inner), None)
        if after and after.kind == FOLDER:
            for name in os.listdir(upper):
                paths = os.path.join(real, name), os.path.join(upper, name)
                if inner_new := self._cleaned(*paths):
                    self._replace(*paths, None, inner_new)
        if after and after.mode is not None:
            os.chmod(upper, after.mode)

    def _add(self, path: str, before: State | None, after: State | None, old: os.stat_result | None) -> None:
        if within(path, self._store):
            raise ChangesError(f"it would change {shown_path(path)}, which is holdgate's own undo data")
        if len(self._entries) >= MOST_ENTRIES:
            raise ChangesError(f"it changed more than {MOST_ENTRIES:,} files, which is the limit")
        if old and old.st_ctime_ns > self._started:
            self._overtaken.append(path)
        if before or after:
            incidental = is_by_product(path) or self._incidental(path)
            self._entries.append(PathChange(path, before, after, incidental))

    def _cleaned(self, real: str, upper: str) -> os.stat_result | None:
        """What the layer holds for a path, once anything but a file, link or folder has been taken out."""
        status = status_of(upper)
        if status is None or stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            return status
        if not (stat.S_ISCHR(status.st_mode) and status.st_rdev == 0) and not self._incidental(real):
            self._dropped.append(real)
        os.unlink(upper)
        return None


def _is_opaque(folder: str) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque", follow_symlinks=False) == b"y"
    return False


def _strip_attributes(path: str) -> None:
    for name in os.listxattr(path, follow_symlinks=False):
        if name.startswith(_OWN_ATTRIBUTES):
            os.removexattr(path, name, follow_symlinks=False)


def _is_unchanged(real: str, upper: str, old: os.stat_result, new: os.stat_result) -> bool:
    if old.st_mode != new.st_mode:
        return False
    # A new hard link holds only if both of its names come from the layer. Git's objects never change, so may be copies.
    if new.st_nlink > 1 and not git_folder_of_object(real):
        return False
    if stat.S_ISLNK(old.st_mode):
        return os.readlink(real) == os.readlink(upper)
    if is_index(real):
        return (meaning := digest_of(real, real)) != "" and meaning == digest_of(upper, real)
    if old.st_size != new.st_size:
        return False
    with suppress(PermissionError), opened(real) as one, opened(upper) as other:
        while (chunk := one.read(1 << 18)) == other.read(1 << 18):
            if not chunk:
                return True
    return False
