import base64
import hmac
import json
import time

import pytest

from holdgate import ToolCall, Webhook, WiringError
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.runtime._gate import setup_of
from holdgate.runtime.review._worker import Worker
from tests.desk import email
from tests.support import eventually, holdgate

KEY = b"a signing secret of some length"


@pytest.mark.parametrize("secret", [KEY.decode(), "whsec_" + base64.b64encode(KEY).decode()])
def test_a_new_proposal_is_posted_signed_and_masked(secret, receiver, make_gate):
    gate = make_gate(on_hold=Webhook(receiver.url, secret))
    call = ToolCall("set_password", {"user": "ops", "password": "hunter2"})

    ids = {gate.run([call], thread="t").results[0].proposal_id for _ in range(2)}

    gate.close()
    [(headers, body)] = receiver.posts
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    assert {json.loads(body)["data"]["id"]} == ids
    assert b"hunter2" not in body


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


def test_an_unknown_event_is_refused():
    with pytest.raises(WiringError, match="did you mean 'approved'"):
        Webhook("https://example.com", "secret", events=["aproved"])
