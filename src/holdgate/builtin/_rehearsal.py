"""Rehearsing a command, and what comes of it. The Bash tool, `holdgate rehearse` and the hook all come through here.

    1. Run the command in a view. If there is none to be had, the command has not run, and needs the real world.
    2. If it did not finish, nothing of it stays.
    3. If it failed after reaching past the view, nothing of it stays, and it needs the real world.
    4. Otherwise read its changes, and let the policy decide by them.

Nothing here runs a command outside a view, and nothing is kept until `Rehearsed.keep` is called.
The hook loads this module in a cold process, so it imports nothing heavy.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import cache, partial
from itertools import islice
from threading import Thread
from typing import Any, Self

from holdgate.changes._layers import read_layers
from holdgate.changes._model import LINK, ChangesError, shown_path
from holdgate.changes._store import Workspace, plain_errors, store_folder
from holdgate.changes._stored import StoredChanges, load_changes
from holdgate.core._decide import Decision, Finding, Scope, Verdict, tighter, weigh
from holdgate.core._prepared import Reading
from holdgate.core._result import Report
from holdgate.core._text import listing, visible
from holdgate.core._tiers import Tier
from holdgate.policy._files._git import is_ordinary_work
from holdgate.policy._files._places import is_hidden_store, protected_name
from holdgate.policy._rehearsal._changes import gate_bytecode, incidental, judge_changes, writable_folders
from holdgate.policy._rehearsal._hidden import hidden_paths
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import UNCONFINED
from holdgate.policy._rules._paths import inside
from holdgate.process._bash import Started, add_line, command_env, folder_named
from holdgate.process._runner import Echo, Finished
from holdgate.process._view import Obstacle, Places, ViewedCommand, unfit_system

Watch = Callable[[Started], AbstractContextManager[object]]

_NO_CHANGES = {"added": 0, "changed": 0, "removed": 0}
_MOST_HIDDEN_APART, _MOST_LEADING = 500, 50
_REFUSAL = re.compile(
    r"^.*(?:permission denied|EACCES|unsupported file type|regular files).*$", re.IGNORECASE | re.MULTILINE
)
_TRIAL_SECONDS = 30


class Rehearsed:
    """What came of a rehearsal. Whoever has one calls `discard` last, whether or not it was kept."""

    needs_real = ""
    """Why the command is to be decided as it would be without rehearsal, if it is."""
    changes: StoredChanges | None = None
    decision: Decision | None = None
    """How its changes are decided. Both are None where there is nothing to keep."""
    folder: str | None = None
    """Where the shell was at its end."""
    end = Finished()
    reached: Sequence[str] = ()
    """What was out of its reach."""
    hidden: Sequence[str] = ()
    """The hidden files that it failed on."""

    def __init__(self, cwd: str, report: Report) -> None:
        self.cwd, self.report = cwd, report
        self.clearing: Thread | None = None

    @classmethod
    def load(cls, after: Any) -> Self:
        """A rehearsal that was set aside, from its reading's `after`. Raises `ChangesError` if that is gone."""
        result = after["result"]
        rehearsed = cls(result["cwd"], Report(result["output"], result["error"], audit=result["audit"]))
        rehearsed.folder, rehearsed.reached, rehearsed.hidden = result["folder"], result["reached"], result["hidden"]
        rehearsed.changes = load_changes(after)
        return rehearsed

    @property
    def remarks(self) -> list[str]:
        """What the model must know besides the command's output."""
        remarks = [self.changes.note] if self.changes and self.changes.note else []
        if self.reached:
            remarks.append(f"it ran in a rehearsal, out of reach of {listing(self.reached, 5)}")
        if self.hidden:
            remarks.append(f"it ran in a rehearsal, which hides {listing(self.hidden, 5)}")
        if self.reached or self.hidden:
            remarks[-1] += f"; if it needs that, set {UNCONFINED} to ask for it"
        return remarks

    def judge(self, rulebook: Rulebook, scope: Scope) -> Decision:
        """Decide the changes, which must not have been kept yet."""
        assert self.changes
        entries = self.changes.entries
        written = [entry.path for entry in entries if entry.after]
        removed = [entry.path for entry in entries if not entry.after]
        links = [entry.path for entry in entries if entry.after and entry.after.kind == LINK]
        self.decision = judge_changes(rulebook, scope, written, removed, links)
        if not self.decision.forbidden and (why := self.changes.no_room() or self.changes.shuts_out()):
            self.decision = tighter(weigh(Finding(Tier.IRREVERSIBLE, None, why), rulebook.mode), self.decision)
        return self.decision

    def reading(self) -> Reading:
        """What a record holds. Its `after` has all that `load` needs."""
        assert self.changes
        report, changes = self.report, self.changes
        result = {"output": report.output, "error": report.error, "audit": dict(report.audit), "cwd": self.cwd}
        result |= {"folder": self.folder, "reached": list(self.reached), "hidden": list(self.hidden)}
        reading = changes.reading(self.cwd, first=self._beyond_the_project())
        facts = {"rehearsed": True, "changes": changes.summary}
        return reading._replace(after={**changes.mark, "result": result}, decision=self.decision, audit=facts)

    def keep(self) -> Report:
        """Put all of the changes into effect or none, and give the command's own output and status."""
        report = self.report
        if self.changes is None:
            return report
        try:
            self.changes.keep()
        except ChangesError as error:
            self.changes.discard()
            self.changes = self.folder = None
            why = f"nothing of the command was kept: {error}; run it again"
            return report._replace(error=why, audit={**report.audit, "changes": _NO_CHANGES})
        output = report.output
        for remark in self.remarks:
            output = add_line(output, f"[{remark}]\n")
        return report._replace(output=output)

    def discard(self) -> None:
        if self.changes is not None:
            self.changes.discard()
        if self.clearing is not None:
            self.clearing.join()

    def _beyond_the_project(self) -> list[str]:
        """The paths that an approver must not miss among a thousand others."""
        if self.changes is None or self.decision is None or self.decision.verdict is Verdict.APPLY:
            return []
        cwd, protected, outside = os.path.realpath(self.cwd), [], []
        for entry in self.changes.entries:
            path, (_, is_git, name) = entry.path, entry.path.partition("/.git/")
            if entry.has_folder or entry.incidental or (is_git and is_ordinary_work(name)):
                continue
            if path == self.decision.part or protected_name(path.removeprefix(cwd)):
                protected.append(path)
            elif not inside(path, cwd):
                outside.append(path)
        return [*protected, *outside][:_MOST_LEADING]


