"""The agent loop: ask the model, gate its program, hand back the results, and go on."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._errors import HoldgateError, WiringError
from holdgate.core._ids import new_id
from holdgate.core._json import thaw
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, Outcome, Result, Status, add_facts
from holdgate.core._sync_async import BLOCKING, YIELDING, Pace, finish
from holdgate.core._text import quote
from holdgate.ledger._memory import CONVERSATION
from holdgate.ledger._records import Record
from holdgate.models._clients import Model
from holdgate.models._conversation import Conversation, Overtaken, answer_of, feedback_answer, kept_call
from holdgate.models._formats import parse_reply, tool_definitions, wire_of
from holdgate.models._messages import Json
from holdgate.models._new_messages import OnNewMessage, keeps_calls, notice_of
from holdgate.models._wording import sendable
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._inputs import UNSET, Folder, label
from holdgate.runtime._life import SUPERSEDED, supersede
from holdgate.runtime._lookup import find_record
from holdgate.runtime._proposal import Proposal
from holdgate.runtime._session import Session
from holdgate.runtime.review._carry_out import wait_for
from holdgate.runtime.run._program import run_program
from holdgate.runtime.run._run import GateRun

Prompt = str | Iterable[Mapping[str, Any]]

_BLANK = "(empty message)"
"""Some APIs refuse blank text, and would refuse every later request of a thread that has stored some."""


class Stop(StrEnum):
    """Why a loop stopped."""

    DONE = "done"
    HELD = "held"
    OUT_OF_ROUNDS = "out_of_rounds"
    REPEATED = "repeated"
    BUSY = "busy"
    """Another process is carrying the same conversation on."""
    REFUSED = "refused"
    """The model or its provider declined to answer."""
    CONTEXT_FULL = "context_full"
    """The conversation has filled the model's context window."""


class ThreadError(HoldgateError):
    """A conversation cannot go on in the way that was asked for."""


@dataclass(frozen=True)
class LoopResult:
    """Where a conversation stands after one `run` or `resume`."""

    stop: Stop
    text: str
    """The model's last words."""
    thread: str
    held: list[Proposal]
    """The proposals that it waits for."""
    results: list[Result] = field(repr=False)
    """What became of the calls that this run or resumption dealt with, in order."""
    messages: list[dict[str, Any]] = field(repr=False)


class AgentLoop:
    """Runs a model behind a gate. The conversation lives in the gate's ledger, under its thread.

    Args:
        system: The system prompt.
        max_rounds: How often one `run` or `resume` may ask the model.
        ordered: Skip the calls after a held one, as in `Gate.run`.
        on_new_message: Whether a new prompt withdraws the calls that have not started, or they are kept.
    """

    def __init__(
        self,
        gate: Gate,
        model: Model,
        *,
        system: str | None = None,
        max_rounds: int = 20,
        ordered: bool = False,
        on_new_message: OnNewMessage = "withdraw",
    ) -> None:
        if not isinstance(gate, Gate):
            raise WiringError(f"a {type(gate).__name__} is not a Gate; wrap the tools in one: Gate(tools)")
        check_model(model, max_rounds)
        self.gate = gate
        self.model = model
        self.system = system
        self.max_rounds = max_rounds
        self.ordered = ordered
        self.keeps_calls = keeps_calls(on_new_message)

    def run(
        self,
        prompt: Prompt,
        *,
        thread: str | None = None,
        principal: str | None = None,
        state: Any = UNSET,
        cwd: Folder = None,
    ) -> LoopResult:
        """Start a conversation, or add to the thread's. `prompt` is text, or messages in the provider's format.

        The conversation remembers its `principal`. `on_new_message` says what becomes of the calls that it waits for.
        """
        return finish(LoopRun(self, BLOCKING, thread or new_id(), principal, state, cwd).run(prompt))

    async def arun(
        self,
        prompt: Prompt,
        *,
        thread: str | None = None,
        principal: str | None = None,
        state: Any = UNSET,
        cwd: Folder = None,
    ) -> LoopResult:
        return await LoopRun(self, YIELDING, thread or new_id(), principal, state, cwd).run(prompt)

    def resume(
        self, thread: str, *, principal: str | None = None, state: Any = UNSET, cwd: Folder = None
    ) -> LoopResult:
        """Go on after a decision, a crash or the last round. It is safe to call at any time, from any process."""
        return finish(LoopRun(self, BLOCKING, thread, principal, state, cwd).resume())

    async def aresume(
        self, thread: str, *, principal: str | None = None, state: Any = UNSET, cwd: Folder = None
    ) -> LoopResult:
        return await LoopRun(self, YIELDING, thread, principal, state, cwd).resume()

    def forget(self, thread: str) -> None:
        """Delete a thread's conversation, and the guards' copy of its prompts. Proposals and the audit trail stay."""
        session = Session(setup_of(self.gate), thread)
        session.update(CONVERSATION, lambda old: None)
        session.forget_prompts()

    async def aforget(self, thread: str) -> None:
        await YIELDING.block(self.forget, thread)


