"""The user's own words in a thread, and whether a value stands whole in them.

A secret argument is erased from them as soon as a call names it. The words around it are cut at white space, so that
nothing stands whole which did not before. What did stand whole is kept as a slow, salted hash, as passwords are.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import partial

from holdgate.core._json import digest
from holdgate.core.contracts._secrets import secret_texts
from holdgate.guards._guarded_call import Setting
from holdgate.ledger._lifecycle import UNFINISHED
from holdgate.ledger._memory import PROMPTS

MOST_CHARACTERS = 1_000_000
"""Of one thread's prompts. Past that the oldest are forgotten, which can only make a guard stricter."""

_QUOTES_AND_BRACKETS = "\"'`<>"
_ENCLOSING = ("Ps", "Pe", "Pi", "Pf")
CLOSING = ".,;:!?…。，、；：！？"
_WORD_END = re.compile(r"\s|\Z")
# All but the signs that `lower` turns into a letter whose capital they are not, such as the kelvin sign into "k".
_PLAINLY_CASED = re.compile("[^\u0130\u03f4\u1e9e\u2126\u212a\u212b]+")
_ROUNDS, _MOST_HASHES = 50_000, 20
_SHORT = 8
"""A shorter secret, such as a PIN, is not looked for inside other words and numbers."""

Stored = list[str | list[int | str]]
"""Prompts or their parts, and for each text that was erased, its length and its hash."""


def store_prompt(setting: Setting, text: str) -> None:
    """Remember a prompt of the setting's thread. Storing one again changes nothing. It blocks."""

    def add(old: Stored | None) -> Stored:
        prompts = [*(prompt for prompt in old or () if prompt != text), text]
        size = sum(map(len, prompts))
        while size > MOST_CHARACTERS and len(prompts) > 1:
            size -= len(prompts.pop(0))
        return prompts

    if setting.thread is not None and text.strip():
        stored = _stored(setting)
        if text not in stored and not _was_erased(setting, stored, folded(text.strip())):
            setting.ledger().memory.update(_key(setting, setting.gate), add, setting.recorded_principal)
            waiting = setting.ledger().find(statuses=UNFINISHED, gate=setting.gate, thread=setting.thread)
            if secrets := [
                each
                for record in waiting
                for each in secret_texts(record.request["args"], record.request.get("secrets", ()))
            ]:
                erase_secrets(setting, secrets)  # The user may have said one again.


def forget_prompts(setting: Setting) -> None:
    for gate in setting.gates():
        setting.ledger().memory.update(_key(setting, gate), lambda old: None)


def erase_secrets(setting: Setting, secrets: Collection[str]) -> None:
    """Take the words that hold a secret out of the thread's prompts. It blocks."""
    memory, wanted = setting.ledger().memory, {folded(secret.strip()) for secret in secrets} - {""}
    for key in map(partial(_key, setting), setting.gates()):
        stored = memory.get(key) or []
        if (left := _without(setting, wanted, stored)) != stored:
            # Hashing is slow, so it is done again in the transaction only if the prompts have changed meanwhile.
            memory.update(key, partial(_swapped, setting, wanted, stored, left), erases=True)


def said_in(setting: Setting) -> Callable[[str], bool]:
    """Gives a test of whether a folded value stands whole in one of the thread's prompts, or once did. It blocks."""
    stored = _stored(setting)
    prompts = [folded(each) for each in stored if isinstance(each, str)]
    return lambda value: stands_whole(value, prompts) or _was_erased(setting, stored, value)


def _swapped(setting: Setting, secrets: set[str], seen: Stored, left: Stored, now: Stored | None) -> Stored:
    return left if now == seen else _without(setting, secrets, now or [])


def _without(setting: Setting, secrets: set[str], stored: Stored) -> Stored:
    left: Stored = []
    whole: list[str] = []
    for prompt in stored:
        if not isinstance(prompt, str) or not (found := [each for each in secrets if each in folded(prompt)]):
            left.append(prompt)
            continue
        text, start, cut = folded(prompt), 0, []
        for begin, end in sorted(span for secret in found for span in _words_with(secret, text)):
            left += filter(None, [prompt[start:begin].strip()])
            start = max(start, end)
            cut.append(text[begin:end].rstrip(CLOSING))
        left += filter(None, [prompt[start:].strip() if cut else prompt])
        if cut:
            whole += [*(secret for secret in found if stands_whole(secret, [text])), text.strip(), *cut]
    hashes = (_hashed(setting, each) for each in list(dict.fromkeys(whole))[:_MOST_HASHES])
    return left + [each for each in hashes if each not in left]


def _words_with(secret: str, text: str) -> Iterable[tuple[int, int]]:
    """Where a secret stands in a text, widened to the white space on both sides."""
    pattern = re.escape(secret) if len(secret) >= _SHORT else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
    end = 0
    for found in re.finditer(pattern, text):
        if found.end() > end:
            begin = found.start()
            while begin > end and not text[begin - 1].isspace():
                begin -= 1
            end = after.start() if (after := _WORD_END.search(text, found.end())) else len(text)
            yield begin, end


def _was_erased(setting: Setting, stored: Stored, text: str) -> bool:
    return any(isinstance(each, list) and each[0] == len(text) for each in stored) and _hashed(setting, text) in stored


def _hashed(setting: Setting, text: str) -> list[int | str]:
    salt = digest([setting.thread, PROMPTS]).encode()
    return [len(text), hashlib.pbkdf2_hmac("sha256", text.encode(errors="surrogatepass"), salt, _ROUNDS).hex()]


def _stored(setting: Setting) -> Stored:
    return [each for gate in setting.gates() for each in setting.ledger().memory.get(_key(setting, gate)) or ()]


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
