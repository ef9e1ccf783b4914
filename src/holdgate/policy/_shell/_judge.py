"""Judging one program with its arguments, by the table or by a handler that knows its language."""

import re
from collections.abc import Sequence

from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._shell import _builtins, _searches, _special_programs, _wrappers, _zsh
from holdgate.policy._shell._awk import awk
from holdgate.policy._shell._call import ProgramCall
from holdgate.policy._shell._find import fd, find
from holdgate.policy._shell._model import Assignments, Invocation, Stdin, Word, literal
from holdgate.policy._shell._programs._git import DRY_RUNS
from holdgate.policy._shell._programs._spec import PERSON, ProgramSpec, by_name
from holdgate.policy._shell._programs._table import PARENT, UNKNOWN_PROGRAM, VERSION_FLAGS
from holdgate.policy._shell._sed import sed
from holdgate.policy._shell._simple_command import DECLARERS
from holdgate.policy._shell._state import Shell
from holdgate.policy._shell._variables import harmless_in_environment

_SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/sbin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin")
_HANDLERS = by_name(
    {"sed, gsed": sed, "awk, gawk, mawk, nawk": awk, "find, gfind": find, "fd, fdfind": fd}
    | _builtins.HANDLERS
    | _searches.HANDLERS
    | _special_programs.HANDLERS
    | _wrappers.HANDLERS
)
_LAUNCHERS = ("pnpm", "yarn", "bun")
_OPEN_ENDED = frozenset("run exec x dlx api config shell eval".split())
"""A rule for all uses of such a subcommand would allow anything."""
_DECIDING = frozenset(
    "approve reject redirect resolve undo rehearse grant trust pin prune login worker inbox gateway hook".split()
)
_HOLDGATE = r"(?i)(^|/|^-\w*m)holdgate($|[@=<>~\[]|\.(cli|_)|/(cli/_main|__main__))|^[$`].*\sholdgate[)`]$"
_OWN_RULES = r"-c.*|--config(=.*)?|--profile=.*\.toml|[^-].*\.toml"
"""Arguments with which holdgate would run under a file that the agent wrote."""
_TAKES_PROSE = ("git commit", "git tag", "git merge", "git stash", "git notes", "gh pr", "gh issue")


def judge(shell: Shell, words: Sequence[Word], assignments: Assignments, stdin: Stdin, site: object) -> Invocation:
    """Note the command that `words` make, and every command that it starts."""
    texts, first = [word.text for word in words], words[0]
    potent = [f"{name}={value.text}" for name, value in assignments if not harmless_in_environment(name, value)]
    command = shell.note(" ".join(potent + texts))
    folder, _, program = first.text.rpartition("/")
    command.read_as, command.stdin = ((program, texts[1:]),), stdin
    known = first.value == first.text or _is_fixed_path(first)
    if first.expanded or not known:
        command.hides(f"the program {quote(first.text)} is computed, which hides what runs")
    if known:
        name, usual = _usual_name(program)
        with shell.nested():
            _dispatch(ProgramCall(shell, command, name, words[1:], site))
        if not usual or (program != first.text and folder not in _SYSTEM_FOLDERS):
            command.changes(f"{quote(first.text)} is not known to be the system's own program")
            command.covered = False
        elif not potent and not first.expanded:
            command.words = words
        if shell.zsh and (_zsh.differs(name, words[1:]) or any(_zsh.is_special(*each) for each in assignments)):
            _zsh.object_to(command)
    given = [*words, *filter(None, [stdin.text]), *(value for _, value in assignments)]
    shell.variables.note_given(command, given)
    is_echoed = command.only_writes and not _keeps_quiet(program, words[1:])
    # The shell's message for a program that it does not find repeats the name.
    if command.given and (is_echoed or shell.variables.secret_in(first)):
        command.reveals = command.reveals or command.given
    if potent:
        command.covered = False
        command.changes(f"setting {potent[0].partition('=')[0]} can change what {quote(program)} does")
    if command.reason:  # It is not proven to only read.
        if program != "git":
            _check_self_approval(command, words)
        prose = any(spelling.startswith(_TAKES_PROSE) for spelling in command.denied_as())
        handed = [] if prose else [*texts, stdin.text.text if stdin.text and program != "tee" else ""]
        _check_handed_text(command, [*potent, *handed])
    return command


def _keeps_quiet(program: str, arguments: Sequence[Word]) -> bool:
    """Whether a builtin prints none of its arguments, not even in an error about a name or a number."""
    if program in ("test", "["):
        return not any(word.value in _builtins.COMPARES_NUMBERS for word in arguments)
    return program in (":", "true", "false", *DECLARERS)


def _is_fixed_path(word: Word) -> bool:
    """Whether a program's path is computed no further than `~` or `$PWD`."""
    return word.single and word.head == "/" and "/" in word.text and not re.search(r"[*?\[\ufffd]", word.shape)


def _usual_name(program: str) -> tuple[str, bool]:
    """The name under which the table knows a program, and whether it is spelled as the system spells it."""
    # Some file systems ignore case, so `RM` may be rm.
    name = program.lower().partition("@")[0] or program  # npx takes `prisma@latest`.
    found = re.fullmatch(r"(python|pip|perl|ruby|php|lua)[\d.]+|(mkfs)\..+", name)
    return found[1] or found[2] if found else name, name == program and " " not in program


