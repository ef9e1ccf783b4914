"""Writing to the terminal. Every piece of text passes through `visible`, so a model's words cannot steer it."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TextIO

import typer

from holdgate.core._text import visible

SCHEMA_VERSION = 1
CHANGE_COLOURS = {"added": "green", "changed": "yellow", "removed": "red"}
_output: ContextVar[TextIO | None] = ContextVar("holdgate_output", default=None)


class Styled(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False


def say(*parts: str | Styled) -> None:
    """Write one line. Colour is dropped where the output is no terminal."""
    typer.echo("".join(map(_render, parts)).rstrip(), _output.get())


@contextmanager
def output_to(stream: TextIO) -> Iterator[None]:
    """Have `say` write to a stream, in this thread alone: handlers in other threads still print to stderr."""
    token = _output.set(stream)
    try:
        yield
    finally:
        _output.reset(token)


def _render(part: str | Styled) -> str:
    if isinstance(part, str) or os.environ.get("NO_COLOR"):
        return visible(part if isinstance(part, str) else part.text)
    return typer.style(visible(part.text), fg=part.colour, bold=part.bold or None, dim=part.dim or None)


def complain(message: str) -> None:
    typer.echo("holdgate: " + visible(message, keep="\n"), err=True)


def emit(document: Mapping[str, Any]) -> None:
    """Write the one JSON document of `--format json`."""
    typer.echo(json.dumps({"schema_version": SCHEMA_VERSION, **document}, indent=2))


def finish(ok: bool) -> None:
    """Exit with 1 if something was refused or failed."""
    if not ok:
        raise typer.Exit(1)
