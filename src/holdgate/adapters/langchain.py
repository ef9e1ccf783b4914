"""holdgate as middleware of a LangChain agent."""

# ruff: noqa: E402 - a missing extra is named before its import fails
from holdgate._lazy import require

require("langchain", "langchain")

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import BaseTool, Tool
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from holdgate.adapters._agent_run import AgentRun, Handled, ToolRunner
from holdgate.adapters._new_message import AgentThread
from holdgate.adapters._tools import FrameworkTool, Principal, Tiers, Wiring, refusals
from holdgate.adapters._turn import CUT_OFF, FrameworkApproval, RecentTurns, Turn, TurnCall, own_ids
from holdgate.core._call import ToolCall
from holdgate.core._errors import Problem, WiringError
from holdgate.core._json import thaw
from holdgate.core._result import Report
from holdgate.core._sync_async import BLOCKING, YIELDING, Pace, finish
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._doubt import leaves_doubt
from holdgate.models._new_messages import OnNewMessage, notice_of
from holdgate.models._wording import tell

__all__ = ["Holdgate"]

_CUT_OFF = {"length", "max_tokens", "incomplete", "content_filter", "model_context_window_exceeded", "refusal"}
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_UNREAD = "its arguments could not be read; send them as one JSON object"
_UNNAMED = 'a decision must name its call; resume with {interrupt.id: {"type": "approve"}}, or add its "proposal_id"'
_UNKNOWN = "the decision's type must be approve, reject, respond or edit (with the same tool's edited_action)"


