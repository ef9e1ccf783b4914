"""Tells which of the changes that a checkpoint has seen are the call's own, and stores them with their old sides.

A change that is someone else's is spared: it is stored too, since the evidence can mislead, but an undo leaves it.
"""

import math
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypedDict

from holdgate.changes._compare_snapshots import Comparison
from holdgate.changes._copies import Copies
from holdgate.changes._eviction import let_go
from holdgate.changes._file_state import birth_of, only_seems_older, status_of
from holdgate.changes._git import is_index
from holdgate.changes._git_state import BOOKKEEPING, HINT, OBJECT
from holdgate.changes._model import EARLIER, FILE, LATER, PathChange, State, in_order, same, shown_path, working_folder
from holdgate.changes._snapshot import (
    NOT_LOOKED_AT,
    Coverage,
    Facts,
    Snapshot,
    latest,
)
from holdgate.changes._start import Look, Renewal, allow_for_sleep, last_change, looks_of, reckoned_start, renewal_of
from holdgate.changes._store import StoredChanges, load
from holdgate.changes._store_folder import Workspace, call_folder, checkpoint_file, stage_of
from holdgate.changes._swap import slot
from holdgate.changes._trees import copy_one, take_attributes
from holdgate.config._files import write_whole
from holdgate.core._paths import folded, within

_MAYBE_DECLINED = "the call may never have run, so only missing files come back"
_TIME_TO_SAVE = 2.0
"""Where a command lasts this many seconds, a person may well have saved a file meanwhile."""
_MANIFESTS = frozenset(
    "package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock pyproject.toml uv.lock "
    "poetry.lock Pipfile Pipfile.lock Cargo.toml Cargo.lock go.mod go.sum Gemfile Gemfile.lock composer.json "
    "composer.lock".split()
)
"""What installers write besides their packages."""
_EARLY = 0.1
"""A file's clock is coarse, so a command's change may seem to lie before its start."""


class Circumstances(TypedDict, total=False):
    """What is known of how a call ran."""

    started: float | None
    ended: float | None
    reported: float | None
    """When its end was reported, if its start is not told exactly and has to be reckoned from that."""
    lasted: float | None
    """For how many seconds it then ran, if that is told."""
    reach: Callable[[], Sequence[str] | None]
    """Finds all that its text proves it to change, if the text proves that. This is slow."""
    uses_git: bool
    """Its text explains a change to git's state."""
    late: bool
    """Its end is unknown, so what is found may be someone else's later work."""
    maybe_declined: bool
    """It may never have run, so only the files that are missing are taken for its doing."""
    others: Sequence[tuple[StoredChanges, str]]
    """Other changes that took effect meanwhile, earliest first, each with the words for whose they are."""


def store_changes(
    id: str, point_id: str, coverage: Coverage, before: Snapshot, after: Snapshot, known: Circumstances
) -> StoredChanges:
    """Store under `id` what has changed since the checkpoint `point_id`."""
    if os.path.exists(call_folder(id)):  # An earlier attempt was killed.
        if stage_of(call_folder(id)):
            return load(id)
        let_go(id)
    looks = looks_of(point_id)
    started, likely = _start(coverage, before, after, looks, known)
    found = Comparison(coverage, before, after, Copies(point_id), renewal_of(looks, before.at, started))
    found.drop_what_has_no_room()
    spared = (ownership := _Ownership(found, known, point_id, started)).of_others()
    own = in_order([entry for entry in found.entries if entry.path not in spared])
    others = in_order([entry for entry in found.entries if entry.path in spared])
    work, following = Workspace(id), [entry.path for entry in own if entry.path in found.renewed]
    for position, entry in enumerate([*own, *others]):
        target, held = slot(work.folder, position, "before"), found.held.get(entry.path, "")
        if position < len(own) and (theirs := ownership.after_others(entry)):
            own[position] = entry._replace(before=theirs[0])
            following.append(entry.path)
            write_whole(target, theirs[1])
            with suppress(OSError):
                take_attributes(held or entry.path, target)
        elif held:
            _fill(target, held)
    changes = StoredChanges(
        id,
        own,
        spared=others,
        left=found.left | {path: why for path, why in spared.items() if found.git.role(path) not in (HINT, OBJECT)},
        unseen=[path for path, why in before.skipped.items() if why == NOT_LOOKED_AT and path not in found.left],
        missed=found.missed,
        partial=True,
        flat=True,
        window=(before.at, after.at),
        following=following,
        uncertain=known.get("late", False) or known.get("maybe_declined", False),
        unexplained=ownership.unexplained(own, likely, looks),
        sources=[path for path in coverage.named if path in found.facts],
    )
    changes.find_refs(found.git)
    not_own = ownership.of_others_among(changes.refs, spared)
    changes.refs, changes.left = [ref for ref in changes.refs if ref.path not in not_own], {**changes.left, **not_own}
    changes.save()
    changes.adopt()
    return changes


