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


class HereDocument(NamedTuple):
    marker_end: int
    start: int
    """Of its body. That is the end of the script if no line follows the marker."""
    end: int
    """After its closing line, but before that line's break."""
    body: str
    quoted: bool


class _Marker(NamedTuple):
    start: int
    end: int
    delimiter: str
    quoted: bool
    strips_tabs: bool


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
                waiting.append(self._marker(found))
                at = waiting[-1].end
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

    def _marker(self, operator: re.Match[str]) -> _Marker:
        found = re.compile(_MARKER).match(self.text, operator.end())
        if found is None:
            raise UnreadableCommand("a here-document's marker is not plain")
        delimiter = re.sub(r"""\\(.)|'([^']*)'|"([^"]*)\"""", r"\1\2\3", found[1])
        return _Marker(operator.start(), found.end(), delimiter, delimiter != found[1], operator[0] == "<<-")

    def _bodies(self, markers: list[_Marker], at: int, nested: bool) -> int:
        for marker in markers:
            document = self.documents[marker.start] = self._body(marker, at, nested)
            at = document.end + 1 if self.text.startswith("\n", document.end) else document.end
        return at

    def _body(self, marker: _Marker, start: int, nested: bool) -> HereDocument:
        """Read a here-document's body. Without a closing line, bash takes all that is left."""
        pattern = re.compile(r"[^\n]*" if marker.quoted else r"(?s)(?:[^\n\\]|\\.?)*")
        lines, at, end = [], start, len(self.text)
        while at < len(self.text) and (found := pattern.match(self.text, at)):
            whole = found[0] if marker.quoted else re.sub(r"(\\\\)|\\\n", r"\1", found[0])
            line = whole.lstrip("\t") if marker.strips_tabs else whole
            if marker.delimiter in (line, whole):
                end = found.end()
                break
            # Inside `$(...)`, bash also ends the body at `EOF)`.
            if nested and line.startswith(marker.delimiter) and ")" in line[len(marker.delimiter) :]:
                if whole != found[0] or not line.startswith(f"{marker.delimiter})"):
                    raise UnreadableCommand("shells differ on where a here-document ends")
                end = found.end() - len(line) + len(marker.delimiter)
                break
            lines.append(f"{line}\n")
            at = found.end() + 1
        return HereDocument(marker.end, start, end, "".join(lines), marker.quoted)
