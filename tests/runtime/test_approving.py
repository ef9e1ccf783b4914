import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest

from holdgate import (
    ActionSet,
    Approvals,
    Arg,
    Capability,
    Policy,
    ProposalError,
    Report,
    RulesVerifier,
    ScalarSet,
    Status,
    Tier,
    ToolCall,
    ToolSet,
)
from holdgate.runtime._gate import setup_of
from tests.desk import Desk, desk_tools, email, set_due, statuses

SENT = ("send_email", "a@example.com")
PUBLISH = ToolCall("publish", {"title": "New"})


def hold(gate, call=None, **options):
    [result] = gate.run([call or email()], **options)
    assert result.status == "held"
    return result.proposal_id


def irreversible(handler):
    return ToolSet().add(Capability("t", "T.", tier=Tier.IRREVERSIBLE), handler)


def test_another_gate_of_the_same_name_runs_an_approved_call_once(make_gate, desk):
    id = hold(make_gate())

    result = make_gate().approve(id[:6].upper(), by="lead")

    assert (result.status, result.output, result.audit["by"]) == ("applied", "sent to a@example.com", "lead")
    with pytest.raises(ProposalError, match="is applied"):
        make_gate().approve(id)
    assert (make_gate().run_approved(), desk.writes) == ([], [SENT])


def test_a_gate_of_another_name_decides_but_does_not_run(make_gate, desk):
    ours, theirs = make_gate(name="ours"), make_gate(name="theirs")
    id = hold(ours)

    assert theirs.pending() == []
    assert (theirs.approve(id).status, theirs.run_approved(), desk.writes) == ("approved", [], [])
    assert (statuses(ours.run_approved()), desk.writes) == (["applied"], [SENT])


@pytest.mark.slow
@pytest.mark.parametrize("id", ["", "zzz", "%", "0123456789abcdef", "a\0b", None])
def test_an_unknown_id_decides_nothing(id, gate):
    hold(gate)

    with pytest.raises(ProposalError, match="no proposal"):
        gate.approve(id)
    assert len(gate.pending()) == 1


@pytest.mark.slow
def test_an_ambiguous_prefix_decides_nothing(gate, desk):
    firsts = [result.proposal_id[0] for result in gate.run([email()] * 17)]

    with pytest.raises(ProposalError, match="more than one"):
        gate.approve(max(firsts, key=firsts.count))
    assert desk.writes == []


def test_a_rejection_and_a_redirect_reach_the_agent_and_are_final(gate, desk):
    rejected, redirected = hold(gate), hold(gate)
    gate.reject(rejected, "too soon")
    gate.redirect(redirected, "call them")

    results = [gate.wait_for(id) for id in (rejected, redirected)]

    assert statuses(results) == ["rejected", "redirected"]
    assert [result.reason.split(": ")[1] for result in results] == ["too soon", "call them"]
    for id in (rejected, redirected):
        with pytest.raises(ProposalError):
            gate.approve(id)
    assert desk.writes == []


def test_an_unanswered_proposal_expires(make_gate, desk):
    gate = make_gate(expires_after=timedelta(milliseconds=50))
    first, second = hold(gate, thread="t"), hold(gate)
    time.sleep(0.1)

    assert hold(make_gate(), thread="t") != first
    with pytest.raises(ProposalError, match="expired"):
        gate.approve(second)
    assert (len(gate.pending()), gate.proposal(first).status, desk.writes) == (1, "expired", [])


def test_a_decision_is_tied_to_the_version_shown(gate, desk):
    proposal = gate.proposal(hold(gate))

    with pytest.raises(ProposalError, match="changed since it was shown"):
        gate.approve(proposal.id, version=proposal.version + 1)
    assert desk.writes == []
    assert gate.approve(proposal.id, version=proposal.version).status == "applied"


