"""Turns a plan into the journal's steps, and takes them.

Where a file and the store are on one file system, its two sides are renamed. Elsewhere both are copied first, so that
what takes effect is still only renames: the new side to a hidden name beside the file, and the old side to the store.
"""

import errno
import os
import stat
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

from holdgate.changes._file_state import status_of
from holdgate.changes._journal import Journal, Progress, Refs, Set, Swap, identity_of
from holdgate.changes._model import FILE, ChangesError, Moved, PathChange, is_folder, shown_path
from holdgate.changes._trees import copy_tree, sync_all
from holdgate.core._ids import new_id


def slot(folder: str, index: int, side: str) -> str:
    return f"{folder}/{index}.{side}"


def swap(
    folder: str,
    swaps: Sequence[tuple[PathChange, str, str]],
    times: Mapping[str, Sequence[int]],
    more: Sequence[Set | Refs],
    stage: dict[str, Any],
    stages: Mapping[str, Any],
    progress: Progress | None,
) -> None:
    """Bring the call in `folder` to `stage`, and other calls to their `stages`.

    `swaps` has each entry, with the places of its old and its new side in the store. `times` has the old and new time
    of each file that was only touched.
    """
    journal, moves, modes = Journal(folder, stage, stages), [], {}
    for entry, aside, source in swaps:
        if entry.after and is_folder(entry.after) and entry.after.mode is not None:
            modes[entry.path] = entry.after.mode
        if entry.stays_folder:
            continue
        new = identity_of(status_of(source)) if entry.after else None
        if entry.after and not new:
            raise ChangesError(f"the store has lost its copy of {shown_path(entry.path)}")
        old = identity_of(status_of(entry.path)) if entry.before else None
        # An undo was planned a while ago, from what was there then.
        if stages and entry.before and entry.before.kind == FILE and (old or [])[1:] != [entry.before.mtime]:
            raise Moved(f"{shown_path(entry.path)} has changed just now")
        moves.append(Swap(entry.path, aside if entry.before else "", source if new else "", old, new))
    # Where case is ignored, one spelling of a name must leave before another arrives.
    moves = _near(folder, sorted(moves, key=lambda move: bool(move.source)), journal)
    # Until a file that replaces another is on the disk, a power cut would leave neither in its place.
    _sync([move.source for move in moves if move.source and move.aside])
    opening, closing = _mode_steps(moves, modes)
    journal.run([*opening, *moves, *_time_steps(times), *more, *closing], progress)


def is_far(store: str, folder: str) -> bool:
    """Whether nothing can be renamed between two folders, as between two mounts of even one file system."""
    try:
        os.rename(os.path.join(store, new_id()), os.path.join(folder, new_id()))
    except OSError as error:
        return error.errno == errno.EXDEV or os.stat(store).st_dev != os.stat(folder).st_dev
    return False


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
            near[number] = move._replace(new=identity_of(os.lstat(move.source)))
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
    sync_all(chain(tops, inner))


def _mode_steps(moves: Sequence[Swap], modes: Mapping[str, int]) -> tuple[list[Set], list[Set]]:
    """The steps that unlock folders first, and set their modes last, since a read-only one cannot be changed."""
    moved = {move.path: move for move in moves}
    opening, closing = [], []
    folders = (move.path for move in moves if len(move.old or ()) == 1)
    for path in sorted({*modes, *folders, *(os.path.dirname(path) for path in moved)}):
        move, status = moved.get(path), status_of(path)
        mode = None
        if status and stat.S_ISDIR(status.st_mode) and (move is None or move.old):
            mode = unlocked = stat.S_IMODE(status.st_mode)
            if status.st_uid == os.geteuid() and (unlocked := mode | 0o700) != mode:
                opening.append(Set(path, status.st_ino, "mode", mode, unlocked))
            if move is None and (wanted := modes.get(path, mode)) != unlocked:
                closing.append(Set(path, status.st_ino, "mode", unlocked, wanted))
        if move and move.new and path in modes and (now := stat.S_IMODE(os.lstat(move.source).st_mode)) != modes[path]:
            closing.append(Set(path, move.new[0], "mode", now, modes[path]))
    return opening, closing[::-1]


def _time_steps(times: Mapping[str, Sequence[int]]) -> list[Set]:
    found = ((path, status_of(path), old, new) for path, (old, new) in times.items())
    return [Set(path, now.st_ino, "time", old, new) for path, now, old, new in found if now and now.st_mtime_ns == old]
