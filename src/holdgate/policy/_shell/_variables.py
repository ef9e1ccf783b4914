"""Shell variables: which values are certain, and which names change what programs do."""

import re
from collections.abc import Iterable

from holdgate.policy._files._secrets import is_secret_variable
from holdgate.policy._shell._model import Invocation, Word, number, number_or_nothing, unknown

_HARMLESS = frozenset(
    """LANG LANGUAGE TZ TERM COLORTERM COLUMNS LINES NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE GREP_COLOR GREP_COLORS
    LS_COLORS LSCOLORS TIME_STYLE BLOCK_SIZE BLOCKSIZE QUOTING_STYLE TIMEFORMAT IFS CI NODE_ENV RUST_LOG RUST_BACKTRACE
    PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE GIT_OPTIONAL_LOCKS GIT_TERMINAL_PROMPT GOOS GOARCH CGO_ENABLED""".split()
)
_PAGERS = ("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "GH_PAGER")

# The shell itself acts on these, or they are often exported already, so that a plain assignment reaches programs.
_POTENT = (
    r"(BASH|LD_|DYLD_|GIT|XDG_|LESS|MAN|PYTHON|NODE|NPM|PIP|PERL|RUBY|JAVA|GO[A-Z]|CARGO|RUST|DOCKER|SSH|SUDO|HIST"
    r"|HOLDGATE|CLAUDE|PROMPT|GCONV|GLIBC|MALLOC|POSIX|TERMINFO|TAR_|GREP_|AWK|BAT_|COMP_|ZDOT|GH_|SYSTEMD).*"
    r"|[A-Z]*PATH|.*(PAGER|EDITOR|HOME|PROXY|proxy)|.+(OPTS?|OPTIONS|CONFIG|CONFIG_PATH|COMMAND|IGNORE|FLAGS)|npm_.*"
    r"|ENV|SHELL|PS\d|PWD|OLDPWD|TMPDIR|TMOUT|VISUAL|BROWSER|TAPE|GZIP|BZIP2?|UNZIP|ZIPINFO|XZ_DEFAULTS|MORE|MAGIC"
    r"|S?RANDOM|SECONDS|OPTIND|LINENO|MAILCHECK|FUNCNEST|_|path|fpath|cdpath|module_path"
    r"|IFS|E?UID|PPID|GROUPS|FUNCNAME|PIPESTATUS|DIRSTACK|EPOCH\w+|OPTARG"
)
_NUMBERS = frozenset({"?", "#", "$", "RANDOM", "SECONDS", "LINENO", "UID", "EUID", "PPID", "EPOCHSECONDS"})

HOME = Word("$HOME", None, "/", "~")
HERE = Word("$PWD", None, "/", ".")


def harmless_in_environment(name: str, value: Word) -> bool:
    """Whether a program may be given this variable and still be the program that the table describes."""
    return name in _HARMLESS or name.startswith("LC_") or (name in _PAGERS and value.value in ("", "cat"))


def harmless_in_shell(name: str, value: Word) -> bool:
    return (name != "IFS" and harmless_in_environment(name, value)) or not re.fullmatch(_POTENT, name)


class Variables:
    """The variables of one shell.

    A value is used only where its assignment surely came first, and only if nothing else assigns that name. The
    second is known at the end, so a script that breaks it is read again, with those names as `unstable`.
    """

    def __init__(self, unstable: dict[str, bool] | None = None) -> None:
        self._unstable = unstable or {}
        """Each name, and whether it only ever holds a number."""
        self._sites: dict[str, dict[object, bool]] = {}
        self._values: dict[str, Word] = {}
        self._relied_on: set[str] = set()
        self._secrets: dict[str, str] = {}
        """The names that were given a secret, each with the variable from which it came."""

    def assign(self, name: str, value: Word, site: object) -> None:
        if secret := self.secret_in(value):
            self._secrets[name] = secret
        sites = self._sites.setdefault(name, {})
        sites[site] = sites.get(site, True) and value.numeric
        self._values[name] = value

    def read(self, name: str, text: str) -> Word:
        if name in self._values and name not in self._unstable and "IFS" not in self._unstable:
            self._relied_on.add(name)
            value = self._values[name]
            text = value.text if value.value == value.text else text
            return value._replace(text=text, splits=False, many=False, expanded=True)
        if name in self._values and self._unstable.get(name):
            return number_or_nothing(text)
        if name in _NUMBERS and name not in self._sites:
            return number(text)
        if name in ("HOME", "PWD") and name not in self._sites:
            return (HOME if name == "HOME" else HERE)._replace(text=text)
        return unknown(text)

    def secret_in(self, word: Word) -> str:
        """The variable from outside the script, as `$NAME`, that looks secret and goes into a word, if there is one."""
        if word.value is None and "$" in word.text:
            for name in re.findall(r"\$(\w+|\{\w+(?!\w|:?\+))", word.text):
                name = name.lstrip("{")
                if name in self._secrets or (name not in self._values and is_secret_variable(name)):
                    return self._secrets.get(name, f"${name}")
        return ""

    def note_given(self, command: Invocation, words: Iterable[Word]) -> None:
        """Note a secret that goes into a command's words. The shell keeps some of those in variables of its own."""
        if secret := next(filter(None, map(self.secret_in, words)), ""):
            command.given = self._secrets["_"] = self._secrets["BASH_REMATCH"] = secret

    def mark(self) -> int:
        return len(self._values)

    def forget_since(self, mark: int) -> None:
        """Leave a part of the script that may not have run, or ran in a shell of its own."""
        while len(self._values) > mark:
            self._values.popitem()

    def misjudged(self) -> dict[str, bool] | None:
        """The names to distrust on another reading, or None if this one holds."""
        unstable = {
            name: all(sites.values()) and self._unstable.get(name, True)
            for name, sites in self._sites.items()
            if len(sites) > 1 or name == "IFS" or name in self._unstable
        }
        relied = not self._relied_on.isdisjoint(unstable) or ("IFS" in unstable and bool(self._relied_on))
        return unstable if relied or any(unstable[name] != was for name, was in self._unstable.items()) else None
