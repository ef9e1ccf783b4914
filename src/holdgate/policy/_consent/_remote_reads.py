"""Proving that `git fetch` or `gh` only reads one of the project's own remote repositories."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from holdgate.policy._consent._effects import Unproven, sort_arguments, values
from holdgate.policy._consent._git_setup import OwnRepository
from holdgate.policy._files._judge import Files
from holdgate.policy._shell._model import UNKNOWN, Word, literal
from holdgate.policy._shell._special_programs import JQ_VARIABLE

_FORMATS = "-qt= --json= --jq= --template="
_SHOWS = f"-R= --repo= {_FORMATS}"
_LISTS = f"{_SHOWS} -L= --limit="
_FILTERS = f"{_LISTS} -aAlsS= --assignee= --author= --label= --state= --search= --app="
_GH = {
    "pr view": f"{_SHOWS} -c --comments",
    "pr list": f"{_FILTERS} -d -BH= --draft --base= --head=",
    "pr diff": "-R= --repo= --name-only --patch --color=",
    "pr checks": f"{_SHOWS} -i= --required --watch --fail-fast --interval=",
    "pr status": f"{_SHOWS} -c --conflict-status",
    "issue view": f"{_SHOWS} -c --comments",
    "issue list": f"{_FILTERS} -m= --milestone= --mention=",
    "issue status": _SHOWS,
    "run view": f"{_SHOWS} -v -aj= --attempt= --job= --log --log-failed --exit-status --verbose",
    "run list": f"{_LISTS} -a -bcesuw= --all --branch= --commit= --created= --event= --status= --user= --workflow=",
    "run watch": "-R= --repo= -i= --interval= --exit-status --compact",
    "workflow view": "-R= --repo= -y -r= --yaml --ref=",
    "workflow list": f"{_LISTS} -a --all",
    "release view": _SHOWS,
    "release list": f"{_LISTS} -O= --order= --exclude-drafts --exclude-pre-releases",
    "label list": _LISTS,
    "repo view": f"{_FORMATS} -b= --branch=",
    "api": "-i -qtHX= --jq= --template= --header= --method= --paginate --slurp --include --silent",
}
"""The subcommands that only read, each with its flags that open no browser, send no field and name no host."""

_FETCH = "-qvptn --quiet --verbose --prune --tags --no-tags --all --unshallow --dry-run --no-recurse-submodules"
_FETCH += " -j= --jobs= --progress --no-progress --no-prune --atomic"
_DEPTH = "--depth= --deepen= --shallow-since="
"""These would cut off the history of a repository that is not shallow yet."""
_ADDRESS = r"(?:\w+://)?(?:[^@/]*@)?([\w.-]+)(?::\d+(?=/))?[:/]/?([\w.-]+/[\w.-]+?)(?:\.git)?/?"
_HEADER = r"(?i)(accept|x-github-api-version): ?[\w./+*-]+"
_BELOW_A_REPOSITORY = r"(/\w[\w.@:+-]*|/\.\w[\w.-]*|/\{branch\})*/?(\?[\w=&,.:+/-]*)?"
_HOLDS_SECRETS = r"/(secret-scanning|hooks)\b"
_PRINTS_FILES = r"/(tarball|zipball|compare|git/blobs)\b|/pulls/.*(files|comments)|/commits/[^/]+$|\.(diff|patch)\b"
_THIS_REPOSITORY = ("{owner}/{repo}", ":owner/:repo")


def prove_git_read(subcommand: str, words: Sequence[Word], git: OwnRepository) -> None:
    """Raise `Unproven` unless a subcommand reads a remote that is set up, and writes only remote-tracking refs."""
    if subcommand == "remote" and words and words[0].value in ("show", "update"):
        operands = values(sort_arguments("-p --prune", words[1:]).operands)
    elif subcommand == "ls-remote":
        operands = values(sort_arguments("-qht --quiet --heads --tags --refs --symref --exit-code", words).operands)
    elif subcommand == "fetch":
        is_shallow = os.path.exists(f"{git.git_folders[-1]}/shallow")
        operands = values(sort_arguments(f"{_FETCH} {_DEPTH}" if is_shallow else _FETCH, words).operands)
    else:
        raise Unproven
    remotes = git.subsections("remote", "url")
    named = operands if subcommand == "remote" else operands[:1]
    usual = [git.setting(f"branch.{name}.remote") for name in git.subsections("branch", "remote")]
    if not remotes or not {*remotes, "."}.issuperset(named or usual):
        raise Unproven("it reaches a remote that is not the project's")
    configured = [value for key, value in git.settings if re.fullmatch(r"remote\..*\.fetch", key)]
    if not all(re.fullmatch(r"[^:]*(:refs/remotes/.+)?", refspec) for refspec in (*operands[1:], *configured)):
        raise Unproven("it fetches into a local branch")
    risky = r"(remote\..*|fetch)\.(prunetags|uploadpack|vcs)|core\.alternaterefscommand"
    if "tag" in operands or any(re.fullmatch(risky, key) or value.startswith("ext::") for key, value in git.settings):
        raise Unproven


def prove_gh_read(words: Sequence[Word], git: OwnRepository, files: Files) -> None:
    """Raise `Unproven` unless gh only reads a repository that is one of `git`'s remotes, and is sent no secret."""
    # A number that fails to be computed vanishes, and the flag before it would take the next word for its value.
    if any(word.splits and word.shape == UNKNOWN and flag.head[:1] == "-" for flag, word in pairwise(words)):
        raise Unproven
    words = [_spelled_out(word) for word in words]
    for at in (0, 1):  # The repository may also be named before a subcommand.
        if len(words) > at + 2 and words[at].text in ("-R", "--repo"):
            words = [*words[:at], *words[at + 2 : 4], *words[at : at + 2], *words[4:]]
    count = 1 if words and words[0].text == "api" else 2
    name = " ".join(word.text for word in words[:count]).replace(" ls", " list")
    if name not in _GH or not git.subsections("remote", "url"):
        raise Unproven
    found = sort_arguments(_GH[name], words[count:])
    named = [*values(found.values_of("-R --repo")), *filter(None, [os.environ.get("GH_REPO")])]
    operands, prints_files = values(found.operands), name == "pr diff"
    if name == "api":
        methods, headers = values(found.values_of("-X --method")), values(found.values_of("-H --header"))
        only_gets = {"GET"}.issuperset(map(str.upper, methods)) and all(re.fullmatch(_HEADER, h) for h in headers)
        if len(operands) != 1 or not only_gets:
            raise Unproven
        filters = values(found.values_of("-q --jq"))
        named += _repository_of_endpoint(operands[0], files, bool(filters) and all(map(_picks_fields, filters)))
        prints_files = any(re.search(_PRINTS_FILES, text) for text in (*operands, *headers))
    else:
        named += [each for each in operands if name == "repo view" or "//" in each]
        # Any other operand with a slash is a branch or a file, unless it goes on to an issue's number.
        named += [each.partition("#")[0] for each in operands if re.fullmatch(r"[^:]+/.+#\d+", each)]
    if prints_files and not found.has("--name-only") and files.under_read_rules([path for *_, path in git.index]):
        raise Unproven("it may show a file that is under a Read rule")
    if not all(_is_own(each, git) for each in named):
        raise Unproven("it names a repository that is not the project's")
    texts = [value.text for flag, value, _ in found.values if flag not in ("-q", "--jq", "-t", "--template")]
    if any(re.search(r"(?i)\b(repo|org|user|owner):|\bOR\b", text) for text in texts):
        raise Unproven("its search reaches other repositories")
    if any(re.search(JQ_VARIABLE, program.text) for program in found.values_of("-q --jq")):
        raise Unproven("its filter reads the environment")


