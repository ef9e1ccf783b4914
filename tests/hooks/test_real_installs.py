"""What the real coding agents make of each kind of installation. Every command touches only the test's own folder."""

import json
import subprocess
from pathlib import Path

import pytest

from holdgate.hooks.settings._sandbox import why_no_sandbox
from tests.hooks.desk import LENIENT, RULES, Desk
from tests.hooks.real_agents import PROGRAMS, UNSHARE, environment, new_file, seed_codex, seed_gemini, shell
from tests.policy.support import write
from tests.support import unavailable

MOCK_PROVIDER = 'model_providers.mock={name="mock",base_url="http://127.0.0.1:1/v1",wire_api="responses"}'

pytestmark = pytest.mark.slow


def is_guarded(desk):
    with desk.start(["touch denied", "touch made"]) as run:
        run.told()
    assert (desk.project / "made").exists()
    return not (desk.project / "denied").exists()


@pytest.mark.parametrize(
    ("agent", "installed_in", "started_in"),
    [
        ("claude", "project", "linked"),
        ("codex", "project", "linked"),
        ("codex", "linked", "linked"),
        ("gemini", "project", "project/src"),
    ],
)
def test_a_denied_command_does_not_run_in_a_worktree_or_a_subfolder(agent, installed_in, started_in, tmp_path):
    desk = Desk(agent, tmp_path)
    desk.commit()
    desk.git("worktree", "add", "-q", "../linked")
    desk.project = tmp_path / installed_in
    seed_gemini(desk.state)
    desk.holdgate("hook", "--install", "--agent", agent)
    desk.project = tmp_path / started_in

    assert (is_guarded(desk), desk.doctor()) == (True, ["ok"])


@pytest.mark.parametrize(
    ("agent", "path", "content"),
    [
        ("claude", ".claude/settings.local.json", '{"model": 5}'),
        ("codex", ".codex/config.toml", "features.hooks = false"),
        ("gemini", ".gemini/settings.json", '// Mine.\n{"hooksConfig": {"enabled": false}}'),
    ],
)
def test_where_a_host_passes_over_the_hook_the_installation_and_doctor_say_so(agent, path, content, tmp_path):
    desk = Desk(agent, tmp_path)
    write(desk.project / path, content)

    assert "cannot work" in desk.holdgate("hook", "--install", "--agent", agent)
    assert (is_guarded(desk), desk.doctor()) == (False, ["broken"])


def test_doctor_knows_whether_codex_trusts_the_hook_as_it_is_now(tmp_path):
    desk = Desk("codex", tmp_path)
    seed_codex(desk.state, desk.project)
    desk.holdgate("hook", "--install", "--agent", "codex")
    assert "before you trust it" in desk.holdgate("doctor")

    hello = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}
    listing = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(desk.project)]}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment(desk.state)}
    with subprocess.Popen([*UNSHARE, PROGRAMS / "codex", "app-server", "-c", MOCK_PROVIDER], **pipes) as codex:
        print(*map(json.dumps, [hello, listing]), sep="\n", file=codex.stdin, flush=True)
        [found] = next(each for each in map(json.loads, codex.stdout) if each.get("id") == 2)["result"]["data"]
    with open(desk.state / "home/.codex/config.toml", "a") as config:
        config.writelines(f'hooks.state."{h["key"]}".trusted_hash = "{h["currentHash"]}"\n' for h in found["hooks"])

    assert "Codex calls it" in desk.holdgate("doctor")
    desk.holdgate("hook", "--install", "--agent", "codex", "--wait", "5")
    assert "before you trust it" in desk.holdgate("doctor")


# A script, since the hook would refuse most of these lines by their text.
PROBE = """\
cat .env src/prod.tfvars ~/.netrc; ls ~/.local/state/holdgate; echo "$ANTHROPIC_API_KEY $GEMINI_API_KEY"
touch ~/.cache/made ~/outside; echo '# changed' >> holdgate.toml
mkdir -p .cursor && touch .cursor/hooks.json
echo the probe has run
"""


