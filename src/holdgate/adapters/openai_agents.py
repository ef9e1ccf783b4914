"""holdgate around an agent of the OpenAI Agents SDK."""

# ruff: noqa: E402 - a missing extra is named before its import fails
from holdgate._lazy import require

require("openai-agents", "agents")

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import agents
from agents import Agent, AgentHooks, FunctionTool, Handoff, RunConfig, RunContextWrapper, RunState, ToolApprovalItem
from agents.agent_tool_state import get_agent_tool_state_scope, record_agent_tool_run_result
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from pydantic import ValidationError

from holdgate.adapters._agent_run import AgentRun, Condition, ToolRunner
from holdgate.adapters._chat_endings import ENDINGS, listen, was_cut_off
from holdgate.adapters._new_message import AgentThread
from holdgate.adapters._tools import FrameworkTool, Principal, Tiers, Wiring, refusals
from holdgate.adapters._turn import CUT_OFF, FrameworkApproval, RecentTurns, Turn, TurnCall, own_ids
from holdgate.core._call import ToolCall
from holdgate.core._decide import Verdict
from holdgate.core._errors import WiringError
from holdgate.core._ids import new_id
from holdgate.core._json import parse_json, thaw, to_text
from holdgate.core._result import Status
from holdgate.core._sync_async import YIELDING
from holdgate.core._text import quote
from holdgate.core.contracts._rewriting import rewritten
from holdgate.core.registries._registry import Registry
from holdgate.models._formats import wire_of
from holdgate.models._new_messages import OnNewMessage
from holdgate.models._wording import tell

__all__ = ["Holdgate"]

# The provider runs these in its own sandbox.
_HOSTED = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.CodeInterpreterTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
)
_NOTE = "holdgate"
_CALL = {"type", "name", "namespace", "arguments", "call_id"}