def _is_own(named: str, git: OwnRepository) -> bool:
    """Whether `OWNER/REPO`, `HOST/OWNER/REPO` or an address of a page names one of the remotes."""
    if page := re.fullmatch(r"https://([\w.-]+/[\w.-]+/[\w.-]+)(/[\w/#-]*)?", named):
        named = page[1]
    if named.count("/") < 2:
        named = f"{os.environ.get('GH_HOST') or 'github.com'}/{named}"
    addresses = (re.fullmatch(_ADDRESS, value) for key, value in git.settings if re.match(r"remote\..*\.url$", key))
    return any(f"{found[1]}/{found[2]}".lower() == named.lower() for found in addresses if found)


def _repository_of_endpoint(endpoint: str, files: Files, filtered: bool) -> list[str]:
    found = re.fullmatch(rf"/?repos/([^/?]+/[^/?]+)({_BELOW_A_REPOSITORY})", endpoint)
    # The whole answer about a private repository holds a token with which it can be cloned.
    if found is None or not (filtered or re.match(r"/[^?]", found[2])):
        raise Unproven
    path = found[2].partition("?")[0]
    if re.match(_HOLDS_SECRETS, path):
        raise Unproven
    if path.startswith("/contents/") and files.is_confidential(f"{files.folders[0]}{path.removeprefix('/contents')}"):
        raise Unproven
    return [] if found[1] in _THIS_REPOSITORY else [found[1]]


def _picks_fields(program: str) -> bool:
    """Whether a jq program prints some named fields of its input, and no token."""
    field = r"\.\w[\w.]*"
    rest = re.sub(rf"\w+ *: *{field}|{field}", "", program)
    return "token" not in program and re.fullmatch(r"[\s,\[\]]*|\s*\{[\w\s,]*\}\s*", rest) is not None


def _spelled_out(word: Word) -> Word:
    """A word as gh gets it, with `1` for a computed number or branch. Any other text could be a secret."""
    if word.value is not None:
        return literal(word.value)
    # The `?` of a query is a glob to the shell, which leaves it alone if nothing matches.
    shape = word.shape.replace("[?]", "?")
    is_any_text = UNKNOWN in shape and not (word.counted or word.revision)
    if is_any_text or word.head == "/" or re.search(r"[*\[]|(^|/)\.*\?", shape):
        raise Unproven
    return literal(shape.replace(UNKNOWN, "1"))
