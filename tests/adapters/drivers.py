"""One help desk, driven in the same way through plain holdgate and through each framework on its scripted model.

Every `start` and `resume` builds a new agent and a new gate, as a restarted process would.
"""

import asyncio
import json
import os
import pickle
import signal
from datetime import date
from typing import Any, Literal, NamedTuple

import agents
import pydantic_ai
from agents.testing import ScriptedModel as AgentsModel
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, field_validator
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from holdgate import Gate, ScalarSet, Terminal, ToolCall, ToolSet
from holdgate.adapters import Mark, langchain, openai_agents
from holdgate.adapters import pydantic_ai as pydantic_adapter
from holdgate.models import AgentLoop
from holdgate.models._new_messages import NOTICE
from holdgate.runtime._inputs import UNSET
from holdgate.testing import ScriptedModel

HIGH = ("set_priority", {"ticket_id": 1, "priority": "high"})
DUE = ("set_due", {"ticket_id": 1, "due": "2026-08-21"})
CLOSE = ("close_ticket", {"ticket_id": 1})
STATUS = ("get_status", {"ticket_id": 1})


def email(body="hi", **more):
    return "send_email", {"ticket_id": 1, "body": body, **more}


def numbered(turns):
    """Each turn is a list of `(name, args)`, to which this adds ids. After the last, a model is done."""
    return [[(f"c{number}_{at}", *call) for at, call in enumerate(turn)] for number, turn in enumerate(turns)]


class Refund(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def small(cls, cents):
        if cents > 100:
            raise ValueError("too much")
        return cents


class Desk:
    """Its effects are lines of a file, so that those of every process count."""

    dies = False
    raises = None
    returns = "sent"

    def __init__(self, folder):
        self.path = folder / "effects"
        self.path.touch()

    @property
    def effects(self):
        return self.path.read_text().splitlines()

    def write(self, line):
        with self.path.open("a") as file:
            file.write(line + "\n")

    def latest(self, field, ticket_id, default):
        return next(
            (line.split()[2] for line in self.effects[::-1] if line.startswith(f"{field} {ticket_id} ")), default
        )

    def tools(self):
        def get_status(ticket_id: int) -> str:
            """Read a ticket's status."""
            return self.latest("status", ticket_id, "open")

        def set_priority(ticket_id: int, priority: Literal["low", "normal", "high"]) -> str:
            """Set a ticket's priority."""
            self.write(f"priority {ticket_id} {priority}")
            return "set"

        def set_due(ticket_id: int, due: date) -> str:
            """Set a ticket's due date."""
            self.write(f"due {ticket_id} {due:%d.%m.}")
            return "set"

        def close_ticket(ticket_id: int) -> str:
            """Close a ticket."""
            self.write(f"status {ticket_id} closed")
            return "closed"

        def send_email(ticket_id: int, body: str, cc: str | None = None) -> str:
            """Email the customer."""
            if body == "bounce":
                raise ConnectionRefusedError("no such mailbox")
            self.write(f"email {ticket_id} {body}")
            if self.raises:
                raise self.raises
            if self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            return self.returns

        return [get_status, set_priority, set_due, close_ticket, send_email]

    def tiers(self):
        def reader(field, default):
            return lambda state, call: self.latest(field, call.args["ticket_id"], default)

        return {
            "get_status": Mark("read_only"),
            "set_priority": Mark("reversible", premise=ScalarSet("priority", reader("priority", "normal"))),
            "set_due": Mark("reversible"),
            "close_ticket": Mark("external_reversible", premise=Terminal(["closed"], reader("status", "open"))),
            "send_email": Mark("irreversible"),
        }


class End(NamedTuple):
    """Where a run stopped."""

    paused: int
    """For how many calls the framework itself has paused."""
    heard: list[str]
    """The results in the conversation."""
    saved: Any
    turns: list


class Answer(NamedTuple):
    """A decision given through the framework, on its first paused call."""

    approve: bool
    args: dict | None = None


class Driver:
    streams = False
    context = None
    """The run's own context."""

    def __init__(self, desk, ledger, tiers=None, **options):
        self.desk, self.tiers, self.options = desk, tiers, {"ledger": ledger, "name": "desk", **options}

    def start(self, *turns, prompt="Go."):
        return self.go(numbered(turns), None, None, prompt)

    def write_again(self, end, prompt):
        """Go on with a new message in place of a decision."""
        return self.go(list(end.turns), pickle.loads(pickle.dumps(end.saved)), None, prompt)

    def resume(self, end, answer=None):
        return self.go(list(end.turns), pickle.loads(pickle.dumps(end.saved)), answer, None)

    def marks(self):
        return self.tiers or self.desk.tiers()


def _text(args):
    return args if isinstance(args, str) else json.dumps(args)


def _is_notice(content):
    return str(content).startswith(NOTICE)


class Plain(Driver):
    def go(self, turns, saved, answer, prompt):
        tools = ToolSet()
        for function in self.desk.tools():
            mark = self.marks().get(function.__name__, Mark(None))
            tools.tool(tier=mark.tier, premise=mark.premise)(function)
        model = ScriptedModel(*([ToolCall(name, args, id) for id, name, args in turn] for turn in turns), "Done.")
        options = dict(self.options)
        run = {"principal": options.pop("principal", lambda context: None)(self.context)}
        run |= {} if self.context is None else {"state": self.context}
        on_new_message = options.pop("on_new_message", "withdraw")
        with Gate(tools, **options) as gate:
            if answer and answer.approve:
                gate.approve(saved[0], by=run["principal"], args=answer.args, state=run.get("state", UNSET))
            elif answer:
                gate.reject(saved[0], "too soon")
            loop = AgentLoop(gate, model, on_new_message=on_new_message)
            end = loop.run(prompt, thread="t", **run) if prompt else loop.resume("t", **run)
        heard = [
            message["content"]
            for message in end.messages
            if message["role"] == "tool" or _is_notice(message["content"])
        ]
        return End(len(end.held), heard, [proposal.id for proposal in end.held], turns[len(model.prompts) :])


def pydantic_model(turns):
    def reply(messages, info):
        if not turns:
            return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Done.")])
        return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(n, _text(a), id) for id, n, a in turns.pop(0)])

    async def stream(messages, info):
        if not turns:
            yield "Done."
            return
        for at, (id, name, args) in enumerate(turns.pop(0)):
            yield {at: DeltaToolCall(name, _text(args), tool_call_id=id)}

    return FunctionModel(reply, stream_function=stream)


