"""One event's way through the hook: read it, answer it, and word the answer for its host."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

from holdgate.config._files import MAX_FILE_BYTES, decode
from holdgate.config._locations import has_journal
from holdgate.core._errors import HoldgateError, describe
from holdgate.core._result import Status
from holdgate.core._text import shorten, visible
from holdgate.hooks._deadline import JUDGING_SECONDS, RECORDING_SECONDS, Overdue, deadline
from holdgate.hooks._formatters import fold_changes
from holdgate.hooks._host import DEFAULT, SHAPE, Host, HostAnswer, Json, Moment, named_host, sender, text
from holdgate.hooks._keep_codes import has_been_taken_up
from holdgate.hooks._options import HookOptions

if TYPE_CHECKING:
    from holdgate.hooks._session import AgentSession

_LONGEST_REASON = 4000


def answer_stream(stream: BinaryIO, options: HookOptions) -> str:
    """What to print for the event on `stream`. Any exception means that the call must be blocked."""
    with deadline(JUDGING_SECONDS, "read"):
        raw = _read(stream)
    host = sender(raw, options.agent)
    if options.below:
        from holdgate.hooks._installed import answers_below

        if not answers_below(host, options.below, os.getcwd()):
            return ""
    moment = host.events.get(text(raw, "hook_event_name") or next(iter(host.events)))
    if moment is None:  # To block an event that is no call could stop a prompt, or keep the agent from ever stopping.
        if "tool_name" in raw and options.agent != DEFAULT:
            raise HoldgateError(f"{host.title} sends no such event; install the hook with the right --agent")
        return ""
    found = _before_call(host, raw, moment, options) if moment in ("before", "permission") else _note(host, raw, moment)
    found.reason = f"holdgate: {shorten(found.reason, _LONGEST_REASON)}"
    found.warning = found.warning and f"holdgate: {visible(shorten(found.warning, _LONGEST_REASON))}"
    output = host.write(raw, moment, found)
    return f"{json.dumps(output)}\n" if output else ""


def answer(event: dict[str, Any], options: HookOptions | None = None) -> tuple[str | None, str]:
    """What would be said of one of Claude Code's calls, and why: deny, ask, allow, rehearse or nothing."""
    from holdgate.core._decide import is_provisional
    from holdgate.hooks._ruling import Rules
    from holdgate.hooks._session import AgentSession

    host = named_host(DEFAULT)
    with closing(AgentSession(host, host.read(event, "before"))) as session:
        ruling = Rules(session, options or HookOptions([])).judge()
    return "rehearse" if is_provisional(ruling.decision) else ruling.word, ruling.reason


def _before_call(host: Host, raw: Json, moment: Moment, options: HookOptions) -> HostAnswer:
    """Judge a call. A read that nobody is asked about opens no ledger, unless a guard counts it."""
    from holdgate.hooks._ruling import Rules
    from holdgate.hooks._session import AgentSession

    with deadline(JUDGING_SECONDS, "judged"):
        session = AgentSession(host, host.read(raw, moment))
    with closing(session):
        _catch_up(session)
        if moment == "permission" and (options.wait is None or session.event.call.name in host.dialog_tools):
            return HostAnswer(warning=session.warning)
        with deadline(JUDGING_SECONDS, "judged"):
            ruling = (rules := Rules(session, options)).judge()
        found = HostAnswer(ruling.word, ruling.reason)
        if ruling.word == "deny" or ((ruling.needs_record or moment == "permission") and not rules.is_a_gateways):
            from holdgate.hooks._before_call import BeforeCall

            if ruling.may_change and moment == "before":
                _settle_ended(session)
            found = BeforeCall(rules).answer(ruling)
    found.warning = session.warning
    return found


def _note(host: Host, raw: Json, moment: Moment) -> HostAnswer:
    """Record an event that asks for no verdict. A fault here has nothing to block, so it is only reported."""
    found = HostAnswer()
    try:
        with deadline(RECORDING_SECONDS, "recorded"):
            event = host.read(raw, moment)
            if moment == "after" and has_been_taken_up(event.call.arg_str("command")):
                return found
            from holdgate.hooks._after_call import take_note
            from holdgate.hooks._session import AgentSession

            with closing(AgentSession(host, event)) as session:
                _catch_up(session)
                take_note(session)
            found.warning, found.for_model = session.warning, session.for_model
    except (Exception, Overdue) as error:
        found.warning = f"this was not recorded, so `holdgate undo` will miss it: {describe(error)}"
    return found


def _catch_up(session: "AgentSession") -> None:
    """See to what has happened to the files since the last event, before the agent looks at them."""
    with _settling(session):
        if has_journal():  # A keep or an undo was killed half-way, or is under way.
            from holdgate.changes._journal import recover

            recover()
        if session.event.moment != "after":  # The formatter of a parallel edit may still be at work.
            fold_changes(session)


def _settle_ended(session: "AgentSession") -> None:
    """Find the changes of the commands that have ended in the background, before the next call writes over them."""
    with _settling(session):
        if running := session.turns.unfinished(Status.RUNNING):
            from holdgate.hooks._after_call import settle_ended

            settle_ended(session, running)


@contextmanager
def _settling(session: "AgentSession") -> Iterator[None]:
    try:
        with deadline(RECORDING_SECONDS, "settled"):
            yield
    except (Exception, Overdue) as error:
        session.warning = f"the latest changes to files could not be settled: {describe(error)}"


def _read(stream: BinaryIO) -> Json:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise HoldgateError(f"the event is larger than {MAX_FILE_BYTES:,} bytes; split the call into smaller ones")
    try:
        event = json.loads(decode(data, "stdin"))
    except (ValueError, RecursionError) as error:
        raise HoldgateError(f"stdin is not valid JSON: {error}; {SHAPE}") from None
    if not isinstance(event, dict):
        raise HoldgateError(f"stdin is not a JSON object; {SHAPE}")
    return event
