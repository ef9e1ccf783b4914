"""`holdgate ask`, which turns plain words into a read-only command."""

import shlex
from typing import Annotated

import typer

from holdgate.cli._options import Format, FormatOption
from holdgate.cli._output import Styled, complain, emit, fail_unless, say
from holdgate.core._errors import WiringError
from holdgate.core._text import plural, visible
from holdgate.core._tiers import Tier
from holdgate.intent import _ask as engine
from holdgate.intent._answer import Answer
from holdgate.intent._load import load_profile
from holdgate.intent._overview import capabilities_document, check_examples
from holdgate.intent._profile import Profile


def ask(
    profile: Annotated[str, typer.Option("--profile", "-p", metavar="NAME|FILE", help="git, sdkt, or a .toml file.")],
    request: Annotated[list[str] | None, typer.Argument(metavar="REQUEST", help="What you want to see.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the command, and do not start it.")] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Kill the command after this long.")] = None,
    cwd: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the command runs.")] = None,
    list_capabilities: Annotated[bool, typer.Option("--list-capabilities", help="Show what can be asked.")] = False,
    check_profile: Annotated[bool, typer.Option("--check-profile", help="Check the profile's examples.")] = False,
    format: FormatOption = Format.TEXT,
) -> None:
    """Turn plain words into one read-only command, and run it."""
    loaded = load_profile(profile)
    if [bool(request), list_capabilities, check_profile].count(True) != 1:
        raise WiringError("give one of a REQUEST, --list-capabilities and --check-profile")
    if check_profile:
        _check(profile, format)
    elif not request:
        _list(loaded, format)
    else:
        # The shell has taken the quotes off any word with a blank in it.
        text = request[0] if len(request) == 1 else " ".join(f'"{word}"' if " " in word else word for word in request)
        answer = engine.ask(text, profile, dry_run=dry_run, cwd=cwd, timeout=timeout)
        if format is Format.JSON:
            emit(answer.to_dict())
        else:
            _show(loaded, answer)
        fail_unless(answer.ok)


def _show(profile: Profile, answer: Answer) -> None:
    if answer.error_code:
        complain(f"{answer.error_code}: {answer.explanation}")
        return
    say(Styled("+ " + shlex.join([profile.program, *answer.argv]), bold=True))
    # What a program prints may quote anyone, such as the author of a commit.
    for text, is_error in ((answer.stdout_text, False), (answer.stderr, True)):
        if text:
            lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
            if is_error and len(lines) > 30:  # Such as a program's whole usage, which would bury the cause.
                lines[10:] = [f"… {len(lines) - 10} more lines; --format json has them all"]
            typer.echo("\n".join(visible(line, keep="\t") for line in lines), err=is_error)
    if not answer.ok or str(answer.exit_code) in profile.operations[answer.capability_id or ""].exits:
        complain(answer.explanation)
    elif answer.executed and not answer.stdout_text:
        complain(f"{profile.program} printed nothing")


def _list(profile: Profile, format: Format) -> None:
    if format is Format.JSON:
        emit(capabilities_document(profile))
        return
    width = max(map(len, profile.operations)) + 2
    for title, reads in (("Runs", True), ("Recognised and refused", False)):
        operations = [each for each in profile.operations.values() if (each.tier is Tier.READ_ONLY) == reads]
        if operations:
            say(Styled(f"{title}:", bold=True))
        for operation in operations:
            say("  ", operation.id.ljust(width), operation.description)
            if reads and operation.examples:
                say(" " * (width + 2), Styled(operation.hint, dim=True))


def _check(profile: str, format: Format) -> None:
    count, faults = check_examples(profile)
    if format is Format.JSON:
        emit({"profile": profile, "ok": not faults, "examples": count, "faults": faults})
    elif not faults:
        say(f"{profile}: {plural(count, 'example')}, all as written")
    for fault in faults:
        complain(fault)
    if faults:
        raise typer.Exit(2)
