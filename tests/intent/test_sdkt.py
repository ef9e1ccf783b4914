import shlex

import pytest

from holdgate.intent import ask
from holdgate.intent._load import load_profile
from tests.intent.support import CONTRACT, JSON, NET, cases, wordings

VERIFY = f"verify a.wasm against {CONTRACT}"


@pytest.mark.parametrize("case", cases("sdkt"), ids=lambda case: case["request"][:50])
def test_each_case_gives_exactly_its_result_and_only_a_planned_one_runs(case, sdkt):
    answer = ask(case["request"], "sdkt")

    assert answer.status == case["outcome"].replace("planned", "success")
    assert (answer.capability_id, answer.error_code) == (case["capability_id"], case["error_code"])
    assert answer.argv == case.get("argv", [])
    assert sdkt.calls == ([case["argv"]] if "argv" in case else [])


@pytest.mark.parametrize(("request_", "expected"), wordings("sdkt"))
def test_other_wordings_give_their_argv_or_their_refusal(request_, expected):
    answer = ask(request_.replace("CID", CONTRACT), "sdkt", dry_run=True)

    spelled = {"CID": [CONTRACT], "NET": NET, "JSON": JSON}
    wanted = [word for piece in shlex.split(expected) for word in spelled.get(piece, [piece])]
    assert (answer.argv or [answer.error_code]) == wanted


def test_eighteen_capabilities_read_and_eight_are_refused():
    tiers = [operation.tier for operation in load_profile("sdkt").operations.values()]
    assert (tiers.count("read_only"), len(tiers)) == (18, 26)


@pytest.mark.parametrize(
    ("request_", "first"),
    [("sign the transaction and deploy", "tx.sign"), ("run doctor, deploy, then invoke", "deploy")],
)
def test_the_first_mutation_named_is_the_one_refused(request_, first, sdkt):
    answer = ask(request_, "sdkt")
    assert (answer.error_code, answer.capability_id, sdkt.calls) == ("blocked_unsafe", first, [])


def test_the_document_of_a_success_has_every_key_in_order(sdkt):
    sdkt.does("""echo '{"ok": true}'; echo careful >&2""")
    command = "sdkt wasm inspect a.wasm --format json"

    document = ask("inspect wasm a.wasm on Testnet", "sdkt").to_dict()

    evidence = {
        "command": command,
        "exit_code": 0,
        "command_executed": True,
        "timed_out": False,
        "parsed_sdkt_result": True,
        "stderr": "careful\n",
    }
    assert list(document["evidence"].items()) == list(evidence.items())
    assert list(document.items()) == [
        ("schema_version", 1),
        ("request", "inspect wasm a.wasm on Testnet"),
        ("capability_id", "wasm.inspect"),
        ("command", command),
        ("argv", command.split()[1:]),
        ("network", "testnet"),
        ("safety", "ReadOnly"),
        ("json_requested", True),
        ("status", "success"),
        ("exit_code", 0),
        ("stdout_json", {"ok": True}),
        ("stdout_text", '{"ok": true}\n'),
        ("evidence", evidence),
        ("explanation", "the read-only check completed and sdkt returned a structured result"),
        ("error_code", None),
    ]


def test_the_document_of_a_refusal_holds_no_command(sdkt):
    document = ask("deploy us_new.wasm to testnet", "sdkt").to_dict()

    assert document.pop("explanation").startswith(
        "deploy is classified Mutating and requires confirmation; the v0.1 agent only runs read-only capabilities"
    )
    assert list(document.pop("evidence").values()) == ["", None, False, False, False, ""]
    assert list(document.values())[2:] == [
        *("deploy", "", [], None, None, False, "blocked", None, None, None, "blocked_unsafe")
    ]
    assert sdkt.calls == []


def test_a_pinned_endpoint_is_not_reported_as_a_named_network():
    assert ask("project status", "sdkt", dry_run=True).network is None


@pytest.mark.parametrize("request_", [VERIFY, "release assurance a.wasm", f"health {CONTRACT}"])
def test_a_negative_verdict_fails_and_keeps_its_report(request_, sdkt):
    sdkt.does("""echo '{"match": false}'; exit 1""")
    answer = ask(request_, "sdkt")
    assert (answer.status, answer.exit_code, answer.stdout_json) == ("failed", 1, {"match": False})
    assert "verdict failed (exit 1); see its report" in answer.explanation


def test_only_the_exit_code_decides(sdkt):
    sdkt.does("""echo '{"compatible": false}'""")
    assert ask("safe to upgrade from a.wasm to b.wasm", "sdkt").status == "success"


@pytest.mark.parametrize(
    ("request_", "script", "status", "code", "says"),
    [
        (VERIFY, "echo no >&2; exit 2", "failed", 2, "usage error (exit 2); see stderr"),
        (VERIFY, "echo no >&2; exit 1", "failed", 1, "verdict failed (exit 1); see stderr"),
        ("doctor", "exit 3", "failed", 3, "command failed (exit 3); see stderr"),
        ("doctor", "echo plain", "success", 0, "the read-only check completed"),
        ("doctor", "kill -KILL $$", "failed", None, "signal 9; see stderr"),
    ],
)
def test_each_way_of_ending_is_explained(request_, script, status, code, says, sdkt):
    sdkt.does(script)
    answer = ask(request_, "sdkt")
    assert (answer.status, answer.exit_code, answer.stdout_json, answer.error_code) == (status, code, None, None)
    assert answer.explanation.endswith(says)
    assert len(sdkt.calls) == 1


def test_a_timeout_kills_the_child_and_is_not_retried(sdkt):
    sdkt.does("echo '{}'; sleep 60")
    document = ask("doctor", "sdkt", timeout=0.5).to_dict()
    assert (document["status"], document["exit_code"], document["stdout_json"]) == ("failed", None, None)
    assert (document["evidence"]["timed_out"], document["evidence"]["command_executed"]) == (True, True)
    assert "time limit" in document["explanation"]
    assert len(sdkt.calls) == 1


def test_a_spawn_failure_is_a_truthful_failure(monkeypatch):
    monkeypatch.setenv("SDKT_AGENT_BIN", "./absent")
    document = ask("doctor", "sdkt").to_dict()
    assert (document["status"], document["exit_code"], document["stdout_text"]) == ("failed", None, "")
    assert document["evidence"]["command_executed"] is False
    assert "absent" in document["evidence"]["stderr"]
    assert document["explanation"].startswith("the sdkt binary could not be started")


def test_long_output_is_cut_between_characters_and_parsed_whole(sdkt, tmp_path):
    (tmp_path / "out").write_text('"' + "é" * 9000 + '"', "utf-8")
    sdkt.does("cat out; cat out >&2")
    answer = ask("doctor", "sdkt")
    assert answer.stdout_text == answer.stderr == '"' + "é" * 4095 + "\n…[truncated]"
    assert answer.stdout_json == "é" * 9000


def test_fixed_arguments_go_first_and_stay_out_of_the_document(sdkt, monkeypatch):
    monkeypatch.setenv("SDKT_AGENT_BIN_ARGS", "a b||c|")
    answer = ask("doctor", "sdkt")
    assert sdkt.calls == [["a b", "c", "doctor", *JSON]]
    assert answer.command == "sdkt doctor --format json"


def test_a_dry_run_starts_nothing(sdkt):
    answer = ask("doctor", "sdkt", dry_run=True)
    assert (answer.status, answer.executed, answer.argv, sdkt.calls) == ("planned", False, ["doctor", *JSON], [])
