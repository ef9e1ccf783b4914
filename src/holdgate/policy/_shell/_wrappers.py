"""Programs that start other programs: wrappers, launchers, xargs, shells and interpreters."""

import os
import re
from collections.abc import Sequence

from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._shell._call import Handler, ProgramCall
from holdgate.policy._shell._model import ENVIRONMENT, UNKNOWN, Invocation, Stdin, Word, literal, unknown
from holdgate.policy._shell._programs._spec import PERSON, ProgramSpec, SortedArguments, by_name
from holdgate.policy._shell._simple_command import RESERVED
from holdgate.policy._shell._words import join

_NEEDS_OWN_RULE = ("watch", "setsid", "flock", "nohup", "exec", "parallel", "strace", "ltrace", "chroot", "unshare")
"""A rule for one of these says nothing about what it starts, unlike one for `npx` or `uv run`."""
_JOINS_WORDS = ("watch", "ssh", "parallel")
_STREAMS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_BASH_ONLY = r"\$['\[\"]|&>|\[\[|(?<!\$)\(\(|\+=|\]="
_LIKE_BASH = ("zsh", "ksh", "mksh", "ash")
_SHELLS_DIFFER = r"[$`(){}<\[^#\\]|\*\*|(^|\s)=|>[!|&]\D|&[!|>]|\|&"
_REACHES_THE_GATE = (
    r"(\b(import|from)\s+(\w+\s*,\s*){0,9}|(__import__|import_module|run_module)\(\W{1,3})holdgate\b"
    r"|holdgate\W{1,6}(approve|resolve|undo|rehearse|grant|trust|worker|hook)\b"
)
_PRINTS_VARIABLES = (
    r"\b(?:p?print|console\.log|puts|echo)[ (](?:dict\(|f?.\{)?(?:os\.environ|(?:os\.)?getenv|process\.env|\$?ENV)"
    r"""(?:\)|(?:\.get\(|[.\[({])["']?(\w+)["']?[\])}]*(?:[)"';,]|$)|$)"""
)

_XARGS = ProgramSpec(
    "-0rtxo -ILnPsdEJ= -iel=? -a=file --null --no-run-if-empty --verbose --exit --replace=? --max-args= --max-procs="
    " --max-lines=? --max-chars= --delimiter= --arg-file=file --eof=? --show-limits",
    "command",
)
_ENV = ProgramSpec("-i0v -u= -C=name -S= --ignore-environment --null --unset= --chdir=name --split-string=", "command")

_INLINE_CODE = {
    "python": ProgramSpec("* -cmWX=", ordered=True),
    "node": ProgramSpec("* -epr= --eval= --print= --require=", ordered=True),
    "perl": ProgramSpec("* -eE= -iIMmF=?", ordered=True),
    "ruby": ProgramSpec("* -e= -iIrF=?", ordered=True),
    "php": ProgramSpec("* -r=", ordered=True),
    "lua": ProgramSpec("* -e=", ordered=True),
}
_CODE_FLAGS = {"python": "-c", "node": "-e -p --eval --print", "perl": "-e -E", "php": "-r"}


def wrap(call: ProgramCall, program: ProgramSpec) -> None:
    """Judge a program whose last operand is a command."""
    found = call.read(program)
    if call.name == "command" and found.has("-v -V"):
        return
    own = program.operands.split()[:-1]
    for word, role in zip(found.operands, own, strict=False):
        call.use(word, role)
    inner = found.operands[len(own) :]
    if program.tier is Tier.READ_ONLY and (found.strays or not all(w.single for w in found.operands[: len(own)])):
        call.command.hides(f"it cannot be told what {call.name} would run")
    if program.elsewhere and call.name.startswith(("kubectl", "oc")) and "--" in (texts := [w.value for w in inner]):
        inner = inner[texts.index("--") + 1 :]
    elif found.strays or (inner and inner[0].head.startswith("-")):
        # A flag that is not known may take a value, so the program may come later.
        names = {*call.shell.programs, *by_name(HANDLERS)}
        known = (index for index, word in enumerate(inner) if word.value in names)
        inner = inner[next(known, 0) :]
    covered = program.tier is not Tier.READ_ONLY and call.name not in _NEEDS_OWN_RULE
    call.command.lists = True
    for script in found.values_of("-c --command --call") if call.name in ("su", "npx", "script", "flock") else ():
        call.run_script(script)
    if not inner and call.name == "ssh" and call.stdin.text is not None:
        inner = [call.stdin.text]  # Without a command, the other machine's shell reads its input.
    if inner and call.name in _JOINS_WORDS and not found.has("-x --exec"):
        words = [piece for word in inner for piece in (literal(" "), _as_plain(word))]
        script = join(words[1:])
        if script.value is None:
            # The other shell reads the value as code, so the command is judged as far as it can be seen.
            call.command.doubts(f"{call.name} hands {quote(script.text)} to a shell, and part of it is computed")
            script = literal(script.text)
        call.run_script(script, covered=covered)
    elif inner and program.elsewhere:
        _start_elsewhere(call, inner)
    elif inner:
        _start(call, inner, covered=covered)


