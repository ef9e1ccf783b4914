"""A project in which a real coding agent works."""

import json
import subprocess

from tests.hooks.real_agents import AgentRun, environment, shell, why_unavailable
from tests.policy.support import write
from tests.support import eventually, holdgate, unavailable

# Each host is set to run the scripted calls by itself, so that only the hook can stop one.
LENIENT = {
    "claude": ["--permission-mode", "acceptEdits", "--allowedTools", "Bash"],
    "codex": ["--sandbox", "workspace-write"],
    "gemini": ["--approval-mode", "yolo"],
}
RULES = '[permissions]\ndeny = ["Bash(touch denied*)", "Edit(locked/**)"]\nask = ["Bash(mktemp asked*)"]\n'


class Desk:
    """A project, and the user who works in it with one agent."""

    def __init__(self, agent, folder):
        if why := why_unavailable(agent):
            unavailable(why)
        self.agent, self.project, self.state = agent, folder / "project", folder / "state"
        subprocess.run(["git", "init", "-q", self.project], check=True)
        write(self.project / "holdgate.toml", RULES)
        write(self.project / "notes.txt", "first\n")
        write(self.project / "src/old.txt", "old\n")

    def holdgate(self, *args):
        done = holdgate(*args, cwd=self.project, env=environment(self.state))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.project, env=environment(self.state), text=True)

    def commit(self):
        write(self.state / "home/.gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
        self.git("add", "-A")
        self.git("commit", "-qm", "Start")

    def doctor(self):
        """The state of each check of the hook."""
        done = holdgate("doctor", "--format", "json", cwd=self.project, env=environment(self.state))
        return [check["state"] for check in json.loads(done.stdout)["checks"] if check["name"] == "hook"]

    def start(self, calls, args=None):
        calls = [shell(self.agent, call) if isinstance(call, str) else call for call in calls]
        return AgentRun(self.agent, self.project, calls, self.state, LENIENT[self.agent] if args is None else args)

    def next_proposal(self, run):
        def held():
            assert run.process.poll() is None, run.told()
            return json.loads(self.holdgate("pending", "--format", "json"))["proposals"]

        return eventually(held, 200)[0]["id"]

    def files(self):
        paths = (path.relative_to(self.project) for path in self.project.rglob("*") if path.is_file())
        return {str(path): (self.project / path).read_text() for path in paths if not str(path).startswith(".")}
