"""A refusal tells the model what to do next, and a card tells the reviewer why."""

import pytest

from holdgate import WiringError
from holdgate.guards import After, Budget, NotAfter, Origin, Rate
from tests.guards.shop import call, refund


@pytest.fixture
def ledger():
    return "sqlite://"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guard", "programs", "said"),
    [
        (
            Budget("refund", 1, key="args.order"),
            [[refund(order="a")], [refund(order="a")]],
            "the limit of 1 call for each order is used up; do not try again, and tell the user",
        ),
        (
            Rate("refund", 1, per=200),
            [[refund(), refund()]],
            "the limit of 1 call in 200 s is used up after the calls sent before it; send fewer calls together",
        ),
        (
            Budget("refund", 10.5, amount="args.cents", per="2 days"),
            [[refund(6)], [refund(6)]],
            "6 would pass the limit of 10.5 in 2 days, of which 4.5 is left; wait 2 days",
        ),
        (
            Budget("refund", 10, amount="args.cents", per="90 min"),
            [[refund(11)]],
            "11 would pass the limit of 10 in 90 min, of which 10 is left; do not try again, and tell the user",
        ),
        (
            Budget("refund", 10, amount=lambda ctx, call: 10**5000),
            [[refund()]],
            "the call's amount is missing, negative or not a number; tell the user",
        ),
        (
            Budget("refund", 10, key="principal"),
            [[refund()]],
            "the application ran the call without principal= or --principal, which this guard needs; tell the user",
        ),
        (
            After("deploy", "run_tests", same="branch", within="10m"),
            [[call("deploy")]],
            "run_tests has not succeeded in this thread with the same branch in the last 10 min; run run_tests first",
        ),
        (
            NotAfter("deploy", "run_tests"),
            [[call("run_tests"), call("deploy")]],
            "it comes after run_tests in this thread; go on without it, and tell the user",
        ),
        (
            Origin("send", ["body", "to"], sources="search.email", otherwise="deny"),
            [[call("send", body="a", to=list("bcde"))]],
            "`body`, 'b' in `to`, 'c' in `to` and 2 more are neither in the user's words nor in search.email; "
            "look it up there, or ask the user for it",
        ),
    ],
)
def test_a_refusal_names_its_cause_and_what_to_do_next(guard, programs, said, guarded):
    gate = guarded(guard)

    *_, last = [gate.run(program, thread="t").results[-1] for program in programs]

    assert (last.status, last.reason) == ("denied", f"{said} (guard {guard.name})")


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        (lambda: Budget("refnud", 1), r"^the guard Budget\(refnud\): 'refnud' names no known tool; did you mean"),
        (lambda: After("deploy", "run_*"), "a guard names these calls as allow rules do"),
        (lambda: Origin("send", "to", pattern=5), "give a regular expression as text"),
        (lambda: Origin("send", "to", pattern="a{99999999999}"), "is not valid"),
        (lambda: Rate("*", 1, per="1M"), 'text such as "10m"'),
    ],
)
def test_a_mistake_is_worded_for_the_guards_author(guard, message, guarded):
    with pytest.raises(WiringError, match=message):
        guarded(guard())
