"""Real commands under checkpoints alone. An undo gives the start, and a redo the end."""

import os
import random
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from holdgate.changes._checkpoint import begin_checkpoint
from holdgate.changes._model import is_by_product
from holdgate.changes._snapshot import file_clock
from holdgate.changes._store_folder import used
from holdgate.changes._undo import undo
from tests.changes.support import checkpointed, git_state, need_reftable, renewing, sh, tree
from tests.rehearsal.support import need
from tests.rehearsal.test_differential import C_PROGRAM, PACKAGES, operations
from tests.support import ROOT, unavailable

pytestmark = pytest.mark.slow

FORMATS = {
    "files": "git init -q --template=",
    "sha256, split index": "git init -q --template= --object-format=sha256; git config core.splitIndex true",
    "reftable, index 4": "git init -q --template= --ref-format=reftable; git config index.version 4",
    "reftable, sha256": "git init -q --template= --ref-format=reftable --object-format=sha256",
}
HISTORY = """echo dist >.gitignore; git add .; git commit -qm one; git tag -am old old
git checkout -qb side; echo side >a.txt; git commit -qam side; git checkout -q main; echo main >a.txt
git commit -qam main; for n in 1 2; do echo $n >secret; git stash -qm "stash $n"; done; echo dirty >>src/b.txt"""
GIT_COMMANDS = [
    "git commit -qam two; git commit -q --amend -m amended; git tag v1; git tag -d old",
    "git checkout -qb topic/a; git mv src lib; git branch -m side side/b",
    "git stash pop -q; git stash -q; git stash drop -q stash@{1}",
    "git stash -q; git rebase side/b || true",
    "git rebase --abort; git merge side/b || true",
    "git reset -q --hard HEAD~; git clean -qfdx; git checkout -q --detach",
    "git config branch.main.note x; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
]


def state():
    files = {path: each for path, each in tree(".").items() if "/.git/" not in f"/{path}" and not is_by_product(path)}
    repositories = sorted(os.path.dirname(path) or "." for path in files if os.path.basename(path) == ".git")
    return files, [git_state(folder) for folder in repositories]


def timed(command, **options):
    """Run a command under a checkpoint, and tell its times as a host does. All that it changes is its own."""
    point, started = begin_checkpoint([os.getcwd()], **options), file_clock() / 1e9 - 1e-6
    sh(command, ".")
    return point.finish(started=started, ended=time.time())


def there_and_back(commands, between="true", **options):
    """Undo the commands one by one, redo them likewise, and then undo and redo them as one."""
    states, calls = [state()], []
    for command in commands:
        calls.append(timed(command, **options))
        states.append(state())
        assert states[-1] != states[-2], command
    undos = []
    for changes, before in zip(calls[::-1], states[-2::-1], strict=True):
        sh(between, ".")
        undos.append(undo([changes]))
        assert state() == before
    for done, after in zip(undos[::-1], states[1:], strict=True):
        undo([done])
        assert state() == after
    done = undo(calls)
    assert state() == states[0]
    sh(between, ".")
    undo([done])
    assert state() == states[-1]


@pytest.mark.parametrize("format", FORMATS)
def test_git(project, monkeypatch, format):
    if "reftable" in format:
        need_reftable(monkeypatch)
    sh(f"{FORMATS[format]}\n{HISTORY}", project)
    there_and_back(GIT_COMMANDS, between="git status; git pack-refs --all; git -c gc.reflogExpire=never gc -q")


@pytest.mark.parametrize("format", ["files", "reftable, sha256"])
def test_whole_repositories(project, monkeypatch, format):
    if "reftable" in format:
        need_reftable(monkeypatch)
    sh(f"mkdir ../lib; cd ../lib; {FORMATS[format]}; touch l; git add .; git commit -qm lib", project)
    commands = [
        f"{FORMATS[format]}; echo trees >.gitignore; git add .; git commit -qm one",
        "git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib; git worktree add -q trees/w",
        "git -C lib commit -q --allow-empty -m inner; cd trees/w; git rm -q a.txt; git commit -qm there",
        "rm -rf lib trees .git",
    ]
    there_and_back(commands, between="test ! -e .git || git pack-refs --all")


def test_npm(project):
    need("npm")
    sh(PACKAGES, project)
    npm = "npm --offline --no-audit --no-fund --silent"
    there_and_back([f"{npm} install ./dep.tgz", f"{npm} rm dep"], installs=True)


