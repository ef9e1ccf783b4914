"""`holdgate rehearse` and `holdgate doctor`."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from holdgate import Approvals, Gate
from holdgate.serve import inbox_app
from tests.desk import desk_tools
from tests.rehearsal.support import left_in_store, sh, snapshot
from tests.serve.inbox_support import TOKENS, client, served
from tests.support import BIN, holdgate


@pytest.mark.slow
def test_rehearse_shows_the_output_and_the_changes_and_how_to_take_them_back():
    sh("mkdir build; echo old >build/app")
    before = snapshot()

    done = holdgate("rehearse", "rm -rf build && echo making && echo warning >&2 && touch app; exit 3")

    assert (done.returncode, done.stderr, os.listdir()) == (3, "warning\n", ["app"])
    assert done.stdout.startswith("making\n")
    assert [line.split() for line in done.stdout.splitlines()[3:5]] == [["added", "app"], ["removed", "build/app"]]
    assert holdgate(*done.stdout.splitlines()[-1].split()[1:]).returncode == 0
    assert snapshot() == before


@pytest.mark.slow
def test_a_dry_run_shows_the_diff_and_keeps_nothing():
    Path("my notes").write_text("old\n")

    done = holdgate("rehearse", "--dry-run", "--", "sed", "-i", "s/old/new/", "my notes")

    assert (done.returncode, "-old" in done.stdout, "+new" in done.stdout) == (0, True, True)
    assert (Path("my notes").read_text(), left_in_store()) == ("old\n", [])


@pytest.mark.slow
def test_a_change_at_home_waits_for_approve(home):
    held = json.loads(holdgate("rehearse", "--format", "json", "echo x >~/notes").stdout)
    assert (held["result"]["status"], (home / "notes").exists()) == ("held", False)
    assert held["files"] == [{"path": str(home / "notes"), "change": "added"}]

    assert holdgate("approve", held["result"]["proposal_id"]).returncode == 0
    assert (home / "notes").read_text() == "x\n"


def held_rehearsal():
    """It notes each time that it runs, in a file at home."""
    return json.loads(holdgate("rehearse", "--format", "json", "echo x >>~/notes").stdout)["result"]


def approve_in_the_inbox(id, source):
    with served(inbox_app(source, tokens=TOKENS)) as url, client(url) as alice:
        version = alice.get(f"/api/proposals/{id}").json()["proposal"]["version"]
        assert alice.post(f"/api/proposals/{id}/approve", json={"version": version}).is_success


@pytest.mark.slow
@pytest.mark.parametrize("source", [Approvals, lambda: Gate(desk_tools())], ids=["no gate", "another gate"])
def test_an_approval_in_the_inbox_keeps_a_held_rehearsal_once(home, source):
    held = held_rehearsal()

    with source() as opened:
        approve_in_the_inbox(held["proposal_id"], opened)

    assert (home / "notes").read_text() == "x\n"
    assert (holdgate("approve", held["proposal_id"]).returncode, (home / "notes").read_text()) == (1, "x\n")
    assert (holdgate("undo", "--last").returncode, (home / "notes").exists()) == (0, False)


@pytest.mark.slow
def test_approve_keeps_a_rehearsal_that_was_approved_on_another_machine(home, monkeypatch, tmp_path_factory):
    held = held_rehearsal()
    with Approvals() as approvals, monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        approve_in_the_inbox(held["proposal_id"], approvals)
    assert not (home / "notes").exists()

    assert holdgate("approve", held["proposal_id"]).returncode == 0
    assert (home / "notes").read_text() == "x\n"


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "kept"), [(b"y\n", True), (b"\n", False)])
def test_at_a_terminal_the_person_is_asked(home, answer, kept):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answer)
        done = subprocess.run(
            [BIN / "holdgate", "rehearse", "echo x >~/notes"], stdin=theirs, stdout=theirs, timeout=60
        )
        assert b"Keep these changes?" in os.read(ours, 10_000)
    finally:
        os.close(ours)
        os.close(theirs)

    assert (done.returncode == 0, (home / "notes").exists()) == (kept, kept)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ['deny = ["Bash(touch *)"]', 'deny = ["Edit(./made)"]', 'ask = ["Bash(touch *)"]'])
def test_the_rules_of_the_project_hold_for_it_too(rule):
    Path("holdgate.toml").write_text(f"[permissions]\n{rule}\n")

    assert (holdgate("rehearse", "touch made").returncode, os.path.exists("made")) == (1, False)


@pytest.mark.slow
def test_output_comes_while_it_runs_and_an_interrupt_keeps_nothing():
    argv = [BIN / "holdgate", "rehearse", "touch made; echo started; sleep 20"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]

    assert (process.returncode != 0, b"was stopped" in said, os.listdir(), left_in_store()) == (True, True, [], [])


def states(done):
    return {check["name"]: check["state"] for check in json.loads(done.stdout)["checks"]}


@pytest.mark.slow
def test_doctor_finds_a_sound_machine_sound():
    done = holdgate("doctor", "--format", "json")

    assert (done.returncode, states(done)["rehearsal"], os.listdir()) == (0, "ok", [])


@pytest.mark.slow
def test_doctor_goes_on_past_a_broken_file_and_needs_no_git_for_undo():
    Path("holdgate.toml").write_text("[builtin]\nrehearse = 'yes'\n")

    done = holdgate("doctor", "--format", "json", env={**os.environ, "PATH": "/nowhere"})

    assert (done.returncode, states(done)["settings"], states(done)["undo data"]) == (1, "broken", "ok")
