"""What tests in every folder share."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def unavailable(reason):
    """Skip on a machine that lacks a service, a browser or a corpus. In CI nothing may be lacking."""
    if os.environ.get("HOLDGATE_TEST_REQUIRE_ALL"):
        pytest.fail(f"required in CI: {reason}")
    pytest.skip(reason)


def corpus(name):
    """The path of a public corpus, which is read in place and never committed."""
    path = Path(os.environ.get("HOLDGATE_TEST_CORPORA", ROOT.parent / "shared" / "corpora")) / name
    if not path.exists():
        unavailable(f"the corpus {name} is missing; set HOLDGATE_TEST_CORPORA to its folder")
    return path


def eventually(condition, seconds=60):
    """Wait until `condition()` is true, and return its value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value


def capped():
    """A `preexec_fn` that ends a child which spends more than 20 seconds of CPU or 512 MiB."""
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    if sys.platform == "linux":  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))


def holdgate(*args, stdin="", **options):
    """Run the installed command in a process of its own."""
    command = [BIN / "holdgate", *map(str, args)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, **options)
