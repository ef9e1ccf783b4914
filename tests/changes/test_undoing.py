"""Plans, undos and redos of several calls' changes."""

import os
import time
from pathlib import Path

import pytest

from holdgate.changes import _file_state
from holdgate.changes._checkpoint import begin_checkpoint
from holdgate.changes._edits import edit_file
from holdgate.changes._eviction import evict
from holdgate.changes._hidden import Hidden
from holdgate.changes._model import ChangesError, Moved
from holdgate.changes._net import NetChanges
from holdgate.changes._store import load, stands
from holdgate.changes._store_folder import DAY, names_in
from holdgate.changes._undo import undo
from holdgate.changes._undo_plan import UndoPlan
from holdgate.core._ids import new_id
from tests.changes.support import checkpointed, kept, names, sh, tree


def edited(name, text):
    path = Path(name).resolve()
    return edit_file(new_id(), str(path), path.read_bytes() if path.exists() else None, text.encode())


@pytest.fixture
def turn(project):
    """The tree at the start, and the changes of an edit, a checkpoint and a rehearsal that build on each other."""
    start = tree(project)
    return start, [
        edited("a.txt", "a\n1\n"),
        checkpointed("echo 2 >>a.txt; chmod 700 a.txt; rm -r src; touch scratch; echo n >new", project),
        kept("echo 3 >>a.txt; rm scratch; mkdir __pycache__; touch __pycache__/m.pyc; echo key >secret", project),
    ]


def test_an_undo_is_redone_and_undone_again(project, turn):
    (start, calls), end = turn, tree(project)
    for _ in range(2):
        done = undo(calls)
        assert (tree(project), [stands(each.id) for each in (*calls, done)]) == (start, [False] * 3 + [True])
        undo([load(done.id)])
        assert (tree(project), [stands(each.id) for each in (*calls, done)]) == (end, [True] * 3 + [False])


def test_the_net_diff_has_no_scratch_files_or_by_products_and_no_secrets_text(project, turn):
    sh("echo later >a.txt", project)
    net = NetChanges([load(each.id) for each in turn[1]])
    patch = net.patch(str(project), Hidden(lambda path: path.endswith("/secret")))
    assert net.summary == {"added": 1, "changed": 2, "removed": 2}
    assert "--- a.txt\n+++ a.txt\n@@ -1,1 +1,4 @@\n a\n+1\n+2\n+3\n" in patch
    assert ("+++ secret" in patch, "key" in patch, "scratch" in patch, "pyc" in patch) == (True, False, False, False)


def test_a_plan_tells_what_would_happen_and_changes_nothing(project, turn):
    sh("echo mine >new", project)
    before, plan = tree(project), UndoPlan(turn[1])
    assert names(plan.restored) == ["a.txt", "secret", "src", "src/b.txt", "src/deep", "src/deep/c.txt"]
    assert (names(plan.conflicts), plan.left) == (["new"], {})
    assert (" a\n-1\n-2\n-3\n" in plan.patch(str(project)), tree(project)) == (True, before)


def test_a_changed_source_refuses_all_and_what_force_displaces_comes_back_with_redo(project, turn):
    (start, calls), _ = turn, sh("echo mine >new; echo mine >src; rm a.txt", project)
    mine = tree(project)
    with pytest.raises(Moved, match="2 more paths are in the way"):
        undo(calls)
    assert tree(project) == mine
    done = undo(calls, force=True)
    assert tree(project) == start
    undo([done])
    assert tree(project) == mine


@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_commands_that_overlap_are_undone_together(project, ends):
    points, calls = [], []
    for number in (0, 1):
        points.append(begin_checkpoint([str(project)]))
        sh(f"echo began {number} >>a.txt", project)
    for number in ends:
        sh(f"sleep 0.01; echo ended {number} >>a.txt", project)
        calls.append(points[number].finish())
    assert NetChanges(calls).patch(str(project)).count("\n+") == 5
    undo(calls)
    assert Path("a.txt").read_text() == "a\n"


def test_a_save_between_two_calls_refuses_their_undo(project):
    first = checkpointed("echo 1 >>a.txt", project)
    sh("echo mine >>a.txt", project)
    with pytest.raises(Moved, match=r"a\.txt has changed"):
        undo([first, checkpointed("echo 2 >>a.txt", project)])


