import os

import pytest

from holdgate.policy._named_changes import named_changes
from tests.policy.support import write


def named(command):
    return named_changes(command, os.getcwd())


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("rm -rf ~/notes src", ["~/notes", "src"]),
        ("cd ~ && mv notes/a.txt kept", ["~/notes/a.txt", "~/kept"]),
        ("cp src/a.py ~/notes", ["~/notes/a.py"]),
        ("f=~/notes/a.txt; echo x >> $f 2>/dev/null", ["~/notes/a.txt"]),
        ("mkdir -p ~/new/deep", ["~/new"]),
        ("sed -i s/a/b/ link", ["link", "~/notes/a.txt"]),
        ("rm link", ["link"]),
        ("git worktree add -b side ~/side main", ["~/side"]),
        ("git -C src worktree remove --force ../../old", ["../old"]),
        ("ln -s ~/notes second", ["second"]),
        ('rm "$1"; cat ~/notes/a.txt', []),
    ],
)
def test_a_command_names_what_it_changes(command, paths):
    write("src/a.py")
    os.symlink(write("~/notes/a.txt"), "link")

    found = named(command)
    assert [*found.removed, *found.written] == [os.path.abspath(os.path.expanduser(path)) for path in paths]


def test_a_glob_names_the_files_that_it_matches():
    files = [str(write("~/logs/a.log")), str(write("~/logs/b.log"))]

    assert set(files) <= set(named("rm ~/logs/*.log").removed)


@pytest.mark.parametrize(
    "command",
    ["npm ci", "cd web && yarn", "python3 -m pip install x", ".venv/bin/pip uninstall x", "uv sync --offline"],
)
def test_an_installer_is_known(command):
    assert named(command).installs


def test_a_build_installs_nothing_and_names_its_folders():
    write("web/node_modules/x/index.js")

    found = named("cd web && eslint node_modules/x")

    assert not found.installs
    assert (found.handed, found.folders) == ([os.path.abspath("web/node_modules/x")], [os.path.abspath("web")])
