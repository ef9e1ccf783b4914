"""Tells what changes to git's own files mean.

`git gc` and `git pack-refs` rewrite files and change nothing, so an undo goes by meaning. A file in a git folder is:

    an OBJECT       which comes back if it was removed, and stays if it was added, since later work may refer to it
    REF_STORAGE     for which the refs that it holds stand in
    BOOKKEEPING     such as the reflog, which stays
    a HINT          such as ORIG_HEAD, which is put back unless it has changed since
    or else         a file like any other: the index, settings, hooks, and an operation in progress

Where a call makes or removes a whole repository, or converts it, every file counts.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from holdgate.changes._git import tracked, work_tree_of
from holdgate.changes._git_refs import SYMBOLIC, TABLES, holds_refs, read_refs, ref_files
from holdgate.changes._model import FILE, REF, PathChange, State
from holdgate.config._project import pointed_at
from holdgate.core._paths import within

OBJECT, REF_STORAGE, BOOKKEEPING, HINT = "object", "ref storage", "bookkeeping", "hint"
REMOTES = "refs/remotes/"
_BOOKKEEPING = ("logs/", "FETCH_HEAD/", "gc.log/", "gc.pid/", "info/refs/", "objects/info/", "lfs/tmp/", "fsmonitor--")
_HINTS = ("ORIG_HEAD/", "AUTO_MERGE/", "COMMIT_EDITMSG/", "rr-cache/", REMOTES)
_SUBFOLDERS = frozenset(
    "annex branches fsmonitor--daemon hooks info lfs logs modules objects rebase-apply rebase-merge refs reftable "
    "rr-cache sequencer svn worktrees".split()
)
_OTHER_TREE = "it belongs to another work tree"


def role_of(name: str) -> str:
    """What a path within a git folder is, or `""` for a file like any other."""
    if name == "objects/info/alternates":
        return ""
    if name.endswith(".lock") or name.startswith("objects/pack/multi-pack-index"):
        return BOOKKEEPING
    if holds_refs(name):
        return REF_STORAGE
    if f"{name}/".startswith(_BOOKKEEPING):
        return BOOKKEEPING
    if name.startswith(("objects/", "lfs/objects/", "sharedindex.")):
        return OBJECT
    return HINT if is_hint(name) else ""


def is_hint(name: str) -> bool:
    """Whether a file or a ref is one that git renews in passing."""
    return f"{name}/".startswith(_HINTS)


def git_folder_in(folders: Iterable[str], path: str) -> str:
    """The innermost of these git folders that holds a path, or `""`."""
    return max((folder for folder in folders if _holds(folder, path)), key=len, default="")


def _holds(folder: str, path: str) -> bool:
    """Only git's own subfolders count, since people keep work trees in a bare repository."""
    if not path.startswith(f"{folder}/"):
        return False
    top, _, rest = path[len(folder) + 1 :].partition("/")
    return not rest or top in _SUBFOLDERS


