"""What a checkpoint covers, what it says of the rest, and whose a change is."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from holdgate.changes import _checkpoint, _copies, _snapshot
from holdgate.changes._checkpoint import begin_checkpoint, find_checkpoint, warm
from holdgate.changes._edits import edit_file, fold_later_change
from holdgate.changes._eviction import evict
from holdgate.changes._model import ChangesError, Moved
from holdgate.changes._store import load
from holdgate.changes._store_folder import store_folder, used
from holdgate.changes._undo import undo
from holdgate.core._ids import new_id
from tests.changes.support import checkpointed, names, sh, tree

LARGE = "head -c 17000000 /dev/urandom"


def tick():
    """The present time, with more on either side than the files' clock may lag."""
    time.sleep(0.15)
    now = time.time()
    time.sleep(0.02)
    return now


def store_size():
    return int(sh(f"du -sb '{store_folder()}'", ".").split()[0])


def test_ignored_files_are_covered(project):
    sh("git init -q; printf 'dist\\nsecret\\n' >.gitignore", project)
    before = tree(project)
    undo([checkpointed("rm -r dist; echo x >secret; rm .gitignore", project)])
    assert tree(project) == before


def test_the_whole_work_tree_is_covered_from_a_folder_in_it(project):
    sh("git init -q", project)
    assert names(checkpointed("rm ../a.txt b.txt", project / "src").paths) == ["a.txt", "src/b.txt"]


@pytest.mark.parametrize("setup", ["mkdir .git", "git init -q; chmod +t ."])
def test_neither_a_stray_git_folder_nor_a_shared_folder_widens_a_checkpoint(project, setup):
    sh(setup, project)
    assert names(checkpointed("rm ../a.txt b.txt", project / "src").paths) == ["src/b.txt"]


def test_writes_in_quick_succession_are_all_seen(project):
    history = []
    for number in range(10):
        point = begin_checkpoint([str(project)])
        Path("a.txt").write_text(f"{number}\n")
        history.append(point.finish())
    for number, changes in reversed(list(enumerate(["a", *range(9)]))):
        undo([history[number]])
        assert Path("a.txt").read_text() == f"{changes}\n"


def test_an_edits_files_are_covered_wherever_they_are_and_in_another_process(project, tmp_path):
    before = tree(tmp_path)
    files = ["secret", "link", "../outside/new/f"]
    script = f"from holdgate.changes._checkpoint import *; print(begin_checkpoint(files={files}).id, end='')"
    id = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    sh("echo x >secret; echo x >link; mkdir -p ../outside/new; touch ../outside/new/f", project)
    undo([find_checkpoint(id).finish()])
    assert (tree(tmp_path), find_checkpoint(id)) == (before, None)


def test_outside_only_what_the_command_names_is_covered(project, tmp_path):
    sh("mkdir -p out/d; echo 1 >out/d/f; echo 2 >out/g; echo 3 >out/h", tmp_path)
    before = tree(tmp_path)
    point = begin_checkpoint([str(project)], named=["../out/g", "../new/n"], removed=["../out/d"])
    assert (point.missing(["../out/g", "../out/d"]), names(point.missing(["../out/h", "a.txt"]))) == ({}, ["../out/h"])
    sh("mv ../out/d .; echo x >../out/g; mkdir ../new; touch ../new/n", project)
    undo([point.finish()])
    assert tree(tmp_path) == before


def test_the_ledger_and_the_store_are_no_part_of_a_project(project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "empty"))
    point = begin_checkpoint([str(project)], skip=["l.db"])
    sh("touch l.db l.db-wal x", project)
    assert names(point.finish().paths) == ["x"]


