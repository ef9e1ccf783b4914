"""A rehearsed command leaves the same tree, output and status as a plain one, and its undo the tree at the start."""

import os
import random
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.builtin.support import bash
from tests.rehearsal.support import need, script, sh, snapshot

PYTHON = sys.executable
FILES = """mkdir -p src/lib docs/deep dist; echo one >src/a.txt; echo two >src/lib/b.txt; echo guide >docs/deep/guide.md
echo old >dist/out; printf '#!/bin/sh\\necho run\\n' >run.sh; chmod 755 run.sh; ln -s src/a.txt link
echo dist >.gitignore"""
REPOSITORY = f"{FILES}\ngit init -qb main; git add -A; git commit -qm first"
C_PROGRAM = r"""printf 'app: main.o\n\tcc -o app main.o\nclean:\n\trm -f app main.o\n' >Makefile
printf '#include <stdio.h>\nint main(void) { puts("built"); return 0; }\n' >main.c"""
PACKAGES = """mkdir dep; echo '{"name": "dep", "version": "1.0.0", "bin": {"dep": "cli.js"}}' >dep/package.json
printf '#!/usr/bin/env node\\nconsole.log("dep ran"); process.exit(3)\\n' >dep/cli.js
tar --sort=name --mtime=2026-01-01 -czf dep.tgz dep; rm -r dep
echo '{"name": "app", "version": "1.0.0", "scripts": {"test": "dep"}}' >package.json"""
TESTS = """printf 'def test_good(tmp_path):\\n    (tmp_path / "f").write_text("x")\\n' >test_it.py
printf 'def test_bad():\\n    assert 1 == 2\\n' >>test_it.py"""

