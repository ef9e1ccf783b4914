"""`holdgate slack`, with Slack's own SDK, against a stand-in for Slack."""

import json
import os
import pwd
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from holdgate import Approvals, ProposalError, load_gate
from holdgate.runtime._gate import setup_of
from holdgate.runtime._memory import memory_key
from tests.serve.slack_stand_in import APP_TOKEN, BOT_TOKEN, buttons, stand_in
from tests.support import BIN, eventually, holdgate

TOOLS = '''
from holdgate import ToolSet

tools = ToolSet()


@tools.tool(tier="irreversible")
def send(body: str, cents: int = 0) -> None:
    """Send a message."""
    with open("sent", "a") as file:
        print(body, file=file)
'''
SETTINGS = """
tools = ["desk.py:tools"]

[[guards]]
kind = "needs"
tools = "send(cents>100)"
needs = {{ boss = 4 }}

[[guards]]
kind = "needs"
tools = "send(cents=7)"
needs = {{ principal = 1 }}

[slack]
channel = "C1"
inbox_url = "https://inbox.example.com/"
api_url = "{url}"

[reviewers]
sam = {{ slack = "U1", roles = ["boss"] }}
kim = {{ slack = "U2" }}
lee = {{ slack = "U3", roles = ["boss"], gates = ["another"] }}
"{user}" = {{ roles = ["boss"] }}
"""


