from datetime import UTC, datetime, timedelta

import pytest

from holdgate import WiringError
from holdgate.guards import Budget, Rate
from holdgate.ledger._counters import Counters
from holdgate.runtime._gate import setup_of
from tests.desk import statuses
from tests.guards.shop import call, refund, shop_tools


def cents(limit=100, **options):
    return Budget("refund", limit, amount="args.cents", **options)


def tries(gate, *calls, **options):
    return [gate.run([each], **options).results[0].status for each in calls]


def test_money_adds_up_exactly_and_what_is_refused_spends_nothing(guarded, effects):
    gate = guarded(cents(0.3))

    assert tries(gate, refund(0.1), refund(0.25), refund("0.2"), refund(0.001)) == ["applied", "denied"] * 2
    assert len(effects) == 2


def test_calls_that_overspend_together_stop_their_whole_program(guarded, effects):
    outcome = guarded(cents()).run([call("deploy"), refund(60), refund(60)])

    assert (statuses(outcome), effects) == (["skipped", "skipped", "denied"], [])
    assert "60 would pass the limit of 100, of which 40 is left" in outcome.results[2].reason


def test_held_calls_that_each_fit_do_not_all_run(guarded, effects):
    gate = guarded(cents(1000), held=True)
    held = [gate.execute("refund", {"order": str(number), "cents": 400}) for number in range(5)]

    assert statuses(map(gate.approve, held)) == ["applied", "applied", "denied", "denied", "denied"]
    assert len(effects) == 2


def test_a_budget_that_holds_is_overruled_only_by_someone_who_saw_it(guarded, effects):
    gate = guarded(cents(otherwise="hold"), held=True)
    first, unaware = (gate.execute("refund", {"order": order, "cents": 60}) for order in "ab")
    gate.approve(first)
    aware = gate.execute("refund", {"order": "c", "cents": 60})

    assert "of which 40 is left" in gate.proposal(aware).reason
    assert statuses(map(gate.approve, [unaware, aware])) == ["stale", "applied"]
    assert [order for _, order, _ in effects] == ["a", "c"]


@pytest.mark.parametrize(("otherwise", "status"), [("deny", "denied"), ("hold", "held")])
def test_the_limit_holds_where_the_room_went_after_the_call_was_judged(
    otherwise, status, guarded, effects, monkeypatch
):
    gate = guarded(cents(otherwise=otherwise))
    monkeypatch.setattr(Counters, "spent", lambda *_: 0)

    assert (tries(gate, refund(60), refund(60)), len(effects)) == (["applied", status], 1)


def test_failed_and_undone_calls_give_their_room_back(guarded, effects):
    gate = guarded(cents())
    assert tries(gate, refund(100, fail=True)) == ["failed"]
    assert gate.undo(gate.run([refund(100)])).ok

    assert tries(gate, refund(100), refund(1)) == ["applied", "denied"]


def test_a_call_in_doubt_counts_until_it_is_found_to_have_failed(guarded, effects):
    gate = guarded(cents())

    class Dying(list):
        def append(self, item):
            raise KeyboardInterrupt

    gate.tools.register(shop_tools(Dying()).get("refund"), replace=True)
    with pytest.raises(KeyboardInterrupt):
        gate.run([refund(100)])
    gate = guarded(cents())
    assert tries(gate, refund(1)) == ["denied"]

    gate.resolve(gate.approvals.proposals(["in_doubt"])[0], "failed")
    assert tries(gate, refund(100)) == ["applied"]


def test_a_count_survives_pruning_a_new_limit_and_another_order(guarded):
    once = Budget("refund", 1, key="args.order")
    gate = guarded(cents(per="1d"), once)
    assert tries(gate, refund(60, order="a")) == ["applied"]
    assert gate.approvals.prune(datetime.now(UTC) + timedelta(days=30)) == 1

    later = guarded(once, cents(70, per="1d"), cents(65, per="1d", otherwise="hold"))
    calls = (
        refund(1, order="a"),
        refund(11, order="b"),
        refund(6, order="b"),
        refund(5, order="b"),
        refund(1, order="c"),
    )
    assert tries(later, *calls) == ["denied", "denied", "held", "applied", "held"]


def test_a_rate_counts_reads_and_failures(guarded):
    gate = guarded(Rate("*", 2, per="1h", key="thread"))

    assert statuses(gate.run([call("run_tests", fail=True), call("deploy")], thread="a")) == ["failed", "applied"]
    assert tries(gate, call("run_tests"), thread="a") == ["denied"]
    assert tries(gate, call("run_tests"), thread="b") == ["applied"]


def test_a_window_slides(guarded):
    gate = guarded(Rate("deploy", 2, per="1h"))

    def after(minutes):
        """Age the charges, since the database's clock cannot be set."""
        with setup_of(gate).ledger.database.writing() as connection:
            connection.run("UPDATE holdgate_charges SET expires = expires - :seconds", seconds=60 * minutes)
        return gate.execute("deploy").status

    assert [after(minutes) for minutes in (0, 30, 20, 15, 0, 30)] == [
        *("applied", "applied", "denied"),
        *("applied", "denied", "applied"),
    ]


def test_a_refusal_says_how_long_to_wait(guarded):
    gate = guarded(Rate("deploy", 1, per="10m"))
    gate.execute("deploy")

    assert gate.execute("deploy").reason == "the limit of 1 call in 10 min is used up; wait 10 min (guard Rate(deploy))"


def test_each_principal_has_a_budget_of_their_own_and_a_call_needs_one(guarded, effects):
    gate = guarded(cents(key="principal", otherwise="hold"))

    assert [tries(gate, refund(100), principal=who)[0] for who in ("a", "b", "a", None)] == [
        *("applied", "applied", "held", "denied")
    ]
    assert len(effects) == 2


def test_an_amount_that_is_no_finite_number_from_zero_denies(guarded, effects):
    gate = guarded(cents(otherwise="hold"))
    amounts = [-1, -0.01, None, "NaN", "Infinity", "-5", "ten", "", "1e999999999"]

    assert (set(tries(gate, *map(refund, amounts), call("refund"))), effects) == ({"denied"}, [])


def test_functions_may_give_the_amount_and_the_key(guarded):
    async def price(ctx, call):
        return ctx.state[call.args["order"]]

    gate = guarded(
        Budget("refund", 10, amount=price, key=lambda ctx, call: call.args["order"][0]), state={"a1": 6, "b1": 6}
    )

    assert tries(gate, refund(order="a1"), refund(order="b1"), refund(order="a1")) == ["applied", "applied", "denied"]
    with pytest.raises(WiringError, match="give each its own name"):
        guarded(*(Budget("refund", 1, amount=lambda ctx, call, n=n: n) for n in (1, 2)))
