"""Undoes several calls' changes as one, all or none.

An undo is itself a change to files. It is put together in the store from copies of the calls' old sides, and then kept
as a rehearsal is, so all that it displaces is stored under its own id. A redo is the undo of that.
"""

import os
import stat
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from holdgate.changes._build_times import BuildTimes
from holdgate.changes._copies import LARGE, MOST_LARGE_BYTES, disk_has
from holdgate.changes._eviction import evict_now_and_then, make_room
from holdgate.changes._file_state import status_of
from holdgate.changes._git_state import git_folder_in
from holdgate.changes._journal import Progress, Refs, Set, store_locked
from holdgate.changes._model import (
    FILE,
    FOLDER,
    LINK,
    ChangesError,
    Moved,
    PathChange,
    is_by_product,
    shown_path,
    working_folder,
)
from holdgate.changes._store import StoredChanges, first_times, load, stands
from holdgate.changes._store_folder import (
    KEPT,
    SIZE_VARIABLE,
    UNDONE,
    Workspace,
    call_folder,
    plain_errors,
    stage_of,
    write_json,
)
from holdgate.changes._swap import is_far
from holdgate.changes._trees import copy_file, copy_one, take_attributes
from holdgate.changes._undo_plan import UndoPlan

_SECOND = 1_000_000_000


def undo(
    several: Sequence[StoredChanges],
    *,
    only: Collection[str] = (),
    leave: Collection[str] = (),
    force: bool = False,
    id: str | None = None,
    progress: Progress | None = None,
) -> StoredChanges:
    """Carry out the `UndoPlan` with these options, and return the undo, stored under `id`. Raises `Moved`."""
    with plain_errors("undo the changes"), store_locked():
        if not only and not any(stands(each.id) for each in several):
            raise ChangesError("its changes are not in effect")
        plan = UndoPlan(several, only=only, leave=leave, force=force)
        for path, why in plan.conflicts.items():
            more = f", and {len(plan.conflicts) - 1:,} more paths are in the way" if len(plan.conflicts) > 1 else ""
            raise Moved(f"{shown_path(path, working_folder())} {why}{more}")
        work = Workspace(id)
        done = _as_changes(work.id, plan)
        try:
            times = _Staging(plan, done, progress).stage()
            done.save()
            if not make_room(done.size(KEPT)):
                raise ChangesError(
                    f"the undo data has no room for what this undo would displace; raise {SIZE_VARIABLE}"
                )
            done.put_in_place([*times, *_ref_steps(plan)], _stages(plan, done), progress)
        except BaseException:
            with suppress(ChangesError), store_locked():  # Taking the lock rolls back what was begun.
                done.discard()
            raise
    _drop_stale_bytecode(done.entries)
    evict_now_and_then()
    return done


def _as_changes(id: str, plan: UndoPlan) -> StoredChanges:
    undoes, moved = {}, set(plan.paths)
    for each in plan.several:
        entries = [entry for _, entry in each.undoable(again=bool(plan.only), spared=True)]
        entries += each.undoable_refs(again=bool(plan.only))
        chosen = (entry.path for entry in entries if entry.path in moved or plan.is_chosen(entry.path))
        undoes[each.id] = [path for path in chosen if path not in plan.left]
    touched = {path: pair[::-1] for each in plan.several[::-1] for path, pair in each.times.items() if not plan.only}
    return StoredChanges(
        id,
        list(plan.entries),
        refs=plan.refs,
        git_folders={folder: f"{folder}/HEAD" in plan.paths for folder in plan.git_folders},
        left=plan.left,
        times=touched,
        sources=[path for each in plan.several for path in each.sources],
        undoes=undoes,
    )


