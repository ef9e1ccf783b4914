"""Undoing recorded changes: through a gate, without one, and with the command."""

import json
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from holdgate import Approvals, Gate, Policy, ToolCall
from holdgate.changes._eviction import evict
from holdgate.changes._model import ChangesError
from holdgate.changes._store import is_stored, stands
from holdgate.changes._store_folder import DAY, names_in, used
from holdgate.cli._main import main
from holdgate.runtime._changes import release_set_aside
from holdgate.runtime.review._approvals import storage_of
from holdgate.runtime.undo import _undo
from holdgate.runtime.undo._choice import Choice
from holdgate.runtime.undo._undo import undo_without_gate
from tests.builtin.support import edit, seen, write
from tests.changes.support import checkpointed, kept, rehearsed, script_gate, sh, tree
from tests.desk import desk_tools
from tests.hooks.support import Agent
from tests.support import holdgate


@pytest.fixture
def gate(project):
    with script_gate() as gate:
        yield gate


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        code = main(list(arguments))
        return code, "".join(capsys.readouterr())

    return run


def statuses(undone):
    return [result.status for result in undone]


def turn(gate):
    """A run whose calls build on each other's files, each in another way."""
    calls = [
        ToolCall("Write", {"file_path": "new/f", "content": "1\n"}),
        ToolCall("Run", {"script": "echo 2 >>new/f; touch new/g; rm -r src; exit 3"}),
        ToolCall("Try", {"script": "mv new old; echo ours >a.txt"}),
        ToolCall("Write", {"file_path": "old/h", "content": "h"}),
    ]
    outcome = gate.run(calls)
    assert statuses(outcome) == ["applied", "failed", "applied", "applied"]
    return outcome


def test_a_run_of_edits_and_commands_is_undone_with_no_tool_and_only_once(project, ledger):
    before = tree(project)
    with script_gate(ledger=ledger) as gate:
        outcome = turn(gate)
    assert [result.audit["undoable"] for result in outcome] == [True] * 4
    with Approvals(ledger) as approvals, Gate(desk_tools(), ledger=ledger, name="other") as other:
        assert statuses(undo_without_gate(storage_of(approvals), Choice(outcome.id))) == ["applied"] * 4
        assert tree(project) == before
        assert (statuses(other.undo(outcome.id)), tree(project)) == (["dropped"] * 4, before)


def test_one_changed_file_stops_the_whole_run_until_it_is_back(gate, project):
    before, outcome = tree(project), turn(gate)
    Path("src").write_text("theirs")
    left = tree(project)
    undone = gate.undo(outcome.id)
    assert (statuses(undone), tree(project)) == (["skipped", "skipped", "stale", "skipped"], left)
    assert all("src has been added since" in result.error for result in undone)
    os.unlink("src")
    assert (gate.undo(outcome.id).ok, tree(project)) == (True, before)


def test_one_call_is_undone_alone_unless_a_later_one_builds_on_it(gate, project):
    outcome = turn(gate)
    ids = [call.id for call in gate.approvals.proposals(run=outcome.id)]
    assert (statuses(gate.undo(ids[1])), os.path.exists("src")) == (["stale"], False)
    assert (statuses(gate.undo(ids[3][:10])), sorted(os.listdir("old"))) == (["applied"], ["f", "g"])
    assert statuses(gate.undo(outcome.id)) == ["dropped", "applied", "applied", "applied"]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["Write", "Run", "Try"])
@pytest.mark.parametrize("later", ["Write", "Run"])
def test_a_later_change_stands_even_if_the_content_is_the_same_again(gate, first, later):
    def put(tool, text, gate):
        gate.execute("Read", {"file_path": "a.txt"})
        args = {"file_path": "a.txt", "content": text} if tool == "Write" else {"script": f"printf {text} >a.txt"}
        return gate.execute(tool, args).run_id

    with script_gate(name="other") as other:
        runs = [put(first, "1", gate), put(later, "2", other), put(later, "1", other)]
    [refused] = gate.undo(runs[0])
    assert (refused.status, Path("a.txt").read_text()) == ("stale", "1")
    assert f"a.txt has been changed since by {later}; first undo run {runs[2]}" in refused.error
    assert ([gate.undo(run).ok for run in reversed(runs)], Path("a.txt").read_text()) == ([True] * 3, "a\n")


@pytest.mark.slow
@pytest.mark.parametrize("restored", [False, True])
def test_an_interrupted_undo_of_an_edit_is_finished_by_the_next(gate, project, monkeypatch, restored):
    before, outcome, undo = tree(project), turn(gate), _undo.undo_files

    def interrupted(changes, **options):
        if restored:
            undo(changes, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_undo, "undo_files", interrupted)
        with pytest.raises(KeyboardInterrupt):
            gate.undo(outcome.id)
    assert (gate.undo(outcome.id).ok, tree(project)) == (True, before)
    assert gate.approvals.proposals(["running", "in_doubt"]) == []
    assert (statuses(gate.undo(outcome.id)), gate.redo(outcome.id).ok, os.path.exists("old/h")) == (
        ["dropped"] * 4,
        True,
        True,
    )