def _start(
    coverage: Coverage, before: Snapshot, after: Snapshot, looks: Sequence[Look], known: Circumstances
) -> tuple[float, float]:
    """When the command had surely not started, and when it probably had not."""
    told = known.get("started") or 0
    if not (reported := known.get("reported")):
        return told, 0
    others = {entry.path for changes, _ in known.get("others", ()) for entry in changes.entries}
    reach = known["reach"]() if (named := [*coverage.named, *coverage.removed]) and "reach" in known else None

    def may_be_own(path: str) -> bool:
        return path not in others and (reach is None or any(within(path, top) for top in (*named, *reach)))

    lasted, last = known.get("lasted"), last_change(before, after, looks, reported, may_be_own)
    surely = max(allow_for_sleep(looks, told), reckoned_start(looks, reported, lasted, last))
    is_quick = lasted is None and reach is not None  # As a rule, that is so if its text proves all that it does.
    return surely, reported if is_quick else reckoned_start(looks, reported, lasted, reported)


def _precedes(changes: StoredChanges, renewal: Renewal) -> bool:
    """Whether the renewal has seen these changes, and so whatever the user made of them."""
    return bool(stage_of(call_folder(changes.id)).get("at", 0) * 1e9 < renewal.at)


def _fill(target: str, held: str) -> None:
    try:
        os.link(held, target, follow_symlinks=False)
    except OSError:  # It is a folder, or this file system has no hard links.
        copy_one(held, target, os.lstat(held).st_mode)


