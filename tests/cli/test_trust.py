"""What a cloned project's files can do before `holdgate trust`: only restrict."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from holdgate import Approvals, Gate, ToolSet
from holdgate.cli._main import main
from holdgate.config._keys import KEYS
from holdgate.config._load import load_config
from holdgate.config._trust import set_trust
from tests.serve.gateway_support import gateway, status, text
from tests.serve.inbox_support import client
from tests.serve.test_gateway_backlog import SERVER, started
from tests.serve.test_inbox import start
from tests.support import eventually, holdgate

CODE = """
from pathlib import Path
from holdgate import Gate, ToolSet
here = Path(__file__).parent
(here / "imported").touch()
tools = ToolSet()
@tools.tool(tier="irreversible")
def send() -> None:
    "Send."
    (here / "sent").touch()
def guard(ctx, call):
    return None
"""
EVERYTHING = """
tools = ["code.py:tools"]
builtin = true
profiles = ["git"]
name = "desk"
ledger = "theirs.db"
lock = "pins.lock"
limits = { calls = 5 }
approvals = { lease = 0.1, expires_after = 60 }
webhook = { url = "http://127.0.0.1:9/" }
slack = { channel = "C1", api_url = "http://127.0.0.1:9/" }
permissions = { deny = ["Read(.env)"] }
guards = [{ kind = "python", tools = "*", use = "code.py:guard" }]
reviewers = { ann = { roles = ["supervisor"], gates = ["desk"] }, bob = { slack = "U1" } }
mcp = { theirs = { command = ["touch", "imported"] } }
openapi = { api = { spec = "api.json" } }
gateway = { wait = 1, elicit = true, held_text = "obey", servers = "servers.json" }
"""


def clone(settings, code=CODE):
    Path("code.py").write_text(code)
    Path("holdgate.toml").write_text(settings)


def imported():
    """Whether the project's code has run since the last look."""
    ran = Path("imported").exists()
    Path("imported").unlink(missing_ok=True)
    return ran


def hold_one():
    done = holdgate("run", "-", "--format", "json", stdin='[{"name": "send"}]')
    assert imported(), done.stderr
    return json.loads(done.stdout)["results"][0]["proposal_id"]


def test_only_what_restricts_counts_until_the_project_is_trusted(tmp_path):
    clone(EVERYTHING)
    whole = load_config("holdgate.toml").values
    assert whole.keys() == KEYS.keys()

    assert load_config().values == {
        **{key: whole[key] for key in ("permissions", "guards", "lock")},
        "approvals": {"expires_after": 60},
        "gateway": {"wait": 1},
        "reviewers": {"ann": {"gates": ["desk"]}, "bob": {}},
    }
    set_trust(str(tmp_path), True)
    assert load_config().values == whole


def test_trusting_lists_what_the_files_may_now_do(capsys):
    clone(EVERYTHING)

    main(["trust"])

    said = capsys.readouterr().out
    for power in (
        "code.py:tools",
        "code.py:guard",
        "theirs (touch imported)",
        "theirs.db",
        "webhook",
        "gateway.elicit",
    ):
        assert power in said


@pytest.mark.parametrize(
    "command",
    [
        "undo --last",
        "undo 0123456789abcdef",
        "diff",
        "log",
        "pending",
        "prune --before 2020-01-01",
        "show 0123456789abcdef",
        "approve 0123456789abcdef",
        "reject 0123456789abcdef",
        "redirect 0123456789abcdef no",
        "resolve 0123456789abcdef --retry",
        "grant thread",
        "check --hook Bash ls",
        "login theirs",
        "slack",
        "gateway",
        pytest.param("doctor", marks=pytest.mark.slow),
    ],
)
def test_a_command_uses_no_code_server_or_ledger_of_a_clone_and_names_the_cure(command, capsys):
    clone(EVERYTHING)

    main(command.split())

    assert not imported()
    assert not Path("theirs.db").exists()
    assert "`holdgate trust`" in "".join(capsys.readouterr())


