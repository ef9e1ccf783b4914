"""What runs unasked with the user's consent. No command here is run."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from holdgate import Tier
from holdgate.core._decide import needs_checkpoint
from holdgate.core._paths import within
from tests.policy.support import BASH, READ, commit_all, git, judge, make_repository, write

CONSENTED = BASH._replace(consented=True, checkpoints=True)
FILES = {".gitignore": "dist\n.env\n.claude\n", "src/a.py": "a", "src/b.py": "b", "holdgate.toml": ""}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.chdir(folder := tmp_path_factory.mktemp("template"))
        make_repository(FILES)
        git("switch", "-qc", "plain")
        write("src/c.py")
        commit_all()
        git("switch", "-qc", "loosened")
        write("holdgate.toml", "# other rules")
        commit_all()
        git("switch", "-qc", "linked", "main")
        os.symlink("..", "up")
        commit_all()
        git("switch", "-q", "main")
        for path in ("dist/app.js", ".env", ".claude/settings.local.json", "new.txt", "src/a.py"):
            write(path, "{}")
    return folder


@pytest.fixture(autouse=True)
def project(template, sandbox):
    shutil.copytree(template, ".", symlinks=True, dirs_exist_ok=True)
    write("~/notes/a.txt")
    os.symlink(os.path.expanduser("~/notes"), "notes")
    write(".git/info/exclude", "notes\n")


def outcome(command, **rules):
    """`proven`, `covered` if only its destroying parts are, `read`, `ask`, `deny`, or `host`."""
    decision = judge(CONSENTED, command, **rules)
    if needs_checkpoint(decision):
        return "proven" if decision.tier is Tier.REVERSIBLE else "covered"
    if decision.effect in ("ask", "caution", "deny") or decision.tier is Tier.IRREVERSIBLE:
        return "deny" if decision.forbidden else "ask"
    return "read" if decision.tier is Tier.READ_ONLY and decision.verdict == "apply" else "host"


def lines(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


@pytest.mark.parametrize(
    "command",
    lines("""
    rm -rf dist
    rm -rf dist/* src/*.pyc
    d=dist; rm -rf "$d" && mkdir -p $d/js
    cd src && rm -f a.py && ls
    rm notes
    mv src lib
    cp -r src dist/
    sed -i 's/a/b/' src/*.py
    sed s/a/b/ src/a.py > src/a.tmp && mv src/a.tmp src/a.py
    cat > src/new.py <<'END'⏎print(1)⏎END
    echo x | tee -a new.txt; chmod +x new.txt; chmod u-s,g+w new.txt; chmod 0644 new.txt; touch other
    git add -A && git commit -m "$(cat <<'END'⏎Fix it⏎END⏎)"
    git reset --hard
    git reset --hard plain && git clean -fd
    git checkout -- src/a.py
    git restore .
    git checkout plain
    git switch -c topic
    git branch -m plain simple; git branch -D loosened
    git stash -u
    git -C src rm -f a.py
    git fetch origin main && git log origin/main
    git fetch --all --prune
    git remote update
    git fetch -j4 --all
    gh -R acme/shop pr list; gh pr --repo acme/shop view 1
    mkdir out && cd out && grep -rv KEY .
    gh pr ls --head "$(git branch --show-current)"
    truncate -s 0 new.txt
    gh api repos/acme/shop --jq '{name, branch: .default_branch}'
    gh pr view 12 --json title -q .title | head
    gh pr list -R acme/shop --search 'is:open draft:false'
    gh pr view https://github.com/acme/shop/pull/12
    for id in 1 2; do gh api repos/acme/shop/pulls/comments/$id?per_page=5 --jq .body; done
    n=$(gh pr view --json number -q .number); gh api "repos/{owner}/{repo}/pulls/$n/comments" > dist/comments.json
    """),
)
def test_a_command_is_proven(command):
    assert outcome(command) == "proven"


@pytest.mark.parametrize(
    "command",
    lines("""
    rm -rf notes/
    rm -rf notes/a.txt
    cd notes && rm -rf a.txt
    rm -rf ~/notes
    rm -rf .
    rm -rf ..
    rm -rf *
    rm -rf .git
    rm -rf "$dir"
    rm -rf dist/$(cat new.txt)
    rm -rf dist.$$
    cd "$1" && rm -rf dist
    rm -rf dist &
    PATH=dist rm -rf dist
    ./rm -rf dist
    sudo rm -rf dist
    ln -s ~/notes dist/n; rm -rf dist/n/
    mv notes kept; rm -rf kept/a.txt
    rm notes; mkdir notes; rm -rf notes/../src
    cd src; rm -rf ../src/../src; cd ../src; rm -rf ../../*
    source setup.sh; rm -rf dist
    export GIT_DIR=~/other; git reset --hard
    cd() { :; }; cd dist; rm -rf src
    git clean -fdx
    git clean -ffd
    rm .gitignore; git clean -fd
    git reset --hard loosened
    git checkout -f loosened
    git -c core.worktree=/ reset --hard
    git reset --hard "$1"
    git push --force
    t=$(mktemp -d); rm -rf $t/../*
    chmod -R u+w .
    truncate -s 0 notes/a.txt
    chmod u+s new.txt
    chmod a+x,g=rxs new.txt
    chmod 4755 new.txt
    m=2755; chmod -v $m new.txt
    install -m 6755 new.txt dist/tool
    """),
)
def test_a_command_that_destroys_more_than_is_proven_asks(command):
    assert outcome(command) == "ask"


@pytest.mark.parametrize(
    "command",
    lines("""
    make test
    echo x > notes/a.txt
    cp src/a.py notes
    mv .env settings.txt
    mv src/a.py src/c.py; rm src/*.py
    mkdir dist/s; echo x > dist/s/config; mv dist/s .config
    git checkout loosened
    git checkout linked && echo x > up/escaped
    git commit
    git commit -S -m signed
    git commit --trailer x=y -m text
    git co main
    git remote add other git@github.com:other/x.git
    git config user.name x
    git push
    git pull
    git fetch git@github.com:other/x.git
    git fetch origin main:plain
    gh pr merge 1
    gh pr view --web
    gh pr view 1 -R other/x
    gh pr view https://example.com/acme/shop/pull/1
    gh pr view "$(cat new.txt)"
    gh pr list --search "$GH_TOKEN"
    gh pr list --search repo:other/x
    gh pr view -q env.GH_TOKEN --json title
    GH_HOST=example.com gh pr view
    gh repo view other/x
    gh api repos/other/x/pulls
    gh api repos/acme/shop/../../other/x
    gh api repos/acme/shop/%2e%2e/x
    gh api repos/acme/shop
    gh api repos/acme/shop --jq .
    gh api repos/acme/shop --jq .temp_clone_token
    gh api repos/acme/shop/secret-scanning/alerts
    gh issue view other/x#1
    git commit -am "$GH_TOKEN"
    echo 'ref: refs/heads/x' > src/HEAD; git -C src log
    gh api user
    gh api repos/acme/shop/issues -f title=x
    gh api repos/acme/shop/issues --input new.txt
    gh api repos/acme/shop/issues -X POST
    gh api repos/acme/shop/issues -H 'X-HTTP-Method-Override: POST'
    gh api repos/acme/shop/issues --hostname example.com
    gh api graphql -f query='mutation { x }'
    gh pr view | python3 -c 'print(1)'
    cat ~/notes/a.txt
    cat ~/notes/a.txt > new.txt
    """),
)
def test_what_is_not_proven_is_left_to_the_host(command):
    assert outcome(command) == "host"


@pytest.mark.parametrize(
    "command",
    lines("""
    rm -rf dist && make
    git fetch && git reset --hard plain
    source .venv/bin/activate && rm -rf dist && make
    t=$(mktemp -d); make OUT=$t; cat $t/log; rm -rf $t
    chmod -R u+w src
    """),
)
def test_a_covered_destroyer_beside_another_program_is_neither_allowed_nor_asked_about(command):
    assert outcome(command) == outcome(command, allow=["Bash(make *)"]) == "covered"


@pytest.mark.parametrize(
    "command",
    lines("""
    grep -rl calc src new.txt | xargs sed -i 's/calc/total/g'
    grep -rl calc . | xargs sed -i 's/calc/total/g'
    git grep -lz calc | xargs -0 perl -pi -e 's/calc/total/'
    git ls-files | grep '\\.py$' | xargs sed -i s/a/b/
    sed -i s/a/b/ $(git diff --name-only)
    find . -name '*.py' -exec sed -i s/a/b/ {} +
    find src -name '*.py' | while read f; do mv "$f" "${f%.py}.txt"; done
    make > "$(date +%F).log"
    echo x >> "$LOG"
    find "$dir" -name '*.py'
    make > $TMPDIR/log; tail "${TMPDIR:-/tmp}/log"
    """),
)
def test_a_computed_name_is_no_reason_to_ask(command):
    assert outcome(command) == "host"
    assert judge(BASH, command).effect == "caution"


@pytest.mark.parametrize(
    "command",
    lines("""
    find . -name '*.js' -delete
    find . -name '*.[jt]s' -type f -exec rm -f {} \\;
    find . -name dist -type d -prune -exec rm -rf {} +
    find . -path ./src -prune -o -name '*.js' -print0 | xargs -0 rm
    make; find dist -type f | sort | head -3 | xargs rm -f
    rm -rf $(find . -name dist) new.txt
    find dist -type f -name '*.js' -print0 | while IFS= read -r -d '' f; do rm -r "$f"; done
    cd dist && find . -name '*.js' | while read f; do rm -r "$f"; done
    for d in dist/*; do rm -rf "$d"; done
    """),
)
def test_the_checkpoint_must_hold_all_that_a_search_may_find_to_remove(command):
    held = judge(CONSENTED, command).must_hold

    assert outcome(command) == "covered"
    assert {*held} - {os.path.abspath("new.txt")} in ({os.path.abspath("dist/app.js")}, {os.path.abspath("dist")})


@pytest.mark.parametrize(
    "command",
    lines("""
    find . -name '*.json' -exec sed -i s/a/b/ {} +
    find . -type f | xargs sed -i s/a/b/
    grep -rl acme . | xargs sed -i s/acme/other/
    git ls-files | xargs sed -i s/a/b/
    grep -L x *.toml | xargs sed -i s/a/b/
    echo holdgate.toml | xargs sed -i s/a/b/
    find . -name '.cla*' -exec mv {} dist \\;
    echo x > "$top/.git/hooks/pre-commit"
    find . -name '*.toml' -delete
    find . -name 'inde*' -delete
    find . -name none -o -prune -exec rm -rf {} +
    find . -mtime +7 -delete
    find ~/notes -name '*.txt' -delete
    find notes/ -name '*.txt' | xargs rm
    find -L . -name 'a.txt' -delete
    find "$dir" -name '*.js' -delete
    find dist -name '*.js' -exec rm -rf {}/../.. \\;
    find dist -exec rm -rf {} ~/notes \\;
    find dist -name '*.js' | grep -o '^.' | xargs rm -rf
    find dist -printf '%l' | xargs rm -rf
    ls dist | xargs rm -rf
    find ./dist | xargs -d/ rm -rf
    find ./dist | head -c 1 | xargs rm -rf
    find ./dist | while IFS=/ read a b; do rm -rf "$a"; done
    git rev-parse --show-toplevel | xargs rm -rf
    cat new.txt | xargs rm
    find dist -exec shred {} +
    for d in notes/*; do rm -rf "$d"; done
    cat "$file"
    find $dir -type f | xargs cat
    find "./$dir" -type f | xargs grep KEY
    git push origin $branch
    """),
)
def test_a_computed_name_asks_where_it_may_lose_or_reach_too_much(command):
    assert outcome(command) == "ask"


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    lines("""
    find . -name '*.js' -o -name '*.py[co]' | xargs rm -f
    find . -path ./src -prune -o -iname 'APP.*' -exec rm {} +
    find . \\( -name deep -o -name '*.txt' \\) -prune -exec rm -rf {} +
    find dist/ src -mindepth 1 ! -name 'a*' -delete
    grep -rl old dist src | xargs rm
    git ls-files -o --exclude-standard src | grep -v txt | xargs rm
    ls src/*.txt | sort | xargs -I{} rm -r {}
    """),
)
def test_a_search_really_removes_only_what_its_checkpoint_must_hold(command):
    """Each of these stays in the test's folder, and follows no link."""
    for path in ("src/deep/x.pyc", "src/deep/.y", "dist/lib/b.js", "src/d.txt"):
        write(path, "old")
    before, held = set(Path().absolute().rglob("*")), judge(CONSENTED, command).must_hold
    subprocess.run(["bash", "-c", command], check=False)

    gone = [str(path) for path in before if not os.path.lexists(path)]
    assert gone
    assert [path for path in gone if not any(within(path, top) for top in held)] == []


def test_found_names_are_under_rules_and_may_be_cut_at_their_blanks():
    write("dist/my src")

    assert outcome("find src -type f | xargs sed -i s/a/b/", deny=["Edit(src/b.py)"]) == "ask"
    assert outcome("find . -name '*.py' -delete", deny=["Read(src/b.py)"]) == "ask"
    assert outcome("find dist -type f -name 'my*' | xargs rm -r") == "ask"
    assert outcome("find dist -type f -name 'my*' -print0 | xargs -0 rm -r") == "covered"
    assert judge(CONSENTED, 'sed -i s/a/b/ "$f"', mode="bypassPermissions").verdict == "propose"


def test_the_checkpoint_must_hold_what_git_would_change():
    decision = judge(CONSENTED, "git reset --hard plain && git clean -fd")

    assert set(decision.must_hold) == set(map(os.path.abspath, [".git", "new.txt", "src/a.py", "src/c.py"]))


def test_a_cd_may_fail_once_its_folder_is_removed():
    assert os.path.abspath("new.txt") in judge(CONSENTED, "rm -rf dist; cd dist; rm new.txt").must_hold


def test_a_folder_is_judged_by_all_that_it_holds():
    write("dist/deep/.vscode/tasks.json")
    write("src/private/plan.txt")
    write("node_modules/x/.vscode/tasks.json")
    git("init", "-q", "--template=", "vendor/lib")

    assert outcome("rm -rf dist") == outcome("rm -rf vendor") == "ask"
    assert outcome("rm -rf src node_modules") == "proven"
    assert outcome("rm -rf src", deny=["Read(src/private/**)"]) == "ask"
    assert outcome("cp -r src lib", deny=["Read(src/private/**)"]) == "host"


def test_a_file_with_another_name_or_that_is_no_file_is_not_written():
    os.link(os.path.expanduser("~/notes/a.txt"), "second")
    os.mkfifo("pipe")

    assert [outcome(command) for command in ("echo > second", "cp new.txt second", "echo > pipe")] == ["host"] * 3
    assert (outcome("rm second"), outcome("rm pipe")) == ("proven", "host")


def test_a_glob_is_taken_to_match_hidden_files_too():
    write("dist/.vscode/tasks.json")

    assert outcome("rm -rf dist/*") == "ask"


def test_a_glob_that_matches_a_flag_is_not_proven():
    write("src/-rf")

    assert outcome("cd src && rm *rf") != "proven"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".git/hooks/pre-commit", "#!/bin/sh"),
        (".git/config", "[core]\nhooksPath = hooks"),
        (".git/config", "[commit]\ngpgSign = true"),
        (".git/config", "[core]\nfsmonitor = hooks/pre-commit"),
        (".git/config", "[include]\npath = ../hooks/more"),
        (".git/config", '[includeIf "onbranch:x"]\npath = other'),
        ("~/.gitconfig", "[core]\nhooksPath = hooks"),
        ("src/.gitattributes", "*.py filter=mark"),
    ],
)
def test_a_commit_is_not_proven_where_git_would_run_a_program(file, text):
    write("hooks/pre-commit", "#!/bin/sh\ntouch ran").chmod(0o755)
    write("hooks/more", "[core]\nhooksPath = hooks")
    git("config", "filter.mark.clean", "touch ran; cat")
    assert outcome("git commit -am work") == "proven"
    path = os.path.expanduser(file)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a") as settings:
        settings.write(f"\n{text}\n")
    os.chmod(path, 0o755)

    assert outcome("git commit -am work") == "host"
    assert outcome("git reset --hard") in ("proven", "covered")
    assert not os.path.exists("ran")


def test_a_reset_that_would_revert_the_gates_own_rules_asks():
    write("holdgate.toml", "# stricter rules")

    assert (outcome("git reset --hard"), outcome("git checkout -- src")) == ("ask", "proven")
    git("update-index", "--assume-unchanged", "holdgate.toml")
    assert outcome("git checkout -- .") == "ask"


def test_a_fetch_that_is_set_up_to_write_branches_is_no_read():
    git("config", "remote.origin.fetch", "+refs/*:refs/*")

    assert outcome("git fetch") == "host"


def test_a_fetch_with_a_depth_is_a_read_only_where_it_cuts_off_no_history():
    assert outcome("git fetch --depth 1") == "host"
    write(".git/shallow", git("rev-parse", "HEAD"))
    assert outcome("git fetch --depth 1") == "proven"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('cd "$(git rev-parse --show-toplevel)" && make', "host"),
        ('cd src && cd "$(git rev-parse --show-toplevel)" && cat new.txt', "read"),
        ('cd src && cd "$(git rev-parse --show-toplevel)" && cat .e*', "ask"),
        ("mkdir out && cd out; cat .e*", "ask"),
        ("mkdir out && cd out || cat .e*", "ask"),
        ("git clone https://example.com/a/b && cd b && cat .e*", "host"),
        ('echo x >> "$(git rev-parse --git-dir)/hooks/pre-commit"', "ask"),
        ("cat $TMPDIR/../a", "ask"),
        ("grep -R a .", "host"),
        ("gh -R acme/other pr list", "host"),
        ("gh run delete 1", "ask"),
    ],
)
def test_a_command_is_judged_by_where_it_really_goes(command, expected):
    assert outcome(command) == expected


def test_a_patch_from_the_forge_is_no_read_if_it_may_hold_a_denied_file():
    ends = ("/files", "/comments", " -H 'Accept: application/vnd.github.diff'")
    for command in ("gh pr diff 1", *(f"gh api repos/acme/shop/pulls/1{end}" for end in ends)):
        assert (outcome(command), outcome(command, deny=["Read(src/b.py)"])) == ("proven", "host")


def test_a_program_is_not_put_on_the_path_unasked(monkeypatch):
    assert outcome("cp new.txt dist/ls") == "proven"
    monkeypatch.setenv("PATH", os.path.abspath("dist"), prepend=":")

    assert outcome("cp new.txt dist/ls") == "host"


def test_rules_and_modes_come_first():
    assert outcome("rm -rf dist", deny=["Bash(rm *)"]) == "deny"
    assert outcome("rm -rf dist", ask=["Edit(dist/**)"]) == "ask"
    assert (outcome("git reset $how"), outcome("git reset $how", deny=["Bash(git reset --hard *)"])) == ("host", "ask")
    assert outcome("gh pr view", ask=["Bash(gh *)"]) == "ask"
    assert judge(CONSENTED, "rm -rf dist", mode="plan").verdict == "deny"
    assert outcome({"command": "rm -rf dist", "run_in_background": True}) == "ask"
    assert outcome({"command": "rm -rf dist", "dangerouslyDisableSandbox": True}) == "ask"
    assert judge(BASH, "rm -rf dist").tier is Tier.IRREVERSIBLE


def test_more_may_be_read(tmp_path_factory):
    for folder in ("~/work/other", "~/.dotfiles", "~"):
        git("init", "-q", "--template=", os.path.expanduser(folder))
    scratch = tmp_path_factory.mktemp("scratch")
    common = [f"{scratch}/log", "/usr/include/stdio.h", "/etc/os-release", "~/work/other/a", "~/.cache/pip/x"]
    personal = ["~/notes/a.txt", "notes/a.txt", "~/.dotfiles/a", "/etc/passwd", "/usr/local/etc/x", "~/.cache/mail/x"]
    secret = ["~/work/other/.env", "~/ledger.db", "~/.local/state/holdgate/x"]

    assert {outcome(f"cat {path}") for path in common} == {"read"}
    assert {outcome(f"cat {path}") for path in personal} == {"host"}
    assert {outcome(f"cat {path}") for path in secret} == {"ask"}
    assert judge(READ._replace(consented=True), f"{scratch}/log").verdict == "apply"
    assert judge(BASH, f"cat {scratch}/log").verdict == "propose"
    # Anything may have been laid out there unasked, such as settings with which `git status` runs a program.
    assert (outcome("git -C ~/work/other status"), outcome(f"git -C {scratch} status")) == ("read", "host")


def test_the_temporary_folders_and_package_caches_of_macos_may_be_read(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/var/folders/ab/cd/T/")
    common = ["/var/folders/ab/cd/T/x", "/var/folders/ab/cd/C/x", "~/Library/Caches/Homebrew/x", "/opt/homebrew/bin/x"]

    assert {outcome(f"cat {path}") for path in common} == {"read"}
    assert {outcome(f"cat ~/Library/{path}") for path in ("Caches/Firefox/x", "Mail/x")} == {"host"}


def test_the_repository_of_another_project_is_not_changed():
    git("init", "-q", "--template=", os.path.expanduser("~/work/other"))

    assert outcome("git -C ~/work/other add -A") == "host"
