import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from holdgate import Capability, Gate, Tier, ToolSet, WiringError
from holdgate.core._decide import MODES, Subject
from holdgate.policy import Policy
from holdgate.policy._policy import rulebook_of
from holdgate.policy._suggest import suggest_rule, suggest_rules
from holdgate.policy._unknown_names import unknown_rules
from tests.policy.commands import CASE_WRITERS, DESTROYERS, READERS, WRITERS
from tests.policy.support import BASH, EDIT, FETCH, READ, WRITE, here, judge, verdict

REFUND = Subject(("refund", "repay"), Tier.EXTERNAL_REVERSIBLE)
PUSH = Subject(("push_files", "mcp__github__push_files"), Tier.EXTERNAL_REVERSIBLE)


@pytest.mark.parametrize(("effect", "status"), [("deny", "denied"), ("ask", "held")])
def test_leaving_out_an_argument_does_not_evade_a_rule_on_its_default(effect, status):
    tools, deployed = ToolSet(), []

    @tools.tool(tier=Tier.REVERSIBLE)
    def deploy(branch: str = "main") -> None:
        """Deploy."""
        deployed.append(branch)

    with Gate(tools, policy=Policy(**{effect: ["deploy(branch:main)"]})) as gate:
        assert [gate.execute("deploy", args).status for args in ({}, {"branch": "fix"})] == [status, "applied"]
    assert deployed == ["fix"]


def test_deny_beats_ask_which_beats_allow():
    assert verdict(REFUND, {}, allow=["refund"]) == "apply"
    assert verdict(REFUND, {}, allow=["refund"], ask=["REPAY"]) == "propose"
    assert verdict(REFUND, {}, allow=["refund"], ask=["refund"], deny=["ref*"]) == "deny"


def test_a_denied_call_neither_runs_nor_waits():
    refunds = []
    schema = {"type": "object", "properties": {"amount": {"type": "number"}}}
    refund = Capability("refund", "Refund.", tier=Tier.EXTERNAL_REVERSIBLE, schema=schema)
    tools = ToolSet().add(refund, lambda ctx, call: refunds.append(call.args["amount"]))
    with Gate(tools, policy=Policy(allow=["refund(amount<=100)"], deny=["refund(amount>1000)"])) as gate:
        statuses = [gate.execute("refund", {"amount": amount}).status for amount in (100, 101, "1001")]

        assert statuses == ["applied", "held", "denied"]
        assert refunds == [100]
        assert len(gate.pending()) == 1


@pytest.mark.parametrize(
    ("condition", "args", "denied", "allowed"),
    [
        ("amount>100", {"amount": 100.5}, True, True),
        ("amount > 100", {"amount": 100}, False, False),
        ("amount>=100", {"amount": "100"}, True, True),
        ("amount!=0", {"amount": 0}, False, False),
        ("amount<100", {}, False, False),
        ("amount<100", {"amount": "a lot"}, True, False),
        ("amount<100", {"amount": float("nan")}, True, False),
        ("amount<100", {"amount": True}, True, False),
        ("amount>9007199254740992", {"amount": 9007199254740993}, True, True),
        ("to:*@example.com", {"to": ["a@example.com", "b@example.org"]}, True, False),
        ("to:*@example.com", {"to": []}, False, False),
        ("to:a@example.com", {"to": " A@Example.com"}, True, False),
        ("force:true", {"force": True}, True, True),
        ("lines.price<5", {"lines": [{"price": 1}, {}]}, True, False),
        ("amount<5, currency:EUR", {"amount": 1, "currency": "USD"}, False, False),
        ("note:a, b", {"note": "a, b"}, True, True),
    ],
)
def test_doubt_about_an_argument_never_permits(condition, args, denied, allowed):
    assert (verdict(REFUND, args, deny=[f"refund({condition})"]) == "deny") == denied
    assert (verdict(REFUND, args, allow=[f"refund({condition})"]) == "apply") == allowed


@pytest.mark.parametrize(
    ("rule", "covers"),
    [
        ("mcp__github", True),
        ("mcp__github__*", True),
        ("mcp__github__push_*", True),
        ("mcp__GitHub__push_files", True),
        ("mcp__git", False),
        ("mcp__github__push", False),
    ],
)
def test_an_mcp_rule_covers_a_server_or_a_tool(rule, covers):
    assert (verdict(PUSH, {}, allow=[rule]) == "apply") == covers


