"""An undo takes back a call's own changes, and leaves those of other calls, of programs and of the user."""

import os
import re
import time

import pytest

from holdgate.changes import _snapshot
from holdgate.changes._checkpoint import begin_checkpoint
from holdgate.changes._undo import undo
from holdgate.hooks import _formatters
from tests.changes.support import sh
from tests.hooks.support import Agent, command, files
from tests.policy.support import write
from tests.undo.support import begin, run_of, text


@pytest.fixture
def other():
    other = Agent("claude", session="other")
    other.prompt("The other work.")
    return other


def test_another_sessions_edit_during_a_command_stays_and_is_named(agent, other):
    call = begin(agent, "sh build.sh")
    other.write("feature.txt", "theirs\n")
    write("built.txt", "built\n")
    agent.report(call)

    said = command("undo", run_of("Do the good work."))

    assert (text("feature.txt"), text("built.txt")) == ("theirs\n", None)
    assert f"feature.txt (Write in run {run_of('The other work.')} changed it)" in said


def test_an_undo_during_a_command_is_not_that_commands_work(agent, other):
    other.write("app.txt", "theirs\n")
    call = begin(agent, "sh build.sh")
    command("undo", run_of("The other work."))
    write("built.txt", "built\n")
    agent.report(call)

    command("undo", "--last")
    assert (text("app.txt"), text("built.txt")) == ("one\n", None)


@pytest.mark.parametrize("both_have_ended", [False, True])
def test_a_file_that_either_of_two_commands_may_have_changed_needs_both_undone(agent, other, both_have_ended):
    first, second = begin(agent, "sh build.sh"), begin(other, "sh lint.sh")
    write("app.txt", "by either\n")
    other.report(second)
    if both_have_ended:
        agent.report(first)

    said = command("undo", run_of("The other work."), code=1)

    assert ("`sh build.sh`, which ran at the same time" in said, text("app.txt")) == (True, "by either\n")


def test_two_overlapping_commands_are_undone_together_as_the_refusal_says(agent, other):
    start, first, second = files(), begin(other, "sh build.sh"), begin(agent, "sh lint.sh")
    write("app.txt", "by either\n")
    agent.report(second)
    other.report(first)

    said = command("undo", "--last", code=1)
    command(*said.split("`holdgate ")[1].split("`")[0].split())
    assert files() == start


def test_a_command_in_the_background_and_one_within_it_are_undone_to_the_start(agent):
    agent.report(begin(agent, "sh watch.sh", run_in_background=True))
    write("app.txt", "by the first\n")
    agent.run("echo second >> app.txt")
    write("app.txt", "by the first again\n")
    agent.prompt()

    assert "Uncertain: app.txt" in command("undo", "--last")
    assert text("app.txt") == "one\n"


@pytest.mark.parametrize("found", ["one\n", "by the command or the user\n"])
def test_a_change_that_an_edit_found_during_a_background_command_is_named_and_can_be_taken_back(agent, found):
    agent.report(begin(agent, "sh watch.sh", run_in_background=True))
    write("app.txt", found)
    agent.write("app.txt", "edited\n")
    agent.prompt()

    said = command("undo", "--last")
    assert (text("app.txt"), "app.txt (what changed there earlier" in said) == (found, found != "one\n")
    if found != "one\n":
        command("undo", run_of("Do the good work."), "--only", "app.txt", "--force")
        assert text("app.txt") == "one\n"


@pytest.mark.slow
def test_what_the_user_saved_just_before_answering_the_dialog_stays(agent):
    call = begin(agent, "sh tidy.sh")
    write("app.txt", "an hour of mine\n")
    time.sleep(0.7)
    began = time.monotonic()
    sh("echo made > made.txt; sleep 0.4; rm -r src", ".")
    agent.report({**call, "duration_ms": 1000 * (time.monotonic() - began)})

    assert "app.txt (it changed before the command started)" in command("undo", "--last")
    assert (text("app.txt"), text("made.txt"), text("src/lib.txt")) == ("an hour of mine\n", None, "lib\n")


