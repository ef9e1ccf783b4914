"""Hides files, folders and processes from the view, and tells which of them the command went for.

Reads are too many to watch one by one, so each hidden thing has a stand-in that shows whether it was touched:

    a file       another file, whose times tell whether it was read
    a folder     an empty mount, marked to expire: the kernel takes that mark off as soon as a path leads into it
    a process    an ended one with the same id: the kernel caches its folder in /proc only once that is looked up
"""

import ctypes
import os
import stat
import struct
import time

from holdgate.process._libc import libc
from holdgate.rehearsal._inside._mounts import OUT_OF_SIGHT, cover_file, cover_folder
from holdgate.rehearsal._inside._notes import SCRATCH, SOUGHT, Notebook

_EXPIRE = 4
_LAST_ID = "/proc/sys/kernel/ns_last_pid"
_MOST_PROCESSES, _STACK, _LONGEST_TICK = 1000, 1024, 0.01
# A child shares all that it can, which makes it cheap. It ends with no signal, so no `wait` sees it.
_LIGHT_CHILD, _ANY_KIND_OF_CHILD = 0x100 | 0x200 | 0x400 | 0x800, 0x40000000
_OPENAT2, _HERE, _ONLY_IF_CACHED = 437, -100, struct.pack("=QQQ", os.O_PATH, 0, 0x20)


class HiddenProcesses:
    """Make this in process 1, while /proc is still that of the outside. The command's own ids start after `last`."""

    def __init__(self, notes: Notebook, last: int) -> None:
        self._notes, self._outside = notes, _programs()
        self._stand_ins: set[int] = set()
        programs = sorted(self._outside)[-_MOST_PROCESSES:]
        self._stacks = ctypes.create_string_buffer(_STACK * len(programs))
        ending, stack = ctypes.CDLL(None)["_exit"], ctypes.addressof(self._stacks)
        try:
            with open(_LAST_ID, "wb", buffering=0) as last_id:
                try:
                    for number, pid in enumerate(programs, 1):
                        os.pwrite(last_id.fileno(), b"%d" % (pid - 1), 0)
                        self._stand_ins.add(libc("clone", ending, stack + number * _STACK, _LIGHT_CHILD, None))
                finally:
                    os.pwrite(last_id.fileno(), b"%d" % last, 0)
        except OSError:  # The limit on processes may be near, and the command needs the room.
            for pid in list(self._stand_ins):
                self._remove(pid)

    def seek(self, pid: int) -> None:
        """Note that the command looks for a process. The stand-in then goes, lest the command wait for its end."""
        if pid in self._outside:
            self._notes.add(SOUGHT, pid)
        if pid in self._stand_ins:
            self._remove(pid)

    def note_looks(self, *, at_end: bool = False) -> None:
        looked_up = list(filter(_is_cached, self._stand_ins))
        os.stat(b"/proc/1")
        if at_end and not _is_cached(1):
            # Linux tells that only from 5.16 on. But a folder has the time of its first look-up, to the clock's tick.
            ended = time.time_ns()
            time.sleep(_LONGEST_TICK * 1.1)
            looked_up = [pid for pid in self._stand_ins if os.stat(b"/proc/%d" % pid).st_mtime_ns <= ended]
        for pid in looked_up:
            self.seek(pid)

    def _remove(self, pid: int) -> None:
        self._stand_ins.remove(pid)
        os.waitpid(pid, _ANY_KIND_OF_CHILD)


class HiddenFiles:
    """Hides each path. A file shows the text that is given for it."""

    def __init__(self, paths: dict[bytes, bytes]) -> None:
        self._folders: list[bytes] = []
        self._files: dict[bytes, bytes] = {}
        self._times: dict[bytes, tuple[int, int]] = {}
        for number, (path, text) in enumerate(paths.items()):
            try:
                self._hide(path, text, b"%s/hidden-%d" % (SCRATCH, number))
            except OSError as error:
                if error.errno not in OUT_OF_SIGHT:
                    raise

    def start_watching(self) -> None:
        """Mark the stand-ins as untouched. Call this once, since a second mark would uncover a folder."""
        self._folders = [folder for folder in self._folders if os.path.ismount(folder)]
        for folder in self._folders:
            _expire(folder)
        for path, stand_in in self._files.items():
            os.utime(stand_in, ns=(0, os.stat(stand_in).st_mtime_ns))
            self._times[path] = _times(stand_in)

    def opened(self) -> list[bytes]:
        """What the command went for. This uncovers the other folders, so no process may be left."""
        files = [path for path, stand_in in self._files.items() if _times(stand_in) != self._times[path]]
        return files + [folder for folder in self._folders if not _expire(folder)]

    def _hide(self, path: bytes, text: bytes, stand_in: bytes) -> None:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            cover_folder(path)
            self._folders.append(path)
            return
        with open(stand_in, "wb") as file:
            file.write(text)
        os.chmod(stand_in, stat.S_IMODE(status.st_mode) & 0o777 | 0o400)
        os.utime(stand_in, ns=(0, status.st_mtime_ns))
        cover_file(path, stand_in)
        self._files[path] = stand_in


def _is_cached(pid: int) -> bool:
    try:
        os.close(libc("syscall", _OPENAT2, _HERE, b"/proc/%d" % pid, _ONLY_IF_CACHED, len(_ONLY_IF_CACHED)))
    except OSError:
        return False
    return True


def _programs() -> set[int]:
    """The ids of the processes in /proc, but for the first, and for the kernel's own."""
    ids, kernels = set(filter(bytes.isdigit, os.listdir(b"/proc"))), []
    try:
        with open("/proc/2/comm", "rb") as name, open("/proc/2/task/2/children", "rb") as children:
            kernels = [b"2", *children.read().split()] if name.read() == b"kthreadd\n" else []
    except OSError:
        pass
    return set(map(int, ids.difference(kernels))) - {1}


def _expire(folder: bytes) -> bool:
    """Mark a mount. If it still had the mark, it is taken off, and this is true."""
    try:
        libc("umount2", folder, _EXPIRE)
    except OSError:
        return False
    return True


def _times(path: bytes) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_atime_ns, status.st_ctime_ns
