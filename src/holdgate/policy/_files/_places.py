"""Places that an agent may not write unasked, and those outside the working folders that it may use."""

import os
import re
import site
import sys
from collections.abc import Collection, Iterable
from functools import lru_cache

import holdgate
from holdgate.config._load import LOCK_NAME, Config, find_config, load_config
from holdgate.config._locations import ledger_url, mark_folder, sqlite_path, state_folder
from holdgate.config._project import FILE_NAME
from holdgate.core._errors import ConfigError
from holdgate.core._paths import within
from holdgate.policy._files._git import git_folders, repository_root
from holdgate.policy._files._secrets import SECRETS_AT_HOME
from holdgate.policy._rules._paths import spellings_of

MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")

OWN_PYTHON = "part of the Python that runs the gate"
GIT = "git's own data or settings"
_TOOLS = "a setting that makes a build tool or an editor run code"
_GATE = "part of the gate"
_STARTUP = "a shell start-up file"
_PROTECTED = {
    _GATE: f"{FILE_NAME} {LOCK_NAME}",
    GIT: ".git .gitconfig .gitmodules .config/git .husky",
    "an agent's or editor's settings": """.claude .claude.json .mcp.json .vscode .idea .codex .gemini .cursor .ripgreprc
        .agents .github/hooks .copilot .opencode opencode.json opencode.jsonc .config/opencode""",
    _STARTUP: """.bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin
        .zlogout .kshrc .cshrc .tcshrc .envrc .config/fish /etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc
        /etc/zshrc /etc/zshenv /etc/zsh /etc/environment""",
    "a way into this account": ".ssh",
    "a way to write any file that is open": "/dev/stdin /dev/fd /proc",
    _TOOLS: """.cargo .devcontainer .devcontainer.json .yarn .mvn .npmrc .yarnrc .yarnrc.yml .pnp.cjs .pnp.loader.mjs
        .pnpmfile.cjs bunfig.toml .bunfig.toml .bazelrc .bazelversion .bazeliskrc .pre-commit-config.yaml lefthook.yml
        lefthook.yaml .lefthook.yml .lefthook.yaml gradle-wrapper.properties maven-wrapper.properties
        pyrightconfig.json""",
}
"""Names that are protected at any depth, with all that lies under them. A leading slash ties one to the root."""

_HOST_WORK = r"/\.claude/(worktrees|plans|projects|todos|jobs/[^/]+/tmp|agent-memory(-local)?(?=/.*\.md/$))/"
"""Where in `.claude` Claude Code keeps work, not settings."""
_SKILLS = r"/\.(claude|codex|gemini|agents)/(skills|plugins)/"
_HOST_READS = "projects plans todos tasks jobs skills plugins agent-memory commands agents rules CLAUDE.md"

_CACHES = """.cache .ccache .npm .node-gyp .pnpm-store .local/share/pnpm/store .local/state/pnpm .yarn/berry/cache
    .yarn/berry/metadata .yarn/berry/telemetry.json .bun/install/cache .config/configstore .config/nextjs-nodejs
    .cargo/registry .cargo/git .cargo/.package-cache .cargo/.package-cache-mutate .cargo/.global-cache .rustup/tmp
    .m2/repository .ivy2/cache .gradle/caches .gradle/daemon .gradle/native .gradle/notifications .gradle/workers
    .gradle/.tmp go/pkg .config/go/telemetry .nuget/packages .bundle/cache .composer/cache .pub-cache/hosted
    .python_history .node_repl_history .sqlite_history .lesshst .wget-hsts Library/Caches
    Library/pnpm/store Library/Developer/Xcode/DerivedData Library/org.swift.swiftpm"""
"""What tools write at home in passing."""

