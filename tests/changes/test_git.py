"""Git's state is undone by what it means, and git starts none of a repository's programs."""

import hashlib
import json
import os
import time
from pathlib import Path

import pytest

from holdgate.changes._checkpoint import begin_checkpoint
from holdgate.changes._git_refs import read_refs, ref_files
from holdgate.changes._model import ChangesError, Moved
from holdgate.changes._store import load
from holdgate.changes._store_folder import call_folder
from holdgate.changes._undo import undo
from holdgate.changes._undo_plan import UndoPlan
from tests.changes.support import checkpointed, git_state, kept, need_reftable, sh, tree

pytestmark = pytest.mark.slow
either = pytest.mark.parametrize("change", [checkpointed, kept])


@pytest.fixture
def repository(project):
    sh("git init -q --template=; git add .; git commit -qm one; echo two >>a.txt", project)
    return project


@either
def test_neither_status_nor_gc_stops_an_undo_and_added_objects_stay(repository, change):
    before, changes = git_state("."), change("git commit -qam two", repository)
    sh("git status; git tag later; git gc -q", repository)
    undo([changes])
    assert sh("git log -1 --format=%s later; git tag -d later >/dev/null", repository) == "two\n"
    assert git_state(".") == before


@either
@pytest.mark.parametrize(
    ("since", "named"),
    [
        ("echo three >>a.txt; git add a.txt", "index has changed"),
        ("git commit -q --allow-empty -m three; git pack-refs --all", "refs/heads/main has changed"),
        ("touch .git/index.lock", "git is at work"),
    ],
)
def test_later_work_stops_the_undo_of_a_commit(repository, change, since, named):
    changes = change("git commit -qam two", repository)
    sh(since, repository)
    with pytest.raises(Moved, match=named):
        undo([changes])


@either
@pytest.mark.parametrize("since", ["git checkout -q side", "git worktree add -q ../other side"])
@pytest.mark.parametrize(("setup", "command"), [("true", "git branch side"), ("git branch side", "git branch -f side")])
def test_a_branch_does_not_move_from_under_someone_who_has_checked_it_out(repository, change, setup, command, since):
    sh(f"{setup}; git commit -qam two", repository)
    changes = change(command, repository)
    sh(since, repository)
    with pytest.raises(Moved, match="side has been checked out since"):
        undo([changes])


@either
@pytest.mark.parametrize(("command", "since", "named"), [
    ("git commit -qam two", "git checkout -qb mine", "HEAD has left main since"),
    ("git commit -qam two", "git checkout -q --detach", "HEAD has left main since"),
    ("git checkout -q side", "git branch -f main side", "cannot go back to main, which has been moved since"),
    ("git checkout -qb new", "git branch -D main", "cannot go back to main, which has been removed since"),
    ("git checkout -qb new", "git worktree add -q ../other main", "main has been checked out since"),
])  # fmt: skip
def test_an_undo_leaves_no_work_tree_at_odds_with_its_head(repository, change, command, since, named):
    sh("git checkout -qb side; git rm -qr src; git commit -qm side; git checkout -q main", repository)
    changes = change(command, repository)
    sh(since, repository)
    before = git_state(".")
    with pytest.raises(Moved, match=named):
        undo([changes])
    assert git_state(".") == before
    undo([undo([changes], force=True)])
    assert git_state(".") == before


def test_a_linked_work_tree_does_not_go_back_to_a_branch_that_has_moved_unless_it_is_back(repository):
    sh("git worktree add -q linked; git commit -qam two", repository)
    changes = checkpointed("git -C linked checkout -qb new", repository)
    sh("git branch -f linked main", repository)
    with pytest.raises(Moved, match="cannot go back to linked"):
        undo([changes])
    sh("git branch -f linked main~", repository)
    undo([changes])
    assert sh("git -C linked status -sb", repository) == "## linked\n"