CASES = {
    "git": (
        "git",
        REPOSITORY,
        [
            "git checkout -b topic && git mv docs manual && git commit -m move",
            "echo more >>src/a.txt && git stash && git stash pop && git commit -am more && git tag v1",
            "git checkout main && git rm -r src/lib && git commit -m drop && git merge --no-edit topic && git status",
        ],
    ),
    "make and cc": ("make cc", C_PROGRAM, ["make && ./app", "make", "touch main.c && make", "make clean nothing"]),
    "npm": ("npm", PACKAGES, ["npm install --offline --no-audit --no-fund --silent ./dep.tgz", "npm test"]),
    "pip and venv": (
        "",
        "true",
        [
            f"{PYTHON} -m venv --without-pip env",
            f"{PYTHON} -m pip --python env/bin/python install -q --no-index --no-compile ../tiny-1-py3-none-any.whl",
            "env/bin/python -Bc 'import tiny; print(tiny.NAME)'",
        ],
    ),
    "pytest": ("", TESTS, [f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q --basetemp=scratch"]),
    "tar and sed": (
        "tar sed",
        FILES,
        [
            "tar --sort=name -cf all.tar src docs link run.sh && rm -rf src dist && mkdir x && tar -xvf all.tar -C x",
            "sed -i.bak s/guide/manual/ docs/deep/guide.md && ./run.sh && cat link",
        ],
    ),
}


def varies(path):
    """What holds inode numbers or the time of day."""
    return path.endswith(("/.git/index", ".pyc", "/RECORD"))


def stays(path):
    """What an undo leaves on purpose, or cannot put back to the byte."""
    return "/.git/objects" in path or "/.git/logs" in path or path.endswith("/.git/index")


def without_durations(text):
    return re.sub(r" in [\d.]+s", "", text)


def start_afresh(project, setup):
    os.chdir(project.parent)
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir()
    os.chdir(project)
    sh(f"{setup}\nfind . -exec touch -h -d 2026-01-01 {{}} +")


def compare(gate, project, setup, commands):
    start_afresh(project, setup)
    plain = []
    for command in commands:
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        output = done.stdout + (done.stderr and f"[stderr]\n{done.stderr}")
        plain.append((done.returncode, without_durations(output), snapshot(skip=varies)))

    start_afresh(project, setup)
    undos = []
    for command, expected in zip(commands, plain, strict=True):
        before, result = snapshot(skip=stays), bash(gate, command, cwd=project)
        assert result.audit.get("rehearsed"), result
        assert (result.audit["exit_code"], without_durations(result.output), snapshot(skip=varies)) == expected
        undos.append((result.run_id, before))

    for run, before in reversed(undos):
        assert gate.undo(run).ok
        assert snapshot(skip=stays) == before
        if os.path.isdir(".git"):
            assert sh("git fsck --full --no-dangling 2>&1") == ""
    if os.path.isdir(".git"):
        assert sh("git status --porcelain") == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_real_tools_do_the_same_rehearsed_and_are_undone(gate, tmp_path, name):
    programs, setup, commands = CASES[name]
    need(*programs.split())
    with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "NAME = 'tiny'\n")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    compare(gate, tmp_path / "project", setup, commands)


NAMES = ["a", "b", "c d", "é,:"]
OPERATIONS = [
    "mkdir -p {0}",
    "mkdir -p {0}",
    "echo {n} >{0}",
    "echo {n} >{0}",
    "echo {n} >>{0}",
    ": >{0}",
    "rm -rf {0}",
    "rmdir {0}",
    "mv -T {0} {1}",
    "cp -RT {0} {1}",
    "perl -e 'rename shift, shift or exit 1' {0} {1}",
    "perl -e 'rename shift, shift or exit 1' {0} {1}",
    "ln -sT nowhere/{n} {0}",
    "chmod {mode} {0}",
    "touch {0}",
]


def operation(rng):
    def path():
        return "'" + "/".join(rng.choices(NAMES, k=rng.choice([1, 1, 2, 2, 3]))) + "'"

    return rng.choice(OPERATIONS).format(path(), path(), n=rng.randrange(99), mode=rng.choice([700, 750, 755, 711]))


def operations(rng, count):
    """File operations on a few short paths. Many fail, and they must fail alike."""
    return "\n".join(f"{{ {operation(rng)}; }} 2>/dev/null && echo yes || echo no" for _ in range(count))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_generated_file_operations_do_the_same_rehearsed_and_are_undone(gate, tmp_path, seed):
    need("perl")
    rng = random.Random(seed)
    setup = "mkdir -p a/a/a a/b b/a 'c d'; echo 1 >a/b/a; echo 2 >b/b; echo 3 >a/a/a/a\n" + operations(rng, 15)
    jobs = [tmp_path / f"job{number}.sh" for number in range(2)]
    for job in jobs:
        job.write_text(operations(rng, 30))
    setup += "\ncp ../job*.sh ."
    compare(gate, tmp_path / "project", setup, [f"bash {job.name}" for job in jobs])


def test_a_folder_that_existed_before_can_be_renamed_and_keeps_its_mode_and_times(gate):
    sh("mkdir -p old/inner; echo x >old/inner/f; chmod 750 old/inner; touch -d 2001-01-01 old/inner/f")
    time = os.stat("old/inner/f").st_mtime_ns

    result = bash(gate, f"{PYTHON} -c \"import os; os.rename('old', 'new')\"")

    assert (result.status, os.listdir()) == ("applied", ["new"])
    assert (os.stat("new/inner").st_mode & 0o777, os.stat("new/inner/f").st_mtime_ns) == (0o750, time)


def test_signals_pipes_and_terminals_behave_as_they_do_outside(gate):
    job = "yes | head -1; echo ${PIPESTATUS[0]}; echo late > >(sleep 0.1; cat >late); umask; echo x >/dev/stderr"
    job += f"; {PYTHON} -c 'import multiprocessing, os; multiprocessing.Lock(); os.openpty()'; kill -USR1 $$"

    result = bash(gate, f"exec {script(job)}")

    assert result.output == f"y\n141\n{sh('umask')}[stderr]\nx\n"
    assert (result.error, Path("late").read_text()) == (
        "the command was ended by signal 10 (User defined signal 1)",
        "late\n",
    )
