"""The user's own words in a thread, and whether a value stands whole in them."""

import re
import unicodedata
from collections.abc import Iterable

from holdgate.core._json import digest
from holdgate.core._text import visible
from holdgate.guards._guarded_call import Setting
from holdgate.ledger._memory import PROMPTS

MOST_CHARACTERS = 1_000_000
"""Of one thread's prompts. Past that the oldest are forgotten, which can only make a guard stricter."""

_QUOTES_AND_BRACKETS = "\"'`<>"
_ENCLOSING = ("Ps", "Pe", "Pi", "Pf")
CLOSING = ".,;:!?…。，、；：！？"
_WORD_END = re.compile(r"\s|\Z")
# All but the signs that `lower` turns into a letter whose capital they are not, such as the kelvin sign into "k".
_PLAINLY_CASED = re.compile("[^\u0130\u03f4\u1e9e\u2126\u212a\u212b]+")


def store_prompt(setting: Setting, text: str) -> None:
    """Remember a prompt of the setting's thread. Storing one again changes nothing. It blocks."""

    def add(old: list[str] | None) -> list[str]:
        prompts = [*(prompt for prompt in old or () if prompt != text), text]
        size = sum(map(len, prompts))
        while size > MOST_CHARACTERS and len(prompts) > 1:
            size -= len(prompts.pop(0))
        return prompts

    if setting.thread is not None and text.strip() and text not in prompts_of(setting):
        setting.ledger().memory.update(
            _key(setting, setting.gate), add, setting.principal and visible(setting.principal)
        )


def forget_prompts(setting: Setting) -> None:
    for gate in setting.gates():
        setting.ledger().memory.update(_key(setting, gate), lambda old: None)


def prompts_of(setting: Setting) -> list[str]:
    return [prompt for gate in setting.gates() for prompt in setting.ledger().memory.get(_key(setting, gate)) or ()]


def folded(text: str) -> str:
    """Text without its case. `casefold` would take "straße.example" for "strasse.example", and those are two hosts."""
    return text.lower() if text.isascii() else _PLAINLY_CASED.sub(lambda run: run[0].lower(), text)


def stands_whole(value: str, prompts: Iterable[str]) -> bool:
    """Whether only quotes, brackets or closing punctuation part a value from white space or a prompt's ends."""
    for prompt in prompts:
        at = prompt.find(value) if value else -1
        while at >= 0:
            if _is_edge(prompt, at - 1, -1, "") and _is_edge(prompt, at + len(value), 1, CLOSING):
                return True
            # It cannot stand whole further on in the same word, and looking there could take very long.
            end = _WORD_END.search(prompt, at)
            at = prompt.find(value, end.end()) if end else -1
    return False


def _is_edge(text: str, at: int, step: int, punctuation: str) -> bool:
    while 0 <= at < len(text) and (is_enclosing(text[at]) or text[at] in punctuation):
        at += step
    return not 0 <= at < len(text) or text[at].isspace()


def is_enclosing(character: str) -> bool:
    return character in _QUOTES_AND_BRACKETS or unicodedata.category(character) in _ENCLOSING


def _key(setting: Setting, gate: str) -> str:
    return digest([gate, setting.thread, PROMPTS])
