"""A provider's reply as a program, and what the providers' formats have in common."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._errors import Problem
from holdgate.core._ids import new_call_id, numbered
from holdgate.core._program import Program
from holdgate.core._text import quote
from holdgate.core.tools._catalog import Catalog
from holdgate.core.tools._tool import asked_schema
from holdgate.models._messages import Json, as_json, json_ready
from holdgate.models._names import own_names, under_own_names, wire_name
from holdgate.models._wording import sendable

Words = Collection[str | None]
FUNCTION = "function"
_LIMITS = ("length", "token", "deadline")


class RequestedCall(NamedTuple):
    """One call as it stood in the reply, which is how its result must name it."""

    kind: str
    name: str
    id: str
    has_id: bool
    carried: Json | None = None
    """Further fields of the call that its result must repeat."""

    @property
    def wire_name(self) -> str:
        return wire_name(self.name)


class CallResult(NamedTuple):
    """One call's result, ready for any wire format."""

    text: str
    error: bool = False
    output: Any = None
    """The result as JSON, if the model needs no words beside it."""


class Reply(Program):
    """The calls of one reply, with its `text`, and the `messages` that stand for it in the conversation."""

    def __init__(self, draft: "ReplyDraft") -> None:
        names = [asked.name for asked in draft.asked]
        super().__init__(draft.calls, faults=draft.faults, provider=draft.provider, wire_names=names)
        self.asked = tuple(draft.asked)
        self.text = "".join(draft.texts)
        self.messages: list[Json] = draft.messages
        self.paused = draft.paused
        self.dead_end = draft.dead_end


class ReplyDraft:
    """A reply while it is being read."""

    def __init__(self, provider: str | None, catalog: Catalog) -> None:
        self.provider = provider
        self.calls: list[ToolCall] = []
        self.asked: list[RequestedCall] = []
        self.faults: list[Problem] = []
        self.texts: list[str] = []
        self.messages: list[Json] = []
        self.paused = False
        self.is_cut = False
        self.dead_end: Literal["refused", "context_full"] | None = None
        """An ending after which asking again would not help."""
        self._given: dict[str, list[object]] = {}
        """The name and arguments of each call that came under an id."""
        self._catalog = catalog
        self._own_names = own_names(catalog.exact)

    def call(
        self, name: object, args: Any, id: object, kind: str = FUNCTION, carried: Json | None = None
    ) -> RequestedCall:
        if not isinstance(name, str) or not name:
            self.faults.append(Problem("it names no tool; give the name of one", len(self.calls)))
            name = ""
        return self._add(kind, name, args, id, carried)

    def refuse(self, kind: object, name: object, id: object, carried: Json | None = None) -> RequestedCall:
        """Add a call of a kind that cannot be verified. Passing over it would let the rest run without it."""
        kind = kind if isinstance(kind, str) and kind else "unreadable"
        fault = f"holdgate does not know calls of the kind {quote(kind)}; use only the declared function tools"
        self.faults.append(Problem(fault, len(self.calls)))
        asked = self._add(kind, name if isinstance(name, str) and name else kind, None, id, carried)
        # It is no call of the tool that happens to have its name.
        self.calls[-1] = ToolCall(f"<{kind}>", None, asked.id)
        return asked

    def fault(self, text: str) -> None:
        self.faults.append(Problem(text))

    def say(self, text: object) -> None:
        if isinstance(text, str):
            self.texts.append(text)

    def check_end(
        self, field: str, reason: object, whole: Words, refused: Words = (), context_full: Words = ()
    ) -> None:
        """Refuse a reply that did not end in one of the `whole` ways, however well its calls parse."""
        word = reason.lower() if isinstance(reason, str) else reason if reason is None else str(reason)
        if word in whole:
            return
        shown, self.is_cut = f"{field} is {'null' if reason is None else quote(str(reason))}", True
        if word in refused or self.dead_end == "refused":
            self.dead_end = "refused"
            self.fault(f"the reply was cut off by a refusal ({shown}); asking the same again will not help")
        elif word in context_full:
            self.dead_end = "context_full"
            self.fault(f"the reply was cut off, since the context window is full ({shown}); shorten the conversation")
        elif word and any(sign in word for sign in _LIMITS):
            self.fault(f"the reply was cut off ({shown}); answer more briefly, or send fewer calls at a time")
        else:
            self.fault(f"the reply did not end normally ({shown}), so it may be cut off; send a whole one")

    def items(self, value: object, field: str) -> list[Json]:
        """The objects in a list. Anything else there might have been a call."""
        if value is None:
            return []
        found = [as_json(item) for item in value] if isinstance(value, list | tuple) else [None]
        if not all(isinstance(item, dict) for item in found):
            self.fault(f"the reply's {field} is not a list of objects; send a whole reply")
        return [item for item in found if isinstance(item, dict)]

    def first(self, value: object, field: str) -> Json:
        alternatives = self.items(value, field)
        if len(alternatives) != 1:
            self.fault(f"the reply has {len(alternatives)} {field}, and a program comes from exactly one; ask for one")
        return alternatives[0] if alternatives else {}

    def _add(self, kind: str, name: str, args: Any, id: object, carried: Json | None) -> RequestedCall:
        has_id = isinstance(id, str) and bool(id)
        own = sendable(str(id)) if has_id else new_call_id()
        # A server that repeats an id means two calls. One that repeats a whole call may mean one.
        if [name, args] in self._given.get(own, ()):
            self.faults.append(Problem("it repeats an earlier call, with the same id; send it once", len(self.calls)))
        asked = RequestedCall(kind, name, numbered(own, lambda id: id in self._given), has_id, json_ready(carried))
        self._given.setdefault(own, []).append([name, args])
        self._given.setdefault(asked.id, [])
        self.asked.append(asked)
        if entry := self._catalog.find(name := self._own_names.get(name, name)):
            args = under_own_names(args, asked_schema(entry.tool).names)
        self.calls.append(ToolCall(name, args, asked.id))
        return asked


class ProviderFormat:
    """One provider's format. By default, results and words are messages of their own."""

    is_last_resort = False
    """Some replies of other formats look like its own."""

    def recognises(self, reply: Json) -> bool:
        raise NotImplementedError

    def read(self, reply: Json, draft: ReplyDraft) -> None:
        raise NotImplementedError

    def define(self, tools: Sequence[Json], strict: bool) -> list[Json]:
        """The request's `tools`, from the name, description and parameters of each."""
        raise NotImplementedError

    def result(self, asked: RequestedCall, told: CallResult) -> Json:
        raise NotImplementedError

    def text(self, text: str) -> Json:
        """Words that answer no call, as an item like a `result`."""
        return {"role": "user", "content": text}

    def messages(self, items: list[Json]) -> list[Json]:
        """Such items as entries of the conversation."""
        return items

    def user_words(self, message: Json) -> list[str]:
        """The user's own words in an entry of the conversation, which excludes any tool's result."""
        content = message.get("content", message.get("parts")) if message.get("role") == "user" else None
        parts = content if isinstance(content, list) else [{"text": content}]
        return [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]

    def stored(self, messages: list[Any]) -> list[Json]:
        """Entries of the conversation as JSON."""
        return [json_ready(message) for message in messages]

    def sent(self, messages: list[Json]) -> list[Json]:
        """Stored entries as the API takes them. It may alter those that it is given."""
        return messages