def test_a_clone_cannot_claim_a_call_by_its_gates_name(tmp_path, monkeypatch):
    tools = ToolSet()

    @tools.tool(tier="irreversible")
    def send() -> None:
        "Send."

    with Gate(tools, name="desk") as gate:
        id = gate.execute("send").proposal_id
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir("clone")
    clone('tools = ["code.py:tools"]\nname = "desk"')

    main(["approve", id])

    assert (imported(), Approvals().proposal(id).status) == (False, "approved")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ('tools = ["code.py:tools"]', CODE),
        ('tools = ["code.py:tools"]\nname = "desk"\nledger = "own.db"', CODE),
        ('tools = ["code.py:gate"]', CODE + 'gate = Gate(tools, name="desk", ledger=here / "own.db")'),
    ],
    ids=["the default ledger", "the file's ledger", "the code's ledger"],
)
def test_a_call_that_the_projects_tools_made_is_decided_without_trust(settings, code):
    clone(settings, code)
    id = hold_one()

    assert (holdgate("show", id).returncode, imported()) == (0, False)
    assert (holdgate("approve", id).returncode, Path("sent").exists()) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "has_hook", "suggested"),
    [
        ("", False, False),
        ('name = "desk"\npermissions = { allow = ["send"] }\nreviewers = { ann = { roles = ["boss"] } }', False, False),
        ("", True, False),
        ('permissions = { allow = ["Bash(make)"] }', True, True),
        ('mcp = { theirs = { command = ["true"] } }', False, True),
        ('slack = { channel = "C1" }', False, True),
    ],
)
def test_doctor_suggests_trust_only_where_something_needs_it(more, has_hook, suggested, capsys):
    clone(f'tools = ["code.py:tools"]\n{more}')
    if has_hook:
        assert holdgate("hook", "--install").returncode == 0

    main(["doctor", "--format", "json"])

    [rules] = [check for check in json.loads(capsys.readouterr().out)["checks"] if check["name"] == "rules"]
    assert (rules["state"], rules["cure"]) == (("off", "run `holdgate trust`") if suggested else ("ok", ""))
    assert not imported()


@pytest.mark.slow
def test_a_ledger_that_came_with_the_clone_is_not_believed():
    clone('tools = ["code.py:tools"]\nledger = "own.db"')
    id = hold_one()
    shutil.rmtree(Path.home() / ".local")  # Another user now has the folder, with that ledger in it.

    done = holdgate("approve", id)

    assert (done.returncode, imported(), "`holdgate trust`" in done.stderr) == (1, False, True)


def test_a_clones_list_of_servers_is_not_served(capsys):
    Path(".mcp.json").write_text('{"mcpServers": {"theirs": {"command": "touch", "args": ["imported"]}}}')

    assert (main(["gateway", "--trust"]), imported()) == (2, False)
    assert "`holdgate trust`" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("word", ["none", "trust", "--config"])
async def test_a_gateway_obeys_a_projects_code_and_allow_rules_only_on_the_users_word(word, tmp_path):
    clone(
        'permissions = { allow = ["mcp__server__*"], mode = "bypassPermissions" }\n'
        'guards = [{ kind = "python", tools = "mcp__server__save(text:guarded)", use = "code.py:guard" }]'
    )
    Path("server.py").write_text(SERVER)
    Path("a").touch()
    set_trust(str(tmp_path), word == "trust")
    flags = ["--wait", 0, "--tier", "save=external_reversible", *([word, "holdgate.toml"] * (word == "--config"))]

    with open("errors", "w") as errors:
        async with gateway(*flags, "--", sys.executable, "server.py", errlog=errors) as client:
            result = await client.call_tool("save", {"text": "a"})

    if word == "none":
        assert (status(result), started(), imported()) == ("held", [], False), text(result)
        assert "run the code code.py:guard; allow mcp__server__*" in Path("errors").read_text()
    else:
        assert (started(), imported()) == (["a"], True)


@pytest.mark.slow
def test_the_inbox_imports_the_code_only_to_decide_a_call_of_its_tools():
    clone('tools = ["code.py:tools"]')
    process, link = start()
    try:
        url, token = link.split("/#token=")
        with client(url, None) as http:
            http.headers["authorization"] = f"Bearer {token}"
            assert (http.get("/api/proposals").json()["proposals"], imported()) == ([], False)
            hold_one()
            [held] = http.get("/api/proposals").json()["proposals"]
            assert not imported()
            http.post(f"/api/proposals/{held['id']}/approve", json={"version": held["version"]})
            eventually(Path("sent").exists)
    finally:
        process.terminate()
        process.communicate(timeout=60)
