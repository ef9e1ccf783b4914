"""`python -m tests.soak_files [SECONDS [SEED]]` interleaves agents, a user, undos, redos, kills and full disks.

Each round has a small disk of its own, in a mount namespace of Linux. It fails if an undo is torn, or if content that
an undo took off the disk is beyond the reach of `redo`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stderr, suppress
from io import StringIO
from itertools import count
from pathlib import Path

from tests.undo.world import STEPS, World, holdgate


class WorldWithFullDisks(World):
    def __init__(self, seed, counts):
        super().__init__(seed)
        self.counts = counts

    def disturb(self, argv):
        if self.draw.random() < 0.5:
            self.counts["kills"] += 1
            super().disturb(argv)
            return
        self.counts["full disks"] += 1
        filler = Path("../filler")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        os.truncate(filler, max(filler.stat().st_size - 4096 * self.draw.randint(0, 40), 0))
        holdgate(*argv)
        filler.unlink()


def one_round(seed, counts):
    Path(".gitignore").write_text("*.log\nignored/\n")
    subprocess.run(["git", "init", "-q"], check=True)
    world = WorldWithFullDisks(seed, counts)
    while world.moves < 8:
        getattr(world, world.draw.choice(STEPS))()
        counts["steps"] += 1
    world.get_everything_back()
    assert world.owed == set(), f"lost: {world.owed}"
    counts.update({"rounds": 1, "undos and redos that moved files": world.moves})


def soak(seconds, first_seed):
    counts, end = Counter(), time.monotonic() + seconds
    for seed in count(first_seed):
        if time.monotonic() > end:
            break
        with tempfile.TemporaryDirectory() as disk:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "soak", disk], check=True)
            os.mkdir(project := f"{disk}/project")
            os.environ.update(HOME=f"{disk}/home", XDG_STATE_HOME=f"{disk}/state", HOLDGATE_LEDGER=f"{disk}/ledger.db")
            try:
                with chdir(project), redirect_stderr(StringIO()):
                    one_round(seed, counts)
            except BaseException as error:
                error.add_note(f"in the round with seed {seed}")
                raise
            finally:
                subprocess.run(["umount", "--lazy", disk], check=True)
    print(", ".join(f"{number:,} {what}" for what, number in counts.items()), "and nothing lost")


if __name__ == "__main__":
    if sys.argv[1:2] != ["--inside"]:
        os.execvp("unshare", ["unshare", "-rm", sys.executable, "-m", "tests.soak_files", "--inside", *sys.argv[1:]])
    soak(int(sys.argv[2]) if sys.argv[2:] else 600, int(sys.argv[3]) if sys.argv[3:] else 100)
