"""A loop's conversation as the ledger keeps it, so that any process can take it up."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._errors import Problem
from holdgate.core._json import digest, plain
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, Result, Status
from holdgate.core._tiers import Tier
from holdgate.core.contracts._secrets import MASK, find_secrets, scrubbed, secret_texts
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._tool import approved_schema
from holdgate.ledger._memory import CONVERSATION
from holdgate.models._formats import told, wire_of
from holdgate.models._messages import Json, echoed_args
from holdgate.models._reply import CallResult, Reply, RequestedCall
from holdgate.runtime._session import Session

_LONGEST_CYCLE = 4
_DISTINCT_LENGTH = 8
"""A shorter secret could be part of any word, so it is masked only where it is a whole value."""
_STRUCTURE = frozenset({"role", "type", "id", "name", "call_id", "tool_call_id", "tool_use_id"})


class Overtaken(Exception):
    """Another process has moved the conversation on."""


@dataclass(frozen=True)
class Conversation:
    id: str
    provider: str
    messages: list[Json]
    step: int = 0
    """It rises with every change. Of all who read one step, exactly one writes the next."""
    turn: Json | None = None
    """The model's last program, until every call of it has its final result."""
    answers: list[Json] | None = None
    """What has become of each call of that program, once it has been through the gate."""
    rounds: list[list[str]] = field(default_factory=list)
    """For the last few rounds, a digest of the program and one of its results."""
    may_repeat: bool = True
    text: str = ""
    stop: str | None = None
    principal: str | None = None
    kept: list[Json] = field(default_factory=list)
    """The calls of earlier turns that went on waiting after a new message, until the model has their outcomes."""
    secrets: list[str] = field(default_factory=list)
    """The secret arguments in `messages`. Once the model has stopped and no call waits, they are stored masked."""

    @classmethod
    def load(cls, session: Session) -> "Conversation | None":
        stored = session.recall(CONVERSATION)
        return None if stored is None else cls(**stored)

    def save(self, session: Session) -> "Conversation":
        """Store this as the next step, or raise `Overtaken`."""
        following = replace(self, step=self.step + 1)
        fields = dict(vars(following))
        if self.secrets and self.stop and not (self.turn or self.kept):
            fields |= _without_secrets({"messages": self.messages, "text": self.text}, self.secrets) | {"secrets": []}

        def swap(stored: Json | None) -> Json:
            if (self.id, self.step) != ((stored["id"], stored["step"]) if stored else (self.id, 0)):
                raise Overtaken
            return fields

        session.update(CONVERSATION, swap)
        return following

    def with_messages(self, added: list[Json]) -> "Conversation":
        """Add a prompt or a notice, after which the model is asked afresh."""
        return replace(self, messages=[*self.messages, *added], rounds=[], may_repeat=True, stop=None)

    def with_reply(self, reply: Reply, tools: Registry) -> "Conversation":
        """Record a reply, before any of it runs."""
        if reply.dead_end:  # What came before the end is of no use, and providers say to discard it.
            return replace(self, text=reply.text, stop=reply.dead_end)
        following = replace(self, messages=[*self.messages, *reply.messages], text=reply.text)
        if not reply and not reply.faults:
            return replace(following, stop=None if reply.paused else "done")
        program = digest([[call.name, echoed_args(call.args) or plain(call.args)] for call in reply] or reply.text)
        if not self.may_repeat and self.rounds[-1][0] == program:
            return replace(self, text=reply.text, stop="repeated")
        turn = {
            # As text, which keeps even what JSON may not hold: an invalid call must stay invalid.
            "calls": json.dumps([[call.name, call.args, call.id] for call in reply], default=repr),
            "faults": [[str(fault), fault.position] for fault in reply.faults],
            "asked": plain(reply.asked),
            "digest": program,
            "key": f"{self.id}/{self.step}",
        }
        return replace(following, turn=turn, secrets=[*self.secrets, *_secrets_in(reply, tools)])

    def with_answers(self, answers: list[Json]) -> "Conversation":
        """Record results. Once none is on its way, they go to the model."""
        if self.turn is None or any(answer["waits_for"] for answer in answers):
            return replace(self, answers=answers)
        wire, words = wire_of(self.provider), [CallResult(*answer["told"]) for answer in answers]
        asked = [RequestedCall(*fields) for fields in self.turn["asked"]]
        items = [wire.result(*pair) for pair in zip(asked, words, strict=True)] if asked else [wire.text(words[0].text)]
        rounds = [*self.rounds, [self.turn["digest"], digest([word.text for word in words])]][-2 * _LONGEST_CYCLE :]
        circling = any(rounds[-length:] == rounds[-2 * length : -length] for length in range(1, _LONGEST_CYCLE + 1))
        return replace(
            self,
            messages=[*self.messages, *wire.messages(items)],
            turn=None,
            answers=None,
            rounds=rounds,
            may_repeat=all(answer["may_repeat"] for answer in answers),
            stop="repeated" if circling else None,
            kept=[each for each in self.kept if each["waits_for"] not in [a.get("proposal") for a in answers]],
        )

    def with_calls_kept(self) -> "Conversation":
        """End a turn whose calls still wait. The model is told that, as their results."""
        answers = self.answers or []
        ended = self.with_answers([{**answer, "waits_for": None} for answer in answers])
        waiting = zip(self.program, answers, strict=True)
        kept = [kept_call(call, answer["waits_for"]) for call, answer in waiting if answer["waits_for"]]
        return replace(ended, kept=[*ended.kept, *kept])

    @property
    def program(self) -> Program:
        turn = self.turn or {"calls": "[]", "faults": []}
        calls = (ToolCall(*fields) for fields in json.loads(turn["calls"]))
        return Program(calls, faults=[Problem(*fault) for fault in turn["faults"]])


