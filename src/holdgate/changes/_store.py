"""Saves a call's changes under an id, and loads, keeps and releases them.

    found ──save──► saved ──keep──► kept ──undo──► undone ──redo──► kept
                      ├──adopt────────┘        an edit's or a checkpoint's, which are in effect already
                      ├──set_aside             a rehearsal's, while they wait for a person
                      └──discard, release

Until changes are kept, the store has each entry's new side, and from then on its old side. See `_store_folder.py`.
"""

import os
import time
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from holdgate.changes._diff import hunks_of, patch_of, worth_showing
from holdgate.changes._eviction import evict_now_and_then, let_go, make_room
from holdgate.changes._file_state import present
from holdgate.changes._git import git_folder_of_object
from holdgate.changes._git_refs import SYMBOLIC
from holdgate.changes._git_state import (
    BOOKKEEPING,
    OBJECT,
    REF_STORAGE,
    GitFolders,
    checked_out,
    commits_of,
    git_folder_in,
    role_of,
    shared_folder,
)
from holdgate.changes._hidden import NOTHING_HIDDEN, Hidden, remember_secrets
from holdgate.changes._journal import Progress, Refs, Set, store_locked
from holdgate.changes._keep_plan import KeepPlan
from holdgate.changes._model import (
    FILE,
    FOLDER,
    Changes,
    ChangesError,
    Moved,
    PathChange,
    State,
    end_of,
    is_by_product,
    same,
    shown_path,
    tally,
    working_folder,
)
from holdgate.changes._store_folder import (
    AGE_VARIABLE,
    BLOCK,
    EMPTY,
    KEPT,
    SIZE_VARIABLE,
    UNDONE,
    bound,
    call_folder,
    discard_checkpoint,
    make_folder,
    names_in,
    plain_errors,
    read_json,
    room,
    set_used,
    stage_of,
    store_folder,
    used,
    write_json,
)
from holdgate.changes._swap import is_far, slot, swap
from holdgate.changes._trees import remove_tree
from holdgate.core._paths import within
from holdgate.core._prepared import Reading
from holdgate.core._text import listing, plural

_FORMATS = (1, 3)
_SHOWN_LINES, _SHOWN_CHARACTERS, _SHOWN_FILES = 400, 40_000, 100
_NOTED = (
    "note left unseen missed partial flat uncertain sources times overtaken undoes window following spared refs "
    "git_folders heads commits unexplained"
).split()


