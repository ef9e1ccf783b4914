"""Shows a coding agent's project for `holdgate log`: each prompt, and under it one line for each call."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from holdgate.changes._model import tally
from holdgate.cli._output import Styled, say
from holdgate.cli._views import INDENT, badge, local_time, show_lines
from holdgate.cli.history._agent_calls import agent_call_text
from holdgate.config._project import project_of
from holdgate.core._decide import Verdict
from holdgate.core._result import Status
from holdgate.core._text import shorten
from holdgate.core._tiers import Tier
from holdgate.hooks._after_call import DECLINED, is_rehearsed
from holdgate.hooks._host import kind_of
from holdgate.hooks._installed import installed
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._records import Door, Record, moment
from holdgate.runtime._changes import projects_at
from holdgate.runtime._proposal import proposal_of

_PAGE = 200
_OWN_DOORS = (Door.HOOK, Door.REHEARSE)
"""Their calls are the user's own work, so their gates go unnamed."""
_UNREPORTED = "the agent has not reported its end, so it still runs or waits for you, or you declined it"


class _Turn(NamedTuple):
    run_id: str
    at: datetime
    prompt: str | None
    records: list[Record]


class Turns:
    """The runs of the project that `folder` is in."""

    def __init__(self, ledger: Ledger, folder: str) -> None:
        self._ledger, self._top, self._projects = ledger, project_of(folder), projects_at(folder)

    def has_an_agent(self) -> bool:
        calls = (self._ledger.find(project=each, door=door, limit=1) for each in self._projects for door in _OWN_DOORS)
        return bool(installed(self._top)) or any(calls) or bool(self._prompts(1, None, None))

    def show(self, last: int, since: datetime | None, until: datetime | None) -> None:
        start, end = (time.timestamp() if time else None for time in (since, until))
        starts = self._runs(last + 1, start, end) | self._prompts(last + 1, start, end)
        turns = [self._turn(run_id) for run_id in sorted(starts, key=starts.__getitem__)[-last:]]
        for turn in sorted(turns, key=lambda turn: turn.at):
            _show_turn(turn, self._top)
        if not turns:
            say(f"No agent has done anything in this project {'in that time' if since or until else 'yet'}.")
        elif len(starts) > last:
            say(Styled(f"These are the last {last}; raise --last to see more.", dim=True))
        say(Styled("Reads are left out. `holdgate log --all` shows every event of every project.", dim=True))

    def gateway_changes_since(self, run_id: str) -> list[Record]:
        """The changes that gateways have made for this project since a run began."""
        start = self._turn(run_id).at.timestamp()
        return [
            record
            for project in self._projects
            for record in self._since(project, start)
            if record.door is Door.GATEWAY and record.status is Status.APPLIED
            if record.request["decision"]["tier"] != Tier.READ_ONLY
        ]

    def _runs(self, most: int, start: float | None, end: float | None) -> dict[str, float]:
        """The latest few runs that have calls, each with the time of its latest."""
        runs: dict[str, float] = {}
        for project in self._projects:
            found: dict[str, float] = {}
            for record in self._since(project, start or 0):
                if len(found) == most:
                    break
                if not record.undoes and record.created_at < (end or math.inf):
                    found.setdefault(record.run_id, record.created_at)
            runs |= found
        return runs

    def _prompts(self, most: int, start: float | None, end: float | None) -> dict[str, float]:
        """The latest few runs that began with a prompt, each with its time."""
        gates, read = (f"{Door.HOOK}:{project}" for project in self._projects), self._ledger.trail.read
        events = (e for gate in gates for e in read(gate=gate, event="prompted", since=start, until=end, last=most))
        return {str(event.run_id): event.at.timestamp() for event in events}

    def _since(self, project: str, start: float) -> Iterator[Record]:
        """A project's calls from a time on, the latest first."""
        after = None
        while page := self._ledger.find(project=project, after=after, limit=_PAGE, newest_first=True):
            yield from takewhile(lambda record: record.created_at >= start, page)
            if page[-1].created_at < start:
                return
            after = page[-1].seq

    def _turn(self, run_id: str) -> _Turn:
        records = self._ledger.find(run_id=run_id)
        for event in self._ledger.trail.read(run_id=run_id, event="prompted"):
            return _Turn(run_id, event.at, str(event.detail["prompt"]), records)
        return _Turn(run_id, moment(records[0].created_at), None, records)


def unfinished_commands(ledger: Ledger, folder: str, after: int | None) -> list[Record]:
    """The project's commands that an agent may have run for real, and whose end it has not reported."""
    projects, running = projects_at(folder), ledger.find(statuses=[Status.RUNNING], door=Door.HOOK, after=after)
    ours = (record for record in running if record.project in projects)
    return [r for r in ours if kind_of(r.call) == "shell" and r.request["undoable"] and not is_rehearsed(r)]


def _show_turn(turn: _Turn, cwd: str) -> None:
    whose = f" of {turn.records[0].gate}" if turn.records and turn.records[0].door not in _OWN_DOORS else ""
    say(Styled(f"run {turn.run_id}{whose}, {local_time(turn.at)}", dim=True))
    if turn.prompt is not None:
        say(Styled(f"> {shorten(' '.join(turn.prompt.split()), 200)}", bold=True))
    undone = {record.undoes for record in turn.records if record.status is Status.APPLIED}
    for record in turn.records:
        if not record.undoes:
            word, why = _outcome(record)
            changes = record.ending.get("audit", {}).get("changes", {})
            did = f", {tally(changes)}" if word in ("applied", "failed") and any(changes.values()) else ""
            call = agent_call_text(record.tool, record.shown_args(), cwd)
            say(badge("undone" if record.id in undone else word), call, Styled(f"  ({record.id[:8]}{did})", dim=True))
            if why:
                show_lines(shorten(why, 200), INDENT, dim=True)
    say()


def _outcome(record: Record) -> tuple[str, str]:
    """A word for what became of a call, and whatever needs saying about that."""
    shown, decision = proposal_of(record), record.request.get("decision", {})
    in_a_dialog = record.door is Door.HOOK and not record.decided_by
    asked = f"you were asked: {decision['reason']}" if in_a_dialog and decision["verdict"] == Verdict.PROPOSE else ""
    if record.status is Status.DENIED and shown.reason == DECLINED:
        return "declined", asked or DECLINED
    if record.status is Status.RUNNING:
        return ("unfinished", _UNREPORTED) if record.door is Door.HOOK else (record.status, "")
    if record.status is Status.APPLIED:
        return record.status, f"approved by {record.decided_by}" if record.decided_by else asked
    return record.status, (shown.error or shown.reason).partition("\n")[0]