# What may be read outside the working folders, once the user consents to fewer questions.
_OF_THE_SYSTEM = """/usr /opt /bin /sbin /lib /lib32 /lib64 /nix/store /snap /etc/os-release /etc/lsb-release
    /etc/debian_version /etc/issue /etc/hosts /etc/hostname /etc/timezone /etc/localtime /etc/shells /etc/alternatives
    /etc/ssl/certs /proc/cpuinfo /proc/meminfo /proc/version /proc/loadavg /proc/uptime /sys/devices/system/cpu
    /System/Library /Applications /Library/Developer /Library/Frameworks /Library/Java
    /home/linuxbrew/.linuxbrew""".split()
_SETTINGS_AMONG_THEM = ("/etc/", "/var/")
"""As in /usr/local/etc and /opt/homebrew/var, where services keep their passwords and their data."""
_TOOLCHAINS = """.rustup/toolchains .pyenv/versions .nvm/versions .asdf/installs .local/share/mise/installs
    .local/share/uv/python .sdkman/candidates""".split()
_SHARED_CACHES = (".cache", "Library/Caches")
"""Browsers and mail programs keep their caches here too, so only the folders of package managers count."""
_PACKAGE_MANAGERS = """pip uv pypoetry pdm pipenv pre-commit go-build golangci-lint yarn pnpm node node-gyp deno bazel
    composer coursier ms-playwright homebrew cocoapods typescript ccache sccache zig mise""".split()

SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr")
STREAMS = (*SINKS, "/dev/stdin", "/dev/zero", "/dev/random", "/dev/urandom")
_PROTECTED_NEEDLES = [
    (f"\0{name}/" if name.startswith("/") else f"/{name}/", what)
    for what, names in _PROTECTED.items()
    for name in names.split()
]
_FIRST_NAMES = frozenset(needle.split("/")[1] for needle, _ in _PROTECTED_NEEDLES)


def real_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def hidden_stores() -> list[str]:
    """The gate's state, and where secrets are kept at home. They need not exist."""
    home = os.path.expanduser("~")
    return [state_folder(), f"{claude_folder()}/.credentials.json", *(f"{home}/{name}" for name in SECRETS_AT_HOME)]


def is_hidden_store(path: str) -> bool:
    places = [*hidden_stores(), *filter(None, [sqlite_path(ledger_url())])]
    return any(within(spelling, place) for spelling in spellings_of(path, "/") for place in places)


def cache_folders() -> list[str]:
    """Where tools keep what they can fetch or build again. They need not exist."""
    home, shared = real_home(), os.environ.get("XDG_CACHE_HOME", "")
    folders = [f"{home}/{name}" for name in _CACHES.split()]
    return [*folders, os.path.realpath(shared)] if shared.startswith("/") else folders


def temporary_folders() -> list[str]:
    """The real temporary folders. macOS has them under /private, and keeps a user's caches beside `TMPDIR`."""
    own = os.environ.get("TMPDIR", "").rstrip("/")
    beside = f"{own[:-1]}C" if re.fullmatch(r"(/private)?/var/folders/[^/]+/[^/]+/T", own) else ""
    folders = ("/tmp", "/var/tmp", "/dev/shm", own, beside)
    return list(dict.fromkeys(os.path.realpath(folder) for folder in folders if folder.startswith("/")))


def in_temporary_folder(path: str) -> bool:
    """Whether a path lies in a temporary folder. Home does not count, even where it lies in one."""
    path, home = os.path.realpath(path), real_home()
    holders = [folder for folder in temporary_folders() if within(path, folder)]
    return any(not within(path, home) or within(folder, home) for folder in holders)


def is_common(path: str) -> bool:
    """Whether a real path holds nothing personal: it is temporary, installed, a package or somebody's repository."""
    home = real_home()
    if in_temporary_folder(path) or any(within(path, folder) for folder in _packages(home)):
        return True
    for place in map(os.path.realpath, _OF_THE_SYSTEM):
        if within(path, place) and not within(home, place):
            return not any(name in f"{path[len(place) :]}/" for name in _SETTINGS_AMONG_THEM)
    return any(within(path.casefold(), place) for place in python_places()) or _in_work_tree(path, home)


