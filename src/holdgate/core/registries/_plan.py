"""A verified program, split into what runs, what waits and what is refused."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import WiringError
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core._program import Program, ProgramLike, as_program
from holdgate.core._steps import Judge, Judgement, judge
from holdgate.core._sync_async import finish
from holdgate.core._tiers import Rung
from holdgate.core.contracts._capability import Capability
from holdgate.core.contracts._secrets import find_secrets, masked
from holdgate.core.tools._catalog import Catalog, Entry, catalog_of
from holdgate.core.tools._tool import Tool, approved_schema
from holdgate.core.verification._verify import Verified, verify_program


class Plan(NamedTuple):
    """A verified program, split by verdict. `decisions` pairs every call with its `Decision`, in program order."""

    apply: tuple[ToolCall, ...] = ()
    propose: tuple[ToolCall, ...] = ()
    deny: tuple[ToolCall, ...] = ()
    decisions: tuple[tuple[ToolCall, Decision], ...] = ()
    masked: tuple[ToolCall, ...] = ()
    """The calls as they may be shown: in program order, with secret arguments masked."""

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why each call goes where it does, in program order."""
        return tuple(decision.reason for _, decision in self.decisions)

    def to_dict(self) -> dict[str, Any]:
        pairs = zip(self.masked, self.decisions, strict=False)
        return {"calls": [{"call": call.to_dict(), **decision.to_dict()} for call, (_, decision) in pairs]}


class PlainJudge(Judge[Entry]):
    """Judges by contracts and tiers alone, unless it is given more."""

    def __init__(self, catalog: Catalog, limits: Limits = DEFAULT_LIMITS) -> None:
        self.catalog, self.limits = catalog, limits

    async def verify(self, program: Program) -> Sequence[Verified]:
        return verify_program(self.catalog, program, self.limits)


def plan_of(judgement: Judgement[Entry]) -> Plan:
    pairs, shown = [], []
    for _, (tool, _), call, _, decision in judgement.calls:
        secrets = find_secrets(approved_schema(tool), call.args)
        pairs.append((call, decision))
        shown.append(ToolCall(call.name, masked(call.args, secrets), call.id) if secrets else call)
    apply, propose, deny = (tuple(call for call, made in pairs if made.verdict is verdict) for verdict in Verdict)
    return Plan(apply, propose, deny, tuple(pairs), tuple(shown))


def gate_program(
    caps: Iterable[Capability | Tool], program: ProgramLike, rung: Rung = Rung.AUTO, *, limits: Limits = DEFAULT_LIMITS
) -> Plan:
    """Verify a whole program and split it by tier. Raises `InvalidProgram` if any call has a fault."""
    if rung not in tuple(Rung):
        raise WiringError(f"{rung!r} is not a rung; choose one of {', '.join(Rung)}")
    by = PlainJudge(catalog_of(caps), limits)
    by.rung = rung
    return plan_of(finish(judge(by, as_program(program, limits))))
