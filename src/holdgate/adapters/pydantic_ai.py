"""holdgate as a capability of a pydantic-ai agent."""

# ruff: noqa: E402 - a missing extra is named before its import fails
from holdgate._lazy import require

require("pydantic-ai", "pydantic_ai")

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    ApprovalRequiredToolset,
    CallToolsNode,
    CombinedToolset,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRequestNode,
    PrefixedToolset,
    RenamedToolset,
    RunContext,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    UserPromptNode,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart

from holdgate.adapters._agent_run import AgentRun, Condition, ToolRunner
from holdgate.adapters._new_message import AgentThread
from holdgate.adapters._tools import FrameworkTool, Principal, Tiers, Wiring, refusals
from holdgate.adapters._turn import CUT_OFF, FrameworkApproval, RecentTurns, Turn, TurnCall, own_ids
from holdgate.core._call import ToolCall
from holdgate.core._errors import WiringError
from holdgate.core._json import thaw, to_text
from holdgate.core._result import Report, Result, Status
from holdgate.core._sync_async import YIELDING
from holdgate.core.registries._registry import Registry
from holdgate.models._messages import echoed_args
from holdgate.models._new_messages import OnNewMessage, notice_of
from holdgate.models._wording import tell

__all__ = ["Holdgate"]

_ASKS, _ONLY_LOOK = "holdgate_asks", "holdgate_only_look"