def test_a_rule_selects_a_subagent():
    agent = Subject(("Agent",), Tier.READ_ONLY)

    assert verdict(agent, {"subagent_type": "Explore"}, deny=["Agent(explore)"]) == "deny"
    assert verdict(agent, {"name": "Plan"}, deny=["Agent(Explore)"]) == "apply"
    assert verdict(agent, {"model": "large"}, deny=["Task(model:large)"]) == "deny"


@pytest.mark.parametrize(
    ("rule", "args", "denied", "allowed"),
    [
        ("Skill(deploy)", {"skill": "deploy"}, True, True),
        ("Skill(deploy)", {"skill": "/Deploy", "args": "live"}, True, True),
        ("Skill(deploy)", {"skill": "deploy-all"}, False, False),
        ("Skill(deploy)", {"skill": "review", "args": "deploy"}, False, False),
        ("Skill(deploy *)", {"skill": "deploy", "args": "live"}, True, True),
        ("Skill(deploy live)", {"skill": "deploy", "args": "live"}, True, True),
        ("Skill(deploy live)", {"skill": "deploy", "args": "test"}, False, False),
        ("Skill(ops:deploy)", {"skill": "ops:deploy"}, True, True),
        ("Skill(ops:*)", {"skill": "ops:deploy"}, True, True),
        ("Skill(skill:deploy)", {"skill": "deploy"}, True, True),
        ("Agent(ops:auditor)", {"subagent_type": "ops:auditor"}, True, True),
        ("Agent(isolation:*)", {"subagent_type": "Plan", "isolation": "worktree"}, True, True),
        ("Agent(Explore)", {"subagent_type": "general", "name": "Explore"}, True, False),
        ("PowerShell(git *)", {"command": "git status"}, True, True),
        ("PowerShell(git *)", {"command": "git status; Remove-Item a"}, True, False),
    ],
)
def test_a_rule_selects_a_skill_an_agent_or_another_tools_command(rule, args, denied, allowed):
    subject = Subject((rule.partition("(")[0],), Tier.EXTERNAL_REVERSIBLE)

    assert (verdict(subject, args, deny=[rule]) == "deny") == denied
    assert (verdict(subject, args, allow=[rule]) == "apply") == allowed


@pytest.mark.parametrize("rule", ["Bash(dangerouslyDisableSandbox:true)", "Read(limit<10)", "WebFetch(format:raw)"])
def test_an_argument_that_the_model_may_set_at_will_allows_nothing(rule):
    with pytest.raises(WiringError, match=r"it would allow any .* use ask or deny"):
        Policy(allow=[rule])


@pytest.mark.parametrize(
    ("domain", "url", "covers"),
    [
        ("example.com", "https://EXAMPLE.com.:8443/a", True),
        ("example.com", "example.com/a?next=https://b", True),
        ("example.com", "https://example.com@other.test/", False),
        ("example.com", "https://a.example.com/", False),
        ("*.example.com", "https://a.b.example.com/", True),
        ("*.example.com", "https://example.com/", False),
        ("example.*", "https://example.other.test/", False),
        ("bücher.test", "https://xn--bcher-kva.test/", True),
        ("*", "https://any.test/", True),
    ],
)
def test_a_domain_rule_compares_hosts(domain, url, covers):
    assert (verdict(FETCH, url, allow=[f"WebFetch(domain:{domain})"]) == "apply") == covers
    assert (verdict(FETCH, url, deny=[f"WebFetch(domain:{domain})"]) == "deny") == covers


def test_a_host_that_clients_disagree_about_is_denied_and_never_allowed():
    url = "https://other.test\\@example.com/"

    assert verdict(FETCH, url, allow=["WebFetch(domain:example.com)"]) == "propose"
    assert verdict(FETCH, url, deny=["WebFetch(domain:other.test)"]) == "deny"


