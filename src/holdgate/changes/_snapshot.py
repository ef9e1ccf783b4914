"""Notes the state of a project's files at one moment.

Git says which files are ignored, and stores the content of the others. Their modes and times are noted here, since git
would round off the one and forget the other, and a file is stored again only if those have changed.
"""

import marshal
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from holdgate.changes._git import GitFailed, git, repository
from holdgate.changes._model import BY_PRODUCTS, ChangesError, shown_path
from holdgate.changes._store_folder import (
    DAY,
    PROTECTED_DAYS,
    SIZE_VARIABLE,
    make_folder,
    names_in,
    set_used,
    store_folder,
    used,
)
from holdgate.config._files import write_whole
from holdgate.config._locations import state_folder

LARGEST, MOST_FILES, MOST_BYTES = 16 << 20, 100_000, 1 << 30
HISTORY = "/logs/HEAD"
"""In git's folder, the file that every commit, reset and checkout adds to."""
_TICK, _COARSE_TICK, _SECOND = 20_000_000, 2_000_000_000, 1_000_000_000

Facts = tuple[int, int, int, int, int]
"""Mode, size, inode, and the times of the last change to the content and to the inode."""


class Snapshot(NamedTuple):
    at: int
    covered: dict[str, Facts]
    """Files, links and folders. Only a file's content may be missing from `contents`."""
    contents: dict[str, str]
    """A file's object, or a link's target."""
    others: dict[str, Facts]
    """What is ignored, or is git's own. Nothing within such a folder is looked at."""

    def vouches_for(self, path: str, facts: Facts) -> bool:
        """Whether a file is surely as it was. One written in the clock tick of the snapshot may not show it."""
        tick = _TICK if facts[4] % _SECOND else _COARSE_TICK
        return self.covered.get(path) == facts and facts[4] < self.at - tick


def look(
    folders: Sequence[str], files: Sequence[str], skip: Collection[str], earlier: Snapshot | None = None
) -> Snapshot:
    """The files as they are, without their content. What `earlier` covered or left out stays so."""
    snapshot = Snapshot(time.time_ns(), {}, {}, {})
    skipped = {*skip, os.path.realpath(state_folder()), store_folder()}
    for folder in folders:
        with suppress(FileNotFoundError):
            snapshot.covered[folder] = _facts(os.lstat(folder))
            _walk(snapshot, folder, skipped, earlier)
    for path in files:
        with suppress(FileNotFoundError, NotADirectoryError):
            snapshot.covered[path] = _facts(os.lstat(path))
    return snapshot


def store_contents(snapshot: Snapshot, folders: Sequence[str], fits: Callable[[int], bool]) -> None:
    """Fill in `contents`. A file that is too large or cannot be read gets none."""
    cache = os.path.join(make_folder("snapshots"), sha256(os.fsencode("\0".join(folders))).hexdigest())
    with suppress(FileNotFoundError):
        os.utime(cache)  # So that its objects are not pruned just now.
    last = Snapshot(*found[0]) if folders and (found := read_marshalled(cache)) else Snapshot(0, {}, {}, {})
    unstored = []
    for path, facts in snapshot.covered.items():
        if stat.S_ISDIR(facts[0]):
            continue
        if path in last.contents and last.vouches_for(path, facts):
            snapshot.contents[path] = last.contents[path]
        elif stat.S_ISLNK(facts[0]):
            with suppress(OSError):
                snapshot.contents[path] = os.readlink(path)
        elif stat.S_ISREG(facts[0]) and facts[1] <= LARGEST and os.access(path, os.R_OK):
            unstored.append(path)
    if (size := sum(snapshot.covered[path][1] for path in unstored)) > MOST_BYTES:
        raise _too_much(os.path.commonpath(unstored), f"{MOST_BYTES >> 30} GiB of files")
    if unstored:
        if not fits(size):
            raise ChangesError(f"the undo data has no room for a checkpoint; raise {SIZE_VARIABLE}")
        snapshot.contents.update(_store(unstored))
        set_used(used() + size)
        if folders:
            write_marshalled(cache, snapshot)


def write_marshalled(path: str, snapshot: Snapshot, *more: Any) -> None:
    write_whole(path, marshal.dumps((tuple(snapshot), *more)))


def read_marshalled(path: str) -> Any:
    with suppress(FileNotFoundError, EOFError, ValueError), open(path, "rb") as file:
        return marshal.loads(file.read())
    return None