def test_undos_that_race_take_a_run_back_once(gate, project):
    before, run = tree(project), gate.execute("Try", {"script": "rm -r src; echo ours >a.txt"}).run_id
    with ThreadPoolExecutor(6) as pool:
        found = [result.status for undone in pool.map(gate.undo, [run] * 6) for result in undone]
    assert ("applied" in found, tree(project), statuses(gate.undo(run))) == (True, before, ["dropped"])


def test_an_atomic_run_takes_back_the_changes_of_the_command_that_failed(gate, project):
    before, scripts = tree(project), ["touch x", "rm -r src; exit 1", "touch y"]
    outcome = gate.run([ToolCall("Run", {"script": script}) for script in scripts], atomic=True)
    assert (statuses(outcome), tree(project)) == (["skipped", "failed", "skipped"], before)


def test_a_deny_rule_stops_an_undo(gate):
    run = write(gate, "f", "1").run_id
    with script_gate(policy=Policy(deny=["Edit(f)"])) as strict:
        assert (statuses(strict.undo(run)), os.path.exists("f")) == (["denied"], True)


def test_an_edit_that_ran_unasked_shows_its_diff(gate):
    result = edit(gate, seen(gate, "f", b"a\n"), "a", "b")
    [call] = gate.approvals.proposals(run=result.run_id)
    assert (call.diff.endswith("-a\n+b\n"), result.audit["changes"]) == (True, {"added": 0, "changed": 1, "removed": 0})


@pytest.mark.slow
def test_diff_and_undo_last_walk_back_through_this_projects_runs(gate, project, cli, tmp_path, monkeypatch):
    before = tree(project)
    first, second = turn(gate), gate.execute("Run", {"script": "echo more >>dist/1.js"})
    gate.execute("Run", {"script": "true"})
    (tmp_path / "other").mkdir()
    gate.execute("Run", {"script": "touch theirs"}, cwd=tmp_path / "other")
    monkeypatch.chdir("dist")

    code, shown = cli("diff")
    assert (code, "--- 1.js\n+++ 1.js\n@@ -1,1 +1,2 @@\n 1\n+more\n" in shown) == (0, True)
    assert shown.endswith(f"1 changed. To take that back:\n  holdgate undo {second.run_id}\n")
    code, shown = cli("undo", "--last")
    assert (code, "restored 1.js" in shown) == (0, True)
    document = json.loads(cli("diff", "--format", "json")[1])
    assert (document["run_id"], document["changes"]) == (first.id, {"added": 3, "changed": 1, "removed": 2})
    assert (cli("undo", "--last")[0], tree(project)) == (0, before)
    assert cli("undo", "--last") == (
        1,
        "holdgate: no run of this project has anything to take back; `holdgate log` shows what has run\n",
    )
    assert ("undone" in cli("diff", first.id[:8])[1], (tmp_path / "other/theirs").exists()) == (True, True)


@pytest.mark.parametrize(("arguments", "code", "said"), [
    (["undo"], 2, "either an id or --last"),
    (["undo", "abc", "--last"], 2, "either an id or --last"),
    (["undo", "abcdef"], 1, "no run or call 'abcdef'"),
    (["diff", "0123456789abcdef"], 1, "no run or call"),
    (["diff", "é'"], 1, "no run or call"),
    (["diff"], 0, "No run of this project"),
])  # fmt: skip
def test_a_wrong_command_says_what_is_wrong(cli, arguments, code, said):
    result = cli(*arguments)
    assert (result[0], said in result[1]) == (code, True)


def test_a_files_name_and_content_cannot_steer_the_terminal(gate, cli):
    gate.execute("Run", {"script": r"printf '\033[2J\n' >$'\033[1mx\n+forged'"})
    shown = cli("diff")[1] + cli("undo", "--last")[1]
    assert ("\x1b" in shown, "\n+forged" in shown, "\\u001b[2J" in shown) == (False, False, True)


def test_an_undo_says_that_a_folder_which_was_not_covered_is_gone_for_good(gate, project):
    sh("touch dist/CACHEDIR.TAG", project)
    [result] = gate.undo(gate.execute("Run", {"script": "rm -r dist"}).run_id)
    assert (result.status, "an undo leaves dist: a tool can rebuild it" in result.error) == ("skipped", True)


@pytest.fixture
def later(monkeypatch):
    now = time.time()
    return lambda days: monkeypatch.setattr(time, "time", lambda: now + days * DAY)


def test_a_run_whose_undo_data_has_aged_says_so_and_still_shows_its_diff(gate, cli, later):
    gate.execute("Try", {"script": "echo ours >a.txt"})
    later(29)
    evict()
    assert len(names_in("calls")) == 1
    later(31)
    kept("touch x", os.getcwd())
    code, said = cli("undo", "--last")
    assert (code, "it can no longer be undone" in said, Path("a.txt").read_text()) == (1, True, "ours\n")
    assert ("+ours" in cli("diff")[1], len(names_in("calls"))) == (True, 1)


