"""Runs every child process: no shell, no stdin, bounded output, and nothing left running afterwards.

The child leads a session of its own, and its descendants end with it. One that both leaves the session and closes
what it inherited is out of reach, though it cannot keep the caller waiting.
"""

import atexit
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import call
from typing import NamedTuple, Protocol

from holdgate.process._family import Family

DEFAULT_LIMIT = 1024 * 1024
GRACE = 0.5
"""Seconds between SIGTERM and SIGKILL, and for which descendants may still write after the child has gone."""

_CHUNK = 1 << 16
_LONGEST_POLL = 3600.0

Child = subprocess.Popen[bytes]
Spawner = Callable[[Callable[[], Child]], Child]
Echo = Callable[[int, bytes], object]
"""Hears each piece of output as it comes, with the number of its stream: 1 or 2."""


class Rewriter(Protocol):
    """Rewrites one stream before anything hears, stores or cuts it."""

    def feed(self, piece: bytes) -> bytes: ...

    def finish(self) -> bytes:
        """What it still held back when the stream ended."""


class Hearing(NamedTuple):
    """What becomes of a child's output as it comes."""

    echo: Echo | None = None
    rewriter: Callable[[], Rewriter] | None = None


UNHEARD = Hearing()


class Output(NamedTuple):
    """The start of a stream, how many further bytes were thrown away, and the last of those if they were asked for."""

    data: bytes = b""
    cut: int = 0
    tail: bytes = b""

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Finished(NamedTuple):
    """How a child ended. `exit_code` is None after a spawn failure, a signal, a timeout or a stop."""

    exit_code: int | None = None
    stdout: Output = Output()
    stderr: Output = Output()
    signal: int | None = None
    timed_out: bool = False
    stopped: bool = False
    spawn_error: str | None = None


class _Buffer:
    def __init__(self, limit: int, tail: int, number: int, hearing: Hearing) -> None:
        self._limit, self._tail_limit, self._number, self._echo = limit, tail, number, hearing.echo
        self._rewriter = hearing.rewriter and hearing.rewriter()
        self._data, self._cut, self._tail = bytearray(), 0, b""
        self._lock = threading.Lock()

    def add(self, chunk: bytes) -> None:
        self._store(self._rewriter.feed(chunk) if self._rewriter else chunk)

    def finish(self) -> None:
        if self._rewriter:
            self._store(self._rewriter.finish())

    def _store(self, chunk: bytes) -> None:
        if chunk and self._echo is not None:
            self._echo(self._number, chunk)
        with self._lock:
            room = self._limit - len(self._data)
            self._data += chunk[:room]
            self._cut += max(0, len(chunk) - room)
            if self._tail_limit:
                self._tail = (self._tail + chunk[room:])[-self._tail_limit :]

    def get(self, clear: bool = False) -> Output:
        with self._lock:
            output = Output(bytes(self._data), self._cut, self._tail)
            if clear:
                self._data, self._cut, self._tail = bytearray(), 0, b""
        return output


