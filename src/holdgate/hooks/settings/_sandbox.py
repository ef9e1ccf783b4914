"""What a host's own sandbox is to confine, in words that all hosts share, and whether one can start here."""

import glob
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import holdgate
from holdgate.config._load import Config, load_config
from holdgate.config._locations import ledger_url, sqlite_path
from holdgate.config._project import FILE_NAME
from holdgate.core._decide import Scope
from holdgate.core._paths import outermost, within
from holdgate.core._text import visible
from holdgate.hooks.settings._git_excludes import git_paths
from holdgate.policy._files._places import cache_folders, gate_files, hidden_stores
from holdgate.policy._files._secret_values import secret_files
from holdgate.policy._files._secrets import is_secret_name
from holdgate.policy._settings._gather import gather

_MADE_FOR = {".cache": "sh", ".npm": "npm", "go/pkg": "go"}
"""Caches that are made if their program is there, since a sandbox opens only a folder that exists."""
_HOSTS_FOLDERS = (".claude", ".codex", ".gemini", ".cursor")
_USUAL_VARIABLES = """ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN OPENAI_API_KEY GEMINI_API_KEY GITHUB_TOKEN GH_TOKEN
    GITLAB_TOKEN NPM_TOKEN HF_TOKEN AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN"""
"""The agent may be started with more variables than the installation sees."""


class Sandbox:
    """What a sandbox is to confine in some checkouts, or without any for every project, and what a host makes of that.

    Every path is absolute, since a host takes a relative one from wherever it is started.
    """

    def __init__(self, checkouts: Sequence[str]) -> None:
        self.checkouts, self.writable = checkouts, _caches()
        hidden = [*hidden_stores(), *_ledger_files(None)]
        # The hook runs unconfined, and its Python may lie in a cache or in the project.
        own = [os.path.realpath(sys.prefix), os.path.realpath(os.path.dirname(holdgate.__file__))]
        tops = [*map(os.path.realpath, (*self.writable, *checkouts))]
        read_only = [path for path in own if any(within(path, top) for top in tops)]
        for checkout in checkouts:
            config = load_config(checkout)
            hidden += [*_ledger_files(config.ledger), *_private_files(checkout, config)]
            read_only += [f"{checkout}/{name}" for name in (FILE_NAME, *_HOSTS_FOLDERS)]
            named = [f"{checkout}/.github/hooks", *(gate_files(config) if config.path else ())]
            read_only += [path for path in named if os.path.exists(path) and path not in hidden]
        self.hidden, self.read_only = sorted(outermost(hidden)), sorted(outermost(read_only))
        self.hidden_variables = sorted({*_USUAL_VARIABLES.split(), *filter(is_secret_name, os.environ)})

        self.settings: dict[str, dict[tuple[str, ...], Any]] = {}
        """For each of the host's files, the values to set, by their keys."""
        self.placeholders: list[str] = []
        """The paths at which the sandbox puts a file that git would trip over, absolute or from each checkout."""
        self.stand_ins: list[str] = []
        """The names to protect that are not there, where the sandbox cannot be left to put placeholders."""
        self.remarks: list[str] = []
        """What the user must know, such as what this host does not heed."""

    def described(self) -> Iterator[str]:
        for path, settings in self.settings.items():
            yield f"Set in {visible(path)}:"
            lines: dict[str, list[str]] = {}
            for keys, value in settings.items():
                if "/" in keys[-1]:  # A table of paths reads better by what each is set to.
                    keys, value = (*keys[:-1], value), [keys[-1]]
                items = value if isinstance(value, list) else [str(value).lower() if isinstance(value, bool) else value]
                names = [each["name"] if isinstance(each, dict) else each for each in items]
                lines.setdefault(".".join(keys), []).extend(names)
            yield from (visible(f"  {name}: {', '.join(items)}") for name, items in lines.items() if items)
        yield from dict.fromkeys(self.remarks)
        if names := list(dict.fromkeys(map(os.path.basename, self.stand_ins))):
            yield f"The sandbox fails now and then unless these exist, so they stand empty: {' '.join(names)}"
        if FILE_NAME in names:
            yield f"To write a {FILE_NAME} of your own, run `chmod u+w {FILE_NAME}` first."


