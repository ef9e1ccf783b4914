"""Lists changes for people. Git's state is named by what it means, and not by the files that hold it."""

from collections.abc import Collection, Sequence

from holdgate.changes._git_refs import STASH, SYMBOLIC
from holdgate.changes._git_state import git_folder_in, is_hint, role_of
from holdgate.changes._model import REMOVED, Changes, PathChange, in_order, is_by_product, shown_path
from holdgate.changes._net import steps_by_path
from holdgate.changes._store import StoredChanges
from holdgate.changes._undo_plan import UndoPlan
from holdgate.core._text import visible

Lines = list[tuple[str, str]]
"""A word and a name for each."""

_MOST_REFS = 8


def plan_listing(plan: UndoPlan, cwd: str, most: int | None = 20, *, only_git: bool = False) -> Lines:
    """What an undo or a redo does."""
    entries = [entry for entry in plan.entries if not only_git or is_gits(plan, entry.path)]
    lines = _listing(entries, plan.refs, plan.git_folders, cwd, most)
    return [(word if word in ("", REMOVED) else "restored", name) for word, name in lines]


def is_gits(plan: UndoPlan, path: str) -> bool:
    """Whether a path is a git folder, or lies in one."""
    return bool(git_folder_in(plan.git_folders, f"{path}/"))


def net_listing(net: Changes, several: Sequence[StoredChanges], cwd: str, most: int | None = 20) -> Lines:
    """What some calls did together, given their net changes. The earliest comes first."""
    steps = steps_by_path(several, lambda each: enumerate(each.refs)).values()
    joined = (each[-1].entry._replace(before=each[0].entry.before) for each in steps)
    refs = in_order([ref for ref in joined if ref.before != ref.after])
    return _listing(net.entries, refs, {folder for each in several for folder in each.git_folders}, cwd, most)


def _listing(
    entries: Sequence[PathChange], refs: Sequence[PathChange], git_folders: Collection[str], cwd: str, most: int | None
) -> Lines:
    whole = {entry.path for entry in entries if entry.path in git_folders and not entry.stays_folder}
    files, gits = [], []
    for entry, is_ref in (*((entry, True) for entry in refs), *((entry, False) for entry in entries)):
        folder = git_folder_in(git_folders, entry.path)
        name, tree = entry.path[len(folder) + 1 :], shown_path(folder.removesuffix("/.git"), cwd)
        if not folder or folder in whole or not (is_ref or name == "index" or role_of(name)):
            files += [] if is_ref or is_by_product(entry.path) else [entry]
        elif (is_ref or name == "index") and not is_hint(name):
            gits.append((entry.word, _meaning(name, entry) + ("" if tree == "." else f", in {tree}")))
    if most is not None and len(gits) > _MOST_REFS:
        gits[_MOST_REFS - 1 :] = [("", f"and {len(gits) - _MOST_REFS + 1:,} more of git's refs")]
    return [*Changes(files).listing(cwd, most), *gits]


def _meaning(name: str, entry: PathChange) -> str:
    if name in ("index", STASH):
        return "git's index" if name == "index" else "git's stash"
    what = name.replace("refs/heads/", "branch ", 1).replace("refs/tags/", "tag ", 1)
    if entry.after is None:
        return visible(f"git's {what}")
    value = entry.after.target
    where = f"on {value.removeprefix(f'{SYMBOLIC}refs/heads/')}" if value.startswith(SYMBOLIC) else f"at {value[:8]}"
    return visible(f"git's {what}, {where}")
