"""Looks at the command's system calls just before they run, and notes those that the view answers differently.

It also helps two along. An overlay in a user namespace cannot rename a folder that existed before, so that is first
copied into the upper layer. And git is made to copy the objects that it would link.
"""

import ctypes
import errno
import os
import stat
import struct

from holdgate.rehearsal._inside import _notes as kinds
from holdgate.rehearsal._inside._calls import FOREIGN, REFUSALS
from holdgate.rehearsal._inside._hiding import HiddenProcesses
from holdgate.rehearsal._inside._notes import PROCESSES, Notebook

_HERE, _EXCHANGE, _UNCHANGED, _NOBODY = -100, 2, 0xFFFFFFFF, 65534
_UNIX, _INET, _INET6 = 1, 2, 10
_LONGEST_PATH, _NO_FOLLOW = 4096, 0x100
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_MAKES, _REMOVES, _WRITES, _ALTERS, _DATES = "makes", "removes", "writes", "alters", "dates"
# What a call does to a path, and the positions of the arguments that give its folder and the path.
_ON_A_PATH: dict[str, tuple[str, int | None, int]] = {
    **dict.fromkeys(["mkdir", "mknod"], (_MAKES, None, 0)),
    **dict.fromkeys(["mkdirat", "mknodat"], (_MAKES, 0, 1)),
    "symlink": (_MAKES, None, 1),
    "symlinkat": (_MAKES, 1, 2),
    **dict.fromkeys(["unlink", "rmdir"], (_REMOVES, None, 0)),
    "unlinkat": (_REMOVES, 0, 1),
    "creat": (_WRITES, None, 0),
    **dict.fromkeys(["truncate", "chmod", "chown", "setxattr", "removexattr"], (_ALTERS, None, 0)),
    **dict.fromkeys(["lchown", "lsetxattr", "lremovexattr"], (_ALTERS, None, 0)),
    **dict.fromkeys(["fchmodat", "fchmodat2", "fchownat"], (_ALTERS, 0, 1)),
    **dict.fromkeys(["utime", "utimes"], (_DATES, None, 0)),
    **dict.fromkeys(["utimensat", "futimesat"], (_DATES, 0, 1)),
}
_FLAGS_ARGUMENT = {"fchmodat2": 3, "fchownat": 4, "utimensat": 3}
_GROUP_ARGUMENT = {"chown": 2, "lchown": 2, "fchown": 2, "fchownat": 3}
_SET_ID = stat.S_ISUID | stat.S_ISGID
_PRIVILEGES = {
    **dict.fromkeys(["unshare", "clone", "mount", "chroot", "setns"], "a namespace or mount of its own"),
    "setpriority": "a higher priority",
}
_BY_ROOT = ("clock_settime", "finit_module", "sethostname", "swapon", "umount2")
_ROOTS_ATTRIBUTES = (b"trusted.", b"security.capability")
# The view has a network of its own. Reads are not watched, so a look at that is told by a program or its arguments.
_ON_THE_NETWORK = ("ss", "netstat", "ip", "ifconfig", "route", "arp")
_ASKS_FOR_THE_NETWORK = (b"/proc/net/", b"hostname\0-I", b"hostname\0--all-")
_NETWORKS_STATE = "the list of this machine's sockets or addresses"
# libuv asks for io_uring at every start, and does the same work without it. These show in the memory of its users.
_WITH_LIBUV = (b"/libuv", b"/node", b"/uvloop/", b"/cmake", b"/ctest")

_OTHERS = "bind connect execve exit_group flock fsetxattr kill link linkat openat2 pidfd_open rename renameat renameat2"
WATCHED = [*_ON_A_PATH, *_GROUP_ARGUMENT, *_PRIVILEGES, *_BY_ROOT, *_OTHERS.split()]
_NEW_NAMESPACE = 0x7E020000
WATCHED_WITH = {
    "open": (1, _WRITING | os.O_DIRECTORY),
    "openat": (2, _WRITING | os.O_DIRECTORY),
    "sendto": (5, 0xFFFFFFFF),  # It names an address.
    "clone": (0, _NEW_NAMESPACE),
    "unshare": (0, _NEW_NAMESPACE),
    "setpriority": (2, 0x80000000),  # It asks for more than its share.
}
"""Calls that are watched only if this argument has one of these bits. So a plain read costs nothing."""


