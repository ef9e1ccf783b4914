"""Judging the programs that a row of the table cannot describe alone."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._files._secrets import is_secret
from holdgate.policy._shell._call import Handler, ProgramCall
from holdgate.policy._shell._model import (
    ENVIRONMENT,
    UNKNOWN,
    FileAccess,
    FolderMove,
    Invocation,
    Word,
    literal,
    unknown,
)
from holdgate.policy._shell._programs._spec import PRIVILEGES, ProgramSpec, SortedArguments
from holdgate.policy._shell._words import join

_GIT_DISPLAY_KEYS = (
    r"(?i)(color|column|advice)\.[\w.]+(=.*)?|core\.(quotepath|abbrev)=.*|(core\.pager|pager\.\w+)=(cat|false|)"
)
_GIT_RUNNING_KEYS = (
    r"(?i)(alias|include|includeif|filter|pager|credential|difftool|mergetool)\..*|(core|sequence)\.(hookspath|fsmonitor"
    r"|pager|editor|sshcommand|askpass|gitproxy)|.*\.(external|textconv|command|driver|program|uploadpack|receivepack)"
)
_DESTROYS_DATA = (
    r"(?i)\b(drop\s+(table|database|schema)|truncate\s|delete\s+from|flush(all|db)|(dropDatabase|drop|deleteMany)\()"
)
_RUNS_AS_OWNER = r"[+=]?0*[2-7][0-7]{3}|[-+=,ugoarwxXst]*[+=][rwxXt]*s[-+=,ugoarwxXst]*"
_PASS_TEXT = ("echo", "printf", "cat", "tee", "yes")
JQ_VARIABLE = r"""(?:\$ENV|(?<![\w.$"])(?:str)?env)\b(?!\s*:)(?:[.(](\w+))?"""
COPIERS = ("cp", "mv", "ln", "link", "install", "rsync", "scp", "git mv")


def _tar(call: ProgramCall) -> None:
    words = list(call.words)
    if words and words[0].value and words[0].value.isalpha():
        # In the old style, `tar tfz x` means `tar -t -f x -z`.
        letters, rest, words = words[0].value, words[1:], []
        for letter in letters:
            words += [literal(f"-{letter}"), *([rest.pop(0)] if letter in "bfCFgHIKLNTVX" and rest else [])]
        words += rest
    found = call.with_words(words).apply()
    # BSD tar takes a flag after an operand for a member's name.
    leading = SortedArguments(call.row._replace(ordered=True), words)
    if found.has("-x --extract") and not leading.has("-O --to-stdout"):
        call.command.changes("tar extracts files")
    if found.has("-O --to-stdout"):
        _note_members(call, found.operands)
    for archive in found.values_of("-f --file"):
        if ":" in archive.text or (UNKNOWN in archive.shape and not archive.head.startswith(("/", "./"))):
            call.command.changes(f"tar could take {quote(archive.text)} for a file on another machine")
        if found.may_have("-c -r -u -A --create --append --update --delete"):
            call.use(archive, "written")
    if call.command.tier is not Tier.READ_ONLY:
        for word in (*found.operands, *found.values_of("-C --directory")):
            call.use(word, "other")


def _compressor(call: ProgramCall) -> None:
    """Judge gzip and its kin, which replace their files unless they print, list or test."""
    found = SortedArguments(call.row, call.words)
    # In some of them the last of -t and -d wins.
    inspects = found.has("-l -t --list --test") and not found.has("-d --decompress --uncompress")
    if inspects or found.has("-c --stdout --to-stdout") or all(word.value == "-" for word in found.operands):
        call.apply(call.row._replace(operands="file..."))
    else:
        call.command.changes(f"{call.name} replaces its files")
        for word in call.apply().operands:
            if word.value and word.value.endswith((".gz", ".bz2", ".xz", ".zst")):
                call.use(literal(word.value.rpartition(".")[0]), "written")


def _note_members(call: ProgramCall, members: Sequence[Word]) -> None:
    """Note the secret files that are printed out of an archive."""
    if not members:
        call.use(unknown("each member"), "file")
    for word in (word for word in members if is_secret(f"/{word.text}")):
        call.use(word, "file")


def _unzip(call: ProgramCall) -> None:
    if (found := call.apply()).has("-p"):
        _note_members(call, found.operands[1:])
    for folder in SortedArguments(ProgramSpec("* -d="), call.words).values_of("-d"):
        call.use(folder, "written")


def _jq(call: ProgramCall) -> None:
    call.note_variables(call.apply().operands[:1], JQ_VARIABLE)


def _ps(call: ProgramCall) -> None:
    call.apply()
    # The word after one that ends in such a letter is its value.
    flags = [
        word
        for before, word in pairwise([literal(""), *call.words])
        if not re.search(r"^-.*[CGOUgou]$|^\w*o$", before.text)
    ]
    if any(re.fullmatch(r"[a-z]{0,4}e[a-z]{0,4}|-[a-zA-Z]*E\w*", word.text) for word in flags):
        call.command.reveals = ENVIRONMENT


def _docker_inspect(call: ProgramCall) -> None:
    formats = call.apply().values_of("-f --format")
    if not formats or any(re.search(r"Env|^json$|[{ ]\.(Config)? ?[|}]", word.text) for word in formats):
        call.command.reveals = "a container's environment"


def _sets_mode(call: ProgramCall) -> None:
    """Judge chmod and install. No undo takes back what others have done with a program that runs as its owner."""
    found = call.apply()
    modes = found.operands[:1] if call.name == "chmod" else found.values_of("-m --mode")
    # An operand after a mode such as `-x` is a file, but `-x,u+s` is a mode too.
    texts = [*(word.text for word in modes), *(word.text for word in call.words if re.match(r"-[rwxXst]+,", word.text))]
    if found.may_have("--reference") or any(re.fullmatch(_RUNS_AS_OWNER, text) for text in texts):
        call.command.destroys(f"{call.name} may let others run a program with its owner's rights", needs=PRIVILEGES)
    if call.name == "install":
        _note_destination(call, found)


def _crontab(call: ProgramCall) -> None:
    if call.apply().operands:
        call.command.destroys("crontab replaces the table of commands that run later, unseen")


def _date(call: ProgramCall) -> None:
    for word in call.apply().operands:
        if not word.head.startswith("+"):
            call.command.changes(f"date sets the clock to {quote(word.text)}")


def _dd(call: ProgramCall) -> None:
    for word in call.words:
        if not word.single or not re.match(r"(if|i?bs|count|skip|status)=", word.head):
            call.command.changes(f"dd is not known to only read with {quote(word.text)}")
        if word.head.startswith(("if=", "of=")):
            call.use(word.after(3), "file" if word.head[0] == "i" else "written")
        if word.head.startswith("of=") and word.value != "of=/dev/null":
            call.command.destroys(f"dd overwrites {quote(word.text[3:])}")
        elif word.value is None and "=" not in word.head:
            call.command.doubts(f"{quote(word.text)} could tell dd to overwrite anything")


def _yq(call: ProgramCall) -> None:
    found = call.apply()
    call.note_variables(found.operands[:1], JQ_VARIABLE)
    if len(found.operands) == 1 and found.operands[0].value and not call.stdin.piped:
        call.use(found.operands[0], "file")  # A lone operand is a file, if there is one of that name.
    for word in found.operands[:2]:
        if (word.value is None and UNKNOWN in word.shape) or re.search(r"\b(system|eval|load\w*)\s*\(", word.text):
            call.command.changes("the yq expression could load or run something else")


def git_options(call: ProgramCall, found: SortedArguments) -> None:
    """Judge the options before git's subcommand, as in `git -C folder -c key=value`."""
    call.command.moves += tuple(FolderMove(folder) for folder in found.values_of("-C")[:8])
    if len(found.values_of("-C")) > 8:
        call.command.doubts("git changes its folder too often to follow")
    call.command.git_at = call.command.moves
    for setting in found.values_of("-c"):
        if re.fullmatch(_GIT_DISPLAY_KEYS, setting.value or ""):
            continue
        call.command.changes(f"the setting {quote(setting.text)} can change what git does")
        key, equals, _ = setting.head.partition("=")
        runs = re.fullmatch(_GIT_RUNNING_KEYS, key) or (setting.value is None and not equals)
        if runs and not re.fullmatch(r"(?i)(core|sequence)\.editor=(true|:)", setting.text):
            call.command.hides(f"the setting {quote(setting.text)} hides what git runs")


def _git_config(call: ProgramCall) -> None:
    found = call.apply()
    if found.operands and found.operands[0].value in (None, "edit", "set", "unset") and not found.has("--get"):
        call.command.changes("git config changes a setting")
    if call.command.tier is not Tier.READ_ONLY:
        for file in found.values_of("-f --file"):
            call.use(file, "written")
        if any(word.value is None or re.fullmatch(_GIT_RUNNING_KEYS, word.value) for word in found.operands[:-1]):
            call.command.destroys("git config stores a command that git will run later, unseen")


def _git_object(call: ProgramCall) -> None:
    """Note the file that `git show HEAD:.env` or `git log -L1,9:.env` reads, as surely as cat does."""
    found = call.apply()
    for word in (*found.operands, *found.values_of("-L")):
        if word.value and ":" in word.value:
            call.use(literal(word.value.rpartition(":")[2]), "file")
        elif word.single and (named := re.fullmatch(rf"{UNKNOWN}:([\w./-]+)", word.shape)):
            # Whichever revision is computed, the file is known.
            call.command.accesses = [access for access in call.command.accesses if access.word is not word]
            call.use(literal(named[1]), "file")


def _git_stash_show(call: ProgramCall) -> None:
    """Judge `git stash show`.

    It drops its operands before it reads its flags, so what looks like a flag's value may be a flag.
    """
    for flag, value, _ in call.apply().values:
        if value.head[:1] == "-" or value.may_be_option:
            call.command.changes(f"{call.name} could take the value of {flag} for a flag")


def _git_checkout(call: ProgramCall) -> None:
    found = call.apply()
    if call.name == "git restore":
        discards = not found.has("-S --staged") or bool(found.may_have("-W --worktree"))
    else:
        paths = any(word.value in ("--", ".") or word.many for word in call.words) or len(found.operands) > 1
        paths = paths or any(re.search(r"[*?\[]|^:|^\.\.?/", word.value or "") for word in found.operands)
        creates = found.has("-b -B --orphan -t --track")
        discards = (paths and not creates) or bool(found.may_have("-p --patch --pathspec-from-file"))
        if not creates:
            call.command.discards = tuple(FileAccess(word, "written", call.command.moves) for word in found.operands)
    if discards:
        call.command.destroys(f"{call.name} discards changes that are not committed")


def _copy(call: ProgramCall) -> None:
    _note_destination(call, call.apply())


def _note_destination(call: ProgramCall, found: SortedArguments) -> None:
    """Note the files that a copy writes: copying `x/name` into a folder writes `name` there."""
    if not found.operands:
        return
    folders, sources = found.values_of("-t --target-directory"), found.operands
    if not folders:
        folders, sources = (sources[-1:], sources[:-1]) if len(sources) > 1 else ([literal(".")], sources)
    for source in sources[:200]:
        name = os.path.basename(source.shape.rstrip("/"))
        merges = (
            name == "." or found.has("-T --no-target-directory") or (call.name == "rsync" and source.text[-1:] == "/")
        )
        inner = Word(os.path.basename(source.text.rstrip("/")), None, "", name)
        target = folders[0] if merges else join([folders[0], literal("/"), inner])
        call.command.uses(target, "tree", within=None if merges else folders[0])
        for suffix in found.values_of("-S --suffix")[-1:]:
            call.command.uses(join([folders[0], suffix]), "written")
            call.command.uses(join([target, suffix]), "written", within=folders[0])
    for source in sources:
        _note_link(call, found, source, folders[0])


def _note_link(call: ProgramCall, found: SortedArguments, source: Word, destination: Word) -> None:
    """Note that a link's target may be written, since the link is a second name for it.

    A symlink's target is relative to where the link lies.
    """
    if call.name in ("ln", "link") or (call.name == "cp" and found.may_have("-l -s --link --symbolic-link")):
        call.command.uses(source, "tree", linked=True)
    if call.name == "ln" and found.may_have("-s --symbolic") and not source.head.startswith("/"):
        call.command.uses(join([destination, literal("/"), source]), "tree", within=destination, linked=True)
        call.command.uses(join([destination, literal("/../"), source]), "tree", linked=True)


def _sql(call: ProgramCall) -> None:
    call.apply(ProgramSpec("*", "other...", Tier.EXTERNAL_REVERSIBLE, does="can change a database"))
    piped = [word for each in call.stdin.sources if each.program in _PASS_TEXT for word in _given_text(each)]
    for word in (*call.words, *filter(None, [call.stdin.text]), *piped):
        # SQLite also opens a file by URI, and by ATTACH.
        for path in re.findall(r"""(?i)(?:file:(?://)?|\battach\s+(?:database\s+)?["'])([\w~$./-]+)""", word.text):
            call.use(join([path.replace("$HOME", "~")]), "other")
        if found := re.search(_DESTROYS_DATA, word.text):
            call.command.destroys(f"{quote(found[0].strip())} destroys data")


def _given_text(command: Invocation) -> list[Word]:
    return [literal(command.text.replace("\\n", " ")), *filter(None, [command.stdin.text])]


def _download(call: ProgramCall) -> None:
    found = call.apply()
    for _, value, _ in found.values:
        if value.value and "@" in value.value and re.match(r"(\w+=)?@", value.value):
            call.use(join([value.value.partition("@")[2] or "-"]), "file")
    for url in (word for word in found.operands if word.head.startswith("file://")):
        call.use(url.after(len("file://")), "file")
    curl = call.name == "curl"
    names = found.values_of("-o --output") if curl else []
    if found.has("-O --remote-name --remote-name-all") if curl else not found.has("-O --output-document"):
        names += [literal(re.split("[?#]", url.text)[0].rpartition("/")[2]) for url in found.operands]
    folders = found.values_of("--output-dir" if curl else "-P --directory-prefix")
    for name in names:
        call.use(join([folders[-1], literal("/"), name]) if folders else name, "written")


HANDLERS: dict[str, Handler] = {
    "cp, mv, ln, link, rsync, scp, git mv": _copy,
    "git show, git log, git cat-file": _git_object,
    "git checkout, git restore": _git_checkout,
    "git config, git config set": _git_config,
    "psql, mysql, mariadb, sqlite3, duckdb, redis-cli, valkey-cli, mongosh, mongo": _sql,
    "gzip, gunzip, bzip2, bunzip2, xz, unxz, zstd, unzstd": _compressor,
    "curl, wget": _download,
    "git stash show": _git_stash_show,
    "tar": _tar,
    "unzip": _unzip,
    "jq": _jq,
    "ps": _ps,
    "docker inspect": _docker_inspect,
    "chmod, install": _sets_mode,
    "crontab": _crontab,
    "date": _date,
    "dd": _dd,
    "yq": _yq,
}
