"""Ways in which a model might get around a guard, or a guard's objection might get lost."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from holdgate import Tier, ToolSet
from holdgate.core._decide import Scope, Subject
from holdgate.guards import After, Budget, Guard, Hold, Needs, NotAfter, Origin
from holdgate.guards._matching import Matcher
from holdgate.guards._prompts import stands_whole
from tests.desk import statuses
from tests.guards.shop import call, refund

BASH = Subject(("Bash",), Tier.IRREVERSIBLE, "shell")


@pytest.fixture
def ledger():
    return "sqlite://"


def proves(rule, command):
    """The command is only ever a string for the classifier."""
    here = str(Path.cwd())
    return Matcher(rule, narrow=True).matches(BASH, {"command": command}, Scope(here, (here,)))


@pytest.mark.parametrize(
    "command",
    ["xargs -r npm test </dev/null", "find . -name none -exec npm test {} +", "bash -c '! npm test'", "npm test &"],
)
def test_a_command_that_can_succeed_without_the_tests_proves_nothing(command):
    assert not proves("Bash(npm test *)", command)


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("Bash(npm test *)", "CI=1 timeout 60 npm test -- -x 2>&1"),
        ("Bash(uv run pytest *)", "uv run pytest -q"),
        ("Bash(python -m pytest *)", "python -m pytest"),
        ("Bash(./test.sh)", "./test.sh"),
        ("Bash", "make test"),
    ],
)
def test_the_usual_ways_of_running_tests_prove_it(rule, command):
    assert proves(rule, command)


def test_naming_a_file_in_a_command_is_no_proof_of_having_read_it():
    assert not proves("Read(notes.txt)", "test -f notes.txt")


def test_a_call_that_cannot_be_made_out_matches_widely_and_proves_nothing():
    fetch = Subject(("WebFetch",), Tier.READ_ONLY), {"url": 5}, Scope("/", ("/",))

    assert [Matcher("WebFetch(domain:a.example)", narrow=n).matches(*fetch) for n in (False, True)] == [True, False]


@pytest.mark.parametrize(("earlier", "later"), [({"branch": "main"}, {}), ({}, {"branch": "main"}), ({}, {})])
def test_leaving_an_argument_to_its_default_does_not_escape_not_after(earlier, later, guarded, effects):
    gate = guarded(NotAfter("deploy", "run_tests", same="branch"))
    gate.execute("run_tests", earlier, thread="t")
    gate.execute("run_tests", {"branch": "other"}, thread="u")

    assert gate.execute("deploy", later, thread="t").status == "denied"
    assert gate.execute("deploy", {"branch": "main"}, thread="u").status == "applied"
    assert len(effects) == 1


def test_a_list_is_no_way_to_a_fresh_count(guarded, effects):
    gate = guarded(Budget("send", 1, key="args.to"))
    results = [gate.execute("send", {"to": to}) for to in ("a", ["a"], ["a", "a"], ["a", "b"], [], ["b"])]

    assert statuses(results) == ["applied", "denied", "denied", "denied", "denied", "applied"]
    assert results[3].reason.startswith("`to` must hold exactly one value; send a call for each")
    assert len(effects) == 2


def test_amounts_are_summed_through_nested_lists_and_none_may_be_missing(guarded, effects):
    gate = guarded(Budget("send", 10, amount="args.to.items.cents"))
    carts = [[{"items": [{"cents": 4}, {"cents": 5}]}], [{"items": [{"cents": 1}, {}]}], 1, {"items": {"cents": 2}}]

    assert statuses(gate.execute("send", {"to": cart}) for cart in carts) == ["applied", "denied", "denied", "denied"]
    assert len(effects) == 1


@pytest.mark.parametrize(
    ("guard", "to"),
    [
        (Origin("send", "to"), "mar\N{KELVIN SIGN}@example.com"),
        (Origin("send", "to"), ""),
        (Origin("send", "to.email"), "eve@example.com"),
        (Origin("send", "to.card.email"), {"card.email": "mark@example.com", "card": {"email": "eve@example.com"}}),
        (Origin("send", "to.address"), [{"email": "eve@example.com"}]),
        (Origin("send", ["to.email", "to.coppy"]), {"email": "mark@example.com", "copy": "eve@example.com"}),
        (Origin("send", "to", pattern=r"\S+@\S+"), {"eve@example.com": "mark@example.com"}),
    ],
)
def test_a_strange_value_is_held_whatever_its_shape(guard, to, guarded, effects):
    gate = guarded(guard)
    gate.record_prompt("t", "Write to  Mark@example.com or to ÄNNE@example.com")

    assert (gate.execute("send", {"to": to}, thread="t").status, effects) == ("held", [])
    assert gate.execute("send", {"to": ["mark@example.com", "änne@example.com"]}, thread="t").status == "applied"


def test_a_long_run_of_quotes_is_searched_once():
    assert not stands_whole("'", ["a" + "'" * 900_000 + "a"])
    assert stands_whole("'a", ["b'a ''a"])


def test_each_objection_is_named_once_beside_the_policys_reason(guarded):
    gate = guarded(Guard("refund", lambda ctx, call: Hold("look; twice"), name="g"), held=True)

    held = gate.run([call("deploy"), refund()]).results[1]

    assert held.reason == "look; twice (guard g); irreversible calls wait for a person"


def test_guards_that_differ_only_in_their_pattern_are_two_objections(guarded):
    gate = guarded(Origin("send", "body", pattern="a+"), Origin("send", "body", pattern="b+"))
    gate.execute("send", {"body": "a b"}, thread="t")

    assert len([event for event in gate.approvals.log() if event.event == "objected"]) == 2


def test_held_calls_may_depend_on_each_other_but_run_only_in_order(guarded, effects):
    gate = guarded(After("deploy", "refund"), Guard("deploy", lambda ctx, call: Hold("look")), held=True)
    hasty, patient = (gate.run([refund(), call("deploy")], thread=thread) for thread in "tu")

    assert (gate.approve(hasty.results[1]).status, effects) == ("denied", [])
    assert (statuses(gate.approve_run(patient)), len(effects)) == (["applied", "applied"], 2)


def test_holding_a_call_that_cannot_be_undone_does_not_let_an_atomic_run_start(guarded, effects):
    gate = guarded(Guard("deploy", lambda ctx, call: Hold("look")))

    assert (statuses(gate.run([refund(), call("deploy")], atomic=True)), effects) == (["skipped", "denied"], [])


@pytest.mark.parametrize("atomic", [False, True])
def test_an_objection_to_a_skipped_call_is_in_the_trail(atomic, guarded):
    gate = guarded(Guard("refund", lambda ctx, call: Hold("look")))

    assert statuses(gate.run([refund(1), refund(2)], ordered=True, atomic=atomic)) == ["held", "skipped"]
    assert sorted(e.detail["args"]["cents"] for e in gate.approvals.log() if e.event == "objected") == [1, 2]


def test_leaving_out_an_argument_does_not_evade_a_guard_on_its_default(guarded, effects):
    gate = guarded(Needs("deploy(branch:main)", {"lead": 1}), NotAfter("send", "run_tests(branch:main)"))

    calls = [call("deploy"), call("deploy", branch="fix"), call("run_tests"), call("send")]

    assert [gate.run(each, thread="t").results[0].status for each in calls] == ["held", "applied", "applied", "denied"]
    assert effects == [("deploy", "fix")]


def test_nor_does_leaving_out_a_field(make_gate, effects):
    class Line(BaseModel):
        cents: int = 900

    tools = ToolSet()

    @tools.tool(tier=Tier.REVERSIBLE)
    def buy(lines: list[Line]) -> None:
        """Buy."""
        effects.extend(line.cents for line in lines)

    gate = make_gate(tools, guards=[Needs("buy(lines.cents>500)", {"lead": 1})])

    outcome = gate.run([call("buy", lines=[{"cents": 1}, {}]), call("buy", lines=[{"cents": 2}])])
    assert (statuses(outcome), effects) == (["held", "applied"], [2])


def test_a_uuid_is_one_key_however_it_is_spelled(guarded, effects):
    gate, order = guarded(Budget("refund", 1, key="args.order")), "abcdef12-1234-4234-8234-123456789abc"

    for spelling in (order, order.upper(), order.replace("-", ""), f"urn:uuid:{order}", f"{{{order}}}"):
        gate.run(refund(order=spelling))

    assert effects == [("refund", order, 1)]


def test_a_call_that_needs_its_principal_and_has_none_is_denied_and_not_held_for_ever(guarded, effects):
    gate = guarded(Needs("refund", {"principal": 1}))

    [result] = gate.run(refund()).results

    assert (result.status, "without principal=" in result.reason, gate.pending(), effects) == ("denied", True, [], [])
