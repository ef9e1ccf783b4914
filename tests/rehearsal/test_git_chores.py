import os

import pytest

from tests.builtin.support import bash
from tests.policy.support import git, make_repository
from tests.rehearsal.support import script, snapshot

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def repository(can_rehearse):
    make_repository({"a.txt": "a", ".vscode/tasks.json": "{}", ".gitignore": "trees\n"})
    git("update-ref", "refs/remotes/origin/topic", "HEAD")


def test_tracking_and_renaming_a_branch_and_adding_a_worktree_run_unasked(gate):
    for command in ("git checkout --track origin/topic", "git branch -m topic fix", "git worktree add trees/one main"):
        result = bash(gate, command)
        assert (result.status, result.audit["rehearsed"]) == ("applied", True), result.reason

    assert git("config", "branch.fix.merge") == "refs/heads/topic\n"
    assert git("-C", "trees/one", "branch", "--show-current") == "main\n"


@pytest.mark.parametrize(
    "text",
    [
        "git checkout -q --track origin/topic; git config core.pager less",
        "git config branch.main.remote git@example.com:other/x",
        "git config branch.main.mergeoptions --gpg-sign",
        """sed -i 's/^\\tbare/[branch "x"]\\n&/' .git/config""",
        "git worktree add -q trees/one; echo changed > trees/one/.vscode/tasks.json",
        "git worktree add -q trees/one; echo ../../../other > .git/worktrees/one/commondir",
        "git worktree add -q trees/one; touch .git/worktrees/one/config.worktree",
    ],
)
def test_any_other_change_to_gits_settings_is_held(gate, text):
    command = script(text)
    before = snapshot()

    assert bash(gate, command).status == "held"
    assert snapshot() == before
    assert not os.path.exists("trees")
