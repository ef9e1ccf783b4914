"""Walking a script's tree to find every command that would run, and the folder that it would run in."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from holdgate.core._text import quote
from holdgate.policy._shell import _zsh
from holdgate.policy._shell._builtins import check_condition
from holdgate.policy._shell._expansions import WordReader
from holdgate.policy._shell._judge import judge
from holdgate.policy._shell._model import FRESH, Stdin, UnreadableCommand, Word, number_or_nothing, unknown
from holdgate.policy._shell._simple_command import (
    SimpleCommand,
    apply_redirect,
    read_condition,
    read_simple,
    read_stdin,
    read_words,
    skip_blanks,
)
from holdgate.policy._shell._state import Shell
from holdgate.policy._shell._tree import ParsedScript, agree
from holdgate.policy._shell._variables import HERE, Variables

_SIMPLE = frozenset(
    "command declaration_command unset_command variable_assignment variable_assignments file_redirect".split()
)
_BLOCKS = frozenset("program compound_statement do_group if_statement elif_clause else_clause while_statement".split())
_REDIRECTS = ("file_redirect", "herestring_redirect")
_PIPES = ("|", "|&")
_OPERATORS = frozenset([*_PIPES, "&&", "||", "!"])
_LOOPS = ("while_statement", "for_statement", "c_style_for_statement")
_COUNTS = r"(?s)(wc -[lwcm]( <.*)?|date \+%s|seq( \d+){1,3}|nproc|id -[ug])"
_NUMBERS_OF_THE_FORGE = r"gh (pr|issue|run) (view|list)( [\w=./,-]+)* (-q|--jq) \.(\[\d?\]\.)?(number|databaseId)"
_REVISIONS = (
    r"git (branch --show-current|(rev-parse|symbolic-ref)( (-q|--quiet|--short|--verify|--abbrev-ref))* \w[\w/~^.-]*"
    r"|describe( --(tags|always|abbrev=\d+))*|merge-base( \w[\w/~^.-]*)+)"
)
_SCRIPTS = ("program", "command_substitution", "process_substitution")
_MAY_FAIL = r"\$\(\(|\$\[|\$\{(?!\w+\})|\]\+?=|\b(readonly|declare|typeset|shift|exit|return|break|continue)\b"
_MAKES_A_FOLDER = r"mkdir |git clone .*(://|@)"
_MOST_PASSES, _MOST_SOURCES = 16, 8


class ScriptWalker(Shell):
    """Follows the control flow, so that the state holds only what is sure at each command."""

    judge = judge
    _passes = 1
    """How often the loops around the present command are walked."""

    def script(self, text: str) -> None:
        source, outer, count = ParsedScript(text), self.variables, len(self.commands)
        unstable: dict[str, bool] | None = {}
        while unstable is not None:
            del self.commands[count:]
            self.variables = Variables(unstable)
            with self.subshell():
                self._statement(source, source.root)
            unstable = self.variables.misjudged()
        self.variables = outer
        source.check_documents()

    def substitute(self, source: ParsedScript, node: Node | None, text: str) -> Word:
        count = len(self.commands)
        with self.subshell():
            if node is None:
                self._statement(source, source.root)
                source.check_documents()
            else:
                if source.text[node.children[0].end_byte] == "(":
                    raise UnreadableCommand("the parser took arithmetic for a subshell")
                self._block(source, node)
        script = text.strip("$()` ")
        if script == "pwd":
            return HERE._replace(text=text)
        if script in ("mktemp", "mktemp -d"):
            return Word(text, None, "", FRESH)
        # Only a pipeline's last stage prints, and `wc` given no file prints one number.
        if re.fullmatch(_COUNTS, script.rpartition("|")[2].strip()) and not re.search(r"[;&\n#(`]|\|\||\\\|", script):
            last = self.commands[-1].text
            if re.fullmatch(_COUNTS, last) and not re.search(r">|[<>]&", script.replace("2>/dev/null", "")):
                return number_or_nothing(text)
        if len(self.commands) == count + 1 and re.fullmatch(_NUMBERS_OF_THE_FORGE, self.commands[-1].text):
            return number_or_nothing(text) if ">&" not in script and "&>" not in script else unknown(text)
        names_revision = len(self.commands) == count + 1 and re.fullmatch(_REVISIONS, self.commands[-1].text)
        return unknown(text, listed=self.hand_on_names(count))._replace(revision=bool(names_revision))

    def _statement(self, source: ParsedScript, node: Node, redirects: Sequence[Node] = ()) -> None:
        """Walk one statement and the `redirects` after it.

        The grammar hangs them on a whole list, and bash on its last command.
        """
        with self.nested():
            kind = node.type
            if kind in _SIMPLE or (kind == "test_command" and node.children[0].type == "["):
                self._simple(source, node.start_byte, node.end_byte, redirects)
            elif kind == "redirected_statement":
                first, *rest = source.children(node)
                if first.type in _REDIRECTS:
                    self._simple(source, first.start_byte, first.start_byte, [first, *rest, *redirects])
                else:
                    self._statement(source, first, [*rest, *redirects])
            elif kind in ("list", "pipeline", "negated_command"):
                self._chain(source, source.links(node, redirects))
            else:
                stdin, mark = self.stdin, self.mark()
                if redirects:
                    self._simple(source, node.end_byte, node.end_byte, redirects, of_compound=True)
                self._compound(source, node)
                self.stdin = stdin
                if redirects:
                    self.perhaps_skipped(mark)

    def _chain(self, source: ParsedScript, links: Sequence[tuple[Node, Sequence[Node]]]) -> None:
        """Walk commands joined by `|`, `&&` and `||`."""
        after_first, start, operator = None, len(self.commands), ""
        kinds = [node.type for node, _ in links]
        for (node, redirects), kind, following in zip(links, kinds, [*kinds[1:], ""], strict=True):
            if kind in _OPERATORS:
                operator = kind
                if operator in ("&&", "||", "!"):
                    after_first, start = after_first or self.mark(), len(self.commands)
                continue
            if after_first and operator == "||":
                self.perhaps_skipped(after_first)
            if operator in _PIPES or following in _PIPES:
                self._stage(source, node, redirects, start if operator in _PIPES else None, following not in _PIPES)
            else:
                count, moves = len(self.commands), self.moves
                self._statement(source, node, redirects)
                enters = kind == "command" and operator == following == "&&" and len(self.moves) == len(moves) + 1
                if enters and count and re.match(_MAKES_A_FOLDER, self.commands[count - 1].text):
                    self.moves = (*moves, self.moves[-1]._replace(made=True))
            if after_first and operator in ("||", "!"):
                self.perhaps_skipped(after_first)
        if after_first:
            self.perhaps_skipped(after_first)

    def _stage(self, source: ParsedScript, node: Node, redirects: Sequence[Node], fed: int | None, last: bool) -> None:
        """Walk one stage of a pipeline. It is `fed` by the commands from that number on, unless it is the first."""
        moves, count = self.moves, len(self.commands)
        with self.subshell():
            if fed is not None:
                sources = self.commands[max(fed, count - _MOST_SOURCES) :]
                self.stdin = Stdin(piped=True, listed=self.hand_on_names(fed), sources=sources)
            self._statement(source, node, redirects)
            if fed is not None:
                self.lose_order(count)
            if self.zsh and last and self.moves != moves:  # zsh runs the last stage in the shell itself.
                _zsh.object_to(self.note(source.text[node.start_byte : node.end_byte]))

    def _compound(self, source: ParsedScript, node: Node) -> None:
        kind, mark, count = node.type, self.mark(), len(self.commands)
        opening = source.text[node.start_byte : node.start_byte + 2] if kind != "program" else ""
        if opening in ("((", "[["):
            self._test(source, node)
        elif kind == "subshell":
            with self.subshell():
                self._block(source, node)
        elif kind in _BLOCKS:
            self._block(source, node)
        elif kind in _LOOPS:
            self._for(source, node)
        elif kind == "case_statement":
            self._case(source, node)
        elif kind == "function_definition":
            self._function(source, node)
        else:
            raise UnreadableCommand(f"the parser found a {kind.replace('_', ' ')} where a command belongs")
        if kind in _LOOPS:
            self.lose_order(count)
        if kind in _LOOPS and self.moves != mark[0]:
            # Each round starts where the last one ended.
            self.lose_folder(count)
        if kind not in ("compound_statement", "program"):
            self.perhaps_skipped(mark)

    def _block(self, source: ParsedScript, node: Node, children: Sequence[Node] | None = None) -> None:
        children = source.children(node) if children is None else children
        branch, line, line_start = None, self.mark(), node.start_byte
        for index, child in enumerate(children):
            if node.type in _SCRIPTS and index and "\n" in source.text[children[index - 1].end_byte : child.start_byte]:
                # An expansion that fails abandons its line, and the shell carries on with the next.
                if re.compile(_MAY_FAIL).search(source.text, line_start, child.start_byte):
                    self.perhaps_skipped(line)
                line, line_start = self.mark(), child.start_byte
            if child.type == "then":
                branch = self.mark()
            elif branch and child.type in ("elif_clause", "else_clause"):
                self.perhaps_skipped(branch)
            if not child.is_named:
                continue
            if index + 1 < len(children) and children[index + 1].type == "&":
                count = len(self.commands)
                with self.subshell():
                    self._statement(source, child)
                self.in_background += self.commands[count:]
                self.lose_order(count)
            elif child.type == "do_group":
                self._block(source, child)
            else:
                self._statement(source, child)

    def _test(self, source: ParsedScript, node: Node) -> None:
        reader, text = WordReader(self, source, node.start_byte), source.text[node.start_byte : node.end_byte]
        if reader.take(r"\(\("):
            reader.arithmetic("))")
        elif source.breaks_at(node.start_byte + 2):
            words = read_condition(reader)
            self.variables.note_given(command := self.note(text), words)
            check_condition(command, words)
            if self.zsh and re.search(r"[^\s(]\(|-t\s", text):
                _zsh.object_to(self.commands[-1])
        agree(reader.at, node.end_byte)

    def _for(self, source: ParsedScript, node: Node) -> None:
        body, reader = node.children[-1], WordReader(self, source, node.children[0].end_byte)
        skip_blanks(reader)
        name, values = None, [unknown("$@")]
        if reader.take(r"\(\("):
            reader.arithmetic("))")
        elif found := reader.take(r"([A-Za-z_]\w*)(\s+in(?=[\s;]))?"):
            name = found[1]
            if found[2] and node.children[0].type == "for":
                values = read_words(reader) or values
        if node.children[0].type == "select":
            self.assign("REPLY", unknown("$REPLY"), (source.text, node.start_byte, "REPLY"))
        ends = [child for child in node.children if child.start_byte >= reader.at and child.type in (";", "comment")]
        source.among(ends, reader.at, body.start_byte)  # Nothing else may stand before the body.
        if len(values) * self._passes > _MOST_PASSES:
            values = [number_or_nothing("") if all(value.numeric for value in values) else unknown("")]
        self._passes *= len(values)
        for value in values:
            if name:
                self.assign(name, value, (source.text, node.start_byte))
            self.spend(body.end_byte - body.start_byte if len(values) > 1 else 0)
            self._block(source, body)
        self._passes //= len(values)

    def _case(self, source: ParsedScript, node: Node) -> None:
        reader = WordReader(self, source, node.children[0].end_byte)
        skip_blanks(reader)
        reader.pieces()
        keyword, *items, _ = source.among(
            [child for child in node.children if child.start_byte >= reader.at], reader.at, node.end_byte
        )
        if keyword.type != "in" or any(item.type != "case_item" for item in items):
            raise UnreadableCommand("the parser and bash would read a case differently")
        for item in items:
            reader.at = item.start_byte + 1 if item.children[0].type == "(" else item.start_byte
            while read_words(reader) and reader.peek() == "|":
                reader.at += 1
            closing = next(child for child in item.children if child.type == ")")
            agree(reader.at, closing.start_byte)
            mark, body = self.mark(), [child for child in item.children if child.start_byte >= closing.end_byte]
            self._block(source, item, source.among(body, closing.end_byte, item.end_byte))
            self.perhaps_skipped(mark)

    def _function(self, source: ParsedScript, node: Node) -> None:
        children = source.children(node)
        name, body, *redirects = (child for child in children if child.is_named)
        called, count = source.text[name.start_byte : name.end_byte], len(self.commands)
        command = self.note(f"{called}()")
        command.changes(f"it defines the function {quote(called)}, which can stand in for any program")
        self._statement(source, body, redirects)
        if any(each.text.partition(" ")[0] == called for each in self.commands[count:]):
            command.destroys(f"the function {quote(called)} starts itself")

    def _simple(
        self, source: ParsedScript, start: int, end: int, redirects: Sequence[Node], of_compound: bool = False
    ) -> None:
        """Read a command, or only the redirects of a compound one."""
        if redirects:
            end = redirects[-1].end_byte
        self.spend(10 + end - start)
        reader = WordReader(self, source, start)
        while True:
            count = len(self.commands)
            simple = read_simple(reader)
            stdin = (read_stdin(simple, self.hand_on_names(count)) if simple.redirects else None) or self.stdin
            # After a long pipeline, or before a backslash, the grammar can take the next line for more arguments.
            if simple.end >= end or reader.peek() != "\n" or of_compound:
                break
            self._run(source, simple, stdin)
            reader.at = source.next_line(reader.at)
        agree(simple.end, end)
        if of_compound:
            agree(len(simple.words) + len(simple.assignments), 0)
            self.stdin = stdin
        self._run(source, simple, stdin)

    def _run(self, source: ParsedScript, simple: SimpleCommand, stdin: Stdin) -> None:
        moves, mark, raw = self.moves, self.mark(), source.text[simple.start : simple.end]
        if simple.words:
            command = judge(self, simple.words, simple.assignments, stdin, (source.text, simple.start))
            command.written_as = (raw,)
            if simple.words[0].value == "wait":
                self.in_background.clear()
            if not simple.redirects:
                command.also_allowed_as += ((raw, len(raw) if simple.assignments else 0),)
        else:
            self.variables.note_given(command := self.note(raw), [value for _, value in simple.assignments])
            for index, (name, value) in enumerate(simple.assignments):
                self.assign(name, value, (source.text, simple.start, index))
        command.moves = moves
        for redirect in simple.redirects:
            apply_redirect(command, redirect)
            if not redirect.operator.startswith("<<") and (secret := self.variables.secret_in(redirect.target)):
                command.reveals = secret  # An error would name the file.
            command.lists = command.lists and not redirect.operator.startswith("<")
            # A command whose redirect fails does not run.
            if redirect.target.text not in ("/dev/null", "1", "2") or redirect.operator.startswith("<"):
                self.perhaps_skipped(mark)
