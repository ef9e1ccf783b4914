"""The commands that show and decide proposals."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from holdgate.assemble._for_commands import TOOL_KEYS, approvals_from, names_tools, settings_for_call
from holdgate.cli._open_gate import DecisionOptions, ReportOptions, opened_gate, tell_what_is_left_out
from holdgate.cli._output import Styled, emit, fail_unless, say
from holdgate.cli._views import next_steps, show_next, show_result, show_summary, show_whole
from holdgate.config._load import Config
from holdgate.config._locations import shown_url
from holdgate.core._errors import ProposalError
from holdgate.core._ids import is_id
from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._text import plural
from holdgate.guards._objections import ANYONE, needs_in_words
from holdgate.ledger._records import Door, Record
from holdgate.runtime._inputs import UNSET
from holdgate.runtime._life import wait
from holdgate.runtime._lookup import UnknownId, find_record, find_run
from holdgate.runtime._proposal import Proposal, result_of, who_runs
from holdgate.runtime._storage import Storage
from holdgate.runtime.review._approvals import Approvals, storage_of
from holdgate.runtime.review._decisions import Resolution
from holdgate.runtime.review._reviewers import check_within_reach, configured_reviewer, system_user

if TYPE_CHECKING:
    from holdgate.runtime._gate import Gate

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The proposal's id, or its first few digits.")]

_WHY_LEFT = {Status.APPROVED: "it is approved; reject it by its id", Status.RUNNING: "it is running"}
_WAIT_FOR_A_GATEWAY = 2.0
"""A gateway looks for approved calls twice a second."""


def pending(
    options: ReportOptions,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="Only this conversation's.")] = None,
    gate: Annotated[str | None, typer.Option(metavar="NAME", help="Only this gate's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The most to list.")] = 100,
) -> None:
    """List what waits for a person, from all of the ledger's gates."""
    with options.approvals() as approvals:
        held, doubtful, approved = (
            approvals.proposals([status], gate=gate, thread=thread, limit=limit + 1)
            for status in (Status.HELD, Status.IN_DOUBT, Status.APPROVED)
        )
        pauses = [pause for pause in approvals.pauses() if gate is None or pause.gate in (None, gate)]
    more, held = len(held) > limit, held[:limit]
    if options.as_json:
        lists = {"proposals": held, "in_doubt": doubtful[:limit], "approved": approved[:limit]}
        documents = {name: [proposal.to_dict() for proposal in found] for name, found in lists.items()}
        emit({**documents, "pauses": [pause.to_dict() for pause in pauses], "more": more})
        return
    for pause in pauses:
        say(Styled(pause.text, "red", bold=True))
    _list_runs(held)
    if held:
        say(f"{plural(len(held), 'call')} held" + ("; there are more, so raise --limit." if more else "."))
        several = more or len(held) > 1
        show_next([["show", "ID" if several else held[0].id], *next_steps(held[0], among_others=several)])
    else:
        say("Nothing is held.")
        written = options.settings.as_trusted()
        if written.values.get("tools") and not (options.ledger or written.ledger):
            say(Styled(f"If your Gate has a ledger other than {shown_url(approvals.url)}, pass --ledger.", dim=True))
    if doubtful:
        say()
        _list_runs(doubtful[:limit])
        say(Styled("In doubt: these started, and nobody knows whether they finished. Find out, then say which:", "red"))
        show_next(next_steps(doubtful[0], among_others=len(doubtful) > 1))
    if approved:
        say()
        _list_runs([proposal for proposal in approved[:limit] if proposal.hindrance])
        say(f"{plural(len(approved[:limit]), 'approved call')} still to run. {who_runs(approved[0])}")


def show(options: ReportOptions, id: IdArgument) -> None:
    """Show one proposal in full."""
    with _desk_for(options, id) as desk:
        proposal = desk.approvals.proposal(id)
    if options.as_json:
        emit({"proposal": proposal.to_dict()})
        return
    show_whole(proposal)
    if steps := next_steps(proposal):
        say()
        show_next(steps)
    if proposal.status is Status.HELD and proposal.thread and proposal.suggested_rule:
        say(f"  With --always, this thread may from now on run {proposal.suggested_rule}")


