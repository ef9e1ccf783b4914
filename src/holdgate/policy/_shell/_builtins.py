"""The shell's own commands: those that move it, set its variables, or evaluate their arguments."""

import re
from collections.abc import Sequence

from holdgate.core._text import quote
from holdgate.policy._shell._call import Handler, ProgramCall
from holdgate.policy._shell._model import ENVIRONMENT, TOP, UNKNOWN, Invocation, Word, literal, unknown
from holdgate.policy._shell._programs._spec import ProgramSpec
from holdgate.policy._shell._variables import HOME, harmless_in_environment

COMPARES_NUMBERS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_TESTS_A_FILE = frozenset(f"-{letter}" for letter in "bcdefghkprsuwxGLNOS")
_SAFE_OPTIONS = r"[-+][euxvEfCT]*o?|errexit|nounset|pipefail|xtrace|verbose|errtrace|noglob|noclobber"


def _is_name(text: str | None) -> bool:
    # A subscript in a name is arithmetic, and can run a command.
    return text is not None and text.isascii() and text.isidentifier()


def _cd(call: ProgramCall) -> None:
    operands = call.read(ProgramSpec("*")).operands
    to = operands[0] if operands else HOME
    if call.name == "popd" or len(operands) > 1 or to.head[:1] in ("-", "+") or (call.name == "pushd" and not operands):
        to = unknown("the folder before")
    elif to.text == TOP.text and to.listed and not to.expanded:
        to = TOP
    else:
        call.command.uses(to, "file" if UNKNOWN in to.shape else "name")
    call.command.lists = True
    call.shell.move(to)


def _test(call: ProgramCall) -> None:
    words = call.words
    for word, following in zip(words, [*words[1:], literal("")], strict=False):
        asks_for_variable = word.value == "-v" or word.may_be_option
        spills = not word.single and word.may_be_option
        if spills or (asks_for_variable and (following.value is None or "[" in following.value)):
            call.command.changes(
                f"{quote(word.text)} could make the test evaluate a subscript, which can run a command"
            )
        if word.value in _TESTS_A_FILE and following.value is not None:
            call.use(following, "name")


def check_condition(command: Invocation, words: Sequence[Word]) -> None:
    """Judge the words of `[[ ... ]]`, which does arithmetic on both sides of `-eq` and its kin."""
    for index, word in enumerate(words):
        sides = [*words[max(index - 1, 0) : index], *words[index + 1 : index + 2]]
        if word.value in COMPARES_NUMBERS and not all(side.numeric for side in sides):
            command.changes(f"{word.value} would run any command hidden in the values that it compares")
            command.reveals = command.given
        if word.value == "-v" and sides and not _is_name(sides[-1].value):
            command.changes("-v would run any command hidden in a subscript")


def _printf(call: ProgramCall) -> None:
    if not call.words:
        return
    first = call.words[1] if call.words[0].value == "--" and len(call.words) > 1 else call.words[0]
    if call.words[0].may_be_option or call.words[0].head.startswith("-v"):
        call.command.changes("printf -v sets a variable, whose name can run a command")
    elif (first.value is None and len(call.words) > 1) or re.search(r"%[-+ #'\d.*hjlLtz]*n", first.value or ""):
        call.command.changes("printf's %n sets a variable")


def _read(call: ProgramCall) -> None:
    flags = "-rse -dnNptui= -a=" if call.name == "read" else "-t -dnOsu="
    found = call.read(ProgramSpec(flags, ordered=True))
    for word in [*found.operands, *found.values_of("-a")] or [literal("REPLY" if call.name == "read" else "MAPFILE")]:
        _set(call, word, unknown(word.text, listed=call.stdin.listed))


def _set(call: ProgramCall, name: Word, value: Word) -> None:
    if name.value == name.text and _is_name(name.value):
        call.shell.assign(name.text, value, (call.site, name.text))
    else:
        call.command.doubts(f"the variable name {quote(name.text)} can run a command")
        call.command.reveals = call.shell.variables.secret_in(name)


def _unset(call: ProgramCall) -> None:
    for word in call.read(ProgramSpec("-vf", ordered=True)).operands:
        _set(call, word, unknown(word.text))


def _declare(call: ProgramCall) -> None:
    found = call.read(ProgramSpec("-prx" if call.name != "export" else "-p", ordered=True))
    if not found.operands and call.name != "local":
        call.command.reveals = ENVIRONMENT
    exports = call.name == "export" or found.has("-x")
    for word in found.operands:
        name, equals, _ = word.head.partition("=")
        value = word.after(len(name) + 1) if equals else unknown(word.text)
        if found.has("-p") and _is_name(word.value):
            call.command.reveals = call.command.reveals or _secret_among(call, [word])
            continue
        if exports and not harmless_in_environment(name, value):
            call.command.changes(f"exporting {quote(name)} can change what later programs do")
        if call.name != "export" and equals and (value.value is None or value.value.startswith("(")):
            call.command.changes(f"{call.name} evaluates a value that looks like an array")
        # These can fail, or run behind a wrapper, so the value is not relied on.
        _set(call, literal(name) if equals else word, unknown(value.text))


def _printenv(call: ProgramCall) -> None:
    names = call.apply().operands
    known = names and all(word.value is not None for word in names)
    call.command.reveals = _secret_among(call, names) if known else ENVIRONMENT


def _secret_among(call: ProgramCall, names: Sequence[Word]) -> str:
    return call.shell.variables.secret_in(unknown(" ".join(f"${word.text}" for word in names)))


def _set_options(call: ProgramCall) -> None:
    if not call.words:
        call.command.reveals = ENVIRONMENT
    for word in call.words:
        if word.value == "--":
            return
        if not re.fullmatch(_SAFE_OPTIONS, word.value or ""):
            call.command.changes(f"set {quote(word.text)} can change how later commands are read")


def _alias(call: ProgramCall) -> None:
    for word in call.words:
        name, equals, _ = word.head.partition("=")
        if equals or word.value is None:
            call.command.changes(f"the alias {quote(name)} can stand in for any program")
            call.run_script(word.after(len(name) + 1))


def _trap(call: ProgramCall) -> None:
    operands = call.read(ProgramSpec("-lp", ordered=True)).operands
    if len(operands) > 1 or not all(word.single for word in call.words):
        call.command.changes("trap leaves a command to run later")
        if operands and operands[0].value != "-":
            call.run_script(operands[0])


def _eval(call: ProgramCall) -> None:
    call.command.hides("eval hides what it runs")
    if all(word.value is not None for word in call.words):
        # Deny rules still reach what can be seen.
        call.run_script(literal(" ".join(word.value or "" for word in call.words)))


HANDLERS: dict[str, Handler] = {
    "cd, pushd, popd": _cd,
    "test, [": _test,
    "read, mapfile, readarray": _read,
    "export, declare, typeset, local, readonly": _declare,
    "printf": _printf,
    "printenv": _printenv,
    "unset": _unset,
    "set": _set_options,
    "alias": _alias,
    "trap": _trap,
    "eval": _eval,
}
