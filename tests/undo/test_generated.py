"""Generated commands through the hook, with each kind of timing that a host tells. None of their work is the user's."""

import random
import subprocess
import time

import pytest

from tests.changes.support import sh, tree
from tests.hooks.support import command
from tests.rehearsal.support import need
from tests.rehearsal.test_differential import operation, operations
from tests.undo.support import Transcript


def state():
    return {path: each for path, each in tree(".").items() if not path.startswith(".git/")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_all_that_a_command_did_after_its_dialog_is_undone(agent, monkeypatch, seed):
    need("perl")
    monkeypatch.setattr("holdgate.hooks._after_call.NO_DIALOG", -1)
    rng = random.Random(seed)
    sh(f"mkdir -p a/a/a a/b b/a 'c d'; echo 1 >a/b/a; echo 2 >b/b; echo 3 >a/a/a/a\n{operations(rng, 15)}", ".")
    time.sleep(0.25)
    for _ in range(12):
        script, start = "; ".join(operation(rng) for _ in range(rng.choice([1, 1, 2, 4]))), state()
        agent.prompt()
        transcript, tells = Transcript(agent, script), rng.choice(["the start", "the duration"])
        if tells == "the start":
            transcript.add(type="call-started")
        began = time.monotonic()
        subprocess.run(["bash", "-c", script], capture_output=True, check=False)
        told = {"transcript_path": str(transcript.path), "duration_ms": 1000 * (time.monotonic() - began)}
        agent.send("PostToolUse", **transcript.call, **told, tool_response="")
        if (end := state()) != start:
            said = command("undo", "--last")
            assert (script, tells, state()) == (script, tells, start), said
            command("redo")
            assert state() == end
            time.sleep(0.25)