@pytest.mark.parametrize(
    "setup",
    [
        "echo dist >.gitignore",
        "git init -q; echo dist >.git/info/exclude",
        "git init -q; echo dist >~/ignore; git config --global core.excludesFile ~/ignore",
        "git init -q ../main; git -C ../main commit -q --allow-empty -m 1; git -C ../main worktree add -q ../w; "
        "mv ../w/.git .; git worktree repair; echo dist >../main/.git/info/exclude",
    ],
)
def test_an_ignored_file_that_has_changed_since_is_left_and_named(project, setup):
    sh(setup, project)
    changes = checkpointed("echo 2 | tee a.txt dist/1.js", project)
    sh("echo 3 >dist/1.js", project)
    done = undo([changes])
    assert (sh("cat a.txt dist/1.js", project), names(done.left), stands(changes.id)) == (
        "a\n3\n",
        ["dist/1.js"],
        False,
    )


def test_a_file_that_is_open_for_writing_is_left_and_can_be_undone_later(project):
    changes = checkpointed("echo 2 | tee a.txt secret", project)
    with open("secret", "a"):
        assert (names(undo([changes], force=True).left), sh("cat a.txt secret", project)) == (["secret"], "a\n2\n")
    undo([changes], only=[str(project / "secret")])
    assert Path("secret").read_text() == "s\n"


def test_a_new_folder_stays_for_the_files_that_someone_else_put_there(project):
    changes = kept("mkdir -p new/er; touch new/ours new/er/ours", project)
    sh("touch new/theirs", project)
    assert (names(undo([changes]).left), os.listdir("new")) == (["new"], ["theirs"])


def test_some_files_are_undone_and_the_rest_later(project, turn):
    (start, calls), end = turn, tree(project)
    first = undo(calls, only=[str(project / "src/deep/c.txt"), str(project / "a.txt")])
    assert (sh("cat a.txt new; find src -type f", project), [stands(each.id) for each in calls]) == (
        "a\nn\nsrc/deep/c.txt\n",
        [False, True, True],
    )
    second = undo(calls)
    assert tree(project) == start
    undo([second])
    assert ("a.txt" in names(e.path for e in calls[1].standing), Path("a.txt").read_text()) == (False, "a\n")
    undo([first])
    assert tree(project) == end


def test_calls_are_undone_one_by_one_although_their_files_are_known_only_by_time(project, monkeypatch):
    monkeypatch.setattr(_file_state, "_HASHED_FILES", 0)
    start, calls = tree(project), [checkpointed("echo more >>a.txt", project) for _ in range(3)]
    end, undos = tree(project), [undo([each]) for each in reversed(calls)]
    assert tree(project) == start
    for each in reversed(undos):
        undo([each])
    assert tree(project) == end
    undo(calls)
    assert tree(project) == start


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="only on Linux can Python set extended attributes")
@pytest.mark.parametrize("how", ["edit", "rm f", "echo x >f", "attributes"])
def test_owners_attributes_and_holes_come_back(project, how):
    sh("echo data >f" if how == "edit" else "truncate -s 100G f; echo data >>f", project)
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown("f", *owner)
    os.setxattr("f", "user.mine", b"1")
    if how == "attributes":
        os.truncate("f", 5)
        how = "python3 -c \"import os; os.removexattr('f', 'user.mine')\""
    size = os.path.getsize("f")
    undo([edited("f", "x") if how == "edit" else checkpointed(how, project)])
    status = os.stat("f")
    assert ((status.st_uid, status.st_gid), os.getxattr("f", "user.mine"), status.st_size) == (owner, b"1", size)
    assert status.st_blocks < 100


@pytest.mark.parametrize("change", [checkpointed, kept])
@pytest.mark.parametrize("undone", ["the edit", "the build", "both"])
def test_the_next_build_is_right_after_an_undo_and_a_redo(project, change, undone):
    def is_right():
        time.sleep(0.02)
        return sh("make -s; cat app", project) == Path("a.txt").read_text()

    sh("echo app >.gitignore; printf 'app: a.txt\\n\\tcp a.txt app\\n' >Makefile; make; sleep 0.02", project)
    calls = [change("echo bad >a.txt; sleep 0.02", project), change("make", project)]
    done = undo({"the edit": calls[:1], "the build": calls[1:], "both": calls}[undone])
    assert is_right()
    undo([done])
    assert (is_right(), Path("app").read_text()) == (True, "bad\n")


