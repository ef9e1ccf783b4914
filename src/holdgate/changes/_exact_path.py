"""Opens and replaces a file at exactly the path that was judged.

Every path here is already resolved, and is walked one folder at a time with no link followed. So a name that has
become a symlink since the check is an error, not a way out.
"""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from holdgate.changes._model import Moved
from holdgate.changes._trees import copy_attributes, sync
from holdgate.core._errors import ToolError
from holdgate.core._ids import new_id

LARGEST = 32 * 1024 * 1024
"""The largest file that may be changed, since the store keeps a copy."""
TOO_LARGE = f"it would grow past {LARGEST >> 20} MiB, too large to keep a copy for undo"

_AS_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_LOCK_PATIENCE = 10.0


@contextmanager
def folder_of(path: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor of the folder that holds `path`."""
    folder = os.open("/", _AS_FOLDER)
    try:
        for name in filter(None, os.path.dirname(path).split("/")):
            if create and _status(folder, name) is None:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            try:
                inner = os.open(name, _AS_FOLDER, dir_fd=folder)
            except OSError:
                _status(folder, name)
                raise
            folder, outer = inner, folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def open_file(folder: int, name: str) -> BinaryIO:
    """Open a regular file. Anything else is not even opened: that alone can hang, or rewind a tape."""
    _check_regular(_status(folder, name or "."))
    file = open(name, "rb", 0, opener=lambda *_: os.open(name, _READING, dir_fd=folder))  # noqa: SIM115
    try:
        _check_regular(os.fstat(file.fileno()))
    except ToolError:
        file.close()
        raise
    return file


def chunks(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(1 << 18):
        yield chunk


def content(path: str) -> bytes | None:
    """All of a file that may be changed, or None if there is none."""
    try:
        with folder_of(path) as folder:
            return _content(folder, os.path.basename(path))
    except FileNotFoundError:
        return None


def replace(path: str, old: bytes | None, new: bytes) -> None:
    """Put `new` in the place of `old`, all at once. None is no file. Raises `Moved` if `old` is not what is there."""
    name = os.path.basename(path)
    # Another program may hold the lock for good. The last look remains.
    with folder_of(path, create=old is None) as folder, locked(folder, _LOCK_PATIENCE):
        temporary = f".holdgate-{new_id()}.tmp"
        try:
            _stage(folder, temporary, new, None if old is None else name)
            if _content(folder, name) != old:
                raise Moved("it has changed since this call was judged")
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise
        sync(os.path.dirname(path))


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        raise Moved("its path has a symlink that is new since this call was judged, or that loops")
    return status


def _check_regular(status: os.stat_result | None) -> None:
    if status is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"it is {_KINDS.get(stat.S_IFMT(status.st_mode), 'a device')}, not a file")


def _content(folder: int, name: str) -> bytes | None:
    data = bytearray()
    try:
        with open_file(folder, name) as file:
            for chunk in chunks(file):
                data += chunk
                if len(data) > LARGEST:
                    raise ToolError(f"it is larger than {LARGEST >> 20} MiB, too large to keep a copy for undo")
    except FileNotFoundError:
        return None
    return bytes(data)


@contextmanager
def locked(folder: int, patience: float) -> Iterator[bool]:
    """Keep other gates and threads out of a folder. Gives False if one of them has held it for `patience` seconds."""
    lock, give_up, alone = os.open(".", os.O_RDONLY, dir_fd=folder), time.monotonic() + patience, True
    try:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if alone := time.monotonic() < give_up:
                    time.sleep(0.002)
                    continue
            except OSError:  # Some file systems have no locks.
                pass
            break
        yield alone
    finally:
        with suppress(OSError):  # A child that is being spawned shares the descriptor, so closing is not enough.
            fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)


def _stage(folder: int, temporary: str, data: bytes, like: str | None) -> None:
    """Write a file that is ready to take another's place. On Linux it has no name until then, so a kill leaves none."""
    mode, nameless = 0o666 if like is None else 0o600, None
    if os.path.isdir("/proc/self/fd"):
        with suppress(AttributeError, OSError):
            nameless = os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=folder)
    exclusive = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(temporary, exclusive, mode, dir_fd=folder) if nameless is None else nameless, "wb") as file:
        file.write(data)
        file.flush()
        if like is not None:
            with suppress(FileNotFoundError), open_file(folder, like) as original:
                copy_attributes(original.fileno(), file.fileno())
        os.fsync(file.fileno())
        if nameless is not None:
            os.link(f"/proc/self/fd/{nameless}", temporary, dst_dir_fd=folder)
