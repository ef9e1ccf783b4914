from pathlib import Path

import pytest

from tests.hooks.support import Agent, events, records
from tests.policy.support import write


def test_the_ledger_gets_no_secret_that_a_command_printed():
    Path(".env").write_text("KEY=fake-secret-1\n")
    Path("show.sh").write_text("cat .env")

    assert Agent("claude").run("sh show.sh").done.stdout == "KEY=fake-secret-1\n"

    stored = repr([records(), events(), [path.read_bytes() for path in Path.home().parent.rglob("ledger.db*")]])
    assert "KEY=[secret]" in stored
    assert "fake-secret" not in stored


@pytest.mark.parametrize("options", [[], ["--rehearse"]])
@pytest.mark.parametrize("rules", [[], ["Read(.env)"]])
def test_no_command_that_runs_unasked_prints_a_key(options, rules, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "fake-secret-2")
    write(".env", "KEY=fake-secret-1\n")
    write(".claude/settings.json", {"permissions": {"deny": rules}})
    agent = Agent("claude", *options)

    for text in ("grep -rn KEY .", "env", "printenv OPENAI_API_KEY", "echo $OPENAI_API_KEY"):
        reply = agent.run(text)
        assert (reply.word, reply.done) == ("ask", None)
    assert agent.run("grep -rn TODO .").word == "allow"


def test_claude_codes_grep_tool_asks_only_if_it_prints_lines():
    write(".env", "KEY=fake-secret-1\n")
    agent = Agent("claude")

    calls = [agent.call("Grep", {"pattern": "KEY", **more}) for more in ({}, {"output_mode": "content"})]
    assert [agent.send("PreToolUse", **call).word for call in calls] == ["allow", "ask"]


@pytest.mark.parametrize(("shell", "word"), [("zsh", "deny"), ("bash", "allow")])
def test_a_command_is_judged_for_the_shell_that_will_run_it(shell, word, monkeypatch):
    monkeypatch.setenv("SHELL", f"/bin/{shell}")
    write("config/env/prod.yml")
    write("holdgate.toml", '[permissions]\ndeny = ["Read(config/env/prod.yml)"]')

    assert Agent("claude").judge("cat **/*.yml").word == word
    assert Agent("gemini").judge("cat **/*.yml").word == "allow"
