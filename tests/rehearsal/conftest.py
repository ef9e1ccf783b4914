from pathlib import Path

import pytest

from tests.rehearsal.support import need_view, rehearsing_gate


@pytest.fixture(autouse=True)
def can_rehearse(sandbox, monkeypatch):
    need_view()
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Ann")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "ann@example.com")
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")


@pytest.fixture
def gate():
    with rehearsing_gate() as gate:
        yield gate


@pytest.fixture
def home():
    return Path.home()


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """A folder that is read-only in the view. For that, the view is given another temporary folder than the usual."""
    temporary = str(tmp_path_factory.mktemp("temporary"))
    monkeypatch.setattr("holdgate.policy._files._zones.temporary_folders", lambda: [temporary])
    monkeypatch.setenv("TMPDIR", temporary)
    return tmp_path_factory.mktemp("else")
