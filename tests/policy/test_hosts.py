"""The policy is neither more permissive than a coding agent that shares its rules, nor needlessly stricter."""

import os
import subprocess
from pathlib import Path

import pytest

from holdgate import ConfigError, Policy, Tier
from holdgate.config._load import load_config
from holdgate.policy._files._places import host_work_folders
from holdgate.policy._settings._gather import gather
from tests.policy.support import BASH, EDIT, FETCH, READ, here, judge, verdict, write


def user_settings(**permissions):
    write("~/.claude/settings.json", {"permissions": permissions})
    return gather(load_config())


def git(*words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *words], check=True, capture_output=True)


def test_auto_mode_drops_the_rules_that_let_any_code_run_and_no_others():
    broad = ["Bash", "Bash(*)", "Bash(python *)", "Bash(python3.12:*)", "Bash(py*)", "Bash(.venv/bin/python -c *)"]
    broad += ["Bash(npm run *)", "Bash(npx:*)", "Bash(uv run *)", "Bash(* x)", "Agent", "Agent(Explore)", "Monitor"]
    broad += ["PowerShell(timeout>5)"]
    narrow = ["Bash(npm test)", "Bash(git commit *)", "Bash(python -m pytest *)", "Bash(npm run lint *)", "Edit(**)"]
    gathered = user_settings(allow=broad + narrow, deny=["Bash(python *)"])

    gathered.drop_broad_allows()

    assert [rule.text for rule in gathered.rules] == ["Bash(python *)", *narrow]


@pytest.mark.parametrize(
    "path",
    """.npmrc web/.yarnrc.yml .pre-commit-config.yaml lefthook.yml .cargo/config.toml .devcontainer/a.json .mvn/a
    gradle/wrapper/gradle-wrapper.properties .github/hooks/a.json .opencode/plugins/a.js .codex/hooks.json
    .gemini/settings.json .claude/skills/a/SKILL.md .claude/agent-memory/a/run.sh""".split(),
)
def test_no_rule_lifts_a_write_to_what_a_host_protects(path):
    assert judge(EDIT, path, allow=["Edit(**)"]).tier is Tier.IRREVERSIBLE
    assert judge(BASH, f"cp a {path}", allow=["Bash"]).tier is Tier.IRREVERSIBLE


@pytest.mark.parametrize(
    "command",
    [
        "python3 .claude/skills/a/build.py .claude/skills/a/template.html",
        "tsx .agents/skills/a/run.ts",
        "bash .claude/hooks/check.sh",
        "yamllint .pre-commit-config.yaml",
        "echo note > .claude/agent-memory/a/MEMORY.md",
        'git push origin "$(git branch --show-current)"',
        "b=$(git rev-parse --abbrev-ref HEAD); git push -u origin $b",
        'curl -s "$URL"',
        'npm run "$script"',
    ],
)
def test_an_allow_rule_covers_what_changes_no_setting_and_destroys_nothing(command):
    assert verdict(BASH, command, allow=["Bash"]) == "apply"


def test_any_other_computed_word_could_still_force_a_push():
    assert verdict(BASH, 'git push origin "$(cat name)"', allow=["Bash"]) == "propose"
    assert verdict(BASH, 'git push origin "$(git branch --show-current; echo -f)"', allow=["Bash"]) == "propose"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("zsh -lc 'npm test 2>&1 | tail'", "apply"),
        ("zsh -c 'npm test; make'", "propose"),
        ("zsh -c 'npm test =make'", "propose"),
        ("zsh -c 'npm test $a[b]'", "propose"),
        ("./zsh -c 'npm test'", "propose"),
        ("ZDOTDIR=. zsh -c 'npm test'", "propose"),
        ("zsh -i -c 'npm test'", "propose"),
        ("docker exec web npm test", "propose"),
    ],
)
def test_an_allow_rule_reaches_only_a_plain_script_of_another_shell(command, expected):
    assert verdict(BASH, command, allow=["Bash(npm test *)"]) == expected


def test_a_rule_for_a_container_covers_its_commands_and_files_but_deny_rules_reach_them():
    rules = {"allow": ["Bash(docker exec *)"], "deny": ["Bash(git push *)"]}

    assert verdict(BASH, "docker exec -it web sh -c 'make > /etc/log; cat /etc/hosts'", **rules) == "apply"
    assert verdict(BASH, "docker exec web git push", **rules) == "deny"
    assert verdict(BASH, "holdgate rehearse --dry-run 'make && git push'", **rules) == "deny"


