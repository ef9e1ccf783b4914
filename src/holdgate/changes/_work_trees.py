"""Finds where an undo would leave a work tree's files and index at odds with its HEAD.

The next commit there would then revert someone's work. The refs that the calls changed cannot show this, since it
comes from a branch or a HEAD that they did not change, and that someone has moved since.
"""

from collections.abc import Collection, Iterator, Sequence

from holdgate.changes._git_refs import SYMBOLIC, read_refs, ref_files, reflog
from holdgate.changes._git_state import checked_out, shared_folder
from holdgate.changes._model import PathChange
from holdgate.changes._store import StoredChanges
from holdgate.changes._store_folder import call_folder, stage_of
from holdgate.core._text import visible


def work_tree_obstacles(
    folder: str, several: Sequence[StoredChanges], refs: Sequence[PathChange], files: Collection[str]
) -> Iterator[tuple[str, str]]:
    """The paths that are in the way in one repository, each with the reason. The undo moves `refs` and `files`."""
    shared, moving = shared_folder(folder), {entry.path: entry for entry in refs}
    first = {entry.path: each for each in reversed(several) for entry in each.refs}
    heads = checked_out(shared)
    # Each branch that moves or that a HEAD goes back to, with the first call that had to do with it.
    at_stake = {path: first[path] for path, entry in moving.items() if entry.before and path in first}
    for head in heads.keys() & moving.keys() & first.keys():
        if (goal := moving[head].after) and (name := goal.target.partition(SYMBOLIC)[2]):
            at_stake.setdefault(branch := f"{shared}/{name}", first[head])
            if branch not in first and (fate := _fate_of(name, head.removesuffix("/HEAD"), first[head])):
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
        if staging and _has_moved(folder, heads.get(f"{folder}/HEAD", "").removeprefix(f"{shared}/"), staging):
            yield index, "has been committed since"


def _fate_of(branch: str, folder: str, call: StoredChanges) -> str:
    """Whether a branch was `"moved"` or `"removed"` after the HEAD in `folder` left it, as far as the reflog tells."""
    if branch in read_refs(ref_files(shared_folder(folder))):
        return "moved" if _has_moved(folder, branch, call) else ""
    # A branch has no ref before its first commit either, which is where the oldest step starts.
    left_it = f"moving from {branch.removeprefix('refs/heads/')} to "
    return "removed" if any(left_it in step.reason for step in reflog(folder, "HEAD")[1:]) else ""


def _has_moved(folder: str, branch: str, call: StoredChanges) -> bool:
    """Whether a branch is at another commit than when a call ended. Any other name stands for a detached HEAD."""
    if not (steps := reflog(folder, branch if branch.startswith("refs/") else "HEAD")):
        return False
    second = int(stage_of(call_folder(call.id)).get("at", 0))
    then = [step for step in steps if step.at < second][-1:] + [step for step in steps if step.at == second]
    if not then:  # It was made later, either from the commit of that time or by a new one.
        return steps[0].reason.startswith("commit") or steps[0].id != steps[-1].id
    return steps[-1].id not in [step.id for step in then]


def _shown(branch: str) -> str:
    return visible(branch.removeprefix("refs/heads/"))
