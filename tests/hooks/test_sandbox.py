"""`--ask-less` and `--sandbox`: what is chosen, set and taken back."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from holdgate.config._project import project_of
from holdgate.hooks._installed import installed
from holdgate.hooks.settings import _sandbox
from holdgate.hooks.settings._sandbox import why_no_sandbox
from holdgate.rehearsal import _driver
from tests.hooks.support import AGENTS, Agent, command, send
from tests.policy.support import git, make_repository, write

LOCAL = ".claude/settings.local.json"
OWN = {
    "claude": (
        LOCAL,
        '{\n  "sandbox": {\n    "enabled": false,\n    "filesystem": {"denyRead": ["~/.netrc"]}\n  }\n}\n',
    ),
    "codex": (".codex/config.toml", '# Mine.\nmodel = "x"\n\n[shell_environment_policy]\nexclude = ["A"] # Why.\n'),
    "gemini": (".gemini/settings.json", '{\n  // Mine.\n  "security": {"toolSandboxing": false}\n}\n'),
}

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Sets what this machine can do."""

    def can(*, rehearse=True, sandbox=True):
        obstacle = None if rehearse else _driver.Obstacle("no overlay", "get one")
        monkeypatch.setattr(_driver, "why_no_rehearsal", lambda: obstacle)
        monkeypatch.setattr(_sandbox, "why_no_sandbox", lambda *needs: "" if sandbox else "it needs bubblewrap")

    can()
    return can


def hook(*argv):
    code, out, err = send("", *argv)
    assert (code, err) == (0, "")
    return out


def claudes_sandbox():
    return json.loads(Path(LOCAL).read_text()).get("sandbox")


def everything():
    paths = [*Path().rglob("*"), *Path.home().rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file() and ".local/state" not in str(path)}


@pytest.mark.parametrize(
    ("name", "rehearse", "confine", "flag", "words"),
    [
        ("claude", True, True, "--rehearse", "Commands are rehearsed"),
        ("claude", False, True, "--sandbox", "its own sandbox"),
        ("claude", False, False, "--ask-less", "it needs bubblewrap"),
        ("codex", True, True, "--sandbox", "its own sandbox"),
        ("gemini", True, True, "--sandbox", "its own sandbox"),
    ],
)
def test_ask_less_picks_the_best_means_and_says_which(name, rehearse, confine, flag, words, machine):
    machine(rehearse=rehearse, sandbox=confine)

    assert words in hook("--install", "--ask-less", "--agent", name)
    assert [each.options.consent_flag for each in installed(os.getcwd())] == [flag]


def test_a_sandbox_that_cannot_start_is_not_turned_on(machine):
    machine(sandbox=False)

    assert "cannot start here" in hook("--install", "--sandbox")
    assert claudes_sandbox() is None


def test_a_sandbox_is_tried_and_not_only_looked_for(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    write("bin/bwrap", "#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"))

    assert "it needs socat" in why_no_sandbox(["bwrap", "socat"])
    assert "No permissions to create a namespace" in why_no_sandbox(["bwrap"])


@pytest.mark.parametrize(("name", "starts"), [("claude", False), ("codex", False), ("gemini", True)])
def test_a_sandbox_is_tried_with_the_namespaces_that_its_host_insists_on(name, starts, monkeypatch):
    """As for root in a container, which may make any namespace but one for users."""
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(_sandbox, "why_no_sandbox", why_no_sandbox)
    write("bin/bwrap", '#!/bin/sh\ncase "$*" in *--unshare-user*) exit 1; esac').chmod(0o755)
    write("bin/socat").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=":")

    assert ("Set in" in hook("--install", "--sandbox", "--agent", name)) == starts


