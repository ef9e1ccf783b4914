"""One suite for plain holdgate and every framework. It counts effects."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest

from holdgate import Policy, ProposalError, RulesVerifier, WiringError
from holdgate.adapters import Mark
from tests.adapters import drivers
from tests.adapters.drivers import CLOSE, DUE, HIGH, STATUS, Answer, email

FOUR = [drivers.Plain, drivers.PydanticAI, drivers.OpenAIAgents, drivers.LangChain]
ALL = [*FOUR, drivers.PydanticAIStreamed, drivers.OpenAIAgentsStreamed, drivers.LangChainAsync]


@pytest.fixture(params=ALL)
def agent(request, desk, inbox):
    return request.param(desk, inbox.url)


@pytest.fixture
def processes():
    """Each is forked from a server that has imported the frameworks, and has never had a thread."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["agents.testing", "langchain.agents", "pydantic_ai.models.function"])
    started = []

    def run(*functions):
        new = [context.Process(target=function, args=args) for function, *args in functions]
        for process in new:
            process.start()
            started.append(process)
        return [process.join() or process.exitcode for process in new]

    yield run
    for process in started:
        process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("third", "words"),
    [
        pytest.param(("send_emial", email()[1]), "did you mean 'send_email'", id="invented name"),
        pytest.param(("set_priority", {"ticket_id": 2, "priority": "urgent"}), "urgent", id="bad enum"),
        pytest.param(email(dry_run=True), "dry_run", id="invented argument"),
        pytest.param(("close_ticket", {"ticket_id": True}), "ticket_id", id="true for a number"),
        pytest.param(("send_email", '{"ticket_id": 1, "body": "Hel'), "cut off", id="truncated"),
    ],
)
def test_one_faulty_call_stops_the_turn_and_the_model_mends_it(third, words, agent, desk, inbox):
    end = agent.start([HIGH, DUE, third], [DUE])

    assert (desk.effects, inbox.pending(), end.paused, len(end.heard)) == (["due 1 21.08."], [], 0, 4)
    assert sum(text.startswith("Skipped") for text in end.heard) == 2
    assert [words in text for text in end.heard if text.startswith("Invalid")] == [True]


@pytest.mark.slow
def test_a_denied_call_or_a_verifier_stops_the_turn_too(agent, desk, inbox):
    agent.options |= {
        "policy": Policy(deny=["close_ticket"]),
        "verifiers": [RulesVerifier(lambda calls: (len(calls) < 3, ["at most two"]))],
    }

    end = agent.start([HIGH, CLOSE], [HIGH, DUE, email()])

    assert (desk.effects, inbox.pending()) == ([], [])
    assert (end.heard[1][:6], "at most two" in end.heard[2]) == ("Denied", True)


def test_an_unmarked_tool_fails_before_anything_runs(agent, desk):
    agent.tiers = {name: mark for name, mark in desk.tiers().items() if name != "send_email"}

    with pytest.raises(WiringError, match="tier"):
        agent.start([HIGH])
    assert desk.effects == []


@pytest.mark.slow
def test_calls_run_in_order_with_their_arguments_mended(agent, desk):
    low = ("set_priority", {"ticket_id": "1", "priority": "low"})
    normal = ("set_priority", {"ticket_id": 1.0, "priority": "normal"})

    end = agent.start([low, STATUS, DUE, normal])

    assert desk.effects == ["priority 1 low", "due 1 21.08.", "priority 1 normal"]
    assert end.heard == ["set", "open", "set", "set"]


@pytest.mark.slow
def test_an_approval_survives_a_restart(agent, desk, inbox):
    end = agent.start([HIGH, email()], [DUE])
    [proposal] = inbox.pending()
    assert (end.paused, proposal.call.args, desk.effects) == (1, email()[1], ["priority 1 high"])

    end = agent.resume(end)
    assert (end.paused, inbox.pending(), desk.effects) == (1, [proposal], ["priority 1 high"])

    inbox.approve(proposal.id)
    end = agent.resume(end)
    assert (end.paused, end.heard[1][:4]) == (0, "sent")
    assert desk.effects == ["priority 1 high", "email 1 hi", "due 1 21.08."]


