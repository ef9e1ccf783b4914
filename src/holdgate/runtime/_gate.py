"""The gate: every front door's way in."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from holdgate.config._load import find_config
from holdgate.config._locations import ledger_url
from holdgate.core._errors import WiringError
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core._program import ProgramLike
from holdgate.core._result import Outcome, Result
from holdgate.core._sync_async import BLOCKING, YIELDING, Pace, finish
from holdgate.core.registries._plan import Plan
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.verification._verifiers import Verifier
from holdgate.policy._policy import Policy, rulebook_of
from holdgate.runtime._caller import calling_file, note_ledger_of, project_of_file
from holdgate.runtime._contracts import announce_contracts
from holdgate.runtime._inputs import UNSET, Args, Folder
from holdgate.runtime._lookup import find_record
from holdgate.runtime._memory import GRANTS, change_grant
from holdgate.runtime._proposal import Proposal, ProposalRef, RunRef, result_of
from holdgate.runtime._session import Session
from holdgate.runtime._setup import (
    OnEvent,
    Options,
    Setup,
    check_guards,
    check_tools,
    make_setup,
    warn_of_idle_rules,
    warn_of_unused_settings,
)
from holdgate.runtime._storage import DEFAULT_LEASE
from holdgate.runtime.events._notify import listen
from holdgate.runtime.review._approvals import Approvals, approvals_over, async_twin
from holdgate.runtime.review._carry_out import carry_out, record_approval, wait_for
from holdgate.runtime.review._decisions import Resolution, Roles, approve_run
from holdgate.runtime.review._worker import Worker
from holdgate.runtime.run._atomic import AtomicRun
from holdgate.runtime.run._program import check_program, run_one, run_program
from holdgate.runtime.run._run import GateRun
from holdgate.runtime.undo._undone import Undone

if TYPE_CHECKING:
    from holdgate.guards._guard import Guard


class Gate:
    """Verifies whole programs, runs what may run, and holds the rest in a ledger. It is thread-safe.

    Each method that can block has an async twin whose name starts with `a`.

    Args:
        tools: A registry. Later changes to it take effect from the next program on.
        policy: The rules and mode. By default `Policy()`.
        ledger: A URL or a path. By default `HOLDGATE_LEDGER`, else a SQLite file in the user's state folder.
        name: Only a gate of this name runs its proposals. By default the project of the program that makes it.
        state: What handlers and premise readers get when no other state is given.
        load_state: Gives the state for a thread, also to a held call that runs days later. If it has a parameter
            named `principal`, it gets that too.
        verifiers: Checks of the whole verified program; a refusal makes it invalid.
        limits: How large a program may be.
        expires_after: How long a proposal waits for a decision. By default, for ever.
        lease: How long after its worker's last heartbeat a running call is in doubt.
        on_hold: One or more functions to tell of each new `Proposal`. Their failure loses nothing.
        record_reads: Whether read-only calls enter the ledger too.
        guards: Checks that see the principal, the state and the history, and can only hold or deny.
        on_event: One or more functions to tell of each of this gate's audit events in this process, or webhooks.
        remind_after: How long a proposal waits before a worker adds a `reminded` event. By default, none is added.
    """

    def __init__(
        self,
        tools: Registry,
        *,
        policy: Policy | None = None,
        ledger: Folder = None,
        name: str | None = None,
        state: Any = None,
        load_state: Callable[..., Any] | None = None,
        verifiers: Iterable[Verifier] = (),
        limits: Limits = DEFAULT_LIMITS,
        expires_after: float | timedelta | None = None,
        lease: float = DEFAULT_LEASE,
        on_hold: Callable[[Proposal], Any] | Iterable[Callable[[Proposal], Any]] = (),
        record_reads: bool = False,
        guards: "Iterable[Guard]" = (),
        on_event: OnEvent | Iterable[OnEvent] = (),
        remind_after: float | timedelta | None = None,
    ) -> None:
        check_tools(tools)
        options = Options(
            policy=policy,
            ledger=ledger and ledger_url(ledger),
            name=name,
            state=state,
            load_state=load_state,
            verifiers=tuple(verifiers) if isinstance(verifiers, Iterable) else (verifiers,),
            limits=limits,
            expires_after=expires_after,
            lease=lease,
            on_hold=(on_hold,) if callable(on_hold) else tuple(on_hold),
            record_reads=record_reads,
            on_event=(on_event,) if callable(on_event) else tuple(on_event),
            remind_after=remind_after,
            guards=tuple(guards) if isinstance(guards, Iterable) else (guards,),
        )
        config, caller = find_config(), calling_file()
        project = caller and project_of_file(caller)
        self._adopt(make_setup(tools, options, config and os.path.dirname(config), project=project))
        if caller and options.ledger:
            note_ledger_of(caller, self._setup.storage.url)
        check_guards(self._setup)
        if policy is not None:
            warn_of_idle_rules(self._setup)
        if config is not None:
            warn_of_unused_settings(config, options)

    @property
    def tools(self) -> Registry:
        return self._setup.tools

    @property
    def policy(self) -> Policy:
        return self._setup.policy

    @property
    def name(self) -> str:
        return self._setup.name

    @property
    def approvals(self) -> Approvals:
        """This gate's ledger, with the proposals and audit trail of every gate that shares it."""
        return self._approvals

    def offered(self) -> Registry:
        """The tools to show a model: all but those that a deny rule refuses outright."""
        hides = rulebook_of(self.policy).hides
        return Registry(entry.tool for entry in catalog_of(self.tools).entries if not hides(entry.subject))

    def run(
        self,
        program: ProgramLike,
        *,
        state: Any = UNSET,
        cwd: Folder = None,
        thread: str | None = None,
        key: str | None = None,
        ordered: bool = False,
        atomic: bool = False,
        by: str | None = None,
        principal: str | None = None,
    ) -> Outcome:
        """Gate and run a whole program. Nothing that a model sends makes this raise.

        Args:
            thread: Names the conversation, whose working folder, grants and unfinished proposals carry over.
            key: Makes the run safe to repeat: a repeat gets the first run's present status, and runs nothing.
            ordered: Skip the calls after a held one.
            atomic: On a failure, undo the calls before it and hold nothing.
            by: Who asks, for the audit trail.
            principal: The person or tenant for whom the agent acts.
        """
        run = self._start(BLOCKING, state, cwd, thread, principal, by, atomic)
        return finish(run_program(run, program, key, ordered=ordered))

    async def arun(
        self,
        program: ProgramLike,
        *,
        state: Any = UNSET,
        cwd: Folder = None,
        thread: str | None = None,
        key: str | None = None,
        ordered: bool = False,
        atomic: bool = False,
        by: str | None = None,
        principal: str | None = None,
    ) -> Outcome:
        run = self._start(YIELDING, state, cwd, thread, principal, by, atomic)
        return await run_program(run, program, key, ordered=ordered)

    def check(
        self,
        program: ProgramLike,
        *,
        cwd: Folder = None,
        thread: str | None = None,
        principal: str | None = None,
        state: Any = UNSET,
    ) -> Plan:
        """The plan for a program, with no effects. Raises `InvalidProgram` if it has a fault."""
        return finish(check_program(self._start(BLOCKING, state, cwd, thread, principal), program))

    async def acheck(
        self,
        program: ProgramLike,
        *,
        cwd: Folder = None,
        thread: str | None = None,
        principal: str | None = None,
        state: Any = UNSET,
    ) -> Plan:
        return await check_program(self._start(YIELDING, state, cwd, thread, principal), program)

    def execute(
        self,
        name: str,
        params: Args | str = None,
        cwd: Folder = None,
        *,
        state: Any = UNSET,
        thread: str | None = None,
        principal: str | None = None,
    ) -> Result:
        """Gate and run one call."""
        return finish(run_one(self._start(BLOCKING, state, cwd, thread, principal), name, params))

    async def aexecute(
        self,
        name: str,
        params: Args | str = None,
        cwd: Folder = None,
        *,
        state: Any = UNSET,
        thread: str | None = None,
        principal: str | None = None,
    ) -> Result:
        return await run_one(self._start(YIELDING, state, cwd, thread, principal), name, params)

    def record_prompt(self, thread: str, text: str, *, principal: str | None = None) -> None:
        """Tell the guards the user's own words in a thread. `Origin` trusts the values that stand in them.

        With `principal`, `forget` finds the words even in a thread that has no recorded call.
        """
        if thread is None:
            raise WiringError("a prompt belongs to a thread; name the one that its calls will run in")
        Session(self._setup, thread, principal=principal).record_prompt(text)

    def pop_side_effect(self, call_id: str | None) -> Any:
        """What a call's handler emitted, once; then None. Several emissions come as a list."""
        return self._setup.side_effects.pop(call_id)

    def pending(self, *, thread: str | None = None, limit: int | None = None) -> list[Proposal]:
        """This gate's held proposals, oldest first."""
        announce_contracts(self._setup)
        return self.approvals.pending(gate=self.name, thread=thread, limit=limit)

    def proposal(self, id: ProposalRef) -> Proposal:
        announce_contracts(self._setup)
        return self.approvals.proposal(id)

    def approve(
        self,
        id: ProposalRef,
        *,
        by: str | None = None,
        args: Args = None,
        state: Any = UNSET,
        version: int | None = None,
        roles: Roles = (),
    ) -> Result:
        """Record an approval, run the call, and return its result. `args` are laid over the call's own.

        If this gate cannot run the call, the result is `approved`, and its reason says what is still to come.
        If a guard needs more approvals, it is `held`. `roles` are those of the person named in `by`.
        """
        record = finish(record_approval(self._setup, BLOCKING, id, by, args, state, version, roles))
        return finish(carry_out(self._setup, BLOCKING, record, state)).result

    async def aapprove(
        self,
        id: ProposalRef,
        *,
        by: str | None = None,
        args: Args = None,
        state: Any = UNSET,
        version: int | None = None,
        roles: Roles = (),
    ) -> Result:
        record = await record_approval(self._setup, YIELDING, id, by, args, state, version, roles)
        return (await carry_out(self._setup, YIELDING, record, state)).result

    def approve_run(
        self,
        run: RunRef,
        *,
        by: str | None = None,
        state: Any = UNSET,
        versions: Mapping[str, int] | None = None,
        roles: Roles = (),
    ) -> list[Result]:
        """Approve a run's held proposals as one. They run in program order, and stop at a failure."""
        records = approve_run(self._setup.storage, run, by, versions, roles)
        return [finish(carry_out(self._setup, BLOCKING, record, state)).result for record in records]

    async def aapprove_run(
        self,
        run: RunRef,
        *,
        by: str | None = None,
        state: Any = UNSET,
        versions: Mapping[str, int] | None = None,
        roles: Roles = (),
    ) -> list[Result]:
        records = await YIELDING.block(approve_run, self._setup.storage, run, by, versions, roles)
        return [(await carry_out(self._setup, YIELDING, record, state)).result for record in records]

    def reject(
        self, id: ProposalRef, reason: str = "", *, by: str | None = None, version: int | None = None, roles: Roles = ()
    ) -> Result:
        return self._present(self.approvals.reject(id, reason, by=by, version=version, roles=roles))

    def redirect(
        self, id: ProposalRef, note: str, *, by: str | None = None, version: int | None = None, roles: Roles = ()
    ) -> Result:
        """Ask the agent for something else. The note reaches it in the result's reason."""
        return self._present(self.approvals.redirect(id, note, by=by, version=version, roles=roles))

    def resolve(
        self, id: ProposalRef, outcome: Resolution, note: str = "", *, by: str | None = None, roles: Roles = ()
    ) -> Result:
        """Settle a call in doubt: it was `applied`, it `failed`, or it is to `retry`, which runs it again now."""
        return self.wait_for(self.approvals.resolve(id, outcome, note, by=by, roles=roles), 0)

    async def aresolve(
        self, id: ProposalRef, outcome: Resolution, note: str = "", *, by: str | None = None, roles: Roles = ()
    ) -> Result:
        return await self.await_for(await self.approvals.aresolve(id, outcome, note, by=by, roles=roles), 0)

    def wait_for(self, id: ProposalRef, timeout: float | None = None, *, state: Any = UNSET) -> Result:
        """Wait until a proposal is settled, running it here if it is approved, and return its result.

        After `timeout` seconds the result is its present status, such as `held`. With 0 it only looks once.
        """
        return finish(wait_for(self._setup, BLOCKING, id, timeout, state))

    async def await_for(self, id: ProposalRef, timeout: float | None = None, *, state: Any = UNSET) -> Result:
        return await wait_for(self._setup, YIELDING, id, timeout, state)

    def run_approved(self) -> list[Result]:
        """Run this gate's proposals that were approved elsewhere."""
        return finish(self._run_approved(BLOCKING))

    async def arun_approved(self) -> list[Result]:
        return await self._run_approved(YIELDING)

    def undo(
        self,
        run: RunRef,
        *,
        onward: bool = False,
        only: Iterable[str | os.PathLike[str]] = (),
        leave: Iterable[str | os.PathLike[str]] = (),
        force: bool = False,
        dry_run: bool = False,
        pin: str | None = None,
        by: str | None = None,
        state: Any = UNSET,
        retry: bool = False,
    ) -> Undone:
        """Withdraw a run's unstarted proposals, and take back its calls in reverse order.

        Args:
            run: A run, or the id of a run or of one call.
            onward: Take back all later runs of its project too: all of them, or none.
            only: Take back just these files or folders. The rest can be undone later.
            leave: Leave these files or folders as they are, such as those of `uncertain` that are your own work.
            force: Go on although files have changed since. `redo` brings those versions back.
            dry_run: Change nothing, and give the net diff and what would stay.
            pin: That of a dry run. Nothing is undone unless the calls and files are still the same.
            retry: Try a tool's undo again if it failed. Otherwise each is tried once.
        """
        from holdgate.runtime.undo._undo import How, choice_of, undo

        choice = choice_of(run, onward, only, leave, force, pin)
        return finish(undo(self._setup, BLOCKING, choice, How(by, state, retry, dry_run)))

    async def aundo(
        self,
        run: RunRef,
        *,
        onward: bool = False,
        only: Iterable[str | os.PathLike[str]] = (),
        leave: Iterable[str | os.PathLike[str]] = (),
        force: bool = False,
        dry_run: bool = False,
        pin: str | None = None,
        by: str | None = None,
        state: Any = UNSET,
        retry: bool = False,
    ) -> Undone:
        from holdgate.runtime.undo._undo import How, choice_of, undo

        choice = choice_of(run, onward, only, leave, force, pin)
        return await undo(self._setup, YIELDING, choice, How(by, state, retry, dry_run))

    def redo(self, run: RunRef, *, force: bool = False, dry_run: bool = False, by: str | None = None) -> Undone:
        """Take back an undo of files: the one with this id, or else the latest of this run or call."""
        from holdgate.runtime.undo._redo import redo

        return redo(self._setup.storage, run, by, force=force, dry_run=dry_run)

    async def aredo(self, run: RunRef, *, force: bool = False, dry_run: bool = False, by: str | None = None) -> Undone:
        return await YIELDING.settle(lambda: self.redo(run, force=force, dry_run=dry_run, by=by))

    def grants(self, thread: str | None) -> list[str]:
        return list(Session(self._setup, thread).recall(GRANTS) or ())

    def grant(self, thread: str | None, rule: str, *, by: str | None = None) -> None:
        """Allow what `rule` matches from now on, in one thread. Like every allow rule, it never lifts the ceiling."""
        change_grant(self._setup.storage, self._setup.memory, self.name, thread, rule, by, granted=True)

    def revoke(self, thread: str | None, rule: str, *, by: str | None = None) -> None:
        change_grant(self._setup.storage, self._setup.memory, self.name, thread, rule, by, granted=False)

    def close(self) -> None:
        """Release the ledger's connections, and whatever the tools left running."""
        self._setup.memory.close()
        self.approvals.close()

    apending, aproposal, arecord_prompt = async_twin(pending), async_twin(proposal), async_twin(record_prompt)
    areject, aredirect = async_twin(reject), async_twin(redirect)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await YIELDING.settle(self.close)

    def _adopt(self, setup: Setup) -> None:
        self._setup = setup
        self._approvals = approvals_over(setup.storage)
        if setup.options.on_event or setup.options.on_hold:
            self._listener = listen(setup)

    def _start(
        self,
        pace: Pace,
        state: Any,
        cwd: Folder,
        thread: str | None,
        principal: str | None,
        by: str | None = None,
        atomic: bool = False,
    ) -> GateRun:
        return (AtomicRun if atomic else GateRun)(Session(self._setup, thread, cwd, state, principal), pace, by=by)

    def _present(self, id: ProposalRef) -> Result:
        return result_of(find_record(self._setup.storage, id))

    async def _run_approved(self, pace: Pace) -> list[Result]:
        results: list[Result] = []
        await Worker(self._setup, pace, on_result=results.append).run_approved()
        return results


def setup_of(gate: Gate) -> Setup:
    return gate._setup


def gate_of(setup: Setup) -> Gate:
    """A gate for holdgate's own packages, as in `gate_of(setup_of(gate)._replace(tools=fewer))`."""
    gate = Gate.__new__(Gate)
    gate._adopt(setup)
    return gate