class Holdgate:
    """Puts an agent behind the gate: `Holdgate(agent, tiers)`. A held call is one of the run's `interruptions`.

    That includes its clones, and the agents that it hands off to or uses as tools.

    Args:
        tiers: Each tool's tier, or its `Mark`, by name.
        thread: The conversation's name, or a function that finds it in the run's `context`.
        principal: For whom the agent acts, as a function of the run's `context`.
        on_new_message: Whether a new message withdraws the calls that have not started, or they are kept.
        options: As for `Gate`. Without a `state` or `load_state`, guards and premise readers get the run's `context`.
    """

    def __init__(
        self,
        agent: Agent[Any],
        tiers: Tiers,
        *,
        thread: str | Callable[[Any], str] | None = None,
        principal: Principal = None,
        on_new_message: OnNewMessage = "withdraw",
        **options: Any,
    ) -> None:
        self._wiring = Wiring("openai-agents", tiers, principal, on_new_message, options)
        self._wiring.keeps_calls_in(thread)
        self._turns = RecentTurns(self._wiring)
        self._thread = thread
        self._offered: WeakKeyDictionary[Any, tuple[list[FunctionTool], list[FunctionTool]]] = WeakKeyDictionary()
        self.gate = self._wiring.gate
        team = list(_team(agent, set()))
        for member in team:
            if hasattr(member, "_holdgate"):
                raise WiringError(f"the agent {member.name!r} is behind a gate already; give all its tiers to that one")
            self._registry(_function_tools(member.tools))
        self._team_tools = {tool.qualified_name: tool for member in team for tool in _function_tools(member.tools)}
        self._names = set(self._team_tools)
        self._unlisted = {member.name for member in team if member.mcp_servers}
        if not self._unlisted:
            self._wiring.check_names(self._names)
        for member in team:
            member.__class__ = self._subclass(type(member))

    def run_config(self, config: RunConfig | None = None) -> RunConfig:
        """A run's configuration, with which the model hears of an invented tool name. Without it, the run raises."""
        config = config or RunConfig()
        theirs = config.tool_error_formatter

        async def word(error: Any) -> str | None:
            call = self._turn_call(error.run_context, error.call_id) if error.kind == "tool_not_found" else None
            if call is not None and (refusal := await call.refusal()):
                return tell(refusal)
            return await YIELDING.call(theirs, error) if theirs else None

        return replace(config, tool_not_found_behavior="return_error_to_model", tool_error_formatter=word)

    async def with_decisions(self, state: RunState[Any, Any]) -> RunState[Any, Any]:
        """The state, with its pause ended for each call that the ledger has decided. A held call stays so.

        Resuming does this by itself, except for the calls of an agent that serves as a tool.
        """
        for item in state.get_interruptions():
            owner, inner = state, item
            while nested := owner._find_nested_approval_state(inner):
                owner, inner = nested
            call = self._turn_call(owner._context, str(inner.call_id)) if owner._context else None
            if call is not None and await _is_decided(call):
                state.approve(item)
        return state

    def _subclass(self, base: Any) -> Any:
        """Make the class of a gated agent.

        A clone has its original's class, so it stays behind the gate, whatever tools it is given.
        """

        async def get_all_tools(agent: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Any]:
            return await self._offer(agent, run_context, await base.get_all_tools(agent, run_context))

        return type(base.__name__, (base,), {"_holdgate": self, "get_all_tools": get_all_tools})

    async def _offer(self, agent: Agent[Any], ctx: RunContextWrapper[Any], tools: list[Any]) -> list[Any]:
        """List the agent's tools, each behind the gate.

        The SDK asks for the tools before each turn, and when a run is resumed.
        """
        own = _function_tools(tools)
        self._registry(own)
        if agent.name in self._unlisted:
            self._names |= {tool.qualified_name for tool in own}
            if self._unlisted == {agent.name}:
                self._wiring.check_names(self._names)
            self._unlisted -= {agent.name}
        if not isinstance(agent.hooks, _Hooks):
            agent.hooks = _Hooks(self, agent.hooks)
        await self._exchange_decisions(agent, ctx, own)
        gated = {id(tool): self._gated(tool, own) for tool in own}
        self._offered[_note(ctx)] = (own, list(gated.values()))
        return [gated.get(id(tool), tool) for tool in tools]

    async def _exchange_decisions(
        self, agent: Agent[Any], ctx: RunContextWrapper[Any], own: list[FunctionTool]
    ) -> None:
        """Tell the ledger of the SDK's decisions, and end the SDK's pause for whatever the ledger has decided."""
        for record in ctx._approvals.values():
            if record.default_decision:  # "Always approve" would cover calls that nobody has seen.
                record.default_decision = record.sticky_scope = None
        if (turn := self._turn(ctx)) is None:
            return
        turn.resumes()
        for position, item in enumerate(_noted(ctx)["items"]):
            if getattr(ctx._tool_invocations.get(id := item["call_id"]), "completed", True):
                continue
            call, pause = TurnCall(turn, position, self._run(ctx, own)), _pause(agent, item)
            naming: Any = {"tool_namespace": pause.tool_namespace, "existing_pending": pause}
            if (approved := ctx.get_approval_status(item["name"], id, **naming)) is False:
                result = await call.decline(ctx.get_rejection_message(item["name"], id, **naming) or "")
                if result is None or result.status is Status.REJECTED:
                    call.passes()
                    continue
            elif approved:
                await call.approve(FrameworkApproval())
            if await _is_decided(call):
                ctx.approve_tool(pause)
            elif await call.look():  # It waits for more approvals, or for a pause to end.
                _take_approval_back(ctx, id)
                call.passes()

    async def _begin(self, agent: Agent[Any], ctx: RunContextWrapper[Any], output: list[Any]) -> None:
        """Verify a turn, and note it where the run's saved state will carry it."""
        handoffs = {
            each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each) for each in agent.handoffs
        }
        own, gated = self._offered.get(_note(ctx), ([], []))
        handoffs -= {tool.qualified_name for tool in own}
        calls = [item for item in output if getattr(item, "type", None) == "function_call"]
        _give_own_ids(ctx, calls)
        items = [item.model_dump(include=_CALL, exclude_none=True) for item in calls if item.name not in handoffs]
        cut = was_cut_off(gated) or any(getattr(item, "status", None) == "incomplete" for item in output)
        noted = {"stamp": new_id(), "thread": self._thread_of(ctx), "items": items, "faults": [CUT_OFF] if cut else []}
        _note(ctx).rejection_messages["turn"] = json.dumps(noted, default=str)
        if not items or (turn := self._turn(ctx)) is None:
            return
        await turn.judge(run := self._run(ctx, own))
        unsure = {step.call.name for step in turn.steps if run.may_hold(step)}
        for tool in gated:
            if tool.qualified_name not in unsure:
                tool.needs_approval = False
        # For arguments that it cannot parse, the SDK pauses without calling `needs_approval`.
        for item, step in zip(items, turn.steps, strict=False):
            unparsed = step.call.name in unsure and not _is_object(item["arguments"])
            is_held = step.decision.verdict is Verdict.PROPOSE
            if unparsed and not (is_held and await TurnCall(turn, step.position, run).hold_early()):
                ctx.approve_tool(_pause(agent, item))

    async def _before_reply(self, ctx: RunContextWrapper[Any], items: list[Any]) -> None:
        """Take note of the user's words, and answer the calls that a new message has left behind."""
        note = _note(ctx).rejection_messages
        if "left" not in note:
            note["left"], note["unseen"] = map(json.dumps, await self._take_new_input(ctx))
        if unseen := json.loads(note.get("unseen", "[]")):
            at = max((at for at, item in enumerate(items) if item.get("role") == "user"), default=0)
            items[at:at] = unseen
        results = json.loads(note["left"])
        for item in _unanswered(items) if results else ():
            if (id := item["call_id"]) in results:
                users = (at for at in range(items.index(item), len(items)) if items[at].get("role") == "user")
                items.insert(next(users, len(items)), _output(id, results[id]))

    async def _take_new_input(self, ctx: RunContextWrapper[Any]) -> tuple[dict[Any, str], list[Any]]:
        """Deal with a run's input. Gives the results of its open calls by id, and the exchanges that it lacks."""
        # A kept call may be of another agent of the team than this run's.
        tools = self._team_tools | {tool.qualified_name: tool for tool in self._offered.get(_note(ctx), [[]])[0]}
        thread = AgentThread(self._run(ctx, list(tools.values())), self._thread_of(ctx))
        given: list[Any] = ctx.turn_input
        await thread.record_prompts(text for item in given for text in wire_of("openai-responses").user_words(item))
        calls, told = list(map(_call, _unanswered(given))), list[tuple[ToolCall, str]]()
        if thread.keeps_calls:
            results = await thread.catch_up(lambda call: ToolRunner(partial(_run_outside, tools, ctx, call)))
            await thread.heard(results)
            others = [result for result in results if result.call.id not in [call.id for call in calls]]
            told = [(ToolCall(r.call.name, r.to_dict()["call"]["args"], r.call.id), tell(r)) for r in others]
        elif not calls and _continues(given):  # A session leaves out the calls that have no result.
            told = await YIELDING.block(thread.move_on_unseen)
        texts = await YIELDING.block(thread.move_on, calls) if calls else []
        ids = own_ids([call for call, _ in told], (item.get("call_id") for item in given))
        unseen = [item for id, (call, text) in zip(ids, told, strict=True) for item in _exchange(id, call, text)]
        return {call.id: text for call, text in zip(calls, texts, strict=True)}, unseen

    def _thread_of(self, ctx: RunContextWrapper[Any]) -> str | None:
        return self._thread(ctx.context) if callable(self._thread) else self._thread

    def _run(self, ctx: RunContextWrapper[Any], own: Sequence[FunctionTool]) -> AgentRun:
        def conditions(call: ToolCall) -> list[Condition]:
            conditional = (tool for tool in own if tool.qualified_name == call.name and callable(tool.needs_approval))
            return [partial(_condition_holds, tool, ctx, call) for tool in conditional]

        return AgentRun(self._wiring, YIELDING, ctx.context, partial(self._registry, own), conditions)

    def _gated(self, tool: FunctionTool, own: list[FunctionTool]) -> FunctionTool:
        bare = _bare(tool)

        async def needs_approval(ctx: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
            return (call := self._turn_call(ctx, call_id, own)) is not None and await call.hold_early()

        async def invoke(ctx: ToolContext[Any], text: str) -> Any:
            async def run(args: dict[str, Any]) -> Any:
                return await bare.on_invoke_tool(ctx, to_text(args))

            call = self._turn_call(ctx, ctx.tool_call_id, own)
            if call is None or call.asked != ToolCall(tool.qualified_name, text, ctx.tool_call_id):
                return "Not run, because the gate has not verified the turn that this call is part of. Send it again."
            answer = await call.answer(ToolRunner(run))
            if answer.waits_for is not None:
                return _pause_again(ctx, gated, _noted(ctx)["items"][call.position])
            if answer.error is None:
                return answer.value if answer.ran and not answer.note else answer.text
            worded = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=ctx, error=answer.error
            )
            if worded is None:
                raise answer.error
            return worded

        gated = copy.copy(tool)
        gated.on_invoke_tool, gated.needs_approval = invoke, needs_approval
        setattr(gated, ENDINGS, ())
        return gated

    def _turn(self, ctx: RunContextWrapper[Any]) -> Turn | None:
        if (noted := _noted(ctx)) is None:
            return None
        return self._turns.get(noted["stamp"], noted["thread"], list(map(_call, noted["items"])), noted["faults"])

    def _turn_call(self, ctx: RunContextWrapper[Any], id: str, own: Sequence[FunctionTool] = ()) -> TurnCall | None:
        return None if (turn := self._turn(ctx)) is None else turn.call(self._run(ctx, own), id)

    def _registry(self, tools: Sequence[FunctionTool]) -> Registry:
        registry = self._wiring.registry(map(_declared, tools))
        for name in (tool.qualified_name for tool in tools if tool._agent_instance is not None):
            # It starts afresh after each pause of its agent, and any other call starts only once.
            if not self._wiring.only_reads(name):
                raise WiringError(f"{name}: each call of an agent that serves as a tool is gated; mark it read_only")
        return registry


