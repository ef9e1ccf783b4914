"""A coding agent's history is a timeline."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.hooks.support import files
from tests.serve.browser.support import EVERYWHERE, button, expect, follow, overflowing, search
from tests.serve.inbox_support import saved_during_a_script

pytestmark = EVERYWHERE


def test_turns_are_found_by_their_prompts_undone_in_whole_or_in_part_and_redone(shop, agent, visit):
    agent.prompt("Écris le plan for ticket 42.")
    agent.write("plan.md", "a plan\n")
    agent.run("echo second >> notes.txt; echo x > scratch")
    agent.run("rm scratch")
    agent.prompt("What does the plan say?")
    agent.run("cat plan.md")
    agent.prompt("Now the summary.")
    agent.write("summary.md", "short\n")
    page = visit("history")
    prompts = page.locator(".prompt")
    expect(prompts).to_have_text(["Now the summary.", "What does the plan say?", "Écris le plan for ticket 42."])
    assert overflowing(page) == []
    search(page, "what SAY")
    expect(prompts).to_have_text(["What does the plan say?"])
    search(page, 'écris "ticket 42"')
    expect(prompts).to_have_count(1)
    follow(page, "Écris")
    expect(page.locator("#undone .diff .added")).to_have_text(["+second", "+a plan"])
    assert overflowing(page) == []

    follow(page, "Undo only plan.md")
    button(page, "Undo only this").click()
    expect(page.locator("#undone .diff .added")).to_have_text(["+second"])
    assert files() == {"notes.txt": "first\nsecond\n", "summary.md": "short\n"}

    follow(page, "Undo from here")
    expect(page.locator(".files code")).to_have_text(["notes.txt", "summary.md"])
    agent.write("late.md", "not listed\n")
    button(page, "Undo from here").click()
    expect(page.get_by_role("alert").first).to_contain_text("Nothing was undone")
    expect(page.locator(".files code")).to_have_text(["notes.txt", "late.md", "summary.md"])
    assert (len(files()), overflowing(page)) == (3, [])
    button(page, "Undo from here").click()
    expect(page.locator("#undone")).to_contain_text("Nothing of this turn is left")
    assert files() == {"notes.txt": "first\n"}

    button(page, "Redo").click()
    button(page, "Redo these changes").click()
    expect(page.locator("#undone")).to_contain_text("redone by alice")
    assert files() == {"notes.txt": "first\nsecond\n", "summary.md": "short\n", "late.md": "not listed\n"}


@pytest.mark.parametrize("scripts", [True, False], ids=["scripts", "plain"])
def test_a_reviewer_keeps_their_own_save_out_of_an_undo(shop, agent, visit, slow_commands, scripts):
    saved_during_a_script(agent, f"touch {'long' * 30}", "echo mine > notes.txt")
    page = visit(f"runs/{shop.last_run}", java_script_enabled=scripts)
    if scripts:
        button(page, "Undo").click()
        assert overflowing(page) == []

    question = page.get_by_role("group", name="Which of these are your own, and should stay?")
    question.get_by_role("checkbox", name="notes.txt changed").check()
    button(page, "Undo this turn").click()

    expect(page.locator("#undone")).to_contain_text("Not taken back: notes.txt (you chose to leave it)")
    assert files() == {"notes.txt": "mine\n"}


def test_history_is_filtered_by_undone_and_by_withdrawn(shop, visit):
    undone, _ = shop.restock(lamp=9), shop.restock(desk=9)
    withdrawn, rejected = shop.email("one"), shop.email("two")
    for run in (undone, withdrawn.run_id):
        shop.gate.undo(run)
    shop.gate.reject(rejected.id)
    page = visit("history")
    badges = page.locator(".receipt .badge")
    expect(badges).to_have_text(["Rejected", "Withdrawn", "Applied", "Undone"])

    for status in ("undone", "withdrawn"):
        search(page, status=status)
        expect(badges).to_have_text([status.title()])
        expect(page.locator("#count")).to_have_text("1 matching call")
    assert overflowing(page) == []


def test_a_declined_command_is_not_running_and_output_is_text(shop, agent, visit):
    call = agent.shell_call("touch made")
    agent.send("PreToolUse", **call)
    agent.report(call, {"stdout": "one\ntwo", "stderr": "careful", "interrupted": False})
    agent.judge("touch unanswered")
    declined, transcript = agent.shell_call("touch refused"), Path("../transcript.jsonl").resolve()
    agent.send("PreToolUse", **declined, transcript_path=str(transcript))
    transcript.write_text(json.dumps({"type": "declined-call", "toolUseID": declined["tool_use_id"]}) + "\n")

    page = visit("history")
    expect(page.locator(".receipt .badge")).to_have_text(["Applied", "Not reported", "Declined"])
    listed = page.locator("main").inner_text()
    follow(page, "Details")

    assert page.locator(".said").inner_text() == "one\ntwo\ncareful"
    said = listed + page.locator("main").inner_text()
    assert ("running now" in said, "stdout" in said, overflowing(page)) == (False, False, [])


def test_what_an_undo_leaves_is_named_before_and_after(shop, agent, visit):
    Path(".gitignore").write_text("*.log\n")
    Path("node_modules").mkdir()
    Path("node_modules/patched.js").write_text("the only copy\n")
    Path("clean.sh").write_text("echo second >> notes.txt; rm -r node_modules\n")
    agent.send("PreToolUse", **(call := agent.shell_call("sh clean.sh")))
    subprocess.run(["sh", "clean.sh"], check=True)
    agent.send("PostToolUse", **call, tool_response="")
    agent.run("echo one | tee build.log plan.md")
    Path("build.log").write_text("two\n")
    page = visit(f"runs/{shop.last_run}")

    def expect_them_named(part):
        for name in ("build.log", "node_modules"):
            expect(page.locator(part)).to_contain_text(f"Not taken back: {name}")
        assert overflowing(page) == []

    button(page, "Undo").click()
    expect_them_named(".panel.open")
    button(page, "Undo this turn").click()
    expect(page.locator("#undone .receipt .badge")).to_have_text(["Partly undone"] * 2)
    expect_them_named("#undone")
    follow(page, "History")
    expect(page.locator(".receipt .badge")).to_have_text(["Partly undone"] * 2)
    expect_them_named("main")
    assert (files()["notes.txt"], Path("node_modules").exists()) == ("first\n", False)