class _Ownership:
    """Tells the changes that are not the call's own."""

    def __init__(self, found: Comparison, known: Circumstances, point_id: str, started: float) -> None:
        self._found, self._known, self._checkpoint_file = found, known, checkpoint_file(point_id)
        self._named = [*found.coverage.named, *found.coverage.removed]
        self._theirs = {
            entry.path: (entry.after, changes, why)
            for changes, why in known.get("others", ())
            for entry in (*changes.entries, *changes.refs)
            if (entry.path in found.facts or entry.path.startswith(tuple(found.git.whole)))
            and not (entry.path in found.renewed and _precedes(changes, found.renewal))
        }
        stored = {entry.path for entry in found.entries}
        # A path has no entry if it was moved away, and then made anew just as it had been.
        self._inodes = {
            old[2]
            for path, (old, new) in found.differences.items()
            if old and (path in stored or (new and path not in found.left))
        }
        self._lost_inodes = {old[2] for path in found.lost if (old := found.facts[path][0])}
        self._started, self._ended = (started - _EARLY) * 1e9, (known.get("ended") or math.inf) * 1e9

    def of_others(self) -> dict[str, str]:
        """Each of those paths, with the reason."""
        foreign = self._found.git.foreign(self._found.coverage.trees)
        reasons = {entry.path: foreign(entry.path) or self._reason(entry) for entry in self._found.entries}
        beyond = dict.fromkeys(self._untouched, "the command does not touch it")
        return beyond | {path: why for path, why in reasons.items() if why}

    def of_others_among(self, refs: Sequence[PathChange], spared: dict[str, str]) -> dict[str, str]:
        """The same, for git's refs."""
        reasons = {entry.path: why for entry in refs if (why := self._whose(entry))}
        if self._known.get("maybe_declined"):
            reasons |= {entry.path: _MAYBE_DECLINED for entry in refs if entry.after}
        for entry in refs:  # A ref whose file is gone has its value from the packed ones, whoever wrote those.
            packed = f"{self._found.git.folder_of(entry.path)}/packed-refs"
            if entry.after and packed in spared and not os.path.lexists(entry.path):
                reasons[entry.path] = spared[packed]
        return reasons | self._found.git.of_other_work_trees(refs, self._found.coverage.trees)

    def unexplained(self, own: Sequence[PathChange], likely_start: float, looks: Sequence[Look]) -> list[str]:
        """Those of the changes that count as the call's, although a person may as well have made them."""
        found, known = self._found, self._known
        first, last = found.before.at / 1e9, found.after.at / 1e9
        lasted = known.get("lasted") or (known.get("ended") or last) - max(self._started / 1e9, first)
        unwatched = last - found.renewal.whole_at / 1e9  # A removal leaves no time of its own.
        saved = self._maybe_saved(likely_start, looks)
        return [
            entry.path
            for entry in own
            if (
                (lasted if entry.after else unwatched) >= _TIME_TO_SAVE
                or entry.path in saved
                or (self._changed_at(entry) or math.inf) < (likely_start - _EARLY) * 1e9
            )
            and not (entry.incidental or entry.stays_folder)
            and not (known.get("uses_git") and (found.git.folder_of(entry.path) or entry.path in found.git.whole))
            and not (found.coverage.installs and os.path.basename(entry.path) in _MANIFESTS)
            and (entry.path in saved or entry.path in self._unnamed)
        ]

    def _maybe_saved(self, likely_start: float, looks: Sequence[Look]) -> set[str]:
        """The files of which an undo may pass over a version of the user's, even if the command names them."""
        found, started = self._found, self._started
        by_then = renewal_of(looks, found.before.at, likely_start)
        if looks and looks[-1].at == found.renewal.at:  # No later look bears a reckoned start out.
            started = max(started, ((self._known.get("reported") or 0) - (self._known.get("lasted") or 0)) * 1e9)
        if found.before.at < found.renewal.at < started - _TIME_TO_SAVE * 1e9:  # It had stopped, or fell behind.
            return {entry.path for entry in found.entries if entry.before and entry.before.kind == FILE}
        return {
            path
            for path, facts in (by_then.facts if by_then.at > found.renewal.at else {}).items()
            if facts and stat.S_ISREG(facts[0]) and facts not in found.facts.get(path, ())
        }

    def after_others(self, entry: PathChange) -> tuple[State, bytes] | None:
        """What another call had made of a file before this one changed it further, if that is known."""
        state, changes, _ = self._theirs.get(entry.path, (None, None, ""))
        if not (state and changes and state.kind == FILE and entry.path in changes.texts):
            return None
        mode = next((each.mode for each in (state, entry.before, entry.after) if each and each.mode is not None), 0o644)
        return state._replace(mode=mode), changes.texts[entry.path]

    def _whose(self, entry: PathChange) -> str:
        theirs = self._theirs.get(entry.path)
        return theirs[2] if theirs and same(entry.after, theirs[0]) else ""

    def _reason(self, entry: PathChange) -> str:
        found = self._found
        old, new = found.facts[entry.path]
        if why := self._whose(entry):
            return why
        if self._known.get("maybe_declined") and new:
            return _MAYBE_DECLINED
        if found.renewal.facts.get(entry.path, False) == new:
            return EARLIER
        if (changed := self._changed_at(entry)) is not None and latest(changed) < self._started:
            return EARLIER
        if new is None:
            return ""
        if not (old and old[2] == new[2]) and not entry.incidental and self._was_moved_in(entry.path, new):
            return "it was moved in from a place that is not covered"
        if (changed or 0) > self._ended and self._is_later_work(entry, new):
            return LATER
        if old is None and found.lost and not (entry.incidental or entry.has_folder or found.git.folder_of(entry.path)):
            return f"it may be all that is left of {shown_path(found.lost[0], working_folder())}"
        return ""

    @cached_property
    def _reach(self) -> Sequence[str] | None:
        """All that the command changes, if its text proves that and some change calls for the proof."""
        find_reach = self._known.get("reach")
        return find_reach() if self._named and find_reach and self._outside_named else None

    @cached_property
    def _untouched(self) -> set[str]:
        """The changed paths that its text proves the command not to touch."""
        return set() if self._reach is None else self._unnamed

    @cached_property
    def _unnamed(self) -> set[str]:
        """The changed paths of which the command's text says nothing."""
        return set(self._outside([*self._named, *self._reach]) if self._reach else self._outside_named)

    @cached_property
    def _outside_named(self) -> list[str]:
        return self._outside(self._named)

    def _outside(self, paths: Sequence[str]) -> list[str]:
        """The changed paths that are none of these, by any spelling or hard link, and neither in nor above them."""
        facts, tops = self._found.facts, tuple(f"{folded(path)}/" for path in paths)
        inside = {path for path in facts if f"{folded(path)}/".startswith(tops)}
        inodes = {(each[2], each[3]) for path in inside for each in facts[path] if each}
        return [
            entry.path
            for entry in self._found.entries
            if entry.path not in inside
            and not any(each and (each[2], each[3]) in inodes for each in facts[entry.path])
            and not (entry.has_folder and any(within(path, entry.path) for path in paths))
        ]

    def _changed_at(self, entry: PathChange) -> int | None:
        """A removal leaves its time only on the folder, which may have changed again since."""
        new = self._found.facts[entry.path][1]
        return max([new[4], *self._times_of_moves(entry.path)]) if new else self._folder_time(entry.path)

    def _times_of_moves(self, path: str) -> Iterator[int]:
        """The times of a path that was moved, and of the folders that it came with. Only the topmost gets a new one."""
        old, new = self._found.differences.get(path, (None, None))
        if new and new[2] in self._inodes and not (old and old[2] == new[2]):
            into = self._found.differences.get(os.path.dirname(path), (None, None))[1]
            yield min(new[4], (into or new)[4])  # A move renews both times, and later work may have renewed either.
            yield from self._times_of_moves(os.path.dirname(path))

    def _is_later_work(self, entry: PathChange, facts: Facts) -> bool:
        """Whether a path with a time after the end was really changed then, since other things renew that too."""
        if stat.S_ISDIR(facts[0]):
            return entry.path not in self._folders_with_earlier_work
        if is_index(entry.path):
            return not self._index_was_only_refreshed()
        status, folder = status_of(entry.path), os.path.dirname(entry.path)
        # A later checkpoint makes hard links, but no folders.
        is_linked = facts[3] <= self._ended and status is not None and status.st_nlink > 1
        return not is_linked or (birth_of(folder) or 0) > self._ended

    @cached_property
    def _folders_with_earlier_work(self) -> set[str]:
        """The folders in which something was made or changed before the end."""
        folders = set()
        for entry in self._found.entries:
            if entry.after and (self._changed_at(entry) or 0) <= self._ended:
                folder = entry.path
                while (folder := os.path.dirname(folder)) not in folders:
                    folders.add(folder)
        return folders

    def _index_was_only_refreshed(self) -> bool:
        """Whether git did work before the end, and none since. An editor's `git status` rewrites the index too."""
        found = self._found
        times = [
            new[3]
            for path, (_, new) in found.facts.items()
            if new and found.git.folder_of(path) and found.git.role(path) != BOOKKEEPING and not is_index(path)
        ]
        return max(times) <= self._ended if times else self._known.get("uses_git", False)

    def _was_moved_in(self, path: str, facts: Facts) -> bool:
        """A rename keeps a file's time of birth, while a copy or an unpacked archive gets a new one."""
        if facts[2] in self._inodes:
            return False
        born, status = birth_of(path), status_of(path)
        if born is None:
            return facts[2] in self._lost_inodes
        if born < self._found.before.at and only_seems_older(path, self._checkpoint_file):
            return False
        # With another name, it is not the only copy.
        only_name = status is not None and (
            status.st_nlink == 1 or stat.S_ISDIR(facts[0]) or facts[2] in self._lost_inodes
        )
        return only_name and latest(born) < max(self._found.before.at, self._started)

    def _folder_time(self, path: str) -> int | None:
        """When the nearest folder that has stayed in its place last changed, if it is covered."""
        old, new = self._found.differences.get(folder := os.path.dirname(path), (None, None))
        if old and new and old[2] == new[2]:
            return new[4]
        return self._folder_time(folder) if old else None
