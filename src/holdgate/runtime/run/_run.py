"""The two steps as a gate takes them: under a thread's rules, and with a ledger. See `core/_steps.py`."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress

from holdgate.core._call import ToolCall
from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Subject, Verdict
from holdgate.core._errors import InvalidProgram, LedgerError, Problem, StateMissing
from holdgate.core._ids import new_call_id, new_id
from holdgate.core._json import digest
from holdgate.core._prepared import Reading
from holdgate.core._program import Program
from holdgate.core._result import ON_ITS_WAY, Result, Status, add_note, decision_of, has_run, hide_secrets, unrun
from holdgate.core._steps import JudgedCall, Judgement, Run, take
from holdgate.core._sync_async import Pace
from holdgate.core._tiers import Tier
from holdgate.core.contracts._secrets import MASK, find_secrets, secret_texts
from holdgate.core.tools._catalog import Entry, catalog_of
from holdgate.core.tools._question import word_question
from holdgate.core.tools._tool import Tool, approved_schema, argument_to_fill, could_undo, traits_of
from holdgate.core.verification._verifiers import RulesVerifier, run_verifier
from holdgate.core.verification._verify import Verified, verify_program
from holdgate.ledger._pauses import Paused
from holdgate.ledger._records import Charge, OverLimit, Record
from holdgate.policy._policy import rulebook_of
from holdgate.policy._suggest import suggest_rule
from holdgate.runtime import _life as life
from holdgate.runtime._attempt import attempt, claim, new_record, run_handler
from holdgate.runtime._contracts import announce_contracts, terms_of
from holdgate.runtime._inputs import label
from holdgate.runtime._proposal import result_of
from holdgate.runtime._recorded_calls import covers
from holdgate.runtime._session import GateContext, Session, behind_gate
from holdgate.runtime.events._notify import notify
from holdgate.runtime.events._telemetry import telemetry

_ALWAYS_NOTED = (Status.DENIED, Status.DROPPED)


class TakenOver(Exception):
    """Another attempt at the same keyed run has recorded a call first, so this attempt goes no further."""


class GateRun(Run):
    """One program's passage through a gate. Each of its calls has at most one record."""

    keyed = False
    """It may be repeated, so every call's result is recorded for the repeat to find."""
    earlier: Mapping[int, Result] = {}
    """By position, the results that an attempt which died had recorded. Those calls are not taken again."""
    has_key = False
    _just_judged = False

    def __init__(self, session: Session, pace: Pace, *, id: str | None = None, by: str | None = None) -> None:
        self.id = id or new_id()
        self.session, self.setup, self.pace = session, session.setup, pace
        self.catalog = catalog_of(session.setup.tools)
        self._by = by
        self._recorded: set[int] = set()
        self._waiting: list[tuple[Tool | None, ToolCall]] = []
        self._reused: set[str] = set()
        self._held_subjects: dict[str | None, Subject] = {}
        """By call id. A framework's own condition may hold one call of a tool and not another."""
        if self.setup.options.guards:
            self.has_guards, self.guarding = True, session.guarding(pace)

    async def verify(self, program: Program) -> Sequence[Verified]:
        if self.has_guards and self.session.thread and (secrets := self._secrets_in(program)):
            await self.guarding.erase_from_prompts(secrets)
        verified = verify_program(self.catalog, program, self.setup.limits)
        for position, (entry, call, _) in enumerate(verified):
            schema = approved_schema(entry.tool)
            if schema.has_secrets and MASK in secret_texts(call.args, find_secrets(schema, call.args)):
                raise InvalidProgram(
                    [Problem(f"{call.name}: {MASK} only stands for a secret; ask the user for it", position)]
                )
        if self.setup.verifier is not None:
            await ask_verifiers(self.pace, self.setup.verifier, [call for _, call, _ in verified])
        self._just_judged = True
        return verified

    def _secrets_in(self, program: Program) -> list[str]:
        known = ((call, entry) for call in program if (entry := self.catalog.find(call.name)))
        paths = ((call, find_secrets(approved_schema(entry.tool), call.args)) for call, entry in known)
        return [text for call, found in paths for text in secret_texts(call.args, found)]

    async def decide_all(self, calls: Sequence[tuple[Subject, ToolCall]]) -> list[Decision]:
        for subject, call in calls:
            if subject.hold:
                self._held_subjects[call.id] = subject
        decisions = await self._decide_by_rules(calls)
        # A pause is checked as each call starts. That is too late to keep a program whole, or its key unused.
        most = 0 if self.has_key else 1
        if len(calls) > most and sum(each.tier is not Tier.READ_ONLY for each in decisions) > most:
            with suppress(LedgerError):
                return await self.pace.block(self._under_pauses, calls, decisions)
        return decisions

    def _under_pauses(self, calls: Sequence[tuple[Subject, ToolCall]], decisions: list[Decision]) -> list[Decision]:
        for pause in self.setup.ledger.pauses.present(approved=False):
            for at, (subject, call) in enumerate(calls):
                is_a_change = decisions[at].tier is not Tier.READ_ONLY and not decisions[at].forbidden
                if is_a_change and covers(pause, self.setup.name, subject, call.args, self.session.scope):
                    decisions[at] = Paused(pause).decision(decisions[at].tier)
        return decisions

    async def _decide_by_rules(self, calls: Sequence[tuple[Subject, ToolCall]]) -> list[Decision]:
        session = self.session
        if self.catalog.uses_thread:
            await self.pace.block(session.restore)
            return await self.pace.block(session.decide_each, calls)
        decisions = session.decide_each(calls)
        # A grant only ever lifts, so the ledger is not opened for a program that runs anyway.
        if any(each.verdict is not Verdict.APPLY and not each.forbidden for each in decisions):
            with suppress(LedgerError):
                if await self.pace.block(session.load_grants):
                    return session.decide_each(calls)
        return decisions

    async def guard(self, calls: list[JudgedCall[Entry]]) -> list[JudgedCall[Entry]]:
        return await self.guarding.judge(calls)

    async def guard_again(self, judged: JudgedCall[Entry]) -> JudgedCall[Entry]:
        if self._just_judged:
            return judged
        awaited = ((entry.subject, call) for _, call in self._waiting if (entry := self.catalog.find(call.name)))
        return await self.guarding.judge_again(judged, awaited)

    def may_have_changed(self, judged: JudgedCall[Entry]) -> bool:
        return judged.decision.volatile and not self._just_judged

    def result(self, judged: JudgedCall[Entry]) -> Awaitable[Result]:
        """Take one call. Trouble with the ledger or the state ends that call alone."""
        if (instruments := telemetry()) is None:
            return self._result(judged)
        return instruments.traced(self.session, judged.call, self._result(judged))

    def untaken(self, results: list[Result]) -> list[Result]:
        """Finish the results of calls that were refused or skipped before their turn."""
        for result in results:
            self.masked(result)
        if (instruments := telemetry()) is not None:
            instruments.refused(self.session, results)
        return results

    async def _result(self, judged: JudgedCall[Entry]) -> Result:
        if judged.position in self.earlier:
            return self.earlier[judged.position]
        try:
            result = await take(self, judged)
        except Paused as paused:
            result = unrun(judged.call, Status.DENIED, str(paused), paused.decision(judged.decision.tier))
        except (LedgerError, StateMissing) as error:
            if self.keyed and judged.position not in self._recorded:
                with suppress(LedgerError):
                    if await self.pace.block(self.setup.ledger.get, self._record_id(judged)):
                        raise TakenOver from error
            result = unrun(judged.call, Status.FAILED, f"not run: {error}", judged.decision)
        self._just_judged = False
        if (schema := approved_schema(judged.entry.tool)).has_secrets:
            hide_secrets(result, find_secrets(schema, result.call.args))
        if self.has_guards:
            await self.guarding.record(result, judged.position, self.id)
        if result.status in ON_ITS_WAY:
            self._waiting.append((judged.entry.tool, judged.call))
        return result

    async def take_all(self, calls: Sequence[JudgedCall[Entry]], *, ordered: bool) -> list[Result]:
        """Take a judged program's calls in turn. With `ordered`, those after a held one are skipped."""
        results, halt = [], ""
        for judged in calls:
            result = await self.skipped(judged, halt) if halt else await self.result(judged)
            results.append(result)
            await self.note(judged, result)
            if ordered and result.status in ON_ITS_WAY:
                halt = behind_held(judged)
        if self._waiting:
            for judged, result in zip(calls, results, strict=True):
                await self.note(judged, result)
        return results

    async def skipped(self, judged: JudgedCall[Entry], why: str) -> Result:
        [result] = self.untaken([Result(judged.call, Status.SKIPPED, why, judged.decision)])
        if self.has_guards:
            await self.guarding.record(result, judged.position, self.id)
        return result

    def resume(self, records: Iterable[Record]) -> None:
        """Go on with a run that was begun elsewhere, and that has these records."""
        for record in records:
            self._recorded.add(record.position)
            if record.status in ON_ITS_WAY:
                self._waiting.append((self.setup.tools.get(record.tool), record.call))
                self._reused.add(record.id)

    async def context(self, judged: JudgedCall[Entry]) -> GateContext:
        # The key becomes the id of the call's record. A read that nothing can hold has none, and gets a cheaper one.
        unrecorded = only_reads(judged.decision) and not self.has_guards and judged.entry.tool.premise is None
        key = new_call_id() if unrecorded else self._record_id(judged)
        ctx = await self.session.context(self.pace, judged.call, key, judged.decision)
        ctx.converted = judged.converted
        return ctx

    async def is_needed_anyway(self, judged: JudgedCall[Entry]) -> bool:
        return could_undo(self._waiting, judged.entry.tool, judged.call)

    async def hold(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        (tool, subject), call, decision = judged.entry, judged.call, judged.decision
        record = self._record(judged, ctx.idempotency_key)
        request = record.request
        request["ask"], request["fill"] = await word_question(tool, ctx), argument_to_fill(tool)
        schema = approved_schema(tool)
        request["schema"] = dict(schema.document)
        if schema.from_backend or schema.from_function:
            request["schema_from"] = "backend" if schema.from_backend else "function"
        if (instruments := telemetry()) and (context := instruments.context()):
            request["trace"] = context
        if decision.tier is not Tier.IRREVERSIBLE and not subject.hold and "objections" not in request:
            with suppress(Exception):  # A suggestion is a courtesy.
                rulebook = rulebook_of(self.setup.policy)
                request["suggested_rule"] = suggest_rule(rulebook, subject, call.args, self.session.scope)
        if ctx.prepared is not None:
            await self.pace.block(ctx.prepared.set_aside, record.id)
        same = self._fingerprint(judged)
        stored = await self.pace.settle(
            lambda: life.hold(
                self.setup.ledger,
                record,
                reading,
                fingerprint=same,
                expires_after=self.setup.expires_after,
                taken=self._reused,
            )
        )
        if stored.id != record.id:
            return self._reuse(judged, stored)
        self._recorded.add(judged.position)
        await self.pace.block(announce_contracts, self.setup)
        await notify(self.setup, self.pace, stored)
        return result_of(stored)

    async def start(self, judged: JudgedCall[Entry], ctx: CallContext, reading: Reading) -> Result:
        start = self._read if judged.decision.tier is Tier.READ_ONLY else self._change
        if not self.has_guards:
            return await start(judged, behind_gate(ctx), reading, ())
        try:
            result = await start(judged, behind_gate(ctx), reading, self.guarding.charges(judged))
        except OverLimit as over:
            judged = await self.guarding.over_limit(judged, over)
            if judged.decision.verdict is Verdict.PROPOSE:
                return await self.hold(judged, ctx, reading)
            return unrun(judged.call, Status.DENIED, judged.decision.reason, judged.decision)
        if result.status is Status.APPLIED:
            await self.guarding.applied(judged, ctx.idempotency_key, result.output)
        return result

    async def _read(
        self, judged: JudgedCall[Entry], ctx: GateContext, reading: Reading, charges: Sequence[Charge]
    ) -> Result:
        """Run a read. It has no record, and enters the ledger only where a guard counts it."""
        if charges:
            await self.pace.settle(lambda: self.setup.ledger.counters.add(ctx.idempotency_key, charges))
        result = add_note(await run_handler(judged.entry.tool, ctx), reading.note)
        if charges and result.status in (Status.FAILED, Status.DENIED, Status.STALE):
            with suppress(LedgerError):
                await self.pace.settle(self.setup.ledger.counters.refund, ctx.idempotency_key)
        return result

    async def _change(
        self, judged: JudgedCall[Entry], ctx: GateContext, reading: Reading, charges: Sequence[Charge]
    ) -> Result:
        setup, record, same = self.setup, self._record(judged, ctx.idempotency_key), self._fingerprint(judged)
        stored = await claim(
            setup,
            self.pace,
            record.id,
            lambda: life.begin(setup.ledger, record, reading, charges, twin=same, taken=self._reused),
        )
        assert stored
        if stored.id != record.id:
            return self._reuse(judged, stored)
        self._recorded.add(judged.position)
        return await attempt(judged.entry.tool, ctx, stored, reading.note)

    async def note(self, judged: JudgedCall[Entry], result: Result) -> None:
        """Record a result that has no record yet, if the trail, a key or the verifiers need one. It may fail."""
        # Verifiers judge an approver's edit as part of the whole program, so they need all of it.
        whole = self.keyed or (self.setup.verifier is not None and bool(self._waiting))
        read = self.setup.options.record_reads and has_run(result)
        wanted = whole or read or result.proposal_id in self._reused or result.status in _ALWAYS_NOTED
        if not wanted or judged.position in self._recorded:
            return
        self._recorded.add(judged.position)
        record = self._record(judged._replace(decision=decision_of(result) or judged.decision), self._record_id(judged))
        with suppress(LedgerError):
            await self.pace.block(lambda: life.note(self.setup.ledger, record, result))

    async def refuse(self, judgement: Judgement[Entry]) -> list[Result]:
        """The results of a program with a denial, which enters the trail."""
        results = self.untaken(judgement.refusal())
        for position in judgement.denied:
            await self.note(judgement.calls[position], results[position])
        for position in self.guarding.reports if self.has_guards else ():
            await self.guarding.record(results[position], position, self.id)
        return results

    def only_read(self, result: Result) -> bool:
        """Whether a result is that of a read which needed neither a thread nor a record."""
        return has_run(result) and not self._recorded and not self.catalog.uses_thread

    def masked(self, result: Result) -> Result:
        if (entry := self.catalog.find(result.call.name)) is not None:
            hide_secrets(result, find_secrets(approved_schema(entry.tool), result.call.args))
        return result

    def _reuse(self, judged: JudgedCall[Entry], earlier: Record) -> Result:
        self._reused.add(earlier.id)
        result = result_of(earlier, "the same call was proposed earlier in this thread, so that proposal stands")
        result.call = ToolCall(earlier.tool, earlier.request["args"], judged.call.id)
        return result

    def _record_id(self, judged: JudgedCall[Entry]) -> str:
        """The id of a call's record. All attempts at a keyed run give the same, so only one of them can start it."""
        return digest([self.id, judged.position])[:16] if self.keyed else new_id()

    def _record(self, judged: JudgedCall[Entry], id: str) -> Record:
        position, entry, call, _, decision = judged
        by, objections = label(self._by) or "agent", self.guarding.objections(judged) if self.has_guards else ()
        subject = self._held_subjects.get(call.id, entry.subject)
        return new_record(self.session, id, self.id, position, entry.tool, call, decision, by, objections, subject)

    def _fingerprint(self, judged: JudgedCall[Entry]) -> str | None:
        session, tool = self.session, judged.entry.tool
        if session.thread is None:
            return None
        folder = session.scope.cwd if traits_of(tool).kind or session.given_cwd else None
        # A call under a caller's own state is not the same as one under the gate's.
        whose = [self.setup.name, session.thread, *(["own state"] if session.own_state else [])]
        if session.principal is not None:
            whose.append(f"for {session.principal}")
        terms = [terms_of(tool), judged.decision.tier.value]
        contract = tool.capability.fingerprint if approved_schema(tool).from_backend else terms
        return digest([*whose, contract, judged.call.args, folder])


def only_reads(decision: Decision) -> bool:
    """Whether a call is a read that runs unasked."""
    return decision.tier is Tier.READ_ONLY and decision.verdict is Verdict.APPLY


def behind_held(judged: JudgedCall[Entry]) -> str:
    return f"not run, because call {judged.position + 1} waits for a person"


async def ask_verifiers(pace: Pace, verifier: RulesVerifier, calls: Iterable[ToolCall]) -> None:
    ok, feedback = await run_verifier(pace, verifier, tuple(calls))
    if not ok:
        raise InvalidProgram(map(Problem, feedback))
