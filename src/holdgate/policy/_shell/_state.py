"""What is known of a shell at one point of its script: its folder, its variables and its input."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tree_sitter import Node

from holdgate.policy._shell import _zsh
from holdgate.policy._shell._model import Assignments, FolderMove, Invocation, Stdin, UnreadableCommand, Word, unknown
from holdgate.policy._shell._programs._spec import ProgramSpec
from holdgate.policy._shell._tree import ParsedScript
from holdgate.policy._shell._variables import Variables, harmless_in_shell

Mark = tuple[tuple[FolderMove, ...], int]

_MOST_COMMANDS = 10_000
_MOST_MOVES = 12
_MOST_LEVELS = 32
_ELSEWHERE = FolderMove(unknown("another folder"))


class Shell(ABC):
    """What is known of one shell. `commands` gathers what this shell and the shells that it starts would run.

    A word or a program can start more commands, and hands those back to the walk through the abstract methods.
    """

    def __init__(self, programs: Mapping[str, ProgramSpec], length: int, zsh: bool) -> None:
        self.programs = programs
        self.zsh = zsh
        """Whether zsh may be what runs the script."""
        self.commands: list[Invocation] = []
        self.in_background: list[Invocation] = []
        """Those that were started with `&`, and that nothing has waited for."""
        self.variables = Variables()
        self.moves: tuple[FolderMove, ...] = ()
        self.stdin = Stdin()
        self._budget = 20_000 + 8 * length
        self._notes = self._depth = 0

    @abstractmethod
    def script(self, text: str) -> None:
        """Analyse `text` as a shell of its own would run it."""

    @abstractmethod
    def substitute(self, source: ParsedScript, node: Node | None, text: str) -> Word:
        """Analyse the script in `node`, or else all of `source`, and give what is known of its output."""

    @abstractmethod
    def judge(self, words: Sequence[Word], assignments: Assignments, stdin: Stdin, site: object) -> Invocation: ...

    def spend(self, characters: int) -> None:
        """Charge text to the budget for reading.

        Loops, variables and braces multiply the text, and the budget keeps the sum linear.
        """
        self._budget -= characters
        if self._budget < 0:
            raise UnreadableCommand("it is too involved to follow")

    def note(self, text: str) -> Invocation:
        self._notes += 1
        if self._notes > _MOST_COMMANDS:
            raise UnreadableCommand(f"it holds more than {_MOST_COMMANDS:,} commands")
        self.commands.append(command := Invocation(text, self.moves))
        return command

    def assign(self, name: str, value: Word, site: object) -> None:
        if not harmless_in_shell(name, value):
            self.note(f"{name}={value.text}").changes(f"setting {name} can change what later commands do")
        if self.zsh and _zsh.is_special(name, value):
            _zsh.object_to(self.note(f"{name}={value.text}"))
        self.variables.assign(name, value, site)

    def move(self, to: Word) -> None:
        self.moves = (*self.moves, FolderMove(to)) if len(self.moves) < _MOST_MOVES else (_ELSEWHERE,)

    def lose_order(self, since: int) -> None:
        for command in self.commands[since:]:
            command.unordered = True

    def hand_on_names(self, since: int) -> bool:
        """Whether the commands from number `since` on print only names. If so, note that another gets those."""
        only_names = since < len(self.commands) <= since + 20 and all(each.lists for each in self.commands[since:])
        for command in self.commands[since:] if only_names else ():
            command.feeds = True
        return only_names

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _MOST_LEVELS:
            raise UnreadableCommand(f"it nests more than {_MOST_LEVELS} levels deep")
        yield
        self._depth -= 1

    @contextmanager
    def subshell(self) -> Iterator[None]:
        moves, stdin, mark = self.moves, self.stdin, self.variables.mark()
        yield
        self.moves, self.stdin = moves, stdin
        self.variables.forget_since(mark)

    def mark(self) -> Mark:
        return self.moves, self.variables.mark()

    def perhaps_skipped(self, mark: Mark) -> None:
        """Stop relying on what came since `mark`, which may not have run."""
        moves, variables = mark
        if self.moves[: len(moves)] == moves:
            self.moves = (*moves, *(FolderMove(move.to, certain=False) for move in self.moves[len(moves) :]))
        self.variables.forget_since(variables)

    def lose_folder(self, since: int) -> None:
        """Stop knowing the folder, also for the commands noted from number `since` on."""
        self.moves = (_ELSEWHERE,)
        for command in self.commands[since:]:
            command.accesses = [access._replace(moves=self.moves) for access in command.accesses]
            command.moves = self.moves
            command.git_at = None if command.git_at is None else self.moves