@either
@pytest.mark.parametrize("first", ["true", "git checkout -qb mine", "git checkout -q --detach"])
def test_an_index_does_not_go_back_from_under_a_later_commit(repository, change, first):
    changes = change("git add a.txt", repository)
    sh(f"{first}; git commit -qm mine", repository)
    with pytest.raises(Moved, match="index has been committed since"):
        undo([changes])


def test_an_index_goes_back_on_a_later_branch_at_the_same_commit(repository):
    changes = checkpointed("git add a.txt", repository)
    sh("git checkout -qb mine", repository)
    undo([changes])
    assert sh("git status -s", repository) == " M a.txt\n"


def test_what_was_staged_goes_back_once_its_commit_has_gone_back(project):
    sh("git init -q --template=", project)
    staged = checkpointed("git add .", project)
    committed = checkpointed("git commit -qm one", project)
    with pytest.raises(Moved, match="index has been committed since"):
        undo([staged])
    undo([committed])
    undo([staged])
    assert sh("git ls-files", project) == ""


def test_head_goes_back_to_a_branch_that_has_no_commit_yet(repository):
    sh("git init -q fresh; git -C fresh fetch -q .. main:theirs", repository)
    undo([checkpointed("git -C fresh checkout -q theirs", repository)])
    undo([undo([checkpointed("git checkout -q --orphan pages", repository)])])
    assert sh("git -C fresh branch --show-current; git branch --show-current", repository) == "main\npages\n"


@pytest.mark.parametrize("name", ["logs", "docs/refs/lib"])
def test_a_submodule_is_a_repository_whatever_it_is_called(repository, name):
    sh(f"git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib {name}", repository)
    before = git_state(name)
    changes = checkpointed(f"cd {name}; git checkout -qb mine; git commit -q --allow-empty -m two", repository)
    sh("git gc -q", name)
    undo([changes])
    assert git_state(name) == before


@pytest.fixture
def upstream(repository):
    """A remote that is three commits ahead."""
    sh("git clone -q . ../upstream; git remote add origin file://$PWD/../upstream", repository)
    commits = "for n in 1 2 3; do echo $n >a.txt; git commit -qam $n; done"
    sh(f"cd ../upstream; git config uploadpack.allowFilter true; {commits}", repository)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(("part", "needed"), [("--depth 1", "shallow"), ("--filter=blob:none", "config")])
def test_a_repository_is_sound_after_the_undo_of_a_fetch_in_part(repository, upstream, part, needed, force):
    done = undo([checkpointed(f"git fetch -q {part} origin; git branch theirs origin/main", repository)], force=force)
    assert list(done.left) == [f"{repository}/.git/{needed}"]
    assert sh("git fsck --no-dangling; git gc -q; git branch", repository) == "* main\n"


@pytest.mark.parametrize(
    "command",
    ["git fetch -q --depth 1 origin", "rm -rf .git; git clone -qn --depth 1 file://$PWD/../upstream x; mv x/.git ."],
)
def test_a_history_that_a_call_has_cut_short_is_whole_again(repository, upstream, command):
    sh("git fetch -q origin; git reset -q --hard origin/main", repository)
    undo([checkpointed(command, repository)])
    assert sh("git fsck --no-dangling; git rev-list --count HEAD", repository) == "4\n"


@pytest.mark.parametrize("since", ["touch a.txt; git status; git tag later", "git tag later; git gc -q"])
def test_a_git_folder_that_is_kept_apart_may_have_any_name(repository, since):
    sh("git init -q --separate-git-dir ../history", repository)
    before, changes = git_state("."), checkpointed("git commit -qam two", repository)
    sh(since, repository)
    undo([changes])
    assert sh("git log -1 --format=%s later; git tag -d later >/dev/null", repository) == "two\n"
    assert git_state(".") == before


@pytest.mark.parametrize("bare", ["bare.git", "bare"])
def test_the_files_of_a_work_tree_inside_a_bare_repository_are_not_gits(repository, bare):
    sh(f"git clone -q --bare . ../{bare}; git -C ../{bare} worktree add -q main main", repository)
    inside = repository.parent / bare / "main"
    before = tree(inside), git_state(inside)
    undo([checkpointed("echo 1 >uv.lock; git add .; git commit -qm lock", inside)])
    assert (tree(inside), git_state(inside)) == before


