import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from tests.hooks.support import AGENTS, Agent, Reply, command, recorded, records, send
from tests.policy.support import write

RULES = {
    "allow": ["Bash(make *)", "Edit(docs/**)"],
    "ask": ["Bash(make deploy)", "Edit(schema.sql)"],
    "deny": ["Read(private/**)", "Edit(vendor/**)", "WebFetch(domain:bad.example)", "mcp__shop__refund"],
}


@pytest.fixture(autouse=True)
def rules():
    write("~/.claude/settings.json", {"permissions": RULES})
    os.mkdir(".git")


def verdict(reply):
    """What became of a call, whichever way its host has to be told."""
    if reply.word == "deny" and "is held as proposal" in reply.reason:
        return "question"
    return {"ask": "question", "allow": "passes", None: "passes"}.get(reply.word, reply.word)


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_the_same_rules_give_the_same_verdicts_in_every_host(name):
    agent = Agent(name)
    commands = {
        "ls": "passes",
        "make test": "passes",
        "make deploy": "question",
        "git reset --hard": "question",
        "cat .env": "question",
        "ls && cat private/a": "deny",
    }
    files = {"docs/a": "passes", "schema.sql": "question", ".git/hooks/pre-commit": "question", "vendor/a": "deny"}

    assert {command: verdict(agent.judge(command)) for command in commands} == commands
    assert {path: verdict(agent.send("PreToolUse", **agent.write_call(path, "a\n"))) for path in files} == files


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("named", [True, False])
def test_no_recorded_event_of_ordinary_work_is_blocked_or_warned_of(name, named):
    write("a.txt", "one\n")
    os.mkdir("sub")
    for event in recorded(name):
        reply = Reply(*send(event, *(["--agent", name] if named else [])))

        assert (verdict(reply), reply.warning) == ("passes", ""), event


def test_codex_is_never_told_what_it_would_take_for_a_fault():
    codex = Agent("codex")
    unnamed = Reply(*send(codex.event("PreToolUse", **codex.shell_call("make deploy"))))

    assert codex.judge("ls").json == {}
    assert [codex.judge("make deploy").word, unnamed.word] == ["deny", "deny"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (patch("*** Update File: docs/a", "@@", "-a", "+b", "*** Add File: b", "+*** Add File: vendor/a"), "passes"),
        (patch("*** Add File: docs/a", "+a", "*** Delete File: vendor/a"), "deny"),
        (patch("*** Update File: docs/a", "*** Move to: vendor/a", "@@", "-a", "+b"), "deny"),
        (patch("*** Update File: vendor/a", "*** Move to: docs/a"), "deny"),
        (patch("*** Add File: docs/../vendor/a", "+a"), "deny"),
        (patch("  *** Delete File: schema.sql \r"), "question"),
        (patch("*** Add File: .codex/hooks.json", "+{}"), "question"),
        (patch("+a"), "blocked"),
        (None, "blocked"),
    ],
)
def test_a_patch_is_judged_file_by_file(text, expected):
    codex = Agent("codex")

    assert verdict(codex.send("PreToolUse", **codex.call("apply_patch", {"command": text}))) == expected


@pytest.mark.slow
@pytest.mark.parametrize("start", ["apply_patch", "cd vendor && applypatch", "true; apply_patch"])
def test_a_patch_in_a_shell_command_is_judged_by_its_files_too(start):
    file = "a" if "cd" in start else "vendor/a"

    assert verdict(Agent("codex").judge(f"{start} <<'EOF'\n{patch(f'*** Delete File: {file}')}EOF")) == "deny"


def test_a_call_of_codex_cannot_leave_the_projects_rules_by_choosing_its_folder(tmp_path_factory):
    write("holdgate.toml", '[permissions]\ndeny = ["Bash(make *)"]')
    codex, elsewhere = Agent("codex"), str(tmp_path_factory.mktemp("elsewhere"))
    codex.prompt()

    assert verdict(codex.send("PreToolUse", **codex.shell_call("make"), cwd=elsewhere)) == "deny"
    assert verdict(codex.send("PreToolUse", **codex.shell_call("cat a"), cwd=elsewhere)) == "question"


def test_a_call_of_codex_in_a_subfolder_is_still_in_its_project():
    codex = Agent("codex")
    os.mkdir("sub")

    assert codex.send("PreToolUse", **codex.shell_call("cat ../a"), cwd=os.path.abspath("sub")).json == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "args", "expected"),
    [
        ("run_shell_command", {"command": "cat a", "dir_path": "private"}, "deny"),
        ("run_shell_command", {"command": "cat hosts", "dir_path": "/etc"}, "question"),
        ("read_file", {"file_path": "private/a"}, "deny"),
        ("read_file", {"file_path": "@private/a"}, "deny"),
        ("read_file", {"file_path": "%70rivate/a"}, "deny"),
        ("read_many_files", {"include": ["docs/*", "private/*"]}, "deny"),
        ("list_directory", {"dir_path": "docs"}, "passes"),
        ("grep_search", {"pattern": "a", "dir_path": "private", "path": "docs"}, "deny"),
        ("grep_search", {"pattern": "a", "include_pattern": ".env"}, "question"),
        ("glob", {"pattern": "*", "dir_path": "/etc"}, "question"),
        ("replace", {"file_path": "a", "old_string": "a", "new_string": "b"}, "blocked"),
        ("web_fetch", {"prompt": "Compare https://good.example with https://bad.example/a"}, "deny"),
        ("write_todos", {"todos": []}, "passes"),
    ],
    ids=str,
)
def test_geminis_tools_are_judged_under_the_names_that_rules_use(tool, args, expected):
    gemini = Agent("gemini")

    assert verdict(gemini.send("PreToolUse", **gemini.call(tool, args))) == expected


