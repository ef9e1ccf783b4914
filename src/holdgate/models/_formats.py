"""The way in and out of a provider's API: tool definitions, replies and results."""

from collections.abc import Iterable, Mapping
from importlib import import_module

from holdgate.backends._mcp._results import is_from_mcp
from holdgate.core._errors import WiringError, describe
from holdgate.core._json import parse_json, thaw
from holdgate.core._result import Outcome, Result, Status
from holdgate.core._text import quote, suggest, visible
from holdgate.core.contracts._capability import Capability
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._tool import Tool, asked_schema
from holdgate.models._messages import Json, as_json, json_ready, member
from holdgate.models._names import own_names, wire_name
from holdgate.models._parameters import parameters
from holdgate.models._providers import PROVIDERS
from holdgate.models._reply import FUNCTION, CallResult, ProviderFormat, Reply, ReplyDraft, RequestedCall
from holdgate.models._wording import headers_note, sendable, tell

Tools = Iterable[Capability | Tool]

_WIRES: Mapping[str, ProviderFormat] = {
    name: import_module(f"holdgate.models._providers.{name.replace('-', '_')}").FORMAT for name in PROVIDERS
}


def tool_definitions(tools: Tools, provider: str, *, strict: bool = True) -> list[Json]:
    """A request's `tools`, in a provider's format, such as `openai-chat` or `anthropic`.

    With `strict`, each tool whose schema allows it is defined in the provider's strict mode.
    """
    wire, entries = wire_of(provider), catalog_of(tools).entries
    own_names(entry.tool.name for entry in entries)
    described = [
        {"name": wire_name(tool.name), "description": tool.description, "parameters": parameters(asked_schema(tool))}
        for tool, _ in entries
    ]
    return wire.define(described, strict)


def parse_reply(reply: object, tools: Tools, *, provider: str | None = None) -> Reply:
    """The program in a reply, be it an SDK's object, a dict or JSON text. Its shape tells the `provider`.

    Nothing in the reply makes this raise: what is wrong with it becomes a fault, which makes the program invalid.
    """
    catalog, wires = catalog_of(tools), _WIRES if provider is None else {provider: wire_of(provider)}
    draft = ReplyDraft(provider, catalog)
    try:
        document = parse_json(reply.decode("utf-8-sig")) if isinstance(reply, bytes) else reply
        document = as_json(parse_json(document.removeprefix("\ufeff")) if isinstance(document, str) else document)
        document = document if isinstance(document, dict) else {}
        found = [name for name, wire in wires.items() if wire.recognises(document)]
        if found := sorted(found, key=lambda name: wires[name].is_last_resort):
            draft.provider = found[0]
            wires[found[0]].read(document, draft)
            draft.messages = wires[found[0]].stored(draft.messages)
            for name in found[1:]:
                wires[name].read(document, other := ReplyDraft(name, catalog))
                if other.calls:
                    draft.fault("the reply mixes more than one provider's format; pass the API's response unchanged")
        elif document.get("error"):
            said = member(document, "error").get("message") or document["error"]
            draft.fault(f"the provider sent an error in place of a reply ({quote(str(said))}); ask it again")
        else:
            draft.fault(f"this is no reply in the format of {' or '.join(wires)}; pass the API's whole response")
        return Reply(draft)
    except Exception as error:  # Doubt about validity refuses.
        draft = ReplyDraft(draft.provider, catalog)  # Half of a turn would leave results without their calls.
        draft.fault(f"the reply cannot be read ({visible(describe(error))}); send a whole one")
        return Reply(draft)


def format_results(outcome: Outcome, provider: str | None = None) -> list[Json]:
    """One result for every call, for the next request to the provider that sent the program.

    They are messages, input items, content blocks or parts, as the format has it. A faulty reply that has no calls
    gets one item of text.
    """
    program = outcome.program
    if (provider := provider or program.provider) is None:
        raise WiringError("this program came from no provider's reply; name one: format_results(outcome, provider)")
    names = program.wire_names or [wire_name(str(call.name)) for call in program]
    plainly = (RequestedCall(FUNCTION, name, str(call.id), True) for name, call in zip(names, program, strict=True))
    asked = program.asked if isinstance(program, Reply) else plainly
    wire = wire_of(provider)
    if outcome.problems and not outcome.results:
        return [wire.text(sendable(outcome.feedback))]
    return [wire.result(call, told(result, outcome.results)) for call, result in zip(asked, outcome, strict=True)]


def next_messages(outcome: Outcome) -> list[Json]:
    """What to append to the conversation after running a parsed reply: the model's own turn, then the results."""
    reply = outcome.program
    if not isinstance(reply, Reply) or reply.provider is None:
        raise WiringError("this program came from no provider's reply; run what parse_reply returns")
    wire = wire_of(reply.provider)
    return wire.sent([*thaw(reply.messages), *wire.messages(format_results(outcome))])


def told(result: Result, others: list[Result]) -> CallResult:
    in_words = result.status is not Status.APPLIED or result.proposal_id or is_from_mcp(result) or headers_note(result)
    output = None if in_words else json_ready(result.to_dict()["output"])
    return CallResult(tell(result, others), not result.ok, output)


def wire_of(provider: str) -> ProviderFormat:
    if provider not in _WIRES:
        raise WiringError(f"{provider!r} is not a provider's format; {suggest(str(provider), _WIRES)}")
    return _WIRES[provider]