def test_pip(project):
    for version in (1, 2):
        with zipfile.ZipFile(f"tiny-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tiny.py", f"print({version})\n")
            wheel.writestr(
                f"tiny-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n"
            )
            wheel.writestr(f"tiny-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"tiny-{version}.dist-info/RECORD", "")
    pip = f"unset PYTHONPATH; {sys.executable} -m pip --python env/bin/python install -q --no-index"
    there_and_back([f"{sys.executable} -Im venv --without-pip env; {pip} tiny-1*", f"{pip} tiny-2*"], installs=True)
    assert sh("env/bin/python -Im tiny", project) == "2\n"


def test_make(project):
    def built():
        time.sleep(0.02)
        return sh("make -s; ./app", project)

    need("make", "cc")
    sh(f"{C_PROGRAM}\nprintf 'app\\n*.o\\n' >.gitignore; make", project)
    there_and_back(["sed -i s/built/changed/ main.c; make", "make clean"])
    edit = checkpointed("sed -i s/changed/again/ main.c", project)
    assert built() == "again\n"
    done = undo([edit])
    assert built() == "changed\n"
    undo([done])
    assert built() == "again\n"


def test_tar(project):
    there_and_back(["tar czf all.tgz src link run.sh; rm -r src; gunzip all.tgz", "mkdir x; tar xf all.tar -C x"])


def test_a_folder_that_takes_the_place_of_a_like_one(project):
    sh("mkdir -p old/inner new/inner; echo 1 >old/inner/only; echo 2 >new/inner/other; sleep 0.05", project)
    there_and_back(["rm -r old; mv new old"])


def test_respelling(project):
    composed, decomposed = "caf\u00e9.md", "cafe\u0301.md"
    Path(composed).write_text("the only copy")
    renames = [(composed, decomposed), ("a.txt", "A.TXT"), ("src", "Src")]
    there_and_back([f"mv {old} between; mv between {new}" for old, new in renames])


@pytest.mark.parametrize("seed", range(4))
def test_generated(project, seed):
    need("perl")
    rng = random.Random(seed)
    there_and_back([f"echo {number} >step\n{operations(rng, 25)}" for number in range(3)])


@pytest.mark.parametrize("seed", [11, 17, 30, 35])
def test_generated_after_the_user_has_worked_in_the_dialog(project, seed):
    need("perl")
    rng = random.Random(seed)
    sh(f"{FORMATS['files']}\n{HISTORY}", project)
    point = begin_checkpoint([str(project)])

    with renewing(point) as catch_up:
        for in_git in ("true", "git add -A; git commit -qm mine", "true"):
            sh(f"{operations(rng, 10)}\n{in_git} || true", project)
        catch_up()
    start, started = state(), time.time()
    time.sleep(0.05)
    script, in_git = operations(rng, 25), rng.choice(["true", "git commit -qam new", "git stash -qu"])
    sh(f"echo new >step\n{script}\n{in_git} || true", project)
    end = state()

    done = undo([point.finish(started=started)])
    assert state() == start
    undo([done])
    assert state() == end


@pytest.mark.skipif("HOLDGATE_TEST_CLONES" not in os.environ, reason="it runs below, where files can be cloned")
def test_a_large_file_that_is_cloned(project):
    sh("head -c 40000000 /dev/urandom >big", project)
    free = shutil.disk_usage(".").free
    there_and_back(["echo x | dd of=big conv=notrunc"])
    assert (free - shutil.disk_usage(".").free < 20_000_000, used() > 0) == (True, True)


MOUNTS = {
    "XFS": """truncate -s 400M backing/image; mkfs.xfs -q backing/image; mount -o loop backing/image disk
        export HOLDGATE_TEST_CLONES=1""",
    "like macOS": f""" "$0" {ROOT}/tests/macos/apfs_like.py "$PWD/backing" disk &
        for n in $(seq 300); do mountpoint -q disk && break; sleep 0.1; done; mountpoint -q disk
        export PYTHONPATH={ROOT}/tests/macos""",
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("system", MOUNTS)
def test_all_of_it_on_another_file_system(system):
    need("unshare", "mkfs.xfs", "fusermount3", "lsof")
    # Among few processes `lsof` is quick, and the file system's own ends with the rest.
    apart = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if os.geteuid() or subprocess.run([*apart, "true"], capture_output=True).returncode:
        unavailable("only root may mount a file system")
    tests = f'"$0" -m pytest -qx -p no:cacheprovider --tb=short --basetemp disk/t -k "not on_another" {__file__}'
    script = f"mkdir disk backing; mount -t tmpfs none backing\n{MOUNTS[system]}\n{tests}"
    done = subprocess.run([*apart, "bash", "-ec", script, sys.executable], capture_output=True, text=True)
    assert (done.returncode, " passed" in done.stdout) == (0, True), done.stdout + done.stderr
