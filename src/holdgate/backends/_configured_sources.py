"""The sources that holdgate.toml names, kept in a gate's registry under their pins."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from holdgate.backends._mcp._servers_file import server_tables
from holdgate.backends._pins import read_lock
from holdgate.backends._source import Mirror, ToolSource, published_by
from holdgate.backends._urls_and_secrets import is_url
from holdgate.config._load import Config
from holdgate.core._errors import ConfigError, ContractError, WiringError
from holdgate.core.registries._registry import Registry

KINDS = ("mcp", "openapi")
_LOCK_INTERVAL = 1.0


def register_sources(config: Config, registry: Registry) -> Callable[[], None]:
    """Put every configured source's tools in a registry, and keep them up to date. Returns the closer."""
    return Sources(config.lock, registry, lambda: _opened(config)).close


def _opened(config: Config) -> dict[str, ToolSource]:
    """Every configured source with its contracts fetched. Raises if any cannot be used."""
    sources, faults = build_sources(config)
    if faults:
        raise ConfigError("\n".join(faults.values()))
    if faults := fetch_all(config, sources):
        close_all(sources)
        raise ContractError("\n".join(faults.values()))
    return sources


def build_sources(config: Config) -> tuple[dict[str, ToolSource], dict[str, str]]:
    """Every configured source, unopened, by its table's name, such as `mcp.git`; and the faults of those left out.

    A mistake in holdgate.toml is raised. One in a client's file costs only its server, as it does in the client.
    """
    servers = server_tables(config)
    sources: dict[str, ToolSource] = {}
    faults = {f"mcp.{name}": why for name, why in servers.faults.items()}
    for kind, tables, build in (("mcp", servers.tables, _mcp), ("openapi", config.values.get("openapi", {}), _openapi)):
        for name, table in tables.items():
            try:
                source = build(config, name, table)
                if source.name.casefold() in (other.name.casefold() for other in sources.values()):
                    raise WiringError("another source has this name; rename one of them")
                sources[f"{kind}.{name}"] = source
            except WiringError as error:
                if kind != "mcp" or name not in servers.from_file:
                    raise config.error((kind, name), str(error)) from None
                faults[f"mcp.{name}"] = str(error)
    return sources, {key: f"the MCP server {key[4:]} cannot be used: {why}" for key, why in faults.items()}


def fetch_all(config: Config, sources: Mapping[str, ToolSource], patience: float | None = None) -> dict[str, str]:
    """Fetch the contracts side by side, since servers are slow to start. Returns the trouble of each that is down.

    Once one is up, the others are waited for only until `patience` seconds have passed. They go on starting.
    """
    pool = ThreadPoolExecutor(len(sources) or 1)
    fetches = {key: pool.submit(published_by(source).refresh) for key, source in sources.items()}
    pool.shutdown(wait=False)
    troubles = {}
    try:
        done, late = wait(fetches.values(), patience)
        while late and all(fetch.exception() for fetch in done):
            done, late = wait(late, return_when=FIRST_COMPLETED)
        for key, fetch in fetches.items():
            try:
                fetch.result(0)
            except TimeoutError:
                troubles[key] = f"{sources[key].name} has not started yet"
            except ContractError as error:
                troubles[key] = str(error)
            except WiringError as error:
                raise config.error(tuple(key.split(".", 1)), str(error)) from None
    except BaseException:
        close_all(sources)
        raise
    return troubles


def close_all(sources: Mapping[str, ToolSource]) -> None:
    for source in sources.values():
        source.close()


class Sources:
    """Sources mirrored in one registry. One keeps its tool names; several get `NAME__` before them.

    If there is a lock file and it is `binding`, a source that it lacks has all of its tools held. `absent` counts
    the sources that could not be built, so that no name changes when they are mended.
    """

    def __init__(
        self,
        lock: str,
        registry: Registry,
        open: Callable[[], dict[str, ToolSource]],
        *,
        binding: bool = True,
        absent: int = 0,
    ) -> None:
        self._path = lock
        self._stamp = self._lock_stamp()
        pins = read_lock(self._path)
        self._sources = open()
        several = len(self._sources) + absent > 1
        self.mirrors: dict[str, Mirror] = {}
        for key, source in self._sources.items():
            own = None if pins is None else pins.get(key, {} if binding else None)
            self.mirrors[key] = Mirror(source, registry, f"{source.name}__" if several else "", own)
        self._closed = threading.Event()
        threading.Thread(target=self._follow_lock, name="holdgate-pins", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        close_all(self._sources)

    def _follow_lock(self) -> None:
        """Read the lock file again when it changes.

        Pinning lifts a hold with no restart. A lock file that vanishes or breaks lifts nothing.
        """
        while not self._closed.wait(_LOCK_INTERVAL):
            if (stamp := self._lock_stamp()) == self._stamp:
                continue
            self._stamp = stamp
            try:
                pins = read_lock(self._path) or {}
            except ConfigError as error:
                warnings.warn(f"{error}; the earlier pins stand", stacklevel=1)
                continue
            for key, mirror in self.mirrors.items():
                mirror.pins = pins.get(key, mirror.pins)
                mirror.update()

    def _lock_stamp(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            facts = os.stat(self._path)
            return facts.st_ino, facts.st_mtime_ns, facts.st_size
        return None


def _mcp(config: Config, name: str, table: Mapping[str, Any]) -> ToolSource:
    from holdgate.backends._mcp._server import MCP

    options = dict(table)
    if ("command" in options) == ("url" in options):
        raise WiringError("give either command or url")
    if "url" in options and not is_url(options["url"]):
        raise WiringError("url must start with http:// or https://")
    target = options.pop("command", None) or options.pop("url", "")
    if not is_url(target):
        options["cwd"] = config.resolve(options.get("cwd", "."))
    return MCP(target, name=name, **options)


def _openapi(config: Config, name: str, table: Mapping[str, Any]) -> ToolSource:
    from holdgate.backends._openapi._api import OpenAPI

    options = dict(table)
    if not (spec := options.pop("spec", "")):
        raise WiringError("spec is missing; give the path or URL of the OpenAPI document")
    return OpenAPI(spec if is_url(spec) else config.resolve(spec), name=name, **options)
