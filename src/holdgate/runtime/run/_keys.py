"""A run's key: the same key and program get the present status of the first run, and nothing runs again."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, LedgerError, WiringError
from holdgate.core._ids import is_generated
from holdgate.core._json import digest, plain
from holdgate.core._program import Program
from holdgate.core._result import Outcome, Result, Status
from holdgate.core._sync_async import Pace
from holdgate.core._text import quote
from holdgate.core.verification._verify import verify_program
from holdgate.runtime._proposal import result_of
from holdgate.runtime._setup import Setup
from holdgate.runtime.run._run import GateRun

if TYPE_CHECKING:
    from holdgate.ledger._keys import FirstRun


class RunKey:
    def __init__(self, run: GateRun, key: str, program: Program) -> None:
        self._run, self._setup, self._pace = run, run.setup, run.pace
        self._key, self._program = str(key), program
        self._digest = _digest(run.setup, self._key)

    async def replay(self) -> Outcome | None:
        """The first run's outcome, if there was a first run."""
        if (first := await self._pace.block(first_run, self._setup, self._key)) is None:
            return None
        calls: Sequence[ToolCall] = self._program
        with suppress(InvalidProgram):  # A key stands for the normalised calls, however a repeat spells them.
            calls = [call for _, call, _ in verify_program(self._run.catalog, self._program, self._setup.limits)]
        return await self._pace.block(self._outcome, first, calls)

    async def claim(self, calls: Sequence[ToolCall]) -> Outcome | None:
        """Become the first run, or return the outcome of the one that was quicker."""
        first = await claim_key(self._setup, self._pace, self._digest, self._run.id, self._identity(calls))
        return first and await self._pace.block(self._outcome, first, calls)

    async def release(self) -> None:
        with suppress(LedgerError):  # The lease then ends by itself.
            await self._pace.settle(self._setup.ledger.keys.release, self._digest)

    def _identity(self, calls: Sequence[ToolCall]) -> str:
        session = self._run.session
        whose = session.thread if session.principal is None else [session.thread, session.principal]
        return digest([whose, *(plain([call.name, call.args]) for call in calls)])

    def _outcome(self, first: "FirstRun", calls: Sequence[ToolCall]) -> Outcome:
        if first.program != self._identity(calls):
            raise WiringError(
                f"the key {quote(self._key)} belongs to another program, thread or principal; use a new key"
            )
        ledger = self._setup.ledger
        by_position = {record.position: record for record in ledger.program(first.run_id)}
        undone = {record.undoes for record in ledger.find(run_id=first.run_id, statuses=[Status.APPLIED])}
        results = []
        for position, call in enumerate(calls):
            if (record := by_position.get(position)) is None:
                going = (Status.RUNNING, "the first run with this key is still under way")
                ended = (Status.SKIPPED, "the first run with this key ended before it recorded this call")
                results.append(Result(call, *(going if first.under_way else ended)))
                continue
            result = result_of(record)
            if record.id in undone:
                result.status, result.reason = Status.SKIPPED, "it ran, and was undone"
            # Providers match results to calls by id, and a repeated reply may carry new ones.
            if not is_generated(call.id):
                result.call = ToolCall(record.tool, record.request["args"], call.id)
            results.append(result)
        return Outcome(first.run_id, results, self._program)


def first_run(setup: Setup, key: str) -> "FirstRun | None":
    """The run that has taken a caller's key. It blocks."""
    return setup.ledger.keys.find(_digest(setup, key))


def _digest(setup: Setup, key: str) -> str:
    return digest([setup.name, key])


async def claim_key(setup: Setup, pace: Pace, digest: str, run_id: str, program: str) -> "FirstRun | None":
    """Take a key, or return the run that has it. A caller who is cancelled meanwhile leaves no lease."""
    return await pace.claim(
        lambda: setup.ledger.keys.claim(digest, run_id, program),
        lambda first: None if first else setup.ledger.keys.release(digest),
    )
