import asyncio
import json
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from holdgate import (
    Arg,
    Capability,
    Context,
    Gate,
    InvalidProgram,
    Policy,
    Report,
    RulesVerifier,
    Status,
    Tier,
    ToolCall,
    ToolSet,
    WiringError,
)
from tests.desk import Desk, desk_tools, email, set_due, statuses

NOTE = ToolCall("note", {"text": "a"})


def one_tool(handler, tier=Tier.READ_ONLY, **options):
    return ToolSet().add(Capability("t", "T.", tier=tier, args=[Arg("n", "int")]), handler, **options)


def test_reversible_calls_run_no_ops_are_dropped_and_the_rest_is_held(gate, desk):
    outcome = gate.run([set_due("t-2", "2027-01-01"), set_due("t-1", "2026-08-21"), email()])

    assert statuses(outcome) == ["applied", "dropped", "held"]
    assert desk.writes == [("set_due", "t-2", "2027-01-01")]
    assert [proposal.id for proposal in gate.pending()] == [outcome.results[2].proposal_id]
    assert gate.pending()[0].ask == 'Send an email (to: "a@example.com")?'


def test_one_invented_argument_stops_the_whole_program(gate, desk):
    outcome = gate.run([NOTE, email(), ToolCall("send_email", {"to": "a@example.com", "dry_run": True})])

    assert statuses(outcome) == ["skipped", "skipped", "invalid"]
    assert (desk.writes, gate.pending()) == ([], [])


def test_one_denied_call_stops_the_whole_program(make_gate, desk):
    gate = make_gate(policy=Policy(deny=["archive"]))

    outcome = gate.run([NOTE, email(), ToolCall("archive")])

    assert statuses(outcome) == ["skipped", "skipped", "denied"]
    assert outcome.results[2].audit["rule"] == "archive"
    assert (desk.writes, gate.pending()) == ([], [])


def test_a_verifier_sees_the_normalised_program_and_its_refusal_is_feedback(make_gate, desk):
    seen = []
    gate = make_gate(verifiers=[RulesVerifier(lambda calls: (seen.extend(calls) or False, ["one email at most"]))])

    outcome = gate.run([ToolCall("NOTE", {"text": 7}), email()])

    assert statuses(outcome) == ["invalid", "invalid"]
    assert "one email at most" in outcome.feedback
    assert (seen[0].name, seen[0].args, desk.writes) == ("note", {"text": "7"}, [])
    assert gate.execute("get_due", {"task": "t-1"}).status == "invalid"


def test_check_has_no_effects(gate, desk):
    plan = gate.check([NOTE, email()])

    assert (plan.apply, plan.propose, len(plan.reasons)) == ((NOTE,), (email(),), 2)
    assert (desk.writes, list(gate.approvals.log())) == ([], [])
    with pytest.raises(InvalidProgram):
        gate.check([ToolCall("nope")])


def test_a_premise_is_read_after_the_calls_before_it(gate):
    same = set_due("t-1", "2027-01-01")

    assert statuses(gate.run([same, same, set_due("t-1", "2026-08-21")])) == ["applied", "dropped", "applied"]


def test_a_no_op_is_kept_while_an_earlier_held_call_could_undo_it(gate, desk):
    away, back = ToolCall("publish", {"title": "New"}), ToolCall("publish", {"title": "Old"})

    outcome = gate.run([email(), set_due("t-1", "2026-08-21"), away, back])

    assert statuses(outcome) == ["held", "dropped", "held", "held"]
    assert statuses(gate.approve_run(outcome.id)) == ["applied"] * 3
    assert desk.details["title"] == "Old"


def test_a_reader_that_raises_lets_the_call_through_and_says_so(gate):
    result = gate.execute("set_due", {"task": "t-9", "due": "2026-08-21"})

    assert (result.status, "KeyError: 't-9'" in result.reason) == ("applied", True)


def test_ordered_skips_what_follows_a_held_call(gate, desk):
    outcome = gate.run([NOTE, email(), NOTE, email()], ordered=True)

    assert statuses(outcome) == ["applied", "held", "skipped", "skipped"]
    assert (len(desk.writes), len(gate.pending()), outcome.ok) == (1, 1, True)


def test_a_failure_does_not_stop_later_calls(gate, desk):
    outcome = gate.run([ToolCall("explode"), NOTE])

    assert statuses(outcome) == ["failed", "applied"]
    assert (outcome.results[0].error, outcome.ok) == ("RuntimeError: boom", False)


def test_only_an_unfinished_proposal_of_an_earlier_program_of_the_thread_is_reused(gate, desk):
    def ids(program, thread):
        return [result.proposal_id for result in gate.run(program, thread=thread)]

    first = ids([email(), email()], "a")
    again = ids([email(), email(), email()], "a")

    assert len({*first, again[2], *ids([email()], "b"), *ids([email()], None), *ids([email()], None)}) == 6
    assert again[:2] == first
    for id in again:
        gate.reject(id)
    assert ids([email()], "a")[0] not in again
    assert desk.writes == []