def check_model(model: Model, max_rounds: int) -> None:
    if not callable(getattr(model, "reply", None)) or not hasattr(model, "provider"):
        raise WiringError(f"a {type(model).__name__} is not a model; wrap the client: OpenAIChat(client, 'model-name')")
    wire_of(model.provider)
    if type(max_rounds) is not int or max_rounds < 1:
        raise WiringError(f"max_rounds is {max_rounds!r}; give a whole number from 1")


class LoopRun:
    """One `run` or `resume`. Each step is stored before the next is taken, and only one process can store it."""

    def __init__(
        self, loop: AgentLoop, pace: Pace, thread: str, principal: str | None, state: Any, cwd: Folder
    ) -> None:
        self.loop, self.gate, self.pace, self.state, self.cwd = loop, loop.gate, pace, state, cwd
        self.thread = label(thread) or ""
        self.session = Session(setup_of(self.gate), self.thread, principal=principal)
        self.wire = wire_of(loop.model.provider)
        self.talk = Conversation(new_id(), loop.model.provider, [])
        """The conversation as this run last stored or read it."""
        self.results: list[Result] = []
        self._withdraws = False
        """Whether a new message is withdrawing the calls that wait."""

    async def run(self, prompt: Prompt, *, once: bool = False) -> LoopResult:
        """Run the loop on a prompt.

        With `once`, a conversation that has begun is resumed, and the prompt is not added again.
        """
        if await self._load() and once:
            return await self._go_on()
        self._withdraws = not self.loop.keeps_calls
        with suppress(Overtaken):
            await self._end_turn()
        if self.talk.turn is not None:
            raise ThreadError(f"thread {quote(self.thread)} has a call that is running; send the message when it ends")
        added = self._message(prompt) if isinstance(prompt, str) else self.wire.stored(list(prompt))
        for words in (words for message in added for words in self.wire.user_words(message)):
            await self.pace.block(self.session.record_prompt, words)
        try:
            await self._catch_up()
            await self._save(replace(self.talk.with_messages(added), principal=self.session.principal))
        except Overtaken:
            return await self._end(Stop.BUSY)
        self._withdraws = False
        return await self._go_on()

    async def resume(self) -> LoopResult:
        if not await self._load():
            raise ThreadError(
                f"the gate {self.gate.name!r} has no conversation in thread {quote(self.thread)}; "
                "resume with the gate name, ledger and thread that it was run with"
            )
        return await self._go_on()

    async def _end_turn(self) -> None:
        """Give every call its result, since a new message can follow nothing less.

        Unstarted calls are withdrawn. If they are kept instead, the approved ones run now, and the others wait on.
        """
        # Without answers, its process stopped before it could store what became of the calls.
        if self.talk.answers is None or not self._withdraws:
            await self._settle()
        if self.talk.turn is not None and self._withdraws:
            await self._withdraw(self.talk.answers or [])
            await self._settle()
        elif self.talk.turn is not None:
            await self._save(self.talk.with_calls_kept())

    async def _catch_up(self) -> None:
        """Run the kept calls that are approved, or else withdraw them. The model gets a notice of all that end."""
        if self.talk.kept and self._withdraws:
            await self._withdraw(self.talk.kept)
        results, kept = [], []
        for each in self.talk.kept:
            call = ToolCall(*each["call"])
            results.append(result := await self._follow(call, await self._advance(each["waits_for"])))
            kept += [kept_call(call, result.proposal_id)] if result.status in ON_ITS_WAY else []
        self.results += [result for result in results if result.status not in ON_ITS_WAY]
        if kept != self.talk.kept:
            talk = self.talk.with_messages(self._message(notice)) if (notice := notice_of(results)) else self.talk
            await self._save(replace(talk, kept=kept))

    async def _withdraw(self, answers: list[Json]) -> None:
        await self.pace.block(lambda: supersede(self.session.setup.ledger, partial(self._waited_for, answers)))

    def _waited_for(self, answers: list[Json]) -> list[Record]:
        """The proposals that these calls wait for, and all those of each sub-agent that one waits for."""
        setup, records = self.session.setup, []
        for id in dict.fromkeys(filter(None, (answer["waits_for"] for answer in answers))):
            record = find_record(setup.storage, id)
            is_own = record.thread == self.thread
            records += [record] if is_own else setup.ledger.find(gate=setup.name, thread=record.thread)
        return records

    async def _go_on(self) -> LoopResult:
        rounds = 0
        try:
            if self.talk.turn is None:
                await self._catch_up()
            while self.talk.stop is None:
                if self.talk.turn is not None:
                    await self._settle()
                    if self.talk.turn is not None:
                        for each in self.talk.kept:  # They run once approved, though the model hears only later.
                            await self._advance(each["waits_for"])
                        return await self._end(Stop.HELD)
                    if self.talk.stop is None:
                        await self._catch_up()
                elif rounds == self.loop.max_rounds:
                    return await self._end(Stop.OUT_OF_ROUNDS)
                else:
                    await self._ask()
                    rounds += 1
        except Overtaken:
            await self._load()
            return await self._end(Stop.BUSY)
        return await self._end(Stop(self.talk.stop))

    async def _ask(self) -> None:
        model, tools = self.loop.model, self.gate.tools
        offered = tool_definitions(self.gate.offered(), model.provider, strict=getattr(model, "strict", True))
        reply = await self.pace.call(model.reply, self.wire.sent(thaw(self.talk.messages)), offered, self.loop.system)
        await self._save(self.talk.with_reply(parse_reply(reply, tools, provider=model.provider), tools))

    async def _settle(self) -> None:
        """Record what has become of the turn's calls, if a turn is open."""
        turn = self.talk.turn
        while turn and (following := self.talk.with_answers(await self._answers(turn["key"]))) != self.talk:
            try:
                await self._save(following)
                return
            except Overtaken:
                # Whoever only saw a call running has left, and counts on this process to go on.
                latest = await self.pace.block(Conversation.load, self.session)
                if latest is None or latest.turn != turn:
                    raise
                self.talk = latest

    async def _answers(self, key: str) -> list[Json]:
        program = self.talk.program
        if self.talk.answers is None:
            outcome = await self._gate(program, key)
            if not outcome.results:
                return [feedback_answer(sendable(outcome.feedback))]
            if any(result.status is Status.RUNNING and not result.proposal_id for result in outcome):
                raise Overtaken
            results = [await self._follow(call, result) for call, result in zip(program, outcome, strict=True)]
            self.results += results
            return [answer_of(result, results) for result in results]
        answers = list(self.talk.answers)
        for position, answer in enumerate(answers):
            if answer["waits_for"]:
                result = await self._follow(program[position], await self._advance(answer["waits_for"]))
                self.results.append(result)
                answers[position] = answer_of(result, [])
        return answers

    async def _advance(self, proposal_id: str) -> Result:
        """Run a proposal if it is approved, and give its present result."""
        return await wait_for(self.session.setup, self.pace, proposal_id, 0, self.state)

    async def _follow(self, call: ToolCall, result: Result) -> Result:
        """A call's own result, given that of the proposal it waited for."""
        if result.status is Status.APPROVED and result.proposal_id:
            result = await self._advance(result.proposal_id)
        if result.proposal_id is None or result.status in ON_ITS_WAY:
            return result
        if (await self.pace.block(self.gate.proposal, result.proposal_id)).thread == self.thread:
            return result
        if self._withdraws:
            why = (
                f"a new message from the user stopped the sub-agent; its call of {result.call.name} is {result.status}"
            )
            add_facts(result := Result(call, Status.REJECTED, why), {SUPERSEDED: True})
            return result
        # The proposal was a sub-agent's, and the same call again lets that sub-agent go on.
        [result] = await self._gate(Program([call]), None)
        if result.status is Status.FAILED and result.audit.get("stop") == Stop.BUSY:
            raise Overtaken  # Whoever carries the sub-agent on gets its report.
        return result

    async def _gate(self, program: Program, key: str | None) -> Outcome:
        run = GateRun(Session(self.session.setup, self.thread, self.cwd, self.state, self.session.principal), self.pace)
        return await run_program(run, program, key, ordered=self.loop.ordered)

    def _message(self, text: str) -> list[Json]:
        return self.wire.messages([self.wire.text(sendable(text) if text.strip() else _BLANK)])

    async def _load(self) -> bool:
        """Read the thread's conversation, and say whether it has one."""
        if (talk := await self.pace.block(Conversation.load, self.session)) is None:
            return False
        if talk.provider != self.loop.model.provider:
            raise ThreadError(f"thread {quote(self.thread)} is in the {talk.provider} format; use a model that has it")
        if talk.principal is not None:
            if self.session.principal not in (None, talk.principal):
                raise ThreadError(f"thread {quote(self.thread)} is another principal's conversation; start a new one")
            self.session.principal = talk.principal
        self.talk = talk
        return True

    async def _save(self, talk: Conversation) -> None:
        self.talk = await self.pace.settle(talk.save, self.session)

    async def _end(self, stop: Stop) -> LoopResult:
        ids = [answer["waits_for"] for answer in self.talk.answers or () if answer["waits_for"]]
        held = [await self.pace.block(self.gate.proposal, id) for id in ids]
        if stop is Stop.HELD and not any(proposal.status in (Status.HELD, Status.APPROVED) for proposal in held):
            stop = Stop.BUSY
        kept = [each["waits_for"] for each in self.talk.kept if each["waits_for"] not in ids]
        proposals = [await self.pace.block(self.gate.proposal, id) for id in kept]
        held += [proposal for proposal in proposals if proposal.status in ON_ITS_WAY]
        messages = self.wire.sent(thaw(self.talk.messages))
        return LoopResult(stop, self.talk.text, self.thread, held, self.results, messages)
