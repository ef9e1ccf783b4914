"""Which commands are rehearsed, and what their changes then decide. Commands here are only ever judged."""

import os
import subprocess
from pathlib import Path

import pytest

from holdgate import Policy, Tier
from holdgate.core._decide import is_provisional, tighter
from holdgate.policy._files._places import python_places
from holdgate.policy._files._zones import Zone, Zones
from holdgate.policy._policy import rulebook_of
from holdgate.rehearsal._covers import hidden_paths
from holdgate.rehearsal._driver import writable_folders
from holdgate.rehearsal._inspection import gate_bytecode
from holdgate.rehearsal._outcome import judge_changes
from tests.policy.support import BASH, here, judge, write

REHEARSER = BASH._replace(rehearses=lambda scope: True)

REHEARSED = """rm -rf dist
make
npm test
git add -A && git commit -m 'npm install'
git reset --hard
git clean -fdx
sed -i s/a/b/ a.txt
find . -name '*.pyc' -delete
echo x >> ~/.bashrc
touch ~/notes.txt
npm install --offline
pip install --no-index ./wheel.whl
python -m pip install --no-index .
PIP_NO_INDEX=1 pip install .
python3 -m venv .venv && source .venv/bin/activate
python -m pytest -q
npx tsc
uv run pytest
rails test
rsync -a src/ copy/
git clone . copy
make a & make b & wait
make > /tmp/out.log 2>&1; tail /tmp/out.log
cd /tmp && mkdir scratch
$CC -o main main.c
for f in $(git ls-files); do wc -l "$f" > count; done""".splitlines()

NOT_REHEARSED = """ls -la
git push
git -C api fetch
git clone https://example.com/a.git
npm install 2>&1 | tail
npm --silent ci
.venv/bin/pip install requests
python3 -m pip install requests
make && curl example.com
bash -c 'timeout 5 gh pr create'
rsync -a src/ host:src/
sudo make install
docker compose up
systemctl restart app
kill 123
make; ps aux
npm run dev &
nohup make
rails db:drop
npx prisma migrate reset
python manage.py flush
cat .env > copy
: >> /tmp/a/.env; cat /tmp/a/.env
make && cat /etc/hosts
cp ~/.aws/credentials .
echo key >> ~/.ssh/authorized_keys
rm -rf ~/.local/state/holdgate
holdgate rehearse make
holdgate undo --last
python -m holdgate approve 1
echo '{}' | holdgate hook
python -c 'import holdgate'""".splitlines()


@pytest.mark.parametrize("command", REHEARSED)
def test_a_command_that_needs_only_files_is_provisionally_reversible(command):
    decision = judge(REHEARSER, command)

    assert (decision.verdict, decision.tier, is_provisional(decision)) == ("apply", "reversible", True)
    assert "rehearsal will decide" in decision.reason
    assert judge(BASH, command).verdict == "propose"


@pytest.mark.parametrize("command", NOT_REHEARSED)
def test_any_other_command_is_decided_as_without_rehearsal(command):
    assert judge(REHEARSER, command) == judge(BASH, command)


@pytest.mark.parametrize(
    ("args", "rules"),
    [
        ({"command": "make"}, {"allow": ["Bash(make *)"]}),
        ({"command": "make"}, {"allow": ["Bash"]}),
        ({"command": "make"}, {"ask": ["Bash(make *)"]}),
        ({"command": "make"}, {"ask": ["Bash"]}),
        ({"command": "make", "timeout": 9}, {"deny": ["Bash(timeout>5)"]}),
        ({"command": "make"}, {"deny": ["Read"]}),
        ({"command": "rm -rf dist"}, {"deny": ["Bash(rm *)"]}),
        ({"command": "$(echo rm) a"}, {"deny": ["Bash(rm *)"]}),
        ({"command": "rm a.lock"}, {"ask": ["Edit(*.lock)"]}),
        ({"command": "make"}, {"mode": "plan"}),
        ({"command": "make"}, {"mode": "dontAsk"}),
        ({"command": "make", "run_in_background": True}, {}),
        ({"command": "make", "dangerouslyDisableSandbox": True}, {}),
        ({"command": "deploy prod"}, {"programs": {"deploy": {"destroys": "prod"}}}),
        ({"command": "deploy"}, {"programs": {"deploy": {"tier": "irreversible"}}}),
    ],
)
def test_rules_modes_and_arguments_come_before_a_rehearsal(args, rules):
    assert judge(REHEARSER, args, **rules) == judge(BASH, args, **rules)


