"""Spans and metrics, by OpenTelemetry's conventions for generative AI."""

import os
import time
import weakref
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from holdgate._version import __version__
from holdgate.core._call import ToolCall
from holdgate.core._errors import LedgerError
from holdgate.core._json import to_text
from holdgate.core._result import Result, Status, decision_of, has_run
from holdgate.core.tools._catalog import catalog_of
from holdgate.ledger._records import Record
from holdgate.runtime._session import Session
from holdgate.runtime._storage import Storage

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ERRORS = (Status.FAILED, Status.INVALID, Status.IN_DOUBT)
_WAITS = (1, 5, 15, 60, 300, 900, 3600, 14_400, 86_400, 604_800)
_DURATIONS = tuple(0.01 * 2**power for power in range(14))
_W3C = TraceContextTextMapPropagator()


class Instruments:
    def __init__(self) -> None:
        self._tracer, meter = trace.get_tracer("holdgate", __version__), metrics.get_meter("holdgate", __version__)
        self._calls = meter.create_counter("holdgate.calls", "{call}", "Calls, by what became of them.")
        self._duration = _histogram(meter, "gen_ai.execute_tool.duration", "How long handlers ran.", _DURATIONS)
        self._wait = _histogram(meter, "holdgate.wait.duration", "How long proposals waited.", _WAITS)
        self._gates: weakref.WeakValueDictionary[tuple[str, str], Storage] = weakref.WeakValueDictionary()
        meter.create_observable_gauge("holdgate.queue.size", [self._queue_sizes], "{call}", "Calls that are held.")

    async def traced(
        self, session: Session, call: ToolCall, work: Awaitable[Result], held_in: Mapping[str, str] | None = None
    ) -> Result:
        """Do the work that gives a call its result, as the call's span. `held_in` is the trace that held it."""
        origin = trace.get_current_span(_W3C.extract(held_in)).get_span_context() if held_in else None
        links = [trace.Link(origin)] if origin else []
        # An exception's text may repeat an argument.
        with self._tracer.start_as_current_span(
            f"execute_tool {self._name(session, call)}",
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            self._describe(span, session, result := await work)
        return result

    def refused(self, session: Session, results: Iterable[Result]) -> None:
        """Give a span to each call that got its result without being taken."""
        for result in results:
            with self._tracer.start_as_current_span(f"execute_tool {self._name(session, result.call)}") as span:
                self._describe(span, session, result)

    def context(self) -> dict[str, str]:
        """The present trace, to be stored with a proposal."""
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier

    def decided(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.status is not Status.HELD:
                about = {"holdgate.gate": record.gate, "gen_ai.tool.name": record.tool}
                self._wait.record(
                    max(time.time() - record.created_at, 0), {**about, "holdgate.status": record.status.value}
                )

    def _name(self, session: Session, call: ToolCall) -> str:
        """A name that a model invented could be anything, and would make a new series of every metric."""
        entry = catalog_of(session.setup.tools).find(call.name)
        return entry.tool.name if entry else "_OTHER"

    def _describe(self, span: trace.Span, session: Session, result: Result) -> None:
        setup, decision, audit = session.setup, decision_of(result), result.audit
        self._gates[setup.storage.url, setup.name] = setup.storage
        about: dict[str, Any] = {"gen_ai.tool.name": self._name(session, result.call), "gen_ai.tool.type": "function"}
        if result.status in _ERRORS:
            about["error.type"] = result.status.value
            span.set_status(trace.StatusCode.ERROR)
        if has_run(result):
            self._duration.record(audit["duration_ms"] / 1000, about)
        about |= {"holdgate.gate": setup.name, "holdgate.status": result.status.value}
        self._calls.add(1, about)
        details = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.call.id": result.call.id if isinstance(result.call.id, str) else None,
            "gen_ai.conversation.id": session.thread,
            "holdgate.verdict": decision and decision.verdict.value,
            "holdgate.tier": decision and decision.tier.value,
            "holdgate.rule": decision and decision.rule,
            "holdgate.proposal.id": result.proposal_id,
        }
        if os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event"):
            details["gen_ai.tool.call.arguments"] = to_text(result.to_dict()["call"]["args"])
        span.set_attributes({**about, **{name: value for name, value in details.items() if value}})

    def _queue_sizes(self, options: metrics.CallbackOptions) -> Iterable[metrics.Observation]:
        for (_, gate), storage in list(self._gates.items()):
            with suppress(LedgerError):
                yield metrics.Observation(storage.ledger.held(gate) if storage.is_open else 0, {"holdgate.gate": gate})


def _histogram(meter: metrics.Meter, name: str, description: str, buckets: Sequence[float]) -> metrics.Histogram:
    try:
        return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=buckets)
    except TypeError:  # The application chooses OpenTelemetry's version, and those before 1.30 take no buckets.
        return meter.create_histogram(name, "s", description)
