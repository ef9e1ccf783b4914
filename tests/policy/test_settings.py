import os

import pytest

from holdgate import ConfigError, Tier
from holdgate.config._trust import set_trust
from holdgate.core._decide import Subject
from holdgate.policy import Policy
from holdgate.policy._policy import rulebook_of
from holdgate.policy._settings import _gather
from holdgate.policy._unknown_names import unknown_rules
from tests.policy.support import BASH, EDIT, READ, judge, verdict, write


def claude(path, **permissions):
    return write(path, {"permissions": permissions})


def test_every_scope_applies_and_a_decision_names_its_file_and_line(monkeypatch):
    monkeypatch.setattr(_gather, "MANAGED_FOLDERS", [os.path.abspath("managed")])
    own = write("holdgate.toml", '[permissions]\nsettings = ["team.json"]\ndeny = [\n  "Bash(x)",\n  "Bash(a)",\n]')
    files = {
        "b": claude("~/.claude/settings.json", deny=["Bash(b)"], allow=["Bash"]),
        "c": claude(".claude/settings.json", deny=["Bash(c)"]),
        "d": claude(".claude/settings.local.json", deny=["Bash(d)"]),
        "e": claude("team.json", deny=["Bash(e)"]),
        "f": claude("managed/managed-settings.d/1.json", deny=["Bash(f)"]),
    }
    policy = Policy.load()

    assert judge(BASH, "a", policy).source == f"{own}:5"
    assert {name: judge(BASH, name, policy).source for name in files} == {n: f"{p}:4" for n, p in files.items()}
    assert verdict(BASH, "g", policy) == "apply"


def test_a_managed_file_can_be_the_only_one_that_allows(monkeypatch):
    monkeypatch.setattr(_gather, "MANAGED_FOLDERS", [os.path.abspath("managed")])
    write(
        "managed/managed-settings.json",
        {"allowManagedPermissionRulesOnly": True, "permissions": {"allow": ["Bash(a)"]}},
    )
    claude("~/.claude/settings.json", allow=["Bash(b)"])

    assert [verdict(BASH, name, Policy.load()) for name in "ab"] == ["apply", "propose"]


def test_a_projects_claude_settings_permit_nothing_until_it_is_trusted():
    claude(".claude/settings.json", allow=["Bash(make)"], ask=["Bash(ls)"], additionalDirectories=["/srv"])
    calls = [(BASH, "make"), (READ, "/srv/a"), (BASH, "ls")]

    set_trust("..", True)
    assert [verdict(*call, Policy.load()) for call in calls] == ["propose", "propose", "propose"]
    set_trust(".", True)
    assert [verdict(*call, Policy.load()) for call in calls] == ["apply", "apply", "propose"]


def test_a_leading_slash_starts_where_the_rule_was_written():
    claude("~/.claude/settings.json", allow=["Read(/notes/**)"])

    assert verdict(READ, os.path.expanduser("~/.claude/notes/a"), Policy.load()) == "apply"
    assert judge(READ, "notes/a", Policy.load()).rule is None


def test_claude_codes_mode_can_only_tighten_and_its_files_can_be_left_out():
    claude("~/.claude/settings.json", defaultMode="bypassPermissions")
    assert Policy.load().mode == "tiered"
    claude("~/.claude/settings.json", defaultMode="plan", deny=["Edit"])
    assert Policy.load().mode == "plan"
    write("holdgate.toml", "[permissions]\nclaude_settings = false")
    assert verdict(EDIT, "a", Policy.load()) == "apply"


def test_rules_about_claude_codes_own_tools_load_quietly():
    write(
        "~/.claude/settings.json",
        {
            "model": "a",
            "permissions": {"allow": ["WebSearch", "Skill(a:b)", "Novel(a b)", "*"], "someNewSwitch": True},
        },
    )
    policy, send = Policy.load(), Subject(("send",), Tier.EXTERNAL_REVERSIBLE)

    assert unknown_rules(rulebook_of(policy), [send], {}) == []
    assert verdict(send, {}, policy) == "propose"


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("holdgate.toml", '[permissions]\n\ndney = ["Bash"]', r"holdgate.toml:3: .*did you mean 'deny'"),
        ("holdgate.toml", '[permissions]\ndeny = [\n"Bash",\n"Bash(rm",\n]', r"holdgate.toml:4: .*not closed"),
        ("holdgate.toml", '[permissions]\ndeny = "Bash"', "holdgate.toml:2: .*must be a list"),
        ("holdgate.toml", '[permissions]\ndeny = [{ match = ["a"] }]', "holdgate.toml:2: .*needs a rule"),
        ("holdgate.toml", '[permissions]\nsettings = ["gone.json"]', "gone.json: cannot read"),
        ("holdgate.toml", '[permissions.programs.a]\ntier = "read_only"\nflags = "v"', "toml:1: .*not a flag"),
        (".claude/settings.json", '{"permissions": {\n"deny": ["Bash",]}}', r"settings.json:2:\d+: not valid JSON"),
        (".claude/settings.json", '{"permissions": {\n"denny": ["Bash"]}}', "settings.json:2: .*did you mean 'deny'"),
        (".claude/settings.json", '{\n"permission": {"deny": ["Bash"]}}', "settings.json:2: .*would protect nothing"),
        (".claude/settings.json", '{"deny": ["Bash"]}', "would protect nothing"),
        (".claude/settings.json", '{"permissions": {"deny": ["Bash"], "deny": []}}', "stands twice"),
        (".claude/settings.json", '{"permissions": {"deny": [\n"Bash(rm"]}}', "settings.json:2: .*not closed"),
        (".claude/settings.json", '{"permissions": null}', "must be a table"),
        (".claude/settings.json", "[]", "must be a table"),
    ],
)
def test_a_broken_file_is_an_error_with_its_position_and_never_an_empty_policy(path, text, message):
    write(path, text)

    with pytest.raises(ConfigError, match=message):
        Policy.load()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(encoding):
    write(".claude/settings.json").write_bytes('{"permissions":\r\n{"deny": ["Bash(ls)"]}}'.encode(encoding))

    assert verdict(BASH, "ls", Policy.load()) == "deny"


@pytest.mark.parametrize(
    ("effect", "rule", "yes", "no"),
    [
        ("deny", "Bash(git push *)", '"git -C a push"', '"git pull"'),
        ("allow", "Bash(make *)", '"make all"', '"make; touch a"'),
        ("allow", "Bash(git *)", '"git commit"', '"git push -f"'),
        ("allow", "Edit(src/**)", '"src/a.py"', '"vendor/src/a.py"'),
        ("ask", "WebFetch(domain:*.example.com)", '"https://a.example.com"', '"https://example.com"'),
        ("ask", "refund(amount>100)", "{ amount = 101 }", "{ amount = 100 }"),
        ("deny", "mcp__github", '"mcp__github__push"', '"mcp__git__push"'),
    ],
)
def test_a_rules_examples_are_checked_as_it_loads(effect, rule, yes, no):
    def load(match, not_match):
        entry = f'{{ rule = "{rule}", match = [{match}], not_match = [{not_match}] }}'
        return Policy.load(write("holdgate.toml", f"[permissions]\n{effect} = [{entry}]"))

    assert rule in repr(load(yes, no))
    with pytest.raises(ConfigError, match=r"holdgate.toml:2: .* does not match"):
        load(no, no)
    with pytest.raises(ConfigError, match="listed under not_match"):
        load(yes, yes)
