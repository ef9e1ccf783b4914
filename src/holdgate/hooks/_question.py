"""Wording a question: why it is asked, what is at stake, and how not to be asked again."""

import os
from typing import TYPE_CHECKING

from holdgate.core._text import listing, shorten, visible
from holdgate.core._tiers import Tier
from holdgate.hooks._deadline import JUDGING_SECONDS, deadline
from holdgate.hooks._host import HostEvent, kind_of, target_of
from holdgate.hooks._judge import host_subject
from holdgate.hooks._ruling import Rules, Ruling

if TYPE_CHECKING:
    from holdgate.changes._checkpoint import Checkpoint

_MOST_NAMED = 4


@deadline(JUDGING_SECONDS, "judged")
def question(rules: Rules, ruling: Ruling, point: "Checkpoint | None", *, is_held: bool = False) -> str:
    """The question about a call whose checkpoint is `point`. A held call gets one only when it runs."""
    sentences = [f"{shorten(ruling.reason, 1200)}.", _stake(rules, ruling, point, is_held), _cure(rules, ruling)]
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
    from holdgate.policy._suggest import suggest_rules

    return suggest_rules(rules.rulebook, host_subject(ruling.part.name), ruling.part.args, rules.scope)


def _stake(rules: Rules, ruling: Ruling, point: "Checkpoint | None", is_held: bool) -> str:
    kind = kind_of(ruling.part)
    if ruling.rehearsal:
        return "The command was only rehearsed. Allowing it keeps exactly those changes."
    if kind == "fetch":
        return "The address, and whatever is in it, leaves this machine."
    if ruling.decision.tier is Tier.READ_ONLY:
        return "What it reads goes to the model."
    if kind is None:
        return "holdgate cannot undo it."
    if is_held:
        return "A checkpoint is taken when it runs, and `holdgate undo` can take back only what that holds."
    if point is None:
        return "It has no checkpoint, so it cannot be undone."
    return _promise(point, os.path.realpath(rules.session.project), is_edit=kind == "edit")


def _promise(point: "Checkpoint", project: str, *, is_edit: bool) -> str:
    """What an undo can put back. Of a command that names what it changes, it speaks only of that."""
    from holdgate.changes._model import shown_path

    named = [path for path in dict.fromkeys([*point.coverage.removed, *point.coverage.named]) if os.path.lexists(path)]
    missing = point.missing(named or point.coverage.folders)
    gaps = [f"{shown_path(path, project)} ({why})" for path, why in missing.items()]
    held = [shown_path(path, project) for path in named if path not in missing]
    if missing and named and not held:
        return f"`holdgate undo` cannot bring back {listing(gaps, _MOST_NAMED)}."
    what = "the file" if is_edit else listing(held, _MOST_NAMED) if held else "the project's files and git's state"
    but = f", except {listing(gaps, _MOST_NAMED)}" if gaps else ""
    rest = "whatever acts on it meanwhile" if is_edit else "what the command does elsewhere"
    return f"From its checkpoint, `holdgate undo` can put back {what}{but}. It cannot take back {rest}."


def _cure(rules: Rules, ruling: Ruling) -> str:
    if ruling.objections:
        return "To stop being asked, change that guard in holdgate.toml."
    if ruling.decision.effect == "ask":
        return "To stop being asked, remove or narrow that rule."
    if lifting := lifting_rules(rules, ruling):
        named = " and ".join(visible(shorten(rule, 200)) for rule in lifting)
        trust = "" if rules.session.config.trusted else ", and run `holdgate trust`"
        return f"To stop being asked, allow {named} in holdgate.toml or .claude/settings.local.json{trust}."
    if not rules.options.consents and rules.consent_would_allow():
        return "After `holdgate hook --install --ask-less`, it would run unasked if all of it could be undone."
    return ""