class Holdgate(AgentMiddleware[Any, Any, Any]):
    """Puts an agent's tools behind the gate: `create_agent(model, tools, middleware=[Holdgate(tools, tiers)])`.

    A held call interrupts the graph, so the agent needs a checkpointer to go on.

    Args:
        tools: All of the agent's tools, those that other middleware adds included.
        tiers: Each tool's tier, or its `Mark`, by name.
        principal: For whom the agent acts, as a function of the run's `context`.
        on_new_message: Whether a new message withdraws the calls that have not started, or they are kept.
        options: As for `Gate`. Without a `state` or `load_state`, guards and premise readers get the run's `context`.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        tiers: Tiers,
        *,
        principal: Principal = None,
        on_new_message: OnNewMessage = "withdraw",
        **options: Any,
    ) -> None:
        self._wiring = Wiring("langchain", tiers, principal, on_new_message, options)
        self._turns = RecentTurns(self._wiring)
        self._declared: dict[str, tuple[BaseTool, FrameworkTool]] = {}
        self._learn(tools)
        self._wiring.check_names(self._declared)
        self.gate = self._wiring.gate

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return finish(self._begin(self._run(BLOCKING, runtime), state))

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._begin(self._run(YIELDING, runtime), state)

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        self._learn(request.tools)
        return _with_own_ids(handler(request), request.state["messages"])

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        self._learn(request.tools)
        return _with_own_ids(await handler(request), request.state["messages"])

    @hook_config(can_jump_to=["model"])
    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return finish(self._judge(self._run(BLOCKING, runtime), state))

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._judge(self._run(YIELDING, runtime), state)

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        return finish(self._answer(BLOCKING, request, lambda args: _returned(handler(self._pinned(request, args)))))

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        async def run(args: dict[str, Any]) -> Any:
            return _returned(await handler(self._pinned(request, args)))

        return await self._answer(YIELDING, request, run)

    def _learn(self, tools: Iterable[Any]) -> None:
        # A dict is a tool that the provider runs.
        found = [tool if isinstance(tool, BaseTool) else as_tool(tool) for tool in tools if not isinstance(tool, dict)]
        if new := [tool for tool in found if self._declared.get(tool.name, [None])[0] is not tool]:
            declared = {**self._declared, **{tool.name: (tool, _declared(tool)) for tool in new}}
            self._wiring.registry(each for _, each in declared.values())
            self._declared = declared

    def _pinned(self, request: Any, args: dict[str, Any]) -> Any:
        """The request with the gate's arguments, and a tool that later middleware cannot give others or start twice."""
        name, call = request.tool_call["name"], {**request.tool_call, "args": args}
        if request.tool is None:
            return request.override(tool_call=call)
        names = {*args, *self._declared[name][1].schema.get("properties", ())}
        own, changes = _keeping_reports(request.tool), not self._wiring.only_reads(name)
        if changes and own.handle_tool_error:
            own = own.model_copy(update={"handle_tool_error": partial(_unless_in_doubt, own.handle_tool_error)})
        pin = _Pin(own, names, thaw(args), once=changes)
        tool = request.tool.model_copy(update={"invoke": pin.invoke, "ainvoke": pin.ainvoke})
        return request.override(tool_call=call, tool=tool)

    def _run(self, pace: Pace, runtime: Any) -> AgentRun:
        def tools() -> Registry:
            return self._wiring.registry(each for _, each in self._declared.values())

        return AgentRun(self._wiring, pace, runtime.context, tools)

    async def _begin(self, run: AgentRun, state: Any) -> dict[str, Any] | None:
        """Take note of the user's words, run the kept calls, and answer those that a new message leaves behind."""
        messages, update, thread = list(state["messages"]), dict[str, Any](), AgentThread(run, _thread())
        await thread.record_prompts(_new_words(messages))
        await thread.heard(results := await thread.catch_up(partial(self._runner_outside, run.pace, state, update)))
        unanswered = _unanswered(messages)
        calls = [call for left in unanswered.values() for call in left]
        if notice := notice_of(result for result in results if result.call.id not in [call.id for call in calls]):
            messages.insert(_start_of_new(messages), HumanMessage(notice, additional_kwargs={"lc_source": "holdgate"}))
        elif not calls:
            return None
        texts = iter(await run.pace.block(thread.move_on, calls))
        mended: list[Any] = [RemoveMessage(REMOVE_ALL_MESSAGES)]
        for at, message in enumerate(messages):
            mended += [message, *(_message(c.name, c.id, next(texts), ok=True) for c in unanswered.get(at, ()))]
        return {**update, "messages": mended}

    def _runner_outside(self, pace: Pace, state: Any, update: dict[str, Any], call: ToolCall) -> ToolRunner:
        """What runs a call outside its turn. What its tool changes in the agent's state goes into `update`."""

        def start(args: dict[str, Any]) -> Any:
            node = ToolNode([_keeping_reports(self._declared[call.name][0])], handle_tool_errors=False)
            turn = AIMessage("", tool_calls=[{"name": call.name, "args": args, "id": call.id}])
            invoke = node.invoke if pace is BLOCKING else node.ainvoke
            return _returned(invoke({**state, "messages": [*state["messages"], turn]}, get_config()))

        async def astart(args: dict[str, Any]) -> Any:
            return _returned(await start(args))

        def report(value: Any) -> Report:
            for command in value if isinstance(value, list) else ():
                if isinstance(command, Command) and isinstance(command.update, dict):
                    update.update(command.update)
            return _report(value["messages"] if isinstance(value, dict) else value)

        return ToolRunner(start if pace is BLOCKING else astart, report)

    async def _judge(self, run: AgentRun, state: Any) -> dict[str, Any] | None:
        turn = self._turn(state["messages"])
        if not turn.program or not (refusal := await turn.judge(run)):
            return None
        answers = [_message(result.call.name, result.call.id, tell(result), ok=False) for result in refusal]
        return {"messages": answers, "jump_to": "model"}

    async def _answer(self, pace: Pace, request: Any, start: Callable[[dict[str, Any]], Any]) -> Any:
        self._learn(filter(None, [request.tool]))
        asked, run = _call(request.tool_call), self._run(pace, request.runtime)
        turn = self._turn(request.state["messages"])
        if (call := turn.call(run, asked.id)) is None or call.asked != asked:
            # Other middleware has changed the call, so it is not the one that was verified.
            call = TurnCall(self._turns.get(turn.id, _thread(), [asked]), 0, run)
        answer = await call.answer(ToolRunner(start, _report), await _take_decision(call))
        if isinstance(answer.error, GraphInterrupt):
            self._wiring.refuse_own_pause(asked.name)
        return _reply(asked, answer)

    def _turn(self, messages: Sequence[Any]) -> Turn:
        thread = _thread()
        at = next((at for at in reversed(range(len(messages))) if isinstance(messages[at], AIMessage)), None)
        if at is None:
            return self._turns.get(None, thread, [])
        reply = messages[at]
        # The agent itself answers a call that carries its structured response.
        answered = {message.tool_call_id for message in messages[at:] if isinstance(message, ToolMessage)}
        calls = [_call(c) for c in reply.tool_calls if c["id"] not in answered or c["name"] in self._declared]
        unread = [Problem(_UNREAD, position) for position, _ in enumerate(reply.invalid_tool_calls, len(calls))]
        calls += map(_call, reply.invalid_tool_calls)
        cut = any(str(reply.response_metadata.get(key)).lower() in _CUT_OFF for key in _ENDINGS)
        return self._turns.get([reply.id, at], thread, calls, [CUT_OFF, *unread] if cut else unread)


