"""Hides files and folders in the view, and tells afterwards which of them the command went for.

Reads are too many to watch one by one. So a hidden file is covered by a stand-in, whose times tell whether it was read.
A hidden folder is covered by an empty one, which is marked to expire: the kernel takes that mark off a mount as soon as
a path leads into it.
"""

import os
import stat

from holdgate.process._libc import libc
from holdgate.rehearsal._inside._mounts import OUT_OF_SIGHT, cover_file, cover_folder
from holdgate.rehearsal._inside._notes import SCRATCH

_EXPIRE = 4


class Hidden:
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
        """Call this once, since a second mark would uncover a folder."""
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
