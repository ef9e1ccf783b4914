"""How a coding agent's call looks in a list of what it did."""

import os
from collections.abc import Mapping
from typing import Any

from holdgate.changes._model import shown_path
from holdgate.cli._views import call_text
from holdgate.policy._rules._agent_tools import KINDS


def agent_call_text(name: str, args: Mapping[str, Any], cwd: str) -> str:
    """Only the command, or the file as it is named from `cwd`. A long path would be cut before its file's name."""
    kind, key = KINDS.get(name.casefold(), (None, ""))
    if not isinstance(target := args.get(key), str):
        return call_text(name, args)
    is_path = kind in ("edit", "read") and os.path.isabs(target)
    return call_text(name, {key: shown_path(target, cwd) if is_path else target}, 120)