@pytest.mark.parametrize("change", [checkpointed, kept])
@pytest.mark.parametrize("name", ["config.h", "values.json"])
def test_what_the_user_built_from_an_undone_ignored_file_is_built_again(project, change, name):
    def built():
        return sh("sleep 0.02; make -s; sleep 0.02; cat app", project)

    Path("configure").write_text(f"echo $1 >{name}")
    Path("Makefile").write_text("app: $(wildcard *.h) values.json\n\tcat $^ >app\n")
    sh("printf 'app\n*.h\n*.json\n' >.gitignore; touch values.json; sh configure good; sleep 0.02", project)
    sh("echo later >>a.txt; sleep 0.02", project)
    call = change("sh configure bad", project)
    assert built() == "bad\n"
    done = undo([call])
    assert built() == "good\n"
    undo([done])
    assert built() == "bad\n"


@pytest.mark.parametrize("tested", [False, True])
def test_a_generated_source_whose_generation_is_undone_is_generated_again(project, tested):
    Path("Makefile").write_text("app: table.c\n\tcp table.c app\ntable.c: a.txt\n\tcp a.txt table.c\n")
    sh("printf 'app\n*.c\nreport\n' >.gitignore; make; sleep 0.02; echo new >a.txt; sleep 0.02", project)
    call, edited_at = checkpointed("make", project), os.stat("a.txt").st_mtime_ns
    sh("touch report" if tested else "true", project)
    undo([call])
    assert (os.stat("a.txt").st_mtime_ns > edited_at) == tested
    assert sh("sleep 0.02; make -s; cat app", project) == "new\n"


def test_python_does_not_run_the_undone_codes_bytecode(project, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    sh("echo 'print(1)' >m.py", project)
    undo([checkpointed("echo 'print(2)' >m.py; python3 -S -c 'import m'", project)])
    assert sh("python3 -S -c 'import m'", project) == "1\n"


def test_an_undo_that_cannot_store_what_it_displaces_refuses(project, monkeypatch):
    changes, after = checkpointed("head -c 2000000 /dev/urandom >new", project), tree(project)
    monkeypatch.setenv("HOLDGATE_UNDO_MB", "1")
    with pytest.raises(ChangesError, match="no room for what this undo would displace"):
        undo([changes])
    assert (tree(project), names_in("calls")) == (after, [changes.id])


def test_what_an_undo_displaced_is_not_evicted_for_room_within_a_week(project, monkeypatch):
    changes, after, now = checkpointed("echo only >new", project), tree(project), time.time()
    done = undo([changes])
    monkeypatch.setattr(time, "time", lambda: now + 6.9 * DAY)
    evict(1 << 40)
    undo([load(done.id)])
    assert tree(project) == after


def test_progress_is_reported_to_the_end(project):
    reports = []
    undo([checkpointed("touch {1..9}", project)], progress=lambda done, total: reports.append(done / total))
    assert (reports == sorted(reports), len(reports) > 9, reports[-1]) == (True, True, 1)


def test_a_database_does_not_go_back_without_its_later_log(project):
    sh("echo 'db*' >.gitignore; echo old >db", project)
    changes = checkpointed("echo migrated >db; rm a.txt", project)
    sh("echo rows >db-wal", project)
    assert (names(UndoPlan([changes]).left), names(UndoPlan([changes]).paths)) == (["db"], ["a.txt"])
    before, done = tree(project), undo([changes], force=True)
    assert (Path("db").read_text(), os.path.exists("db-wal")) == ("old\n", False)
    undo([done])
    assert tree(project) == before


def test_the_folder_that_came_back_with_a_single_file_is_undone_too(project):
    changes = checkpointed("rm -r src a.txt", project)
    undo([changes], only=[str(project / "src/b.txt")])
    assert str(project / "src") not in [entry.path for entry in changes.standing]
