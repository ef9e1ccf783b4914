"""What comes of a rehearsal: a prepared call, whose changes are judged and then kept, set aside or discarded."""

import os
from collections.abc import Collection, Mapping, Sequence

from holdgate.changes._hidden import Hidden
from holdgate.changes._model import FILE, FOLDER, LINK, ChangesError
from holdgate.changes._progress import progress
from holdgate.changes._store import StoredChanges, load
from holdgate.core._decide import Decision, Finding, Scope, Verdict, tighter, weigh
from holdgate.core._paths import within
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._result import Report
from holdgate.core._text import listing
from holdgate.core._tiers import Tier
from holdgate.policy._files._changes import ChangesReview
from holdgate.policy._files._git import is_ordinary_work
from holdgate.policy._files._judge import strongest
from holdgate.policy._files._places import protected_name
from holdgate.policy._files._secrets import is_secret
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import UNCONFINED
from holdgate.process._bash import add_line
from holdgate.rehearsal._fallback import Fallback

NO_CHANGES = {"added": 0, "changed": 0, "removed": 0}
SECRET_FILES = Hidden(is_secret)
_MOST_LEADING = 50


class Rehearsal(PreparedCall):
    """What came of a rehearsal. Whoever has one calls `discard` last, whether or not it was kept."""

    fallback: Fallback | None = None
    """Why the command is to be decided as it would be without rehearsal, if it is."""
    changes: StoredChanges | None = None
    """None where there is nothing to keep. Otherwise `reading` has their id, their diff and how they are decided."""
    folder: str | None = None
    """Where the shell was at its end."""
    status = 1
    """The exit status that a shell would give."""
    conflict = ""
    """Why `keep` could keep nothing, if it could not."""
    reached: Sequence[str] = ()
    """What it reached for in passing, and did without."""
    leading: Sequence[str] = ()
    """The changed paths that an approver must not miss among a thousand others."""

    def __init__(self, cwd: str, report: Report) -> None:
        super().__init__(UNREAD)
        self.cwd, self.report = cwd, report

    @property
    def remarks(self) -> list[str]:
        """What the model must know besides the command's output."""
        remarks = [self.changes.note] if self.changes and self.changes.note else []
        if self.reached:
            reached = listing(self.reached, 5)
            remarks.append(f"it ran in a rehearsal, out of reach of {reached}; if it needs that, set {UNCONFINED}")
        return remarks

    def judge(self, rulebook: Rulebook, scope: Scope) -> None:
        """Decide the changes, which must not have been kept yet."""
        assert self.changes
        decision = decision_on(self.changes, rulebook, scope)
        if not decision.forbidden and (why := self.changes.no_room() or self.changes.shuts_out()):
            decision = tighter(weigh(Finding(Tier.IRREVERSIBLE, None, why), rulebook.mode), decision)
        self.decide(decision)

    def decide(self, decision: Decision) -> None:
        """Make the reading for changes that are decided so. Its `after` has what `take_up` needs besides them."""
        assert self.changes
        report = self.report
        result = {"output": report.output, "error": report.error, "audit": dict(report.audit), "cwd": self.cwd}
        result |= {"folder": self.folder, "status": self.status, "reached": list(self.reached)}
        if decision.verdict is not Verdict.APPLY:
            self.leading = _beyond_the_project(self.changes, self.cwd, decision)
        reading = self.changes.reading(self.cwd, self.leading, SECRET_FILES)
        facts = {"rehearsed": True, **reading.audit}
        self.reading = reading._replace(after={"result": result}, decision=decision, audit=facts)

    def keep(self) -> Report:
        """Put all of the changes into effect or none, and give the command's own output and status."""
        report = self.report
        if self.changes is None:
            return report
        try:
            with progress("Keeping the changes") as hear:
                self.changes.keep(hear)
        except ChangesError as error:
            self.changes.discard()
            self.changes, self.folder, self.reading, self.conflict = None, None, UNREAD, str(error)
            why = f"nothing of the command was kept: {error}; run it again"
            return report._replace(error=why, audit={**report.audit, "changes": NO_CHANGES})
        self.reading, output = self.reading._replace(after=None), report.output
        for remark in self.remarks:
            output = add_line(output, f"[{remark}]\n")
        return report._replace(output=output)

    def set_aside(self, record_id: str) -> None:
        if self.changes is not None:
            self.changes.set_aside(record_id)

    def discard(self) -> None:
        if self.changes is not None:
            self.changes.discard()


def decision_on(changes: StoredChanges, rulebook: Rulebook, scope: Scope, refused: Sequence[str] = ()) -> Decision:
    """Decide changes, together with the paths that the command tried to change and could not."""
    entries = changes.entries
    written = [entry.path for entry in entries if entry.after]
    removed = [entry.path for entry in entries if not entry.after]
    links = [entry.path for entry in entries if entry.after and entry.after.kind == LINK]
    files = [at for at, entry in enumerate(entries) if entry.after and entry.after.kind == FILE]
    contents = {entries[at].path: changes.place(at, "after") for at in files}
    modes = {entry.path: entry.after.mode or 0 for entry in entries if entry.after and entry.after.kind == FOLDER}
    return judge_changes(rulebook, scope, [*written, *refused], removed, links, contents, modes)


def judge_changes(
    rulebook: Rulebook,
    scope: Scope,
    written: Collection[str],
    removed: Collection[str] = (),
    links: Collection[str] = (),
    contents: Mapping[str, str] | None = None,
    modes: Mapping[str, int] | None = None,
) -> Decision:
    """Decide the real paths that were added, changed or removed. `ChangesReview` explains the arguments."""
    review = ChangesReview(rulebook.files(scope), written, removed, links, contents, modes)
    decision = weigh(strongest(list(review.findings())), rulebook.mode)
    if rulebook.mode == "dontAsk" and decision.verdict is Verdict.PROPOSE:
        return decision._replace(verdict=Verdict.DENY)
    return decision


def _beyond_the_project(changes: StoredChanges, cwd: str, decision: Decision) -> list[str]:
    """The changed paths that are protected, and then those outside the project."""
    cwd, protected, outside = os.path.realpath(cwd), [], []
    for entry in changes.entries:
        path, (_, is_git, name) = entry.path, entry.path.partition("/.git/")
        if entry.has_folder or entry.incidental or (is_git and is_ordinary_work(name)):
            continue
        if path == decision.part or protected_name(path.removeprefix(cwd)):
            protected.append(path)
        elif not within(path, cwd):
            outside.append(path)
    return [*protected, *outside][:_MOST_LEADING]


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


def unrehearsed(cwd: str, fallback: Fallback) -> Rehearsal:
    rehearsal = Rehearsal(cwd, Report("", fallback.why, audit={"rehearsed": False}))
    rehearsal.fallback = fallback
    return rehearsal