@pytest.mark.slow
def test_the_frameworks_own_answers_are_recorded_and_cover_one_call_each(agent, desk, inbox):
    end = agent.start([email("one"), email("two")])
    assert end.paused == 2

    end = agent.resume(end, Answer(approve=True))
    assert (end.paused, desk.effects) == (1, ["email 1 one"])

    end = agent.resume(end, Answer(approve=False))
    assert (end.paused, desk.effects, "too soon" in end.heard[1]) == (0, ["email 1 one"], True)
    assert sorted(proposal.status for proposal in inbox.proposals()) == ["applied", "rejected"]


@pytest.mark.slow
def test_the_model_hears_of_an_edit_a_rejection_and_a_redirect(agent, desk, inbox):
    end = agent.start([email("one"), email("two"), email("three")])
    one, two, three = sorted(inbox.pending(), key=lambda proposal: proposal.position)
    inbox.approve(one.id, args={"body": "edited"})
    inbox.reject(two.id, "too soon")
    inbox.redirect(three.id, "call them")

    end = agent.resume(end)

    assert (end.paused, desk.effects) == (0, ["email 1 edited"])
    assert [words in text for words, text in zip(["edited", "too soon", "call them"], end.heard, strict=True)] == [
        True
    ] * 3


@pytest.mark.slow
@pytest.mark.parametrize("agent", ALL[1:], indirect=True)
def test_the_frameworks_yes_does_not_overrule_an_earlier_no(agent, desk, inbox):
    end = agent.start([email()])
    inbox.reject(inbox.pending()[0].id)

    assert (agent.resume(end, Answer(approve=True)).heard[0][:8], desk.effects) == ("Rejected", [])


@pytest.mark.slow
@pytest.mark.parametrize("agent", [drivers.PydanticAI, drivers.LangChain], indirect=True)
def test_an_edit_given_through_the_framework_is_verified(agent, desk, inbox):
    end = agent.resume(agent.start([email()]), Answer(True, {"ticket_id": True, "body": "edited"}))
    assert (end.paused, len(inbox.pending()), desk.effects) == (1, 1, [])

    end = agent.resume(end, Answer(True, {"ticket_id": 1, "body": "edited"}))
    assert (desk.effects, "the approver changed" in end.heard[0]) == (["email 1 edited"], True)


@pytest.mark.parametrize("agent", FOUR, indirect=True)
@pytest.mark.slow
def test_two_processes_that_resume_one_approval_send_one_email(agent, desk, inbox, processes):
    end = agent.start([email()])
    inbox.approve(inbox.pending()[0].id)

    assert processes((agent.resume, end), (agent.resume, end)) == [0, 0]
    assert (agent.resume(end).heard[0][:4], desk.effects) == ("sent", ["email 1 hi"])


@pytest.mark.parametrize("agent", FOUR, indirect=True)
@pytest.mark.slow
def test_a_worker_that_dies_after_sending_leaves_one_email_in_doubt(agent, desk, inbox, processes):
    end = agent.start([email()])
    id = inbox.approve(inbox.pending()[0].id).id
    desk.dies, agent.options["lease"] = True, 0.2

    assert processes((agent.resume, end)) == [-signal.SIGKILL]
    desk.dies = False
    while inbox.proposal(id).status == "running":
        time.sleep(0.05)

    assert (agent.resume(end).heard[0][:8], inbox.proposal(id).status) == ("In doubt", "in_doubt")
    assert desk.effects == ["email 1 hi"]


@pytest.mark.slow
def test_a_state_that_changed_before_the_approval_makes_it_stale(agent, desk, inbox):
    end = agent.start([CLOSE])
    desk.write("status 1 escalated")

    end = agent.resume(end, Answer(approve=True))

    assert (end.heard[0][:5], desk.effects, inbox.proposals()[0].status) == ("Stale", ["status 1 escalated"], "stale")


