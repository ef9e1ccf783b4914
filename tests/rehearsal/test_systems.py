"""Rehearsal for the other kind of user, on odd mounts, on a small disk, and where namespaces are refused."""

import errno
import json
import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from holdgate.rehearsal import _obstacles
from tests.builtin.support import bash
from tests.hooks.support import command
from tests.rehearsal.support import in_namespace, need, script, sh
from tests.support import BIN, ROOT

NOBODY = 65534
NO_NAMESPACES = "echo 0 >/proc/sys/user/max_user_namespaces"  # The limit is that of the test's own namespace.
REHEARSING = "[builtin]\nrehearse = true\n"


def run(argv, stdin=""):
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=200)


def as_nobody(folder, *argv):
    """In a mount namespace of its own, root's closed folders give way to open ones with just what is needed."""
    need("unshare", "setpriv")
    os.chown(folder, NOBODY, NOBODY)
    lines, opened = [], set()
    for number, place in enumerate(
        sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT, folder)})
    ):
        closed = next((above for above in reversed(place.parents) if not above.stat().st_mode & 0o001), None)
        if closed is not None:
            lines.insert(0, f"exec {number + 3}<{shlex.quote(str(place))}")
            if closed not in opened:
                opened.add(closed)
                lines.append(f"mount -t tmpfs -o mode=755 open {shlex.quote(str(closed))}")
            lines.append(
                f"mkdir -p {(quoted := shlex.quote(str(place)))}; mount -c --bind /proc/self/fd/{number + 3} {quoted}"
            )
    lines.append(f'cd {shlex.quote(str(folder))}; exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-ec", "\n".join(lines), "sh", *argv]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_differential.py", "test_differences.py", "test_ways_out.py"])
def test_the_differential_and_the_ways_out_hold_for_the_other_kind_of_user(tmp_path, name):
    """The suite runs them as this user. Root runs them again as nobody, and anyone else as a namespace's root."""
    files = [str(ROOT / "tests/rehearsal" / name)]
    tests = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/tests", *files]
    tests = ["env", f"HOME={tmp_path}", "HOLDGATE_TEST_REQUIRE_ALL=1", *tests]
    need("git", "make", "cc", "npm", "perl")

    done = run(as_nobody(tmp_path, *tests) if os.geteuid() == 0 else in_namespace("true", *tests))

    assert (done.returncode, " passed" in done.stdout) == (0, True), done.stdout + done.stderr


def results(setup, *commands, after="true"):
    program = json.dumps([{"name": "Bash", "args": {"command": command}} for command in commands])
    line = f'"$0" run --format json - >{Path.home()}/outcome.json || true; {after}'
    done = run(in_namespace(setup, "sh", "-c", line, BIN / "holdgate"), program)
    assert done.returncode == 0, done.stderr
    return json.loads((Path.home() / "outcome.json").read_text())["results"], done.stdout


@pytest.mark.slow
def test_where_namespaces_are_refused_verdicts_are_as_without_and_checkpoints_give_undo():
    Path("holdgate.toml").write_text(f'{REHEARSING}[permissions]\nallow = ["Bash(rm notes)"]\n')
    Path("notes").write_text("old")
    run([BIN / "holdgate", "trust"])

    (held, allowed), _ = results(NO_NAMESPACES, script("touch made"), "rm notes")

    assert (held["status"], "rehears" in held["reason"], os.path.exists("made")) == ("held", False, False)
    assert (allowed["status"], allowed["audit"]["rehearsed"], os.path.exists("notes")) == ("applied", False, False)
    assert run(in_namespace(NO_NAMESPACES, BIN / "holdgate", "undo", "--last")).returncode == 0
    assert Path("notes").read_text() == "old"


@pytest.mark.slow
def test_where_namespaces_are_refused_the_commands_name_the_cause_and_the_cure_and_run_nothing():
    doctor = run(in_namespace(NO_NAMESPACES, BIN / "holdgate", "doctor"))
    rehearse = run(in_namespace(NO_NAMESPACES, BIN / "holdgate", "rehearse", "touch made"))

    for said in (doctor.stdout, rehearse.stderr):
        assert ("user namespaces are switched off" in said, "sysctl user.max_user_namespaces=" in said) == (True, True)
    assert (doctor.returncode, rehearse.returncode, os.listdir()) == (0, 1, [])


@pytest.mark.slow
def test_doctor_knows_a_container_whose_seccomp_profile_refuses_namespaces():
    code = """
import ctypes, os, struct, sys
from holdgate.process._bpf import failing, program, this_machine
from holdgate.process._libc import libc
steps = ctypes.create_string_buffer(program(this_machine(), {"unshare": [failing(1)]}))
libc("prctl", 38, 1, 0, 0, 0)
libc("prctl", 22, 2, struct.pack("HP", len(steps) // 8, ctypes.addressof(steps)))
os.execv(sys.argv[1], sys.argv[1:])
"""
    Path("holdgate.toml").write_text(REHEARSING)

    done = run([sys.executable, "-c", code, BIN / "holdgate", "doctor"])

    assert (done.returncode, "cannot rehearse" in done.stdout, "seccomp=unconfined" in done.stdout) == (1, True, True)


@pytest.mark.slow
def test_doctors_cure_for_ubuntu_is_a_profile_for_one_launcher_with_which_commands_are_rehearsed(
    gate, home, monkeypatch
):
    refused = partial(_obstacles.obstacle_at, "mapping ids", errno.EPERM)
    monkeypatch.setattr(_obstacles, "kernel_setting", lambda name: "1")
    monkeypatch.setattr(_obstacles, "_LAUNCHERS", str(home / "libexec"))
    monkeypatch.setattr("holdgate.cli.configuring._doctor.why_no_rehearsal", refused)
    said = command("doctor", code=None)
    lines = said[said.index("sudo install") : said.index("sudo apparmor_parser")]

    sh(lines.replace("sudo ", "").replace("/etc/apparmor.d", str(home)))

    [launcher] = (home / "libexec").iterdir()
    profile = (home / launcher.name).read_text()
    assert (f" {launcher} flags=" in profile, "userns," in profile, "python" in profile) == (True, True, False)
    assert ("--ask-less" in said, _obstacles.view_program()) == (True, [str(launcher)])
    assert (bash(gate, script("touch made")).audit["rehearsed"], os.path.exists("made")) == (True, True)


@pytest.mark.slow
def test_a_command_that_fills_the_disk_is_stopped_and_nothing_of_it_stays():
    Path("holdgate.toml").write_text(REHEARSING)
    small_disk = "mkdir -p ~/.local; mount -t tmpfs -o size=20m small ~/.local"
    filling = script("touch made; head -c 30M /dev/zero >big; sleep 20")

    [result], kilobytes = results(small_disk, filling, after="du -sk ~/.local | cut -f1")

    assert (result["status"], "filling the disk" in result["error"]) == ("failed", True)
    assert (sorted(os.listdir()), int(kilobytes) < 100) == (["holdgate.toml", "job.sh"], True)


@pytest.mark.slow
def test_a_project_with_a_mount_inside_it_is_rehearsed_kept_and_undone():
    Path("holdgate.toml").write_text(REHEARSING)
    sh("mkdir src volume; echo old >top; echo old >src/a; echo gone >gone")
    job = script("echo new >>top; echo new >src/a; echo new >volume/b; echo new >added; rm gone")
    look = "cat top src/a volume/b added gone 2>/dev/null | xargs"
    undoing = f'{look}; "$0" undo --last >/dev/null; {look}'

    [result], seen = results("mount -t tmpfs volume volume; echo old >volume/b", job, after=undoing)

    assert result["audit"]["rehearsed"], result["reason"]
    assert result["audit"]["changes"] == {"added": 1, "changed": 3, "removed": 1}
    assert seen.splitlines() == ["old new new new new", "old old old gone"]