def test_geminis_mcp_tools_are_named_by_their_server():
    gemini = Agent("gemini")
    call = gemini.call("mcp_shop_refund", {}, mcp_context={"server_name": "shop", "tool_name": "refund"})

    assert gemini.send("PreToolUse", **call).word == "deny"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "reads_keys", "word"), [([], True, "ask"), (["-p", "go"], True, "deny"), ([], False, "deny")]
)
def test_gemini_is_told_to_ask_only_where_a_person_can_answer(arguments, reads_keys, word, tmp_path_factory):
    gemini, folder = Agent("gemini"), tmp_path_factory.mktemp("terminal")
    event = write(folder / "event", gemini.event("PreToolUse", **gemini.shell_call("make deploy")))
    hook = f"{shlex.quote(sys.executable)} -m holdgate hook --agent gemini < {event} || exit 2"
    raw = "tty.setraw(0)" if reads_keys else ""
    program = f"import fcntl, os, termios, tty\nfcntl.ioctl(0, termios.TIOCSCTTY, 0)\n{raw}\nos.system({hook!r})"
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        command = [sys.executable, write(folder / "gemini.py", program), *arguments]
        done = subprocess.run(command, stdin=terminal, capture_output=True, start_new_session=True)

    assert json.loads(done.stdout)["decision"] == word


def cursor(tool, args):
    common = {"conversation_id": "c", "generation_id": "g", "workspace_roots": [os.getcwd()], "cwd": ""}
    return {**common, "hook_event_name": "preToolUse", "tool_name": tool, "tool_input": args}


def copilot(tool, args):
    return {"timestamp": 1, "cwd": os.getcwd(), "toolName": tool, "toolArgs": json.dumps(args)}


