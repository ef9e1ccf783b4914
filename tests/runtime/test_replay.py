"""`replay` and `stats`."""

import json
import time
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from holdgate import Approvals, Gate, Policy, ProposalError, ToolCall, load_gate
from holdgate.cli._main import main
from holdgate.guards import Needs
from tests.guards.shop import shop_tools
from tests.hooks.support import Agent

TOOLS = '''
from holdgate import ToolSet
from holdgate.guards import Deny, Hold

tools = ToolSet()

def pay(order: str, cents: int = 30, fail: bool = False) -> None:
    """Pay."""
    if fail:
        raise ValueError

for name, tier in dict(look="read_only", note="reversible", refund="external_reversible", wire="irreversible").items():
    tools.tool(name=name, tier=tier, undo=(lambda ctx, call: None) if name in ("note", "refund") else None)(pay)

def odd(ctx, call):
    return {10: Hold("ten"), 60: Deny("sixty")}.get(call.args.get("cents"))
'''
NAMES = ["look", "note", "refund", "wire"]
RULES = st.lists(st.sampled_from([*NAMES, "refund(cents>25)", "note(cents<=30)", "wire(cents>50)"]), max_size=2)
TOOL, OTHERWISE = st.sampled_from([*NAMES, "*"]), st.sampled_from(["hold", "deny"])


def table(kind, **keys):
    return st.fixed_dictionaries({"kind": st.just(kind), "tools": TOOL, **keys})


GUARDS = st.one_of(
    table("budget", limit=st.sampled_from([40, 90]), amount=st.just("args.cents"), otherwise=OTHERWISE),
    table("budget", limit=st.just(1), key=st.sampled_from(["principal", "args.order"]), otherwise=OTHERWISE),
    table("rate", limit=st.just(2), per=st.just("1h"), otherwise=OTHERWISE),
    table("after", earlier=st.sampled_from(NAMES), otherwise=OTHERWISE),
    table("not_after", earlier=st.sampled_from(NAMES), same=st.just("order"), otherwise=OTHERWISE),
    table("origin", arguments=st.just("order")),
    table("python", use=st.just("bank.py:odd")),
)
ARGS = st.fixed_dictionaries(
    {"order": st.sampled_from("ab")}, optional={"cents": st.sampled_from([10, 20, 60]), "fail": st.booleans()}
)
PROGRAMS = st.lists(st.builds(ToolCall, st.sampled_from(NAMES), ARGS), min_size=1, max_size=3)
STEPS = st.tuples(
    PROGRAMS, st.sampled_from(["carl", "dora"]), st.sampled_from(["approve", "edit", "reject", "undo", "grant", ""])
)
ledgers = count()


def configure(path="holdgate.toml", guards=(), **permissions):
    Path("bank.py").write_text(TOOLS)
    tables = [("[permissions]", permissions), *(("[[guards]]", guard) for guard in guards)]
    lines = [line for head, keys in tables for line in (head, *(f"{k} = {json.dumps(v)}" for k, v in keys.items()))]
    Path(path).write_text("\n".join(['tools = ["bank.py:tools"]', *lines]))
    return path


@pytest.mark.slow
@given(
    st.fixed_dictionaries({"allow": RULES, "ask": RULES, "deny": st.lists(st.just("wire(cents>50)"), max_size=1)}),
    st.sampled_from(["tiered", "default", "dontAsk", "bypassPermissions"]),
    st.lists(GUARDS, max_size=3),
    st.lists(STEPS, min_size=3, max_size=8),
)
def test_an_unchanged_configuration_finds_no_difference(rules, mode, guards, steps):
    with load_gate(configure(guards=guards, mode=mode, **rules), ledger=f"{next(ledgers)}.db") as gate:
        for program, who, then in steps:
            gate.record_prompt(who, "order a")
            outcome = gate.run(program, thread=who, principal=who)
            for held in gate.pending()[:2] if then in ("approve", "edit", "reject") else ():
                try:
                    edit = {"cents": 20} if then == "edit" else None
                    gate.reject(held) if then == "reject" else gate.approve(held, args=edit)
                except ProposalError:
                    continue
            if then == "undo" and any(result.status == "applied" and result.call.name != "look" for result in outcome):
                gate.undo(outcome)
            if then == "grant":
                gate.grant(who, "refund")

        found = gate.approvals.replay("holdgate.toml")

    assert [(each.call.call, each.was, each.now, each.reason) for each in found.differences] == []


def refund(gate, cents, **more):
    return gate.execute("refund", {"order": "a", "cents": cents, **more}, principal="carl")


