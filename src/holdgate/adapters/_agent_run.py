"""One run of a framework's agent as the gate sees it, and running a tool in that run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from holdgate.adapters._tools import PARENT, Wiring
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._decide import Verdict
from holdgate.core._errors import MASKED, WiringError, describe
from holdgate.core._json import thaw
from holdgate.core._result import Report, Result, Status, was_edited
from holdgate.core._steps import JudgedCall
from holdgate.core._sync_async import Pace, is_async
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._tool import Tool, evolve
from holdgate.ledger._records import Record
from holdgate.models._wording import approval_note, tell
from holdgate.runtime._inputs import UNSET, label
from holdgate.runtime._proposal import Proposal
from holdgate.runtime.review._carry_out import wait_for

_NOTHING: Any = object()

Condition = Callable[[], Any]
"""Says, sync or async, whether one call needs approval."""


@dataclass
class AgentRun:
    wiring: Wiring
    pace: Pace
    context: Any
    """The framework's own state for the run."""
    tools: Callable[[], Registry]
    """Gives the agent's tools as they are now."""
    conditions: Callable[[ToolCall], list[Condition]] = lambda call: []
    """Gives the conditions under which the framework was told that a call needs approval."""

    @property
    def state(self) -> Any:
        """What premise readers get: the gate's state if it was given one, else the framework's own context."""
        return UNSET if self.wiring.has_state or self.context is None else self.context

    @cached_property
    def principal(self) -> str | None:
        """For whom the run acts. A sub-agent acts for the same person as its parent."""
        if (parent := PARENT.get()) is not None and parent.principal is not None:
            return parent.principal
        given = self.wiring.principal
        try:
            found = given(self.context) if callable(given) else given
        except Exception as error:
            raise WiringError(
                f"the principal cannot be found in the run's context, which is a {type(self.context).__name__} "
                f"({describe(error)}); give every run its context, also one that resumes"
            ) from error
        return None if found is None else str(found) or None

    def may_act_on(self, record: Record) -> bool:
        """Whether a call is not another principal's. Its tool would get this run's context, whoever's that is."""
        return record.principal in (None, label(self.principal))

    def may_hold(self, step: JudgedCall[Any]) -> bool:
        """Whether a judged call is to be held, or may be by the time that it is taken."""
        decision = step.decision
        may_tighten = decision.volatile or self.wiring.has_guards or bool(self.conditions(step.call))
        return may_tighten or decision.verdict is Verdict.PROPOSE

    async def carry_out(self, record: Record, runner: "ToolRunner") -> Result:
        """Run a proposal if it is approved. If another worker runs it, wait until it ends or its lease does."""
        tools = Registry(runner.bind(tool) if tool.name == record.tool else tool for tool in self.tools())
        setup = self.wiring.setup._replace(tools=tools)
        return await wait_for(setup, self.pace, record.id, None, self.state, through=[Status.RUNNING])


class Handled(NamedTuple):
    result: Result
    waits_for: Proposal | None
    """The proposal that the framework is to pause for."""
    problem: str
    """Why a decision that was just given could not be taken."""
    ran: bool
    value: Any
    """If the tool ran just now, what it returned."""
    error: Exception | None
    """Or what it raised, which the framework handles in its own way."""

    @property
    def text(self) -> str:
        return tell(self.result)

    @property
    def note(self) -> str:
        """What the model must hear beside the tool's own value: that an approver changed the call."""
        return approval_note(self.result) if was_edited(self.result) else ""

    @property
    def details(self) -> dict[str, Any]:
        """What goes with the framework's pause."""
        if self.waits_for is None:
            return {}
        problem = {"problem": self.problem} if self.problem else {}
        return {"proposal_id": self.waits_for.id, "ask": self.waits_for.ask, "reason": self.result.reason, **problem}


class ToolRunner:
    """Runs one call's tool in its framework, and keeps what came of it.

    Args:
        run: Runs the tool with the given arguments, sync or async.
        report: What the ledger is to keep of the tool's value.
    """

    def __init__(self, run: Callable[[dict[str, Any]], Any], report: Callable[[Any], Report] = Report) -> None:
        self._run, self._report = run, report
        self._value = _NOTHING
        self._error: Exception | None = None

    def bind(self, tool: Tool) -> Tool:
        """The tool with the framework's as its handler, so that this runs inside the gate's claim of the call."""
        return evolve(tool, handler=self._ahandle if is_async(self._run) else self._handle)

    def answer(self, result: Result, waits_for: Proposal | None, problem: str) -> Handled:
        # A framework would have the model try again, or repeat an error with its secrets. So the gate answers.
        if result.status is Status.IN_DOUBT or MASKED in str(result.error) or type(self._value) is Report:
            return Handled(result, waits_for, problem, False, None, None)
        ran = self._value is not _NOTHING and result.status in (Status.APPLIED, Status.FAILED)
        return Handled(result, waits_for, problem, ran, self._value if ran else None, self._error)

    def _handle(self, ctx: Context[Any], call: ToolCall) -> Report:
        with self._running(ctx):
            self._value = self._run(thaw(call.args))
        return self._reported()

    async def _ahandle(self, ctx: Context[Any], call: ToolCall) -> Report:
        with self._running(ctx):
            self._value = await self._run(thaw(call.args))
        return self._reported()

    @contextmanager
    def _running(self, ctx: Context[Any]) -> Iterator[None]:
        token = PARENT.set(ctx)
        try:
            yield
        except Exception as error:
            self._error = error
            raise
        finally:
            PARENT.reset(token)

    def _reported(self) -> Report:
        return self._value if type(self._value) is Report else self._report(self._value)
