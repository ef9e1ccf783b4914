"""Finds the changes between two snapshots, and stores them with each file's old side, which it takes out of git."""

import os
import stat
from collections.abc import Sequence
from hashlib import sha256

from holdgate.changes._eviction import make_room
from holdgate.changes._file_state import StateReader, status_of
from holdgate.changes._git import git
from holdgate.changes._model import FILE, FOLDER, LINK, PathChange, State, end_of, in_order, shown_path
from holdgate.changes._snapshot import HISTORY, LARGEST, Facts, Snapshot
from holdgate.changes._store import StoredChanges
from holdgate.changes._store_folder import SIZE_VARIABLE, Workspace
from holdgate.changes._swap import slot

_UNCOVERED = (
    f"a checkpoint does not cover ignored files, files over {LARGEST >> 20} MiB, git's own folder, "
    "or anything outside the project"
)


def compare(id: str, before: Snapshot, after: Snapshot, *, whole_folders: bool) -> StoredChanges:
    suspects, missed = _suspects(before, after)
    work, entries = Workspace(id), []
    note = _UNCOVERED if whole_folders else ""
    if not suspects or make_room(sum(before.covered[path][1] for path in suspects if path in before.contents)):
        entries = _entries(work.folder, before, suspects, missed)
    else:
        missed, note = [*suspects, *missed], f"its undo data did not fit within {SIZE_VARIABLE}"
    if missed and not note:
        note = f"a checkpoint does not cover files over {LARGEST >> 20} MiB"
    cwd = min(before.covered, key=len) if missed and whole_folders and before.covered else None
    left = sorted({shown_path(path.removesuffix(HISTORY), cwd) for path in missed})
    # Builds and tests add to ignored folders all the time, and that is no loss.
    lost = any(path not in after.others for path in missed)
    changes = StoredChanges(id, entries, note=note, left=left, missed=lost, partial=True)
    changes.save()
    changes.adopt()
    return changes


def _suspects(before: Snapshot, after: Snapshot) -> tuple[list[str], list[str]]:
    """The covered paths that may have changed, and the others that are seen to have."""
    uncovered = {path: facts for path, facts in before.covered.items() if not _is_covered(before, path)} | before.others
    missed = [path for path in {*before.others, *after.others} if _was_missed(path, before, after)]
    # To remove what was only moved here from a place that is not covered would destroy it.
    moved = {facts[2:4] for path, facts in uncovered.items() if not os.path.lexists(path)}
    respelt = _respelt(before, after)
    suspects, missed, passed_over = [], [*missed, *respelt], {*after.others, *respelt}
    for path in sorted({*before.covered, *after.covered}):
        old, new = before.covered.get(path), after.covered.get(path)
        if old == new and old and before.vouches_for(path, old):
            continue
        if path in passed_over or os.path.dirname(path) in passed_over:
            passed_over.add(path)
        elif path in uncovered or (new and (new[2:4] in moved or _is_special(new))):
            if old != new:
                missed.append(path)
            passed_over.add(path)
        elif not (old and new and stat.S_ISDIR(old[0]) and old[0] == new[0]):
            suspects.append(path)
    return suspects, missed


def _respelt(before: Snapshot, after: Snapshot) -> list[str]:
    """Names whose case changed where case is ignored, as on macOS. To remove the new one would remove the old."""
    added = {path.casefold(): path for path in after.covered.keys() - before.covered.keys()}
    gone = (path for path in before.covered.keys() - after.covered.keys() if path.casefold() in added)
    return [name for path in gone if os.path.lexists(path) for name in (path, added[path.casefold()])]


def _was_missed(path: str, before: Snapshot, after: Snapshot) -> bool:
    old, new = before.others.get(path), after.others.get(path)
    # Even `git status` changes the time of git's folder.
    return old != new and not (old and new and path.endswith("/.git"))


def _is_covered(snapshot: Snapshot, path: str) -> bool:
    return path in snapshot.contents or stat.S_ISDIR(snapshot.covered[path][0])


def _is_special(facts: Facts) -> bool:
    return stat.S_IFMT(facts[0]) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


def _entries(folder: str, before: Snapshot, suspects: Sequence[str], missed: list[str]) -> list[PathChange]:
    """The suspects that really changed, with their old sides in their slots."""
    states, entries = StateReader(), []
    files = [path for path in suspects if path in before.covered and stat.S_ISREG(before.covered[path][0])]
    copies = _copies(folder, before, files)
    for path in suspects:
        old: State | None = None
        if (facts := before.covered.get(path)) is None:
            pass
        elif stat.S_ISDIR(facts[0]):
            old = State(FOLDER, stat.S_IMODE(facts[0]))
        elif stat.S_ISLNK(facts[0]):
            old = State(LINK, target=before.contents[path])
        elif path in copies:
            old = copies[path][1]
        else:
            missed.append(path)
            continue
        # Below what has become a link, a path leads to some other file.
        real = os.path.realpath(parent := os.path.dirname(path)) == parent
        new = states.state(path, status) if real and (status := status_of(path)) else None
        if old and new and old.digest and (old.digest, old.mode) == (new.digest, new.mode):
            os.unlink(copies[path][0])
        elif old != new:
            entries.append(PathChange(path, old, new))
    entries = in_order(entries)
    _fill_slots(folder, entries, {path: copy for path, (copy, _) in copies.items()})
    return entries


def _copies(folder: str, before: Snapshot, files: Sequence[str]) -> dict[str, tuple[str, State]]:
    """Each file as it was, and where that now is. Its time is the present one, so that `make` sees an undo."""
    copies: dict[str, tuple[str, State]] = {}
    if not files:
        return copies
    with git(["cat-file", "--batch"], "".join(f"{before.contents[path]}\n" for path in files).encode()) as output:
        for number, path in enumerate(files):
            if (header := output.readline().split())[1] != b"blob":
                continue
            data, mode = output.read(int(header[2])), stat.S_IMODE(before.covered[path][0])
            output.read(1)
            with open(copy := os.path.join(folder, f"copy-{number}"), "xb") as file:
                file.write(data)
            os.chmod(copy, mode)
            copies[path] = copy, State(FILE, mode, len(data), before.covered[path][3], sha256(data).hexdigest())
    return copies


def _fill_slots(folder: str, entries: Sequence[PathChange], copies: dict[str, str]) -> None:
    root = 0
    while root < len(entries):
        end, inner_folders = end_of(entries, root), []
        for entry in entries[root:end]:
            if entry.before is None or entry.stays_folder:
                continue
            target = slot(folder, root, "before") + entry.path[len(entries[root].path) :]
            if entry.before.kind == FOLDER:
                os.mkdir(target, 0o700)
                inner_folders += [] if entry is entries[root] else [(target, entry.before.mode or 0)]
            elif entry.before.kind == LINK:
                os.symlink(entry.before.target, target)
            else:
                os.rename(copies[entry.path], target)
        for target, mode in reversed(inner_folders):
            os.chmod(target, mode)
        root = end