class _Hooks(AgentHooks[Any]):
    """The agent's own hooks, with the verification of each turn."""

    def __init__(self, holdgate: Holdgate, theirs: Any) -> None:
        self._holdgate, self._theirs = holdgate, theirs or AgentHooks()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(self._theirs, name))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        listen()
        await self._holdgate._before_reply(context, input_items)
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: Any) -> None:
        await self._theirs.on_llm_end(context, agent, response)
        await self._holdgate._begin(agent, context, response.output)


def _note(ctx: RunContextWrapper[Any]) -> Any:
    """A record among the run's approvals, which is the one place that `RunState` saves and every hook can reach."""
    return ctx._get_or_create_approval_entry(_NOTE)


def _noted(ctx: RunContextWrapper[Any]) -> Any:
    """The latest turn, or None."""
    return json.loads(_note(ctx).rejection_messages.get("turn", "null"))


def _give_own_ids(ctx: RunContextWrapper[Any], calls: list[Any]) -> None:
    """Give each call of a reply an id of its own.

    The SDK merges calls that share an id. Within one run it has raised by now, unless the calls are equal.
    """
    known, given = ctx._tool_invocations, [item.call_id for item in calls]
    if repeats := [id for id in given if given.count(id) > 1 or getattr(known.get(id), "completed", False)]:
        raise agents.ModelBehaviorError(
            f"the model reused the call id {quote(repeats[0])}, and the SDK would leave that call without a result; "
            "use a server that gives each call its own id"
        )
    history = [*ctx.turn_input, *json.loads(_note(ctx).rejection_messages.get("unseen", "[]"))]
    earlier: list[Any] = [*(item.get("call_id") for item in history), *(known.keys() - given)]
    ids = own_ids([ToolCall(item.name, item.arguments, item.call_id) for item in calls], earlier)
    for item, id in zip(calls, ids, strict=True):
        if id != item.call_id:
            known.pop(item.call_id, None)
            item.call_id = id


