"""Fuzz the hook with hosts' events and patches: `python fuzz/events.py -max_total_time=180`. No call is ever run."""

import json
import os
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["holdgate.hooks"]):
    from holdgate import HoldgateError
    from holdgate.hooks._host import DEFAULT, HostAnswer, named_host, sender, text
    from holdgate.hooks._options import HookOptions
    from holdgate.hooks._ruling import Rules
    from holdgate.hooks._session import AgentSession

    sender({}, DEFAULT)  # Every host is loaded now, to be instrumented.

EVENTS = Path(__file__).resolve().parent.parent / "tests/hooks/events"
RULES = '[permissions]\ndeny = ["Edit(//vendor/**)"]\nask = ["Bash(make *)"]'
ODD = [None, True, 0, 1.5, "", "\0", "\ud800", "{", "%2e%2e/@a", [], [None], [[]], {}, {"a": {}}]


def word(raw: dict) -> str | None:
    """Only `HoldgateError`, which names its cause, may stop the judgement."""
    host = sender(raw, DEFAULT)
    if (moment := host.events.get(text(raw, "hook_event_name") or next(iter(host.events)))) is None:
        return None
    event = host.read(raw, moment)
    with closing(AgentSession(host, event)) as session:
        ruling = Rules(session, HookOptions(["--ask-less"])).rule() if moment == "before" else None
    json.dumps(host.write(raw, moment, HostAnswer(ruling.word, ruling.reason) if ruling else HostAnswer()))
    return ruling and ruling.word


def check(data: bytes, samples: list[dict]) -> None:
    fuzzed = atheris.FuzzedDataProvider(data)
    raw = json.loads(json.dumps(fuzzed.PickValueInList(samples)))
    for _ in range(fuzzed.ConsumeIntInRange(1, 3)):
        inner = raw.get("tool_input")
        table = inner if isinstance(inner, dict) and fuzzed.ConsumeBool() else raw
        key = fuzzed.PickValueInList(
            [*table, "dir_path", "include", "mcp_context", "toolName", "toolArgs", "timestamp"]
        )
        table[key] = fuzzed.PickValueInList([*json.loads(json.dumps(ODD)), fuzzed.ConsumeUnicode(20)])
    with suppress(HoldgateError):
        word(raw)

    # Whatever stands around it, a patch that names a denied file never passes.
    lines = [fuzzed.ConsumeUnicode(60), "*** Delete File: /vendor/a", fuzzed.ConsumeUnicode(60)]
    patch = {"turn_id": "t", "tool_name": "apply_patch", "tool_input": {"command": "\n".join(lines)}}
    assert sender(patch, DEFAULT) is named_host("codex")
    with suppress(HoldgateError):
        assert word(patch) == "deny", ascii(patch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lines = "".join(path.read_text() for path in sorted(EVENTS.iterdir())).replace("/home/dev/project", folder)
        samples = [json.loads(line) for line in lines.splitlines()]
        for name in ("Shell", "Read", "Delete"):
            call = {"tool_name": name, "tool_input": {"command": "ls", "path": "a"}}
            samples.append({"hook_event_name": "preToolUse", "workspace_roots": [folder], **call})
        for name in ("web_fetch", "read_many_files", "glob", "grep_search", "list_directory"):
            samples.append({"hook_event_name": "BeforeTool", "tool_name": name, "tool_input": {"prompt": "http://a"}})
        samples.append({"toolName": "bash", "toolArgs": '{"command": "ls"}'})
        Path(folder, "holdgate.toml").write_text(RULES)
        os.environ.update(HOME=folder, XDG_STATE_HOME=folder)
        os.chdir(folder)
        atheris.Setup([*sys.argv, "-max_len=400"], lambda data: check(data, samples))
        atheris.Fuzz()
