"""Reading JSON that has comments, and changing it while its comments and layout stay."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_BLANKS = " \t\r\n"
"""Only these may stand between values. A comment may end in other white space, which must stay inside it."""
_STRING_OR_COMMENT = r'(?s)"(?:\\.|[^"\\])*"|(//[^\n]*|/\*.*?\*/)'


def without_comments(text: str) -> str:
    """The text with blanks for its comments, so that every line and column stays where it is."""
    return re.sub(_STRING_OR_COMMENT, lambda found: re.sub(r".", " ", found[0]) if found[1] else found[0], text)


def with_values(text: str, values: dict[str, Any]) -> str:
    """The text of a JSON object, changed only where it differs from `values`."""
    if not without_comments(text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    editor = _Editor(text)
    start = editor.skip(0)
    return text[:start] + editor.changed(start, values) + text[editor.value_at(start)[1] :]


class _Member(NamedTuple):
    """A member of an object or a list, by its offsets. Its gap has the blanks, comments and comma before it."""

    key: str | None
    value: Any
    gap: int
    start: int
    value_start: int
    end: int


class _Editor:
    def __init__(self, text: str) -> None:
        self.text, self.bare = text, without_comments(text)
        indented = re.search(r'(?m)^([ \t]+)"', self.bare)
        self.step = indented[1] if indented else "  "

    def skip(self, at: int) -> int:
        while self.bare[at] in _BLANKS + ",:":
            at += 1
        return at

    def value_at(self, start: int) -> tuple[Any, int]:
        return json.JSONDecoder().raw_decode(self.bare, start)

    def changed(self, start: int, new: Any) -> str:
        """The text that `new` gets in place of the value at `start`."""
        old, end = self.value_at(start)
        if json.dumps(old) == json.dumps(new):
            return self.text[start:end]
        if type(old) is not type(new) or not isinstance(new, dict | list):
            return self._written(new, self._indent(start))
        members = list(self._members(start))
        kept, added = _paired(members, new)
        text, left = self.text[start], len(kept) + len(added)
        for member in members:
            gap = self._gap(member)
            if member.start in kept:
                left -= 1
                value = self.changed(member.value_start, kept[member.start])
                text = _joined(text, gap + self.text[member.start : member.value_start] + value + "," * bool(left))
            else:
                comments = filter(None, re.findall(_STRING_OR_COMMENT, self.text[member.start : member.end]))
                text = _joined(text, "\n".join([gap.rstrip(_BLANKS), *comments]))
        tail = self.text[members[-1].end if members else start + 1 : end - 1]
        text, closing = _joined(text, tail.rstrip(_BLANKS)), tail[len(tail.rstrip(_BLANKS)) :]
        in_one_line = bool(members) and "\n" not in self.text[start:end]
        indent = self._indent(members[-1].start) if members else self._indent(start) + self.step
        for key, value in added:
            left -= 1
            name = "" if key is None else f"{json.dumps(key, ensure_ascii=False)}: "
            lead, written = (
                (" ", self._written(value)) if in_one_line else (f"\n{indent}", self._written(value, indent))
            )
            text += lead + name + written + "," * bool(left)
        if added and not members:
            closing = f"\n{self._indent(start)}"
        return _joined(text, closing * (len(text) > 1) + self.text[end - 1])

    def _members(self, start: int) -> Iterator[_Member]:
        gap = start + 1
        while self.bare[at := self.skip(gap)] not in "]}":
            key, value_start = None, at
            if self.bare[start] == "{":
                key, key_end = self.value_at(at)
                value_start = self.skip(key_end)
            value, end = self.value_at(value_start)
            yield _Member(key, value, gap, at, value_start, end)
            gap = end

    def _gap(self, member: _Member) -> str:
        return "".join(self.text[at] for at in range(member.gap, member.start) if self.bare[at] != ",")

    def _indent(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _written(self, value: Any, indent: str | None = None) -> str:
        text = json.dumps(value, indent=None if indent is None else self.step, ensure_ascii=False)
        return text.replace("\n", f"\n{indent}")


def _paired(members: list[_Member], new: Any) -> tuple[dict[int, Any], list[tuple[str | None, Any]]]:
    """The new value of each member that stays, by its start, and what is added after them."""
    if isinstance(new, dict):
        keys = {member.key for member in members}
        added = [(key, value) for key, value in new.items() if key not in keys]
        return {member.start: new[member.key] for member in members if member.key in new}, added
    kept, rest = {}, list(new)
    for member in members:
        if rest and rest[0] == member.value:
            kept[member.start] = rest.pop(0)
    return kept, [(None, value) for value in rest]


def _joined(text: str, more: str) -> str:
    """The two texts, with a line break between them where a comment would swallow the second."""
    swallowed = more.partition("\n")[0].strip(_BLANKS) and without_comments(text + "x")[-1] == " "
    return text + "\n" * bool(swallowed) + more
