"""Fuzz the profile compiler: `python fuzz/profiles.py -max_total_time=180`. Nothing is started."""

import re
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["holdgate.intent"]):
    from holdgate import ConfigError
    from holdgate.intent import _ask, _load, _overview, profile_tools

_ask._look_up = lambda profile, name, cwd: "1"  # Even a dry run would start the profile's program.
warnings.simplefilter("ignore")  # Of odd regular expressions.

PAGE = (Path(__file__).parent.parent / "docs" / "plain-language.md").read_text("utf-8")
TAR = re.findall(r'(?s)```toml title="tar.toml"\n(.*?)```', PAGE)[0]
EVERY_KEY = """name = "x"
program = "x"
lists = { verb = ["show|list"], tail = ["--", "{file}"] }
language = { openers = ["^ now"], reserved = ["or"], weak = ["look"], ignore = "z+" }
operands.file = { pattern = '.+[.]f', except = ["no.f"], on_disk = true }
operands.n = { pattern = '#(?P<value>[0-9]+)', valid = '[0-9]+', forms = { "2" = ["two"], "{f}" = ["of {f:file}"] } }
args.file = { type = "file", many = true, description = "d" }
args.new = { type = "file", then = "old", description = "d" }
args.old = { type = "file", description = "d" }
args.n = { type = "n", integer = true, flags = "--n= -n", description = "d" }
roles = { of = "file", priority = ["word"], signals = { new = { word = "to" }, old = { flag = "--old" } } }
phrases = { "" = ["{file}", "{n}"], "look" = ["^ <verb> [all]", "so *"], "n=@me" = ["mine $"], "last" = ["last"] }
lookups.me = { capability = "a", args = { n = 1 }, otherwise = "no" }
[capabilities.a]
tier = "read_only"
description = "d"
when = ["look !file"]
means = ["last !n -> n=1"]
options = ["n"]
argv = ["{options}", "<tail>"]
examples = ["now show two -> --n=2 --", "list, last", "list #3", "show, mine"]
[capabilities.b]
tier = "read_only"
description = "d"
phrases = ["diff"]
required = ["new|old"]
argv = ["{old|x} {new}"]
examples = ["diff a.f to b.f"]
"""
FOLDER = tempfile.TemporaryDirectory()
PATH = Path(FOLDER.name, "profile.toml")


def check(data: bytes) -> None:
    """A profile is refused with its file's name, or else answers its examples and loads as tools."""
    PATH.write_bytes(data)
    _load._compile.cache_clear()
    try:
        _overview.capabilities_document(_load.load_profile(PATH))
    except ConfigError as error:
        assert str(PATH) in str(error)  # noqa: PT017
        return
    _overview.check_examples(PATH)
    profile_tools(PATH)


def mutate(data: bytes, size: int, seed: int) -> bytes:
    """Mostly change one string, so that the file stays TOML."""
    strings = list(re.finditer(rb"""(?<=")[^"\n]*(?="[,\] \n])|(?<= ')[^'\n]*""", data))
    if not strings or seed % 5 == 0:
        return atheris.Mutate(data, size)
    found, other = strings[seed // 5 % len(strings)], strings[seed // 5000 % len(strings)]
    text = other[0] if seed % 5 == 1 else atheris.Mutate(found[0], len(found[0]) + 8)
    return data[: found.start()] + re.sub(rb"[^ -~]", b"", text) + data[found.end() :]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for name, seed in (("tar", TAR), ("every", EVERY_KEY)):
            Path(corpus, name).write_text(seed, "utf-8")
            assert not (faults := _overview.check_examples(Path(corpus, name))[1]), faults
        atheris.Setup([*sys.argv, corpus], check, custom_mutator=mutate)
        atheris.Fuzz()
