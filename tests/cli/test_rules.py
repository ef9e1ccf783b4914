import io
import json
import os
import sys

import pytest

from holdgate.cli._main import main
from holdgate.config._files import MAX_FILE_BYTES
from tests.policy.support import write
from tests.support import holdgate

DESK = '''
from holdgate import Tier, ToolSet

tools = ToolSet()

@tools.tool(tier=Tier.EXTERNAL_REVERSIBLE)
def refund(amount: int) -> None:
    """Refund an order."""
    with open("refunded", "a") as file:
        file.write("x")
'''


@pytest.fixture
def run(capsys):
    def run(*words):
        code = main(list(words))
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def check(run):
    return lambda *words: json.loads(run("check", *words, "--format", "json")[1])


def test_a_command_in_place_of_a_tools_name_is_explained():
    done = holdgate("check", "git status")

    assert (done.returncode, "put Bash before it" in done.stderr) == (2, True)


def test_check_works_without_any_file_and_runs_nothing(run):
    code, out, err = run("check", "Bash", "touch a")

    assert (code, err, os.listdir()) == (0, "", [])
    assert out.startswith("propose")
    assert "Bash(touch a)" in out


def test_check_needs_no_ledger_without_tools_or_a_thread(run, monkeypatch):
    monkeypatch.setenv("HOLDGATE_LEDGER", "mysql://elsewhere/ledger")

    assert run("check", "Bash", "ls")[0] == 0
    assert run("check", "Bash", "ls", "--thread", "t")[0] == 2


def test_check_never_judges_only_the_start_of_its_input(run, monkeypatch):
    text = b'{"command": "ls"}'.ljust(MAX_FILE_BYTES + 1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    code, out, err = run("check", "Bash", "-")

    assert (code, out) == (2, "")
    assert "larger than" in err


def test_check_names_the_rule_its_file_and_the_part(run, check):
    path = write("holdgate.toml", '[permissions]\ndeny = ["Bash(git push *)"]')
    found = check("bash", "ls && git -C a push")

    assert (found["verdict"], found["rule"]) == ("deny", "Bash(git push *)")
    assert (found["source"], found["part"]) == (f"{path}:2", "git -C a push")
    assert run("check", "Bash", '{"command": "git push"}')[0] == 1


def test_check_judges_a_configured_tool_as_its_gate_would(check):
    write("desk.py", DESK)
    write("holdgate.toml", 'tools = ["desk.py:tools"]\n[permissions]\nallow = ["refund(amount<=100)"]')

    assert [check("refund", f'{{"amount": "{amount}"}}')["verdict"] for amount in (100, 101)] == ["apply", "propose"]
    assert not os.path.exists("refunded")


def test_check_warns_of_a_rule_that_names_no_tool(run):
    write("holdgate.toml", '[permissions]\ndeny = ["WebFech", "mcp__github", "WebSearch"]')

    assert run("check", "Bash", "ls")[2].splitlines() == [
        f"holdgate: warning: {os.getcwd()}/holdgate.toml:2: the deny rule 'WebFech' names no known tool; "
        "did you mean 'WebFetch'?"
    ]


@pytest.mark.parametrize(
    ("words", "cure"), [(["Bsah", "ls"], "did you mean 'Bash'"), (["refund", "5"], "JSON"), (["Bash"], "its command")]
)
def test_check_says_what_is_wrong_with_its_input(run, words, cure):
    code, _, err = run("check", *words)

    assert code == 2
    assert cure in err


def test_a_grant_lets_one_thread_run_a_call_until_it_is_revoked(run):
    write("desk.py", DESK)
    write("holdgate.toml", 'tools = ["desk.py:tools"]')
    program = str(write("program.json", [{"name": "refund", "args": {"amount": 5}}]))

    assert "refund(amount<10)" in run("grant", "mine", "refund(amount<10)")[1]
    run("run", program, "--thread", "other")
    assert not os.path.exists("refunded")
    run("run", program, "--thread", "mine")
    assert run("grant", "mine", "refund(amount<10)", "--revoke")[1] == "Nothing is granted to 'mine'.\n"
    run("run", program, "--thread", "mine")
    assert os.path.getsize("refunded") == 1


def test_check_counts_a_threads_grants(run, check):
    assert run("grant", "mine", "Bash(make")[0] == 2
    run("grant", "mine", "Bash(make *)")

    assert [check("Bash", "make", "--thread", name)["verdict"] for name in ("mine", "other")] == ["apply", "propose"]


def test_trust_shows_what_it_switches_on_and_can_be_taken_back(run, check):
    write("holdgate.toml", '[permissions]\nallow = ["Bash(make *)"]')

    assert "holdgate trust" in run("check", "Bash", "make", "--hook")[2]
    assert "allow Bash(make *)" in run("trust")[1]
    assert check("Bash", "make", "--hook")["answer"] == "allow"
    assert run("trust", "--list")[1] == f"{os.getcwd()}\n"
    run("trust", "--revoke")
    assert check("Bash", "make", "--hook")["answer"] is None


@pytest.mark.parametrize(
    ("call", "why"),
    [(["Bash", "git push"], "git push changes a remote"), (["mcp__shop__refund"], "no rule speaks of it")],
)
def test_check_says_why_the_hook_is_silent_and_who_then_decides(call, why, run, check):
    first, second = run("check", "--hook", *call)[1].splitlines()

    assert first.startswith(f"silent: {why}")
    assert "Claude Code will normally ask" in second
    assert check("--hook", *call).items() >= {("answer", None), ("reason", "the host decides")}


def test_check_finds_the_installed_hook_from_a_subfolder_and_knows_when_it_would_not_rehearse(check):
    hooks = {"PreToolUse": [{"hooks": [{"command": "holdgate hook --rehearse"}]}]}
    write(".git/HEAD"), write("src/a"), write(".claude/settings.local.json", {"hooks": hooks})

    assert check("--hook", "bash", "make", "--cwd", "src")["answer"] == "rehearse"
    write(".claude/settings.json", {"sandbox": {"enabled": True}})
    assert check("--hook", "Bash", "make")["answer"] is None


@pytest.mark.parametrize("key", ["principal", "thread"])
@pytest.mark.parametrize("words", [["check", "refund", '{"amount": 5}'], ["run", "p"], ["run", "p", "--dry-run"]])
def test_a_guard_that_lacks_a_principal_or_a_thread_names_the_flag(words, key, run):
    write("desk.py", DESK), write("p", [{"name": "refund", "args": {"amount": 5}}])
    guard = f'[[guards]]\nkind = "budget"\ntools = "refund"\nlimit = 9\nkey = "{key}"'
    write("holdgate.toml", f'tools = ["desk.py:tools"]\n{guard}')

    code, said, _ = run(*words)
    assert (code, f"--{key}" in said) == (1, True)
    assert run(*words, f"--{key}", "ann")[::2] == (0, "")
    assert not os.path.exists("refunded")
