"""Refuses an undo that would bring back a branch, a log or an index whose objects git has since pruned."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from holdgate.changes._file_state import opened
from holdgate.changes._git import git, git_folder_of_object, is_index
from holdgate.changes._model import FILE, ChangesError, Moved, PathChange, end_of, shown_path

_ID = rb"(?m)^\^?([0-9a-f]{40})\b(?: ([0-9a-f]{40})\b)?"
_STAGED = rb"(?m)^1[02]0[0-7]{3} ([0-9a-f]{40}) "


def check_objects(entries: Sequence[PathChange], slots: Mapping[int, str]) -> None:
    """`slots` has the entries that are about to be restored, by position, and where each one's old side is."""
    wanted: dict[str, dict[bytes, str]] = {}
    restored = set()
    for root, slot in slots.items():
        if "/.git/" not in (top := entries[root].path):
            continue
        for entry in entries[root : end_of(entries, root)]:
            if entry.before is None or entry.before.kind != FILE:
                continue
            restored.add(git_folder_of_object(entry.path))
            if folder := _git_folder(top):
                ids = _ids(entry.path, slot + entry.path[len(top) :], folder)
                wanted.setdefault(folder, {}).update(dict.fromkeys(ids, entry.path))
    # If the call itself pruned objects, they come back with the rest.
    for folder, paths in wanted.items():
        if paths and folder not in restored and (missing := _missing(folder, list(paths))):
            raise Moved(f"git has since pruned {missing.decode()[:12]}, which {shown_path(paths[missing])} referred to")


def _git_folder(path: str) -> str:
    while "/.git/" in path:
        if os.path.isdir(os.path.join(path := os.path.dirname(path), "objects", "pack")):
            return path
    return ""


def _ids(path: str, copy: str, folder: str) -> set[bytes]:
    name = path[len(folder) :]
    with suppress(OSError, ChangesError):
        if is_index(path):
            # A partial clone lacks the files that are not checked out.
            if any(pack.endswith(".promisor") for pack in os.listdir(f"{folder}/objects/pack")):
                return set()
            with git(["-C", "/", "ls-files", "--stage"], env={"GIT_INDEX_FILE": copy, "GIT_WORK_TREE": "/"}) as staged:
                return set(re.findall(_STAGED, staged.read()))
        if "/refs/" in name or name.endswith(("/HEAD", "/packed-refs")):
            with opened(copy) as file:
                return {id for pair in re.findall(_ID, file.read()) for id in pair if id.strip(b"0")}
    return set()


def _missing(folder: str, ids: Sequence[bytes]) -> bytes:
    objects = {"GIT_OBJECT_DIRECTORY": os.path.join(folder, "objects")}
    with suppress(ChangesError), git(["cat-file", "--batch-check"], b"\n".join(ids) + b"\n", objects) as answers:
        return next((line.split()[0] for line in answers if line.endswith(b" missing\n")), b"")
    return b""
