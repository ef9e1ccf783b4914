import os

import pytest

from tests.intent.support import StandIn, build_repository


@pytest.fixture
def sdkt(tmp_path, monkeypatch):
    return StandIn(tmp_path, monkeypatch)


@pytest.fixture(autouse=True)
def no_outer_git(monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture(scope="session")
def repo(tmp_path_factory):
    """A repository that tests only read."""
    return build_repository(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def own_repo(tmp_path):
    return build_repository(tmp_path)
