"""Following the files while a dialog is open, and holding their versions."""

import errno
import os
import random
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import watchfiles

from holdgate.changes import _copies, _renewal, _watch
from holdgate.changes._checkpoint import begin_checkpoint
from holdgate.changes._copies import Copies
from holdgate.changes._snapshot import differences, look
from holdgate.changes._start import Look, add_looks, looks_of, renewal_of
from holdgate.changes._store_folder import checkpoint_file
from holdgate.changes._undo import undo
from tests.changes.support import renewing, sh, tree
from tests.policy.support import write
from tests.rehearsal.support import need
from tests.rehearsal.test_differential import operations
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def point(project):
    sh("git init -q; echo '*.log' > .gitignore; echo one | tee app.txt src/deep/lib.txt", ".")
    return begin_checkpoint(["."])


def seen(point):
    return renewal_of(looks_of(point.id), 0, time.time())


def no_watches(*paths, **options):
    raise OSError("the limit of watches is reached")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("means", ["events for each folder", "events for a tree", "rounds"])
def test_what_is_followed_bit_by_bit_is_what_a_whole_look_finds(point, monkeypatch, means, seed):
    need("perl")
    if means == "rounds":
        monkeypatch.setattr(watchfiles, "watch", no_watches)
    else:
        monkeypatch.setattr(_watch, "_SLICE", 0)
        monkeypatch.setattr(_watch, "_WATCHES_TREES", means == "events for a tree")
    rng, sights, followed = random.Random(seed), _watch.follow(point.coverage, point.before), {}

    def without_folders_times(facts):
        return facts and (facts[:1] + facts[2:3] if facts[0] & 0o040000 else facts[:4])

    def has_caught_up():
        followed.update((path, new) for path, _, new in next(sights).changes)
        now = look(point.coverage, point.before, alike=True)
        uncovered = dict.fromkeys(now.skipped)
        paths = {*followed, *(path for path, _, _ in differences(point.before, now))}
        ours = (followed.get(path, point.before.facts(path)) for path in paths)
        whole = (uncovered.get(path, now.facts(path)) for path in paths)
        return list(map(without_folders_times, ours)) == list(map(without_folders_times, whole))

    next(sights)
    steps = [
        "mv src old; mkdir -p src/deep",
        "echo new > src/deep/a; echo more >> old/deep/lib.txt",
        "rm -r src; ln -s old src; mkdir -p node_modules/a cache; touch node_modules/a/b cache/c",
        "touch cache/CACHEDIR.TAG",
        *(operations(rng, 10) for _ in range(3)),
    ]
    for step in steps:
        sh(f"{step}\ntrue", ".")
        eventually(has_caught_up)
    sights.close()


def test_a_save_is_held_without_waiting_for_a_round(point, monkeypatch):
    monkeypatch.setattr(_watch, "_SLICE", 0)
    with renewing(point):
        eventually(lambda: looks_of(point.id))
        write("src/deep/lib.txt", "mine\n")
        eventually(lambda: [facts for facts in seen(point).facts.values() if facts[1] == 5])
    started = time.time()
    sh("sleep 0.05; rm -r src", ".")

    undo([point.finish(started=started)])
    assert Path("src/deep/lib.txt").read_text() == "mine\n"


@pytest.mark.parametrize("flood", [
    "for n in $(seq 40); do head -c 60000 /dev/urandom > $n.log; done",
    "for n in $(seq 25); do head -c 60000 /dev/urandom > hot; sleep 0.08; done",
])  # fmt: skip
def test_the_copies_are_bounded_and_neither_a_build_nor_a_hot_file_crowds_out_a_save(point, monkeypatch, flood):
    monkeypatch.setattr(_renewal, "_MOST_BYTES", 500_000)
    with renewing(point) as catch_up:
        sh(flood, ".")
        catch_up()
        write("app.txt", "mine\n" * 14_000)
        catch_up()
    copies = [path for path in Path(f"{checkpoint_file(point.id)}.copies").iterdir() if path.name != "looks"]
    assert sum(path.stat().st_size for path in copies) <= 500_000
    started = time.time()
    sh("sleep 0.05; rm app.txt", ".")

    undo([point.finish(started=started)])
    assert Path("app.txt").read_text() == "mine\n" * 14_000


def test_a_servers_log_is_copied_again_only_once_it_is_closed(point):
    path = os.path.realpath("server.log")
    with renewing(point) as catch_up:
        with open(path, "w") as log:
            eventually(lambda: print("a line", file=log, flush=True) or catch_up() or path in seen(point).unheld)
        eventually(lambda: seen(point).facts[path][1] == os.path.getsize(path))


def test_a_large_file_that_is_saved_comes_back(point):
    with renewing(point) as catch_up:
        sh("head -c 17000000 /dev/urandom > ~/big; cp ~/big new; mv new big", ".")
        catch_up()
    started = time.time()
    sh("sleep 0.05; echo gone > big", ".")

    undo([point.finish(started=started)])
    sh("cmp big ~/big", ".")


def test_a_folder_that_is_shut_for_a_while_is_not_taken_for_an_empty_one(point, monkeypatch):
    opening, shut = os.open, os.path.realpath("src")

    def refusing(path, *args, **options):
        if str(path).startswith(shut):
            raise PermissionError(path)
        return opening(path, *args, **options)

    with monkeypatch.context() as patch, renewing(point) as catch_up:
        patch.setattr(os, "open", refusing)
        catch_up()

    assert point.finish(started=time.time()).entries == []


