"""What is known of a shell at one point of its script: its folder, its variables and its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from holdgate.policy._shell import _zsh
from holdgate.policy._shell._model import FolderMove, Invocation, Stdin, UnreadableCommand, Word, unknown
from holdgate.policy._shell._variables import Variables, harmless_in_shell

Mark = tuple[tuple[FolderMove, ...], int]
Outer = tuple[tuple[FolderMove, ...], Stdin, int]

_MOST_COMMANDS = 10_000
_MOST_MOVES = 12
_LISTS = attrgetter("lists")
_ELSEWHERE = FolderMove(unknown("another folder"))


class ShellState:
    """What is known of one shell. `commands` gathers what this shell and the shells that it starts would run."""

    def __init__(self, length: int, zsh: bool) -> None:
        self.zsh = zsh
        """Whether zsh may be what runs the script."""
        self.commands: list[Invocation] = []
        self.in_background: list[Invocation] = []
        """Those that were started with `&`, and that nothing has waited for."""
        self.variables = Variables()
        self.moves: tuple[FolderMove, ...] = ()
        self.stdin = Stdin()
        self.depth = 0
        self._budget = 20_000 + 8 * length
        self._notes = 0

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
        only_names = since < len(self.commands) <= since + 20 and all(map(_LISTS, self.commands[since:]))
        for command in self.commands[since:] if only_names else ():
            command.feeds = True
        return only_names

    @contextmanager
    def subshell(self) -> Iterator[None]:
        outer = self.enter_subshell()
        yield
        self.leave_subshell(outer)

    def enter_subshell(self) -> Outer:
        return self.moves, self.stdin, self.variables.mark()

    def leave_subshell(self, outer: Outer) -> None:
        self.moves, self.stdin, mark = outer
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