@pytest.mark.parametrize(
    ("rule", "cure"),
    [
        ("", "start with a tool's name"),
        ("git push", "start with a tool's name"),
        ("Bash(ls", "column 5 is not closed"),
        ("Bash(ls) x", "is not closed"),
        ("Bash()", "write Bash alone"),
        ("Bash(command:rm *)", r"write Bash\(rm \*\)"),
        ("Bsh(rm *)", r"did you mean Bash\(rm \*\)"),
        ("refund(100)", "name the argument"),
        ("refund(amount>lots)", "needs a number"),
        ("refund(to:)", "no value follows"),
        ("WebFetch(https://example.com)", "domain:example.com"),
        ("Read(!.env)", "cannot be negated"),
        ("mcp__*", "only after a server"),
        (7, "not a string"),
    ],
)
def test_a_malformed_rule_is_an_error_that_says_what_to_write(rule, cure):
    with pytest.raises(WiringError, match=cure):
        Policy(allow=[rule])


def test_what_a_web_page_adds_to_a_pasted_rule_does_not_disarm_it():
    assert verdict(BASH, "git push", deny=["Bash(git\u00a0push\u00a0*)"]) == "deny"
    for rule in ("Bash(git\u200b push *)", "Edit(a\0b)"):
        with pytest.raises(WiringError, match="a character that cannot be seen"):
            Policy(deny=[rule])


def test_a_lone_string_or_an_unknown_mode_is_an_error():
    with pytest.raises(WiringError, match="takes a list"):
        Policy(deny="Bash")
    with pytest.raises(WiringError, match="did you mean 'dontAsk'"):
        Policy(mode="dont_ask")


def test_a_rule_that_can_never_match_is_reported():
    policy = Policy(deny=["refnud", "refund(amuont>1)", "refund(amount>1)", "mcp__github", "Read(.env)", "mcp__gitlab"])

    assert [
        rule.message for rule in unknown_rules(rulebook_of(policy), [REFUND, PUSH, BASH], {"refund": ["amount"]})
    ] == [
        "the deny rule 'refnud' names no known tool; did you mean 'refund'?",
        "the deny rule 'refund(amuont>1)' names no argument of refund; did you mean 'amount'?",
        "the deny rule 'mcp__gitlab' names no known tool; did you mean 'mcp__github'?",
    ]


def test_only_a_bare_deny_hides_a_tool():
    policy = Policy(deny=["mcp__github", "refund(amount>1)", "Bash(rm *)", "Edit"])

    assert [rulebook_of(policy).hides(subject) for subject in (PUSH, REFUND, BASH, WRITE)] == [True, False, False, True]


def test_a_tool_that_only_shares_a_name_is_reached_but_never_lowered():
    own = Subject(("bash",), Tier.EXTERNAL_REVERSIBLE)

    assert judge(own, {"command": "ls"}).tier is Tier.EXTERNAL_REVERSIBLE
    assert judge(own, {"command": "rm -r a"}).tier is Tier.IRREVERSIBLE
    assert verdict(own, {"command": "cat .env"}, deny=["Read(.env)"]) == "deny"


def test_a_rule_for_a_shell_or_file_tool_allows_no_call_that_names_no_command_or_path():
    assert verdict(Subject(("ls",), Tier.EXTERNAL_REVERSIBLE), {"bucket": "a"}, allow=["Read"]) == "propose"
    assert verdict(Subject(("monitor",), Tier.EXTERNAL_REVERSIBLE), {"host": "a"}, allow=["Bash"]) == "propose"


