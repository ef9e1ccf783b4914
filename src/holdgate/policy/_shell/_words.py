"""Putting a word together from its pieces, as brace, tilde and file name expansion would."""

import re
from collections.abc import Sequence
from itertools import pairwise, product
from math import prod

from holdgate.policy._rules._paths import escape
from holdgate.policy._shell._model import UNKNOWN, UnreadableCommand, Word, number, unknown

Piece = str | Word
"""Unquoted text, or what a quotation or an expansion gave."""

_MOST_WORDS = 64
_LONGEST_BRACES = 2000
_MANY_NUMBERS = number("{..}")._replace(many=True)


def unquoted(word: Word) -> Word:
    """An expansion outside quotes, which the shell goes on to split and to match against file names."""
    if word.shape == "~":
        return word
    if word.value and not re.search(r"[\s*?\[(]", word.value):
        return word
    shape = word.shape if word.value is None else UNKNOWN
    return word._replace(value=None, head="", shape=shape, splits=True, counted=word.counted and word.numeric)


def join(pieces: Sequence[Piece]) -> Word:
    if len(pieces) == 1 and isinstance(pieces[0], Word):
        return pieces[0]
    # `[` alone is plain text, while `["ab"]` is a pattern.
    closes = any(isinstance(piece, str) and "]" in piece for piece in pieces)
    words = [piece if isinstance(piece, Word) else _bare(piece, closes) for piece in pieces]
    if pieces and isinstance(pieces[0], str) and pieces[0].startswith("~"):
        words[0] = _tilde(words[0])
    for index in range(1, len(words)):
        # After a letter, a number's digits or sign could be part of the syntax, so no stand-in will do.
        if words[index].numeric and words[index].text != words[index].value and _ends_in_name(words, index):
            words[index] = words[index]._replace(value=None, head="", shape="*")
    computed = next((index for index, word in enumerate(words) if word.value is None), len(words))
    head, shapes = "".join(word.head for word in words[: computed + 1]), [word.shape for word in words]
    first = next((index for index, word in enumerate(words) if word.value != ""), 0)
    for index in range(first + 1, len(words)):
        if words[index].value is None and words[index].head == "/":
            # $HOME and $PWD are places only at the start of a path, or after `--flag=`.
            shapes[index] = shapes[index] if shapes[index - 1].endswith("=") else UNKNOWN
    vague = [word for word, shape in zip(words, shapes, strict=True) if UNKNOWN in shape]
    return Word(
        "".join(word.text for word in words),
        head if computed == len(words) else None,
        head,
        "".join(shapes),
        splits=any(word.splits for word in words),
        many=any(word.many for word in words),
        numeric=any(word.numeric for word in words) and all(word.numeric or word.value == "" for word in words),
        expanded=any(word.expanded for word in words),
        counted=bool(vague) and all(word.counted for word in vague),
        listed=bool(vague) and all(word.listed for word in vague) and "".join(shapes).startswith(UNKNOWN),
    )


def _ends_in_name(words: Sequence[Word], index: int) -> bool:
    last = words[index - 1].text[-1:]
    return not last or last.isalnum() or last in "_\\"


def _bare(text: str, closes: bool) -> Word:
    magic = re.search(r"[*?\[]" if closes else r"[*?]", text)
    if magic is None:
        return Word(text, text, text, escape(text), numeric=text.isascii() and text.isdigit())
    # Python's globs lack classes such as [[:alpha:]], so from the first bracket on anything may match.
    shape = text[: text.index("[")] + "*" if re.search(r"\[[:=.]", text) else text.replace("[^", "[!")
    return Word(text, None, text[: magic.start()], shape, many=True)


def _tilde(word: Word) -> Word:
    if re.match(r"~[-+\d]", word.text):
        return unknown(word.text)._replace(many=word.many)
    return word._replace(value=None, head="/")


def expand(pieces: Sequence[Piece]) -> list[Word]:
    """The words that brace expansion makes of one."""
    # One character a piece lets a pattern find the braces that are not quoted.
    mask = "".join(piece if isinstance(piece, str) else "\0" for piece in pieces)
    inner = mask[mask.find("{") : max(mask.rfind("}"), 0)]
    if "," not in inner and ".." not in inner:
        return [join(pieces)]
    if "$" in mask or len(mask) > _LONGEST_BRACES:
        raise UnreadableCommand("its braces could build another expansion")
    parts = re.split(r"(\{[^{}]*\})", mask)
    choices = [_choices(part) if index % 2 else [part] for index, part in enumerate(parts)]
    groups = parts[1::2]
    flat = not any("{" in part or "}" in part for part in parts[::2]) and all(map(_expands, groups))
    too_many = prod(map(len, choices)) > _MOST_WORDS
    if "," not in inner and not any(map(_expands, groups)):
        return [join(pieces)]
    if not flat or too_many or any("\0" in group for group in groups) or _renames(pieces):
        text = join(pieces).text
        head = re.split(r"[{\0*?\[~]", mask, maxsplit=1)[0]
        return [Word(text, None, head, escape(head) + UNKNOWN, splits="\0" in mask, many=True)]
    words, kept = [], [piece for piece in pieces if isinstance(piece, Word)]
    for choice in product(*choices):
        fill = iter(kept)
        texts = [text for text in re.split("([\0\1])", "".join(choice)) if text]
        if texts:
            words.append(join([next(fill) if t == "\0" else _MANY_NUMBERS if t == "\1" else t for t in texts]))
    return words


def _renames(pieces: Sequence[Piece]) -> bool:
    """Whether braces change a variable's name, as in `$a{b,c}`, which reads ab and ac."""
    return any(
        isinstance(piece, Word) and re.fullmatch(r"\$\w+", piece.text) and isinstance(after, str) and after[0] == "{"
        for piece, after in pairwise(pieces)
    )


def _expands(group: str) -> bool:
    return "," in group or ".." in group


def _choices(group: str) -> list[str]:
    body = group[1:-1]
    if "," in body:
        return body.split(",")
    if found := re.fullmatch(r"([1-9]\d?|0)\.\.([1-9]\d?)", body):
        low, high = sorted(map(int, found.groups()))
        return list(map(str, range(low, high + 1))) if high - low < 10 else ["\1"]
    if re.fullmatch(r"[-+]?\d+\.\.[-+]?\d+(\.\.[-+]?\d+)?", body):
        return ["\1"]
    if re.fullmatch(r"[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]", body):
        low, high = sorted((ord(body[0]), ord(body[-1])))
        return list(map(chr, range(low, high + 1)))
    if re.match(r"[A-Za-z]\.\.[A-Za-z](\.\.|$)", body):
        raise UnreadableCommand("a range of letters can yield a backslash or a backtick")
    return [group]


def ansi_c(body: str) -> str:
    """The value of `$'body'`."""

    def decode(found: re.Match[str]) -> str:
        code = found[1]
        if code[0] in "xuU" and len(code) > 1:
            return chr(min(int(code[1:], 16), 0x10FFFF))
        if code[0] in "01234567":
            return chr(int(code, 8) & 0xFF)
        if code in "cx":
            raise UnreadableCommand("it spells a control character")
        return dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True)).get(code, found[0])

    pattern = r"(?s)\\(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8}|[0-7]{1,3}|.)"
    return re.sub(pattern, decode, body).partition("\0")[0]
