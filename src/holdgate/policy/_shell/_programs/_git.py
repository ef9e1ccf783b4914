"""git's rows of the table of programs."""

from holdgate.core._tiers import Tier
from holdgate.policy._shell._programs._spec import NETWORK
from holdgate.policy._shell._programs._spec import ProgramSpec as P

_CHANGES, _DESTROYS = Tier.EXTERNAL_REVERSIBLE, Tier.IRREVERSIBLE
_TEXT, _NAMES = "text...", "name..."

_DIFF = """-abpRrstuwWzD -UMCBl=? -SGI= --no-* --patch --raw --stat=? --stat-* --numstat --shortstat --dirstat=?
    --compact-summary --name-only --name-status --cached --staged --merge-base --check --color=? --color-words=?
    --color-moved=? --word-diff=? --word-diff-regex=? --unified=? --function-context --diff-filter= --diff-algorithm=
    --minimal --patience --histogram --ignore-* --find-renames=? --find-copies=? --find-copies-harder --full-index
    --binary --abbrev=? --relative=? --text --exit-code --quiet --submodule=? --pickaxe-all --pickaxe-regex --root
    --src-prefix= --dst-prefix= --inter-hunk-context=? --patch-with-stat --cc --ours --theirs --base
    --summary --output=written"""
_REVISIONS = """-#cEFgimPq -nL= --all --branches=? --tags=? --remotes=? --glob= --exclude= --not --oneline --graph
    --decorate=? --pretty=? --format=? --date= --abbrev-commit --relative-date --max-count= --skip= --since= --after=
    --until= --before= --author= --committer= --grep= --all-match --invert-grep --regexp-ignore-case --extended-regexp
    --fixed-strings --perl-regexp --merges --min-parents=? --max-parents=? --first-parent --follow --reverse
    --topo-order --date-order --author-date-order --left-right --left-only --right-only --cherry --cherry-pick
    --cherry-mark --boundary --ancestry-path=? --full-history --simplify-by-decoration --simplify-merges --parents
    --children --source --walk-reflogs --count --objects --full-diff --notes=? --use-mailmap --merge --diff-merges="""
_LOG = f"{_DIFF} {_REVISIONS}"
_REFS = """--contains=? --no-contains=? --merged=? --no-merged=? --points-at= --sort= --format= --color=? --no-color
    --column=? --no-column --ignore-case"""
_FILTERS = "-l --list --contains --no-contains --merged --no-merged --points-at"
_CONFIG = "-z -f=file --file=file --global --local --system --worktree --show-origin --show-scope --name-only --null"
_CONFIG += " --bool --int --path --type= --default= --includes"

