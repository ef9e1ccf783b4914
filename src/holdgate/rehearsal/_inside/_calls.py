"""Attends to the command's system calls: makes folders renamable, and notes the addresses that it tries.

Each call goes on unchanged afterwards. Safety rests on the namespaces alone, so fooling this gains nothing.
"""

import ctypes
import errno
import os
import select
import signal
import stat
import struct
import time

from holdgate.process._libc import libc
from holdgate.rehearsal._inside._copy_up import copy_up

OWN_CALL = 0x686F6C64
"""A call with this as its sixth argument is let through, so that process 1 does not wait for itself."""

_SET_FILTER, _NEW_LISTENER, _ONLY_FATAL_SIGNALS = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_AT_ONCE, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_NOTICE = struct.Struct("=QIIiIQ6Q")
_HERE, _EXCHANGE = -100, 2
_UNIX, _INET, _INET6 = 1, 2, 10
_MOST_ADDRESSES, _LONGEST_PATH = 4096, 4096

Address = tuple[bytes, int]
"""A packed IP address and its port; or the path or abstract name of a Unix socket, and -1."""


class Calls:
    """Puts this process and its children under the filter. `numbers` gives each system call's number by name."""

    def __init__(self, program: bytes, numbers: dict[str, int]) -> None:
        self.tried: set[Address] = set()
        self.bound: set[Address] = set()
        self._numbers, self._names = numbers, {number: name for name, number in numbers.items()}
        self._children = libc("signalfd", -1, struct.pack("=Q120x", 1 << (signal.SIGCHLD - 1)), os.O_CLOEXEC)
        buffer = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
        seccomp, about = numbers["seccomp"], "installing a seccomp filter"
        try:
            self._listener = libc("syscall", seccomp, _SET_FILTER, _NEW_LISTENER | _ONLY_FATAL_SIGNALS, header)
        except OSError:  # Before Linux 5.19.
            self._listener = libc("syscall", seccomp, _SET_FILTER, _NEW_LISTENER, header, about=about)
        self._ask(_SET_FLAGS, _WAKE_AT_ONCE)
        self._poller = select.poll()
        self._poller.register(self._listener, select.POLLIN)
        self._poller.register(self._children, select.POLLIN)
        self._statuses: dict[int, int | None] = {}

    def attend(self, command: int, grace: float) -> int:
        """The command's wait status. What it leaves running gets time to end, then SIGTERM, and that time again."""
        self._statuses[command], anyone_left = None, True
        while (status := self._statuses[command]) is None:
            anyone_left = self._step(None)
        if anyone_left and self._outlasts(grace):
            os.kill(-1, signal.SIGTERM)
            self._outlasts(grace)
        return status

    def _outlasts(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if not self._step(left * 1000):
                return False
        return True

    def _step(self, milliseconds: float | None) -> bool:
        """Attend to what is ready. False once no process is left."""
        for descriptor, _ in self._poller.poll(milliseconds):
            if descriptor == self._listener:
                self._answer()
            else:
                os.read(self._children, 4096)
                try:
                    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                        if ended[0] in self._statuses:
                            self._statuses[ended[0]] = ended[1]
                except ChildProcessError:
                    return False
        return True

    def _answer(self) -> None:
        notice = ctypes.create_string_buffer(_NOTICE.size)
        if not self._ask(_RECEIVE, notice):
            return
        id, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice.raw)
        try:  # noqa: SIM105
            self._prepare(self._names[number], pid, arguments)
        except (OSError, ValueError, OverflowError, RecursionError, struct.error):
            pass  # The call itself will tell the command what is wrong.
        self._ask(_SEND, struct.pack("=QqiI", id, 0, 0, _CONTINUE))

    def _ask(self, request: int, argument: object) -> bool:
        """False if the caller has gone meanwhile, or the kernel is too old for the request."""
        try:
            libc("ioctl", self._listener, request, argument)
        except OSError:
            return False
        return True

    def _prepare(self, name: str, pid: int, arguments: list[int]) -> None:
        if name == "rename":
            self._allow_rename(_path(pid, _HERE, arguments[0]), _path(pid, _HERE, arguments[1]))
        elif name in ("renameat", "renameat2"):
            source, target = _path(pid, *arguments[:2]), _path(pid, *arguments[2:4])
            self._allow_rename(source, target)
            if name == "renameat2" and arguments[4] & _EXCHANGE:
                self._allow_rename(target, source)
        elif address := _address(pid, *(arguments[4:6] if name == "sendto" else arguments[1:3])):
            known = self.bound if name == "bind" else self.tried
            if len(known) < _MOST_ADDRESSES:
                known.add(address)

    def _allow_rename(self, source: bytes, target: bytes) -> None:
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode) and os.stat(os.path.dirname(target)).st_dev == status.st_dev:
            folder = os.open(source, os.O_PATH | os.O_NOFOLLOW)
            try:
                path = os.readlink(b"/proc/self/fd/%d" % folder)
            finally:
                os.close(folder)
            copy_up(path, self._rename)

    def _rename(self, source: bytes, target: bytes) -> bool:
        """False where the overlay refuses, because the source is a folder that existed before."""
        try:
            libc("syscall", self._numbers["renameat2"], _HERE, source, _HERE, target, 0, OWN_CALL)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return False
        return True


def _memory(pid: int, address: int, size: int) -> bytes:
    memory = os.open(b"/proc/%d/mem" % pid, os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _path(pid: int, folder: int, address: int) -> bytes:
    path, folder = _memory(pid, address, _LONGEST_PATH).partition(b"\0")[0], ctypes.c_int(folder).value
    start = b"/proc/%d/cwd" % pid if folder == _HERE else b"/proc/%d/fd/%d" % (pid, folder)
    return os.path.join(start, path).rstrip(b"/")


def _address(pid: int, pointer: int, size: int) -> Address | None:
    data = _memory(pid, pointer, min(ctypes.c_uint(size).value, 128))
    [family], [port] = struct.unpack_from("=H", data), struct.unpack_from("!H", data.ljust(4), 2)
    if family == _UNIX:
        name = data[2:]
        if not name.startswith(b"\0"):
            name = os.path.join(os.readlink(b"/proc/%d/cwd" % pid), name.partition(b"\0")[0])
        return name, -1
    host = {_INET: data[4:8], _INET6: data[8:24]}.get(family)
    return None if host is None else (host, port)