class _Pin:
    """One call of a tool. With `once`, a second attempt gets what the first returned or raised."""

    def __init__(self, tool: BaseTool, names: set[str], args: dict[str, Any], *, once: bool) -> None:
        self._tool, self._names, self._args, self._once = tool, names, args, once
        self._first: Future[Any] | None = None

    def invoke(self, call: Any, *more: Any, **options: Any) -> Any:
        return finish(self._start(BLOCKING, call, partial(self._tool.invoke, call, *more, **options)))

    async def ainvoke(self, call: Any, *more: Any, **options: Any) -> Any:
        return await self._start(YIELDING, call, partial(self._tool.ainvoke, call, *more, **options))

    async def _start(self, pace: Pace, call: Any, run: Callable[[], Any]) -> Any:
        # The agent has injected the other arguments.
        if {name: value for name, value in call["args"].items() if name in self._names} != self._args:
            raise WiringError(f"{self._tool.name}: middleware changed a call after the gate; list Holdgate last")
        if self._first is None or not self._once:
            outcome: Future[Any] = Future()
            self._first = outcome
            try:
                outcome.set_result(await pace.call(run))
            except BaseException as error:
                outcome.set_exception(error)
            return outcome.result()
        return await pace.block(self._first.result)


def _keeping_reports(tool: BaseTool) -> BaseTool:
    """The tool, with a `Report` that it returns as its message's artifact. LangChain would turn that into text."""
    paired = tool.response_format == "content_and_artifact"

    def packed(value: Any) -> Any:
        report = value[0] if paired and type(value) is tuple and value else value
        if type(report) is not Report:
            return value
        message = ToolMessage(report.error or "", artifact=report, tool_call_id="")
        return (message, None) if paired else message

    @wraps(tool._run)
    def run(*args: Any, **options: Any) -> Any:
        return packed(tool._run(*args, **options))

    @wraps(tool._arun)
    async def arun(*args: Any, **options: Any) -> Any:
        return packed(await tool._arun(*args, **options))

    return tool.model_copy(update={"_run": run, "_arun": arun})


def _returned(value: Any) -> Any:
    """The `Report` that a tool returned, or else what LangChain made of its value."""
    messages = _messages(value.get("messages") if isinstance(value, dict) else value)
    return next((message.artifact for message in messages if type(message.artifact) is Report), value)


def _unless_in_doubt(wording: Any, error: Exception) -> Any:
    """Word a tool's error as its `handle_tool_error` asks. One that leaves doubt must reach the gate as it is."""
    if leaves_doubt(error):
        raise error
    return wording(error) if callable(wording) else wording if isinstance(wording, str) else str(error)


def _thread() -> Any:
    return get_config().get("configurable", {}).get("thread_id")


def _with_own_ids(response: Any, history: list[Any]) -> Any:
    """The model's response, in which no call has the id of another call of the conversation."""
    reply, *answers = response.result or [None]
    calls = _all_calls(reply)
    ids = own_ids(list(map(_call, calls)), (call["id"] for message in history for call in _all_calls(message)))
    if ids == [call["id"] for call in calls]:
        return response

    def renamed(items: list[Any]) -> list[Any]:
        """Copies with the new ids. They also stand in some providers' content, and in a structured response."""
        left, items = [(call["name"], call["id"], id) for call, id in zip(calls, ids, strict=True)], deepcopy(items)
        for item in items:
            fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
            key = next((key for key in ("tool_call_id", "call_id") if key in fields), "id")
            if found := next((each for each in left if each[:2] == (fields.get("name"), fields.get(key))), None):
                fields[key] = left.pop(left.index(found))[2]
        return items

    own, valid = renamed(calls), len(reply.tool_calls)
    content = renamed(reply.content) if isinstance(reply.content, list) else reply.content
    reply = reply.model_copy(update={"tool_calls": own[:valid], "invalid_tool_calls": own[valid:], "content": content})
    return replace(response, result=[reply, *renamed(answers)])


