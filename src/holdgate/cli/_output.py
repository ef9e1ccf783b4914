"""Writing to the terminal. Every piece of text passes through `visible`, so a model's words cannot steer it."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple, TextIO

import typer

from holdgate.core._text import visible

SCHEMA_VERSION = 1
CHANGE_COLOURS = {"added": "green", "changed": "yellow", "removed": "red"}
_stdout: TextIO | None = None


class Styled(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False


def say(*parts: str | Styled) -> None:
    """Write one line. Colour is dropped where the output is no terminal."""
    typer.echo("".join(map(_render, parts)).rstrip(), _stdout)


@contextmanager
def prints_diverted() -> Iterator[None]:
    """Send what is printed, as by a project's handlers, to stderr. `say` alone still reaches stdout."""
    global _stdout
    _stdout = sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _stdout = None


def _render(part: str | Styled) -> str:
    if isinstance(part, str) or os.environ.get("NO_COLOR"):
        return visible(part if isinstance(part, str) else part.text)
    return typer.style(visible(part.text), fg=part.colour, bold=part.bold or None, dim=part.dim or None)


def complain(message: str) -> None:
    typer.echo("holdgate: " + visible(message, keep="\n"), err=True)


def emit(document: Mapping[str, Any]) -> None:
    """Write the one JSON document of `--format json`."""
    typer.echo(json.dumps({"schema_version": SCHEMA_VERSION, **document}, indent=2))


def fail_unless(ok: bool) -> None:
    """Exit with 1 if something was refused or failed."""
    if not ok:
        raise typer.Exit(1)
