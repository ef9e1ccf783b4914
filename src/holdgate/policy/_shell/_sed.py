"""Reading a sed script well enough to see what it writes, reads and runs."""

import re
from typing import NamedTuple


class ScriptEffects(NamedTuple):
    """What a sed or awk program does besides printing. A file that is None has a computed name."""

    writes: list[str | None]
    reads: list[str | None]
    runs: bool = False


_ADDRESS = re.compile(r"[ \t]*(?:[+~]?\d+(?:~\d+)?|\$)?")
_LINE = re.compile(r"[ \t]*([^\n]*)")
_TEXT = re.compile(r"(?s)(?:[^\n\\]|\\.?)*")
_CLASS = r"\[:\w+:\]|\[[.=][^\n\]]{1,8}[.=]\]"
_BRACKETS = re.compile(rf"\[\^?\]?(?:{_CLASS}|(?!{_CLASS})[^\]\n])*\]")


def sed_effects(script: str) -> ScriptEffects | None:
    """What a sed script writes, reads and runs, or None if it cannot be followed."""
    effects = _Script(script, brackets=True).read()
    # Some seds let a delimiter inside [brackets] end the pattern. A script that works there must be harmless there too.
    other = _Script(script, brackets=False).read() if "[" in script else None
    if effects is None or other is None:
        return effects
    return ScriptEffects([*effects.writes, *other.writes], [*effects.reads, *other.reads], effects.runs or other.runs)


class _Script:
    def __init__(self, text: str, brackets: bool) -> None:
        self.text, self.brackets, self.at = text, brackets, 0
        self.effects = ScriptEffects([], [])

    def read(self) -> ScriptEffects | None:
        try:
            while self._take(r"[\s;]*") is not None and self.at < len(self.text):
                self._address()
                if self._take(r"[ \t]*,"):
                    self._address()
                self._take(r"[ \t!]*")
                self._command(self._next())
        except ValueError:
            return None
        return self.effects

    def _take(self, pattern: str | re.Pattern[str]) -> str | None:
        found = re.compile(pattern).match(self.text, self.at)
        if found is None:
            return None
        self.at = found.end()
        return found[found.lastindex or 0]

    def _next(self) -> str:
        self.at += 1
        if self.at > len(self.text):
            raise ValueError
        return self.text[self.at - 1]

    def _address(self) -> None:
        if (self._take(_ADDRESS) or "").strip():
            return
        if opening := self._take(r"[/\\]"):
            self._until("/" if opening == "/" else self._next(), pattern=True)
            self._take(r"[IM]*")

    def _until(self, delimiter: str, pattern: bool) -> None:
        if delimiter in "\\\n[]-0123456789" or not delimiter.isascii():
            raise ValueError
        while (character := self._next()) != delimiter:
            if character == "\\":
                self._next()
            elif character == "[" and pattern and self.brackets:
                self.at -= 1
                if self._take(_BRACKETS) is None:
                    raise ValueError

    def _command(self, letter: str) -> None:
        if letter in "sy":
            delimiter = self._next()
            self._until(delimiter, pattern=letter == "s")
            self._until(delimiter, pattern=False)
            if "e" in (self._take(r"[gpiImMe\d \t]*") or ""):
                self.effects = self.effects._replace(runs=True)
            letter = self._take("w") or "p"
        if letter in "wWrR":
            (self.effects.writes if letter in "wW" else self.effects.reads).append(self._take(_LINE))
        elif letter in "aice":
            self._take(_TEXT if letter != "e" else _LINE)
            self.effects = self.effects._replace(runs=self.effects.runs or letter == "e")
        elif letter == "#":
            self._take(_LINE)
        elif letter != "{":
            if letter not in ":btTqQlL}=dDgGhHnNpPxzF":
                raise ValueError
            self._take(r"[ \t]*[\w.-]*" if letter in ":btT" else r"[ \t]*\d*")
            if self._take(r"[ \t]*(?=[;\n}#]|\Z)") is None:
                raise ValueError
