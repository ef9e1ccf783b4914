"""One call as a framework hands it over, and the answer that goes back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from holdgate.adapters._tools import as_parent
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import MASKED
from holdgate.core._ids import new_call_id, numbered
from holdgate.core._json import thaw
from holdgate.core._result import Report, Result, Status, was_edited
from holdgate.core._sync_async import is_async
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._tool import Tool, evolve
from holdgate.models._wording import approval_note, tell
from holdgate.runtime._proposal import Proposal

_NOTHING: Any = object()

Condition = Callable[[], Any]
"""Says, sync or async, whether one call needs approval."""


class FrameworkApproval(NamedTuple):
    """An approval that was given through the framework. `args`, if given, replace the call's own."""

    by: str | None = None
    args: Mapping[str, Any] | None = None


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


class FrameworkCall:
    """The means to run one call in its framework.

    Args:
        tools: Gives the agent's tools as they are now.
        context: The framework's own state for the run.
        run: Runs the tool with the given arguments, sync or async. Without it, a call can only be held.
        report: What the ledger is to keep of the tool's value.
        conditions: Gives the conditions under which the framework was told that a call needs approval.
    """

    def __init__(
        self,
        tools: Callable[[], Registry],
        context: Any,
        run: Callable[[dict[str, Any]], Any] | None = None,
        report: Callable[[Any], Report] = Report,
        conditions: Callable[[ToolCall], list[Condition]] = lambda call: [],
    ) -> None:
        self.tools, self.context, self.can_run = tools, context, run is not None
        self.conditions = conditions
        self.problem = ""
        self._run: Any = run
        self._report = report
        self._value = _NOTHING
        self._error: Exception | None = None

    def bind(self, tool: Tool) -> Tool:
        """The tool with the framework's as its handler, so that this runs inside the gate's claim of the call."""
        return evolve(tool, handler=self._ahandle if is_async(self._run) else self._handle)

    def tools_for(self, name: str) -> Registry:
        """The agent's tools, of which the one with this name can run."""
        return Registry(self.bind(tool) if tool.name == name else tool for tool in self.tools())

    def answer(self, result: Result, waits_for: Proposal | None) -> Handled:
        # A framework would have the model try again, or repeat an error with its secrets. So the gate answers.
        if result.status is Status.IN_DOUBT or MASKED in str(result.error) or type(self._value) is Report:
            return Handled(result, waits_for, self.problem, False, None, None)
        ran = self._value is not _NOTHING and result.status in (Status.APPLIED, Status.FAILED)
        return Handled(result, waits_for, self.problem, ran, self._value if ran else None, self._error)

    def _handle(self, ctx: Context[Any], call: ToolCall) -> Report:
        try:
            with as_parent(ctx):
                self._value = self._run(thaw(call.args))
        except Exception as error:
            self._error = error
            raise
        return self._reported()

    async def _ahandle(self, ctx: Context[Any], call: ToolCall) -> Report:
        try:
            with as_parent(ctx):
                self._value = await self._run(thaw(call.args))
        except Exception as error:
            self._error = error
            raise
        return self._reported()

    def _reported(self) -> Report:
        return self._value if type(self._value) is Report else self._report(self._value)


def refusals(errors: Any) -> str:
    """The `errors()` of a pydantic `ValidationError`, in words that do not repeat the input."""
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the call'} is refused: {each['msg']}" for each in errors)


CUT_OFF = "the reply was cut off; answer more briefly, or send fewer calls at a time"


def own_ids(calls: Sequence[ToolCall], earlier: Iterable[str | None]) -> list[str]:
    """For each call of a reply, an id that no other call of the conversation has. That is its own where possible.

    A framework matches results and approvals to calls by id, and some servers give every call the same one. The same
    call twice under one id may mean one call or two. Both keep one id, so that the turn is refused.
    """
    taken, ids = set(filter(None, earlier)), list[str]()
    for at, call in enumerate(calls):
        if not call.id:
            ids.append(new_call_id())
        elif (first := calls.index(call)) < at:
            ids.append(ids[first])
        else:
            ids.append(numbered(call.id, lambda id: id in taken))
        taken.add(ids[-1])
    return ids
