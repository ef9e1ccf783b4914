"""Reads a rehearsal's changes from the upper folders of its overlays.

The command wrote those folders, so nothing in them is trusted. No link is followed. Set-id bits and the overlay's own
attributes are taken off, and pipes, sockets and devices are dropped. A removal is a character device 0/0, and a folder
that replaces another is marked opaque. Both can be forged, which does no more than `rm` would, and is judged as that.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from time import time_ns

from holdgate.changes._file_state import StateReader, birth_of, digest_of, opened, status_of
from holdgate.changes._git import git_folder_of_object, is_index
from holdgate.changes._model import FOLDER, ChangesError, PathChange, State, end_of, in_order, is_by_product, shown_path
from holdgate.changes._store import StoredChanges
from holdgate.changes._store_folder import Workspace, plain_errors, store_folder
from holdgate.changes._swap import slot
from holdgate.changes._trees import remove_tree
from holdgate.core._paths import within
from holdgate.core._text import listing

MOST_ENTRIES = 1_000_000
_CHUNK = 1 << 18
_SET_ID = stat.S_ISUID | stat.S_ISGID
_TRAITS = "changed the owner or attributes of {}"
_SET_BY_USERS = ("user.", "system.posix_acl")
_OWN_ATTRIBUTES = ("user.overlay.", "trusted.", "security.capability")


def read_layers(
    work: Workspace,
    layers: Mapping[str, str],
    incidental: Callable[[str], bool] = lambda path: False,
    leave_out: Callable[[list[str]], Collection[str]] = lambda paths: (),
    cannot_keep: Callable[[str, str], object] = lambda words, path: None,
    dated: Collection[str] = (),
) -> StoredChanges:
    """The changes in each real folder's upper folder, which lies in `work`, and which no process can still write.

    `incidental` tells the paths in caches and temporary folders. `leave_out` is given the files that were written,
    and returns those that are not to be kept. `cannot_keep` hears what the command did that the changes lack, in words
    with a place for the path. `dated` has the folders whose time it set. On an error, `work` is discarded.
    """
    try:
        with plain_errors("read what the command changed"):
            reader = _LayerReader(work, incidental, cannot_keep, dated)
            for root, upper in layers.items():
                reader.read(os.path.realpath(root), upper)
            reader.leave_out(leave_out)
            return reader.finish(work)
    except BaseException:
        work.discard()
        raise


class _LayerReader:
    def __init__(
        self,
        work: Workspace,
        incidental: Callable[[str], bool],
        cannot_keep: Callable[[str, str], object],
        dated: Collection[str],
    ) -> None:
        self._work, self._incidental, self._cannot_keep, self._store = work, incidental, cannot_keep, store_folder()
        self._states, self._dated = StateReader(), dated
        self._entries: list[PathChange] = []
        self._sources: dict[str, str] = {}
        self._times: dict[str, tuple[int, int]] = {}
        self._overtaken: list[str] = []
        self._dropped: list[str] = []

    def read(self, root: str, upper: str) -> None:
        """Read one layer. Its top starts with no attributes, and only the real one's owner can change its mode."""
        owners = _owner(os.stat(root)), (os.geteuid(), os.getegid())
        if _owner(os.stat(upper)) not in owners or not _attributes(upper).items() <= _attributes(root).items():
            self._cannot_keep(_TRAITS, root)
        if os.stat(root).st_uid == os.geteuid():
            self._compare(root, upper, opaque=False, is_top=True)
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
        note = f"sockets are not kept: {listing(map(shown_path, self._dropped), 3)}" if self._dropped else ""
        changes = StoredChanges(work.id, entries, note=note, times=self._times, overtaken=self._overtaken)
        changes.save()
        return changes

    def _compare(self, real: str, upper: str, *, opaque: bool, is_top: bool = False) -> None:
        old, new = status_of(real), status_of(upper)
        if old and new and stat.S_IFMT(old.st_mode) == stat.S_IFMT(new.st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
            return
        new = self._cleaned(real, upper)
        if old and new and stat.S_ISDIR(old.st_mode) and stat.S_ISDIR(new.st_mode):
            os.chmod(upper, 0o700)
            if (modes := [stat.S_IMODE(each.st_mode) for each in (old, new)])[0] != modes[1]:
                self._add(real, State(FOLDER, modes[0]), State(FOLDER, modes[1]), old)
            if not is_top:
                self._compare_traits(real, upper, old, new)
            # A folder that the command made is opaque too. If another has made the same one meanwhile, both count.
            replaces = opaque or (_is_opaque(upper) and not self._is_meanwhile(birth_of(real) or 0))
            known = len(self._entries)
            self._merge(real, upper, opaque=replaces)
            # To keep a change inside a folder gives that the present time, which `tar x` or `rsync -a` would not.
            is_set = real in self._dated or not self._is_meanwhile(new.st_mtime_ns)
            differs = old.st_mtime_ns != new.st_mtime_ns or any(
                os.path.dirname(entry.path) == real for entry in self._entries[known:]
            )
            if is_set and differs and not self._is_meanwhile(old.st_mtime_ns):
                self._times[real] = old.st_mtime_ns, new.st_mtime_ns
        elif old and new and _is_unchanged(real, upper, old, new):
            self._compare_traits(real, upper, old, new)
            # Opening a file for writing copies it up. `make` relies on its new time, and git on its index's old one.
            if old.st_mtime_ns != new.st_mtime_ns and not is_index(real):
                self._times[real] = old.st_mtime_ns, new.st_mtime_ns
        elif old or new:
            self._replace(real, upper, old, new)

    def _compare_traits(self, real: str, upper: str, old: os.stat_result, new: os.stat_result) -> None:
        """Look at the owner and attributes of an entry that stays in its place."""
        if (_owner(old), _attributes(real)) != (_owner(new), _attributes(upper)) and not git_folder_of_object(real):
            self._cannot_keep(_TRAITS, real)

    def _is_meanwhile(self, time: int) -> bool:
        """Whether a file's time lies within the rehearsal. One in the future was set before a clock stepped back."""
        return self._work.started < time <= time_ns()

    def _replace(self, real: str, upper: str, old: os.stat_result | None, new: os.stat_result | None) -> None:
        """Read an entry that comes or goes whole. At most one of its sides is a folder."""
        after = None
        if new is not None:
            self._sources[real] = upper
            mode = stat.S_IMODE(new.st_mode) & ~(_SET_ID if stat.S_ISREG(new.st_mode) else 0)
            if mode != stat.S_IMODE(new.st_mode):
                self._cannot_keep("set a set-id bit on {}", real)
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
        if old and self._is_meanwhile(old.st_ctime_ns):
            self._overtaken.append(path)
        if before or after:
            incidental = is_by_product(path) or self._incidental(path)
            self._entries.append(PathChange(path, before, after, incidental))

    def _cleaned(self, real: str, upper: str) -> os.stat_result | None:
        """What the layer holds for a path, once anything but a file, link or folder has been taken out."""
        status = status_of(upper)
        if status is None or stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            return status
        if stat.S_ISFIFO(status.st_mode) and not self._incidental(real):
            self._cannot_keep("made the pipe {}", real)
        elif stat.S_ISSOCK(status.st_mode) and not self._incidental(real):
            self._dropped.append(real)
        os.unlink(upper)
        return None


def _attributes(path: str) -> dict[str, bytes]:
    """The extended attributes that users set, and access lists."""
    with suppress(OSError):
        names = os.listxattr(path, follow_symlinks=False)
        wanted = (name for name in names if name.startswith(_SET_BY_USERS) and not name.startswith(_OWN_ATTRIBUTES))
        return {name: os.getxattr(path, name, follow_symlinks=False) for name in wanted}
    return {}


def _owner(status: os.stat_result) -> tuple[int, int]:
    return status.st_uid, status.st_gid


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
        leaders = (one, other) if old.st_blocks * 512 < old.st_size else (one,)
        return all(_same_data(one.fileno(), other.fileno(), each.fileno()) for each in leaders)
    return False


def _same_data(one: int, other: int, led_by: int) -> bool:
    """Whether two files agree wherever one of them has data, so that holes cost nothing."""
    at = 0
    while True:
        try:
            at = os.lseek(led_by, at, os.SEEK_DATA)
        except OSError as error:
            return error.errno == errno.ENXIO
        if (chunk := os.pread(one, _CHUNK, at)) != os.pread(other, _CHUNK, at):
            return False
        if not chunk:
            return True
        at += len(chunk)
