"""The entry point of the `holdgate` command."""

import atexit
import gc
import sys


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

    return invoke(arguments)
