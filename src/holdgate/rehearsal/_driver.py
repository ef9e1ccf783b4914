"""Rehearses a command. The Bash tool, `holdgate rehearse` and the hook all come through here.

    1. Run the command in a view. If there is none to be had, the command has not run, and needs the real world.
    2. If it did not finish, nothing of it stays.
    3. Read its changes, and let the policy decide by them. A denial stands, whatever else it did.
    4. If the view made a difference to it, nothing of it stays, and it needs the real world. Where its changes needed
       a person, or it went for a secret, a person must still be asked.

Nothing here runs a command outside a view. What comes of it is a prepared call, which a door keeps, sets aside for a
person, or discards. `take_up` gives one that was set aside again, in any process.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache, partial

from holdgate.changes._model import ChangesError
from holdgate.changes._store import StoredChanges, load
from holdgate.changes._store_folder import Workspace, plain_errors, store_folder
from holdgate.core._decide import Decision, Scope, Verdict
from holdgate.core._prepared import Reading
from holdgate.core._result import Report
from holdgate.core._text import listing
from holdgate.core._tiers import Tier
from holdgate.policy._files._secret_values import MaskedStream, mask_for
from holdgate.policy._rulebook import Rulebook
from holdgate.process._bash import BASH, Shell, Started, command_env, folder_named
from holdgate.process._runner import Echo, Hearing
from holdgate.rehearsal._fallback import Fallback, foreseen, not_rehearsed
from holdgate.rehearsal._hidden import Covers, covers_for
from holdgate.rehearsal._inside._notes import OBSTACLE, OWN_INDEX, Notes
from holdgate.rehearsal._judge import cached, gate_bytecode, incidental, writable_folders
from holdgate.rehearsal._layers import read_layers
from holdgate.rehearsal._needs import Needs
from holdgate.rehearsal._obstacles import Obstacle, unfit_system
from holdgate.rehearsal._outcome import NO_CHANGES, Rehearsal, decision_on
from holdgate.rehearsal._processes import ticks_since_boot
from holdgate.rehearsal._view import Places, Seen, ViewedCommand

Watch = Callable[[Started], AbstractContextManager[object]]

_TRIAL_SECONDS = 30


def rehearse(
    command: str,
    rulebook: Rulebook,
    scope: Scope,
    *,
    shell: Shell = BASH,
    env: dict[str, str] | None = None,
    timeout: float | None = None,
    patience: float | None = None,
    ledger: str | None = None,
    echo: Echo | None = None,
    watch: Watch = closing,
    changes_id: str | None = None,
) -> Rehearsal:
    """Rehearse a command in `scope.cwd`.

    Args:
        env: By default this process's, as a command inherits it.
        patience: Seconds after which it is stopped if it is known by then to need the real world.
        ledger: The URL of a ledger to hide, besides the default one.
        echo: Hears the output as it comes. Like the report, it has the values of secrets masked.
        watch: Surrounds the wait for the command, and may close it early.
        changes_id: The id for its changes, if a record names them already.
    """
    if obstacle := unfit_system():
        return _not_rehearsed(scope.cwd, obstacle.cause)
    env = command_env() if env is None else env
    if fallback := foreseen(command, scope.cwd, env):
        return _unrehearsed(scope.cwd, fallback)
    try:
        with plain_errors("prepare its view"), ExitStack() as unless_kept:
            work = Workspace(changes_id)
            unless_kept.callback(work.discard)
            mask, covers = (
                mask_for([*scope.folders, scope.cwd], {**os.environ, **env}),
                covers_for(rulebook, scope, ledger),
            )
            places = Places(writable_folders(rulebook, scope), covers, work.folder)
            viewed = ViewedCommand(
                command, scope.cwd, env, timeout, places, Hearing(echo, partial(MaskedStream, mask)), shell
            )
            with closing(viewed), watch(viewed):
                review = _Review(viewed, work, covers, env, rulebook, scope)
                seen = review.wait(patience)
            rehearsal = review.outcome(seen)
            if rehearsal.changes is not None:
                unless_kept.pop_all()
            return rehearsal
    except ChangesError as error:
        return _not_rehearsed(scope.cwd, str(error))


class _Review:
    """Takes the steps after the first, for a command that has been started."""

    def __init__(
        self, viewed: ViewedCommand, work: Workspace, covers: Covers, env: dict[str, str], rules: Rulebook, scope: Scope
    ) -> None:
        self._viewed, self._work, self._covers = viewed, work, covers
        self._env, self._rulebook, self._scope = env, rules, scope
        self._started, self._was_stuck = ticks_since_boot(), False

    def wait(self, patience: float | None) -> Seen:
        """A command that waits for what the view lacks would never end."""
        while patience and not self._was_stuck and self._viewed.process.wait(patience) is None:
            if self._needs(self._viewed.notes(), failed=False):
                self._was_stuck = True
                self._viewed.close()
        return self._viewed.wait()

    def outcome(self, seen: Seen) -> Rehearsal:
        viewed, end, cwd = self._viewed, seen.end, self._scope.cwd
        if seen.obstacle and not (seen.notes.keys() - {OBSTACLE} or viewed.used_layers()):
            return _not_rehearsed(cwd, seen.obstacle.cause)
        report = viewed.report(end.stdout, end.stderr, end)
        ending = "was stopped, because it was filling the disk" if seen.filled_disk else viewed.ending(end)
        error = None if end.exit_code == 0 else f"the command {ending}"
        audit = {**report.audit, "rehearsed": True, "changes": NO_CHANGES}
        rehearsal = Rehearsal(cwd, report._replace(error=error, audit=audit))
        rehearsal.status = 128 + end.signal if end.signal else 1 if end.exit_code is None else end.exit_code
        needs = self._needs(seen.notes, failed=end.exit_code != 0 and not self._was_stuck, output=report.output)
        if seen.obstacle:
            needs.add("broke off: {}", seen.obstacle.cause)
        elif not seen.complete and not (needs and (end.timed_out or self._was_stuck)):
            rehearsal.report = rehearsal.report._replace(error=f"the command {ending}; none of its changes were kept")
            return rehearsal
        try:
            changes = self._changes(seen, needs)
        except ChangesError as failure:
            rehearsal.fallback = Fallback(f"its rehearsal failed: {failure}", "what it changed is not known")
            return rehearsal
        decision = decision_on(changes, self._rulebook, self._scope, needs.refused) if needs else None
        if decision and not decision.forbidden:
            rehearsal.fallback = Fallback(f"in its rehearsal it {needs}", _why_ask(decision, needs, seen))
            return rehearsal
        rehearsal.changes, rehearsal.reached, rehearsal.folder = (
            changes,
            needs.in_passing,
            folder_named(seen.last_folder),
        )
        rehearsal.report = rehearsal.report._replace(audit={**audit, "changes": changes.summary})
        if decision:
            rehearsal.decide(decision)
        else:
            rehearsal.judge(self._rulebook, self._scope)
        return rehearsal

    def _needs(self, notes: Notes, *, failed: bool, output: str = "") -> Needs:
        needs = Needs(notes, self._covers, self._scope.cwd, self._started, failed=failed, output=output)
        needs.look_outside(self._env, self._rulebook)
        return needs

    def _changes(self, seen: Seen, needs: Needs) -> StoredChanges:
        rulebook, scope = self._rulebook, self._scope
        indexes = {os.fsdecode(index) for (index,) in seen.notes.get(OWN_INDEX, ())}

        def leave_out(written: list[str]) -> set[str]:
            return gate_bytecode(rulebook, scope, written) | indexes

        with plain_errors("read what the command changed"):
            layers = self._viewed.used_layers()
            changes = read_layers(self._work, layers, incidental(rulebook, scope), leave_out, needs.add_path)
            needs.look_at(changes.entries, cached(rulebook, scope))
        return changes


def _why_ask(decision: Decision, needs: Needs, seen: Seen) -> str:
    """Why a person must be asked before a command runs for real. What the mode alone asks, it asks there too."""
    if decision.verdict is not Verdict.APPLY and (decision.effect or decision.tier is not Tier.REVERSIBLE):
        return decision.cause or decision.reason
    if needs.secrets:
        return f"for real, it would get at {listing(needs.secrets, 3)}"
    return "" if seen.complete else "it did not finish, so what else it does is not known"


def take_up(shown: Reading, rulebook: Rulebook, scope: Scope) -> Rehearsal:
    """A rehearsal that was set aside with this reading, judged again.

    If it can no longer be kept, its reading has a refusal, and another `before`, which makes its proposal stale.
    """
    assert shown.changes_id
    result = shown.after["result"]
    rehearsal = Rehearsal(result["cwd"], Report(result["output"], result["error"], audit=result["audit"]))
    rehearsal.folder, rehearsal.reached = result["folder"], result["reached"]
    rehearsal.status = result.get("status", result["audit"].get("exit_code") or 0)
    try:
        rehearsal.changes = load(shown.changes_id)
        if not (why := rehearsal.changes.conflict()):
            rehearsal.judge(rulebook, scope)
            rehearsal.reading = rehearsal.reading._replace(before=shown.before)
            return rehearsal
    except ChangesError as error:
        why = str(error)
    stale = Rehearsal(rehearsal.cwd, Report(error=why))
    stale.reading = Reading(True, before={"stale": why}, refusal=why)
    return stale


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
                places = Places([folder], Covers(), work.folder)
                trial = ViewedCommand(": >tried", folder, command_env(), _TRIAL_SECONDS, places)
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


def _not_rehearsed(cwd: str, cause: str) -> Rehearsal:
    return _unrehearsed(cwd, not_rehearsed(cause))


def _unrehearsed(cwd: str, fallback: Fallback) -> Rehearsal:
    rehearsal = Rehearsal(cwd, Report("", fallback.why, audit={"rehearsed": False}))
    rehearsal.fallback = fallback
    return rehearsal
