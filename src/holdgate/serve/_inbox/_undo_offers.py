"""What an undo or a redo would do, as a reviewer is shown it before they confirm. It all blocks."""

import os
import re
from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property
from typing import NamedTuple

from holdgate.changes._model import ChangesError, PathChange, shown_path
from holdgate.core._errors import ProposalError
from holdgate.core._json import digest
from holdgate.core._text import quote
from holdgate.runtime._life import UNSTARTED
from holdgate.runtime.undo._calls import Call
from holdgate.runtime.undo._choice import Choice, choose
from holdgate.runtime.undo._history import PastUndo
from holdgate.runtime.undo._listing import is_gits, plan_listing
from holdgate.runtime.undo._preview import Preview, named_from
from holdgate.runtime.undo._redo import redo, undos_of
from holdgate.runtime.undo._undone import Undone
from holdgate.serve._inbox._reviewer_view import ReviewerView
from holdgate.serve._inbox._shown_calls import ShownRun

_MOST_FILES = 50
_ALL = "leave.all"
_IN_NO_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
"""The other surrogates stand for bytes that are not UTF-8."""


class OutdatedOffer(ProposalError):
    def __init__(self) -> None:
        super().__init__("nothing was undone, because more has happened since that undo was shown; look at it again")


class File(NamedTuple):
    word: str
    name: str
    path: str = ""
    """Empty for a line that stands for many files, or for a name that no address can hold."""
    is_gits: bool = False
    """It is part of git's state, which would be broken if one part went back alone."""


class Uncertain(NamedTuple):
    """A path that may be the reviewer's own work."""

    path: str
    name: str
    what: str
    """What has happened to it."""


class UndoOffer:
    """The undo of some runs, the earliest first. Without a `preview`, it knows nothing of files."""

    def __init__(self, runs: Sequence[ShownRun], choice: Choice | None = None, preview: Preview | None = None) -> None:
        self.runs, self.choice, self.preview = runs, choice or Choice(runs[0].id), preview
        calls = [item for run in runs for item in run.calls if not item.record.undoes]
        chosen = {call.record.id for call in preview.standing} if preview else set()
        rest = [] if self.choice.only else [item for item in calls if item.record.id not in chosen]
        chosen |= {item.record.id for item in rest if item.can_undo and not item.is_on_files and item.runs_here}
        self.takes_back = [item for item in reversed(calls) if item.record.id in chosen]
        self.withdraws = [item for item in rest if item.record.status in UNSTARTED]
        self.lost = {call.record.id: call.lost for call in preview.found if call.lost} if preview else {}
        left = (item for item in rest if item.record.id not in chosen)
        staying = [item for item in left if item.stays or item.can_undo or item.record.id in self.lost]
        idle = {call.record.id for call in preview.found if _changed_no_file(call)} if preview else set()
        self.staying = [item for item in staying if item.record.id not in idle]
        self.without_files = [item for item in staying if item.record.id in idle]
        self.remarks, self.obstacles = (preview.stays, preview.obstacles) if preview else ([], [])
        self.displaced = [shown_path(path, preview.project) for path in preview.displaced] if preview else []

    @cached_property
    def pin(self) -> str:
        """A digest of what is shown. The undo is refused unless it is the same then."""
        calls = [[item.record.id for item in items] for items in (self.takes_back, self.withdraws)]
        on_files = self.preview is not None and any(run.is_on_files for run in self.runs)
        return digest([calls, self.preview.pin if self.preview and on_files else None])[:32]

    @cached_property
    def files(self) -> list[File]:
        if self.preview is None:
            return []
        plan, folder = self.preview.plan, self.preview.project
        files = [(word, path) for word, path in self.preview.files if not is_gits(plan, path)]
        if len(files) > _MOST_FILES:
            return [File(word, name) for word, name in self.preview.listing(folder, _MOST_FILES)]
        return [
            *(File(word, shown_path(path, folder), path if path.isprintable() else "") for word, path in files),
            *(File(word, name, is_gits=True) for word, name in plan_listing(plan, folder, only_git=True)),
        ]

    @property
    def can_go_around(self) -> bool:
        """Whether the paths in the way could be left. Git's could not: the next commit would then revert the branch."""
        if self.preview is None or self.choice.only or self.choice.leave or self.choice.force:
            return False
        return bool(self.preview.way_around) and self.preview.plan.git_folders.isdisjoint(self.preview.way_around)

    @cached_property
    def uncertain(self) -> dict[str, Uncertain]:
        """What the form asks about, by the name of its field. The `pin` holds each name to its path.

        A script changes many files of a folder and a person few, so the files of the quietest folders come first.
        """
        if self.preview is None:
            return {}
        plan, folder = self.preview.plan, self.preview.project
        paths = [path for path in self.preview.uncertain if path not in plan.only]
        crowd, entries = Counter(map(os.path.dirname, paths)), {entry.path: entry for entry in plan.entries}
        paths.sort(key=lambda path: crowd[os.path.dirname(path)])
        return {
            f"leave.{number}": Uncertain(path, shown_path(path, folder), _what(entries.get(path)))
            for number, path in enumerate(paths)
        }

    def paths_of(self, ticked: Set[str]) -> list[str]:
        """The uncertain paths that a form's fields stand for."""
        if unknown := ticked - {*self.uncertain, _ALL}:
            raise ProposalError(f"nothing was undone, because {quote(min(unknown))} is none of the choices shown")
        return [file.path for field, file in self.uncertain.items() if field in ticked or _ALL in ticked]

    @property
    def remarks_beside_question(self) -> list[str]:
        doubt = self.preview.doubt if self.preview and self.uncertain else None
        return [remark for remark in self.remarks if not (doubt and remark.endswith(doubt))]

    @cached_property
    def diff(self) -> str:
        return self.preview.patch(self.preview.project) if self.preview else ""


