"""How a project's turns and their calls look in a terminal."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from holdgate.changes._model import ChangesError, shown_path, tally
from holdgate.changes._store import StoredChanges, load
from holdgate.cli._output import Styled, say
from holdgate.cli._views import INDENT, age, badge, call_text, local_time, show_lines
from holdgate.config._project import project_of
from holdgate.core._decide import Verdict
from holdgate.core._result import Status
from holdgate.core._text import plural, shorten
from holdgate.ledger._records import Door, Fate, Record
from holdgate.policy._rules._agent_tools import KINDS
from holdgate.runtime._changes import had_changes
from holdgate.runtime._proposal import proposal_of
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._calls import not_looked_at
from holdgate.runtime.undo._history import catch_up
from holdgate.runtime.undo._turns import Turn, if_moved, projects_at, prompts_in, turns_of

OWN_DOORS = (Door.HOOK, Door.REHEARSE)
"""Their calls are the user's own work, so their gates go unnamed, and their undo needs no tool."""
_UNREPORTED = "the agent has not reported its end, so it still runs or waits for you, or you declined it"
_FATES = {Fate.DECLINED: "declined", Fate.INTERRUPTED: "stopped", Fate.UNREPORTED: "ran", Fate.UNKNOWN: "unknown"}
_MOST_PASSED = 3


def has_an_agent(storage: Storage, folder: str) -> bool:
    from holdgate.hooks._installed import installed

    find = storage.ledger.find
    calls = (find(project=each, door=door, limit=1) for each in projects_at(folder) for door in OWN_DOORS)
    return bool(installed(project_of(folder))) or any(calls) or any(prompts_in(storage.ledger, folder, 1))


def show_turns(storage: Storage, folder: str, last: int, since: datetime | None, until: datetime | None) -> None:
    """Each prompt, and under it one line for each call."""
    catch_up(storage.ledger, projects_at(folder))
    turns = turns_of(storage, folder, last + 1, since, until)
    for turn in reversed(turns[:last]):
        _show_turn(turn, project_of(folder))
    if not turns:
        say(f"No agent has done anything in this project {'in that time' if since or until else 'yet'}.")
        show_notes([if_moved(storage.ledger, folder)])
    elif len(turns) > last:
        say(Styled(f"These are the last {last}; raise --last to see more.", dim=True))
    say(Styled("Reads are left out. `holdgate log --all` shows every event of every project.", dim=True))


def show_heading(turn: Turn, *, onward: bool = False) -> None:
    say(Styled(f"run {turn.run_id}, {age(turn.at)}{', and all after it' if onward else ''}", dim=True))
    _show_prompt(turn)


def show_passed(turns: Sequence[Turn]) -> None:
    """Name the turns that `--last` has passed over."""
    for turn in turns[:_MOST_PASSED]:
        say(Styled(f"Passed over {turn.title}, which changed no file.", "yellow"))
        show_notes([not_looked_at(_with_changes(turn), project_of())])
    if more := turns[_MOST_PASSED:]:
        say(Styled(f"Passed over {plural(len(more), 'earlier one')} like that.", "yellow"))


def show_notes(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(filter(None, notes)):
        say(Styled(f"{note[0].upper()}{note[1:]}.", "yellow"))


def agent_call_text(name: str, args: Mapping[str, Any], cwd: str) -> str:
    """Show a call by its command, or by its file as named from `cwd`, since a long path would be cut short."""
    kind, key = KINDS.get(name.casefold(), (None, ""))
    if not isinstance(target := args.get(key), str):
        return call_text(name, args)
    is_path = kind in ("edit", "read") and os.path.isabs(target)
    return call_text(name, {key: shown_path(target, cwd) if is_path else target}, 120)


def word_for(record: Record) -> str:
    """What became of a call."""
    if fate := record.ending.get("fate"):
        return _FATES[Fate(fate)]
    return "unfinished" if record.status is Status.RUNNING and record.door is Door.HOOK else record.status.value


def _show_prompt(turn: Turn) -> None:
    if turn.prompt is not None:
        say(Styled(f"> {shorten(' '.join(turn.prompt.split()), 200)}", bold=True))


def _show_turn(turn: Turn, cwd: str) -> None:
    whose = f" of {turn.records[0].gate}" if turn.records and turn.records[0].door not in OWN_DOORS else ""
    say(Styled(f"run {turn.run_id}{whose}, {local_time(turn.at)}", dim=True))
    _show_prompt(turn)
    undone, calls = turn.undone, _with_changes(turn)
    for record, stored in calls:
        changes = record.ending.get("audit", {}).get("changes", {})
        did = f", {tally(changes)}" if had_changes(record) else ""
        call, word = agent_call_text(record.tool, record.shown_args(), cwd), word_for(record)
        say(badge("undone" if record.id in undone else word), call, Styled(f"  ({record.id[:8]}{did})", dim=True))
        if why := _remark(record):
            show_lines(shorten(why, 200), INDENT, dim=True)
        if gap := _not_covered(record, stored):
            show_lines(shorten(gap, 300), INDENT, colour="yellow")
    if unseen := not_looked_at(calls, cwd):
        show_lines(unseen, dim=True)
    say()


def _remark(record: Record) -> str:
    shown, decision = proposal_of(record), record.request.get("decision", {})
    in_a_dialog = record.door is Door.HOOK and not record.decided_by
    asked = f"you were asked: {decision['reason']}" if in_a_dialog and decision["verdict"] == Verdict.PROPOSE else ""
    if fate := record.ending.get("fate"):
        return asked if asked and fate == Fate.DECLINED else shown.reason
    if record.status is Status.RUNNING:
        return _UNREPORTED if record.door is Door.HOOK else ""
    if record.status is Status.APPLIED:
        return f"approved by {record.decided_by}" if record.decided_by else asked
    return (shown.error or shown.reason).partition("\n")[0]


def _not_covered(record: Record, changes: StoredChanges | None) -> str:
    if record.status is Status.DENIED:
        return ""
    if why := record.ending.get("audit", {}).get("no_undo"):
        return f"it cannot be undone: {why}"
    return changes.caveat if changes else ""


def _with_changes(turn: Turn) -> list[tuple[Record, StoredChanges | None]]:
    def stored(record: Record) -> StoredChanges | None:
        with suppress(ChangesError):
            return load(record.changes_id) if record.changes_id else None
        return None

    return [(record, stored(record)) for record in turn.calls]