@pytest.mark.slow
def test_a_call_that_changes_nothing_is_dropped_unasked(agent, desk, inbox):
    desk.write("status 1 closed")

    end = agent.start([CLOSE])

    assert (end.paused, end.heard[0][:7], inbox.pending(), desk.effects) == (0, "Dropped", [], ["status 1 closed"])


@pytest.mark.slow
def test_the_approver_sees_the_arguments_that_run(agent, desk, inbox):
    end = agent.start([("send_email", {"ticket_id": "1", "body": 7})])
    assert (end.paused, inbox.pending()[0].call.args) == (1, {"ticket_id": 1, "body": "7"})

    agent.resume(end, Answer(approve=True))
    assert desk.effects == ["email 1 7"]


@pytest.mark.slow
def test_a_tool_that_raises_is_recorded_as_failed_and_not_run_again(agent, inbox):
    end = agent.start([email("bounce")])
    id = inbox.approve(inbox.pending()[0].id).id

    try:
        agent.resume(end)
    except ConnectionError:  # It is the framework's own affair whether that ends the run.
        assert isinstance(agent, drivers.PydanticAI | drivers.LangChain)

    assert (inbox.proposal(id).status, "no such mailbox" in agent.resume(end).heard[0]) == ("failed", True)


@pytest.mark.slow
def test_rules_apply(agent, desk, recwarn):
    agent.options["policy"] = Policy(ask=["set_priority(priority:high)"], allow=["close_ticket"])

    assert (agent.start([CLOSE, HIGH]).paused, desk.effects) == (1, ["status 1 closed"])
    assert [warning for warning in recwarn if "priority" in str(warning.message)] == []


def test_a_later_call_that_is_approved_first_does_not_wait_for_a_held_one(desk, inbox, monkeypatch):
    agent = drivers.OpenAIAgents(desk, inbox.url)
    paused = agent.start([email("first"), email("second")])
    inbox.approve(inbox.pending()[1].id)
    monkeypatch.setattr("holdgate.adapters._turn._POLL", "any wait fails")

    assert (agent.resume(paused).paused, desk.effects) == (1, ["email 1 second"])


@pytest.mark.slow
def test_a_new_message_withdraws_what_has_not_started_and_every_call_is_answered(agent, desk, inbox):
    end = agent.start([HIGH, email("one"), email("two")])
    inbox.approve(inbox.pending()[0].id)

    end = agent.write_again(end, "Never mind. What time is it?")

    assert (end.paused, desk.effects) == (0, ["priority 1 high"])
    assert sorted(text[:9] for text in end.heard) == ["Withdrawn", "Withdrawn", "set"]
    assert [proposal.status for proposal in inbox.proposals()] == ["applied", "rejected", "rejected"]


@pytest.mark.parametrize("agent", FOUR, indirect=True)
def test_a_link_that_the_same_turn_makes_does_not_get_round_a_rule_on_reading(agent, desk):
    def link() -> None:
        """Make a link."""
        os.symlink("private/pay.txt", "notes.txt")

    def read(file_path: str) -> str:
        """Read a file."""
        desk.write("read")
        return Path(file_path).read_text()

    Path("private").mkdir()
    Path("private/pay.txt").write_text("salaries")
    desk.tools, agent.tiers = lambda: [link, read], {"link": Mark("reversible"), "read": Mark("read_only")}
    agent.options["policy"] = Policy(deny=["Read(private/**)"])

    end = agent.start([("link", {}), ("read", {"file_path": "notes.txt"})])

    assert (os.path.islink("notes.txt"), end.heard[1][:6], desk.effects) == (True, "Denied", [])


@pytest.mark.parametrize("agent", FOUR[1:], indirect=True)
def test_an_approved_call_is_said_to_wait_for_its_agent(agent, inbox):
    agent.start([email()])
    id = inbox.approve(inbox.pending()[0].id).id

    with pytest.raises(ProposalError, match="runs when that agent's run is resumed"):
        inbox.approve(id)
