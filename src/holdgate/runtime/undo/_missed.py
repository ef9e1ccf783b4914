"""Remembers when a project last had a call that the ledger could not record, so that no undo reaches past it unawares.

It is the time of an empty file, which can be set even on a full disk.
"""

import os
import time
from contextlib import suppress
from zlib import crc32

from holdgate.config._locations import state_folder


def note_missed(project: str) -> None:
    with suppress(OSError):
        os.close(os.open(path := _file(project), os.O_CREAT | os.O_WRONLY, 0o600))
        os.utime(path, (now := time.time(), now))


def last_missed(project: str) -> float:
    try:
        return os.stat(_file(project)).st_mtime
    except OSError:
        return 0


def _file(project: str) -> str:
    return os.path.join(state_folder(), f"missed-{crc32(os.fsencode(project)):08x}")
