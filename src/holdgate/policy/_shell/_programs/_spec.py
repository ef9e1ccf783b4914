"""A row of the table of programs, and reading a command's arguments by it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

from holdgate.core._tiers import Tier
from holdgate.policy._shell._model import Word

Row = TypeVar("Row")

ROLES = ("text", "name", "file", "written", "tree", "other")
"""What an operand or a flag's value is: plain text, or a path with one of the uses in `policy/_files/_judge.py`."""

UNPROVEN = "unproven"

HANDOVERS = ("subcommand", "command")
"""Operands after which the arguments are no longer this program's."""

NETWORK, SERVICE, PROCESSES = "the network", "a service", "other processes"
PRIVILEGES, BACKGROUND, PERSON = "privileges", "to run in the background", "a person"


class ProgramSpec(NamedTuple):
    flags: str = ""
    """The flags that it may have and keep its tier. `-abc` is three of them, `-#` a count, `--no-*` a family, and `*`
    admits any. A final `=` takes a value, `==` two, `=?` one that is optional and attached, and `=file` one with
    that role. `=unproven` takes a value, and the call is then no proven read."""
    operands: str = "file..."
    """The role of each in turn. One role may end in `...` and repeat."""
    tier: Tier = Tier.READ_ONLY
    requires: str = ""
    """It has its tier only with one of these flags."""
    destroys: str = ""
    """Flags, flags with a value (`-X=DELETE`), and patterns for operands, that make it irreversible."""
    when: Mapping[str, str] = {}
    """Other operands that it takes if one of some flags is given."""
    does: str = ""
    """For the reason that a person reads."""
    lists: bool = False
    """It prints file names, or passes its input on."""
    ordered: bool = False
    """Flags end at the first operand."""
    irregular: bool = False
    """It does not read a cluster as getopt does, so a flag that takes a value must stand alone or before digits."""
    refuses: str = ""
    """Patterns for operands that it would take for something else than a file."""
    needs: str = ""
    """What it needs that a rehearsal lacks: one of the constants above. Its subcommands need the same."""
    only_with: str = ""
    """Patterns for words. If there are any, it has that need only with such a word."""
    unless: str = ""
    """Patterns for words with which it does without."""
    elsewhere: bool = False
    """The command that it starts runs in a container, so the files which that names are not this machine's."""
    installs: bool = False
    """It installs or removes packages, so its checkpoint looks into the folders that hold them."""
    remote: bool = False
    """What it destroys lies beyond files, so a call that destroys is not rehearsed."""


class Flag(NamedTuple):
    values: int = 0
    role: str = "text"
    optional: bool = False


@lru_cache(maxsize=512)
def flag_table(spec: str) -> dict[str, Flag]:
    """Parse a row's flags into a table. Raises ValueError if `spec` is malformed."""
    table = {}
    for token in spec.split():
        name, equals, role = token.partition("=")
        if (name != "*" and (name[:1] != "-" or not name.strip("-"))) or role not in ("", "?", "=", UNPROVEN, *ROLES):
            raise ValueError(f"{token!r} is not a flag; write -a, -abc, --long, --long= or --long=file")
        values = 2 if role == "=" else len(equals)
        flag = Flag(values, role if role in (UNPROVEN, *ROLES) else "text", role == "?")
        names = [name] if name.startswith("--") or name == "*" else [f"-{letter}" for letter in name[1:]]
        table.update(dict.fromkeys(names, flag))
    return table


