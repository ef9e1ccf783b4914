"""Matching rules against a recorded call, in a process that need not have its tool."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from holdgate.core._decide import Scope, Subject
from holdgate.core._result import Status
from holdgate.core._tiers import Tier
from holdgate.ledger._pauses import Pause
from holdgate.ledger._records import Record, RecordedTool

if TYPE_CHECKING:
    from holdgate.guards._matching import Matcher


def traits_for(subject: Subject, args: Mapping[str, Any]) -> RecordedTool:
    """What a record must keep of its tool for `recorded_subject`."""
    traits: RecordedTool = {"names": list(subject.names)}
    if subject.kind:
        traits |= {"kind": subject.kind, "tier": subject.tier.value}
    if subject.hold:
        traits["hold"] = subject.hold
    if subject.with_defaults and (filled := subject.with_defaults(args)) != args:
        traits["defaults"] = {name: value for name, value in filled.items() if name not in args or value != args[name]}
    return traits


def recorded_subject(record: Record) -> Subject:
    """A record's tool, as rules saw it."""
    request = record.request
    traits = record.judged_by.get("tool", {})
    tier = Tier(traits.get("tier") or request["decision"]["tier"])

    def with_defaults(args: Mapping[str, Any]) -> Mapping[str, Any]:
        asked = request.get("asked", request["args"])
        unedited = {
            name: each for name, each in traits.get("defaults", {}).items() if args.get(name) == asked.get(name)
        }
        return {**args, **unedited}

    names = tuple(traits.get("names", [record.tool]))
    return Subject(names, tier, traits.get("kind"), traits.get("hold", ""), with_defaults=with_defaults)


def recorded_scope(record: Record) -> Scope:
    request = record.request
    grants = record.judged_by.get("grants", ())
    return Scope(request.get("cwd", ""), tuple(request.get("folders", ())), grants=tuple(grants))


def stops(record: Record, pause: Pause) -> bool:
    """Whether a pause keeps a call from starting. None stops a read or an undo."""
    if record.undoes or record.tier is Tier.READ_ONLY:
        return False
    if pause.restored_in:
        return record.status is Status.APPROVED and record.ending.get("approved_in") != pause.restored_in
    return covers(pause, record.gate, recorded_subject(record), record.request["args"], recorded_scope(record))


def covers(pause: Pause, gate: str, subject: Subject, args: Mapping[str, Any], scope: Scope) -> bool:
    """Whether a change lies within the reach of a pause that someone has set."""
    if pause.restored_in or pause.gate not in (None, gate):
        return False
    return pause.tool is None or matcher_of(pause.tool).matches(subject, args, scope)


@lru_cache(maxsize=64)
def matcher_of(rule: str) -> "Matcher":
    from holdgate.guards._matching import Matcher

    return Matcher(rule)
