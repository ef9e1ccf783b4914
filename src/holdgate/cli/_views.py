"""How results and proposals look in a terminal."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from holdgate.cli._output import CHANGE_COLOURS, Styled, say
from holdgate.core._json import to_text
from holdgate.core._result import Result, Status, decision_of, has_run
from holdgate.core._text import plural, shorten, visible
from holdgate.guards._objections import needs_in_words
from holdgate.runtime._proposal import Proposal

INDENT = " " * 11

_COLOURS = {
    "green": ("applied", "apply", "undone"),
    "yellow": ("held", "approved", "running", "propose", "redirected", "declined", "unfinished"),
    "red": ("failed", "invalid", "denied", "deny", "rejected", "stale", "in_doubt", "not undone"),
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def badge(word: str, width: int = len(INDENT)) -> Styled:
    colour = next((colour for colour, words in _COLOURS.items() if word in words), None)
    return Styled(f"{word} ".ljust(width) if width else str(word), colour, bold=colour is not None, dim=colour is None)


def call_text(name: object, args: Any, room: int = 60) -> str:
    """A call on one line, with long values cut."""
    if not isinstance(args, Mapping):
        return f"{name} {shorten(to_text(args), room)}"
    pairs = (f"{key}={shorten(to_text(value), room)}" for key, value in args.items())
    return shorten(" ".join([shorten(str(name)), *pairs]), 4 * room)


def show_result(result: Result, word: str | None = None) -> None:
    shown = result.to_dict()
    say(badge(word or result.status), call_text(shown["call"]["name"], shown["call"]["args"]))
    decision = decision_of(result)
    usual = has_run(result) and decision and shown["reason"] == decision.reason
    if shown["reason"] and shown["reason"] != shown["error"] and not (usual and not result.audit.get("rule")):
        show_lines(shown["reason"], dim=True)
    if shown["output"] not in (None, ""):
        output = shown["output"]
        show_lines(output if isinstance(output, str) else _json_text(output))
    if shown["error"]:
        show_lines(shown["error"], colour="red")


def show_lines(text: str, indent: str = INDENT, *, colour: str | None = None, dim: bool = False) -> None:
    for line in text.rstrip("\n").split("\n"):
        say(indent, Styled(line.expandtabs(), colour, dim=dim))


def show_summary(proposal: Proposal) -> None:
    """A proposal in a list."""
    facts = f"  {proposal.tier}, {age(proposal.created_at)}"
    facts += f", for {shorten(proposal.principal)}" if proposal.principal else ""
    state: list[str | Styled] = [] if proposal.status is Status.HELD else ["  ", badge(proposal.status, 0)]
    say(Styled(proposal.id, "yellow", bold=True), "  ", Styled(proposal.call.name, bold=True), Styled(facts), *state)
    if proposal.ask:
        say("  ", shorten(proposal.ask, 300))
    for name, value in proposal.call.args.items():
        text = visible(to_text(value))
        rest = f"  ({plural(len(text) - 99, 'more character')}: holdgate show {proposal.id})" if len(text) > 100 else ""
        say("    ", Styled(f"{name}: ", dim=True), shorten(text, 100), Styled(rest, "yellow"))
    if proposal.reason:
        say("  ", Styled("Why: ", dim=True), shorten(proposal.reason, 300))
    if votes := _votes(proposal):
        say("  ", Styled("Needs: ", dim=True), votes)
    if proposal.hindrance:
        say("  ", Styled(proposal.hindrance, "red"))


def show_whole(proposal: Proposal) -> None:
    """Everything that an approver needs, with nothing cut."""
    say(Styled(proposal.ask or proposal.call.name, bold=True))
    say()
    facts = {
        "id": proposal.id,
        "tool": f"{proposal.call.name} ({proposal.tier})",
        "why": proposal.reason,
        "asked": f"{local_time(proposal.created_at)} by {proposal.asked_by}",
        "principal": proposal.principal,
        "needs": _votes(proposal),
        "warning": proposal.hindrance,
        "edited": proposal.asked_args is not None and f"by {proposal.decided_by}; the model's own call is below",
        "expires": proposal.expires_at and local_time(proposal.expires_at),
        "run": proposal.run_id,
        "thread": proposal.thread,
        "gate": proposal.gate,
        "folder": proposal.cwd if proposal.cwd != proposal.gate else None,
    }
    say(Styled("status".ljust(len(INDENT)), dim=True), badge(proposal.status, 0))
    for name, text in facts.items():
        if text:
            say(Styled(name.ljust(len(INDENT)), dim=True), str(text))
    _show_values("Arguments", proposal.call.args)
    _show_values("As the model asked, before the approver's edit", proposal.asked_args or {})
    if proposal.diff:
        say()
        show_diff(proposal.diff, "  ")
    elif proposal.before is not None or proposal.after is not None:
        _show_values("Change", {"before": proposal.before, "after": proposal.after})
    ending = {"output": proposal.output, "error": proposal.error}
    _show_values("Result", {name: value for name, value in ending.items() if value is not None})


def _votes(proposal: Proposal) -> str:
    """Who has yet to approve a call that needs certain people, and who has."""
    missing = needs_in_words(proposal.still_needed) if proposal.status is Status.HELD else ""
    return f"{missing}; approved so far by {', '.join(proposal.votes)}" if missing and proposal.votes else missing


def show_listing(lines: Iterable[tuple[str, str]], indent: str) -> None:
    for word, name in lines:
        say(indent, Styled(word.ljust(9), CHANGE_COLOURS.get(word)), name)


def show_diff(text: str, indent: str = "") -> None:
    for line in text.rstrip("\n").split("\n") if text else ():
        is_header = line.startswith(("--- ", "+++ "))
        say(indent, Styled(line.expandtabs(4), _DIFF_COLOURS.get(line[:1]), bold=is_header))


def _show_values(title: str, values: Mapping[str, Any]) -> None:
    if values:
        say()
        say(Styled(title, bold=True))
    for name, value in values.items():
        text = value if isinstance(value, str) and "\n" in value else _json_text(value)
        if "\n" not in text:
            say("  ", Styled(f"{name}: ", dim=True), text)
            continue
        # The bar keeps a value's lines from passing for holdgate's own.
        say("  ", Styled(f"{name}:", dim=True))
        for line in text.split("\n"):
            say(Styled("    | ", dim=True), line)


def _json_text(value: Any) -> str:
    text = to_text(value)
    return text if len(text) <= 100 else json.dumps(value, ensure_ascii=False, indent=2)


def show_next(commands: Sequence[Sequence[str]]) -> None:
    """Commands that a person may want to type now."""
    for words in commands:
        say("  ", Styled(shlex.join(["holdgate", *words]), "cyan"))


def next_steps(proposal: Proposal, *, among_others: bool = False) -> list[list[str]]:
    """The commands that decide a proposal.

    Under a list they name none, since whoever pasted one would decide a call that they did not choose.
    """
    id = "ID" if among_others else proposal.id
    if proposal.status is Status.IN_DOUBT:
        return [["resolve", id, flag] for flag in ("--applied", "--failed")]
    if proposal.status is not Status.HELD:
        return []
    fill = ["--set", f"{proposal.missing}=VALUE"] if proposal.missing and not among_others else []
    return [["approve", id, *fill], ["reject", id]]


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def age(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{plural(int(seconds // length), unit)} ago"
    return "just now"