class Holdgate(AbstractCapability[Any]):
    """Puts an agent's tools behind the gate: `Agent(..., capabilities=[Holdgate(tiers)])`.

    A held call ends the run with `DeferredToolRequests`, which must be among the agent's output types.

    Args:
        tiers: Each tool's tier, or its `Mark`, by name.
        principal: For whom the agent acts, as a function of the run's `deps`.
        on_new_message: Whether a new message withdraws the calls that have not started, or they are kept.
        options: As for `Gate`. Without a `state` or `load_state`, guards and premise readers get the run's `deps`.
    """

    def __init__(
        self, tiers: Tiers, *, principal: Principal = None, on_new_message: OnNewMessage = "withdraw", **options: Any
    ) -> None:
        self._wiring = Wiring("pydantic-ai", tiers, principal, on_new_message, options)
        self._turns = RecentTurns(self._wiring)
        self.gate = self._wiring.gate

    def decisions(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """The results that resume a run with whatever the ledger says. They approve nothing: a held call stays so."""
        ids = [call.tool_call_id for call in requests.approvals]
        return DeferredToolResults(approvals=dict.fromkeys(ids, True), metadata={id: {_ONLY_LOOK: True} for id in ids})

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def for_agent(self, agent: Any) -> "Holdgate":
        _refuse_temporal(agent)
        self._wiring.registry(_declared(tool.tool_def) for tool in _own_tools(agent).values())
        return self

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        self._wiring.registry(map(_declared, tool_defs))
        self._wiring.check_names({*_own_tools(ctx.agent), *(each.name for each in tool_defs)})
        for each in tool_defs:
            if each.kind == "external" and not self._wiring.only_reads(each.name):
                raise WiringError(f"{each.name}: an external tool runs beyond the gate's reach; make it a function")
        # The gate does the asking, so that it happens once, and after verification.
        return [
            replace(each, kind="function", metadata={**(each.metadata or {}), _ASKS: True})
            if each.kind == "unapproved"
            else each
            for each in tool_defs
        ]

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        """Run the kept calls that are approved. Only now are the run's tools at hand."""
        thread = AgentThread(self._run(ctx), ctx.conversation_id)
        if results := await thread.catch_up(lambda call: ToolRunner(partial(_run_outside, ctx, call), _report)):
            _add_outcomes([ctx.messages, request_context.messages], results)
        response = await handler(request_context)
        await thread.heard(results)
        return response

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        replies = (each for each in ctx.messages if isinstance(each, ModelResponse) and each is not response)
        earlier = (call.tool_call_id for reply in replies for call in reply.tool_calls)
        ids = own_ids(list(map(_call, response.tool_calls)), earlier)
        if ids == [call.tool_call_id for call in response.tool_calls]:
            return response
        parts = [replace(p, tool_call_id=ids.pop(0)) if isinstance(p, ToolCallPart) else p for p in response.parts]
        return replace(response, parts=parts)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode):
            await self._begin(ctx, node)
        if isinstance(node, CallToolsNode) and node.tool_call_results is None and node.model_response.tool_calls:
            refusal = await self._turn(ctx, node.model_response).judge(self._run(ctx))
            if refusal and len(refusal) == len({call.tool_call_id for call in node.model_response.tool_calls}):
                # Answered here, an invented name uses up none of the agent's retries.
                node.tool_call_results = {str(result.call.id): ToolFailed(tell(result)) for result in refusal}
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if not isinstance(node, CallToolsNode):
            return result
        parts = result.request.parts if isinstance(result, ModelRequestNode) else ctx.messages[-1].parts
        for part in parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                call = self._turn(ctx, node.model_response).call(self._run(ctx), part.tool_call_id)
                by = (node.tool_call_answered_by or {}).get(part.tool_call_id)
                if call is not None and (present := await call.decline(str(part.content), by)):
                    part.content = tell(present)
                    part.outcome = "success" if present.status is Status.APPLIED else part.outcome
        return result

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """Hand the framework the model's arguments as the gate has normalised them. An edit is the gate's to check."""
        gated = self._turn_call(ctx, call)
        if not ctx.tool_call_approved and (refusal := await gated.refusal()):
            raise ToolFailed(tell(refusal))
        return args if (normalised := self._wiring.normalised(gated.asked)) is None else thaw(normalised)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        gated, approval = self._turn_call(ctx, call), None

        async def run(final: dict[str, Any]) -> Any:
            unedited = final == self._wiring.normalised(gated.asked)
            return await handler(args if unedited else _validated(ctx, call.tool_name, final))

        only_looks = isinstance(ctx.tool_call_metadata, dict) and _ONLY_LOOK in ctx.tool_call_metadata
        if ctx.tool_call_approved and not only_looks:
            edited = (call.args or {}) != (gated.asked.args or {})
            approval = FrameworkApproval(getattr(ctx, "_answered_by", None), echoed_args(call.args) if edited else None)
        answer = await gated.answer(ToolRunner(run, _report), approval)
        if isinstance(answer.error, ApprovalRequired):
            self._wiring.refuse_own_pause(call.tool_name)
        if answer.error is not None:
            raise answer.error
        if answer.waits_for is not None:
            raise ApprovalRequired(answer.details)
        if answer.ran and not answer.note:
            return answer.value
        if not answer.result.ok:
            raise ToolFailed(answer.text)
        return replace(answer.value, return_value=answer.text) if isinstance(answer.value, ToolReturn) else answer.text

    async def _begin(self, ctx: RunContext[Any], node: UserPromptNode[Any, Any]) -> None:
        """Take note of the user's words, and answer the calls that a new prompt leaves behind."""
        _refuse_temporal(None)
        prompts = [node.user_prompt] if node.user_prompt is not None else _trailing_prompts(ctx.messages)
        items = (item for prompt in prompts for item in ([prompt] if isinstance(prompt, str) else prompt))
        await AgentThread(self._run(ctx), ctx.conversation_id).record_prompts(t for t in items if isinstance(t, str))
        at = max((at for at, each in enumerate(ctx.messages) if isinstance(each, ModelResponse)), default=None)
        if at is None or not prompts or not isinstance(response := ctx.messages[at], ModelResponse):
            return
        parts: list[Any] = [part for message in ctx.messages[at + 1 :] for part in message.parts]
        answered = {part.tool_call_id for part in parts if _is_result(part)}
        left = [_call(call) for call in response.tool_calls if call.tool_call_id not in answered]
        if left and node.deferred_tool_results is None:
            thread = AgentThread(self._run(ctx), name := response.conversation_id or ctx.conversation_id)
            texts = await YIELDING.block(thread.move_on, left)
            if thread.keeps_calls:  # The framework would take a denial for a decision.
                results = [ToolReturnPart(c.name, text, str(c.id)) for c, text in zip(left, texts, strict=True)]
                ctx.messages.insert(at + 1, ModelRequest(results, conversation_id=name))
            elif node.user_prompt is not None:  # Without one, the framework closes the calls by itself.
                denials = {str(call.id): ToolDenied(text) for call, text in zip(left, texts, strict=True)}
                node.deferred_tool_results = DeferredToolResults(approvals={**denials})

    def _run(self, ctx: RunContext[Any]) -> AgentRun:
        return AgentRun(self._wiring, YIELDING, ctx.deps, partial(self._tools, ctx), lambda c: [*_conditions(ctx, c)])

    def _turn_call(self, ctx: RunContext[Any], part: ToolCallPart) -> TurnCall:
        response = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
        call = self._turn(ctx, response).call(self._run(ctx), part.tool_call_id) if response else None
        if call is not None and call.asked.name == part.tool_name:
            return call
        # A call that a tool makes of another is a program of its own.
        return TurnCall(self._turns.get(ctx.run_id, ctx.conversation_id, [_call(part)]), 0, self._run(ctx))

    def _turn(self, ctx: RunContext[Any], response: ModelResponse) -> Turn:
        known = (ctx.tool_manager and ctx.tool_manager.tools) or {}
        outputs = {name for name, tool in known.items() if tool.tool_def.kind == "output"}
        calls = [_call(call) for call in response.tool_calls if call.tool_name not in outputs]
        cut = response.finish_reason in ("length", "content_filter", "error")
        stamp = [response.run_id, response.timestamp.timestamp()]
        return self._turns.get(stamp, response.conversation_id or ctx.conversation_id, calls, [CUT_OFF] if cut else [])

    def _tools(self, ctx: RunContext[Any]) -> Registry:
        def check(call: ToolCall) -> None:
            try:
                _validated(ctx, call.name, call.args)
            except ValidationError as error:
                raise ValueError(refusals(error.errors())) from None

        known = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).values()
        return self._wiring.registry(_declared(t.tool_def, check) for t in known if t.tool_def.kind != "output")


