"""Finds out what is at a path. No link at its end is followed, and nothing but a regular file is opened."""

import errno
import fcntl
import hashlib
import os
import signal
import stat
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO

from holdgate.changes._encoding import is_binary
from holdgate.changes._git import is_index
from holdgate.changes._git_index import index_meaning
from holdgate.changes._model import FILE, FOLDER, LINK, SPECIAL, State
from holdgate.changes._trees import c_function

HAS_LEASES = hasattr(fcntl, "F_SETLEASE")
_SETS_BIRTH_BACK = sys.platform == "darwin" and hasattr(os.stat_result, "st_birthtime")
_KINDS = {stat.S_IFREG: FILE, stat.S_IFLNK: LINK, stat.S_IFDIR: FOLDER}
_HASHED_BYTES, _HASHED_FILES = 64 << 20, 4000
_SMALLEST_SPARSE = 1 << 20
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _STATX_SIZE, _BTIME_AT = -100, 0x100, 0x800, 256, 80


class StateReader:
    """Reads the states of the files of one call. It hashes only so much, so that removing a gigabyte stays quick."""

    def __init__(self) -> None:
        self._bytes, self._files = _HASHED_BYTES, _HASHED_FILES

    def state(self, path: str, status: os.stat_result, real: str = "") -> State:
        """`real` is where the file belongs, if that is not `path`."""
        state = state_of(path, status)
        if state.kind == FILE and (is_index(real or path) or (self._files and state.size <= self._bytes)):
            self._bytes, self._files = self._bytes - state.size, max(self._files - 1, 0)
            return state._replace(digest=digest_of(path, real or path))
        return state


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def missing_folders(path: str) -> list[str]:
    """The folders that writing a file would make, the innermost first."""
    folders = []
    while not os.path.lexists(path := os.path.dirname(path)):
        folders.append(path)
    return folders


def state_of(path: str, status: os.stat_result) -> State:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), SPECIAL)
    if kind == LINK:
        return State(kind, target=os.readlink(path))
    mode = stat.S_IMODE(status.st_mode)
    if kind != FILE:
        return State(kind, mode)
    holes = max(status.st_size - status.st_blocks * 512, 0) if status.st_size >= _SMALLEST_SPARSE else 0
    return State(kind, mode, status.st_size, status.st_mtime_ns, holes=holes)


def present(path: str, like: State | None, real: str = "") -> State | None:
    """What is at a path now, in as much detail as it takes to compare it with `like`."""
    if (status := status_of(path)) is None:
        return None
    state = state_of(path, status)
    if state.kind == FILE and like and like.digest and (state.size <= _HASHED_BYTES or state.size == like.size):
        state = state._replace(digest=digest_of(path, real or path))
    return state._replace(attributes=attributes_of(path)) if like and like.attributes else state


def attributes_of(path: str) -> str:
    """A digest of a file's owner and of the extended attributes that users set. Of anything else, its owner."""
    status, values = os.lstat(path), []
    if not stat.S_ISREG(status.st_mode):
        return owner_text(status.st_uid, status.st_gid)
    with suppress(AttributeError, OSError):
        names = (name for name in os.listxattr(path, follow_symlinks=False) if not name.startswith("security."))
        values = [(name, os.getxattr(path, name, follow_symlinks=False)) for name in sorted(names)]
    return hashlib.sha256(ascii((status.st_uid, status.st_gid, values)).encode()).hexdigest()[:16]


def owner_text(user: int, group: int) -> str:
    return f"{user}:{group}"


def birth_of(path: str) -> int | None:
    """When a file was made, in nanoseconds, if its file system tells."""
    with suppress(OSError):
        if born := getattr(os.lstat(path), "st_birthtime", 0):
            return int(born * 1e9)
    if not (statx := c_function("statx")):
        return None
    import ctypes

    answer = ctypes.create_string_buffer(_STATX_SIZE)
    failed = statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
    if failed or not int.from_bytes(answer.raw[:4], sys.byteorder) & _STATX_BTIME:
        return None
    seconds, rest = (
        int.from_bytes(answer.raw[_BTIME_AT + a : _BTIME_AT + b], sys.byteorder) for a, b in ((0, 8), (8, 12))
    )
    return seconds * 1_000_000_000 + rest or None


def only_seems_older(path: str, other: str) -> bool:
    """Whether a file was made after another, whatever its time of birth says.

    macOS sets that time back with the time of the content, as `tar` and `cp -p` do. But its inodes only ever count up.
    """
    if not (_SETS_BIRTH_BACK and (ours := status_of(path)) and (theirs := status_of(other))):
        return False
    return ours.st_dev == theirs.st_dev and ours.st_ino > theirs.st_ino


def opened(path: str) -> BinaryIO:
    return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def is_text(path: str) -> bool:
    with suppress(OSError), opened(path) as file:
        return not is_binary(file.read(512))
    return True


def digest_of(path: str, real: str) -> str:
    """A file's digest, or `""` if it may not be read."""
    with suppress(PermissionError), opened(path) as file:
        if is_index(real):
            return hashlib.sha256(
                index_meaning(file.read(), [os.path.dirname(path), os.path.dirname(real)])
            ).hexdigest()
        digest = hashlib.sha256()
        while chunk := file.read(1 << 18):
            digest.update(chunk)
        return digest.hexdigest()
    return ""


def being_written(paths: Collection[str]) -> set[str]:
    """Those of the files that some process has open for writing. Linux tells that by refusing a lease."""
    if HAS_LEASES:
        return set(filter(_refuses_lease, paths))
    if not paths:
        return set()
    import subprocess

    inodes, fields = set(), {}
    with suppress(OSError, subprocess.TimeoutExpired):
        command, places = ["lsof", "-nPw", "-u", str(os.getuid()), "-Fai"], {"PATH": "/usr/sbin:/usr/bin"}
        for line in subprocess.run(command, capture_output=True, env=places, timeout=5).stdout.split():
            fields[line[:1]] = line[1:]
            if line[:1] == b"i" and fields.pop(b"a", b"") in (b"w", b"u"):
                inodes.add(int(line[1:]))
    return {path for path in paths if (status := status_of(path)) and status.st_ino in inodes}


def is_open(path: str) -> bool:
    """Whether some process has a file open, even if only for reading. Only Linux tells."""
    return _refuses_lease(path, fcntl.F_WRLCK)


def _refuses_lease(path: str, kind: int = fcntl.F_RDLCK) -> bool:
    if not os.path.isfile(path):  # To open a pipe would wake the program that waits at it.
        return False
    with suppress(OSError), opened(path) as file:
        # A writer that comes just now is announced by a signal, and the usual one would end this process.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, kind)
        except BlockingIOError:
            return not _is_remote(os.fstat(file.fileno()).st_dev)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _is_remote(device: int) -> bool:
    """Whether a file system refuses leases for reasons of its own."""
    with open("/proc/self/mountinfo", "rb") as mounts:
        ours = (line for line in mounts if line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device)))
        return any(line.partition(b" - ")[2].startswith((b"nfs", b"cifs", b"smb")) for line in ours)
