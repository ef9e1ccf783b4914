"""What a release wrote, every later release opens whole."""

import os
from pathlib import Path

import pytest

from holdgate import Approvals, Gate, Registry, Tool, ToolCall
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._search import Audience, Search, Searcher
from holdgate.ledger.database._database import FORMAT
from tests.desk import statuses
from tests.ledger.fixtures import FORMATS, call_gateway, hook, run_holdgate, unpack
from tests.ledger.stored import Shop, bank, stored_tools
from tests.support import BIN

RELEASED = sorted(dump.stem for dump in FORMATS.glob("*.sql"))
FIRST = [ToolCall("set_price", {"cents": 250}), ToolCall("set_price", {"cents": 250}), ToolCall("send", {"to": "held"})]


@pytest.fixture
def shop():
    return Shop(cents=250)


@pytest.fixture(params=RELEASED)
def gate(request, shop, ledger, tmp_path):
    unpack(request.param, tmp_path, ledger)
    with Gate(stored_tools(), state=shop, ledger=ledger, name="shop") as gate:
        yield gate


@pytest.fixture(params=RELEASED[1:])
def ids(request, ledger, tmp_path, monkeypatch):
    """Enters the project and the home of a release that used every door, and gives its calls' and runs' ids."""
    ids = unpack(request.param, tmp_path, ledger)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOLDGATE_LEDGER", ledger)
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    return ids


def succeeds(*argv):
    done = run_holdgate(*argv)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def texts():
    return {path.stem: path.read_text().strip() for path in Path().glob("*.txt")}


def test_every_format_has_its_dump():
    assert list(map(int, RELEASED)) == list(range(1, int(FORMAT) + 1))


def test_every_record_and_event_is_there(gate):
    records = [(record.status, *record.call.args.values()) for record in gate.approvals.proposals(gate="shop")]
    events = [event for event in gate.approvals.log() if event.gate == "shop"]

    assert records == [
        ("applied", 250),
        ("dropped", 250),
        ("held", "held"),
        ("denied", "press"),
        ("applied", "edited"),
        ("approved", "approved"),
        ("rejected", "rejected"),
        ("redirected", "redirected"),
        ("held", "••••••"),
        ("in_doubt", "crash"),
    ]
    assert len(events) == 21
    assert {event.by for event in events} == {"agent", "support", None}


def test_waiting_calls_run_once_with_their_stored_arguments(gate, shop):
    results = gate.run_approved() + [gate.approve(proposal.id) for proposal in gate.pending()] + gate.run_approved()

    assert statuses(results) == ["applied"] * 3
    assert shop.sent == ["approved", "held", "hunter2-é"]


def test_a_waiting_call_outlasts_an_upgrade_that_changes_its_description(gate, shop, ledger):
    held = next(each for each in gate.pending() if each.call.args == {"to": "held"})
    send = gate.tools.get("send")
    reworded = Registry([Tool(send.capability.replace(description="Send it."), send.handler)])

    with Gate(reworded, state=shop, ledger=ledger, name="shop") as new:
        assert new.run([held.call], thread=held.thread).results[0].proposal_id == held.id
        assert (new.approve(held).status, shop.sent) == ("applied", ["held"])


def test_keys_grants_and_undo_records_still_count(gate, shop):
    repeat = gate.run(FIRST, thread="chat", key="first")

    assert statuses(repeat) == ["applied", "dropped", "held"]
    assert gate.run(FIRST[2:], thread="chat").held[0].proposal_id == repeat.held[0].proposal_id
    assert gate.execute("publish", thread="chat").status == "applied"
    assert statuses(gate.undo(repeat.id)) == ["rejected", "applied"]
    assert (shop.cents, shop.sent) == (300, [])


def test_a_search_finds_old_calls_but_not_their_secrets(gate, ledger):
    searcher = Searcher(Ledger(ledger, 60).database, Audience("ann", (), ["shop"]))

    assert [searcher.count(Search(text=text)).total() for text in ("press", "hunter2")] == [1, 0]


def test_old_calls_name_their_door_their_project_and_their_changes(ids, ledger):
    records = [record for record in Ledger(ledger, 60).find() if record.gate not in ("shop", "notes")]

    assert [(record.door, record.tool, record.status, bool(record.changes_id)) for record in records] == [
        ("gate", "credit", "applied", False),
        ("gate", "wire", "held", False),
        ("gate", "Edit", "applied", True),
        ("gate", "Write", "applied", True),
        ("hook", "Bash", "applied", True),
        ("hook", "Bash", "applied", True),
        ("hook", "Write", "applied", True),
        ("hook", "Bash", "held", False),
        ("rehearse", "Rehearse", "applied", True),
        ("rehearse", "Rehearse", "held", True),
        ("gateway", "post", "held", False),
    ]
    assert {record.project for record in records} == {os.getcwd()}


def test_charges_prompts_keys_and_votes_still_count(ids):
    def credit(cents, to="acct-7731", **options):
        call = ToolCall("credit", {"to": to, "cents": cents})
        return gate.run([call], thread="chat", principal="carl", **options).results[0].status

    with bank(paid := []) as gate:
        assert [credit(4000, key="once"), credit(1001), credit(1, to="acct-9954")] == ["applied", "denied", "held"]
        assert paid == []
        assert credit(1000) == "applied"
        assert gate.approve(ids["voted"]["call"], by="kim", roles=["supervisor"]).status == "applied"

    assert paid == [1000, 900]


@pytest.mark.slow
def test_old_changes_to_files_are_shown_and_undone(ids):
    assert "Please renew the files." in succeeds("log")
    assert "+new" in succeeds("diff", ids["turn"]["run"])

    succeeds("undo", "--last")
    assert texts() == {**dict.fromkeys(["by_command", "by_hook", "by_edit", "by_write"], "new"), "by_rehearsal": "old"}
    succeeds("undo", ids["turn"]["run"])
    succeeds("undo", ids["edits"]["run"])

    assert texts() == dict.fromkeys(["by_command", "by_hook", "by_edit", "by_rehearsal", "removed"], "old")


@pytest.mark.slow
@pytest.mark.parametrize("ids", RELEASED[2:], indirect=True)
def test_an_old_undo_is_redone(ids):
    assert not Path("undone.md").exists()

    succeeds("redo", ids["undone"]["run"])

    assert Path("undone.md").read_text() == "new\n"


@pytest.mark.slow
def test_a_held_rehearsal_is_kept_when_approved_and_can_be_undone(ids):
    notes = Path.home() / "notes.txt"
    assert not notes.exists()

    succeeds("approve", ids["held_rehearsal"]["call"])
    assert notes.read_text() == "new\n"

    succeeds("undo", ids["held_rehearsal"]["run"])
    assert not notes.exists()


@pytest.mark.slow
def test_a_call_that_the_hook_held_passes_once_when_approved(ids):
    call = {"tool_name": "Bash", "tool_input": {"command": "touch asked"}}

    succeeds("approve", ids["held_by_hook"]["call"])

    assert hook("PreToolUse", **call, tool_use_id="again") == "allow"
    hook("PostToolUse", **call, tool_use_id="again", tool_response="")
    assert hook("PreToolUse", **call, tool_use_id="once more") == "deny"
    with Approvals() as approvals:
        assert approvals.proposal(ids["held_by_hook"]["call"]).status == "applied"


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_gateways_ticket_is_redeemed_when_approved(ids):
    succeeds("approve", ids["ticket"]["call"])

    result = await call_gateway("holdgate_status", {"ticket": ids["ticket"]["call"]})

    assert (result.content[-1].text, texts()["posted"]) == ("posted", "hello")