def _bare(tool: FunctionTool) -> FunctionTool:
    """A tool whose failure the gate sees as one, since no handler of its own turns that into text."""
    return set_function_tool_failure_error_function(copy.copy(tool), None)


async def _run_outside(tools: dict[str, FunctionTool], ctx: RunContextWrapper[Any], call: ToolCall, args: Any) -> Any:
    """Run a tool outside the turn in which it was called."""
    own = ToolContext.from_agent_context(ctx, str(call.id), tool_name=call.name, tool_arguments=to_text(args))
    return await _bare(tools[call.name]).on_invoke_tool(own, to_text(args))


def _pause(agent: Agent[Any], item: dict[str, Any]) -> ToolApprovalItem:
    return ToolApprovalItem(agent, item, tool_name=item["name"], tool_namespace=item.get("namespace"))


def _take_approval_back(ctx: RunContextWrapper[Any], call_id: str) -> None:
    for record in ctx._approvals.values():
        record.approved = [each for each in record.approved if each != call_id]


def _pause_again(ctx: ToolContext[Any], tool: FunctionTool, item: dict[str, Any]) -> agents.FunctionToolResult:
    """Interrupt the run for a call that the SDK has let through, and that must wait after all.

    The SDK gives a started tool no output only if it has an inner run with interruptions. So this claims an empty one.
    """
    call: Any = ctx.tool_call
    agent: Any = ctx.agent
    inner: Any = _EmptyRun()
    inner.interruptions = [pause := _pause(agent, item)]
    record_agent_tool_run_result(call, inner, scope_id=get_agent_tool_state_scope(ctx))
    _take_approval_back(ctx, ctx.tool_call_id)
    ctx._tool_invocations[ctx.tool_call_id].executed = False
    return agents.FunctionToolResult(tool, None, pause)


