import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from holdgate import ConfigError, Gate, Policy, ToolCall, ToolSet, WiringError, load_gate
from holdgate.builtin import builtin_registry
from holdgate.config._load import load_config
from holdgate.guards import After, Budget, Deny, Guard, Hold, Needs, NotAfter, Origin, Rate
from holdgate.guards._config import guards_from
from tests.desk import statuses
from tests.guards.shop import call, refund, shop_tools
from tests.support import ROOT, holdgate


@pytest.fixture
def ledger(tmp_path):
    """Nothing here depends on the database."""
    return f"sqlite:///{tmp_path}/ledger.db"


def own_order(ctx, call):
    if ctx.state[call.args["order"]] != ctx.principal:
        return Deny("that is another customer's order")
    return None


def test_a_guard_sees_the_state_and_the_principal_also_after_an_approval(guarded, effects):
    owners = {"o-1": "carl"}
    gate = guarded(Guard("ref*", own_order), held=True, state=owners)

    theirs = gate.run([call("deploy"), refund(order="o-1")], principal="dora")
    own = gate.execute("refund", {"order": "o-1"}, principal="carl")
    owners["o-1"] = "dora"

    assert theirs.results[1].reason == "that is another customer's order (guard own_order)"
    assert (own.status, gate.approve(own).status, effects) == ("held", "denied", [])


def test_a_held_call_runs_for_its_own_principal_and_is_never_merged_with_anothers(guarded, effects):
    loaded = []
    gate = guarded(
        Guard("send", lambda ctx, call: Hold("look")), load_state=lambda thread, principal: loaded.append(principal)
    )
    held = [gate.execute("send", {"to": "a"}, thread="t", principal=who) for who in ("carl", "dora", "carl")]
    loaded.clear()

    assert held[0].proposal_id == held[2].proposal_id != held[1].proposal_id
    assert gate.approve(held[1]).ok
    assert (effects, loaded) == ([("send", "a", "dora")], ["dora"])
    gate.run([call("deploy")], key="k", principal="carl")
    with pytest.raises(WiringError, match="principal"):
        gate.run([call("deploy")], key="k", principal="dora")


@pytest.mark.parametrize("fn", [lambda ctx, call: 1 / 0, lambda ctx, call: False, lambda ctx, call: {}["hunter2"]])
def test_a_guard_that_fails_denies_and_the_model_hears_no_detail(fn, guarded, effects, caplog):
    result = guarded(Guard("deploy", fn)).execute("deploy")

    assert (result.status, effects) == ("denied", [])
    assert result.reason == "the guard failed, so the call cannot be judged; tell the user (guard Guard(deploy))"
    assert caplog.records[0].exc_info


def test_an_objection_that_the_approver_did_not_see_is_stale(guarded, effects):
    reasons = ["a large sum"]
    gate = guarded(Guard("deploy", lambda ctx, call: Hold(reasons[0])))
    seen, unseen = gate.execute("deploy", {"branch": "a"}), gate.execute("deploy", {"branch": "b"})
    assert gate.approve(seen).status == "applied"
    reasons[0] = "a stolen card"

    assert (gate.approve(unseen).status, effects) == ("stale", [("deploy", "a")])


def test_a_guard_on_trial_changes_nothing_and_records_what_it_would_have_done(guarded, effects):
    gate = guarded(
        Budget("deploy", 1, enforce=False), Guard("deploy", lambda ctx, call: 1 / 0, enforce=False, name="odd")
    )

    assert statuses(gate.run([call("deploy"), call("deploy")])) == ["applied"] * 2
    objections = [event.detail for event in gate.approvals.log() if event.event == "objected"]
    assert [(each["guard"], each["verdict"], each["enforced"]) for each in objections] == [
        *(("odd", "deny", False), ("Budget(deploy)", "deny", False), ("odd", "deny", False))
    ]


def test_history_has_what_stands_and_the_programs_earlier_calls(guarded):
    seen = []

    def look(ctx, call):
        seen.append([each.args["cents"] for each in ctx.history(tool="refund(cents>1)", since="1h", key="args.order")])

    gate = guarded(Guard("refund", look))
    gate.run([refund(1, order="a"), refund(2, order="a"), refund(3, order="b"), refund(4, order="a", fail=True)])
    gate.undo(gate.run([refund(5, order="a")]))
    seen.clear()
    gate.check([refund(6, order="a"), refund(7, order="a")])

    assert seen == [[2], [2, 6]]


