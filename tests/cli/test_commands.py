import json
import sqlite3
from contextlib import closing

import pytest

from holdgate import load_gate
from tests.cli.helpdesk import command, copy_helpdesk
from tests.support import holdgate


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    copy_helpdesk(tmp_path)
    return command(capsys, monkeypatch)


@pytest.fixture
def outbox(tmp_path):
    return lambda: [path.read_text() for path in (tmp_path / "data" / "outbox").glob("*")]


def priority(folder):
    with closing(sqlite3.connect(folder / "data" / "desk.db")) as db:
        return db.execute("SELECT priority FROM tickets WHERE id = 1").fetchone()[0]


def emails(*bodies):
    return json.dumps([{"name": "send_email", "args": {"ticket_id": 1, "body": body}} for body in bodies])


def hold(cli, program=emails("Hello"), *flags):  # noqa: B008
    return cli("run", "-", "--format", "json", *flags, stdin=program).json["results"][0]["proposal_id"]


@pytest.mark.slow
def test_the_printed_command_approves_the_held_call_once_from_another_process(cli, outbox, tmp_path):
    run = holdgate("run", "program.json")
    approve = next(line for line in run.stdout.splitlines() if "holdgate approve" in line).split()[1:]

    assert [line.split()[0] for line in run.stdout.splitlines() if line[:1].islower()] == ["applied", "dropped", "held"]
    assert (run.returncode, priority(tmp_path), outbox()) == (0, "high", [])
    assert [holdgate(*approve).returncode for _ in range(2)] == [0, 1]
    assert len(outbox()) == 1


def test_a_dry_run_has_no_effects(cli, tmp_path):
    plan = cli("run", "program.json", "--dry-run", "--format", "json").json

    assert [call["verdict"] for call in plan["calls"]] == ["apply", "apply", "propose"]
    assert (priority(tmp_path), cli("pending").out) == ("normal", "Nothing is held.\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
def test_files_saved_on_windows_read_like_clean_ones(encoding, cli, tmp_path):
    clean = cli("run", "program.json", "--dry-run")
    for path in (tmp_path / "program.json", tmp_path / "holdgate.toml"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))

    assert cli("run", "program.json", "--dry-run") == clean


@pytest.mark.slow
@pytest.mark.parametrize("format", ["text", "json"])
@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("", "empty"),
        ("[{]", "line 1, column 3"),
        ('[{"name": "send_email", "args": [1]}]', "must be a JSON object"),
        ('[{"name": "send_email", "name": "x"}]', "duplicate key"),
        ('[{"name": "send_emial\\ud800"}]', "did you mean 'send_email'"),
    ],
)
def test_a_bad_program_exits_1_with_its_cause(program, cause, format, cli):
    printed = cli("run", "-", "--format", format, stdin=program)

    assert printed.code == 1
    assert cause in printed.out + printed.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('# tool\ntool = ["desk.py:gate"]', "holdgate.toml:2: tool: unknown key 'tool'; did you mean 'tools'?"),
        ('tools = "desk.py:gate"', "holdgate.toml:1: tools: must be a list"),
        ('tools = ["desk.py:gate"]\n[limits]\n\ncall = 3', "holdgate.toml:4: limits.call: unknown key"),
        ('tools = ["desk.py:gate"]\n[limits]\ndepth = 999', "a depth of at most 200"),
        ("tools = [“desk.py:gate”]", "straight quotes"),
        ('tools = ["desk.py"]', "name the module and the object"),
        ('tools = ["nope.py:tools"]', "there is no file"),
        ('tools = ["desk.py:tols"]', "did you mean 'tools'?"),
        ('tools = ["broken.py:tools"]', "broken.py:2: ZeroDivisionError"),
        ('tools = ["desk.py:gate", "desk.py:tools"]', "duplicate name"),
        ('tools = ["desk.py:gate"]\nledger = "redis://x"', "is not a ledger"),
        ('tools = ["desk.py:gate"]\n[webhook]\nurl = "https://example.invalid"', "HOLDGATE_WEBHOOK_SECRET is empty"),
        ("", "no tools are named"),
    ],
)
def test_a_bad_configuration_exits_2_with_its_place_and_cure(settings, message, cli, tmp_path):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    (tmp_path / "holdgate.toml").write_text(settings)

    printed = cli("run", "program.json")

    assert (printed.code, printed.out) == (2, "")
    assert message in printed.err


def test_the_approver_sees_control_characters_and_bidirectional_marks_escaped(cli):
    program = emails("pay \u202e0001\x1b[2K\r\x9b\u200b\U000e0041 [red]now")
    id = hold(cli, program)

    for printed in (cli("pending"), cli("show", id), cli("log"), cli("run", "-", stdin=program), cli("reject", id)):
        assert "pay \\u202e0001\\u001b[2K\\r\\u009b\\u200b" in printed.out
        assert printed.out.replace("\n", "").isprintable()


def test_a_list_says_when_it_cuts_a_value_and_show_cuts_nothing(cli):
    id = hold(cli, emails("a" * 500 + "\nstatus     applied\nEND"))

    assert f"more characters: holdgate show {id}" in cli("pending").out
    assert "a" * 500 + "\n    | status     applied\n    | END" in cli("show", id).out


def test_the_commands_under_a_list_name_a_call_only_if_it_is_the_only_one(cli):
    id = hold(cli)
    assert f"holdgate approve {id}" in cli("pending").out

    hold(cli, emails("Another"))
    for printed in (cli("pending"), cli("pending", "--limit", "1")):
        assert printed.out.endswith("  holdgate show ID\n  holdgate approve ID\n  holdgate reject ID\n")


