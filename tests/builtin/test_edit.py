import codecs
import os
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from holdgate import ToolCall
from holdgate.changes._diff import diff_of
from holdgate.changes._encoding import decode
from tests.builtin.support import edit, gate_with, seen, tree, write

BOM = codecs.BOM_UTF8


def wide(text):
    return codecs.BOM_UTF16_BE + text.encode("utf-16-be")


EDITS = {
    "tabs and CRLF": (b"if x:\r\n\ta\r\n\tb\r\n", "\ta\n\tb", "\ta\n\tn\n\tb", b"if x:\r\n\ta\r\n\tn\r\n\tb\r\n"),
    "a new line in a CRLF file": (b"a\r\nb\r\n", "a", "a\nn", b"a\r\nn\r\nb\r\n"),
    "a match that starts at a line's end": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    "mixed endings": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nb\nC\n", b"a\r\nb\nC\r\nd\n"),
    "endings edited on purpose": (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
    "CRLF sent for an LF file": (b"a\nb\n", "a\r\nb", "c", b"c\n"),
    "ASCII in Latin-1": (b"caf\xe9 \x81 = 1\n", "1", "2", b"caf\xe9 \x81 = 2\n"),
    "accents in Latin-1": (b"caf\xe9\n", "café", "thé", b"th\xe9\n"),
    "Shift JIS": ("表示 = 1\n".encode("shift_jis"), "= 1", "= 2", "表示 = 2\n".encode("shift_jis")),
    "UTF-8 with a stray byte": (b"\xc3\xa9 \xff x", "é", "ü", b"\xc3\xbc \xff x"),
    "a BOM": (BOM + b"a\n", "a", "é", BOM + b"\xc3\xa9\n"),
    "UTF-16": (wide("a\r\nb\r\n"), "a\nb", "é\nb", wide("é\r\nb\r\n")),
    "no final newline": (b"a\nb", "b", "c", b"a\nc"),
    "trailing blanks": (b"x\na  \nb\t\ny \n", "a\nb\n", "c\n", b"x\nc\ny \n"),
    "text that looks like a pattern": (b"a.*b", ".*", r"\1$&", rb"a\1$&b"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("before", "old", "new", "after"), EDITS.values(), ids=EDITS)
def test_an_edit_changes_only_what_it_names_and_undo_restores_it(gate, before, old, new, after):
    path = seen(gate, "f", before)
    result = edit(gate, path, old, new)
    assert (result.error, path.read_bytes()) == (None, after)
    assert gate.undo(result.run_id).ok
    assert path.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (BOM + b"old\n", "new\n", BOM + b"new\n"),
        (BOM + b"old\n", "\ufeffnew\n", BOM + b"new\n"),
        (b"a\r\nb\r\n", "c\nd\n", b"c\r\nd\r\n"),
        (b"a\n", "c\r\n", b"c\r\n"),
        (wide("a\r\n"), "é\n", wide("é\r\n")),
        (b"caf\xe9\n", "café!\n", b"caf\xe9!\n"),
        (b"caf\xe9\n", "日本\n", "日本\n".encode()),
        (b"\0\xff\r\n", "é\n", "é\n".encode()),
        (b"", "a", b"a"),
        (b"a", "", b""),
    ],
)
def test_a_write_keeps_the_files_conventions_and_undo_restores_it(gate, before, content, after):
    path = seen(gate, "f", before)
    result = write(gate, path, content)
    assert (result.error, path.read_bytes()) == (None, after)
    assert gate.undo(result.run_id).ok
    assert path.read_bytes() == before


MARKS = st.sampled_from([b"", BOM, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE])
BYTES = st.lists(st.binary(max_size=8) | st.sampled_from([b"\r\n", b"\n", b"\r", "é".encode(), b"\0"])).map(b"".join)


@pytest.mark.slow
@given(MARKS, BYTES)
@settings(max_examples=1000)
def test_decoding_loses_no_byte(mark, data):
    text, encoding = decode(mark + data)
    assert encoding.encode(text) == mark + data


