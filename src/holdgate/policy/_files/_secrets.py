"""Which files and which variables look as if they hold secrets."""

import os
import re
from contextlib import suppress

_ANYWHERE = """.ssh .gnupg .aws .azure .kube .password-store .config/gcloud .config/gh .docker/config.json .netrc .npmrc
    .pypirc .pgpass .my.cnf .git-credentials .vault-token .htpasswd .envrc .credentials.json credentials.json
    kubeconfig service-account.json serviceAccountKey.json pypoetry/auth.toml
    .cargo/credentials .cargo/credentials.toml secrets.json secrets.yaml secrets.yml secrets.toml id_rsa id_dsa id_ecdsa
    id_ed25519 .bash_history .zsh_history .zsh_sessions .claude/.credentials.json .codex/auth.json
    .gemini/oauth_creds.json .config/git/credentials .config/glab-cli .gem/credentials
    .terraform.d/credentials.tfrc.json .cache/huggingface/token .cache/huggingface/stored_tokens .local/share/keyrings
    .mozilla .config/google-chrome .config/chromium .config/BraveSoftware .config/microsoft-edge Library/Keychains
    Library/Cookies Library/HTTPStorages Library/Safari Library/Containers/com.apple.Safari""".split()
_MAC_BROWSERS = ("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge", "Arc", "Vivaldi")
_OF_THE_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/etc/master.passwd")
_ENDINGS = tuple(".pem .key .p8 .p12 .pfx .jks .keystore .kdbx .tfstate .env .keychain .keychain-db .dev.vars".split())
_BEGINNINGS = (".env.", ".env-", ".env_", ".envrc.", ".dev.vars.")
_BACKUPS = (".bak", ".backup", ".old", ".orig")
_TEMPLATE_ENDINGS = (".example", ".sample", ".template", ".dist", ".defaults", ".pub")

SECRETS_AT_HOME = [*_ANYWHERE, *(f"Library/Application Support/{name}" for name in _MAC_BROWSERS), ".env"]
"""Where secrets are kept, from the home folder. Most of these names are secret in any folder."""

_PLACES = [f"/{name.casefold()}/" for name in SECRETS_AT_HOME[:-1]]
_PLACES += [f"\0{top}{path}/" for path in _OF_THE_SYSTEM for top in ("", "/private")]
_LAST_NAMES = frozenset(place.split("/")[-2] for place in _PLACES)

SHORTEST = 8
URL_PASSWORD = r"(://[^\s/:@]{0,200}:)([^\s/@]{1,500})(?=@)"
GIT_SETTINGS = ("config", ".gitconfig")
GIT_PASSWORD = r"(?i)://[^\s/:@]*:[^\s/@]+@|https?://[\w-]{20,}@|extraheader|(token|password|smtppass) ?= ?[^\s$]"

_SECRET_WORDS = frozenset("key pass pwd auth pat dsn cookie salt jwt bearer authorization webhook".split())
_SECRET_WORD_ENDINGS = tuple(
    "token secret secrets password passwd passphrase credential credentials apikey accesskey secretkey".split()
)
_ABOUT_A_SECRET = frozenset("path file dir sock socket name type host user username helper method mode header".split())
"""A name that ends in one of these says where a secret is, or how it is used."""


def is_secret(path: str) -> bool:
    folded = _original(path.casefold())
    names = folded.split("/")
    name = names[-1]
    if name.endswith(_TEMPLATE_ENDINGS):
        return False
    if name.endswith(_ENDINGS) or name.startswith(_BEGINNINGS):
        return not os.path.isdir(path)
    if name == "environ" and folded.startswith("/proc/"):
        return True
    return not _LAST_NAMES.isdisjoint(names) and any(place in f"\0{folded}/" for place in _PLACES)


def may_be_secret(name: str) -> bool:
    """A quick test of a file's name. Every secret file passes it, unless it is its folder that is secret."""
    name = _original(name.casefold())
    return name in _LAST_NAMES or name.endswith(_ENDINGS) or name.startswith(_BEGINNINGS) or name == "environ"


def _original(path: str) -> str:
    """The file of which a path names a backup, or else that path."""
    return path.rpartition(".")[0] if path.endswith(_BACKUPS) else path.removesuffix("~")


def has_password(path: str) -> bool:
    """Whether a file holds git's settings, and a password or a token among them."""
    if not (path.endswith(("/.git/config", "/git/config", "/.gitconfig")) and os.path.isfile(path)):
        return False
    with suppress(OSError), open(path, errors="replace", encoding="utf-8") as file:
        return re.search(GIT_PASSWORD, file.read(1 << 20)) is not None
    return False


def is_secret_variable(name: str) -> bool:
    """Whether a variable looks secret by its name, or by its value here, as DATABASE_URL does with a password in it."""
    return is_secret_name(name) or is_secret_setting(name, os.environ.get(name, ""))


def is_secret_setting(name: str, value: str) -> bool:
    """Whether a variable holds a secret. One such as GOOGLE_APPLICATION_CREDENTIALS only says where that is."""
    if len(value) >= SHORTEST and is_secret_name(name):
        return not (value.startswith("/") and os.path.exists(value))
    return "://" in value and re.search(URL_PASSWORD, value) is not None


def is_secret_name(name: str) -> bool:
    """Whether a variable or a setting is named like a secret, as `OPENAI_API_KEY` and `dbPassword` are."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or name == "PWD" or name.startswith("GIT_CONFIG_KEY") or words[-1] in _ABOUT_A_SECRET:
        return False
    return "public" not in words and any(word in _SECRET_WORDS or word.endswith(_SECRET_WORD_ENDINGS) for word in words)
