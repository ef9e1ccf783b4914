"""Listening on a port, which is on loopback unless another host is named, until a signal comes."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from holdgate._lazy import require
from holdgate.core._errors import WiringError

LOOPBACK = "127.0.0.1"
App = Callable[..., Awaitable[None]]
"""An ASGI application."""


def stop_signals() -> list[signal.Signals]:
    """Those that ask a server to stop. A terminal that closes sends SIGHUP, which `nohup` has us ignore."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def url_address(text: str) -> str | None:
    """An IP address as a URL spells it."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return f"[{address}]" if address.version == 6 else str(address)


class Listener:
    """A bound port. Binding comes first, so that a failure is one plain message and port 0 has a URL to print."""

    def __init__(self, host: str = LOOPBACK, port: int = 0) -> None:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
            bound = socket.create_server(address[:2], family=family, backlog=1024)
        except (OSError, OverflowError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or error
            raise WiringError(f"cannot listen on {host}:{port}: {why}; choose another --host or --port") from None
        # asyncio turns Nagle's delay off only on a socket that names its protocol.
        self.socket = socket.socket(family, kind, protocol, bound.detach())
        ip, self.port = self.socket.getsockname()[:2]
        everywhere = ipaddress.ip_address(ip).is_unspecified
        self.is_loopback = ipaddress.ip_address(ip).is_loopback
        name = ("[::1]" if ":" in ip else LOOPBACK) if everywhere else url_address(host.strip("[]")) or host.lower()
        self.host = f"{name}:{self.port}"
        """For the `hosts` of `CheckSite`."""
        self.url = f"http://{self.host}"
        self._server: Any = None
        self._stopped = False

    def serve(self, app: App, *, grace: int | None = 5) -> None:
        """Serve until `stop` or a signal. Requests under way then get `grace` seconds. No request is logged."""
        require("web", "uvicorn")
        import uvicorn

        config = uvicorn.Config(
            app, log_level="warning", access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=grace
        )
        self._server = uvicorn.Server(config)
        self._server.should_exit = self._stopped
        # uvicorn raises a signal again once it has stopped, which would end the process before its caller tidies up.
        numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            self._server.run([self.socket])
        finally:
            self.socket.close()
            for number, handler in before.items():
                signal.signal(number, handler)

    def stop(self) -> None:
        self._stopped = True
        if self._server is not None:
            self._server.should_exit = True