@pytest.mark.slow
@given(st.sampled_from([b"", BOM]), BYTES, BYTES, st.text(st.characters(codec="ascii"), max_size=12))
def test_edit_then_undo_is_the_identity_for_arbitrary_bytes(gate, mark, left, right, new):
    left = mark + b"." + left  # So that chance makes no mark of a wide encoding.
    path = seen(gate, "f", left + b"<needle>" + right)
    result = edit(gate, path, "<needle>", new)
    edited = path.read_bytes()
    assert result.status == "applied"
    assert edited in (left + text.encode() + right for text in (new, new.replace("\r\n", "\n").replace("\n", "\r\n")))
    assert gate.undo(result.run_id).ok
    assert path.read_bytes() == left + b"<needle>" + right


@pytest.mark.slow
@given(st.none() | st.tuples(MARKS, BYTES).map(b"".join), st.text(max_size=20))
@settings(max_examples=60)
def test_write_then_undo_is_the_identity_for_arbitrary_bytes(gate, data, content):
    Path("f").unlink(missing_ok=True)
    if data is not None:
        seen(gate, "f", data)
    before = tree()
    result = write(gate, "f", content)
    assert result.status == ("dropped" if tree() == before else "applied")
    assert gate.undo(result.run_id).ok
    assert tree() == before


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=25).map("".join)


@given(LINES, LINES, LINES, LINES, st.sampled_from(["", "z"]))
@settings(max_examples=60)
def test_git_can_apply_the_diff(head, old, new, tail, end):
    before, after = (head + old + tail).encode(), (head + new + tail + end).encode()
    Path("f").write_bytes(before)
    if before != after:
        subprocess.run(["git", "apply", "-p0"], input=diff_of("f", before, after).text.encode(), check=True)
    assert Path("f").read_bytes() == after


def test_a_huge_diff_is_cut_and_says_so():
    diff = diff_of("f", b"a\n" * 50_000, b"b\n" * 50_000)
    assert (diff.added, diff.removed, diff.text.count("\n")) == (50_000, 50_000, 403)
    assert diff.text.endswith("… 99,601 more lines of this diff not shown\n")


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("return", "occurs 2 times (line 2, 5)"),
        ("aa", "occurs 2 times (line 6)"),
        ("def f():\n    return 1", "only in indentation or blanks:\n     1\tdef f():\n     2\t\treturn 1"),
        ("def g():\n\treturn 3", "     4\tdef g():\n     5\t\treturn 2"),
        ("def gg( ):", "def g():"),
        ("nothing like it", "the whole file is:\n     1\tdef f():"),
    ],
)
def test_a_miss_changes_nothing_and_shows_the_real_lines(gate, old, message):
    path = seen(gate, "f", data := b"def f():\n\treturn 1\n\ndef g():\n\treturn 2\naaa\n")
    result = edit(gate, path, old, "x")
    assert (result.status, path.read_bytes()) == ("failed", data)
    assert message in result.error


def test_replace_all_changes_every_occurrence(gate):
    path = seen(gate, "f", b"a\r\nb a\na")
    assert edit(gate, path, "a", "xa", replace_all=True).output == "Edited f: 3 replacements"
    assert path.read_bytes() == b"xa\r\nb xa\nxa"


def test_an_edit_that_would_outgrow_the_memory_is_refused_before_it_is_made(gate):
    path = seen(gate, "f", b"a" * 100_000)
    assert "would grow past 32 MiB" in edit(gate, path, "a", "b" * 1_000_000, replace_all=True).error
    assert path.read_bytes() == b"a" * 100_000


def test_an_edit_that_cannot_be_meant_or_encoded_changes_nothing(gate):
    path = seen(gate, "f", b"caf\xe9")
    assert [edit(gate, path, old, "caf").status for old in ("", "caf")] == ["invalid", "invalid"]
    assert "which has no '日'" in edit(gate, path, "caf", "日").error
    assert "use Write" in edit(gate, "absent", "a", "b").error
    assert "names a folder" in write(gate, "new/", "a").error
    assert tree() == {"f": (path.stat().st_mode, b"caf\xe9")}


