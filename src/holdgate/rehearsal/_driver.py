"""Rehearses a command. The Bash tool, `holdgate rehearse` and the hook all come through here.

    1. Run the command in a view. If there is none to be had, the command has not run, and needs the real world.
    2. If it did not finish, nothing of it stays.
    3. Read its changes, and let the policy decide by them. A denial stands, whatever else it did.
    4. If the view made a difference to it, nothing of it stays, and it needs the real world. Where its changes needed
       a person, or it went for a secret, a person must still be asked.

Nothing here runs a command outside a view. What comes of it is a prepared call, which a door keeps, sets aside for a
person, or discards. See `_outcome.py`.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING

from holdgate.changes._model import ChangesError
from holdgate.changes._store_folder import Workspace, plain_errors, store_folder
from holdgate.core._decide import Scope
from holdgate.core._paths import within
from holdgate.policy._files._secret_values import MaskedStream, mask_for
from holdgate.policy._files._zones import Zone, Zones
from holdgate.policy._rulebook import Rulebook
from holdgate.process._bash import BASH, Shell, Started, command_env
from holdgate.process._runner import Echo, Hearing
from holdgate.rehearsal._covers import Covers, covers_for
from holdgate.rehearsal._fallback import Fallback, foreseen, not_rehearsed
from holdgate.rehearsal._obstacles import Obstacle, unfit_system
from holdgate.rehearsal._view import ViewedCommand

if TYPE_CHECKING:
    from holdgate.rehearsal._outcome import Rehearsal

Watch = Callable[[Started], AbstractContextManager[object]]

_TRIAL_SECONDS = 30
_MOST_MASKED_LINES = 1000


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
) -> "Rehearsal":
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
        return _unrehearsed(scope.cwd, not_rehearsed(obstacle.cause))
    env = command_env() if env is None else env
    if fallback := foreseen(command, scope.cwd, env):
        return _unrehearsed(scope.cwd, fallback)
    try:
        with plain_errors("prepare its view"), ExitStack() as unless_kept:
            work = Workspace(changes_id)
            unless_kept.callback(work.discard)
            covers = covers_for(rulebook, scope, ledger)
            lines = islice(covers.tracked_lines(), _MOST_MASKED_LINES)
            mask = mask_for([*scope.folders, scope.cwd], {**os.environ, **env}, lines)
            writable, hearing = writable_folders(rulebook, scope), Hearing(echo, partial(MaskedStream, mask))
            viewed = ViewedCommand(command, scope.cwd, env, timeout, writable, covers, work.folder, hearing, shell)
            with closing(viewed), watch(viewed):
                from holdgate.rehearsal._inspection import (
                    Inspection,  # A cold process loads this while the view is built.
                )

                inspection = Inspection(viewed, work, rulebook, scope)
                seen = inspection.wait(patience)
            rehearsal = inspection.outcome(seen)
            if rehearsal.changes is not None:
                unless_kept.pop_all()
            return rehearsal
    except ChangesError as error:
        return _unrehearsed(scope.cwd, not_rehearsed(str(error)))


def writable_folders(rulebook: Rulebook, scope: Scope) -> list[str]:
    """The real folders that a rehearsal may change. They can lie within each other."""
    zones = Zones(rulebook.files(scope))
    at_home = [folder for folder, zone in zones.tops.items() if zone is Zone.CACHE and within(folder, zones.home)]
    return [folder for folder in zones.tops if folder not in at_home and folder != "/" and os.path.isdir(folder)]


def _unrehearsed(cwd: str, fallback: Fallback) -> "Rehearsal":
    from holdgate.rehearsal._outcome import unrehearsed

    return unrehearsed(cwd, fallback)


def why_no_rehearsal() -> Obstacle | None:
    """What keeps this system from rehearsing, found by one real trial."""
    return unfit_system() or _trial(store_folder())


@cache
def _trial(store: str) -> Obstacle | None:
    try:
        with plain_errors("prepare a view"), ExitStack() as afterwards:
            work = Workspace()
            afterwards.callback(work.discard)
            os.mkdir(folder := os.path.join(work.folder, "trial"))
            trial = ViewedCommand(": >tried", folder, command_env(), _TRIAL_SECONDS, [folder], Covers(), work.folder)
            afterwards.callback(trial.close)
            seen = trial.wait()
    except ChangesError as error:
        return Obstacle(str(error), f"make {store} writable, or point XDG_STATE_HOME at a folder that is")
    if seen.obstacle or seen.end.exit_code == 0:
        return seen.obstacle
    said = seen.end.stderr.text.strip()
    return Obstacle(f"a trial command {trial.ending(seen.end)}{said and ': '}{said}", "check that bash works")