class GitFolders:
    """The git folders that some changed paths lie in."""

    def __init__(self, changed: Mapping[str, tuple[bool, bool]]) -> None:
        """`changed` tells for each path whether it is there before, and after."""
        self._changed = changed
        self._nearest: dict[str, str] = {"/": ""}
        self.whole: dict[str, bool] = {}
        """For each git folder, whether all of its files count."""
        for path in changed:
            self.folder_of(path)

    def folder_of(self, path: str) -> str:
        unknown, folder = [], path
        while (folder := os.path.dirname(folder)) not in self._nearest:
            unknown.append(folder)
        nearest = self._nearest[folder]
        for folder in reversed(unknown):
            if self._is_git(folder):
                marks = (self._changed.get(f"{folder}/{name}", (True, True)) for name in ("HEAD", TABLES))
                nearest, self.whole[folder] = folder, not all(map(all, marks))
            self._nearest[folder] = nearest
        return nearest if nearest and _holds(nearest, path) else ""

    def role(self, path: str) -> str:
        folder = self.folder_of(path)
        return role_of(path[len(folder) + 1 :]) if folder and not self.whole[folder] else ""

    def changed_refs(self, entries: Sequence[PathChange], sides: Callable[[int], tuple[str, str]]) -> list[PathChange]:
        """What the entries do to refs. Remote-tracking refs count only if they are removed."""
        views: dict[str, list[dict[str, str]]] = {}
        for position, entry in enumerate(entries):
            if (folder := self.folder_of(entry.path)) and holds_refs(name := entry.path[len(folder) + 1 :]):
                if folder not in views:
                    views[folder] = [now := ref_files(folder), dict(now)]
                for files, state, place in zip(views[folder], entry[1:3], sides(position), strict=True):
                    files[name] = place if isinstance(state, State) and state.kind == FILE else ""
        changed = []
        for folder, (old, new) in ((folder, map(read_refs, both)) for folder, both in views.items()):
            for name in sorted({*old, *new}):
                if old.get(name) != new.get(name) and not (name.startswith(REMOTES) and name in new):
                    changed.append(PathChange(f"{folder}/{name}", ref_state(old.get(name)), ref_state(new.get(name))))
        return changed

    def foreign(self, covered: Sequence[str]) -> Callable[[str], str]:
        """Tells why a path is not a call's, if it is the state of a work tree that is not covered."""
        others = {folder for folder in self.whole if not _is_covered(folder, covered)}

        def reason(path: str) -> str:
            if (folder := path if path in self.whole else self.folder_of(path)) not in others:
                return ""
            name = path[len(folder) + 1 :]
            is_shared = not os.path.exists(f"{folder}/commondir") and not (name.isupper() or name.startswith(_OWN))
            return "" if is_shared else _OTHER_TREE

        return reason

    def of_other_work_trees(self, refs: Sequence[PathChange], covered: Sequence[str]) -> dict[str, str]:
        """Those of the refs that are the HEAD of a work tree that is not covered, or the branch that it is on."""
        theirs = set()
        for shared in {self.folder_of(entry.path) for entry in refs}:
            for head, branch in checked_out(shared).items():
                if not _is_covered(os.path.dirname(head), covered):
                    theirs |= {head, branch}
        return {entry.path: _OTHER_TREE for entry in refs if entry.path in theirs}

    def _is_git(self, folder: str) -> bool:
        has = partial(self._has, folder)
        is_complete = has("HEAD") and ((has("objects") and has("refs")) or has("commondir"))
        return is_complete and not _is_sample(folder)

    def _has(self, folder: str, name: str) -> bool:
        return f"{folder}/{name}" in self._changed or os.path.lexists(f"{folder}/{name}")


_OWN = ("index", "rebase-", "sequencer")
"""With the names in capitals, what a repository's first work tree keeps among the files that all of them share."""


def checked_out(folder: str) -> dict[str, str]:
    """For the HEAD of each of a repository's work trees, the path of the branch that it is on."""
    folder = shared_folder(folder)
    linked = f"{folder}/worktrees"
    owns = [folder, *(f"{linked}/{name}" for name in (os.listdir(linked) if os.path.isdir(linked) else ()))]
    heads = {f"{own}/HEAD": read_refs(ref_files(own)).get("HEAD", "") for own in owns}
    return {path: f"{folder}/{value.removeprefix(SYMBOLIC)}" for path, value in heads.items()}


def commits_of(folder: str, changed: Sequence[PathChange] = ()) -> dict[str, str]:
    """The commit of each of a repository's refs and HEADs, by their paths, once these refs have changed."""
    shared, new = shared_folder(folder), {entry.path: entry.after.target if entry.after else "" for entry in changed}
    commits = {f"{shared}/{name}": value for name, value in read_refs(ref_files(shared)).items()} | new
    for head, branch in checked_out(shared).items():
        name = new[head].removeprefix(SYMBOLIC) if head in new else branch[len(shared) + 1 :]
        commits[head] = commits.get(f"{shared}/{name}", "") if name.startswith("refs/") else name
    return commits


def shared_folder(folder: str) -> str:
    """The git folder that has the branches of this one, which may be a linked work tree's."""
    return pointed_at(f"{folder}/commondir") or folder


def ref_state(value: str | None) -> State | None:
    return None if value is None else State(REF, target=value)


def _is_sample(folder: str) -> bool:
    """Whether a repository's files are a project's own, as those of a test's fixture are."""
    if "/.git/" in f"{folder}/" or "/.bare/" in f"{folder}/" or not (tree := work_tree_of(folder)):
        return False
    return ".git/" not in f"{folder}/" or bool(tracked(tree, [f":(literal){folder}/HEAD"]))


def _is_covered(folder: str, covered: Sequence[str]) -> bool:
    """Whether the work tree of a git folder lies in one of the covered folders, or is unknown."""
    pointer = pointed_at(f"{folder}/gitdir") or (folder if folder.endswith("/.git") else "")
    return not pointer or any(within(os.path.dirname(pointer), top) for top in covered)