class StoredChanges(Changes):
    """One call's changes, or one undo's, with the data that it takes to keep or undo them."""

    def __init__(
        self,
        id: str,
        entries: Sequence[PathChange] = (),
        *,
        spared: Sequence[PathChange] = (),
        refs: Sequence[PathChange] = (),
        git_folders: Mapping[str, bool] | None = None,
        heads: Mapping[str, str] | None = None,
        commits: Mapping[str, str] | None = None,
        note: str = "",
        left: Mapping[str, str] | None = None,
        unseen: Sequence[str] = (),
        missed: bool = False,
        partial: bool = False,
        flat: bool = False,
        uncertain: bool = False,
        unexplained: Sequence[str] = (),
        window: Sequence[int] = (),
        following: Sequence[str] = (),
        sources: Sequence[str] = (),
        times: Mapping[str, Sequence[int]] | None = None,
        overtaken: Sequence[str] = (),
        undoes: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """
        Args:
            spared: Changes that were seen meanwhile, and are taken for someone else's.
            refs: What the entries do to git's refs.
            git_folders: The git folders that they lie in, and for each whether all of its files count.
            heads: The branches that were checked out where refs changed. See `checked_out`.
            commits: Where those HEADs then were, and the branches that they had left. See `commits_of`.
            note: What kinds of thing were left out.
            left: The paths that an undo leaves, each with the reason.
            unseen: The folders that were not looked at, since a tool can rebuild them.
            missed: The call has removed or overwritten something that is not held.
            partial: The entries were found on the real files, so they were in effect from the start.
            flat: Each entry has a slot of its own. Otherwise a folder's slot holds all that is in it.
            uncertain: The call's end is unknown, so the entries may be someone's later work.
            unexplained: The paths that the command does not name, and that a person had time to change meanwhile.
            window: When a checkpoint saw the old sides, and when the new ones.
            following: The paths whose old side is instead what someone else left meanwhile.
            sources: The files that the call named, which are no build output even if git ignores them.
            times: The old and new time of files that were only touched.
            overtaken: The paths that someone else changed while the call was rehearsed.
            undoes: For an undo, the ids of the changes that it took back, and their paths.
        """
        super().__init__(entries)
        self.id, self.spared, self.refs, self.git_folders = id, spared, refs, git_folders or {}
        self.note, self.left, self.missed, self.uncertain = note, left or {}, missed, uncertain
        self.partial, self.flat, self.sources, self.unseen = partial, flat, sources, unseen
        self.times, self.overtaken, self.undoes = times or {}, overtaken, undoes or {}
        self.window, self.following, self.heads, self.unexplained = window, following, heads or {}, unexplained
        self.commits = commits or {}
        self._folder = call_folder(id)

    @property
    def caveat(self) -> str:
        """Says what an undo does not take back."""
        names: dict[str, list[str]] = {}
        for path, why in self.left.items():
            names.setdefault(why, []).append(shown_path(path, working_folder()))
        remarks = [f"an undo leaves {listing(sorted(paths), 5)}: {why}" for why, paths in names.items()]
        return "; ".join(remarks) or self.note

    @cached_property
    def own(self) -> list[PathChange]:
        """The entries that mean something, with git's refs in the place of the files that hold them."""
        return [*(entry for entry in self.entries if self._matters(entry)), *self.refs]

    @property
    def standing(self) -> list[PathChange]:
        """What an undo would still take back, besides by-products."""
        entries = [*(entry for _, entry in self.undoable()), *self.undoable_refs()]
        return [entry for entry in entries if not is_by_product(entry.path)]

    def undoable(self, *, again: bool = False, spared: bool = False) -> Iterator[tuple[int, PathChange]]:
        """The entries that are in effect, with their positions. `again` adds those that an undo has left."""
        if (undone := self._undone(again)) is not None:
            for position, entry in enumerate([*self.entries, *self.spared] if spared else self.entries):
                if entry.path not in undone and self._matters(entry):
                    yield position, entry

    def undoable_refs(self, *, again: bool = False) -> list[PathChange]:
        undone = self._undone(again) if self.refs else None
        return [] if undone is None else [entry for entry in self.refs if entry.path not in undone]

    @cached_property
    def hunks(self) -> dict[str, str]:
        """For as many files as was quick, their diff without its header."""
        return read_json(os.path.join(self._folder, "hunks")) or {}

    @cached_property
    def texts(self) -> dict[str, bytes]:
        """For those files, what the call left in them."""
        stored = read_json(os.path.join(self._folder, "texts")) or {}
        return {path: b64decode(text) for path, text in stored.items()}

    def place(self, position: int, side: str) -> str:
        """Where the store has an entry's side, which is `"before"` or `"after"`."""
        if self.flat or (root := self._roots[position]) == position:
            return slot(self._folder, position, side)
        return slot(self._folder, root, side) + self.entries[position].path[len(self.entries[root].path) :]

    def reading(self, cwd: str, first: Collection[str] = (), hidden: Hidden = NOTHING_HIDDEN) -> Reading:
        """What a record holds of the changes, and an approver is shown. The paths in `first` lead."""
        cwd, summary = os.path.realpath(cwd), self.summary
        remember_secrets(hidden, self.entries, self.hunks)
        files = [f"{word:8} {name}" for word, name in self.listing(cwd, _SHOWN_FILES, first)]
        text = "\n".join([tally(summary), *files, "", self.short_patch(cwd, first, hidden)]) if self.entries else ""
        return Reading(True, diff=text, audit={"changes": summary}, changes_id=self.id)

    def short_patch(self, cwd: str, first: Collection[str] = (), hidden: Hidden = NOTHING_HIDDEN) -> str:
        """The start of `patch`, led by the paths in `first`."""
        hunks, leading = self.hunks, set(first)
        if leading and not stage_of(self._folder):
            unread = (at for at, entry in enumerate(self.entries) if entry.path in leading and entry.path not in hunks)
            hunks = {**hunks, **hunks_of(self.entries, unread, self._sides)}
        lines = patch_of(self.entries, hunks, cwd, first, hidden).split("\n")
        patch = "\n".join(lines[:_SHOWN_LINES])[:_SHOWN_CHARACTERS]
        if left_out := len(lines) - patch.count("\n") - 1:
            patch += f"\n… {plural(left_out, 'more line')} of this diff not shown; `holdgate diff` has them\n"
        return patch

    def patch(self, cwd: str, hidden: Hidden = NOTHING_HIDDEN) -> str:
        """A unified diff, with the files named as they are from `cwd`. The text of a `hidden` file is not shown."""
        return patch_of(self.entries, self.hunks, cwd, hidden=hidden)

    def find_refs(self, git: GitFolders | None = None) -> None:
        """Work out what changes that have just been found mean to git."""
        git = git or GitFolders({entry.path: (bool(entry.before), bool(entry.after)) for entry in self.entries})
        self.refs, self.git_folders = git.changed_refs(self.entries, self._sides), git.whole

    def save(self, hunks: dict[str, str] | None = None, texts: dict[str, bytes] | None = None) -> None:
        """Write down changes that have just been found. Their diffs are worked out, unless `hunks` has them."""
        if not (self.git_folders or self.undoes):
            self.find_refs()
        self._note_work_trees()
        self.texts = texts or {}
        shown = worth_showing(self.entries)
        self.hunks = hunks_of(self.entries, shown, self._sides, self.texts) if hunks is None else hunks
        if self.hunks:
            write_json(os.path.join(self._folder, "hunks"), self.hunks)
            as_text = {path: b64encode(data).decode() for path, data in self.texts.items()}
            write_json(os.path.join(self._folder, "texts"), as_text)
        more = {name: getattr(self, name) for name in _NOTED}
        write_json(
            os.path.join(self._folder, "manifest"), [_FORMATS[-1], self.entries, more], durable=bool(self.entries)
        )

    def _note_work_trees(self) -> None:
        indexes = [entry for entry in self.entries if entry.path.removesuffix("/index") in self.git_folders]
        for folder in {git_folder_in(self.git_folders, entry.path) for entry in (*self.refs, *indexes)} - {""}:
            heads, commits = checked_out(folder), commits_of(folder, self.refs)
            old = (entry.before.target for entry in self.refs if entry.path in heads and entry.before)
            left = [f"{shared_folder(folder)}/{value.removeprefix(SYMBOLIC)}" for value in old]
            self.heads = {**self.heads, **heads} if self.refs else self.heads
            self.commits = {**self.commits, **{path: commits.get(path, "") for path in (*heads, *left)}}

    def conflict(self) -> str:
        """Why the changes can no longer be kept, if they cannot."""
        try:
            with plain_errors("look at the files"), store_locked():
                self._keeping()
        except ChangesError as error:
            return str(error)
        return ""

    def no_room(self) -> str:
        """Why these changes could not be undone once they were kept, if they could not."""
        if self._is_empty:
            return ""
        size = self.size(KEPT)
        needs = f"its undo needs {_megabytes(size)}"
        with plain_errors("make room for undo data"):
            if not make_room(size):
                left = f"{_megabytes(max(room(), 0))} of the {bound(SIZE_VARIABLE):,} MB that {SIZE_VARIABLE} allows"
                return f"{needs}, and only {left} are free, so it could not be undone"
            disk = os.statvfs(self._folder)
            parents = {os.path.dirname(entry.path) for entry in self.entries if entry.before}
            if size > disk.f_bavail * disk.f_frsize and any(is_far(self._folder, parent) for parent in parents):
                return f"{needs}, and the disk of {store_folder()} has no room for that"
        return ""

    def shuts_out(self) -> str:
        """Why an undo could not look at these changes once they were kept, if it could not. Root always can."""
        for at, entry in enumerate(self.entries if os.geteuid() else ()):
            after = entry.after
            if entry.incidental or not after or after.kind != FOLDER or (after.mode or 0) & 0o500 == 0o500:
                continue
            if not entry.stays_folder or any(within(each.path, entry.path) for each in self.entries[at + 1 : at + 2]):
                return (
                    f"it leaves {shown_path(entry.path, working_folder())} shut to its owner, so it could not be undone"
                )
        return ""

    def set_aside(self, record_id: str) -> None:
        """Keep the changes for as long as the proposal with this id waits."""
        with plain_errors("set the changes aside"):
            make_folder("aside")
            size = self.size(UNDONE)
            write_json(self._proposal_file, {"proposal": record_id, "size": size}, durable=True)
            set_used(used() + size)

    def discard(self) -> None:
        """Let go of changes that were neither kept nor set aside."""
        with suppress(OSError):
            if stage_of(self._folder) or os.path.exists(self._proposal_file):
                return
            # A keep that could not be rolled back yet still has the user's files in here.
            if (read_json(os.path.join(store_folder(), "journal")) or {}).get("folder") != self._folder:
                remove_tree(self._folder)

    def keep(self, progress: Progress | None = None) -> None:
        """Put all of the changes into effect, or none."""
        # Its approver was told that there would be no undo.
        forget = os.path.exists(self._proposal_file) and bool(self.no_room())
        with plain_errors("keep the changes"), store_locked():
            if stage_of(self._folder) or not os.path.isdir(self._folder):
                raise Moved("these changes were kept or discarded before")
            if self._is_empty:
                self._enter(EMPTY)
            else:
                self._swap(self._keeping().swaps, (), {}, progress)
        with suppress(OSError):
            os.unlink(self._proposal_file)
            set_used(max(used() - self.size(UNDONE), 0))
            if forget:
                self.forget()
        evict_now_and_then()

    def put_in_place(self, more: Sequence[Set | Refs], stages: Mapping[str, Any], progress: Progress | None) -> None:
        """Keep an undo, under the lock under which it was planned. `more` steps and other calls' `stages` go along."""
        self._swap([at for at, root in enumerate(self._roots) if at == root], more, stages, progress)

    def adopt(self) -> None:
        """Note that the changes are in effect already, as a checkpoint's and an edit's are."""
        with store_locked():
            self._enter(KEPT if self.own else EMPTY)
        evict_now_and_then()

    def forget(self) -> None:
        """Give up the undo data of changes that were kept or adopted."""
        size = stage_of(self._folder).get("size", 0)
        remove_tree(self._folder)
        set_used(max(used() - size, 0))

    def size(self, stage: str) -> int:
        """What the store holds of the changes at a stage, in whole blocks. Before they are kept, it is as if undone."""
        states = (entry.before if stage == KEPT else entry.after for entry in (*self.entries, *self.spared))
        notes = sum(map(len, (*self.hunks.values(), *self.texts.values()))) + 200 * len(self.entries) + 4 * BLOCK
        return notes + sum((state.room // BLOCK + 1) * BLOCK for state in states if state)

    @property
    def _is_empty(self) -> bool:
        return not (self.entries or self.times)

    def _undone(self, again: bool) -> set[str] | None:
        """The paths that are taken back already, or None if that goes for all."""
        stage = stage_of(self._folder)
        has_more = stage.get("stage") == KEPT or (again and ("undone" in stage or stage.get("stage") == EMPTY))
        return set(stage.get("undone", ())) if has_more else None

    def _matters(self, entry: PathChange) -> bool:
        if not (folder := git_folder_in(self.git_folders, entry.path)):
            # Format 0002 noted no git folders. Later work may refer to the objects that a call added.
            objects_in = git_folder_of_object(entry.path) if entry.before is None else ""
            return not objects_in or objects_in in self._added_folders
        if self.git_folders[folder]:
            return True
        role = role_of(entry.path[len(folder) + 1 :])
        return role not in (BOOKKEEPING, REF_STORAGE) and not (role == OBJECT and entry.after)

    def _enter(self, name: str) -> None:
        """Reach a stage for which no file has to move."""
        write_json(os.path.join(self._folder, "stage"), stage := self._stage(name), durable=name == KEPT)
        set_used(used() + stage["size"])

    def _keeping(self) -> KeepPlan:
        if os.path.exists(self._proposal_file):
            self._check_intact()
        return KeepPlan(self.entries, self.overtaken, working_folder())

    def _check_intact(self) -> None:
        """Raise unless the copies are as their approver was shown them, since a power cut may have come meanwhile."""
        for position, entry in enumerate(self.entries):
            if entry.after and entry.after.kind == FILE:
                with suppress(PermissionError):
                    if not same(present(self.place(position, "after"), entry.after, entry.path), entry.after):
                        name = shown_path(entry.path, working_folder())
                        raise Moved(f"the copy of {name} that was set aside is damaged")

    def _swap(
        self, positions: Sequence[int], more: Sequence[Set | Refs], stages: Mapping[str, Any], progress: Progress | None
    ) -> None:
        stage = self._stage(KEPT)
        swaps = [(self.entries[at], self.place(at, "before"), self.place(at, "after")) for at in positions]
        swap(self._folder, swaps, self.times, more, stage, stages, progress)
        set_used(used() + stage["size"])

    def _stage(self, name: str) -> dict[str, Any]:
        return {"stage": name, "size": self.size(KEPT), "at": time.time(), "is_undo": bool(self.undoes)}

    def _sides(self, position: int) -> tuple[str, str]:
        """Where an entry's two sides are when it has just been found."""
        path = self.entries[position].path
        return (self.place(position, "before"), path) if self.partial else (path, self.place(position, "after"))

    @cached_property
    def _added_folders(self) -> set[str]:
        return {entry.path for entry in self.entries if entry.before is None and entry.has_folder}

    @cached_property
    def _roots(self) -> list[int]:
        """For each entry, the position of the one whose slot holds it."""
        roots: list[int] = []
        while (root := len(roots)) < len(self.entries):
            roots += [root] * (end_of(self.entries, root) - root)
        return roots

    @property
    def _proposal_file(self) -> str:
        return os.path.join(store_folder(), "aside", self.id)


def stands(id: str) -> bool:
    """Whether changes, or some of them, are in effect and can be undone."""
    return stage_of(call_folder(id)).get("stage") == KEPT


def is_stored(id: str) -> bool:
    return os.path.exists(os.path.join(call_folder(id), "manifest"))


def release(id: str) -> bool:
    """Let go of an unfinished checkpoint, or of changes that never will be kept. False if they were kept already."""
    with plain_errors("let go of the changes"):
        discard_checkpoint(id)
        let_go(id)
    return not stands(id)


def load(id: str) -> StoredChanges:
    """The changes with this id. Raises `ChangesError` if this machine's store does not have them."""
    with plain_errors("read the undo data"):
        found = read_json(os.path.join(call_folder(id), "manifest"))
    if found is None:
        raise ChangesError(
            f"its changes are no longer in {store_folder()}, which keeps {plural(bound(AGE_VARIABLE), 'day')} and "
            f"{bound(SIZE_VARIABLE):,} MB of this user's on this machine"
        )
    version, entries, more = found
    if version not in _FORMATS:
        raise ChangesError("a later holdgate recorded its changes; upgrade this one")
    if version == 1:
        more["left"] = dict.fromkeys(more.get("left", ()), more["note"])
    more |= {name: _entries(more.get(name, ())) for name in ("spared", "refs")}
    return StoredChanges(id, _entries(entries), **more)


def first_times() -> dict[str, int]:
    """For the files that undos have given a new time, by `SIZE:TIME`, the time that they first had."""
    calls = os.path.join(store_folder(), "calls")
    return {key: old for id in names_in("calls") for key, old in (read_json(f"{calls}/{id}/times") or {}).items()}


def _entries(rows: Sequence[Any]) -> list[PathChange]:
    return [PathChange(path, old and State(*old), new and State(*new), lax) for path, old, new, lax in rows]


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB"