def _start_elsewhere(call: ProgramCall, words: Sequence[Word]) -> None:
    """Judge a command that runs in a container.

    A rule for the container's program covers all that runs in it, except what is known to destroy.
    """
    for command in _start(call, words, covered=True):
        command.accesses, command.git_at, command.words, command.search = [], None, None, None
    for word in words:  # A folder of this machine may be mounted there.
        call.use(word, "other")


def _as_plain(word: Word) -> Word:
    return word._replace(value=word.text, head=word.text) if word.shape.startswith("~") and word.single else word


def _start(call: ProgramCall, words: Sequence[Word], *, covered: bool = False) -> list[Invocation]:
    """Start a command that may have assignments before it."""
    assignments = []
    for word in words:
        name, equals, _ = word.head.partition("=")
        if not equals or not word.single or call.name not in ("env", "time", "sudo"):
            break
        assignments.append((name, word.after(len(name) + 1)))
    if call.name == "time" and words and words[0].value in RESERVED:
        call.command.hides("it cannot be told what time would run")
    if rest := words[len(assignments) :]:
        return call.start(rest, assignments, covered=covered)
    if assignments and call.name == "time":
        call.command.changes("it sets a variable")
    return []


def _env(call: ProgramCall) -> None:
    found, moves = call.read(_ENV), call.shell.moves
    if found.strays or found.has("-S --split-string"):
        call.command.hides("it cannot be told what env would run")
    for folder in found.values_of("-C --chdir")[-1:]:
        call.shell.move(folder)
    started = _start(call, found.operands[1:] if found.operands and found.operands[0].value == "-" else found.operands)
    call.shell.moves, call.command.lists = moves, bool(found.operands)
    if all("=" in word.head for word in found.operands) and not found.has("-i --ignore-environment"):
        call.command.reveals = ENVIRONMENT
    for command in started if found.has("-i -u --ignore-environment --unset") else ():
        command.words = None


def fill(words: Sequence[Word], marker: str, name: Word) -> list[Word]:
    """The words with a file's name in place of each `marker`."""
    filled = []
    for word in words:
        if word.value is not None and word.value != word.text:
            word = unknown(word.text)._replace(many=word.many)
        elif word.value is not None and marker in word.value:
            pieces = [piece for text in word.value.split(marker) for piece in (name, literal(text))][1:]
            word = join([piece for piece in pieces if piece.value != ""])._replace(text=word.text)
        elif word.value is None:
            head = word.head.partition(marker[0])[0]
            word = word._replace(head=head, shape=word.shape.replace(marker, UNKNOWN), listed=False)
        filled.append(word)
    return filled


def _xargs(call: ProgramCall) -> None:
    found = call.read(_XARGS)
    markers = [word.value for word in found.values_of("-I -i -J --replace")]
    if not markers and found.has("-i --replace"):
        markers = ["{}"]
    if found.strays or found.computed or not all(markers) or len(markers) > 2:
        call.command.hides("it cannot be told what xargs would run")
    words = found.operands or [literal("echo")]
    name = unknown("{}", listed=call.stdin.listed and not found.has("-a --arg-file"))
    for marker in filter(None, markers[-2:]):
        words = fill(words, marker, name._replace(many=found.has("-J")))
    # A later -L or -n cancels -I, and the input is then added at the end after all.
    if not markers or found.has("-L -l -n -J --max-lines --max-args"):
        words = [*words, name._replace(text="", many=True)]
    start_for_each(call, words)
    call.command.lists = True


def start_for_each(call: ProgramCall, words: Sequence[Word]) -> Invocation:
    """Judge a command that runs once for each find. To remove whatever is found counts as a recursive removal."""
    started = call.start(words, stdin=Stdin())
    call.command.feeds = True
    for command in started:
        command.unordered = True
        if any(text.partition(" ")[0] in ("rm", "unlink") for text in command.denied_as()):
            command.destroys(f"{call.name} removes every file that it is given")
    return started[0]


def _shell(call: ProgramCall) -> None:
    words, inline, from_stdin = list(call.words), False, False
    if call.name in ("bash", "sh", "dash") and len(words) == 2 and words[0].value == "-n" and _is_operand(words[1]):
        call.use(words[1], "file")  # It only checks the syntax.
        return
    while words and words[0].head[:1] in ("-", "+"):
        flag = words.pop(0)
        if flag.value in ("--", "-"):
            break
        letters = "" if flag.head.startswith("--") else flag.head
        inline, from_stdin = inline or "c" in letters, from_stdin or "s" in letters
        takes = 1 if flag.value in ("--rcfile", "--init-file") else letters.count("o") + letters.count("O")
        values, words = words[:takes], words[takes:]
        if not re.fullmatch(r"-[celuxvo]+|--(login|norc|noprofile)", flag.value or "") or any(
            value.value not in ("pipefail", "errexit", "nounset") for value in values
        ):
            call.command.changes(f"{call.name} is not known to only read with {quote(flag.text)}")
    script = (words[0] if words else None) if inline else call.stdin.text if from_stdin or not words else None
    if script is not None and not inline and call.stdin.piped:
        call.command.hides(f"{call.name} may run other input than its here-document")
    if script is None:
        _run_file(call, None if from_stdin or not words else words[0], words[1:])
        return
    if call.name != "bash" and (call.name not in ("sh", "dash") or re.search(_BASH_ONLY, script.text)):
        # Where the shells agree on what the script says, the rules for its commands are enough.
        plain = call.name in _LIKE_BASH and not re.search(_SHELLS_DIFFER, script.text)
        call.command.covered = plain and call.command.tier is Tier.READ_ONLY
        call.command.changes(f"{call.name} may read the script otherwise than bash")
    call.run_script(script)