def test_a_command_that_its_allow_rule_cannot_lift_is_still_rehearsed():
    assert is_provisional(judge(REHEARSER, "rm -rf dist", allow=["Bash(rm *)"]))
    assert is_provisional(judge(REHEARSER, "make && npm test", allow=["Bash(make)"]))


def test_the_system_is_asked_only_about_a_command_that_would_be_rehearsed():
    asked = []
    unable = BASH._replace(rehearses=asked.append)

    assert [judge(unable, text) for text in ("ls", "make")] == [judge(BASH, text) for text in ("ls", "make")]
    assert asked == [here()]


def changed(written=(), removed=(), links=(), **rules):
    def real(paths):
        return [os.path.abspath(os.path.expanduser(path)) for path in paths]

    return judge_changes(rulebook_of(Policy(**rules)), here(), real([*written, *links]), real(removed), real(links))


@pytest.mark.parametrize("mode", ["tiered", "default"])
def test_what_the_rehearsal_found_replaces_the_provisional_decision(mode):
    found = changed(["a.o"], mode=mode)

    assert tighter(judge(REHEARSER, "make", mode=mode), found) == found
    assert found.verdict == {"tiered": "apply", "default": "propose"}[mode]


@pytest.mark.parametrize(
    "path",
    """dist/a.o .github .git/index .git/objects/ab/cd .git/refs/heads/config .git/logs/HEAD .git/ORIG_HEAD
    .git/COMMIT_EDITMSG .git/packed-refs .git/rebase-merge/done .git/modules/lib/index .git/worktrees/w/HEAD
    vendor/lib/.git/index node_modules/x/.vscode/a.json .venv/lib/site-packages/x/.npmrc .yarn/install-state.gz
    /tmp/out.log /tmp/made-by-a-test/repo/.git/config ~/.cache/pip/x ~/.npm/_logs/a.log ~/.cargo ~/.cargo/registry/x
    ~/.m2/repository/a ~/.gradle/caches/a ~/go ~/go/pkg/mod/a ~/.config ~/.config/go/telemetry/a""".split(),
)
def test_ordinary_work_is_reversible(path):
    decision = changed([path])

    assert (decision.verdict, decision.tier) == ("apply", "reversible")


@pytest.mark.parametrize(
    "path",
    """.git .git/config .git/hooks/pre-commit .git/info/attributes .git/commondir .git/objects/info/alternates
    .git/modules/lib/config .git/modules/a/refs/hooks/x .git/worktrees/w/config.worktree sub/.git sub/.git/config
    .git/refs/x/.git/config node_modules/x/.git/config .git/CONFIG
    .GIT/config .claude/settings.json .claude/.git/index .npmrc holdgate.toml ~/.bashrc ~/.cargo/bin/x
    ~/.local/state/holdgate/x ~/ledger.db-wal""".split(),
)
def test_a_protected_place_is_held_by_name_whatever_allows_it(path):
    decision = changed(["a.o", path], allow=["Edit", "Bash"], mode="bypassPermissions")

    assert (decision.verdict, decision.tier) == ("propose", "irreversible")
    assert f"also writes {path}," in decision.reason


@pytest.mark.parametrize("path", "~/a ~/.local/bin/x ~/.gradle/init.d/a ~/.m2/settings.xml ~/go/bin/x ~ /opt/a".split())
def test_anything_else_at_home_is_held(path):
    decision = changed(["a.o", path])

    assert (decision.verdict, decision.tier) == ("propose", "external_reversible")
    assert f"also writes {path}," in decision.reason


def test_a_reason_names_the_outermost_removal_and_counts_the_rest():
    decision = changed([f"~/new/{n}" for n in range(5)] + ["~/new"], ["~/notes", "~/notes/a"])

    assert "writes ~/new/0, ~/new/1, ~/new/2 and 2 more and removes ~/notes," in decision.reason


def test_rules_on_paths_decide_what_a_rehearsal_changed():
    assert changed(["a", "db/x.sql"], deny=["Edit(db/**)"]).forbidden
    assert changed(removed=["deep/.env"], deny=["Read(.env)"]).forbidden
    asked = changed(["a", "b.lock"], ask=["Edit(*.lock)"])
    assert (asked.verdict, asked.reason) == ("propose", "it writes b.lock, which the ask rule Edit(*.lock) matches")
    assert changed(["~/notes/a"], allow=["Edit(~/notes/**)"]).verdict == "apply"
    assert changed(["~/notes/a", "~/b"], allow=["Edit(~/notes/**)"]).verdict == "propose"