def approve(
    options: DecisionOptions,
    id: IdArgument,
    set: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change or fill in an argument.")
    ] = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Take an optional argument away.")] = None,
    run: Annotated[bool, typer.Option("--run", help="ID is a run's: approve all its proposals, in order.")] = False,
    always: Annotated[bool, typer.Option("--always", help="Also allow such calls in this thread from now on.")] = False,
) -> None:
    """Approve a proposal, and run it if its tools are configured here."""
    args = _edits(set or [], unset or [])
    if run and (args or always):
        raise typer.BadParameter("--run approves the calls as they are; to change one, approve it by its own id")
    with _desk_for(options, id, run=run) as desk:
        approvals = desk.approvals
        record = _first_record(storage_of(approvals), id, run=run)
        first = approvals.proposal(record.id)
        if always and not (first.thread and first.suggested_rule):
            why = "no allow rule can lift this call" if first.thread else "it belongs to no thread"
            raise ProposalError(f"--always does not apply to {first.id}: {why}; approve it without the flag")
        who = desk.decider(options.by, approvals.proposals([Status.HELD], run=id) if run else [first])
        with desk.gate_for(record) as gate:
            if gate is None:
                decided = approvals.approve_run(id, **who) if run else [approvals.approve(id, args=args, **who)]
                results = desk.results(decided)
            elif record.door is Door.REHEARSE and first.status is Status.APPROVED and not args:
                results = [gate.wait_for(first.id, 0)]  # It was approved from afar, and no worker keeps a rehearsal.
            else:
                results = gate.approve_run(id, **who) if run else [gate.approve(id, args=args, **who)]
        if always and first.thread and first.suggested_rule:
            approvals.grant(first.gate, first.thread, first.suggested_rule, by=options.by)
        desk.report(results, many=run)
    if always and not options.as_json:
        say(f"Thread {first.thread} may from now on run {first.suggested_rule}")
    fail_unless(all(result.ok for result in results))


def reject(
    options: DecisionOptions,
    id: Annotated[str, typer.Argument(metavar="[ID]", help="The proposal's id, or its first few digits.")] = "",
    reason: Annotated[str, typer.Argument(metavar="[REASON]", help="What to tell the agent.", show_default=False)] = "",
    named_reason: Annotated[str, typer.Option("--reason", hidden=True)] = "",
    run: Annotated[bool, typer.Option("--run", help="ID is a run's: reject all that it has held.")] = False,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="With no ID: all of this conversation's.")] = None,
    gate: Annotated[str | None, typer.Option(metavar="NAME", help="With no ID: all of this gate's.")] = None,
) -> None:
    """Decline a proposal, or all those of a run, a thread or a gate."""
    many = run or thread is not None or gate is not None
    if many and not run:
        if reason or is_id(id):
            raise typer.BadParameter("--thread and --gate reject all that they name; leave out the id, or them")
        id, reason = "", id
    elif not id:
        raise typer.BadParameter("say what to reject: an id, --run with a run's id, --thread or --gate")
    reason = " ".join(filter(None, [reason, named_reason]))
    with _desk_for(options, id or None, run=run) as desk:
        approvals = desk.approvals
        if not many:
            who = desk.decider(options.by, [approvals.proposal(id)])
            desk.report(desk.results([approvals.reject(id, reason, **who)]))
            return
        whose: dict[str, Any] = {"run": id or None, "thread": thread, "gate": gate}
        who = desk.decider(options.by, approvals.proposals([Status.HELD], **whose))
        rejected = desk.results(approvals.reject_all(reason, **whose, **who))
        left = approvals.proposals(ON_ITS_WAY, **whose)
    if options.as_json:
        emit({"results": [each.to_dict() for each in rejected], "left": [each.to_dict() for each in left]})
    else:
        say(f"Rejected {plural(len(rejected), 'call')}." if rejected or left else "Nothing of that is held.")
        if left:
            say(Styled(f"Left {plural(len(left), 'call')}, which may still take effect:", "yellow"))
            for proposal in left:
                why = _WHY_LEFT.get(proposal.status) or f"it needs {needs_in_words(proposal.needs) or 'a decision'}"
                say(f"  {proposal.id}  {proposal.call.name}: {why}")
            say("To keep every change from starting: holdgate pause")
    fail_unless(not left)


