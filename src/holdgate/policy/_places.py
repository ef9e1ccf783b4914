"""Places that an agent may not write unasked, and files that it may not read unasked."""

import os
import site
import sys
from collections.abc import Iterable
from functools import lru_cache

from holdgate.config._load import (
    FILE_NAME,
    LOCK_NAME,
    Config,
    find_config,
    ledger_url,
    load_config,
    sqlite_path,
    state_folder,
)
from holdgate.core._errors import ConfigError
from holdgate.policy._paths import inside, spellings_of

MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")

_GATE = "part of the gate"
_STARTUP = "a shell start-up file"
_PROTECTED = {
    _GATE: f"{FILE_NAME} {LOCK_NAME}",
    "git's own data or settings": ".git .gitconfig .gitmodules .config/git .husky",
    "an agent's or editor's settings": ".claude .claude.json .mcp.json .vscode .idea .codex .gemini .cursor .ripgreprc",
    _STARTUP: """.bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin
        .zlogout .kshrc .cshrc .tcshrc .envrc .config/fish /etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc
        /etc/zshrc /etc/zshenv /etc/zsh /etc/environment""",
    "a way into this account": ".ssh",
    "a way to write any file that is open": "/dev/stdin /dev/fd /proc",
}
"""Names that are protected at any depth, with all that lies under them. A leading slash ties one to the root."""

_HOST_WORK = ("worktrees", "plans", "projects", "todos")
"""Folders of `.claude` in which Claude Code keeps work, not settings."""

_SECRETS = """.ssh .gnupg .aws .azure .kube .password-store .config/gcloud .config/gh .docker/config.json .netrc .npmrc
    .pypirc .pgpass .my.cnf .git-credentials .vault-token .htpasswd .envrc .credentials.json credentials.json
    .cargo/credentials .cargo/credentials.toml secrets.json secrets.yaml secrets.yml secrets.toml id_rsa id_dsa id_ecdsa
    id_ed25519 .bash_history .zsh_history /etc/shadow /etc/gshadow /etc/sudoers"""
_SECRET_ENDINGS = (".pem", ".key", ".p12", ".pfx", ".jks", ".keystore", ".kdbx", ".tfstate", ".env")
_TEMPLATE_ENDINGS = (".example", ".sample", ".template", ".dist", ".defaults", ".pub")

SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr")
STREAMS = (*SINKS, "/dev/stdin", "/dev/zero", "/dev/random", "/dev/urandom")


def _needles(names: str) -> list[str]:
    return [f"\0{name}/" if name.startswith("/") else f"/{name}/" for name in names.split()]


_PROTECTED_NEEDLES = [(needle, what) for what, names in _PROTECTED.items() for needle in _needles(names)]
_SECRET_NEEDLES = _needles(_SECRETS)


def is_secret(path: str) -> bool:
    path = path.casefold()
    name = os.path.basename(path)
    if name.endswith(_TEMPLATE_ENDINGS):
        return False
    if name.endswith(_SECRET_ENDINGS) or name.startswith(".env."):
        return not os.path.isdir(path)
    haystack = f"\0{path}/"
    return any(needle in haystack for needle in _SECRET_NEEDLES) or (inside(path, "/proc") and name == "environ")


def claude_folder() -> str:
    return os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")


def gate_files(config: Config) -> list[str]:
    """What a holdgate.toml names, and the packages that Python runs on its way to a module named there."""
    files = config.named_files()
    for entry in config.values.get("tools", ()):
        module = entry.rpartition(":")[0]
        while not module.endswith(".py") and (module := module.rpartition(".")[0]):
            stem = module.replace(".", os.sep)
            files += [config.resolve(f"{top}{stem}{end}") for top in ("", "src/") for end in (".py", "/__init__.py")]
    return files


def in_own_python(path: str, whole_tree: bool) -> bool:
    """Whether the Python that runs the gate loads code from there. Its environment often lies inside the project."""
    path = path.casefold()
    return any(inside(path, place) or (whole_tree and inside(place, path)) for place in _python_places())


@lru_cache(maxsize=1)
def _python_places() -> list[str]:
    places = [os.path.dirname(os.__file__), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        places.append(site.getusersitepackages())
    if sys.prefix != sys.base_prefix:
        places += [f"{sys.prefix}/bin", f"{sys.prefix}/pyvenv.cfg"]
    return [spelling.casefold() for place in places for spelling in spellings_of(place, "/")]


class Protected:
    """The protected places, as the file system stands now."""

    def __init__(self, files: Iterable[str], folders: Iterable[str]) -> None:
        package = os.path.dirname(os.path.dirname(__file__))
        settings = os.path.join(claude_folder(), "settings.json")
        own = [*files, state_folder(), package, settings, *MANAGED_FOLDERS, sqlite_path(ledger_url())]
        self._places = {spelling: _GATE for file in own if file for spelling in spellings_of(file, "/")}
        self._seen: set[str] = set()
        for folder in folders:
            self._add_projects(folder)
        # Start-up files and settings are often links into a folder of dotfiles.
        for folder in {os.path.expanduser("~"), *folders}:
            for needle, what in _PROTECTED_NEEDLES:
                if needle[0] == "/" and os.path.islink(link := folder + needle[:-1]):
                    self._places[os.path.realpath(link)] = what

    def what(self, path: str, whole_tree: bool = False) -> str | None:
        """What makes `path` protected, if anything. With `whole_tree`, holding such a place counts too."""
        haystack = f"\0{path.casefold()}/"
        for name in _HOST_WORK:
            haystack = haystack.replace(f"/.claude/{name}/", "/")
        if found := next((what for needle, what in _PROTECTED_NEEDLES if needle in haystack), None):
            return found
        self._add_projects(path)
        for place, what in self._places.items():
            if _belongs(path, place):
                return what
            if whole_tree and inside(place, path) and os.path.lexists(place):
                return f"a folder that holds {what}"
        return self._by_other_name(path)

    def _by_other_name(self, path: str) -> str | None:
        """A hard link is the same file, though no path shows it."""
        if os.path.isfile(path) and os.stat(path).st_nlink > 1:
            for place, what in self._places.items():
                if os.path.exists(place) and os.path.samefile(path, place):
                    return what
        return None

    def _add_projects(self, start: str) -> None:
        """Protect what each holdgate.toml in or above `start` names."""
        while start not in self._seen:
            self._seen.add(start)
            if (path := find_config(start)) is None or not os.path.exists(path):
                return
            status = os.stat(path)
            for file in _named_files(path, status.st_mtime_ns, status.st_size):
                self._places.update(dict.fromkeys(spellings_of(file, "/"), _GATE))
            start = os.path.dirname(os.path.dirname(path))


def _belongs(path: str, place: str) -> bool:
    """Whether `path` is the place, lies in it, or is a file that SQLite or Python would load in its stead."""
    path, place = path.casefold(), place.casefold()
    if inside(path, place) or (path.startswith(place) and path[len(place) :] in ("-wal", "-shm", "-journal")):
        return True
    if not place.endswith(".py"):
        return False
    folder, stem = os.path.split(place[:-2])
    return path.startswith(f"{folder}/__pycache__/{stem}") or (path.startswith(place[:-2]) and path.endswith(".so"))


@lru_cache(maxsize=64)
def _named_files(path: str, *_version: int) -> list[str]:
    try:
        return gate_files(load_config(path))
    except ConfigError:
        # No gate starts from a broken file, and mending it is a protected write.
        return [path]
