"""Every Python and console sample of the README and the docs runs, and prints what the page says.

A page runs top to bottom in one fresh folder. See CONTRIBUTING.md for the kinds of block.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.rehearsal.support import need_view
from tests.support import BIN, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)(`{3,})(\w*)([^\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
ID = re.compile(r"\b(?:[0-9a-f]{16}|[0-9a-f]{12})\b")
END = "-- end of sample --"

PYTHON = f"""
import ast, sys, traceback, types
page = sys.modules["__main__"] = types.ModuleType("__main__")
sys.path.insert(0, "")
for line in sys.stdin:
    try:
        exec(compile(ast.literal_eval(line), "<sample>", "exec"), vars(page))
    except BaseException:
        traceback.print_exc(file=sys.stdout)
    print("\\n{END}", flush=True)
"""


class Interpreter:
    def __init__(self, *command, **options):
        env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "100"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=env, text=True, encoding="utf-8", **pipes, **options)

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()
        lines = []
        while (line := self.process.stdout.readline()) not in ("", END + "\n"):
            lines.append(line)
        return "".join(lines)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate(timeout=60)


def tidy(text):
    return "\n".join(line.rstrip() for line in text.strip("\n").splitlines()).rstrip()


def compare(printed, expected, ids, sample):
    """`...` matches anything, and an id matches any id, for which it stands in later samples."""
    printed, expected = tidy(printed), tidy(expected)
    pattern = ".*?".join(ID.sub("([0-9a-f]{16})", re.escape(piece)) for piece in expected.split("..."))
    found = re.fullmatch(pattern, printed, re.DOTALL)
    assert found, f"the sample\n{sample}\nprinted\n{printed}\nand the page says\n{expected}"
    ids.update(zip(ID.findall(expected), found.groups(), strict=True))


def real(sample, ids):
    return ID.sub(lambda found: ids.get(found[0], found[0]), sample)


def commands(block):
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        lines, count = entry.split("\n"), 1
        while lines[count - 1].endswith("\\"):
            count += 1
        if heredoc := re.search(r"<<-?'?(\w+)'?", lines[0]):
            count = lines.index(heredoc[1]) + 1
        yield "\n".join(lines[:count]), "\n".join(lines[count:])


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_samples_print_what_the_page_says(page, tmp_path):
    if "$ holdgate rehearse" in page.read_text():
        need_view()
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("data", "__pycache__"))
    blocks = [(found[3], found[4], textwrap.dedent(found[5])) for found in BLOCK.finditer(page.read_text())]
    ids = {}
    with Interpreter(sys.executable, "-c", PYTHON) as python, Interpreter("bash", stderr=subprocess.STDOUT) as shell:
        for (language, info, body), following in zip(blocks, [*blocks[1:], ("", "", "")], strict=False):
            if title := re.search(r'title="([^"]+)"', info):
                (tmp_path / title[1]).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / title[1]).write_text(body)
            elif language == "python":
                compare(python.send(repr(real(body, ids))), following[2] * (following[0] == "output"), ids, body)
            elif language == "console":
                for command, expected in commands(body):
                    printed = shell.send(f"{{ {real(command, ids)}\n}} </dev/null; printf '\\n%s\\n' '{END}'")
                    compare(printed, expected, ids, command)


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text()))
    targets = [(page.parent / (file or page.name), anchor) for file, anchor in links]

    assert [file for file, _ in targets if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in targets if anchor and anchor not in anchors(file)] == []


def test_the_pages_that_code_names_exist():
    files = [file for folder in ("src", "bench", "fuzz") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"(?<=[ (])docs/[\w-]+\.md", file.read_text("utf-8"))}

    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