class PydanticAI(Driver):
    def go(self, turns, saved, answer, prompt):
        holdgate = pydantic_adapter.Holdgate(self.marks(), **self.options)
        outputs = [str, pydantic_ai.DeferredToolRequests]
        agent = pydantic_ai.Agent(
            pydantic_model(turns), tools=self.desk.tools(), output_type=outputs, capabilities=[holdgate]
        )
        given = {"user_prompt": prompt}
        if saved:
            messages, requests = pydantic_ai.ModelMessagesTypeAdapter.validate_json(saved[0]), saved[1]
            results = None if prompt else holdgate.decisions(requests)
            if answer:
                id = requests.approvals[0].tool_call_id
                results.approvals[id] = (
                    pydantic_ai.ToolApproved(override_args=answer.args)
                    if answer.approve
                    else pydantic_ai.ToolDenied("too soon")
                )
                del results.metadata[id]
            given |= {"message_history": messages, "deferred_tool_results": results}

        async def watch(ctx, events):
            async for _ in events:
                pass

        with holdgate.gate:
            result = asyncio.run(
                agent.run(**given, deps=self.context, event_stream_handler=watch if self.streams else None)
            )
        parts = [part for message in result.all_messages() for part in message.parts]
        heard = [
            str(part.content)
            for part in parts
            if part.part_kind in ("tool-return", "retry-prompt") or _is_notice(getattr(part, "content", ""))
        ]
        return End(
            len(getattr(result.output, "approvals", ())), heard, (result.all_messages_json(), result.output), turns
        )