def is_vacant(path: str) -> bool:
    """Whether nothing is at a path, or only a stand-in: an empty folder, or an empty file that is read-only."""
    try:
        status = os.lstat(path)
        return not os.listdir(path) if stat.S_ISDIR(status.st_mode) else not (status.st_size or status.st_mode & 0o200)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def set_stand_ins(wanted: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """Make the stand-ins that are missing, and remove earlier ones that are not wanted. Returns those that are ours."""
    for path in filter(is_vacant, set(earlier).difference(wanted)):
        with suppress(OSError):
            os.rmdir(path) if os.path.isdir(path) else os.remove(path)
    ours = [path for path in wanted if path in earlier or not os.path.lexists(path)]
    for path in ours:
        with suppress(OSError):  # It is there already, or else the sandbox could not put a placeholder there either.
            os.mkdir(path) if os.path.basename(path) in _HOSTS_FOLDERS else Path(path).touch(0o444, exist_ok=False)
    return ours


def _caches() -> list[str]:
    for name, program in _MADE_FOR.items():
        if shutil.which(program):
            with suppress(OSError):  # Then the program cannot make it outside the sandbox either.
                os.makedirs(os.path.expanduser(f"~/{name}"), exist_ok=True)
    return [path for path in cache_folders() if os.path.isdir(path)]


def why_no_sandbox(programs: Sequence[str], flags: str = "", socket: str = "") -> str:
    """What keeps a sandbox from starting, with the cure. It is found by a trial.

    On Linux it needs `programs`, and gives bubblewrap `flags`. It makes a socket with a name like `socket` in `TMPDIR`.
    """
    # This is where Node looks, and it tries no other folder.
    temporary = next(filter(None, map(os.environ.get, ("TMPDIR", "TMP", "TEMP"))), "/tmp").rstrip("/") or "/"
    room = (104 if sys.platform == "darwin" else 108) - len(f"/{socket}")
    if socket and len(os.fsencode(temporary)) > room:
        return f"TMPDIR is too long for the sockets that it makes there; name a folder of at most {room} characters"
    if socket and not (os.path.isdir(temporary) and os.access(temporary, os.W_OK | os.X_OK)):
        return f"it makes sockets in TMPDIR, and {visible(temporary)} is no folder that can be written; name another"
    if sys.platform == "darwin":
        trial = ["/usr/bin/sandbox-exec", "-p", "(version 1) (allow default)", "/usr/bin/true"]
        cure = "run this outside any other sandbox"
    elif missing := [program for program in programs if not shutil.which(program)]:
        packages = " and ".join("bubblewrap" if program == "bwrap" else program for program in missing)
        return f"it needs {packages}; install {'them' if missing[1:] else 'it'}, and run this again"
    else:
        trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", *flags.split(), "true"]
        if not shutil.which("bwrap"):  # The host brings its own, which needs the same of the system.
            trial = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true"]
        cure = "allow user namespaces, in AppArmor or in the container's settings"
    try:
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{trial[0]} does not run ({error}); {cure}"
    return f"a trial failed ({done.stderr.decode(errors='replace').strip()}); {cure}" if done.returncode else ""


def _ledger_files(given: str | None) -> list[str]:
    path = sqlite_path(ledger_url(given))
    return [path, f"{path}-wal"] if path else []


def _private_files(checkout: str, config: Config) -> Iterator[str]:
    """Secrets, and what a `Read` rule denies. What git tracks is left out, since git could no longer add anything."""
    files = gather(config, checkout).rulebook("default").files(Scope(checkout, (checkout,)))

    def is_denied(path: str) -> bool:
        return files.is_confidential(f"{path}file" if path.endswith("/") else path)

    tracked = set(git_paths(checkout, "ls-files"))
    others = git_paths(checkout, "ls-files", "--others", "--directory") or glob.glob(f"{glob.escape(checkout)}/*")
    for path in (f"{checkout}/.env", *secret_files([checkout]), *filter(is_denied, others)):
        is_environment = os.path.exists(f"{path}/pyvenv.cfg")
        if path not in tracked and not is_environment:
            yield path.rstrip("/")
