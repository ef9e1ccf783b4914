"""Fuzz `[[guards]]` tables, and calls under the guards that they make: `python fuzz/guards.py -max_total_time=180`."""

import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["holdgate.guards"]):
    from holdgate import Gate, Tier, ToolCall, ToolSet, WiringError
    from holdgate.config._load import load_config
    from holdgate.guards._config import guards_from

SEEDS = [
    ('kind="budget"\ntools="pay"\nlimit=1.5\namount="args.a"\nper="1d"\nkey="args.b.c"', {"a": "0.1", "b": {"c": 1}}),
    ('kind="budget"\ntools=["p*","find"]\nlimit=1\notherwise="hold"\nenforce=false\nname="n"', {"a": [1, 2]}),
    ('kind="rate"\ntools="*"\nlimit=1\nper=0.5\nkey="thread"', {}),
    ('kind="after"\ntools="pay(a>1)"\nearlier="find"\nsame=["a"]\nwithin="10 min"', {"a": 2}),
    ('kind="not_after"\ntools="pay"\nearlier=["find(b:x*)"]\nsame="a"', {"b": "xy"}),
    ('kind="origin"\ntools="pay"\narguments=["a","b.c"]\nsources=["find.c","find"]', {"a": ["x"], "b": {"c": "y"}}),
    ('kind="origin"\ntools="pay"\narguments="a"\npattern="w[.]."\notherwise="deny"', {"a": "(w.x)."}),
    ('kind="needs"\ntools="pay"\nneeds={boss=2,principal=1}', {}),
    ('kind="python"\ntools="pay"\nuse="a.py:f"', {}),
]

tools = ToolSet()


@tools.tool(tier=Tier.READ_ONLY)
def find(a: object = None, b: object = None) -> object:
    """Return what it is given."""
    return b


@tools.tool(tier=Tier.REVERSIBLE)
def pay(a: object = None, b: object = None) -> None:
    """Do nothing."""


class Complaints(logging.Handler):
    """A ready-made guard must never fail, though the gate would only log that and deny."""

    def emit(self, record: logging.LogRecord) -> None:
        raise AssertionError(self.format(record))


def check(data: bytes) -> None:
    """The last line is the arguments of two calls, and the rest is one table."""
    table, _, args = data.rpartition(b"\n")
    Path("holdgate.toml").write_bytes(b"[[guards]]\n" + table)
    try:
        guards = guards_from(load_config("holdgate.toml"), None)
        gate = Gate(tools, guards=guards, ledger="ledger.db")
    except WiringError:
        return
    with gate:
        thread, text = os.urandom(8).hex(), args.decode(errors="replace")
        gate.record_prompt(thread, text)
        outcome = gate.run([ToolCall("find", text), ToolCall("pay", text)], thread=thread, principal="carl")
        assert all(result.status != "failed" for result in outcome), outcome.results


if __name__ == "__main__":
    logging.getLogger("holdgate").addHandler(Complaints(logging.WARNING))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("seeds")
        for number, (table, args) in enumerate(SEEDS):
            Path("seeds", str(number)).write_text(f"{table}\n{json.dumps(args)}")
        atheris.Setup([*sys.argv, "-max_len=300", "seeds"], check)
        atheris.Fuzz()
