"""Rules and protected places hold under the other names that links and git's settings give to a file."""

import os
import sys

import pytest

from holdgate import Gate, Policy
from holdgate.builtin import builtin_registry
from tests.builtin.support import bash
from tests.rehearsal.support import need, rehearsing_gate, script, sh, snapshot
from tests.support import ROOT

GIT = "git init -q; "
HOOK_LINK = GIT + "mkdir s; touch s/check; ln -s ../../s/check .git/hooks/pre-commit"


def as_plain_user(code):
    """Root can look into any folder, so this runs code as someone else."""
    need("unshare")
    code = f"from tests.rehearsal.support import rehearsing_gate\n{code}"
    return sh(f"PYTHONPATH={ROOT} unshare --map-user=1000 --map-group=1000 {sys.executable} -", input=code)


@pytest.mark.parametrize(
    ("setup", "job", "rules"),
    [
        (HOOK_LINK, "echo x >.git/hooks/pre-commit", {}),
        ("mkdir .claude; touch s; ln -s ../s .claude/settings.json", "echo x >s", {}),
        (GIT + "git config core.hooksPath 'my hooks'", "mkdir 'my hooks'; touch 'my hooks/pre-commit'", {}),
        (GIT + "git config core.hooksPath a/b", "ln -s c a", {}),
        (GIT + "git config include.path ../shared", "echo '[a]' >shared", {}),
        (GIT + "true", "rm .git/HEAD; mkdir objects refs; touch HEAD config", {}),
        ("touch config", "touch HEAD", {}),
        ("git init -q --bare r", "touch r/hooks/update", {}),
        ("git init -q --separate-git-dir=$PWD/data sub", "git -C sub config a.b c", {}),
        ("true", "mkdir x; touch x/prod; ln -s x conf", {"deny": ["Edit(conf/prod)"]}),
        ("mkdir apps", "mkdir x; touch x/prod; ln -s ../x apps/a", {"deny": ["Edit(apps/*/prod)"]}),
        ("touch real; ln -s real prod", "echo x >prod", {"ask": ["Edit(prod)"]}),
        ("mkdir db r; ln -s ../r db/m", "touch db/m/a", {"deny": ["Edit(db/**)"]}),
        ("mkdir real; touch real/key; ln -s real conf", "rm conf", {"deny": ["Read(conf/key)"]}),
        ("true", "ln -s .config ~/.cache", {}),
        ("true", "ln -s ~ out", {"additional_directories": ["out"]}),
        ("mkdir a; ln -s a out", "ln -sfn ~ out", {"additional_directories": ["out"]}),
    ],
)
def test_a_change_by_another_name_is_held_and_nothing_is_kept(setup, job, rules, home):
    sh(setup)
    command, before = script(job), snapshot()

    with rehearsing_gate(**rules) as gate:
        result = bash(gate, command)

    assert (result.status, result.audit["rehearsed"]) == ("held", True)
    assert (snapshot(), os.path.lexists(home / ".cache")) == (before, False)


@pytest.mark.parametrize("tool", ["Write", "Bash"])
@pytest.mark.parametrize(
    ("setup", "path", "status"),
    [
        (GIT + "git config core.hooksPath tools/hooks", "tools/hooks/pre-commit", "held"),
        (GIT + "git config --global core.hooksPath hooks", "hooks/pre-push", "held"),
        (GIT + "git config include.path ../shared", "shared", "held"),
        (GIT + "git config includeIf.onbranch:a.path ../shared", "shared", "held"),
        (GIT + "ln -s ../../check .git/hooks/pre-commit", "check", "held"),
        ("mkdir .claude; ln -s ../s .claude/settings.local.json", "s", "held"),
        ("git init -q --bare r", "r/hooks/update", "held"),
        (GIT + "git config core.hooksPath tools/hooks", "tools/other", "applied"),
        (GIT + "git config core.hooksPath .", "src/hooks/a", "applied"),
    ],
)
def test_a_write_that_is_not_rehearsed_meets_the_same_protection(tool, setup, path, status):
    sh(f"{setup}; mkdir -p {os.path.dirname(path) or '.'}")
    args = {"file_path": path, "content": "x"} if tool == "Write" else {"command": f"echo x > {path}"}

    with Gate(builtin_registry(), policy=Policy(allow=["Bash", "Edit"])) as gate:
        result = gate.execute(tool, args)

    assert (result.status, os.path.exists(path)) == (status, status == "applied")


def test_the_temporary_folder_cannot_be_made_to_lead_elsewhere(gate, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path_factory.mktemp("temporary") / "inner"))

    assert (bash(gate, script(f"ln -s ~ {temporary}")).status, temporary.is_symlink()) == ("held", False)


def test_ordinary_work_beside_such_names_is_still_kept(tmp_path_factory):
    sh(f"{HOOK_LINK}; git config core.hooksPath .; mkdir db; ln -s .. db/all")
    job = "mkdir -p src/hooks; touch config src/hooks/a s/other; ln -s src current; git add -A; git commit -qm a"

    with rehearsing_gate(deny=["Edit(db/**)", "Edit(*.pem)", "Read(conf/key)"]) as gate:
        result = bash(gate, script(f"{job}; git clone -q --bare . {tmp_path_factory.mktemp('temporary')}/r"))

    assert (result.status, sh("git log --format=%s")) == ("applied", "a\n")


def test_an_undo_takes_back_a_new_source_of_objects(gate):
    sh("git init -q")
    result = gate.approve(bash(gate, script("echo ../x >.git/objects/info/alternates")).proposal_id)
    assert os.path.exists(".git/objects/info/alternates")

    assert (gate.undo(result.run_id).ok, os.listdir(".git/objects/info")) == (True, [])


@pytest.mark.slow
def test_a_denied_file_in_a_folder_that_was_shut_stays_hidden():
    sh("mkdir a b c; for f in a/.env b/key c/.env; do echo s3cret >$f; done; chmod 0 a b; chmod 400 c")
    script("echo ran; chmod 700 a b c; cat a/.env b/key c/.env; true")

    output = as_plain_user(
        "import os; from holdgate.core._decide import Scope; from holdgate.policy._policy import Policy, rulebook_of\n"
        "from holdgate.rehearsal._driver import rehearse\n"
        "for rules in ['Read(.env)'], ['Read(b/key)', 'Read(a/.env)', 'Read(c/.env)']:\n"
        "    scope = Scope(os.getcwd(), (os.getcwd(),))\n"
        "    print(rehearse('bash job.sh', rulebook_of(Policy(deny=rules)), scope).report.output)\n"
    )

    sh("chmod 700 a b c")
    assert (output.count("ran\n"), "s3cret" in output) == (2, False)


@pytest.mark.slow
def test_a_folder_that_a_command_shuts_never_leaves_it_kept_without_an_undo(tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    script('touch made; mkdir "$1"; touch "$1/file"; chmod 0 "$1"')

    output = as_plain_user(
        "with rehearsing_gate() as gate:\n"
        f"    kept = gate.execute('Bash', {{'command': 'bash job.sh {temporary}/shut'}})\n"
        "    print(kept.status, gate.undo(kept.run_id).ok)\n"
        "    held = gate.execute('Bash', {'command': 'bash job.sh shut'})\n"
        "    print(held.status, 'could not be undone' in held.reason)\n"
    )

    sh(f"chmod -R u+rwx ~ {temporary}")
    assert (output.split(), os.listdir()) == (["applied", "True", "held", "True"], ["job.sh"])
