"""The inbox's `/healthz`. The gateway's is tested with its other checks."""

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from holdgate import Approvals
from holdgate.serve import inbox_app


@pytest.mark.parametrize("prefix", ["", "/approvals"])
def test_a_probe_needs_no_token_and_learns_nothing_else(prefix):
    with Approvals() as approvals:
        app = Starlette(routes=[Mount(prefix, inbox_app(approvals, tokens="a-token-for-this-test-only"))])
        probe = TestClient(app, f"http://a-probes-own-name{prefix}")

        assert (probe.get("/healthz").text, probe.head("/healthz").status_code) == ("ok", 200)
        others = [probe.post("/healthz"), probe.get("/"), probe.get("/runs/healthz")]
        assert [answer.status_code for answer in others] == [403] * 3