class Watcher:
    """`flags` are the shell's first two arguments, and `everyone` says whether other users' ids exist in the view."""

    shell = 0
    """The process id of the command's own shell."""
    last_folder = b""
    """Where that was at its end."""
    is_busy = False
    """Whether the command has opened a folder or changed a file, and has not started `sleep` since."""

    def __init__(self, notes: Notebook, processes: HiddenProcesses, flags: list[bytes], *, everyone: bool) -> None:
        self._notes, self._processes, self._everyone, self._mounts = notes, processes, everyone, _mount_points()
        self._flags = flags

    def __call__(self, name: str, pid: int, arguments: list[int]) -> int | None:
        if name in _GROUP_ARGUMENT:
            self._regroup(arguments[_GROUP_ARGUMENT[name]] & _UNCHANGED)
        if lacked := self._lacked(name, pid, arguments):
            self._notes.add(kinds.LACKED, lacked[0], self._line_of(pid)[-1], lacked[1])
        if name in ("open", "openat", "openat2"):
            self._open(name, pid, [_HERE, *arguments] if name == "open" else arguments)
        elif name in _ON_A_PATH:
            how, folder, at = _ON_A_PATH[name]
            flags = arguments[_FLAGS_ARGUMENT[name]] if name in _FLAGS_ARGUMENT else 0
            path = _path(pid, _HERE if folder is None else arguments[folder], arguments[at])
            self._change(how, path, follows=not (name.startswith("l") or flags & _NO_FOLLOW))
        elif name in ("rename", "link"):
            return self._move(name, pid, [_HERE, arguments[0], _HERE, arguments[1], 0])
        elif name in ("renameat", "renameat2", "linkat"):
            return self._move(name, pid, arguments)
        elif name in ("connect", "bind", "sendto"):
            self._address(name, pid, *(arguments[4:6] if name == "sendto" else arguments[1:3]))
        elif name in ("kill", "pidfd_open"):
            self._processes.seek(abs(ctypes.c_int(arguments[0]).value))
        elif name == "flock":
            self._notes.add(kinds.LOCKED, os.readlink(b"/proc/%d/fd/%d" % (pid, arguments[0] & _UNCHANGED)))
        elif name == "exit_group":
            self._end(pid, arguments[0] & 0xFF)
        return None

    def _end(self, pid: int, status: int) -> None:
        if pid == self.shell and arguments_of(pid).split(b"\0")[1:3] == self._flags:  # Else it has run `exec`.
            self.last_folder = os.readlink(b"/proc/%d/cwd" % pid)
        elif status and (ids := _ids(pid))[1] == self.shell:
            self._notes.add(kinds.FAILED, ids[0])

    def _lacked(self, name: str, pid: int, arguments: list[int]) -> tuple[str, bool] | None:
        """What a call asks for that no view has, and whether that is a need even if the command goes on without it."""
        if name == "io_uring_setup":
            with open(b"/proc/%d/maps" % pid, "rb") as file:
                if any(map(file.read().__contains__, _WITH_LIBUV)):
                    return None
        if name in REFUSALS:
            return REFUSALS[name][1], name in (FOREIGN, "io_uring_setup")
        if name in _PRIVILEGES:
            return f"privileges ({_PRIVILEGES[name]})", False
        if name == "exit_group" and any(map(arguments_of(pid).__contains__, _ASKS_FOR_THE_NETWORK)):
            return _NETWORKS_STATE, True
        if name == "execve":
            program = _path(pid, _HERE, arguments[0])
            mode, title = os.stat(program).st_mode, os.fsdecode(os.path.basename(program))
            self.is_busy &= title != "sleep"
            if title in _ON_THE_NETWORK:
                return _NETWORKS_STATE, True
            return (f"privileges ({title})", False) if mode & _SET_ID and not self._everyone else None
        if name.startswith("mknod"):
            by_root = stat.S_IFMT(arguments[1 + name.endswith("at")] & 0xFFFF) in (stat.S_IFCHR, stat.S_IFBLK)
        else:
            by_root = name in _BY_ROOT or (
                name.endswith("setxattr") and _memory(pid, arguments[1], 32).startswith(_ROOTS_ATTRIBUTES)
            )
        return (f"root's privileges ({name})", True) if by_root and self._everyone else None

    def _open(self, name: str, pid: int, arguments: list[int]) -> None:
        flags = struct.unpack("=Q", _memory(pid, arguments[2], 8))[0] if name == "openat2" else arguments[2]
        path = _path(pid, *arguments[:2])
        self.is_busy |= bool(flags & os.O_DIRECTORY)
        if not flags & os.O_DIRECTORY:
            if flags & _WRITING:
                self._change(_MAKES if flags & os.O_EXCL else _WRITES if flags & os.O_CREAT else _ALTERS, path)
        elif path == b"/proc":
            self._notes.add(kinds.SOUGHT, 0)

    def _change(self, how: str, path: bytes, *, follows: bool = True) -> bytes:
        """Note a change that the view refuses, or that other names and programs would see. Returns the real path."""
        self.is_busy |= not path.startswith(b"/dev/")
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode) and follows and how in (_WRITES, _ALTERS, _DATES):
                status = os.lstat(path := os.path.realpath(path) if not os.path.exists(path) else _real(path))
        except FileNotFoundError:
            status = None
        folder, name = os.path.split(_real(path) if path.endswith((b"/.", b"/..")) else path)
        real = os.path.join(folder := _real(folder), name)
        if (status is None and how in (_REMOVES, _ALTERS, _DATES)) or (status and how == _MAKES):
            return real
        if status is None or how == _REMOVES:
            if real in self._mounts or self._is_refused(folder):
                self._notes.add(kinds.REFUSED, real, True)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            is_covered = real in self._mounts and stat.S_ISREG(status.st_mode)
            if is_covered or self._is_refused(real if _NOBODY in (status.st_uid, status.st_gid) else folder, real):
                self._notes.add(kinds.REFUSED, real, False)
            elif how != _DATES or stat.S_ISDIR(status.st_mode):
                self._notes.add(kinds.IN_PLACE, real)
        elif stat.S_ISFIFO(status.st_mode) and how != _DATES:
            self._notes.add(kinds.IN_PLACE, real)
        return real

    def _is_refused(self, copied: bytes, path: bytes = b"") -> bool:
        """Whether the path is read-only, or the overlay cannot copy what it must, because that is someone else's."""
        if os.statvfs(path or copied).f_flag & os.ST_RDONLY:
            return True
        try:
            if not self._everyone:
                os.chown(copied, -1, -1)
        except OSError as error:
            return error.errno == errno.EOVERFLOW
        return False

    def _move(self, name: str, pid: int, arguments: list[int]) -> int | None:
        source, target, links = _path(pid, *arguments[:2]), _path(pid, *arguments[2:4]), name.startswith("link")
        status = os.lstat(source)
        source = os.path.join(_real(os.path.dirname(source)), os.path.basename(source))
        self._notes.add(kinds.MOVED, source)
        if not links:
            self._change(_REMOVES, source)
        target = self._change(_REMOVES if os.path.lexists(target) and not links else _MAKES, target)
        # The overlay gives an object another inode as it is linked, and git takes that for an attack.
        is_clone = links and b"/objects/" in source and source.endswith(b"/" + os.path.basename(target))
        if is_clone or source in self._mounts or _device(os.path.dirname(source)) != _device(os.path.dirname(target)):
            self._notes.add(kinds.CROSSED, source, target, self._line_of(pid)[-1], links)
            return errno.EXDEV if is_clone else None
        exchanged = [target] if name == "renameat2" and arguments[4] & _EXCHANGE else []
        try:
            for path in (source, *exchanged):
                is_replaced = not links and stat.S_ISDIR(os.lstat(path).st_mode) and _copy_up(path)
                if is_replaced and any(map(_lost_its_folder, os.listdir(PROCESSES))):
                    self._notes.add(kinds.REFUSED, path, True)
            if _NOBODY in (status.st_uid, status.st_gid) and not self._everyone:
                os.chown(source, -1, -1, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.EBUSY, errno.EOVERFLOW, errno.EXDEV):
                self._notes.add(kinds.REFUSED, source, True)
        return None

    def _regroup(self, group: int) -> None:
        if not self._everyone and group not in (_UNCHANGED, os.getegid()):
            self._notes.add(kinds.REGROUPED, group)

    def _address(self, name: str, pid: int, pointer: int, size: int) -> None:
        data = _memory(pid, pointer, min(size & _UNCHANGED, 128))
        [family], [port] = struct.unpack_from("=H", data), struct.unpack_from("!H", data.ljust(4), 2)
        host = {_UNIX: data[2:], _INET: data[4:8], _INET6: data[8:24]}[family]
        if family == _UNIX:
            port = -1
            if not host.startswith(b"\0"):
                host = os.path.join(os.readlink(b"/proc/%d/cwd" % pid), host.partition(b"\0")[0])
        if name == "bind":
            self._notes.add(kinds.BOUND, host, port)
        elif (host, port) not in self._notes.of(kinds.BOUND):
            line = self._line_of(pid)
            callers = tuple(arguments_of(each) for each in line if each != self.shell)
            self._notes.add(kinds.TRIED, host, port, line[-1], callers)

    def _line_of(self, pid: int) -> list[int]:
        """A process and its ancestors, up to the one that the command's own shell started."""
        process, parent = _ids(pid)
        return [process] if parent in (self.shell, 1, 0) else [process, *self._line_of(parent)]


