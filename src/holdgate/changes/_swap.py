"""Turns a plan into the journal's steps, and takes them.

Where a file and the store are on one file system, its two sides are renamed. Elsewhere both are copied first, so that
what takes effect is still only renames: the new side to a hidden name beside the file, and the old side to the store.
"""

import errno
import os
import stat
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from holdgate.changes._exact_path import copy_attributes
from holdgate.changes._file_state import opened, status_of
from holdgate.changes._journal import Journal, Set, Swap, identity
from holdgate.changes._model import FILE, ChangesError, PathChange, is_folder, shown_path
from holdgate.changes._store_folder import UNDONE
from holdgate.changes._swap_plan import SwapPlan
from holdgate.changes._trees import copy_tree, sync
from holdgate.core._ids import new_id

_SYNCED_APART = 100
"""Syncing more files than this one by one takes longer than syncing everything."""


def slot(folder: str, index: int, side: str) -> str:
    return os.path.join(folder, f"{index}.{side}")


def swap(
    folder: str,
    entries: Sequence[PathChange],
    plan: SwapPlan,
    times: Mapping[str, Sequence[int]],
    stage: dict[str, Any],
) -> None:
    """Bring the call in `folder` to `stage`. `times` has the old and new time of each file that was only touched."""
    leaves, arrives = ("after", "before") if stage["stage"] == UNDONE else ("before", "after")
    journal, moves, modes = Journal(folder, stage), [], {}
    for index in plan.swaps:
        entry = entries[index]
        leaving, arriving = plan.sides(entry)
        source = slot(folder, index, arrives) if arriving and not entry.stays_folder else ""
        if source and not os.path.lexists(source):
            if entry.incidental:  # It was passed over when the rest was kept.
                continue
            raise ChangesError(f"the store has lost its copy of {shown_path(entry.path)}")
        if source and leaving and arriving and arriving.kind == FILE and arriving.mode is None:
            _take_over(entry.path, source)
        if arriving and is_folder(arriving) and arriving.mode is not None:
            modes[entry.path] = arriving.mode
        if not entry.stays_folder:
            aside = slot(folder, index, leaves) if leaving else ""
            moves.append(Swap(entry.path, aside, source, identity(entry.path), None))
    moves = [
        move._replace(new=identity(move.source) if move.source else None) for move in _near(folder, moves, journal)
    ]
    # Until a file that replaces another is on the disk, a power cut would leave neither in its place.
    _sync([move.source for move in moves if move.source and move.aside])
    opening, closing = _mode_steps(moves, modes)
    journal.run([*opening, *moves, *_time_steps(times, undoing=stage["stage"] == UNDONE), *closing])


def is_far(store: str, folder: str) -> bool:
    """Whether nothing can be renamed between two folders, as between two mounts of even one file system."""
    try:
        os.rename(os.path.join(store, new_id()), os.path.join(folder, new_id()))
    except OSError as error:
        return error.errno == errno.EXDEV or os.stat(store).st_dev != os.stat(folder).st_dev
    return False


def _take_over(path: str, source: str) -> None:
    """Make an edit's other side like the file that it replaces, and new, so that the next build notices it."""
    with opened(path) as leaving, opened(source) as arriving:
        os.utime(arriving.fileno())
        copy_attributes(leaving.fileno(), arriving.fileno())


def _near(folder: str, moves: list[Swap], journal: Journal) -> list[Swap]:
    """The moves, with copies made for those that cross file systems."""
    far, near = cache(lambda parent: is_far(folder, parent)), {}
    for number, move in enumerate(moves):
        if far(parent := os.path.dirname(move.path)):
            stem = os.path.join(parent, f".holdgate-{os.path.basename(folder)}-{number}")
            near[number] = move._replace(aside=move.aside and f"{stem}.old", source=move.source and f"{stem}.new")
    if not near:
        return moves
    beside = [path for move in near.values() for path in (move.aside, move.source) if path]
    asides, sources = ([path for at in near if (path := getattr(moves[at], side))] for side in ("aside", "source"))
    journal.expect_litter(if_done=[*beside, *sources], if_failed=[*beside, *asides])
    for number, move in near.items():
        if move.source:
            copy_tree(moves[number].source, move.source)
        if move.aside:
            copy_tree(move.path, moves[number].aside)
    # The originals are about to be removed.
    _sync([*asides, *(move.source for move in near.values() if move.source)])
    return [near.get(number, move) for number, move in enumerate(moves)]


def _sync(tops: Sequence[str]) -> None:
    inner = (
        os.path.join(folder, name)
        for top in tops
        if not os.path.islink(top)
        for folder, *names in os.walk(top)
        for name in chain(*names)
    )
    paths = list(islice(chain(tops, inner), _SYNCED_APART + 1))
    if len(paths) > _SYNCED_APART:
        os.sync()
        return
    for path in paths:
        sync(path)


def _mode_steps(moves: Sequence[Swap], modes: Mapping[str, int]) -> tuple[list[Set], list[Set]]:
    """The steps that unlock folders first, and set their modes last, since a read-only one cannot be changed."""
    moved = {move.path: move for move in moves}
    opening, closing = [], []
    for path in sorted({*modes, *moved, *(os.path.dirname(path) for path in moved)}):
        move, status = moved.get(path), status_of(path)
        mode = None
        if status and stat.S_ISDIR(status.st_mode):
            mode = unlocked = stat.S_IMODE(status.st_mode)
            if status.st_uid == os.geteuid() and (unlocked := mode | 0o700) != mode:
                opening.append(Set(path, status.st_ino, "mode", mode, unlocked))
            if move is None and (wanted := modes.get(path, mode)) != unlocked:
                closing.append(Set(path, status.st_ino, "mode", unlocked, wanted))
        if move and move.new and path in modes and (now := stat.S_IMODE(os.lstat(move.source).st_mode)) != modes[path]:
            closing.append(Set(path, move.new[0], "mode", now, modes[path]))
    return opening, closing[::-1]


def _time_steps(times: Mapping[str, Sequence[int]], *, undoing: bool) -> list[Set]:
    steps = []
    for path, pair in times.items():
        old, new = reversed(pair) if undoing else pair
        if (found := identity(path)) and found[1:] == [old]:
            steps.append(Set(path, found[0], "time", old, new))
    return steps