def test_a_file_must_be_read_before_it_is_changed_by_that_very_thread(gate):
    path = seen(gate, "f", b"a", thread="one")
    for thread in (None, "two"):
        for result in (edit(gate, path, "a", "b", thread=thread), write(gate, path, "b", thread=thread)):
            assert (result.status, path.read_bytes()) == ("failed", b"a")
            assert "Read it first" in result.error
    assert edit(gate_with(), path, "a", "b", thread="one").status == "applied"
    assert write(gate, path, "c", thread="one").status == "applied"
    assert path.read_bytes() == b"c"


def test_a_stale_file_is_never_overwritten_and_is_edited_only_with_a_warning(gate):
    path = seen(gate, "f", b"a 1")
    status = path.stat()
    path.write_bytes(b"a 2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "changed since it was read" in write(gate, path, "mine").error
    assert "Warning" in edit(gate, path, "a", "b").output
    assert write(gate, path, "mine").status == "failed"
    assert path.read_bytes() == b"b 2"


def test_writing_what_is_there_is_dropped_even_outside(gate, outside):
    for path in (Path("f"), outside / "f"):
        path.write_bytes(b"a\r\nb\n")
        before = path.stat()
        assert write(gate, path, "a\nb\n").status == "dropped"
        assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert gate.pending() == []


def test_the_mode_and_a_symlink_survive_and_a_hard_link_is_not_written_through(gate, outside):
    path = seen(gate, "run.sh", b"a")
    path.chmod(0o751)
    os.symlink("run.sh", "link")
    os.link(path, outside / "twin")
    assert edit(gate, "link", "a", "b").status == "applied"
    assert (path.read_bytes(), path.stat().st_mode & 0o7777, os.readlink("link")) == (b"b", 0o751, "run.sh")
    assert (outside / "twin").read_bytes() == b"a"


def test_a_file_that_may_not_be_written_is_not_replaced(gate, monkeypatch):
    path = seen(gate, "f", b"a")
    path.chmod(0o444)
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "access", lambda name, mode: not str(name).endswith("/f"))
    assert (write(gate, path, "b").error, path.read_bytes()) == ("cannot write f: it is read-only", b"a")


def test_a_pipe_and_a_file_too_large_to_keep_are_left_alone(gate):
    os.mkfifo("pipe")
    with open("large", "wb") as file:
        file.truncate(33 << 20)
    assert "a pipe" in write(gate, "pipe", "a").error
    assert "too large to keep a copy" in write(gate, "large", "a").error
    assert (Path("pipe").is_fifo(), os.path.getsize("large")) == (True, 33 << 20)


def test_undo_removes_a_created_file_and_only_the_folders_that_came_with_it(gate):
    os.mkdir("old")
    lone, shared = write(gate, "old/a/b/f", "1"), write(gate, "c/d/f", "1")
    Path("c/theirs").touch()
    assert gate.undo(lone.run_id).ok
    assert gate.undo(shared.run_id).ok
    assert sorted(tree()) == ["c", "c/theirs", "old"]


def test_an_undo_leaves_the_file_its_present_mode_and_gives_it_a_new_time(gate):
    path = seen(gate, "f", b"a")
    result = edit(gate, path, "a", "b")
    path.chmod(0o750)
    time.sleep(0.02)  # A file's clock lags by up to one tick.
    Path("built").touch()
    assert gate.undo(result.run_id).ok
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"a", 0o750)
    assert path.stat().st_mtime_ns >= Path("built").stat().st_mtime_ns


def test_an_edit_whose_undo_has_no_room_changes_nothing(gate, monkeypatch):
    path = seen(gate, "f", b"a")
    monkeypatch.setenv("HOLDGATE_UNDO_MB", "0")
    result = edit(gate, path, "a", "b")
    assert (result.status, "raise HOLDGATE_UNDO_MB" in result.error, path.read_bytes()) == ("failed", True, b"a")