def answer_of(result: Result, others: list[Result]) -> Json:
    read = result.status is Status.APPLIED and result.audit.get("tier") == Tier.READ_ONLY
    return {
        "told": list(told(result, others)),
        "proposal": result.proposal_id,
        "waits_for": result.proposal_id if result.status in ON_ITS_WAY else None,
        # Reading again may be polling, and a stale or expired call is meant to be asked for afresh.
        "may_repeat": read or result.status in (Status.STALE, Status.EXPIRED),
    }


def kept_call(call: ToolCall, proposal_id: str | None) -> Json:
    return {"call": plain([call.name, call.args, call.id]), "waits_for": proposal_id}


def feedback_answer(feedback: str) -> Json:
    """The answer to a faulty reply that has no calls."""
    return {"told": list(CallResult(feedback, True)), "waits_for": None, "may_repeat": False}


def _secrets_in(program: Program, tools: Registry) -> Iterator[str]:
    """The secret arguments of a program, in each spelling that a message may have."""
    for call in program:
        if (tool := tools.get(call.name)) is not None and (schema := approved_schema(tool)).has_secrets:
            args = echoed_args(call.args)
            for text in secret_texts(args, find_secrets(schema, args)):
                yield from {text, json.dumps(text)[1:-1]}


def _without_secrets(value: Any, secrets: Sequence[str]) -> Any:
    """Messages, or a part of them, with these texts masked. A model's signed thinking may not be altered."""
    if isinstance(value, list):
        return [_without_secrets(each, secrets) for each in value]
    if isinstance(value, dict) and value.get("type") != "thinking":
        return {key: each if key in _STRUCTURE else _without_secrets(each, secrets) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if value in secrets:
        return MASK
    for secret in secrets:
        value = value.replace(f'"{secret}"', f'"{MASK}"')
    return scrubbed(value, sorted((each for each in secrets if len(each) >= _DISTINCT_LENGTH), key=len, reverse=True))
