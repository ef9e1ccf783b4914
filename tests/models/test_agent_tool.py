import pytest

from holdgate import Policy, ToolCall, WiringError
from holdgate.builtin import builtin_registry
from holdgate.models import AgentLoop, SubAgent, agent_tool
from holdgate.testing import ScriptedModel
from tests.desk import Desk, desk_tools, email, statuses

NOTE = ToolCall("note", {"text": "hi"})
SENT = ("send_email", "a@example.com")


def start(kind="general-purpose", prompt="Do it."):
    return ToolCall("Agent", {"prompt": prompt, "subagent_type": kind})


def with_agent(model, *kinds, **options):
    return desk_tools().register(agent_tool(model, *kinds, **options))


def last_heard(model):
    return model.prompts[-1][-1]["content"]


def test_a_sub_agent_works_behind_its_parents_gate_and_reports(make_gate, desk):
    gate = make_gate(with_agent(ScriptedModel([NOTE], "Noted.")))

    [result] = gate.run([start()], thread="t")

    assert (result.status, result.output, result.audit["tier"]) == ("applied", "Noted.", "read_only")
    assert desk.writes == [("note", "hi")]
    assert [record.thread for record in gate.approvals.proposals()] == [result.audit["thread"]]
    assert result.audit["thread"].startswith("t/")


@pytest.mark.parametrize(
    ("policy", "kind", "call", "words"),
    [
        (Policy(deny=["note"]), SubAgent("All."), NOTE, "Denied"),
        (Policy(mode="plan"), SubAgent("All."), NOTE, "Denied"),
        (Policy(), SubAgent("Reads.", tools=["get_due"]), NOTE, "unknown tool 'note'"),
        (Policy(), SubAgent("All."), start("kind"), "unknown tool 'Agent'"),
        (Policy(), SubAgent("Delegates.", tools=["Agent", "note"]), start("kind"), "unknown tool 'Agent'"),
    ],
)
def test_it_may_do_no_more_than_its_parent_and_cannot_start_another(policy, kind, call, words, make_gate, desk):
    model = ScriptedModel([call], "I could not.")

    [result] = make_gate(with_agent(model, {"kind": kind}), policy=policy).run([start("kind")])

    assert (result.output, desk.writes) == ("I could not.", [])
    assert words in last_heard(model)


def test_a_rule_that_names_an_alias_binds_it_too(make_gate, desk):
    model = ScriptedModel([NOTE], "I could not.")

    make_gate(with_agent(model).alias("jot", "note"), policy=Policy(deny=["jot"])).run([start()])

    assert (desk.writes, last_heard(model)[:6]) == ([], "Denied")


def test_a_rule_can_deny_one_kind(make_gate):
    tools = with_agent(ScriptedModel("Done."), {"reader": SubAgent("Reads."), "writer": SubAgent("Writes.")})
    gate = make_gate(tools, policy=Policy(deny=["Agent(writer)"]))

    assert [gate.run([start(kind)]).results[0].status for kind in ("writer", "reader")] == ["denied", "applied"]


@pytest.mark.parametrize("thread", ["t", None])
def test_when_its_call_is_held_so_is_the_agent_call_and_the_same_call_goes_on(thread, make_gate, desk):
    gate = make_gate(with_agent(ScriptedModel([NOTE, email()], "Sent.")))

    [held], [again] = gate.run([start()], thread=thread), gate.run([start()], thread=thread)
    [proposal] = gate.pending()
    assert (held.status, held.proposal_id, again.proposal_id) == ("held", proposal.id, proposal.id)
    assert proposal.call.name == "send_email"
    gate.approve(proposal.id)

    assert gate.run([start()], thread=thread).results[0].output == "Sent."
    assert desk.writes == [("note", "hi"), SENT]


@pytest.mark.anyio
async def test_the_parents_loop_waits_for_each_of_its_proposals_and_then_hears_the_report(make_gate, desk):
    child, parent = ScriptedModel([email()], [email("b")], "Sent one."), ScriptedModel([start(), NOTE], "Done.")
    loop, later = (AgentLoop(make_gate(with_agent(child)), parent) for _ in range(2))

    loop.gate.approvals.approve((await loop.arun("Go.", thread="t")).held[0].id)
    loop.gate.reject((await later.aresume("t")).held[0].id)
    end = await loop.aresume("t")

    assert (end.stop, end.messages[2]["content"], desk.writes) == ("done", "Sent one.", [("note", "hi"), SENT])


def test_an_agent_call_that_needed_approval_itself_still_leads_to_the_report(make_gate, desk):
    gate = make_gate(with_agent(ScriptedModel([email()], "Sent.")), policy=Policy(ask=["Agent"]))
    loop = AgentLoop(gate, ScriptedModel([start()], [start()], "Done."))

    end = loop.run("Go.", thread="t")
    while end.stop == "held":
        for proposal in gate.pending():
            gate.approve(proposal.id)
        end = loop.resume("t")

    assert (end.stop, desk.writes, end.messages[-2]["content"][:5]) == ("done", [SENT], "Sent.")


def test_it_works_on_its_parents_state(make_gate, desk):
    desks = {"t": Desk()}
    gate = make_gate(with_agent(ScriptedModel([NOTE, email()], [NOTE], "Done.")), load_state=desks.__getitem__)

    gate.approve(gate.run([start()], thread="t").results[0].proposal_id)
    gate.run([start()], thread="u", state=(given := Desk()))

    assert (desks["t"].writes, given.writes, desk.writes) == ([("note", "hi"), SENT], [("note", "hi")], [])


def test_it_has_its_parents_folder_and_no_other(make_gate, tmp_path):
    (home := tmp_path / "project").mkdir()
    write = [ToolCall("Write", {"file_path": path, "content": "x"}) for path in ("inside.txt", "../outside.txt")]
    gate = make_gate(builtin_registry(["Write"]).register(agent_tool(ScriptedModel(write))))

    assert statuses(gate.run([start()], cwd=home, thread="t")) == ["held"]
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.txt")] == ["project/inside.txt"]


def test_a_finished_task_can_be_given_again_and_an_unfinished_one_fails(make_gate):
    gate = make_gate(with_agent(ScriptedModel("One.", "Two.", [NOTE]), max_rounds=1))

    one, two, three = (gate.run([start()], thread="t").results[0] for _ in range(3))

    assert (one.output, two.output, three.status) == ("One.", "Two.", "failed")
    assert "ran out of rounds" in three.error


def test_mistakes_in_wiring_name_their_cure(make_gate):
    with pytest.raises(WiringError, match="is not a model"):
        agent_tool("gpt")
    with pytest.raises(WiringError, match=r"tools=\[names\]"):
        agent_tool(ScriptedModel(), {"kind": SubAgent("Reads.", tools="get_due")})
    [result] = make_gate(with_agent(ScriptedModel(), {"kind": SubAgent("Reads.", tools=["get_du"])})).run(
        [start("kind")]
    )
    assert "did you mean 'get_due'" in result.error