def test_only_undo_data_older_than_a_week_makes_room(project, monkeypatch, later):
    monkeypatch.setenv("HOLDGATE_UNDO_MB", "1")
    sh("head -c 600000 /dev/zero | tee one >two", project)
    first, second = kept("rm one", project), rehearsed("rm two", project)
    second.set_aside("a proposal")
    later(6)
    assert ("its undo needs 0.6 MB, and only 0.4 MB of the 1 MB" in second.no_room(), stands(first.id)) == (True, True)
    later(8)
    assert (second.no_room(), stands(first.id)) == ("", False)


def test_the_store_stays_within_its_size_when_an_undo_does_not_fit(project, monkeypatch):
    sh("head -c 2000000 /dev/zero | tee one >two", project)
    monkeypatch.setenv("HOLDGATE_UNDO_MB", "1")
    approved = rehearsed("rm one", project)
    approved.set_aside("a proposal")
    approved.keep()
    with pytest.raises(ChangesError, match="no room for a checkpoint"):
        checkpointed("true", project)
    assert (os.path.exists("one"), is_stored(approved.id), used() < 1 << 20) == (False, False, True)


def test_old_copies_and_abandoned_work_are_removed(project, later):
    checkpointed("true", project)
    abandoned = rehearsed("touch x", project)
    later(2)
    evict()
    assert (is_stored(abandoned.id), checkpointed("rm a.txt", project).summary["removed"]) == (False, 1)
    later(40)
    evict()
    assert (used(), {len(names_in(f"copies/{name}")) for name in names_in("copies")}) == (0, {0})


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["rejected", "expired", "withdrawn"])
def test_set_aside_work_goes_once_its_proposal_cannot_be_approved(project, fate):
    with script_gate(expires_after=0.01 if fate == "expired" else None) as gate, script_gate() as patient:
        doomed, waiting = gate.execute("Ask", {"script": "touch x"}), patient.execute("Ask", {"script": "touch y"})
        {"rejected": gate.reject, "withdrawn": gate.undo}.get(fate, lambda id: time.sleep(0.02))(doomed.proposal_id)
        release_set_aside(storage_of(gate.approvals))
        assert (len(names_in("calls")), 0 < used() < 30_000) == (1, True)
        assert patient.approve(waiting.proposal_id).status == "applied"
        assert (os.path.exists("x"), os.path.exists("y"), names_in("aside")) == (False, True, [])


def test_a_bound_that_is_no_number_is_named(project, monkeypatch):
    monkeypatch.setenv("HOLDGATE_UNDO_MB", "5GB")
    with pytest.raises(ChangesError, match="HOLDGATE_UNDO_MB is '5GB'; set it to a whole number"):
        rehearsed("touch x", project).no_room()


def test_what_the_released_edit_and_write_recorded_is_undone(project, cli):

    dump = (Path(__file__).parent / "edits-0001.sql").read_text().replace("/PROJECT", str(project))
    dump = dump.replace(b"/PROJECT".hex().upper(), os.fsencode(project).hex())
    with closing(sqlite3.connect(Path.home() / "ledger.db")) as database:
        database.executescript(dump)
    before = tree(project)
    sh("echo edited >a.txt; mkdir -p new/er; echo written >new/er/f", project)
    assert "-a\n+edited\n" in cli("diff")[1]
    assert (cli("undo", "--last")[0], tree(project)) == (0, before)


TOOLS = '''
from pathlib import Path
from holdgate import Tier, ToolSet

Path.home().joinpath("imported").touch()
tools = ToolSet()

@tools.tool(tier=Tier.REVERSIBLE, undo=lambda ctx, call: Path("lit").unlink())
def light() -> None:
    """Light the lamp."""
    Path("lit").touch()
'''


@pytest.mark.slow
def test_undo_imports_an_untrusted_projects_code_only_for_a_call_that_its_tools_made(project):
    imported = Path.home() / "imported"
    Path("holdgate.toml").write_text('tools = ["lamp.py:tools"]')
    Path("lamp.py").write_text(TOOLS)
    Path("program.json").write_text('[{"name": "light", "args": {}}]')
    assert (holdgate("run", "program.json").returncode, os.path.exists("lit")) == (0, True)
    imported.unlink()
    agent = Agent("claude")
    agent.prompt()
    agent.write("written", "a\n")

    assert (holdgate("undo", "--last").returncode, os.path.exists("written"), imported.exists()) == (0, False, False)
    assert (holdgate("undo", "--last").returncode, os.path.exists("lit"), imported.exists()) == (0, False, True)
    imported.unlink()
    assert (holdgate("undo", "--last").returncode, imported.exists()) == (1, False)