def _packages(home: str) -> list[str]:
    shared = [f"{home}/{name}" for name in _SHARED_CACHES]
    shared += [os.path.realpath(folder) for folder in [os.environ.get("XDG_CACHE_HOME", "")] if folder.startswith("/")]
    # The rest of what tools write in passing is their histories and settings.
    own = [folder for folder in cache_folders() if folder not in shared and os.path.isdir(folder)]
    own = [folder for folder in own if not within(folder, f"{home}/.config")]
    managers = [f"{top}/{spelled}" for top in shared for name in _PACKAGE_MANAGERS for spelled in (name, name.title())]
    return [*own, *managers, *(f"{home}/{name}" for name in _TOOLCHAINS)]


def _in_work_tree(path: str, home: str) -> bool:
    """Whether a path lies in a work tree that is neither home, nor around it, nor under one of its dot folders."""
    root = repository_root(path)
    if root is None or not git_folders(root):
        return False
    top, home = root.casefold(), home.casefold()
    private = top.startswith((f"{home}/.", f"{home}/library/")) or within(top, os.path.realpath("/etc"))
    return not (private or within(home, top))


def host_work_folders() -> tuple[str, ...]:
    """The folders that any of the coding agents tells its model to read: saved output, tasks, memory and skills."""
    tops = dict.fromkeys([os.environ.get("CLAUDE_CODE_TMPDIR") or "/tmp", os.environ.get("TMPDIR") or "/tmp"])
    scratch = [f"{top}/{name}" for top in tops for name in ("claude", f"claude-{os.getuid()}")]
    codex = os.environ.get("CODEX_HOME") or "~/.codex"
    others = [f"{codex}/skills", f"{codex}/memories", "~/.agents/skills", "~/.gemini/skills", "~/.gemini/tmp"]
    return (*(f"{claude_folder()}/{name}" for name in _HOST_READS.split()), *scratch, *map(os.path.expanduser, others))


def claude_folder() -> str:
    return os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")


def gate_files(config: Config) -> list[str]:
    """What a holdgate.toml names, and the packages that Python runs on its way to a module named there."""
    config = config.as_trusted()
    files = config.named_files()
    for entry in config.code:
        module = entry.rpartition(":")[0]
        while not module.endswith(".py") and (module := module.rpartition(".")[0]):
            stem = module.replace(".", os.sep)
            files += [config.resolve(f"{top}{stem}{end}") for top in ("", "src/") for end in (".py", "/__init__.py")]
    return files


def in_own_python(path: str, whole_tree: bool) -> bool:
    """Whether the Python that runs the gate loads code from there. Its environment often lies inside the project."""
    path = path.casefold()
    return any(within(path, place) or (whole_tree and within(place, path)) for place in python_places())


