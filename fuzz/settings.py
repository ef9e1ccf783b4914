"""Fuzz the editing of JSON with comments, as in a host's settings: `python fuzz/settings.py -max_total_time=180`."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["holdgate.config"]):
    from holdgate.config._json_text import with_values, without_comments

SEEDS = [
    '{\n  // mine\n  "hooks": {"a": [1, {"b": "//"}]}, /* and */ "x": "\\"/*"\n}\n',
    '{"hooks": {/* none */}, "sandbox": {"enabled": false} // off\n}',
    "{}",
]


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    try:
        values = json.loads(without_comments(text), parse_constant=str)
    except (ValueError, RecursionError):
        return
    if not isinstance(values, dict):
        return
    for new in ({**values, "hooks": {"a": [1, 2], "c": "*/"}}, dict(list(values.items())[1:]), {}):
        edited = with_values(text, new)
        assert json.loads(without_comments(edited), parse_constant=str) == new, ascii((text, edited))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        for number, seed in enumerate(SEEDS):
            Path(seeds, str(number)).write_text(seed)
        atheris.Setup([*sys.argv, "-max_len=200", seeds], check)
        atheris.Fuzz()
