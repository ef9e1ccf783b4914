"""Finds out what is at a path. No link at its end is followed, and nothing but a regular file is opened."""

import errno
import fcntl
import hashlib
import os
import signal
import stat
from contextlib import suppress
from typing import BinaryIO

from holdgate.changes._git import index_meaning, is_index
from holdgate.changes._model import FILE, FOLDER, LINK, SPECIAL, State

_KINDS = {stat.S_IFREG: FILE, stat.S_IFLNK: LINK, stat.S_IFDIR: FOLDER}
_HASHED_BYTES, _HASHED_FILES = 64 << 20, 4000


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


def state_of(path: str, status: os.stat_result) -> State:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), SPECIAL)
    if kind == LINK:
        return State(kind, target=os.readlink(path))
    mode = stat.S_IMODE(status.st_mode)
    return State(kind, mode, status.st_size, status.st_mtime_ns) if kind == FILE else State(kind, mode)


def present(path: str, like: State | None, real: str = "") -> State | None:
    """What is at a path now, in as much detail as it takes to compare it with `like`."""
    if (status := status_of(path)) is None:
        return None
    state = state_of(path, status)
    return (
        state._replace(digest=digest_of(path, real or path)) if state.kind == FILE and like and like.digest else state
    )


def opened(path: str) -> BinaryIO:
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def digest_of(path: str, real: str) -> str:
    """A file's digest, or `""` if it may not be read."""
    with suppress(PermissionError), opened(path) as file:
        if is_index(real):
            return hashlib.sha256(index_meaning(file.read())).hexdigest()
        digest = hashlib.sha256()
        while chunk := file.read(1 << 18):
            digest.update(chunk)
        return digest.hexdigest()
    return ""


def is_being_written(path: str) -> bool:
    """Whether some process has a file open for writing. Linux tells that by refusing a lease; elsewhere, no."""
    with suppress(AttributeError, OSError), opened(path) as file:
        # A writer that comes just now is announced by a signal, and the usual one would end this process.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return not _is_remote(os.fstat(file.fileno()).st_dev)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _is_remote(device: int) -> bool:
    """Whether a file system refuses leases for reasons of its own."""
    with open("/proc/self/mountinfo", "rb") as mounts:
        ours = (line for line in mounts if line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device)))
        return any(line.partition(b" - ")[2].startswith((b"nfs", b"cifs", b"smb")) for line in ours)
