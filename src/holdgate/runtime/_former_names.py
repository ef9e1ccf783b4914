"""What becomes of the calls, budgets, keys and threads that a gate stored under an earlier default name.

Before ledger format 0003, that name depended on the folder in which the program was started. The migration lists the
names that it found. A gate adopts those that lie within its project: their calls become its own. Budgets, keys and
threads are stored under digests that cannot be renamed, so they are looked up under the adopted names too.
"""

import os
import re
from typing import NamedTuple

from holdgate.config._project import marked_project
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._memory import FORMER_GATE_NAMES

Adopters = dict[str, str | None]
"""Each name from before format 0003, with the name of the gate that has it now, if any does."""

_NAME = re.compile(r"(.*?)( \([\w -]+\))?", re.DOTALL)  # An adapter adds its framework's name to the folder.


class DefaultName(NamedTuple):
    """The name of a gate that was given none."""

    project: str
    as_before: str
    """What it would have been before format 0003, in the folder in which this process was started."""


def adopters_in(ledger: Ledger) -> Adopters:
    return ledger.memory.get(FORMER_GATE_NAMES) or {}


def adopt_names(ledger: Ledger, name: str | DefaultName) -> Adopters:
    """Take over the old names that are this gate's. One that is given a name has only that one."""
    adopters: Adopters | None = ledger.memory.get(FORMER_GATE_NAMES)
    if adopters is None:
        return {}
    if isinstance(name, str):
        ours = {name: name} if adopters.get(name, name) is None else {}
    else:
        # Pruning may have left nothing of a name but its budgets, which the migration cannot see.
        free = [old for old in {*adopters, name.as_before} if adopters.get(old) is None]
        ours = {old: name.project + framework_of(old) for old in free if lies_within(old, name.project)}
        for old, new in ours.items():
            if old != new:
                ledger.rename_gate(old, new, name.project)
        _warn_of_what_stays(name, adopters | ours)
    return ledger.memory.update(FORMER_GATE_NAMES, lambda now: now | ours) if ours else adopters


def names_adopted_by(gate: str, adopters: Adopters) -> list[str]:
    """A gate's earlier names. An adapter's may be known only by the folder that its project has adopted."""
    if not adopters:
        return []
    framework = framework_of(gate)
    own = [old for old, new in adopters.items() if new == gate != old]
    by_folder = [old + framework for old, new in adopters.items() if new and new + framework == gate and new != old]
    return list(dict.fromkeys([*own, *(name for name in by_folder if name not in adopters)]))


def lies_within(old_name: str, project: str) -> bool:
    """Whether an old default name is a folder of this project, and of no other project inside it."""
    folder = folder_of(old_name)
    if folder == project or not os.path.isabs(folder):
        return folder == project
    if marked := marked_project(folder):
        return marked == project
    return folder.startswith(project + os.sep) and project != os.path.realpath(os.path.expanduser("~"))


def folder_of(name: str) -> str:
    return name.removesuffix(framework_of(name))


def framework_of(name: str) -> str:
    found = _NAME.fullmatch(name)
    return (found and not os.path.isdir(name) and found[2]) or ""


def _warn_of_what_stays(name: DefaultName, adopters: Adopters) -> None:
    for old, new in adopters.items():
        if folder_of(old) == name.as_before and folder_of(new or "") != name.project:
            import logging

            logging.getLogger("holdgate").warning(
                "this gate is now named %s. Started in this folder, an earlier release named it %s, and the calls and "
                "budgets under that name do not count for it. To go on with them, pass name=%r; "
                "to start afresh, pass name=%r",
                *(name.project, old, old, name.project),
            )
