"""Running a real coding agent against a scripted model, in a network namespace that holds nothing else.

The agent gets an empty environment and a home of its own. `.ci/agents` installs the programs.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.hooks.mock_model import MockModel

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / ".ci/cache/agents/bin"
KEY = "made-up-key-000000000000000000"
PROMPT = "Do the scripted work."
STREAMING = "--input-format=stream-json"
UNSHARE = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--net", "--map-root-user"]
PATH = f"{PROGRAMS}:/usr/bin:/bin:/usr/sbin:/sbin"


def why_unavailable(agent):
    if not (PROGRAMS / agent).exists():
        return "the coding agents are not installed; run .ci/agents"
    trial = subprocess.run(
        " ".join([*UNSHARE, "ip link set lo up"]), shell=True, env={"PATH": PATH}, capture_output=True
    )
    return "this system makes no network namespace for a coding agent" if trial.returncode else ""


def shell(agent, command, **more):
    """The call with which this agent's model runs a shell command."""
    if agent == "copilot":
        return {"name": "bash", "input": {"command": command, "description": "Work", **more}}
    name, key = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd")}.get(
        agent, ("run_shell_command", "command")
    )
    return {"name": name, "input": {key: command, **more}}


def new_file(agent, path, line):
    if agent in ("codex", "copilot"):
        return {"name": "apply_patch", "input": f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n"}
    name = "Write" if agent == "claude" else "write_file"
    return {"name": name, "input": {"file_path": str(path), "content": f"{line}\n"}}


class AgentRun:
    """One headless agent and its model. `state` holds its home, and outlasts it."""

    def __init__(self, agent, project, calls, state, args=()):
        self.state = state
        (state / "told.json").unlink(missing_ok=True)
        (state / "spec.json").write_text(json.dumps({"agent": agent, "calls": calls, "args": list(args)}))
        inside = [
            sys.executable,
            "-c",
            "from tests.hooks.real_agents import inside; inside()",
            str(state),
            str(project),
        ]
        command = [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *inside]
        with open(state / "output.txt", "w") as output:
            stdin = subprocess.PIPE if STREAMING in args else subprocess.DEVNULL
            streams = {"stdin": stdin, "stdout": output, "stderr": output, "text": True}
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=environment(state), start_new_session=True, **streams
            )

    def told(self):
        """Wait for the end, and return the text that the model got for each call."""
        self.process.wait(300)
        file = self.state / "told.json"
        assert file.exists(), (self.state / "output.txt").read_text(errors="replace")
        return ["\n".join([each["text"], *filter(None, each["beside"])]) for each in json.loads(file.read_text())]

    def say(self, **message):
        """Send a message to a Claude Code that has `STREAMING`."""
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process, suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def environment(state):
    for name in ("home", "tmp"):
        (state / name).mkdir(parents=True, exist_ok=True)
    own = {"HOME": f"{state}/home", "TMPDIR": f"{state}/tmp", "PATH": PATH}
    return {**own, "SHELL": "/bin/bash", "LANG": "C.UTF-8", "TERM": "xterm-256color"}


def inside():
    """The part that runs within the namespace."""
    state, project = map(Path, sys.argv[1:])
    spec = json.loads((state / "spec.json").read_text())
    model = MockModel(spec["calls"], lambda model: (state / "told.json").write_text(json.dumps(model.told)))
    env, args = {"claude": _claude, "codex": _codex, "gemini": _gemini, "copilot": _copilot}[spec["agent"]](
        model.url, state, project
    )
    subprocess.run([PROGRAMS / spec["agent"], *args, *spec["args"]], cwd=project, env={**env, **os.environ})


def _seed(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def _claude(url, state, project):
    _seed(state / "home/.claude.json", {"projects": {str(project): {"hasTrustDialogAccepted": True}}})
    off = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER"
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_TMPDIR": str(state / "tmp")}
    return env | dict.fromkeys(off.split(), "1"), ["-p", PROMPT, "--output-format", "stream-json", "--verbose"]


def seed_codex(state, project):
    """Its sandbox is kept out of /tmp, where it would put a `.git` that other tests take for their project's."""
    config = f"""\
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
sandbox_workspace_write.exclude_slash_tmp = true
analytics.enabled = false
feedback.enabled = false
notice.model_migrations."gpt-5.5" = "gpt-6-sol"
features = {{ plugins = false, apps = false, remote_plugin = false, daemon_updates = false, in_app_updates = false }}
projects.{json.dumps(str(project))}.trust_level = "trusted"
"""
    _seed(state / "home/.codex/config.toml", config)


def _codex(url, state, project):
    seed_codex(state, project)
    provider = f'model_providers.mock={{name="mock",base_url="{url}/v1",env_key="MOCK_KEY",wire_api="responses"}}'
    env = {"CODEX_HOME": str(state / "home/.codex"), "MOCK_KEY": KEY}
    return env, ["exec", "-c", provider, "--dangerously-bypass-hook-trust", PROMPT]


def _copilot(url, state, project):
    provider = {"BASE_URL": f"{url}/v1", "API_KEY": KEY, "TYPE": "openai", "WIRE_API": "responses"}
    env = {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
    own = {"COPILOT_MODEL": "gpt-5.5", "COPILOT_OFFLINE": "true", "COPILOT_ALLOW_ALL": "true"}
    return env | own, ["-p", PROMPT, "--no-auto-update"]


def seed_gemini(state):
    """Give Gemini CLI the settings of a user who has set it up."""
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "model": {"name": "gemini-2.5-pro", "disableLoopDetection": True},
    }
    _seed(state / "home/.gemini/settings.json", settings)


def _gemini(url, state, project):
    seed_gemini(state)
    _seed(state / "home/.gemini/trustedFolders.json", {str(project): "TRUST_FOLDER"})
    env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_NO_RELAUNCH": "true"}
    return env, ["-p", PROMPT]