def test_an_edit_is_verified_and_decided_afresh_and_the_agent_is_told(make_gate, desk):
    no_boss = RulesVerifier(lambda calls: (calls[0].args["to"] != "boss", ["not the boss"]))
    gate = make_gate(policy=Policy(deny=["send_email(to:*@rival.example)"]), verifiers=[no_boss])
    id = hold(gate)

    for edit, cause in [({"tone": "rude"}, "one of"), ({"cc": "x"}, "unknown"), ({"to": "x@rival.example"}, "rival")]:
        with pytest.raises(ProposalError, match=f"still held.*{cause}"):
            gate.approve(id, args=edit)
    with pytest.raises(ProposalError, match="not the boss"):
        gate.approve(id, args={"to": "boss"})
    result = gate.approve(id, args={"to": "b@example.com"})

    assert desk.writes == [("send_email", "b@example.com")]
    assert result.call.args == {"to": "b@example.com"}
    assert "changed the arguments" in result.reason
    assert gate.proposal(id).asked_args == {"to": "a@example.com"}


def test_an_edit_from_a_process_without_the_tools_is_checked_before_it_runs(make_gate, desk, ledger):
    gate = make_gate(policy=Policy(deny=["send_email(to:rival)"]))
    with Approvals(ledger) as approvals:
        with pytest.raises(ProposalError, match="one of"):
            approvals.approve(hold(gate), args={"tone": "rude"})
        approvals.approve(hold(gate), args={"to": "rival"})

    assert (statuses(gate.run_approved()), desk.writes) == (["held"], [])


def test_an_action_waits_for_the_approver_to_fill_it_in(make_gate):
    runs = []
    capability = Capability("set_due", "Set it.", tier=Tier.REVERSIBLE, args=[Arg("due", "date", required=True)])
    actions = ActionSet().add(capability, ScalarSet("due", lambda s, c: None), lambda ctx, call: runs.append(call.args))
    gate = make_gate(actions, policy=Policy(allow=["set_due"], mode="bypassPermissions"))
    id = hold(gate, ToolCall("set_due", {"due": ""}))

    with pytest.raises(ProposalError, match="needs a value for 'due'"):
        gate.approve(id)
    assert (gate.proposal(id).missing, runs) == ("due", [])
    assert (gate.approve(id, args={"due": "2026-08-21"}).status, runs) == ("applied", [{"due": "2026-08-21"}])


@pytest.mark.parametrize(("meanwhile", "status"), [("Other", "stale"), ("New", "dropped"), ("Old", "applied")])
def test_the_premise_is_read_again_at_approval(meanwhile, status, gate, desk):
    id = hold(gate, PUBLISH)
    desk.details = {"title": meanwhile, "owner": "someone else"}

    assert gate.approve(id).status == gate.proposal(id).status == status
    assert len(desk.writes) == (status == "applied")


def test_an_edit_does_not_hide_a_changed_state(gate, desk):
    id = hold(gate, PUBLISH)
    desk.details["title"] = "Other"

    assert (gate.approve(id, args={"title": "Newer"}).status, desk.writes) == ("stale", [])


def test_a_new_deny_rule_beats_an_approval(make_gate, desk):
    id = hold(make_gate())

    assert (make_gate(policy=Policy(deny=["send_email"])).approve(id).status, desk.writes) == ("denied", [])


def test_one_tenants_call_never_runs_on_anothers_state(make_gate, desk):
    tenant, gate = Desk(), make_gate()
    first, second = hold(gate, state=tenant, thread="a"), hold(gate, state=tenant, thread="b")

    assert (gate.approve(first).status, gate.run_approved(), tenant.writes) == ("approved", [], [])
    assert gate.approve(first, state=tenant).status == "applied"
    assert make_gate(load_state={}.__getitem__).approve(second).status == "approved"
    assert statuses(make_gate(load_state={"b": tenant}.get).run_approved()) == ["applied"]
    assert (tenant.writes, desk.writes) == ([SENT, SENT], [])


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_run_approved_as_one_goes_in_order_and_stops_at_a_failure(elsewhere, gate, desk):
    outcome = gate.run([email("1"), email("2"), email("bounce"), email("4"), email("5")])

    if elsewhere:
        gate.approvals.approve_run(outcome.id)
        assert gate.wait_for(outcome.results[1].proposal_id, 0).status == "approved"
    results = gate.run_approved() if elsewhere else gate.approve_run(outcome.id)

    assert statuses(results) == ["applied", "applied", "failed", "skipped", "skipped"]
    assert desk.writes == [("send_email", "1"), ("send_email", "2")]


