"""The Agent tool: a sub-agent behind its parent's gate, with the same tools or fewer. It is handed its loop."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import ToolError, WiringError
from holdgate.core._ids import new_id
from holdgate.core._json import digest
from holdgate.core._result import Report, Status
from holdgate.core._sync_async import Pace, finish
from holdgate.core._text import suggest
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Arg, Capability
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._tool import Tool, evolve
from holdgate.runtime._gate import Gate, gate_of
from holdgate.runtime._inputs import CHILD, UNSET
from holdgate.runtime._session import GateContext, Session, behind_gate

_SYSTEM = "Another agent has handed you this task. Do it with your tools, then report all that it needs to know."
_UNFINISHED = {
    "out_of_rounds": "the sub-agent ran out of rounds; give it a smaller task",
    "repeated": "the sub-agent went round in circles; do the task yourself, or word it differently",
    "refused": "the sub-agent's model refused the task; tell the user",
    "context_full": "the sub-agent filled its context window; give it a smaller task",
    "busy": "the sub-agent is at work in another process; send the same call again later for its report",
}


class SubAgent(NamedTuple):
    """One kind of sub-agent."""

    description: str
    """When to use it, for the parent's model."""
    system: str | None = None
    tools: Sequence[str] | None = None
    """The names of those of its parent's tools that it gets. By default, all."""
    model: Any = None


class Assignment(NamedTuple):
    """What the loop is to do: begin the conversation in `thread`, or go on with it if it has begun."""

    gate: Gate
    kind: SubAgent
    system: str
    prompt: str
    thread: str
    principal: str | None
    state: Any
    cwd: str | None
    pace: Pace


class SubAgentEnd(NamedTuple):
    """Why a sub-agent's loop stopped, its last words, and the proposals that it waits for."""

    stop: str
    text: str
    held: list[str]


Loop = Callable[[Assignment], Awaitable[SubAgentEnd]]


def make_agent_tool(loop: Loop, kinds: Mapping[str, SubAgent] | None = None) -> Tool:
    kinds = dict(kinds or {"general-purpose": SubAgent("Any task of several steps.")})
    for name, kind in kinds.items():
        if not isinstance(kind, SubAgent) or isinstance(kind.tools, str):
            raise WiringError(f"sub-agent {name!r}: write SubAgent(description, tools=[names])")
    choices = "\n".join(f"- {name}: {kind.description}" for name, kind in kinds.items())
    capability = Capability(
        "Agent",
        "Hand a task to a sub-agent, which works on it alone and returns a report. It sees nothing of this "
        f"conversation, and may do no more than you may. The kinds are:\n{choices}",
        tier=Tier.READ_ONLY,
        args=[
            Arg("prompt", "string", required=True, description="The whole task, and what to report."),
            # A rule such as Agent(name) compares this argument, so it may not be left out.
            Arg("subagent_type", "string", required=True, enum=list(kinds), description="The kind of sub-agent."),
            Arg("description", "string", description="The task in a few words, for the user."),
        ],
    )
    return evolve(Tool(capability, _Starter(loop, kinds)), uses_thread=True)


class _Starter:
    """The tool's handler. A tool that has one of these is an Agent tool, whatever it has been named."""

    def __init__(self, loop: Loop, kinds: Mapping[str, SubAgent]) -> None:
        self._loop = loop
        self._kinds = kinds

    def __call__(self, ctx: Context[Any], call: ToolCall) -> Any:
        work = self._work(ctx := behind_gate(ctx), call)
        return finish(work) if ctx.pace.inline else work

    async def _work(self, ctx: GateContext, call: ToolCall) -> Report:
        parent, kind = ctx.session, self._kinds[call.arg_str("subagent_type")]
        if CHILD in (parent.thread or ""):
            raise ToolError("a sub-agent cannot start another; do the task yourself")
        tools = _narrowed(parent.setup.tools, kind.tools)
        task = [call.name, call.args["subagent_type"], call.args["prompt"], *filter(None, [parent.principal])]
        key = f"agent {digest(task)}"
        thread = await ctx.pace.block(_child_thread, parent, key, call.id)
        state = ctx.state if parent.own_state or ctx.approved else UNSET
        # With file tools, a given folder would count as a place to roam in; they take the child's remembered one.
        cwd = None if catalog_of(tools).uses_thread else parent.scope.cwd
        gate = gate_of(parent.setup._replace(tools=tools))
        system, prompt = kind.system or _SYSTEM, call.arg_str("prompt")
        assignment = Assignment(gate, kind, system, prompt, thread, parent.principal, state, cwd, ctx.pace)
        stop, text, held = await self._loop(assignment)
        audit = {"thread": thread, "stop": stop}
        if held:
            why = f"the sub-agent waits for {', '.join(held)}; once that is decided, the same call lets it go on"
            # An Agent call that was itself approved has used up its proposal, and cannot be held again.
            if ctx.approved:
                return Report(why, audit=audit)
            return Report(status=Status.HELD, audit=audit, reason=why, proposal_id=held[0])
        if stop != "busy":
            await ctx.pace.block(parent.update, key, lambda old: old and {**old, "open": old["thread"] != thread})
        return Report(text, _UNFINISHED.get(stop), audit=audit)


def _narrowed(tools: Registry, names: Sequence[str] | None) -> Registry:
    """The tools that a sub-agent gets. They keep their aliases, since a rule may name a tool by one."""
    if unknown := [name for name in names or () if name not in tools]:
        raise ToolError(
            f"the sub-agent is set up with the unknown tool {unknown[0]!r}; {suggest(unknown[0], tools.names())}"
        )
    wanted = list(tools) if names is None else [tools.get(name) for name in names]
    fewer = tools | Registry()
    for tool in tools:
        if tool not in wanted or isinstance(tool.handler, _Starter):
            fewer.unregister(tool.name)
    return fewer


def _child_thread(parent: Session, key: str, call_id: str | None) -> str:
    """The thread of the sub-agent for a task: the one still at it, or that this very call had, else a new one."""
    fresh = f"{parent.thread or ''}{CHILD}{new_id()}"

    def choose(old: dict[str, Any] | None) -> dict[str, Any]:
        if old is None or not (old["open"] or call_id in old["calls"]):
            return {"thread": fresh, "open": True, "calls": [call_id]}
        return {**old, "calls": list({*old["calls"], call_id})}

    thread: str = parent.update(key, choose)["thread"]
    if thread == fresh:
        child = Session(parent.setup, thread)
        child.scope = parent.scope
        child.move(parent.scope.cwd)
    return thread
