"""Follows the files of a checkpoint as they change.

The system's events name a folder within milliseconds. They can be missing, as on a network share or past the limit of
watches, so all folders are also looked into in rounds, a few at a time.
"""

import os
import sys
import time
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from holdgate.changes._snapshot import REBUILDABLE, Coverage, Difference, Snapshot, Walk, file_clock

_TICK, _QUIET = 0.05, 0.01
"""For how many seconds events are awaited, and after how many without another they are passed on."""
_BETWEEN_ROUNDS, _SLICE = 0.5, 0.02
_TRIES = 10
_MOST_POLLED = 20
"""So many new folders are looked into at each tick until the watches are renewed, which is slow in a large project."""
_WATCHES_TREES = sys.platform != "linux"
"""Linux needs a watch for each folder, and those of a `node_modules` would use up what the user's editor needs."""


class Sight(NamedTuple):
    at: int
    whole_at: int
    """Whatever changed before this time has been seen, with or without events."""
    changes: list[Difference]


class Share:
    """Keeps some work to a twentieth of the time, once it has used up a `head_start` of seconds."""

    def __init__(self, head_start: float = 0) -> None:
        self._ahead, self._paid_at = 20 * head_start, 0.0

    @property
    def wait(self) -> float:
        return max(self._paid_at - self._ahead - time.monotonic(), 0)

    @contextmanager
    def spending(self, pause: float = 0) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._paid_at = max(self._paid_at, began) + max(20 * (time.monotonic() - began), pause)


def follow(coverage: Coverage, first: Snapshot) -> Iterator[Sight]:
    """What has changed since `first`, or since the sight before. One comes many times a second, without end."""
    walk, watch, whole_at = Walk.going_on_from(coverage, first), _Watch(coverage, first), first.at
    rounds, events, to_do, began = Share(), Share(head_start=1), list[str](), first.at
    while True:
        time.sleep(events.wait)
        told, at = watch.told(walk.found), file_clock()
        with events.spending():
            changes = walk.roots_again()
            for folder in sorted(told):
                changes += walk.enter_again(folder)
        if not rounds.wait:
            if not to_do:
                to_do, began = sorted(walk.found.folders, reverse=True), at
            with rounds.spending(_BETWEEN_ROUNDS if began == at else 0):
                until = time.monotonic() + _SLICE
                while to_do and time.monotonic() < until:
                    changes += walk.enter_again(to_do.pop())
            whole_at = whole_at if to_do else began
        watch.notice(changes, walk.found)
        yield Sight(at, whole_at, changes)


class _Watch:
    def __init__(self, coverage: Coverage, first: Snapshot) -> None:
        self._trees, self._events, self._renewing = coverage.trees, _events(()), Share()
        self._watched, self._unwatched = set[str](), _worth_watching(first.folders, first)

    def told(self, present: Snapshot) -> set[str]:
        """Wait for a moment, and return the folders in which something may have changed."""
        if not self._unwatched or self._renewing.wait:
            return self._folders(next(self._events)).union(islice(self._unwatched, _MOST_POLLED))
        with self._renewing.spending():
            new, self._unwatched, self._watched = self._unwatched, set(), _worth_watching(present.folders, present)
            old, self._events = self._events, _events(self._trees if _WATCHES_TREES else self._watched)
            told = self._folders(next(self._events) | next(old))  # The two overlap, so no event is lost.
            old.close()
        return told | new

    def notice(self, changes: list[Difference], present: Snapshot) -> None:
        """A folder that is new needs a watch of its own."""
        if not _WATCHES_TREES:
            self._unwatched |= _worth_watching((path for path, _, _ in changes), present) - self._watched

    def _folders(self, events: set[tuple[str, bool]]) -> set[str]:
        """Those in which the events took place. A folder that was moved or removed has lost its watch."""
        gone = tuple(f"{path}/" for path, is_gone in events if is_gone and path in self._watched)
        if gone and not _WATCHES_TREES:
            self._unwatched.update(folder for folder in self._watched if f"{folder}/".startswith(gone))
        return {os.path.dirname(path) for path, _ in events}


def _worth_watching(paths: Iterable[str], present: Snapshot) -> set[str]:
    return {path for path in paths if path in present.listings and present.kinds.get(path) != REBUILDABLE}


def _events(folders: Collection[str]) -> Generator[set[tuple[str, bool]], None, None]:
    """For each tick, the paths that have changed, and whether they were removed. If watching fails, there are none."""
    from watchfiles import Change, watch

    with suppress(OSError):
        for _ in range(_TRIES):
            # A folder may go just as it gets its watch, and a name that is not UTF-8 ends all watches.
            with suppress(FileNotFoundError, RuntimeError):
                if paths := [folder for folder in folders if folder.isprintable() and os.path.isdir(folder)]:
                    for events in watch(
                        *paths,
                        watch_filter=None,
                        debounce=int(_TICK * 1000),
                        step=int(_QUIET * 1000),
                        rust_timeout=int(_TICK * 1000),
                        yield_on_timeout=True,
                        force_polling=False,
                        recursive=_WATCHES_TREES,
                        ignore_permission_denied=True,
                    ):
                        yield {(path, change is Change.deleted) for change, path in events}
    while True:
        time.sleep(_TICK)
        yield set()