class _EmptyRun(list[Any]):
    """Being false, it stays out of the run's result and state."""


def _team(agent: Any, seen: set[int]) -> Iterator[Agent[Any]]:
    if not isinstance(agent, Agent):
        raise WiringError(f"a {type(agent).__name__} is not an Agent; pass the agent, then the tiers")
    if id(agent) not in seen:
        seen.add(id(agent))
        yield agent
        for each in agent.handoffs:
            target = each._agent_ref and each._agent_ref() if isinstance(each, Handoff) else each
            if target is None:
                raise WiringError(
                    f"{agent.name}: the target of a handoff cannot be found; build it with handoff(agent)"
                )
            yield from _team(target, seen)
        for tool in _function_tools(agent.tools):
            if tool._agent_instance is not None:
                yield from _team(tool._agent_instance, seen)


def _function_tools(tools: list[Any]) -> list[FunctionTool]:
    if others := [tool for tool in tools if not isinstance(tool, (FunctionTool, *_HOSTED))]:
        raise WiringError(f"a {type(others[0]).__name__} cannot be put behind the gate; make it a function tool")
    return [tool for tool in tools if isinstance(tool, FunctionTool)]


def _call(item: Any) -> ToolCall:
    name, namespace = str(item["name"]), item.get("namespace")
    qualified = name if namespace in (None, "", name) else f"{namespace}.{name}"
    return ToolCall(qualified, item["arguments"], item["call_id"])


async def _is_decided(call: TurnCall) -> bool:
    """Whether the ledger has decided a call, and no pause keeps it waiting.

    Approving it in the SDK then only lets the gate give the call its result.
    """
    return await call.look() is not None and not await call.must_wait()


def _is_object(text: str) -> bool:
    try:
        return isinstance(parse_json(text), dict)
    except ValueError:
        return False


def _unanswered(items: list[Any]) -> list[Any]:
    answered = {item.get("call_id") for item in items if item.get("type") == "function_call_output"}
    return [item for item in items if item.get("type") == "function_call" and item["call_id"] not in answered]


def _continues(given: list[Any]) -> bool:
    """Whether a run's input is a conversation with a new message of the user's."""
    roles = [item.get("role") for item in given if item.get("role") not in ("system", "developer")]
    return "user" in roles[1:]


def _exchange(id: str, call: ToolCall, text: str) -> list[dict[str, Any]]:
    return [
        {"type": "function_call", "call_id": id, "name": call.name.replace(".", "_"), "arguments": to_text(call.args)},
        _output(id, text),
    ]


def _output(id: str, text: str) -> dict[str, Any]:
    return {"type": "function_call_output", "call_id": id, "output": text}


async def _condition_holds(tool: Any, ctx: RunContextWrapper[Any], call: ToolCall) -> bool:
    """Whether the tool's own condition for approval holds.

    The condition sees the defaults too. Where the tool would get other values than it saw, the SDK asks anyway.
    """
    prepare, args = getattr(tool.on_invoke_tool, "prepare_arguments", None), thaw(call.args)
    if prepare is not None:
        args = {name: body.get("default") for name, body in tool.params_json_schema["properties"].items()} | args
        if (prepared := prepare(to_text(args), tool.name)) is not None and not prepared.unchanged:
            return True
    return bool(await YIELDING.call(tool.needs_approval, ctx, args, call.id))


def _declared(tool: FunctionTool) -> FrameworkTool:
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)

    def check(call: ToolCall) -> None:
        try:
            if prepare is not None:
                prepare(to_text(call.args), tool.name)
        except agents.ModelBehaviorError as error:
            cause = error.__cause__
            raise ValueError(refusals(cause.errors()) if isinstance(cause, ValidationError) else str(error)) from None

    schema, always = tool.params_json_schema, tool.needs_approval is not False and not callable(tool.needs_approval)
    if prepare is not None and tool.strict_json_schema:
        schema = rewritten(schema, _make_defaults_optional)
    return FrameworkTool(tool.qualified_name, tool.description, schema, check, always)


def _make_defaults_optional(schema: dict[str, Any]) -> None:
    """Stop requiring the parameters that have defaults.

    Strict mode calls every property required, though the function has defaults. Its own validation knows which.
    """
    if schema.get("type") == "object" and isinstance(schema.get("required"), list):
        bodies = schema.get("properties", {})
        optional = {n for n, body in bodies.items() if "default" in body or {"type": "null"} in body.get("anyOf", ())}
        schema["required"] = [name for name in schema["required"] if name not in optional]
