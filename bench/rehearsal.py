"""Rehearsed commands, kept and recorded."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from unittest.mock import patch

from bench.harness import BIN, Row, Timer, race, spawned, timed
from holdgate import Gate
from holdgate.builtin import builtin_registry
from holdgate.rehearsal._driver import why_no_rehearsal

_MAKEFILE = "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^ -lm\n%.o: %.c\n\tcc -O2 -c $< -o $@\n"
_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("math", "stdio", "stdlib", "string", "unistd"))
_FUNCTION = """double f{n}(const char *s, int n) {{
    double sum = 0;
    for (int i = 0; i < n; i++) sum += strlen(s + i) % {n} ? sqrt(i * {n}.0) : strtod(s + i, NULL);
    return printf("%f\\n", sum) + sum;
}}
"""
_LEAST_BUILD_SECONDS = 12


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        (top / "home").mkdir()
        own = {"HOME": str(top / "home"), "XDG_STATE_HOME": str(top / "home/.local/state")}
        with patch.dict(os.environ, own), Gate(builtin_registry(rehearse=True), ledger=top / "home/ledger.db") as gate:
            if obstacle := why_no_rehearsal():
                print(f"Rehearsal is left out: {obstacle.cause}.", file=sys.stderr)
                return
            yield from _touch(gate, top / "home")
            yield _touch_through_the_hook(top / "home/hooked")
            yield _build(gate, top / "home/build")


def _touch(gate: Gate, home: Path) -> Iterator[Row]:
    numbers = count()

    def touching(files: int) -> Timer:
        project = home / f"project-{files}"
        for number in range(files):
            (folder := project / f"folder-{number // 50}").mkdir(parents=True, exist_ok=True)
            (folder / f"file-{number}").write_text(str(number))
        return timed(lambda: _rehearse(gate, f"touch x{next(numbers)}", project))

    times = race({"few": touching(100), "many": touching(50_000), "python": spawned(sys.executable, "-c", "pass")})
    yield Row("A rehearsed `touch x`, kept and recorded", times["few"], "`python -c pass`", times["python"], 4)
    yield Row("The same among 50,000 files", times["many"], "among 100", times["few"], 1.3)


def _touch_through_the_hook(project: Path) -> Row:
    """Plays Claude Code: the event before, the rewritten command in bash, and the event after."""
    subprocess.run(["git", "init", "-q", project], check=True)
    numbers = count()

    def send(name: str, *flags: str, **fields: object) -> str:
        event = json.dumps(
            {"hook_event_name": name, "session_id": "1", "prompt_id": "1", "cwd": str(project), **fields}
        )
        argv = [BIN / "holdgate", "hook", "--agent", "claude", *flags]
        return subprocess.run(argv, input=event, capture_output=True, text=True, check=True, cwd=project).stdout

    def touch() -> None:
        call = {"tool_name": "Bash", "tool_use_id": (name := f"x{next(numbers)}")}
        answer = send("PreToolUse", "--rehearse", **call, tool_input={"command": f"touch {name}"})
        rewritten = json.loads(answer)["hookSpecificOutput"]["updatedInput"]
        subprocess.run(["bash", "-c", rewritten["command"]], check=True, cwd=project)
        send("PostToolUse", **call, tool_input=rewritten, tool_response={"stdout": ""})
        assert (project / name).exists()

    send("UserPromptSubmit", prompt="Go on.")
    times = race({"hook": timed(touch), "python": spawned(sys.executable, "-c", "pass")})
    return Row("A rehearsed `touch x` through the hook, in all", times["hook"], "`python -c pass`", times["python"], 18)


def _build(gate: Gate, project: Path) -> Row:
    project.mkdir()
    (project / "Makefile").write_text(_MAKEFILE)
    (project / "main.c").write_text("int main(void) { return 0; }\n")

    def afresh(build: Callable[[], object]) -> Timer:
        def timer(count: int) -> float:
            for made in project.glob("*.o"):
                made.unlink()
            return timed(build)(count)

        return timer

    plain = afresh(lambda: subprocess.run(["make", "-s"], cwd=project, check=True))

    def write_sources(files: int) -> None:
        for number in range(files):
            functions = (_FUNCTION.format(n=number * 20 + each + 2) for each in range(20))
            (project / f"part{number}.c").write_text(_HEADERS + "".join(functions))

    write_sources(10)
    write_sources(int(10 * _LEAST_BUILD_SECONDS / plain(1)) + 10)
    times = race({"rehearsed": afresh(lambda: _rehearse(gate, "make -s", project)), "plain": plain}, rounds=3, turn=0)
    return Row("A rehearsed build of a C program", times["rehearsed"], "its plain run", times["plain"], 1.15)


def _rehearse(gate: Gate, command: str, project: Path) -> None:
    result = gate.execute("Bash", {"command": command, "timeout": 600_000}, project)
    assert (result.status, result.audit["rehearsed"]) == ("applied", True), result
    assert any(result.audit["changes"].values())
