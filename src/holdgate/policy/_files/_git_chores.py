"""Recognising everyday git work among protected changes: a branch's own settings, and a new worktree.

Their paths alone would make git obey something new, so it takes their text to tell.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from holdgate.policy._files._git import git_folders
from holdgate.policy._files._places import protected_name

_MOST_BYTES = 1 << 20
_BRANCH = rb'\[branch "[^"\\]*"\]'
# A remote that is given by its address would be a new one.
_BRANCH_SETTING = rb"\s*((remote|pushremote) = [\w.-]+|(merge|rebase|vscode-merge-base) = [\w./@+-]+)"


def git_chores(roots: Sequence[str], written: Collection[str], contents: Mapping[str, str]) -> Iterator[str]:
    """The harmless ones among the written paths. `contents` says where each plain file's new text lies."""
    for root in roots:
        for shared in git_folders(root)[-1:]:
            if (settings := f"{shared}/config") in contents:
                before, after = _read(settings), _read(contents[settings])
                if before and after and not re.search(rb"\\\r?\n", after) and _others(before) == _others(after):
                    yield settings
            for path in contents:
                if path.endswith("/gitdir") and path.rpartition("/")[0].rpartition("/")[0] == f"{shared}/worktrees":
                    yield from _new_worktree(root, os.path.dirname(path), written, contents)


def _others(settings: bytes) -> list[tuple[bytes, bytes]]:
    """Each line of git's settings with its section's heading, but for those that only say what a branch follows."""
    lines, heading = [], b""
    for line in settings.split(b"\n"):
        heading = line if line.lstrip().startswith(b"[") else heading
        is_a_branchs = re.fullmatch(_BRANCH, heading) and (line == heading or re.fullmatch(_BRANCH_SETTING, line))
        if line and not is_a_branchs:
            lines.append((heading, line))
    return lines


def _new_worktree(root: str, own: str, written: Collection[str], contents: Mapping[str, str]) -> Iterator[str]:
    """The files that tie a new worktree to the repository, and its copies of what the checkout at `root` has too."""

    def text(path: str) -> str:
        return os.fsdecode(_read(contents[path]) or b"") if path in contents else ""

    tree = text(f"{own}/gitdir").removesuffix("/.git\n")
    tied = text(f"{own}/commondir") == "../..\n" and text(f"{tree}/.git") == f"gitdir: {own}\n"
    if not tied or os.path.lexists(own) or os.path.lexists(tree) or protected_name(tree):
        return
    yield from (os.path.dirname(own), own, f"{own}/gitdir", f"{own}/commondir", f"{tree}/.git")
    for path in written:
        if path.startswith(f"{tree}/") and protected_name(path) and "/.git/" not in f"{path[len(tree) :]}/":
            twin = root + path[len(tree) :]
            if _read(twin) == _read(contents[path]) is not None if path in contents else os.path.isdir(twin):
                yield path


def _read(path: str) -> bytes | None:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return data if len(data := file.read(_MOST_BYTES)) < _MOST_BYTES else None
    return None