def test_differences_start_with_what_a_person_rejected_and_nothing_is_run_or_written(capsys):
    with load_gate(configure()) as gate:
        noted, approved, rejected = gate.execute("note", {"order": "a"}), refund(gate, 10), refund(gate, 20)
        gate.approve(approved)
        gate.reject(rejected)
        refund(gate, 90)
        trail = list(gate.approvals.log())
        configure("new.toml", allow=["refund(cents<=20)"], deny=["note(cents>20)"])
        Path("bank.py").write_text("raise SystemExit")

        assert main(["replay", "--config", "new.toml", "--format", "json"]) == 0

        assert [
            (each["id"], each["was"], each["now"]) for each in json.loads(capsys.readouterr().out)["differences"]
        ] == [
            (rejected.proposal_id, "propose", "apply"),
            (approved.proposal_id, "propose", "apply"),
            (gate.approvals.proposals(run=noted.run_id)[0].id, "apply", "deny"),
        ]
        assert list(gate.approvals.log()) == trail


@pytest.mark.parametrize(
    ("limit", "differing"), [(100, []), (50, [(40, "deny")]), (200, [(30, "apply"), (25, "apply")])]
)
def test_a_budget_stands_as_it_would_have_stood(limit, differing):
    def budget(limit):
        return [{"kind": "budget", "tools": "refund", "limit": limit, "amount": "args.cents", "key": "principal"}]

    with load_gate(configure(guards=budget(100), allow=["refund"])) as gate:
        refund(gate, 45, fail=True)
        for cents in (39, 40, 30, 10, 25):
            refund(gate, cents)

        found = gate.approvals.replay(configure("new.toml", budget(limit), allow=["refund"]))

    assert [(each.call.call.args["cents"], each.now) for each in found.differences] == differing
    assert (found.calls, found.not_judged) == (6, {})


def test_a_window_slides_by_the_calls_own_times():
    with load_gate(configure(allow=["refund"])) as gate:
        refund(gate, 1)
        time.sleep(0.15)
        refund(gate, 2)

        def denied(per):
            guard = {"kind": "rate", "tools": "refund", "limit": 1, "per": per}
            return len(gate.approvals.replay(configure("new.toml", [guard], allow=["refund"])).differences)

        assert (denied(0.1), denied("1h")) == (0, 1)


def test_it_says_what_it_could_not_judge(capsys):
    with load_gate(configure(guards=[{"kind": "python", "tools": "note", "use": "bank.py:odd"}])) as gate:
        gate.execute("note", {"order": "a", "cents": 60})
        gate.execute("note", {"order": "a"}, principal="carl")
        gate.approvals.forget("carl")

    main(["replay", "--config", "holdgate.toml"])

    said = capsys.readouterr().out
    assert all(words in said for words in ("0 of 2 calls", "the guard odd", "erased")), said


def test_a_coding_agents_calls_differ_only_where_a_rule_says_so():
    Path("holdgate.toml").write_text('[permissions]\nask = ["Bash(make *)"]')
    agent = Agent("claude", mode="acceptEdits")
    agent.prompt()
    for command in ("make test", "touch a", "git push", "npm publish"):
        agent.judge(command)
    Path("new.toml").write_text('[permissions]\nask = ["Bash(make *)"]\ndeny = ["Bash(git push *)"]')

    with Approvals() as approvals:
        same, new = approvals.replay("holdgate.toml"), approvals.replay("new.toml")

    assert (same.differences, [each.call.call.args["command"] for each in new.differences]) == ([], ["git push"])


def test_stats_suggest_a_rule_only_where_all_were_approved_and_it_would_help(ledger):
    options = {
        "policy": Policy(mode="default", ask=["send(body:x)"]),
        "guards": [Needs("refund", {"lead": 1}, name="g")],
    }
    with Gate(shop_tools([]), ledger=ledger, **options) as gate:
        for _ in range(3):
            gate.approve(gate.execute("deploy"))
        gate.approve(gate.execute("refund"), by="sam", roles=["lead"])
        gate.approve(gate.execute("send"))
        gate.reject(gate.execute("send"))
        gate.execute("send", {"body": "x"})

        found = gate.approvals.stats()

    assert [
        (h.tool, h.guard or h.rule, h.held, h.approved, h.declined, h.waiting, h.suggested_rules) for h in found
    ] == [
        ("deploy", None, 3, 3, 0, 0, ["deploy"]),
        ("send", None, 2, 1, 1, 0, []),
        ("refund", "g", 1, 1, 0, 0, []),
        ("send", "send(body:x)", 1, 0, 0, 1, []),
    ]
    assert (0 < found[0].median_wait < 60, found[-1].median_wait) == (True, None)