def test_a_program_that_waits_at_a_new_pipe_is_not_disturbed(point):
    with renewing(point) as catch_up:
        os.mkfifo("pipe")
        with subprocess.Popen(["sh", "-c", "echo sent > pipe"]) as writer:
            catch_up()
            catch_up()
            is_waiting = writer.poll() is None
            writer.kill()
    assert is_waiting


def test_a_new_folder_is_held_although_it_never_stands_still(point, monkeypatch):
    hold_one = Copies.hold_one

    def meanwhile(copies, path, facts):
        os.utime("new")
        return hold_one(copies, path, facts)

    monkeypatch.setattr(Copies, "hold_one", meanwhile)
    with renewing(point) as catch_up:
        write("new/mine.txt", "mine\n")
        catch_up()
    started = time.time()
    sh("sleep 0.05; rm -r new", ".")

    undo([point.finish(started=started)])
    assert Path("new/mine.txt").read_text() == "mine\n"


@pytest.mark.parametrize(("script", "is_named"), [("echo theirs > app.txt", True), ("touch made", False)])
def test_a_save_that_had_no_room_is_named_if_it_is_overwritten_in_place(point, monkeypatch, script, is_named):
    monkeypatch.setattr(_renewal, "_MOST_BYTES", 0)
    with renewing(point) as catch_up:
        for version in ("mine\n", "mine again\n"):
            write("app.txt", version)
            catch_up()
    started = time.time()
    sh(f"sleep 0.05; {script}", ".")

    assert ("app.txt as it was saved during the dialog" in str(point.finish(started=started).left)) == is_named


@pytest.mark.parametrize("error", [FileNotFoundError("a folder has just gone"), RuntimeError("a name is not UTF-8")])
def test_events_go_on_after_a_passing_failure(point, monkeypatch, error):
    watch, errors = watchfiles.watch, [error]

    def failing_once(*paths, **options):
        if errors:
            raise errors.pop()
        return watch(*paths, **options)

    monkeypatch.setattr(watchfiles, "watch", failing_once)
    monkeypatch.setattr(_watch, "_SLICE", 0)
    with renewing(point):
        eventually(lambda: looks_of(point.id))
        write("src/deep/lib.txt", "mine\n")
        eventually(lambda: seen(point).facts)


def test_a_file_that_changes_all_the_time_does_not_keep_the_renewal_asking_for_processes(point):
    asked, until = [], time.monotonic() + 3

    def is_idle():
        asked.append(write("hot", "x" * len(asked)))
        time.sleep(0.05)
        return True

    dialog = SimpleNamespace(may_be_open=lambda: time.monotonic() < until, is_idle=is_idle)
    _renewal.renew(point.id, point.coverage, point.before, dialog)

    assert len(asked) < 25


def test_a_file_that_changes_all_the_time_leaves_time_to_ask_after_a_save(point):
    saves, path = iter(range(3)), os.path.realpath("app.txt")
    began = time.monotonic()

    def keep_writing():
        while time.monotonic() < began + 5:
            write("hot", str(time.time()))
            if time.monotonic() > began + 4 and (number := next(saves, None)) is not None:
                write("new", str(number)).rename(path)
                eventually(lambda: seen(point).facts.get(path, [0] * 3)[2] == os.stat(path).st_ino)
            time.sleep(0.02)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(keep_writing)
        dialog = SimpleNamespace(may_be_open=lambda: not writing.done(), is_idle=lambda: time.sleep(0.02) or True)
        _renewal.renew(point.id, point.coverage, point.before, dialog)

    assert {look.was_idle for look in looks_of(point.id) if path in look.held} == {True}


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize(("unwatched", "uncertain"), [(0.15, []), (3.5, ["app.txt"])])
def test_what_a_command_overwrites_is_uncertain_if_the_renewal_had_stopped(point, unwatched, uncertain, is_told):
    point = begin_checkpoint(["."], named=["app.txt", "made"])
    with renewing(point) as catch_up:
        catch_up()
    time.sleep(unwatched)
    sh("echo theirs | tee -a app.txt made", ".")

    changes = point.finish(**{"started" if is_told else "reported": seen(point).at / 1e9 + unwatched})
    assert list(map(os.path.relpath, changes.unexplained)) == uncertain


@pytest.mark.parametrize("refusal", ["told beforehand", "met while copying"])
def test_a_save_on_a_full_disk_is_copied_once_there_is_room(point, monkeypatch, refusal):
    def no_space(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with renewing(point) as catch_up:
        with monkeypatch.context() as patch:
            if refusal == "told beforehand":
                patch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_blocks=1, f_bavail=0, f_frsize=4096))
            else:
                patch.setattr(_copies, "copy_one", no_space)
            sh("echo mine | tee app.txt src/deep/lib.txt; mkdir notes; echo mine > notes/a", ".")
            catch_up()
            write("src/deep/lib.txt", "mine again\n")
            catch_up()
            catch_up()
            assert not seen(point).facts
        eventually(lambda: not seen(point).unheld)
    start, started = tree("."), time.time()
    sh("sleep 0.05; echo theirs > app.txt; rm -r src notes", ".")

    undo([point.finish(started=started)])
    assert tree(".") == start


def test_looks_that_a_full_disk_cut_short_are_added_once_there_is_room(point):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    looks = [Look({f"{n}" * 600: None}, {}, n, n, n, 0) for n in range(3)]
    unwritten = looks[:2]
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard))
        add_looks(point.id, unwritten)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert looks_of(point.id) == looks[:1]

    unwritten.append(looks[2])
    add_looks(point.id, unwritten)
    assert (looks_of(point.id), unwritten) == (looks, [])