def redirect(
    options: DecisionOptions,
    id: IdArgument,
    note: Annotated[str, typer.Argument(metavar="NOTE", help="What the agent should do instead.")],
) -> None:
    """Ask the agent for something else in place of a proposal."""
    with _desk_for(options, id) as desk:
        who = desk.decider(options.by, [desk.approvals.proposal(id)])
        desk.report(desk.results([desk.approvals.redirect(id, note, **who)]))


def resolve(
    options: DecisionOptions,
    id: IdArgument,
    applied: Annotated[bool, typer.Option("--applied", help="It took effect.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="It took no effect.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="It took no effect, and is to run again.")] = False,
    note: Annotated[str, typer.Option(metavar="TEXT", help="How you found out.", show_default=False)] = "",
) -> None:
    """Settle a call that is in doubt, once you have found out what happened."""
    if [applied, failed, retry].count(True) != 1:
        raise typer.BadParameter("say what you found, with exactly one of --applied, --failed and --retry")
    outcome: Resolution = "applied" if applied else "failed" if failed else "retry"
    with _desk_for(options, id) as desk:
        who = desk.decider(options.by, [desk.approvals.proposal(id)])
        record = desk.record(desk.approvals.resolve(id, outcome, note, **who).id)
        with desk.gate_for(record) if retry else nullcontext() as gate:
            result = gate.wait_for(record.id, 0) if gate else result_of(record)
        desk.report([result])
    fail_unless(result.ok or not retry)


class _Desk(NamedTuple):
    """The ledger in which a command decides calls, and the settings that count for them."""

    approvals: Approvals
    settings: Config
    as_json: bool

    def record(self, id: str) -> Record:
        return find_record(storage_of(self.approvals), id)

    def results(self, proposals: list[Proposal]) -> list[Result]:
        return [result_of(self.record(proposal.id)) for proposal in proposals]

    def decider(self, by: str | None, proposals: list[Proposal]) -> dict[str, Any]:
        """Who decides, and in which roles. A vote for a role is the system's user's, whatever `--by` says."""
        reviewer = configured_reviewer(self.settings, system_user())
        for proposal in proposals:
            check_within_reach(reviewer, proposal)
        needy = [proposal for proposal in proposals if proposal.needs]
        if any(proposal.needs != {ANYONE: 1} for proposal in needy):
            tell_what_is_left_out(self.settings, self.settings.left_out("reviewers"))
        elif all(proposal.principal != reviewer.name for proposal in needy):
            return {"by": by or reviewer.name if needy else by}
        return {"by": reviewer.name, "roles": reviewer.roles}

    def gate_for(self, record: Record) -> AbstractContextManager["Gate | None"]:
        """The configured gate, unless the call is plainly another's: then no code is imported."""
        settings, url = self.settings, self.approvals.url
        if record.door is Door.REHEARSE and record.project:
            from holdgate.assemble._rehearsal_gate import rehearsal_gate

            return rehearsal_gate(record.project, url)
        written = settings.as_trusted().values
        may_be_ours = (
            (written.get("tools") and not os.path.isabs(record.gate))  # A Gate in code may have any name.
            or record.gate == written.get("name", settings.folder)
            or (record.door is Door.GATE and record.project == settings.folder)
        )
        if may_be_ours and record.door in (Door.GATE, Door.GATEWAY) and names_tools(settings):
            return opened_gate(settings, url)
        if may_be_ours and record.door is Door.GATE:
            tell_what_is_left_out(settings, settings.left_out(*TOOL_KEYS))
        return nullcontext()

    def report(self, results: list[Result], *, many: bool = False) -> None:
        if self.as_json:
            documents = [result.to_dict() for result in results]
            emit({"results": documents} if many else {"result": documents[0]})
            return
        for result in results:
            show_result(result)
        if waiting := next((result.proposal_id for result in results if result.status is Status.APPROVED), None):
            say()
            if self.record(waiting).door is Door.GATEWAY:
                say(_what_its_gateway_does(storage_of(self.approvals), waiting))
            else:
                say(f"It has not run yet. {who_runs(self.approvals.proposal(waiting))}")