@lru_cache(maxsize=1)
def python_places() -> list[str]:
    places = [os.path.dirname(os.__file__), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        places.append(site.getusersitepackages())
    if sys.prefix != sys.base_prefix:
        places += [f"{sys.prefix}/bin", f"{sys.prefix}/pyvenv.cfg"]
    return [spelling.casefold() for place in places for spelling in spellings_of(place, "/")]


class Protected:
    """The protected places, as the file system stands now."""

    def __init__(self, files: Iterable[str], folders: Iterable[str]) -> None:
        package = os.path.dirname(holdgate.__file__)
        settings = os.path.join(claude_folder(), "settings.json")
        own = [*files, state_folder(), package, settings, *MANAGED_FOLDERS, sqlite_path(ledger_url())]
        if codex := os.environ.get("CODEX_HOME"):
            own += [f"{codex}/config.toml", f"{codex}/hooks.json", f"{codex}/rules"]
        self._places = {spelling: _GATE for file in own if file for spelling in spellings_of(file, "/")}
        self._seen: set[str] = set()
        for folder in folders:
            self._add_projects(folder)
        # Start-up files and settings are often links into a folder of dotfiles.
        for folder in {os.path.expanduser("~"), *folders}:
            for needle, what in _PROTECTED_NEEDLES:
                if needle[0] == "/" and os.path.islink(link := folder + needle[:-1]):
                    self._places[os.path.realpath(link)] = what
            if os.path.islink(hooks := f"{folder}/.git/hooks"):
                self._places[os.path.realpath(hooks)] = GIT

    def what(self, path: str, whole_tree: bool = False, *, surely: bool = True) -> str | None:
        """What makes `path` protected, if anything. With `whole_tree`, holding such a place counts too.

        Skills and the settings of build tools are handed to programs all day, so they count only if `surely` written.
        """
        found = protected_name(path if surely else re.sub(_SKILLS, "/", path))
        if found and (surely or found != _TOOLS):
            return found
        self._add_projects(path)
        for place, what in self._places.items():
            if _belongs(path, place):
                return what
            if whole_tree and within(place, path) and os.path.lexists(place):
                return f"a folder that holds {what}"
        return self._by_other_name(path)

    def among(self, paths: Collection[str]) -> dict[str, str]:
        """Those of many real paths that are protected for where they are, whatever their names."""
        seen: set[str] = set()
        for folder in {path.rpartition("/")[0] for path in paths}:
            while folder and folder not in seen:
                seen.add(folder)
                if os.access(f"{folder}/{FILE_NAME}", os.F_OK):
                    self._add_projects(folder)
                folder = folder.rpartition("/")[0]
        places = {**self._places, **dict.fromkeys(python_places(), OWN_PYTHON)}
        stems = [place.casefold().removesuffix(".py") for place in places]
        starts = (*stems, *("{}/__pycache__/{}".format(*os.path.split(stem)) for stem in stems))
        found = {}
        for path in paths:
            if (folded := path.casefold()).startswith(starts):
                if in_own_python(folded, whole_tree=False):
                    found[path] = OWN_PYTHON
                elif what := next((what for place, what in places.items() if _belongs(path, place)), None):
                    found[path] = what
        return found

    def lies_under(self, path: str) -> bool:
        """Whether a protected place is reached through `path`, so that a link there would replace it."""
        folded = path.casefold()
        if any(within(place.casefold(), folded) for place in (*self._places, *python_places())):
            return True
        return any(needle.startswith(f"/{os.path.basename(folded)}/") for needle, _ in _PROTECTED_NEEDLES)

    def _by_other_name(self, path: str) -> str | None:
        """Find the protected file of which this one is a hard link."""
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


def may_be_protected(path: str) -> bool:
    """A quick test, which every path with a `protected_name` passes."""
    return not _FIRST_NAMES.isdisjoint(path.casefold().split("/"))


def protected_name(path: str) -> str | None:
    """What makes a path protected by its names alone, if anything."""
    if not may_be_protected(path):
        return None
    haystack = f"\0{path.casefold()}/"
    if "/.claude/" in haystack:
        haystack = re.sub(_HOST_WORK, "/", haystack)
    return next((what for needle, what in _PROTECTED_NEEDLES if needle in haystack), None)


def _belongs(path: str, place: str) -> bool:
    """Whether `path` is the place, lies in it, or is a file that SQLite, a ledger or Python would load with it."""
    path, place = path.casefold(), place.casefold()
    if within(path, place) or (path.startswith(place) and path[len(place) :] in ("-wal", "-shm", "-journal")):
        return True
    if not place.endswith(".py"):
        return "-mark" in path and within(path, mark_folder(place))
    folder, stem = os.path.split(place[:-2])
    return path.startswith(f"{folder}/__pycache__/{stem}") or (path.startswith(place[:-2]) and path.endswith(".so"))


@lru_cache(maxsize=64)
def _named_files(path: str, *_version: int) -> list[str]:
    try:
        return gate_files(load_config(path))
    except ConfigError:
        # No gate starts from a broken file, and mending it is a protected write.
        return [path]