class Process:
    """A child, which starts at once. A thread looks after it, unless the caller does so with `background=False`.

    Args:
        env: Replaces the environment.
        limit: The bytes kept from the start of each stream.
        tail: The bytes kept from its end besides.
        through: Does the spawning, as a sandbox must.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        limit: int = DEFAULT_LIMIT,
        tail: int = 0,
        through: Spawner = call,
        hearing: Hearing = UNHEARD,
        background: bool = True,
    ) -> None:
        self.pid: int | None = None
        """Also the id of the process group. None if the child could not be spawned."""
        self.timeout = timeout
        self._deadline = float("inf") if timeout is None else time.monotonic() + timeout
        self._buffers = (_Buffer(limit, tail, 1, hearing), _Buffer(limit, tail, 2, hearing))
        self._end = Finished()
        self._done = threading.Event()
        self._lock = threading.Lock()
        self._wake: int | None = None

        def spawn() -> Child:
            return subprocess.Popen(
                argv,
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=env,
                start_new_session=True,
                pass_fds=[self._family.token],
            )

        try:
            if not argv:
                raise ValueError("the command is empty")
            self._family = Family()
            try:
                self._child = through(spawn)
            except BaseException:
                self._family.close()
                raise
        except (OSError, ValueError) as error:  # ValueError: a NUL byte, or text that cannot be encoded.
            self._end = Finished(spawn_error=str(error))
            self._done.set()
            return
        self.pid = self._child.pid
        self._family.found(self.pid)
        _RUNNING.add(self)
        if background:
            woken, self._wake = os.pipe()
            threading.Thread(target=self._supervise, args=(woken,), name=f"holdgate-{self.pid}", daemon=True).start()
        else:
            self._supervise()

    def read(self, *, clear: bool = False) -> tuple[Output, Output]:
        """Stdout and stderr so far. `clear` forgets them, which makes room for as much again."""
        return self._buffers[0].get(clear), self._buffers[1].get(clear)

    def wait(self, seconds: float | None = None) -> Finished | None:
        """How the child ended, with the output not yet cleared; None if it is still running after `seconds`."""
        return self._result() if self._done.wait(seconds) else None

    def ask_to_stop(self) -> None:
        """Like `stop`, without waiting."""
        with self._lock:
            if self._wake is not None:
                # Closing it would go unnoticed while a fork of this process holds a copy.
                os.write(self._wake, b".")
                os.close(self._wake)
                self._wake = None

    def stop(self) -> Finished:
        """End the child and its descendants, from any thread. A child that has ended already keeps its result."""
        self.ask_to_stop()
        self._done.wait()
        return self._result()

    def _result(self) -> Finished:
        stdout, stderr = self.read()
        return self._end._replace(stdout=stdout, stderr=stderr)

    def _supervise(self, woken: int | None = None) -> None:
        """Collect output until the child ends, is out of time, or `woken` becomes readable; then clean up."""
        child, family, exited, cause = self._child, self._family, None, None
        assert child.stdout
        assert child.stderr
        streams = {child.stdout.fileno(): self._buffers[0], child.stderr.fileno(): self._buffers[1]}
        try:
            exited = _exit_descriptor(child)
            cause = _pump(streams, [exited] if woken is None else [exited, woken], self._deadline)
            if cause != exited:
                family.signal(signal.SIGTERM, search=True)
                _pump(streams, [exited], time.monotonic() + GRACE)
            _pump(streams, [], time.monotonic() + GRACE)
            if cause == exited and not family.wait(0):
                # SIGTERM comes first, so that the likes of git's maintenance can remove their locks.
                family.signal(signal.SIGTERM, search=True)
                family.wait(GRACE)
            for buffer in self._buffers:
                buffer.finish()
        finally:
            # The group is killed before the child is reaped, while its id cannot belong to anyone else.
            family.signal(signal.SIGKILL, search=exited is None or cause != exited or not family.wait(0))
            _RUNNING.discard(self)
            code = child.wait()
            family.wait(GRACE)
            family.close()
            child.stdout.close()
            child.stderr.close()
            with self._lock:
                for descriptor in (exited, woken, self._wake):
                    if descriptor is not None:
                        os.close(descriptor)
                self._wake = None
            self._end = Finished(
                exit_code=code if code >= 0 and cause == exited else None,
                signal=-code if code < 0 else None,
                timed_out=cause is None,
                stopped=cause is not None and cause == woken,
            )
            self._done.set()


def _pump(streams: dict[int, _Buffer], events: list[int], deadline: float) -> int | None:
    """Read until one of `events` is ready and return it. With no events, read until the streams close."""
    poller = select.poll()
    for descriptor in (*streams, *events):
        poller.register(descriptor, select.POLLIN)
    while streams or events:
        left = deadline - time.monotonic()
        ready = [descriptor for descriptor, _ in poller.poll(max(0.0, min(left, _LONGEST_POLL)) * 1000)]
        for descriptor in streams.keys() & ready:
            if chunk := os.read(descriptor, _CHUNK):
                streams[descriptor].add(chunk)
            else:
                poller.unregister(descriptor)
                del streams[descriptor]
        for event in events:
            if event in ready:
                return event
        if left <= 0:
            break
    return None


def _exit_descriptor(child: Child) -> int:
    """A descriptor that becomes readable when the child exits. Its streams may close sooner, or much later."""
    with suppress(AttributeError, OSError):
        return os.pidfd_open(child.pid)
    readable, writable = os.pipe()

    def watch() -> None:
        with suppress(ChildProcessError):
            if hasattr(os, "waitid"):
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            else:
                child.wait()
        os.close(writable)

    threading.Thread(target=watch, name=f"holdgate-exit-{child.pid}", daemon=True).start()
    return readable


def run(
    argv: Sequence[str],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    limit: int = DEFAULT_LIMIT,
    hearing: Hearing = UNHEARD,
) -> Finished:
    """Run a child to its end, in the calling thread. An interrupt ends the child too."""
    return Process(argv, cwd=cwd, env=env, timeout=timeout, limit=limit, hearing=hearing, background=False)._result()


_RUNNING: set[Process] = set()
os.register_at_fork(after_in_child=_RUNNING.clear)


@atexit.register
def _kill_running() -> None:
    for process in list(_RUNNING):
        process._family.signal(signal.SIGKILL, search=True)
