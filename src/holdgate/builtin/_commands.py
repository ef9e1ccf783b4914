"""The commands that a gate has running: how they are cancelled, and the tools that read and stop them."""

import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from holdgate.builtin._declaring import filled, flag, tool, whole
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import ToolError
from holdgate.core._ids import new_id
from holdgate.core._result import Report
from holdgate.core._text import listing, quote
from holdgate.core._tiers import Tier
from holdgate.policy._files._secret_values import SecretMask, mask_for
from holdgate.process._bash import Command, Started, add_line
from holdgate.runtime._session import behind_gate, session_of

MOST_RUNNING, MOST_REMEMBERED = 64, 256
_DEFAULT_WAIT = 30_000
_KEY = "commands"

T = TypeVar("T")
C = TypeVar("C", bound=Started)


class Cancellation:
    """Lets the event loop interrupt a handler that blocks in a worker thread."""

    def __init__(self) -> None:
        self.requested = threading.Event()
        self._lock = threading.Lock()
        self._stop: Callable[[], object] = lambda: None

    def launch(self, make: Callable[[], C]) -> C:
        """Start a command that a cancellation ends, however the two are timed."""
        with self._lock:
            if self.requested.is_set():
                raise ToolError("the call was cancelled")
            command = make()
            self._stop = command.close
        return command

    def cancel(self) -> None:
        self.requested.set()
        with self._lock:
            self._stop()


def cancellable(ctx: Context[Any], work: Callable[[Cancellation], T]) -> T | Coroutine[Any, Any, T]:
    """Do blocking work at the caller's pace. The tool must be marked `is_async`."""
    return work(Cancellation()) if behind_gate(ctx).pace.inline else in_thread(work)


async def in_thread(work: Callable[[Cancellation], T]) -> T:
    from anyio import CancelScope, CapacityLimiter, to_thread

    cancellation = Cancellation()
    try:
        # With a limiter of their own, long commands cannot use up the threads that the ledger needs.
        return await to_thread.run_sync(work, cancellation, abandon_on_cancel=True, limiter=CapacityLimiter(1))
    except BaseException:
        with CancelScope(shield=True):
            await to_thread.run_sync(cancellation.cancel, limiter=CapacityLimiter(1))
        raise


class Commands:
    """One gate's commands. They end when it closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._foreground: set[Started] = set()
        self._background: dict[tuple[str | None, str], Command] = {}

    @contextmanager
    def foreground(self, command: Started) -> Iterator[None]:
        try:
            self._foreground.add(command)
            yield
        finally:
            self._foreground.discard(command)
            command.close()

    def start(self, ctx: Context[Any], launch: Callable[[], Command]) -> Report:
        with self._lock:
            ended = [key for key, command in self._background.items() if command.process.wait(0)]
            if len(self._background) - len(ended) >= MOST_RUNNING:
                raise ToolError(f"{MOST_RUNNING} commands are in the background already; end one with TaskStop")
            if len(self._background) >= MOST_REMEMBERED:
                self._background.pop(ended[0]).close()
            command, id = launch(), new_id()
            if (pid := command.process.pid) is None:
                command.close()
                raise ToolError(f"the command {command.ending(command.process.stop())}")
            self._background[ctx.thread, id] = command
        handle = {"task_id": id, "pid": pid}
        ctx.emit({"kind": "background", **handle})
        told = f"Started in the background with task_id {id}. Read it with TaskOutput; end it with TaskStop."
        return Report(told, audit={**handle, "confined": command.confined})

    def find(self, ctx: Context[Any]) -> Command:
        id = ctx.call.arg_str("task_id")
        with self._lock:
            own = {key[1]: command for key, command in self._background.items() if key[0] == ctx.thread}
        if id not in own:
            known = f"this thread has {listing(own)}" if own else "each ends with the gate that started it"
            raise ToolError(f"there is no background command {quote(id)}; {known}")
        return own[id]

    def close(self) -> None:
        with self._lock:
            commands = [*self._foreground, *self._background.values()]
            self._background.clear()
        for command in commands:
            command.process.ask_to_stop()
        for command in commands:
            command.close()


def commands_of(ctx: Context[Any]) -> Commands:
    """A gate's running commands.

    They are processes of this machine, so they stay in the gate's own memory, even for a thread.
    """
    memory = session_of(ctx).setup.memory

    def create(present: Commands | None) -> Commands:
        if present is None:
            present = Commands()
            memory.on_close(partial(memory.update, _KEY, lambda _: None))
            memory.on_close(present.close)
        return present

    commands: Commands = memory.update(_KEY, create)
    return commands


def mask_of(ctx: Context[Any]) -> SecretMask:
    """The secrets that no command's output may show."""
    return mask_for([*session_of(ctx).scope.folders, ctx.cwd])


def _news(ctx: Context[Any], command: Command) -> Report:
    """What the command has printed since it was last read, and how it stands."""
    # Its state is taken first, so that a command reported as ended has no output still to come.
    end = command.process.wait(0)
    report = command.report(*command.process.read(clear=True), end)
    if end is not None:
        command.close()
    state = "[the command is still running]" if end is None else f"[the command {command.ending(end)}]"
    # The stream is masked by the secrets that there were at its start, and there may be more by now.
    output = add_line(mask_of(ctx).text(report.output), state)
    return Report(output, audit={**report.audit, "running": end is None})


def _output(ctx: Context[Any], cancellation: Cancellation) -> Report:
    command, args = commands_of(ctx).find(ctx), ctx.call.args
    if args.get("block", "timeout" in args):
        give_up = time.monotonic() + args.get("timeout", _DEFAULT_WAIT) / 1000
        while (left := give_up - time.monotonic()) > 0 and not command.process.wait(min(left, 0.1)):
            if cancellation.requested.is_set():
                raise ToolError("the call was cancelled")
    return _news(ctx, command)


def _stop(ctx: Context[Any], call: ToolCall) -> Report:
    command = commands_of(ctx).find(ctx)
    command.close()
    return _news(ctx, command)


_TASK_ID = filled("The id that Bash gave for the background command.")

TASK_OUTPUT = tool(
    "TaskOutput",
    "Get what a background Bash command has printed since the last look, and whether it is still running.",
    Tier.READ_ONLY,
    {
        "task_id": _TASK_ID,
        "block?": flag("Wait for it to end. By default only if a timeout is given."),
        "timeout?": whole(f"Milliseconds to wait at most; by default {_DEFAULT_WAIT}.", minimum=0, maximum=600_000),
    },
    lambda ctx, call: cancellable(ctx, partial(_output, ctx)),
    uses_thread=True,
    is_async=True,
)

TASK_STOP = tool(
    "TaskStop",
    "Stop a background Bash command, with all it started.",
    Tier.READ_ONLY,  # It can end only what its own thread was allowed to start, so it needs nobody's leave.
    {"task_id": _TASK_ID},
    _stop,
    uses_thread=True,
)