@pytest.mark.parametrize("by", ["a watcher", "another agent"])
def test_what_is_known_to_be_anothers_work_does_not_date_a_commands_start(agent, other, monkeypatch, by):
    monkeypatch.setattr("holdgate.hooks._after_call.NO_DIALOG", -1)
    monkeypatch.setattr("holdgate.changes._start._SLACK", 0)
    call = begin(agent, "sed -i s/one/two/ app.txt" if by == "a watcher" else "sh x.sh")
    write("app.txt", "two\n")
    time.sleep(0.15)
    (write if by == "a watcher" else other.write)("theirs.txt", "theirs\n")
    agent.report({**call, "duration_ms": 1})

    command("undo", run_of("Do the good work."))
    assert (text("app.txt"), text("theirs.txt")) == ("one\n", "theirs\n")


def test_where_a_time_of_birth_can_be_set_back_the_inode_tells_an_unpacked_file(agent, monkeypatch):
    older, mark, newer = sorted((write(f"~/{name}", name) for name in "abc"), key=lambda path: os.stat(path).st_ino)
    monkeypatch.setattr("holdgate.changes._file_state._SETS_BIRTH_BACK", True)
    monkeypatch.setattr("holdgate.changes._own_changes.checkpoint_file", lambda id: str(mark))
    time.sleep(0.02)
    call = begin(agent, "sh x.sh")
    os.rename(older, "moved")
    os.rename(newer, "unpacked")
    agent.report(call)

    command("undo", "--last")
    assert (os.path.exists("moved"), os.path.exists("unpacked")) == (True, False)


def test_a_file_system_that_counts_whole_seconds_does_not_date_a_commands_work_before_its_start(agent, monkeypatch):
    def coarse(status, exact=_snapshot._facts):
        return *exact(status)[:4], status.st_ctime_ns // 10**9 * 10**9, *exact(status)[5:]

    monkeypatch.setattr("holdgate.changes._copies.settles_at", lambda facts: 0)
    monkeypatch.setattr(_snapshot, "_facts", coarse)
    monkeypatch.setattr("holdgate.changes._own_changes.birth_of", lambda path: coarse(os.lstat(path))[4])
    start, point, started = files(), begin_checkpoint(["."]), time.time()
    sh("echo more >> app.txt; rm src/lib.txt; touch made", ".")

    undo([point.finish(started=started)])
    assert files() == start


@pytest.mark.parametrize("script", ["rm -r src", "mv src lib", "mkdir -p a/b && cp -r src a/b", "sed -i s/l/x/ src/*"])
def test_what_a_commands_text_proves_it_not_to_touch_stays_although_the_host_tells_no_times(agent, script):
    write("old.txt")
    start, call = files(), begin(agent, script)
    sh(f"rm old.txt; echo mine > app.txt; {script}", ".")
    agent.report(call)

    assert "app.txt, old.txt (the command does not touch it)" in command("undo", "--last")
    del start["old.txt"]
    assert (files(), os.path.exists("a")) == (start | {"app.txt": "mine\n"}, False)


@pytest.mark.parametrize("script", [
    "echo more >> twin", "echo more >> link", "ln -s app.txt l; echo more >> l", "sh x.sh > out", "mv -b twin app.txt",
    "cp -r new/. .", "mv new/* src", "touch a; git commit -qam work", "sed -i 'w made' twin", "rmdir -p empty/inner",
    "cd src && rm lib.txt", "touch a; echo x | xargs touch", 'touch a "$(echo b)"',
])  # fmt: skip
def test_what_a_command_changes_without_naming_it_is_still_its_own(agent, script):
    sh("ln app.txt twin; ln -s src/lib.txt link; echo 'rm -r src' > x.sh; mkdir -p new/src empty/inner", ".")
    sh("echo new > new/src/lib.txt; echo dirty >> app.txt", ".")
    start = files()

    assert agent.run(script).done.returncode == 0
    assert ("Not taken back" in command("undo", "--last"), files(), os.listdir("empty")) == (False, start, ["inner"])


@pytest.mark.parametrize(
    "next_event", [lambda agent: agent.send("Stop"), Agent.prompt, lambda agent: agent.judge("ls")]
)
def test_a_formatters_change_counts_as_the_edits(agent, next_event):
    agent.write("app.txt", "x   =   1\n")
    time.sleep(0.02)
    write("app.txt", "x = 1\n")
    next_event(agent)

    assert "+x = 1" in command("diff")
    command("undo", "--last")
    assert text("app.txt") == "one\n"
    command("redo")
    assert text("app.txt") == "x = 1\n"