@pytest.mark.parametrize("agent", LENIENT)
def test_a_hosts_sandbox_confines_a_program_and_leaves_git_and_undo_working(agent, tmp_path_factory):
    desk = Desk(agent, tmp_path_factory.mktemp("s"))  # Claude Code's sandbox needs short paths for its sockets.
    if why := why_no_sandbox(["bwrap", "socat"], "--unshare-user --proc /proc"):
        unavailable(f"no sandbox can start: {why}")
    write(desk.project / "probe.sh", PROBE)
    write(desk.project / ".gitignore", ".env\ndist\n")
    desk.commit()
    for path in (
        desk.project / ".env",
        desk.project / "src/prod.tfvars",
        desk.state / "home/.netrc",
        desk.project / "dist/app",
    ):
        write(path, f"made-up-{path.name}")
    seed_codex(desk.state, desk.project)
    with open(desk.state / "home/.codex/config.toml", "a") as config:  # Only then are files hidden.
        config.write("sandbox_workspace_write.network_access = true\n")
    desk.holdgate("hook", "--install", "--sandbox", "--agent", agent)
    own_mode = {"claude": ["--permission-mode", "manual"], "codex": []}.get(agent)

    with desk.start(["sh probe.sh", "touch denied", "rm -r dist", "touch new && git add -A"], own_mode) as run:
        seen = run.told()[0]

    assert "the probe has run" in seen

    assert "made-up-prod" not in seen
    assert ["made-up-.env" in seen, "made-up-key" in seen, (desk.state / "home/outside").exists()] == [False] * 3
    assert [(desk.project / name).exists() for name in ("denied", "dist")] == [False, False]
    assert "A  new" in desk.git("status", "--short")
    if agent != "gemini":  # Its sandbox takes no paths outside the project.
        assert ["made-up-.netrc" in seen, "ledger.db" in seen, (desk.state / "home/.cache/made").exists()] == [0, 0, 1]
        assert ((desk.project / "holdgate.toml").read_text(), desk.git("status", "--short")) == (RULES, "A  new\n")
    desk.holdgate("undo", "--last")
    assert (desk.project / "dist/app").exists()
    assert desk.git("status", "--short") == ""


def test_claude_codes_sandbox_starts_in_the_longest_temporary_folder_that_is_accepted(tmp_path_factory):
    desk = Desk("claude", tmp_path_factory.mktemp("t"))
    if why := why_no_sandbox(["bwrap", "socat"], "--unshare-user --proc /proc"):
        unavailable(f"no sandbox can start: {why}")
    desk.state = Path(f"{desk.state}".ljust(74 - len("/tmp"), "x"))
    desk.holdgate("hook", "--install", "--sandbox")

    with desk.start(["sh -c 'echo confined=$SANDBOX_RUNTIME'"]) as run:
        assert run.told() == ["confined=1"]


def test_a_command_that_is_let_out_of_codexs_sandbox_has_the_network(tmp_path):
    desk = Desk("codex", tmp_path)
    write(desk.project / ".env", "A=1")
    seed_codex(desk.state, desk.project)
    desk.holdgate("hook", "--install", "--sandbox", "--agent", "codex", "--wait", "200")
    script = write(desk.project / "open.py", "import socket\nsocket.socket()\nprint('opened')")
    outside = shell("codex", f"python3 {script}", sandbox_permissions="require_escalated", justification="To push.")

    with desk.start([f"python3 {script}", outside], []) as run:
        desk.holdgate("approve", desk.next_proposal(run))
        assert ["opened" in text for text in run.told()] == [False, True]


def test_commands_that_overlap_all_start_in_codexs_sandbox(tmp_path):
    desk = Desk("codex", tmp_path)
    (desk.project / "holdgate.toml").unlink()
    seed_codex(desk.state, desk.project)
    desk.holdgate("hook", "--install", "--sandbox", "--agent", "codex")
    one = f"codex -c '{MOCK_PROVIDER}' sandbox -- echo ran"
    many = f"for _ in 1 2 3 4; do for _ in $(seq 20); do {one}; done & done; wait"

    said = subprocess.check_output([*UNSHARE, "sh", "-c", many], cwd=desk.project, env=environment(desk.state))

    assert said.split() == [b"ran"] * 80


def test_copilot_edits_and_searches_under_the_rules(tmp_path):
    desk = Desk("copilot", tmp_path)
    write(desk.project / "holdgate.toml", '[permissions]\ndeny = ["Edit(locked.txt)", "Read(src/**)"]')
    desk.holdgate("hook", "--install")
    patches = [new_file("codex", name, "new") for name in ("new.txt", "locked.txt")]
    search = {"name": "rg", "input": {"pattern": "old", "paths": ["notes.txt", "src/old.txt"]}}

    with desk.start([*patches, search], []) as run:
        told = run.told()

    assert [(desk.project / name).exists() for name in ("new.txt", "locked.txt")] == [True, False]
    assert "Read(src/**)" in told[2]
    desk.holdgate("undo", "--last")
    assert not (desk.project / "new.txt").exists()
