"""Finding here-documents, which the parser gets wrong in many of the forms that bash takes.

They are found here first, and the parser is shown a plain redirect and blank lines in their stead. This scan knows
only quotes, comments and brackets, so it is not believed by itself: `ParsedScript.check_documents` insists that the
full reading met each marker as a redirect, and each body between two commands.
"""

import re
from typing import NamedTuple

from holdgate.policy._shell._model import UnreadableCommand

_SKIPPED = r"""\\.|`(?:[^`\\]|\\.)*`"""
_QUOTED = r"""\$'(?:[^'\\]|\\.)*'|'[^']*'"""
_TOKENS = {
    "script": rf"""(?s){_SKIPPED}|{_QUOTED}|(?<![^ \t\n;&|(])#[^\n]*|\$?\(\(|[$<>]?\(|\$\{{|<<<|<<-?|[")\n]""",
    '"': rf"""(?s){_SKIPPED}|\$\(\(?|\$\{{|\"""",
    "${": rf"""(?s){_SKIPPED}|{_QUOTED}|\$\(\(?|\$\{{|["}}]""",
    "((": r"""\$\((?!\()|[()]""",
}
_WORD = r"""[ \t]*(?!#)((?:[^ \t\n;&|()<>'"\\`$]|\$(?![({\['"])|\\[^\n]|'[^'\n]*'|"(?:[^"\\\n`$]|\$(?![({\[]))*")+)"""
_MARKER = rf"{_WORD}(?=[ \t\n;&|)]|[<>](?!\()|\Z)"


_Marker = tuple[re.Match[str], re.Match[str]]
"""A `<<`, and the word after it."""


class HereDocument(NamedTuple):
    marker_end: int
    start: int
    """Of its body. That is the end of the script if no line follows the marker."""
    end: int
    """After its closing line, but before that line's break."""
    body: str
    quoted: bool


class DocumentScan:
    def __init__(self, text: str) -> None:
        self.text = text
        self.documents: dict[int, HereDocument] = {}
        """By where the `<<` stands."""
        self.backticks: list[tuple[int, int]] = []
        """Scripts in backticks that hold a `<<`. They are parsed again by themselves."""

    def script(self, at: int, nested: bool = False) -> int:
        """Scan commands. Gives where they end, which for a `nested` script is after its closing bracket."""
        waiting: list[_Marker] = []
        tokens, depth = re.compile(_TOKENS["script"]), 0
        while found := tokens.search(self.text, at):
            token, at = found[0], found.end()
            if token in ("<<", "<<-"):
                if (word := re.compile(_MARKER).match(self.text, at)) is None:
                    raise UnreadableCommand("a here-document's marker is not plain")
                waiting.append((found, word))
                at = word.end()
            elif token == "\n":
                at, waiting = self._bodies(waiting, at, nested), []
            elif token == "(":
                depth += 1
            elif token == ")" and depth:
                depth -= 1
            elif token == ")" and nested:
                if waiting:
                    raise UnreadableCommand("a here-document's body lies outside its substitution")
                return at
            else:
                at = self._past(found)
        self._bodies(waiting, len(self.text), nested)
        return len(self.text)

    def _past(self, found: re.Match[str]) -> int:
        """Where the quotation or expansion that starts with this token ends."""
        token, at = found[0], found.end()
        if token in ("$(", "<(", ">("):
            return self.script(at, nested=True)
        if token in ("((", "$(("):
            return self._arithmetic(at)
        if token in ('"', "${"):
            tokens, closing = re.compile(_TOKENS[token]), '"' if token == '"' else "}"
            while (inner := tokens.search(self.text, at)) and inner[0] != closing:
                at = self._past(inner)
            return inner.end() if inner else len(self.text)
        if token.startswith("`") and "<<" in token:
            self.backticks.append((found.start() + 1, at - 1))
        return at

    def _arithmetic(self, at: int) -> int:
        tokens, depth = re.compile(_TOKENS["(("]), 2
        while depth and (found := tokens.search(self.text, at)):
            depth += {"(": 1, ")": -1}.get(found[0], 0)
            at = self._past(found)
        return len(self.text) if depth else at

    def _bodies(self, markers: list[_Marker], at: int, nested: bool) -> int:
        for operator, word in markers:
            document = self.documents[operator.start()] = self._body(operator[0], word, at, nested)
            at = document.end + 1 if self.text.startswith("\n", document.end) else document.end
        return at

    def _body(self, operator: str, word: re.Match[str], start: int, nested: bool) -> HereDocument:
        """Read a here-document's body. Without a closing line, bash takes all that is left."""
        delimiter = re.sub(r"""\\(.)|'([^']*)'|"([^"]*)\"""", r"\1\2\3", word[1])
        quoted = delimiter != word[1]
        pattern = re.compile(r"[^\n]*" if quoted else r"(?s)(?:[^\n\\]|\\.?)*")
        lines, at, end = [], start, len(self.text)
        while at < len(self.text) and (found := pattern.match(self.text, at)):
            whole = found[0] if quoted else re.sub(r"(\\\\)|\\\n", r"\1", found[0])
            line = whole.lstrip("\t") if operator == "<<-" else whole
            if delimiter in (line, whole):
                end = found.end()
                break
            # Inside `$(...)`, bash also ends the body at `EOF)`.
            if nested and line.startswith(delimiter) and ")" in line[len(delimiter) :]:
                if whole != found[0] or not line.startswith(f"{delimiter})"):
                    raise UnreadableCommand("shells differ on where a here-document ends")
                end = found.end() - len(line) + len(delimiter)
                break
            lines.append(f"{line}\n")
            at = found.end() + 1
        return HereDocument(word.end(), start, end, "".join(lines), quoted)