@pytest.mark.parametrize(
    ("subject", "args", "rule"),
    [
        (BASH, {"command": "git status && git commit -m done"}, "Bash(git commit *)"),
        (BASH, {"command": "python3 -m pytest -q"}, "Bash(python3 -m pytest *)"),
        (BASH, {"command": "rm *.o"}, r"Bash(rm \*.o)"),
        (BASH, {"command": "make && npm test"}, "Bash(make && npm test)"),
        (BASH, {"command": "uv run pytest"}, "Bash(uv run pytest)"),
        (BASH, {"command": "find  /srv \\( -name a \\)"}, "Bash(find  /srv \\( -name a \\))"),
        (BASH._replace(rehearses=lambda scope: True), {"command": "make"}, "Bash(make)"),
        (Subject(("Glob",), Tier.READ_ONLY), {"pattern": "/srv/a/**/*.h"}, "Read(//srv/a)"),
        (BASH, {"command": "rm -r a"}, None),
        (BASH, {"command": "ls"}, None),
        (READ, {"file_path": ".env"}, "Read(./.env)"),
        (EDIT, {"file_path": "/srv/[a].txt"}, r"Edit(//srv/\[a].txt)"),
        (EDIT, {"file_path": ".git/config"}, None),
        (FETCH, {"url": "https://example.com/a"}, "WebFetch(domain:example.com)"),
        (REFUND, {"order": "A-1", "amount": 5, "note": "was late"}, "refund(order:A-1, amount=5)"),
        (PUSH, {}, "mcp__github__push_files"),
    ],
)
def test_the_suggested_rule_is_narrow_and_works_as_a_grant(subject, args, rule):
    assert suggest_rule(rulebook_of(Policy()), subject, args, here()) == rule
    assert rule is None or verdict(subject, args, scope=here(grants=(rule,))) == "apply"


def test_a_command_of_several_parts_gets_a_rule_for_each_that_lacks_one():
    rulebook, args = rulebook_of(Policy(allow=["Bash(npm test)"])), {"command": "npm test && git add . && git commit"}

    assert suggest_rules(rulebook, BASH, args, here()) == ["Bash(git add *)", "Bash(git commit *)"]


def test_a_grant_neither_beats_an_ask_rule_nor_reaches_another_thread():
    policy = Policy(ask=["refund(amount>5)"])

    assert verdict(REFUND, {"amount": 1}, policy, here(grants=("refund",))) == "apply"
    assert verdict(REFUND, {"amount": 9}, policy, here(grants=("refund",))) == "propose"
    assert verdict(REFUND, {"amount": 1}, policy) == "propose"


def test_stars_do_not_make_matching_explode():
    rules = [f"Bash({'*a' * 200}*b)", f"Read({'**/a*a*a*/' * 30}b)", f"refund(note:{'*a' * 200}*b)"]

    assert verdict(BASH, "echo " + "a" * 50_000, deny=rules) == "apply"
    assert verdict(READ, "/".join(["a" * 20] * 100), deny=rules) == "apply"
    assert verdict(REFUND, {"note": "a" * 50_000}, deny=rules) == "propose"


RULES = ["Bash", "Bash(git *)", "Bash(* -*)", "Bash(rm:*)", "Bash(ls*)", "Read", "Edit", "Read(**)", "Edit(//**)"]
RULES += ["Read(*.txt)", "Edit(*.txt)", "refund", "refund(amount>1)", "WebFetch(domain:*)", "Write(a)"]
rules = st.lists(st.sampled_from(RULES), max_size=3)
modes = st.sampled_from(sorted(MODES))
calls = (
    st.tuples(st.just(BASH), st.sampled_from(READERS + WRITERS + CASE_WRITERS + DESTROYERS))
    | st.tuples(st.sampled_from([READ, EDIT, WRITE]), st.sampled_from(["a", "a.txt", "../a", ".env", ".git/x"]))
    | st.sampled_from([(REFUND, {"amount": 2}), (FETCH, "https://example.com")])
)
STRICTNESS = ["apply", "propose", "deny"]


@pytest.mark.slow
@settings(max_examples=600)
@given(calls, rules, rules, rules, st.sampled_from(RULES), modes)
def test_adding_a_deny_rule_never_permits_more(call, allow, ask, deny, added, mode):
    before = verdict(*call, allow=allow, ask=ask, deny=deny, mode=mode)
    after = verdict(*call, allow=allow, ask=ask, deny=[added, *deny], mode=mode)

    assert STRICTNESS.index(after) >= STRICTNESS.index(before)


@pytest.mark.slow
@settings(max_examples=500)
@given(st.sampled_from([*DESTROYERS, "echo > holdgate.toml", "tee .git/hooks/pre-commit"]), rules, modes)
def test_nothing_lifts_an_irreversible_command(command, allow, mode):
    exact = "Bash(" + command.replace("*", "\\*") + ")"
    decision = judge(BASH, command, scope=here(grants=("Bash", "Edit", exact)), allow=allow, mode=mode)

    assert decision.tier is Tier.IRREVERSIBLE
    assert decision.verdict != "apply"
