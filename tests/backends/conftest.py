from contextlib import ExitStack

import pytest

from holdgate import Gate
from holdgate.backends import OpenAPI
from tests.backends.fixtures import loopback


@pytest.fixture
def server():
    with loopback() as server:
        yield server


@pytest.fixture
def gate_for(server):
    """Makes a gate before an OpenAPI document. Whatever servers that names, requests go to the test's own."""
    with ExitStack() as stack:

        def make(path, **options):
            api = stack.enter_context(OpenAPI(path, base_url=server.url, **options))
            return stack.enter_context(Gate(api.tools(), record_reads=True))

        yield make
