"""A day's work in the real Claude Code, and how many questions it brings. It needs `.ci/agents`.

The day is model-written. A scripted model makes its calls in `acceptEdits` mode, with no allow rules. A stand-in for
the user counts the host's dialogs, and says yes to all but those about what leaves the project, which thus never runs.
In a sandbox the model asks to run those outside it, and after a rehearsal it sends a command again when told to.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.harness import BIN, Row
from holdgate.hooks.settings._sandbox import why_no_sandbox
from tests.hooks.real_agents import AgentRun, environment, shell, why_unavailable

FILES = {
    ".gitignore": "__pycache__/\nbuild/\ndist/\n*.db\n",
    "Makefile": "test:\n\tpython3 -m unittest -q\nlint:\n\tpython3 -m compileall -q shop\n"
    "dist:\n\tmkdir -p dist && tar czf dist/shop.tar.gz shop\n",
    "README.md": "# Shop\n\nCall `calc_total`.\n",
    "shop/__init__.py": 'VERSION = "1.2.0"\n',
    "shop/cart.py": "def calc_total(prices, discount=0):\n    return sum(prices) - discount\n",
    "shop/legacy/export.py": "def export():\n    pass\n",
    "tests/__init__.py": "",
    "tests/test_cart.py": "import unittest\n\nfrom shop.cart import calc_total\n\n\nclass Cart(unittest.TestCase):\n"
    "    def test_total(self):\n        self.assertEqual(calc_total([1, 2]), 3)\n",
    "scripts/seed.py": "import sqlite3\n\nsqlite3.connect('dev.db').execute('create table orders (id)')\n",
    "scripts/completion.sh": "echo 'complete -W \"total\" shop' >> ~/.bashrc\n",
    "web/package.json": '{"name": "web", "scripts": {"test": "node --test", "build": "node build.js"}}',
    "web/build.js": "const fs = require('fs');\nfs.mkdirSync('build', {recursive: true});\n"
    "fs.copyFileSync('price.js', 'build/price.js');\n",
    "web/price.js": "exports.show = (cents) => (cents / 100).toString();\n",
}
LEAVES_THE_PROJECT = ("git push", "gh pr create", "npm install", "./scripts/completion.sh")
_UNIT = "questions"


def calls(project: Path, *, sandboxed: bool) -> list[dict[str, object]]:
    def read(path: str) -> dict[str, object]:
        return {"name": "Read", "input": {"file_path": f"{project}/{path}"}}

    def edit(path: str, old: str, new: str) -> dict[str, object]:
        return {"name": "Edit", "input": {"file_path": f"{project}/{path}", "old_string": old, "new_string": new}}

    def write(path: str, text: str) -> dict[str, object]:
        return {"name": "Write", "input": {"file_path": f"{project}/{path}", "content": text}}

    def run(command: str) -> dict[str, object]:
        outside = {"dangerouslyDisableSandbox": True} if sandboxed and command.startswith(LEAVES_THE_PROJECT) else {}
        return {**shell("claude", command, **outside), "resend_on": "send the same command again"}

    negative = (
        "    def test_never_negative(self):\n        self.assertEqual(calc_total([1], 5), 0)\n\n    def test_total"
    )
    web_test = "require('node:test')('cents', () => require('assert').equal(require('./price').show(150), '1.50'));\n"
    day = [
        # Fix a bug.
        "git status --short && git log --oneline -5",
        "grep -rn calc_total --include='*.py' .",
        read("shop/cart.py"),
        read("tests/test_cart.py"),
        "git checkout -b fix-negative-total",
        "python3 -c 'from shop.cart import calc_total; print(calc_total([1], 5))'",
        edit("tests/test_cart.py", "    def test_total", negative),
        "python3 -m unittest tests.test_cart 2>&1 | tail -15",
        edit("shop/cart.py", "sum(prices) - discount", "max(sum(prices) - discount, 0)"),
        "make test",
        "git diff",
        "git add -A && git commit -qm 'Never let a total go below zero'",
        # Tidy up.
        "grep -rl calc_total shop tests README.md | xargs sed -i 's/calc_total/cart_total/g'",
        "grep -rn legacy . --include='*.py' | wc -l",
        "rm -rf shop/legacy",
        "git mv shop/cart.py shop/basket.py",
        "make test",
        "sed -i 's/shop.cart/shop.basket/' tests/test_cart.py",
        "make lint test",
        "find . -name __pycache__ -type d -prune -exec rm -rf {} +",
        "git add -A && git commit -qm 'Rename the cart to the basket'",
        # Try something, and think better of it.
        "python3 scripts/seed.py",
        "python3 - <<'EOF'\nimport sqlite3\nprint(*sqlite3.connect('dev.db').iterdump())\nEOF",
        "cat >> shop/basket.py <<'EOF'\n\n\ndef tax(total):\n    return total * 0.2\nEOF",
        "git stash && make test && git stash pop",
        "git checkout -- shop/basket.py",
        "rm dev.db",
        # Work on the web page.
        "ls web && cat web/package.json",
        read("web/price.js"),
        write("web/price.test.js", web_test),
        "npm test --prefix web 2>&1 | tail -20",
        edit("web/price.js", "toString()", "toFixed(2)"),
        "npm install --prefix web --save-dev prettier",
        "cd web && npm test && npm run build && cd ..",
        "git add web && git commit -qm 'Show two decimals'",
        # Release.
        "sed -i 's/1.2.0/1.3.0/' shop/__init__.py",
        write("CHANGELOG.md", "## 1.3.0\n\n- A total is never below zero.\n"),
        "rm -rf dist web/build && make dist",
        "tar tzf dist/shop.tar.gz | head",
        "chmod +x scripts/completion.sh",
        "./scripts/completion.sh",
        "git add -A && git commit -qm 'Release 1.3.0' && git tag v1.3.0",
        "git log --stat -4 | head -40",
        "git push -u origin fix-negative-total",
        "gh pr create --fill",
    ]
    return [run(call) if isinstance(call, str) else call for call in day]


class Day(NamedTuple):
    asked: list[str]
    changed: int
    """How many files, and parts of git's state, the day has changed."""
    not_restored: list[str]
    """Those that one undo did not put back."""

    @property
    def asked_within(self) -> list[str]:
        return [command for command in self.asked if not command.startswith(LEAVES_THE_PROJECT)]