def test_a_reviewer_sees_for_whom_a_call_is_made_why_it_is_held_and_who_must_approve(cli, tmp_path):
    with open(tmp_path / "holdgate.toml", "a") as file:
        file.write('\n[[guards]]\nkind = "needs"\ntools = "send_email"\nneeds = { supervisor = 2 }\n')
    id = hold(cli, emails("Hello"), "--principal", "ann")
    with load_gate() as gate:
        gate.approve(id, by="sam", roles=["supervisor"])
    listed, shown = cli("pending").out, cli("show", id).out

    assert (", for ann\n" in listed, "principal  ann\n" in shown) == (True, True)
    for text in (listed, shown):
        assert "irreversible calls wait for a person" in text
        assert "1 × supervisor; approved so far by sam" in text


def test_deciding_commands_import_no_code_and_need_no_configuration(cli, tmp_path, monkeypatch, tmp_path_factory):
    (tmp_path / "holdgate.toml").write_text('tools = ["desk.py:gate"]')
    first, second, third = (hold(cli) for _ in range(3))
    (tmp_path / "holdgate.toml").write_text('tools = ["missing.py:gate"]')

    assert [cli(*args).code for args in (["pending"], ["show", first], ["log"], ["reject", first, "no"])] == [0] * 4
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert cli("redirect", second[:8], "phone them", "--format", "json").json["result"]["status"] == "redirected"
    assert f"It has not run yet. In {tmp_path}, `holdgate worker --once` runs it." in cli("approve", third).out


def test_a_worker_runs_what_was_approved_elsewhere(cli, outbox):
    id = hold(cli)
    load_gate().approvals.approve(id, args={"body": "Edited"})

    assert cli("worker", "--once").out.startswith("applied")
    assert (cli("worker", "--once").out, ["Edited" in text for text in outbox()]) == ("", [True])


def test_set_edits_an_argument_and_a_bad_edit_leaves_the_proposal_held(cli, outbox):
    id = hold(cli)

    assert [cli("approve", id, "--set", edit).code for edit in ("ticket_id=two", "body")] == [1, 2]
    assert cli("approve", id, "--set", "ticket_id=2", "--set", "body=a=b").code == 0
    assert ["customer2" in text and "a=b" in text for text in outbox()] == [True]


def test_a_run_is_approved_as_one(cli, outbox):
    run = cli("run", "-", "--format", "json", stdin=emails("1", "2")).json["id"]

    assert f"holdgate approve --run {run}" in cli("pending").out
    assert (cli("approve", "--run", run).code, len(outbox())) == (0, 2)


@pytest.mark.parametrize("flags", [[], ["--run"]])
def test_an_empty_id_approves_nothing(flags, cli, outbox):
    id = hold(cli)

    done = cli("approve", "", *flags)

    assert (done.code, "holdgate pending" in done.err, outbox()) == (1, True, [])
    assert id in cli("pending").out


def test_always_grants_a_narrow_rule_to_the_thread_but_never_for_the_irreversible(cli, outbox):
    def close(ticket):
        return json.dumps([{"name": "close_ticket", "args": {"ticket_id": ticket}}])

    assert cli("approve", hold(cli, close(1), "--thread", "t"), "--always").code == 0
    assert load_gate().grants("t") != load_gate().grants("other") == []
    assert (cli("approve", hold(cli, emails("x"), "--thread", "t"), "--always").code, outbox()) == (1, [])


def test_undo_log_and_prune(cli, tmp_path):
    run = cli("run", "program.json", "--format", "json").json["id"]

    assert [line.split()[0] for line in cli("undo", run[:8]).out.splitlines()[::2]] == ["withdrawn", "undone"]
    assert (priority(tmp_path), cli("undo", "0123456789abcdef").code) == ("normal", 1)
    lines = cli("log", "--tool", "set_priority", "--since", "1h", "--format", "jsonl").out.splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["started", "applied", "undo_started", "undo_applied"]
    assert cli("log", "--since", "yesterday").code == 2
    assert cli("prune", "--before", "2999-01-01", "--format", "json").json["pruned"] == 4


def test_what_a_handler_prints_stays_out_of_the_json(cli, tmp_path):
    with (tmp_path / "desk.py").open("a") as module:
        module.write("print('loading')\ntools.tool(Tier.READ_ONLY, name='p', description='P.')(lambda: print('hi'))\n")

    printed = cli("run", "-", "--format", "json", stdin='[{"name": "p"}]')

    assert (printed.json["schema_version"], printed.err) == (1, "loading\nhi\n")


def test_the_file_sets_rules_and_limits_and_hides_denied_tools(cli, tmp_path):
    with (tmp_path / "holdgate.toml").open("a") as settings:
        settings.write('[limits]\ncalls = 2\n[permissions]\ndeny = ["close_ticket", "send_emial"]\n')

    listed = cli("tools", "--format", "json")

    assert "close_ticket" not in [tool["name"] for tool in listed.json["tools"]]
    assert "did you mean 'send_email'" in listed.err
    assert "limit of 2 calls" in cli("run", "program.json").err


def test_a_setting_that_both_the_file_and_the_gate_make_is_not_ignored(cli, tmp_path):
    module = tmp_path / "desk.py"
    module.write_text(module.read_text().replace("Gate(tools,", "Gate(tools, ledger='own.db', name='desk',"))

    assert "ledger: the Gate that `tools` names sets this too" in cli("run", "program.json").err
    (tmp_path / "holdgate.toml").write_text('tools = ["desk.py:gate"]')
    assert cli("approve", hold(cli)).out.startswith("applied")
