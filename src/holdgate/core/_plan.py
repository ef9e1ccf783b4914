"""A verified program, split into what runs, what waits and what is refused."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._capability import Capability
from holdgate.core._catalog import catalog_of
from holdgate.core._decide import Decision, Verdict, decide
from holdgate.core._errors import WiringError
from holdgate.core._limits import DEFAULT_LIMITS, Limits
from holdgate.core._program import ProgramLike, as_program
from holdgate.core._tiers import Rung
from holdgate.core._tool import Tool
from holdgate.core._verify import verify_program


class Plan(NamedTuple):
    """A verified program, split by verdict. `decisions` pairs every call with its `Decision`, in program order."""

    apply: tuple[ToolCall, ...] = ()
    propose: tuple[ToolCall, ...] = ()
    deny: tuple[ToolCall, ...] = ()
    decisions: tuple[tuple[ToolCall, Decision], ...] = ()

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why each call goes where it does, in program order."""
        return tuple(decision.reason for _, decision in self.decisions)

    def to_dict(self) -> dict[str, Any]:
        return {"calls": [{"call": call.to_dict(), **decision.to_dict()} for call, decision in self.decisions]}


def plan_of(decisions: Iterable[tuple[ToolCall, Decision]]) -> Plan:
    pairs = tuple(decisions)
    apply, propose, deny = (tuple(call for call, made in pairs if made.verdict is verdict) for verdict in Verdict)
    return Plan(apply, propose, deny, pairs)


def gate_program(
    caps: Iterable[Capability | Tool], program: ProgramLike, rung: Rung = Rung.AUTO, *, limits: Limits = DEFAULT_LIMITS
) -> Plan:
    """Verify a whole program and split it by tier. Raises `InvalidProgram` if any call has a fault."""
    if rung not in tuple(Rung):
        raise WiringError(f"{rung!r} is not a rung; choose one of {', '.join(Rung)}")
    verified = verify_program(catalog_of(caps), as_program(program, limits), limits)
    return plan_of((call, decide(entry.subject, call.args, rung=rung)) for entry, call, _ in verified)