def rehearse(
    command: str,
    rulebook: Rulebook,
    scope: Scope,
    *,
    env: dict[str, str] | None = None,
    timeout: float | None = None,
    ledger: str | None = None,
    echo: Echo | None = None,
    watch: Watch = closing,
) -> Rehearsed:
    """Rehearse a command in `scope.cwd`.

    Args:
        env: By default this process's, as a command inherits it.
        ledger: The URL of a ledger to hide, besides the default one.
        echo: Hears the output as it comes.
        watch: Surrounds the wait for the command, and may close it early.
    """
    if obstacle := unfit_system():
        return _not_rehearsed(scope.cwd, obstacle.cause)
    unwanted: list[Workspace] = []
    try:
        with plain_errors("prepare its view"):
            unwanted.append(scaffold := Workspace())
            unwanted.append(work := Workspace())
            writable, hidden = writable_folders(rulebook, scope), _to_hide(rulebook, scope, ledger)
            env = command_env() if env is None else env
            places = Places(writable, hidden, layers=work.folder, scaffold=scaffold.folder)
            viewed = ViewedCommand(command, scope.cwd, env, timeout, places, echo)
        with closing(viewed), watch(viewed):
            seen = viewed.wait()
        if seen.obstacle:
            return _not_rehearsed(scope.cwd, seen.obstacle.cause)
        end = seen.end
        ending = "was stopped, because it was filling the disk" if seen.filled_disk else viewed.ending(end)
        report = viewed.report(end.stdout, end.stderr, end)
        report = report._replace(audit={**report.audit, "rehearsed": True, "changes": _NO_CHANGES})
        rehearsed = Rehearsed(scope.cwd, report)
        rehearsed.end, rehearsed.reached = end, [visible(each) for each in seen.reached]
        if not seen.complete:
            rehearsed.report = report._replace(error=f"the command {ending}; none of its changes were kept")
            return rehearsed
        if end.exit_code != 0:
            report = rehearsed.report = report._replace(error=f"the command {ending}")
            rehearsed.hidden = _failed_on(hidden, report.output, scope.cwd)
            if seen.reached:
                rehearsed.needs_real = f"its rehearsal failed after reaching for {listing(rehearsed.reached, 5)}"
                return rehearsed
        # On some disks, removing the overlays' twenty folders takes as long as all the rest.
        unwanted.remove(scaffold)
        rehearsed.clearing = Thread(target=scaffold.discard, name="holdgate-clear")
        rehearsed.clearing.start()
        with plain_errors("read what the command changed"):
            layers, leave_out = viewed.used_layers(), partial(gate_bytecode, rulebook, scope)
        rehearsed.changes = read_layers(work, layers, incidental(rulebook, scope), leave_out=leave_out)
        rehearsed.report = report._replace(audit={**report.audit, "changes": rehearsed.changes.summary})
        rehearsed.folder = folder_named(seen.last_folder)
        rehearsed.judge(rulebook, scope)
        unwanted.remove(work)  # It is the changes' from now on.
        return rehearsed
    except ChangesError as error:
        return _not_rehearsed(scope.cwd, str(error))
    finally:
        for each in unwanted:
            each.discard()


