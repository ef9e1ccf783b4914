"""Parsing with tree-sitter-bash, and checking its trees, some of which are wrong.

The tree gives the structure: lists, pipelines, loops and the extent of each command. The words of each command are
then read from the text, and the two readings must agree.
"""

import re
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from holdgate.policy._shell._here_documents import DocumentScan, HereDocument
from holdgate.policy._shell._model import UnreadableCommand

BREAKS = " \t\n;&|()<>"
"""The characters that end a word."""

# The grammar takes these for blanks, and bash for letters. One letter for each also makes bytes and characters line up.
_MISREAD = re.compile(r"\\[\\ \t]|[^\t\n -~]")
_PIECE = 512
_MOST_PIPES = 2000
_PARSE_SECONDS = 1
_BASH = Language(tree_sitter_bash.language())


def _for_the_grammar(text: str) -> bytes:
    """Text of the same structure, without the words that the grammar rejects though bash takes them."""
    text = _MISREAD.sub(lambda found: "_" * len(found[0]), text).replace("<>", ">>")
    # It expects a pattern after these, in any command. `!=` is as good in a test, and a plain word elsewhere.
    if "==" in text or "=~" in text:
        text = re.sub(r"(?<=[ \t])==(?=[ \t\n;&|)]|$)" if "[[" in text else r"(?<=[ \t])=[=~]", "!=", text)
    return text.encode("ascii")


def _parse(data: bytes) -> Node:
    """Parse a script.

    The parser's recovery from errors takes quadratic time, so a long text is fed in pieces and can be cut off.
    """
    parser = Parser(_BASH)
    if len(data) <= _PIECE:
        return parser.parse(data).root_node
    # On a pipeline that breaks off, the time goes into one step that cannot be stopped.
    if data.count(b"|") > _MOST_PIPES:
        raise UnreadableCommand(f"it holds more than {_MOST_PIPES:,} pipes")
    deadline = time.thread_time() + _PARSE_SECONDS
    tree = parser.parse(lambda at, _: data[at : at + _PIECE] if time.thread_time() < deadline else b"")
    if time.thread_time() >= deadline:
        raise UnreadableCommand("it takes too long to parse")
    return tree.root_node


def _line_breaks(text: str, start: int, end: int) -> list[int]:
    return [found.start() for found in re.compile("\n").finditer(text, start, end)]


def agree(read: int, parsed: int) -> None:
    """Insist that the text, read by bash's rules, gives what the tree gives."""
    if read != parsed:
        raise UnreadableCommand("the parser and bash would end a command at different places")


