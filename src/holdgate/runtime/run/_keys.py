"""A run's key: the same key and program get the present status of the first run, and nothing runs again.

A run that died before any change started is taken up by its retry, under the same id. It may only have stalled, so
each of its calls has one record id in every attempt, and the ledger takes that id once.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, LedgerError, WiringError
from holdgate.core._ids import is_generated
from holdgate.core._json import digest, plain
from holdgate.core._program import Program
from holdgate.core._result import Outcome, Result, Status
from holdgate.core._sync_async import Pace
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.verification._verify import verify_program
from holdgate.ledger._keys import FirstRun
from holdgate.ledger._records import Record
from holdgate.runtime._proposal import result_of
from holdgate.runtime._setup import Setup
from holdgate.runtime.run._run import GateRun

_UNDER_WAY = Status.RUNNING, "the first run with this key is still under way"
_ENDED_EARLY = Status.SKIPPED, "the first run with this key ended before it recorded this call"


class RunKey:
    """The key of one run, and its calls. Every method blocks."""

    def __init__(self, run: GateRun, key: str, program: Program) -> None:
        self._run, self._setup, self._key, self._program = run, run.setup, str(key), program
        self._digest = digest([run.setup.name, self._key])
        self._calls: Sequence[ToolCall] = program

    def replay(self) -> Outcome | None:
        """The first run's outcome, if there was a first run and it is not to be taken up again."""
        if not (found := _first_runs(self._setup, self._key)):
            return None
        with suppress(InvalidProgram):  # A key stands for the normalised calls, however a repeat spells them.
            self._calls = [call for _, call, _ in verify_program(self._run.catalog, self._program, self._setup.limits)]
        for stored_as, first, is_ours in found:
            if is_ours or first.program == self._identity():
                self._digest = stored_as
                return None if self._may_go_on(first) else self._outcome(first)
        return None

    def claim(self, calls: Sequence[ToolCall]) -> Outcome | None:
        """Become the first run, or take it up again. Otherwise return the outcome of the one that was quicker."""
        keys, self._calls = self._setup.ledger.keys, calls
        if (first := keys.claim(self._digest, self._run.id, self._identity())) is None:
            return None
        if not self._may_go_on(first):
            return self._outcome(first)
        if not keys.take_up(self._digest):
            return self._outcome(first._replace(under_way=True))
        with ExitStack() as unless_resumed:
            unless_resumed.callback(self.release)
            # Another retry may have come and gone since the last look.
            records, outcome = self._setup.ledger.program(first.run_id), self._outcome(first)
            if not _was_cut_short(records, calls):
                return outcome
            self._run.id = first.run_id
            self._run.earlier = {record.position: outcome.results[record.position] for record in records}
            self._run.resume(records)
            unless_resumed.pop_all()
        return None

    def present_outcome(self) -> Outcome:
        """What has become of the run, which another attempt is carrying on."""
        return self._outcome(FirstRun(self._run.id, self._identity(), under_way=True))

    def release(self, *, ended: bool = True) -> None:
        """Stop holding the key. Unless the run has `ended`, its lease is left to the attempt that carries it on."""
        keys = self._setup.ledger.keys
        with suppress(LedgerError):  # The lease then ends by itself.
            (keys.release if ended else keys.leave)(self._digest)

    def _identity(self) -> str:
        session = self._run.session
        whose = session.thread if session.principal is None else [session.thread, session.principal]
        return digest([whose, *(plain([call.name, call.args]) for call in self._calls)])

    def _may_go_on(self, first: FirstRun) -> bool:
        is_idle = first.program == self._identity() and not first.under_way
        return is_idle and _was_cut_short(self._setup.ledger.program(first.run_id), self._calls)

    def _outcome(self, first: FirstRun) -> Outcome:
        if first.program != self._identity():
            raise WiringError(
                f"the key {quote(self._key)} belongs to another program, thread or principal; use a new key"
            )
        ledger = self._setup.ledger
        by_position = {record.position: record for record in ledger.program(first.run_id)}
        undone = {record.undoes for record in ledger.find(run_id=first.run_id, statuses=[Status.APPLIED])}
        results = []
        for position, call in enumerate(self._calls):
            if (record := by_position.get(position)) is None:
                results.append(Result(call, *(_UNDER_WAY if first.under_way else _ENDED_EARLY)))
                continue
            result = result_of(record)
            if record.id in undone:
                result.status, result.reason = Status.SKIPPED, "it ran, and was undone"
            # Providers match results to calls by id, and a repeated reply may carry new ones.
            if not is_generated(call.id):
                result.call = ToolCall(record.tool, record.request["args"], call.id)
            results.append(result)
        return Outcome(first.run_id, results, self._program)


def _was_cut_short(records: Sequence[Record], calls: Sequence[ToolCall]) -> bool:
    """Whether a run left calls untaken, and has done no more than read, and hold calls that still wait."""

    def changed_nothing(record: Record) -> bool:
        if record.proposal:
            return record.status in (Status.HELD, Status.APPROVED)
        return record.attempt is None or record.tier is Tier.READ_ONLY

    return len(records) < len(calls) and all(map(changed_nothing, records))


def first_run(setup: Setup, key: str) -> FirstRun | None:
    """The run that has taken a caller's key. It blocks."""
    return next((first for _, first, _ in _first_runs(setup, key)), None)


def _first_runs(setup: Setup, key: str) -> list[tuple[str, FirstRun, bool]]:
    """Find a key under each name that the gate has had: its digest, its run, and whether that is surely ours.

    A name outside the project may have been another program's too. Its key counts only for the very same calls.
    """
    ours = [setup.name, *setup.storage.former_names(setup.name)]
    names = filter(None, [*ours, setup.storage.name_as_before()])
    digests = {digest([name, key]): name in ours for name in names}
    return [(each, first, is_ours) for each, is_ours in digests.items() if (first := setup.ledger.keys.find(each))]


async def claim_key(setup: Setup, pace: Pace, digest: str, run_id: str, program: str) -> FirstRun | None:
    """Take a key, or return the run that has it. A caller who is cancelled meanwhile leaves no lease."""
    return await pace.claim(
        lambda: setup.ledger.keys.claim(digest, run_id, program),
        lambda first: None if first else setup.ledger.keys.release(digest),
    )
