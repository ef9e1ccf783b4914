"""Judging awk, whose program is read well enough to see what it writes, reads and runs."""

import re

from holdgate.core._text import quote
from holdgate.policy._shell._call import ProgramCall
from holdgate.policy._shell._programs._spec import ProgramSpec
from holdgate.policy._shell._sed import ScriptEffects, note_effects

_AWK = ProgramSpec("-Fv= -f=file -i= -bP --field-separator= --assign= --posix --traditional --csv", ordered=True)
_TOKEN = r"""(?sx) [ \t]+ | (?<!\w)\\\n | \#[^\n]* | "(?:[^"\\\n]|\\.)*" | [A-Za-z_]\w*
    | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)? | \|\| | && | >> | [<>=!]= | \+\+ | -- | [^"\\]"""
_BRACKETS = r"\[(?:\^|(?!\^))(?:\]|(?!\]))(?:\[:\w+:\]|(?!\[:\w+:\])[^\]/\\\n]|\\[^\]/\n])*\]"
"""Each choice excludes the others, so that a failure takes no time to find."""
_REGEX = rf"(?s)(?:[^/\\\n\[]|\\.|{_BRACKETS})*/"
_TAKES_OPERAND = frozenset("print printf return in case do else exit delete".split())
_CONTROLS = ("if", "while", "for", "switch")
_STREAMS = ('"/dev/stderr"', '"/dev/stdout"', '"/dev/null"')
_OPENS_FILES = ("ARGV", "ARGC", "SYMTAB", "extension")


def awk(call: ProgramCall) -> None:
    found = call.read(_AWK)
    files = found.operands
    if found.strays or found.has("-f"):
        call.command.doubts("awk is given a program that is not analysed")
    elif files:
        program, *files = files
        call.note_variables([program], r"""\bENVIRON\b(?:\["(\w+)"\])?""")
        note_effects(call, None if program.value is None else _effects(program.value))
    if found.has("-i"):
        call.command.changes("awk -i loads code, and can edit files in place")
    for file in files:
        if file.head.startswith("/inet"):
            call.command.changes(f"awk opens a network connection for {quote(file.text)}")
        if not re.match(r"[A-Za-z_]\w*=", file.head):
            call.use(file, "written" if found.has("-i") else "file")


def _effects(program: str) -> ScriptEffects | None:
    """What an awk program writes, reads and runs, or None if it cannot be followed."""
    tokens = _tokens(program)
    if tokens is None:
        # Where awks disagree about a slash, only text without any sign of an effect is safe.
        risky = re.search(r"system|getline|ARG[VC]|SYMTAB|extension|[@>]|(?<!\|)\|(?!\|)|\\\n", program)
        return None if risky else ScriptEffects([], [])
    effects, depth, printing, getting = ScriptEffects([], []), 0, None, False
    for index, token in enumerate(tokens):
        if token in ("system", "|", "@"):
            return effects._replace(runs=True)
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token in _OPENS_FILES or (getting and token == "<"):
            effects.reads.append(_file(tokens[index + 1 : index + 3]) if token == "<" else None)
        elif token in (">", ">>", ">=") and printing is not None and depth <= printing:
            target = tokens[index + 1 : index + 3]
            if _file(target) is None or target[0] not in _STREAMS:
                effects.writes.append(_file(target))
        elif token in ("print", "printf"):
            printing = depth
        elif token in (";", "}") or (token == "\n" and index and _is_operand(tokens[index - 1])):
            printing, getting = None, False
        getting = getting or token == "getline"
    return effects


def _file(tokens: list[str]) -> str | None:
    """The name that a lone string gives."""
    is_string = tokens and tokens[0].startswith('"') and "\\" not in tokens[0]
    return tokens[0][1:-1] if is_string and tokens[1:] in ([], [";"], ["}"], [")"], ["\n"]) else None


def _is_operand(token: str) -> bool:
    return token in (")", "]") or (token not in _TAKES_OPERAND and (token[-1].isalnum() or token[-1] in '_".'))


def _tokens(program: str) -> list[str] | None:
    tokens: list[str] = []
    at, brackets, after_control = 0, [], False
    while at < len(program):
        found = re.compile(_TOKEN).match(program, at)
        if found is None or (found[0][0] in "0123456789." and program[found.end() : found.end() + 1].isalpha()):
            return None
        token, at, last = found[0], found.end(), tokens[-1] if tokens else ";"
        if token[0] in " \t\\#":
            continue
        if token == "/" and (last in ("++", "--", "length", "getline", "$", "case") or (last == ")" and after_control)):
            return None
        if token == "/" and not _is_operand(last):
            if (found := re.compile(_REGEX).match(program, at)) is None:
                return None
            token, at = "0", found.end()
        elif token == "(":
            brackets.append(last in _CONTROLS)
        elif token == ")":
            after_control = not brackets or brackets.pop()
        tokens.append(token)
    return tokens
