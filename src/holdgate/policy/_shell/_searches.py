"""Which files a search goes through, and which lines of them it would print."""

import re
from collections.abc import Sequence

from holdgate.policy._shell._call import Handler, ProgramCall
from holdgate.policy._shell._model import Search, Word, literal
from holdgate.policy._shell._programs._spec import SortedArguments

_PRINTS_NO_LINE = "-l -L -c -q --files-with-matches --files-without-match --count --count-matches --quiet --silent"
_PRINTS_NO_LINE += " --name-only --files"
_ANY_LINE = "-v -f -L --invert-match --file --files-without-match --passthru --files --not"
_CONTEXT = "-A -B -C --after-context --before-context --context"
_PICKS = ("--include", "--exclude", "--exclude-from")
_TYPES = {"py": "py pyi", "go": "go", "rust": "rs", "ts": "ts tsx cts mts", "js": "js jsx cjs mjs vue"}
"""The endings of ripgrep's everyday types of files."""
_HERE = (literal("."),)


def _lines(call: ProgramCall, found: SortedArguments) -> Search:
    """What grep and its kin share."""
    roots = [word for word, role in found.with_roles() if role != "text"]
    patterns = _values([*found.values_of("-e --regexp"), *found.operands[: len(found.operands) - len(roots)]])
    follows = call.name == "rg" and found.has("-L")  # There it is no --files-without-match.
    return Search(
        roots,
        patterns=None if found.may_have(_ANY_LINE) or not patterns else patterns,
        fixed=call.name == "fgrep" or bool(found.may_have("-F --fixed-strings")),
        prints=found.has("--json") or not found.has(_PRINTS_NO_LINE.replace("-L ", "") if follows else _PRINTS_NO_LINE),
        context=bool(found.may_have(_CONTEXT)) or any(flag[1:].isdigit() for flag in found.flags),
    )


def _grep(call: ProgramCall) -> None:
    found = call.apply()
    search = _lines(call, found)
    deep = found.may_have("-r -R -d --recursive --dereference-recursive --directories")
    only, but = _values(found.values_of("--include")), _values(found.values_of("--exclude"))
    call.command.search = search._replace(
        roots=search.roots or _HERE if deep else [word for word in search.roots if word.listed],
        # Where both are given, the first decides about a file that neither matches.
        only=only if only and next(flag for flag in found.flags if flag in _PICKS) == "--include" else (),
        but=but if but and not found.has("--include") else (),
        but_folders=_values(found.values_of("--exclude-dir")) or (),
        follows=bool(found.may_have("-R -S --dereference-recursive")),
        deep=bool(deep),
    )


def _like_grep(call: ProgramCall) -> None:
    """Judge a program that is no proven read, but prints what grep would."""
    call.command.changes(f"{call.name} is not known to only read")
    _grep(call.with_words([literal("-r"), *call.words] if call.name in ("rgrep", "ack") else call.words, "grep"))


def _rg(call: ProgramCall) -> None:
    found = call.apply()
    search, globs = _lines(call, found), _values(found.values_of("-g --glob --iglob"))
    picked = [glob for glob in globs or () if not glob.startswith("!")]
    for glob in picked:  # A glob that picks files counts as naming them.
        call.use(literal(glob.lstrip("/")), "file")
    unrestricted = found.flags.count("-u") + found.flags.count("--unrestricted")
    overrides = globs is None or bool(picked)
    left_out = () if overrides else [glob[1:] for glob in globs or ()]
    folders = [glob.removesuffix("/**") for glob in left_out if glob.endswith("/**")]
    types = [_TYPES.get(word.value or "") for word in found.values_of("-t --type")]
    by_type = all(types) and not overrides and not found.has("--type-add")
    call.command.search = search._replace(
        roots=search.roots or (() if call.stdin.piped and not found.has("--files") else _HERE),
        only=[f"*.{ending}" for endings in types for ending in str(endings).split()] if by_type else picked,
        but=left_out,
        but_folders=[*left_out, *(glob[3:] for glob in folders if glob.startswith("**/"))],
        but_paths=folders if all(word.value == "." for word in search.roots) else (),
        hidden=overrides or unrestricted > 1 or found.has("-. --hidden -t --type"),
        ignored=unrestricted > 0 or any(flag.startswith(("--no-ignore", "--ignore-file")) for flag in found.flags),
        overrides=overrides,
        follows=found.has("-L --follow"),
    )


def _ag(call: ProgramCall) -> None:
    found = call.apply()
    search, everything = _lines(call, found), found.has("-u -a")
    call.command.search = search._replace(
        roots=search.roots or (() if call.stdin.piped else _HERE),
        fixed=found.has("-Q --literal"),
        hidden=everything or found.has("--hidden"),
        ignored=everything,
        follows=found.has("-f"),
    )


def _git_grep(call: ProgramCall) -> None:
    found = call.apply()
    search = _lines(call, found)
    after = next((at + 1 for at, word in enumerate(call.words) if word.value == "--"), len(call.words))
    paths = _values(call.words[after:])
    loose = found.has("--no-index --untracked")
    call.command.search = search._replace(
        roots=[literal(":/")] if any(word.head.startswith((":", "..")) for word in search.roots) else _HERE,
        only=paths if paths and all(path.startswith("*.") for path in paths) else (),
        ignored=found.has("--no-index") and not found.has("--exclude-standard"),
        untracked=loose,
    )


def _diff(call: ProgramCall) -> None:
    found = call.apply()
    roots = [*found.operands, *found.values_of("--from-file --to-file")]
    call.command.search = Search(
        roots, prints=not found.has("-q --brief"), but=_values(found.values_of("-x --exclude")) or (), follows=True
    )


def _git_ls_files(call: ProgramCall) -> None:
    found = call.apply()
    paths, others = _values(found.operands), bool(found.may_have("-o --others"))
    call.command.search = Search(
        found.operands if paths and not re.search(r"[*?\[:]", "".join(paths)) else _HERE,
        prints=False,
        only=paths if paths and all(path.startswith("*.") for path in paths) else (),
        ignored=others and (found.has("-i --ignored") or not found.has("--exclude-standard")),
        untracked=others,
    )


def _ls(call: ProgramCall) -> None:
    found = call.apply()
    hidden = bool(found.may_have("-a -A -f --all --almost-all"))
    call.command.search = Search(found.operands or _HERE, prints=False, hidden=hidden)


def _values(words: Sequence[Word]) -> list[str] | None:
    """The words as they were written, or None if any is computed. A glob that matches nothing stays as it is."""
    return [word.text for word in words] if all(word.value == word.text or word.is_glob for word in words) else None


HANDLERS: dict[str, Handler] = {
    "grep, egrep, fgrep": _grep,
    "ggrep, ugrep, ug, rgrep, ack": _like_grep,
    "rg": _rg,
    "ag": _ag,
    "git grep": _git_grep,
    "diff": _diff,
    "git ls-files": _git_ls_files,
    "ls": _ls,
}
