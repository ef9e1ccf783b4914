"""Judging find and fd, which list files and can run a command on each."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from holdgate.core._text import quote
from holdgate.policy._shell._call import ProgramCall
from holdgate.policy._shell._model import UNKNOWN, Search, Word, literal, unknown
from holdgate.policy._shell._wrappers import fill, start_for_each

_PLAIN = frozenset(
    """( ) ! , -a -and -o -or -not -print -print0 -ls -prune -quit -true -false -empty -depth -d -xdev -mount -follow
    -daystart -noleaf -nouser -nogroup -readable -writable -executable -warn -nowarn -ignore_readdir_race -help --help
    -noignore_readdir_race -version --version -H -L -P -E -X -x -s -O1 -O2 -O3 --""".split()
)
_ONE_VALUE = frozenset(
    """-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -regextype -type -xtype -maxdepth
    -mindepth -mtime -atime -ctime -Btime -mmin -amin -cmin -Bmin -newer -anewer -cnewer -samefile -size -perm -user
    -group -uid -gid -inum -links -used -fstype -context -printf -flags""".split()
)
_WRITES = {"-fprint": 1, "-fprint0": 1, "-fls": 1, "-fprintf": 2}
_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_ACTIONS = ("-delete", *_WRITES, *_RUNS)


def find(call: ProgramCall) -> None:
    command, words, at = call.command, call.words, 0
    roots: list[Word] = []
    names: list[Word] = []
    command.lists = True
    last_risk = max((i for i, word in enumerate(words) if word.value is None or word.value in _ACTIONS), default=0)
    while at < len(words):
        word, text = words[at], words[at].value
        at += 1
        if text in _RUNS:
            end = _end_of_command(call, at, last_risk)
            _run(call, words[at : end + 1], roots, names, elsewhere=text.endswith("dir"))
            at = end + 1
        elif text == "-delete":
            command.destroys("find -delete removes every file that it finds")
            command.deletes = True
        elif text in _WRITES:
            for target in words[at : at + 1]:
                call.use(target, "written", f"find {text}")
            command.changes(f"find {text} writes a file")
            at += _WRITES[text]
        elif text in _ONE_VALUE or re.fullmatch(r"-newer[aBcm][aBcmt]", text or ""):
            for value in words[at : at + 1]:
                _check(call, value, _ACTIONS if not value.single else ())
                if text in ("-name", "-iname") and words[at - 2].value not in ("!", "-not"):
                    names.append(value)
            command.lists = command.lists and text != "-printf"
            # A number that turns out empty leaves the next word as the value.
            if at < len(words) and words[at].value not in _ACTIONS:
                at += 1
        elif text is not None and text.startswith("-") and text not in _PLAIN:
            command.changes(f"find is not known to only read with {quote(text)}")
            command.lists = False
        elif text not in _PLAIN:
            _check(call, word, _ACTIONS)
            roots.append(word)
    for root in roots or [literal(".")]:
        call.use(root, "name")
    follows = any(word.value in ("-H", "-L", "-follow") for word in words)
    command.search = Search(roots or [literal(".")], prints=False, only=_names_found(words), follows=follows)


def _names_found(words: Sequence[Word]) -> list[str]:
    """Globs of which the name of each file that is found matches one. There are none if any name may be found."""
    texts = [word.text for word in words]
    end = next((at for at, text in enumerate(texts) if text in (*_ACTIONS, "-print", "-print0")), len(texts))
    if {",", "-o", "-or"} & {*texts[end:]} or re.search(r"(^| )(,|(!|-not) \()( |$)", " ".join(texts[:end])):
        return []
    names, picked = [], False
    for at, text in enumerate([*texts[:end], "-o"]):
        if text in ("-o", "-or"):
            if not picked:
                return []
            picked = False
        elif text in ("-name", "-iname") and at + 1 < end and (at == 0 or texts[at - 1] not in ("!", "-not")):
            names.append("*" if UNKNOWN in words[at + 1].shape else texts[at + 1])
            picked = True
        elif text == "-prune" and at + 1 < end < len(texts) and texts[at + 1] in ("-o", "-or"):
            picked = True
    return names


def _check(call: ProgramCall, word: Word, forbidden: Sequence[str]) -> None:
    """Judge a word of find's that is computed or a glob.

    find knows its words only in full, so a glob is harmless unless it can match one of them.
    """
    if word.value is None and any(_may_be(word, text) for text in forbidden):
        reason = f"{quote(word.text)} could expand to an action of find"
        (call.command.doubts if UNKNOWN in word.shape else call.command.changes)(reason)


def _may_be(word: Word, text: str) -> bool:
    if word.splits:
        return True
    if not text.startswith(word.head):
        return False
    return "[" in word.shape or len(word.shape) > 200 or fnmatchcase(text, word.shape.replace(UNKNOWN, "*"))


def _end_of_command(call: ProgramCall, start: int, last_risk: int) -> int:
    words, end = call.words, start
    while end < len(words) and words[end].value != ";" and (words[end].value, words[end - 1].value) != ("+", "{}"):
        # A computed `;` would end the command early, and what follows would be find's own again.
        if not words[end].single or end < last_risk:
            _check(call, words[end], (";", "+", "{}"))
        end += 1
    return end


def _run(
    call: ProgramCall, words: Sequence[Word], roots: Sequence[Word], names: Sequence[Word], elsewhere: bool
) -> None:
    """Judge the command of an `-exec`, given with its closing `;` or `+`."""
    many = bool(words) and words[-1].value == "+"
    inner = words[:-1] if words and words[-1].value in (";", "+") else words
    if not inner:
        call.command.changes("find is given no command to run")
        return
    found = unknown("{}", listed=True)._replace(head="./", many=many)
    moves = call.shell.moves
    if elsewhere:
        call.shell.move(unknown("each folder"))
    started = start_for_each(call, fill(inner, "{}", found))
    call.shell.moves = started.moves = moves
    # What is done to the files found is done under the roots, and to any name that the search spells out.
    for use in {access.use for access in started.accesses if access.word.listed}:
        for word in [*(roots[:8] if use in ("name", "file") else ()), *(name for name in names[:8] if name.value)]:
            started.uses(word, use)


def fd(call: ProgramCall) -> None:
    words, program = list(call.words), call.shell.programs["fd"]
    at = next((i for i, word in enumerate(words) if word.value in ("-x", "-X", "--exec", "--exec-batch")), len(words))
    end = next((i for i in range(at, len(words)) if words[i].value == ";"), len(words))
    found = call.with_words([*words[:at], *words[end + 1 :]]).apply(program)
    call.command.search = Search(
        [*found.operands[1:], *found.values_of("--search-path")] or [literal(".")],
        prints=False,
        only=[f"*.{word.value or '*'}" for word in found.values_of("-e --extension")],
        hidden=found.has("-H -u --hidden --unrestricted"),
        ignored=any(flag.startswith(("-I", "-u", "--no-ignore", "--unrestricted")) for flag in found.flags),
        follows=found.has("-L --follow"),
    )
    if inner := words[at + 1 : end]:
        follows_a_flag = at and words[at - 1].head.startswith("-") and end < len(words)
        if follows_a_flag or any(word.may_be_option for word in inner):
            call.command.changes("a computed word could end the command that fd runs")
        name, filled = unknown("{}", listed=True), inner
        for marker in ("{}", "{.}", "{//}", "{/}", "{/.}"):
            # fd puts ./ before a path, but not before a bare name.
            filled = fill(filled, marker, name if marker in ("{/}", "{/.}") else name._replace(head="./"))
        added = [name._replace(head="./", text="", many=True)] if filled == inner else []
        start_for_each(call, [*filled, *added])
