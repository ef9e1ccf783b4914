"""Chooses what an undo takes back: a run, a call, everything from one of them on, or a project's last turn."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from holdgate.changes._checkpoint import link_and_target
from holdgate.config._locations import shown_url
from holdgate.core._errors import ProposalError
from holdgate.core._ids import is_id
from holdgate.core._result import Status
from holdgate.core._text import listing, quote
from holdgate.core._tiers import Tier
from holdgate.ledger._lifecycle import MAY_HAVE_RUN
from holdgate.ledger._records import Door, Record
from holdgate.runtime._lookup import UnknownId, find_record, find_run
from holdgate.runtime._storage import Storage
from holdgate.runtime.undo._calls import Call, calls_in, name_of
from holdgate.runtime.undo._history import catch_up
from holdgate.runtime.undo._turns import Turn, calls_since, last_missed, projects_at, projects_of, turn_of, turns_of

_MOST_PASSED = 50


class Choice(NamedTuple):
    id: str
    """Of a run or a call, or its first few digits."""
    onward: bool = False
    """Whether all later runs of its project go with it."""
    only: Sequence[str] = ()
    """The files and folders to take back, if not everything."""
    force: bool = False
    pin: str | None = None
    """A preview's `pin`. The undo refuses unless it would still do what that showed."""
    leave: Sequence[str] = ()
    """The files and folders that are to stay as they are."""
    is_sure: bool = False
    """A person has said which of the uncertain files are their own, so the others are the calls'."""


def real_paths(paths: Sequence[str]) -> list[str]:
    """A link stands both for itself and for what it leads to."""
    return list(dict.fromkeys(each for path in paths for each in link_and_target(path)))


class Chosen(NamedTuple):
    """The runs that a choice is about."""

    run_ids: list[str]
    """The earliest first."""
    only_call: str | None = None
    first_event: int = 0
    """The calls of the first run that started before this event are not meant."""

    def calls(self, storage: Storage, *, settling: bool = False) -> list[Call]:
        """Those that may have changed something, in the order in which they ended."""
        found = [call for id in self.run_ids for call in calls_in(storage, id, self.only_call, settling=settling)]
        return sorted((call for call in found if call.start >= self.first_event), key=lambda call: call.end)


class LastTurn(NamedTuple):
    """Where `undo --last` arrives. With no `turn`, the project has nothing to take back."""

    turn: Turn | None
    passed: Sequence[Turn] = ()
    """The later turns that are known to have changed nothing, the latest first."""
    obstacle: str = ""
    """Why nothing of the turn can be taken back, though it may have changed something."""
    before: Turn | None = None
    """The next one back that has something to take back, if there is an obstacle."""


def choose(storage: Storage, choice: Choice) -> Chosen:
    ledger = storage.ledger
    run_id, call_id = find_run_or_call(storage, choice.id)
    records = ledger.find(run_id=run_id)
    projects = {project for record in records for project in projects_of(record)[:1]}
    catch_up(ledger, projects)
    if not choice.onward:
        return Chosen([run_id], call_id)
    first = next(ledger.trail.read(run_id=run_id, record_id=call_id), None)
    if first is None:
        raise unknown_run_or_call(storage, choice.id)
    if not records:  # A turn that only read is known by its prompt.
        projects = set(projects_at(str(first.gate).partition(":")[2]))
    since = _runs_since(storage, first.seq, projects, undone=bool(choice.only))  # An undo may have left those paths.
    later = {id: next(ledger.trail.read(run_id=id)).seq for id in since}
    runs = sorted((id for id, began in later.items() if began > first.seq and id != run_id), key=later.__getitem__)
    return Chosen([run_id, *runs], None, first.seq)


def find_run_or_call(storage: Storage, prefix: str) -> tuple[str, str | None]:
    """The run that an id names, and the call, if it names one."""
    text = prefix.strip().lower() if isinstance(prefix, str) else ""
    if text.isascii() and text.isalnum():
        if storage.ledger.starting_with("run_id", text):
            return find_run(storage, text), None
        if storage.ledger.starting_with("id", text):
            if (record := find_record(storage, text)).undoes:
                raise ProposalError(f"{record.id} is itself an undo; `holdgate redo` takes an undo of files back")
            return record.run_id, record.id
    if is_id(prefix):  # A run that changed nothing left no record, and undoing it is no error.
        return prefix, None
    raise unknown_run_or_call(storage, prefix)


def unknown_run_or_call(storage: Storage, id: str) -> UnknownId:
    return UnknownId(f"no run or call {quote(str(id))} is in {shown_url(storage.url)}; see `holdgate log`")


