"""`holdgate undo`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

import typer

from holdgate.assemble._named import approvals_from, default_gate_name, names_tools, settings_for_call
from holdgate.changes._model import ChangesError
from holdgate.cli._open_gate import opened_gate
from holdgate.cli._options import ByOption, ConfigOption, Format, FormatOption, LedgerOption
from holdgate.cli._output import Styled, emit, finish, say
from holdgate.cli._views import INDENT, badge, show_lines, show_result, show_run
from holdgate.cli.history._agent_calls import agent_call_text
from holdgate.cli.history._turns import Turns, unfinished_commands
from holdgate.config._load import load_config
from holdgate.config._project import project_of
from holdgate.core._errors import ProposalError
from holdgate.core._result import Result, Status
from holdgate.core._text import listing, shorten
from holdgate.ledger._records import Door, Record
from holdgate.runtime._changes import carries_changes, changes_of, last_run
from holdgate.runtime._gate import setup_of
from holdgate.runtime._lookup import UnknownId
from holdgate.runtime._storage import Storage
from holdgate.runtime.review._approvals import storage_of
from holdgate.runtime.undo._undo import (
    Undone,
    find_run_or_call,
    needs_no_gate,
    undo_without_gate,
    unknown_run_or_call,
)

_UNDO_WORDS = {Status.APPLIED: "undone", Status.DROPPED: "undone", Status.REJECTED: "withdrawn"}
_WITHOUT_TOOLS = (Door.HOOK, Door.REHEARSE)


class _Chosen(NamedTuple):
    id: str
    records: list[Record]
    """All those of its run."""
    losses: Sequence[str]


def undo(
    run: Annotated[
        str | None, typer.Argument(metavar="ID", help="The id of a run or of one call, or its first few digits.")
    ] = None,
    last: Annotated[
        bool, typer.Option("--last", help="This project's latest run that has something to take back.")
    ] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Try again where an undo has failed.")] = False,
    by: ByOption = None,
    format: FormatOption = Format.TEXT,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Take back a run's calls in reverse order, or one call, and withdraw what has not started."""
    if last == (run is not None):
        raise typer.BadParameter("give either an id or --last; `holdgate diff` shows the latest changes and their id")
    settings = load_config(config)
    folder = settings.folder if config else os.getcwd()
    name = default_gate_name(settings)
    settings = settings_for_call(settings, ledger, lambda it: next(iter(_find(it, run, folder, name).records), None))
    with approvals_from(settings, ledger) as approvals:
        storage = storage_of(approvals)
        target = _find(storage, run, folder, default_gate_name(settings))
        if last:
            target = _minding_unfinished(_minding_gateways(target, storage, folder), storage, folder)
        # A gate that the configuration names may have a ledger of its own, and so a run that is not here.
        with_gate = names_tools(settings) and not (target.records and target.records[0].door in _WITHOUT_TOOLS)
        if not with_gate:
            target = _without_gate(_found(target, run, storage))
            undone = undo_without_gate(storage, target.id, by, retry=retry)
            files = _files(storage, target)
    if with_gate:
        with opened_gate(settings, ledger) as gate:
            storage = setup_of(gate).storage
            target = _found(_find(storage, run, folder, gate.name), run, storage)
            undone = gate.undo(target.id, by=by, retry=retry)
            files = _files(storage, target)
    if format is Format.JSON:
        emit(undone.to_dict())
    else:
        if last:
            show_run(target.records)
        _show(undone, files, target.losses)
    finish(undone.ok)


def _find(storage: Storage, given: str | None, folder: str, gate: str) -> _Chosen:
    id, losses = last_run(storage, folder, gate) if given is None else (given, [])
    with suppress(UnknownId):
        return _Chosen(id or "", storage.ledger.find(run_id=find_run_or_call(storage, id)[0]) if id else [], losses)
    return _Chosen("", [], losses)


