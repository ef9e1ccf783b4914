"""What `holdgate log` shows in a coding agent's project: each prompt, and under it one line for each call."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import NamedTuple

from holdgate.changes._model import tally, within
from holdgate.cli._output import Styled, say
from holdgate.cli._views import INDENT, badge, local_time, show_lines
from holdgate.cli.history._agent_calls import agent_call_text
from holdgate.core._decide import Verdict
from holdgate.core._result import Status
from holdgate.core._text import shorten
from holdgate.core._tiers import Tier
from holdgate.hooks._history import DECLINED, is_rehearsed
from holdgate.hooks._host import kind_of
from holdgate.hooks._install import installed
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._records import Record, moment
from holdgate.runtime._proposal import GATEWAY_GATES, REHEARSAL_GATE, proposal_of
from holdgate.runtime.run._changes import folder_of, in_project_of, project_of
from holdgate.runtime.run._undo import HOOK_GATES

_PAGE = 200
_MOST_OF_OTHER_GATES = 2000
"""A gateway or an application may serve many projects, so only this many of its latest calls are looked through."""
_UNREPORTED = "the agent has not reported its end, so it still runs or waits for you, or you declined it"


class _Turn(NamedTuple):
    run_id: str
    at: datetime
    prompt: str | None
    records: list[Record]


class Turns:
    """The runs of the project that `folder` is in."""

    def __init__(self, ledger: Ledger, folder: str) -> None:
        self._ledger, self._belongs, self._top = ledger, in_project_of(folder), project_of(folder) or folder
        gates = {HOOK_GATES + self._top, *ledger.gates()}
        roots = {gate: gate.partition(":")[2] for gate in gates if gate.startswith((HOOK_GATES, REHEARSAL_GATE))}
        self._agents = {gate: root for gate, root in roots.items() if within(folder, root) or within(root, self._top)}
        self._others = gates - roots.keys()

    def has_an_agent(self) -> bool:
        return any(each.records for each in installed(self._top)) or bool(self._starts(1, None, None, others=False))

    def show(self, last: int, since: datetime | None, until: datetime | None) -> None:
        starts = self._starts(last + 1, since, until, others=True)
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
        start, changes = self._turn(run_id).at.timestamp(), []
        for gate in sorted(gate for gate in self._others if gate.startswith(GATEWAY_GATES)):
            latest = islice(self._latest(gate), _MOST_OF_OTHER_GATES)
            for record in takewhile(lambda record: record.created_at >= start, latest):
                changed = record.status is Status.APPLIED and record.request["decision"]["tier"] != Tier.READ_ONLY
                if changed and self._belongs(folder_of(record)):
                    changes.append(record)
        return changes

    def _starts(self, most: int, since: datetime | None, until: datetime | None, *, others: bool) -> dict[str, float]:
        """The latest few runs of each gate, each with the time of its prompt or of its latest call."""
        start, end = (time.timestamp() if time else None for time in (since, until))
        starts: dict[str, float] = {}
        for gate in (*self._agents, *(self._others if others else ())):
            found: dict[str, float] = {}
            for record in islice(self._latest(gate), None if gate in self._agents else _MOST_OF_OTHER_GATES):
                if len(found) == most or record.created_at < (start or 0):
                    break
                if not record.undoes and record.created_at < (end or math.inf) and self._belongs(folder_of(record)):
                    found.setdefault(record.run_id, record.created_at)
            starts |= found
            if gate.startswith(HOOK_GATES) and self._belongs(self._agents[gate]):
                prompts = self._ledger.trail.read(gate=gate, event="prompted", since=start, until=end, last=most)
                starts |= {str(event.run_id): event.at.timestamp() for event in prompts}
        return starts

    def _latest(self, gate: str) -> Iterator[Record]:
        after = None
        while page := self._ledger.find(gate=gate, after=after, limit=_PAGE, newest_first=True):
            yield from page
            after = page[-1].seq

    def _turn(self, run_id: str) -> _Turn:
        records = self._ledger.find(run_id=run_id)
        for event in self._ledger.trail.read(run_id=run_id, event="prompted"):
            return _Turn(run_id, event.at, str(event.detail["prompt"]), records)
        return _Turn(run_id, moment(records[0].created_at), None, records)


def unfinished_commands(ledger: Ledger, folder: str, after: int | None) -> list[Record]:
    """The project's commands that an agent may have run for real, and whose end it has not reported."""
    belongs, running = in_project_of(folder), ledger.find(statuses=[Status.RUNNING], after=after)
    ours = (record for record in running if record.gate.startswith(HOOK_GATES) and belongs(folder_of(record)))
    return [r for r in ours if kind_of(r.call) == "shell" and r.request["undoable"] and not is_rehearsed(r)]


def _show_turn(turn: _Turn, cwd: str) -> None:
    gate = turn.records[0].gate if turn.records else HOOK_GATES
    whose = "" if gate.startswith((HOOK_GATES, REHEARSAL_GATE)) else f" of {gate}"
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
    in_a_dialog = record.gate.startswith(HOOK_GATES) and not record.decided_by
    asked = f"you were asked: {decision['reason']}" if in_a_dialog and decision["verdict"] == Verdict.PROPOSE else ""
    if record.status is Status.DENIED and shown.reason == DECLINED:
        return "declined", asked or DECLINED
    if record.status is Status.RUNNING:
        return ("unfinished", _UNREPORTED) if record.gate.startswith(HOOK_GATES) else (record.status, "")
    if record.status is Status.APPLIED:
        return record.status, f"approved by {record.decided_by}" if record.decided_by else asked
    return record.status, (shown.error or shown.reason).partition("\n")[0]
