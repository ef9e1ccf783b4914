"""What `holdgate log` shows in a coding agent's project."""

import json
import os
import re
from contextlib import chdir

import pytest

from holdgate import Gate, Tier, ToolSet
from holdgate.config._project import project_of
from holdgate.ledger._records import Door
from holdgate.runtime._gate import gate_of, setup_of
from tests.hooks.support import Agent, command, records

pytestmark = pytest.mark.usefixtures("project")


def log(*flags):
    """Its lines, without ids and times."""
    return re.sub(r"\b[0-9a-f]{8}(, )?\b|[0-9a-f]{16}|, \d{4}-.*", "", command("log", *flags)).splitlines()


def work_elsewhere(folder):
    with chdir(folder):
        other = Agent("claude", session="other")
        other.prompt("In another project.")
        other.judge("touch elsewhere")


@pytest.mark.slow
def test_each_call_has_one_line_under_its_prompt_that_says_what_became_of_it():
    agent = Agent("claude", consents=True)
    agent.prompt("Tidy\nup.")
    agent.write(f"{'deep/' * 15}a.txt", "a\n")
    agent.run("touch denied")
    agent.run("touch asked && false", description="Touch a file")
    agent.send("PreToolUse", **agent.call("Edit", {"file_path": os.path.abspath("notes.txt"), "new_string": "b"}))
    assert 'unfinished Edit file_path="notes.txt"  ()' in log()
    agent.prompt("Again.")
    agent.write("b", "b\n")
    command("undo", "--last")

    assert [line.partition(" (/")[0] for line in log()[:-1]] == [
        "run ",
        "> Tidy up.",
        f'applied    Write file_path="{"deep/" * 15}a.txt"  (1 added)',
        'denied     Bash command="touch denied"  ()',
        "           the deny rule Bash(touch denied*)",
        'failed     Bash command="touch asked && false"  (1 added)',
        "           Exit code 1",
        'unknown    Edit file_path="notes.txt"  ()',
        "           the agent did not report its end, so it was declined or interrupted",
        "",
        "run ",
        "> Again.",
        'undone     Write file_path="b"  (1 added)',
        "",
    ]
    assert records()[3].status == "denied"


def test_other_projects_show_only_in_the_audit_trail(tmp_path_factory):
    work_elsewhere(tmp_path_factory.mktemp("other"))
    assert "In another project." in command("log")  # No agent works here yet.
    command("hook", "--install")
    assert log()[0] == "No agent has done anything in this project yet."

    Agent("claude").prompt("Here.")
    with chdir("src"):
        assert log()[:-1] == ["run ", "> Here.", ""]
    for flags in (["--all"], ["--thread", "other"], ["--format", "json"], ["--format", "jsonl"]):
        assert "In another project." in command("log", *flags)
    assert json.loads(command("log", "--last", "1", "--format", "json"))["events"][0]["event"] == "prompted"


def test_last_counts_turns_and_times_narrow_them():
    agent = Agent("codex")
    for text in ("One.", "Two.", "Three."):
        agent.prompt(text)
        agent.judge("touch denied")

    assert [line for line in log("--last", "2") if line[:1] in (">", "T")] == [
        "> Two.",
        "> Three.",
        "These are the last 2; raise --last to see more.",
    ]
    assert log("--since", "1h") == log()
    assert log("--until", "1h")[0] == "No agent has done anything in this project in that time."


def test_the_calls_that_another_gate_made_in_the_project_stand_between_the_turns(tmp_path_factory):
    tools = ToolSet()

    @tools.tool(tier=Tier.IRREVERSIBLE)
    def send(to: str) -> None:
        """Send an email."""

    Agent("claude").prompt("Write to Ann.")
    with Gate(tools, name="mail") as gate:
        gate.execute("send", {"to": "ann"})
    with chdir(tmp_path_factory.mktemp("other")), Gate(tools, name="mail") as gate:
        gate.execute("send", {"to": "bob"})

    assert log()[3:-2] == [
        "run  of mail",
        'held       send to="ann"  ()',
        "           irreversible calls wait for a person",
    ]


def test_an_undo_names_what_a_gateway_changed_for_the_project_since_the_turn_began(tmp_path_factory):
    tools = ToolSet()
    for name in ("earlier", "send", "elsewhere", "waiting"):
        tools.tool(name=name, description="Change something.", tier=Tier.IRREVERSIBLE)(lambda: None)

    def through_a_gateway(name, approved=True):
        setup = setup_of(Gate(tools, name="mail"))._replace(door=Door.GATEWAY, project=project_of())
        with gate_of(setup) as gate:
            held = gate.execute(name, {})
            if approved:
                assert gate.approve(held.proposal_id).status == "applied"

    through_a_gateway("earlier")
    agent = Agent("claude")
    agent.prompt()
    through_a_gateway("send")
    through_a_gateway("waiting", approved=False)
    with chdir(tmp_path_factory.mktemp("other")):
        through_a_gateway("elsewhere")
    agent.write("first", "a\n")
    agent.prompt()
    agent.write("second", "b\n")

    assert "gateway" not in command("undo", "--last")
    assert "Calls through a gateway are not taken back (send);" in command("undo", "--last")
    assert (os.path.exists("first"), os.path.exists("second")) == (False, False)


def test_an_undo_does_not_say_that_a_call_which_changed_no_files_had_no_effect():
    agent = Agent("claude")
    agent.prompt()
    agent.write("a", "a\n")
    send = agent.call("mcp__mail__send", {"to": "ann"})
    agent.send("PreToolUse", **send)
    agent.send("PostToolUse", **send, tool_response={})

    said = command("undo", "--last").splitlines()
    assert said[2] == 'skipped    mcp__mail__send to="ann"  (no file to take back; any other effect stays)'
