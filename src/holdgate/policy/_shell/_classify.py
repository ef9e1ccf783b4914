"""`classify_command`: the tier of a shell command, from its text alone."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._files._secrets import is_secret
from holdgate.policy._shell._model import ENVIRONMENT, Invocation, UnreadableCommand, unknown
from holdgate.policy._shell._programs._spec import BACKGROUND, PERSON, ProgramSpec
from holdgate.policy._shell._variables import Variables
from holdgate.policy._shell._words import join

MAX_LENGTH = 100_000
_DISKS = r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk|mapper/|mem)"


class Classification(NamedTuple):
    """A command's tier, why it has it, and the `part` of the command that decided."""

    tier: Tier
    reason: str
    part: str | None = None


def classify_command(text: str) -> Classification:
    """Tell whether a bash command is proven to only read, is known to destroy or to hide what it runs, or neither.

    Nothing is run, and the file system is not consulted. `Policy` also judges the places that a command touches.
    """
    return classify(analyse(text, {}))


def analyse(text: str, programs: Mapping[str, ProgramSpec], *, zsh: bool = False) -> list[Invocation]:
    """Every command that `text` would run. `programs` replaces the built-in table, unless it is empty.

    With `zsh`, only what holds in both shells is proven.
    """
    if len(text) > MAX_LENGTH:
        command = Invocation(text[:1000])
        command.hides(f"it is longer than {MAX_LENGTH:,} characters, too long to analyse")
        command.needs = PERSON
        return [command]
    from holdgate.policy._shell._programs._table import PROGRAMS
    from holdgate.policy._shell._walk import ScriptWalker

    walk = ScriptWalker(programs or PROGRAMS, len(text), zsh)
    try:
        walk.script(text)
    except (UnreadableCommand, RecursionError) as error:
        why = error if isinstance(error, UnreadableCommand) else "it nests too deeply"
        walk.commands.insert(0, command := Invocation(text))
        command.hides(f"the command cannot be trusted to do what it seems to: {why}")
        # bash runs the lines before a fault, so deny rules get a rough cut of them.
        command.written_as = tuple(" ".join(piece.split()) for piece in re.split(r"[;&|()`\n]+", text))
        _note_roughly(command)
    for command in walk.in_background:
        command.needs = command.needs or BACKGROUND
    return walk.commands


def _note_roughly(command: Invocation) -> None:
    """Note every file and variable that a command may name, where it cannot be read properly."""
    for word in dict.fromkeys(re.findall(r"[\w~.*/@+-]+", re.sub(r"\$\{?HOME\}?", "~", command.text))):
        if "." in word or "/" in word or is_secret(word):
            command.uses(join([word]), "file" if is_secret(word) else "other")
    if secret := Variables().secret_in(unknown(command.text)):
        command.reveals = secret
    elif any(re.fullmatch(r"(print)?env( -0)?", piece) for piece in command.written_as):
        command.reveals = ENVIRONMENT


def classify(commands: list[Invocation]) -> Classification:
    worst = Classification(Tier.READ_ONLY, "it only reads")
    for command in commands:
        if command.tier > worst.tier:
            worst = Classification(command.tier, command.reason, command.text)
        for word in (access.word for access in command.changed_files):
            if word.head.startswith("/dev/") and re.match(_DISKS, word.head):
                return Classification(Tier.IRREVERSIBLE, f"it overwrites the device {quote(word.text)}", command.text)
            if worst.tier is Tier.READ_ONLY:
                worst = Classification(Tier.EXTERNAL_REVERSIBLE, f"it writes {quote(word.text)}", command.text)
    return worst