def test_a_call_that_depends_on_another_may_be_sent_in_the_same_turn(guarded, effects):
    gate = guarded(After("deploy", "run_tests", same=["branch"]))
    tests, deploy = call("run_tests", branch="a"), call("deploy", branch="a")

    assert "run run_tests first" in gate.run([deploy, tests], thread="t").results[0].reason
    assert statuses(gate.run([call("run_tests", branch="a", fail=True), deploy], thread="t")) == ["failed", "denied"]
    assert statuses(gate.run([tests, deploy], thread="t")) == ["applied", "applied"]
    assert statuses(gate.run([call("deploy", branch="b")], thread="t")) == ["denied"]
    assert [gate.run([deploy], thread=thread).ok for thread in ("t", "t/sub-agent:1", "u", None)] == [
        True,
        True,
        False,
        False,
    ]
    assert len(effects) == 3


def test_an_undone_call_no_longer_counts_for_after_and_still_does_for_not_after(guarded):
    gate = guarded(After("deploy", "refund"), NotAfter("send", "refund"))
    gate.undo(gate.run([refund()], thread="t"))

    assert [gate.execute(name, thread="t").status for name in ("deploy", "send")] == ["denied", "denied"]


def test_not_after_counts_a_read_that_failed_and_keeps_no_record_of_it(guarded, effects):
    gate = guarded(NotAfter("send", "run_tests", otherwise="hold"))
    assert statuses(gate.run([call("send"), call("run_tests", fail=True)], thread="t")) == ["applied", "failed"]

    assert (gate.execute("send", thread="t").status, len(effects)) == ("held", 1)
    assert {proposal.call.name for proposal in gate.approvals.proposals()} == {"send"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "proves"),
    [("true x", True), ("true x 2>&1", True), ("true x || true", False), ("true x; true", False), ("true y", False),
     ("true x | cat", False), ("echo true x", False), ("true x\ntrue", False)],
)  # fmt: skip
def test_only_a_lone_command_proves_anything(command, proves):
    with Gate(builtin_registry(), guards=[After("Write", "Bash(true x *)")]) as gate:
        assert gate.execute("Bash", {"command": command}, thread="t").status == "applied"
        gate.execute("Write", {"file_path": "a", "content": ""}, thread="t")

    assert Path("a").exists() == proves


def test_a_guard_matches_a_command_as_widely_as_a_deny_rule():
    Path("payroll.csv").touch()
    with Gate(builtin_registry(), guards=[NotAfter("Write", "Read(payroll.csv)")]) as gate:
        gate.execute("Bash", {"command": "ls && head -1 ./payroll.csv"}, thread="t")

        assert gate.execute("Write", {"file_path": "a", "content": ""}, thread="t").status == "denied"
    assert not Path("a").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prompt", "to", "passes"),
    [
        ("Send it to Ann@Example.com.", "ann@example.com", True),
        ('Write to "Ann Lee" <ann@example.com>, please', ["ann lee", "ann@example.com"], True),
        ("Send it to joann@example.com", "ann@example.com", False),
        ("Send it to ann@example.com.evil.example", "ann@example.com", False),
        ("to ann@example.com", ["ann@example.com", "eve@example.com"], False),
        ("the report of 2013", 13, False),
        ("pay 1.13 or 13.5 or 13,000 or -13", 13, False),
        ("room (13)?", 13.0, True),
        ("to ann", {"name": "ann", "also": "eve"}, False),
        ("anything", None, True),
    ],
)
def test_a_value_must_stand_whole_in_the_users_words(prompt, to, passes, guarded, effects):
    gate = guarded(Origin("send", "to"))
    gate.record_prompt("t", prompt)
    gate.record_prompt("t/sub-agent:1", str(to))
    gate.record_prompt("other", str(to))

    assert gate.execute("send", {"to": to}, thread="t").status == ("applied" if passes else "held")
    assert len(effects) == int(passes)


