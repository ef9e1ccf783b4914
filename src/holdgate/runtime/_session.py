"""Where and for whom calls run: a thread's working folder, grants, memory, state and guards."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext, Context, EarlierCall
from holdgate.core._decide import Decision, Scope, Subject, Verdict, decide
from holdgate.core._errors import StateMissing, ToolError, WiringError, describe
from holdgate.core._sync_async import BLOCKING, Pace
from holdgate.core._tiers import Tier
from holdgate.core.tools._catalog import catalog_of
from holdgate.ledger._memory import CONVERSATION
from holdgate.ledger._records import Record
from holdgate.policy._policy import rulebook_of
from holdgate.runtime._inputs import UNSET, Folder, label, root_of
from holdgate.runtime._memory import GRANTS, thread_key
from holdgate.runtime._setup import Setup

if TYPE_CHECKING:
    from holdgate.guards._guarded_call import Setting
    from holdgate.guards._program_guards import Guarding


_PLACE = "place"
_UNDECIDED = Decision(Verdict.PROPOSE, Tier.IRREVERSIBLE, "the guards are being asked")


class Session:
    """One run's, or one approved call's, view of its thread. Its plain methods may block on the ledger."""

    needs_own_state = False
    """It is a recorded call's, which was made under a state passed to `run`."""
    _has_place = _has_grants = False

    def __init__(
        self, setup: Setup, thread: object = None, cwd: Folder = None, state: Any = UNSET, principal: object = None
    ) -> None:
        self.setup = setup
        self.principal = None if principal is None else str(principal) or None
        self.given_thread = None if thread is None else str(thread)
        """The thread as the caller spelt it. In `thread`, invisible characters are escaped."""
        self.thread = label(thread)
        self.own_state = state is not UNSET
        self._state = state
        self._rulebook = rulebook_of(setup.policy)
        self.given_cwd = None if cwd is None else os.path.abspath(cwd)
        here = self.given_cwd or os.getcwd()
        # The process's own folder may be anything, even "/", so it counts only when no other is named.
        self.scope = Scope(here, _folders(self.given_cwd or setup.folder or here, setup.folder), setup.protected)

    @classmethod
    def of_record(cls, setup: Setup, record: Record, state: Any) -> "Session":
        """The session that a recorded call was made in."""
        request = record.request
        session = cls(setup, record.thread, request["cwd"], state, request.get("principal", record.principal))
        session.scope = session.scope._replace(folders=tuple(request["folders"]))
        session.needs_own_state = request.get("own_state", False)
        session.given_thread = request.get("thread", record.thread)
        return session

    @property
    def root_thread(self) -> str | None:
        return root_of(self.given_thread)

    def recall(self, key: str) -> Any:
        """A JSON value that this thread remembers, or None."""
        if self.thread is None:
            return self.setup.memory.get(key)
        return self.setup.ledger.memory.get(thread_key(self.setup.storage, self.setup.name, self.thread, key))

    def update(self, key: str, change: Callable[[Any], Any]) -> Any:
        """Replace a remembered value with what `change` returns, atomically. It must not alter the old value."""
        if self.thread is None:
            return self.setup.memory.update(key, change)
        whose = label(self.principal) if key == CONVERSATION else None
        stored_as = thread_key(self.setup.storage, self.setup.name, self.thread, key)
        return self.setup.ledger.memory.update(stored_as, change, whose)

    def restore(self) -> None:
        """Take up the thread's working folder, unless one was given, and its grants."""
        if self.given_cwd is None and not self._has_place and (place := self.recall(_PLACE)):
            cwd = place["cwd"] if os.path.isdir(place["cwd"]) else place["home"]
            self.scope = self.scope._replace(cwd=cwd, folders=_folders(place["home"], self.setup.folder))
        self._has_place = True
        self.load_grants()

    def load_grants(self) -> bool:
        """Take up the thread's grants. Returns whether there are any that earlier decisions did not know."""
        if self._has_grants:
            return False
        self._has_grants = True
        self.scope = self.scope._replace(grants=tuple(self.recall(GRANTS) or ()))
        return bool(self.scope.grants)

    def move(self, cwd: str) -> None:
        """Make `cwd` the thread's working folder. It does not thereby become a place where calls may roam."""
        self.scope = self.scope._replace(cwd=cwd)
        place = {"cwd": cwd, "home": self.scope.folders[0]}
        if self.recall(_PLACE) != place:
            self.update(_PLACE, lambda old: place)

    def decide(self, subject: Subject, args: Mapping[str, Any]) -> Decision:
        return decide(subject, args, self._rulebook, self.scope)

    def decide_each(self, calls: Sequence[tuple[Subject, ToolCall]]) -> list[Decision]:
        return [decide(subject, call.args, self._rulebook, self.scope) for subject, call in calls]

    def decide_again(self, name: str, args: Mapping[str, Any]) -> Decision:
        """Decide a call whose handler has found where it really leads, such as a redirect or a symlink's target."""
        entry = catalog_of(self.setup.tools).find(name)
        if entry is None:
            raise ToolError(f"{name} is no longer one of this gate's tools")
        self.load_grants()
        return self.decide(entry.subject, args)

    async def state(self, pace: Pace) -> Any:
        """The given state, else the thread's, else the gate's own: one tenant's call never runs on another's."""
        if self._state is UNSET and (load := self.setup.options.load_state) is not None:
            if self.setup.loads_by_principal:
                load = partial(load, principal=self.principal)
            try:
                self._state = await pace.call(load, self.root_thread)
            except Exception as error:
                raise StateMissing(f"load_state failed: {describe(error)}") from error
        if self._state is UNSET and self.needs_own_state:
            raise StateMissing("it was made under a state passed to run; pass state= again, or give a load_state")
        return self.setup.options.state if self._state is UNSET else self._state

    async def context(self, pace: Pace, call: ToolCall, key: str, decision: Decision) -> "GateContext":
        ctx = GateContext(await self.state(pace), call, key)
        ctx.session, ctx.thread, ctx.folder, ctx.pace, ctx.decision = self, self.thread, self.scope.cwd, pace, decision
        ctx.principal = self.principal
        return ctx

    def guarding(self, pace: Pace) -> "Guarding":
        from holdgate.guards._program_guards import Guarding

        return Guarding(self.setup.options.guards, self._setting(pace), self.setup.policy.mode)

    def record_prompt(self, text: str) -> None:
        """Remember the user's own words for the guards that ask where a value came from.

        A sub-agent's task is never a prompt, since a model wrote it.
        """
        if not isinstance(text, str):
            raise WiringError(f"a prompt is text, not a {type(text).__name__}; give the user's own words")
        if self.setup.options.guards and self.root_thread == self.given_thread:
            self.guarding(BLOCKING).record_prompt(text)

    def forget_prompts(self) -> None:
        from holdgate.guards._prompts import forget_prompts

        forget_prompts(self._setting(BLOCKING))

    def _setting(self, pace: Pace) -> "Setting":
        from holdgate.guards._guarded_call import Setting

        async def context(call: ToolCall, earlier: Sequence[ToolCall]) -> GateContext:
            ctx = await self.context(pace, call, "", _UNDECIDED)
            ctx.assumed = earlier
            return ctx

        setup, thread = self.setup, label(self.root_thread)
        place, former = (setup.name, thread, self.principal), partial(setup.storage.former_names, setup.name)
        return Setting(*place, pace, lambda: self.scope, lambda: setup.ledger, context, former)


class GateContext(CallContext):
    """The context of a call that runs behind a `Gate`."""

    session: Session
    decision: Decision
    assumed: Sequence[ToolCall] = ()
    """For a guard: the program's earlier calls, which count as done."""

    def history(
        self,
        tool: str | Iterable[str] | None = None,
        since: float | timedelta | str | None = None,
        key: str | None = None,
    ) -> list[EarlierCall]:
        from holdgate.runtime._history import earlier_calls

        return earlier_calls(self.session.setup, self.session.scope, self, self.assumed, tool, since, key)


def behind_gate(ctx: Context[Any]) -> GateContext:
    """The context of a tool that uses the thread or has a kind."""
    if not isinstance(ctx, GateContext):
        raise ToolError(f"{ctx.call.name} needs a policy; run it through a Gate")
    return ctx


def session_of(ctx: Context[Any]) -> Session:
    return behind_gate(ctx).session


def _folders(home: str, project: str | None) -> tuple[str, ...]:
    return (home,) if project is None or project == home else (home, project)