def _minding_unfinished(target: _Chosen, storage: Storage, folder: str) -> _Chosen:
    """Refuse to pass over an unfinished command, since whoever interrupts one and then undoes means that one."""
    for record in unfinished_commands(storage.ledger, folder, target.records[0].seq if target.records else None):
        call = agent_call_text(record.tool, record.shown_args(), folder)
        why = f"the agent has not reported the end of {call}, so whatever that changed cannot be taken back"
        if target.records and record.run_id != target.id:
            raise ProposalError(f"{why}; to take back the turn before it, run `holdgate undo {target.id}`")
        target = target._replace(losses=[why, *target.losses])
    return target


def _minding_gateways(target: _Chosen, storage: Storage, folder: str) -> _Chosen:
    """Name what an agent did through a gateway. To the user that is part of its turn, though it has runs of its own."""
    if not (target.records and target.records[0].door is Door.HOOK):
        return target
    changes = Turns(storage.ledger, folder).gateway_changes_since(target.id)
    if not changes:
        return target
    tools = shorten(", ".join(sorted({record.tool for record in changes})), 100)
    why = f"calls through a gateway are not taken back ({tools}); `holdgate log` shows those made since this turn began"
    return target._replace(losses=[why, *target.losses])


def _found(target: _Chosen, given: str | None, storage: Storage) -> _Chosen:
    if target.records:
        return target
    if given is not None:
        raise unknown_run_or_call(storage, given)
    hint = target.losses[0] if target.losses else "`holdgate log` shows what has run"
    raise ProposalError(f"no run of this project has anything to take back; {hint}")


def _without_gate(target: _Chosen) -> _Chosen:
    run, owner = target.records[0].run_id, target.records[0].gate
    if needs_no_gate(target.records):
        return target
    if target.records[0].door is Door.GATEWAY:
        raise ProposalError(f"run {run} went to an MCP server, whose tools have no undo; take it back there")
    cure = "go to its holdgate.toml's folder, and if the run was made elsewhere, run `holdgate trust` there"
    raise ProposalError(f"undoing run {run} needs the tools of the gate {owner}; {cure}")


def _files(storage: Storage, target: _Chosen) -> dict[str, list[tuple[str, str]]]:
    """The list of files of each call whose changes are in the store, by the call's id."""
    lists, cwd = {}, project_of()
    for record in target.records:
        if carries_changes(record):
            with suppress(ChangesError):
                lists[record.id] = changes_of(storage, record).listing(cwd, undoing=True)
    return lists


def _show(undone: Undone, files: dict[str, list[tuple[str, str]]], losses: Sequence[str]) -> None:
    notes = list(losses[:3])
    for result in undone.results:
        audit = result.audit
        if result.status is Status.APPLIED and audit.get("undoes") in files:
            _show_call("undone", result)
            for word, name in files[audit["undoes"]]:
                say(INDENT, Styled(word.ljust(9), dim=True), name)
        elif result.status is Status.DROPPED and "changes" in audit:
            _show_call("skipped", result, "  (no changed file was seen; any other effect stays)")
        else:
            show_result(result, _UNDO_WORDS.get(result.status, "not undone"))
            continue
        # What one call is known to have done stands under that call. What no checkpoint covers is said once.
        if audit["left"]:
            show_lines(f"what it did to {listing(audit['left'], 5)} cannot be undone", colour="yellow")
        notes.append(audit["uncovered"])
    for note in dict.fromkeys(filter(None, notes)):
        say(Styled(f"{note[0].upper()}{note[1:]}.", "yellow"))
    if files and any(result.status is Status.STALE for result in undone.results):
        say(Styled("An undo never overwrites newer work. Take that back, or move it away, and try again.", dim=True))
    if not undone.results:
        say("That run changed nothing.")


def _show_call(word: str, result: Result, remark: str = "") -> None:
    call = result.to_dict()["call"]
    say(badge(word), agent_call_text(call["name"], call["args"], project_of()), Styled(remark, dim=True))
