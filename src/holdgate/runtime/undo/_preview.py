"""Works out what an undo would do to files, what would stay, and what stands in its way. It changes nothing."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, reduce
from itertools import chain

from holdgate.changes._git_state import git_folder_in
from holdgate.changes._hidden import Hidden, following_secrets
from holdgate.changes._model import ChangesError, shown_path, working_folder
from holdgate.changes._net import NetChanges
from holdgate.changes._store import StoredChanges, load
from holdgate.changes._undo_plan import UndoPlan
from holdgate.config._project import project_of
from holdgate.core._json import digest
from holdgate.core._paths import outermost, upwards, within
from holdgate.core._text import listing, shorten, visible
from holdgate.ledger._records import Record
from holdgate.runtime._changes import hidden_from
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._calls import Call, name_of, not_looked_at
from holdgate.runtime.undo._choice import Choice, choose, gateway_changes, real_paths
from holdgate.runtime.undo._claims import claimed_paths
from holdgate.runtime.undo._listing import plan_listing
from holdgate.runtime.undo._turns import MOVE_BACK, projects_of, turn_of

_FOUND_CHANGED = "what changed there earlier, while a command ran; `--only PATH --force` goes back to before that"
_PLURAL_VERBS = {"has": "have", "is": "are", "needs": "need", "shows": "show"}


class Preview:
    """The undo of some calls, as it would go now."""

    def __init__(self, storage: Storage, choice: Choice, found: Sequence[Call]) -> None:
        self._storage, self._choice, self._only = storage, choice, real_paths(choice.only)
        self._chosen = found
        self.found = [call for call in found if self._is_meant(call)]
        self.standing = [call for call in self.found if call.stands or (self._only and call.changes)]
        self.changes: list[StoredChanges] = [call.changes for call in self.standing if call.changes]
        self.plan = UndoPlan(self.changes, only=self._only, leave=self._real(choice.leave), force=choice.force)
        self.project = named_from([call.record for call in found])
        """The folder from which its sentences name files."""

    @property
    def calls(self) -> list[Record]:
        """The earliest first."""
        return [call.record for call in self.found]

    @property
    def files(self) -> list[tuple[str, str]]:
        """Each path that the undo would restore or remove, after that word."""
        return files_of(self.plan)

    def listing(self, cwd: str, most: int | None = 20) -> list[tuple[str, str]]:
        """`files` for people: shortened, and named as from `cwd`."""
        return plan_listing(self.plan, cwd, most)

    def patch(self, cwd: str) -> str:
        """The net diff of what would be taken back."""
        hidden = hidden_in([call.record for call in self._chosen])
        return net_patch(standing_net(self.changes, self.plan.is_chosen), hidden, cwd)

    @cached_property
    def conflicts(self) -> dict[str, str]:
        """The paths that make the undo refuse, each with the reason."""
        if self._choice.force:
            return self.plan.conflicts
        chosen = {call.record.id for call in self._chosen}
        return with_claims(self.plan, claimed_paths(self._storage, self.standing, chosen))

    @property
    def obstacles(self) -> list[str]:
        """Why the undo would refuse, if it would."""
        if gone := moved_away(self.plan, self.project):
            return gone
        return [*sentences(self.conflicts, self.project), *([] if self._may_leave_calls else self._beyond_undo)]

    @property
    def forceable(self) -> bool:
        """Whether the undo would refuse, and would not with `force`."""
        return bool(self.obstacles) and is_forceable(self.plan, self.project)

    @cached_property
    def way_around(self) -> list[str]:
        """The paths to leave, if the undo then goes on and has something to do.

        Git's state is left whole, since with a part of it the next commit would revert work, or bring it back.
        """
        gits = outermost(self.plan.git_folders)
        paths = sorted({git_folder_in(gits, path) or path for path in self.conflicts})
        if not paths or self.never_changed(paths):
            return []
        rest = Preview(self._storage, self._choice._replace(leave=[*self._choice.leave, *paths]), self._chosen)
        return paths if rest.files and not rest.obstacles else []

    @property
    def stays(self) -> list[str]:
        """What the undo would not take back, and what it cannot be sure of."""
        return self.stays_beside(self.plan.left)

    @cached_property
    def displaced(self) -> list[str]:
        return displaced_by(self.plan) if self._choice.force else []

    @property
    def uncertain(self) -> list[str]:
        return [] if self._choice.is_sure else self.plan.uncertain

    @property
    def doubt(self) -> str:
        """Says why some paths are `uncertain`."""
        calls = (c for c in self.standing if c.changes and (c.changes.uncertain or c.changes.unexplained))
        names = listing(list(dict.fromkeys(name_of(call.record) for call in calls)), 3)
        return f"nothing tells whether these changes are the work of {names}, or your own from the same time"

    @cached_property
    def pin(self) -> str:
        """A digest of the calls and files. It holds whatever is left, since that is chosen after a look at them."""
        if self._choice.leave:
            return Preview(self._storage, self._choice._replace(leave=()), self._chosen).pin
        paths = [self.files, sorted(self.conflicts), self.plan.uncertain, self.displaced]
        return digest(ascii([[call.id for call in self.calls], paths]))[:32]

    def never_changed(self, paths: Sequence[str]) -> list[str]:
        """Those of the paths at and below which the calls have changed nothing, as when one is mistyped."""
        return [path for path in paths if self._changed.isdisjoint(self._real([path]))]

    def stays_beside(self, left: Mapping[str, str]) -> list[str]:
        """`stays`, given the paths that the undo itself leaves."""
        own = {path: why for call in self.found if call.changes for path, why in call.changes.left.items()}
        # What one call has left to another of these calls does not stay.
        ours = {path for changes in self.changes for path in changes.paths}.union(self.plan.paths)
        meant = {path: why for path, why in own.items() if path not in ours and self._is_chosen(path)}
        notes = staying(meant | {path: why for path, why in left.items() if own.get(path) != why}, self.project)
        if self.uncertain:
            names = listing([shown_path(path, self.project) for path in self.uncertain], 5)
            notes.append(f"uncertain: {names}; {self.doubt}")
        in_part = (path for call in self.found if call.changes for path in self.plan.found_changed(call.changes))
        notes += staying(dict.fromkeys(in_part, _FOUND_CHANGED), self.project)
        if self.plan.on_remotes:
            notes.append(f"the commits stay on {listing(self.plan.on_remotes, 3)}, so a pull brings them back")
        if self.plan.steps and not (notes or self.files):
            notes.append("the files were as before already, so none is touched")
        if outward := [name_of(call.record) for call in self.found if call.may_reach_out]:
            notes.append(f"whatever {listing(outward, 3)} did on the network or in a service stays")
        if not self._only:
            notes += [*(self._beyond_undo if self._may_leave_calls and self._choice.onward else ()), *self._gateways]
            notes.append(not_looked_at(((call.record, call.changes) for call in self.found), self.project))
        return [*filter(None, notes), *dropped_commits(self.plan)]

    @property
    def _may_leave_calls(self) -> bool:
        """An undo from a turn on takes back all of its calls, or none."""
        return self._choice.force or not self._choice.onward

    @property
    def _beyond_undo(self) -> list[str]:
        return [
            f"{name_of(call.record)} in run {call.record.run_id} cannot be taken back: {call.lost or 'it has no undo'}"
            for call in self.found
            if call.lost or not (call.is_on_files or call.has_tool_undo or self._only)
        ]

    @property
    def _gateways(self) -> list[str]:
        if not self.found:
            return []
        first = min(self.calls, key=lambda record: record.seq)
        changes = gateway_changes(self._storage, first, turn_of(self._storage.ledger, first.run_id).at.timestamp())
        tools = listing(sorted({record.tool for record in changes}), 5)
        why = f"calls through a gateway are not taken back ({tools}); `holdgate log` shows those since this turn began"
        return [why] if changes else []

    @cached_property
    def _changed(self) -> set[str]:
        """The paths at or below which the calls have changed something."""
        entries = (entry for each in self.changes for entry in (*each.entries, *each.spared, *each.refs))
        return {path for entry in entries for path in upwards(entry.path)}

    def _real(self, paths: Sequence[str]) -> list[str]:
        """The paths to leave. A link stands for what it leads to only if the calls have not changed the link itself."""
        sides = (real_paths([path]) for path in paths)
        return [path for each in sides for path in (each[:1] if each[0] in self._changed else each)]

    def _is_meant(self, call: Call) -> bool:
        """A path that is named is tried again although an undo has left it, and by force even if it is another's."""
        if not self._only or call.changes is None:
            return not call.is_undone and (not self._only or bool(call.lost))
        entries = (entry for _, entry in call.changes.undoable(again=True, spared=self._choice.force))
        return any(self._is_chosen(entry.path) for entry in chain(entries, call.changes.undoable_refs(again=True)))

    def _is_chosen(self, path: str) -> bool:
        return not self._only or any(within(path, chosen) for chosen in self._only)


