"""The coding-agent hook, as installed: each event is a cold process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from bench.checkpoints import write_files
from bench.harness import BIN, Row, race, spawned, timed

SESSION = {"prompt_id": "p", "permission_mode": "default"}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        project, numbers = Path(folder).resolve() / "project", count()
        write_files(project / "src", 2000)
        subprocess.run(["git", "init", "-q", project], check=True)
        own = {"XDG_STATE_HOME": f"{folder}/state", "HOLDGATE_LEDGER": f"{folder}/state/ledger.db"}
        env = {**os.environ, **own}

        shutil.copytree(project, guarded := project.with_name("guarded"))
        (guarded / "holdgate.toml").write_text('[[guards]]\nkind = "budget"\ntools = "Bash"\nlimit = 1000000')

        write_files((large := project.with_name("large")) / "src", 20_000)
        write_files(large / "node_modules", 50_000)
        subprocess.run(["git", "init", "-q", large], check=True)

        # With a transcript, the hook also starts the process that renews a checkpoint while a dialog is open.
        (transcript := Path(folder) / "transcript.jsonl").touch()

        def send(name: str, project: Path = project, **fields: object) -> str:
            env["CLAUDE_PROJECT_DIR"] = str(project)
            fields["transcript_path"] = str(transcript)
            event = json.dumps(
                {"hook_event_name": name, "cwd": str(project), **SESSION, "session_id": project.name, **fields}
            )
            hook = [BIN / "holdgate", "hook", "--agent", "claude"]
            said = subprocess.run(hook, input=event, env=env, capture_output=True, text=True, check=True).stdout
            assert "systemMessage" not in said, said
            return said

        def read() -> None:
            command = "git status --short && grep -rn TODO src | head -20"
            assert '"allow"' in send("PreToolUse", tool_name="Bash", tool_input={"command": command})

        def change(tool: str, args: dict[str, str], project: Path = project) -> None:
            call = {"tool_name": tool, "tool_input": args, "tool_use_id": f"call-{next(numbers)}"}
            send("PreToolUse", project, **call)
            (project / "src/0000/0.py").write_text(f"VALUE = {next(numbers)}\n")
            send("PostToolUse", project, **call)

        send("UserPromptSubmit", prompt="Go on.")
        timers = {
            "python": spawned(sys.executable, "-c", "pass"),
            "read": timed(read),
            "command": timed(lambda: change("Bash", {"command": "make format"})),
            "guarded": timed(lambda: change("Bash", {"command": "make format"}, guarded)),
            "large": timed(lambda: change("Bash", {"command": "make format"}, large)),
            "edit": timed(lambda: change("Edit", {"file_path": str(project / "src/0000/0.py")})),
        }
        times = race(timers, turn=0)
        assert "src/0000/0.py" in subprocess.check_output([BIN / "holdgate", "diff"], cwd=project, env=env, text=True)
    python = "`python -c pass`", times["python"]
    yield Row("The hook judges a command that reads", times["read"], *python, 4.5)
    yield Row("Both of its events for a command that changes one of 2,000 files", times["command"], *python, 18)
    yield Row("The same among 20,000 files, with 50,000 more in `node_modules`", times["large"], *python, 45)
    yield Row("Both of its events for an edit", times["edit"], *python, 18)
    yield Row("Both of its events for a command that a guard counts", times["guarded"], *python, 22)
