import json
import os
import subprocess
from pathlib import Path

from holdgate.core._decide import Scope, Subject, decide
from holdgate.core._tiers import Tier
from holdgate.policy import Policy
from holdgate.policy._policy import rulebook_of

BASH = Subject(("Bash",), Tier.EXTERNAL_REVERSIBLE, "shell")
READ = Subject(("Read",), Tier.READ_ONLY, "read")
EDIT = Subject(("Edit",), Tier.REVERSIBLE, "edit")
WRITE = Subject(("Write",), Tier.REVERSIBLE, "edit")
FETCH = Subject(("WebFetch",), Tier.EXTERNAL_REVERSIBLE, "fetch")
_ARGUMENT = {"shell": "command", "read": "file_path", "edit": "file_path", "fetch": "url"}


def here(**changes):
    return Scope(os.getcwd(), (os.getcwd(),))._replace(**changes)


def judge(subject, target, policy=None, scope=None, **rules):
    args = target if isinstance(target, dict) else {_ARGUMENT[subject.kind]: str(target)}
    decision = decide(subject, args, rulebook_of(policy or Policy(**rules)), scope or here())
    assert "could not be judged" not in decision.reason
    return decision


def verdict(subject, target, policy=None, scope=None, **rules):
    return judge(subject, target, policy, scope, **rules).verdict


def write(path, content=""):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path.absolute()


def git(*words):
    return subprocess.run(["git", *map(str, words)], check=True, capture_output=True, text=True).stdout


def commit_all():
    git("add", "-A")
    git("commit", "-qm", "Work", "--allow-empty")


def make_repository(files):
    """Make the present folder a repository that has committed these files, with a remote that is never reached."""
    write("~/.gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
    git("init", "-q", "--initial-branch=main", "--template=")
    git("remote", "add", "origin", "git@github.com:acme/shop.git")
    for path, text in files.items():
        write(path, text)
    commit_all()