def last_turn(storage: Storage, folder: str, gate: str | None = None, *, files_only: bool = False) -> LastTurn:
    """The latest turn that may have changed something, of the project that `folder` is in or of the gate so named."""
    catch_up(storage.ledger, projects_at(folder))
    turns, unchanged = _turns_that_ran(storage, folder, gate), set[str]()
    for turn in turns:
        calls = calls_in(storage, turn.run_id)
        if _can_be_undone(calls, files_only):
            if any(last_missed(project) > turn.at.timestamp() for project in projects_at(folder)):
                return LastTurn(turn, (), "a later call ran while the ledger could not record it", turn)
            return _minding_gateways(storage, LastTurn(turn, _passed(storage, folder, turn, unchanged)))
        if obstacle := _obstacle(turn, calls, files_only):
            before = next((each for each in turns if _can_be_undone(calls_in(storage, each.run_id), files_only)), None)
            return LastTurn(turn, _passed(storage, folder, turn, unchanged), f"in {turn.title}, {obstacle}", before)
        unchanged.add(turn.run_id)
    return LastTurn(None)


def gateway_changes(storage: Storage, record: Record, since: float) -> list[Record]:
    """What an agent changed through a gateway. To the user that is part of its turn, though it has runs of its own."""
    if record.door is not Door.HOOK or record.project is None:
        return []
    calls = (each for each in calls_since(storage.ledger, record.project, since) if each.door is Door.GATEWAY)
    return [r for r in calls if r.status is Status.APPLIED and r.request["decision"]["tier"] != Tier.READ_ONLY]


def _turns_that_ran(storage: Storage, folder: str, gate: str | None) -> Iterator[Turn]:
    """The turns with calls that may have run and are not undone. The one whose call started last comes first."""
    return (turn_of(storage.ledger, id) for id in _runs_since(storage, 0, set(projects_at(folder)), gate))


def _runs_since(
    storage: Storage, event: int, projects: set[str], gate: str | None = None, *, undone: bool = False
) -> Iterator[str]:
    """The runs of some projects, or of a gate, that started a call after an event. A gateway's have nothing to undo."""
    found = set()
    for record in storage.ledger.started_since(event, projects, gate, undone=undone):
        if record.run_id in found or (record.door is Door.GATEWAY and not record.request.get("undoable")):
            continue
        if record.gate == gate or not projects.isdisjoint(projects_of(record)):
            found.add(record.run_id)
            yield record.run_id


def _can_be_undone(calls: Sequence[Call], files_only: bool) -> bool:
    on_files = any(call.stands and call.changes and call.changes.standing for call in calls)
    return on_files or (not files_only and any(call.has_tool_undo for call in calls))


def _obstacle(turn: Turn, calls: Sequence[Call], files_only: bool) -> str:
    """What a turn with nothing to take back may have changed all the same. An earlier undo of it has named the rest."""
    for call in reversed(calls):
        name, changes = name_of(call.record), call.changes
        if call.lost:
            return f"{name} cannot be taken back: {call.lost}"
        if turn.undone:
            continue
        if changes and changes.left:
            return f"what {name} {'did' if changes.missed else 'may have done'} cannot be taken back; {changes.caveat}"
        if files_only:
            continue
        if not call.is_on_files or (call.record.door is Door.HOOK and not call.record.request.get("undoable")):
            return f"{name} has no undo"
        if call.may_reach_out:
            return f"{name} changed no file of the project, and what it did elsewhere has no undo"
    return ""


def _passed(storage: Storage, folder: str, turn: Turn, unchanged: set[str]) -> list[Turn]:
    later = (each for each in turns_of(storage, folder, _MOST_PASSED, since=turn.at) if each.run_id != turn.run_id)
    return [each for each in later if not each.undone and (each.run_id in unchanged or _ran_nothing(each))]


def _ran_nothing(turn: Turn) -> bool:
    return turn.prompt is not None and not any(call.status in MAY_HAVE_RUN for call in turn.calls)


def _minding_gateways(storage: Storage, last: LastTurn) -> LastTurn:
    """Stop at a turn that has no change of its own, if the agent changed something through a gateway in it."""
    assert last.turn
    for index, turn in enumerate(last.passed):
        if turn.prompt is not None and (changes := gateway_changes(storage, last.turn.calls[0], turn.at.timestamp())):
            tools = listing(sorted({record.tool for record in changes}), 5)
            obstacle = f"in {turn.title}, calls went through a gateway, and those have no undo ({tools})"
            return LastTurn(turn, last.passed[:index], obstacle, last.turn)
    return last