@pytest.mark.parametrize("mark", ["node_modules/x", "env/pyvenv.cfg", "target/CACHEDIR.TAG"])
def test_a_folder_that_a_tool_can_rebuild_is_covered_only_if_it_is_named_or_installed_to(project, mark):
    folder = os.path.dirname(mark)
    sh(f"mkdir -p {folder}/lib; touch {mark}; echo 1 >{folder}/lib/f", project)
    before = tree(project)
    for options in ({"installs": True}, {"removed": [folder]}, {"named": ["."]}):
        undo([checkpointed(f"echo list >>{mark}; rm -r {folder}/lib", project, **options)])
        assert tree(project) == before
    assert names(begin_checkpoint([str(project)]).missing([project])) == [folder]
    changes = checkpointed(f"rm -r {folder}", project)
    assert (changes.paths, names(changes.left), changes.missed) == ([], [folder], True)


def test_sources_beside_a_virtual_environment_are_covered(project):
    sh("cd src; mkdir -p lib/python3/site-packages; touch pyvenv.cfg", project)
    assert names(begin_checkpoint([str(project)]).missing([project])) == ["src/lib/python3/site-packages"]
    assert names(checkpointed("echo x >src/b.txt", project).paths) == ["src/b.txt"]


def test_a_new_folder_that_a_tool_can_rebuild_is_not_said_to_be_removed(project):
    done = undo([checkpointed("mkdir -p app/.venv; touch app/.venv/pyvenv.cfg app/x", project)])
    assert (names(done.paths), names(done.left), os.listdir("app")) == (["app/x"], ["app/.venv"], [".venv"])


