"""Fuzz the shell analysis: `python fuzz/shell.py -max_total_time=180`. No input is ever run."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["holdgate.policy"]):
    from holdgate import Tier
    from holdgate.core._decide import Scope, Subject
    from holdgate.policy import Policy, classify_command
    from holdgate.policy._consent import _proof  # noqa: F401 - as below
    from holdgate.policy._policy import rulebook_of
    from holdgate.policy._shell import _awk, _find, _sed, _walk  # noqa: F401 - loaded now, to be instrumented

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.policy.commands import CASE_WRITERS, DESTROYERS, READERS, WRITERS

BASH = Subject(("Bash",), Tier.EXTERNAL_REVERSIBLE, "shell")
POLICY = Policy(allow=["Bash(git *)", "Edit(src/**)"], ask=["Bash(make *)"], deny=["Bash(* push *)", "Read(.env)"])


def check(data: bytes, scope: Scope) -> None:
    text = data.decode(errors="replace")
    tier = classify_command(text).tier
    # The policy is called directly, because `decide` would turn an exception into a refusal.
    finding = rulebook_of(POLICY).review(BASH, {"command": text}, BASH.tier, scope)
    assert finding is not None
    assert finding.tier >= min(tier, Tier.EXTERNAL_REVERSIBLE), json.dumps(text)
    consented = BASH._replace(consented=True, checkpoints=True)
    proven = rulebook_of(POLICY).review(consented, {"command": text}, BASH.tier, scope._replace(zsh=True))
    assert proven is not None
    assert finding.effect not in ("deny", "ask") or proven.effect != "checkpoint", json.dumps(text)
    assert not any(path.startswith(("/etc/", "/usr/")) or path == "/" for path in proven.must_hold), json.dumps(text)
    assert classify_command(f"touch a\n{text}").tier > Tier.READ_ONLY, json.dumps(text)
    if tier is Tier.READ_ONLY and "<<" not in text and not text.endswith("\\"):
        assert classify_command(f"{text}\ntouch a").tier > Tier.READ_ONLY, json.dumps(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        for number, command in enumerate([*READERS, *CASE_WRITERS, *WRITERS, *DESTROYERS]):
            Path(seeds, str(number)).write_text(command)
        atheris.Setup([*sys.argv, "-max_len=300", seeds], lambda data: check(data, Scope("/project", ("/project",))))
        atheris.Fuzz()
