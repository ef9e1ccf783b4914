"""Fuzz plain-language requests: `python fuzz/requests_.py -max_total_time=180`. Nothing is started."""

import json
import os
import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["holdgate.intent"]):
    from holdgate.intent import _ask

from tests.intent.support import READS, REQUESTS  # noqa: E402

_ask._look_up = lambda profile, name, cwd: "someone"  # Even a dry run would ask git.
WORDS = {name: sorted({word for text in texts for word in text.split()}) for name, texts in REQUESTS.items()}


def check(data: bytes) -> None:
    """The text is a request. So is what its pairs of bytes spell in words of the profile, which reaches deeper."""
    for profile, words in WORDS.items():
        spelled = " ".join(words[int.from_bytes(data[at : at + 2]) % len(words)] for at in range(0, len(data[:16]), 2))
        for request in (data.decode(errors="surrogateescape"), spelled):
            answer = _ask.ask(request, profile, dry_run=True, cwd=os.devnull)
            json.dumps(answer.to_dict())
            assert len(answer.summary().splitlines()) == 6, request
            assert READS[profile].fullmatch(" ".join(answer.argv)) if answer.ok else not answer.argv, request


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate([*REQUESTS["git"][::4], *REQUESTS["sdkt"]]):
            Path(corpus, str(number)).write_text(seed, "utf-8")
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