@pytest.mark.slow
def test_a_large_file_survives_removal_and_if_it_is_named_a_write_in_place(project):
    sh(f"{LARGE} >big", project)
    before = tree(project)
    for command, options in [("rm big", {}), ("mv big moved", {}), ("echo x >>big", {"named": ["big"]})]:
        first = undo([checkpointed(command, project, **options)])
        assert tree(project) == before
        undo([undo([first])])
        assert tree(project) == before
    assert begin_checkpoint([str(project)], removed=["big"]).missing(["big"]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("removed", [["big"], []])
def test_gzip_which_refuses_a_file_with_two_names_works_on_a_large_one(project, removed):
    sh("seq 3000000 >big", project)
    before = tree(project)
    checkpointed("true", project)
    undo([checkpointed("gzip -1 big", project, removed=removed)])
    assert (tree(project), os.stat("big").st_nlink) == (before, 1)


@pytest.mark.slow
def test_what_is_not_held_of_a_large_file_is_said_before_and_after(project, monkeypatch):
    sh(f"{LARGE} >big", project)
    monkeypatch.setattr("holdgate.changes._trees._cloned", lambda *_: False)
    point = begin_checkpoint([str(project)])
    assert "not if it is overwritten" in point.missing([project])[str(project / "big")]
    sh("echo x >>big", project)
    changes = point.finish()
    assert (changes.paths, changes.missed, "big: it is larger than 16 MiB" in changes.caveat) == ([], True, True)


@pytest.mark.slow
def test_one_spare_copy_of_a_large_file_outlasts_its_truncation(project, monkeypatch):
    monkeypatch.setattr("holdgate.changes._trees._cloned", lambda *_: False)
    sh(f"{LARGE} >big", project)
    for _ in range(3):
        checkpointed("echo x >>big", project)
    assert store_size() < 18_000_000
    before = tree(project)
    undo([checkpointed("echo x >big", project)])
    assert tree(project) == before


@pytest.mark.slow
def test_what_was_made_from_an_original_that_is_not_held_stays(project, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EXDEV, "no link")

    sh(f"{LARGE} >big", project)
    with monkeypatch.context() as patch:
        patch.setattr("holdgate.changes._trees._cloned", lambda *_: False)
        patch.setattr(os, "link", refuse)
        patch.setenv("HOLDGATE_UNDO_MB", "50")
        changes = checkpointed("head -c 9 big >part; rm big a.txt", project)
    undo([changes])
    assert (os.path.exists("part"), os.path.exists("a.txt"), names(changes.left)) == (True, True, ["big", "part"])


@pytest.mark.slow
@pytest.mark.parametrize("size", [1_000_000, 17_000_000])
def test_the_store_does_not_grow_each_time_that_a_server_writes_to_a_file(project, size):
    with open("server.db", "wb", 0) as database:
        database.write(os.urandom(size))
        checkpointed("true", project)
        start = store_size()
        for _ in range(5):
            point = begin_checkpoint([str(project)])
            database.write(b"more")
            assert "server.db" in names(point.missing([project]))
            assert names(point.finish().left) == ["server.db"]
    assert (store_size() - start < 500_000, used() < 1_700_000) == (True, True)


def test_files_are_copied_again_once_someone_has_removed_the_copies(project):
    before = tree(project)
    checkpointed("true", project)
    sh("rm -r copies", store_folder())
    undo([checkpointed("rm -r src", project)])
    assert tree(project) == before


def test_hard_links_between_restored_files_come_back(project):
    sh("ln a.txt twin; cp -p a.txt alike", project)
    done = undo([checkpointed("rm alike; echo more >>a.txt", project)])
    assert (os.path.samefile("a.txt", "twin"), os.stat("alike").st_nlink, Path("twin").read_text()) == (True, 1, "a\n")
    undo([done])
    assert (os.path.samefile("a.txt", "twin"), Path("twin").read_text()) == (True, "a\nmore\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files away")
@pytest.mark.parametrize("script", ["chown -hR 12:34 src link", "chmod -R 700 src; chgrp -R 34 src"])
def test_the_owners_of_folders_and_links_come_back(project, script):
    def owners():
        return sh("find . -printf '%p %U %G %m\\n' | sort", project)

    start, changes, end = owners(), checkpointed(script, project), owners()
    done = undo([changes])
    assert owners() == start
    undo([done])
    assert owners() == end != start


def test_the_whole_machine_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(_copies, "look", None)
    with pytest.raises(ChangesError, match="work in a folder below it"):
        begin_checkpoint(["/"])


def test_what_an_undo_displaced_is_not_evicted_for_room_although_it_was_redone(project):
    sh("echo dist >.gitignore", project)
    changes = checkpointed("echo 2 >dist/1.js; echo b >a.txt", project)
    sh("echo mine >dist/1.js", project)
    done = undo([changes], force=True)
    sh("echo rebuilt >dist/1.js", project)
    undo([done])

    evict(1 << 50)
    undo([load(done.id)], only=[str(project / "dist/1.js")], force=True)
    assert Path("dist/1.js").read_text() == "mine\n"


def test_what_was_moved_away_and_made_anew_does_not_count_as_moved_in(project):
    before = tree(project)
    tick()
    undo([checkpointed("mv src old; cp -a old src", project)])
    assert tree(project) == before


def test_a_folder_that_was_shut_is_opened_again(project, monkeypatch):
    def as_a_user(path, *args, real=os.open, **options):
        if path == str(project / "src"):
            raise PermissionError
        return real(path, *args, **options)

    before, point = tree(project), begin_checkpoint([str(project)])
    sh("chmod 644 src", project)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", as_a_user)
        changes = point.finish()
    undo([changes])
    assert (tree(project), names(changes.left)) == (before, ["src/*"])


def test_what_one_call_left_and_a_later_one_changed_is_still_checked(project):
    point = begin_checkpoint([str(project)])
    sh("echo early >a.txt", project)
    started = tick()
    sh("touch new", project)
    calls = [point.finish(started=started), checkpointed("echo second >a.txt", project)]
    sh("echo mine >a.txt", project)
    with pytest.raises(Moved, match=r"a\.txt has changed"):
        undo(calls)


def test_what_changed_before_the_start_or_after_the_end_is_left(project):
    point = begin_checkpoint([str(project)])
    sh("echo early >a.txt; rm dist/1.js", project)
    started = tick()
    sh("rm -r src", project)
    ended = tick()
    sh("echo late >run.sh", project)
    changes = point.finish(started=started, ended=ended)
    undo([changes])
    assert (sh("cat a.txt run.sh src/b.txt; ls dist", project), names(changes.left)) == (
        "early\nlate\nb\n",
        ["a.txt", "dist/1.js", "run.sh"],
    )
    undo([changes], only=[str(project / "dist")], force=True)
    assert sh("cat a.txt dist/1.js", project) == "early\n1\n"


def test_a_call_that_may_have_been_declined_only_gets_missing_files_back(project):
    point = begin_checkpoint([str(project)])
    sh("rm -r src; echo mine >a.txt; touch new", project)
    undo([point.finish(maybe_declined=True)])
    assert sh("cat src/deep/c.txt a.txt new", project) == "c\nmine\n"


def test_a_file_that_was_moved_in_stays_and_one_that_was_copied_in_goes(project, tmp_path):
    sh("mkdir d; echo only >moved; echo only >d/f; echo 1 >copied; tar cf t.tar copied; ln copied twin", tmp_path)
    tick()
    changes = checkpointed("mv ../moved ../d .; cp -p ../copied c; tar xf ../t.tar; ln ../twin l", project)
    undo([changes])
    assert (sh("cat moved d/f", project), {"c", "copied", "l"} & set(os.listdir())) == ("only\nonly\n", set())


def test_what_another_call_changed_meanwhile_is_not_this_ones(project):
    point = begin_checkpoint([str(project)])
    edits = [
        edit_file(new_id(), str(project / name), old, b"theirs\n") for name, old in [("a.txt", b"a\n"), ("n", None)]
    ]
    sh("echo ours >>n; rm secret", project)
    changes = point.finish(others=[(edit, "another agent changed it") for edit in edits])
    undo([changes])
    assert (sh("cat a.txt n secret", project), names(changes.left)) == ("theirs\ntheirs\ns\n", ["a.txt"])


def test_a_look_leaves_the_checkpoint_and_those_who_race_to_finish_it_get_the_same(project):
    point = begin_checkpoint([str(project)])
    sh("rm a.txt", project)
    (look := point.peek()).forget()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: point.finish(), range(4)))
    assert ([names(each.paths) for each in (look, *found)], {each.id for each in found}) == (
        [["a.txt"]] * 5,
        {point.id},
    )


