from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from holdgate import (
    ActionSet,
    AlwaysMints,
    Arg,
    CachedContract,
    Capability,
    ContractError,
    FillsSlot,
    Membership,
    Merge,
    MultiField,
    RulesVerifier,
    ScalarSet,
    Terminal,
    Tier,
    ToolCall,
    ToolSet,
    Use,
    VerifierChain,
    WiringError,
    bind,
    explain,
    simulate_turns,
)

DATE = {"type": "string", "anyOf": [{"format": "date"}, {"format": "date-time"}]}
TYPES = {"text": "string", "other": "string", "amount": "number", "flag": "boolean", "meta": "object", "id": "string"}
SCHEMA = {
    "properties": {
        **{name: {"type": kind} for name, kind in TYPES.items()},
        "due": DATE,
        "ids": {"type": "array", "items": {"type": "integer"}},
    }
}
CAP = Capability("t", "T.", tier=Tier.REVERSIBLE, schema=SCHEMA)


def state_itself(state, call):
    return state


def its_field(state, call, field):
    return state[field]


async def state_later(state, call):
    return state


def broken(state, call):
    raise OSError("down")


@pytest.mark.parametrize(
    ("premise", "args", "state", "changes"),
    [
        (ScalarSet("due", state_itself), {"due": "2026-08-21"}, date(2026, 8, 21), False),
        (ScalarSet("due", state_later), {"due": "2026-08-21"}, "2026-08-21T00:00:00Z", False),
        (ScalarSet("due", state_itself), {"due": "2026-08-21T00:00:00Z"}, date(2026, 8, 21), False),
        (
            ScalarSet("due", state_itself),
            {"due": "2026-08-21T11:00:00+02:00"},
            datetime(2026, 8, 21, 9, 0, 0, 0, UTC),
            False,
        ),
        (ScalarSet("due", state_itself), {"due": "2026-08-21T09:00:00Z"}, date(2026, 8, 21), True),
        (ScalarSet("amount", state_itself), {"amount": 5000}, "5000.00", False),
        (ScalarSet("amount", state_itself), {"amount": 0.1}, Decimal("0.10"), False),
        (ScalarSet("amount", state_itself), {"amount": 0}, 0, False),
        (ScalarSet("amount", state_itself), {"amount": 1}, True, True),
        (ScalarSet("flag", state_itself), {"flag": False}, 0, False),
        (ScalarSet("text", state_itself), {"text": "007"}, "7", True),
        (ScalarSet("text", state_itself), {"text": ""}, "", True),
        (ScalarSet("text", state_itself), {"text": "a", "flag": True}, "a", True),
        (ScalarSet("text", state_itself, keys=["id"]), {"text": "a", "id": "1"}, "a", False),
        (ScalarSet("text", broken), {"text": "a"}, "a", True),
        (Membership("text", state_itself), {"text": "a"}, {"a", "b"}, False),
        (Membership("text", state_itself), {"text": "a"}, "a", False),
        (Membership("text", state_itself), {"text": "a"}, "abc", True),
        (Membership("text", state_itself), {"text": "a"}, None, True),
        (Membership("ids", state_itself), {"ids": [1, 2]}, ["2", "1", "3"], False),
        (Membership("ids", state_itself), {"ids": [1, 4]}, [1, 2], True),
        (Terminal(["archived", "done"], state_itself), {}, " Done ", False),
        (Terminal(["archived"], state_itself), {}, "active", True),
        (MultiField(["text", "other"], its_field), {"text": "a"}, {"text": "a", "other": "b"}, False),
        (MultiField(["text", "other"], its_field), {"text": "b", "other": "a"}, {"text": "a", "other": "b"}, True),
        (MultiField(["text", "other"], its_field), {"other": ""}, {"text": "a", "other": "b"}, True),
        (FillsSlot("text", state_itself), {"text": "new"}, "old", False),
        (FillsSlot("amount", state_itself), {}, 0, False),
        (FillsSlot("text", state_itself), {"text": "new"}, " ", True),
        (Merge("meta", state_itself), {"meta": {"a": 1}}, {"a": 1, "b": 2}, False),
        (Merge("meta", state_itself), {"meta": {"a": True}}, {"a": 1}, True),
        (Merge("meta", state_itself), {"meta": {"c": None}}, {"a": 1}, True),
        (AlwaysMints(), {}, None, True),
    ],
)
def test_a_call_changes_nothing_exactly_when_its_effect_already_holds(premise, args, state, changes):
    tools = ToolSet().add(CAP, lambda ctx, call: None, premise)

    assert tools.will_change(state, ToolCall("t", args)) is changes


