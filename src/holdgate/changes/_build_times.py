"""Chooses the times of the files that an undo restores, so that the next build is right.

Sources get the present time, and build output keeps its old one. That is right whichever of an edit and its build is
undone. A generated file such as `config.h` is both. It counts as output, unless something that stays may have been
built from its undone version. It then gets the present time too, and so do the sources that were newer than it, since
it may have to be generated from them again.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

from holdgate.changes._file_state import is_text, opened
from holdgate.changes._git import ignored, work_tree_of
from holdgate.changes._git_state import git_folder_in
from holdgate.changes._model import FILE, PathChange
from holdgate.changes._snapshot import Coverage, TooMuch, look, no_snapshot
from holdgate.changes._undo_plan import UndoPlan

_COMPILED = (".o", ".a", ".so", ".class")
_COMPILERS_READ = (".h", ".hh", ".hpp", ".hxx", ".inc", ".def", ".c", ".cc", ".cpp", ".cxx", ".s", ".S", ".mk")
_MAKEFILES = ("GNUmakefile", "Makefile", "makefile", "build.ninja")


class BuildTimes:
    """`restored` has the new time of each restored file that gets one. `touched` has others' old and new times."""

    def __init__(self, plan: UndoPlan, named: Collection[str]) -> None:
        self._plan, self._named, self._named_by_make = plan, set(named), cache(_named_by_make)
        old = {entry.path: entry.after.mtime for entry in plan.entries if entry.after and entry.after.kind == FILE}
        sources = {entry.path for entry in plan.entries if entry.path in old and self._is_source(entry)}
        generated: dict[str, list[str]] = {}
        for path in old.keys() - sources:
            if path in plan.ignored and self._may_be_built_from(path, plan.source(path)):
                generated.setdefault(work_tree_of(folder := os.path.dirname(path)) or folder, []).append(path)
        before = {path: at for tree, paths in generated.items() for at, path in self._behind_a_build(tree, paths, old)}
        # Each group stays in its order, since one file may be built from another.
        order = sorted(before, key=before.__getitem__) + sorted(sources, key=lambda path: (old[path] or 1 << 63, path))
        new = {path: at for at, path in enumerate(order, time.time_ns() - len(order))}
        self.restored = {path: at for path, at in new.items() if path in old}
        self.touched = {path: [before[path], at] for path, at in new.items() if path not in old}

    def _is_source(self, entry: PathChange) -> bool:
        """An ignored file is a source only if it was edited, or a command named it. Nor is a compiled program one."""
        assert entry.after
        if entry.path in self._named or not entry.after.mtime:
            return True
        if entry.incidental or git_folder_in(self._plan.git_folders, entry.path) or entry.path in self._plan.ignored:
            return False
        may_be_compiled = (entry.after.mode or 0) & 0o111 or entry.path.endswith(_COMPILED)
        return not may_be_compiled or is_text(self._plan.source(entry.path))

    def _may_be_built_from(self, path: str, content: str) -> bool:
        folder, name = os.path.split(path)
        return name.endswith(_COMPILERS_READ) or (name in self._named_by_make(folder) and is_text(content))

    def _behind_a_build(self, tree: str, generated: list[str], old: dict[str, int]) -> Iterator[tuple[int, str]]:
        """If a build may have followed the change of some generated files: those, and the sources that are newer."""
        firsts = (self._plan.steps[path][0].entry.after for path in generated)
        if not (changed := min((state.mtime for state in firsts if state), default=0)):
            return
        staying = dict(self._staying(tree, since=min(old[path] for path in generated)))
        unlisted = ignored(staying)
        if any(staying[path] >= changed for path in unlisted):
            yield from ((old[path], path) for path in generated)
            for path, at in staying.items():
                is_a_source = path not in unlisted or (at < changed and self._may_be_built_from(path, path))
                if is_a_source and os.geteuid() in (0, os.lstat(path).st_uid):
                    yield at, path

    def _staying(self, tree: str, since: int) -> Iterator[tuple[str, int]]:
        moving = set(self._plan.paths)
        with suppress(TooMuch):
            files = look(Coverage([tree], (), (), (), (), False, [f"{tree}/.git"]), no_snapshot()).files()
            for path, (mode, _, _, at, *_) in files:
                if at >= since and stat.S_ISREG(mode) and path not in moving and "/.git/" not in path:
                    yield path, at


def _named_by_make(folder: str) -> set[str]:
    """The names of the files that the makefiles in and above a folder mention."""
    names = set() if folder == "/" or os.path.lexists(f"{folder}/.git") else _named_by_make(os.path.dirname(folder))
    for makefile in _MAKEFILES:
        with suppress(OSError), opened(f"{folder}/{makefile}") as file:
            names.update(re.findall(r"[\w.+-]+", os.fsdecode(file.read(1 << 20))))
    return names