def preview(storage: Storage, choice: Choice) -> Preview:
    return Preview(storage, choice, choose(storage, choice).calls(storage))


def standing_net(changes: Sequence[StoredChanges], is_chosen: Callable[[str], bool] = lambda path: True) -> NetChanges:
    """The net changes of some calls, without the paths that an undo of single files has taken back already."""
    net, standing = NetChanges(changes), {entry.path for each in changes for entry in each.standing}
    undone = {entry.path for each in changes for entry in each.own} - standing
    net.entries = [entry for entry in net.entries if entry.path not in undone and is_chosen(entry.path)]
    return net


def named_from(calls: Sequence[Record]) -> str:
    """The calls' project, or the one within it in which this process is."""
    project, here = next((project for call in calls for project in projects_of(call)), ""), working_folder()
    return project_of(here) if project and here and within(project_of(here), project) else project


def files_of(plan: UndoPlan) -> list[tuple[str, str]]:
    return [*(("restored", path) for path in plan.restored), *(("removed", path) for path in plan.removed)]


def hidden_in(calls: Sequence[Record]) -> Hidden:
    """What no diff of some calls shows: confidential files, wherever the calls have moved them, and secret values.

    The earliest call comes first.
    """
    by_project = {record.project: hidden_from(record) for record in calls}.values()
    masks = [*(each.mask for each in by_project), *(record.scrub for record in calls)]
    hidden = Hidden(
        cache(lambda path: any(each.covers(path) for each in by_project)),
        lambda text: reduce(lambda masked, mask: mask(masked), masks, text),
    )
    stored = []
    for id in filter(None, (record.changes_id for record in calls)):
        with suppress(ChangesError):
            stored.append(load(id))
    return following_secrets(hidden, ((changes.entries, changes.hunks) for changes in stored))


