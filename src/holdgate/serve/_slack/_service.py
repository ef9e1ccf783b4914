"""The Slack app at work: connected in Socket Mode, so that it needs no public address."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from holdgate.config._load import Config
from holdgate.config._project import FILE_NAME
from holdgate.core._errors import ConfigError, HoldgateError, LedgerError, ProposalError, describe
from holdgate.core._text import plural, quote
from holdgate.runtime.review._approvals import Approvals, storage_of
from holdgate.runtime.review._reviewers import Reviewer, check_within_reach, configured_reviewer
from holdgate.serve._slack._channel import CURES, Channel
from holdgate.serve._slack._message import APPROVE, REJECT, Click, clicked, note

_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_TOKENS = {
    "SLACK_BOT_TOKEN": ("xoxb-", "the app's Bot User OAuth Token"),
    "SLACK_APP_TOKEN": ("xapp-", "an app-level token with the scope connections:write"),
}
_SHARED_APP = "Slack gives each click to any one connection of an app, so give each ledger a Slack app of its own"


def serve_slack(
    config: Config,
    approvals: Approvals,
    stop: threading.Event,
    approved: Callable[[], object],
    tell: Callable[[str], object],
) -> None:
    """Serve until stopped. `approved` is called after each approval, and `tell` gets lines for the operator."""
    table, storage = config.values.get("slack", {}), storage_of(approvals)
    reviewers = _reviewers(config)
    bot_token, app_token = map(_token, _TOKENS)
    web = WebClient(bot_token, base_url=table.get("api_url", WebClient.BASE_URL))
    channel = Channel(storage, web, table, tell)
    remind_after = config.values.get("approvals", {}).get("remind_after")
    with closing(SocketModeClient(app_token, web_client=web)) as socket:
        socket.socket_mode_request_listeners.append(Clicks(approvals, channel, reviewers, approved, tell))
        try:
            web.auth_test()
            socket.connect()
        except (SlackClientError, OSError) as error:
            raise HoldgateError(_trouble(error)) from None
        tell(f"posting to {table['channel']}, for {plural(len(reviewers), 'reviewer')}")
        pause = _PAUSE
        while not stop.is_set():
            try:
                for gate in table.get("gates", [None]) if remind_after else ():
                    storage.ledger.remind(gate, remind_after)
                channel.keep_up()
                pause = _PAUSE
            except (SlackClientError, OSError, HTTPException, LedgerError) as error:
                pause = _retry_after(error) or min(2 * pause, _LONGEST_PAUSE)
                tell(f"{_trouble(error)}; trying again in {pause:g} s")
            stop.wait(pause)


def _reviewers(config: Config) -> dict[str, Reviewer]:
    found: dict[str, Reviewer] = {}
    for name, table in config.values.get("reviewers", {}).items():
        if "slack" in table and found.setdefault(table["slack"], configured_reviewer(config, name)).name != name:
            raise config.error(("reviewers", name, "slack"), "another reviewer has this Slack id; give each their own")
    if not found:
        example = '[reviewers.NAME] with slack = "U012AB3CD", their member id'
        raise config.error(("reviewers",), f"nobody could decide in Slack; add {example}, to {FILE_NAME}")
    return found


def _token(variable: str) -> str:
    prefix, what = _TOKENS[variable]
    if not (token := os.environ.get(variable, "").strip()).startswith(prefix):
        raise ConfigError(f"{variable} must hold {what}, which starts with {prefix}")
    return token


def _trouble(error: Exception) -> str:
    if isinstance(error, LedgerError):
        return str(error)
    if not isinstance(error, SlackApiError):
        return f"Slack cannot be reached: {describe(error)}"
    code = str(error.response.get("error"))
    return f"Slack answered {quote(code)}" + (f"; {CURES[code]}" if code in CURES else "")


def _retry_after(error: Exception) -> float | None:
    if not isinstance(error, SlackApiError) or error.response.status_code != 429:
        return None
    said = next((value for name, value in error.response.headers.items() if name.lower() == "retry-after"), "")
    return float(said) if str(said).isdigit() else None


@dataclass(frozen=True)
class Clicks:
    """Turns clicks into decisions.

    `reviewers` are known by their Slack ids. Nobody else can decide. `approved` is told of each approval.
    """

    approvals: Approvals
    channel: Channel
    reviewers: Mapping[str, Reviewer]
    approved: Callable[[], object]
    tell: Callable[[str], object]

    def __call__(self, client: BaseSocketModeClient, request: SocketModeRequest) -> None:
        payload, refusal = request.payload, ""
        actions = payload.get("actions", ()) if request.type == "interactive" else ()
        action = next((each for each in actions if each.get("action_id") in (APPROVE, REJECT)), None)
        if action is None:
            client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
            return
        click, user = clicked(action["value"]), payload["user"]["id"]
        place = [payload["container"]["channel_id"], payload["container"]["message_ts"]]
        say = partial(client.web_client.chat_postEphemeral, channel=place[0], user=user)
        try:
            if not self.channel.owns(click, place[0]):  # Left unacknowledged, since it has not arrived.
                self.tell(f"a click on {quote(click.id)} is not for this ledger; {_SHARED_APP}")
                say(**note(f"Your click reached a ledger that does not have this call. Click again. {_SHARED_APP}."))
                return
            self._decide(user, click, action["action_id"])
        except HoldgateError as error:
            refusal = "the ledger cannot be reached; try again" if isinstance(error, LedgerError) else str(error)
        # Only now, so that Slack does not take a click for delivered that this process died before recording.
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        if refusal:
            say(**note(f"Not done: {refusal}."))
        self.channel.show(click.id, place)

    def _decide(self, user: str, click: Click, action: str) -> None:
        if (reviewer := self.reviewers.get(user)) is None:
            raise ProposalError(
                f'you are not a reviewer; someone must add slack = "{user}" under your [reviewers.NAME]'
            )
        id, version, _ = click
        check_within_reach(reviewer, self.approvals.proposal(id))
        if action == REJECT:
            self.approvals.reject(id, by=reviewer.name, roles=reviewer.roles, version=version)
        else:
            self.approvals.approve(id, by=reviewer.name, roles=reviewer.roles, version=version)
            self.approved()