def _dispatch(call: ProgramCall) -> None:
    program, words = call.shell.programs.get(call.name), call.words
    if (len(words) == 1 and words[0].value in VERSION_FLAGS.get(call.name, ())) or _is_dry_run(call):
        return
    if program is not None:
        _check_row(call, program)
    if call.name == "git":
        call.command.git_at = call.command.moves
    if _has_own_row(call):
        _descend(call, words)
    elif handler := _HANDLERS.get(call.name):
        handler(call)
    elif program is None and (launched := _launched_by_name(call)):
        call.command.changes(f"{call.name} starts another program")
        call.start(launched, covered=True)
    elif program is None:
        call.command.changes(f"{quote(call.name)} is not known to only read")
        call.apply(UNKNOWN_PROGRAM)
    elif program.operands == "subcommand":
        _find_subcommand(call, program)
    elif program.operands.endswith("command"):
        _wrappers.wrap(call, program)
    else:
        call.apply()


def _check_row(call: ProgramCall, program: ProgramSpec) -> None:
    """Note what a row says of the whole call. No row further down can take that back."""
    if program.destroys or program.tier is Tier.IRREVERSIBLE:
        call.check_destroys(program)
    if program.needs:
        call.check_needs(program)
    call.command.installs |= program.installs or (call.name == "yarn" and not call.words)


def _is_dry_run(call: ProgramCall) -> bool:
    flags = {word.value for word in call.words} if call.name in DRY_RUNS else set()
    return not flags.isdisjoint(("-n", "--dry-run")) and flags <= {"-n", "--dry-run", "-v", "--verbose", "--all"}


def _launched_by_name(call: ProgramCall) -> Sequence[Word]:
    """The command in `pnpm prisma ...` and its kin, which start a package's program without `exec`."""
    launcher, _, name = call.name.rpartition(" ")
    row = call.shell.programs.get(name)
    known = row is not None and (row.tier is not Tier.READ_ONLY or row.destroys)
    return [literal(name), *call.words] if known and launcher in _LAUNCHERS else ()


def _has_own_row(call: ProgramCall) -> bool:
    """Whether the first words name a row of their own, as in `gh pr list`."""
    name = call.name
    for word in call.words:
        name = f"{name} {word.text}"
        if name not in call.shell.programs or word.value != word.text or " " in word.text:
            break
        # A row that only leads to others must not take the call away from a handler.
        if call.shell.programs[name] is not PARENT or call.name not in _HANDLERS:
            return True
    return False


def _find_subcommand(call: ProgramCall, program: ProgramSpec) -> None:
    found = call.read(program._replace(tier=Tier.READ_ONLY))
    rest = found.operands
    if call.name == "git":
        _special_programs.git_options(call, found)
    if len(rest) < len(call.words) and ("*" in program.flags.split() or call.words[-len(rest) - 1].value == "--"):
        # `git stash -- list` stashes a file called list.
        call.command.changes(f"{call.name} is not known to only read with {quote(call.words[0].text)}")
    if found.strays:
        # A flag that is not known may take a value, so the subcommand may come later.
        known = (index for index, word in enumerate(rest) if f"{call.name} {word.value}" in call.shell.programs)
        rest = rest[next(known, 0) :]
    if not rest:
        call.read(program)
    elif rest[0].value is None and call.name in ("git", "holdgate"):
        call.command.hides(f"the subcommand {quote(rest[0].text)} is only known when it runs")
    elif rest[0].value is None or " " in rest[0].value:
        call.command.doubts(f"the subcommand {quote(rest[0].text)} is only known when it runs")
    else:
        _descend(call, rest)


def _descend(call: ProgramCall, words: Sequence[Word]) -> None:
    name = f"{call.name} {words[0].value}"
    call.command.read_as += ((name, [word.text for word in words[1:]]),)
    _dispatch(call.with_words(words[1:], name))
    if call.command.text.startswith(name) and _OPEN_ENDED.isdisjoint(call.command.text.split()[:4]):
        call.command.prefix = call.command.prefix or name


def _check_self_approval(command: Invocation, words: Sequence[Word]) -> None:
    """Object to a command that decides held calls, by whichever path, launcher or `-m` it reaches holdgate.

    An agent never decides its own.
    """
    if "holdgate" not in command.text.lower():
        return
    if (first := next((at for at, word in enumerate(words) if re.search(_HOLDGATE, word.text)), None)) is None:
        return
    later = words[first + 1 :]
    if deciding := next((word.text for word in later if word.text in _DECIDING), None):
        command.destroys(f"holdgate {deciding} is for a person to run, never for an agent", needs=PERSON)
    elif any(word.value is None for word in later[:1]):
        command.destroys("it could run one of holdgate's deciding commands", needs=PERSON)
    elif {"run", "ask", "check", "tools"} & {word.text for word in later[:1]} and any(
        re.fullmatch(_OWN_RULES, word.text) for word in later
    ):
        command.destroys("it runs holdgate under a configuration of the agent's choice", needs=PERSON)
    elif any(word.text in ("uninstall", "remove") for word in words[:first]):
        command.destroys("it removes the gate", needs=PERSON)


def _check_handed_text(command: Invocation, texts: Sequence[str]) -> None:
    """Judge the strings that a program may run, as in `tmux new '...'`, `git difftool -x '...'` and `EDITOR='...'`."""
    for text in texts:
        for name in re.findall(r"holdgate\s+([\w-]+)", text) if "holdgate" in text else ():
            if name in _DECIDING:
                command.destroys(
                    f"it could run holdgate {name}, which is for a person, never for an agent", needs=PERSON
                )
