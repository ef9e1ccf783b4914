"""The places outside the working folders that may be read unasked, once the user consents to fewer questions."""

import os

from holdgate.policy._files._git import git_folders, repository_root
from holdgate.policy._files._places import cache_folders, in_temporary_folder, python_places
from holdgate.policy._rules._paths import inside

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


def is_common(path: str) -> bool:
    """Whether a real path holds nothing personal: it is temporary, installed, a package or somebody's repository."""
    home = os.path.realpath(os.path.expanduser("~"))
    if in_temporary_folder(path) or any(inside(path, folder) for folder in _packages(home)):
        return True
    for place in map(os.path.realpath, _OF_THE_SYSTEM):
        if inside(path, place) and not inside(home, place):
            return not any(name in f"{path[len(place) :]}/" for name in _SETTINGS_AMONG_THEM)
    return any(inside(path.casefold(), place) for place in python_places()) or _in_work_tree(path, home)


def _packages(home: str) -> list[str]:
    shared = [f"{home}/{name}" for name in _SHARED_CACHES]
    shared += [os.path.realpath(folder) for folder in [os.environ.get("XDG_CACHE_HOME", "")] if folder.startswith("/")]
    # The rest of what tools write in passing is their histories and settings.
    own = [folder for folder in cache_folders() if folder not in shared and os.path.isdir(folder)]
    own = [folder for folder in own if not inside(folder, f"{home}/.config")]
    managers = [f"{top}/{spelled}" for top in shared for name in _PACKAGE_MANAGERS for spelled in (name, name.title())]
    return [*own, *managers, *(f"{home}/{name}" for name in _TOOLCHAINS)]


def _in_work_tree(path: str, home: str) -> bool:
    """Whether a path lies in a work tree that is neither home, nor around it, nor under one of its dot folders."""
    root = repository_root(path)
    if root is None or not git_folders(root):
        return False
    top, home = root.casefold(), home.casefold()
    private = top.startswith((f"{home}/.", f"{home}/library/")) or inside(top, os.path.realpath("/etc"))
    return not (private or inside(home, top))
