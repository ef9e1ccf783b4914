"""Waits for a command in a view, and finds what comes of it."""

import os
from collections.abc import Collection

from holdgate.changes._model import ChangesError
from holdgate.changes._store import StoredChanges
from holdgate.changes._store_folder import Workspace, plain_errors
from holdgate.core._decide import Decision, Scope, Verdict
from holdgate.core._text import listing
from holdgate.core._tiers import Tier
from holdgate.policy._files._zones import Zone, Zones
from holdgate.policy._rulebook import Rulebook
from holdgate.rehearsal._fallback import Fallback, not_rehearsed
from holdgate.rehearsal._inside._notes import IN_PLACE, OBSTACLE, OWN_INDEX, Notes
from holdgate.rehearsal._layers import read_layers
from holdgate.rehearsal._needs import Needs
from holdgate.rehearsal._outcome import NO_CHANGES, Rehearsal, decision_on, unrehearsed
from holdgate.rehearsal._view import Seen, ViewedCommand


class Inspection:
    """Takes the driver's steps after the first, for a command that has been started."""

    def __init__(self, viewed: ViewedCommand, work: Workspace, rulebook: Rulebook, scope: Scope) -> None:
        self._viewed, self._work, self._rulebook, self._scope = viewed, work, rulebook, scope
        self._was_stuck = False

    def wait(self, patience: float | None) -> Seen:
        """Wait for the command, but stop one that waits for what the view lacks, since it would never end."""
        while patience and not self._was_stuck and self._viewed.process.wait(patience) is None:
            if self._needs(self._viewed.notes(), failed=False):
                self._was_stuck = True
                self._viewed.close()
        return self._viewed.wait()

    def outcome(self, seen: Seen) -> Rehearsal:
        viewed, end, cwd = self._viewed, seen.end, self._scope.cwd
        if seen.obstacle and not (seen.notes.keys() - {OBSTACLE} or viewed.used_layers()):
            return unrehearsed(cwd, not_rehearsed(seen.obstacle.cause))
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
        rehearsal.changes, rehearsal.reached = changes, needs.in_passing
        rehearsal.folder = os.fsdecode(seen.last_folder) or None
        rehearsal.report = rehearsal.report._replace(audit={**audit, "changes": changes.summary})
        if decision:
            rehearsal.decide(decision)
        else:
            rehearsal.judge(self._rulebook, self._scope)
        return rehearsal

    def _needs(self, notes: Notes, *, failed: bool, output: str = "") -> Needs:
        needs = Needs(notes, self._viewed.covers, self._scope.cwd, failed=failed, output=output)
        needs.look_outside(self._viewed.env, self._rulebook)
        return needs

    def _changes(self, seen: Seen, needs: Needs) -> StoredChanges:
        zones = Zones(self._rulebook.files(self._scope))
        indexes, dated = ({os.fsdecode(path) for (path,) in seen.notes.get(kind, ())} for kind in (OWN_INDEX, IN_PLACE))

        def leave_out(written: list[str]) -> set[str]:
            return gate_bytecode(self._rulebook, self._scope, written) | indexes

        def is_incidental(path: str) -> bool:
            return zones.of(path)[1] in (Zone.TEMPORARY, Zone.CACHE)

        with plain_errors("read what the command changed"):
            layers = self._viewed.used_layers()
            changes = read_layers(self._work, layers, is_incidental, leave_out, needs.add_path, dated)
            needs.look_at(changes.entries, lambda path: zones.of(path)[1] is Zone.CACHE)
        return changes


def gate_bytecode(rulebook: Rulebook, scope: Scope, written: Collection[str]) -> set[str]:
    """The compiled modules that the gate itself would load. Any import writes them, and they could be forged.

    Python makes them again when it needs them, so they are left out of a rehearsal's changes.
    """
    compiled = [path for path in written if "/__pycache__/" in f"{path}/"]
    return set(rulebook.files(scope).protected.among(compiled)) if compiled else set()


def _why_ask(decision: Decision, needs: Needs, seen: Seen) -> str:
    """Why a person must be asked before a command runs for real. What the mode alone asks, it asks there too."""
    if decision.verdict is not Verdict.APPLY and (decision.effect or decision.tier is not Tier.REVERSIBLE):
        return decision.cause or decision.reason
    if needs.secrets:
        return f"for real, it would get at {listing(needs.secrets, 3)}"
    return "" if seen.complete else "it did not finish, so what else it does is not known"
