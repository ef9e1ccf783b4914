import os
import re
import subprocess

import pytest

from holdgate.cli._app import COMMANDS
from tests.support import BIN, holdgate

pytestmark = pytest.mark.slow


def test_the_help_lists_every_command_once_under_a_heading():
    printed = holdgate("--help").stdout.partition("Set up and check:")[2]

    assert sorted(re.findall(r"^  (\w+) ", printed, re.MULTILINE)) == sorted([*COMMANDS, "hook"])
    assert "..." not in printed


@pytest.mark.parametrize(("typed", "offered"), [("und", "undo"), ("undo --la", "--last")])
def test_bash_completes_commands_and_their_options(typed, offered):
    script = f"""
        eval "$(holdgate --show-completion; true)"
        COMP_WORDS=(holdgate {typed}) COMP_CWORD={len(typed.split())}
        _holdgate_completion holdgate; echo "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}

    assert subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout.split() == [offered]