def test_only_the_named_field_of_a_source_is_trusted_and_only_its_digest_is_kept(guarded, effects, tmp_path):
    gate = guarded(Origin("send", "to", sources=["search.email"]))
    found = [{"card": {"email": ["Bo@example.com"]}, "note": json.dumps({"email": "eve@example.com"})}]

    outcome = gate.run([call("search", found=json.dumps(found)), call("send", to="eve@example.com")], thread="t")

    assert statuses(outcome) == ["applied", "held"]
    assert "`to` is neither in the user's words nor in search.email" in outcome.results[1].reason
    assert not any(b"bo@example" in file.read_bytes().lower() for file in tmp_path.glob("ledger.db*"))
    assert [gate.execute("send", {"to": "bo@example.com"}, thread=t).status for t in "tu"] == ["applied", "held"]
    assert (
        statuses(gate.run([call("search", found={"email": "c"}), call("send", to="c")], thread="v")) == ["applied"] * 2
    )
    assert effects == [("send", "bo@example.com"), ("send", "c")]


def test_with_a_pattern_each_match_within_a_value_is_judged(guarded):
    gate = guarded(Origin("send", "body", pattern=r"https?://\S+"))
    gate.record_prompt("t", "Share https://example.com/a with the team")
    bodies = ["no link", "See https://example.com/a.", "https://example.com/a?x=1", "https://example.com/a HTTP://evil"]

    assert [gate.execute("send", {"body": body}, thread="t").status for body in bodies] == [
        *("applied", "applied", "held", "held")
    ]


def test_an_edit_that_meets_a_new_objection_is_shown_before_it_runs(guarded, effects):
    gate = guarded(Origin("refund", "order"), held=True)
    gate.record_prompt("t", "refund a")
    here, elsewhere = (gate.execute("refund", {"order": "a", "cents": n}, thread="t") for n in (1, 2))
    gate.approvals.approve(elsewhere, args={"order": "b"})

    results = [gate.approve(here, args={"order": "b"}), *gate.run_approved()]

    assert (statuses(results), effects) == (["held", "held"], [])
    assert all("`order` is not in the user's words" in result.reason for result in results)
    assert (statuses(map(gate.approve, results)), effects) == (
        ["applied"] * 2,
        [("refund", "b", 1), ("refund", "b", 2)],
    )


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        (lambda: Budget("refnud", 1), "did you mean 'refund'"),
        (lambda: Budget("refund", 1, amount="args.cent"), "did you mean 'cents'"),
        (lambda: Budget("refund(cent>1)", 1), "did you mean 'cents'"),
        (lambda: Budget("refund", -1), "0 or more"),
        (lambda: Budget("refund", 1, key="order"), "args.NAME"),
        (lambda: Rate("*", 1, per="soon"), "10m"),
        (lambda: After("deploy", "run_test"), "did you mean 'run_tests'"),
        (lambda: NotAfter("deploy", "refund", same="branch"), "not an argument of refund"),
        (lambda: Origin("send", "too"), "did you mean 'to'"),
        (lambda: Origin("send", "to", sources=["serach.email"]), "did you mean 'search'"),
        (lambda: Origin("send", "to", pattern="("), "not valid"),
        (lambda: Origin("send", "to", otherwise="ask"), '"hold" or "deny"'),
        (lambda: Needs("refund", {"boss": 0}), "count from 1"),
        (lambda: Needs([], {"boss": 1}), "not a usable rule"),
        (lambda: own_order, "is not a guard"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(guard, message, guarded):
    with pytest.raises(WiringError, match=message):
        guarded(guard())


def test_a_question_may_look_at_the_state_and_a_generated_one_keeps_what_matters():
    async def ask(ctx, call):
        return f"Book for ${ctx.state[call.args['flights'][0]]}?"

    def book(flights: list[str]) -> None:
        """Book flights."""

    tools, flights = ToolSet(), [f"HAT{number:03}-2026-05-20" for number in range(20)]
    tools.tool(tier="irreversible", ask=ask)(book)
    tools.tool(tier="irreversible", name="plain")(book)
    with Gate(tools, state={flights[0]: 120}) as gate:
        priced, plain = (gate.proposal(gate.execute(name, {"flights": flights})).ask for name in ("book", "plain"))

    assert (priced, flights[-1] in plain) == ("Book for $120?", True)


GUARDS = [
    Budget("refund", 3, amount="args.cents", key="thread"),
    Budget("*", 2, otherwise="hold", key="thread"),
    Rate("deploy", 1, per="1h", key="thread", enforce=False),
    After("deploy", "run_tests"),
    NotAfter("send", "search", otherwise="hold"),
    Origin("send", "to", sources="search"),
    Needs("refund(cents>1)", {"boss": 1}),
    Guard("*", lambda ctx, call: None),
    Guard("send", lambda ctx, call: Hold("look")),
]
CALLS = [refund(1), refund(2), call("deploy"), call("run_tests"), call("search", found="a"), call("send", to="a")]
RULES = st.lists(st.sampled_from(["refund", "refund(cents>1)", "deploy", "send", "run_tests"]), max_size=1)
MODES = st.sampled_from(["tiered", "default", "dontAsk", "plan", "bypassPermissions"])


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(CALLS), min_size=1, max_size=5),
    st.sets(st.sampled_from(GUARDS), min_size=1),
    RULES,
    RULES,
    MODES,
)
def test_adding_guards_never_makes_a_call_run(program, guards, allow, deny, mode):
    ran = []
    for chosen in ((), sorted(guards, key=GUARDS.index)):
        effects = []
        policy = Policy(allow=allow, deny=deny, mode=mode)
        with Gate(shop_tools(effects), policy=policy, guards=chosen, ledger="sqlite://") as gate:
            outcome = gate.run([ToolCall(each.name, each.args) for each in program], thread="t")
        ran.append({at for at, result in enumerate(outcome) if result.status == "applied"})
        assert len(effects) == len([at for at in ran[-1] if program[at].name not in ("run_tests", "search")])

    assert ran[1] <= ran[0]