def agents_model(turns):
    steps = [[function_call(name, args, call_id=id) for id, name, args in turn] for turn in turns]
    return AgentsModel([*steps, [assistant_message("Done.")]])


class OpenAIAgents(Driver):
    thread = None

    def go(self, turns, saved, answer, prompt):
        model = agents_model(turns)
        agent = agents.Agent("desk", model=model, tools=list(map(agents.function_tool, self.desk.tools())))
        holdgate = openai_agents.Holdgate(agent, self.marks(), **{"thread": self.thread, **self.options})
        options = {"run_config": holdgate.run_config()}

        async def run():
            if prompt:
                given = [*(saved[1] if saved else []), {"role": "user", "content": prompt}]
                options["context"] = self.context
            else:
                given = await agents.RunState.from_string(agent, saved[0], context_override=self.context)
            if answer and answer.approve:
                given.approve(given.get_interruptions()[0])
            elif answer:
                given.reject(given.get_interruptions()[0], rejection_message="too soon")
            if not self.streams:
                return await agents.Runner.run(agent, given, **options)
            result = agents.Runner.run_streamed(agent, given, **options)
            async for _ in result.stream_events():
                pass
            return result

        with holdgate.gate:
            result = asyncio.run(run())
        items = model.calls[-1].input if prompt and saved else result.to_input_list()
        heard = [item["output"] for item in items if item.get("type") == "function_call_output"]
        saved = result.to_state().to_string(), result.to_input_list()
        return End(len(result.interruptions), heard, saved, turns[len(model.calls) :])


class ChatModel(GenericFakeChatModel):
    disable_streaming: bool = True

    def bind_tools(self, tools, **options):
        return self


def langchain_model(turns, **metadata):
    def messages():
        while turns:
            turn = turns.pop(0)
            calls = [{"id": id, "name": name, "args": args} for id, name, args in turn if isinstance(args, dict)]
            raw = [{"id": id, "function": {"name": n, "arguments": a}} for id, n, a in turn if isinstance(a, str)]
            broken = [make_invalid_tool_call(call, "not JSON") for call in raw]
            yield AIMessage("", tool_calls=calls, invalid_tool_calls=broken, response_metadata=metadata)
        yield AIMessage("Done.")

    return ChatModel(messages=messages())


class LangChain(Driver):
    def go(self, turns, saved, answer, prompt):
        saver, tools, config = InMemorySaver(), self.desk.tools(), {"configurable": {"thread_id": "t"}}
        holdgate = langchain.Holdgate(tools, self.marks(), **self.options)
        agent = create_agent(langchain_model(turns), tools, middleware=[holdgate], checkpointer=saver)
        given = None
        if saved:
            stored, interrupts = saved
            saver.storage["t"][""].update(stored.pop("storage"))
            for name, values in stored.items():
                getattr(saver, name).update(values)
            decision = {"type": "reject", "message": "too soon"}
            if answer and answer.approve:
                decision = (
                    {"type": "edit", "edited_action": {"args": answer.args}} if answer.args else {"type": "approve"}
                )
            given = Command(resume={interrupts[0].id: decision}) if answer else None
        given, options = {"messages": [prompt]} if prompt else given, {"config": config, "context": self.context}
        with holdgate.gate:
            result = asyncio.run(agent.ainvoke(given, **options)) if self.streams else agent.invoke(given, **options)
        stored = {name: dict(value) for name, value in vars(saver).items() if isinstance(value, dict)}
        stored["storage"] = dict(saver.storage["t"][""])
        interrupts = sorted(result.get("__interrupt__", []), key=lambda each: each.value["tool_call_id"])
        heard = [
            message.text
            for message in result["messages"]
            if isinstance(message, ToolMessage) or _is_notice(message.text)
        ]
        return End(len(interrupts), heard, (stored, interrupts), turns)


class PydanticAIStreamed(PydanticAI):
    streams = True


class OpenAIAgentsStreamed(OpenAIAgents):
    streams = True


class LangChainAsync(LangChain):
    streams = True
