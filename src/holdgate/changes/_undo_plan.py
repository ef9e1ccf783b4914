"""Works out what it takes to undo several calls' changes as one. Making a plan changes nothing.

Each path is followed back from what is there now, through the calls, to how the first one found it. Where that trail
breaks, someone else has changed the path. A source file is then a conflict, which refuses the whole undo. An ignored
file is left, since builds and tests rewrite those all the time.
"""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from holdgate.changes._copies import LARGE
from holdgate.changes._diff import hunks_of, patch_of, worth_showing
from holdgate.changes._file_state import being_written, is_text, present, status_of
from holdgate.changes._git import GitFailed, git, ignored, is_index, is_partial, missing_object
from holdgate.changes._git_index import staged
from holdgate.changes._git_refs import needed_by_fetched, objects_of, read_refs, ref_files
from holdgate.changes._git_state import OBJECT, REMOTES, git_folder_in, is_hint, ref_state, role_of
from holdgate.changes._hidden import NOTHING_HIDDEN, Hidden
from holdgate.changes._model import (
    BY_PRODUCTS,
    CHANGED,
    FILE,
    FOLDER,
    OPEN_FOR_WRITING,
    SIDE_FILES,
    Changes,
    PathChange,
    State,
    in_order,
    is_by_product,
    is_folder,
    same,
)
from holdgate.changes._net import Step, steps_by_path
from holdgate.changes._store import StoredChanges, first_times
from holdgate.changes._store_folder import plain_errors
from holdgate.changes._work_trees import work_tree_obstacles
from holdgate.core._paths import folded, outermost, upwards, within

_STRANGERS = "it holds files that are not the call's"
_LEFT_BY_CHOICE = "you chose to leave it"
_SUBMODULE = (0o160000).to_bytes(4)


