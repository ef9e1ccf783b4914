import asyncio
import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

from holdgate import Approvals, Gate
from holdgate.ledger._trail import append_note
from holdgate.runtime._gate import setup_of
from tests.desk import desk_tools, email, set_due
from tests.support import ROOT


def test_on_event_hears_exactly_what_the_trail_says_of_its_gate(make_gate, ledger, desk):
    heard = []
    gate = make_gate(on_event=[lambda event: 1 / 0, heard.append], name="ours")
    _, held = gate.run([set_due("t-1", "2027-01-01"), email()])
    make_gate(name="theirs").run([email()])
    with Approvals(ledger) as elsewhere:
        elsewhere.approve(held)
    gate.run_approved()
    gate.grant("t", "publish")

    assert (heard, len(desk.writes)) == (list(gate.approvals.log(gate="ours")), 2)
    assert [event.event for event in heard] == [
        "started",
        "applied",
        "held",
        "approved",
        "started",
        "applied",
        "granted",
    ]


@pytest.mark.anyio
async def test_an_async_listener_runs_on_the_callers_loop_and_afollow_yields_the_same(make_gate):
    heard = []

    async def hear(event):
        heard.append((event, asyncio.get_running_loop()))

    gate = make_gate(on_event=hear)
    await gate.arun([email()])

    assert heard == [(event, asyncio.get_running_loop()) async for event in gate.approvals.afollow(timeout=0)] != []


def test_a_cursor_still_holds_after_everything_was_pruned(gate):
    gate.run([set_due("t-1", "2027-01-01")])
    *_, last = gate.approvals.follow(timeout=0)
    gate.approvals.prune(datetime.now(UTC) + timedelta(days=1))
    gate.run([email()])

    assert [event.event for event in gate.approvals.follow(last.seq, timeout=0)] == ["pruned", "held"]


@pytest.mark.parametrize("commits", [True, False])
def test_an_event_that_commits_after_a_later_one_is_not_missed(commits, postgres):
    with Gate(desk_tools(), ledger=postgres.new_ledger()) as gate:
        seen, database = [], setup_of(gate).ledger.database
        follower = threading.Thread(target=lambda: seen.extend(e.event for e in gate.approvals.follow(timeout=0)))
        with pytest.raises(ZeroDivisionError) if not commits else threading.Lock(), database.writing() as slow:
            append_note(slow, "slow", None, {})
            gate.run([email()])
            follower.start()
            follower.join(0.5)
            assert seen == []
            assert commits or 1 / 0
        follower.join()

    assert seen == (["slow", "held"] if commits else ["held"])


TRACED = """
import json, os
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from holdgate import Gate, Policy, ToolCall
from tests.desk import Desk, desk_tools, email

gate = Gate(desk_tools(), state=Desk(), policy=Policy(deny=["archive"]))
gate.execute("explode")
spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
with trace.get_tracer("app").start_as_current_span("turn"):
    held = gate.run([ToolCall("explode"), email("private@example.com"), email("b")], thread="t").held
gate.approve(held[0])
gate.run([ToolCall("archive")])
gate.run([ToolCall("made up")])
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
gate.execute("set_password", {"user": "ops", "password": "hunter2"})
finished = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
print(json.dumps([finished, reader.get_metrics_data().to_json()]))
"""


@pytest.mark.slow
def test_each_call_is_a_span_and_the_approved_run_links_to_the_trace_that_held_it():
    printed = subprocess.check_output([sys.executable, "-c", TRACED], cwd=ROOT, text=True)
    spans, measured = json.loads(printed)
    failed, held, _, turn, applied, denied, invented, captured = spans

    assert (held["name"], held["parent_id"]) == ("execute_tool send_email", turn["context"]["span_id"])
    facts = {"gen_ai.operation.name": "execute_tool", "gen_ai.conversation.id": "t", "holdgate.verdict": "propose"}
    assert held["attributes"].items() >= {**facts, "holdgate.tier": "irreversible"}.items()
    assert [link["context"]["span_id"] for link in applied["links"]] == [held["context"]["span_id"]]
    assert (failed["status"]["status_code"], denied["attributes"]["holdgate.rule"]) == ("ERROR", "archive")
    assert invented["attributes"]["holdgate.status"] == "invalid"
    assert "ops" in captured["attributes"]["gen_ai.tool.call.arguments"]
    assert not any(text in printed for text in ("private@example.com", "hunter2", "made up"))
    [scope] = json.loads(measured)["resource_metrics"][0]["scope_metrics"]
    points = {metric["name"]: metric["data"]["data_points"] for metric in scope["metrics"]}
    assert sum(point["value"] for point in points["holdgate.calls"]) == 7
    assert [points["holdgate.queue.size"][0]["value"], points["holdgate.wait.duration"][0]["count"]] == [2, 1]


@pytest.mark.slow
def test_opentelemetry_from_before_histograms_took_buckets_serves_too():
    older = """
from opentelemetry.sdk.metrics import Meter
create = Meter.create_histogram
Meter.create_histogram = lambda self, name, unit="", description="": create(self, name, unit, description)
"""
    printed = subprocess.check_output([sys.executable, "-c", older + TRACED], cwd=ROOT, text=True)

    assert "holdgate.wait.duration" in json.loads(printed)[1]


@pytest.mark.slow
def test_a_gate_loads_nothing_of_opentelemetry_or_of_guards_that_it_does_not_use():
    script = (
        "import sys; from holdgate import Gate; from tests.desk import desk_tools, email;"
        "Gate(desk_tools()).run([email()]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()

    assert "sqlite3" in loaded
    assert not [name for name in loaded if name.startswith("opentelemetry") or name == "holdgate.guards._guard"]
