"""Copies a folder into the upper layer, since an overlay in a user namespace cannot rename one that existed before."""

import errno
import os
import stat


def copy_up(folder: bytes) -> bool:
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
                copy_up(entry)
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
