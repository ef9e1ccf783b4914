"""One program being judged: applying a row of the table to its arguments, and noting what it starts."""

import re
from collections.abc import Callable, Sequence
from typing import cast

from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._files._judge import WRITES, Use
from holdgate.policy._files._places import SINKS
from holdgate.policy._files._secrets import is_secret_variable
from holdgate.policy._rules._wildcard import fits
from holdgate.policy._shell._model import ENVIRONMENT, UNKNOWN, Assignments, Invocation, Stdin, Word, literal
from holdgate.policy._shell._programs._spec import SERVICE, UNPROVEN, ProgramSpec, SortedArguments
from holdgate.policy._shell._state import Shell

_IN_THIS_SHELL = ("command", "builtin", "time")
_NAMES_ONLY = "-l -L --files --files-with-matches --files-without-match --name-only"


class ProgramCall:
    """`name` is the program with any subcommands read so far, and `words` are the arguments after that."""

    def __init__(self, shell: Shell, command: Invocation, name: str, words: Sequence[Word], site: object) -> None:
        self.shell, self.command, self.name, self.words, self.site = shell, command, name, words, site
        self.stdin = command.stdin

    @property
    def row(self) -> ProgramSpec:
        return self.shell.programs[self.name]

    def with_words(self, words: Sequence[Word], name: str = "") -> "ProgramCall":
        return ProgramCall(self.shell, self.command, name or self.name, words, self.site)

    def start(
        self, words: Sequence[Word], assignments: Assignments = (), *, covered: bool = False, stdin: Stdin | None = None
    ) -> list[Invocation]:
        """Judge a command that this one starts. Gives it, and then all that it starts in turn."""
        count, moves, text = len(self.shell.commands), self.shell.moves, self.command.text
        started = self.shell.judge(words, assignments, stdin or self.stdin, self.site)
        if self.name not in _IN_THIS_SHELL:
            self.shell.moves = moves
        for each in self.shell.commands[count:]:
            each.covered = each.covered or covered
        # A rule may spell out the wrapper too, provided that it goes on to name the program.
        before = len(text) - len(" ".join(word.text for word in words[1:]))
        started.also_allowed_as += ((text, min(before, len(text))),)
        return self.shell.commands[count:]

    def read(self, program: ProgramSpec) -> SortedArguments:
        """Sort the arguments, and judge the flags."""
        command, found = self.command, SortedArguments(program, self.words)
        if program.tier is not Tier.READ_ONLY:
            command.changes(f"{self.name} {program.does or 'can change things'}")
        if found.strict and found.strays:
            command.changes(f"{self.name} is not known to only read with {quote(found.strays[0])}")
        if (found.strict or program.requires) and found.computed:
            word = quote(found.computed[0].text) if found.computed[0].text else "a name from its input"
            command.changes(f"{word} could expand to any flag of {self.name}")
        if program.requires and not found.has(program.requires):
            command.changes(f"{self.name} only reads with {' or '.join(program.requires.split()[:3])}")
        for flag, value, role in found.values:
            if role == UNPROVEN:
                command.changes(f"{self.name} is not known to only read with {quote(flag)}")
            elif role != "other" or command.tier is not Tier.READ_ONLY:
                self.use(value, role, f"{self.name} {flag}")
        command.lists = program.lists
        return found

    def apply(self, program: ProgramSpec | None = None) -> SortedArguments:
        """Judge the whole call by a row, by default its own."""
        program = program or self.row
        found = self.read(program)
        operands = found.with_roles()
        roles = {role for _, role in operands}
        if "file" in roles:
            self.command.lists = program.lists and found.has(_NAMES_ONLY)
        elif program.lists and not self.stdin.piped and "name" not in roles:
            self.use(literal("."), "name")
        for word, role in operands:
            if role is None or (program.refuses and (not word.head or _any_fits(program.refuses, [word.head]))):
                self.command.changes(f"{self.name} is not known to only read with the operand {quote(word.text)}")
            self.use(word, role or "other")
            if found.strict and role in ("file", "name"):
                self.blur(word, found)
        return found

    def blur(self, word: Word, found: SortedArguments) -> None:
        """Note a file as possibly written if a flag is unknown or computed, since that may turn a read into a write."""
        if found.strays or any(each.splits or UNKNOWN in each.shape for each in found.computed):
            self.use(word, "other")
        elif found.computed:
            self.command.uses(word, "other", planted=True)

    def use(self, word: Word, role: str, who: str = "") -> None:
        if role == "text" or word.value == "" or (word.is_process and role != "tree"):
            return
        # A dash is the input to every reader, but as an output many programs take it for a file's name.
        if word.value == "-" and role not in WRITES:
            return
        if role in WRITES and word.value not in SINKS:
            self.command.writes(f"{who or self.name} writes {quote(word.text)}")
        self.command.uses(word, cast("Use", role))

    def note_variables(self, programs: Sequence[Word], pattern: str) -> None:
        """Note the variables that a program in another language prints. The pattern's group is a name, or empty."""
        for name in (name for program in programs for name in re.findall(pattern, program.text)):
            if not name or is_secret_variable(name):
                self.command.reveals = f"${name}" if name else ENVIRONMENT

    def check_needs(self, program: ProgramSpec) -> None:
        words = self.command.text.split(" ")
        if (not program.only_with or _any_fits(program.only_with, words)) and not _any_fits(program.unless, words):
            self.command.needs = program.needs

    def check_destroys(self, program: ProgramSpec) -> None:
        if program.tier is Tier.IRREVERSIBLE:
            self.command.destroys(f"{self.name} {program.does or 'is destructive'}")
        # Read to the end, also where a subcommand or a command comes first.
        found = SortedArguments(program._replace(operands="", ordered=False), self.words)
        patterns = " ".join(token for token in program.destroys.split() if not token.startswith("-"))
        operand = next((word.text for word in found.operands if _any_fits(patterns, [word.text])), None)
        given = (f"{flag}={value.text.lstrip('=').upper()}" for flag, value, _ in found.values)
        valued = next((pair.replace("=", " ") for pair in given if pair in program.destroys.split()), None)
        flags = " ".join(token for token in program.destroys.split() if "=" not in token)
        if sign := found.may_have(flags) or valued or operand:
            self.command.destroys(f"{self.name} with {quote(sign)} is destructive")
        if program.remote and self.command.tier is Tier.IRREVERSIBLE:
            self.command.needs = SERVICE
        # Where a subcommand or a flag's value destroys, a computed word is an everyday address or name.
        for word in found.computed if flags and not program.remote else ():
            if (word.splits or UNKNOWN in word.shape) and not word.revision:
                self.command.doubts(f"{quote(word.text)} could expand to a flag that makes {self.name} destroy")

    def run_script(self, script: Word, *, covered: bool = False) -> None:
        """Judge text that this program hands to a shell."""
        if script.value is None or script.value != script.text:
            self.command.hides(f"{self.name} runs {quote(script.text)}, which is only known when it runs")
            return
        count, stdin = len(self.shell.commands), self.shell.stdin
        self.shell.stdin = self.stdin
        self.shell.script(script.value)
        self.shell.stdin = stdin
        for command in self.shell.commands[count:]:
            command.covered = command.covered or covered


Handler = Callable[[ProgramCall], None]
"""Judges a program that its row cannot describe alone."""


def _any_fits(patterns: str, words: Sequence[str]) -> bool:
    return any(fits(pattern, word) for pattern in patterns.split() for word in words)