def test_a_run_is_not_approved_if_it_differs_from_what_was_shown(gate, desk):
    outcome = gate.run([email("1"), email("2")])

    with pytest.raises(ProposalError, match="changed since"):
        gate.approve_run(outcome.id, versions={outcome.results[0].proposal_id: 1})
    assert (len(gate.pending()), desk.writes) == (2, [])


def test_a_caller_can_wait_for_a_decision(gate, desk):
    id = hold(gate)
    assert gate.wait_for(id, 0.05).status == "held"

    timer = threading.Timer(0.1, gate.approvals.approve, [id])
    timer.start()

    assert (gate.wait_for(id, 60).status, desk.writes) == ("applied", [SENT])
    timer.join()


def test_a_slow_handler_is_not_a_dead_one(make_gate):
    leave = threading.Event()
    gate = make_gate(irreversible(lambda ctx, call: leave.wait(60)), lease=1)
    id = hold(gate, ToolCall("t"))

    with ThreadPoolExecutor() as pool:
        pool.submit(gate.approve, id)
        time.sleep(2.2)
        during = make_gate().proposal(id).status
        leave.set()

    assert (during, gate.proposal(id).status) == ("running", "applied")


@pytest.mark.parametrize(("resolved", "status"), [(False, "applied"), (True, "failed")])
def test_a_worker_that_was_only_cut_off_reports_its_end_unless_a_person_settled_it(resolved, status, make_gate):
    def cut_off(ctx, call):
        setup_of(gate).ledger.leases.release(id)
        assert gate.wait_for(id, 30).status == "in_doubt"
        if resolved:
            gate.resolve(id, "failed")

    gate = make_gate(irreversible(cut_off), lease=0.1)
    id = hold(gate, ToolCall("t"))

    assert (gate.approve(id).status, gate.proposal(id).status) == ("applied", status)
    assert list(gate.approvals.log())[-1].event == ("late_applied" if resolved else "applied")


def test_a_doubt_is_retried_only_when_asked_and_with_the_same_idempotency_key(make_gate):
    keys = []

    def send(ctx, call):
        keys.append(ctx.idempotency_key)
        return Report(status=Status.IN_DOUBT, error="timed out") if len(keys) == 1 else "sent"

    gate = make_gate(irreversible(send))
    id = hold(gate, ToolCall("t"), thread="t")
    gate.approve(id)

    assert (gate.run_approved(), gate.execute("t", thread="t").status, len(keys)) == ([], "in_doubt", 1)
    with pytest.raises(ProposalError, match="is in_doubt"):
        gate.approve(id)
    assert (gate.resolve(id, "retry").status, keys) == ("applied", [id, id])
    with pytest.raises(ProposalError, match="only a call that is in doubt"):
        gate.resolve(id, "retry")


@pytest.mark.anyio
async def test_a_cancelled_call_is_in_doubt_at_once(make_gate):
    started = asyncio.Event()

    async def hang(ctx, call):
        started.set()
        await asyncio.sleep(60)

    gate = make_gate(irreversible(hang))
    id = hold(gate, ToolCall("t"))
    task = asyncio.create_task(gate.aapprove(id))
    await started.wait()
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    assert gate.proposal(id).status == "in_doubt"
    assert (await gate.aresolve(id, "failed")).status == "failed"


def test_the_trail_says_who_asked_which_rule_decided_who_approved_and_what_ran(make_gate):
    gate = make_gate(policy=Policy(ask=["set_due"]))
    id = hold(gate, set_due("t-1", "2027-01-01"), by="planner", thread="t")
    gate.approve(id, by="lead", args={"due": "2027-02-02"})

    held, approved, started, applied = gate.approvals.log(proposal=id)

    assert (held.event, held.by, held.thread, held.detail["rule"]) == ("held", "planner", "t", "set_due")
    assert (approved.by, approved.detail["args"]["due"]) == ("lead", "2027-02-02")
    assert (started.status, applied.status) == ("running", "applied")
    assert list(gate.approvals.log(by="lead")) == [approved]
    assert list(gate.approvals.log(last=1)) == list(gate.approvals.log(status="applied")) == [applied]