class RedoOffer(NamedTuple):
    undo: PastUndo
    dry_run: Undone


def offer_undo(view: ReviewerView, choice: Choice, *, around: bool = False) -> UndoOffer:
    """Work out an undo for this reviewer. Paths may be given as from the run's project.

    With `around`, it leaves the files that are in its way.
    """
    run = view.run(choice.id)
    _check_theirs(view, [run.id])
    folder = named_from([item.record for item in run.items])
    choice = choice._replace(id=run.id, only=_paths_in(folder, choice.only), leave=_paths_in(folder, choice.leave))
    chosen = choose(view.storage, choice)
    preview = Preview(view.storage, choice, calls := chosen.calls(view.storage))
    # The runs are read after the preview, so that it has no call which they lack.
    offer = UndoOffer(_check_theirs(view, chosen.run_ids), choice, preview)
    if not (around and offer.can_go_around):
        return offer
    choice = choice._replace(leave=list(preview.conflicts))
    return UndoOffer(offer.runs, choice, Preview(view.storage, choice, calls))


def offer_redo(view: ReviewerView, run: ShownRun) -> RedoOffer | None:
    """The redo of the latest undo of a run's files, if that can be taken back, and by this reviewer."""
    if not (run.is_on_files and any(item.undo or item.partly_undone_by for item in run.items)):
        return None
    undos = undos_of(view.storage, named_from([item.record for item in run.items]))
    if (undo := next((undo for undo in undos if run.id in undo.run_ids), None)) is None:
        return None
    try:
        _check_theirs(view, undo.run_ids)
        return RedoOffer(undo, redo(view.storage, undo.id, dry_run=True))
    except (ProposalError, ChangesError):
        return None


def _paths_in(folder: str, paths: Sequence[str]) -> list[str]:
    if unfit := [path for path in paths if _IN_NO_PATH.search(path) or not path.strip()]:
        raise ProposalError(f"{quote(unfit[0])} is no path; name a file or folder of the project")
    return [os.path.join(folder, path) for path in paths]


def _changed_no_file(call: Call) -> bool:
    changes = call.changes
    return call.is_on_files and not (call.lost or (changes and (changes.entries or changes.refs or changes.left)))


def _what(undoing: PathChange | None) -> str:
    """What has happened to an uncertain path, given the change that would take that back. Git's folder has none."""
    if undoing is None or undoing.stays_folder:
        return "git's commits, branches and index"
    word = PathChange(undoing.path, undoing.after, undoing.before).word
    return f"{word}, with all that is in it" if undoing.has_folder else word


def _check_theirs(view: ReviewerView, run_ids: Sequence[str]) -> list[ShownRun]:
    runs = view.runs_by_id(run_ids)
    if len(runs) < len(run_ids) or not all(run.is_theirs for run in runs):
        raise ProposalError("some of these calls are for other reviewers to decide, so you cannot undo them")
    return runs
