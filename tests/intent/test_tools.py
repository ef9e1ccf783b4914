import re
import subprocess

import pytest

from holdgate import Gate, Policy, ToolCall
from holdgate.intent import profile_tools
from tests.intent.support import CONTRACT, JSON, NET, TESTNET_PASSPHRASE, snapshot


def test_only_read_only_capabilities_become_tools_and_providers_accept_their_names():
    sdkt, git = profile_tools("sdkt"), profile_tools("git")
    assert len(sdkt.names()) == 18
    assert {"git_log", "git_branch_list", "sdkt_wasm_inspect"} <= {*sdkt.names(), *git.names()}
    for capability in (sdkt | git).capabilities():
        assert capability.tier == "read_only"
        assert re.fullmatch(r"[A-Za-z]\w{0,63}", capability.name, re.ASCII)


def test_a_model_reads_a_repository_through_the_gate(repo):
    result = Gate(profile_tools("git")).execute("git_log", {"author": "Bob", "count": "1", "oneline": True}, cwd=repo)
    assert (result.status, result.output) == ("applied", "6885d08 hotfix: raise timeout (PROJ-142)\n")
    assert result.audit["argv"][0] == "log"


def test_a_model_is_shown_no_value_of_a_secret_file_nor_a_remotes_password(own_repo):
    (own_repo / ".env").write_text("API_TOKEN=s3cr3t-of-the-shop\n")
    subprocess.run(["git", "add", "--force", ".env"], cwd=own_repo, check=True)
    subprocess.run(["git", "remote", "add", "fork", "https://ann:hunter22@example.test/a"], cwd=own_repo, check=True)
    gate = Gate(profile_tools("git"))

    diff = gate.execute("git_diff", {"staged": True}, cwd=own_repo / "src")
    settings = gate.execute("git_config_list", {}, cwd=own_repo)

    assert (diff.status, settings.status) == ("held", "held")
    assert "+API_TOKEN=[secret]" in gate.approve(diff.proposal_id).output
    assert "https://ann:[secret]@example.test/a" in gate.approve(settings.proposal_id).output


@pytest.mark.slow
def test_a_denied_or_secret_file_of_the_history_and_a_token_of_the_settings_are_not_shown_unasked(own_repo):
    def git(*words):
        who = ["-c", "user.name=Ann", "-c", "user.email=ann@example.test"]
        return subprocess.check_output(["git", *who, *words], cwd=own_repo, text=True).strip()

    for name in (".env", "pay.csv"):
        (own_repo / name).write_text(f"hush of {name}\n")
        git("add", "--force", name)
        git("commit", "-m", "Add", name)
    git("rm", ".env", "pay.csv")
    git("commit", "-m", "Remove", ".env", "pay.csv")
    git("config", "http.extraHeader", "Authorization: Basic hush-hush-hush")
    gate = Gate(profile_tools("git"), policy=Policy(deny=["Read(pay.csv)"]))
    calls = [
        ("denied", "git_file_show", {"ref": "HEAD~1", "file": "pay.csv"}),
        ("denied", "git_blame", {"ref": "HEAD~1", "file": "pay.csv"}),
        ("denied", "git_log", {"ref": "HEAD~1", "file": "pay.csv", "from_line": 1, "to_line": 1}),
        ("held", "git_file_show", {"ref": "HEAD~1", "file": ".env"}),
        ("held", "git_show", {"ref": "HEAD~1"}),
        ("held", "git_show", {"ref": git("rev-parse", "HEAD~1:.env")}),
        ("held", "git_diff", {"ref": "HEAD~3", "other": "HEAD~2"}),
        ("held", "git_log", {"patch": True}),
        ("held", "git_grep", {"text": "hush", "ref": "HEAD~1"}),
        ("held", "git_config_list", {}),
        ("held", "git_config_get", {"key": "http.extraheader"}),
        ("applied", "git_config_get", {"key": "core.bare"}),
        ("applied", "git_log", {"patch": True, "path": ["README.md"]}),
        ("applied", "git_file_show", {"file": "README.md"}),
        ("applied", "git_show", {"stat": True}),
        ("applied", "git_status", {}),
    ]

    results = [gate.execute(name, args, cwd=own_repo) for _, name, args in calls]

    assert [result.status for result in results] == [status for status, _, _ in calls]
    assert "hush-" not in str(results)
    assert "hush" not in str([result.output for result in results])


def test_a_command_that_fails_gives_its_stderr(repo):
    result = Gate(profile_tools("git")).execute("git_show", {"ref": "nowhere"}, cwd=repo)
    assert result.status == "failed"
    assert "nowhere" in result.error


def test_a_tool_gets_the_pinned_endpoint_and_a_false_switch_is_absent(sdkt):
    Gate(profile_tools("sdkt")).execute("sdkt_wasm_metadata", {"contract": CONTRACT, "refresh": False})
    assert sdkt.calls == [["wasm", "metadata", "--contract", CONTRACT, *NET, *JSON]]


def test_long_output_is_cut_and_says_so(sdkt):
    sdkt.does("head -c 40000 /dev/zero | tr '\\0' x")
    result = Gate(profile_tools("sdkt")).execute("sdkt_doctor", {})
    assert result.output == "x" * 30_000 + "\n[10,000 more bytes were cut; ask for less]"
    assert result.audit["truncated"]


@pytest.mark.parametrize(
    ("name", "args", "says"),
    [
        ("sdkt_deploy", {}, "unknown tool"),
        ("sdkt_health", {"contract": "C123"}, "is not a contract id"),
        ("sdkt_health", {"contract": CONTRACT, "rpc_url": "https://rpc.example.test"}, "missing_argument"),
        (
            "sdkt_health",
            {"contract": CONTRACT, "rpc_url": "https://rpc.example.test", "network_passphrase": TESTNET_PASSPHRASE},
            "refused_network",
        ),
        (
            "sdkt_health",
            {"contract": CONTRACT, "network_passphrase": "Public Global Stellar Network ; September 2015"},
            "refused_network",
        ),
        ("sdkt_wasm_inspect", {"wasm": "--out=x.wasm"}, "starts with a dash"),
        ("sdkt_fee_estimate", {}, "missing_argument"),
        ("sdkt_fee_estimate", {"base_fees": "1,2", "rpc": True}, "cannot combine"),
    ],
)
def test_a_call_against_the_policy_stops_the_whole_program(name, args, says, sdkt):
    gate = Gate(profile_tools("sdkt"))
    outcome = gate.run([ToolCall("sdkt_doctor"), ToolCall(name, args)])
    assert [result.status for result in outcome.results] == ["skipped", "invalid"]
    assert says in outcome.feedback
    assert (sdkt.calls, gate.pending()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("git_log", {"ref": "--output=written"}),
        ("git_log", {"old": "--output=written"}),
        ("git_log", {"count": -1}),
        ("git_log", {"pretty": "%G?"}),
        ("git_branch_list", {"glob": "--edit-description"}),
        ("git_diff", {"path": ["../origin.git/HEAD", "README.md"]}),
        ("git_config_get", {"key": "--edit"}),
    ],
)
def test_a_value_cannot_turn_a_read_into_something_else(name, args, own_repo):
    before = snapshot(own_repo.parent)
    assert Gate(profile_tools("git")).execute(name, args, cwd=own_repo).status == "invalid"
    assert snapshot(own_repo.parent) == before