@contextmanager
def _desk_for(options: ReportOptions, id: str | None, *, run: bool = False) -> Iterator[_Desk]:
    """Open the ledger that holds an id: the configured one, else that of a `Gate` which the configuration names."""

    def find(storage: Storage) -> Record | None:
        with suppress(UnknownId):
            return _first_record(storage, id or "", run=run)
        return None

    settings = options.settings if id is None else settings_for_call(options.settings, options.ledger, find)
    with approvals_from(settings, options.ledger) as approvals:
        if id is not None and not (options.ledger or settings.ledger) and find(storage_of(approvals)) is None:
            tell_what_is_left_out(settings, settings.left_out("tools"))
            if settings.values.get("tools"):
                with opened_gate(settings) as gate:
                    approvals = gate.approvals
        yield _Desk(approvals, settings, options.as_json)


def _first_record(storage: Storage, id: str, *, run: bool) -> Record:
    return storage.ledger.find(run_id=find_run(storage, id), limit=1)[0] if run else find_record(storage, id)


def _edits(pairs: list[str], removed: list[str]) -> dict[str, Any]:
    """Parse the approver's edits. Values stay text, since verification converts each to what its schema wants."""
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise typer.BadParameter(f"--set {bad[0]!r} has no value; write --set NAME=VALUE")
    return {**dict(pair.split("=", 1) for pair in pairs), **dict.fromkeys(removed, UNSET)}


def _list_runs(proposals: list[Proposal]) -> None:
    runs: dict[str, list[Proposal]] = {}
    for proposal in proposals:
        runs.setdefault(proposal.run_id, []).append(proposal)
    for run_id, members in runs.items():
        members.sort(key=lambda proposal: proposal.position)
        thread = f", thread {members[0].thread}" if members[0].thread else ""
        say(Styled(f"run {run_id} of {_gate_in_words(members[0].gate)}{thread}", dim=True))
        for proposal in members:
            show_summary(proposal)
        if len(members) > 1 and members[0].status is Status.HELD:
            say(Styled(f"To approve these {len(members)} in order: holdgate approve --run {run_id}", dim=True))
        say()


def _gate_in_words(gate: str) -> str:
    """A gate's name, or for a gateway the servers behind it, without the digest that keeps its name apart."""
    found = re.fullmatch("gateway:(.+):[0-9a-f]{8}", gate)
    return f"the gateway to {found[1].replace('+', ', ')}" if found else gate


def _what_its_gateway_does(storage: Storage, id: str) -> str:
    """Watch for a moment whether a gateway takes a call up. Only that shows that one is running which may run it."""

    async def look() -> Record:
        return find_record(storage, id)

    record = finish(wait(BLOCKING, look, lambda now: now.status not in ON_ITS_WAY, _WAIT_FOR_A_GATEWAY))
    if record.status is Status.RUNNING:
        return "Its gateway is running it now."
    if record.status is not Status.APPROVED:
        return f"Its gateway took it up, and it is {record.status.replace('_', ' ')}: holdgate show {record.id}"
    if storage.ledger.find(statuses=[Status.RUNNING], gate=record.gate, limit=1):
        return "It has not run yet. Its gateway is busy with another call, and runs it in its turn."
    folder = record.request.get("client_folder")
    return (
        f"It has not run yet, and no gateway has taken it up, so {_gate_in_words(record.gate)} seems not to be "
        f"running. The call runs at its next start{f' in {folder}' if folder else ''}."
    )