def _all_calls(message: Any) -> list[Any]:
    return [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []


def _new_words(messages: list[Any]) -> list[str]:
    """The user's messages at the end of the history. Tools and summaries write such messages too."""
    start = _start_of_new(messages)
    new = messages[start:][-1:] if start and isinstance(messages[start - 1], ToolMessage) else messages[start:]
    return [message.text for message in new if "lc_source" not in message.additional_kwargs]


def _start_of_new(messages: list[Any]) -> int:
    start = len(messages)
    while start and isinstance(messages[start - 1], HumanMessage):
        start -= 1
    return start


def _unanswered(messages: list[Any]) -> dict[int, list[ToolCall]]:
    """The calls that have no result, by the place of the reply that made them."""
    found, answered = {}, set[str]()
    for at, message in reversed(list(enumerate(messages))):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            if left := [_call(call) for call in message.tool_calls if call["id"] not in answered]:
                found[at] = left
            answered = set()
    return dict(sorted(found.items()))


async def _take_decision(call: TurnCall) -> FrameworkApproval | None:
    """Record the decision with which the graph was resumed, if any. An approval is returned, to go with the call."""
    pad = get_config()["configurable"].get("__pregel_scratchpad")
    answers = [*pad.resume, *filter(None, [pad.get_null_resume(False)])] if pad else []
    # Asking the ledger about every read would be slow.
    if not answers or (present := await call.look()) is None or present.proposal_id is None:
        return None
    decision, call.problem = _decision_in(answers[-1], present.proposal_id)
    kind, by, message = decision.get("type"), decision.get("by"), decision.get("message", "")
    if kind == "approve":
        return FrameworkApproval(by)
    if kind == "edit" and (args := _edited(decision, call.asked.name)) is not None:
        return FrameworkApproval(by, args)
    if kind == "reject":
        await call.decline(message, by)
    elif kind == "respond":
        await call.redirect(present.proposal_id, message, by)
    elif decision:
        call.problem = _UNKNOWN
    return None


def _decision_in(answer: Any, proposal_id: str) -> tuple[dict[str, Any], str]:
    """The decision that an answer gives about this very call, or why it gives none.

    LangGraph hands a resume that names no interrupt to whichever asks next, which may be a call that nobody has seen.
    """
    addressed = (get_config()["configurable"].get("__pregel_resume_map") or {}).values()
    implied = proposal_id if any(answer is one for one in addressed) else None
    if not isinstance(answer, dict) or answer.get("proposal_id", implied) != proposal_id:
        return {}, _UNNAMED if answer else ""
    # LangChain's own middleware is answered with a list. Each of our interrupts is about one call.
    match answer.get("decisions", [answer]):
        case [dict() as only]:
            return {**answer, **only}, ""
    return {}, "the interrupt is about one call; send exactly one decision"


def _edited(decision: dict[str, Any], name: str) -> dict[str, Any] | None:
    action = decision.get("edited_action")
    args = action.get("args") if isinstance(action, dict) and action.get("name", name) == name else None
    return args if isinstance(args, dict) else None


def _reply(call: ToolCall, answer: Handled) -> Any:
    if answer.error is not None:
        raise answer.error
    if (proposal := answer.waits_for) is not None:
        action = {"name": call.name, "args": thaw(proposal.call.args), "description": proposal.ask}
        config = {"action_name": call.name, "allowed_decisions": ["approve", "edit", "reject", "respond"]}
        # Front ends read a call in either of the two forms that LangChain's own middleware has.
        shown = {"tool_call_id": call.id, **action, "action_requests": [action], "review_configs": [config]}
        while True:  # Each earlier answer comes back once more, and then this raises.
            interrupt({"type": "tool_approval", **shown, **answer.details})
    if not answer.ran:
        return _message(call.name, call.id, answer.text, ok=answer.result.ok)
    if answer.note:
        for message in _messages(answer.value):
            content = message.content
            noted = f"{content}\n\n{answer.note}" if isinstance(content, str) else None
            message.content = noted or [*content, {"type": "text", "text": answer.note}]
    return answer.value


def _declared(tool: BaseTool) -> FrameworkTool:
    shown: Any = tool.tool_call_schema
    schema = shown if isinstance(shown, dict) else getattr(shown, "model_json_schema", None) or shown.schema
    schema = schema() if callable(schema) else schema
    if (model := tool.args_schema) is None and isinstance(tool, Tool):
        schema = convert_to_openai_function(tool)["parameters"]  # One string, under a name that LangChain invents.

    def check(call: ToolCall) -> None:
        try:
            if isinstance(model, type) and issubclass(model, BaseModel):
                model.model_validate(thaw(call.args))
        except ValidationError as error:
            # The agent injects the other arguments later.
            if errors := [e for e in error.errors() if not e["loc"] or e["loc"][0] in schema.get("properties", ())]:
                raise ValueError(refusals(errors)) from None

    return FrameworkTool(tool.name, tool.description, schema, check)


def _call(call: Any) -> ToolCall:
    return ToolCall(call["name"] or "", call["args"], call["id"])


def _message(name: str, call_id: str | None, text: str, *, ok: bool) -> ToolMessage:
    return ToolMessage(text, name=name, tool_call_id=call_id or "", status="success" if ok else "error")


def _messages(value: Any) -> list[ToolMessage]:
    """The tool messages in what a tool returned."""
    if isinstance(value, Command):
        return _messages(value.update.get("messages") if isinstance(value.update, dict) else value.update)
    if isinstance(value, list):
        return [message for item in value for message in _messages(item)]
    return [value] if isinstance(value, ToolMessage) else []


def _report(value: Any) -> Report:
    if not (messages := _messages(value)):
        return Report()
    return Report(error=messages[0].text) if messages[0].status == "error" else Report(messages[0].content)