GIT = {
    "git": P(
        "-P -C=name -c= --no-pager --no-optional-locks --no-replace-objects --literal-pathspecs --version",
        "subcommand",
    ),
    "git status": P(
        "-sbvz -u=? --short --branch --long --verbose --porcelain=? --untracked-files=? --ignored=? --show-stash --no-*"
        " --ignore-submodules=? --ahead-behind --renames --column=?",
        _NAMES,
    ),
    "git diff, git diff-tree, git diff-index, git diff-files, git range-diff": P(_DIFF, lists=True),
    "git log, git show, git whatchanged, git stash list, git stash show, git reflog show": P(_LOG),
    "git rev-list, git cherry": P(f"{_REVISIONS} -v --no-*", _NAMES),
    "git reflog": P(_LOG, ""),
    "git reflog HEAD": P(_LOG, ""),
    "git shortlog": P(f"{_REVISIONS} -sne --summary --numbered --email --no-* --group=", _NAMES),
    "git blame, git annotate": P(
        "-bcefklnpstw -L= -MC=? --porcelain --line-porcelain --show-* --date= --since= --root --abbrev=? --reverse"
        " --ignore-rev= --first-parent --color-lines --color-by-age"
    ),
    "git grep": P(
        "-acEFGhHiIlLnopPqrvwWz# -eABCm= -f=file --cached --untracked --no-index --no-color --color=? --line-number"
        " --ignore-case --word-regexp --invert-match --count --files-with-matches --files-without-match --name-only"
        " --extended-regexp --fixed-strings --perl-regexp --heading --break --and --or --not --all-match --context="
        " --show-function --function-context --only-matching --max-depth= --max-count= --full-name --column --quiet"
        " --recurse-submodules --exclude-standard",
        "text file...", when={"-e -f": "file..."}, lists=True,
    ),
    "git ls-files, git ls-tree": P("* -x= --exclude= --format=", _NAMES, lists=True),
    "git check-ignore, git check-attr, git verify-pack": P("*", _NAMES),
    "git rev-parse, git merge-base, git name-rev, git show-ref, git show-branch, git count-objects, git var": P(
        "*", _TEXT, lists=True
    ),
    "git version, git check-ref-format": P("*", _TEXT),
    "git describe": P(
        "--tags --all --always --long --contains --exact-match --first-parent --dirty=? --abbrev=? --match= --exclude=",
        _TEXT,
    ),
    "git for-each-ref": P(f"{_REFS} --count= --exclude=", _TEXT),
    "git cat-file": P("-tspe --batch=? --batch-check=? --batch-all-objects", _TEXT),
    "git hash-object": P("-t= --stdin --no-filters"),
    "git fsck": P("--full --unreachable --dangling --no-* --strict --connectivity-only", _TEXT),
    "git symbolic-ref": P("-q --quiet --short", "text"),
    "git branch": P(
        f"-arvli --all --remotes --verbose --list --show-current --abbrev=? --no-abbrev {_REFS}",
        "", when={_FILTERS: _TEXT}, destroys="-D -M -C -f --force",
    ),
    "git tag": P(f"-li -n=? --list {_REFS}", "", when={f"{_FILTERS} -n": _TEXT}),
    "git config": P(
        f"-l --list --get --get-all --get-regexp --get-urlmatch {_CONFIG}",
        "text", when={"--get --get-all --get-regexp --get-urlmatch": _TEXT}, ordered=True,
    ),
    "git config get, git config list": P(f"--all --regexp {_CONFIG}", _TEXT),
    "git remote": P("-v --verbose", "subcommand"),
    "git remote get-url": P("--push --all", "text"),
    "git remote show": P("-n", "", when={"-n": _TEXT}, needs=NETWORK, unless="-n"),
    "git worktree list": P("-vz --porcelain --verbose", ""),
    "git submodule, git notes": P("", "subcommand"),
    "git submodule status": P("--cached --recursive", _NAMES),
    "git notes list, git notes show, git bisect log, git sparse-checkout list": P("", _TEXT),
    "git clean": P("-ndxXq -e= --dry-run --exclude=", _NAMES, requires="-n --dry-run", destroys="-f --force -i"),
    "git apply": P(
        "-Rv -p= --check --stat --numstat --summary --reverse --verbose --cached --ignore-whitespace",
        requires="--check --stat --numstat --summary",
    ),
    "git format-patch": P(
        "-#nN --stdout --root --no-stat -o=written --output-directory=written", _TEXT, requires="--stdout"
    ),
    "git archive": P("-v --prefix= -o=written --output=written", "text file..."),
    # Those that change things.
    "git add, git stage": P("*", _NAMES, _CHANGES, does="changes the index"),
    "git commit": P("* -mcC= -F=file --message= --file=file --author= --date=", _NAMES, _CHANGES, does="commits"),
    "git push": P(
        "* -o= --push-option=", _TEXT, _CHANGES, does="changes a remote", needs=NETWORK,
        destroys="-f -d --force --force-with-lease --force-if-includes --delete --mirror --prune +* :*",
    ),
    "git reset": P("*", _NAMES, _CHANGES, destroys="--hard --merge", does="moves the branch or changes the index"),
    "git checkout": P(
        "* -bB=", "other...", _CHANGES, destroys="-f --force --ours --theirs", does="changes the work tree"
    ),
    "git switch": P("* -cC=", _TEXT, _CHANGES, destroys="-f --force --discard-changes", does="changes the work tree"),
    "git restore": P("* -s= --source=", _NAMES, _CHANGES, does="changes the index"),
    "git rm": P("*", "tree...", _CHANGES, destroys="-f --force", when={"--cached": _NAMES}, does="removes files"),
    "git mv": P("*", "tree... written", _CHANGES, does="moves files"),
    "git config set": P("* -f= --file=", _TEXT, _CHANGES, does="changes a setting"),
    "git stash": P("* -m=", "subcommand", _CHANGES, does="changes the work tree"),
    "git merge, git cherry-pick, git revert": P("* -m=", _TEXT, _CHANGES),
    "git fetch, git pull": P("*", _TEXT, _CHANGES, destroys="--upload-pack", needs=NETWORK),
    "git clone": P("*", "other...", _CHANGES, does="copies a repository", needs=NETWORK, only_with="*:*"),
    "git ls-remote, git remote update, git remote prune, git submodule update, git submodule add, git send-email,"
    "git lfs fetch, git lfs pull, git lfs push": P("*", "other...", _CHANGES, does="reaches a remote", needs=NETWORK),
    "git rebase": P("*", _TEXT, _CHANGES, destroys="-x --exec", does="rewrites commits"),
    "git worktree remove, git submodule deinit, git checkout-index": P("*", _TEXT, _CHANGES, destroys="-f --force"),
    "git gc": P("*", _TEXT, _CHANGES, destroys="--prune"),
    "git update-ref": P("*", _TEXT, _CHANGES, destroys="-d"),
    "git read-tree": P("*", _TEXT, _CHANGES, destroys="--reset"),
    "git bisect run, git submodule foreach": P("*", "command", _DESTROYS, does="runs a command many times"),
    "git stash drop, git stash clear, git reflog expire, git reflog delete, git reflog drop, git prune": P(
        "*", _TEXT, _DESTROYS, does="throws away what git could otherwise bring back"
    ),
    "git filter-branch, git filter-repo": P("*", _TEXT, _DESTROYS, does="rewrites the whole history"),
}  # fmt: skip

DRY_RUNS = ("git reflog expire", "git prune", "git worktree prune")
"""Subcommands that only read under `--dry-run`."""
