"""Holds the content of the files that a checkpoint has seen, until it is known which of them the call changed.

    an ordinary file        a copy, which later checkpoints share for as long as the file's facts stay the same
    one of git's objects    a hard link, shared likewise
    a large file            a clone; or a spare copy, shared likewise; or a copy if the command names it; or a hard link
    in a rebuildable folder a hard link

A copy is named after its file's path and facts, so finding it takes no index, and several processes can fill the
store at once. A hard link outlasts its file's removal or replacement, but not a write in place. Except for
git's objects, it goes with its checkpoint, since programs such as gzip refuse a file that has another name. That is
also why large files get spare copies, as far as time and room allow.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256

from holdgate.changes._file_state import being_written, status_of
from holdgate.changes._model import ChangesError
from holdgate.changes._snapshot import (
    OBJECTS,
    REBUILDABLE,
    Coverage,
    Difference,
    Facts,
    Snapshot,
    TooMuch,
    differences,
    file_clock,
    look,
    no_snapshot,
    read_marshalled,
    settles_at,
    write_marshalled,
)
from holdgate.changes._store_folder import (
    BLOCK,
    DAY,
    PROTECTED_DAYS,
    SIZE_VARIABLE,
    bound,
    checkpoint_file,
    make_folder,
    names_in,
    read_json,
    room,
    set_used,
    store_folder,
    used,
    write_json,
)
from holdgate.changes._trees import copy_file, copy_one, remove_tree

LARGE = 16 << 20
MOST_BYTES, MOST_LARGE_BYTES = 8 << 30, 2 << 30
"""That one checkpoint copies: of ordinary files, and of large ones that cannot be cloned."""
PATIENCE = 4.0
"""Seconds for which a command waits while files are copied. The rest are hard-linked, and copied the next time."""

_SPARES, _BYTES_A_SECOND = "large", 200 << 20
_WORTH_DROPPING = 64 << 10
_HOUR, _TOO_MUCH_LASTS = 3600, 600
_FULL = (errno.ENOSPC, errno.EDQUOT)


class Copies:
    """The copies of the checkpoint with this id."""

    def __init__(self, id: str) -> None:
        self._shared, self._own = os.path.join(store_folder(), "copies"), f"{checkpoint_file(id)}.copies"
        self._id, self._added, self._large_bytes, self._until = id, 0, 0, 0.0

    def find(self, path: str, facts: Facts) -> tuple[str, bool]:
        """Where a file is held, or `""`, and whether that is by a copy rather than a hard link."""
        copy, link = _names(path, facts)
        for name in (copy, link):
            for place in (f"{self._shared}/{name}", self._own_place(name)):
                if os.path.lexists(place):
                    return place, name is copy
        return "", False

    def take(self, coverage: Coverage, fits: Callable[[int], bool], patience: float) -> Snapshot:
        """Look at the files, and hold all of them that can be held."""
        if not os.path.isdir(self._shared):  # Someone has freed room, so no earlier snapshot's files are held.
            remove_tree(os.path.join(store_folder(), "latest"))
            make_folder("copies")
        key = sha256(os.fsencode("\0".join(coverage.folders))).hexdigest()[:16]
        latest = os.path.join(make_folder("latest"), key) if coverage.folders else ""
        if (refused := latest and read_json(f"{latest}.refused")) and 0 <= time.time() - refused[0] < _TOO_MUCH_LASTS:
            raise ChangesError(refused[1])
        with suppress(FileNotFoundError):
            os.utime(latest)  # So that its copies are not pruned just now.
        last, unheld = (latest and read_marshalled(latest)) or (no_snapshot(), {})
        try:
            snapshot = look(coverage, last)
            changed = list(differences(last, snapshot))
            wanted = {path: new for path, _, new in changed if new}
            wanted |= {path: unheld[path] for path in unheld.keys() - {path for path, *_ in changed}}
            self._drop_superseded(changed)
            unheld = self._hold_all(wanted, snapshot, coverage, fits, patience)
        except TooMuch as error:
            if latest:  # To find that out again would slow every command.
                write_json(f"{latest}.refused", [time.time(), str(error)])
            raise
        finally:
            if self._added:
                set_used(max(used() + self._added, 0))
        if latest and (wanted or changed):
            # Those copies go with this checkpoint, so the next must not take them for held.
            own = {folder for folder, kind in snapshot.kinds.items() if kind == REBUILDABLE}
            shared = snapshot._replace(listings={f: each for f, each in snapshot.listings.items() if f not in own})
            write_marshalled(latest, shared, {p: facts for p, facts in unheld.items() if os.path.dirname(p) not in own})
        return snapshot

    def hold_one(self, path: str, facts: Facts) -> bool:
        """Copy a path for this checkpoint alone. Returns False if that fails, or it is no longer as `facts` say.

        Only a full disk is an error.
        """
        is_copied = self._copy(path, facts, self._own_place(_names(path, facts)[0]))
        return is_copied and (status := status_of(path)) is not None and status.st_ctime_ns == facts[4]

    def _hold_all(
        self,
        wanted: dict[str, Facts],
        snapshot: Snapshot,
        coverage: Coverage,
        fits: Callable[[int], bool],
        patience: float,
    ) -> dict[str, Facts]:
        """Hold the wanted files, and return those that the next checkpoint must hold anew."""
        kinds = {path: snapshot.kinds.get(path.rpartition("/")[0], "") for path in wanted}
        ordinary = {path: facts for path, facts in wanted.items() if not kinds[path] and facts[1] <= LARGE}
        for path, facts in list(ordinary.items()):
            if os.path.lexists(f"{self._shared}/{_names(path, facts)[0]}"):
                del ordinary[path], wanted[path]
        if (size := sum(_on_disk(facts[1]) for facts in ordinary.values())) > MOST_BYTES:
            raise TooMuch(os.path.commonpath(list(ordinary)), f"{MOST_BYTES >> 30} GiB of small files")
        if not fits(size):
            raise ChangesError(f"the undo data has no room for a checkpoint; raise {SIZE_VARIABLE}")
        if not disk_has(size):
            raise ChangesError(f"the disk of {store_folder()} has no room for a checkpoint; free some")
        settled = max(map(settles_at, wanted.values()), default=0)
        while 0 < (wait := (settled - file_clock()) / 1e9) <= 2:  # More than that is another machine's clock.
            time.sleep(min(wait, 0.002))
        self._until, unheld = time.monotonic() + patience, {}
        named, removed = (tuple(f"{path}/" for path in paths) for paths in (coverage.named, coverage.removed))
        singly = set(coverage.removed)
        # If time runs short, what the command names and small files, which are mostly sources, come first.
        for path in sorted(wanted, key=lambda path: (not f"{path}/".startswith(named), wanted[path][1])):
            kind = kinds[path]
            # Installers write in place only what lies at the top of their folder, such as npm's list of packages.
            at_top = kind == REBUILDABLE and os.path.dirname(os.path.dirname(path)) not in snapshot.kinds
            is_named, is_removed = f"{path}/".startswith(named), f"{path}/".startswith(removed)
            if not self._hold(
                path, wanted[path], kind, written=is_named or at_top or path in singly, removed=is_removed
            ):
                unheld[path] = wanted[path]
        return unheld

    def _hold(self, path: str, facts: Facts, kind: str, *, written: bool, removed: bool) -> bool:
        """Hold one file in the best way that works. Returns whether later checkpoints can rely on that."""
        copy, link = _names(path, facts)
        place = self._own_place if kind == REBUILDABLE else lambda name: f"{self._shared}/{name}"
        if not stat.S_ISREG(facts[0]):
            is_special = not (stat.S_ISDIR(facts[0]) or stat.S_ISLNK(facts[0]))
            return is_special or self._copy(path, facts, place(copy))
        if kind == OBJECTS and not path.endswith("/alternates") and _link(path, place(link)):
            return True
        if facts[1] > LARGE:
            own = self._own_place(copy)
            if self._hold_large(path, own, copy=written):
                return False
            if not (kind or removed) and self._has_spare(path, facts, place(copy)):
                return True
            if not _link(path, self._own_place(link)) and removed:
                self._hold_large(path, own, copy=True)
            return False
        if kind == REBUILDABLE and not written and _link(path, place(link)):
            return False
        if time.monotonic() < self._until and self._copy(path, facts, place(copy)):
            return True
        _link(path, self._own_place(link))
        return False

    def _hold_large(self, path: str, target: str, *, copy: bool) -> bool:
        os.makedirs(self._own, 0o700, exist_ok=True)
        with suppress(OSError):
            if copy_file(path, target, only_clone=True):
                return True
            size = os.lstat(path).st_blocks * 512
            if size <= LARGE or (copy and self._large_bytes + size <= MOST_LARGE_BYTES and disk_has(size)):
                self._large_bytes += size
                return copy_file(path, target)
        return False

    def _has_spare(self, path: str, facts: Facts, target: str) -> bool:
        """Copy a large file for later checkpoints too. All such copies take at most a quarter of the store."""
        if os.path.lexists(target):
            return True
        spares = (status_of(f"{self._shared}/{_SPARES}/{name}") for name in names_in(f"copies/{_SPARES}"))
        total = facts[1] + sum(status.st_size for status in spares if status)
        has_room = total <= min(MOST_LARGE_BYTES, (bound(SIZE_VARIABLE) << 20) // 4, room()) and disk_has(total)
        has_time = time.monotonic() + facts[1] / _BYTES_A_SECOND < self._until
        return has_room and has_time and not being_written([path]) and self._copy(path, facts, target)

    def _copy(self, path: str, facts: Facts, target: str) -> bool:
        draft = f"{target}.{self._id}" if stat.S_ISREG(facts[0]) else target
        if _made(draft, lambda: copy_one(path, draft, facts[0])):
            if draft != target:
                os.rename(draft, target)
            self._added += _on_disk(facts[1]) if target.startswith(self._shared) else 0
            return True
        return False

    def _own_place(self, name: str) -> str:
        return f"{self._own}/{name.replace('/', '')}"

    def _drop_superseded(self, changed: list[Difference]) -> None:
        """Remove the old copies of files that were rewritten, so that a busy log does not fill the store."""
        stale = [(path, old) for path, old, new in changed if old and old[1] > (_WORTH_DROPPING if new else LARGE)]
        points = [snapshot for _, snapshot in _snapshots_in("points")] if stale else []
        for path, facts in stale:
            if all(point.facts(path) != facts for point in points):
                with suppress(OSError):
                    os.unlink(f"{self._shared}/{_names(path, facts)[0]}")
                    self._added -= _on_disk(facts[1])


def prune_copies(now: float) -> int:
    """Remove old snapshots, and the copies that no other needs. Returns how many bytes remain."""
    store, total = store_folder(), 0
    for name in ("git", "snapshots"):  # Where format 0002 had its copies. Finished changes never needed them.
        remove_tree(os.path.join(store, name))
    wanted: set[str] = set()
    for kind in ("latest", "points"):
        for name in names_in(kind):
            with suppress(FileNotFoundError):
                if now - os.stat(path := os.path.join(store, kind, name)).st_mtime > PROTECTED_DAYS * DAY:
                    remove_tree(path)
        for size, snapshot in _snapshots_in(kind):
            wanted.update(name for path, facts in snapshot.files() for name in _names(path, facts))
            total += size
    for prefix in names_in("copies"):
        for name in names_in(f"copies/{prefix}"):
            with suppress(FileNotFoundError):
                status = os.lstat(path := os.path.join(store, "copies", prefix, name))
                # A checkpoint that is being taken is in no file yet.
                if f"{prefix}/{name}" not in wanted and now - status.st_ctime > _HOUR:
                    remove_tree(path)
                elif status.st_nlink == 1 or not name.endswith("-link"):
                    total += _on_disk(status.st_size)
    return total


def _snapshots_in(kind: str) -> Iterator[tuple[int, Snapshot]]:
    for name in names_in(kind):
        if "." not in name and (found := read_marshalled(os.path.join(store_folder(), kind, name))):
            yield sum(map(len, found[0].listings.values())), found[0]


def _names(path: str, facts: Facts) -> tuple[str, str]:
    """The names of a file's copy and of its hard link."""
    key = sha256(os.fsencode(path)).hexdigest()[:16]
    stem = f"{key[0]}/{key[1:]}-{facts[2]:x}"
    copy = f"{_SPARES}/{key}-{facts[2]:x}" if facts[1] > LARGE else stem
    return f"{copy}-{facts[1]:x}-{facts[3]:x}-{facts[4]:x}", f"{stem}-link"


def is_spare(place: str) -> bool:
    """Whether a file is held by a spare copy."""
    return os.path.basename(os.path.dirname(place)) == _SPARES


def _link(path: str, target: str) -> bool:
    return _made(target, lambda: os.link(path, target, follow_symlinks=False))


def _made(target: str, make: Callable[[], None]) -> bool:
    """Whether `target` is there after `make`. Only a full disk is an error."""
    try:
        try:
            make()
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
            make()
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno in _FULL:
            raise
        return False
    return True


def _on_disk(size: int) -> int:
    return (size // BLOCK + 1) * BLOCK


def disk_has(size: int) -> bool:
    """Whether the store's disk has room for this much, and as much again for its owner."""
    disk = os.statvfs(store_folder())
    return not disk.f_blocks or 2 * size <= disk.f_bavail * disk.f_frsize
