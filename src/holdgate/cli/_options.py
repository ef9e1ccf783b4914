"""Options that several commands share."""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated

import typer

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="json is for scripts.")]
ConfigOption = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="The holdgate.toml to use. By default, the nearest."),
]
LedgerOption = Annotated[
    str | None,
    typer.Option("--ledger", metavar="URL", help="The ledger to use, in place of the configured one."),
]
ByOption = Annotated[
    str | None,
    typer.Option("--by", metavar="NAME", help="Your name in the audit trail. By default, your user name."),
]
PrincipalOption = Annotated[str | None, typer.Option(metavar="NAME", help="For whom the agent acts.")]


def parse_time(text: str) -> datetime:
    """An age such as 2h, or a date."""
    try:
        if span := re.fullmatch(r"(\d+)([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: int(span[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is no time; write an age (30m, 2h, 7d) or a date (2026-08-21)") from None
