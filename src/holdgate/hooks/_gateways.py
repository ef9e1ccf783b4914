"""Recognising the MCP tools that a holdgate gateway serves."""

import os
import re
from typing import Any

from holdgate.config._trust import is_trusted
from holdgate.hooks._host import Host


def is_a_gateways(tool: str, host: Host, start: str) -> bool:
    """Whether every server that the host may mean is a gateway. A cloned project's word for that is not taken."""
    servers = [
        _is_gateway(server) and (not in_project or is_trusted(start))
        for table, in_project in host.mcp_servers(start)
        for name, server in table.items()
        if _plain(tool).startswith(_plain(f"mcp__{name}__"))
    ]
    return bool(servers) and all(servers)


def _plain(name: str) -> str:
    """Hosts put an underscore for whatever a model's tool name cannot hold."""
    return re.sub(r"\W", "_", name)


def _is_gateway(server: Any) -> bool:
    if not isinstance(server, dict) or not isinstance(args := server.get("args", []), list):
        return False
    words = [os.path.basename(str(word)) for word in (server.get("command"), *args)]
    # It may be started through `python -m`, `uvx` or `uv run`, but an argument of another server is no gateway.
    return any(words[at : at + 2] == ["holdgate", "gateway"] for at in range(3))