def test_threads_racing_with_one_call_make_one_proposal(make_gate):
    gates = [make_gate() for _ in range(6)]

    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda gate: gate.run([email()], thread="t").results[0].proposal_id, gates))

    assert len(ids) == len(gates[0].pending()) == 1


def test_a_grant_does_not_run_a_call_beside_its_own_open_proposal(gate, desk):
    call = ToolCall("publish", {"title": "New"})
    held = gate.run([call], thread="t").results[0]
    gate.grant("t", "publish")

    assert gate.run([call], thread="t").results[0].proposal_id == held.proposal_id
    assert gate.execute("publish", {"owner": "me"}, thread="t").status == "applied"
    assert gate.execute("publish", {"owner": "you"}, thread="other").status == "held"
    gate.revoke("t", "publish")
    assert gate.execute("publish", {"owner": "you"}, thread="t").status == "held"
    assert desk.writes == [("publish", {"owner": "me"})]


def test_a_key_repeats_the_present_status_and_runs_nothing(make_gate, desk):
    program = [ToolCall("get_due", {"task": "t-1"}), NOTE, set_due("t-1", "2026-08-21"), email(), ToolCall("explode")]
    first = make_gate().run(program, key="k")
    make_gate().approve(first.results[3].proposal_id)

    again = make_gate().run(program, key="k")

    assert statuses(again) == ["applied", "applied", "dropped", "applied", "failed"]
    assert (again.id, again.results[0].output) == (first.id, "2026-08-21")
    assert [result.call for result in again] == [result.call for result in first]
    assert len(desk.writes) == 2
    for other in ([NOTE], [ToolCall("nope")]):
        with pytest.raises(WiringError, match="belongs to another program"):
            make_gate().run(other, key="k")
    assert len(desk.writes) == 2


def test_a_key_follows_a_reused_proposal(gate):
    held = gate.run([email()], thread="t").results[0]
    gate.run([email()], thread="t", key="k")
    gate.reject(held.proposal_id)

    [result] = gate.run([email()], thread="t", key="k")

    assert (result.status, result.proposal_id) == ("rejected", held.proposal_id)


def test_a_repeat_during_the_first_run_starts_nothing(make_gate):
    runs, inside, leave = [], threading.Event(), threading.Event()
    tools = one_tool(lambda ctx, call: (runs.append(1), inside.set(), leave.wait(30)), Tier.REVERSIBLE)
    program = [ToolCall("t"), ToolCall("t")]

    with ThreadPoolExecutor() as pool:
        first = pool.submit(make_gate(tools).run, program, key="k")
        inside.wait(30)
        during = make_gate(tools).run(program, key="k")
        leave.set()

    assert (statuses(during), statuses(first.result()), runs) == (["running"] * 2, ["applied"] * 2, [1, 1])


def test_reads_do_not_open_the_ledger_unless_asked(desk, tmp_path):
    path = tmp_path / "state" / "ledger.db"

    assert Gate(desk_tools(), state=desk, ledger=path).run([ToolCall("get_due", {"task": "t-1"})], thread="t").ok
    assert not path.parent.exists()
    gate = Gate(desk_tools(), state=desk, ledger=path, record_reads=True)
    gate.execute("get_due", {"task": "t-1"})
    assert [event.tool for event in gate.approvals.log()] == ["get_due"]
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize("trouble", ["under a file", "a folder", "no database"])
def test_with_an_unwritable_ledger_nothing_that_mutates_runs(trouble, desk, tmp_path):
    (tmp_path / "file").write_text("This is not a database, though it is long enough to look like one. " * 9)
    path = {"under a file": tmp_path / "file" / "ledger.db", "a folder": tmp_path, "no database": tmp_path / "file"}
    gate = Gate(desk_tools(), state=desk, ledger=path[trouble])

    outcome = gate.run([NOTE, ToolCall("get_due", {"task": "t-1"}), email()], thread="t")

    assert statuses(outcome) == ["failed", "applied", "failed"]
    assert f"the ledger sqlite:///{path[trouble]} cannot be used" in outcome.results[0].error
    assert desk.writes == []


def circular():
    ring = []
    ring.append(ring)
    return ring


