"""Starts one shell command, confined or not, and tells where it ended up and what it printed."""

import os
import re
import shlex
import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import translate
from functools import partial
from operator import call
from typing import NamedTuple

from holdgate.core._result import Report
from holdgate.process._runner import Finished, Hearing, Output, Process, Spawner

MOST_OUTPUT = 30_000
start = partial(Process, limit=MOST_OUTPUT, tail=MOST_OUTPUT // 3)
"""Starts a process of whose output as much is kept as a report can show."""

STARTUP, PLACE = ".holdgate-startup", ".holdgate-cwd"

# The gate's own secrets, then whatever would make bash read a command otherwise than the policy did.
_HIDDEN = [
    "HOLDGATE_*",
    "BASH_FUNC_*",
    "BASH_COMPAT",
    "BASHOPTS",
    "SHELLOPTS",
    "POSIXLY_CORRECT",
    "CDPATH",
    "GLOBIGNORE",
    "OLDPWD",
]
_DEFAULTS = {"GIT_TERMINAL_PROMPT": "0", "DEBIAN_FRONTEND": "noninteractive"}


def command_env(hidden_env: Iterable[str] = ()) -> dict[str, str]:
    """This process's environment, as a command inherits it."""
    hidden = re.compile("|".join(map(translate, [*_HIDDEN, *hidden_env])))
    return _DEFAULTS | {name: value for name, value in os.environ.items() if not hidden.match(name)}


class Shell(NamedTuple):
    """The bash or zsh that is to run a command."""

    program: str = "bash"
    state: bytes = b""
    """Code that it runs first, which gives it another shell's options, variables, functions and aliases."""
    one_stream: bool = False
    """Whether stderr goes to stdout, so that the two keep their order."""
    heeds_errexit: bool = True
    """Whether `set -e` in the command has its effect."""


BASH = Shell()


def users_shell(env: Mapping[str, str], running: str = "bash") -> str:
    """The user's zsh if that is their shell, or the one that is `running`, and otherwise bash."""
    named = env.get("CLAUDE_CODE_SHELL") or env.get("SHELL", "")
    is_zsh = os.path.basename(named).startswith("zsh") and os.access(named, os.X_OK)
    return named if is_zsh else running


class ShellStart:
    """How a shell is started for a command, so that it leaves its last folder in `scratch`.

    The trap for that also keeps the shell from giving its process over to the command's last program.
    """

    def __init__(self, text: str, cwd: str, env: dict[str, str], scratch: str, shell: Shell = BASH) -> None:
        trap = f"{{ builtin pwd -P >|{shlex.quote(f'{scratch}/{PLACE}')}; }} 2>/dev/null"
        own = f"unset BASH_ENV HOLDGATE_STARTUP; trap {shlex.quote(trap)} EXIT\n" + "exec 2>&1\n" * shell.one_stream
        state = b"exec 9>&2 2>/dev/null\n%s\n\\exec 2>&9 9>&-\n" % shell.state if shell.state else b""
        if shell.state and "BASH_ENV" in env:
            own += f"export BASH_ENV={shlex.quote(env['BASH_ENV'])}\n"
        self.startup = os.fsencode(own) + state
        """What the file `STARTUP` in `scratch` must hold."""
        # The host's shell may know its folder by way of a link.
        folder = env.get("PWD", cwd) if shell.state else cwd
        self.env = {**env, "HOLDGATE_STARTUP": f"{scratch}/{STARTUP}", "PWD": folder}
        if not shell.heeds_errexit:
            text = f"eval {shlex.quote(text)} && :"
        if os.path.basename(shell.program).startswith("zsh"):
            self.argv = [shell.program, "-f", "-c", f'. "$HOLDGATE_STARTUP"; eval {shlex.quote(text)}']
        else:
            # bash reads BASH_ENV first, so the command itself reaches it unchanged, and its errors quote only itself.
            self.argv = [shell.program, "--norc", "-c", "--", text]
            # It expands BASH_ENV once, so a path in it could not hold a `$` or a backtick.
            self.env["BASH_ENV"] = "$HOLDGATE_STARTUP"


class Started:
    """A command that has been started. Closing it ends whatever is left."""

    def __init__(self, process: Process, *, confined: bool) -> None:
        self.process, self.confined = process, confined

    def close(self) -> None:
        self.process.stop()

    def ending(self, end: Finished) -> str:
        if end.spawn_error:
            return f"could not be started: {end.spawn_error}"
        if end.timed_out:
            return f"timed out after {self.process.timeout:g} s, and was stopped"
        if end.stopped:
            return "was stopped"
        if end.signal:
            return f"was ended by signal {end.signal} ({signal.strsignal(end.signal)})"
        return f"ended with exit code {end.exit_code}"

    def report(self, stdout: Output, stderr: Output, end: Finished | None) -> Report:
        """Both streams as one text of bounded size, and the facts about them."""
        sizes = [len(stream.data) + stream.cut for stream in (stdout, stderr)]
        errors_room = min(sizes[1], max(MOST_OUTPUT // 2, MOST_OUTPUT - sizes[0]))
        text = _fit(stdout, MOST_OUTPUT - errors_room)
        if sizes[1]:
            text = add_line(text, f"[stderr]\n{_fit(stderr, errors_room)}")
        facts = {
            "exit_code": end and end.exit_code,
            "timed_out": bool(end and end.timed_out),
            "confined": self.confined,
            "truncated": sum(sizes) > MOST_OUTPUT,
            "stdout_bytes": sizes[0],
            "stderr_bytes": sizes[1],
        }
        return Report(text, audit=facts)


class Command(Started):
    """A command that runs on the real files. Closing it also removes its temporary folder."""

    def __init__(
        self, text: str, cwd: str, env: dict[str, str], timeout: float | None, hearing: Hearing, *, confine: bool
    ) -> None:
        import tempfile

        self._follower: threading.Thread | None = None
        self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="holdgate-"))
        self._remove_scratch = weakref.finalize(self, _remove, self._scratch, os.getpid())
        bash = ShellStart(text, cwd, env, self._scratch)
        with open(f"{self._scratch}/{STARTUP}", "wb") as file:
            file.write(bash.startup)
        through: Spawner = call
        if confine:
            from holdgate.process._sandbox import confined

            through = partial(confined, self._scratch)
            bash.env |= {"TMPDIR": self._scratch, "GIT_OPTIONAL_LOCKS": "0"}
        process = start(bash.argv, cwd=cwd, env=bash.env, timeout=timeout, through=through, hearing=hearing)
        super().__init__(process, confined=confine)

    def last_folder(self) -> str | None:
        """Where the shell was when it ended, if it could say."""
        # The command may have left a pipe there, or a link to a device.
        with suppress(OSError), open(f"{self._scratch}/{PLACE}", "rb", buffering=0, opener=_at_once) as file:
            folder = (file.read(8192) or b"").removesuffix(b"\n").decode(errors="replace")
            return folder if os.path.isabs(folder) and "\0" not in folder else None
        return None

    def when_ended(self, then: Callable[[], object]) -> None:
        """Have a thread call `then` once the command has ended. Closing waits for that."""

        def follow() -> None:
            self.process.wait()
            then()

        self._follower = threading.Thread(target=follow, name="holdgate-follow", daemon=True)
        self._follower.start()

    def close(self) -> None:
        super().close()
        if self._follower is not None:
            self._follower.join()
        self._remove_scratch()


def add_line(text: str, line: str) -> str:
    return f"{text}{line}" if text[-1:] in ("", "\n") else f"{text}\n{line}"


def _at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


def _fit(stream: Output, room: int) -> str:
    """The start and the end of a stream, since a failing build says most at its end."""
    size = len(stream.data) + stream.cut
    if size <= room:
        return stream.text
    tail = (stream.data + stream.tail)[-(room // 3) :]
    head = stream.data[: room - len(tail)].decode(errors="replace")
    return add_line(head, f"[… {size - room:,} bytes left out …]\n{tail.decode(errors='replace')}")


def _remove(folder: str, owner: int) -> None:
    import shutil

    if os.getpid() == owner:  # A fork that exits must leave its parent's folders alone.
        shutil.rmtree(folder, ignore_errors=True)
