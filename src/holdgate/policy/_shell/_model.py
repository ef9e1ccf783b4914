"""What the analysis makes of a command line: words, commands and the files that they use."""

from collections.abc import Sequence
from typing import NamedTuple

from holdgate.core._tiers import Tier
from holdgate.policy._files._judge import WRITES, Use
from holdgate.policy._files._places import SINKS
from holdgate.policy._rules._paths import escape

UNKNOWN = "\ufffd"
"""In a shape, text that only the running shell will know."""

FRESH = "/tmp/tmp.XXXXXXXXXX"
"""The shape of the new file or folder that `mktemp` makes."""

ENVIRONMENT = "the environment"


class UnreadableCommand(Exception):
    """The command cannot be read the way that bash would read it."""


class Word(NamedTuple):
    """One shell word, with as much of its value as can be known beforehand."""

    text: str
    """Without quotes, and with expansions as they were written."""
    value: str | None
    """None unless it is certain. A computed number stands in as `1`."""
    head: str
    """What every value starts with."""
    shape: str
    """A glob for the paths that it may name. A leading `~` is the home folder."""
    splits: bool = False
    """It may become any number of words, with any text."""
    many: bool = False
    """It may become several words, each with this head and shape."""
    numeric: bool = False
    listed: bool = False
    """Its unknown part is a file name that a search has found."""
    expanded: bool = False
    """A variable went into it, even if one whose value is known."""
    revision: bool = False
    """It is git's name for a branch, a tag or a commit."""
    counted: bool = False
    """Each of its unknown parts is a number, or nothing."""

    @property
    def may_be_option(self) -> bool:
        """Whether it is computed, and could turn out to be a flag."""
        return self.value is None and not self.numeric and (self.splits or self.head[:1] in ("", "-"))

    @property
    def single(self) -> bool:
        return not (self.splits or self.many)

    @property
    def is_glob(self) -> bool:
        """Whether nothing but the file system decides what it becomes."""
        return self.many and not self.splits and not self.expanded and not any(sign in self.text for sign in "$`{")

    @property
    def is_process(self) -> bool:
        """Whether it is `<(command)` or `>(command)`, and nothing more."""
        return self.value is None and self.head == "/dev/fd/" and self.shape == "/dev/fd/63"

    def after(self, count: int) -> "Word":
        """The word without the first `count` characters of its head."""
        value = None if self.value is None else self.value[count:]
        shape = self.shape[len(escape(self.head[:count])) :]
        return self._replace(text=self.text[count:], value=value, head=self.head[count:], shape=shape)


Assignments = Sequence[tuple[str, Word]]


def literal(text: str) -> Word:
    shape = "[~]" + escape(text[1:]) if text.startswith("~") else escape(text)
    return Word(text, text, text, shape, numeric=text.isascii() and text.isdigit())


def unknown(text: str, *, listed: bool = False) -> Word:
    return Word(text, None, "", UNKNOWN, listed=listed)


TOP = unknown("$(git rev-parse --show-toplevel)")
"""Where a `cd` goes to the top of its repository."""


def number(text: str) -> Word:
    return Word(text, "1", "1", "1", numeric=True)


def number_or_nothing(text: str) -> Word:
    """What a counting program prints. If it fails, that is nothing at all."""
    return unknown(text)._replace(numeric=True, counted=True)


class FolderMove(NamedTuple):
    """A change of folder. It is `certain` if it surely came before the command that carries it."""

    to: Word
    certain: bool = True
    made: bool = False
    """The command before has made the folder, and what follows runs only if both succeed."""


class FileAccess(NamedTuple):
    word: Word
    use: Use
    moves: tuple[FolderMove, ...]
    redirect: bool = False
    """It is the shell that opens the file, so a rule for the program does not cover it."""
    within: Word | None = None
    """It happens only if this names a folder."""
    planted: bool = False
    """It happens only if a glob matches a file that is named like a flag."""
    linked: bool = False
    """The file is not changed, but gets a second name under which it could be."""


class Search(NamedTuple):
    """The files that a program goes through by itself, below those that it names."""

    roots: Sequence[Word]
    prints: bool = True
    """It prints their text, and not only their names."""
    patterns: Sequence[str] | None = None
    """It passes over a file in which none of these regular expressions matches."""
    fixed: bool = False
    """The patterns are plain text."""
    context: bool = False
    """It also prints the lines around a match."""
    only: Sequence[str] = ()
    """Globs of which a file's name must match one, if there are any."""
    but: Sequence[str] = ()
    but_folders: Sequence[str] = ()
    but_paths: Sequence[str] = ()
    """Folders that it passes over, by their path from the root."""
    hidden: bool = True
    """It looks at names that start with a dot."""
    ignored: bool = True
    """It looks at what git ignores."""
    untracked: bool = True
    overrides: bool = False
    """A file that `only` picks is looked at although git ignores it."""
    follows: bool = False
    """It follows the links that it finds."""
    deep: bool = True
    """It goes through a folder that it is handed."""


