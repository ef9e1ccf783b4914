"""Promise 9: whatever agents, the user, undos, redos and kills do in whatever order, an undo loses nothing."""

import pytest

from tests.hooks.support import command, files
from tests.policy.support import write
from tests.undo.support import text
from tests.undo.world import STEPS, World, killed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_killed_undo_is_settled_before_the_agent_reads(agent):
    agent.run("for n in $(seq 20); do echo new > $n.txt; done")
    whole, torn = files(), 0
    for steps in range(0, 24, 4):
        killed(["undo", "--last"], steps)
        torn += 0 < len(whole.keys() - files().keys()) < 20
        agent.judge("cat 1.txt")
        assert len(whole.keys() - files().keys()) in (0, 20)
    assert torn


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("seed", range(6))
def test_no_content_that_was_on_disk_before_an_undo_is_beyond_the_reach_of_redo(seed):
    world = World(seed)
    while world.moves < 5:
        getattr(world, world.draw.choice(STEPS))()

    world.get_everything_back()
    assert world.owed == set()


@pytest.mark.slow
def test_a_forced_redo_reaches_an_ignored_file_that_a_plain_one_has_left(agent):
    agent.run("echo new > app.txt; echo results > out.log")
    command("undo", "--last")
    write("out.log", "the user's\n")

    assert "holdgate redo --force" in command("redo")
    assert (text("app.txt"), text("out.log")) == ("new\n", "the user's\n")
    command("redo", code=1)
    command("redo", "--force")
    assert text("out.log") == "results\n"
    command("redo", "--force", code=1)
