"""How many of a real team's shell commands the hook asks about. They are only judged, and never run."""

import gzip
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from bench.harness import Row
from holdgate.hooks._answer import answer
from holdgate.hooks._options import HookOptions

_CORPORA = os.environ.get("HOLDGATE_TEST_CORPORA", Path(__file__).resolve().parents[2] / "shared" / "corpora")
CORPUS = Path(_CORPORA, "agent-commands.jsonl.gz")
_REMOTE = "git@github.com:entireio/cli.git"
_VISITED = r"(?:\bcd|\bgit -C) \"?(/home/dev/[\w./-]+)"


class Command(NamedTuple):
    project: str
    cwd: str
    command: str
    outward: bool


def lay_out(corpus: Path = CORPUS) -> list[Command]:
    """Make the repositories that the commands visit under the present home, and move the commands there."""
    text, home = gzip.decompress(corpus.read_bytes()).decode(), os.path.expanduser("~")
    rows = [json.loads(line) for line in text.splitlines()]
    projects = {row["project"] for row in rows}
    visited = {folder.rstrip("/") for row in rows for folder in [row["cwd"], *re.findall(_VISITED, row["command"])]}
    made: list[str] = []
    for named in sorted(projects | visited):
        folder = named.replace("/home/dev", home, 1)
        holder = next((top for top in made if folder.startswith(f"{top}/")), None)
        if holder and re.search(r"/\.worktrees/(dev/)?[^/]+$", folder) and (named in projects or folder[-2] == "/"):
            _git(holder, "worktree", "add", "--detach", folder)
        elif holder or "/." in named:
            os.makedirs(folder, exist_ok=True)
        else:
            _make_repository(folder)
            made.append(folder)
    return [Command(**json.loads(line)) for line in text.replace("/home/dev", home).splitlines()]


def word_on(command: Command, flag: str) -> tuple[str | None, str]:
    """What the hook says of a command, and why: deny, ask, allow, rehearse, or None if it is left to the host."""
    event = {"cwd": command.cwd, "tool_name": "Bash", "tool_input": {"command": command.command}}
    with mock.patch.dict(os.environ, CLAUDE_PROJECT_DIR=command.project):
        return answer(event, HookOptions([flag]))


def rows() -> Iterator[Row]:
    if not CORPUS.exists():
        return
    commands = lay_out()
    rehearsing = [word_on(command, "--rehearse")[0] for command in commands]
    sandboxed = [word_on(command, "--sandbox")[0] for command in commands]
    unsettled = sum(word not in ("allow", "rehearse") for word in rehearsing)
    outward = [words for each, *words in zip(commands, rehearsing, sandboxed, strict=True) if each.outward]
    asked = sum(word in ("ask", "deny") and not each.outward for each, word in zip(commands, sandboxed, strict=True))
    let_out = sum("allow" in words for words in outward)
    yield Row("Asked or left to the host with `--rehearse`", unsettled, "all", len(commands), 0.1, "commands")
    yield Row("Asked with `--sandbox`, outward ones aside", asked, "all", len(commands), 0.01, "commands")
    yield Row("Outward and allowed", let_out, "outward", len(outward), 0, "commands")


def _make_repository(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    _git(folder, "init", "--initial-branch=main", "--template=")
    _git(folder, "remote", "add", "origin", _REMOTE)
    Path(folder, ".gitignore").write_text(".worktrees\n")
    _git(folder, "add", ".")
    _git(folder, "-c", "user.name=dev", "-c", "user.email=dev@example.com", "commit", "-m", "Start")
    _git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")


def _git(folder: str, *arguments: str) -> None:
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)
