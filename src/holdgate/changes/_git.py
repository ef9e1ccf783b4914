"""Runs git's plumbing in a repository of our own, and reads what must be known of the user's.

Git is never run in the user's repository, so none of its settings, filters or hooks can start a program.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from holdgate.changes._model import ChangesError
from holdgate.changes._store_folder import store_folder
from holdgate.config._files import write_whole

_INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "DEVELOPER_DIR")
_ALONE = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
_INDEX_HEADER, _ENTRY_TIMES, _ENTRY_STATUS, _OBJECT_ID = 12, 24, 40, 20


class GitFailed(ChangesError):
    """Git ran, and refused."""


def repository() -> str:
    """Our repository. It has objects and nothing else."""
    folder = os.path.join(store_folder(), "git")
    if not os.path.exists(head := os.path.join(folder, "HEAD")):
        for name in ("objects", "refs"):
            os.makedirs(os.path.join(folder, name), exist_ok=True)
        write_whole(head, b"ref: refs/heads/none\n")
    return folder


@contextmanager
def git(arguments: Sequence[str], given: bytes = b"", env: Mapping[str, str] | None = None) -> Iterator[BinaryIO]:
    """Run git to its end, and give what it printed. That is in a file, since it may be a gigabyte."""
    folder = repository()
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment = {**inherited, **_ALONE, "GIT_DIR": folder, **(env or {})}
    with tempfile.TemporaryFile(dir=folder) as output:
        try:
            done = subprocess.run(
                [_program(), *arguments], input=given, stdout=output, stderr=subprocess.PIPE, env=environment
            )
        except OSError as error:
            raise ChangesError(f"git cannot be started ({error.strerror}); checkpoints need it") from None
        if done.returncode:
            raise GitFailed(f"git failed: {done.stderr[:300].decode(errors='replace').strip()}")
        output.seek(0)
        yield output


def is_index(path: str) -> bool:
    return path.endswith("/index") and "/.git/" in path


def git_folder_of_object(path: str) -> str:
    """The git folder whose objects a path is among, or `""`."""
    start = path.find("/.git/")
    end = path.find("/objects/", start) if start >= 0 else -1
    # A branch may be called objects/x, and `alternates` is a setting.
    return "" if end < 0 or "/refs/" in path[start : end + 1] or path.endswith("alternates") else path[:end]


def index_meaning(data: bytes) -> bytes:
    """What an index says is staged, without the file times that `git status` renews. In doubt, all of it."""
    version, at, parts = int.from_bytes(data[4:8]), _INDEX_HEADER, []
    if data[:4] != b"DIRC":
        return data
    with suppress(ValueError, IndexError):
        for _ in range(int.from_bytes(data[8:12])):
            flags = at + _ENTRY_STATUS + _OBJECT_ID
            name = flags + (4 if data[flags] & 0x40 else 2)
            end = data.index(0, name + 1)
            if version < 4 and min(end - name, 0xFFF) != int.from_bytes(data[flags : flags + 2]) & 0xFFF:
                return data
            parts += [data[at + _ENTRY_TIMES : at + _ENTRY_TIMES + 4], data[at + _ENTRY_STATUS : end]]
            at = end + 1 if version >= 4 else at + (end - at + 8) // 8 * 8
        # A split index has most of its entries in another file.
        return data if data[at : at + 4] == b"link" else b"".join(parts)
    return data


def _program() -> str:
    """Find git. Relative folders on the PATH are passed over, since they would let a project bring its own."""
    folders = filter(os.path.isabs, os.get_exec_path())
    if found := next((path for folder in folders if os.access(path := f"{folder}/git", os.X_OK)), None):
        return found
    raise ChangesError("git is not installed, and checkpoints need it; install git")
