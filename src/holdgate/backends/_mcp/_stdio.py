"""An MCP server as a child process. The SDK's own transport for one would buffer a line of any length."""

import logging
import os
import re
import shlex
import signal
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import IO, Any, cast

import anyio
from anyio.abc import ObjectReceiveStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from holdgate.backends._half_characters import without_halves
from holdgate.backends._mcp._line_pipe import Envelope, LinePipe, envelope_of
from holdgate.backends._urls_and_secrets import LARGEST_MESSAGE, spellings
from holdgate.core._errors import WiringError
from holdgate.core._text import quote
from holdgate.policy._files._secret_values import mask_for

_FLUSH_SECONDS = 0.5
_EXIT_SECONDS = 2.0
_MESSAGE_START = re.compile(r'\{\s*"(jsonrpc|id|result|error|method|params)"\s*:')
_MOST_TRIES, _REMEMBERED_LINES = 32, 32
_log = logging.getLogger("holdgate.backends")


class Stdio:
    """A server that runs as a child process. Its stderr is ours."""

    cure = "its own messages are on stderr"
    sign_in = None
    secrets: Sequence[str] = ()
    """The secret values that it was started with, which an answer must not repeat."""

    def __init__(self, command: Any, cwd: str, env: Mapping[str, str], pass_env: Sequence[str]) -> None:
        self._argv = _words_of(command)
        self.place = os.path.basename(self._argv[0])  # Its arguments may hold a secret.
        self._cwd = os.path.abspath(cwd)
        self._env = dict(env)
        self._pass_env = [pass_env] if isinstance(pass_env, str) else list(pass_env)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Start the server, and give the two streams that the SDK's client takes."""
        given = {name: value for name, value in os.environ.items() if self._passes(name)} | self._env
        self.secrets, env = _secrets_in(self._argv, given), get_default_environment() | given
        child = subprocess.Popen(
            self._argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, cwd=self._cwd, start_new_session=True
        )
        stdin, stdout = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        os.set_blocking(stdin.fileno(), False)
        pipe = LinePipe(stdout.fileno(), stdin.fileno())
        from_server, flushed = _Messages(pipe), anyio.Event()
        to_server, from_client = anyio.create_memory_object_stream[SessionMessage](0)

        async def write() -> None:
            async for sent in from_client:
                from_server.ours.append(line := _line_of(sent.message))
                await pipe.write(line)
            flushed.set()

        try:
            async with from_client, from_server, anyio.create_task_group() as tasks:
                tasks.start_soon(write)
                with to_server:
                    yield from_server, to_server
                with anyio.move_on_after(_FLUSH_SECONDS):
                    await flushed.wait()
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True), stdout:
                stdin.close()
                await _stop(child, stdout.fileno())

    def trouble(self, error: BaseException) -> str | None:
        if isinstance(error, OSError) and error.strerror:
            what = f"the folder {self._cwd}" if error.filename == self._cwd else quote(self._argv[0])
            return f"{what}: {error.strerror}; check the command, or give its full path"
        return None

    def _passes(self, name: str) -> bool:
        # No pattern hands a server the gate's own ledger, token or signing secret.
        by_pattern = not name.startswith("HOLDGATE_") and any(fnmatchcase(name, each) for each in self._pass_env)
        return by_pattern or name in self._pass_env


def _secrets_in(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The secret values among a command's variables, in its options such as `--api-key`, and in its URLs."""
    options = re.findall(r"\0(--[\w-]+)[=\0]([^\0-][^\0]*)", "\0".join(argv))
    mask = mask_for([], {**env, **dict(options), "command": " ".join(argv)})
    forms = {form for value in mask.values for form in spellings(value.decode(errors="surrogatepass"))}
    return sorted(forms, key=len, reverse=True)


def _words_of(command: Any) -> list[str]:
    """A command's words. Text is split as a shell would, but no shell runs it."""
    try:
        if isinstance(command, str):
            argv = shlex.split(command)
        else:
            argv = [os.fspath(word) for word in ([command] if isinstance(command, os.PathLike) else command)]
    except (ValueError, TypeError) as error:
        raise WiringError(f"the server's command cannot be read: {error}; give it as a list of strings") from None
    if not argv or not argv[0]:
        raise WiringError("the server's command is empty; give a command or a URL")
    return [os.path.expanduser(argv[0]), *argv[1:]]


class _Messages(ObjectReceiveStream[SessionMessage]):
    """What the server writes. It is read by the SDK's own task, since every hand-over between tasks costs time."""

    def __init__(self, pipe: LinePipe) -> None:
        self._lines = pipe.lines(LARGEST_MESSAGE)
        self.ours: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        """The latest lines that were sent to it."""

    async def receive(self) -> SessionMessage:
        async for line in self._lines:
            if (message := self._message_in(line)) is not None:
                return SessionMessage(message)
        raise anyio.EndOfStream

    async def aclose(self) -> None:
        await self._lines.aclose()

    def _message_in(self, line: bytes | Envelope) -> types.JSONRPCMessage | None:
        """Parse one line from the server.

        A response that cannot be read becomes an error, so that its request does not wait for the timeout.
        """
        if isinstance(line, Envelope):
            envelope = line
            fault = f"a message is past the limit of {LARGEST_MESSAGE:,} bytes; ask the server for less at a time"
        else:
            text = without_halves(line).decode(errors="replace")
            if (message := _parsed(text) or self._after_stray_text(text)) is not None:
                return message
            envelope, fault = envelope_of(line, line), f"a line is not a JSON-RPC message: {quote(text)}"
        if envelope.id is None or not envelope.is_response:
            _log.warning("an MCP server's output is ignored: %s", fault)
            return None
        return types.JSONRPCError(
            jsonrpc="2.0", id=envelope.id, error=types.ErrorData(code=types.PARSE_ERROR, message=fault)
        )

    def _after_stray_text(self, line: str) -> types.JSONRPCMessage | None:
        """The message behind text that the server printed with no line end, unless the server only logs one of ours."""
        for start in islice(_MESSAGE_START.finditer(line, 1), _MOST_TRIES):
            if (message := _parsed(line[start.start() :])) is not None and _line_of(message) not in self.ours:
                _log.warning("an MCP server's output is ignored: %s", quote(line[: start.start()]))
                return message
        return None


def _parsed(text: str) -> types.JSONRPCMessage | None:
    with suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    return None


def _line_of(message: types.JSONRPCMessage) -> str:
    return message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"


async def _stop(child: "subprocess.Popen[bytes]", stdout: int) -> None:
    """End a server in MCP's order, once stdin is closed: wait, send SIGTERM, wait, send SIGKILL.

    The signals go to its whole group.
    """

    def has_exited() -> bool:
        with suppress(BlockingIOError):  # A server that is stuck writing would never see that its input has ended.
            os.read(stdout, 1 << 16)
        return child.poll() is not None

    def signal_group(number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)
            return True
        return False

    os.set_blocking(stdout, False)
    if await _soon(has_exited):
        return
    signal_group(signal.SIGTERM)
    if not await _soon(lambda: has_exited() and not signal_group(0)):
        signal_group(signal.SIGKILL)
        await _soon(has_exited)


async def _soon(condition: Callable[[], bool]) -> bool:
    with anyio.move_on_after(_EXIT_SECONDS):
        while not condition():
            await anyio.sleep(0.01)
        return True
    return False
