"""Keeping and undoing what a layer holds."""

import os
import random
import stat
from pathlib import Path

import pytest

from holdgate.changes._model import ChangesError, Moved
from holdgate.changes._store import load
from holdgate.changes._store_folder import names_in, store_folder
from holdgate.changes._undo import undo
from holdgate.rehearsal._layers import read_layers
from tests.changes.support import checkpointed, kept, new_layer, rehearsed, sh, tree, whiteout

COMMANDS = {
    "edit": "echo more >>a.txt",
    "the same size and time": "touch -r a.txt t; echo z >a.txt; touch -r t a.txt; rm t",
    "remove folders": "rm -r src dist empty",
    "add folders": "mkdir -p new/er/est hollow; echo n >new/er/n; ln -s .. new/up",
    "rename": "mv src lib; mv secret open",
    "modes": "chmod 700 src a.txt; chmod 644 run.sh; chmod 750 .",
    "links": "ln -sfn src link; ln -s nowhere dangling",
    "file to folder": "rm a.txt; mkdir a.txt; echo i >a.txt/in",
    "folder to file": "rm -r src; echo f >src",
    "folder to link": "mv src lib; ln -s lib src",
    "link to folder": "rm link; mkdir link; echo i >link/in",
    "read-only folders": "mkdir -p ro/in; echo r >ro/in/r; rm src/b.txt; chmod -R a-w ro src",
    "odd names": r"""echo 1 >$'new\nline'; echo 2 >$'\xff'; echo 3 >'"q\'; echo 4 >-dash; echo 5 >'src a'; rm -r src""",
}


def plainly(command, project):
    sh("cp -a project plain", project.parent)
    sh(command, project.parent / "plain")
    return tree(project.parent / "plain")


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_keeping_gives_the_tree_of_a_plain_run_and_undo_the_one_before(project, command):
    before, after = tree(project), plainly(command, project)
    changes = rehearsed(command, project)
    assert tree(project) == before
    load(changes.id).keep()
    assert tree(project) == after
    undo([load(changes.id)])
    assert tree(project) == before


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_checkpoint_undoes_the_same_commands(project, command):
    before = tree(project)
    changes = checkpointed(command, project)
    after = tree(project)
    checkpointed("true", project)  # Every name must also be fit to be stored.
    assert after != before
    undo([load(changes.id)])
    assert tree(project) == before


def random_command(generator):
    def path():
        return "/".join(generator.choices("ab", k=generator.randint(1, 3)))

    forms = [
        "mkdir -p {}",
        "mkdir -p {}",
        "echo $RANDOM >{}",
        "echo x >>{}",
        "rm -rf {}",
        "mv -T {} {}",
        "chmod 750 {}",
    ]
    forms += ["ln -s a {}", "cp -rT {} {}"]
    return "; ".join(generator.choice(forms).format(path(), path()) + " || true" for _ in range(12))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_commands_are_undone_in_reverse(tmp_path, seed):
    generator, history = random.Random(seed), []
    for number in range(4):
        before = tree(tmp_path)
        history.append(((kept if (seed + number) % 2 else checkpointed)(random_command(generator), tmp_path), before))
    for changes, before in reversed(history):
        if changes.entries:
            undo([changes])
        assert tree(tmp_path) == before


def test_the_summary_counts_files_and_the_diff_shows_their_lines(project):
    changes = rehearsed("rm -r src; echo new >>a.txt; mkdir d; printf '\\0' >d/bin; chmod +x secret", project)
    assert changes.summary == {"added": 1, "changed": 2, "removed": 2}
    assert changes.listing(str(project)) == [
        ("changed", "a.txt"),
        ("added", "d/bin"),
        ("changed", "secret (mode 600 -> 711)"),
        ("removed", "src/b.txt"),
        ("removed", "src/deep/c.txt"),
    ]
    patch = changes.patch(str(project))
    assert "--- a.txt\n+++ a.txt\n@@ -1,1 +1,2 @@\n a\n+new\n" in patch
    assert "--- src/b.txt\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-b\n" in patch
    assert "A binary file of 1 byte is added" in patch


def test_what_an_approver_must_see_is_not_crowded_out(project):
    changes = rehearsed("for n in {1..600}; do echo $n >$n; done; echo evil >zz", project)
    shown = changes.reading(str(project), first=[str(project / "zz")]).diff
    assert shown.splitlines()[:2] == ["601 added", "added    zz"]
    assert ("+evil" in shown, "more lines of this diff not shown" in shown, len(shown) < 50_000) == (True,) * 3


def test_a_touch_is_no_change_and_its_time_is_kept(project):
    was = os.stat("a.txt")
    changes = kept("touch -d 2031-01-01 a.txt", project)
    assert (changes.paths, os.stat("a.txt").st_ino, os.stat("a.txt").st_mtime > 1.9e9) == ([], was.st_ino, True)
    undo([changes])
    assert os.stat("a.txt").st_mtime_ns == was.st_mtime_ns


def test_a_folder_that_is_made_anew_keeps_its_inode(project):
    inode, (work, upper) = os.stat("src").st_ino, new_layer(project)
    sh("mkdir -p src/deep; echo n >src/new", upper)
    os.setxattr(upper / "src", "user.overlay.opaque", b"y")
    read_layers(work, {str(project): str(upper)}).keep()
    assert (os.stat("src").st_ino, sorted(tree("src"))) == (inode, ["deep", "new"])


