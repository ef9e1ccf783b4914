"""The same programs, rules and edits give the same verdicts and effects through every door."""

import asyncio
import json
import os
import random
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from holdgate import Approvals, InvalidProgram, Policy, ToolCall, load_gate
from tests.adapters.drivers import LangChain, OpenAIAgents, Plain, PydanticAI
from tests.cli.helpdesk import command
from tests.doors.world import World, effects
from tests.serve.test_gateway import gateway
from tests.support import ROOT, eventually

SEEDS = range(24)
ALLOW = ["publish", "publish(n<3)", "send", "set_level", "link"]
ASK = ["Read(open)", "set_level(level:high)", "publish(n>1)"]
DENY = ["Read(private/**)", "*(n>50)", "publish(n=2)"]
MODES = ["tiered", "tiered", "tiered", "default", "plan", "dontAsk", "bypassPermissions"]


class Scenario(NamedTuple):
    settings: str
    program: list
    edit: dict | None
    """What the approver lays over the first held call that has a number."""


def scenario(seed):
    draw, program = random.Random(seed), []
    for n in range(draw.randint(1, 4)):
        calls = [
            [("Read", {"file_path": draw.choice(["open", "private/pay"]) if n == 0 else f"note{n}"})],
            [("link", {"name": f"link{n}"}), ("Read", {"file_path": f"link{n}"})],
            [("publish", {"n": draw.choice([n, str(n)])})],
            [("send", {"n": n})],
            [("send", {"n": n})],
        ]
        program += draw.choice(calls)
    if draw.random() < 0.5:
        program.insert(draw.randint(0, len(program)), ("set_level", {"level": draw.choice(["low", "high"])}))
    if draw.random() < 0.1:
        program.append(draw.choice([("send", {"n": 9, "quietly": True}), ("publish", {"n": "many"})]))
    rules = {"allow": draw.sample(ALLOW, draw.randint(0, 2)), "ask": draw.sample(ASK, draw.randint(0, 1))}
    rules |= {"deny": draw.sample(DENY, 2), "mode": draw.choice(MODES)}
    lines = ['tools = ["tests.doors.world:tools"]', 'name = "desk"', 'ledger = "ledger.db"', "[permissions]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in rules.items()]
    return Scenario("\n".join(lines), program, draw.choice([None, {"n": 40}, {"n": 60}]))


@contextmanager
def project(case):
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        os.mkdir("private")
        for name, text in {"holdgate.toml": case.settings, "effects": "", "open": "", "private/pay": ""}.items():
            Path(name).write_text(text)
        yield


def observe(case, door, *tools):
    """The effects and the held calls after the program, and again once each of those has been approved."""
    with project(case), Approvals("ledger.db") as approvals:

        def state():
            return sorted(effects()), sorted((each.call.name, str(each.call.args)) for each in approvals.pending())

        steps = door(case.program, *tools)
        next(steps)
        before, edit = state(), case.edit
        for proposal in sorted(approvals.pending(), key=lambda each: (each.call.name, str(each.call.args))):
            args, edit = (edit, None) if "n" in proposal.call.args else (None, edit)
            approvals.approve(proposal, args=args)
        next(steps, None)
        return before, state()


def calls(program):
    return [ToolCall(*call) for call in program]


def through(enter):
    def door(program):
        with load_gate() as gate:
            if asyncio.iscoroutine(entered := enter(gate, program)):
                asyncio.run(entered)
            yield
            asyncio.run(gate.arun_approved()) if asyncio.iscoroutine(entered) else gate.run_approved()

    return door


async def execute_each(gate, program):
    for name, args in program:
        await gate.aexecute(name, args)


def by_driver(kind):
    def door(program):
        driver = kind(World(), os.path.abspath("ledger.db"), policy=Policy.load())
        end = driver.start(program)
        yield
        if end.paused:
            driver.resume(end)

    return door


def by_command(program, holdgate):
    holdgate("run", "-", stdin=json.dumps([{"name": name, "args": args} for name, args in program]))
    yield
    holdgate("worker", "--once")


def by_gateway(program):
    loop, client = asyncio.new_event_loop(), gateway("--wait", "0", "--config", "holdgate.toml", cwd=os.getcwd())
    sent, approved = asyncio.Event(), asyncio.Event()

    async def talk():
        async with client:
            for name, args in program:
                await client.call_tool(name, args)
            sent.set()
            await approved.wait()

    task = loop.create_task(talk())
    loop.run_until_complete(asyncio.wait([task, loop.create_task(sent.wait())], return_when="FIRST_COMPLETED"))
    yield
    with Approvals("ledger.db") as approvals:
        eventually(lambda: not approvals.proposals(["approved", "running"]))
    approved.set()
    loop.run_until_complete(task)
    loop.close()


WHOLE = through(lambda gate, program: gate.run(calls(program)))
SINGLY = through(lambda gate, program: [gate.run([call]) for call in calls(program)])


@pytest.fixture
def holdgate(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return command(capsys, monkeypatch)


@pytest.fixture(scope="module")
def expected():
    """What `Gate.run` does with each scenario, worked out once."""
    known = {}

    def look_up(seed, door):
        if (seed, door) not in known:
            known[seed, door] = observe(scenario(seed), door)
        return known[seed, door]

    return look_up


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("door", "like", "seeds"),
    [
        pytest.param(through(lambda gate, program: gate.arun(calls(program))), WHOLE, SEEDS[:12], id="arun"),
        slow(
            through(lambda gate, program: [gate.execute(*call) for call in program]), SINGLY, SEEDS[:12], id="execute"
        ),
        slow(through(execute_each), SINGLY, SEEDS[:12], id="aexecute"),
        slow(by_command, WHOLE, SEEDS[:12], id="command"),
        slow(by_driver(Plain), WHOLE, SEEDS, id="loop"),
        slow(by_driver(PydanticAI), WHOLE, SEEDS, id="pydantic-ai"),
        slow(by_driver(OpenAIAgents), WHOLE, SEEDS, id="openai-agents"),
        slow(by_driver(LangChain), WHOLE, SEEDS, id="langchain"),
        slow(by_gateway, SINGLY, SEEDS[:6], id="gateway"),
    ],
)
def test_a_door_has_the_effects_of_run(door, like, seeds, expected, holdgate):
    for seed in seeds:
        found = observe(scenario(seed), door, *([holdgate] if door is by_command else []))

        assert found == expected(seed, like), scenario(seed)


@pytest.mark.slow
def test_the_scenarios_reach_what_they_are_meant_to(expected):
    seen = [(scenario(seed), *expected(seed, WHOLE)) for seed in SEEDS]

    assert any(not before[0] and not before[1] for _, before, _ in seen), "a refused program"
    assert any(line.endswith(" 40") for *_, after in seen for line in after[0]), "an edit that ran"
    assert any(case.edit == {"n": 60} and after[1] for case, _, after in seen), "an edit that came back"
    linked = [(line[5:], before[0]) for _, before, _ in seen for line in before[0] if line.startswith("link")]
    assert {f"read {name}" in lines for name, lines in linked} == {True, False}, "a read that a new link forbade"


@pytest.mark.slow
def test_check_the_command_and_the_hook_give_the_verdict_of_run(holdgate):
    verdicts = {"applied": "apply", "dropped": "apply", "held": "propose", "denied": "deny", "invalid": "invalid"}
    for case in map(scenario, SEEDS[:12]):
        with project(case), load_gate() as gate:
            holdgate("trust")
            for call in calls(case.program):
                try:
                    checked = gate.check([call]).decisions[0][1].verdict
                    assert asyncio.run(gate.acheck([call])).decisions[0][1].verdict == checked
                except InvalidProgram:
                    checked = "invalid"
                printed = holdgate("check", call.name, json.dumps(call.args), "--format", "json")
                event = {"tool_name": call.name, "tool_input": call.args, "cwd": os.getcwd()}
                said = holdgate("hook", stdin=json.dumps(event))
                word = said.json["hookSpecificOutput"]["permissionDecision"] if said.out else None
                result = gate.execute(call.name, call.args)

                assert (printed.json["verdict"] if printed.out else "invalid") == checked, (case, call)
                assert verdicts[result.status] == checked or result.status == "dropped", (case, call)
                # The hook has no contracts, and takes a tool that it does not know to be externally reversible.
                if call.name == "Read" or (call.name == "publish" and isinstance(call.args["n"], int)):
                    by_mode = call.name == "publish" and not result.audit["rule"] and word is None
                    assert by_mode or word == {"apply": "allow", "propose": "ask", "deny": "deny"}[checked], (
                        case,
                        call,
                    )
