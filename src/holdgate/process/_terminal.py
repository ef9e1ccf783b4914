"""Passes a command's output on as it comes, and stops the command when this process is told to stop."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from holdgate.process._bash import Started


class Terminal:
    def __init__(self, signals: Sequence[int]) -> None:
        self._signals = signals
        self._command: Started | None = None
        self.last = b""
        """The last byte that was written."""

    @contextmanager
    def watch(self, command: Started) -> Iterator[None]:
        self._command = command
        before = {number: signal.signal(number, lambda *_: command.process.ask_to_stop()) for number in self._signals}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def write(self, number: int, data: bytes) -> None:
        stream = sys.stdout if number == 1 else sys.stderr
        try:
            stream.buffer.write(data)
            stream.buffer.flush()
        except OSError:  # Nobody reads on, as after `| head`.
            if self._command is not None:
                self._command.process.ask_to_stop()
        self.last = data[-1:] or self.last

    def write_line(self, text: str) -> None:
        """Say something on a line of its own, on stderr."""
        start = "" if self.last in (b"", b"\n") else "\n"
        self.write(2, f"{start}{text}\n".encode(errors="replace"))