@pytest.mark.parametrize(
    ("value", "cause"),
    [(object(), "type object"), (float("nan"), "nan"), (circular(), "circular"), (b"\xff", "bytes"), (10**9999, "int")],
    ids=lambda value: type(value).__name__,
)
def test_an_output_that_json_cannot_hold_is_applied_and_says_so(value, cause, make_gate):
    result = make_gate(one_tool(lambda ctx, call: {"it": value}, Tier.REVERSIBLE)).execute("t")

    assert result.status == "applied"
    assert cause in result.reason
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_output_is_json_and_value_is_the_object():
    with sqlite3.connect(":memory:") as db:
        db.row_factory = sqlite3.Row
        value = {"day": date(2026, 8, 21), "row": db.execute("SELECT 1 AS n").fetchone(), "set": {2, 1}}
    db.close()

    result = Gate(one_tool(lambda ctx, call: value)).execute("t")

    assert (result.output, result.value) == ({"day": "2026-08-21", "row": {"n": 1}, "set": [1, 2]}, value)
    assert result.audit["size"] == len(json.dumps(result.output))


def test_a_handler_that_exits_fails_only_its_call():
    assert Gate(one_tool(lambda ctx, call: exit(3))).execute("t").error == "SystemExit: 3"


def test_a_report_carries_output_with_a_failure_or_a_doubt(make_gate):
    reports = [Report("half", "exit 1", audit={"code": 1}), Report(error="timed out", status=Status.IN_DOUBT)]
    gate = make_gate(one_tool(lambda ctx, call: reports[call.args["n"]], Tier.REVERSIBLE))

    failed, doubtful = gate.run([ToolCall("t", {"n": 0}), ToolCall("t", {"n": 1})])

    assert (failed.status, failed.output, failed.audit["code"]) == ("failed", "half", 1)
    assert gate.proposal(doubtful.proposal_id).status == doubtful.status == "in_doubt"


def test_a_tier_worked_out_per_call_decides_and_its_crash_denies(make_gate):
    runs = []
    tiers = [Tier.READ_ONLY, Tier.IRREVERSIBLE]
    gate = make_gate(one_tool(lambda ctx, call: runs.append(1), tier_for=lambda call: tiers[call.args["n"]]))

    assert [gate.execute("t", {"n": n}).status for n in range(3)] == ["applied", "held", "denied"]
    assert runs == [1]


def test_side_effects_are_fetched_once_by_32_threads():
    gate = Gate(one_tool(lambda ctx, call: ctx.emit(call.args["n"])))

    def call(n):
        id = gate.execute("t", {"n": n}).call.id
        return gate.pop_side_effect(id), gate.pop_side_effect(id)

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(call, range(2000))) == [(n, None) for n in range(2000)]


@pytest.mark.slow
def test_unfetched_side_effects_are_bounded():
    gate = Gate(one_tool(lambda ctx, call: ctx.emit("x")))

    ids = [gate.execute("t").call.id for _ in range(10_001)]

    assert [gate.pop_side_effect(id) for id in ids[:2]] == [None, "x"]


@pytest.mark.parametrize("tier", [Tier.READ_ONLY, Tier.REVERSIBLE])
def test_a_handler_is_told_its_state_folder_and_thread(tier, tmp_path):
    gate = Gate(one_tool(lambda ctx, call: [ctx.state, ctx.cwd, ctx.thread], tier), state="own")

    assert gate.execute("t").output == ["own", os.getcwd(), None]
    assert gate.execute("t", cwd="sub", state=None, thread="x").output == [None, str(tmp_path / "sub"), "x"]


def async_tools():
    tools = ToolSet()

    @tools.tool(tier=Tier.REVERSIBLE)
    async def loop_id() -> int:
        """Tell the event loop."""
        await asyncio.sleep(0)
        return id(asyncio.get_running_loop())

    @tools.tool(tier=Tier.REVERSIBLE)
    def thread_id(ctx: Context[None]) -> int:
        """Tell the thread."""
        return threading.get_ident()

    return tools


def test_sync_callers_keep_one_loop_for_async_handlers(make_gate):
    gate = make_gate(async_tools())

    assert gate.execute("loop_id").output == gate.execute("loop_id").output is not None
    assert gate.execute("thread_id").output == threading.get_ident()


@pytest.mark.anyio
async def test_async_callers_never_block_their_loop(make_gate, monkeypatch):
    from holdgate.ledger.database._database import Database

    threads, turn = set(), Database._take
    monkeypatch.setattr(Database, "_take", lambda self: threads.add(threading.get_ident()) or turn(self))
    async with make_gate(async_tools() | desk_tools(), load_state=lambda thread: Desk()) as gate:
        outcome = await gate.arun([ToolCall("loop_id"), ToolCall("thread_id"), email()], thread="t", key="k")
        approved = await gate.aapprove((await gate.apending())[0].id)
        await gate.aundo(outcome.id)

    assert outcome.results[0].output == id(asyncio.get_running_loop())
    assert approved.status == "applied"
    assert threads
    assert threading.get_ident() not in {outcome.results[1].output, *threads}
    assert gate.execute("loop_id").status == "applied"  # A sync call works inside a running loop too.
