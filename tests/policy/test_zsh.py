"""Judging by the shell and the file system that a command will really meet."""

import os
import shutil
import subprocess

import pytest

from holdgate import Tier
from tests.policy.support import BASH, READ, here, judge, verdict, write
from tests.support import unavailable

# Each only reads in bash. In zsh it makes the file `ran`, or prints the denied file.
DIFFERING = [
    "cat **/*.yml",
    "cat ***/prod.yml",
    "f=deep/er/prod.yml.bak; cat $f:r",
    'f=xdeep/er/prod.yml; cat "$f[2,-1]"',
    "printf %d 'path[$(touch ran)1]'",
    "LINES='path[$(touch ran)1]'",
    "true | cd deep/er; cat prod.yml",
    "d=$PWD/deep; cat ~d/er/prod.yml",
    "{ echo a } always { touch ran; }",
    "test -t 'path[$(touch ran)1]'",
    "shift 'path[$(touch ran)1]'",
    "hash cat=/usr/bin/touch; cat ran",
    "READNULLCMD=./mark; < a.txt",
]
RULES = {"deny": ["Read(/deep/er/prod.yml)"]}


@pytest.fixture
def files():
    write("a.txt")
    write("deep/er/prod.yml", "denied text")
    write("mark", "#!/bin/sh\ntouch ran").chmod(0o755)


@pytest.mark.parametrize("command", DIFFERING)
def test_what_only_zsh_makes_unsafe_is_proven_only_for_bash(command, files):
    if not shutil.which("zsh"):
        unavailable("zsh is not installed")
    assert verdict(BASH, command, **RULES) == "apply"
    assert verdict(BASH, command, scope=here(zsh=True), **RULES) != "apply"

    printed = subprocess.run(["zsh", "-fc", command], capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    assert os.path.exists("ran") or "denied text" in printed


@pytest.mark.parametrize("command", ["x=a; echo $~x", "echo x >! a.txt", "cat a<1-5>b", "cat =ls"])
def test_zshs_own_ways_to_name_a_file_are_not_proven(command):
    assert judge(BASH._replace(checkpoints=True), command, scope=here(zsh=True)).verdict == "propose"


@pytest.mark.parametrize(
    "command",
    [
        "git log --format='%h $a:r' HEAD@{1} | awk '{ print $1 }'",
        'for f in *.txt; do echo "$f: ==="; printf "%s %d\\n" "$f" 3; done',
        "find . -name '*.txt' -exec wc -l {} +; grep -c 'a$' a.txt; [[ -f a.txt ]] && echo ~",
    ],
)
def test_everyday_reads_are_proven_for_zsh_too(command, files):
    decision = judge(BASH, command, scope=here(zsh=True))

    assert (decision.verdict, decision.tier) == ("apply", Tier.READ_ONLY)


def test_a_path_rule_ignores_case_only_where_the_file_system_does(monkeypatch):
    write("private/x")
    rules = {"deny": ["Read(private/**)"]}
    if not os.path.exists("PRIVATE"):
        assert verdict(READ, "Private/x", **rules) == "apply"

    exists = os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: exists(path) or exists(f"{path[:-7]}{path[-7:].lower()}"))
    assert verdict(READ, "Private/x", **rules) == verdict(BASH, "cat PRIVATE/x", **rules) == "deny"