def arguments_of(pid: int) -> bytes:
    try:
        with open(b"%s/%d/cmdline" % (PROCESSES, pid), "rb") as file:
            return file.read(2000)
    except OSError:
        return b""


def _copy_up(folder: bytes) -> bool:
    """Replace a folder by a new one with the same entries, and say if that was needed. A failure changes nothing."""
    spare = b"%s/.holdgate-%s" % (os.path.dirname(folder), os.urandom(8).hex().encode())
    if _rename(folder, spare):
        _rename(spare, folder)
        return False
    status = os.lstat(folder)
    os.mkdir(spare, 0o700)
    try:
        for name in os.listdir(folder):
            entry, moved = folder + b"/" + name, spare + b"/" + name
            if not _rename(entry, moved):
                _copy_up(entry)
                if not _rename(entry, moved):
                    raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        for attribute in os.listxattr(folder):
            if not attribute.startswith("security."):
                os.setxattr(spare, attribute, os.getxattr(folder, attribute))
        os.chown(spare, status.st_uid, status.st_gid)
        os.chmod(spare, stat.S_IMODE(status.st_mode))
        os.utime(spare, ns=(status.st_atime_ns, status.st_mtime_ns))
        _rename(spare, folder)
    except (OSError, RecursionError):
        for name in os.listdir(spare):
            _rename(spare + b"/" + name, folder + b"/" + name)
        os.rmdir(spare)
        raise
    return True


