"""Plans the view's file system: every folder of the machine, seen through an overlay.

A read-only mount would not stop a connection to a socket, nor a write to a pipe. Through an overlay, both lead nowhere.
In a user namespace, a folder with mounts below it cannot lie under an overlay, so it is put together entry by entry.
The steps are carried out by `_inside/_mounts.py`.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_MADE_AFRESH = (b"/proc", b"/dev")
_WITHOUT_SOCKETS = frozenset(b"sysfs vfat exfat msdos iso9660 squashfs erofs".split())
# Only the package manager writes there, and they have too many entries to be put together one by one.
_PROGRAMS = frozenset(b"/usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/share /nix/store /snap".split())
_LARGEST_STAND_IN = 1 << 20
_MOST_LAYERS_APART = 50
"""Each subfolder beside a mount needs a layer of its own, and /tmp can have thousands. The older ones are read-only."""


class MountPlan:
    """The steps that build a view in which `writable` can be written.

    The overlays' upper and work folders are made in `folder`. `everyone` says whether other users'
    ids exist in the view.
    """

    def __init__(self, writable: Iterable[str], folder: str, *, everyone: bool) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self.layers: dict[str, str] = {}
        """The upper folder of each folder that has a writable overlay."""
        self._folder, self._everyone = os.fsencode(folder), everyone
        self._writable = {os.fsencode(path) for path in writable} - {b"/"}
        self._kinds = _mounted()
        self._above_mounts = {parent for path in self._kinds for parent in _parents(path)}
        self._covered: dict[bytes, bool] = {}
        self._cover_entries(b"", _entries(b"/"), writable=False)
        for path in sorted(self._writable):
            if path not in self._covered and not self._is_in_a_layer(path):
                self._cover(path, writable=True)

    def _cover(self, path: bytes, *, writable: bool) -> None:
        kind, whole = self._kinds.get(path), path not in self._above_mounts
        if kind == b"autofs":  # A look would mount it.
            self.steps.append(("frame", path))
            return
        writable = writable or path in self._writable
        self._covered[path] = layered = writable and os.access(path, os.W_OK)
        if layered and whole:
            self._add_layer(path, None)
        elif layered:
            entries = {name: status for name, status in _entries(path).items() if not _is_special(status)}
            kinds = {name: self._stand_in(path + b"/" + name, status) for name, status in entries.items()}
            self._add_layer(path, kinds)
            self._cover_entries(path, {name: entries[name] for name in entries if kinds[name] != "copy"}, writable=True)
        elif kind == b"sysfs" or (kind in _WITHOUT_SOCKETS if whole else path in _PROGRAMS):
            self.steps.append(("bind", path, True))
        elif whole:
            self.steps.append(("mirror", path))
        else:
            self.steps.append(("frame", path))
            self._cover_entries(path, _entries(path), writable=writable)

    def _cover_entries(self, folder: bytes, entries: dict[bytes, os.stat_result], *, writable: bool) -> None:
        folders = [name for name, status in entries.items() if stat.S_ISDIR(status.st_mode)]
        latest = set(sorted(folders, key=lambda name: -entries[name].st_mtime_ns)[:_MOST_LAYERS_APART])
        for name, status in entries.items():
            if (path := folder + b"/" + name) in _MADE_AFRESH:
                continue
            if stat.S_ISDIR(status.st_mode):
                with suppress(FileNotFoundError):
                    self._cover(path, writable=writable and (name in latest or path in self._above_mounts))
            elif stat.S_ISREG(status.st_mode):
                self.steps.append(("bind", path, False))
            elif stat.S_ISLNK(status.st_mode):
                with suppress(OSError):
                    self.steps.append(("link", path, os.readlink(path)))
            elif stat.S_ISSOCK(status.st_mode):
                self.steps.append(("dead_socket", path))

    def _add_layer(self, path: bytes, entries: dict[bytes, str] | None) -> None:
        upper, work = (b"%s/%s-%d" % (self._folder, name, len(self.layers)) for name in (b"upper", b"work"))
        status = os.stat(path)
        os.mkdir(upper)
        os.mkdir(work)
        # The top of an overlay has its upper folder's owner, mode and times.
        if self._everyone:
            os.chown(upper, status.st_uid, status.st_gid)
        os.chmod(upper, stat.S_IMODE(status.st_mode))
        os.utime(upper, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.steps.append(("layer", path, upper, work, entries))
        self.layers[os.fsdecode(path)] = os.fsdecode(upper)

    def _is_in_a_layer(self, path: bytes) -> bool:
        """Whether a writable overlay around it will do. That must be able to copy each folder on the way."""
        for folder in (path, *_parents(path)):
            if folder in self._covered:
                return self._covered[folder]
            if not self._everyone and not _is_mine(os.stat(folder)):
                break
        return False

    def _stand_in(self, path: bytes, status: os.stat_result) -> str:
        """What stands in for an entry of a folder that is put together."""
        if stat.S_ISREG(status.st_mode):
            is_small = status.st_size <= _LARGEST_STAND_IN and path not in self._kinds
            return "copy" if is_small and _is_mine(status) and os.access(path, os.R_OK) else "file"
        return "copy" if stat.S_ISLNK(status.st_mode) else "folder"


def _mounted() -> dict[bytes, bytes]:
    """The kind of file system at each mount point."""
    with open("/proc/self/mountinfo", "rb") as file:
        lines = [line.split(b" ") for line in file]
    unescape = re.compile(rb"\\([0-7]{3})").sub
    return {unescape(lambda code: bytes([int(code[1], 8)]), line[4]): line[line.index(b"-") + 1] for line in lines}


def _parents(path: bytes) -> list[bytes]:
    parents = []
    while path := path.rpartition(b"/")[0]:
        parents.append(path)
    return parents


def _entries(folder: bytes) -> dict[bytes, os.stat_result]:
    found = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError):
                found[name] = os.lstat(os.path.join(folder, name))
    return found


def _is_special(status: os.stat_result) -> bool:
    return stat.S_IFMT(status.st_mode) not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)


def _is_mine(status: os.stat_result) -> bool:
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
