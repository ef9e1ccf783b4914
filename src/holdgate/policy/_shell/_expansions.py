"""Reading quotations and expansions from the text, by bash's rules. The tree misses some that run commands."""

import re
from collections.abc import Sequence

from holdgate.core._text import quote
from holdgate.policy._shell import _zsh
from holdgate.policy._shell._here_documents import DocumentScan
from holdgate.policy._shell._model import UnreadableCommand, Word, literal, number, number_or_nothing, unknown
from holdgate.policy._shell._state import Shell
from holdgate.policy._shell._tree import ParsedScript
from holdgate.policy._shell._words import Piece, ansi_c, expand, join, unquoted

_PLAIN = r"""[^ \t\n;&|()<>'"\\$`]+"""
_INERT = r"""[^"'\\$`(){}\[\]<>]+"""
_VARIABLE = r"\$([A-Za-z_][A-Za-z_0-9]*|[0-9@*#?$!-])"
_NOT_CLOSED, _NOT_KNOWN = "a quotation is not closed", "it holds an expansion that is not known"
_DESCRIPTOR = Word("", None, "/dev/fd/", "/dev/fd/63")


class WordReader:
    """A position in a script. Whatever it reads past has been analysed."""

    def __init__(self, shell: Shell, source: ParsedScript, at: int) -> None:
        self.shell, self.source, self.text, self.at = shell, source, source.text, at

    def document(self, body: str) -> Word:
        """What the body of a here-document whose marker is not quoted expands to."""
        reader = WordReader(self.shell, self.source, 0)
        reader.text = body
        return reader.double_quoted(in_document=True)

    def peek(self, count: int = 1) -> str:
        return self.text[self.at : self.at + count]

    def take(self, pattern: str) -> re.Match[str] | None:
        """Read past a pattern, if it stands here."""
        if found := re.compile(pattern).match(self.text, self.at):
            self.at = found.end()
        return found

    def expect(self, pattern: str, fault: str) -> re.Match[str]:
        if (found := self.take(pattern)) is None:
            raise UnreadableCommand(fault)
        return found

    def check_zsh(self, pattern: str) -> None:
        """Object to what stands here, if zsh would read it in its own way."""
        if self.shell.zsh and (found := re.compile(pattern).match(self.text, self.at)):
            _zsh.object_to(self.shell.note(found[0]))

    def pieces(self) -> list[Piece]:
        """Read one word. There are no pieces where an operator, a blank or the end stands."""
        pieces: list[Piece] = []
        self.check_zsh(_zsh.WORD_START)
        while True:
            piece: Piece | None
            if found := self.take(_PLAIN):
                piece = found[0]
            elif self.peek(2) == "\\\n":
                self.at += 2
                continue
            elif (piece := self._special(quoted=False)) is None:
                if self.shell.zsh and _zsh.closes_group([each for each in pieces if isinstance(each, str)]):
                    _zsh.object_to(self.shell.note("}"))
                return pieces
            if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
                pieces[-1] += piece
            else:
                pieces.append(piece)

    def expand(self, pieces: Sequence[Piece]) -> list[Word]:
        words = expand(pieces)
        self.shell.spend(sum(10 + len(word.text) for word in words[1:]))
        return words

    def _special(self, quoted: bool) -> Piece | None:
        start, first, two = self.at, self.peek(), self.peek(2)
        if first == "\\":
            self.at += len(two)
            return literal(two[-1])
        if first in ("'", '"') or two in ("$'", '$"'):
            self.check_zsh(_zsh.QUOTATION)
            quotation = self._quotation()
            if self.text is self.source.text:
                self.source.note_quotation(start, self.at)
            return quotation
        if two in ("<(", ">("):
            self._substitution(start + 2)
            return _DESCRIPTOR._replace(text=self.text[start : self.at])
        if first in ("$", "`"):
            word = self._expansion(quoted)
            return "$" if word is None else word if quoted else unquoted(word)
        return None

    def _quotation(self) -> Word:
        if self.peek() == "'":
            return literal(self.expect(r"'([^']*)'", _NOT_CLOSED)[1])
        if self.peek(2) == "$'":
            return literal(ansi_c(self.expect(r"(?s)\$'((?:[^'\\]|\\.)*)'", _NOT_CLOSED)[1]))
        self.take(r'\$?"')
        return self.double_quoted()

    def double_quoted(self, in_document: bool = False) -> Word:
        """Read past the closing quote or, in a here-document, to the end."""
        pieces: list[Piece] = []
        closing = "" if in_document else '"'
        while (first := self.peek()) != closing:
            if not first:
                raise UnreadableCommand(_NOT_CLOSED)
            if first in "$`":
                pieces.append(self._expansion(quoted=True, in_document=in_document) or literal("$"))
            elif first == "\\" and (escaped := self.take(rf"\\([$`\\\n{closing}])")):
                pieces.append(literal(escaped[1].strip("\n")))
            else:
                pieces.append(literal(self.expect(f"{_INERT}|.", _NOT_CLOSED)[0]))
        self.at += len(closing)
        return join(pieces or [literal("")])

    def _expansion(self, quoted: bool, in_document: bool = False) -> Word | None:
        """Read what starts with `$` or a backtick. None means a plain dollar sign."""
        with self.shell.nested():
            start = self.at
            self.check_zsh(_zsh.EXPANSION)
            if self.peek() == "`":
                return self._backticks(quoted and not in_document)
            if opening := self.take(r"\$\(\(|\$\["):
                self.arithmetic("]" if opening[0] == "$[" else "))")
                return number(self.text[start : self.at])
            if self.peek(2) == "$(":
                return self._substitution(start + 2)
            if self.peek(2) == "${":
                return self._parameter(quoted)
            if found := self.take(_VARIABLE):
                return self._variable(found[1], found[0])._replace(splits=found[1] == "@")
            self.at += 1
            return None

    def _variable(self, name: str, text: str) -> Word:
        word = self.shell.variables.read(name, text)
        self.shell.spend(max(len(word.text), len(word.shape)))
        return word

    def _backticks(self, quoted: bool) -> Word:
        found = self.expect(r"(?s)`((?:[^`\\]|\\.)*)`", "a backtick is not closed")
        script = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", found[1])
        return self.shell.substitute(ParsedScript(script), None, found[0])

    def _substitution(self, inside: int) -> Word:
        if self.text is self.source.text and (node := self.source.substitutions.get(inside)):
            self.at = node.end_byte
            return self.shell.substitute(self.source, node, self.text[inside - 2 : self.at])
        # The tree has no node for one in a here-document, so it is parsed by itself.
        self.at = DocumentScan(self.text).script(inside, nested=True)
        text = self.text[inside - 2 : self.at]
        self.shell.spend(len(text))
        alone = ParsedScript(f": {text}")
        if (node := alone.substitutions.get(4)) is None or node.end_byte != len(alone.text):
            raise UnreadableCommand("the parser missed a substitution")
        word = self.shell.substitute(alone, node, text)
        alone.check_documents()
        return word

    def _parameter(self, quoted: bool) -> Word:
        found = self.expect(r"\$\{([#!]?)([A-Za-z_][A-Za-z_0-9]*|[0-9]+|[@*#?$!-])(\[[@*]\])?", _NOT_KNOWN)
        sign, name, start = found[1], found[2], found.start()
        if self.peek() == "[":
            self.at += 1
            self.arithmetic("]")
        operator = self.peek(2)
        if not re.match(r"[-}:=?+#%/^,*]|@[A-Za-z}]", operator):
            raise UnreadableCommand(_NOT_KNOWN)
        if operator[:1] == ":" and operator[1:] not in "-=?+":
            self.at += 1
            self.arithmetic("}")
        else:
            self._operand(quoted)
        text = self.text[start : self.at]
        if (sign == "!" and not (found[3] and operator[:1] == "}")) or operator == "@P":
            self.shell.note(text).hides(f"{quote(text)} can run whatever a variable holds")
            self._note_error(f"${name} ${self.shell.variables.read(name, '').value}")
        if "?" in operator[: 1 + operator.startswith(":")]:  # The rest is the message of its error.
            self._note_error(self.text[found.end() : self.at])
        if operator[:1] == "=" or operator == ":=":
            self.shell.assign(name, unknown(text), (self.text, start))
        if text == f"${{{name}}}" and name != "@":
            return self._variable(name, text)
        return number(text) if sign == "#" and operator[:1] == "}" else unknown(text)._replace(splits="@" in text)

    def _note_error(self, text: str) -> None:
        """Note a secret in text that the shell prints if an expansion fails."""
        if secret := self.shell.variables.secret_in(unknown(text)):
            self.shell.note(text).reveals = secret

    def _operand(self, quoted: bool) -> None:
        """Read the rest of `${name...}`."""
        while (first := self.peek()) != "}":
            start = self.at
            if not first or (quoted and self.peek(2) in ("<(", ">(")):
                raise UnreadableCommand(_NOT_KNOWN)
            if self._special(quoted) is None:
                self.at += 1
            # Within double quotes, whether single quotes protect depends on the operator and on the shell.
            read = self.text[start : self.at]
            if quoted and read.startswith(("'", "$'")) and (read[0] == "$" or re.search(r'[$`"}\\]', read)):
                raise UnreadableCommand("its quotes are read differently from shell to shell")
        self.at += 1

    def arithmetic(self, closing: str) -> None:
        """Read up to `closing`. Arithmetic evaluates what a variable holds, and `a[$(command)]` there would run."""
        start, depth, parts, proven = self.at, 0, [], True
        while depth or not self.text.startswith(closing, self.at):
            first = self.peek()
            if not first or depth < 0 or first in "'\\":
                raise UnreadableCommand("its arithmetic cannot be followed")
            if first in '$`"':
                piece = self._special(quoted=True)
                proven = proven and isinstance(piece, Word) and piece.numeric
                parts.append("\0")
            else:
                depth += (first in "([") - (first in ")]")
                parts.append(first)
                self.at += 1
        self.at += len(closing)
        expression, text = "".join(parts), self.text[start : self.at - len(closing)].strip()
        assigns, indent = re.search(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--", expression), re.match(r"\s*", expression)
        for found in re.finditer(r"(?<![\w#])([A-Za-z_]\w*)\s*(=(?!=))?", expression):
            proven = proven and bool(found[2] or self.shell.variables.read(found[1], "").numeric)
            if assigns:
                # Only an assignment that comes first is sure to happen.
                mark = self.shell.variables.mark()
                self.shell.assign(found[1], number_or_nothing(found[1]), (self.text, start))
                if indent and found.start() > indent.end():
                    self.shell.variables.forget_since(mark)
        self._note_error(re.sub(r"(?<![\w$#{])(?=[A-Za-z_])", "$", text) if not proven else "")
        if not proven or re.search(r"\[|\w\0|\0\w|(?<!\d)#", expression):
            self.shell.note(text).changes(f"the arithmetic {quote(text)} would run any command hidden in its values")