class _Staging:
    """Fills an undo's slots with what it restores."""

    def __init__(self, plan: UndoPlan, done: StoredChanges, progress: Progress | None) -> None:
        self._plan, self._done, self._progress = plan, done, progress
        self._staged: dict[tuple[int, int], str] = {}
        """For the inode of each old side, its copy. Files that were hard links to one another become so again."""

    def stage(self) -> list[Set]:
        """Fill the slots, and return the steps that set the times, modes and owners of what was not copied."""
        entries, steps, folders = list(self._done.entries), [], []
        chosen = BuildTimes(self._plan, self._done.sources)
        times, self._done.times = chosen.restored, {**self._done.times, **chosen.touched}
        renewed = {f"{os.lstat(path).st_size}:{new}": old for path, (old, new) in chosen.touched.items()}
        for position, entry in enumerate(entries):
            if self._progress:
                self._progress(position, 2 * len(entries))
            if entry.after is None or entry.stays_folder:
                steps += _owner_steps(entry)
                continue
            source, target = self._plan.source(entry.path), self._done.place(position, "after")
            if entry.after.kind == FOLDER:
                _make_folder(source, target)
                folders.append((target, entry.after.mode))
            elif entry.after.kind == LINK:
                copy_one(source, target, stat.S_IFLNK)
            elif entry.after.kind == FILE:
                is_link = self._stage_file(entry, source, target, times.get(entry.path))
                mtime = (status := os.lstat(target)).st_mtime_ns
                if stat.S_IMODE(status.st_mode) != entry.after.mode and entry.after.mode is not None:
                    steps += self._set_mode(entry.path, target, status, entry.after.mode, is_link=is_link)
                if is_link and entry.path in times:
                    steps.append(Set(entry.path, status.st_ino, "time", mtime, mtime := times[entry.path]))
                renewed[f"{status.st_size}:{mtime}"] = entry.after.mtime
                entries[position] = entry._replace(after=entry.after._replace(mtime=mtime, size=status.st_size))
            else:
                copy_one(source, target, os.lstat(source).st_mode)
        for target, mode in reversed(folders):
            # A folder that is moved gets its mode once it is in place.
            if mode is not None and os.path.dirname(target) != call_folder(self._done.id):
                os.chmod(target, mode)
        self._done.entries = entries
        if times:
            earlier = first_times()
            first = {key: earlier.get(f"{key.partition(':')[0]}:{old}", old) for key, old in renewed.items() if old}
            write_json(os.path.join(call_folder(self._done.id), "times"), first)
        return steps

    def _stage_file(self, entry: PathChange, source: str, target: str, mtime: int | None) -> bool:
        """Copy a file into its slot. Returns True if it was linked instead, being unreadable or too large."""
        assert entry.after
        is_large = entry.after.room > LARGE and (entry.after.room > MOST_LARGE_BYTES or not disk_has(entry.after.room))
        if (inode := ((status := os.lstat(source)).st_dev, status.st_ino)) in self._staged:
            os.link(self._staged[inode], target)
            return False
        try:
            if copy_file(source, target, only_clone=is_large, mtime=mtime):
                self._take_over(entry, target)
                self._staged[inode] = target
                return False
        except PermissionError:
            pass
        if is_large and is_far(call_folder(self._done.id), _nearest_folder(entry.path)):
            return not copy_file(source, target, mtime=mtime)
        os.link(source, target)
        return True

    def _take_over(self, entry: PathChange, target: str) -> None:
        """Give an edited file the owner and attributes that it had afterwards, since an edit stores only content."""
        steps = self._plan.steps.get(entry.path, ())
        if steps and (first := steps[0].entry.before) and first.mode is None:
            later = [s.old_side for s in steps if (old := s.entry.before) and old.kind == FILE and old.mode is not None]
            with suppress(OSError):
                take_attributes(later[0] if later else entry.path, target)

    def _set_mode(self, path: str, target: str, status: os.stat_result, mode: int, *, is_link: bool) -> list[Set]:
        if is_link:
            return [Set(path, status.st_ino, "mode", stat.S_IMODE(status.st_mode), mode)]
        os.chmod(target, mode)
        return []


def _owner_steps(entry: PathChange) -> list[Set]:
    if not (entry.after and entry.after.attributes):
        return []
    status, (user, group) = os.lstat(entry.path), map(int, entry.after.attributes.split(":"))
    owners = (("user", status.st_uid, user), ("group", status.st_gid, group))
    return [Set(entry.path, status.st_ino, what, old, new) for what, old, new in owners if old != new]


def _make_folder(source: str, target: str) -> None:
    if (status := status_of(source)) and stat.S_ISDIR(status.st_mode):
        copy_one(source, target, status.st_mode)
    else:
        os.mkdir(target)


def _nearest_folder(path: str) -> str:
    while not os.path.isdir(path := os.path.dirname(path)):
        pass
    return path


def _ref_steps(plan: UndoPlan) -> list[Refs]:
    steps: dict[str, Refs] = {}
    whole = {entry.path[: -len("/HEAD")]: entry.after for entry in plan.entries if entry.path.endswith("/HEAD")}
    for entry in plan.refs:
        folder = git_folder_in(plan.git_folders, entry.path)
        if whole.get(folder, True):  # A repository that goes takes its refs along.
            step, name = steps.setdefault(folder, Refs(folder, {}, {})), entry.path[len(folder) + 1 :]
            step.new[name] = entry.after and entry.after.target
            if folder not in whole:
                step.old[name] = entry.before and entry.before.target
    return list(steps.values())


def _stages(plan: UndoPlan, done: StoredChanges) -> dict[str, dict[str, Any]]:
    """The stage of each call once the undo is in effect. To undo an undo makes its calls stand again, and so on."""
    stages: dict[str, dict[str, Any]] = {}

    def turn(changes: StoredChanges, paths: set[str], *, back: bool, wholly: bool) -> None:
        if not (stage := stages.get(changes.id) or stage_of(call_folder(changes.id))):
            return
        undone = set(stage.get("undone", ()))
        undone = undone | paths if back else undone - paths
        counted = (entry for entry in changes.own if not is_by_product(entry.path))
        is_over = wholly or all(entry.path in undone or entry.has_folder for entry in counted)
        name = UNDONE if back and is_over else KEPT if paths or wholly else stage["stage"]
        stages[changes.id] = {**stage, "stage": name, "undone": sorted(undone), "at": time.time()}
        # What an undo found to be as it wanted already goes along with the rest.
        passed_over = {entry.path for entry in changes.own} - paths
        for id, theirs in changes.undoes.items():
            with suppress(ChangesError):
                turn(
                    load(id),
                    set(theirs) - passed_over if is_over else paths & set(theirs),
                    back=not back,
                    wholly=wholly,
                )

    for each in reversed(plan.several):
        turn(each, set(done.undoes[each.id]), back=True, wholly=not plan.only)
    return {call_folder(id): stage for id, stage in stages.items()}


def _drop_stale_bytecode(entries: Sequence[PathChange]) -> None:
    """Python tells a source's versions apart only by size and the whole second."""
    for path, old, new, _ in entries:
        if path.endswith(".py") and old and new and old.mtime // _SECOND == new.mtime // _SECOND:
            cache, stem = f"{os.path.dirname(path)}/__pycache__", os.path.basename(path)[:-2]
            with suppress(OSError):
                for name in () if os.path.islink(cache) else os.listdir(cache):
                    if name.startswith(stem) and name.endswith(".pyc"):
                        os.unlink(f"{cache}/{name}")