@pytest.mark.parametrize("packed", [False, True])
def test_checking_out_a_path_asks_and_checking_out_a_branch_does_not(packed):
    write("docs/a.md"), write("lib/cart.py")
    git("init"), git("commit", "--allow-empty", "-m", "a"), git("branch", "docs")
    if packed:
        git("pack-refs", "--all")
    commands = ["git checkout lib", "git -C lib checkout cart.py", "git checkout docs", "git checkout -b lib"]

    assert [verdict(BASH, text, allow=["Bash"]) for text in commands] == ["propose", "propose", "apply", "apply"]


def test_a_hosts_own_files_are_read_without_a_question_but_not_its_secrets():
    scope = here(host_files=host_work_folders())
    own = ["~/.claude/projects/a/1/tool-results/b.txt", f"/tmp/claude-{os.getuid()}/a/tasks/b.output"]
    own += ["~/.claude/skills/a/SKILL.md", "~/.gemini/tmp/a", "~/.codex/skills/a"]
    write("~/.claude/projects/link").unlink()
    Path("~/.claude/projects/link").expanduser().symlink_to("/etc/hosts")
    others = ["~/.claude/.credentials.json", "~/.claude/skills/a/.env", "~/.claude/projects/link", "~/notes"]

    assert {verdict(READ, path, scope=scope) for path in own} == {"apply"}
    assert {verdict(READ, path, scope=scope) for path in others} == {"propose"}


def test_a_scope_that_roams_reads_anywhere_except_secrets():
    assert verdict(READ, "/usr/include/stdio.h", scope=here(roams=True)) == "apply"
    assert verdict(BASH, "cat ~/.aws/config", scope=here(roams=True)) == "propose"


def test_allow_rules_that_claude_code_cannot_use_permit_nothing_and_block_nothing():
    unusable = ["Glob(**)", "NotebookEdit(**)", "Write(**)", "WebFetch(domain:localhost:5173)", "Bash(make", "*"]
    gathered = user_settings(allow=[*unusable, "Bash(make)"], defaultMode="default")
    calls = [(READ, ".env"), (EDIT, "a.py"), (FETCH, "http://localhost:5173"), (BASH, "make")]

    assert [verdict(*call, Policy.load()) for call in calls] == ["propose", "propose", "propose", "apply"]
    assert len(gathered.skipped) == len(unusable)
    assert "settings.json:4: the allow rule 'Glob(**)' is left out" in gathered.skipped[0]


@pytest.mark.parametrize(
    ("rule", "subject", "target"),
    [
        ("WebFetch(domain:example.com:8080)", FETCH, "https://example.com:8080/a"),
        ("WebFetch(https://example.com/*)", FETCH, "https://example.com/a"),
        ("Bash(command:rm *)", BASH, "rm a"),
        ("Write(docs/**)", EDIT, "docs/a"),
    ],
)
def test_a_deny_rule_that_claude_code_skips_denies_what_it_names_and_no_more(rule, subject, target):
    user_settings(deny=[rule])

    assert judge(subject, target, Policy.load()).rule == rule
    assert verdict(BASH, "ls", Policy.load()) == "apply"


def test_a_deny_rule_that_cannot_be_read_still_fails_closed():
    with pytest.raises(ConfigError, match="not closed"):
        user_settings(deny=["Bash(rm"])


def test_a_negated_path_is_taken_out_of_the_earlier_rules_of_its_own_list():
    write(".claude/settings.json", {"permissions": {"deny": ["Read(!b.conf)"]}})
    user_settings(deny=["Read(!c.conf)", "Read(*.conf)", "Read(vault/**)", "Read(!a.conf)", "Read(!vault/open/**)"])
    paths = ["x/a.conf", "b.conf", "c.conf", "vault/open/a"]

    assert [verdict(READ, path, Policy.load()) for path in paths] == ["apply", "deny", "deny", "deny"]


def test_a_linked_worktree_obeys_the_local_settings_of_its_main_checkout(monkeypatch):
    write("main/.claude/settings.local.json", {"permissions": {"deny": ["Bash(ls)"]}})
    git("init", "main"), git("-C", "main", "commit", "--allow-empty", "-m", "a")
    git("-C", "main", "worktree", "add", "../linked")
    write("forged/.git", Path("linked/.git").read_text())

    assert [verdict(BASH, "ls", Policy.load(folder)) for folder in ("linked", "forged")] == ["deny", "apply"]