def copilot_as_claude(tool, args):
    named = {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": args}
    return {"timestamp": "2026-01-01T00:00:00Z", "session_id": "s", "cwd": os.getcwd(), **named}


@pytest.mark.slow
@pytest.mark.parametrize("argv", [[], ["--agent", "claude", "--rehearse"]], ids=str)
@pytest.mark.parametrize(
    ("shape", "shell", "read", "key", "question"),
    [
        (cursor, "Shell", "Read", "permission", "deny"),
        (copilot, "bash", "view", "permissionDecision", "ask"),
        (copilot_as_claude, "Bash", "Read", "permissionDecision", "ask"),
    ],
)
def test_agents_that_borrow_claudes_settings_get_answers_in_their_own_shape(shape, shell, read, key, question, argv):
    def word(tool, **args):
        code, out, err = send(shape(tool, args), *argv)
        assert (code, err) == (0, "")
        return json.loads(out or "{}").get(key)

    assert [word(shell, command="ls"), word(shell, command="touch a"), word(read, path="a"), word("other")] == [
        None
    ] * 4
    assert [word(shell, command="cat private/a"), word(read, path="private/a")] == ["deny", "deny"]
    assert word(shell, command="make deploy") == question


@pytest.mark.parametrize(("shape", "shell"), [(cursor, "Shell"), (copilot, "bash")])
def test_an_allowed_change_of_an_agent_that_borrows_claudes_settings_is_recorded(shape, shell):
    assert send(shape(shell, {"command": "make all"})) == (0, "", "")
    assert "make all" in command("log")


def test_cursors_held_call_passes_once_after_its_approval():
    event = cursor("Shell", {"command": "make deploy"})
    assert json.loads(send(event)[1])["permission"] == "deny"
    command("approve", records()[0].id)

    assert send(event) == (0, "", "")
    assert json.loads(send(event)[1])["permission"] == "deny"


@pytest.mark.parametrize(
    ("event", "word"),
    [
        (lambda: copilot_as_claude("Edit", patch("*** Add File: a.txt", "+a")), None),
        (lambda: copilot_as_claude("Edit", patch("*** Update File: a.txt", "*** Move to: vendor/a.txt")), "deny"),
        (lambda: copilot("apply_patch", {"input": patch("*** Delete File: schema.sql")}), "ask"),
        (lambda: copilot_as_claude("Grep", {"pattern": "a", "paths": ["src", "private/a"]}), "deny"),
        (lambda: copilot("rg", {"pattern": "a", "paths": "private"}), "deny"),
        (lambda: copilot("grep", {"pattern": "a", "paths": ["src"]}), None),
    ],
)
def test_copilots_patches_and_searches_meet_the_rules_on_paths(event, word):
    write("private/a", "a")
    code, out, _ = send(event())

    assert (code, json.loads(out or "{}").get("permissionDecision")) == (0, word)


@pytest.mark.parametrize(
    ("listed", "tool", "word"),
    [
        ([], "refund", "deny"),
        (["notes"], "refund", "deny"),
        (["notes"], "search", None),
        (["notes", "bank"], "search", "deny"),
        ([], "search", "deny"),
    ],
)
def test_cursors_mcp_call_meets_the_rules_of_each_server_that_it_may_be_for(listed, tool, word):
    write("holdgate.toml", '[permissions]\ndeny = ["mcp__bank"]')
    write(".cursor/mcp.json", {"mcpServers": {name: {"command": "serve"} for name in listed}})
    code, out, _ = send(cursor(f"MCP:{tool}", {"id": 1}))

    assert (code, json.loads(out or "{}").get("permission")) == (0, word)


@pytest.mark.parametrize("name", ["Stop", "Notification", "SessionStart", "afterFileEdit"])
def test_an_event_that_is_no_call_is_never_blocked(name):
    assert send({"hook_event_name": name, "session_id": "s"}) == (0, "", "")


@pytest.mark.parametrize("mark", ["timestamp", "workspace_roots", "prompt_id"])
def test_an_event_whose_name_is_no_text_is_blocked_with_the_cause(mark):
    code, _, said = send({"hook_event_name": [], mark: "1"})

    assert (code, "no usable hook_event_name" in said) == (2, True)


@pytest.mark.parametrize("folder", ["a\0", "a\ud800"], ids=ascii)
def test_a_call_in_a_folder_that_cannot_exist_is_blocked_with_the_cause(folder):
    gemini = Agent("gemini")
    event = gemini.event("BeforeTool", **gemini.call("run_shell_command", {"command": "ls", "dir_path": folder}))

    code, _, said = send(event, *gemini.argv)

    assert (code, "no folder can be named" in said) == (2, True)


def test_a_call_of_copilot_with_broken_arguments_is_blocked_with_the_cause():
    code, _, said = send({"toolName": "bash", "toolArgs": '{"command": "ls'})

    assert (code, "arguments are not JSON" in said) == (2, True)


def test_a_call_of_another_host_than_the_named_one_is_blocked():
    claude = Agent("claude")

    assert Reply(*send(claude.event("PreToolUse", **claude.shell_call("ls")), "--agent", "gemini")).word == "blocked"


def test_dontask_mode_refuses_where_others_would_ask():
    for claude in (Agent("claude", mode="dontAsk"), Agent("claude", "--wait", "5", mode="dontAsk")):
        assert [claude.judge(command).word for command in ("ls", "make", "touch a")] == ["allow", "allow", None]
        assert [claude.judge(command).word for command in ("make deploy", "git reset --hard")] == ["deny", "deny"]
    assert not [record for record in records() if record.status == "held"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "command", "word"),
    [("Bash", "touch a", None), ("Bash(python *)", "python a.py", None), ("Bash(touch *)", "touch a", "allow")],
)
def test_auto_mode_leaves_what_a_broad_rule_allows_to_the_hosts_classifier(rule, command, word):
    write("~/.claude/settings.json", {"permissions": {"allow": [rule]}})

    assert Agent("claude").judge(command).word == "allow"
    assert Agent("claude", mode="auto").judge(command).word == word
    assert Agent("claude", mode="auto").judge("ls").word == "allow"


def test_bypass_mode_reads_outside_the_project_unasked_but_not_secrets():
    claude = Agent("claude", mode="bypassPermissions")

    assert [claude.judge(command).word for command in ("cat /etc/hosts", "cat ~/.ssh/id_rsa")] == ["allow", "ask"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "stake", "cure"),
    [
        ("cat .env", "goes to the model", "allow Bash(cat .env) in holdgate.toml"),
        ("make deploy", "can put back the project's files", "remove or narrow that rule"),
        ("rm -rf dist", "can put back the project's files", "--ask-less"),
    ],
)
def test_a_question_says_what_is_at_stake_and_how_not_to_be_asked_again(command, stake, cure):
    reason = Agent("claude").judge(command).reason

    assert stake in reason
    assert cure in reason


def test_a_question_that_no_rule_can_stop_promises_none():
    assert "To stop" not in Agent("claude").judge("git push --force").reason


def test_the_rule_that_a_question_names_does_stop_it():
    claude = Agent("claude")
    rule = claude.judge("cat /etc/hosts").reason.partition("allow ")[2].partition(" in holdgate.toml")[0]
    write("~/.claude/settings.json", {"permissions": {"allow": [rule]}})

    assert claude.judge("cat /etc/hosts").word == "allow"
