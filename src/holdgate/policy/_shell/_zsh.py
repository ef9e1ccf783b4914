"""What zsh reads otherwise than bash, with its default options. A command that holds any of it is not proven.

Most of zsh's own syntax is an error to bash, and so is never trusted. This is the rest: text that is harmless to bash,
while zsh would run a command or name another file.
"""

import re
from collections.abc import Sequence
from itertools import cycle

from holdgate.core._text import quote
from holdgate.policy._shell._model import Invocation, Word

EXPANSION = r"\$[~=^+]+[\w{]|\$#\w|\$(\w+|[@*?$#!-])(\[|:[aAcefFghlPqQrsStuwWx&])|\$\{\w+:[A-Za-z]"
"""Flags that match or split a value, subscripts, and modifiers such as `$file:r`."""
QUOTATION = r"""\$"|\$'[^']*\\[CM]"""
WORD_START = r"=[\w./]+|~[A-Za-z_\[]\w*"
"""A program's path, and a folder that a variable names."""
REDIRECT = r"\d*(<\d*-\d*>|>>?&?!|>>[&|])|&>>?[!|]"
"""A range of numbers in a file's name, and more ways to overwrite a file."""

_SPECIAL = frozenset(
    """NULLCMD READNULLCMD STTY ARGV0 TMPPREFIX COLUMNS LINES SHLVL KEYTIMEOUT LISTMAX SAVEHIST BAUD ERRNO GID EGID
    OPTIND TRY_BLOCK_ERROR TRY_BLOCK_INTERRUPT ZLE_RPROMPT_INDENT USERNAME REPORTTIME REPORTMEMORY argv histchars
    manpath mailpath commands functions aliases galiases saliases options nameddirs dirstack""".split()
)
"""Variables on which zsh acts. It takes the value of a numeric one for arithmetic, which can run a command."""
_ARITHMETIC = frozenset("exit return break continue shift".split())


def object_to(command: Invocation) -> None:
    command.doubts(f"zsh reads {quote(command.text)} otherwise than bash")


def closes_group(unquoted: Sequence[str]) -> bool:
    """Whether a word's unquoted pieces end in a brace with which zsh would end a group, without a `;` before it."""
    text = "".join(unquoted)
    return text.endswith("}") and text.count("}") > text.count("{")


def is_special(name: str, value: Word) -> bool:
    return name in _SPECIAL and not (value.numeric and name in ("COLUMNS", "LINES"))


def differs(program: str, words: Sequence[Word]) -> bool:
    """Whether zsh's own command of this name may do more with these arguments than bash's."""
    if program in _ARITHMETIC:
        return not all(word.numeric for word in words)
    if program == "printf":
        return _prints_arithmetic(words[1:] if words and words[0].value == "--" else words)
    if program in ("test", "["):
        return any(word.value == "-t" for word in words) and not any(word.numeric for word in words)
    if program == "read":
        return any(word.head.startswith("-") and word.value != "-r" for word in words)
    if program == "set":
        return any(re.match(r"[-+]\w*[TE]", word.text) for word in words)
    return program == "hash" and any(word.value is None or "=" in word.value for word in words)


def _prints_arithmetic(words: Sequence[Word]) -> bool:
    """Whether printf may be given a variable's name for a number. zsh evaluates that."""
    if not words:
        return False
    conversions = re.findall(r"%[^a-zA-Z%]*[a-zA-Z]", (words[0].value or "%*d").replace("%%", ""))
    numbers = [each[-1] not in "sbqc" or "*" in each for each in conversions]
    in_order = all(word.single for word in words) and not re.search(r"[*$]", "".join(conversions))
    taken = zip(cycle(numbers if in_order else [any(numbers)]), words[1:], strict=False)
    return any(is_number and not (word.numeric or _is_inert(word)) for is_number, word in taken)


def _is_inert(word: Word) -> bool:
    """Whether a word, taken for arithmetic, names no variable."""
    return word.value is not None and not re.search(r"[A-Za-z_$`\[]", word.value)
