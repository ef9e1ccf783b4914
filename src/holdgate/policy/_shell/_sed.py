"""Judging sed, whose script is read well enough to see what it writes, reads and runs."""

import re
from typing import NamedTuple

from holdgate.policy._shell._call import ProgramCall
from holdgate.policy._shell._model import UNKNOWN, literal, unknown
from holdgate.policy._shell._programs._spec import ProgramSpec, SortedArguments
from holdgate.policy._shell._words import join
from holdgate.policy._shell._wrappers import fill


class ScriptEffects(NamedTuple):
    """What a sed or awk program does besides printing. A file that is None has a computed name."""

    writes: list[str | None]
    reads: list[str | None]
    runs: bool = False


_SED = ProgramSpec(
    "-nErsuz -e= -f=file -i=? --quiet --silent --regexp-extended --separate --unbuffered --null-data --posix --debug"
    " --sandbox --expression= --file=file --line-length= --in-place=? --follow-symlinks"
)
_ADDRESS = r"[ \t]*(?:[+~]?\d+(?:~\d+)?|\$)?"
_LINE = r"[ \t]*([^\n]*)"
_TEXT = r"(?s)(?:[^\n\\]|\\.?)*"
_CLASS = r"\[:\w+:\]|\[[.=][^\n\]]{1,8}[.=]\]"
_BRACKETS = rf"\[\^?\]?(?:{_CLASS}|(?!{_CLASS})[^\]\n])*\]"


def sed(call: ProgramCall) -> None:
    found = call.read(_SED)
    scripts, files = found.values_of("-e --expression"), found.operands
    in_place = found.may_have("-i --in-place")
    if found.may_have("-f --file"):
        call.command.doubts("sed takes its script from a file, which is not analysed")
    elif not scripts:
        # BSD sed takes the backup's suffix as a word of its own.
        files = files[1:] if in_place and files and files[0].value == "" else files
        scripts, files = files[:1], files[1:]
    elif not SortedArguments(_SED._replace(ordered=True), call.words).has("-e --expression"):
        call.command.doubts("BSD sed would take the first operand for its script")
    if in_place:
        call.command.writes("sed -i edits files in place")
    if any(UNKNOWN in word.shape for word in found.computed):
        call.command.doubts("a computed word could be a flag of sed")
    texts = [word.value if word.single else None for word in scripts]
    effects = None if None in texts else _effects("\n".join(map(str, texts)))
    copies = found.has("--debug") or any(word.text for word in found.values_of("-i --in-place"))
    for file in files:
        call.use(file, "written" if in_place else "file")
        if in_place and (copies or (effects and effects.writes)):  # Its text gets into another file.
            call.use(file, "file")
        call.blur(file, found)
        for suffix in found.values_of("-i --in-place"):
            # The backup is a file too. A star in the suffix stands for the name.
            for backup in fill([suffix], "*", file) if "*" in suffix.text else [join([file, suffix])]:
                call.use(backup, "written")
    note_effects(call, effects)


def note_effects(call: ProgramCall, effects: ScriptEffects | None) -> None:
    if effects is None:
        call.command.doubts(f"the {call.name} program cannot be followed, and could write or run anything")
        return
    if effects.runs:
        call.command.hides(f"the {call.name} program runs commands that are not analysed")
    for name in effects.writes:
        if name not in ("/dev/stdout", "/dev/stderr"):
            call.use(unknown("a computed name") if name is None else literal(name), "written")
    for name in effects.reads:
        if name is None or name.startswith("/inet"):
            call.command.changes(f"the {call.name} program could open a network connection")
        call.use(unknown("a computed name") if name is None else literal(name), "file")


def _effects(script: str) -> ScriptEffects | None:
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

    def _take(self, pattern: str) -> str | None:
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