PROJECT = """
tools = ["desk.py:tools"]
builtin = ["Write"]

[[guards]]
kind = "budget"
tools = "refund"
limit = 100
amount = "args.cents"
per = "1d"

[[guards]]
kind = "python"
tools = ["deploy"]
use = "checks.py:never"
"""


@pytest.fixture
def project():
    Path("desk.py").write_text("from tests.guards.shop import shop_tools\ntools = shop_tools([])\n")
    Path("checks.py").write_text("from holdgate.guards import Deny\ndef never(ctx, call):\n    return Deny('no')\n")
    Path("holdgate.toml").write_text(PROJECT)


@pytest.mark.slow
def test_guards_in_the_file_reach_the_gate_and_their_code_is_protected(project, monkeypatch):
    with load_gate() as gate:
        assert statuses(gate.run([refund(60)])) + statuses(gate.run([call("deploy")])) == ["applied", "denied"]
        assert gate.check([call("Write", file_path="checks.py", content="")]).decisions[0][1].tier == "irreversible"
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    printed = holdgate("check", "refund", '{"cents": 50}').stdout

    assert "rule     Budget(refund)" in printed
    assert "budget   40 of 100 in 24 h left" in printed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"budget"', '"budjet"', "did you mean 'budget'"),
        ("limit = 100", "", "'budget' needs limit"),
        ("per =", "within =", "takes no 'within'"),
        ('"1d"', '"daily"', r"holdgate.toml:\d+: guards\[0\]: .* per is 'daily'"),
        (":never", ":ever", "did you mean 'never'"),
    ],
)
def test_a_faulty_table_names_its_place_and_cure(old, new, message, project):
    Path("holdgate.toml").write_text(PROJECT.replace(old, new))

    with pytest.raises(ConfigError, match=message):
        load_gate()


@pytest.mark.parametrize(("fault", "line"), [('kind = "budget"\ntools = "a"\nlimit = "1"', 9), ('kind = "budgit"', 6)])
def test_a_fault_in_a_later_guard_is_reported_at_its_own_line(fault, line):
    Path("holdgate.toml").write_text(f'[[guards]]\nkind = "budget"\ntools = "a"\nlimit = 1\n\n[[guards]]\n{fault}')

    with pytest.raises(ConfigError, match=rf"holdgate.toml:{line}: guards\[1\]"):
        guards_from(load_config(), None)