@pytest.mark.parametrize(("name", "words"), [("t" * 74, "TMPDIR is too long"), ("/none/such", "is no folder")])
def test_a_sandbox_is_not_turned_on_where_it_could_make_no_socket(name, words, monkeypatch):
    monkeypatch.setattr(_sandbox, "why_no_sandbox", why_no_sandbox)
    monkeypatch.setenv("TMPDIR", name if name[0] == "/" else str(write(f"~/{name}/file").parent))

    assert (words in hook("--install", "--sandbox"), claudes_sandbox()) == (True, None)
    assert words not in command("doctor")
    write("~/.claude/settings.json", {"sandbox": {"enabled": True}})
    assert words in " ".join(command("doctor").split())


@pytest.mark.parametrize("name", AGENTS)
def test_the_hook_asks_before_a_command_prints_what_a_sandbox_may_not_hide(name):
    for path in ("~/.netrc", "~/.ssh/id_rsa", "~/.config/gh/hosts.yml", "prod.tfvars"):
        write(path, "token made-up")
    agent = Agent(name, "--sandbox")
    printing = ["cat ~/.netrc", "head ~/.ssh/*", "grep -r token ~/.config", "make && base64 < prod.tfvars"]

    assert {agent.judge(text).word for text in printing} == {"ask" if name == "claude" else "deny"}  # It is held.


def test_a_sandbox_that_is_on_already_is_used_and_completed(monkeypatch):
    monkeypatch.setenv("SHOP_API_TOKEN", "made-up")
    write("~/.claude/settings.json", {"sandbox": {"enabled": True}})
    write("holdgate.toml", '[permissions]\ndeny = ["Read(private/**)"]')
    for name in ("private/a", "src/.env.local", "tracked.pem"):
        write(name, "")
    subprocess.run(["git", "add", "tracked.pem"], check=True)

    said, here = hook("--install", "--ask-less"), os.getcwd()
    paths = claudes_sandbox()["filesystem"]
    assert {"~/.netrc", "~/.local/state/holdgate", f"{here}/private", f"{here}/src/.env.local"} <= {*paths["denyRead"]}
    assert f"{here}/tracked.pem" not in paths["denyRead"]
    assert {f"{here}/holdgate.toml", f"{here}/.gemini"} <= {*paths["denyWrite"]}
    assert ("~/.cache" in paths["allowWrite"], Path("~/.cache").expanduser().is_dir()) == (True, True)
    assert {"name": "SHOP_API_TOKEN", "mode": "deny"} in claudes_sandbox()["credentials"]["envVars"]
    assert all(path in said for each in paths.values() for path in each)
    assert "made-up" not in said


@pytest.mark.parametrize("scope", [[], ["--user"]], ids=str)
@pytest.mark.parametrize("has_own", [False, True])
@pytest.mark.parametrize("name", AGENTS)
def test_uninstalling_leaves_every_file_as_it_was(name, has_own, scope):
    if has_own:
        path, text = OWN[name]
        write(f"~/{path.replace('.local', '')}" if scope else path, text)
        write(".geminiignore", "# Mine.\n\nbuild/\n")
    write("~/.config/git/ignore", "*.swp")
    if not scope:
        write("~/.gemini/settings.json", "{}\n")
    before = everything()

    assert "Set in" in hook("--install", "--sandbox", "--agent", name, *scope)
    after = everything()
    assert hook("--install", "--sandbox", "--agent", name, *scope).startswith("The hook is already")
    assert everything() == after != before
    hook("--uninstall", "--agent", name, *scope)
    assert everything() == before


def test_what_the_user_has_set_since_stays():
    hook("--install", "--sandbox")
    settings = json.loads(Path(LOCAL).read_text())
    settings["sandbox"]["filesystem"]["allowWrite"].append("~/mine")
    settings["sandbox"]["autoAllowBashIfSandboxed"] = False
    write(LOCAL, settings)

    assert "still asks about other programs" in hook("--install", "--sandbox")
    hook("--uninstall")
    assert claudes_sandbox() == {"autoAllowBashIfSandboxed": False, "filesystem": {"allowWrite": ["~/mine"]}}