class ParsedScript:
    """A script and its tree."""

    def __init__(self, text: str) -> None:
        if "\0" in text or "\1" in text:
            raise UnreadableCommand("it holds a control character that the shell would drop")
        # The grammar knows `time` only as a program.
        self.text = re.sub(r"^\s*time\s+(?=[({]|(for|while) )", "", text) if "time" in text else text
        self.shown = self.text
        """The same length of text, with each here-document as a plain redirect and blanks."""
        self._documents: dict[int, HereDocument] = {}
        if "<<" in text:
            self._take_out_documents()
        self._body_ends = {each.start: each.end for each in self._documents.values() if each.start < len(self.text)}
        self._unmet_markers, self._unmet_bodies = set(self._documents), set(self._body_ends)
        self._starts = sorted(self._body_ends)
        self._quoted_breaks: set[int] = set()
        if "\\\n" in text and re.search(r"[$(]\\\n[^\s\w-]|\$\w*\\\n\w", self.shown):
            raise UnreadableCommand("a line break splits an expansion")
        self.root = _parse(_for_the_grammar(self.shown))
        if self.root.has_error:
            raise UnreadableCommand("it does not parse as bash")
        self.blank(0, min(self.root.start_byte, len(self.text)))
        self.blank(self.root.end_byte, len(self.text))

    def _take_out_documents(self) -> None:
        scan, shown = DocumentScan(self.text), list(self.text)
        scan.script(0)
        for at, (marker_end, start, end, *_) in scan.documents.items():
            shown[at:marker_end] = "<".ljust(marker_end - at, "_")
            shown[start:end] = " " * (end - start)
        for start, end in scan.backticks:
            shown[start:end] = "_" * (end - start)
        self.shown, self._documents = "".join(shown), scan.documents

    def blank(self, start: int, end: int) -> None:
        """Insist that no text between two nodes went unread."""
        if start > end or self.shown[start:end].replace("\\\n", "").strip(" \t\n"):
            raise UnreadableCommand("the parser skipped a part of it")
        for body in self._starts[bisect_right(self._starts, start) : bisect_right(self._starts, end)]:
            if not self._goes_on(body - 1):
                self._unmet_bodies.discard(body)

    def children(self, node: Node) -> list[Node]:
        """The children of a compound node, without comments, each standing as bash would cut it."""
        return self.among(node.children, node.start_byte, node.end_byte)

    def among(self, nodes: Iterable[Node], at: int, end: int) -> list[Node]:
        kept = []
        for child in nodes:
            self.blank(at, child.start_byte)
            at, kind = child.end_byte, child.type
            if kind == "comment":
                if not self.breaks_at(child.start_byte - 1) or self.text.find("\n", child.start_byte) not in (at, -1):
                    raise UnreadableCommand("the parser took part of a word for a comment")
            elif kind[-1] in BREAKS or child.is_named or self.breaks_at(at):
                kept.append(child)
            else:
                raise UnreadableCommand("the parser took part of a word for a keyword")
        self.blank(at, end)
        return kept

    def links(self, node: Node, redirects: Sequence[Node]) -> list[tuple[Node, Sequence[Node]]]:
        """The commands and operators of a chain, in order, however the grammar nested them."""
        links: list[tuple[Node, Sequence[Node]]] = []
        stack = [node]
        # From the last link to the first, since the redirects that follow a chain belong to its last command.
        while stack:
            kind = (node := stack.pop()).type
            if kind in ("list", "pipeline", "negated_command"):
                stack += self.children(node)
            elif kind == "redirected_statement" and node.children[0].type in ("list", "pipeline"):
                first, *rest = self.children(node)
                stack.append(first)
                redirects = [*rest, *redirects]
            else:
                links.append((node, redirects))
                redirects = ()
        return links[::-1]

    def breaks_at(self, at: int) -> bool:
        return at < 0 or self.text[at : at + 1] in BREAKS

    @cached_property
    def substitutions(self) -> dict[int, Node]:
        """Each `$(...)`, `<(...)` and `>(...)`, by where its script starts."""
        found, stack = {}, [self.root]
        while stack:
            node = stack.pop()
            children = node.children
            if children and children[0].type in ("$(", "<(", ">(") and children[-1].type == ")":
                found[children[0].end_byte] = node
            stack += children
        return found

    def document_at(self, at: int) -> HereDocument:
        """The here-document whose `<<` the reading has met there."""
        if at not in self._documents:
            raise UnreadableCommand("a here-document starts where the parser does not expect it")
        self._unmet_markers.discard(at)
        return self._documents[at]

    def next_line(self, at: int) -> int:
        """Where commands go on after the line break at `at`."""
        at += 1
        while at in self._body_ends:
            self._unmet_bodies.discard(at)
            at = self._body_ends[at] + 1
        return at

    def note_quotation(self, start: int, end: int) -> None:
        if self._documents:
            self._quoted_breaks.update(_line_breaks(self.text, start, end))

    def check_documents(self) -> None:
        """Once all is read, insist that each here-document lies where bash would find it."""
        if self._unmet_markers or self._unmet_bodies:
            raise UnreadableCommand("the parser and bash would find a here-document at different places")
        for at, document in self._documents.items():
            for line_break in _line_breaks(self.shown, document.marker_end, document.start - 1):
                if not self._goes_on(line_break) and line_break + 1 not in self._body_ends:
                    raise UnreadableCommand("a here-document's body may start on an earlier line")
            if document.start < document.end and self._script_around(at) != self._script_around(document.start):
                raise UnreadableCommand("a here-document's body lies outside its substitution")

    def _goes_on(self, at: int) -> bool:
        """Whether a line break is quoted, or escaped outside a comment."""
        if at in self._quoted_breaks:
            return True
        line = self.shown[self.shown.rfind("\n", 0, at) + 1 : at]
        return (len(line) - len(line.rstrip("\\"))) % 2 == 1 and "#" not in line

    def _script_around(self, at: int) -> int:
        node = self.root.descendant_for_byte_range(at, at + 1)
        while node is not None and not node.type.endswith("_substitution"):
            node = node.parent
        return -1 if node is None else node.start_byte
