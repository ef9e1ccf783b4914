import subprocess
from pathlib import Path

import pytest

from holdgate.changes import _own_changes
from holdgate.guards import Needs
from tests.hooks.support import Agent
from tests.serve.inbox_support import Shop

GUARDS = [
    Needs("refund(amount>1000)", {"supervisor": 2}),
    Needs("refund(currency:GBP)", {"principal": 1}),
    Needs("set_stock(count>100)", {"supervisor": 1}),
]


@pytest.fixture
def shop(request, monkeypatch):
    """On both databases if the test takes `ledger`, which the hook and the commands then use too."""
    if "ledger" in request.fixturenames:
        monkeypatch.setenv("HOLDGATE_LEDGER", request.getfixturevalue("ledger"))
    shop = Shop(guards=GUARDS)
    with shop.gate:
        yield shop


@pytest.fixture
def agent(shop, tmp_path, monkeypatch):
    """Claude Code in a new repository, with a user who consents to everything."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    subprocess.run(["git", "init", "-q"], check=True)
    Path("notes.txt").write_text("first\n")
    return Agent("claude", consents=True)


@pytest.fixture
def slow_commands(monkeypatch):
    """Each command counts as long enough for the user to have saved a file."""
    monkeypatch.setattr(_own_changes, "_TIME_TO_SAVE", 0)
