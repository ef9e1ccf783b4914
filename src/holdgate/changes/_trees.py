"""Copies and removes files and whole trees, whatever their modes. No link is followed.

A copy has its original's mode, times, holes and, as far as that is allowed, owner and extended attributes. Where the
file system can clone, it takes neither time nor room.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from holdgate.core._ids import new_id

_DEEPEST = 1000
"""Bytes of path below the top of a tree."""
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_SYNCED_APART = 100
"""Syncing more files than this one by one takes longer than syncing everything."""
_CHUNK = 1 << 20
_IS_LINUX = hasattr(os, "listxattr")
_FICLONE, _CLONE_NOFOLLOW, _COPYFILE_ACL_AND_XATTR = 0x40049409, 1, 5


def remove_tree(top: str) -> None:
    """Remove a file or a folder, if it is there. A command may have nested folders deeper than a path can reach."""
    try:
        status = os.lstat(top)
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stat.S_ISDIR(status.st_mode):
        os.unlink(top)
        return
    os.chmod(top, 0o700)
    folders = [top]
    for folder in folders:
        for item in list(os.scandir(folder)):
            if not item.is_dir(follow_symlinks=False):
                os.unlink(path := item.path)
                continue
            if os.path.ismount(path := item.path):
                raise OSError(f"{path} is a mount point")
            with suppress(PermissionError):
                os.chmod(path, 0o700)
            if len(os.fsencode(path)) - len(top) > _DEEPEST:
                os.rename(item.path, path := os.path.join(top, new_id()))
            folders.append(path)
    for folder in reversed(folders):
        os.rmdir(folder)


def copy_tree(source: str, target: str) -> None:
    """Copy a file, or a folder with all that it holds. A pipe is made anew, and a socket is left out."""
    status = os.lstat(source)
    copy_one(source, target, status.st_mode)
    if stat.S_ISDIR(status.st_mode):
        for name in os.listdir(source):
            copy_tree(os.path.join(source, name), os.path.join(target, name))
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.chmod(target, stat.S_IMODE(status.st_mode))


def copy_one(source: str, target: str, mode: int) -> None:
    """Copy what has this `st_mode`. A folder's copy is empty, and open to its owner."""
    if stat.S_ISREG(mode):
        copy_file(source, target)
    elif stat.S_ISDIR(mode):
        os.mkdir(target, 0o700)
        with suppress(PermissionError):
            take_attributes(source, target)
        os.chmod(target, stat.S_IMODE(mode) | 0o700)
    elif stat.S_ISLNK(mode):
        status = os.lstat(source)
        os.symlink(os.readlink(source), target)
        with suppress(OSError):
            os.lchown(target, status.st_uid, status.st_gid)
    elif stat.S_ISFIFO(mode):
        os.mkfifo(target, stat.S_IMODE(mode))


def copy_file(source: str, target: str, *, only_clone: bool = False, mtime: int | None = None) -> bool:
    """Copy a regular file, with the time `mtime` if that is set. False if it was only to be cloned, and cannot be."""
    if not _IS_LINUX and (clonefile := c_function("clonefile")):  # noqa: SIM102
        if clonefile(os.fsencode(source), os.fsencode(target), _CLONE_NOFOLLOW) == 0:
            if mtime is not None:
                os.utime(target, ns=(mtime, mtime))
            return True
    old = os.open(source, _READING)
    try:
        if not stat.S_ISREG((status := os.fstat(old)).st_mode):
            raise OSError(errno.EINVAL, "it is no longer a regular file", source)
        new = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        copied = False
        try:
            if not _cloned(old, new):
                if only_clone:
                    return False
                _copy_data(old, new, status)
            copy_attributes(old, new)
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns if mtime is None else mtime))
            copied = True
        finally:
            os.close(new)
            if not copied:
                os.unlink(target)
    finally:
        os.close(old)
    return True


def take_attributes(source: str, target: str) -> None:
    """`copy_attributes`, for two paths."""
    old = os.open(source, _READING)
    try:
        new = os.open(target, _READING)
        try:
            copy_attributes(old, new)
        finally:
            os.close(new)
    finally:
        os.close(old)


def copy_attributes(source: int, target: int) -> None:
    """Give one open file the mode of another and, as far as that is allowed, its owner and extended attributes."""
    status, own = os.fstat(source), os.fstat(target)
    if (status.st_uid, status.st_gid) != (own.st_uid, own.st_gid):
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.fchown(target, *owner)
    if _IS_LINUX:
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
    elif fcopyfile := c_function("fcopyfile"):
        fcopyfile(source, target, None, _COPYFILE_ACL_AND_XATTR)
    os.fchmod(target, stat.S_IMODE(status.st_mode))


def sync(path: str, *, fully: bool = False) -> None:
    """Make a file's content, or a folder's list of names, outlast a power cut. Not every file system can.

    On macOS that reaches only the drive's cache. `fully` flushes that too, with all that was synced before.
    """
    with suppress(OSError):
        descriptor = os.open(path, _READING)
        try:
            os.fsync(descriptor)
            if fully and (flush := getattr(fcntl, "F_FULLFSYNC", None)):
                fcntl.fcntl(descriptor, flush)
        finally:
            os.close(descriptor)


def sync_all(paths: Iterable[str]) -> None:
    few = list(islice(paths, _SYNCED_APART + 1))
    if len(few) > _SYNCED_APART:
        os.sync()
        return
    for path in few:
        sync(path)


@cache
def c_function(name: str) -> Any:
    """A function of the C library that Python does not wrap, or None if this system lacks it."""
    import ctypes

    return getattr(ctypes.CDLL(None), name, None)


def _cloned(source: int, target: int) -> bool:
    try:
        return _IS_LINUX and fcntl.ioctl(target, _FICLONE, source) == 0
    except OSError:
        return False


def _copy_data(source: int, target: int, status: os.stat_result) -> None:
    size, at = status.st_size, 0
    sparse = status.st_blocks * 512 < size
    while at < size:
        end = size
        if sparse:
            try:
                at = os.lseek(source, at, os.SEEK_DATA)
                end = min(os.lseek(source, at, os.SEEK_HOLE), size)
            except OSError as error:
                if error.errno == errno.ENXIO:  # The rest is a hole.
                    break
        while at < end:
            if not (data := os.pread(source, min(_CHUNK, end - at), at)):
                return
            at += os.pwrite(target, data, at)
    if sparse:
        os.ftruncate(target, size)
