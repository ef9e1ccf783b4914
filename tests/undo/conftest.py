import pytest

from tests.changes.support import sh
from tests.hooks.conftest import no_hosts_own_folders  # noqa: F401
from tests.hooks.support import Agent
from tests.policy.support import write


@pytest.fixture(autouse=True)
def project(sandbox):
    """A repository with one commit, in the test's folder."""
    write("~/.gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    write(".gitignore", "*.log\nignored/\n")
    write("app.txt", "one\n")
    write("src/lib.txt", "lib\n")
    sh("git init -q; git add -A; git commit -qm start", ".")


@pytest.fixture
def agent():
    """Claude Code, after its first prompt. Its user says yes to every question."""
    agent = Agent("claude", consents=True)
    agent.prompt("Do the good work.")
    return agent
