"""Fuzz the rule parser and what it parses: `python fuzz/rules.py -max_total_time=180`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["holdgate.policy"]):
    from holdgate import Tier, WiringError
    from holdgate.core._decide import Scope, Subject
    from holdgate.policy._rulebook import Rulebook
    from holdgate.policy._rules._rule import EFFECTS, RuleOrigin, parse_rule
    from holdgate.policy._unknown_names import unknown_rules

SCOPE = Scope("/project", ("/project",))
SEEDS = [
    "Bash(git push:*)\ngit push",
    "Bash(timeout>10)\nls",
    "Read(~/a/**/[b-c]?.txt)\n~/a/b1.txt",
    "Edit(//tmp/\\*)\n/tmp/a",
    "Write(/src/)\nsrc/../a",
    "WebFetch(domain:*.example.com)\nhttps://a.example.com:1/",
    "WebFetch(domain:[::1])\nhttp://[::1]/",
    "mcp__shop__*\n1",
    "refund(amount>=1e2, to.name:*@a)\n150",
    "Skill(ops:*)\n/ops:deploy",
    "Agent(Explore)\nexplore",
]


def check(data: bytes) -> None:
    """The first line is a rule, and the rest is every argument of a call."""
    text, _, value = data.decode(errors="replace").partition("\n")
    value = value.replace("\0", "")  # A path with a NUL is refused by raising.
    args = dict.fromkeys(("command", "file_path", "url", "skill", "subagent_type", "amount"), value)
    for effect in EFFECTS:
        for foreign in (False, True):
            try:
                rule = parse_rule(text, effect, RuleOrigin(foreign=foreign))
            except WiringError:
                continue
            rulebook, subject = Rulebook([rule], "tiered"), Subject((rule.tool,), Tier.REVERSIBLE, rule.kind)
            if rule.kind or rule.tool.casefold() in ("refund", "skill", "agent") or rule.tool.startswith("mcp__"):
                finding = rulebook.review(subject, {**args, "to": [{"name": value}, 1]}, subject.tier, SCOPE)
                assert finding is None or finding.rule is None or finding.effect in (effect, "caution"), (text, value)
            unknown_rules(rulebook, [subject], {})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        for number, seed in enumerate(SEEDS):
            Path(seeds, str(number)).write_text(seed)
        atheris.Setup([*sys.argv, "-max_len=200", seeds], check)
        atheris.Fuzz()