class Stdin(NamedTuple):
    piped: bool = False
    listed: bool = False
    """It carries only names that a search has found."""
    text: Word | None = None
    """A here-document or a here-string."""
    sources: Sequence["Invocation"] = ()
    """The commands of the pipeline before it."""


class Invocation:
    """One program that would run, or a construct that acts like one. It is read-only until something is found."""

    tier = Tier.READ_ONLY
    reason = ""
    doubt = ""
    """Why only a rule that spells out this very command may allow it."""
    needs = ""
    """What it is known to need that a rehearsal lacks, such as the network."""
    opaque = False
    """What it would run cannot be seen, so rules cannot be matched against it."""
    discards: tuple[FileAccess, ...] = ()
    """Operands of `git checkout` that lose their edits if they name a path, and not a branch."""
    deletes = False
    """It removes what its own search finds."""
    covered = False
    """Whatever allows the program that starts it allows it too."""
    installs = False
    """It is known to install or remove packages."""
    words: Sequence[Word] | None = None
    """The program and its arguments, unless something else also decides what it does, such as a variable."""
    only_writes = True
    """If it is no read, that is only for the files that it is seen to write."""
    unordered = False
    """It may run more than once, or at the same time as a command that stands before it."""
    search: Search | None = None
    stdin = Stdin()
    reveals = ""
    """The secret that it prints, in words, or `ENVIRONMENT`."""
    given = ""
    """A secret variable that goes into its words, as `$NAME`."""
    feeds = False
    """The names that it finds may be handed to another command."""
    lists = False
    """It prints names of files, or passes on what it is given."""
    git_at: tuple[FolderMove, ...] | None = None
    """Where git would look for its repository."""
    prefix = ""
    """The program and its subcommand, if a rule for all of their uses would be a narrow one."""
    written_as: tuple[str, ...] = ()
    """Its text as it stands in the script."""
    read_as: tuple[tuple[str, Sequence[str]], ...] = ()
    """The program with its arguments, and then each subcommand with those that follow it."""
    also_allowed_as: tuple[tuple[str, int], ...] = ()

    def __init__(self, text: str, moves: tuple[FolderMove, ...] = ()) -> None:
        self.text = text
        self.moves = moves
        self.accesses: list[FileAccess] = []

    @property
    def program(self) -> str:
        """The program's name, without its folder. It is empty for a construct of the shell."""
        return self.read_as[0][0] if self.read_as else ""

    @property
    def changed_files(self) -> list[FileAccess]:
        return [access for access in self.accesses if access.use in WRITES and access.word.value not in SINKS]

    def allowed_as(self) -> list[tuple[str, int]]:
        """Spellings for allow rules, each with how much of it a rule must give before its first star."""
        return [(self.text, 0), *self.also_allowed_as]

    def denied_as(self) -> list[str]:
        """Spellings for deny and ask rules."""
        return [self.text, *(text for each in self.read_as for text in _plain_spellings(*each)), *self.written_as]

    def changes(self, reason: str) -> None:
        """Note that the command is not proven to only read."""
        self.only_writes = False
        self.writes(reason)

    def writes(self, reason: str) -> None:
        """Note that the command writes a file which is among its accesses."""
        if self.tier is Tier.READ_ONLY:
            self.tier, self.reason = Tier.EXTERNAL_REVERSIBLE, reason

    def destroys(self, reason: str, needs: str = "") -> None:
        self.only_writes, self.needs = False, needs or self.needs
        if self.tier is not Tier.IRREVERSIBLE:
            self.tier, self.reason = Tier.IRREVERSIBLE, reason

    def hides(self, reason: str) -> None:
        """Note that the command could run anything."""
        self.destroys(reason)
        self.opaque = True

    def doubts(self, reason: str) -> None:
        self.changes(reason)
        self.doubt = self.doubt or reason

    def uses(self, word: Word, use: Use, *, within: Word | None = None, **how: bool) -> None:
        """Note a file. `how` are the switches of `FileAccess`."""
        self.accesses.append(FileAccess(word, use, self.moves, within=within, **how))


def _plain_spellings(program: str, arguments: Sequence[str]) -> list[str]:
    """A command's other spellings: without the program's folder, without leading flags, and with the flags moved up."""
    program = f"git {program[4:]}" if program.startswith("git-") else program
    first = next((index for index, text in enumerate(arguments) if not text.startswith("-")), len(arguments))
    flags = [text for text in arguments[first:] if text.startswith("-")]
    operands = [text for text in arguments[first:] if not text.startswith("-")]
    variants = [arguments, arguments[first:]]
    if first:
        variants.append(arguments[first + 1 :])
    if flags:
        variants += [[*flags, *operands], [*operands[:1], *flags, *operands[1:]]]
    return [" ".join([program, *variant]) for variant in variants if variant or not arguments]
