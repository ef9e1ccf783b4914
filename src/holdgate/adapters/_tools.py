"""A framework's tools as holdgate's: the framework gives each contract, and the developer its tier."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, NoReturn

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import InvalidProgram, WiringError
from holdgate.core._json import plain
from holdgate.core._limits import Scan
from holdgate.core._text import nearest, suggest
from holdgate.core._tiers import Tier, as_tier
from holdgate.core.contracts._capability import Capability, with_contract
from holdgate.core.contracts._rewriting import closed
from holdgate.core.contracts._schema import Schema
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._premises import AlwaysMints, Premise
from holdgate.core.tools._tool import Ask, Handler, Tool, asked_schema, evolve, wiring_faults
from holdgate.core.verification._verify import conform
from holdgate.ledger._records import Door
from holdgate.models._new_messages import OnNewMessage, keeps_calls
from holdgate.runtime._gate import Gate, gate_of, setup_of
from holdgate.runtime._inputs import CHILD, label, root_of
from holdgate.runtime._setup import check_guards


@dataclass(frozen=True)
class Mark:
    """A tool's tier with more of what `ToolSet.tool` takes. An `optional` tool may be missing from the agent."""

    tier: Tier | str
    _: KW_ONLY
    premise: Premise | None = None
    ask: Ask | None = None
    undo: Handler | None = None
    tier_for: Callable[[ToolCall], Tier] | None = None
    optional: bool = False


Tiers = Mapping[str, Tier | str | Mark]
Principal = str | Callable[[Any], object] | None
ASKS = "the tool is declared to need approval"
_NO_THREAD = 'on_new_message="keep" finds the calls by their thread, and this run has none; give it one'

PARENT: ContextVar[Context[Any] | None] = ContextVar("parent", default=None)
"""The gated call inside whose tool this code runs, if any. An agent that starts there is its sub-agent."""


class FrameworkTool(NamedTuple):
    """A tool as its framework describes it."""

    name: str
    description: str | None
    schema: Mapping[str, Any]
    check: Callable[[ToolCall], Any] | None = None
    """The framework's own validation, which must not be the first to refuse a call in the middle of a turn."""
    asks: bool = False
    """The developer has told the framework that it always needs approval."""