@pytest.mark.parametrize("sample", ["sample.git", "sample"])
def test_a_repository_that_the_project_tracks_goes_back_file_by_file(repository, sample):
    sh(
        f"git clone -q --bare --template= . {sample}; touch {sample}/refs/.keep; git add .; git commit -qm 2",
        repository,
    )
    sh(
        f"git checkout -qb side; git push -q ./{sample} side; git add .; git commit -qm 3; git checkout -q -",
        repository,
    )
    undo([checkpointed("git checkout -q side", repository)])
    assert sh("git status -sb", repository) == "## main\n"


def test_a_plan_names_the_remote_that_has_its_commit(repository):
    changes = checkpointed("git commit -qam two", repository)
    assert UndoPlan([changes]).on_remotes == []
    sh("git init -q --bare ../team; git remote add origin ../team; git push -q origin main", repository)
    assert UndoPlan([changes]).on_remotes == ["origin/main"]


@either
@pytest.mark.parametrize(
    ("since", "named"), [("git add a.txt", "index"), ("echo true >.git/hooks/pre-push", "pre-push")]
)
def test_what_someone_has_put_into_a_new_repository_stops_its_undo(project, change, since, named):
    changes = change("git init -q", project)
    sh(since, project)
    with pytest.raises(Moved, match=f"{named} has been added since"):
        undo([changes])
    undo([changes], force=True)
    assert not Path(".git").exists()


def test_a_later_branch_stops_the_undo_of_a_new_repository(project):
    changes = checkpointed("git init -q; git add .; git commit -qm one", project)
    sh("git branch mine", project)
    before = git_state(".")
    with pytest.raises(Moved, match="refs/heads/mine has been added"):
        undo([changes])
    done = undo([changes], force=True)
    assert not os.path.exists(".git")
    undo([done])
    assert git_state(".") == before


@either
@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("git checkout -qb side; git commit -qam two; git checkout -q main; rm .git/logs/HEAD", "git branch -D side"),
        ("git add a.txt", "git rm -qf --cached a.txt"),
    ],
)
def test_undo_brings_back_nothing_whose_objects_git_has_pruned(repository, change, setup, command):
    sh(setup, repository)
    changes = change(command, repository)
    sh("git prune", repository)
    with pytest.raises(Moved, match="git has since pruned"):
        undo([changes])
    sh("git fsck", repository)


@pytest.mark.parametrize("command", ["git gc -q --prune=now", "rm -rf .git", "git stash -q; git checkout -qb x"])
def test_a_repository_is_sound_after_the_undo_of_a_rehearsal(repository, command):
    before = git_state(".")
    undo([kept(command, repository)])
    assert git_state(".") == before


def test_reading_and_fetching_change_nothing_and_a_removed_remote_comes_back(repository):
    sh("git clone -q . ../team; git remote add origin ../team; touch src/b.txt", repository)
    assert checkpointed("git status; git fetch -q; git pack-refs --all", repository).standing == []
    undo([checkpointed("git remote remove origin", repository)])
    assert sh("git remote; git log --format=%s origin/main", repository) == "origin\none\n"


@pytest.mark.parametrize(("ours", "theirs"), [("project", "other"), ("other", "project")])
def test_what_happens_in_another_work_tree_is_not_the_calls(repository, tmp_path, ours, theirs):
    sh("git worktree add -q ../other", repository)
    point = begin_checkpoint([str(tmp_path / ours)])
    for name in (ours, theirs):
        sh(f"touch {name}; git add {name}; git commit -qm {name}", tmp_path / name)
    undo([point.finish()])
    shown = [sh("git log --format=%s; git diff --cached --name-only", tmp_path / name) for name in (ours, theirs)]
    assert shown == ["one\n", f"{theirs}\none\n"]