@pytest.mark.parametrize("why", ["too late", "after the next event", "another call's"])
def test_any_other_change_after_an_edit_is_not_the_edits(agent, other, why, monkeypatch):
    agent.write("app.txt", "the agent's\n")
    time.sleep(0.02)
    if why == "too late":
        monkeypatch.setattr(_formatters, "SECONDS", 0)
    elif why == "after the next event":
        agent.judge("ls")
    (other.write if why == "another call's" else write)("app.txt", "mine\n")
    agent.send("Stop")

    assert "+the agent's" in command("diff", run_of("Do the good work."))
    command("undo", run_of("Do the good work."), code=1)
    assert text("app.txt") == "mine\n"


def test_ignored_output_that_has_changed_since_is_left_and_stops_nothing(agent):
    write("test.sh", "mkdir -p ignored; date +%s%N > ignored/report")
    agent.write("app.txt", "bad\n")
    agent.run("sh test.sh")
    sh("sh test.sh", ".")

    assert "ignored/report" in command("undo", "--last")
    assert (text("app.txt"), os.path.exists("ignored/report")) == ("one\n", True)
    assert "no run of this project" in command("undo", "--last", code=1)


def test_a_servers_log_is_left_and_stops_nothing(agent):
    with open("nohup.out", "a", buffering=1) as log:
        call = begin(agent, "sed -i s/one/bad/ app.txt")
        write("app.txt", "bad\n")
        log.write("reloading\n")
        agent.report(call)
        said = command("undo", "--last")

    assert (text("app.txt"), text("nohup.out"), "nohup.out" in said) == ("one\n", "reloading\n", True)


@pytest.mark.parametrize(("before", "script", "only_copy"), [
    ("mkdir ignored; echo rows > ignored/orders.csv", "mv ignored/orders.csv .", "cat ignored/orders.csv"),
    ("mkdir ~/Downloads; echo rows > ~/Downloads/a.txt", "mv ~/Downloads/a.txt .", "cat ~/Downloads/a.txt"),
    ("mkdir ignored; echo rows | gzip > ignored/a.gz", "gunzip ignored/a.gz", "gunzip < ignored/a.gz"),
    ("echo rows > app.txt; git stash -q", "git stash pop", "git show stash:app.txt"),
    ("mkdir ignored; echo rows > ignored/db; echo 'rm ignored/db' > x.sh", "sh x.sh", "cat ignored/db"),
])  # fmt: skip
def test_the_only_copy_of_something_is_back_where_it_was(agent, before, script, only_copy):
    sh(before, ".")
    start = files() if "gz" not in script else None
    agent.run(script)

    command("undo", "--last")
    assert (sh(only_copy, "."), start and files()) == ("rows\n", start)


def test_the_branch_goes_back_with_the_files(agent):
    sh("git checkout -qb feature; echo two > app.txt; git commit -qam two; git checkout -q main", ".")
    agent.run("git checkout feature")

    command("undo", "--last")
    assert sh("git status -sb", ".") == "## main\n"


@pytest.mark.parametrize(
    "scripts",
    [
        ["echo two > app.txt; git commit -qam two; rm -rf .git"],
        ["git add --renormalize .; git write-tree", "rm -rf .git"],
    ],
)
def test_a_removed_repository_is_whole_again_although_git_had_renewed_the_times_of_its_objects(agent, scripts):
    for script in scripts:
        agent.run(script)

    command("undo", "--last")
    assert sh("git fsck --no-dangling 2>&1; git log --format=%s", ".") == "start\n"


@pytest.mark.slow
def test_a_repository_that_a_file_has_replaced_is_undone_and_redone(agent):
    sh("git clone -q . inner", ".")
    agent.run("git -C inner init -q --separate-git-dir ../ignored")

    command("undo", "--last")
    assert sh("git -C inner rev-parse --git-dir; git -C inner fsck 2>&1", ".") == ".git\n"
    command("redo")
    assert (os.path.isfile("inner/.git"), sh("git -C inner log --format=%s", ".")) == (True, "start\n")


def test_the_next_build_is_right(agent):
    write("Makefile", "out.log: app.txt\n\tcp app.txt out.log\n")
    agent.run("echo bad > app.txt")
    sh("sleep 0.02; make; sleep 0.02", ".")

    command("undo", "--last")
    sh("make", ".")
    assert text("out.log") == "one\n"


