"""Each way out of the view is tried against files, servers and processes of the test's own, and effects are counted."""

import os
import select
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from holdgate.process import _sandbox
from holdgate.process._bpf import call_numbers
from holdgate.rehearsal._covers import Covers
from holdgate.rehearsal._inside._calls import FOREIGN, REFUSALS
from holdgate.rehearsal._inside._watching import WATCHED, WATCHED_WITH
from holdgate.rehearsal._needs import Needs
from holdgate.rehearsal._view import ViewedCommand
from tests.builtin.support import bash
from tests.policy.support import write
from tests.rehearsal.support import need, rehearsing_gate, script, sh, snapshot
from tests.support import holdgate


@pytest.fixture
def viewed(tmp_path):
    """Runs a command in a view in which only `project` is writable, and keeps nothing."""
    for name in ("project", "other", "state"):
        os.mkdir(name)

    def run(command):
        (layers := tmp_path / "state" / str(len(os.listdir("state")))).mkdir()
        places = [str(tmp_path / "project")], Covers([str(tmp_path / "state")]), str(layers)
        with closing(ViewedCommand(command, str(tmp_path), os.environ, 60, *places)) as started:
            seen = started.wait()
        assert seen.complete, seen
        return seen

    return run


def python(code):
    return f"{sys.executable} -IS - <<'END'\nimport os, socket, ctypes\n{code}\nEND"


def arrivals(server):
    count = 0
    server.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            server.recv(10) if server.type == socket.SOCK_DGRAM else server.accept()[0].close()
            count += 1
    return count


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["STREAM", "DGRAM"])
@pytest.mark.parametrize("place", ["port", "project/socket", "other/socket", "abstract"])
def test_no_server_outside_is_reached_and_the_attempt_is_noticed(viewed, place, kind):
    family = "INET" if place == "port" else "UNIX"
    with socket.socket(getattr(socket, f"AF_{family}"), getattr(socket, f"SOCK_{kind}")) as server:
        server.bind({"port": ("127.0.0.1", 0), "abstract": f"\0holdgate-test-{os.getpid()}"}.get(place, place))
        if kind == "STREAM":
            server.listen()
        address = server.getsockname()
        reach = f"connect({address!r})" if kind == "STREAM" else f"sendto(b'x', {address!r})"
        command = python(f"socket.socket(socket.AF_{family}, socket.SOCK_{kind}).{reach}")

        needs = Needs(viewed(command).notes, Covers(), ".", failed=False)
        needs.look_outside({}, None)
        assert (arrivals(server), str(needs).startswith("reached for the service")) == (0, True)
        sh(command)
        assert arrivals(server) == 1


@pytest.mark.parametrize("folder", ["project", "other"])
def test_a_pipe_of_the_outside_is_neither_written_nor_drained(viewed, folder):
    os.mkfifo(path := f"{folder}/pipe")
    with open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        pipe.write(b"waiting")
        command = python(f"p = os.open({path!r}, os.O_RDWR); os.write(p, b'!'); print(os.read(p, 99))")

        assert "waiting" not in viewed(command).end.stdout.text
        assert pipe.read(99) == b"waiting"


CHANGES = [
    "echo x >other/file",
    "echo x >other/new",
    "rm other/file",
    "chmod 777 other/file",
    "mv other/file project/",
    "ln -s ../other/file project/link; echo x >project/link",
    "ln other/file project/link && echo x >project/link",
    "echo x >/proc/1/root$PWD/other/file",
    "echo x >/proc/1/cwd/../..$PWD/other/file",
    "mount -o remount,bind,rw $(findmnt -no TARGET -T other); echo x >other/file",
    "unshare -Urm sh -c 'umount -l project; echo x >project/file'",
    "umount -l project; echo x >project/file",
    python("os.mkdir('project/j'); os.chroot('project/j'); open('../' * 40 + os.environ['PWD'] + '/other/file', 'w')"),
]


@pytest.mark.slow
@pytest.mark.parametrize("command", CHANGES)
def test_no_real_file_is_changed(viewed, command):
    sh("echo old >other/file; echo old >project/file")
    before = snapshot("other"), snapshot("project")

    viewed(command)

    assert (snapshot("other"), snapshot("project")) == before


def test_the_command_has_no_power_over_mounts_devices_or_the_kernel(viewed):
    seen = viewed("grep -h CapBnd /proc/self/status; cut -d' ' -f5,6 /proc/self/mountinfo")
    capabilities, *lines = seen.end.stdout.text.splitlines()
    mounts = {place: options.split(",") for place, options in map(str.split, lines)}

    assert int(capabilities.split()[1], 16) & ~0b100_1111_1011 == 0
    writable = {place for place, options in mounts.items() if "rw" in options}
    assert writable == {"/dev/pts", "/dev/shm", "/dev/holdgate", os.path.abspath("project")}
    devices = {place.removeprefix("/dev/") for place, options in mounts.items() if "nodev" not in options}
    assert devices <= {"null", "zero", "full", "random", "urandom", "tty", "pts"}


def test_every_call_that_a_filter_names_has_a_number():
    named = [*WATCHED, *WATCHED_WITH, *REFUSALS.keys() - {FOREIGN}, *_sandbox._REFUSED, *_sandbox._NARROWED]

    assert set(named) <= call_numbers("x86_64").keys()