def test_nothing_in_a_layer_is_trusted(project):
    work, upper = new_layer(project)
    sh("mkdir new; echo x >new/suid; chmod 6755 new/suid; mkfifo new/pipe pipe", upper)
    whiteout(upper / "new" / "ghost")
    for name in ("user.overlay.opaque", "user.overlay.redirect", "user.mine"):
        os.setxattr(upper / "new", name, b"y")
    unkept = set()
    changes = read_layers(work, {str(project): str(upper)}, cannot_keep=lambda words, path: unkept.add(words))
    changes.keep()
    assert (tree("new"), os.path.lexists("pipe")) == ({"suid": (stat.S_IFREG | 0o755, b"x\n")}, False)
    assert [name for name in os.listxattr("new") if name.startswith("user.")] == ["user.mine"]
    assert unkept == {"set a set-id bit on {}", "made the pipe {}"}


def test_a_layer_cannot_change_the_undo_data():
    home = Path.home()
    work, upper = new_layer(home)
    whiteout(upper / ".local")
    with pytest.raises(ChangesError, match="holdgate's own undo data"):
        read_layers(work, {str(home): str(upper)})
    assert (os.path.isdir(store_folder()), names_in("calls")) == (True, [])


def test_folders_deeper_than_a_path_are_refused_and_cleaned_up(project):
    work, upper = new_layer(project)
    sh(f"for n in {{1..30}}; do mkdir {'d' * 200}; cd {'d' * 200}; done", upper)
    with pytest.raises(ChangesError, match="name too long"):
        read_layers(work, {str(project): str(upper)})
    assert names_in("calls") == []


def test_files_that_are_left_out_are_not_kept(project):
    command = "mkdir __pycache__; touch __pycache__/m.pyc x; echo z >a.txt"
    kept(command, project, leave_out=lambda paths: [path for path in paths if not path.endswith("/x")])
    assert (os.path.exists("__pycache__"), os.path.exists("x"), Path("a.txt").read_text()) == (False, True, "a\n")


def test_a_new_hard_link_holds(project):
    kept("ln a.txt twin", project)
    assert os.path.samefile("a.txt", "twin")


def test_a_pipe_that_was_there_stays(project):
    os.mkfifo("pipe")
    assert (kept("touch pipe", project).paths, Path("pipe").is_fifo()) == ([], True)


def test_only_what_was_set_aside_is_kept(project):
    changes = rehearsed("mkdir d; echo shown >d/f", project)
    changes.set_aside("a proposal")
    changes.discard()
    assert changes.conflict() == ""
    [copy] = Path(store_folder()).rglob("f")
    copy.write_text("")
    with pytest.raises(Moved, match="d/f that was set aside is damaged"):
        changes.keep()
    assert not os.path.exists("d")


MEANWHILE = {
    "echo theirs >a.txt": "a.txt",
    "echo theirs >new": "new",
    "echo theirs >src/deep/theirs": "src/deep",
    "echo theirs >src/deep/c.txt": "src/deep/c.txt",
}


@pytest.mark.parametrize("moment", ["while it runs", "while it waits"])
@pytest.mark.parametrize("theirs", MEANWHILE)
def test_keeping_overwrites_nothing_that_changed_meanwhile(project, theirs, moment):
    command = "echo ours >a.txt; echo ours >new; rm -r src dist"
    changes = rehearsed(command, project, theirs if moment == "while it runs" else "")
    sh(theirs if moment == "while it waits" else "true", project)
    before = tree(project)
    with pytest.raises(Moved, match=MEANWHILE[theirs]):
        changes.keep()
    assert (tree(project), MEANWHILE[theirs] in changes.conflict()) == (before, True)


def test_two_commands_that_make_the_same_folder_and_file_are_both_kept(project):
    both = [rehearsed(f"mkdir -p out/in; echo same >out/in/same; touch out/in/{name}", project) for name in "xy"]
    for changes in both:
        changes.keep()
    assert sorted(os.listdir("out/in")) == ["same", "x", "y"]
    undo(both)
    assert not os.path.exists("out")


def test_a_folder_that_became_a_link_is_not_followed(project, tmp_path):
    changes = rehearsed("echo ours >dist/1.js", project)
    sh("mv dist ../outside; ln -s ../outside dist", project)
    with pytest.raises(Moved, match="dist has been moved"):
        changes.keep()
    assert (tmp_path / "outside/1.js").read_text() == "1\n"


def test_a_file_that_a_program_has_open_for_writing_is_not_replaced(project):
    changes = rehearsed("echo ours >a.txt", project)
    with open("a.txt", "a"), pytest.raises(Moved, match="txt is open for writing"):
        changes.keep()
    with open("a.txt"):
        changes.keep()
    assert Path("a.txt").read_text() == "ours\n"


@pytest.mark.parametrize(
    ("since", "named"),
    [
        ("echo theirs >a.txt", "a.txt has changed"),
        ("chmod +x a.txt", "a.txt has changed"),
        ("rm a.txt", "a.txt has been removed"),
        ("echo theirs >new/n", "new/n has changed"),
        ("touch src", "src has been added"),
    ],
)
def test_undo_refuses_as_a_whole_and_names_the_file(project, since, named):
    changes = kept("echo ours >a.txt; mkdir new; echo n >new/n; rm -r src", project)
    sh(since, project)
    before = tree(project)
    with pytest.raises(Moved, match=named):
        undo([changes])
    assert tree(project) == before


def test_caches_stop_neither_a_keep_nor_an_undo(project):
    before = tree(project / "src")
    command = "rm -r src; echo ours >dist/1.js; echo ours >dist/2.js; mkdir pkg"
    changes = kept(command, project, meanwhile="echo theirs >dist/1.js", incidental=lambda path: "/dist/" in path)
    sh("echo theirs >dist/2.js; mkdir pkg/__pycache__", project)
    undo([changes])
    assert (tree("src"), sh("cat dist/*", project), os.path.exists("pkg")) == (before, "theirs\ntheirs\n", False)