def test_in_an_action_an_empty_field_is_not_being_set():
    actions = ActionSet().add(CAP, MultiField(["text", "other"], its_field))

    assert not actions.will_change({"text": "a", "other": "b"}, ToolCall("t", {"text": "a", "other": ""}))


def test_simulation_keeps_a_reason_for_each_dropped_call():
    due = Capability("set_due", "Set it.", tier=Tier.REVERSIBLE, args=[Arg("due", "date", required=True)])
    calls = [ToolCall("set_due", {"due": value}) for value in ("2026-08-21", "", "soon")] + [ToolCall("x\n")]

    lines = explain(*simulate_turns(ActionSet().add(due, ScalarSet("due", state_itself)), "2026-08-21", calls))

    assert [line[:60] for line in lines.splitlines()] == [
        "ASK    set_due",
        "DROP   set_due — no-op: applying set_due would not change st",
        "DROP   set_due — malformed: holdgate: set_due: 'due' must be",
        'DROP   x\\n — malformed: holdgate: action "x\\n" is not declar',
    ]


class Backend:
    fetches, down = 0, False

    def capabilities(self):
        self.fetches += 1
        if self.down:
            raise OSError("down")
        return [CAP, {"name": "wipe", "description": "Wipe.", "tier": "catastrophic"}, CAP.replace(name="u")]


def test_bind_reports_every_fault_at_once():
    uses = [Use("tt", AlwaysMints()), Use("t", AlwaysMints(), tier=Tier.READ_ONLY), Use("wipe", AlwaysMints())]

    with pytest.raises(WiringError) as refusal:
        bind(Backend(), [*uses, Use("u", ScalarSet("nope", state_itself))])

    faults = ["no such operation; did you mean 't'", "tier is lowered", "no ask wording", "'nope' is not an argument"]
    assert all(fault in line for fault, line in zip(faults, str(refusal.value).splitlines(), strict=True))


def test_bind_takes_the_contract_from_the_backend_and_may_raise_its_tier():
    uses = [Use("t", AlwaysMints(), tier=Tier.IRREVERSIBLE, ask="Sure?"), Use("wipe", AlwaysMints(), ask="Wipe?")]

    actions = bind(Backend(), uses)

    assert (actions.get("t").tier, actions.get("t").schema) == (Tier.IRREVERSIBLE, SCHEMA)
    assert actions.get("wipe").tier is Tier.IRREVERSIBLE


def test_a_cached_contract_rides_out_an_outage_and_fails_closed_without_a_copy():
    backend, now = Backend(), [0]
    cached = CachedContract(backend, 60, clock=lambda: now[0])
    first = cached.capabilities()
    assert (cached.capabilities(), backend.fetches) == (first, 1)

    now[0], backend.down = 61, True

    assert (cached.capabilities(), backend.fetches) == (first, 2)
    with pytest.raises(ContractError, match="down"):
        bind(CachedContract(backend, 60), [Use("t", AlwaysMints())])


def test_a_chain_stops_at_the_first_refusal_and_a_crash_refuses():
    asked = []
    passes, refuses = RulesVerifier(lambda value: (True, [])), RulesVerifier(lambda value: (False, ["no"]))

    assert VerifierChain(passes, refuses, RulesVerifier(asked.append)).verify(1) == (False, ["no"])
    assert VerifierChain([passes, passes]).verify(1) == (True, [])
    assert RulesVerifier(lambda value: 1 / 0).verify(1)[0] is False
    assert RulesVerifier(lambda value: ("no", [])).verify(1)[0] is False
    assert asked == []


@pytest.mark.parametrize(
    ("args", "changes"),
    [
        ({"v": "1.10"}, False),
        ({"v": "1.1"}, True),
        ({"v": "1.10", "owner": None}, True),
        ({"v": "1.10", "note": None}, False),
    ],
)
def test_neither_text_that_looks_numeric_nor_a_null_that_may_clear_is_dropped(args, changes):
    properties = {"v": {"type": ["string", "number"]}, "owner": {}, "note": {"default": None}}
    capability = Capability("t", "T.", tier="reversible", schema={"properties": properties})
    tools = ToolSet().add(capability, lambda ctx, call: None, ScalarSet("v", lambda state, call: "1.10"))

    assert tools.will_change(None, ToolCall("t", args)) == changes
