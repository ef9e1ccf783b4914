"""Judging the calls of a coding agent, whose tools are its own to verify and to run."""

import os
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
    """`consented`, `checkpoints` and `rehearses` become the fields of each call's `Subject`."""

    def __init__(
        self,
        rulebook: Rulebook,
        scope: Scope,
        *,
        consented: bool = False,
        checkpoints: bool = False,
        rehearses: bool = False,
    ) -> None:
        self.permissions, self.scope = rulebook, scope
        self._consented, self._checkpoints, self._rehearses = consented, checkpoints, rehearses
        self.guards: Callable[[list[JudgedCall[HostTool]]], Awaitable[list[JudgedCall[HostTool]]]] | None = None

    async def guard(self, calls: list[JudgedCall[HostTool]]) -> list[JudgedCall[HostTool]]:
        return await self.guards(calls) if self.guards else calls

    async def verify(self, program: Program) -> Sequence[tuple[HostTool, ToolCall, None]]:
        """Check only that each call has what the rules will look at, since the host has the schemas."""
        for position, call in enumerate(program):
            kind, argument = KINDS.get(call.name.casefold(), (None, ""))
            if kind and not names_its_target(call) and (kind == "edit" or call.name.casefold() in FAMILY.values()):
                fault = f"the {call.name} call has no {argument}, so it cannot be judged"
                raise InvalidProgram([Problem(fault, position)])
        return [(HostTool(self._subject(call.name)), call, None) for call in program]

    def _subject(self, name: str) -> Subject:
        """Whether this system can rehearse shows when it is tried. To ask beforehand would cost as much."""
        subject = host_subject(name)._replace(consented=self._consented)
        if name != "Bash":
            return subject
        return subject._replace(checkpoints=self._checkpoints, rehearses=(lambda _: True) if self._rehearses else None)


def names_its_target(call: ToolCall) -> bool:
    """Whether a call says which command, file or address it is about."""
    name = call.name.casefold()
    return name in SEARCHES or (name in KINDS and call.args.get(KINDS[name][1]) is not None)


def may_run_zsh(host: str, call: ToolCall) -> bool:
    """Whether zsh may be what runs a command. Gemini CLI always takes bash, and the others take the user's shell."""
    own = os.environ.get("CLAUDE_CODE_SHELL") if host == "claude" else None
    shell = os.path.basename(str(call.args.get("shell") or own or os.environ.get("SHELL", "")))
    if host == "gemini" or "bash" in shell:
        return False
    # In place of a shell that they cannot use, such as fish, they may take either.
    return "zsh" in shell or os.path.exists("/bin/zsh")