def test_a_link_cannot_stand_in_for_the_way_to_a_protected_place():
    assert changed(links=["current"]).verdict == "apply"
    assert changed(links=[".github"]).tier is Tier.IRREVERSIBLE
    assert changed(links=[".git/COMMIT_EDITMSG"]).tier is Tier.IRREVERSIBLE
    assert changed(links=["~/go"]).verdict == "propose"


def test_a_repository_that_was_in_a_temporary_folder_before_stays_protected(tmp_path_factory):
    other = tmp_path_factory.mktemp("other")

    assert changed([other / ".git/hooks/pre-commit"]).verdict == "propose"
    assert changed(removed=[other / ".git/hooks/pre-commit"]).verdict == "apply"


def test_a_protected_folder_stays_so_as_a_working_folder():
    assert changed(["~/.claude/commands/a.md"], additional_directories=["~/.claude"]).tier is Tier.IRREVERSIBLE
    assert changed(["~/lib/a.py"], ["node_modules/x/.git/config"], additional_directories=["~/lib"]).verdict == "apply"


def test_working_in_home_does_not_cover_its_settings(monkeypatch):
    monkeypatch.chdir(Path.home())

    assert changed(["notes/a", ".cache/a"]).verdict == "apply"
    assert changed([".local/bin/a"]).verdict == "propose"


def test_a_linked_worktree_may_commit_but_not_change_the_shared_hooks(tmp_path):
    main = Path.home() / "main"
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", main]
    main.mkdir()
    for words in (["init"], ["commit", "--allow-empty", "-m", "a"], ["worktree", "add", "-b", "w", tmp_path]):
        subprocess.run([*git, *words], check=True, capture_output=True)

    assert str(main / ".git") in writable_folders(rulebook_of(Policy()), here())
    assert changed([main / ".git/refs/heads/w", main / f".git/worktrees/{tmp_path.name}/index"]).verdict == "apply"
    assert changed([main / ".git/hooks/pre-commit"]).tier is Tier.IRREVERSIBLE
    assert changed([main / "a.py"]).verdict == "propose"


def test_bytecode_that_the_gate_would_load_is_left_out_or_held(tmp_path):
    write("holdgate.toml", 'tools = ["desk.py:tools"]')
    gates = {f"{python_places()[1]}/x/__pycache__/a.pyc", f"{tmp_path}/__pycache__/desk.cpython-311.pyc"}
    others = [f"{tmp_path}/__pycache__/app.cpython-311.pyc", f"{python_places()[1]}/x/a.py"]

    assert gate_bytecode(rulebook_of(Policy()), here(), [*gates, *others]) == gates
    assert all(changed([path]).tier is Tier.IRREVERSIBLE for path in (*gates, others[1]))


def test_a_home_and_a_project_inside_a_temporary_folder_are_not_temporary():
    paths = ["/tmp/a", "/dev/shm/a", f"{Path.home()}/.cache/a", f"{Path.home()}/a", f"{Path.cwd()}/a"]

    zones = Zones(rulebook_of(Policy()).files(here()))

    assert [path for path in paths if zones.of(path)[1] in (Zone.TEMPORARY, Zone.CACHE)] == paths[:3]


def hidden(ledger=None, **rules):
    return set(map(Path, hidden_paths(rulebook_of(Policy(**rules)), here(), ledger)))


def test_secrets_at_home_and_the_ledgers_are_hidden_without_a_search(monkeypatch):
    stores = {write("~/.ssh/id_rsa").parent, write("~/.netrc"), write("~/ledger.db"), write("own.db-wal")}
    stores.add(write("~/.local/state/holdgate/a").parent)
    denied = write("config/prod.yml")
    write("~/.bashrc")
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        found = hidden(f"sqlite:///{Path.cwd()}/own.db", deny=["Read(config/prod.yml)", "Edit(*.lock)"])

    assert found == {*stores, denied}


def test_whatever_a_read_deny_rule_covers_is_hidden():
    covered = {write("a/b/.env"), write("a/secrets/k").parent, write("~/docs/a.pdf"), write("~/top.pem")}
    Path("link.pem").symlink_to(target := write("~/vault/real"))
    write("a/b/c.txt"), write("~/docs/a.txt")

    assert hidden(deny=["Read(.env)", "Read(secrets/**)", "Read(~/docs/*.pdf)", "Read(*.pem)"]) == {*covered, target}
