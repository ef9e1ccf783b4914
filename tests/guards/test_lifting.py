"""Who may lift a guard's hold, and what ends the guards."""

import pytest

from holdgate import Gate, ProposalError, Tier, ToolSet, WiringError
from holdgate.guards import After, Budget, Deny, Guard, Hold, Needs, NotAfter, Origin, Rate
from tests.guards.shop import call, refund

HOLDING = {
    "budget": lambda **more: Budget("refund", 0, amount="args.cents", otherwise="hold", **more),
    "rate": lambda **more: Rate("refund", 0, per="1d", otherwise="hold", **more),
    "after": lambda **more: After("refund", "run_tests", otherwise="hold", **more),
    "not_after": lambda **more: NotAfter("refund", "search", otherwise="hold", **more),
    "function": lambda **more: Guard("refund", lambda ctx, call: Hold("it is odd"), **more),
}
CONFIRM = Needs("refund", {"principal": 1})


def held_for_carl(gate):
    gate.run([call("search", found=1)], thread="t", principal="carl")
    [held] = gate.run([refund(999_999)], thread="t", principal="carl").held
    return held


@pytest.mark.parametrize("kind", HOLDING)
def test_the_principal_cannot_lift_a_hold_and_anyone_else_can(kind, guarded, effects):
    held = held_for_carl(gate := guarded(HOLDING[kind]()))

    for name in ("carl", "Carl", " carl "):
        with pytest.raises(ProposalError):
            gate.approve(held, by=name, roles=["supervisor", "*"])
    assert effects == []

    assert (gate.approve(held, by="sam").status, len(effects)) == ("applied", 1)


@pytest.mark.parametrize("kind", [*HOLDING, "origin"])
def test_a_guards_needs_say_who_may(kind, guarded, effects):
    make = HOLDING.get(kind, lambda **more: Origin("refund", "cents", **more))
    held = held_for_carl(gate := guarded(make(needs={"supervisor": 1})))

    for who in ({}, {"by": "sam"}):
        with pytest.raises(ProposalError, match="supervisor"):
            gate.approve(held, **who)

    assert (gate.approve(held, by="kim", roles=["supervisor"]).status, len(effects)) == ("applied", 1)


@pytest.mark.parametrize("guard", [Origin("refund", "cents"), HOLDING["budget"](needs={"principal": 1})])
def test_the_principal_lifts_a_hold_that_asks_them(guard, guarded, effects):
    gate = guarded(guard)

    assert (gate.approve(held_for_carl(gate), by="carl").status, len(effects)) == ("applied", 1)


@pytest.mark.parametrize("order", [["carl", "sam"], ["sam", "carl"], ["carl", None], [None, "carl"]])
def test_a_confirmation_never_replaces_a_review(order, guarded, effects):
    held = held_for_carl(gate := guarded(HOLDING["budget"](), CONFIRM))

    assert (gate.approve(held, by=order[0]).status, effects) == ("held", [])
    assert (gate.approve(held, by=order[1]).status, len(effects)) == ("applied", 1)


def test_an_approver_with_a_role_also_fills_the_place_without_one(guarded, effects):
    held = held_for_carl(gate := guarded(HOLDING["budget"](), Needs("refund", {"supervisor": 1})))

    assert (gate.approve(held, by="kim", roles=["supervisor"]).status, len(effects)) == ("applied", 1)


def test_the_principal_may_still_decline(guarded):
    gate = guarded(HOLDING["budget"]())

    assert gate.reject(held_for_carl(gate), by="carl").status == "rejected"
    assert gate.redirect(held_for_carl(gate), "a voucher", by="carl").status == "redirected"


@pytest.mark.parametrize("through", [lambda gate: gate, lambda gate: gate.approvals])
def test_an_edit_past_a_budget_waits_for_someone_else(through, guarded, effects):
    gate = guarded(Budget("refund", 100, amount="args.cents", otherwise="hold"), held=True)
    [held] = gate.run([refund(5)], principal="carl")

    through(gate).approve(held, by="carl", args={"cents": 999})
    gate.run_approved()
    with pytest.raises(ProposalError):
        gate.approve(held, by="carl")

    assert effects == []
    assert (gate.approve(held, by="sam").status, effects) == ("applied", [("refund", "o-1", 999)])


def test_a_call_whose_guard_now_needs_others_is_held_again(guarded, effects):
    held = held_for_carl(guarded(HOLDING["budget"](needs={"principal": 1})))
    gate = guarded(HOLDING["budget"]())

    assert (gate.approve(held, by="carl").status, effects) == ("held", [])
    assert (gate.approve(held, by="sam").status, len(effects)) == ("applied", 1)


def test_needs_on_a_guard_that_denies_is_a_mistake():
    with pytest.raises(WiringError, match='otherwise="hold"'):
        Budget("refund", 1, needs={"supervisor": 1})


def test_the_first_enforced_denial_ends_the_guards(guarded):
    asked = []

    def saying(reason, **options):
        return Guard("refund", lambda ctx, call: asked.append(reason) or Deny(reason), **options)

    gate = guarded(saying("on trial", enforce=False), saying("no such order"), saying("the order is delivered"))

    [result] = gate.run([refund()])

    assert (asked, "delivered" in result.reason) == (["on trial", "no such order"], False)


def test_a_budget_counts_a_declared_default():
    paid, tools = [], ToolSet()

    @tools.tool(tier=Tier.REVERSIBLE)
    def credit(cents: int = 40) -> None:
        """Credit."""
        paid.append(cents)

    with Gate(tools, guards=[Budget("credit", 100, amount="args.cents")]) as gate:
        for _ in range(3):
            gate.execute("credit")

    assert paid == [40, 40]
