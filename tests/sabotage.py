"""`python -m tests.sabotage` switches off each promise in a copy of the source, and fails unless a test notices."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT

PROMISES, FAULTS = "tests/runtime/test_promises.py", "tests/ledger/test_faults.py"

# The promise, the tests that guard it, a file, its code, and what takes that code's place.
SWITCHES = [
    (
        "1. All or nothing",
        PROMISES,
        "runtime/run/_program.py",
        "if judgement.denied:\n        return await",
        "if False:\n        return await",
    ),
    (
        "1. All or nothing",
        PROMISES,
        "core/verification/_verify.py",
        "    if problems:\n",
        "    if problems and not verified:\n",
    ),
    ("2. The ceiling", PROMISES, "core/_decide.py", " and tier is not Tier.IRREVERSIBLE", ""),
    ("2. The ceiling", PROMISES, "core/_decide.py", "Verdict.APPLY, " * 3 + "Verdict.PROPOSE", "Verdict.APPLY, " * 4),
    ("3. Never twice", FAULTS, "ledger/_writing.py", "version = :old_version", "version >= :old_version"),
    ("3. Never twice", FAULTS, "ledger/_lifecycle.py", "LOSE_TRACK): Status.IN_DOUBT", "LOSE_TRACK): Status.APPROVED"),
    ("4. What was approved", PROMISES, "runtime/_contracts.py", '== record.request["contract"]', "is not None"),
    ("4. What was approved", PROMISES, "runtime/review/_decisions.py", "not is_as_shown(record, version)", "False"),
    (
        "2. The ceiling",
        "tests/hooks/test_waiting.py",
        "hooks/_before_call.py",
        "if refusal is None:",
        "if True:",
    ),
    (
        "3. Never twice",
        "tests/hooks/test_waiting.py",
        "runtime/_life.py",
        "if ledger.advance(used_up",
        "if False and ledger.advance(used_up",
    ),
    ("4. What was approved", "tests/doors/test_one_life.py", "runtime/_life.py", "if state_changed:", "if False:"),
    ("5. No empty asks", PROMISES, "core/_steps.py", "if not reading.changes and", "if False and"),
    (
        "6. Nothing vanishes",
        f"{PROMISES}::test_nothing_vanishes",
        "runtime/run/_program.py",
        "take_all(judgement.calls,",
        "take_all(judgement.calls[1:],",
    ),
    ("6. Nothing vanishes", "tests/core", "core/contracts/_schema.py", "name in declared or", "True or"),
    (
        "7. Guards only tighten",
        "tests/guards/test_guards.py::test_adding_guards_never_makes_a_call_run",
        "guards/_objections.py",
        "_replace(verdict=Verdict.PROPOSE, effect",
        "_replace(verdict=Verdict.APPLY, effect",
    ),
    (
        "7. Guards only tighten",
        "tests/guards/test_race.py",
        "ledger/_counters.py",
        "raise OverLimit(charge, spent)",
        "pass",
    ),
    (
        "8. Kept whole",
        "tests/rehearsal/test_outcomes.py::test_a_command_that_times_out_leaves_nothing_and_asks_nobody",
        "rehearsal/_inspection.py",
        "elif not seen.complete and",
        "elif False and",
    ),
    ("8. Kept whole", "tests/changes/test_kills.py", "changes/_journal.py", "if not done:", "if False:"),
    (
        "8. Kept whole",
        "tests/changes/test_keeping.py",
        "changes/_keep_plan.py",
        "if entry.path in self._overtaken or not same(now, entry.before):",
        "if False:",
    ),
    (
        "9. An undo loses nothing",
        "tests/undo/test_nothing_is_lost.py",
        "runtime/undo/_history.py",
        "[*(old or ()), undo.id]",
        "[undo.id]",
    ),
    ("9. An undo loses nothing", "tests/undo/test_whose.py", "runtime/undo/_settling.py", "others.append(", "print("),
    ("9. An undo loses nothing", "tests/undo/test_choices.py", "runtime/undo/_choice.py", "if call.lost:", "if False:"),
]


def misfits():
    """The switches whose code no longer stands exactly once in their file."""
    source = ROOT / "src" / "holdgate"
    return [(file, code) for _, _, file, code, _ in SWITCHES if (source / file).read_text().count(code) != 1]


def failing_test(tests, file, code, replacement):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "src" / "holdgate", f"{folder}/holdgate", ignore=shutil.ignore_patterns("__pycache__"))
        path = Path(folder, "holdgate", file)
        path.write_text(path.read_text().replace(code, replacement))
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "--hypothesis-profile=unshrunk", tests]
        done = subprocess.run(
            command, cwd=ROOT, env={**os.environ, "PYTHONPATH": folder}, capture_output=True, text=True
        )
    return re.search(r"^FAILED (\S+)", done.stdout, re.MULTILINE)


def main():
    if misfits():
        sys.exit(f"mend SWITCHES: {misfits()}")
    unnoticed = 0
    for promise, tests, file, *change in SWITCHES:
        found = failing_test(tests, file, *change)
        unnoticed += found is None
        print(f"{promise}, in {file}: {found[1] if found else 'NO TEST NOTICED'}", flush=True)
    return unnoticed


if __name__ == "__main__":
    sys.exit(main())