def test_a_secret_reaches_the_handler_and_nothing_that_people_read(make_gate, desk):
    told = []
    gate = make_gate(on_hold=told.append)
    call = ToolCall("set_password", {"user": "ops", "password": 'hun"ter2'})
    outcomes = [
        gate.run([call]),
        gate.run([call, ToolCall("nope")]),
        gate.run([ToolCall(call.name, '{"password": "ter2')]),
    ]
    id = outcomes[0].results[0].proposal_id

    result = gate.approve(id, args={**gate.proposal(id).call.args, "user": "dev"})

    assert desk.writes == [("set_password", "dev", 'hun"ter2')]
    shown = [*outcomes, result, *told, gate.proposal(id), *gate.approvals.log()]
    assert "ter2" not in json.dumps([item.to_dict() for item in shown]) + repr(shown)


def test_a_secret_is_masked_where_an_output_uses_it_as_a_key(make_gate):
    check = Capability("check", "Check it.", tier=Tier.READ_ONLY, args=[Arg("token", "string", secret=True)])
    gate = make_gate(ToolSet().add(check, lambda ctx, call: {call.args["token"]: "valid"}))

    assert gate.execute("check", {"token": "hunter2-hunter2"}).to_dict()["output"] == {"••••••": "valid"}


def test_text_that_databases_dislike_survives(gate, desk):
    text = "nul \0, quote ', percent %s, emoji 🙂"

    gate.approve(hold(gate, email(text), thread=text), by=text)

    assert desk.writes == [("send_email", text)]


def test_pruning_keeps_what_is_unfinished(gate, desk):
    done = gate.run([set_due("t-1", "2027-01-01")], key="k")
    open_run = gate.run([set_due("t-2", "2027-01-01"), email()])

    assert gate.approvals.prune(datetime.now(UTC) - timedelta(days=1)) == 0
    assert gate.approvals.prune(datetime.now(UTC) + timedelta(seconds=1)) == 1

    assert {event.run_id for event in gate.approvals.log()} == {open_run.id, None}
    assert gate.undo(done.id).results == []
    assert (gate.undo(open_run.id).ok, desk.due["t-2"]) == (True, date(2026, 12, 1))


def test_pages_of_proposals_follow_on(gate):
    ids = [result.proposal_id for result in gate.run([email()] * 5)]

    assert [p.id for p in gate.approvals.proposals(["held"], after=ids[1], limit=2)] == ids[2:4]
    assert [p.id for p in gate.approvals.proposals(after=ids[2], newest_first=True)] == [ids[1], ids[0]]


def test_a_tool_that_is_gone_leaves_its_approval_waiting(make_gate, desk):
    id = hold(make_gate())

    assert make_gate(desk_tools().unregister("send_email")).approve(id).status == "approved"
    assert (make_gate().reject(id).status, make_gate().run_approved(), desk.writes) == ("rejected", [], [])


@pytest.mark.anyio
async def test_every_decision_has_an_async_twin(gate, desk):
    rejected, redirected, approved = (await gate.arun([email("a"), email("b"), email("c")])).held
    gate.approvals.approve(approved.proposal_id)

    results = [
        await gate.areject(rejected.proposal_id, "no"),
        await gate.aredirect(redirected.proposal_id, "phone instead"),
        *await gate.arun_approved(),
        *await gate.aapprove_run((await gate.arun([email("d")])).id),
        await gate.aproposal(approved.proposal_id),
    ]

    assert statuses(results) == ["rejected", "redirected", "applied", "applied", "applied"]
    assert desk.writes == [("send_email", "c"), ("send_email", "d")]


def test_a_result_stands_for_its_id_and_a_wrong_kind_of_id_is_named(gate, desk):
    outcome = gate.run([set_due("t-1", "2027-01-01"), email()])

    with pytest.raises(ProposalError, match="was not held"):
        gate.approve(outcome.results[0])
    with pytest.raises(ProposalError, match="the id of a run"):
        gate.approve(outcome.id)
    assert gate.approve(gate.proposal(outcome.held[0])).status == "applied"
    assert statuses(gate.undo(outcome)) == ["skipped", "applied"]
    assert desk.writes[1:] == [("send_email", "a@example.com"), ("set_due", "t-1", "2026-08-21")]


def test_dropped_wins_over_stale_even_behind_a_held_call(gate, desk):
    first, second = gate.run([ToolCall("set_password", {"user": "a", "password": "b"}), ToolCall("archive")]).held
    desk.status = "archived"

    assert (gate.approve(second).status, gate.proposal(first).status, desk.writes) == ("dropped", "held", [])