class SortedArguments:
    """A command's words, sorted into flags and operands as getopt would. Only a flag spelled in full is permitted."""

    def __init__(self, program: ProgramSpec, words: Sequence[Word]) -> None:
        self._program, self._table, self._rest = program, flag_table(program.flags), list(reversed(words))
        self.strict = "*" not in self._table
        """Whether the table lists every flag that it permits."""
        self.flags: list[str] = []
        self.values: list[tuple[str, Word, str]] = []
        """Each flag's value, with its role."""
        self.operands: list[Word] = []
        self.strays: list[str] = []
        """Flags that the table does not permit."""
        self.computed: list[Word] = []
        """Words that the shell could turn into any flag."""
        while self._rest and (word := self._rest.pop()).value != "--":
            if not word.head.startswith("-") or word.value == "-" or word.splits:
                if word.splits or word.may_be_option:
                    self.computed.append(word)
                self.operands.append(word)
                if program.ordered or program.operands.endswith(HANDOVERS):
                    break
            elif word.head.startswith("--"):
                self._read_long(word)
            else:
                self._read_cluster(word)
        self.operands += reversed(self._rest)

    def has(self, flags: str) -> bool:
        return any(flag in self.flags for flag in flags.split())

    def may_have(self, flags: str) -> str | None:
        """The first of these flags that is given, also in a shortened form."""
        wanted = flags.split()
        for flag in self.flags:
            if flag in wanted or (flag in self.strays and len(flag) > 2 and any(w.startswith(flag) for w in wanted)):
                return flag
        return None

    def values_of(self, flags: str) -> list[Word]:
        return [value for flag, value, _ in self.values if flag in flags.split()]

    def with_roles(self) -> list[tuple[Word, str | None]]:
        """Each operand with its role. None is for one too many."""
        others = (operands for flags, operands in self._program.when.items() if self.may_have(flags))
        roles, operands = next(others, self._program.operands).split(), self.operands
        at = next((at for at, role in enumerate(roles) if role.endswith("...")), None)
        if at is None:
            known = roles[: len(operands)] if all(word.single for word in operands) else []
            return list(zip_longest(operands, known))
        repeated = roles.pop(at).removesuffix("...")
        # A word that splits spills over into the later roles.
        before = [repeated if word.splits else role for word, role in zip(operands, roles[:at], strict=False)]
        return list(zip(operands, [*before, *[repeated] * (len(operands) - len(roles)), *roles[at:]], strict=False))

    def _read_long(self, word: Word) -> None:
        name, equals, _ = word.head.partition("=")
        if word.value is None and not equals:
            self.computed.append(word)
            return
        self.flags.append(name)
        flag = self._table.get(name) or self._table.get(f"--{name[2:].partition('-')[0]}-*")
        if flag is None:
            self.strays.append(name)
            # Where any flag is harmless, a shortened one must still give its value the right role.
            flag = next((flag for full, flag in self._table.items() if full.startswith(name)), Flag(role="other"))
        if equals:
            self.values.append((name, word.after(len(name) + 1), flag.role))
        elif not flag.optional:
            self._take_values(name, flag)

    def _read_cluster(self, word: Word) -> None:
        for index, letter in enumerate(word.head[1:], 2):
            name = f"-{letter}"
            flag = self._table.get(name) or (self._table.get("-#") if letter.isdigit() else None)
            self.flags.append(name)
            if flag is None:
                self.strays.append(name)
            elif flag.values:
                if index < len(word.head) or word.value is None:
                    self.values.append((name, word.after(index), flag.role))
                    # If the rest turns out empty, the next word is the value instead.
                    if index == len(word.head) and not flag.optional:
                        self.computed.append(word)
                elif not flag.optional:
                    self._take_values(name, flag)
                if self._program.irregular and word.text[2:].strip("0123456789"):
                    self.strays.append(word.text)
                return
        if word.value is None:
            self.computed.append(word)

    def _take_values(self, name: str, flag: Flag) -> None:
        for _ in range(min(flag.values, len(self._rest))):
            value = self._rest.pop()
            self.values.append((name, value, flag.role))
            # A glob gives more words than the flag takes.
            if value.splits or (value.many and value.may_be_option):
                self.computed.append(value)
            elif value.many:
                self.operands.append(value)


def by_name(rows: Mapping[str, Row]) -> dict[str, Row]:
    """A table with one program in each key, from one that may list several, as in `"cat, tac"`."""
    return {name.strip(): row for names, row in rows.items() for name in names.split(",")}


def changer(
    does: str, operands: str = "other...", flags: str = "", destroys: str = "", *, into: str = "", **more: Any
) -> ProgramSpec:
    """A program that can change things, with any flag. `into` are its operands once `-t` has named a folder."""
    when = {"-t --target-directory": into} if into else {}
    tier = Tier.EXTERNAL_REVERSIBLE
    return ProgramSpec(f"* {flags}", operands, tier, destroys=destroys, when=when, does=does, **more)


def destroyer(does: str, operands: str = "other...", flags: str = "", **more: Any) -> ProgramSpec:
    return ProgramSpec(f"* {flags}", operands, Tier.IRREVERSIBLE, does=does, **more)


def parent(flags: str = "", **more: Any) -> ProgramSpec:
    """A program with subcommands. `flags` are those that may come before one without changing what it does."""
    return ProgramSpec(flags, "subcommand", Tier.EXTERNAL_REVERSIBLE, **more)