def test_undo_refuses_where_the_file_has_changed_and_works_once_it_is_back(gate):
    path = seen(gate, "f", b"a")
    first, second = edit(gate, path, "a", "b"), edit(gate, path, "b", "c")
    assert ([result.status for result in gate.undo(first.run_id)], path.read_bytes()) == (["stale"], b"c")
    assert gate.undo(second.run_id).ok
    assert gate.undo(first.run_id).ok
    assert path.read_bytes() == b"a"


def test_an_atomic_run_that_fails_leaves_the_tree_as_it_was(gate):
    seen(gate, "f", b"a")
    before = tree()
    changes = [("a", "b"), ("b", "c"), ("absent", "d")]
    edits = [ToolCall("Edit", {"file_path": "f", "old_string": old, "new_string": new}) for old, new in changes]
    outcome = gate.run([ToolCall("Write", {"file_path": "new/g", "content": "1"}), *edits], atomic=True)
    assert [result.status for result in outcome] == ["skipped", "skipped", "skipped", "failed"]
    assert tree() == before


def test_an_edit_outside_is_held_with_a_diff_and_another_gate_can_run_and_undo_it(outside):
    gate = gate_with(allow=["Read"])
    path = seen(gate, outside / "f", b"a\n")
    held = edit(gate, path, "a", "b")
    assert (held.status, held.audit["tier"], path.read_bytes()) == ("held", "external_reversible", b"a\n")
    assert gate.proposal(held.proposal_id).diff.endswith("@@ -1,1 +1,1 @@\n-a\n+b\n")
    assert (gate_with().approve(held.proposal_id).status, path.read_bytes()) == ("applied", b"b\n")
    assert gate_with().undo(held.run_id).ok
    assert path.read_bytes() == b"a\n"


@pytest.mark.parametrize("meanwhile", [b"a and more", b"gone", None])
def test_a_held_edit_goes_stale_when_the_file_changes(meanwhile):
    gate = gate_with(mode="default")
    path = seen(gate, "f", b"a")
    held = edit(gate, path, "a", "b")
    path.write_bytes(meanwhile) if meanwhile else path.unlink()
    before = tree()
    assert (gate.approve(held.proposal_id).status, tree()) == ("stale", before)


def test_held_edits_of_one_file_can_be_approved_together():
    gate = gate_with(mode="default")
    path = seen(gate, "f", b"a b")
    outcome = gate.run([ToolCall("Edit", {"file_path": "f", "old_string": x, "new_string": x.upper()}) for x in "ab"])
    assert [result.status for result in gate.approve_run(outcome.id)] == ["applied", "applied"]
    assert path.read_bytes() == b"A B"


def test_through_a_symlinked_folder_allow_needs_link_and_target_and_deny_needs_either():
    os.mkdir("real")
    os.symlink("real", "link")
    for rule in ("Edit(link/**)", "Edit(real/**)"):
        assert write(gate_with(deny=[rule]), "link/f", "a").status == "denied"
        assert write(gate_with(allow=[rule], mode="default"), "link/f", "a").status == "held"
    assert os.listdir("real") == []
    both = gate_with(allow=["Edit(link/**)", "Edit(real/**)"], mode="default")
    assert (write(both, "link/f", "a").status, os.listdir("real")) == ("applied", ["f"])


def test_the_diff_travels_as_a_side_effect_once(gate, tmp_path):
    result = edit(gate, seen(gate, "f", b"a\n"), "a", "b")
    diff = "--- f\n+++ f\n@@ -1,1 +1,1 @@\n-a\n+b\n"
    assert gate.pop_side_effect(result.call.id) == {"kind": "diff", "file_path": str(tmp_path / "f"), "diff": diff}
    assert gate.pop_side_effect(result.call.id) is None
