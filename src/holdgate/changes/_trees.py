"""Copies and removes whole trees, whatever their modes. No link is followed."""

import os
import shutil
import stat
from contextlib import suppress

from holdgate.core._ids import new_id

_DEEPEST = 1000
"""Bytes of path below the top of a tree."""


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
    """Copy with modes, times and, where that is allowed, owners. A pipe is made anew; a socket is left out."""
    status = os.lstat(source)
    if stat.S_ISDIR(status.st_mode):
        os.mkdir(target, 0o700)
        for name in os.listdir(source):
            copy_tree(os.path.join(source, name), os.path.join(target, name))
    elif stat.S_ISREG(status.st_mode):
        os.close(os.open(target, os.O_CREAT | os.O_EXCL, 0o600))
        shutil.copyfile(source, target)
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISFIFO(status.st_mode):
        os.mkfifo(target)
    else:
        return
    with suppress(OSError):
        os.lchown(target, status.st_uid, status.st_gid)
    shutil.copystat(source, target, follow_symlinks=False)


def sync(path: str) -> None:
    """Make a file's content, or a folder's list of names, outlast a power cut. Not every file system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