def take_up(after: Any, rulebook: Rulebook, scope: Scope) -> tuple[Rehearsed | None, Reading]:
    """An approved rehearsal, judged again. If it can no longer be kept, the reading makes its proposal stale."""
    try:
        rehearsed = Rehearsed.load(after)
        assert rehearsed.changes
        if not (why := rehearsed.changes.conflict()):
            rehearsed.judge(rulebook, scope)
            return rehearsed, rehearsed.reading()
    except ChangesError as error:
        why = str(error)
    return None, Reading(True, before={"stale": why}, refusal=why)


def why_no_rehearsal() -> Obstacle | None:
    """What keeps this system from rehearsing, found by one real trial."""
    return unfit_system() or _trial(store_folder())


@cache
def _trial(store: str) -> Obstacle | None:
    try:
        with plain_errors("prepare a view"):
            work = Workspace()
            try:
                os.mkdir(folder := os.path.join(work.folder, "trial"))
                places = Places([folder], [], layers=work.folder, scaffold=work.folder)
                trial = ViewedCommand(": >made", folder, command_env(), _TRIAL_SECONDS, places)
                with closing(trial):
                    seen = trial.wait()
            finally:
                work.discard()
    except ChangesError as error:
        return Obstacle(str(error), f"make {store} writable, or point XDG_STATE_HOME at a folder that is")
    if seen.obstacle or seen.end.exit_code == 0:
        return seen.obstacle
    said = seen.end.stderr.text.strip()
    return Obstacle(f"a trial command {trial.ending(seen.end)}{said and ': '}{said}", "check that bash works")


def _not_rehearsed(cwd: str, cause: str) -> Rehearsed:
    why = f"it could not be rehearsed: {cause}"
    rehearsed = Rehearsed(cwd, Report("", why, audit={"rehearsed": False}))
    rehearsed.needs_real = why
    return rehearsed


def _to_hide(rulebook: Rulebook, scope: Scope, ledger: str | None) -> list[str]:
    """A folder of the project is hidden file by file. If it looked empty, `git commit -a` would record that."""
    working = rulebook.files(scope).folders
    hidden = [store_folder()]  # It may be a link to another disk.
    for path in hidden_paths(rulebook, scope, ledger):
        if any(inside(path, folder) for folder in working) and os.path.isdir(path) and not is_hidden_store(path):
            files = list(islice(_files_in(path), _MOST_HIDDEN_APART + 1))
            hidden += files if len(files) <= _MOST_HIDDEN_APART else [path]
        else:
            hidden.append(path)
    return hidden


def _files_in(folder: str) -> Iterator[str]:
    """Its files, and the folders that cannot be listed."""
    try:
        with os.scandir(folder) as found:
            entries = list(found)
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path)
        elif not entry.is_symlink():
            yield entry.path


def _failed_on(hidden: Sequence[str], output: str, cwd: str) -> list[str]:
    refusals = "\n".join(_REFUSAL.findall(output))
    named = (path for path in hidden if os.path.basename(path) in refusals and os.path.isfile(path))
    return [shown_path(path, os.path.realpath(cwd)) for path in named]