def _refuse_temporal(agent: Any) -> None:
    """Refuse an agent that has `TemporalDurability`, or any run in a workflow, where the gate would wait for ever."""
    if (workflow := sys.modules.get("temporalio.workflow")) is None:
        return
    why = (
        "Holdgate cannot run in a Temporal workflow, as TemporalDurability would have it, since it uses its ledger "
        "there; run the agent inside an activity, or gate its calls with holdgate.adapters.temporal.run_gated"
    )
    if workflow.in_workflow():  # Temporal would retry any other error for ever.
        from temporalio.exceptions import ApplicationError

        raise ApplicationError(why, type="WiringError", non_retryable=True)
    capabilities: list[Any] = []
    if root := getattr(agent, "root_capability", None):
        root.apply(capabilities.append)
    if any(kind.__name__ == "TemporalDurability" for each in capabilities for kind in type(each).__mro__):
        raise WiringError(why)


def _own_tools(agent: Any) -> dict[str, Any]:
    """The tools that are known without a run, hidden ones included."""
    toolsets = [toolset for toolset in getattr(agent, "toolsets", ()) if isinstance(toolset, FunctionToolset)]
    return {name: tool for toolset in toolsets for name, tool in toolset.tools.items()}


def _conditions(ctx: RunContext[Any], call: ToolCall) -> Iterator[Condition]:
    """Those of the `approval_required` toolsets that a call passes on the way to its tool."""
    manager: Any = ctx.tool_manager
    toolset, tool, name = manager.toolset, manager.tools[call.name], call.name

    def holds(condition: Callable[..., bool], definition: ToolDefinition) -> bool:
        own = replace(ctx, tool_name=definition.name, tool_call_id=call.id)
        return condition(own, definition, _validated(ctx, call.name, call.args))

    while isinstance(toolset, WrapperToolset | CombinedToolset):
        if isinstance(toolset, CombinedToolset):
            if not hasattr(tool, "source_tool"):
                return
            toolset, tool = tool.source_toolset, tool.source_tool
            continue
        if isinstance(toolset, ApprovalRequiredToolset):
            yield partial(holds, toolset.approval_required_func, replace(tool.tool_def, name=name))
        elif isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        toolset = toolset.wrapped


def _trailing_prompts(messages: list[Any]) -> list[Any]:
    """The user's prompts at the end of the history, where a front end puts them.

    Beside a tool's result, such a part is the tool's.
    """
    parts = messages[-1].parts if messages and isinstance(messages[-1], ModelRequest) else []
    return [] if any(map(_is_result, parts)) else [part.content for part in parts if isinstance(part, UserPromptPart)]


def _is_result(part: Any) -> bool:
    return getattr(part, "tool_name", None) is not None


def _declared(tool: ToolDefinition, check: Callable[[ToolCall], None] | None = None) -> FrameworkTool:
    asks = tool.kind == "unapproved" or _ASKS in (tool.metadata or {})
    return FrameworkTool(tool.name, tool.description, tool.parameters_json_schema, check, asks)


def _call(part: ToolCallPart) -> ToolCall:
    return ToolCall(part.tool_name, part.args, part.tool_call_id)


def _validated(ctx: Any, name: str, args: Any) -> Any:
    return ctx.tool_manager.tools[name].args_validator.validate_json(to_text(args), context=ctx.validation_context)


async def _run_outside(ctx: Any, call: ToolCall, args: dict[str, Any]) -> Any:
    """Run a tool outside the turn in which it was called."""
    manager, own = ctx.tool_manager, replace(ctx, tool_name=call.name, tool_call_id=call.id, tool_call_approved=True)
    return await manager.toolset.call_tool(call.name, _validated(ctx, call.name, args), own, manager.tools[call.name])


def _add_outcomes(histories: list[list[Any]], results: list[Result]) -> None:
    """Put the outcomes of kept calls into the next request: as a call's result if that is in it, else as a notice."""
    for messages in histories:
        requests = list(takewhile(lambda message: isinstance(message, ModelRequest), reversed(messages)))
        unsent = {p.tool_call_id: p for request in requests for p in request.parts if isinstance(p, ToolReturnPart)}
        for result in results:
            if result.call.id in unsent:
                unsent[str(result.call.id)].content = tell(result)
        notice, parts = notice_of(result for result in results if result.call.id not in unsent), messages[-1].parts
        if notice and not any(isinstance(part, UserPromptPart) and part.content == notice for part in parts):
            at = next((at for at, part in enumerate(parts) if isinstance(part, UserPromptPart)), len(parts))
            messages[-1].parts = [*parts[:at], UserPromptPart(notice), *parts[at:]]


def _report(value: Any) -> Report:
    return Report(value.return_value if isinstance(value, ToolReturn) else value)
