"""Reading a simple command from the text: its assignments, words and redirects."""

import re
from typing import NamedTuple

from holdgate.core._text import quote
from holdgate.policy._shell import _zsh
from holdgate.policy._shell._expansions import WordReader
from holdgate.policy._shell._model import UNKNOWN, Invocation, Stdin, UnreadableCommand, Word, literal, unknown
from holdgate.policy._shell._words import Piece, join

_SPACE = r"(?:[ \t\n]|\\\n)*"
_ENDS_COMMAND = frozenset(["", *"#\n;&|()"])
_REDIRECT = r"(\d*|\{\w+\})(<<<|<<-?|<>|<&|>&|>>|>\||[<>](?!\())|(&>>?)"
_ASSIGNMENT = r"([A-Za-z_][A-Za-z_0-9]*)(\[|\+?=)"
RESERVED = frozenset(
    "if then elif else fi for select in while until do done case esac function coproc { } [[ ! ]]".split()
)
DECLARERS = ("export", "local", "declare", "typeset", "readonly")


class Redirect(NamedTuple):
    operator: str
    target: Word
    """A here-document's is its body."""
    descriptor: str


class SimpleCommand:
    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.assignments: list[tuple[str, Word]] = []
        self.words: list[Word] = []
        self.redirects: list[Redirect] = []


def skip_blanks(reader: WordReader) -> None:
    reader.take(r"(?:[ \t]|\\\n)*")


def read_simple(reader: WordReader) -> SimpleCommand:
    """Read as far as bash would: up to an operator, a comment or the end of the line."""
    skip_blanks(reader)
    simple = SimpleCommand(reader.at)
    while (first := reader.peek()) not in _ENDS_COMMAND or reader.peek(2) == "&>":
        if found := re.compile(_REDIRECT).match(reader.text, reader.at):
            simple.redirects.append(_redirect(reader, found))
        elif (not simple.words or simple.words[0].text in DECLARERS) and (found := reader.take(_ASSIGNMENT)):
            name, value = _assignment(reader, found)
            if simple.words:
                simple.words.append(join([f"{name}=", value]))
            else:
                simple.assignments.append((name, value))
        elif pieces := reader.pieces():
            if not simple.words and len(pieces) == 1 and pieces[0] in RESERVED:
                raise UnreadableCommand(f"the parser took the keyword {quote(str(pieces[0]))} for a program")
            simple.words += reader.expand(pieces)
        else:
            break
        simple.end = reader.at
        skip_blanks(reader)
    if first == "(":
        raise UnreadableCommand("a bracket stands inside a command")
    return simple


def _redirect(reader: WordReader, found: re.Match[str]) -> Redirect:
    reader.check_zsh(_zsh.REDIRECT)
    if (found[1] or "").startswith("{"):
        reader.shell.assign(found[1][1:-1], unknown(found[1]), (reader.text, found.start()))
    if found[2] in ("<<", "<<-"):
        reader.at, _, _, body, quoted = reader.source.document_at(found.start(2))
        reader.shell.spend(len(body))
        return Redirect(found[2], Word(body, body, body, "") if quoted else reader.document(body), found[1])
    reader.at = found.end()
    skip_blanks(reader)
    pieces = [] if reader.peek() == "#" else reader.pieces()
    if not pieces:
        raise UnreadableCommand("a redirect has no target")
    words = reader.expand(pieces)
    target = words[0] if len(words) == 1 else unknown(join(pieces).text)
    return Redirect(found[2] or found[3], target, found[1] or "")


def _assignment(reader: WordReader, found: re.Match[str]) -> tuple[str, Word]:
    start, whole = found.start(), found[2] == "="
    if found[2] == "[":
        reader.arithmetic("]")
        if not reader.peek(2).lstrip("+").startswith("="):
            raise UnreadableCommand("a program's name holds a subscript")
        reader.at += 2 if reader.peek() == "+" else 1
    if reader.peek() == "(":
        _array(reader)
        return found[1], unknown(reader.text[found.end() : reader.at])
    # A value is neither split nor matched against file names.
    value = join([_as_text(piece, index) for index, piece in enumerate(reader.pieces())])
    return found[1], value._replace(splits=False, many=False) if whole else unknown(reader.text[start : reader.at])


def _as_text(piece: Piece, index: int) -> Piece:
    if isinstance(piece, Word) or (index == 0 and piece.startswith("~")):
        return piece
    return unknown(piece) if ":~" in piece else literal(piece)


def _array(reader: WordReader) -> None:
    reader.at += 1
    while not reader.take(rf"{_SPACE}\)"):
        reader.take(_SPACE)
        if reader.peek() in ("[", "#") or not (pieces := reader.pieces()):
            raise UnreadableCommand("an array holds more than plain words")
        reader.expand(pieces)


def read_words(reader: WordReader) -> list[Word]:
    words: list[Word] = []
    skip_blanks(reader)
    while reader.peek() != "#" and (pieces := reader.pieces()):
        words += reader.expand(pieces)
        skip_blanks(reader)
    return words


def read_condition(reader: WordReader) -> list[Word]:
    """The words between `[[` and `]]`."""
    words: list[Word] = []
    reader.at += 2
    while reader.peek() not in ("", ";", "#"):
        pieces = reader.pieces()
        if pieces == ["]]"]:
            return words
        if pieces:
            words.append(join(pieces))
        else:
            reader.at += 1
    raise UnreadableCommand("a [[ test ]] cannot be followed")


def read_stdin(simple: SimpleCommand, listed: bool) -> Stdin | None:
    """The input that a command's redirects give it. `listed` says that its substitutions only list files."""
    stdin = None
    for operator, target, descriptor in simple.redirects:
        if operator.startswith("<<"):
            # On another descriptor it may be read or not, and what was piped in is still there.
            if descriptor.lstrip("0") == "":
                stdin = Stdin(text=target, listed=operator == "<<<" and target.listed)
            else:
                stdin = Stdin(piped=True, text=stdin.text if stdin and stdin.text else target)
        elif operator in ("<", "<&", "<>"):
            generated = target.head == "/dev/fd/" or operator == "<&"
            stdin = Stdin(piped=generated, listed=generated and listed)
    return stdin


def apply_redirect(command: Invocation, redirect: Redirect) -> None:
    operator, target, descriptor = redirect
    duplicates = operator in ("<&", ">&") and re.fullmatch(r"\d+-?|-", target.value or "")
    onto_output = descriptor.lstrip("0") in ("1", "2") if descriptor else operator == ">&"
    if onto_output and (operator == "<" or (duplicates and target.text not in ("1", "2", "-"))):
        command.changes("it puts another file behind /dev/stdout or /dev/stderr, through which that can be written")
        command.words = None
    if duplicates or operator.startswith("<<") or target.is_process:
        return
    if any(device.startswith(target.head[:9]) for device in ("/dev/tcp/", "/dev/udp/")) and _may_be_socket(target):
        command.changes(f"the redirect to {quote(target.text)} could open a network connection")
        command.words = None
    command.uses(target, "file" if operator in ("<", "<&") else "written", redirect=True)


def _may_be_socket(target: Word) -> bool:
    if target.value is not None:
        return len(target.value) > 9
    # A glob gives files that exist, and no search lists a socket.
    return len(target.head) >= 9 or (not target.listed and UNKNOWN in target.shape and target.shape[0] not in "~.")
