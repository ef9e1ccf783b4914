"""A proof from a command's text, compared with what the command really does.

Every generated path lies in the test's own folders, so a command is harmless even if its view should fail.
"""

import os
import random
import shutil
from pathlib import Path

import pytest

from holdgate import Tier
from holdgate.core._decide import Verdict, needs_checkpoint
from holdgate.core._paths import within
from holdgate.policy import Policy
from holdgate.policy._policy import rulebook_of
from holdgate.rehearsal._driver import rehearse
from holdgate.runtime.undo._command_checkpoint import cover_command
from tests.policy.support import BASH, commit_all, git, here, judge, make_repository, write

COUNT = int(os.environ.get("HOLDGATE_TEST_PROOFS", 60))
PATHS = """a.txt new.txt fresh src src/ src/a.py src/* src/*.py src/deep src/../a.txt dist dist/ dist/app.js dist/out
    dist/out/ dist/out/kept.txt inner inner/ inner/a.py away away/ away/kept.txt away/.. twin vendor vendor/lib/x
    node_modules node_modules/x .gitignore holdgate.toml .vscode *.txt fresh/x fresh/../away/kept.txt "$v" $v/x
    ~/notes/kept.txt "$TMPDIR_HERE"/scratch.txt ../temporary/made ../temporary/made/x""".split()
FILE_COMMANDS = """rm -f @|rm -rf @|rm -rf @ @|rmdir @|mv @ @|mv @ @ @|cp @ @|cp -r @ @|cp -a @ @|mkdir -p @|touch @
    |chmod +x @|echo x > @|echo x >> @|echo x | tee @|sed -i s/a/b/ @|sed -i.bak s/a/b/ @|sort -o @ a.txt|cd @|v=@
    |for f in @ @; do rm -rf $f; done|(cd @ && rm -f a.py)|ln -s @ @|truncate -s 0 @"""
GIT_COMMANDS = """add -A|add @|commit -qam work|reset -q --hard|reset -q --hard %|reset -q %|checkout -q %
    |checkout -qf %|checkout -q % -- @|checkout -- @|checkout -qb topic %|switch -q %|restore @|restore -s % @
    |clean -qfd|clean -qfdx @|clean -qfX|stash -q|stash -qu|stash drop -q|rm -qrf @|mv @ @|branch -D %|branch -m % other
    |tag -f v1 %|-C vendor/lib reset -q --hard|-C src clean -qfdx"""
REVISIONS = ["main", "plain", "loosened", "linked", "swapped", "HEAD~1", "-"]


@pytest.fixture
def project(can_rehearse, tmp_path, monkeypatch):
    """A repository with all that could lead a proof astray, beside a temporary folder of its own."""
    write(tmp_path / "temporary/scratch.txt", "a")
    monkeypatch.setattr("holdgate.policy._files._zones.temporary_folders", lambda: [str(tmp_path / "temporary")])
    monkeypatch.chdir(write("project/a.txt", "a").parent)
    notes = write("~/notes/kept.txt", "a").parent
    tracked = {"src/a.py": "a", "src/deep/b.py": "a", "holdgate.toml": "# a", ".vscode/tasks.json": "a"}
    make_repository({".gitignore": "dist\nnode_modules\naway\ntwin\nvendor\n.claude\n", **tracked})
    branches = {
        "plain": lambda: write("src/c.py"),
        "loosened": lambda: write("holdgate.toml", "# b"),
        "linked": lambda: os.symlink(notes, "fresh"),
        "swapped": lambda: (shutil.rmtree("src"), write("src"), write("new.txt/x")),
    }
    for name, change in branches.items():
        git("switch", "-qc", name, "main")
        change()
        commit_all()
    git("switch", "-q", "main")
    commit_all()
    for path in ("src/a.py", "src/new.py", "new.txt", "dist/app.js", "node_modules/x/i.js", ".claude/settings.json"):
        write(path, "changed a")
    for link, target in {"away": notes, "dist/out": notes, "inner": "src"}.items():
        os.symlink(target, link)
    os.link(write("~/notes/twin.txt", "a"), "twin")
    with monkeypatch.context() as patch:
        patch.chdir(write("vendor/lib/x", "a").parent)
        make_repository({})
        write("x", "changed")
    return f"v=src; TMPDIR_HERE={tmp_path}/temporary; "


def generate(chance):
    def part():
        is_git = chance.random() < 0.4
        forms = (GIT_COMMANDS if is_git else FILE_COMMANDS).replace("\n    ", "").replace(" | ", "\0").split("|")
        signs = {"@": PATHS, "%": REVISIONS, "\0": [" | "]}
        return "git " * is_git + "".join(chance.choice(signs.get(sign, [sign])) for sign in chance.choice(forms))

    return chance.choice(["; ", " && "]).join(part() for _ in range(chance.choice([1, 2, 2, 3])))


@pytest.mark.slow
def test_a_proven_command_changes_nothing_that_its_checkpoint_lacks(project):
    chance, rulebook = random.Random(int(os.environ.get("HOLDGATE_TEST_SEED", 23))), rulebook_of(Policy())
    tried, proven, changing = set(), 0, 0
    while proven < COUNT:
        if (command := project + generate(chance)) in tried:
            continue
        tried.add(command)
        decision = judge(BASH._replace(consented=True, checkpoints=True), command)
        if not needs_checkpoint(decision) or decision.tier is not Tier.REVERSIBLE:
            continue
        proven += 1
        cover_command(command, os.getcwd(), [os.getcwd()], rulebook, "", must_hold=decision.must_hold).discard()

        rehearsal = rehearse(command, rulebook, here())
        assert rehearsal.changes is not None, (command, rehearsal.report, rehearsal.fallback)
        # git also removes the folders that it leaves empty.
        changed = [each.path for each in rehearsal.changes.entries if each.after or not each.has_folder]
        rehearsal.discard()
        assert [path for path in changed if not any(within(path, top) for top in decision.must_hold)] == [], command
        assert rehearsal.reading.decision.verdict is Verdict.APPLY, (command, rehearsal.reading.decision.reason)
        changing += bool(changed)

    assert changing > COUNT / 3
    assert len(tried) > 1.5 * COUNT, "hardly any command was refused"
    assert Path("~/notes/kept.txt").expanduser().read_text() == "a"
