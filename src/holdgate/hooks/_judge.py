"""Judging the calls of a coding agent, whose tools are its own to verify and to run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._decide import Scope, Subject
from holdgate.core._errors import InvalidProgram, Problem
from holdgate.core._program import Program
from holdgate.core._steps import Judge, JudgedCall
from holdgate.core._tiers import Tier
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import FAMILY, KINDS, SEARCHES


class HostTool(NamedTuple):
    subject: Subject


def host_subject(name: str) -> Subject:
    """One of the host's tools. It has no kind, because the host owns it, so rules reach it by its name."""
    kind = KINDS.get(name.casefold(), (None, ""))[0]
    # For these the policy raises the tier to what the command or the path deserves.
    return Subject((name,), Tier.READ_ONLY if kind in ("shell", "read", "edit") else Tier.EXTERNAL_REVERSIBLE)


class HostJudge(Judge[HostTool]):
    def __init__(self, rulebook: Rulebook, scope: Scope, *, rehearses: bool = False) -> None:
        self.permissions, self.scope, self._rehearses = rulebook, scope, rehearses
        self.guards: Callable[[list[JudgedCall[HostTool]]], Awaitable[list[JudgedCall[HostTool]]]] | None = None

    async def guard(self, calls: list[JudgedCall[HostTool]]) -> list[JudgedCall[HostTool]]:
        return await self.guards(calls) if self.guards else calls

    async def verify(self, program: Program) -> Sequence[tuple[HostTool, ToolCall, None]]:
        """The host has the schemas. Only what the rules will look at must be there."""
        for position, call in enumerate(program):
            kind, argument = KINDS.get(call.name.casefold(), (None, ""))
            if kind and not names_its_target(call) and (kind == "edit" or call.name.casefold() in FAMILY.values()):
                fault = f"the {call.name} call has no {argument}, so it cannot be judged"
                raise InvalidProgram([Problem(fault, position)])
        return [(HostTool(self._subject(call.name)), call, None) for call in program]

    def _subject(self, name: str) -> Subject:
        """Whether this system can rehearse shows when it is tried. To ask beforehand would cost as much."""
        subject = host_subject(name)
        return subject._replace(rehearses=lambda scope: True) if self._rehearses and name == "Bash" else subject


def names_its_target(call: ToolCall) -> bool:
    """Whether a call says which command, file or address it is about."""
    name = call.name.casefold()
    return name in SEARCHES or (name in KINDS and call.args.get(KINDS[name][1]) is not None)
