"""What a checkpoint covers, what it says of the rest, and what it leaves alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from holdgate.changes import _snapshot
from holdgate.changes._checkpoint import begin_checkpoint, find_checkpoint
from holdgate.changes._model import ChangesError
from tests.changes.support import checkpointed, sh, tree


def names(changes, project):
    return [os.path.relpath(path, project) for path in changes.paths]


def test_the_users_repository_is_not_touched_and_starts_nothing(project, monkeypatch):
    sh(
        "git init -q; git add .; git commit -qm one; printf 'x\\r\\n$Id: 1 $\\r\\n' >crlf; "
        "echo '* text eol=lf ident filter=evil' >.gitattributes; "
        "for where in --local --global; do for key in core.fsmonitor filter.evil.clean filter.evil.smudge; do "
        f"git config $where $key 'touch {project}/ran'; done; done",
        project,
    )
    monkeypatch.setenv("GIT_INDEX_FILE", f"{project}/.git/index")
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", f"{project}/.git/objects")
    before = tree(project)
    checkpointed("rm -r crlf src", project).undo()
    assert tree(project) == before


def test_ignored_and_large_files_are_left_alone_and_named(project, monkeypatch):
    monkeypatch.setattr(_snapshot, "LARGEST", 100)
    sh("echo dist >.gitignore; seq 100 >large", project)
    changes = checkpointed("rm -r dist a.txt; echo small >large", project)
    changes.undo()
    assert (names(changes, project), Path("large").read_text(), os.path.exists("a.txt")) == (["a.txt"], "small\n", True)
    assert changes.caveat.startswith("what it did to dist, large cannot be undone: a checkpoint does not cover ignored")


@pytest.mark.parametrize(
    ("command", "survivor"),
    [
        ("rm .gitignore", "secret dist/1.js"),
        ("mv secret shown; mv dist built; touch x", "shown built/1.js"),
        ("mkdir app; mv secret dist app; touch app/x", "app/secret app/dist/1.js"),
    ],
)
def test_undo_never_removes_what_it_could_not_bring_back(project, command, survivor):
    sh("printf 'secret\\ndist/\\n' >.gitignore", project)
    checkpointed(command, project).undo()
    assert (sh(f"cat {survivor}; find -name x", project), os.path.exists(".gitignore")) == ("s\n1\n", True)


def test_a_file_stays_covered_when_the_call_ignores_it(project):
    before = tree(project)
    checkpointed("echo src >.gitignore; echo ours >src/b.txt", project).undo()
    assert tree(project) == before


def test_tracked_files_and_nested_repositories_are_covered_and_excluded_files_are_not(project):
    sh(
        "git init -q; echo 'secret' >.gitignore; echo run.sh >.git/info/exclude; git add -f secret; "
        "git init -q src; echo deep >src/.gitignore; echo '*.js' >dist/.gitignore",
        project,
    )
    changes = checkpointed("for f in secret run.sh src/b.txt src/deep/c.txt dist/1.js; do echo x >>$f; done", project)
    assert names(changes, project) == ["secret", "src/b.txt"]


def test_a_subfolder_obeys_the_repository_around_it(project):
    sh("git init -q; printf 'deep\\ndist\\n' >.gitignore", project)
    assert names(checkpointed("rm -r *", project / "src"), project) == ["src/b.txt"]
    assert names(checkpointed("rm -r *", project / "dist"), project) == ["dist/1.js"]


def test_a_new_file_in_a_folder_of_ignored_files_is_covered(project):
    sh("echo '*.js' >.gitignore", project)
    assert names(checkpointed("touch dist/new", project), project) == ["dist/new"]


def test_writes_in_quick_succession_are_all_seen(project):
    history = []
    for number in range(10):
        point = begin_checkpoint([str(project)])
        Path("a.txt").write_text(f"{number}\n")
        history.append(point.finish())
    for changes in reversed(history):
        changes.undo()
    assert Path("a.txt").read_text() == "a\n"


def test_named_files_are_covered_wherever_they_are_and_in_another_process(project, tmp_path):
    sh("echo secret >.gitignore", project)
    before = tree(tmp_path)
    files = ["secret", "link", "../outside/new/f"]
    script = f"from holdgate.changes._checkpoint import *; print(begin_checkpoint(files={files}).id, end='')"
    id = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    sh("echo x >secret; echo x >link; mkdir -p ../outside/new; touch ../outside/new/f", project)
    find_checkpoint(id).finish().undo()
    assert (tree(tmp_path), find_checkpoint(id)) == (before, None)


def test_the_ledger_and_the_store_are_no_part_of_a_project(project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "empty"))
    point = begin_checkpoint([str(project)], skip=["l.db"])
    sh("touch l.db l.db-wal x", project)
    assert names(point.finish(), project) == ["x"]


def test_too_many_files_and_a_missing_git_are_reported(project, monkeypatch):
    monkeypatch.setattr(_snapshot, "MOST_FILES", 3)
    with pytest.raises(ChangesError, match=r"more than 3 files.*\.gitignore"):
        begin_checkpoint([str(project)])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ChangesError, match="git is not installed"):
        begin_checkpoint([str(project)])
