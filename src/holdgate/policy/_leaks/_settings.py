"""Whether a program would print a token, or one of its own settings that holds a password."""

import os
import re
from collections.abc import Iterator, Sequence

from holdgate.policy._files._repository import NoAnswer, Repository
from holdgate.policy._files._secrets import PASSWORD
from holdgate.policy._leaks._patterns import may_match
from holdgate.policy._rules._paths import start_of, upwards
from holdgate.policy._shell._model import Invocation

_PRINT_TOKENS = {
    "gh glab": r"auth token|config get .*token|auth status .*(-t|--show-token)",
    "git": r"credential\S* (fill|get)",
    "security secret-tool op": r"find-\w+-password|dump-keychain|lookup|search|read|item get",
    "vault sops direnv tmux": r"read|kv get|print token|-d|(--)?decrypt|export|dump|show-?env",
    "aws": r"configure (export-credentials|get .*(secret|token))|ecr get-login|sts (get-session-token|assume-role)"
    r"|secretsmanager get-secret-value|ssm .*--with-decryption",
    "gcloud az": r".*(print-\w+-token|get-access-token|secrets versions access|secret show)",
    "heroku fly flyctl": r"auth[: ]token|config($|:get| -)",
    "kubectl oc": r"config view .*--(raw|flatten)|create token|whoami -t|get (?=.*secret).*(-o|--output|--template)",
    "terraform tofu pulumi": r"state pull|(show|output) .*-(json|raw)|.*--show-secrets",
    "docker podman docker-compose": r"(compose )?config(?!.* (ls|-q|--(quiet|services|volumes|images|no-interpolate)))",
    "systemctl": r"show(?!.* (-p|--property)(?!.*Environment))",
}
"""Programs, and a pattern for the start of the arguments with which they print a secret."""

_PRINT_SETTINGS = {
    "go": ("env", "GO[A-Z]+", ".config/go/env"),
    "npm pnpm yarn": ("config|c|get", r"(npm_config|yarn)_\w+", ".npmrc .yarnrc .yarnrc.yml .config/pnpm/rc"),
    "pip pip3": ("config", r"PIP_\w+", ".config/pip/pip.conf .pip/pip.conf .venv/pip.conf /etc/pip.conf"),
    "poetry": ("config", r"POETRY_\w+", ".config/pypoetry/auth.toml .config/pypoetry/config.toml poetry.toml"),
    "conda mamba micromamba": ("config|info", r"CONDA_\w+", ".condarc"),
    "composer": ("config", r"COMPOSER_\w+", "auth.json .composer/auth.json .config/composer/auth.json"),
    "bundle gem": ("config|env|environment|sources", r"BUNDLE_\w+", ".bundle/config .gemrc"),
    "cargo": ("config", r"CARGO_\w+", ".cargo/config.toml"),
    "gradle gradlew": ("properties", r"ORG_GRADLE_\w+", "gradle.properties .gradle/gradle.properties"),
    "mvn mvnw": ("help:effective-settings", r"MAVEN_\w+", ".m2/settings.xml"),
}
"""Programs, the subcommands that print their settings, and the variables and files that hold those."""
_CHANGES = frozenset("set unset delete rm edit fix -w -u --add --set --remove --unset".split())
_SHOWS = frozenset("get list ls debug".split())
_GIT_ADDRESSES = ["remote.*url", "insteadof"]


def printed_secret(command: Invocation, folder: str) -> str:
    """What a command that runs in `folder` would print, in words."""
    name, arguments = command.read_as[-1]
    if re.fullmatch(r"git (remote( get-url| show)?|ls-remote|config( get| list)?|var)", name):
        return "git's settings, which hold a password" if shows_gits_password(folder, name, arguments) else ""
    tokens = next((row for programs, row in _PRINT_TOKENS.items() if command.program in programs.split()), None)
    settings = next((row for programs, row in _PRINT_SETTINGS.items() if command.program in programs.split()), None)
    for rest in (spelling.partition(" ")[2] for spelling in command.denied_as()) if tokens or settings else ():
        if tokens and re.match(tokens, rest):
            return "a token or a password"
        if settings and (words := rest.split()) and re.fullmatch(settings[0], words[0]) and _CHANGES.isdisjoint(words):
            keys = [word.rpartition(".")[2] for word in words[1:] if word[0] != "-" and word not in _SHOWS]
            wanted = keys if keys and "$" not in rest else None
            lines = _settings(settings[1], settings[2].split(), folder)
            if any(re.search(PASSWORD, line) and may_match(wanted, line, fixed=True) for line in lines):
                return f"the settings of {command.program}, which hold a password"
    return ""


def _settings(variables: str, files: Sequence[str], folder: str) -> Iterator[str]:
    for name, value in os.environ.items():
        if re.fullmatch(variables, name, re.IGNORECASE):
            yield f"{name}={value} {name.replace('_', '-')}"
    paths = {os.path.join(top, file) for top in (*upwards(folder), os.path.expanduser("~")) for file in files}
    for top in filter(None, [os.environ.get("XDG_CONFIG_HOME"), os.path.expanduser("~/Library/Application Support")]):
        paths.update(top + file.removeprefix(".config") for file in files if file.startswith(".config/"))
    paths.update(os.environ.get(name, "") for name in ("GOENV", "PIP_CONFIG_FILE") if re.fullmatch(variables, name))
    for path in paths:  # A value may go on in indented lines.
        yield from re.split(r"\n(?=\S)", start_of(path))


def shows_gits_password(folder: str, name: str, arguments: Sequence[str]) -> bool:
    operands = [word for word in arguments if not word.startswith("-")]
    keys: list[str] | None
    if name == "git remote":
        keys = _GIT_ADDRESSES if arguments else []
    elif name.startswith("git remote ") or (name == "git ls-remote" and (not operands or "--get-url" in arguments)):
        keys = _GIT_ADDRESSES
    elif name == "git config list" or {"-l", "--list"} & {*arguments}:
        keys = None
    else:
        keys = operands if name in ("git config", "git config get") else []
    try:
        settings = Repository(folder).settings if keys != [] else []
    except NoAnswer:
        return False
    return any(re.search(PASSWORD, f"{key}={value}") and may_match(keys, key) for key, value in settings)