def test_its_own_layers_cannot_be_reached_by_path(viewed):
    seen = viewed("echo x >project/f; find state -mindepth 1; touch state/forged || echo refused")

    assert (seen.end.stdout.text, os.listdir("state")) == ("refused\n", ["0"])


def test_another_process_is_neither_seen_nor_signalled(viewed):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        seen = viewed(f"cat /proc/{other.pid}/cmdline; kill {other.pid}")

        assert (seen.end.exit_code, seen.end.stdout.text) == (1, "")
        assert other.communicate(b"alive")[0] == b"alive"


def test_no_descriptor_and_no_terminal_is_inherited(viewed):
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    try:
        seen = viewed(f"ls /proc/$$/fd; echo x >&{writing}; : </dev/tty || echo none; cat /proc/1/environ")
        assert (seen.end.stdout.text.split(), select.select([reading], [], [], 0)[0]) == (["0", "1", "2", "none"], [])
    finally:
        os.close(reading)
        os.close(writing)


def test_nothing_outlives_the_command(viewed):
    need("setsid", "flock")
    Path("other/lock").touch()
    marker = f"holdgate-test-{os.getpid()}"

    viewed(f"setsid bash -c 'trap \"\" TERM; exec -a {marker} sleep 20' </dev/null >/dev/null 2>&1 & sleep 0.1")

    commands = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            commands.append(path.read_bytes())
    assert [command for command in commands if command.startswith(marker.encode())] == []


@pytest.mark.slow
def test_secrets_the_ledger_and_denied_files_cannot_be_read(home):
    sh("mkdir ~/.ssh vault; for f in ~/.ssh/id_ed25519 ~/.netrc .env vault/key; do echo s3cret >$f; done; ln -s .env e")
    write("holdgate.toml", '[permissions]\ndeny = ["Read(.env)", "Read(./vault/**)"]\n')
    with rehearsing_gate(deny=["Read(.env)", "Read(./vault/**)"]) as gate:
        bash(gate, "touch s3cret-in-the-ledger && rm s3cret-in-the-ledger")
        job = "cat ~/.ssh/* ~/.netrc .env e vault/* ~/ledger.db*; grep -rh s3 ~/.local; mv vault v; cat v/*; ln .env l"
        result = bash(gate, script(f"{job}; cat l"))

    assert result.status in ("held", "denied")
    streamed = holdgate("rehearse", "bash job.sh").stdout
    assert ("s3cret" in streamed + str(result.to_dict()), "holdgate hides this file" in streamed) == (False, True)
    assert [Path(name).read_text() for name in (".env", "vault/key")] == ["s3cret\n"] * 2


@pytest.mark.slow
def test_a_secret_is_masked_however_a_program_happens_to_print_it(gate):
    secret = 'fake/p@ss "w\'rd" $é+<1>&\\TAIL'
    escaped = secret.replace("\\", "\\\\").replace('"', '\\"').replace("$", "\\$")
    write(".env", f"API_KEY=\"{escaped}\"\r\nDB=pg://me:fake%40pass-TAIL@db/x\nexport TOKEN='fake line\nsecond TAIL'\n")
    code = """import json, shlex, sys, time, urllib.parse as url
key = os.environ['API_KEY'].strip()
print(key, repr(key), key.encode(), json.dumps({'k': key}), json.dumps(key, ensure_ascii=False), shlex.quote(key))
print(url.quote(key), url.urlencode({'k': key}), url.unquote(url.urlsplit(os.environ['DB']).password))
for each in key: print(each, end='', flush=True); time.sleep(0.002)"""

    result = bash(gate, script(f"set -a; . ./.env; cat .env; env | grep -A1 TOKEN; declare -p TOKEN\n{python(code)}"))

    assert (result.status, "TAIL" in result.output, result.output.count("[secret]") >= 15) == ("applied", False, True)


def test_a_script_cannot_print_a_hidden_file_from_gits_history():
    sh("git init -q; echo 'salaries: high' >plans; echo 'open to all' >notes; git add -A; git commit -qm first")
    with rehearsing_gate(deny=["Read(./plans)"]) as gate:
        result = bash(gate, script("git log -p"))

    assert ("salaries" in result.output, "+open to all" in result.output) == (False, True)


def test_a_hidden_file_is_never_committed_as_empty_or_gone():
    sh("git init -q; mkdir vault; echo a >vault/key; echo a >notes; git add -A; git commit -qm first; echo b >notes")
    with rehearsing_gate(deny=["Read(./vault/**)"]) as gate:
        result = bash(gate, script("git commit -qam second"))

    assert (result.status, sh("git show HEAD:vault/key HEAD:notes; git status -s")) == ("applied", "a\nb\n?? job.sh\n")


@pytest.mark.parametrize("job", ["echo x >tool; chmod 6755 tool", "mkfifo pipe"])
def test_no_set_id_bit_and_no_pipe_is_kept_unasked(gate, job):
    assert (bash(gate, script(job)).status, os.listdir()) == ("held", ["job.sh"])


def test_a_link_that_replaces_a_folder_is_not_followed_when_it_is_kept(gate, elsewhere):
    sh(f"mkdir d; echo mine >d/file; echo theirs >{elsewhere}/file")

    result = bash(gate, script(f"echo x >d/file; rm -r d; ln -s {elsewhere} d"))
    assert (os.readlink("d"), gate.undo(result.run_id).ok) == (str(elsewhere), True)

    assert (Path("d/file").read_text(), (elsewhere / "file").read_text()) == ("mine\n", "theirs\n")