def test_a_repository_that_was_moved_in_stays_whole(repository, tmp_path):
    sh("git clone -q --no-hardlinks project theirs; sleep 0.03", tmp_path)
    before = tree(tmp_path / "theirs")
    undo([checkpointed("mv ../theirs .; rm a.txt", repository)])
    assert (tree("theirs"), os.path.exists("a.txt")) == (before, True)


@pytest.mark.parametrize("declined", [False, True])
def test_a_commit_from_before_the_command_started_stays(repository, declined):
    point = begin_checkpoint([str(repository)])
    sh("git commit -qam mine; git pack-refs --all; sleep 0.15", repository)
    before, started = git_state("."), time.time()
    sh("sleep 0.03; rm secret", repository)
    undo([point.finish(maybe_declined=True) if declined else point.finish(started=started)])
    assert git_state(".") == before


def test_objects_that_a_released_rehearsal_added_stay(repository):
    changes = kept("git commit -qam two", repository)
    manifest = Path(call_folder(changes.id), "manifest")
    manifest.write_text(json.dumps([1, json.loads(manifest.read_text())[1], {"note": ""}]))
    sh("git tag later", repository)
    undo([load(changes.id)])
    assert sh("git fsck --no-dangling; git log --format=%s; git log -1 --format=%s later", repository) == "one\ntwo\n"


def test_an_untouched_index_of_a_released_rehearsal_goes_back_whatever_its_digest(repository):
    sh("git update-index --index-version 4", repository)
    before, changes = git_state("."), kept("git add a.txt", repository)
    manifest = Path(call_folder(changes.id), "manifest")
    index = next(entry for entry in changes.entries if entry.path.endswith("/index"))
    whole = hashlib.sha256(Path(".git/index").read_bytes()).hexdigest()
    manifest.write_text(manifest.read_text().replace(index.after.digest, whole))
    undo([load(changes.id)])
    assert git_state(".") == before


def test_when_git_refuses_a_ref_the_files_go_back_too(repository):
    changes = checkpointed("echo three >a.txt; git checkout -qb x; git commit -qam two; git tag t", repository)
    Path(".git/HEAD.lock").touch()
    before = tree("src"), Path("a.txt").read_text(), git_state(".")
    with pytest.raises(ChangesError, match=r"HEAD\.lock"):
        undo([changes])
    assert (tree("src"), Path("a.txt").read_text(), git_state(".")) == before


def test_none_of_a_repositorys_programs_is_started(repository, monkeypatch):
    changes = checkpointed("git commit -qam two; git tag t; rm -r src", repository)
    sh(
        "echo '* filter=f' >.gitattributes; mkdir .git/hooks; hook=.git/hooks/reference-transaction; "
        f"printf '#!/bin/sh\\ntouch {repository}/ran' >$hook; chmod +x $hook; for where in --local --global; do "
        "for key in core.fsmonitor filter.f.clean filter.f.smudge; do git config $where $key $PWD/$hook; done; done",
        repository,
    )
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    undo([changes])
    assert (os.path.exists("ran"), os.path.exists("src"), os.path.exists(".git/refs/tags/t")) == (False, True, False)


def test_a_reftable_of_many_blocks_is_read_as_git_reads_it(project, monkeypatch):
    need_reftable(monkeypatch)
    sh(
        "git init -q --ref-format=reftable; git add .; git commit -qm one; git tag -am t t; "
        "for n in {1..3000}; do echo create refs/heads/b$n HEAD; done | git update-ref --stdin; git pack-refs; "
        "for n in 1 2 3; do echo $n >a.txt; git stash -qm $n; done; git stash drop -q stash@{1}; git branch -qD b7",
        project,
    )
    refs = dict(
        line.split() for line in sh("git for-each-ref --format='%(refname) %(objectname)'", project).splitlines()
    )
    refs |= {"HEAD": "ref: refs/heads/main", "refs/stash": sh("git stash list --format='%H %gs' | tac", project)}
    assert {
        name: id for name, id in read_refs(ref_files(".git")).items() if name not in ("ORIG_HEAD", "AUTO_MERGE")
    } == refs