def _is_operand(word: Word) -> bool:
    return not word.splits and word.head[:1] not in ("", "-", "+")


def _run_file(call: ProgramCall, file: Word | None, arguments: Sequence[Word]) -> None:
    """Judge a shell or an interpreter that takes its program from a file or, without one, from its input."""
    call.command.changes(f"{call.name} runs a program that is not analysed")
    if file is None or file.value == "-" or file.head.startswith(_STREAMS):
        if call.stdin.piped or (file is not None and file.text.startswith("<(")):
            call.command.hides(f"{call.name} runs whatever another program sends it")
        elif call.stdin.text is not None:
            _scan_code(call, call.stdin.text)
    elif file.may_be_option and call.stdin.piped:
        call.command.hides(f"{call.name} may run whatever another program sends it")
    if file is not None:
        call.use(file, "script")
    for word in arguments:
        call.use(word, "other")


def _rehearse(call: ProgramCall) -> None:
    """Judge the command that `holdgate rehearse` is given, so that deny rules reach it."""
    call.command.changes("it runs a command")
    for word in call.words:
        if not word.head.startswith("-"):
            call.run_script(word)


def _source(call: ProgramCall) -> None:
    words = [word for word in call.words if word.value != "--"]
    if words and words[0].head.startswith(_STREAMS) and call.stdin.text is not None:
        call.run_script(call.stdin.text)
    _run_file(call, words[0] if words else None, words[1:])


def _interpreter(call: ProgramCall) -> None:
    found = SortedArguments(_INLINE_CODE[call.name], call.words)
    code = found.values_of(_CODE_FLAGS.get(call.name, "-e"))
    modules = found.values_of("-m") if call.name == "python" else []
    if not code and not modules:
        _run_file(call, found.operands[0] if found.operands else None, found.operands[1:])
        _start_known(call, found.operands)
        return
    call.command.changes(f"{call.name} runs a program that is not analysed")
    for word in code:
        if word.value is None and word.text.startswith(("$", "`")):
            call.command.hides(f"{call.name} runs {quote(word.text)}, which is only known when it runs")
        _scan_code(call, word)
    in_place = call.name in ("perl", "ruby") and found.has("-i")
    for word in found.operands:
        call.use(word, "written" if in_place else "other")
    if modules and modules[0].value is None:
        call.command.hides(f"the module {quote(modules[0].text)} is only known when it runs")
    elif modules and call.command.text.split(" ")[1:3] == ["-m", modules[0].text]:
        call.command.prefix = " ".join(call.command.text.split(" ")[:3])
    if modules:
        after = next((index + 1 for index, word in enumerate(call.words) if word.text.endswith(modules[0].text)), 0)
        _start_known(call, [modules[0], *call.words[after:]])


def _start_known(call: ProgramCall, words: Sequence[Word]) -> None:
    """Judge `python -m pip` as pip, and `php artisan` as artisan, where the table knows the program."""
    program = call.shell.programs.get(os.path.basename(words[0].value or "")) if words else None
    if program is not None and program.tier is not Tier.READ_ONLY:
        call.start(words, covered=True)


def _scan_code(call: ProgramCall, code: Word) -> None:
    """Note the paths that code in another language spells out. The code itself is not understood."""
    if "holdgate" in code.text and re.search(_REACHES_THE_GATE, code.text):
        call.command.destroys("its code reaches into holdgate, which only a person may direct", needs=PERSON)
    shows = call.name == "node" and any(word.value in ("-p", "-pe", "--print") for word in call.words)
    call.note_variables([literal(f"print({code.text})") if shows else code], _PRINTS_VARIABLES)
    for path in dict.fromkeys(re.findall(r"""["']([\w~./-]+)(?=["'])""", code.text)):
        if "." in path or "/" in path:
            call.use(join([path]), "other")


HANDLERS: dict[str, Handler] = {
    "bash, sh, dash, zsh, ksh, ash, mksh, fish, csh, tcsh": _shell,
    ", ".join(_INLINE_CODE): _interpreter,
    "source, .": _source,
    "env": _env,
    "holdgate rehearse": _rehearse,
    "xargs": _xargs,
}