class Wiring:
    """What one adapter is set up with. `options` are those of `Gate`."""

    def __init__(
        self,
        framework: str,
        tiers: Tiers,
        principal: Principal,
        on_new_message: OnNewMessage,
        options: Mapping[str, Any],
    ) -> None:
        if not isinstance(tiers, Mapping) or not tiers:
            raise WiringError('no tiers are given; map each tool\'s name to one, as in {"send_email": "irreversible"}')
        if not (callable(principal) or isinstance(principal, str | None)):
            raise WiringError(f"principal is a {type(principal).__name__}; give a function of the run's context")
        self.principal = principal
        self.keeps_calls = keeps_calls(on_new_message)
        self._marks = {name: mark if isinstance(mark, Mark) else Mark(mark) for name, mark in tiers.items()}
        self._known: dict[str, tuple[object, Tool]] = {}
        self.has_state = options.get("state") is not None or options.get("load_state") is not None
        # Their arguments are not known yet, so no rule is warned of for naming one.
        stand_ins = [
            Capability(name, name, tier=as_tier(mark.tier, name), schema={"additionalProperties": True})
            for name, mark in self._marks.items()
        ]
        self._tools = Registry()
        self._outline = Registry(Tool(capability, _elsewhere) for capability in stand_ins)
        """Every tool that has a tier, with its real arguments once those are known."""
        setup = setup_of(Gate(self._outline, **options))
        self.has_guards = bool(setup.options.guards)
        # Under a name of its own, the project's other gates never take up this one's proposals.
        name = setup.name if options.get("name") else f"{setup.name} ({framework})"
        self.setup = setup._replace(tools=self._tools, name=name, door=Door.AGENT)
        self.gate = gate_of(self.setup)
        """Its tools have no handlers, so it records decisions and leaves the running to the agent."""

    def thread(self, own: object) -> str | None:
        """The thread for a conversation of the framework. For guards, a sub-agent's lies within its parent's."""
        thread, parent = label(own), PARENT.get()
        if parent is None or parent.thread is None or not self.has_guards:
            return thread
        root = root_of(parent.thread)
        return root if thread in (None, root) else f"{root}{CHILD}{thread}"

    def keeps_calls_in(self, thread: object) -> bool:
        """Whether a run keeps its thread's calls. A sub-agent's task is no message of the user's."""
        keeps = self.keeps_calls and PARENT.get() is None
        if keeps and thread is None:
            raise WiringError(_NO_THREAD)
        return keeps

    def check_names(self, names: Collection[str]) -> None:
        """Given all of the agent's tools, refuse a tier that is meant for none of them."""
        stray = [name for name, mark in self._marks.items() if name not in names and not mark.optional]
        if faults := [f"{name}: the agent has no such tool; {suggest(name, names)}" for name in stray]:
            raise WiringError("\n".join(faults))

    def normalised(self, call: ToolCall) -> Any:
        """A call's arguments as verification leaves them, or None if it would refuse them."""
        with suppress(InvalidProgram):
            if tool := self._tools.get(call.name):
                return conform(asked_schema(tool), call.args, Scan(self.setup.limits))
        return None

    def only_reads(self, name: str) -> bool:
        mark = self._marks.get(name)
        return mark is not None and as_tier(mark.tier, name) is Tier.READ_ONLY and mark.tier_for is None

    def refuse_own_pause(self, name: str) -> None:
        """Raise for a tool that has paused its framework by itself, expecting to be started again."""
        if not self.only_reads(name):
            raise WiringError(
                f"{name}: the tool pauses the run by itself, but a call that may change something starts only once; "
                "remove that pause, and let its tier, tier_for or an ask rule hold it"
            )

    def registry(self, declared: Iterable[FrameworkTool]) -> Registry:
        """The tools of one turn. Raises `WiringError` if any has no tier."""
        by_name = {each.name: each for each in declared}
        if unmarked := [name for name in by_name if name not in self._marks]:
            spare = self._marks.keys() - by_name.keys()
            raise WiringError("\n".join(_no_tier(name, nearest(name, spare)) for name in unmarked))
        is_new = not by_name.keys() <= self._known.keys()
        tools = Registry(evolve(self._tool(each), check=each.check, handler=_elsewhere) for each in by_name.values())
        if is_new and self.has_guards:
            for tool in tools:
                self._outline.register(tool, replace=True)
            check_guards(self.setup._replace(tools=self._outline))
        return tools

    def _tool(self, declared: FrameworkTool) -> Tool:
        name, mark = declared.name, self._marks[declared.name]
        contract = (declared.description, declared.schema, declared.asks)
        if (known := self._known.get(name)) is not None and known[0] == contract:
            return known[1]
        description = (declared.description or "").strip() or name
        schema = Capability(name, description, tier=mark.tier, schema=closed(plain(declared.schema))).schema
        capability = with_contract(name, description, mark.tier, Schema(schema, from_function=True))
        hold = ASKS if declared.asks else ""
        tool = Tool(capability, premise=mark.premise, ask=mark.ask, undo=mark.undo, tier_for=mark.tier_for, hold=hold)
        tool = evolve(tool, derives_undo=False)  # That would call the tool outside a run of its agent.
        if faults := wiring_faults(evolve(tool, handler=_elsewhere)):
            raise WiringError("\n".join(faults))
        # Only an action may lack a handler.
        action = evolve(tool, action=True, premise=mark.premise or AlwaysMints(), check=_elsewhere)
        self._tools.register(action, replace=True)
        self._known[name] = (copy.deepcopy(contract), tool)
        return tool


def refusals(errors: Any) -> str:
    """The `errors()` of a pydantic `ValidationError`, in words that do not repeat the input."""
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the call'} is refused: {each['msg']}" for each in errors)


def _no_tier(name: str, near: str | None) -> str:
    cure = f"is {near!r} a misspelling of it?" if near else f"give it one of {', '.join(Tier)}"
    return f"{name}: the tool has no tier; {cure}"


def _elsewhere(*arguments: object) -> NoReturn:
    raise ValueError("this tool belongs to an agent framework, and runs only in a run of its agent")