class UndoPlan(Changes):
    """What an undo would do. Its `entries` and `refs` lead from what is there now to what is to be restored.

    `left` has the paths that stay as they are, and `conflicts` those that refuse the undo, each with the reason.
    """

    def __init__(
        self,
        several: Sequence[StoredChanges],
        *,
        only: Collection[str] = (),
        leave: Collection[str] = (),
        force: bool = False,
    ) -> None:
        """
        Args:
            several: The changes to undo. The earliest comes first.
            only: Just these files and folders. With `force`, even what would otherwise be left of them.
            leave: Files and folders that stay as they are, while the calls count as undone.
            force: Displace what has changed since.
        """
        self.several, self.only, self.leave, self._force = several, only, leave, force
        self._staying = {path + ending for path in leave for ending in SIDE_FILES}
        self.conflicts: dict[str, str] = {}
        self.refs: list[PathChange] = []
        self.git_folders = {folder for each in several for folder in each.git_folders}
        self._wanted: dict[str, PathChange] = {}
        self._obstacles: dict[str, str] = {}
        self._real_folders = {"/": True}
        self._all = steps_by_path(several, lambda each: each.undoable(again=bool(only), spared=bool(only) and force))
        self.steps = {path: steps for path, steps in self._all.items() if self.is_chosen(path)}
        # What one call has left to someone else may be another call's own.
        own = {*self.steps, *(entry.path for each in several for entry in each.undoable_refs(again=bool(only)))}
        self.left = {p: why for each in several for p, why in each.left.items() if self.is_chosen(p) and p not in own}
        self.left |= dict.fromkeys(leave, _LEFT_BY_CHOICE)
        spellings = Counter(map(folded, self._all))
        self._respelt = {path for path in self._all if spellings[folded(path)] > 1}
        with plain_errors("look at the files"):
            changed = self.git_folders & self.steps.keys()
            going = {each for each in changed if not is_folder(self.steps[each][0].entry.before)}
            self._follow_files(going)
            self._follow_refs(going)
            self._follow_index()
            self._check_git()
            self._fit_folders()
        super().__init__(in_order(self._wanted.values()))
        for path in self._wanted:
            self.left.pop(path, None)
            if self._is_to_stay(path):
                self.conflicts[path] = "cannot be left while the rest is taken back"

    @property
    def restored(self) -> list[str]:
        return [entry.path for entry in self._shown if entry.after]

    @property
    def removed(self) -> list[str]:
        return [entry.path for entry in self._shown if not entry.after]

    @cached_property
    def uncertain(self) -> list[str]:
        """The paths that the undo moves, and that a person may have changed. A folder stands for all that it holds."""
        doubtful = {path for each in self.several if each.uncertain for path in each.paths}
        doubtful |= self._hand_made({path for each in self.several for path in each.unexplained})
        moving = {entry.path for entry in self._shown if not entry.stays_folder}
        return outermost(self._with_git_as_one(doubtful) & self._with_git_as_one(moving))

    def found_changed(self, command: StoredChanges) -> Iterator[str]:
        """The files that go back only to how an edit found them during a command, and that had changed by then."""
        for entry in command.spared:
            if (steps := self.steps.get(entry.path)) and (window := steps[0].changes.window):
                is_during = command.window[0] < window[0] < command.window[1]
                if is_during and not same(entry.before, steps[0].entry.before):
                    yield entry.path

    def with_force(self, force: bool) -> "UndoPlan":
        return UndoPlan(self.several, only=self.only, leave=self.leave, force=force)

    @cached_property
    def on_remotes(self) -> list[str]:
        """The remote branches that are at a commit which the undo takes off a branch."""
        moved = [entry for entry in self.refs if "/refs/heads/" in entry.path]
        tips = {entry.before.target for entry in moved if entry.before and entry.after}
        folders = {git_folder_in(self.git_folders, entry.path) for entry in moved}
        refs = (ref for folder in folders for ref in read_refs(ref_files(folder)).items())
        return sorted(name.removeprefix(REMOTES) for name, id in refs if name.startswith(REMOTES) and id in tips)

    def later_commits(self) -> dict[str, list[str]]:
        """For each git folder, the commits that were made after the calls and that force takes off a branch."""
        found: dict[str, list[str]] = {}
        for entry in self._overtaken_refs:
            ends = (ref.after for each in self.several for ref in each.refs if ref.path == entry.path)
            known = [f"^{id}" for state in (entry.after, *ends) if state for id in objects_of(state.target)]
            folder, tips = git_folder_in(self.git_folders, entry.path), objects_of((entry.before or State("")).target)
            with suppress(GitFailed):
                if tips and (lines := git(folder, ["rev-list", "--oneline", *tips, *known, "--"])):
                    found.setdefault(folder, []).extend(lines.decode(errors="replace").splitlines())
        return found

    def patch(self, cwd: str, hidden: Hidden = NOTHING_HIDDEN) -> str:
        def sides(position: int) -> tuple[str, str]:
            return (path := self.entries[position].path), self.source(path)

        return patch_of(self.entries, hunks_of(self.entries, worth_showing(self.entries), sides), cwd, hidden=hidden)

    def is_chosen(self, path: str) -> bool:
        is_named = not self.only or any(within(path, each) for each in self.only)
        return is_named and not self._is_to_stay(path)

    def source(self, path: str) -> str:
        """Where the store has what is to be restored at a path, or `""`."""
        return self._all[path][0].old_side if path in self._all else ""

    @cached_property
    def ignored(self) -> set[str]:
        """Those of the calls' paths that git ignores."""
        return ignored([path for path in self.steps if not git_folder_in(self.git_folders, path)])

    @property
    def _shown(self) -> list[PathChange]:
        files = [entry for entry in self.entries if not is_by_product(entry.path)]
        return files + [entry for entry in self.refs if entry.path not in self._wanted]

    @cached_property
    def _first_times(self) -> dict[str, int]:
        return first_times()

    def _is_to_stay(self, path: str) -> bool:
        return bool(self._staying) and not self._staying.isdisjoint(upwards(path))

    def _with_git_as_one(self, paths: set[str]) -> set[str]:
        """The paths, with each git folder in the place of all that lies in it."""
        return {git_folder_in(self.git_folders, path) or path for path in paths}

    def _hand_made(self, paths: set[str]) -> set[str]:
        """The paths without build output. Of what git ignores, people edit only the text files among their sources."""
        if not paths:  # Asking what is ignored starts git.
            return paths
        output = paths & self.ignored
        in_output = ignored({os.path.dirname(path) for path in output})
        edited = (path for path in output if os.path.dirname(path) not in in_output and path in self._wanted)
        return (paths - output) | {p for p in edited if self._wanted[p].word == CHANGED and is_text(self.source(p))}

    def _follow_files(self, going: Collection[str]) -> None:
        for path, steps in self.steps.items():
            if (role := self._role(path)) and git_folder_in(self.git_folders, path) in going:
                continue
            try:
                if role == OBJECT:
                    if steps[0].entry.before and not os.path.lexists(path):
                        self._want(PathChange(path, None, steps[0].entry.before))
                elif change := self._followed(path, [step.entry for step in steps], self._present(path, steps)):
                    self._want(change)
            except PermissionError:
                if not all(step.entry.incidental for step in steps):
                    raise
        for path in being_written([path for path, e in self._wanted.items() if e.before and e.before.kind == FILE]):
            self._stay(path, OPEN_FOR_WRITING)
        for path in [path for path, entry in self._wanted.items() if entry.before and entry.before.kind == FILE]:
            self._mind_journal(path)
        for path, why in self._obstacles.items():
            self._refuse(path, why)
        for folder in self._wanted.keys() & going:
            for path in _below(folder):
                if not (path in self._all or self._role(path) or os.path.isdir(path)):
                    self._refuse(path, "has been added since")
            self._sweep(folder)

    def _role(self, path: str) -> str:
        folder = git_folder_in(self.git_folders, path)
        return role_of(path[len(folder) + 1 :]) if folder else ""

    def _mind_journal(self, path: str) -> None:
        """A SQLite database goes back only together with its write-ahead log, or else both would be garbled."""
        if not ((status := status_of(log := f"{path}-wal")) and status.st_size):
            return
        if log in self._wanted and self._obstacles.keys().isdisjoint((path, log)):
            return
        if self._force:
            self._wanted.setdefault(log, PathChange(log, present(log, None), None))
        self._obstacles |= {each: "has changed since" for each in (path, log) if each in self._wanted}

    def _follow_refs(self, going: Collection[str]) -> None:
        trails: dict[str, dict[str, list[PathChange]]] = {folder: {} for folder in going}
        for path, steps in steps_by_path(
            self.several, lambda each: enumerate(each.undoable_refs(again=bool(self.only)))
        ).items():
            if self.is_chosen(path):
                trails.setdefault(git_folder_in(self.git_folders, path), {})[path] = [step.entry for step in steps]
        self._obstacles = {}
        for folder, by_path in trails.items():
            now = {f"{folder}/{name}": value for name, value in read_refs(ref_files(folder)).items()}
            if not now and f"{folder}/HEAD" not in self._wanted:
                if folder not in going:
                    self._refuse(folder, "has been moved or removed since")
                continue
            for path, entries in by_path.items():
                # A repository that comes back has its refs as the call that removed it found them.
                if not now:
                    self.refs += [PathChange(path, None, entries[0].before)] if entries[0].before or entries[1:] else []
                elif change := self._followed(path, entries, ref_state(now.get(path))):
                    self.refs.append(change)
            for path in now.keys() - by_path.keys() if folder in going else ():
                if not is_hint(path[len(folder) + 1 :]):
                    self._obstacles[path] = "has been added since"
                self.refs.append(PathChange(path, ref_state(now[path]), None))
        for folder in self.git_folders.difference(going):
            self._obstacles = dict(work_tree_obstacles(folder, self.several, self.refs, self._wanted)) | self._obstacles
        for path, why in self._obstacles.items():
            self._refuse(path, why)
        self.refs = [entry for entry in self.refs if entry.path not in self.left]

    def _follow_index(self) -> None:
        """Where force takes later commits off a branch, the index goes back too, even if the calls left it alike."""
        indexes = {f"{git_folder_in(self.git_folders, entry.path)}/index" for entry in self._overtaken_refs}
        for path in (indexes & self.steps.keys()) - self._wanted.keys():
            now, target = self._present(path, self.steps[path]), self.steps[path][0].entry.before
            if not self._alike(now, target):
                self._want(PathChange(path, now, target))

    @property
    def _overtaken_refs(self) -> list[PathChange]:
        """The branches and HEADs that someone has moved since, and that go back by force."""
        moved = (entry for entry in self.refs if entry.path in self._obstacles and entry.before and self._force)
        return [entry for entry in moved if "/refs/heads/" in entry.path or entry.path.endswith("/HEAD")]

    def _followed(self, path: str, entries: Sequence[PathChange], now: State | None) -> PathChange | None:
        """The change that takes a path back, if it needs one. A break in the trail is noted as an obstacle."""
        target = entries[0].before
        if self._alike(now, target):
            return None
        state, broken = entries[-1].after if self._alike(target, entries[-1].after) else now, ""
        for entry in reversed(entries):
            # Two calls that ran at once have both seen a change, or the user has taken one back already.
            if not (broken or self._alike(state, entry.after) or self._alike(state, entry.before)):
                broken = "been removed" if state is None else "been added" if entry.after is None else "changed"
            state = entry.before
        if not broken and self._alike(target, entries[-1].after):  # Together, the calls did nothing to it.
            return None
        if broken:
            self._obstacles[path] = f"has {broken} since"
        if target and target.mode is None and target.kind == FILE:
            # An edit keeps whatever mode its file has.
            later = (each for each in (*(entry.before for entry in entries), now) if each and each.kind == FILE)
            target = target._replace(mode=next((each.mode for each in later if each.mode is not None), 0o644))
        return PathChange(path, now, target, all(entry.incidental for entry in entries))

    def _want(self, change: PathChange) -> None:
        if change.after is None or is_folder(change.after) or self._is_held(change.path, change.after):
            self._wanted[change.path] = change
        elif change.incidental:  # It was passed over when the rest was kept.
            self._obstacles.pop(change.path, None)
        else:
            self._obstacles.pop(change.path, None)
            self.left[change.path] = "the store no longer has it as it was"
            if not self._force:
                self.conflicts[change.path] = "is no longer in the store as it was"

    def _is_held(self, path: str, state: State) -> bool:
        """A large file's old side may be a hard link to a file that has been written since."""
        if (status := status_of(self.source(path))) is None:
            return False
        if state.size <= LARGE or not state.mtime or git_folder_in(self.git_folders, path):
            return True
        return self._alike(State(FILE, None, status.st_size, status.st_mtime_ns), state._replace(digest=""), exact=True)

    def _refuse(self, path: str, why: str) -> None:
        """Deal with a path that someone else has changed."""
        change, folder = self._wanted.get(path), git_folder_in(self.git_folders, path)
        if self._force or path in self.left:
            return
        if is_by_product(path) or (folder and is_hint(path[len(folder) + 1 :])):
            self._wanted.pop(path, None)
            self.refs = [entry for entry in self.refs if entry.path != path]
        elif change and (change.incidental or (path in self.ignored)):
            self._stay(path, f"it {why}")
        else:
            self.conflicts[path] = why

    def _stay(self, path: str, why: str) -> None:
        del self._wanted[path]
        if not is_by_product(path):
            self.left[path] = why

    def _check_git(self) -> None:
        """Refuse to get in git's way, or to bring back a branch or an index whose objects it has since pruned."""
        for folder in self.git_folders:
            if f"{folder}/HEAD" in self._wanted or not os.path.isdir(folder):
                continue
            own = [entry for entry in self.refs if git_folder_in(self.git_folders, entry.path) == folder]
            ids = {id: entry.path for entry in own if entry.after for id in objects_of(entry.after.target)}
            if (index := self._wanted.get(f"{folder}/index")) and index.after and is_index(index.path):
                ids |= self._staged_objects(folder, index)
            if (own or index) and os.path.exists(lock := f"{folder}/index.lock") and lock not in self._wanted:
                self.conflicts[lock] = "shows that git is at work; remove it if git is not"
            # If the calls themselves pruned objects, those come back with the rest.
            has_pruned = any("/objects/" in path and entry.after for path, entry in self._wanted.items())
            with suppress(GitFailed):
                if not has_pruned and (missing := missing_object(folder, ids)):
                    self.conflicts[ids[missing]] = f"needs {missing[:12]}, which git has since pruned"
            self._mind_fetched(folder, has_pruned=has_pruned)

    def _mind_fetched(self, folder: str, *, has_pruned: bool) -> None:
        """Fetched objects stay, so git must go on knowing where they are incomplete."""
        going = {name: path for name in ("shallow", "config") if (path := f"{folder}/{name}") in self._wanted}
        whole = set()
        if going and has_pruned:  # Git cannot see yet that the branches get their history back.
            refs = {f"{folder}/{name}": ref_state(id) for name, id in read_refs(ref_files(folder)).items()}
            refs |= {entry.path: entry.after for entry in self.refs}
            whole = {state.target for path, state in refs.items() if state and "/refs/heads/" in path}
        for name in needed_by_fetched(folder, {name: self.source(path) for name, path in going.items()}, whole):
            self._stay(going[name], "what was fetched stays, and git cannot read that without it")
            self.conflicts.pop(going[name], None)

    def _staged_objects(self, folder: str, index: PathChange) -> dict[str, str]:
        """The objects that the index to be restored needs, and the present one does not."""
        if any(path.startswith(f"{folder}/sharedindex.") for path in self._wanted):
            return {}
        sides = []
        for path in (self.source(index.path), index.path if index.before else os.devnull):
            with open(path, "rb") as file:
                sides.append(staged(file.read(), [folder]))
        if sides[0] is None and sides[1] is not None:
            self.conflicts[index.path] = "needs a shared index that git has since removed"
        old, new = ({entry.id.hex() for entry in side or () if entry.mode != _SUBMODULE} for side in sides)
        return {} if is_partial(folder) else dict.fromkeys(old - new, index.path)

    def _fit_folders(self) -> None:
        """See that all that arrives has a folder to go to, and that no folder leaves with someone else's files."""
        for path in sorted(
            (p for p, e in self._wanted.items() if is_folder(e.before) and not e.stays_folder), reverse=True
        ):
            if self._wanted[path].incidental and not os.access(path, os.R_OK | os.X_OK):
                self._stay(path, "it may not be read")
                continue
            inner = (f"{path}/{name}" for name in sorted(os.listdir(path)) if name not in BY_PRODUCTS)
            if strangers := [each for each in inner if each not in self._wanted or self._wanted[each].after]:
                if self._wanted[path].after is None:
                    self._stay(path, _STRANGERS)
                    if all(each in self.left or each in self._all for each in strangers):
                        self.left.pop(path, None)
                elif self._force:
                    self._sweep(path)
                else:
                    self.conflicts[strangers[0]] = "has been added since"
        for path in sorted(path for path, entry in self._wanted.items() if entry.after and not entry.before):
            if not self._provide_folder(folder := os.path.dirname(path)):
                self._stay(path, "its folder has been moved or removed since")
                if not (self._force or is_by_product(path) or path in self.ignored or folder in self.left):
                    self.conflicts[folder] = "has been moved or removed since"

    def _provide_folder(self, folder: str) -> bool:
        """Whether a folder will be there. One that is missing is brought back if a call removed it, or by force."""
        if folder in self._wanted:
            return is_folder(self._wanted[folder].after)
        if self._is_real_folder(folder):
            return True
        old = self._all[folder][0].entry.before if folder in self._all else None
        is_gits = bool(git_folder_in(self.git_folders, folder))  # Git removes its folders as they empty.
        if not (is_folder(old) or self._force or is_gits) or self._present(folder, ()):
            return False
        if provided := self._provide_folder(os.path.dirname(folder)):
            self._wanted[folder] = PathChange(folder, None, old if is_folder(old) else State(FOLDER, 0o755))
        return provided

    def _sweep(self, folder: str) -> None:
        """Displace all that a folder holds."""
        for path in _below(folder):
            if path not in self._wanted or self._wanted[path].after:
                self._wanted[path] = PathChange(path, present(path, None), None)

    def _present(self, path: str, steps: Sequence[Step]) -> State | None:
        """What is at exactly this path: not below a link, nor under another spelling that the file system accepts."""
        if not (self._is_real_folder(os.path.dirname(path)) and self._is_spelt_so(path)):
            return None
        states = [state for step in steps for state in step.entry[1:3] if isinstance(state, State)]
        now = present(path, max(states, key=lambda state: (bool(state.attributes), bool(state.digest)), default=None))
        if now and is_index(path):  # Format 0002 knew some kinds of index by another digest.
            return next((state for state in states if state[:4] == now[:4]), now)
        return now

    def _is_real_folder(self, folder: str) -> bool:
        if folder not in self._real_folders:
            status = status_of(folder) if self._is_real_folder(os.path.dirname(folder)) else None
            self._real_folders[folder] = bool(status and stat.S_ISDIR(status.st_mode) and self._is_spelt_so(folder))
        return self._real_folders[folder]

    def _is_spelt_so(self, path: str) -> bool:
        return path not in self._respelt or os.path.basename(path) in os.listdir(os.path.dirname(path))

    def _alike(self, one: State | None, other: State | None, *, exact: bool = False) -> bool:
        if same(one, other):
            return True
        if not (one and other and one.kind == other.kind == FILE) or (one.digest and other.digest):
            return False
        if one.size != other.size or (one.mode != other.mode and None not in (one.mode, other.mode)):
            return False
        # An edit is known by its digest alone, and a file among thousands by its time, which an undo renews.
        times = [self._first_times.get(f"{state.size}:{state.mtime}", state.mtime) for state in (one, other)]
        return times[0] == times[1] or (0 in times and not exact)


def _below(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from (f"{parent}/{name}" for name in (*folders, *files))
