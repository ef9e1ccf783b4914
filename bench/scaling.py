"""Ten times the input, and memory over many calls."""

import gc
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.harness import Row, race, timed
from bench.subjects import ARGS, function, tool_set
from holdgate import Gate, Policy, ToolCall
from holdgate.builtin import default_registry
from holdgate.policy import classify_command

Work = Callable[[], object]


def _calls(size: int) -> Work:
    gate, program = Gate(tool_set(function())), [ToolCall("look_up", ARGS)] * 100 * size
    assert gate.run(program).ok
    return lambda: gate.run(program)


def _rules(size: int) -> Work:
    rules, call = [f"Bash(tool{n} run *)" for n in range(100 * size)], [ToolCall("Bash", {"command": "make all"})]
    return lambda: Gate(default_registry(), policy=Policy(deny=rules)).check(call)


def _command(size: int) -> Work:
    text = " && ".join(f"grep -n word{n} file{n}.txt | head -3" for n in range(200 * size))
    assert classify_command(text).tier == "read_only"
    return lambda: classify_command(text)


def _file(size: int) -> Work:
    path, gate, words = Path(f"{size}.txt"), Gate(default_registry()), ["first", "second"]
    path.write_text("an ordinary line of text\n" * 20_000 * size + "first\n")
    gate.execute("Read", {"file_path": str(path)})

    def edit() -> None:
        assert gate.execute("Edit", {"file_path": str(path), "old_string": words[0], "new_string": words[1]}).ok
        words.reverse()

    return edit


def _peak(work: Work) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1024


def rows() -> Iterator[Row]:
    cases = {
        "A program of 1,000 calls": (_calls, "100 calls"),
        "Loading and applying 1,000 rules": (_rules, "100 rules"),
        "Classifying a command of 84 kB": (_command, "8 kB"),
        "Editing a file of 5 MB, durably": (_file, "0.5 MB"),
    }
    for work, (make, smaller) in cases.items():
        small, large = make(1), make(10)
        times = race({"small": timed(small), "large": timed(large)}, rounds=11, turn=0.05)
        yield Row(work, times["large"], smaller, times["small"], 12)
        yield Row(f"{work}: peak memory", _peak(large), smaller, _peak(small), 12, "kB")

    gate, held = Gate(tool_set(function())), []
    tracemalloc.start()
    for count in (10_000, 90_000):
        for _ in range(count):
            gate.execute("look_up", ARGS)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0] / 1024)
    tracemalloc.stop()
    yield Row("Memory retained after 100,000 calls", held[1], "after 10,000", held[0], 1.1, "kB")
