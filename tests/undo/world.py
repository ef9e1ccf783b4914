"""Agents and a user who change files, undo and redo in any order, with a count of the contents that went missing."""

import json
import os
import random
import sys
from contextlib import redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path

from holdgate.cli._main import main
from holdgate.ledger.database._database import Database
from tests.hooks.support import Agent, files
from tests.undo.support import begin

NAMES = ["app.txt", "b.txt", "src/lib.txt", "src/deep/c.txt", "out.log", "ignored/data"]
STEPS = (
    ["edit"] * 3 + ["command"] * 4 + ["prompt"] * 3 + ["save"] * 2 + ["interrupt", "end"] + ["undo"] * 5 + ["redo"] * 3
)


def holdgate(*argv):
    with redirect_stdout(out := StringIO()):
        main([*argv, "--format", "json"])
    return json.loads(out.getvalue() or "{}")


def killed(argv, steps):
    """Run the command in a process that dies before its nth rename, link or write to the ledger."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    left, writing = count(steps, -1), Database.writing

    def step(event="os.rename", args=()):
        if event in ("os.rename", "os.link") and next(left) <= 0:
            os._exit(9)

    try:
        Database.writing = lambda *args, **named: step() or writing(*args, **named)
        sys.addaudithook(step)
        holdgate(*argv)
    finally:
        os._exit(0)


class World:
    def __init__(self, seed):
        self.draw, self.texts = random.Random(seed), (f"text {number}\n" for number in count())
        self.agents = [Agent(name, session=name, consents=True) for name in ("claude", "gemini")]
        self.open_calls, self.owed, self.forced_redos, self.moves = [], set(), [], 0
        """`owed` has the contents that an undo or a redo took off the disk, and that have not been back since."""

    def edit(self):
        self.draw.choice(self.agents).write(self.draw.choice(NAMES), next(self.texts))

    def command(self):
        call = begin(agent := self.draw.choice(self.agents), f"sh job{len(next(self.texts))}.sh {self.draw.random()}")
        for _ in range(self.draw.randint(1, 3)):
            self.save()
        agent.report(call)

    def interrupt(self):
        agent = self.draw.choice(self.agents)
        self.open_calls.append((agent, begin(agent, f"sh slow.sh {self.draw.random()}")))
        self.save()

    def end(self):
        if self.open_calls:
            agent, call = self.open_calls.pop()
            warning = agent.send("PostToolUse", **call, tool_response={"llmContent": ""}).warning
            assert not warning or "had been settled" in warning  # By a prompt or an undo that came first.

    def prompt(self):
        self.draw.choice(self.agents).prompt()

    def save(self):
        path, target = (Path(self.draw.choice(NAMES)) for _ in range(2))
        target.parent.mkdir(parents=True, exist_ok=True)
        if (how := self.draw.random()) < 0.6 or not path.exists():
            target.write_text(next(self.texts))
        elif how < 0.8:
            path.unlink()
        else:
            path.rename(target)

    def undo(self):
        runs = [event["run_id"] for event in holdgate("log")["events"] if event["event"] == "started"]
        run = self.draw.choice(runs or ["0" * 16])
        name = self.draw.choice(NAMES)
        which = self.draw.choice([["--last"], ["--last"], [run], ["--from", run]])
        self._move("undo", *which, *self.draw.choice([[], [], ["--leave", name], ["--only", name]]))

    def redo(self):
        self._move("redo")

    def disturb(self, argv):
        killed(argv, self.draw.randint(0, 14))

    def _move(self, *argv):
        before, is_forced = files(), self.draw.random() < 0.35
        argv = [*argv, "--force"] if is_forced else argv
        foreseen = holdgate(*argv, "--dry-run")
        assert files() == before
        # Nobody hears the id of a forced redo that is killed.
        if self.draw.random() < 0.35 and not (is_forced and argv[0] == "redo"):
            self.disturb(argv)
            self.agents[0].judge("ls")
        else:
            done = holdgate(*argv)
            assert done.get("files", []) == foreseen.get("files", [])
            if is_forced and argv[0] == "redo" and done.get("undo_id"):
                self.forced_redos.append(done["undo_id"])
        after, named = files(), {os.path.relpath(each["path"]) for each in foreseen.get("files", ())}
        changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        assert changed in (set(), named & set(NAMES)), "it did part of what it foresaw, or more"
        if argv[0] == "undo" or is_forced:
            self.owed |= set(before.values())
        self.owed -= set(after.values())
        self.moves += bool(changed)

    def get_everything_back(self):
        def redo(*id):
            done = holdgate("redo", "--force", *id)
            self.owed -= set(files().values())
            return done.get("undo_id")

        while redo():
            pass
        for id in reversed(self.forced_redos):
            redo(id)
        while redo():
            pass