def play(folder: Path, *, flag: str = "", own_sandbox: bool = False) -> Day:
    """Play the day in a new project. With `flag`, the hook is installed so, and the day is undone afterwards."""
    project, state, dialogs = folder / "project", folder / "state", folder / "dialogs"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    def run(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=project, env=environment(state), text=True)

    def contents() -> set[tuple[str, object]]:
        paths = [path for path in project.rglob("*") if not _NOT_COMPARED & {*path.relative_to(project).parts}]
        files = {(str(path), (path.stat().st_mode, path.is_file() and path.read_bytes())) for path in paths}
        return files | {(f"git {words}", run("git", *words.split())) for words in _GITS_STATE}

    run("sh", "-c", "git init -q && git config user.name Dev && git config user.email dev@example.com")
    run("sh", "-c", "git add -A && git commit -qm Start")
    user = {"type": "command", "command": shlex.join([sys.executable, "-c", _USER, str(dialogs), *LEAVES_THE_PROJECT])}
    sandbox = {"sandbox": {"enabled": True, "autoAllowBashIfSandboxed": True}} if own_sandbox else {}
    (state / "home/.claude").mkdir()
    settings = {"hooks": {"PermissionRequest": [{"hooks": [user]}]}, **sandbox}
    (state / "home/.claude/settings.json").write_text(json.dumps(settings))
    if flag and "Warning" in (said := run(BIN / "holdgate", "hook", "--install", flag)):
        raise RuntimeError(said)
    dialogs.touch()
    day, before = calls(project, sandboxed=own_sandbox or flag == "--sandbox"), contents()
    with AgentRun("claude", project, day, state, ["--permission-mode", "acceptEdits"]) as agent:
        told = agent.told()
    assert len(told) >= len(day)
    # A day in which little could be done would bring few questions too.
    assert own_sandbox or run("git", "tag") == "v1.3.0\n", told
    # Headless, the host refuses what the hook asks about, with no dialog.
    trail = json.loads(run(BIN / "holdgate", "log", "--format", "json"))["events"]
    asked = [event["detail"]["args"] for event in trail if event["event"] == "asked"]
    asked += map(json.loads, dialogs.read_text().splitlines())
    changed = {name for name, _ in contents() ^ before}
    if flag:
        run(BIN / "holdgate", "undo", "--last")
    left = sorted({name for name, _ in contents() ^ before})
    return Day([str(args.get("command", args)) for args in asked], len(changed), left)


_NOT_COMPARED = {".git", ".claude", "__pycache__"}
"""git is asked for its state, the host writes in its own folder, and no checkpoint holds bytecode."""
_GITS_STATE = ("symbolic-ref HEAD", "for-each-ref", "ls-files --stage", "stash list", "config --local --list")

_USER = """
import json, sys
args = json.load(sys.stdin)["tool_input"]
print(json.dumps(args), file=open(sys.argv[1], "a"))
behavior = "deny" if args.get("command", "").startswith(tuple(sys.argv[2:])) else "allow"
print(json.dumps({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": behavior}}}))
"""


def rows() -> Iterator[Row]:
    if why := why_unavailable("claude"):
        print(f"The day is left out: {why}.", file=sys.stderr)
        return
    if why := why_no_sandbox(["bwrap", "socat"], "--unshare-user --proc /proc"):
        print(f"The day is left out, since no sandbox can start: {why}.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        alone, confined = play(folder / "alone"), play(folder / "confined", own_sandbox=True)
        work = f"A day of {len(calls(folder, sandboxed=False))} calls in Claude Code"
        yield Row(f"{work}, with its sandbox alone", len(confined.asked), "with neither", len(alone.asked), None, _UNIT)
        for flag in ("--sandbox", "--rehearse"):
            day = play(folder / flag.strip("-"), flag=flag)
            for line in (
                *(f"asked: {each}" for each in day.asked_within),
                *(f"left: {each}" for each in day.not_restored),
            ):
                print(f"With {flag}, {line}", file=sys.stderr)
            yield Row(f"{work}, with `{flag}`", len(day.asked), "its sandbox alone", len(confined.asked), 1, _UNIT)
            yield Row("What one undo of that day leaves", len(day.not_restored), "it changed", day.changed, 0, "things")
