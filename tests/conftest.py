import os
import shutil
import threading
from collections import Counter
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, Phase, settings

from holdgate import Gate
from holdgate.config._project import marked_project
from holdgate.runtime import _caller
from tests.desk import Desk, desk_tools
from tests.postgres import Postgres, binaries
from tests.support import ROOT, unavailable

INSTALLED = _caller._installed_folders()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.explicit, Phase.generate])
settings.load_profile("seeded")

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", PYDANTIC_AI_NO_VERSION_CHECK="1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "sandbox" in getattr(getattr(item, "callspec", None), "params", {}):
            raise pytest.UsageError(f"{item.nodeid} would run outside its own folder; rename its parameter `sandbox`")
        if (
            "postgres" in item.fixturenames
            or "postgresql" in getattr(getattr(item, "callspec", None), "params", {}).values()
        ):
            item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, tmp_path_factory, monkeypatch):
    """Every test runs in its own folder, with its own home and ledger."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HOLDGATE_LEDGER", f"sqlite:///{home}/ledger.db")
    for name in "XDG_STATE_HOME XDG_CONFIG_HOME CLAUDE_CONFIG_DIR CLAUDE_PROJECT_DIR CLAUDE_PID FORCE_COLOR".split():
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    # A gate that a test makes belongs to that folder, as one made at a prompt does, and not to this repository.
    monkeypatch.setattr(_caller, "_installed_folders", lambda: (*INSTALLED, f"{ROOT}{os.sep}"))
    yield
    shutil.rmtree(home / ".local/state/holdgate/changes/points", ignore_errors=True)  # That ends their renewals.
    assert not marked_project(tmp_path.parent), "a project above the tests' folders would take in all of them"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    if binaries() is None:
        unavailable("no PostgreSQL server: set HOLDGATE_TEST_POSTGRES_BIN to the folder that holds pg_ctl")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger(request, tmp_path):
    """The URL of an empty ledger. A test that takes it runs on both databases."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_ledger()
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def make_gate(desk, ledger):
    """Makes gates over one desk and one ledger, as several processes would."""
    with ExitStack() as gates:

        def make(tools=None, **options):
            return gates.enter_context(Gate(tools or desk_tools(), **{"ledger": ledger, "state": desk, **options}))

        yield make


@pytest.fixture
def gate(make_gate):
    return make_gate()


@pytest.fixture
def receiver():
    """A server on loopback that keeps what is posted to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.open.wait(60)
            server.posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            for header in server.answer_headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.url = [], 204, f"http://127.0.0.1:{server.server_port}/hook"
        server.open, server.answer_headers = threading.Event(), {}
        server.open.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.open.set()
        server.shutdown()
