"""The help desk example, copied into a test's folder and driven through the command's entry point."""

import io
import json
import shutil
import sys
from typing import NamedTuple

from holdgate.cli._main import main
from tests.support import ROOT


class Printed(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def copy_helpdesk(folder):
    ignored = shutil.ignore_patterns("data", "__pycache__")
    shutil.copytree(ROOT / "examples" / "helpdesk", folder, ignore=ignored, dirs_exist_ok=True)


def command(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*args, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Printed(main(list(map(str, args))), *capsys.readouterr())

    return run
