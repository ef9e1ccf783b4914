"""Opening the configured gate or ledger for a command, and the groups of options that say which."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from holdgate.assemble._for_commands import approvals_from, names_tools
from holdgate.cli._options import ByOption, ConfigOption, Format, FormatOption, LedgerOption
from holdgate.cli._output import complain, prints_diverted
from holdgate.config._load import Config, load_config
from holdgate.runtime.review._approvals import Approvals

if TYPE_CHECKING:
    from holdgate.runtime._gate import Gate


@dataclass(kw_only=True)
class GateOptions:
    """Where a command finds the gate. A command takes such a group as one argument."""

    config: ConfigOption = None
    ledger: LedgerOption = None

    @cached_property
    def settings(self) -> Config:
        return load_config(self.config)

    @property
    def folder(self) -> str:
        """Where the project is whose history is meant."""
        return self.settings.folder if self.config else os.getcwd()

    def approvals(self) -> Approvals:
        return approvals_from(self.settings, self.ledger)


@dataclass(kw_only=True)
class ReportOptions(GateOptions):
    format: FormatOption = Format.TEXT

    @property
    def as_json(self) -> bool:
        return self.format is Format.JSON


@dataclass(kw_only=True)
class DecisionOptions(ReportOptions):
    by: ByOption = None


def tell_what_is_left_out(config: Config, powers: list[str]) -> None:
    """Name what a project's files may not do for want of trust, with the cure."""
    if powers:
        complain(config.untrusted_words(powers))


def tell_that_rules_stay(config: Config) -> None:
    """Warn, as a server starts, that a deny rule which is saved during an incident will not stop it."""
    if config.path:
        complain(f"a change to {config.path} needs a restart; to stop calls at once, run `holdgate pause`")


@contextmanager
def opened_gate(config: Config, ledger: str | None = None, *, serving: bool = False) -> Iterator["Gate"]:
    """The configured gate. While it is open, what handlers print goes to stderr, and stdout stays the command's.

    So does what their child processes print, unless the command is `serving`, and so reports while the gate is open.
    """
    from holdgate.assemble._gate import gate_from

    children = nullcontext() if serving else _children_diverted()
    with children, prints_diverted(), gate_from(config, ledger) as gate:
        yield gate


@contextmanager
def _children_diverted() -> Iterator[None]:
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


@contextmanager
def opened_ledger(
    config: Config, ledger: str | None, *, serving: bool = False
) -> Iterator[tuple[Approvals, "Gate | None"]]:
    """The configured ledger, with the gate if any tools are named. A `Gate` in code may have a ledger of its own."""
    if names_tools(config):
        with opened_gate(config, ledger, serving=serving) as gate:
            yield gate.approvals, gate
    else:
        with approvals_from(config, ledger) as approvals:
            yield approvals, None
