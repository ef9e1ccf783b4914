"""Finds where an undo would leave a work tree's files and index at odds with its HEAD.

The next commit there would then revert someone's work. The refs that the calls changed cannot show this, since it
comes from a branch or a HEAD that they did not change, and that someone has moved since.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from holdgate.changes._git_refs import SYMBOLIC
from holdgate.changes._git_state import checked_out, commits_of, shared_folder
from holdgate.changes._model import PathChange
from holdgate.changes._store import StoredChanges
from holdgate.core._text import visible


def work_tree_obstacles(
    folder: str, several: Sequence[StoredChanges], refs: Sequence[PathChange], files: Collection[str]
) -> Iterator[tuple[str, str]]:
    """The paths that are in the way in one repository, each with the reason. The undo moves `refs` and `files`."""
    shared, moving = shared_folder(folder), {entry.path: entry for entry in refs}
    first = {entry.path: each for each in reversed(several) for entry in each.refs}
    heads, commits = checked_out(shared), commits_of(shared)
    # Each branch that moves or that a HEAD goes back to, with the first call that had to do with it.
    at_stake = {path: first[path] for path, entry in moving.items() if entry.before and path in first}
    for head in heads.keys() & moving.keys() & first.keys():
        if (goal := moving[head].after) and (name := goal.target.partition(SYMBOLIC)[2]):
            at_stake.setdefault(branch := f"{shared}/{name}", first[head])
            if branch not in first and _has_moved(branch, commits, first[head]):
                fate = "moved" if branch in commits else "removed"
                yield head, f"cannot go back to {_shown(name)}, which has been {fate} since"
    for head in heads.keys() - first.keys():
        now, index = heads[head], f"{head.removesuffix('HEAD')}index"
        for branch, call in at_stake.items():
            if call.heads and now == branch != call.heads.get(head):
                yield branch, "has been checked out since"
            elif call.heads.get(head) == branch != now and index in files:
                yield head, f"has left {_shown(branch[len(shared) + 1 :])} since"
    if (index := f"{folder}/index") in files and {f"{folder}/HEAD", heads.get(f"{folder}/HEAD")}.isdisjoint(moving):
        staging = next((each for each in several if index in each.paths), None)
        if staging and _has_moved(f"{folder}/HEAD", commits, staging):
            yield index, "has been committed since"


def _has_moved(ref: str, commits: Mapping[str, str], call: StoredChanges) -> bool:
    """Whether a branch or a HEAD is at another commit than when a call ended."""
    return ref in call.commits and call.commits[ref] != commits.get(ref, "")


def _shown(branch: str) -> str:
    return visible(branch.removeprefix("refs/heads/"))