def test_a_change_to_rehearsal_turns_off_the_sandbox_that_was_turned_on():
    hook("--install", "--sandbox")

    assert "Commands are rehearsed" in hook("--install", "--rehearse")
    assert claudes_sandbox() is None


@pytest.mark.parametrize(
    ("own", "base"), [('default_permissions = "mine"', "mine"), ('sandbox_mode = "danger-full-access"', ":workspace")]
)
def test_codexs_profile_builds_on_the_users(own, base):
    write("~/.codex/config.toml", own)
    hook("--install", "--sandbox", "--agent", "codex")

    assert tomllib.loads(Path(OWN["codex"][0]).read_text())["permissions"]["holdgate"]["extends"] == base


def test_codex_keeps_gits_settings_and_hooks_read_only_in_a_worktree_elsewhere():
    worktree = os.path.expanduser("~/elsewhere")
    make_repository({".git/hooks/pre-push": ""})
    git("worktree", "add", worktree)
    hook("--install", "--sandbox", "--agent", "codex")

    places = tomllib.loads(Path(worktree, OWN["codex"][0]).read_text())["permissions"]["holdgate"]["filesystem"]
    access = {os.path.expanduser(place): right for place, right in places.items()}
    assert [access.get(os.path.abspath(f".git/{name}")) for name in ("", "config", "hooks")] == [
        "write",
        "read",
        "read",
    ]


def test_all_that_codex_keeps_read_only_exists_until_it_is_uninstalled(monkeypatch):
    rules = Path("holdgate.toml").absolute()
    os.makedirs("inner/.gemini")
    monkeypatch.chdir("inner")
    git("init", "-q")
    before = sorted(os.listdir())
    for _ in range(2):
        assert "chmod u+w holdgate.toml" in hook("--install", "--sandbox", "--agent", "codex")

    places = tomllib.loads(Path(OWN["codex"][0]).read_text())["permissions"]["holdgate"]["filesystem"]
    read_only = {Path(place).expanduser() for place, right in places.items() if right == "read"}
    assert {Path(name).absolute() for name in ("holdgate.toml", ".cursor")} <= read_only
    assert all(map(Path.exists, read_only))
    assert "holdgate.toml" not in subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True)
    assert (Agent("codex").judge("touch denied").word, str(rules.resolve()) in command("doctor")) == ("deny", True)
    os.rmdir(".claude")
    assert ".claude, which is gone" in command("doctor")
    write(".cursor/rules.md", "Mine.")
    hook("--uninstall", "--agent", "codex")
    assert sorted(os.listdir()) == sorted([*before, ".cursor"])


def test_a_mistyped_value_stops_the_installation_before_anything_is_written():
    write(LOCAL, {"sandbox": {"network": {"allowedDomains": "pypi.org"}}})
    before = everything()
    code, _, err = send("", "--install", "--sandbox")

    assert (code, everything()) == (2, before)
    assert "sandbox.network.allowedDomains: must be a list" in err


def test_git_passes_over_placeholders_but_not_over_real_folders_of_their_names():
    write("~/.config/git/ignore", ".idea\n")
    hook("--install", "--sandbox")
    for name in (".bashrc", ".gemini", ".vscode/tasks.json", ".idea/a.xml", "src/.bashrc"):
        write(name, "")

    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True).split()
    assert [name for name in seen if "/." in f"/{name}"] == [".gitignore", ".vscode/tasks.json", "src/.bashrc"]


def test_a_placeholder_does_not_hide_the_rules_above_it(monkeypatch):
    top = os.getcwd()
    write("src/holdgate.toml", "").chmod(0o444)
    monkeypatch.chdir("src")

    assert (project_of(), Agent("claude").judge("touch denied").word) == (top, "deny")


def test_doctor_notices_a_sandbox_that_was_switched_off():
    hook("--install", "--sandbox")
    write(LOCAL, Path(LOCAL).read_text().replace('"enabled": true', '"enabled": false'))

    assert "sandbox is off here" in command("doctor")