def prune_snapshots(now: float) -> int:
    """Remove old snapshots, and the objects that no other has. Returns how many bytes remain."""
    wanted: set[str] = set()
    total = 0
    for kind, lasts in (("snapshots", PROTECTED_DAYS * DAY), ("points", DAY)):
        for name in names_in(kind):
            with suppress(FileNotFoundError):
                status = os.stat(path := os.path.join(store_folder(), kind, name))
                if now - status.st_mtime > lasts:
                    os.unlink(path)
                elif found := read_marshalled(path):
                    wanted.update(Snapshot(*found[0]).contents.values())
                    total += status.st_size
    for prefix in names_in("git/objects"):
        for name in names_in(f"git/objects/{prefix}"):
            with suppress(FileNotFoundError):
                status = os.stat(path := os.path.join(repository(), "objects", prefix, name))
                # A checkpoint that is being taken is in no file yet.
                if prefix + name not in wanted and now - status.st_mtime > DAY:
                    os.unlink(path)
                else:
                    total += status.st_blocks * 512
    return total


def _walk(snapshot: Snapshot, top: str, skipped: Collection[str], earlier: Snapshot | None) -> None:
    ignored = _ignored(top)
    if earlier is not None:
        # A call that changes .gitignore neither adds nor removes the files that it names.
        ignored = ignored.difference(earlier.covered).union(earlier.others)
    folders = [top]
    for folder in folders:
        try:
            items = list(os.scandir(folder))
        except OSError:
            snapshot.others[folder] = snapshot.covered.pop(folder)
            continue
        if folder != top and any(item.name == ".git" for item in items):
            _walk(snapshot, folder, skipped, earlier)
            continue
        for item in items:
            if (path := item.path) in skipped or item.name in BY_PRODUCTS:
                continue
            try:
                facts = _facts(item.stat(follow_symlinks=False))
            except OSError:
                continue
            if path in ignored or item.name == ".git":
                snapshot.others[path] = facts
                with suppress(OSError):
                    if item.name == ".git":
                        snapshot.others[path + HISTORY] = _facts(os.lstat(path + HISTORY))
                continue
            snapshot.covered[path] = facts
            if stat.S_ISDIR(facts[0]):
                folders.append(path)
        if len(snapshot.covered) > MOST_FILES:
            raise _too_much(top, f"{MOST_FILES:,} files")


def _ignored(top: str) -> set[str]:
    """The outermost paths that git ignores in a folder, by the rules of the repository that it is in, if any."""
    root = top
    while not os.path.lexists(f"{root}/.git") and root != "/":
        root = os.path.dirname(root)
    if root != top and root != "/":
        with suppress(GitFailed):
            found = _listed(root, top)
            # A project that the repository around it ignores as a whole has rules of its own.
            if all(path.startswith(f"{top}/") for path in found):
                return found
    return _listed(top, top)


def _listed(root: str, top: str) -> set[str]:
    arguments = [
        "-C",
        top,
        "ls-files",
        "-z",
        "--full-name",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
    ]
    own, tree = _own_git_folder(root), {"GIT_WORK_TREE": root}
    if os.path.isfile(exclude := f"{own}/info/exclude"):
        arguments.append(f"--exclude-from={exclude}")
    # The user's index is only read. It says which files are tracked although a pattern ignores them.
    for env in ({**tree, "GIT_INDEX_FILE": f"{own}/index"}, tree):
        try:
            with git(arguments, env=env) as output:
                names = os.fsdecode(output.read()).split("\0")[:-1]
            break
        except GitFailed:
            if env is tree:
                raise
    # Git also lists a folder that only happens to hold nothing but ignored files, and then those files.
    parents = {os.path.dirname(name.rstrip("/")) + "/" for name in names}
    return {os.path.join(root, name).rstrip("/") for name in names if name not in parents}


def _own_git_folder(root: str) -> str:
    with suppress(OSError):
        if os.path.isfile(pointer := f"{root}/.git"):
            with open(pointer, "rb") as file:
                return os.path.join(root, os.fsdecode(file.read(4096).removeprefix(b"gitdir:").strip()))
    return f"{root}/.git"


def _store(paths: Sequence[str]) -> Iterable[tuple[str, str]]:
    arguments = ["-c", "core.compression=1", "hash-object", "-w", "--no-filters", "--stdin-paths"]
    try:
        with git(arguments, b"".join(map(_quoted, paths))) as output:
            return zip(paths, output.read().decode().split(), strict=True)
    except GitFailed:
        remaining = [path for path in paths if os.path.isfile(path)]
        if len(remaining) == len(paths):
            raise
        return _store(remaining)


def _quoted(path: str) -> bytes:
    return b'"%s"\n' % os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def _facts(status: os.stat_result) -> Facts:
    return status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _too_much(folder: str, what: str) -> ChangesError:
    return ChangesError(
        f"{shown_path(folder)} has more than {what}, which is too much for a checkpoint; "
        "list what needs no undo in .gitignore, or work in a smaller folder"
    )
