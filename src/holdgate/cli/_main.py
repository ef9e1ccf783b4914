"""The entry point. It loads only the command that is asked for."""

import atexit
import gc
import sys

COMMANDS = {
    "run": "running._programs",
    "tools": "running._programs",
    "pending": "reviewing._proposals",
    "show": "reviewing._proposals",
    "approve": "reviewing._proposals",
    "reject": "reviewing._proposals",
    "redirect": "reviewing._proposals",
    "resolve": "reviewing._proposals",
    "inbox": "reviewing._inbox",
    "slack": "reviewing._slack",
    "worker": "reviewing._worker",
    "pause": "operating._incidents",
    "resume": "operating._incidents",
    "forget": "operating._incidents",
    "stats": "operating._tuning",
    "replay": "operating._tuning",
    "log": "history._log",
    "undo": "history._undo",
    "redo": "history._undo",
    "diff": "history._diff",
    "rehearse": "running._rehearse",
    "doctor": "configuring._doctor",
    "prune": "history._log",
    "check": "configuring._check",
    "grant": "configuring._grant",
    "trust": "configuring._trust",
    "ask": "running._ask",
    "gateway": "mcp._gateway",
    "pin": "mcp._pin",
    "login": "mcp._login",
}
"""Each command is the typer function of its name in a module of this package."""


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    if arguments[:1] == ["hook"]:  # An editor starts this for every call, so it goes without typer.
        from holdgate.hooks._main import main as hook

        return hook(arguments[1:])
    if argv is None:
        # Importing makes many objects that last, and collecting among them, then and at the end, only costs time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    from holdgate.cli._app import invoke

    return invoke(arguments, COMMANDS)
