"""Fuzz lengths of time, and the times of commands and of the inbox: `python fuzz/times.py -max_total_time=180`."""

import sys
from contextlib import suppress

import atheris
import typer
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

with atheris.instrument_imports(include=["holdgate.guards", "holdgate.cli", "holdgate.serve._inbox._requests"]):
    from holdgate import WiringError
    from holdgate.cli._options import parse_time
    from holdgate.guards._durations import in_words, rounded_up, to_seconds
    from holdgate.serve._inbox._requests import search_from

PIECES = [
    *("0001-01-01", "9999-12-31", "2026-02-29", "2026-W53-7", "T", "00:00", "23:59:59.9999999", "24:00", "Z", "+23:59"),
    *("0", "1", "1439", "9" * 12, "9" * 400, "٣", ".", "-", " ", "s", "m", "h", "d", "w", "min", "days"),
]


def check(data: bytes) -> None:
    """Each reader gives a time that can be computed with, or its own clear error."""
    fuzzed = atheris.FuzzedDataProvider(data)
    offset = fuzzed.PickValueInList(["0", "1439", "-1439", *PIECES])
    count = fuzzed.ConsumeIntInRange(1, 5)
    text = "".join(fuzzed.PickValueInList([*PIECES, fuzzed.ConsumeUnicode(2)]) for _ in range(count))
    with suppress(WiringError):
        seconds = to_seconds(text, "per")
        assert rounded_up(seconds) >= seconds > 0, text
        in_words(seconds)
    with suppress(typer.BadParameter):
        parse_time(text).timestamp()
    with suppress(HTTPException):
        search_from(QueryParams({"since": text, "until": text, "offset": offset}), [])


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=40", "-len_control=0"], check)
    atheris.Fuzz()