def _rename(source: bytes, target: bytes) -> bool:
    """False where the overlay refuses, because the source is a folder that existed before."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _lost_its_folder(process: bytes) -> bool:
    """Whether a process works in a folder that a copy has replaced."""
    try:
        return process.isdigit() and os.readlink(b"%s/%s/cwd" % (PROCESSES, process)).endswith(b" (deleted)")
    except OSError:
        return False


def _ids(thread: int) -> tuple[int, int]:
    """The ids of a thread's process and of its parent."""
    with open(b"/proc/%d/status" % thread, "rb") as file:
        status = file.read()
    process, parent = (int(status.partition(name)[2].split(None, 1)[0]) for name in (b"\nTgid:", b"\nPPid:"))
    return process, parent


def _mount_points() -> set[bytes]:
    with open("/proc/self/mountinfo", "rb") as file:
        points = {line.split(b" ")[4] for line in file}
    for character in b" \t\n\\":
        points = {point.replace(b"\\%03o" % character, bytes([character])) for point in points}
    return points


def _device(folder: bytes) -> int:
    return os.stat(folder).st_dev


def _real(path: bytes) -> bytes:
    descriptor = os.open(path, os.O_PATH)
    try:
        return os.readlink(b"/proc/self/fd/%d" % descriptor)
    finally:
        os.close(descriptor)


def _memory(pid: int, address: int, size: int) -> bytes:
    memory = os.open(b"/proc/%d/mem" % pid, os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _path(pid: int, folder: int, address: int) -> bytes:
    """The path that a call names. Without an address, that is the open file or folder itself."""
    path = _memory(pid, address, _LONGEST_PATH).partition(b"\0")[0] if address else b""
    folder = ctypes.c_int(folder).value
    start = b"/proc/%d/cwd" % pid if folder == _HERE else b"/proc/%d/fd/%d" % (pid, folder)
    return os.path.join(start, path).rstrip(b"/") if path else os.readlink(start)
