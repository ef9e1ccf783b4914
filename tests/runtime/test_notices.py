import base64
import json
import re
import time
from email.utils import formatdate

import pytest
import standardwebhooks

from holdgate import ToolCall, Webhook, WiringError
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.runtime._gate import setup_of
from holdgate.runtime.review._worker import Worker
from tests.desk import email
from tests.support import ROOT, eventually, holdgate

KEY = b"a signing secret of some length"
ENCODED = base64.b64encode(KEY).decode()


@pytest.mark.parametrize(
    ("secret", "receivers"),
    [
        (f"whsec_{ENCODED}", [f"whsec_{ENCODED}", KEY]),
        (f"whsec_{ENCODED.rstrip('=')}", [KEY]),
        (ENCODED, [ENCODED, ENCODED.encode()]),
        (KEY.hex(), [KEY.hex(), KEY.hex().encode()]),
        (KEY.decode(), [KEY.decode(), KEY]),
        ("geheim-ß", ["geheim-ß".encode()]),
    ],
)
def test_a_new_proposal_is_posted_signed_and_masked(secret, receivers, receiver, make_gate):
    gate = make_gate(on_hold=Webhook(receiver.url, secret))
    call = ToolCall("set_password", {"user": "ops", "password": "hunter2"})

    ids = {gate.run([call], thread="t").results[0].proposal_id for _ in range(2)}

    gate.close()
    [(headers, body)] = receiver.posts
    assert {standardwebhooks.Webhook(key).verify(body, dict(headers))["data"]["id"] for key in receivers} == ids
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(b"another key").verify(body, dict(headers))
    assert b"hunter2" not in body


def post_what_is_due(make_gate, hook, monkeypatch, seconds_later=0):
    """What a new process does at that time."""
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() + seconds_later)
        with make_gate(on_hold=hook) as gate:
            finish(Worker(setup_of(gate), BLOCKING).round())


@pytest.mark.parametrize(
    ("status", "retry_after", "pause"), [(429, "900", 900), (503, "a date", 900), (410, "", 86_400), (500, "soon", 0)]
)
def test_every_process_leaves_a_receiver_alone_for_as_long_as_it_asks(
    status, retry_after, pause, receiver, make_gate, monkeypatch
):
    hook, receiver.status = Webhook(receiver.url, "secret"), status
    date = formatdate(time.time() + pause, usegmt=True)
    receiver.answer_headers["Retry-After"] = date if retry_after == "a date" else retry_after
    with make_gate(on_hold=hook) as gate:
        ids = [result.proposal_id for result in gate.run([email("1"), email("2")])]
    receiver.posts.clear()
    receiver.status = 200

    post_what_is_due(make_gate, hook, monkeypatch, pause - 60)
    assert receiver.posts == []
    post_what_is_due(make_gate, hook, monkeypatch, pause + 60)
    assert [headers["webhook-id"] for headers, _ in receiver.posts] == ids


@pytest.mark.parametrize("status", [200, 400])
def test_an_event_is_given_up_only_if_it_still_fails_after_three_days(status, receiver, make_gate, monkeypatch):
    hook, receiver.status = Webhook(receiver.url, "secret"), 400
    with make_gate(on_hold=hook) as gate:
        first, second = (result.proposal_id for result in gate.run([email("1"), email("2")]))
    receiver.posts.clear()
    receiver.status = status

    for seconds in (0, 600):
        post_what_is_due(make_gate, hook, monkeypatch, 4 * 86_400 + seconds)

    assert [headers["webhook-id"] for headers, _ in receiver.posts] == ([first, second] if status == 200 else [first])


@pytest.mark.slow
def test_a_receiver_that_takes_six_seconds_gets_each_event_once(receiver, make_gate):
    receiver.open.clear()
    gate = make_gate(on_hold=Webhook(receiver.url, "secret"))
    ids = [result.proposal_id for result in gate.run([email("1"), email("2")])]
    time.sleep(6.5)
    receiver.open.set()

    gate.close()
    assert [headers["webhook-id"] for headers, _ in receiver.posts] == ids


def test_a_failed_notice_loses_nothing_and_a_worker_repeats_it(receiver, make_gate, caplog):
    told, receiver.status = [], 503
    gate = make_gate(on_hold=[Webhook(receiver.url, "secret"), told.append])
    ids = [result.proposal_id for result in gate.run([email("1"), email("2")])]
    gate.close()
    assert len(gate.pending()) == len(told) == 2
    assert "status 503" in caplog.text
    receiver.posts.clear()
    receiver.status = 200

    for _ in range(2):
        finish(Worker(setup_of(gate), BLOCKING).round())

    gate.close()
    assert [headers["webhook-id"] for headers, _ in receiver.posts] == ids
    assert len(told) == 2


@pytest.mark.slow
def test_a_slow_receiver_delays_no_call_and_misses_nothing(receiver, make_gate, desk):
    receiver.open.clear()
    hook = Webhook(receiver.url, "secret", timeout=60)
    gate = make_gate(on_hold=hook, on_event=hook)

    gate.approve_run(gate.run([email("1"), email("2")]))

    assert (len(desk.writes), receiver.posts) == (2, [])
    receiver.open.set()
    eventually(lambda: len(receiver.posts) == 2 + 8)


@pytest.mark.slow
def test_a_webhook_hears_of_decisions_made_anywhere_through_outages_and_restarts(receiver, make_gate, ledger):
    def posted():
        return [
            (message["type"], message["data"]["call"]["args"]["to"])
            for message in (json.loads(b) for _, b in receiver.posts)
        ]

    hook, receiver.status = Webhook(receiver.url, "secret", events=["rejected", "applied"]), 503
    with make_gate(on_event=hook) as first:
        held = first.run([email("1"), email("2"), email("3")]).results
        first.reject(held[0])
    assert set(posted()) == {("proposal.rejected", "1")}
    del first
    receiver.posts.clear()
    receiver.status = 204
    assert holdgate("reject", held[1].proposal_id, "--ledger", ledger).returncode == 0

    workers = [make_gate(on_event=hook) for _ in range(2)]
    for gate in workers:
        finish(Worker(setup_of(gate), BLOCKING).round())
    workers[0].approve(held[2])

    eventually(lambda: len(receiver.posts) >= 3)
    for gate in workers:
        gate.close()
    assert posted() == [("proposal.rejected", "1"), ("proposal.rejected", "2"), ("proposal.applied", "3")]


def test_a_call_that_waits_too_long_is_reminded_of_once(make_gate):
    heard = []
    gate = make_gate(remind_after=0.01, on_event=heard.append)
    waiting, decided = gate.run([email("1"), email("2")])
    gate.reject(decided)
    time.sleep(0.02)

    for _ in range(2):
        finish(Worker(setup_of(gate), BLOCKING).round())

    assert [event.record_id for event in heard if event.event == "reminded"] == [waiting.proposal_id]


def test_a_webhook_may_ask_for_every_event_that_the_manual_lists():
    section = (ROOT / "docs/reference.md").read_text().partition("### Events")[2].partition("###")[0]
    events = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| ([^|]*)", section)))

    assert {"paused", "resumed", "forgotten", "undo_redone", "backgrounded"} <= set(events)
    assert Webhook("https://hooks.test", "secret", events=events)


def test_an_unknown_event_is_refused():
    with pytest.raises(WiringError, match="did you mean 'approved'"):
        Webhook("https://example.com", "secret", events=["aproved"])