def test_a_formatters_change_is_the_edits_if_it_comes_in_time(project):
    edit = edit_file(new_id(), str(project / "a.txt"), b"a\n", b"x  =  1\n")
    assert not fold_later_change(edit.id)
    tick()
    Path("a.txt").write_text("x = 1\n")
    assert (fold_later_change(edit.id, seconds=0), fold_later_change(edit.id)) == (False, True)
    assert "-a\n+x = 1\n" in load(edit.id).patch(str(project))
    undo([load(edit.id)])
    assert Path("a.txt").read_text() == "a\n"


@pytest.mark.parametrize(("module", "limit"), [(_snapshot, "MOST_FILES"), (_copies, "MOST_BYTES")])
def test_past_a_limit_there_is_no_checkpoint_and_the_next_call_does_not_look_again(project, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    for _ in range(2):
        with pytest.raises(ChangesError, match=r"too much for a checkpoint.*CACHEDIR\.TAG"):
            begin_checkpoint([str(project)])
        monkeypatch.setattr(_copies, "look", None)


def test_a_first_checkpoint_that_runs_out_of_time_links_the_rest_unless_it_was_warmed(project, monkeypatch):
    monkeypatch.setattr(_checkpoint, "PATIENCE", 0)
    before, point = tree(project), begin_checkpoint([str(project)])
    assert "a.txt" in names(point.missing([project]))
    sh("rm -r src a.txt", project)
    undo([point.finish()])
    warm([str(project)])
    assert (tree(project), begin_checkpoint([str(project)]).missing([project])) == (before, {})
