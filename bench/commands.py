"""Child processes and plain language."""

import subprocess
from collections.abc import Iterator

from bench.harness import Row, race, timed
from holdgate import Gate
from holdgate.builtin import default_registry
from holdgate.intent import ask


def rows() -> Iterator[Row]:
    with Gate(default_registry()) as gate:

        def gated() -> None:
            assert gate.execute("Bash", {"command": "ls"}).status == "applied"

        def planned() -> None:
            assert ask("last 5 commits by Priya on develop", "git", dry_run=True).to_dict()["status"] == "planned"

        confined = gate.execute("Bash", {"command": "ls"}).audit.get("confined")
        timers = {
            "gated": timed(gated),
            "bash": timed(lambda: subprocess.run(["bash", "-c", "ls"], capture_output=True, check=True)),
            "planned": timed(planned),
            "git": timed(lambda: subprocess.run(["git", "--version"], capture_output=True, check=True)),
        }
        times = race(timers, turn=0.02)
    yield Row(f"A gated and {'' if confined else 'un'}confined `ls`", times["gated"], "`bash -c ls`", times["bash"], 5)
    yield Row("Planning a plain-language request", times["planned"], "spawning `git --version`", times["git"], 0.5)
