"""Wording a question: why it is asked, what is at stake, and how not to be asked again."""

from holdgate.core._decide import is_provisional
from holdgate.core._text import shorten, visible
from holdgate.core._tiers import Tier
from holdgate.hooks._host import HostEvent, kind_of, target_of
from holdgate.hooks._judge import host_subject
from holdgate.hooks._ruling import Rules, Ruling
from holdgate.policy._suggest import suggest_rules


def question(rules: Rules, ruling: Ruling, *, could_rehearse: bool) -> str:
    sentences = [f"{shorten(ruling.reason, 1200)}.", _stake(ruling), _cure(rules, ruling, could_rehearse)]
    return " ".join(filter(None, sentences))


def request_to_reviewers(event: HostEvent, host: str) -> str:
    """The one line by which reviewers know a held call."""
    call = event.call
    files = ", ".join(dict.fromkeys(target_of(part) for part in event.parts if kind_of(part) == "edit"))
    what = f"run {target_of(call)}" if kind_of(call) == "shell" else f"change {files}" if files else ""
    return f"Let {host} {visible(shorten(what or f'use {call.name} {target_of(call)}'.strip(), 300))}?"


def lifting_rules(rules: Rules, ruling: Ruling) -> list[str]:
    """The allow rules under which the call would not be asked about."""
    if not ruling.yields_to_a_rule:
        return []
    return suggest_rules(rules.rulebook, host_subject(ruling.part.name), ruling.part.args, rules.scope)


def _stake(ruling: Ruling) -> str:
    kind = kind_of(ruling.part)
    if ruling.rehearsal:
        return "The command was only rehearsed. Allowing it keeps exactly those changes."
    if kind == "fetch":
        return "The address, and whatever is in it, leaves this machine."
    if ruling.decision.tier is Tier.READ_ONLY:
        return "What it reads goes to the model."
    if kind is None:
        return "holdgate cannot undo it."
    if kind == "edit":
        return "`holdgate undo` can put the file back, but not whatever acts on it meanwhile."
    return "`holdgate undo` can put back the project's files, except ignored ones, and nothing else that it does."


def _cure(rules: Rules, ruling: Ruling, could_rehearse: bool) -> str:
    if ruling.objections:
        return "To stop being asked, change that guard in holdgate.toml."
    if ruling.decision.effect == "ask":
        return "To stop being asked, remove or narrow that rule."
    if lifting := lifting_rules(rules, ruling):
        named = " and ".join(visible(shorten(rule, 200)) for rule in lifting)
        trust = "" if rules.session.config.trusted else ", and run `holdgate trust`"
        return f"To stop being asked, allow {named} in holdgate.toml or .claude/settings.local.json{trust}."
    if could_rehearse and not ruling.rehearsal and is_provisional(rules.rule(rehearses=True).decision):
        return "After `holdgate hook --install --rehearse`, it would run unasked if all of it could be undone."
    return ""