def net_patch(net: NetChanges | UndoPlan, hidden: Hidden, cwd: str) -> str:
    """A diff that is masked as a whole, since a secret argument may also be part of a file's name."""
    return hidden.mask(net.patch(cwd, Hidden(hidden.covers)))


def moved_away(plan: UndoPlan, project: str) -> list[str]:
    """The obstacle that a project's folder is gone, unless the calls removed it. Its files would only seem removed."""
    is_gone = not os.path.isdir(project) and not any(project in changes.paths for changes in plan.several)
    if is_gone and any(within(path, project) for changes in plan.several for path in changes.paths):
        return [f"{shown_path(project)} is gone; if the project was moved, {MOVE_BACK}"]
    return []


def is_forceable(plan: UndoPlan, project: str) -> bool:
    return not (moved_away(plan, project) or plan.with_force(True).conflicts)


def with_claims(plan: UndoPlan, claims: Mapping[str, str]) -> dict[str, str]:
    """A plan's conflicts, and those of its paths on which another call has a claim. A claim is the better reason."""
    touched = {*plan.restored, *plan.removed, *plan.conflicts}
    return {**plan.conflicts, **{path: why for path, why in claims.items() if path in touched}}


def displaced_by(forced: UndoPlan) -> list[str]:
    """The paths that have changed since, so that only a forced undo replaces them."""
    plain = forced.with_force(False)
    return [path for _, path in files_of(forced) if path in plain.conflicts or path in plain.left]


def dropped_commits(forced: UndoPlan) -> list[str]:
    notes = []
    for folder, commits in forced.later_commits().items():
        staged = "" if f"{folder}/index" in forced.paths else "; their changes stay staged until `git reset`"
        named = listing([visible(shorten(commit, 60)) for commit in commits], 3)
        notes.append(f"later commits leave the branch too: {named}{staged}")
    return notes


def staying(reasons: Mapping[str, str], project: str) -> list[str]:
    return [f"not taken back: {names} ({why})" for names, why in _by_reason(reasons, project)]


def sentences(reasons: Mapping[str, str], project: str) -> list[str]:
    several = Counter(reasons.values())
    return [
        f"{names} {_said_of_several(why) if several[why] > 1 else why}" for names, why in _by_reason(reasons, project)
    ]


def _said_of_several(predicate: str) -> str:
    verb, _, rest = predicate.partition(" ")
    return f"{_PLURAL_VERBS.get(verb, verb)} {rest}"


def _by_reason(reasons: Mapping[str, str], project: str) -> list[tuple[str, str]]:
    names: dict[str, list[str]] = {}
    for path, why in reasons.items():
        names.setdefault(why, []).append(shown_path(path, project))
    return [(listing(sorted(paths), 5), why) for why, paths in names.items()]