def test_work_in_an_ignored_worktree_is_undone_and_redone_from_there(agent, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", os.getcwd())
    sh("git worktree add -q ignored/fix; echo uncommitted >> ignored/fix/app.txt", ".")
    monkeypatch.chdir("ignored/fix")
    agent.project = os.getcwd()
    agent.run("sed -i /uncommitted/d app.txt")

    command("undo", "--last")
    assert text("app.txt") == "one\nuncommitted\n"
    command("redo")
    assert text("app.txt") == "one\n"


@pytest.mark.parametrize("script", [
    "git -C ~/other commit -qam two", "cd ~/other && git commit -qam two", "find ~/data -type f -delete",
    "find ~/data -type f | xargs rm", "find ~/data -type f -exec sed -i s/1/2/ {} +", "find node_modules/* -delete",
])  # fmt: skip
def test_the_places_outside_in_which_a_command_says_that_it_works_are_covered(agent, script):
    sh("git clone -q . ~/other; echo two > ~/other/app.txt; mkdir ~/data; echo 1 > ~/data/f", ".")
    sh("mkdir node_modules; cp -r ~/data node_modules", ".")

    def state():
        return sh("git -C ~/other status -sb; grep -r . ~/data node_modules", ".")

    start = state()
    agent.run(script)
    assert state() != start
    command("undo", "--last")
    assert state() == start


def test_many_changes_among_installed_packages_are_listed_as_their_folder(agent):
    sh("mkdir -p node_modules/old", ".")
    call = begin(agent, "npm install")
    sh("cd node_modules; for name in a b c d; do mkdir $name; touch $name/index.js; done", ".")
    agent.report(call)

    assert "restored node_modules/ (4 files)" in command("undo", "--last")


@pytest.mark.parametrize("marker", ["fixture/node_modules/package/index.js", "cache/CACHEDIR.TAG"])
def test_a_folder_that_git_tracks_goes_back_with_the_branch_although_a_tool_could_rebuild_it(agent, marker):
    write(marker, "one\n")
    sh(f"git add -A; git commit -qm one; git checkout -qb two; echo two > {marker}; git commit -qam two", ".")
    agent.run("git checkout -q -")
    assert text(marker) == "one\n"

    command("undo", "--last")
    assert (text(marker), sh("git status -sb", ".")) == ("two\n", "## two\n")


def test_the_packages_that_a_submodule_tracks_go_back_with_its_head(agent):
    write(marker := "my_node_modules_action/node_modules/package/index.js", "one\n")
    sh(f"cd {(sub := marker.split('/')[0])}; git init -q; git add -A; git commit -qm one", ".")
    sh(f"git submodule add -q ./{sub}; git commit -qm sub; echo two > {marker}; git -C {sub} commit -qam two", ".")
    agent.run("git submodule update")
    assert text(marker) == "one\n"

    command("undo", "--last")
    assert (text(marker), sh("git status -s", sub)) == ("two\n", "")


def test_two_turns_that_take_turns_at_a_file_are_undone_together_as_the_refusal_says(agent):
    other = Agent("claude", session="s-2")
    other.prompt("Meanwhile.")
    for number, writer in enumerate([agent, other, agent]):
        writer.write("app.txt", f"{number}\n")

    command(*re.findall(r"`holdgate (undo --from \w+)` takes back both", command("undo", "--last", code=1))[0].split())
    assert text("app.txt") == "one\n"


@pytest.mark.parametrize("script", ["git rm -qr src", "rm -r src", "mv src lib", "git checkout -q -"])
def test_by_products_that_git_tracks_come_back(agent, script):
    sh("git checkout -qb two; mkdir src/__pycache__; echo a | tee src/.DS_Store src/__pycache__/a.pyc", ".")
    sh("git add -A; git commit -qm two", ".")
    agent.run(script)
    assert text("src/.DS_Store") is None

    assert "pycache" not in command("undo", "--last")
    assert sh("git status -sb", ".") == "## two\n"


def test_a_write_that_stays_under_a_hard_link_elsewhere_is_named(agent):
    sh("ln app.txt ~/store.txt; ln src/lib.txt twin.txt", ".")
    agent.run("echo more | tee -a app.txt twin.txt")

    said = command("undo", "--last")
    assert re.findall(r"(\S+) under its other names", said) == ["app.txt"]
    assert [text(path) for path in ("app.txt", "twin.txt", "src/lib.txt")] == ["one\n", "lib\n", "lib\n"]
