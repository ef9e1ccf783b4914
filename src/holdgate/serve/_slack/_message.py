"""A proposal as a Slack message.

Whatever a model or a person wrote goes into `plain_text`, in which Slack makes no mentions, links or formatting.
"""

from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

from holdgate.core._json import to_text
from holdgate.core._result import Status
from holdgate.core._text import shorten, visible
from holdgate.runtime._proposal import Proposal

APPROVE, REJECT = "holdgate_approve", "holdgate_reject"

# Slack takes 3,000 characters in a section, and refuses a message whose blocks come to about 13,000.
_SECTION, _WHOLE = 3000, 9000
_REMARK = 500

Block = dict[str, Any]


class Click(NamedTuple):
    """What a button was shown for."""

    id: str
    version: int
    ledger_mark: str


def message(proposal: Proposal, inbox_url: str | None, ledger_mark: str, *, whole: bool = True) -> dict[str, Any]:
    """The arguments of `chat.postMessage` and `chat.update`. Nobody can approve what they were not shown whole."""
    parts = _parts(proposal)
    if not whole or max(map(_size, parts)) > _SECTION or sum(map(_size, parts)) > _WHOLE:
        parts, whole = [f"A call of {_short(proposal.call.name)} is too long to show here."], False
    where = f"{proposal.call.name} ({proposal.tier.replace('_', ' ')}), gate {proposal.gate}"
    whose = [f"for {proposal.principal}"] if proposal.principal else []
    facts = [_short(text) for text in (where, *whose, f"holdgate show {proposal.id}")]
    blocks: list[Block] = [{"type": "section", "text": _plain(part)} for part in (*parts, _standing(proposal))]
    blocks.append({"type": "context", "elements": [_plain(fact) for fact in facts]})
    if buttons := _buttons(proposal, inbox_url, ledger_mark, whole):
        blocks.append({"type": "actions", "elements": buttons})
    # This text is for notifications, and Slack does parse it.
    return {"text": f"Call {proposal.id} is {proposal.status.replace('_', ' ')}.", "blocks": blocks}


def note(text: str) -> dict[str, Any]:
    """A message that only says something."""
    return {"text": "A note from holdgate.", "blocks": [{"type": "section", "text": _plain(_short(text))}]}


def clicked(value: str) -> Click:
    id, version, *mark = value.split(":")
    return Click(id, int(version), "".join(mark))


def _parts(proposal: Proposal) -> list[str]:
    def listed(values: Mapping[str, Any]) -> str:
        return "\n".join(visible(f"{name}: {to_text(value)}") for name, value in values.items())

    parts = [visible(proposal.ask or proposal.call.name), listed(proposal.call.args)]
    if proposal.asked_args is not None:
        parts.append(f"Before it was edited:\n{listed(proposal.asked_args)}")
    if proposal.diff:
        parts.append(visible(proposal.diff, keep="\n\t"))
    elif proposal.before is not None or proposal.after is not None:
        parts.append(listed({"before": proposal.before, "after": proposal.after}))
    return [part for part in parts if part.strip()]


def _standing(proposal: Proposal) -> str:
    word = proposal.status.replace("_", " ").capitalize()
    said = f"{word}: {proposal.error or proposal.reason}"
    if proposal.status is Status.HELD and proposal.missing:
        said = f"It needs a value for {proposal.missing}, so it cannot be approved from here. {said}"
    return visible(shorten(said, 1000))[:_SECTION]


def _buttons(proposal: Proposal, inbox_url: str | None, ledger_mark: str, whole: bool) -> list[Block]:
    buttons, value = [], f"{proposal.id}:{proposal.version}:{ledger_mark}"
    if proposal.status is Status.HELD and whole:
        if not proposal.missing:
            buttons.append(_button("Approve", APPROVE, style="primary", value=value))
        buttons.append(_button("Reject", REJECT, style="danger", value=value))
    if inbox_url:
        url = f"{inbox_url.rstrip('/')}/runs/{proposal.run_id}#call-{proposal.id}"
        buttons.append(_button("Open in the inbox", "holdgate_open", url=url))
    return buttons


def _button(label: str, action: str, **more: str) -> Block:
    return {"type": "button", "text": _plain(label), "action_id": action, **more}


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _short(text: str) -> str:
    return shorten(visible(text), _REMARK)


def _size(text: str) -> int:
    """A text's length, never below Slack's own count. Slack stores each of &, < and > as an entity."""
    return len(escape(text, quote=False).encode("utf-16-le")) // 2