@pytest.fixture
def slack(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLACK_BOT_TOKEN", BOT_TOKEN)
    monkeypatch.setenv("SLACK_APP_TOKEN", APP_TOKEN)
    with stand_in() as slack:
        Path("desk.py").write_text(TOOLS)
        Path("holdgate.toml").write_text(SETTINGS.format(url=slack.url, user=pwd.getpwuid(os.getuid()).pw_name))
        assert holdgate("trust").returncode == 0
        Path("sent").touch()
        yield slack


@pytest.fixture
def gate(slack):
    with load_gate() as gate:
        yield gate


@contextmanager
def serving(slack, *options):
    with subprocess.Popen([BIN / "holdgate", "slack", *options]) as process:
        try:
            eventually(lambda: slack.sockets)
            yield
        finally:
            process.kill()
    eventually(lambda: not slack.sockets)


def hold(gate, body, **args):
    return gate.execute("send", {"body": body, **args}).proposal_id


def sent():
    return Path("sent").read_text().splitlines()


def texts(value):
    if isinstance(value, dict) and value.get("type") in ("plain_text", "mrkdwn"):
        yield value["type"], value["text"]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts(inner)


@pytest.mark.slow
def test_a_reviewer_decides_in_slack_and_a_models_words_stay_text(slack, gate):
    trap = "<!channel> <https://evil.example|your bank> \u202e"
    first, long = hold(gate, trap), hold(gate, "x" * 5000)
    with serving(slack):
        message = slack.about(first)
        assert {kind for kind, _ in texts(message)} == {"plain_text"}
        assert "<" not in message["text"]
        assert "\u202e" not in "".join(text for _, text in texts(message))
        assert buttons(message)["Open in the inbox"]["url"].endswith(
            f"/runs/{gate.proposal(first).run_id}#call-{first}"
        )
        assert list(buttons(slack.about(long))) == ["Open in the inbox"]

        for user in ("U9", "U3"):
            slack.click(message, "Approve", user)
        eventually(lambda: len(slack.ephemeral) == 2)
        assert (gate.proposal(first).status, sent()) == ("held", [])
        for user in ("U2", "U1"):
            slack.click(message, "Approve", user)
        assert list(buttons(slack.about(first, "Applied: approved by kim"))) == ["Open in the inbox"]

        second = hold(gate, "no")
        slack.click(slack.about(second), "Reject", "U1")
        slack.about(second, "rejected by sam")
    assert sent() == [trap]


@pytest.mark.slow
def test_restarts_and_rate_limits_lose_nothing(slack, gate):
    with serving(slack):
        first = hold(gate, "1")
        slack.about(first)
        gate.grant("t", "send")
        eventually(lambda: quiet(gate))
    gate.reject(first, by="kim")
    second, slack.rate_limited = hold(gate, "2"), 2
    Path("holdgate.toml").write_text(Path("holdgate.toml").read_text() + "[approvals]\nremind_after = 0.1")

    with serving(slack):
        slack.about(first, "rejected by kim")
        reminder = eventually(lambda: [m for m in list(slack.messages.values()) if "thread_ts" in m])

    assert (len(slack.messages), reminder[0]["thread_ts"]) == (3, slack.about(second)["ts"])


@pytest.mark.slow
def test_what_slack_refuses_for_good_holds_up_nothing_and_a_customers_own_question_is_not_posted(slack, gate):
    def refusal(method, body):
        if "thread_ts" in body or method == "chat.update":
            refused.add(method)
            return "restricted_action_thread_locked"
        return None

    refused, slack.refusal = set(), refusal
    Path("holdgate.toml").write_text(Path("holdgate.toml").read_text() + "[approvals]\nremind_after = 0.1")
    gate.execute("send", {"body": "early", "cents": 7}, principal="ann@example.com")
    with serving(slack):
        slack.about(first := hold(gate, "1"))
        eventually(lambda: "chat.postMessage" in refused)
        gate.reject(first)
        own = gate.execute("send", {"body": "late", "cents": 7}, principal="ann@example.com")
        slack.about(hold(gate, "2"))

    assert (own.status, "chat.update" in refused) == ("held", True)
    assert "ann@example.com" not in json.dumps(slack.messages)


@pytest.mark.slow
def test_a_click_that_reaches_another_ledger_decides_nothing_there_and_says_so(slack, gate):
    with serving(slack):
        message = slack.about(id := hold(gate, "1"))
    copy = os.path.abspath("copy.db")
    with closing(sqlite3.connect(gate.approvals.url.removeprefix("sqlite:///"))) as database:
        database.execute("VACUUM INTO ?", [copy])

    for number, ledger in enumerate([os.path.abspath("empty.db"), copy], start=1):
        with serving(slack, "--ledger", ledger, "--channel", "C2"):
            slack.click(message, "Approve", "U1", arrives=False)
            eventually(lambda: len(slack.ephemeral) == number)  # noqa: B023
    assert all("a Slack app of its own" in said for _, said in slack.ephemeral)
    with Approvals(copy) as copied:
        assert (copied.proposal(id).status, slack.acknowledged, sent()) == ("held", set(), [])

    with serving(slack):
        slack.click(message, "Approve", "U1")
        eventually(lambda: sent() == ["1"])


def quiet(gate):
    """Whether the app has dealt with every event, so that killing it interrupts no delivery."""
    ledger = setup_of(gate).ledger
    place = ledger.memory.get(memory_key("", "\0subscriptions", "slack C1"))
    return place["after"] == ledger.trail.newest()


@pytest.mark.slow
def test_reviewers_racing_through_every_door_run_a_call_once_and_only_with_its_quorum(slack, gate):
    from holdgate.serve import Reviewer, inbox_app

    app = inbox_app(gate, authenticate=lambda request: Reviewer("ana", ["boss"]))
    with serving(slack), TestClient(app, "http://127.0.0.1") as inbox, ThreadPoolExecutor(8) as pool:
        id = hold(gate, "large", cents=500)
        message = slack.about(id)

        def by_library():
            with suppress(ProposalError):
                gate.approve(id, by="bo", roles=["boss"])

        doors = [
            lambda: slack.click(message, "Approve", "U1"),
            lambda: inbox.post(f"/api/proposals/{id}/approve", json={"version": 1}),
            lambda: holdgate("approve", id),
        ]
        list(pool.map(lambda door: door(), doors * 2))
        assert (gate.proposal(id).still_needed, sent()) == ({"boss": 1}, [])
        slack.about(id, "still needs 1")
        list(pool.map(lambda door: door(), [*doors, by_library, by_library]))
        slack.about(id, "Applied")

    assert sent() == ["large"]


@pytest.mark.slow
@pytest.mark.parametrize(("token", "cure"), [("", "starts with xoxb-"), ("xoxb-wrong", "check SLACK_BOT_TOKEN")])
def test_a_wrong_token_stops_it_with_the_cure(token, cure, slack, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", token)

    done = holdgate("slack")

    assert (done.returncode > 0, cure in done.stderr, "Traceback" in done.stderr) == (True, True, False)


def test_the_manifest_asks_for_socket_mode_and_one_scope():
    manifest = json.loads(holdgate("slack", "--manifest").stdout)

    assert (manifest["settings"]["socket_mode_enabled"], manifest["oauth_config"]["scopes"]) == (
        True,
        {"bot": ["chat:write"]},
    )
